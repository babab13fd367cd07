"""A tensor as Python and NumPy see it: operators, conversion, printing and NumPy's functions.

A NumPy function on a tensor differentiates, has no gradient by nature, or raises.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..graph import Node, mode
from ..kernels import dtypes, native
from ..kernels.array import Array
from ..kernels.dispatch import download, numpy_view_at, this_thread
from ..kernels.dtypes import NDArray, TensorLike
from ..kernels.layout import Axes
from . import (
    activations,
    arrange,
    elementwise,
    indexing,
    linalg,
    ordering,
    products,
    reductions,
    running,
    shapes,
    views,
)
from .einsum import einsum
from .inplace import in_place
from .table import Binary

if TYPE_CHECKING:
    from ..tensor import Tensor


def operators(function: Binary) -> tuple[Binary, Binary, Binary]:
    """Return the methods for `x op y`, `y op x` and `x op= y`."""
    return function, lambda x, y: function(x._operand(y), x), in_place(function)


def scalar(x: Tensor) -> Any:
    """Return `item`, for a use that has no derivative to lose, such as printing or `int`."""
    if x._array.layout.size != 1:
        raise ValueError(
            f"a tensor of shape {x.shape} is not one value; index it, or reduce it with "
            ".sum(), .any() or .all()"
        )
    return download(x._array).item()


def to_bool(x: Tensor) -> bool:
    """Handle `if x:`."""
    return bool(scalar(x))


def to_int(x: Tensor) -> int:
    """Handle `int(x)`."""
    return int(scalar(x))


def to_float(x: Tensor) -> float:
    """Handle `float(x)`."""
    return float(x.item())


def to_index(x: Tensor) -> int:
    """Handle `items[x]` and `range(x)`."""
    if x.dtype.kind not in "iu" or x.ndim:
        raise TypeError(f"{x.dtype} of shape {x.shape} is not one integer")
    return int(x)


def to_array(x: Tensor, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray:
    """Handle `np.asarray(x)`."""
    if x._node is not None and mode.grad_enabled:
        raise TypeError(
            "converting this tensor would drop its gradient; join tensors with pg.stack, or "
            "call .detach().numpy() if you want the values alone"
        )
    if copy is False:
        raise ValueError("a Tensor's values reach NumPy only as a copy")
    return np.asarray(x.numpy(), dtype)


class _Exported:
    """Describes a tensor's memory to NumPy, and keeps it from being reused."""

    def __init__(self, array: Array) -> None:
        self._array = array
        values = numpy_view_at(array.address, array.layout)
        self.__array_interface__ = values.__array_interface__


def to_dlpack(x: Tensor, **options: Any) -> object:
    """Handle `np.from_dlpack(x)` and `torch.from_dlpack(x)`, which share the tensor's memory."""
    array = x._array
    is_shareable = array.storage.writable and min(array.layout.strides, default=0) >= 0
    if x._node is not None:
        raise BufferError("sharing this tensor would drop its gradient; pass its .detach()")
    if not (is_shareable and array.layout.size and native.lib) or this_thread.is_traced():
        if options.get("copy") is False:
            raise BufferError("this tensor's values can be exported only as a copy")
        return x.numpy().__dlpack__(**options)
    array.storage.is_ours = False  # others may now write to it, or make tensors on it
    return np.asarray(_Exported(array)).__dlpack__(**options)


def dlpack_device(x: Tensor) -> tuple[int, int]:
    """Return DLPack's code for the CPU, and its index."""
    return 1, 0


class GradFn(NamedTuple):
    """A node of the graph, as PyTorch shows one."""

    node: Node

    def name(self) -> str:
        """Return the name of the op."""
        return self.node.op.name

    @property
    def next_functions(self) -> tuple[tuple[GradFn | None, int], ...]:
        """A pair for each input, whose first item is None if that needs no gradient."""
        return tuple((GradFn(x) if x else None, 0) for x in self.node.parents)

    def __repr__(self) -> str:
        return f"<gradient of {self.name()}>"


def to_repr(x: Tensor) -> str:
    """Handle `repr(x)` and `print(x)`."""
    name = type(x).__name__
    parts = [np.array2string(download(x._array), separator=", ", prefix=f"{name}(")]
    if x.size == 0:
        parts.append(f"shape={x.shape}")
    if x.dtype not in (dtypes.default_float, int, bool):
        parts.append(f"dtype={x.dtype}")
    if x.requires_grad:
        parts.append("requires_grad=True")
    return f"{name}({', '.join(parts)})"


