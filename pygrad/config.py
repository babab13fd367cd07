"""Settings of the whole process: backend, instruction set, threads and default dtype."""

import contextlib
import functools
import operator
import os
import sys

import numpy as np
from numpy.typing import DTypeLike

from .kernels import dispatch, dtypes, native
from .kernels.blocks import Block, Undo
from .kernels.cores import usable_cores
from .kernels.precision import get_matmul_precision, set_matmul_precision

__all__ = [
    "backend",
    "get_default_dtype",
    "get_matmul_precision",
    "get_num_threads",
    "set_default_dtype",
    "set_matmul_precision",
    "set_num_threads",
    "show_config",
    "use_backend",
]
__version__ = "0.1.0"

MAX_THREADS = 256
_threads = 1


def backend() -> str:
    """Return "native" if kernels run in C, and "numpy" if not.

    Example:
        >>> with pg.use_backend("numpy"):
        ...     pg.backend()
        'numpy'
    """
    return "native" if dispatch.use_c else "numpy"


def _set_backend(name: str) -> None:
    if name not in ("native", "numpy"):
        raise ValueError(f"the backend is 'native' or 'numpy', not {name!r}")
    if name == "native" and native.failure:
        raise RuntimeError(f"the native backend is not available: {native.failure}")
    dispatch.choose_backend(c=name == "native")


class use_backend(Block, contextlib.ContextDecorator):
    """Run on "native" or "numpy" inside a `with` block, in all threads. Tensors work on both.

    Args:
        name: "native" for the C kernels, or "numpy".

    Raises:
        RuntimeError: On entering the block, if "native" is asked for and is not available.

    Example:
        >>> with pg.use_backend("numpy"):
        ...     pg.ones(2) + 1
        Tensor([2., 2.])
    """

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def _change(self) -> None:
        _set_backend(self._name)

    def _undo(self) -> Undo:
        return functools.partial(_set_backend, backend())


def set_isa(name: str) -> None:
    """Choose the build of the C kernels, as PYGRAD_ISA does."""
    if name not in native.available_isas():
        raise ValueError(f"this CPU runs the ISAs {native.available_isas()}, not {name!r}")
    native.isa = name
    dispatch.forget_plans()


def get_num_threads() -> int:
    """Return the most threads that a C kernel may use.

    Example:
        >>> pg.get_num_threads() >= 1
        True
    """
    return _threads


def set_num_threads(count: int) -> None:
    """Set the most threads that a C kernel may use. Results do not depend on it.

    Args:
        count: From 1 to 256. It starts as PYGRAD_NUM_THREADS if that is set, and otherwise as the
            number of physical performance cores that the process may use, capped by its CPU quota
            and by OMP_NUM_THREADS. Hyperthreads count only to reach 4 threads.

    Example:
        >>> before = pg.get_num_threads()
        >>> pg.set_num_threads(1)
        >>> pg.get_num_threads()
        1
        >>> pg.set_num_threads(before)
    """
    global _threads
    if not 1 <= operator.index(count) <= MAX_THREADS:
        raise ValueError(f"the number of threads is from 1 to {MAX_THREADS}, not {count}")
    _threads = operator.index(count)
    if native.lib:
        native.lib.pg_set_threads(_threads)


def get_default_dtype() -> dtypes.DType:
    """Return the dtype of Python floats, of the constructors and of new layers.

    Example:
        >>> pg.get_default_dtype()
        dtype('float32')
    """
    return dtypes.default_float


def set_default_dtype(dtype: DTypeLike) -> None:
    """Make float32 or float64 the dtype of Python floats, of the constructors and of new layers.

    Args:
        dtype: float32 or float64, as a name or a NumPy dtype. Existing tensors keep theirs.

    Example:
        >>> pg.set_default_dtype("float64")
        >>> Tensor(0.1).dtype
        dtype('float64')
        >>> pg.set_default_dtype("float32")
    """
    if dtypes.supported(dtype).kind != "f":
        raise TypeError(f"the default dtype is float32 or float64, not {np.dtype(dtype)}")
    dtypes.default_float = dtypes.supported(dtype)
    dispatch.forget_plans()


def show_config() -> None:
    """Print the versions, and the backend with its ISA and threads, or the reason for NumPy.

    Example:
        >>> pg.show_config()
        pygrad ..., NumPy ..., Python ...
        backend: ...
    """
    print(f"pygrad {__version__}, NumPy {np.__version__}, Python {sys.version.split()[0]}")
    if dispatch.use_c:
        print(f"backend: native, ISA: {native.isa}, threads: {_threads}")
    else:
        print(f"backend: numpy, because {native.failure or 'it was asked for'}")
    lack = "this CPU or build lacks bfloat16" if dispatch.use_c else "NumPy lacks bfloat16"
    note = "" if dispatch.use_c and native.has_bfloat16() else f"; products stay float32, as {lack}"
    print(f"matmul precision: {get_matmul_precision()}{note}")


def _default_threads() -> int:
    if own := os.environ.get("PYGRAD_NUM_THREADS"):
        if not own.strip().isdecimal():
            raise ValueError(f"PYGRAD_NUM_THREADS must be a whole number, not {own!r}")
        return int(own)
    # OpenMP's variable may be a list, and a value meant for another library is no error here.
    openmp = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    limit = int(openmp) if openmp.isdecimal() else 0
    return min(usable_cores(), limit or MAX_THREADS, MAX_THREADS)


_set_backend(os.environ.get("PYGRAD_BACKEND") or ("numpy" if native.failure else "native"))
if native.lib and os.environ.get("PYGRAD_ISA"):
    set_isa(os.environ["PYGRAD_ISA"])
set_num_threads(_default_threads())
