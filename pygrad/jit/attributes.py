"""Guards for reading `owner.name`, which follow Python's rules for finding an attribute."""

import re
import weakref
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..tensor import Tensor
from . import libraries
from .captured import describe
from .escapes import ANY_NAME, Escapes
from .guards import MISSING, same
from .libraries import is_fixed, lookup, own_attributes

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
            and is_fixed(kind)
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
        if is_fixed(kind):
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
        if not is_fixed(type(owner)):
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
