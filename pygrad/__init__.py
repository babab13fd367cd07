"""pygrad: reverse-mode autograd in readable Python, on C kernels."""

# Type checkers take `import x as x` and `import *` as exports.
# ruff: noqa: F403

import importlib
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi
from typing import TYPE_CHECKING

from numpy import bool as bool
from numpy import dtype as dtype
from numpy import finfo as finfo
from numpy import float32 as float32
from numpy import float64 as float64
from numpy import iinfo as iinfo
from numpy import int8 as int8
from numpy import int16 as int16
from numpy import int32 as int32
from numpy import int64 as int64
from numpy import uint8 as uint8

from . import autograd as autograd
from . import hints
from .autograd.finite_differences import *
from .autograd.modes import *
from .config import *
from .config import __version__ as __version__
from .creation import *
from .devices import accelerator as accelerator
from .devices import backends as backends
from .devices import cuda as cuda
from .devices import device as device
from .functions import *
from .jit import jit as jit
from .sampling import *
from .tensor import Tensor as Tensor
from .tensor import as_tensor as as_tensor

# PyTorch's names for dtypes and for a shape.
float, double, short, int, long = float32, float64, int16, int32, int64
Size = tuple  # type: ignore[type-arg]
# The order of a tensor in memory changes no value, so `memory_format=` has no effect.
channels_last, contiguous_format, preserve_format = "channels last", "contiguous", "preserve"

# These load on first use, which keeps `import pygrad` quick.
_LAZY_MODULES = [
    "callbacks",
    "datasets",
    "distributions",
    "func",
    "linalg",
    "metrics",
    "nn",
    "optim",
    "plot",
    "special",
    "utils",
]
_NOT_IN_ALL = ["distributed", "sklearn", "testing"]  # so that `import *` needs no optional package
_LAZY_NAMES = dict.fromkeys(["History", "Model", "load_model"], "train")
_LAZY_NAMES |= {"load": "io", "save": "io", "JitError": "jit.errors"}
_LAZY_NAMES |= {"scan": "jit.scan", "checkpoint": "jit.checkpoint"}
_LAZY_NAMES |= dict.fromkeys(["grad", "value_and_grad", "jacobian", "jacfwd", "hessian"], "func")
_LAZY_NAMES |= dict.fromkeys(["jvp", "vjp", "vmap"], "func")
_LAZY_NAMES |= dict.fromkeys(["cholesky_solve", "det", "inverse", "logdet", "matrix_exp"], "linalg")
_LAZY_NAMES |= dict.fromkeys(
    [
        *("append", "atleast_1d", "atleast_2d", "average", "column_stack", "convolve", "cov"),
        *("cross", "diff", "hstack", "inner", "interp", "kron", "polyval", "tensordot"),
        *("trapezoid", "vstack"),
    ],
    "numpy_functions",
)

if TYPE_CHECKING:
    from . import callbacks as callbacks
    from . import datasets as datasets
    from . import distributed as distributed
    from . import distributions as distributions
    from . import func as func
    from . import linalg as linalg
    from . import metrics as metrics
    from . import nn as nn
    from . import optim as optim
    from . import plot as plot
    from . import sklearn as sklearn
    from . import special as special
    from . import testing as testing
    from . import utils as utils
    from .func import grad as grad
    from .func import hessian as hessian
    from .func import jacfwd as jacfwd
    from .func import jacobian as jacobian
    from .func import jvp as jvp
    from .func import value_and_grad as value_and_grad
    from .func import vjp as vjp
    from .func import vmap as vmap
    from .io import load as load
    from .io import save as save
    from .jit.checkpoint import checkpoint as checkpoint
    from .jit.errors import JitError as JitError
    from .jit.scan import scan as scan
    from .linalg import cholesky_solve as cholesky_solve
    from .linalg import det as det
    from .linalg import inverse as inverse
    from .linalg import logdet as logdet
    from .linalg import matrix_exp as matrix_exp
    from .numpy_functions import *
    from .train import History as History
    from .train import Model as Model
    from .train import load_model as load_model
else:  # a type checker would take any misspelt name from `__getattr__`, and cannot read `__all__`
    __all__ = ["__version__", "autograd", *_LAZY_MODULES, *_LAZY_NAMES]
    # These would hide Python's own, or a common variable, after `import *`.
    _HIDING = ["bool", "dtype", "float", "int", "pow", "round"]
    __all__ += [name for name, x in globals().items() if callable(x) and name not in _HIDING]

    def __getattr__(name: str) -> object:
        if name in _LAZY_MODULES or name in _NOT_IN_ALL:
            return importlib.import_module(f".{name}", __name__)
        if name not in _LAZY_NAMES:
            hints.missing(__name__, name)
        globals()[name] = getattr(importlib.import_module(f".{_LAZY_NAMES[name]}", __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, *_HIDING, "cuda", "inf", "nan", "pi"]
