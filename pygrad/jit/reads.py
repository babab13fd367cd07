"""Guards for an instruction that reads less than all of an object: an item, a length, a call."""

import contextlib
import inspect
import operator
import random
import re
import sys
import weakref
from collections import deque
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

from ..optim.lr_scheduler import LRScheduler
from ..tensor import Tensor
from . import libraries
from .errors import DRAW_TENSORS
from .escapes import ANY_NAME, Escapes
from .guards import contents_of, describe, keys_of, name_of_item, same
from .libraries import CONTAINERS, MISSING, is_trusted_class, lookup, own_attributes
from .trees import is_constant, is_plain

#: Stands for a value that was computed, or that has escaped. Either way it needs no more guards.
UNKNOWN: Any = object()

_ARRAY_FORM = ("shape", "ndim", "size", "dtype", "itemsize", "nbytes", "base")
_GIVE_ALL_ATTRIBUTES = ("__getattribute__", "__getstate__", "__reduce__", "__reduce_ex__")
_FIELD_WITH_A_DOT = re.compile(r"{[^}:]*\.")  # as in "{0.rate}".format(config)
_GENERATOR_FLAGS = 0x20 | 0x80 | 0x200


class ResultOf(NamedTuple):
    """Stands for what the next function to start will return, if it has this code.

    With no code, that is any function of the engine's.
    """

    code: CodeType | None


def result_of(function: object) -> Any:
    """Return what stands for the result of a function that is about to be called."""
    if type(function) is not FunctionType or function.__code__.co_flags & _GENERATOR_FLAGS:
        return UNKNOWN
    return ResultOf(function.__code__)


