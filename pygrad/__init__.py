"""pygrad: reverse-mode autograd in readable Python, on C kernels."""

import importlib
from typing import TYPE_CHECKING

from numpy import float32, float64, int32, int64

from . import autograd, hints, nn, optim, tensor
from .autograd import (
    detect_anomaly,
    enable_grad,
    gradcheck,
    gradgradcheck,
    is_grad_enabled,
    no_grad,
)
from .config import (
    __version__,
    backend,
    get_default_dtype,
    get_num_threads,
    set_default_dtype,
    set_num_threads,
    show_config,
    use_backend,
)
from .creation import (
    arange,
    eye,
    from_numpy,
    full,
    full_like,
    linspace,
    manual_seed,
    multinomial,
    ones,
    ones_like,
    rand,
    rand_like,
    randint,
    randn,
    randn_like,
    randperm,
    zeros,
    zeros_like,
)
from .functions import (
    abs,
    all,
    any,
    arctan,
    argmax,
    argmin,
    argsort,
    broadcast_to,
    clip,
    concatenate,
    cos,
    cosh,
    cumsum,
    diag,
    einsum,
    erf,
    exp,
    expand_dims,
    expm1,
    flatten,
    flip,
    floor,
    isfinite,
    isnan,
    log,
    log1p,
    log_softmax,
    logsumexp,
    matmul,
    max,
    maximum,
    mean,
    min,
    minimum,
    norm,
    outer,
    pad,
    prod,
    relu,
    reshape,
    roll,
    sigmoid,
    sign,
    sin,
    sinh,
    softmax,
    sort,
    split,
    sqrt,
    square,
    squeeze,
    stack,
    std,
    sum,
    swapaxes,
    take_along_axis,
    tan,
    tanh,
    trace,
    transpose,
    tril,
    triu,
    var,
    where,
)
from .jit import jit
from .tensor import Tensor, as_tensor
from .transforms import grad, hessian, jacobian, value_and_grad

if TYPE_CHECKING:
    from . import callbacks, datasets, metrics, plot
    from . import distributed as distributed
    from . import sklearn as sklearn
    from . import testing as testing
    from .io import load, save
    from .jit.errors import JitError
    from .train import History, Model, load_model

tensor.__class__ = hints.TensorModule

# These load on first use, which keeps `import pygrad` quick.
_LATER = dict.fromkeys(["History", "Model", "load_model"], "train")
_LATER |= dict.fromkeys(["load", "save"], "io")
_LATER["JitError"] = "jit.errors"
_MODULES = ["callbacks", "datasets", "distributed", "metrics", "plot", "sklearn", "testing"]
_LATER |= {name: name for name in _MODULES}


def _load(name: str) -> object:
    if name not in _LATER:
        hints.missing(__name__, name)
    module = importlib.import_module(f".{_LATER[name]}", __name__)
    globals()[name] = found = module if _LATER[name] == name else getattr(module, name)
    return found


if not TYPE_CHECKING:  # which would then accept any misspelled name
    __getattr__ = _load


def __dir__() -> list[str]:
    return __all__


__all__ = [
    "History",
    "JitError",
    "Model",
    "Tensor",
    "__version__",
    "abs",
    "all",
    "any",
    "arange",
    "arctan",
    "argmax",
    "argmin",
    "argsort",
    "as_tensor",
    "autograd",
    "backend",
    "broadcast_to",
    "callbacks",
    "clip",
    "concatenate",
    "cos",
    "cosh",
    "cumsum",
    "datasets",
    "detect_anomaly",
    "diag",
    "einsum",
    "enable_grad",
    "erf",
    "exp",
    "expand_dims",
    "expm1",
    "eye",
    "flatten",
    "flip",
    "float32",
    "float64",
    "floor",
    "from_numpy",
    "full",
    "full_like",
    "get_default_dtype",
    "get_num_threads",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "hessian",
    "int32",
    "int64",
    "is_grad_enabled",
    "isfinite",
    "isnan",
    "jacobian",
    "jit",
    "linspace",
    "load",
    "load_model",
    "log",
    "log1p",
    "log_softmax",
    "logsumexp",
    "manual_seed",
    "matmul",
    "max",
    "maximum",
    "mean",
    "metrics",
    "min",
    "minimum",
    "multinomial",
    "nn",
    "no_grad",
    "norm",
    "ones",
    "ones_like",
    "optim",
    "outer",
    "pad",
    "plot",
    "prod",
    "rand",
    "rand_like",
    "randint",
    "randn",
    "randn_like",
    "randperm",
    "relu",
    "reshape",
    "roll",
    "save",
    "set_default_dtype",
    "set_num_threads",
    "show_config",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "softmax",
    "sort",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "sum",
    "swapaxes",
    "take_along_axis",
    "tan",
    "tanh",
    "trace",
    "transpose",
    "tril",
    "triu",
    "use_backend",
    "value_and_grad",
    "var",
    "where",
    "zeros",
    "zeros_like",
]
