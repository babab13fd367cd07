"""Guards for reads of one part of an object: a variable, an attribute, an item, a length."""

import io
import operator
import random
import re
import sys
from collections import deque
from types import BuiltinMethodType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..optim.lr_scheduler import LRScheduler
from ..tensor import Tensor
from . import libraries
from .captured import (
    ANY_NAME,
    Captured,
    describe,
    keys_of,
    name_of_item,
    own_attributes,
)
from .guards import MISSING, same
from .libraries import CONTAINERS, has_visible_state, is_fixed, namespace_of
from .trees import is_constant, is_plain

#: Stands for a value that was computed, or that has escaped. Either way it needs no more guards.
UNKNOWN: Any = object()

_ARRAY_FORM = ("shape", "ndim", "size", "dtype", "itemsize", "nbytes")
_ALL_ATTRIBUTES = ("__dict__", "__getattribute__", "__getstate__", "__reduce__", "__reduce_ex__")
#: Functions, by their ids, as what is called may have no hash.
_BY_NAME = {
    *map(id, (getattr, hasattr, setattr, delattr, vars, dir)),
    *map(id, (object.__getattribute__, object.__setattr__)),
}
_FIELD_WITH_A_DOT = re.compile(r"{[^}:]*\.")  # as in "{0.rate}".format(config)
_READ_NOTHING = {*map(id, (print, isinstance, issubclass, callable, id))}
_HAS_VARARGS, _IS_GENERATOR = 0x04 | 0x08, 0x20 | 0x80 | 0x200  # among a code object's flags


class ResultOf(NamedTuple):
    """Stands for what a function that is about to be followed will return."""

    code: CodeType


