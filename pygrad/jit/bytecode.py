"""Follows a running function, instruction by instruction, to report what each one reads.

A tracer cannot see Python's stack of values, so this keeps a copy of its top, with UNKNOWN for
whatever is computed. A value that goes where the copy cannot follow it, such as into a list or a C
function, *escapes*: it is then taken to be read whole. So any instruction can safely be handled by
letting the whole stack escape, and the other actions only make the guards fewer and cheaper.
"""

import contextlib
import dis
import functools
import itertools
import operator
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from .libraries import MISSING
from .reads import UNKNOWN, Reads, ResultOf
from .trees import is_constant

#: The name of a method of `Shadow`, and its argument.
Action = tuple[str, object]

_NOTHING = (
    "NOP", "NOT_TAKEN", "RESUME", "PRECALL", "MAKE_CELL", "COPY_FREE_VARS",
    "JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "DELETE_FAST",
)  # fmt: skip
#: Instructions that are one action, whose argument is the instruction's.
_SIMPLE = {
    "LOAD_CONST": "push",
    "LOAD_SMALL_INT": "push",
    "LOAD_DEREF": "load_cell",
    "LOAD_CLASSDEREF": "load_cell",
    "LOAD_GLOBAL": "load_global",
    "LOAD_NAME": "load_name",
    "LOAD_ATTR": "load_attribute",
    "LOAD_METHOD": "load_attribute",
    "BINARY_SUBSCR": "load_item",
    "STORE_DEREF": "store_cell",
    "STORE_GLOBAL": "store_global",
    "STORE_ATTR": "store_attribute",
    "STORE_SUBSCR": "store_item",
    "CONTAINS_OP": "contains",
    "RETURN_VALUE": "give_back",
    "IMPORT_NAME": "import_module",
    "COPY": "copy",
    "SWAP": "swap",
    "KW_NAMES": "note_names",
    "UNPACK_SEQUENCE": "unpack",
}
#: Python 3.10 has an instruction for each operator, where later versions give its symbol.
_SYMBOLS = {
    "BINARY_ADD": "+", "BINARY_SUBTRACT": "-", "BINARY_MULTIPLY": "*", "BINARY_FLOOR_DIVIDE": "//",
    "BINARY_MODULO": "%", "INPLACE_ADD": "+=",
}  # fmt: skip
#: What is worked out for constants, as it may be a key or a name.
_ARITHMETIC: dict[str, Callable[..., object]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv,
    "%": operator.mod, "UNARY_NEGATIVE": operator.neg,
}  # fmt: skip
_OTHER_BUILDERS = ("LIST_TO_TUPLE", "LOAD_CLOSURE", "MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE")
_ADD_TO_A_DISPLAY = ("LIST_APPEND", "LIST_EXTEND", "DICT_MERGE", "DICT_UPDATE", "MAP_ADD")
_BUILDERS: dict[str, Callable[..., object]] = {
    "BUILD_SLICE": slice,
    "BUILD_TUPLE": lambda *items: items,
    "BUILD_STRING": lambda *parts: "".join(parts),
}


@functools.lru_cache(maxsize=4096)
def actions_of(code: CodeType) -> dict[int, list[Action]]:
    """Return the actions of each instruction, by the offset at which a tracer is told of it."""
    found, prefix = {}, None
    for instruction in dis.get_instructions(code):
        if instruction.opname == "EXTENDED_ARG":
            prefix = instruction.offset if prefix is None else prefix
            continue
        tells_of_prefix_alone = prefix is not None and sys.version_info < (3, 12)
        offset = prefix if prefix is not None and tells_of_prefix_alone else instruction.offset
        found[offset], prefix = _actions(instruction, code), None
    return found


