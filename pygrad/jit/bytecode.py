"""Interprets a running frame's bytecode on a symbolic stack, to learn what each instruction reads.

A trace function cannot see Python's value stack, so `SymbolicFrame` keeps a copy of its top, with
UNKNOWN for whatever is computed. A value *escapes* if it goes where the copy cannot track it, such
as into a list or a C function, and it is then guarded whole. So it is safe to handle any
instruction by letting the whole stack escape. The other actions only make the guards cheaper.
"""

from __future__ import annotations

import dis
import functools
import itertools
import operator
import sys
from collections.abc import Callable
from operator import methodcaller as action
from types import CodeType, FrameType
from typing import TYPE_CHECKING, TypeAlias

from .libraries import MISSING
from .reads import UNKNOWN, PendingResult, Reads, fold

if TYPE_CHECKING:
    from _typeshed import TraceFunction

_NULL = object()  # Python keeps a spare slot on the stack beside what it is about to call


class SymbolicFrame:
    """The trace function of one frame. It runs each instruction's actions just before Python does.

    `receiver` is the caller, if its stack has a slot for this frame's result.
    """

    _frame: FrameType  # set only during an event, as the cycle would keep the locals alive

    def __init__(self, reads: Reads, frame: FrameType, receiver: SymbolicFrame | None) -> None:
        self.is_static = reads.enter_function(frame)
        self.pending: PendingResult | None = None  # the call whose result goes on top of the stack
        self._reads, self._state, self._receiver = reads, reads.state, receiver
        self._actions = _decode(frame.f_code)
        self._stack: list[object] = []
        self._has_cells = bool(frame.f_code.co_freevars or frame.f_code.co_cellvars)
        self._delayed_load: str | None = None
        self._has_keywords = False  # among the arguments of the next call

    def __call__(self, frame: FrameType, event: str, _: object) -> SymbolicFrame:
        self._frame, self.pending = frame, None
        try:
            if self._delayed_load is not None:
                self.load_local(self._delayed_load)
                self._delayed_load = None
            if event == "opcode":
                for run in self._actions.get(frame.f_lasti, ()):
                    run(self)
            else:  # an exception, a return or a yield
                self.escape_stack()
        except Exception as error:  # the fault is jit's, so the function carries on
            self._state.mark_unguardable(f"an object that jit failed to inspect ({error!r})")
        finally:
            del self._frame
        if self._has_cells:
            # Before 3.13, Python now writes f_locals back to the cells. Refresh it, or that could
            # undo another thread's change.
            frame.f_locals  # noqa: B018
        return self

    def receive_result(self, frame: FrameType, event: str, result: object) -> TraceFunction:
        """The trace function of a callee that is not observed, but whose result is wanted."""
        if event == "return" and result is not NotImplemented:
            self._stack[-1:] = [result]
        return self.receive_result

    # The stack. All that lies below the copy is UNKNOWN.

    def _pop(self) -> object:
        return self._stack.pop() if self._stack else UNKNOWN

    def _take(self, count: int) -> list[object]:
        self._pad_to(count)
        start = len(self._stack) - count
        taken = self._stack[start:]
        del self._stack[start:]
        return taken

    def _pad_to(self, depth: int) -> None:
        if len(self._stack) < depth:
            self._stack[:0] = [UNKNOWN] * (depth - len(self._stack))

    def push(self, value: object) -> None:
        if type(value) is PendingResult:
            self.pending, value = value, UNKNOWN
        self._stack.append(UNKNOWN if value is MISSING else value)

    def drop(self, count: int) -> None:
        del self._stack[-count:]

    def copy(self, depth: int) -> None:
        self._pad_to(depth)
        self._stack.append(self._stack[-depth])

    def swap(self, depth: int) -> None:
        self._pad_to(depth)
        self._stack[-1], self._stack[-depth] = self._stack[-depth], self._stack[-1]

    def escape_stack(self) -> None:
        while self._stack:
            self._state.escape(self._stack.pop())

    def build(self, count: int, function: Callable[..., object] | None) -> None:
        items = self._take(count)
        self._state.escape(*items)
        self.push(fold(function, items))

    def operate(self, count: int, function: Callable[..., object] | None, symbol: str) -> None:
        operands = self._take(count)
        result = fold(function, operands)
        self.push(self._reads.operation(operands, symbol) if result is UNKNOWN else result)

    def unpack(self, count: int) -> None:
        self._stack += reversed(self._reads.unpack(self._pop(), count))

    # Variables. What is about to be written is guarded too, so that the change is noticed.

    def load_local(self, name: str) -> None:
        self.push(self._frame.f_locals.get(name, UNKNOWN))

    def load_after_store(self, name: str) -> None:
        """The instruction stores first, so the value is known only at the next event."""
        self._delayed_load = name

    def load_cell(self, name: str) -> None:
        value = self._frame.f_locals.get(name, MISSING)
        if name in self._frame.f_code.co_freevars:
            self._reads.cell(name, value)
        self.push(value)

    def store_cell(self, name: str) -> None:
        self.load_cell(name)
        self.drop(2)

    def load_global(self, name: str) -> None:
        frame = self._frame
        value = self._state.guard_key(frame.f_globals, name)
        if value is MISSING:
            value = self._state.capture(frame.f_builtins.get(name, UNKNOWN))
        if value is super and frame.f_code.co_argcount:  # it takes `self` from the frame
            self._state.escape(frame.f_locals.get(frame.f_code.co_varnames[0]))
        self.push(value)

    def store_global(self, name: str) -> None:
        self._state.guard_key(self._frame.f_globals, name)
        self.drop(1)

    def load_name(self, name: str) -> None:
        if self._frame.f_locals is not self._frame.f_globals and name in self._frame.f_locals:
            self.load_local(name)
        else:
            self.load_global(name)

    def import_module(self, name: str) -> None:
        level, _ = self._take(2)
        self.escape_stack()
        if isinstance(level, int) and level:  # a relative import
            package = self._frame.f_globals.get("__package__") or ""
            name = f"{package.rsplit('.', level - 1)[0]}.{name}".rstrip(".")
        while name:
            self._state.escape(sys.modules.get(name))
            name = name.rpartition(".")[0]

    # Attributes and items.

    def load_attribute(self, name: str) -> None:
        self.push(self._reads.attribute(self._pop(), name))

    def store_attribute(self, name: str) -> None:
        value, owner = self._take(2)
        self._reads.attribute(owner, name, is_optional=True)
        self._state.escape(value)

    def load_item(self) -> None:
        self.push(self._reads.item(*self._take(2)))

    def store_item(self) -> None:
        value, owner, key = self._take(3)
        self._reads.item(owner, key)
        self._state.escape(value)

    def contains(self) -> None:
        key, owner = self._take(2)
        self._reads.membership(owner, key)
        self.push(UNKNOWN)

    def test(self) -> None:
        self._reads.truth(self._pop())

    def iterate(self, targets_are_variables: bool) -> None:
        self._reads.iteration(self._pop(), targets_are_variables)
        self.push(UNKNOWN)

    # Calls.

    def note_keywords(self) -> None:
        self._has_keywords = True

    def call(self, count: int) -> None:
        function, *arguments = [x for x in self._take(count) if x is not _NULL]
        if self._has_keywords:
            self._has_keywords = False
            arguments.append(UNKNOWN)
        if function is globals:
            self.push(self._state.capture(self._frame.f_globals))
        elif function is locals or (function is vars and not arguments):
            self._state.escape(*self._frame.f_locals.values())
            self.push(UNKNOWN)
        else:
            self.push(self._reads.call(function, arguments))

    def call_unpacking(self, count: int) -> None:
        function, *packed = [x for x in self._take(count) if x is not _NULL]
        self._state.escape(*packed)
        self.push(self._reads.call(function, [UNKNOWN, UNKNOWN]))

    def return_value(self) -> None:
        if self._receiver is not None:
            self._receiver._stack[-1:] = [self._pop()]


