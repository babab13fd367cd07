"""The guards for an instruction that reads one part of an object, such as an attribute or an item.

None of the user's code is run here. If an instruction will run some, that is observed in its turn.
A read for which there is no rule lets the object escape.
"""

import contextlib
import inspect
import operator
import random
import re
import sys
import weakref
from collections import deque
from collections.abc import Callable
from types import (
    BuiltinMethodType,
    CodeType,
    FrameType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from ..tensor import Tensor
from . import libraries
from .errors import FIX_USE_PG_RANDOM
from .escapes import ALL_NAMES, CapturedState
from .guards import cell_contents, describe, describe_key, keys_of, same
from .libraries import CONTAINERS, MISSING, class_attribute, instance_dict, is_trusted_class
from .trees import is_constant, is_immutable

#: Stands for a value that was computed, or that has escaped. Either way it needs no more guards.
UNKNOWN = object()
_NO_RULE = object()
#: The function with which NumPy's `RandomState` asks the system for a seed.
SYSTEM_SEED = random.SystemRandom.getrandbits.__code__

_ARRAY_METADATA = ("shape", "ndim", "size", "dtype", "itemsize", "nbytes", "base")
_EXPOSE_ALL_ATTRIBUTES = ("__getattribute__", "__getstate__", "__reduce__", "__reduce_ex__")
_FIELD_WITH_A_DOT = re.compile(r"{[^}:]*\.")  # as in "{0.rate}".format(config)
_GENERATOR_FLAGS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_SEQUENCE_GETITEM = (list.__getitem__, tuple.__getitem__, deque.__getitem__)
_HASHED_CONTAINS = (dict.__contains__, set.__contains__, frozenset.__contains__)

# Functions are listed by id, since a callable may have no hash.
_READ_NOTHING = {*map(id, (print, isinstance, issubclass, callable, id))}
_FOLDED = {*map(id, (abs, int, len, max, min, str))}
_REFLECTIVE = {
    *map(id, (getattr, hasattr, setattr, delattr, vars, dir)),
    *map(id, (inspect.getmembers, inspect.getattr_static)),
    *map(id, (object.__getattribute__, object.__setattr__)),
}


class PendingResult(NamedTuple):
    """Stands for the result of the next frame to start, if it has this code.

    If `code` is None, any function of a stateless library will do.
    """

    code: CodeType | None


def _result_of(function: object) -> object:
    """Return what stands for the result of a function that is about to be called."""
    if type(function) is not FunctionType or function.__code__.co_flags & _GENERATOR_FLAGS:
        return UNKNOWN
    return PendingResult(function.__code__)


def fold(function: Callable[..., object] | None, operands: list[object]) -> object:
    """Apply a function to constants, so that table[i + 1] guards one item and not all."""
    if function is not None and all(map(is_constant, operands)):
        with contextlib.suppress(Exception):  # which the instruction is about to raise
            return function(*operands)
    return UNKNOWN


class Reads:
    """One method for each kind of read. It returns what the instruction will get, if it can."""

    def __init__(self, state: CapturedState, tensor_arguments: list[Tensor]) -> None:
        self.state = state
        self._tensor_arguments = set(map(id, tensor_arguments))
        self._static_code: set[CodeType] = set()
        self._inner_code: set[CodeType] = set()  # of the functions that this call may define

    # Functions and their closures.

    def enter_function(self, frame: FrameType) -> bool:
        """Guard the code and defaults of a function that starts, and tell whether it is static."""
        state, code = self.state, frame.f_code
        for kind, name in state.methods.pop(code, ()):
            state.guard_class_attribute(kind, name)
        functions = state.functions.get(code)
        while functions:
            self._guard_function(functions.pop())
        is_stdlib = libraries.module_of(frame.f_globals) in sys.stdlib_module_names
        has_closure = code.co_freevars not in ((), ("__class__",))
        if has_closure and not (functions is not None or is_stdlib or code in self._inner_code):
            state.mark_unguardable(f"{code.co_name}, whose closure jit cannot find")
        if code is random.Random.seed.__code__ and frame.f_locals["a"] is None:
            state.mark_unguardable("a random seed from the system", fix=FIX_USE_PG_RANDOM)
        self._inner_code.update(inner for inner in code.co_consts if type(inner) is CodeType)
        is_method = code.co_argcount > 0 and code.co_varnames[0] in ("self", "cls")
        owner = frame.f_locals.get(code.co_varnames[0]) if is_method else None
        return code in self._static_code or state.is_static(owner)

    def _guard_function(self, function: FunctionType) -> None:
        state, name = self.state, f"the function {function.__qualname__}"
        if state.is_static(function):
            self._static_code.add(function.__code__)
        state.guard(getattr, function, "__code__", name)
        if function.__defaults__:
            defaults = state.guard(getattr, function, "__defaults__", name)
            for value in defaults:
                state.capture(value, defaults)
        if function.__kwdefaults__:
            defaults = state.guard(getattr, function, "__kwdefaults__", name)
            for key in defaults:
                state.guard_key(defaults, key)

    def cell(self, name: str, value: object) -> None:
        """Guard a closure's variable. A frame hides its cells, so find them by name and value."""
        accessor = cell_contents if value is MISSING else getattr  # getattr is quicker to check
        for cell, function in self.state.cells.pop((name, id(value)), ()):
            self.state.guard(accessor, cell, "cell_contents", repr(name), function)

    # Attributes, by Python's own rules for finding one.

    def attribute(self, owner: object, name: str, is_optional: bool = False) -> object:
        """Guard `owner.name`. It `is_optional` if its absence would be no error."""
        state, kind = self.state, type(owner)
        if name == "grad":
            state.guards.reads_gradients = True
        if owner is UNKNOWN:
            reads_all = name == "__dict__" or name in _EXPOSE_ALL_ATTRIBUTES
            state.read_from_unknown(ALL_NAMES if reads_all else name, is_optional)
            return UNKNOWN
        if type(owner) is str:
            if name.startswith("format") and _FIELD_WITH_A_DOT.search(owner):
                state.read_from_unknown(ALL_NAMES)
            return getattr(owner, name, UNKNOWN)
        if kind in weakref.ProxyTypes:
            referent = state.capture(libraries.referent(owner), owner)
            return self.attribute(referent, name, is_optional)
        is_tensor = issubclass(kind, Tensor) and is_trusted_class(kind)
        if is_tensor and (member := class_attribute(kind, name)) is not MISSING:
            state.escape(owner)
            if type(member) is FunctionType:
                return MethodType(member, owner)
            return _result_of(member.fget) if type(member) is property else UNKNOWN
        if not state.is_captured(owner):
            return self._attribute_of_local(owner, name)
        is_array = issubclass(kind, np.ndarray) or libraries.is_dataframe(kind)
        if is_array and name in _ARRAY_METADATA:
            return state.guard(getattr, owner, name, f"the {name} of {describe(owner)}")
        if libraries.writes_to_file(kind, name):
            return print  # a call of which reads nothing
        if is_array or not libraries.has_visible_state(kind):
            state.escape(owner)
            return UNKNOWN
        return self._attribute_of_captured(owner, name)

    def _attribute_of_local(self, owner: object, name: str) -> object:
        """The call made this object. Its attributes escaped as they were set, but not its class."""
        state, kind, attributes = self.state, type(owner), instance_dict(owner) or {}
        if id(owner) in self._tensor_arguments and name in attributes:
            fix = "Pass it as an argument of its own."
            state.mark_unguardable(f"the attribute {name!r} of a tensor argument", fix=fix)
        if is_trusted_class(kind):
            return UNKNOWN
        state.escape(kind)
        if name in attributes and not _is_computed(
            kind, class_attribute(kind, name), in_instance=True
        ):
            return attributes[name]
        member = state.guard_class_attribute(kind, name)
        if type(member) is FunctionType and not _is_computed(kind, member, in_instance=False):
            return MethodType(member, owner)
        state.escape(member)
        return UNKNOWN

    def _attribute_of_captured(self, owner: Any, name: str) -> object:
        state, kind, attributes = self.state, type(owner), instance_dict(owner) or {}
        is_class = issubclass(kind, type)
        member = class_attribute(owner, name) if is_class else MISSING
        if member is MISSING:
            member = class_attribute(kind, name)
        if type(member) is not FunctionType and name != "optimizer":
            state.check_not_changed_by_schedule(owner)
        if name in _EXPOSE_ALL_ATTRIBUTES:
            state.escape_attributes(owner)
        state.escape(kind)  # for any __getattr__ or __setattr__ that is about to run
        if _is_computed(kind, member, name in attributes):
            return self._computed_attribute(owner, name, member)
        if kind is ModuleType and name in attributes:
            return state.guard_key(attributes, name, owner)
        if type(member) is FunctionType and not (is_class or name in attributes):
            return self._method(owner, name, member)
        value = getattr(owner, name, MISSING)
        if value is MISSING:
            state.guard(hasattr, owner, name, repr(name))
            return UNKNOWN
        is_c_method = type(value) is BuiltinMethodType and value.__self__ is owner
        if is_c_method or not same(value, getattr(owner, name)):  # each read makes a new object
            return state.capture(value, owner)
        earlier = state.guards.get((id(attributes), operator.getitem, name))
        if earlier and earlier.value is not value and attributes.get(name) is value:
            return value  # the call has put it there, as `functional_call` does
        return state.guard(getattr, owner, name, repr(name))

    def _computed_attribute(self, owner: object, name: str, member: object) -> object:
        """A property, a descriptor or a `__getattr__` is about to run."""
        state, kind = self.state, type(owner)
        has_usual_lookup = type(class_attribute(kind, "__getattribute__")) is not FunctionType
        if has_usual_lookup and type(member) is property and not issubclass(kind, type):
            state.capture(member.fget, state.guard_class_attribute(kind, name, owner))
            if not libraries.is_observed(member.fget):
                state.escape(member.fget, owner)
            return _result_of(member.fget)
        state.escape_attribute(owner, name)
        state.escape(owner)
        if issubclass(kind, ModuleType):
            state.escape_attribute(owner, "__getattr__")
        if has_usual_lookup and member is MISSING:
            return _result_of(class_attribute(kind, "__getattr__"))
        return UNKNOWN

    def _method(self, owner: object, name: str, function: FunctionType) -> MethodType:
        """Guard where the function was found, which is quicker than binding it for each check."""
        state = self.state
        if (attributes := instance_dict(owner)) is not None:
            state.guard_key(attributes, name, owner)
        if not is_trusted_class(type(owner)):
            state.guard(getattr, owner, "__class__", f"the class of {describe(owner)}")
        state.guard_class_attribute(type(owner), name, owner)
        return MethodType(state.capture(function, owner), owner)

    # Containers.

    def _is_guarded_by_parts(self, owner: object) -> bool:
        """Tell whether an object is captured, and has neither escaped nor been appended to."""
        state, key = self.state, id(owner)
        return key in state.captured and key not in state.escaped and key not in state.before_append

    def _is_stable_key(self, key: object) -> bool:
        """Tell whether a key will find the same item in a later call."""
        if type(key) is tuple:
            return all(map(self._is_stable_key, key))
        is_by_identity = type(key).__hash__ is object.__hash__ and self.state.is_captured(key)
        return is_by_identity or is_immutable(key)

    def item(self, owner: Any, key: object) -> object:
        """Guard `owner[key]`."""
        state = self.state
        if type(owner) is MappingProxyType and state.is_captured(owner):
            owner = state.capture(libraries.mapping_behind(owner), owner)
        getitem = class_attribute(type(owner), "__getitem__")
        by_parts = self._is_guarded_by_parts(owner)
        if getitem is dict.__getitem__ and by_parts and self._is_stable_key(key):
            value = self._dict_item(owner, key)
            if value is not MISSING or class_attribute(type(owner), "__missing__") is MISSING:
                return value
        elif getitem in _SEQUENCE_GETITEM and type(key) is int and -len(owner) <= key < len(owner):
            if not by_parts:
                state.escape(owner)
                return owner[key]
            if getitem is tuple.__getitem__:
                return state.capture(owner[key], owner)
            return state.guard(operator.getitem, owner, key, describe_key(key))
        elif by_parts and (index := _array_index(owner, key)) is not MISSING:
            state.capture_whole(state.guard_array(owner, index), owner)
            state.escape(key)
            return UNKNOWN
        state.escape(owner, key)
        return _result_of(getitem)

    def _dict_item(self, mapping: dict[object, object], key: object) -> object:
        if not same(key, "params"):  # the one item of a parameter group that no schedule changes
            self.state.check_not_changed_by_schedule(mapping)
        return self.state.guard_key(mapping, key)

    def unpack(self, value: object, count: int) -> list[object]:
        """Guard `a, b = value`."""
        is_sequence = class_attribute(type(value), "__getitem__") in _SEQUENCE_GETITEM
        if is_sequence and self._length(value) == count:
            return [self.item(value, i) for i in range(count)]
        self.state.escape(value)
        return [UNKNOWN] * count

    def membership(self, owner: object, key: object) -> None:
        """Guard `key in owner`."""
        is_hashed = class_attribute(type(owner), "__contains__") in _HASHED_CONTAINS
        if is_hashed and self._is_guarded_by_parts(owner) and self._is_stable_key(key):
            self.state.guard(operator.contains, owner, key, describe_key(key))
        else:
            self._escape_operands([owner, key])

    def truth(self, value: object) -> None:
        """Guard `if value`."""
        kind = type(value)
        if kind in CONTAINERS and self._is_guarded_by_parts(value):
            self.state.guard(_truth_of, value, None, f"whether {describe(value)} is empty")
        elif hasattr(kind, "__bool__") or hasattr(kind, "__len__"):
            self.state.escape(value)

    def _length(self, value: Any) -> object:
        kind, method = type(value), class_attribute(type(value), "__len__")
        is_array = issubclass(kind, np.ndarray) and value.ndim > 0
        is_sized = is_array or issubclass(kind, (*CONTAINERS, tuple))
        is_known = (is_sized and type(method) is not FunctionType) or libraries.is_dataframe(kind)
        if is_known and self._is_guarded_by_parts(value):
            return self.state.guard(_length_of, value, None, f"the length of {describe(value)}")
        self.state.escape(value)
        return len(value) if is_known else _result_of(method)

    def iteration(self, value: Any, targets_are_variables: bool) -> None:
        """Guard `for item in value`. If `item` is a variable, a dict in it is guarded by key."""
        state, is_sequence = self.state, type(value) in (list, tuple)
        if not (targets_are_variables and is_sequence and self._is_guarded_by_parts(value)):
            state.escape(value)
            return
        for item in value if type(value) is tuple else state.guard_container(value):
            if type(state.capture(item, value)) is dict:
                state.guard(keys_of, item, None, "the keys of a dict")
            else:
                state.escape(item)

    # Operators and calls.

    def operation(self, operands: list[object], symbol: str) -> object:
        """Guard the operands of an operator, or a value that is formatted."""
        left, right = operands[0], operands[-1]
        if symbol == "+=" and type(left) is list and self.state.is_captured(left):
            self._append(left, operands[1:])
            return left
        self._escape_operands(operands)
        is_tensor_op = isinstance(left, Tensor) or (
            is_immutable(left) and isinstance(right, Tensor)
        )
        return PendingResult(None) if is_tensor_op and symbol != "format" else UNKNOWN

    def _escape_operands(self, values: list[object]) -> None:
        for value in values:
            self.state.escape(value)
            if type(value) is SimpleNamespace:  # whose == and repr read its attributes in C
                self.state.escape_attributes(value)

    def call(self, callee: object, arguments: list[object]) -> object:
        """Guard a call. If it has keyword or unpacked arguments, the last argument is UNKNOWN."""
        state, first = self.state, arguments[0] if arguments else UNKNOWN
        function = callee.__func__ if type(callee) is MethodType else callee
        if libraries.is_observed(function):
            if not libraries.can_track_arguments(function):
                state.escape(callee, *arguments)
            return _result_of(function)
        if (result := self._call_builtin(callee, first, arguments)) is not _NO_RULE:
            return result

        # These read more than an escape guards.
        if callee is inspect.signature and type(first) is FunctionType:
            self._guard_function(first)
        elif callee is str or callee is repr:
            self._escape_operands(arguments)
        elif callee is np.datetime64 and (same(first, "now") or same(first, "today")):
            state.mark_unguardable("the clock")
        if isinstance(callee, type) and not libraries.is_pure_class(callee):
            state.mark_unguardable(describe(callee), callee)

        state.escape(callee, *arguments)
        if isinstance(callee, type) and callee.__qualname__ == "RandomState" and type(first) is int:
            # `RandomState(n)` draws a seed from the system and discards it, so ignore that draw.
            return PendingResult(SYSTEM_SEED)
        if type(function) is not FunctionType:
            function = class_attribute(type(function), "__call__")
        return _result_of(function)

    def _call_builtin(self, callee: Any, first: object, arguments: list[object]) -> object:
        """Guard a call of a builtin that reads only a part of its arguments, or return _NO_RULE."""
        owner: Any = callee.__self__ if type(callee) is BuiltinMethodType else None
        if id(callee) in _READ_NOTHING:
            return UNKNOWN
        is_foldable = id(callee) in _FOLDED or type(owner) is str
        if is_foldable and (result := fold(callee, arguments)) is not UNKNOWN:
            return result if is_constant(result) else UNKNOWN
        if len(arguments) == 1 and first is not UNKNOWN:
            if callee is len:
                return self._length(first)
            if callee is type:
                return type(first)
            if callee is vars:
                return self.attribute(first, "__dict__")
            if (callee is np.shape or callee is np.ndim) and type(first) is np.ndarray:
                return self.attribute(first, callee.__name__)
        if id(callee) in _REFLECTIVE:
            return self._call_reflective(callee, first, arguments[1:])
        if callee is operator.attrgetter and all(type(path) is str for path in arguments):
            for name in ".".join(map(str, arguments)).split("."):
                self.attribute(UNKNOWN, name)
            return UNKNOWN
        is_append = type(owner) in (list, deque) and callee.__name__ in ("append", "extend")
        if is_append and self.state.is_captured(owner):
            self._append(owner, arguments)
            return None
        is_get = isinstance(owner, dict) and callee.__name__ in ("get", "setdefault")
        if is_get and self._is_guarded_by_parts(owner) and self._is_stable_key(first):
            self.state.escape(*arguments[1:])  # the default
            return self._dict_item(owner, first)
        return _NO_RULE

    def _call_reflective(self, callee: object, owner: object, others: list[object]) -> object:
        """Guard getattr(owner, name) and its like. If the name is unknown, any may be read."""
        state = self.state
        state.escape(*others)
        is_captured = state.is_captured(owner)
        if others and type(name := others[0]) is str:
            if callee is object.__getattribute__ and is_captured:
                state.escape_attribute(owner, name)
            value = self.attribute(owner, name, is_optional=True)
            return value if callee is getattr else UNKNOWN
        if owner is UNKNOWN:
            state.read_from_unknown(ALL_NAMES)
        else:
            state.escape_attributes(owner if is_captured else type(owner))
            state.escape(owner)
        return UNKNOWN

    def _append(self, sequence: list[object] | deque[object], arguments: list[object]) -> None:
        """Like a print, this reads nothing, and it stops once the function is replayed."""
        if id(sequence) not in self.state.before_append:
            self.state.before_append[id(sequence)] = sequence.copy()
        self.state.escape(*arguments)


def _is_computed(kind: type, member: object, in_instance: bool) -> bool:
    """Tell whether getting an attribute, which the class has as `member`, runs code in Python."""
    if type(class_attribute(kind, "__getattribute__")) is FunctionType:
        return True
    if member is MISSING:
        has_getattr = class_attribute(kind, "__getattr__") is not MISSING
        return (has_getattr or issubclass(kind, ModuleType)) and not in_instance
    descriptor = type(member)
    has_get = class_attribute(descriptor, "__get__") is not MISSING
    if not has_get or descriptor in libraries.PLAIN_DESCRIPTORS:
        return False
    return not in_instance or class_attribute(descriptor, "__set__") is not MISSING


def _array_index(values: object, key: Any) -> object:
    """Return an index of a NumPy array in a form that cannot change, or MISSING."""
    is_index = is_constant(key) or type(key) in (list, np.ndarray)
    if not (isinstance(values, np.ndarray) and is_index):
        return MISSING
    try:
        index = key if is_constant(key) else np.array(key)
        values[index]
    except (IndexError, TypeError, ValueError):
        return MISSING
    return index


def _truth_of(container: object, _: None) -> bool:
    return bool(container)


def _length_of(container: list[object], _: None) -> int:
    return len(container)
