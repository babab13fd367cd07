"""NumPy's functions on tensors: each differentiates, has no gradient by nature, or raises."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..graph import mode
from ..kernels.dispatch import download
from . import (
    activations,
    arrange,
    elementwise,
    indexing,
    linalg,
    reductions,
    views,
)
from .einsum import einsum

if TYPE_CHECKING:
    from ..tensor import Tensor


def _dot(a: Tensor, b: Any) -> Any:
    b = a._operand(b)
    if b.ndim > 2:
        raise TypeError(f"np.dot with shape {b.shape} is not differentiable here; use @")
    return a @ b if a.ndim and b.ndim else a * b


def _same_name(module: Any, names: str) -> dict[Any, Callable[..., Any]]:
    return {getattr(np, name): getattr(module, name) for name in names.split()}


_OURS: dict[Any, Callable[..., Any]] = {
    **_same_name(
        elementwise,
        "add subtract multiply divide floor_divide remainder power maximum minimum negative "
        "reciprocal equal not_equal less less_equal greater greater_equal bitwise_and bitwise_or "
        "bitwise_xor invert where",
    ),
    **{
        getattr(np, name): row
        for name, row in elementwise.UNARY_METHODS.items()
        if hasattr(np, name)
    },
    **_same_name(reductions, "sum mean prod max min var std cumsum"),
    **_same_name(views, "squeeze expand_dims broadcast_to swapaxes"),
    **_same_name(arrange, "concatenate stack split pad flip roll tril triu sort"),
    **_same_name(linalg, "matmul outer"),
    **_same_name(arrange, "diag trace"),
    np.tanh: activations.tanh,
    np.take_along_axis: indexing.take_along_axis,
    np.linalg.norm: reductions.norm,
    np.amax: reductions.max,
    np.amin: reductions.min,
    np.ravel: views.flatten,
    np.dot: _dot,
    np.clip: lambda x, a_min=None, a_max=None, *, min=None, max=None: elementwise.clip(
        x, min if a_min is None else a_min, max if a_max is None else a_max
    ),
    np.reshape: lambda x, shape: views.reshape(x, shape),
    np.transpose: lambda x, axes=None: views.transpose(x, axes),
}

_NO_GRADIENT = {
    "all", "allclose", "any", "argmax", "argmin", "argsort", "argwhere", "array_equal",
    "array_equiv", "count_nonzero", "empty_like", "flatnonzero", "isclose", "isinf", "logical_and",
    "logical_not", "logical_or", "logical_xor", "ndim", "nonzero", "ones_like", "result_type",
    "searchsorted", "shape", "signbit", "size", "zeros_like",
}  # fmt: skip


def array_ufunc(x: Tensor, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
    """Handle `np.exp(x)` and `array * x`."""
    if method == "__call__" and ufunc in _OURS and not kwargs:
        return _OURS[ufunc](*x._operands(*args))
    return _on_values(x, getattr(ufunc, method), ufunc.__name__, args, kwargs)


def array_function(x: Tensor, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Handle `np.sum(x)` and `np.concatenate([x, y])`."""
    if function is np.einsum and isinstance(args[0], str) and set(kwargs) <= {"optimize"}:
        return einsum(args[0], x._operands(*args[1:]))
    if function not in _OURS or not args or (function is np.where and len(args) == 1):
        return _on_values(x, function, function.__name__, args, kwargs)
    joins = function in (np.concatenate, np.stack)
    first = x._operands(*args[0]) if joins else x._operand(args[0])
    return _OURS[function](first, *args[1:], **kwargs)


def _on_values(x: Tensor, function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    def values(item: Any) -> Any:
        if type(item) in (list, tuple):
            return type(item)(map(values, item))
        if not hasattr(item, "_node"):
            return item
        if item._node is not None and mode.grad_enabled and name not in _NO_GRADIENT:
            raise TypeError(
                f"np.{name}, called this way, would drop the tensor's gradient; use pygrad's "
                "functions, or pass .detach().numpy() if you want the values alone"
            )
        copy = download(item._array) if name in _NO_GRADIENT else item.numpy()
        copy.flags.writeable = False  # a write to the copy would be lost
        return copy

    return function(*values(args), **{key: values(item) for key, item in kwargs.items()})