# Decoding: the instructions of Python 3.10 to 3.14, as calls of the methods above.

Actions: TypeAlias = list[Callable[[SymbolicFrame], object]]

_ESCAPE_STACK = action("escape_stack")
_PUSH_NULL = action("push", _NULL)
_PUSH_UNKNOWN = action("push", UNKNOWN)

_NO_EFFECT = (
    "NOP", "NOT_TAKEN", "RESUME", "PRECALL", "MAKE_CELL", "COPY_FREE_VARS",
    "JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "DELETE_FAST",
)  # fmt: skip
#: Instructions whose actions are always the same.
_FIXED: dict[str, Actions] = {
    **{name: [] for name in _NO_EFFECT},
    "PUSH_NULL": [_PUSH_NULL],
    "POP_TOP": [action("drop", 1)],
    "DUP_TOP": [action("copy", 1)],
    "DUP_TOP_TWO": [action("copy", 2), action("copy", 2)],
    "ROT_TWO": [action("swap", 2)],
    "ROT_THREE": [action("swap", 3), action("swap", 2)],
    "IS_OP": [action("drop", 2), _PUSH_UNKNOWN],
    "TO_BOOL": [action("test"), _PUSH_UNKNOWN],
    "UNARY_NOT": [action("test"), _PUSH_UNKNOWN],
    "CONTAINS_OP": [action("contains")],
    "BINARY_SUBSCR": [action("load_item")],
    "BINARY_SLICE": [action("build", 2, slice), action("load_item")],
    "STORE_SUBSCR": [action("store_item")],
    "KW_NAMES": [action("note_keywords")],
    "RETURN_VALUE": [action("return_value")],
    # It reads attributes by names that are on the stack.
    "MATCH_CLASS": [_ESCAPE_STACK, action("load_attribute", "__dict__"), _ESCAPE_STACK],
}
#: Instructions that are one action, which takes the instruction's argument.
_WITH_ARGUMENT = {
    "LOAD_CONST": "push",
    "LOAD_SMALL_INT": "push",
    "LOAD_DEREF": "load_cell",
    "LOAD_CLASSDEREF": "load_cell",
    "LOAD_NAME": "load_name",
    "STORE_DEREF": "store_cell",
    "STORE_GLOBAL": "store_global",
    "STORE_ATTR": "store_attribute",
    "IMPORT_NAME": "import_module",
    "COPY": "copy",
    "SWAP": "swap",
    "UNPACK_SEQUENCE": "unpack",
}
#: Python 3.10 has an instruction for each operator, where later versions give its symbol.
_SYMBOLS = {
    "BINARY_ADD": "+", "BINARY_SUBTRACT": "-", "BINARY_MULTIPLY": "*", "BINARY_FLOOR_DIVIDE": "//",
    "BINARY_MODULO": "%", "INPLACE_ADD": "+=",
}  # fmt: skip
#: The operators and instructions that are folded for constants, as they may make a key or a name.
_FOLDED: dict[str, Callable[..., object]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv,
    "%": operator.mod, "UNARY_NEGATIVE": operator.neg, "BUILD_SLICE": slice,
    "BUILD_TUPLE": lambda *items: items, "BUILD_STRING": lambda *parts: "".join(parts),
}  # fmt: skip
_BUILDS = ("BUILD_", "LIST_TO_TUPLE", "LOAD_CLOSURE", "MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE")
_ADDS_TO_A_CONTAINER = ("LIST_APPEND", "LIST_EXTEND", "DICT_MERGE", "DICT_UPDATE", "MAP_ADD")


