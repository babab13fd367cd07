"""Python's instructions, which differ by version, as the few actions that `shadow` takes."""

import dis
import functools
import operator
import sys
from collections.abc import Callable
from types import CodeType

#: The name of a method of `Shadow`, and its argument.
Action = tuple[str, object]

_NOTHING = (
    "NOP", "NOT_TAKEN", "RESUME", "PRECALL", "KW_NAMES", "MAKE_CELL", "COPY_FREE_VARS",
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
    "GET_ITER": "iterate",
    "RETURN_VALUE": "give_back",
    "IMPORT_NAME": "import_module",
    "COPY": "copy",
    "SWAP": "swap",
}
#: By Python 3.10's name, and by the symbol that later versions give.
_ARITHMETIC: dict[str, Callable[..., object]] = {
    "BINARY_ADD": operator.add, "+": operator.add,
    "BINARY_SUBTRACT": operator.sub, "-": operator.sub,
    "BINARY_MULTIPLY": operator.mul, "*": operator.mul,
    "BINARY_FLOOR_DIVIDE": operator.floordiv, "//": operator.floordiv,
    "BINARY_MODULO": operator.mod, "%": operator.mod,
    "UNARY_NEGATIVE": operator.neg,
    "BUILD_SLICE": slice,
    "BUILD_TUPLE": lambda *items: items,
    "BUILD_STRING": lambda *parts: "".join(parts),
    "FORMAT_SIMPLE": format,
}  # fmt: skip
_ONE_RESULT = ("BINARY_", "INPLACE_", "UNARY_", "BUILD_", "FORMAT_", "COMPARE_OP", "CONVERT_VALUE")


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
    if name in _SIMPLE:
        return [(_SIMPLE[name], value)]
    if name.startswith("CALL") and not name.startswith("CALL_INTRINSIC"):
        has_precall = name == "CALL" and sys.version_info[:2] == (3, 11)
        taken = value + 2 if has_precall else 1 - growth
        return [("call_unpacking" if name == "CALL_FUNCTION_EX" else "call", taken)]
    return _other_actions(instruction, growth)


def _local_actions(name: str, variables: tuple[str, ...], code: CodeType) -> list[Action]:
    """One instruction may load or store two variables, as STORE_FAST_LOAD_FAST does."""
    verbs = [word for word in name.split("_") if word in ("LOAD", "STORE")]
    actions: list[Action] = []
    for verb, variable in zip(verbs, variables):
        if verb == "STORE":
            actions.append(("drop", 1))
        elif variable in code.co_cellvars + code.co_freevars:  # the cell, and not its contents
            actions.append(("compute", (0, None)))
        else:
            actions.append(("load_local", variable))
    return actions


def _other_actions(instruction: dis.Instruction, growth: int) -> list[Action]:
    name, value = instruction.opname, instruction.argval
    unknown: Action = ("compute", (0, None))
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
        return [("compute", (2, slice)), ("load_item", None)]
    if name.startswith(_ONE_RESULT):
        key = instruction.argrepr if name == "BINARY_OP" else name
        is_plain_format = name == "FORMAT_VALUE" and not instruction.arg
        return [("compute", (1 - growth, format if is_plain_format else _ARITHMETIC.get(key)))]
    if name in ("IMPORT_FROM", "LOAD_SUPER_ATTR", "DELETE_ATTR"):
        return [flush, ("load_attribute", value), flush]
    if name == "MATCH_CLASS":  # it reads attributes by names that are on the stack
        return [flush, ("load_attribute", "__dict__"), flush]
    if name in ("DELETE_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"):
        return [("load_global", value), flush]
    if name in ("DELETE_DEREF", "LOAD_FROM_DICT_OR_DEREF"):
        return [("load_cell", value), flush]
    return [flush]
