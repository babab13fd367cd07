"""What jit knows about code that it does not follow: pygrad's, NumPy's, and Python's own in C."""

import array
import contextvars
import functools
import gc
import inspect
import io
import operator
import sys
import threading
import types
import weakref
from collections import OrderedDict, deque, namedtuple
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

MISSING: Any = object()

_Result = TypeVar("_Result")

#: Of pygrad, the parts whose only state is that of the tensors and modules that they are given.
_ENGINE = {
    "", "autograd", "creation", "functions", "graph", "hints", "jit", "kernels", "nn", "ops",
    "random", "tensor", "transforms",
}  # fmt: skip
_TABLES = {"pandas", "polars", "pyarrow"}
#: Their own state is caches, settings and what is on the screen, which no result depends on.
_TRUSTED = {
    "pygrad", "numpy", *_TABLES, "abc", "inspect", "re", "tqdm", "typing", "warnings",
    "_py_warnings",
}  # fmt: skip
IMPORTS = ("importlib._bootstrap", "_frozen_importlib")
#: Of Python's own modules, those that matter even where it is trusted code that calls them.
_ALWAYS_FOLLOWED = {"copy", "copyreg", "random", "secrets"}
_PRINTING = {
    "logging": {"debug", "info", "warning", "error", "exception", "critical", "log"},
    "pprint": {"pp", "pprint"},
}
#: Modules whose functions in C give a result that depends on their arguments alone...
_PURE_MODULES = {
    "array", "binascii", "bisect", "builtins", "cmath", "codecs", "collections",
    "datetime", "decimal", "functools", "hashlib", "heapq", "itertools", "json",
    "math", "operator", "random", "scipy", "statistics", "string", "struct", "types",
    "unicodedata", "weakref", "zlib",
}  # fmt: skip
#: ...apart from these.
_IMPURE = {
    "builtins": {"breakpoint", "globals", "input", "locals", "open"},
    "datetime": {"now", "today", "utcnow"},
    "numpy": {
        "fromfile", "fromregex", "genfromtxt", "load", "loadtxt", "memmap", "open_memmap", "ranf",
        "sample", "save", "savetxt", "savez", "savez_compressed", "seed",
    },
}  # fmt: skip
_IMPURE_OF_TABLES = ("read_", "scan_", "sample", "shuffle", "now", "today", "utcnow")
_PURE_FUNCTIONS = {
    "io": {"BytesIO", "StringIO"},
    "posix": {"fspath", "_path_normpath", "_path_splitroot_ex"},
    "sys": {"_getframe", "_getframemodulename", "exc_info", "exception", "intern"},
    "thread": {"RLock", "allocate_lock", "get_ident", "lock"},
}

#: Descriptors that run none of the user's code.
PLAIN_DESCRIPTORS = (
    types.FunctionType, staticmethod, classmethod, types.MethodDescriptorType,
    types.WrapperDescriptorType, types.ClassMethodDescriptorType, types.GetSetDescriptorType,
    types.MemberDescriptorType, type(vars(namedtuple("Pair", "first"))["first"]),
)  # fmt: skip
#: Types in C whose instances no program can change.
_STATELESS = (
    type(...), type(NotImplemented), type(threading.Lock()), type(threading.RLock()), np.ufunc,
    types.CodeType, BaseException, *PLAIN_DESCRIPTORS,
)  # fmt: skip
_STATELESS_MODULES = {"datetime", "decimal", "re", "struct", "typing", "types"}
#: Types in C that only wrap other objects.
WRAPPERS: tuple[Any, ...] = (
    functools.partial, operator.itemgetter, property, staticmethod, classmethod, slice,
    types.MappingProxyType, types.MethodWrapperType,
    *(type(view) for d in ({0: 0}, OrderedDict(a=0)) for view in (d.keys(), d.values(), d.items())),
)  # fmt: skip
CONTAINERS = (list, dict, set, deque)
BUFFERS = (np.ndarray, np.void, bytearray, memoryview, array.array)
CACHE = type(functools.cache(len))
_VISIBLE = (
    *WRAPPERS, *CONTAINERS, *BUFFERS, CACHE, tuple, frozenset, int, float, str, bytes, type,
    types.FunctionType, types.MethodType, types.ModuleType, types.SimpleNamespace,
    threading.local, weakref.ref, contextvars.ContextVar,
)  # fmt: skip
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8  # among a type's flags


def cached_by_class(function: Callable[[type], _Result]) -> Callable[[type], _Result]:
    """Cache a function of one class, without keeping the class alive."""
    results: dict[int, _Result] = {}

    @functools.wraps(function)
    def cached(kind: type) -> _Result:
        if id(kind) not in results:
            results[id(kind)] = function(kind)
            weakref.finalize(kind, results.pop, id(kind), None)
        return results[id(kind)]

    return cached


def module_of(namespace: Mapping[str, Any]) -> str:
    """Return the name of the module that has these globals."""
    return str(namespace.get("__name__"))


