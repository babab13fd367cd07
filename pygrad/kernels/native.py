"""The C core: loading it, choosing its instruction set, and filling in its plans."""

import importlib
import os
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


def _constant(name: str) -> int | None:
    return getattr(lib, f"PG_{name.upper()}", None)


def pointer(address: int) -> CData:
    """Return an address in the form that is quickest to pass to C. It still adds and subtracts."""
    return ffi.cast("char *", address) if lib else address


def address_of(target: CData) -> int:
    """Return a C pointer as a number."""
    return int(ffi.cast("intptr_t", target))


def type_code(dtype: DType) -> int | None:
    """Return the core's number for a dtype, or None if it cannot read that one."""
    return _TYPE_CODES.get(dtype.char)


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
    _TYPE_CODES: dict[str, int] = {}
else:
    ffi, lib = _core.ffi, _core.lib
    isa = available_isas()[0]
    _TYPE_CODES = {"f": lib.PG_FLOAT32, "d": lib.PG_FLOAT64, "?": lib.PG_BOOL, "B": lib.PG_UINT8}
    _TYPE_CODES |= {"i": lib.PG_INT32, "l": lib.PG_INT64, "q": lib.PG_INT64}
