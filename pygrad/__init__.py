"""pygrad: reverse-mode autograd in readable Python, on C kernels."""

# fmt: off
from numpy import float32, float64, int32, int64

from . import autograd, datasets, nn, optim
from .autograd import (
    detect_anomaly, enable_grad, gradcheck, gradgradcheck, is_grad_enabled, no_grad,
)
from .config import (
    __version__, backend, get_default_dtype, get_num_threads, set_default_dtype, set_num_threads,
    show_config, use_backend,
)
from .creation import (
    arange, eye, from_numpy, full, full_like, linspace, ones, ones_like, zeros, zeros_like,
)
from .functions import (
    abs, all, any, arctan, argmax, argmin, argsort, broadcast_to, clip, concatenate, cos, cosh,
    cumsum, diag, erf, exp, expand_dims, expm1, flatten, flip, floor, isfinite, isnan, log, log1p,
    log_softmax, logsumexp, matmul, max, maximum, mean, min, minimum, norm, outer, pad, prod, relu,
    reshape, roll, sigmoid, sign, sin, sinh, softmax, sort, split, sqrt, square, squeeze, stack,
    std, sum, swapaxes, take_along_axis, tan, tanh, trace, transpose, tril, triu, var, where,
)
from .random import (
    manual_seed, multinomial, rand, rand_like, randint, randn, randn_like, randperm,
)
from .tensor import Tensor, as_tensor

__all__ = [
    "Tensor", "__version__", "abs", "all", "any", "arange", "arctan", "argmax", "argmin", "argsort",
    "as_tensor", "autograd", "backend", "broadcast_to", "clip", "concatenate", "cos", "cosh",
    "cumsum", "datasets", "detect_anomaly", "diag", "enable_grad", "erf", "exp", "expand_dims",
    "expm1", "eye", "flatten", "flip", "float32", "float64", "floor", "from_numpy", "full",
    "full_like", "get_default_dtype", "get_num_threads", "gradcheck", "gradgradcheck", "int32",
    "int64", "is_grad_enabled", "isfinite", "isnan", "linspace", "log", "log1p", "log_softmax",
    "logsumexp", "manual_seed", "matmul", "max", "maximum", "mean", "min", "minimum", "multinomial",
    "nn", "no_grad", "norm", "ones", "ones_like", "optim", "outer", "pad", "prod", "rand",
    "rand_like", "randint", "randn", "randn_like", "randperm", "relu", "reshape", "roll",
    "set_default_dtype", "set_num_threads", "show_config", "sigmoid", "sign", "sin", "sinh",
    "softmax", "sort", "split", "sqrt", "square", "squeeze", "stack", "std", "sum", "swapaxes",
    "take_along_axis", "tan", "tanh", "trace", "transpose", "tril", "triu", "use_backend", "var",
    "where", "zeros", "zeros_like",
]
