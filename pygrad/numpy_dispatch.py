"""What `np.name(tensor)` does: it differentiates, has no gradient by nature, or raises.

NumPy hands such a call to the tensor, which loads this module for it.
"""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from . import creation, functions, numpy_functions
from .graph import mode
from .kernels.dispatch import download, this_thread
from .kernels.dtypes import TensorLike, floating
from .kernels.layout import Axes
from .ops import arrange, elementwise, ordering, reductions
from .tensor import Tensor

_Op = Callable[..., Any]


def _var_or_std(
    root: bool,
    x: Tensor,
    axis: Axes = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float = 0,
) -> Tensor:
    return reductions.var_or_std(x, reductions.hashable(axis), ddof or correction, keepdims, root)


def _same_name(source: object, names: str) -> dict[object, _Op]:
    return {getattr(np, name): getattr(source, name) for name in names.split()}


#: The functions whose first argument is a list of tensors.
_JOINS = _same_name(functions, "concatenate stack") | _same_name(
    numpy_functions, "hstack vstack column_stack"
)
#: NumPy's differentiable functions, each with the op that takes its place.
_OPS: dict[object, _Op] = {
    **_JOINS,
    **{
        function: op
        for name, op in (vars(elementwise) | elementwise.UNARY_METHODS).items()
        if isinstance(function := getattr(np, name, None), np.ufunc)
    },
    **_same_name(
        Tensor,
        "tanh matmul sum mean prod amax amin cumsum cumprod quantile expand_dims swapaxes moveaxis "
        "broadcast_to ravel copy take take_along_axis pad flip roll tril triu diag diagonal trace "
        "outer dot round",
    ),
    **_same_name(
        numpy_functions,
        "atleast_1d atleast_2d append diff inner tensordot kron average cov polyval interp "
        "convolve trapezoid",
    ),
    **_same_name(creation, "zeros_like ones_like empty_like full_like"),
    **_same_name(ordering, "median"),
    np.max: Tensor.amax,
    np.min: Tensor.amin,
    np.around: Tensor.round,
    np.nan_to_num: lambda x, *, nan=0.0, posinf=None, neginf=None: x.nan_to_num(
        nan, posinf, neginf
    ),
    np.real: lambda x: x,
    np.deg2rad: lambda x: x * (np.pi / 180),
    np.rad2deg: lambda x: x * (180 / np.pi),
    np.fliplr: lambda x: x.flip(1),
    np.flipud: lambda x: x.flip(0),
    np.percentile: lambda x, q, axis=None, *, method="linear", keepdims=False: x.quantile(
        np.divide(q, 100), axis, method=method, keepdims=keepdims
    ),
    np.broadcast_arrays: functions.broadcast_tensors,
    np.fabs: lambda x: x._cast(floating(x.dtype)).abs(),
    np.positive: Tensor.clone,
    np.float_power: lambda x, y: elementwise.power(x.double(), y),
    np.var: partial(_var_or_std, False),
    np.std: partial(_var_or_std, True),
    np.where: elementwise.where,
    np.split: arrange.split,
    np.matrix_transpose: lambda x: x.mT,
    np.vdot: lambda a, b: a.ravel() @ a._operand(b).ravel(),
    np.sort: lambda x, axis=-1, kind=None, *, stable=None: ordering.sort(x, axis),
    np.squeeze: lambda x, axis=None: x.squeeze(axis=axis),
    np.reshape: lambda x, shape: x.reshape(shape),
    np.transpose: lambda x, axes=None: x.transpose(axes),
    np.tile: lambda x, reps: x.tile(reps),
    np.repeat: lambda x, repeats, axis=None: x.repeat(repeats, axis=axis),
    np.cross: lambda a, b, *, axis=-1: numpy_functions.cross(a, b, axis),
    np.meshgrid: lambda *vectors, indexing="xy": functions.meshgrid(*vectors, indexing=indexing),
    np.clip: lambda x, a_min=None, a_max=None, *, min=None, max=None: x.clip(
        min if a_min is None else a_min, max if a_max is None else a_max
    ),
    np.diag_indices_from: lambda x: np.diag_indices_from(np.broadcast_to(0, x.shape)),
    np.shape: lambda x: x.shape,
    np.ndim: lambda x: x.ndim,
    np.size: lambda x, axis=None: int(x.size) if axis is None else x.size(axis),
}