@functools.lru_cache(maxsize=4096)
def _decode(code: CodeType) -> dict[int, Actions]:
    """Return each instruction's actions, by the offset at which Python reports it."""
    actions: dict[int, Actions] = {}
    prefixes = []  # the offsets of the EXTENDED_ARGs before an instruction
    for instruction in dis.get_instructions(code):
        if instruction.opname == "EXTENDED_ARG":
            prefixes.append(instruction.offset)
            continue
        # Before 3.12, Python reports the first prefix and not the instruction itself.
        offset = prefixes[0] if prefixes and sys.version_info < (3, 12) else instruction.offset
        actions[offset], prefixes = _actions_of(instruction, code), []
    return actions


def _actions_of(instruction: dis.Instruction, code: CodeType) -> Actions:
    name, value = instruction.opname, instruction.argval
    stack_effect = dis.stack_effect(instruction.opcode, instruction.arg)
    operands = 1 - stack_effect  # if the instruction pushes one result
    if name in _FIXED:
        return _FIXED[name]
    if name in _WITH_ARGUMENT:
        return [action(_WITH_ARGUMENT[name], value)]
    if "_FAST" in name and name != "LOAD_FAST_AND_CLEAR":
        return _local_actions(name, value if isinstance(value, tuple) else (value,), code)
    if name == "LOAD_GLOBAL":
        load, null = action("load_global", value), [_PUSH_NULL] if stack_effect == 2 else []
        return [*null, load] if sys.version_info < (3, 13) else [load, *null]
    if name in ("LOAD_ATTR", "LOAD_METHOD"):
        load = action("load_attribute", value)
        return [load, _PUSH_NULL] if stack_effect == 1 else [load]
    if name.startswith("CALL") and not name.startswith("CALL_INTRINSIC"):
        has_precall = name == "CALL" and sys.version_info[:2] == (3, 11)
        count = value + 2 if has_precall else operands
        call = action("call_unpacking" if name.endswith("_EX") else "call", count)
        return [action("note_keywords"), call] if name.endswith("_KW") else [call]
    if name == "GET_ITER":
        return [action("iterate", _loop_targets_are_names(code))]
    if name.startswith("POP_JUMP"):
        return [action("drop", 1) if name.endswith("NONE") else action("test")]
    if name in _ADDS_TO_A_CONTAINER:
        return [action("build", -stack_effect, None), action("drop", 1)]
    if name.startswith(_BUILDS):
        return [action("build", operands, _FOLDED.get(name))]
    if name.startswith(("FORMAT_", "CONVERT_VALUE")):
        has_no_format_options = name.startswith("FORMAT_") and not instruction.arg
        return [action("operate", operands, format if has_no_format_options else None, "format")]
    if name.startswith(("BINARY_", "INPLACE_", "UNARY_", "COMPARE_OP")):
        symbol = instruction.argrepr if name == "BINARY_OP" else _SYMBOLS.get(name, name)
        if symbol == "[]":
            return [action("load_item")]
        return [action("operate", operands, _FOLDED.get(symbol), symbol)]
    # The rest let the stack escape, though some read a name first.
    if name in ("IMPORT_FROM", "LOAD_SUPER_ATTR", "DELETE_ATTR"):
        return [_ESCAPE_STACK, action("load_attribute", value), _ESCAPE_STACK]
    if name in ("DELETE_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"):
        return [action("load_global", value), _ESCAPE_STACK]
    if name in ("DELETE_DEREF", "LOAD_FROM_DICT_OR_DEREF"):
        return [action("load_cell", value), _ESCAPE_STACK]
    return [_ESCAPE_STACK]


def _local_actions(name: str, variables: tuple[str, ...], code: CodeType) -> Actions:
    """One instruction may load or store two variables, as STORE_FAST_LOAD_FAST does."""
    verbs = [word for word in name.split("_") if word in ("LOAD", "STORE")]
    actions: Actions = []
    for verb, variable in zip(verbs, variables):
        if verb == "STORE":
            actions.append(action("drop", 1))
        elif variable in code.co_cellvars + code.co_freevars:  # the cell, and not its contents
            actions.append(_PUSH_UNKNOWN)
        else:
            method = "load_after_store" if "STORE" in verbs else "load_local"
            actions.append(action(method, variable))
    return actions


@functools.lru_cache(maxsize=1)
def _loop_targets_are_names(code: CodeType) -> bool:
    """Tell whether every loop stores its items in variables, as `for x.a in items` does not."""
    names = [x.opname for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    targets = [after for name, after in itertools.pairwise(names) if name == "FOR_ITER"]
    inner = [x for x in code.co_consts if type(x) is CodeType]
    are_names = all(x.startswith(("STORE_FAST", "STORE_DEREF", "UNPACK_")) for x in targets)
    return are_names and all(map(_loop_targets_are_names.__wrapped__, inner))