class Attributes:
    """None of the user's code is run here. If a read will run some, that is followed in turn."""

    def __init__(self, escapes: Escapes, tensor_arguments: list[Tensor]) -> None:
        self._escapes, self._captured = escapes, escapes.captured
        self._tensor_arguments = set(map(id, tensor_arguments))

    def read(self, owner: Any, name: str, may_lack: bool = False) -> Any:
        """Guard `owner.name`, and return it if that is known. `may_lack` if it need not exist."""
        captured, kind = self._captured, type(owner)
        if name == "grad":
            captured.guards.reads_gradients = True
        if owner is UNKNOWN:
            is_all = name == "__dict__" or name in _GIVE_ALL_ATTRIBUTES
            self._escapes.name_read(ANY_NAME if is_all else name, may_lack)
            return UNKNOWN
        if kind is str:
            if name.startswith("format") and _FIELD_WITH_A_DOT.search(owner):
                self._escapes.name_read(ANY_NAME)
            return getattr(owner, name, UNKNOWN)
        if kind in weakref.ProxyTypes:
            return self.read(captured.found(libraries.referent(owner), owner), name, may_lack)
        if (
            issubclass(kind, Tensor)
            and is_trusted_class(kind)
            and (member := lookup(kind, name)) is not MISSING
        ):
            self._escapes.escape(owner)
            if type(member) is FunctionType:
                return MethodType(member, owner)
            return result_of(member.fget) if type(member) is property else UNKNOWN
        if not captured.is_outside(owner):
            return self._of_new_object(owner, name)
        is_array = issubclass(kind, np.ndarray) or libraries.is_table(kind)
        if is_array and name in _ARRAY_FORM:
            return captured.guard(getattr, owner, name, f"the {name} of {describe(owner)}")
        if libraries.is_output(kind, name):
            return print
        if is_array or not libraries.has_visible_state(kind):
            self._escapes.escape(owner)
            return UNKNOWN
        return self._of_outside_object(owner, name)

    def _of_new_object(self, owner: Any, name: str) -> Any:
        """Its own attributes escaped as they were set, but its class is from outside."""
        kind, own = type(owner), own_attributes(owner) or {}
        if id(owner) in self._tensor_arguments and name in own:
            fix = "Pass it as an argument of its own."
            self._captured.refuse(f"the attribute {name!r} of a tensor argument", fix=fix)
        if is_trusted_class(kind):
            return UNKNOWN
        self._escapes.escape(kind)
        if name in own and not _is_computed(kind, lookup(kind, name), is_own=True):
            return own[name]
        member = self._captured.guard_lookup(kind, name)
        if type(member) is FunctionType and not _is_computed(kind, member, is_own=False):
            return MethodType(member, owner)
        self._escapes.escape(member)
        return UNKNOWN

    def _of_outside_object(self, owner: Any, name: str) -> Any:
        captured, kind, own = self._captured, type(owner), own_attributes(owner) or {}
        is_class = issubclass(kind, type)
        member = lookup(owner, name) if is_class else MISSING
        member = lookup(kind, name) if member is MISSING else member
        if type(member) is not FunctionType and name != "optimizer":
            captured.check_unscheduled(owner)
        if name in _GIVE_ALL_ATTRIBUTES:
            self._escapes.escape_attributes(owner)
        self._escapes.escape(kind)  # for any __getattr__ or __setattr__ that is about to run
        if _is_computed(kind, member, name in own):
            return self._computed(owner, name, member)
        if kind is ModuleType and name in own:
            return captured.guard_key(own, name, owner)
        if type(member) is FunctionType and not (is_class or name in own):
            return self._method(owner, name, member)
        value = getattr(owner, name, MISSING)
        if value is MISSING:
            captured.guard(hasattr, owner, name, repr(name))
            return UNKNOWN
        is_method_in_c = type(value) is BuiltinMethodType and value.__self__ is owner
        if is_method_in_c or not same(value, getattr(owner, name)):  # each read makes a new one
            return captured.found(value, owner)
        return captured.guard(getattr, owner, name, repr(name))

    def _computed(self, owner: Any, name: str, member: Any) -> Any:
        captured, kind = self._captured, type(owner)
        is_usual = type(lookup(kind, "__getattribute__")) is not FunctionType
        if is_usual and type(member) is property and not issubclass(kind, type):
            captured.found(member.fget, captured.guard_lookup(kind, name, owner))
            if not libraries.is_followed(member.fget):
                self._escapes.escape(member.fget)
                self._escapes.escape(owner)
            return result_of(member.fget)
        self._escapes.escape_attribute(owner, name)
        self._escapes.escape(owner)
        if issubclass(kind, ModuleType):
            self._escapes.escape_attribute(owner, "__getattr__")
        return result_of(lookup(kind, "__getattr__")) if is_usual and member is MISSING else UNKNOWN

    def _method(self, owner: object, name: str, function: FunctionType) -> MethodType:
        """Guard where the function was found, which is quicker than binding it for each check."""
        captured = self._captured
        if (own := own_attributes(owner)) is not None:
            captured.guard_key(own, name, owner)
        if not is_trusted_class(type(owner)):
            captured.guard(getattr, owner, "__class__", f"the class of {describe(owner)}")
        captured.guard_lookup(type(owner), name, owner)
        return MethodType(captured.found(function, owner), owner)


def _is_computed(kind: type, member: Any, is_own: bool) -> bool:
    """Tell whether getting an attribute, which the class has as `member`, runs code in Python."""
    if type(lookup(kind, "__getattribute__")) is FunctionType:
        return True
    if member is MISSING:
        has_fallback = lookup(kind, "__getattr__") is not MISSING or issubclass(kind, ModuleType)
        return has_fallback and not is_own
    descriptor = type(member)
    if lookup(descriptor, "__get__") is MISSING or descriptor in libraries.PLAIN_DESCRIPTORS:
        return False
    return not is_own or lookup(descriptor, "__set__") is not MISSING


DRAWS_A_SEED = random.SystemRandom.getrandbits.__code__
# Functions, by their ids, as what is called may have no hash.
_READ_NOTHING = {*map(id, (print, isinstance, issubclass, callable, id))}
_READ_A_NAME = {
    *map(id, (getattr, hasattr, setattr, delattr, vars, dir)),
    *map(id, (inspect.getmembers, inspect.getattr_static)),
    *map(id, (object.__getattribute__, object.__setattr__)),
}
_READ_AN_ATTRIBUTE = {id(vars): "__dict__", id(np.shape): "shape", id(np.ndim): "ndim"}
_OF_CONSTANTS = {*map(id, (abs, int, len, max, min, str))}
_SEQUENCES = (list.__getitem__, tuple.__getitem__, deque.__getitem__)
_HASHED = (dict.__contains__, set.__contains__, frozenset.__contains__)