def _actions(instruction: dis.Instruction, code: CodeType) -> list[Action]:
    name, value = instruction.opname, instruction.argval
    growth = dis.stack_effect(instruction.opcode, instruction.arg)  # of the stack
    if name in _NOTHING:
        return []
    if "_FAST" in name and name != "LOAD_FAST_AND_CLEAR":
        return _local_actions(name, value if isinstance(value, tuple) else (value,), code)
    if name == "BINARY_OP" and instruction.argrepr == "[]":
        return [("load_item", None)]
    if name in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD"):
        is_for_a_call = growth == (2 if name == "LOAD_GLOBAL" else 1)
        actions = [(_SIMPLE[name], value), *([("push_null", None)] if is_for_a_call else [])]
        return actions[::-1] if name == "LOAD_GLOBAL" and sys.version_info < (3, 13) else actions
    if name == "GET_ITER":
        return [("iterate", _loops_name_items(code))]
    if name in _SIMPLE:
        return [(_SIMPLE[name], value)]
    if name.startswith("CALL") and not name.startswith("CALL_INTRINSIC"):
        has_precall = name == "CALL" and sys.version_info[:2] == (3, 11)
        taken = value + 2 if has_precall else 1 - growth
        has_names = name.endswith("_KW")
        call = ("call_unpacking" if name.endswith("_EX") else "call", taken)
        return [("note_names", None), call] if has_names else [call]
    return _other_actions(instruction, growth)