class Reads:
    """Each method that can returns the value that the instruction is about to get."""

    def __init__(self, captured: Captured, tensor_arguments: list[Tensor]) -> None:
        self.captured, self.escape = captured, captured.escape
        self._is_outside = captured.is_outside
        self._tensor_arguments = set(map(id, tensor_arguments))
        self._made_here: set[CodeType] = set()  # the code of inner functions

    def function_started(self, frame: FrameType) -> bool:
        """Guard the code and defaults of a function that runs, and tell whether it is static."""
        captured, code = self.captured, frame.f_code
        for kind, name in captured.methods.pop(code, ()):
            captured.guard_lookup(kind, name)
        functions = captured.functions.get(code, ())
        for function in functions:
            name = f"the function {function.__qualname__}"
            captured.guard(getattr, function, "__code__", name)
            for defaults in ("__defaults__", "__kwdefaults__"):
                if getattr(function, defaults):
                    self._found_all(captured.guard(getattr, function, defaults, name))
        is_pythons = libraries.module_of(frame.f_globals) in sys.stdlib_module_names
        free = [name for name in code.co_freevars if name != "__class__"]
        if free and not (functions or is_pythons or code in self._made_here):
            captured.refuse(f"{code.co_name}, whose closure jit cannot find")
        if code is random.Random.seed.__code__ and frame.f_locals["a"] is None:
            captured.refuse("a random seed from the system")
        self._made_here.update(inner for inner in code.co_consts if type(inner) is CodeType)
        if any(map(captured.is_static, functions)):
            return True
        is_method = code.co_argcount and code.co_varnames[0] in ("self", "cls")
        return bool(is_method) and captured.is_static(frame.f_locals.get(code.co_varnames[0]))

    def _found_all(self, container: Any) -> None:
        items = container if type(container) is tuple else self.captured.guard_container(container)
        for item in items:
            self.captured.found(item, container)

    def variable(self, namespace: dict[str, Any], name: str) -> Any:
        """A global is used."""
        return self.captured.guard_key(namespace, name)

    def cell(self, name: str, value: object) -> None:
        """A variable of an enclosing function is used. That function may be running still."""
        captured = self.captured
        for cell, function in list(captured.cells.get(name, ())):
            if getattr_or_missing(cell, "cell_contents") is value:
                captured.guard(getattr, cell, "cell_contents", repr(name), function)

    def attribute(self, owner: Any, name: str) -> Any:
        """`owner.name` is used."""
        captured, kind = self.captured, type(owner)
        captured.guards.reads_gradients |= name == "grad"
        if owner is UNKNOWN:
            captured.name_read(ANY_NAME if name in _ALL_ATTRIBUTES else name)
        elif kind is str and name.startswith("format") and _FIELD_WITH_A_DOT.search(owner):
            captured.name_read(ANY_NAME)
        elif issubclass(kind, Tensor) and is_fixed(kind) and name in _TENSOR_NAMES:
            self.escape(owner)
        elif not self._is_outside(owner):
            return self._attribute_of_new(owner, name)
        elif issubclass(kind, ModuleType) and _is_library(owner):
            return captured.found(getattr(owner, name, UNKNOWN), owner)
        elif name in _ARRAY_FORM and (issubclass(kind, np.ndarray) or libraries.is_table(kind)):
            return captured.guard(getattr, owner, name, f"the {name} of {describe(owner)}")
        elif name in ("write", "flush") and issubclass(kind, io.IOBase):
            return print
        elif (
            issubclass(kind, np.ndarray) or libraries.is_table(kind) or not has_visible_state(kind)
        ):
            self.escape(owner)
        else:
            return self._attribute_of_outside(owner, name)
        return UNKNOWN

    def _attribute_of_new(self, owner: Any, name: str) -> Any:
        """Its own attributes escaped as they were set, but its class is from outside."""
        kind = type(owner)
        own = own_attributes(owner) or ()
        if id(owner) in self._tensor_arguments and name in own:
            self.captured.refuse(f"the attribute {name!r} of a tensor that is an argument")
        if is_fixed(kind):
            return UNKNOWN
        self.escape(kind)
        if name in own and _lookup(kind, name) is MISSING:
            return UNKNOWN
        member = self.captured.guard_lookup(kind, name)
        if type(member) is FunctionType and name not in own:
            return MethodType(member, owner)
        self.escape(member)
        return UNKNOWN

    def _attribute_of_outside(self, owner: Any, name: str) -> Any:
        captured, kind = self.captured, type(owner)
        is_class = issubclass(kind, type)
        member = _lookup(owner, name) if is_class else MISSING
        member = _lookup(kind, name) if member is MISSING else member
        is_own = not is_class and name in (own_attributes(owner) or ())
        if type(member) is not FunctionType and name != "optimizer":
            captured.check_unscheduled(owner)
        if name in _ALL_ATTRIBUTES[1:]:
            captured.escape_attributes(owner)
        if _is_computed(kind, member, is_own):
            if type(member) is property and not is_class and _is_followed(member.fget):
                captured.found(member.fget, captured.guard_lookup(kind, name, owner))
                self.escape(kind)
                return _result_of(member.fget)
            captured.escape_attribute(owner, name)
            self.escape(owner)
            if issubclass(kind, ModuleType):
                captured.escape_attribute(owner, "__getattr__")
            return UNKNOWN
        value = getattr_or_missing(owner, name)
        if value is MISSING:
            captured.guard(hasattr, owner, name, repr(name))
            self.escape(kind)  # it may be about to be set, by a __setattr__ of the user's
            return UNKNOWN
        self.escape(kind)
        if type(member) is FunctionType and not (is_class or is_own):
            return self._method(owner, name, member)
        is_method_in_c = type(value) is BuiltinMethodType and value.__self__ is owner
        if (is_method_in_c and not is_own) or not same(value, getattr(owner, name)):  # made anew
            return captured.found(value, owner)
        return captured.guard(getattr, owner, name, repr(name))

    def _method(self, owner: object, name: str, function: FunctionType) -> MethodType:
        """Guard where the function was found, which is quicker than binding it for each check."""
        captured = self.captured
        if (own := own_attributes(owner)) is not None:
            captured.guard_key(own, name, owner)
        if not is_fixed(type(owner)):
            captured.guard(getattr, owner, "__class__", f"the class of {describe(owner)}")
        captured.guard_lookup(type(owner), name, owner)
        return MethodType(captured.found(function, owner), owner)

    def item(self, owner: Any, key: Any) -> Any:
        """`owner[key]` is used."""
        captured = self.captured
        if type(owner) is _MAPPING_PROXY and self._is_outside(owner):
            owner = captured.found(namespace_of(owner), owner)
        fetch = (
            getattr(type(owner), "__getitem__", None)
            if self._may_guard_a_part(owner, key)
            else None
        )
        if fetch is dict.__getitem__ and self._is_stable_key(key):
            value = self._entry(owner, key)
            if value is not MISSING or not hasattr(type(owner), "__missing__"):
                return value
        elif fetch in _SEQUENCES and type(key) is int and -len(owner) <= key < len(owner):
            if isinstance(owner, tuple):
                return captured.found(owner[key], owner)
            return captured.guard(operator.getitem, owner, key, name_of_item(key))
        elif (
            fetch
            and isinstance(owner, np.ndarray)
            and (index := _array_index(owner, key)) is not MISSING
        ):
            captured.guard_array(owner, index)
            owner = UNKNOWN
        self.escape(owner)
        self.escape(key)
        return UNKNOWN

    def _entry(self, mapping: dict[Any, Any], key: Any) -> Any:
        if not same(key, "params"):
            self.captured.check_unscheduled(mapping)
        return self.captured.guard_key(mapping, key)

    def _may_guard_a_part(self, owner: object, key: object = None) -> bool:
        """Not if it is guarded whole, or if the function has appended to it."""
        captured = self.captured
        is_changed = id(owner) in captured.logs
        is_whole = id(owner) in captured.whole
        return id(owner) in captured.outside and key is not UNKNOWN and not (is_changed or is_whole)

    def _is_stable_key(self, key: object) -> bool:
        if is_plain(key):
            return True
        if type(key) is tuple:
            return all(map(self._is_stable_key, key))
        return self._is_outside(key) and type(key).__hash__ is object.__hash__

    def membership(self, owner: Any, key: Any) -> None:
        """`key in owner` is asked."""
        test = getattr(type(owner), "__contains__", None)
        if test in _HASHED and self._may_guard_a_part(owner, key) and self._is_stable_key(key):
            self.captured.guard(operator.contains, owner, key, name_of_item(key))
        else:
            self.escape(owner)
            self.escape(key)

    def truth(self, value: Any) -> None:
        """A branch depends on a value."""
        kind = type(value)
        if kind in CONTAINERS and self._may_guard_a_part(value):
            self.captured.guard(_is_true, value, None, f"whether {describe(value)} is empty")
        elif hasattr(kind, "__bool__") or hasattr(kind, "__len__"):
            self.escape(value)

    def _length(self, value: Any) -> Any:
        kind = type(value)
        in_c = type(getattr(kind, "__len__", None)) is type(list.__len__)
        is_array = issubclass(kind, np.ndarray) and value.ndim > 0
        is_sized = in_c and (is_array or issubclass(kind, (*CONTAINERS, tuple)))
        if (is_sized or libraries.is_table(kind)) and self._may_guard_a_part(value):
            return self.captured.guard(_length, value, None, f"the length of {describe(value)}")
        self.escape(value)
        return UNKNOWN

    def iteration(self, value: Any) -> None:
        """A loop gives each item a name, so a dict among them can be guarded key by key."""
        captured = self.captured
        if type(value) not in (list, tuple) or not self._may_guard_a_part(value):
            self.escape(value)
            return
        for item in value if type(value) is tuple else captured.guard_container(value):
            if type(captured.found(item, value)) is dict:
                captured.guard(keys_of, item, None, "the keys of a dict")
            else:
                self.escape(item)

    def call(self, function: Any, arguments: list[Any]) -> Any:
        """A function is called with these arguments, by position or by name."""
        first = arguments[0] if arguments else UNKNOWN
        code = function.__func__ if type(function) is MethodType else function
        if _is_followed(code):
            if code.__code__.co_flags & _HAS_VARARGS:
                self._escape_each([function, *arguments])
            return _result_of(code)
        if id(function) in _READ_NOTHING:
            return UNKNOWN
        if len(arguments) == 1 and first is not UNKNOWN:
            if function is len:
                return self._length(first)
            if function is type:
                return type(first)
            if function is vars:
                return self.attribute(first, "__dict__")
        if id(function) in _BY_NAME:
            return self._by_name(function, first, arguments[1:])
        if type(function) is BuiltinMethodType and self._is_outside(owner := function.__self__):
            if function.__name__ in ("append", "extend") and type(owner) in (list, deque):
                return self._append(owner, arguments)
            if function.__name__ == "get" and isinstance(owner, dict) and arguments:
                return self._get(owner, arguments)
        if isinstance(function, type) and not libraries.is_pure_class(function):
            self.captured.refuse(describe(function), function)
        self._escape_each([function, *arguments])
        return UNKNOWN

    def _escape_each(self, values: list[Any]) -> None:
        for value in values:
            self.escape(value)

    def _by_name(self, function: Any, owner: Any, others: list[Any]) -> Any:
        self._escape_each(others)
        if others and type(others[0]) is str:
            if function is object.__getattribute__ and self._is_outside(owner):
                self.captured.escape_attribute(owner, others[0])
            value = self.attribute(owner, others[0])
            return value if function is getattr else UNKNOWN
        if owner is UNKNOWN:
            self.captured.name_read(ANY_NAME)
        else:
            self.captured.escape_attributes(owner if self._is_outside(owner) else type(owner))
            self.escape(owner)
        return UNKNOWN

    def _append(self, log: Any, arguments: list[Any]) -> Any:
        """Like a print, this reads nothing, and will stop with the recording."""
        if id(log) not in self.captured.logs:
            self.captured.logs[id(log)] = log.copy()
        self._escape_each(arguments)
        return UNKNOWN

    def _get(self, mapping: dict[Any, Any], arguments: list[Any]) -> Any:
        self._escape_each(arguments[1:])  # the default
        if self._may_guard_a_part(mapping) and self._is_stable_key(arguments[0]):
            return self._entry(mapping, arguments[0])
        self._escape_each([mapping, arguments[0]])
        return UNKNOWN

    def imported(self, frame: FrameType, result: object) -> None:
        """An import is over. If it loaded a module, what was read of that went unseen."""
        self.escape(result)
        self.captured.is_complete &= frame.f_code.co_name != "_find_and_load"

    def schedule_step(self, schedule: LRScheduler) -> bool:
        """Tell whether a replay will take this step again, as it does for one from outside."""
        captured = self.captured
        if not self._is_outside(schedule):
            return False
        optimizer = captured.guard(getattr, schedule, "optimizer", "a schedule's optimizer")
        self.escape(optimizer)
        if schedule not in captured.guards.schedules:
            captured.guards.schedules.append(schedule)
        changed = set(map(id, (schedule, vars(schedule), *optimizer.param_groups)))
        captured.scheduled |= changed
        captured.whole -= {*changed, id(optimizer.param_groups)}
        return True