class Reads:
    """Each method that can returns the value that the instruction is about to get."""

    def __init__(self, escapes: Escapes, tensor_arguments: list[Tensor]) -> None:
        self.escapes, self.captured, self.escape = escapes, escapes.captured, escapes.escape
        self.attribute = Attributes(escapes, tensor_arguments).read
        self._static_code: set[CodeType] = set()
        self._made_here: set[CodeType] = set()  # the code of inner functions

    def escape_each(self, values: list[Any]) -> None:
        """Let values escape, whether or not they are from outside."""
        for value in values:
            self.escape(value)

    # Functions and their variables.

    def function_started(self, frame: FrameType) -> bool:
        """Guard the code and defaults of a function that runs, and tell whether it is static."""
        captured, code = self.captured, frame.f_code
        for kind, name in self.escapes.methods.pop(code, ()):
            captured.guard_lookup(kind, name)
        functions = captured.functions.get(code)
        while functions:
            self._guard_function(functions.pop())
        is_pythons = libraries.module_of(frame.f_globals) in sys.stdlib_module_names
        has_closure = code.co_freevars not in ((), ("__class__",))
        if has_closure and not (functions is not None or is_pythons or code in self._made_here):
            captured.refuse(f"{code.co_name}, whose closure jit cannot find")
        if code is random.Random.seed.__code__ and frame.f_locals["a"] is None:
            captured.refuse("a random seed from the system", fix=DRAW_TENSORS)
        self._made_here.update(inner for inner in code.co_consts if type(inner) is CodeType)
        is_method = code.co_argcount > 0 and code.co_varnames[0] in ("self", "cls")
        owner = frame.f_locals.get(code.co_varnames[0]) if is_method else None
        return code in self._static_code or captured.is_static(owner)

    def _guard_function(self, function: FunctionType) -> None:
        captured, name = self.captured, f"the function {function.__qualname__}"
        if captured.is_static(function):
            self._static_code.add(function.__code__)
        captured.guard(getattr, function, "__code__", name)
        if function.__defaults__:
            for value in (defaults := captured.guard(getattr, function, "__defaults__", name)):
                captured.found(value, defaults)
        if function.__kwdefaults__:
            defaults = captured.guard(getattr, function, "__kwdefaults__", name)
            for key in defaults:
                captured.guard_key(defaults, key)

    def cell(self, name: str, value: object) -> None:
        """A variable of an enclosing function is used. That function may be running still."""
        for cell, function in self.captured.cells.pop((name, id(value)), ()):
            fetch = contents_of if value is MISSING else getattr  # which is quicker
            self.captured.guard(fetch, cell, "cell_contents", repr(name), function)

    # Containers.

    def _has_parts(self, owner: object) -> bool:
        """Tell whether to guard a part of this: it is from outside, and not whole or a log."""
        captured, key = self.captured, id(owner)
        return key in captured.outside and key not in captured.escaped and key not in captured.logs

    def _is_lasting_key(self, key: object) -> bool:
        if type(key) is tuple:
            return all(map(self._is_lasting_key, key))
        is_by_identity = type(key).__hash__ is object.__hash__ and self.captured.is_outside(key)
        return is_by_identity or is_plain(key)

    def item(self, owner: Any, key: Any) -> Any:
        """`owner[key]` is used."""
        captured = self.captured
        if type(owner) is MappingProxyType and captured.is_outside(owner):
            owner = captured.found(libraries.namespace_of(owner), owner)
        fetch, has_parts = lookup(type(owner), "__getitem__"), self._has_parts(owner)
        if fetch is dict.__getitem__ and has_parts and self._is_lasting_key(key):
            value = self._entry(owner, key)
            if value is not MISSING or lookup(type(owner), "__missing__") is MISSING:
                return value
        elif fetch in _SEQUENCES and type(key) is int and -len(owner) <= key < len(owner):
            if not has_parts:
                self.escape(owner)
                return owner[key]
            if fetch is tuple.__getitem__:
                return captured.found(owner[key], owner)
            return captured.guard(operator.getitem, owner, key, name_of_item(key))
        elif has_parts and (index := _array_index(owner, key)) is not MISSING:
            self.escapes.escape_all(captured.guard_array(owner, index), owner)
            self.escape(key)
            return UNKNOWN
        self.escape_each([owner, key])
        return result_of(fetch)

    def _entry(self, mapping: dict[Any, Any], key: Any) -> Any:
        if not same(key, "params"):
            self.captured.check_unscheduled(mapping)
        return self.captured.guard_key(mapping, key)

    def unpacked(self, value: Any, count: int) -> list[Any]:
        """A value is unpacked into so many names."""
        if lookup(type(value), "__getitem__") in _SEQUENCES and self._length(value) == count:
            return [self.item(value, i) for i in range(count)]
        self.escape(value)
        return [UNKNOWN] * count

    def membership(self, owner: Any, key: Any) -> None:
        """`key in owner` is asked."""
        is_hashed = lookup(type(owner), "__contains__") in _HASHED
        if is_hashed and self._has_parts(owner) and self._is_lasting_key(key):
            self.captured.guard(operator.contains, owner, key, name_of_item(key))
        else:
            self._read_whole([owner, key])

    def truth(self, value: Any) -> None:
        """A branch depends on a value."""
        kind = type(value)
        if kind in CONTAINERS and self._has_parts(value):
            self.captured.guard(_is_true, value, None, f"whether {describe(value)} is empty")
        elif hasattr(kind, "__bool__") or hasattr(kind, "__len__"):
            self.escape(value)

    def _length(self, value: Any) -> Any:
        kind, method = type(value), lookup(type(value), "__len__")
        is_array = issubclass(kind, np.ndarray) and value.ndim > 0
        is_sized = is_array or issubclass(kind, (*CONTAINERS, tuple))
        if (is_sized and type(method) is not FunctionType) or libraries.is_table(kind):
            if self._has_parts(value):
                return self.captured.guard(_length, value, None, f"the length of {describe(value)}")
            self.escape(value)
            return len(value)
        self.escape(value)
        return result_of(method)

    def iteration(self, value: Any, names_items: bool) -> None:
        """If a loop gives each item a name, a dict among them can be guarded key by key."""
        captured = self.captured
        if not (names_items and type(value) in (list, tuple) and self._has_parts(value)):
            self.escape(value)
            return
        for item in value if type(value) is tuple else captured.guard_container(value):
            if type(captured.found(item, value)) is dict:
                captured.guard(keys_of, item, None, "the keys of a dict")
            else:
                self.escape(item)

    # Operators and calls.

    def operation(self, operands: list[Any], symbol: str) -> Any:
        """An operator is applied, or a value is formatted."""
        if symbol == "+=" and type(operands[0]) is list and self.captured.is_outside(operands[0]):
            self._append(operands[0], operands[1:])
            return operands[0]
        self._read_whole(operands)
        left, right = operands[0], operands[-1]
        is_the_engines = isinstance(left, Tensor) or (is_plain(left) and isinstance(right, Tensor))
        return ResultOf(None) if is_the_engines and symbol != "format" else UNKNOWN

    def _read_whole(self, values: list[Any]) -> None:
        for value in values:
            self.escape(value)
            if type(value) is SimpleNamespace:  # whose == and repr read its attributes in C
                self.escapes.escape_attributes(value)

    def call(self, function: Any, arguments: list[Any]) -> Any:
        """A function is called. If some arguments have names, or are unpacked, one is UNKNOWN."""
        code = function.__func__ if type(function) is MethodType else function
        if libraries.is_followed(code):
            if not libraries.takes_by_name(code):
                self.escape_each([function, *arguments])
            return result_of(code)
        if (known := self._call_of_builtin(function, arguments)) is not None:
            return known[0]
        if isinstance(function, type) and not libraries.is_pure_class(function):
            self.captured.refuse(describe(function), function)
        self.escape_each([function, *arguments])
        if _is_seeded_generator(function, arguments):
            return ResultOf(DRAWS_A_SEED)
        return result_of(code if type(code) is FunctionType else lookup(type(code), "__call__"))

    def _call_of_builtin(self, function: Any, arguments: list[Any]) -> tuple[Any] | None:
        """Return the result, in a tuple, of one that reads less or more than escapes."""
        first = arguments[0] if arguments else UNKNOWN
        owner = function.__self__ if type(function) is BuiltinMethodType else None
        if id(function) in _READ_NOTHING:
            return (UNKNOWN,)
        is_pure = id(function) in _OF_CONSTANTS or type(owner) is str
        if is_pure and all(map(is_constant, arguments)):
            with contextlib.suppress(Exception):  # which the instruction is about to raise
                result = function(*arguments)
                return (result if is_constant(result) else UNKNOWN,)
        if len(arguments) == 1 and first is not UNKNOWN:
            if function is len:
                return (self._length(first),)
            if function is type:
                return (type(first),)
            if function is vars or (
                id(function) in _READ_AN_ATTRIBUTE and type(first) is np.ndarray
            ):
                return (self.attribute(first, _READ_AN_ATTRIBUTE[id(function)]),)
        if function is inspect.signature and type(first) is FunctionType:
            self._guard_function(first)
        if function is str or function is repr:
            self._read_whole(arguments)
        elif id(function) in _READ_A_NAME:
            return (self._by_name(function, first, arguments[1:]),)
        elif type(owner) in (list, deque) and self.captured.is_outside(owner):
            if function.__name__ in ("append", "extend"):
                self._append(owner, arguments)
                return (None,)
        elif isinstance(owner, dict) and self._has_parts(owner) and self._is_lasting_key(first):
            if function.__name__ in ("get", "setdefault"):
                self.escape_each(arguments[1:])  # the default
                return (self._entry(owner, first),)
        elif function is operator.attrgetter and all(type(name) is str for name in arguments):
            for name in ".".join(arguments).split("."):
                self.attribute(UNKNOWN, name)
            return (UNKNOWN,)
        elif function is np.datetime64 and any(same(first, word) for word in ("now", "today")):
            self.captured.refuse("the clock")
        return None

    def _by_name(self, function: Any, owner: Any, others: list[Any]) -> Any:
        self.escape_each(others)
        is_outside = self.captured.is_outside(owner)
        if others and type(others[0]) is str:
            if function is object.__getattribute__ and is_outside:
                self.escapes.escape_attribute(owner, others[0])
            value = self.attribute(owner, others[0], may_lack=True)
            return value if function is getattr else UNKNOWN
        if owner is UNKNOWN:
            self.escapes.name_read(ANY_NAME)
        else:
            self.escapes.escape_attributes(owner if is_outside else type(owner))
            self.escape(owner)
        return UNKNOWN

    def _append(self, log: Any, arguments: list[Any]) -> None:
        """Like a print, this reads nothing, and will stop with the recording."""
        if id(log) not in self.captured.logs:
            self.captured.logs[id(log)] = log.copy()
        self.escape_each(arguments)

    # Calls that are not followed.

    def imported(self, frame: FrameType, result: object) -> None:
        """An import is over. If it loaded a module, what was read of that went unseen."""
        self.escape(result)
        self.captured.is_complete &= result is None or frame.f_code.co_name != "_find_and_load"

    def schedule_step(self, schedule: LRScheduler) -> bool:
        """Tell whether a replay will take this step again, as it does for one from outside."""
        captured, guards = self.captured, self.captured.guards
        if not captured.is_outside(schedule):
            return False
        optimizer = captured.guard(getattr, schedule, "optimizer", "a schedule's optimizer")
        self.escape(optimizer)
        if schedule not in guards.schedules:
            guards.schedules.append(schedule)
        guards.scheduled.update(map(id, (schedule, vars(schedule), *optimizer.param_groups)))
        captured.escaped -= {*guards.scheduled, id(optimizer.param_groups)}
        return True


def _is_seeded_generator(function: object, arguments: list[Any]) -> bool:
    """This one asks the system for a seed, and then takes the one that it was given."""
    is_legacy = isinstance(function, type) and function.__qualname__ == "RandomState"
    return is_legacy and bool(arguments) and type(arguments[0]) is int


def _array_index(values: Any, key: Any) -> Any:
    """Return an index of a NumPy array that will not change, or MISSING."""
    if not isinstance(values, np.ndarray) or not (
        is_constant(key) or type(key) in (list, np.ndarray)
    ):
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