#: These give NumPy's own results, except inside jit, where values must stay in tensors.
_WHILE_TRACED = _same_name(
    Tensor,
    "all any argmax argmin argsort isclose logical_and logical_not logical_or logical_xor "
    "searchsorted",
)
_NO_GRADIENT = {
    *(function.__name__ for function in _WHILE_TRACED),  # type: ignore[attr-defined]
    *("allclose", "argwhere", "array_equal", "array_equiv", "count_nonzero", "flatnonzero"),
    *("nonzero", "result_type", "signbit"),
}


def _find(function: Callable[..., object]) -> _Op | None:
    """Return the op for a function that is not in `_OPS`. Some come from modules that load now."""
    if getattr(function, "__module__", None) == "numpy.linalg":
        _OPS.update(importlib.import_module("pygrad.linalg").NUMPY_FUNCTIONS)
    elif function is getattr(sys.modules.get("scipy.special"), name := function.__name__, None):
        special: dict[str, _Op] = importlib.import_module("pygrad.special").SCIPY_UFUNCS
        return special.get(name) or _OPS.get(vars(np).get(name))  # it has its own log1p, say
    return _OPS.get(function) or (_WHILE_TRACED.get(function) if this_thread.is_traced() else None)


def _call(op: _Op, args: Sequence[Any], keywords: dict[str, Any]) -> object:
    """Call an op with NumPy's arguments, or return NotImplemented if it lacks one of them."""
    if keywords.pop("out", None) is not None or keywords.pop("order", "C") != "C":
        raise TypeError('with tensors, out= is not supported, and order= is always "C"')
    first, *others = args
    if (dtype := keywords.pop("dtype", None)) is not None:
        first = [x._cast(dtype) for x in first] if type(first) is list else first._cast(dtype)
    try:
        result = op(first, *others, **keywords)
    except TypeError:
        if _accepts(op, args, keywords):
            raise
        return NotImplemented
    return result if dtype is None else result._cast(dtype)


def _accepts(op: _Op, args: Sequence[object], keywords: dict[str, object]) -> bool:
    try:
        inspect.signature(op).bind(*args, **keywords)
    except TypeError:
        return False
    return True


def array_ufunc(
    x: Tensor, ufunc: np.ufunc, method: str, *args: TensorLike, **keywords: object
) -> object:
    """Handle `np.exp(x)`, `array * x` and `np.subtract.outer(x, y)`."""
    op = (_OPS.get(ufunc) or _find(ufunc)) if method in ("__call__", "outer") else None
    if op is None or (keywords and keywords.keys() != {"dtype"}):
        return _call_on_arrays(getattr(ufunc, method), ufunc.__name__, args, keywords)
    operands = x._operands(*args)
    if method == "outer":
        operands[0] = operands[0][(..., *[None] * operands[1].ndim)]
    return _call(op, operands, dict(keywords)) if keywords else op(*operands)


def array_function(
    x: Tensor,
    function: Callable[..., object],
    types: object,
    args: Sequence[Any],
    keywords: dict[str, object],
) -> object:
    """Handle `np.sum(x)` and `np.concatenate([x, y])`."""
    if function is np.einsum and isinstance(args[0], str) and set(keywords) <= {"optimize"}:
        return functions.einsum(*args)
    op = _OPS.get(function) or _find(function)
    if op is not None and args and not (function is np.where and len(args) == 1):
        first = x._operands(*args[0]) if function in _JOINS else x._operand(args[0])
        if (result := _call(op, (first, *args[1:]), dict(keywords))) is not NotImplemented:
            return result
    return _call_on_arrays(function, function.__name__, args, keywords)


def _call_on_arrays(
    function: Callable[..., object], name: str, args: Sequence[object], keywords: dict[str, object]
) -> object:
    """Call a NumPy function on copies of the tensors' values, unless that drops a gradient."""
    prefix = "np." if name in vars(np) else ""

    def as_arrays(item: Any) -> object:
        if type(item) in (list, tuple):
            return type(item)(map(as_arrays, item))
        if not hasattr(item, "_node"):
            return item
        if item._node is not None and mode.grad_enabled and name not in _NO_GRADIENT:
            raise TypeError(
                f"{prefix}{name}, called this way, would drop the tensor's gradient; use pygrad's "
                "functions, or pass .detach().numpy() if you want the values alone"
            )
        copy = download(item._array) if name in _NO_GRADIENT else item.numpy()
        copy.flags.writeable = False  # a write to the copy would be lost
        return copy

    return function(
        *map(as_arrays, args), **{key: as_arrays(item) for key, item in keywords.items()}
    )


Tensor.__array_ufunc__, Tensor.__array_function__ = array_ufunc, array_function