@functools.lru_cache(maxsize=1)
def _loops_name_items(code: CodeType) -> bool:
    """Tell whether every loop stores its items in variables, as `for x.a in items` does not."""
    names = [x.opname for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    targets = [after for name, after in itertools.pairwise(names) if name == "FOR_ITER"]
    inner = [x for x in code.co_consts if type(x) is CodeType]
    is_named = all(x.startswith(("STORE_FAST", "STORE_DEREF", "UNPACK_")) for x in targets)
    return is_named and all(map(_loops_name_items.__wrapped__, inner))


def _local_actions(name: str, variables: tuple[str, ...], code: CodeType) -> list[Action]:
    """One instruction may load or store two variables, as STORE_FAST_LOAD_FAST does."""
    verbs = [word for word in name.split("_") if word in ("LOAD", "STORE")]
    actions: list[Action] = []
    for verb, variable in zip(verbs, variables):
        if verb == "STORE":
            actions.append(("drop", 1))
        elif variable in code.co_cellvars + code.co_freevars:  # the cell, and not its contents
            actions.append(("build", (0, None)))
        else:
            actions.append(("load_next" if "STORE" in verbs else "load_local", variable))
    return actions


def _other_actions(instruction: dis.Instruction, growth: int) -> list[Action]:
    name, value = instruction.opname, instruction.argval
    unknown: Action = ("build", (0, None))
    flush: Action = ("flush", None)
    if name == "PUSH_NULL":
        return [("push_null", None)]
    if name == "POP_TOP" or (name.startswith("POP_JUMP") and name.endswith("NONE")):
        return [("drop", 1)]
    if name.startswith("POP_JUMP"):
        return [("test", None)]
    if name in ("TO_BOOL", "UNARY_NOT"):
        return [("test", None), unknown]
    if name == "IS_OP":
        return [("drop", 2), unknown]
    if name == "DUP_TOP":
        return [("copy", 1)]
    if name == "DUP_TOP_TWO":
        return [("copy", 2), ("copy", 2)]
    if name in ("ROT_TWO", "ROT_THREE"):
        return [("swap", 2)] if name == "ROT_TWO" else [("swap", 3), ("swap", 2)]
    if name == "BINARY_SLICE":
        return [("build", (2, slice)), ("load_item", None)]
    if name in _ADD_TO_A_DISPLAY:
        return [("build", (-growth, None)), ("drop", 1)]
    if name.startswith("BUILD_") or name in _OTHER_BUILDERS:
        return [("build", (1 - growth, _BUILDERS.get(name)))]
    if name.startswith(("FORMAT_", "CONVERT_VALUE")):
        is_plain = name.startswith("FORMAT_") and not instruction.arg
        return [("operate", (1 - growth, format if is_plain else None, "format"))]
    if name.startswith(("BINARY_", "INPLACE_", "UNARY_", "COMPARE_OP")):
        symbol = instruction.argrepr if name == "BINARY_OP" else _SYMBOLS.get(name, name)
        return [("operate", (1 - growth, _ARITHMETIC.get(symbol), symbol))]
    if name in ("IMPORT_FROM", "LOAD_SUPER_ATTR", "DELETE_ATTR"):
        return [flush, ("load_attribute", value), flush]
    if name == "MATCH_CLASS":  # it reads attributes by names that are on the stack
        return [flush, ("load_attribute", "__dict__"), flush]
    if name in ("DELETE_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"):
        return [("load_global", value), flush]
    if name in ("DELETE_DEREF", "LOAD_FROM_DICT_OR_DEREF"):
        return [("load_cell", value), flush]
    return [flush]


_NULL = object()  # Python keeps a spare place on the stack beside what it is about to call


class Shadow:
    """The trace function of one frame. Each action gets the frame and an argument."""

    def __init__(self, reads: Reads, frame: FrameType, caller: "Shadow | None") -> None:
        self.is_static = reads.function_started(frame)
        #: What will tell the value that belongs on top of the stack.
        self.awaited: ResultOf | None = None
        self._reads, self._actions = reads, actions_of(frame.f_code)
        self._caller = caller  # which awaits this frame's result
        self._stack: list[Any] = []
        self._has_cells = bool(frame.f_code.co_freevars or frame.f_code.co_cellvars)
        self._next_load: str | None = None
        self._has_names = False  # among the arguments of the next call

    def __call__(self, frame: FrameType, event: str, _: object) -> "Shadow":
        self.awaited = None
        try:
            self._follow(frame, event)
        except Exception as error:  # which is no fault of the function's, so that goes on
            self._reads.captured.refuse(f"an object that jit failed to inspect ({error!r})")
        if self._has_cells:
            # Python before 3.13 now writes these back, which would undo another thread's change.
            frame.f_locals  # noqa: B018
        return self

    def _follow(self, frame: FrameType, event: str) -> None:
        if self._next_load is not None:
            self.load_local(frame, self._next_load)
            self._next_load = None
        if event == "opcode":
            for action, argument in self._actions.get(frame.f_lasti, ()):
                getattr(self, action)(frame, argument)
        else:  # an exception, a return or a yield
            self.flush(frame, None)

    def take_result(self, frame: FrameType, event: str, result: object) -> Callable[..., object]:
        """This is the trace function of an awaited frame that is not followed."""
        if event == "return" and result is not NotImplemented:
            self._stack[-1:] = [result]
        return self.take_result

    # The stack.

    def _pop(self) -> Any:
        return self._stack.pop() if self._stack else UNKNOWN

    def _take(self, count: int) -> list[Any]:
        self._deepen(count)
        start = len(self._stack) - count
        taken = self._stack[start:]
        del self._stack[start:]
        return taken

    def _deepen(self, depth: int) -> None:
        if len(self._stack) < depth:
            self._stack[:0] = [UNKNOWN] * (depth - len(self._stack))

    def _push_result(self, value: Any) -> None:
        if type(value) is ResultOf:
            self.awaited, value = value, UNKNOWN
        self._stack.append(UNKNOWN if value is MISSING else value)

    def push(self, frame: FrameType, value: object) -> None:
        self._stack.append(value)

    def push_null(self, frame: FrameType, _: None) -> None:
        self._stack.append(_NULL)

    def drop(self, frame: FrameType, count: int) -> None:
        del self._stack[-count:]

    def copy(self, frame: FrameType, depth: int) -> None:
        self._deepen(depth)
        self._stack.append(self._stack[-depth])

    def swap(self, frame: FrameType, depth: int) -> None:
        self._deepen(depth)
        self._stack[-1], self._stack[-depth] = self._stack[-depth], self._stack[-1]

    def flush(self, frame: FrameType, _: None) -> None:
        while self._stack:
            self._reads.escape(self._stack.pop())

    def build(self, frame: FrameType, how: tuple[int, Callable[..., object] | None]) -> None:
        count, function = how
        items = self._take(count)
        self._reads.escape_each(items)
        self._stack.append(_of_constants(function, items))

    def operate(self, frame: FrameType, how: tuple[int, Callable[..., object] | None, str]) -> None:
        count, function, symbol = how
        operands = self._take(count)
        result = _of_constants(function, operands)
        self._push_result(self._reads.operation(operands, symbol) if result is UNKNOWN else result)

    def unpack(self, frame: FrameType, count: int) -> None:
        items = self._reads.unpacked(self._pop(), count)
        self._stack += reversed(items)

    # Variables.

    def load_local(self, frame: FrameType, name: str) -> None:
        self._stack.append(frame.f_locals.get(name, UNKNOWN))

    def load_next(self, frame: FrameType, name: str) -> None:
        """This instruction stores first, so the value is known only after it."""
        self._next_load = name

    def load_cell(self, frame: FrameType, name: str) -> None:
        value = frame.f_locals.get(name, MISSING)
        if name in frame.f_code.co_freevars:
            self._reads.cell(name, value)
        self._push_result(value)

    def load_global(self, frame: FrameType, name: str) -> None:
        value = self._reads.captured.guard_key(frame.f_globals, name)
        if value is MISSING:
            value = self._reads.captured.found(frame.f_builtins.get(name, UNKNOWN))
        if value is super and frame.f_code.co_argcount:  # it takes `self` from the frame
            self._reads.escape(frame.f_locals.get(frame.f_code.co_varnames[0]))
        self._stack.append(value)

    def load_name(self, frame: FrameType, name: str) -> None:
        if frame.f_locals is not frame.f_globals and name in frame.f_locals:
            self.load_local(frame, name)
        else:
            self.load_global(frame, name)

    def store_cell(self, frame: FrameType, name: str) -> None:
        self.load_cell(frame, name)
        self.drop(frame, 2)

    def store_global(self, frame: FrameType, name: str) -> None:
        self._reads.captured.guard_key(frame.f_globals, name)
        self.drop(frame, 1)

    def import_module(self, frame: FrameType, name: str) -> None:
        level, _ = self._take(2)
        self.flush(frame, None)
        if level is not UNKNOWN and level:
            package = frame.f_globals.get("__package__") or ""
            name = f"{package.rsplit('.', level - 1)[0]}.{name}".rstrip(".")
        while name:
            self._reads.escape(sys.modules.get(name))
            name = name.rpartition(".")[0]

    # Objects. What is about to be written is guarded too, so that the change is noticed.

    def load_attribute(self, frame: FrameType, name: str) -> None:
        self._push_result(self._reads.attribute(self._pop(), name))

    def store_attribute(self, frame: FrameType, name: str) -> None:
        value, owner = self._take(2)
        self._reads.attribute(owner, name, may_lack=True)
        self._reads.escape(value)

    def load_item(self, frame: FrameType, _: None) -> None:
        self._push_result(self._reads.item(*self._take(2)))

    def store_item(self, frame: FrameType, _: None) -> None:
        value, owner, key = self._take(3)
        self._reads.item(owner, key)
        self._reads.escape(value)

    def contains(self, frame: FrameType, _: object) -> None:
        key, owner = self._take(2)
        self._reads.membership(owner, key)
        self._stack.append(UNKNOWN)

    def test(self, frame: FrameType, _: None) -> None:
        self._reads.truth(self._pop())

    def iterate(self, frame: FrameType, names_items: bool) -> None:
        self._reads.iteration(self._pop(), names_items)
        self._stack.append(UNKNOWN)

    # Calls.

    def note_names(self, frame: FrameType, _: object) -> None:
        self._has_names = True

    def call(self, frame: FrameType, count: int) -> None:
        function, *arguments = [x for x in self._take(count) if x is not _NULL]
        if self._has_names:
            self._has_names = False
            arguments.append(UNKNOWN)
        if function is globals:
            self._stack.append(self._reads.captured.found(frame.f_globals))
        elif function is locals or (function is vars and not arguments):
            self._reads.escape_each(list(frame.f_locals.values()))
            self._stack.append(UNKNOWN)
        else:
            self._push_result(self._reads.call(function, arguments))

    def call_unpacking(self, frame: FrameType, count: int) -> None:
        function, *packed = [x for x in self._take(count) if x is not _NULL]
        self._reads.escape_each(packed)
        self._push_result(self._reads.call(function, [UNKNOWN, UNKNOWN]))

    def give_back(self, frame: FrameType, _: None) -> None:
        if self._caller is not None:
            self._caller._stack[-1:] = [self._pop()]


def _of_constants(function: Callable[..., object] | None, operands: list[Any]) -> Any:
    """Keys and names are worked out, so that table[i + 1] guards one item and not all."""
    if function is not None and all(map(is_constant, operands)):
        with contextlib.suppress(Exception):  # which the instruction is about to raise
            return function(*operands)
    return UNKNOWN
