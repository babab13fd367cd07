"""Python's instructions, which differ by version, as the few actions that `shadow` takes."""

import dis
import functools
import itertools
import operator
import sys
from collections.abc import Callable
from types import CodeType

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
