"""What jit knows about code that it does not observe: pygrad's, NumPy's, and Python's own in C.

- *Trusted* packages are taken not to be patched, and to have no state that a result depends on.
- A *stateless library* is trusted code that reads nothing but its arguments.
- A function in C is *pure* if its result depends on its arguments alone. No guard covers the rest.
"""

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
from types import CodeType
from typing import Any, ParamSpec, TypeGuard, TypeVar

import numpy as np

#: Stands for an attribute, an item or a variable that does not exist.
MISSING = object()

_Inputs = ParamSpec("_Inputs")
_Result = TypeVar("_Result")

#: Of pygrad, the parts whose only state is that of the tensors and modules that they are given.
_STATELESS_PARTS = {
    "", "autograd", "creation", "devices", "func", "functions", "graph", "hints", "jit", "kernels",
    "linalg", "lazy", "nn", "numpy_dispatch", "numpy_functions", "ops", "sampling", "special",
    "state_array", "tensor",
}  # fmt: skip
_DATAFRAME_PACKAGES = {"pandas", "polars", "pyarrow"}
#: Their only state is caches, settings and what is on the screen.
_TRUSTED = {
    "pygrad", "numpy", *_DATAFRAME_PACKAGES, "abc", "inspect", "re", "tqdm", "typing", "warnings",
    "_py_warnings",
}  # fmt: skip
IMPORT_MACHINERY = ("importlib._bootstrap", "_frozen_importlib")
#: The modules of the standard library that are observed even if trusted code calls them.
_ALWAYS_OBSERVED = {"copy", "copyreg", "random", "secrets"}
_PRINTING = {
    "logging": {"debug", "info", "warning", "error", "exception", "critical", "log"},
    "pprint": {"pp", "pprint"},
}
#: Modules whose functions in C are pure, as are those of trusted packages...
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
_IMPURE_DATAFRAME_PREFIXES = ("read_", "scan_", "sample", "shuffle", "now", "today", "utcnow")
#: The pure functions of other modules.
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
NUMPY_FUNCTIONS = (np.ufunc, type(np.sum))
LRU_CACHE = type(functools.cache(len))
#: Types in C whose state the guards know how to read.
_VISIBLE = (
    *WRAPPERS, *CONTAINERS, *BUFFERS, LRU_CACHE, tuple, frozenset, int, float, str, bytes, type,
    types.FunctionType, types.MethodType, types.ModuleType, types.SimpleNamespace,
    threading.local, weakref.ref, contextvars.ContextVar,
)  # fmt: skip
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8  # among a type's flags


# Modules and functions.


#: Long functions of pygrad that call none of the user's code. The observer pauses for them.
UNOBSERVED: set[CodeType] = set()


def unobserved(function: Callable[_Inputs, _Result]) -> Callable[_Inputs, _Result]:
    """Add a function to `UNOBSERVED`."""
    UNOBSERVED.add(function.__code__)
    return function


def module_of(namespace: Mapping[str, object]) -> str:
    """Return the name of the module that has these globals."""
    return str(namespace.get("__name__"))


def _package(module: str | None) -> str:
    """A module in C, such as `_random`, counts as the package that it serves."""
    return str(module).partition(".")[0].lstrip("_")


def is_trusted_module(module: str) -> bool:
    """Tell whether a module belongs to a trusted package."""
    return module.partition(".")[0] in _TRUSTED


def is_stateless_library(module: str) -> bool:
    """Tell whether a module's code reads nothing but its arguments, and need not be observed."""
    package, _, rest = module.partition(".")
    if package == "pygrad":
        return rest.partition(".")[0] in _STATELESS_PARTS
    return package in _TRUSTED


def is_benign_stdlib(module: str) -> bool:
    """Tell whether a module is in the standard library, and harmless if trusted code calls it."""
    package = module.partition(".")[0]
    is_stdlib = package in sys.stdlib_module_names or package.startswith("namedtuple_")
    return is_stdlib and package not in _ALWAYS_OBSERVED


def only_prints_or_imports(module: str, function: str) -> bool:
    """Tell whether a function, with all that it calls, only prints or imports."""
    return function in _PRINTING.get(module, ()) or module.startswith(IMPORT_MACHINERY)