def to_formatted(x: Tensor, spec: str) -> str:
    """Handle `f"{x:.2f}"`."""
    return format(scalar(x), spec) if spec else repr(x)


def to_pickle(x: Tensor) -> tuple[object, ...]:
    """Handle `pickle` and `copy`."""
    if not x.is_leaf:
        raise TypeError("a tensor's graph cannot be copied or pickled; use .detach() or .clone()")
    state = {name: value for name, value in vars(x).items() if not name.startswith("_")}
    grad = None if x._grad is None else x._grad.detach()
    return type(x), (x.numpy(), x.requires_grad), (state, {"_grad": grad})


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


def _same_name(module: object, names: str) -> dict[object, Callable[..., object]]:
    return {getattr(np, name): getattr(module, name) for name in names.split()}


#: NumPy's differentiable functions, each with the op that takes its place.
_OPS: dict[object, Callable[..., object]] = {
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
    **_same_name(reductions, "sum mean prod"),
    np.max: reductions.amax,
    np.min: reductions.amin,
    np.var: partial(_var_or_std, False),
    np.std: partial(_var_or_std, True),
    **_same_name(running, "cumsum cumprod"),
    **_same_name(ordering, "sort median quantile"),
    **_same_name(shapes, "expand_dims swapaxes moveaxis"),
    np.squeeze: lambda x, axis=None: shapes.squeeze(x, axis=axis),
    np.broadcast_to: views.broadcast_to,
    np.tile: lambda x, reps: arrange.tile(x, reps),
    np.repeat: lambda x, repeats, axis=None: arrange.repeat_interleave(x, repeats, axis),
    **_same_name(arrange, "concatenate stack split pad flip roll tril triu diag diagonal trace"),
    **_same_name(linalg, "matmul outer"),
    np.tanh: activations.tanh,
    np.take_along_axis: indexing.take_along_axis,
    np.linalg.norm: reductions.norm,
    np.amax: reductions.amax,
    np.amin: reductions.amin,
    np.ravel: shapes.flatten,
    np.dot: products.dot,
    np.clip: lambda x, a_min=None, a_max=None, *, min=None, max=None: elementwise.clip(
        x, min if a_min is None else a_min, max if a_max is None else a_max
    ),
    np.reshape: lambda x, shape: views.reshape(x, shape),
    np.transpose: lambda x, axes=None: shapes.transpose(x, axes),
}

_NO_GRADIENT = {
    "all", "allclose", "any", "argmax", "argmin", "argsort", "argwhere", "array_equal",
    "array_equiv", "count_nonzero", "empty_like", "flatnonzero", "isclose", "isinf", "logical_and",
    "logical_not", "logical_or", "logical_xor", "ndim", "nonzero", "ones_like", "result_type",
    "searchsorted", "shape", "signbit", "size", "zeros_like",
}  # fmt: skip


def array_ufunc(
    x: Tensor, ufunc: np.ufunc, method: str, *args: TensorLike, **kwargs: object
) -> object:
    """Handle `np.exp(x)` and `array * x`."""
    if method == "__call__" and ufunc in _OPS and not kwargs:
        return _OPS[ufunc](*x._operands(*args))
    return _call_on_arrays(getattr(ufunc, method), ufunc.__name__, args, kwargs)


def array_function(
    x: Tensor,
    function: Callable[..., object],
    types: object,
    args: Sequence[Any],
    kwargs: dict[str, object],
) -> object:
    """Handle `np.sum(x)` and `np.concatenate([x, y])`."""
    if function is np.einsum and isinstance(args[0], str) and set(kwargs) <= {"optimize"}:
        return einsum(args[0], x._operands(*args[1:]))
    if function not in _OPS or not args or (function is np.where and len(args) == 1):
        return _call_on_arrays(function, function.__name__, args, kwargs)
    joins = function in (np.concatenate, np.stack)
    first = x._operands(*args[0]) if joins else x._operand(args[0])
    return _OPS[function](first, *args[1:], **kwargs)


def _call_on_arrays(
    function: Callable[..., object], name: str, args: Sequence[object], kwargs: dict[str, object]
) -> object:
    """Call a NumPy function on copies of the tensors' values, unless that drops a gradient."""

    def as_arrays(item: Any) -> object:
        if type(item) in (list, tuple):
            return type(item)(map(as_arrays, item))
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

    return function(*map(as_arrays, args), **{key: as_arrays(item) for key, item in kwargs.items()})