def is_trusted(module: str) -> bool:
    """Tell whether a module is one whose classes are taken not to be patched."""
    return module.partition(".")[0] in _TRUSTED


def is_table(kind: type) -> bool:
    """Tell whether a class is that of a DataFrame, a Series or their like."""
    return _package(kind.__module__) in _TABLES and hasattr(kind, "__len__")


def keeps_own_state(kind: type) -> bool:
    """Tell whether code that is not followed reads the attributes of this class's instances."""
    package, *parts = str(kind.__module__).split(".")
    return parts[:1] == ["nn"] if package == "pygrad" else package in ("numpy", *_TABLES)


def is_engine(module: str) -> bool:
    """Tell whether a module's code reads nothing but its arguments, and need not be followed."""
    package, part, *_ = *module.split("."), ""
    return part in _ENGINE if package == "pygrad" else package in _TRUSTED


def is_skipped(module: str, function: str) -> bool:
    """Tell whether a function, with all that it calls, only prints or imports."""
    return function in _PRINTING.get(module, ()) or module.startswith(IMPORTS)


def is_output(kind: type, method: str) -> bool:
    """Tell whether a method of a file only writes to it."""
    is_file = issubclass(kind, io.IOBase) or _package(kind.__module__) == "csv"
    return is_file and method.startswith(("write", "flush"))


def is_followed(function: object) -> bool:
    """Tell whether a function will be followed if the user's code calls it."""
    if type(function) is not types.FunctionType:
        return False
    module = module_of(function.__globals__)
    return not (is_trusted(module) or is_skipped(module, function.__name__))


def takes_by_name(function: Any) -> bool:
    """Tell whether a function is followed, and has a variable for each argument."""
    function = function.__func__ if type(function) is types.MethodType else function
    is_packed = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    return is_followed(function) and not function.__code__.co_flags & is_packed


def is_plumbing(module: str) -> bool:
    """Tell whether a module is one of Python's that trusted code calls only for its own ends."""
    package = module.partition(".")[0]
    is_pythons = package in sys.stdlib_module_names or package.startswith("namedtuple_")
    return is_pythons and package not in _ALWAYS_FOLLOWED


def draws_rows(frame: types.FrameType) -> bool:
    """Tell whether this is a table's method that draws at random."""
    is_named = frame.f_code.co_name in ("sample", "shuffle")
    return is_named and _package(module_of(frame.f_globals)) in _TABLES


def is_pure(module: str | None, name: str) -> bool:
    """Tell whether a function that is not followed reads nothing but its arguments."""
    package = _package(module)
    if package in _TABLES:
        return not name.startswith(_IMPURE_OF_TABLES)
    is_listed = package in _PURE_MODULES or is_trusted(package) or is_trusted(str(module))
    is_listed = is_listed and name not in _IMPURE.get(package, ())
    return is_listed or name in _PURE_FUNCTIONS.get(package, ())


def is_pure_class(kind: type) -> bool:
    """Tell whether making an instance runs no unknown code in C."""
    is_numpys = _package(kind.__module__) == "numpy"
    base = kind if is_numpys else native_base(kind)
    return is_pure(base.__module__, base.__name__)


def has_visible_state(kind: type) -> bool:
    """Tell whether guards can see all that may change in an instance of a class."""
    base = native_base(kind)
    return base is object or issubclass(base, _VISIBLE) or _is_stateless(base)


def _is_stateless(base: type) -> bool:
    return issubclass(base, _STATELESS) or _package(base.__module__) in _STATELESS_MODULES


def _package(module: str | None) -> str:
    return str(module).partition(".")[0].lstrip("_")


@cached_by_class
def native_base(kind: type) -> Any:
    """Return the nearest of a class and its bases that is written in C. Usually it is `object`."""
    return next(c for c in kind.__mro__ if _is_native(c) and c.__name__ != "Generic")


@cached_by_class
def is_trusted_class(kind: type) -> bool:
    """Tell whether a class's attributes need no guard."""
    return is_trusted(str(kind.__module__)) or _is_native(kind)


def _is_native(kind: type) -> bool:
    if kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE:
        return True
    in_c = types.MethodDescriptorType | types.WrapperDescriptorType
    return any(isinstance(x, in_c) and x.__objclass__ is kind for x in vars(kind).values())


def namespace_of(owner: type | types.MappingProxyType[Any, Any]) -> Any:
    """Return the mapping itself, for which a class or a proxy gives only a read-only view."""
    return gc.get_referents(vars(owner) if isinstance(owner, type) else owner)[0]


def lookup(kind: type, name: str) -> Any:
    """Return what a class has or inherits under a name, without running a descriptor."""
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def own_attributes(value: object) -> dict[str, Any] | None:
    """Return an instance's `__dict__`, without running any of its code."""
    try:
        own = native_base(type(value)).__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return own if isinstance(own, dict) else None


def referent(proxy: Any) -> object:
    """Return the object behind a `weakref.proxy`, which binds methods to that."""
    return proxy.__reduce_ex__.__self__


is_fixed = is_trusted_class  # FORWARD