def is_observed(function: object) -> TypeGuard[types.FunctionType]:
    """Tell whether a function will be observed if the user's code calls it."""
    if type(function) is not types.FunctionType:
        return False
    module = module_of(function.__globals__)
    return not (is_trusted_module(module) or only_prints_or_imports(module, function.__name__))


def can_track_arguments(callee: object) -> bool:
    """Tell whether a function is observed and has no *args or **kwargs, in which values hide."""
    function = callee.__func__ if type(callee) is types.MethodType else callee
    packs_arguments = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    return is_observed(function) and not function.__code__.co_flags & packs_arguments


def is_pure(module: str | None, name: str) -> bool:
    """Tell whether a function that is not observed reads nothing but its arguments."""
    package = _package(module)
    if package in _DATAFRAME_PACKAGES:
        return not name.startswith(_IMPURE_DATAFRAME_PREFIXES)
    if package in _PURE_MODULES or package in _TRUSTED or is_trusted_module(str(module)):
        return name not in _IMPURE.get(package, ())
    return name in _PURE_FUNCTIONS.get(package, ())


def samples_dataframe(frame: types.FrameType) -> bool:
    """Tell whether this is a DataFrame's method that draws at random."""
    is_named = frame.f_code.co_name in ("sample", "shuffle")
    return is_named and _package(module_of(frame.f_globals)) in _DATAFRAME_PACKAGES


# Classes.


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


@cached_by_class
def is_trusted_class(kind: type) -> bool:
    """Tell whether a class is trusted or written in C, so that its attributes need no guard."""
    return is_trusted_module(str(kind.__module__)) or _is_native(kind)


@cached_by_class
def native_base(kind: type) -> Any:
    """Return the nearest of a class and its bases that is written in C. Usually it is `object`."""
    return next(c for c in kind.__mro__ if _is_native(c) and c.__name__ != "Generic")


def _is_native(kind: type) -> bool:
    if kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE:
        return True
    in_c = types.MethodDescriptorType | types.WrapperDescriptorType
    return any(isinstance(x, in_c) and x.__objclass__ is kind for x in vars(kind).values())


def is_pure_class(kind: type) -> bool:
    """Tell whether making an instance runs no unknown code in C."""
    is_numpy = _package(kind.__module__) == "numpy"
    base = kind if is_numpy else native_base(kind)
    return is_pure(base.__module__, base.__name__)


def has_visible_state(kind: type) -> bool:
    """Tell whether guards can see all that may change in an instance of a class."""
    base = native_base(kind)
    is_stateless = issubclass(base, _STATELESS) or _package(base.__module__) in _STATELESS_MODULES
    return base is object or is_stateless or issubclass(base, _VISIBLE)


def is_dataframe(kind: type) -> bool:
    """Tell whether a class is that of a DataFrame, a Series or their like."""
    return _package(kind.__module__) in _DATAFRAME_PACKAGES and hasattr(kind, "__len__")


def reads_own_attributes(kind: type) -> bool:
    """Tell whether code that is not observed reads the attributes of this class's instances."""
    package, *parts = str(kind.__module__).split(".")
    return (
        parts[:1] == ["nn"] if package == "pygrad" else package in ("numpy", *_DATAFRAME_PACKAGES)
    )


def writes_to_file(kind: type, method: str) -> bool:
    """Tell whether a method of a file only writes to it."""
    is_file = issubclass(kind, io.IOBase) or _package(kind.__module__) == "csv"
    return is_file and method.startswith(("write", "flush"))


# Looking into objects without running any of the user's code.


def class_attribute(kind: type, name: str) -> object:
    """Return what a class has or inherits under a name, without running a descriptor."""
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def instance_dict(value: object) -> dict[str, object] | None:
    """Return an instance's `__dict__`, without running any of its code."""
    try:
        attributes = native_base(type(value)).__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return attributes if isinstance(attributes, dict) else None


def mapping_behind(proxy: types.MappingProxyType[str, object]) -> Any:
    """Return the mapping of which a proxy, such as a class's `__dict__`, is a read-only view."""
    return gc.get_referents(proxy)[0]


def referent(proxy: Any) -> object:
    """Return the object behind a `weakref.proxy`, by way of a method that is bound to it."""
    return proxy.__reduce_ex__.__self__
