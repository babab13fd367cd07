"""Sums, extremes and statistics over axes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ..graph import Gradients, Needs, gradient_of, mode, watching
from ..kernels import dtypes, moments, special
from ..kernels import reductions as kernels
from ..kernels.dispatch import ABSENT
from ..kernels.elementwise import contiguous
from ..kernels.layout import (
    Axes,
    Layout,
    Shape,
    broadcast,
    integers,
    inverse,
    normalize_axes,
)
from ..kernels.lists import joint_norm
from ..kernels.ordering import find_extreme
from ..kernels.reductions import reduce, reduced_shape
from .arrange import concatenate
from .elementwise import equal_or_nan, where
from .keywords import either, typed_as
from .table import (
    KERNELS,
    Ternary,
    as_floats_in_transform,
    cusps,
    gradient_product,
    masked_product,
    ternary,
)
from .views import COPY, permute

if TYPE_CHECKING:
    from ..tensor import Tensor

#: A reduction, given x, the axes and whether to keep them.
Reduce: TypeAlias = Callable[["Tensor", Axes, bool], "Tensor"]


def hashable(axis: Axes | Sequence[int]) -> Axes:
    """Return axes in a form that can be the key of a plan."""
    return axis if axis is None or type(axis) is int else integers((axis,))


def axes_of_dim(axis: object, dim: Axes | Sequence[int]) -> Axes:
    """Return the axes that PyTorch's `dim` names. There, () means all."""
    return None if (axes := hashable(either(axis, dim))) == () else axes


def _reduction_signature(
    x: Tensor,
    axis: Axes | Sequence[int] = None,
    keepdims: bool = False,
    *,
    dim: Axes | Sequence[int] = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
) -> Tensor:
    raise NotImplementedError


_ARGS = """Args:
        x: The input, of any shape.
        axis: {axis}
        keepdims: Whether each reduced axis stays, with length 1.
        dim: PyTorch's name for `axis`.
        keepdim: PyTorch's name for `keepdims`.
        dtype: The dtype to cast x to first, or None.

    Example:
        >>> pg.{name}([[4, 0, 9], [2, 7, 3]], axis=1){suffix}
        {result}
"""
_ANY_AXES = "An axis or a tuple of axes. None means all."
_ONE_AXIS = "The axis to search. None gives an index into the flattened tensor."


def _public(
    op: Reduce, name: str, summary: str, result: str, axis: str = _ANY_AXES, suffix: str = ""
) -> Callable[..., Tensor]:
    """Give op(x, axes, keepdims) the arguments and the docstring that all reductions share."""

    def function(
        x: Tensor,
        axis: Axes = None,
        keepdims: Any = False,
        *,
        dim: Axes = None,
        keepdim: bool = False,
        dtype: DTypeLike | None = None,
    ) -> Tensor:
        if dim is not None:
            axis = axes_of_dim(axis, dim)
        elif axis is not None and type(axis) is not int:
            axis = hashable(axis)
        if keepdims is not False and not isinstance(keepdims, int | np.bool):
            dtype, keepdims = keepdims, False  # NumPy's third argument
        if dtype is None:
            return op(x, axis, keepdims or keepdim)
        out = op(x._cast(dtype), axis, keepdims or keepdim)
        return out._cast(dtype) if name in ("sum", "prod") else out  # those widen integers

    function.__name__ = function.__qualname__ = name
    details = _ARGS.format(axis=axis, name=name, suffix=suffix, result=result)
    function.__doc__ = f"{summary}\n\n    {details}"
    return function


@lru_cache(maxsize=256)
def _count(shape: Shape, axis: Axes) -> int:
    return math.prod(shape[i] for i in normalize_axes(axis, len(shape)))


def _keep_dims(g: Tensor, shape: Shape, axis: Axes) -> Tensor:
    """Put the reduced axes back with length 1, so that g broadcasts against `shape`."""
    if axis is not None and len(g._array.layout.shape) != len(shape):
        return g.reshape(reduced_shape(shape, axis, True))
    return g


def _expand(g: Tensor, shape: Shape, axis: Axes) -> Tensor:
    """Repeat a reduced tensor over the axes that were reduced."""
    g = g if axis is None else _keep_dims(g, shape, axis)
    return g._apply(COPY, g._array.view(broadcast(g._array.layout, shape)), (g,))