def getattr_or_missing(owner: object, name: str) -> Any:
    """Return an attribute, or MISSING."""
    try:
        return getattr(owner, name)
    except (AttributeError, ValueError):  # the second is of an empty cell
        return MISSING


_TENSOR_NAMES = frozenset(dir(Tensor))
_MAPPING_PROXY = type(vars(object))
_SEQUENCES = (list.__getitem__, tuple.__getitem__, deque.__getitem__)
_HASHED = (dict.__contains__, set.__contains__, frozenset.__contains__)


def _is_library(module: ModuleType) -> bool:
    return libraries.is_trusted(module.__name__) or module.__name__ == "math"


def _is_followed(function: object) -> bool:
    if type(function) is not FunctionType:
        return False
    module = libraries.module_of(function.__globals__)
    return not (libraries.is_trusted(module) or libraries.is_skipped(module, function.__name__))


def _result_of(function: Any) -> Any:
    return UNKNOWN if function.__code__.co_flags & _IS_GENERATOR else ResultOf(function.__code__)


def _lookup(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), MISSING)


def _is_computed(kind: type, member: Any, is_own: bool) -> bool:
    """Tell whether getting an attribute would run code in Python."""
    if type(_lookup(kind, "__getattribute__")) is FunctionType:
        return True
    if member is MISSING:
        return not is_own and (hasattr(kind, "__getattr__") or issubclass(kind, ModuleType))
    descriptor = type(member)
    if not hasattr(descriptor, "__get__") or descriptor in libraries.PLAIN_DESCRIPTORS:
        return False
    return not is_own or hasattr(descriptor, "__set__")


def _array_index(values: Any, key: Any) -> Any:
    """Return an index that will not change, or MISSING."""
    if not is_constant(key) and type(key) not in (list, np.ndarray):
        return MISSING
    try:
        index = key if is_constant(key) else np.array(key)
        values[index]
    except (IndexError, TypeError, ValueError):
        return MISSING
    return index


def _is_true(container: Any, _: object) -> bool:
    return bool(container)


def _length(container: Any, _: object) -> int:
    return len(container)
