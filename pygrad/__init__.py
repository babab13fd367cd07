"""pygrad: reverse-mode autograd in readable Python, on C kernels."""

# Type checkers take `import x as x` and `import *` as exports.
# ruff: noqa: F403

import importlib
from typing import TYPE_CHECKING

from numpy import float32 as float32
from numpy import float64 as float64
from numpy import int32 as int32
from numpy import int64 as int64

from . import autograd as autograd
from . import hints, tensor
from . import nn as nn
from . import optim as optim
from .autograd.finite_differences import *
from .autograd.modes import *
from .config import *
from .config import __version__ as __version__
from .creation import *
from .functions import *
from .jit import jit as jit
from .tensor import Tensor as Tensor
from .tensor import as_tensor as as_tensor
from .transforms import *

# These load on first use, which keeps `import pygrad` quick.
_LAZY_MODULES = ["callbacks", "datasets", "metrics", "plot"]
_NOT_IN_ALL = ["distributed", "sklearn", "testing"]  # so that `import *` needs no optional package
_LAZY_NAMES = dict.fromkeys(["History", "Model", "load_model"], "train")
_LAZY_NAMES |= {"load": "io", "save": "io", "JitError": "jit.errors"}
_LAZY_NAMES |= {"scan": "jit.scan", "checkpoint": "jit.checkpoint"}

if TYPE_CHECKING:
    from . import callbacks as callbacks
    from . import datasets as datasets
    from . import distributed as distributed
    from . import metrics as metrics
    from . import plot as plot
    from . import sklearn as sklearn
    from . import testing as testing
    from .io import load as load
    from .io import save as save
    from .jit.checkpoint import checkpoint as checkpoint
    from .jit.errors import JitError as JitError
    from .jit.scan import scan as scan
    from .train import History as History
    from .train import Model as Model
    from .train import load_model as load_model
else:  # a type checker would take any misspelt name from `__getattr__`, and cannot read `__all__`
    __all__ = ["__version__", "autograd", "nn", "optim", *_LAZY_MODULES, *_LAZY_NAMES]
    __all__ += [name for name, value in globals().items() if callable(value)]

    def __getattr__(name: str) -> object:
        if name in _LAZY_MODULES or name in _NOT_IN_ALL:
            return importlib.import_module(f".{name}", __name__)
        if name not in _LAZY_NAMES:
            hints.missing(__name__, name)
        globals()[name] = getattr(importlib.import_module(f".{_LAZY_NAMES[name]}", __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__


tensor.__class__ = hints.TensorModule  # this makes it callable, so it comes after `__all__`