def _sum(x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    out = reduce("sum", x._array, axis, keepdims)
    return x._apply(_sum_backward, out, (x,), (), (x._array.layout, axis))


@gradient_of("sum")
def _sum_backward(g: Tensor, needs: Needs, x: Layout, axis: Axes) -> Gradients:
    return [_expand(g, x.shape, axis)]


def _mean(x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    if watching:
        x = as_floats_in_transform(x)
    out = reduce("mean", x._array, axis, keepdims)
    return x._apply(_mean_backward, out, (x,), (), (x._array.layout, axis))


@gradient_of("mean")
def _mean_backward(g: Tensor, needs: Needs, x: Layout, axis: Axes) -> Gradients:
    return [_expand(g / (x.size // (g._array.layout.size or 1)), x.shape, axis)]


def unbroadcast(g: Tensor, layout: Layout) -> Tensor:
    """Undo broadcasting and promotion: sum a gradient down to a shape, and cast it to a dtype."""
    have = g._array.layout
    is_same = have.size == layout.size and have.dtype is layout.dtype
    if is_same and have.contiguous and layout.contiguous and g._node is None:
        return g._wrap(g._array.view(layout))  # as with a batch of one, there is nothing to add up
    if have.shape != layout.shape:
        axes, keepdims = _broadcast_axes(have.shape, layout.shape)
        g = g._apply(_sum_backward, reduce("sum", g._array, axes, keepdims), (g,), (), (have, axes))
        if keepdims and len(have.shape) != len(layout.shape):
            g = g.reshape(layout.shape)
    return g if have.dtype is layout.dtype else g._cast(layout.dtype)


@lru_cache(maxsize=1024)
def _broadcast_axes(wide: Shape, narrow: Shape) -> tuple[Shape, bool]:
    extra = len(wide) - len(narrow)
    stretched = [extra + i for i, n in enumerate(narrow) if n != wide[extra + i]]
    return (*range(extra), *stretched), bool(stretched)


def _extreme(name: str) -> Reduce:
    @gradient_of(name)
    def rule(g: Tensor, needs: Needs, x: Tensor, out: Tensor, axis: Axes) -> Gradients:
        is_extreme = equal_or_nan(x, _expand(out, x.shape, axis))
        ties = sum(is_extreme, axis).reshape(g.shape)
        return [masked_product(is_extreme, _expand(g / ties, x.shape, axis))]

    def extreme(x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
        out = reduce(name, x._array, axis, keepdims)
        return x._apply(rule, out, (x,), (x, out), (axis,))

    return extreme


greatest, least = _extreme("max"), _extreme("min")


def _prod(x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    return x._apply(_prod_backward, reduce("prod", x._array, axis, keepdims), (x,), (x,), (axis,))


@gradient_of("prod")
def _prod_backward(g: Tensor, needs: Needs, x: Tensor, axis: Axes) -> Gradients:
    reduced = normalize_axes(axis, x.ndim)
    if len(reduced) == 1 and not mode.grad_enabled:
        others = g._wrap(kernels.exclusive_product(x._array, reduced[0]))
        return [masked_product(_expand(g, x.shape, axis), others)]
    order = (*reduced, *(i for i in range(x.ndim) if i not in reduced))
    factors = permute(x, order)
    rows = factors.reshape(_count(x.shape, axis), g.size)
    if mode.grad_enabled:  # float64 has room for the products of the pairs
        gradient = _times_the_others(g.ravel(), rows._cast(dtypes.FLOAT64))
    else:
        gradient = masked_product(g.ravel(), g._wrap(kernels.exclusive_product(rows._array, 0)))
    return [permute(gradient.reshape(factors.shape), inverse(order))]


def _times_the_others(g: Tensor, factors: Tensor) -> Tensor:
    """Return, for each row, g times all the other rows. It multiplies the rows in pairs."""
    half, odd = divmod(len(factors), 2)
    if not half:
        return g.broadcast_to(factors.shape)
    if odd:
        rest, last = factors[:-1], factors[-1]
        ends = [
            _times_the_others(masked_product(g, last), rest),
            masked_product(g, prod(rest, 0))[None],
        ]
        return concatenate(ends)
    pairs = factors.reshape(2, half, g.size)
    return masked_product(_times_the_others(g, prod(pairs, 0)), pairs[::-1]).reshape(factors.shape)


def var_or_std(x: Tensor, axis: Axes, ddof: float, keepdims: bool, root: bool) -> Tensor:
    """Return Σ (x - mean)² / (n - ddof) over the axes, or with `root`, its square root."""
    values = x._array
    if (dtype := values.layout.dtype).kind != "f":
        wide = dtypes.promote(dtypes.exact_float(dtype), dtypes.floating(dtype))
        exact = var_or_std(x._cast(wide), axis, ddof, keepdims, root)
        return exact._cast(dtypes.floating(dtype))
    divisor = max(_count(x.shape, axis) - float(ddof), 0)
    center = reduce("mean", values, axis, True)
    squares = reduce("sum", KERNELS["squared_error"](values, center), axis, keepdims)
    out = moments.finish_moments(values, squares, center, axis, divisor, root)
    saved = (x, x._wrap(center), out if root else None)
    return x._apply(_std_backward if root else _var_backward, out, (x,), saved, (axis, divisor))


def _deviations(x: Tensor, center: Tensor, axis: Axes) -> Tensor:
    """Return x - mean. The second mean takes out the rounding of the first."""
    shifted = x - center
    return shifted - mean(shifted, axis, keepdims=True)


@gradient_of("var")
def _var_backward(
    g: Tensor, needs: Needs, x: Tensor, center: Tensor, _: None, axis: Axes, divisor: float
) -> Gradients:
    return [
        masked_product(_keep_dims(g / (divisor / 2), x.shape, axis), _deviations(x, center, axis))
    ]


@gradient_of("std")
def _std_backward(
    g: Tensor, needs: Needs, x: Tensor, center: Tensor, out: Tensor, axis: Axes, divisor: float
) -> Gradients:
    g, out = _keep_dims(g / divisor, x.shape, axis), _keep_dims(out, x.shape, axis)
    return [norm_gradient(g, _deviations(x, center, axis), out)]


def norm(
    x: Tensor, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> Tensor:
    """Return `numpy.linalg.norm`, but refuse the matrix norms other than "fro"."""
    if ord not in (None, "fro") and (isinstance(ord, str) or len(normalize_axes(axis, x.ndim)) > 1):
        raise ValueError(
            f"ord={ord!r} over axes {normalize_axes(axis, x.ndim)} of {x.shape} is a matrix "
            "norm; give one axis, or flatten, for a vector norm"
        )
    return vector_norm(x, 2 if ord is None or ord == "fro" else float(ord), axis, keepdims)


def vector_norm(x: Tensor, ord: float, axis: Axes, keepdims: bool) -> Tensor:
    """Return (Σ |x|^ord)^(1/ord) over any axes."""
    dtype = dtypes.floating(x._array.layout.dtype)
    x, axis = x._cast(dtype), hashable(axis)
    if ord == 0:
        return sum(abs(x.sign()), axis, keepdims=keepdims)
    values = x._array
    if ord != 2:
        out = _p_norm(abs(x._wrap(values)), ord, axis, keepdims)._array
    elif axis is None and not keepdims:
        out = contiguous(joint_norm([values]), dtype)
    else:
        squares = reduce("sum", KERNELS["square"](values), axis, keepdims)
        out = moments.finish_moments(values, squares, ABSENT, axis, 1, True)
    return x._apply(_norm_backward, out, (x,), (x, out), (ord, axis))


def _p_norm(magnitudes: Tensor, ord: float, axis: Axes, keepdims: bool) -> Tensor:
    if ord == 1 or (ord > 0 and not magnitudes.size):
        return sum(magnitudes, axis, keepdims=keepdims)
    extreme = amin if ord < 0 else amax
    if math.isinf(ord):
        return extreme(magnitudes, axis, keepdims=keepdims)
    # Scale so that the greatest power is 1. Then none overflows, and underflow does no harm.
    top = (extreme if magnitudes.size else sum)(magnitudes, axis, keepdims=True)  # 0 if empty
    scale = where(top.isfinite() & (top > 0), top, 1)
    total = sum((magnitudes / scale) ** ord, axis, keepdims=keepdims)
    return total ** (1 / ord) * scale.reshape(total.shape)


@gradient_of("norm")
def _norm_backward(
    g: Tensor, needs: Needs, x: Tensor, out: Tensor, ord: float, axis: Axes
) -> Gradients:
    g, out = _keep_dims(g, x.shape, axis), _keep_dims(out, x.shape, axis)
    if ord == 2 and mode.grad_enabled:
        return [norm_gradient(g, x, out)]
    if ord == 2:  # the same, with one division for each norm
        return [masked_product(norm_gradient(g, g._operand(1), out), x)]
    slope = x.sign()
    if math.isinf(ord):
        is_extreme = equal_or_nan(abs(x), out)
        slope, g = slope * is_extreme, g / sum(is_extreme, axis, keepdims=True)
    elif ord != 1:
        slope = masked_product(slope, (abs(x) / where(out == 0, 1, out)) ** (ord - 1))
    return [norm_gradient(g, slope, out != 0)]


# A norm has a cusp at 0, so a second derivative there can be 0 · ∞, as in ‖x‖². See `cusp_product`.
norm_gradient: Ternary = ternary(
    "norm_gradient", "x y / z, but 0 wherever x is 0, or z is 0 or subnormal",
    special.norm_gradient,
    lambda g, x, y, z: norm_gradient(
        g, y, where((x == 0) & (z == 0), math.nan, z) if cusps.give_nan else z),
    lambda g, x, z: gradient_product(g, norm_gradient(x, x._operand(1), z)),
    lambda g, z, out: gradient_product(g, norm_gradient(out, out._operand(-1), z)),
)  # fmt: skip


def _logsumexp(x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    x = x._cast(dtypes.floating(x.dtype))
    top = (amax if x.size else sum)(x._wrap(x._array), axis, keepdims=True)  # 0 if empty
    shift = where(top.isfinite(), top, 0)
    total = sum((x - shift).exp(), axis, keepdims=keepdims)
    return total.log() + shift.reshape(total.shape)


def _place_of(name: str) -> Reduce:
    def place(x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
        if axis is not None and type(axis) is not int:
            axis = operator.index(axis)  # type: ignore[arg-type]
        return x._wrap(find_extreme(name, x._array, axis, keepdims))

    return place


def _truth(name: str) -> Reduce:
    return lambda x, axis, keepdims: x._wrap(reduce(name, x._array, axis, keepdims))


_typed = typed_as(_reduction_signature)
_TIES = "NaN wins; ties share the gradient."
# fmt: off
sum = _typed(_public(_sum, "sum", "Return Σ x over the axes.", "Tensor([13, 12])"))
mean = _typed(_public(_mean, "mean", "Return Σ x / n over the axes.",
                      "Tensor([4.3333335, 4.       ])"))
prod = _typed(_public(_prod, "prod", "Return Π x over the axes. Zeros are safe for its gradient.",
                      "Tensor([ 0, 42])"))
amax = _typed(_public(greatest, "amax", f"Return the greatest value over the axes. {_TIES}",
                      "Tensor([9, 7])"))
amin = _typed(_public(least, "amin", f"Return the least value over the axes. {_TIES}",
                      "Tensor([0, 2])"))
logsumexp = _typed(_public(_logsumexp, "logsumexp", "Return ln Σ eˣ, without overflow.",
                           "array([9.01, 7.02], dtype=float32)", suffix=".numpy().round(2)"))
argmax = _typed(_public(_place_of("max"), "argmax", "Return the index of the first greatest value.",
                        "Tensor([2, 1])", _ONE_AXIS))
argmin = _typed(_public(_place_of("min"), "argmin", "Return the index of the first least value.",
                        "Tensor([1, 0])", _ONE_AXIS))
any = _typed(_public(_truth("any"), "any", "Return whether some value over the axes is not 0.",
                     "Tensor([ True,  True])"))
all = _typed(_public(_truth("all"), "all", "Return whether no value over the axes is 0.",
                     "Tensor([False,  True])"))
# fmt: on
