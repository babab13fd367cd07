"""The C core: loading it, choosing its instruction set, and filling in its plans."""

import importlib
import os
from functools import cache
from typing import Any, TypeAlias

from .dtypes import DType

ISAS = ("avx512", "avx2", "neon", "portable")  # best first

#: A pointer, struct or function of the C core. cffi makes their types at run time.
CData: TypeAlias = Any

ffi: Any = None
lib: Any = None
#: Why the core is missing, if it is.
failure = ""
isa = ""


def available_isas() -> list[str]:
    """Return the instruction sets that this CPU can run, best first."""
    return [name for name in ISAS if lib and lib.pg_isa_available(_constant(name))]


def has_bfloat16() -> bool:
    """Tell whether the chosen instruction set can multiply bfloat16 on this CPU."""
    return bool(lib and lib.pg_has_bfloat16(_constant(isa)))


def _constant(name: str) -> int | None:
    return getattr(lib, f"PG_{name.upper()}", None)


def pointer(address: int) -> CData:
    """Return an address in the form that is quickest to pass to C. It still adds and subtracts."""
    return ffi.cast("char *", address) if lib else address


def address_of(target: CData) -> int:
    """Return a C pointer as a number."""
    return int(ffi.cast("intptr_t", target))


def or_null(target: CData) -> CData:
    """Return a pointer for a plan's field: C's NULL in place of None."""
    return ffi.NULL if lib and target is None else target


@cache
def type_code(dtype: DType) -> int:
    """Return the `pg_type` of a dtype, or 0 if there is no C core to read it."""
    return getattr(lib, f"PG_{dtype.name.upper()}", 0)


def function(name: str, dtype: DType) -> CData:
    """Return the core's elementwise function, or None if it has none for this dtype."""
    if not lib or dtype.kind != "f":
        return None
    return lib.pg_find_function(_constant(isa), type_code(dtype), name.encode()) or None


def plan(kind: str, kernel: str, dtype: DType, **fields: object) -> CData:
    """Return a filled `pg_<kind>_plan`, or None if the core has no such kernel for this dtype."""
    if not lib or dtype.kind != "f":
        return None
    fields["kernel"] = lib.pg_find_kernel(_constant(isa), type_code(dtype), kernel.encode())
    return ffi.new(f"pg_{kind}_plan *", fields)


def _load_failure(error: ImportError) -> str:
    note = os.path.join(os.path.dirname(__file__), "build_error.txt")
    if not os.path.exists(note):
        return f"the C core did not load: {error}; in a clone, `pip install -e .` builds it"
    with open(note, encoding="utf-8") as file:
        return file.read()


try:
    _core = importlib.import_module("._core", __package__)
except ImportError as error:
    failure = _load_failure(error)
else:
    ffi, lib = _core.ffi, _core.lib
    isa = available_isas()[0]
