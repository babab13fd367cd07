"""Sums, extremes and statistics over axes."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from ..graph import Gradients, Needs, gradient_of, mode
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
    normalize_axis,
)
from ..kernels.lists import joint_norm
from ..kernels.ordering import find_extreme
from ..kernels.reductions import reduce, reduced_shape
from .arrange import concatenate
from .elementwise import equal_or_nan, where
from .table import KERNELS, Ternary, cusps, gradient_product, masked_product, ternary
from .views import COPY, permute

if TYPE_CHECKING:
    from ..tensor import Tensor


def _hashable(axis: Axes | Sequence[int]) -> Axes:
    return axis if axis is None or type(axis) is int else integers((axis,))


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


def sum(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Return Σ x over the axes, or over all of them.

    Args:
        x: The input, of any shape.
        axis: An axis or a tuple of axes. None means all.
        keepdims: Whether each reduced axis stays, with length 1.

    Example:
        >>> pg.sum([[1, 2], [3, 4]])
        Tensor(10)
        >>> pg.sum([[1, 2], [3, 4]], axis=0)
        Tensor([4, 6])
    """
    axis = _hashable(axis)
    return x._apply(
        _sum_backward, reduce("sum", x._array, axis, keepdims), (x,), (), (x._array.layout, axis)
    )


@gradient_of("sum")
def _sum_backward(g: Tensor, needs: Needs, x: Layout, axis: Axes) -> Gradients:
    return [_expand(g, x.shape, axis)]


def mean(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Return Σ x / n over the axes, or over all of them.

    Args:
        x: The input, of any shape.
        axis: An axis or a tuple of axes. None means all.
        keepdims: Whether each reduced axis stays, with length 1.

    Example:
        >>> pg.mean([[1.0, 2.0], [3.0, 4.0]], axis=1)
        Tensor([1.5, 3.5])
    """
    axis = _hashable(axis)
    out = reduce("mean", x._array, axis, keepdims)
    return x._apply(_mean_backward, out, (x,), (), (x._array.layout, axis))


@gradient_of("mean")
def _mean_backward(g: Tensor, needs: Needs, x: Layout, axis: Axes) -> Gradients:
    return [_expand(g / (x.size // (g.size or 1)), x.shape, axis)]


def unbroadcast(g: Tensor, layout: Layout) -> Tensor:
    """Undo broadcasting and promotion: sum a gradient down to a shape, and cast it to a dtype."""
    have = g._array.layout
    if have.shape != layout.shape:
        axes, keepdims = _broadcast_axes(have.shape, layout.shape)
        g = g._apply(_sum_backward, reduce("sum", g._array, axes, keepdims), (g,), (), (have, axes))
        if keepdims and len(have.shape) != len(layout.shape):
            g = g.reshape(layout.shape)
    return g if have.dtype is layout.dtype else g.astype(layout.dtype)


@lru_cache(maxsize=1024)
def _broadcast_axes(wide: Shape, narrow: Shape) -> tuple[Shape, bool]:
    extra = len(wide) - len(narrow)
    stretched = [extra + i for i, n in enumerate(narrow) if n != wide[extra + i]]
    return (*range(extra), *stretched), bool(stretched)


def _docstring(name: str, summary: str, axis: str, result: str) -> str:
    """Return the docstring of a reduction that a factory makes. `result` is its example's."""
    return f"""{summary}

    Args:
        x: The input, of any shape.
        axis: {axis}
        keepdims: Whether each reduced axis stays, with length 1.

    Example:
        >>> pg.{name}([[4, 0, 9], [2, 7, 3]], axis=1)
        Tensor({result})
    """


_ANY_AXES = "An axis or a tuple of axes. None means all."
_ONE_AXIS = "The axis to search. None gives an index into the flattened tensor."


def _extreme(name: str, word: str, example: str) -> Callable[..., Tensor]:
    @gradient_of(name)
    def rule(g: Tensor, needs: Needs, x: Tensor, out: Tensor, axis: Axes) -> Gradients:
        is_extreme = equal_or_nan(x, _expand(out, x.shape, axis))
        ties = sum(is_extreme, axis).reshape(g.shape)
        return [masked_product(is_extreme, _expand(g / ties, x.shape, axis))]

    def extreme(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        axis = _hashable(axis)
        out = reduce(name, x._array, axis, keepdims)
        return x._apply(rule, out, (x,), (x, out), (axis,))

    extreme.__name__ = extreme.__qualname__ = name
    summary = f"Return the {word} value over the axes. NaN wins; ties share the gradient."
    extreme.__doc__ = _docstring(name, summary, _ANY_AXES, example)
    return extreme


max = _extreme("max", "greatest", "[9, 7]")
min = _extreme("min", "least", "[0, 2]")


def prod(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Return Π x over the axes. Its gradient never divides, so zeros are safe.

    Args:
        x: The input, of any shape.
        axis: An axis or a tuple of axes. None means all.
        keepdims: Whether each reduced axis stays, with length 1.

    Example:
        >>> pg.prod([[1.0, 2.0], [3.0, 4.0]], axis=1)
        Tensor([ 2., 12.])
    """
    axis = _hashable(axis)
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
        gradient = _times_the_others(g.flatten(), rows.astype(dtypes.FLOAT64))
    else:
        gradient = masked_product(g.flatten(), g._wrap(kernels.exclusive_product(rows._array, 0)))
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


def var(x: Tensor, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """Return Σ (x - mean)² / (n - ddof) over the axes.

    Args:
        x: The input, of any shape.
        axis: An axis or a tuple of axes. None means all.
        ddof: Subtracted from the count n. 1 gives the unbiased estimate from a sample.
        keepdims: Whether each reduced axis stays, with length 1.

    Example:
        >>> pg.var([1.0, 5.0])
        Tensor(4.)
        >>> pg.var([1.0, 5.0], ddof=1)
        Tensor(8.)
    """
    return _var_or_std(x, _hashable(axis), ddof, keepdims, False)


def std(x: Tensor, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """Return √var over the axes. Where that is 0, so is the gradient.

    Args:
        x: The input, of any shape.
        axis: An axis or a tuple of axes. None means all.
        ddof: Subtracted from the count n, as in `var`.
        keepdims: Whether each reduced axis stays, with length 1.

    Example:
        >>> pg.std([1.0, 5.0])
        Tensor(2.)
    """
    return _var_or_std(x, _hashable(axis), ddof, keepdims, True)


def _var_or_std(x: Tensor, axis: Axes, ddof: float, keepdims: bool, root: bool) -> Tensor:
    values = x._array
    if (dtype := values.layout.dtype).kind != "f":
        exact = _var_or_std(x.astype(dtypes.exact_float(dtype)), axis, ddof, keepdims, root)
        return exact.astype(dtypes.floating(dtype))
    divisor = builtins.max(_count(x.shape, axis) - float(ddof), 0)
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
    x: Tensor, ord: float | str | None = None, axis: Axes = None, *, keepdims: bool = False
) -> Tensor:
    """Return (Σ |x|^ord)^(1/ord) along one axis, as `numpy.linalg.norm`; its gradient at 0 is 0.

    With no `ord`, or "fro", it is √Σ x² over any axes. Other matrix norms are refused.

    Args:
        x: The input, of any shape.
        ord: Any number, or "fro". inf gives the greatest |x|, -inf the least, and 0 counts the
            elements that are not 0.
        axis: An axis or a tuple of axes. None means all.
        keepdims: Whether each reduced axis stays, with length 1.

    Raises:
        ValueError: If `ord` is a number and more than one axis is reduced.

    Example:
        >>> pg.norm([3.0, -4.0])
        Tensor(5.)
        >>> pg.norm([3.0, -4.0], 1)
        Tensor(7.)
    """
    dtype = dtypes.floating(x._array.layout.dtype)
    x, axis = x.astype(dtype), _hashable(axis)
    if ord not in (None, "fro") and (isinstance(ord, str) or len(normalize_axes(axis, x.ndim)) > 1):
        raise ValueError(
            f"ord={ord!r} over axes {normalize_axes(axis, x.ndim)} of {x.shape} is a matrix "
            "norm; give one axis, or flatten, for a vector norm"
        )
    if ord == 0:
        return sum(abs(x.sign()), axis, keepdims=keepdims)
    values, ord = x._array, 2 if ord is None or ord == "fro" else float(ord)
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
    extreme = min if ord < 0 else max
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


def logsumexp(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Return ln Σ eˣ over the axes, without overflow.

    Args:
        x: The input, of any shape.
        axis: An axis or a tuple of axes. None means all.
        keepdims: Whether each reduced axis stays, with length 1.

    Example:
        >>> round(pg.logsumexp([1000.0, 1000.0]).item(), 2)  # 1000 + ln 2
        1000.69
    """
    x = x.astype(dtypes.floating(x.dtype))
    top = (max if x.size else sum)(x._wrap(x._array), axis, keepdims=True)  # 0 if empty
    shift = where(top.isfinite(), top, 0)
    total = sum((x - shift).exp(), axis, keepdims=keepdims)
    return total.log() + shift.reshape(total.shape)


def cumsum(x: Tensor, axis: int | None = None) -> Tensor:
    """Return out[i] = x[0] + ... + x[i] along an axis, or along the flattened tensor.

    Args:
        x: The input, of any shape.
        axis: The axis to sum along. None flattens x first.

    Example:
        >>> pg.cumsum([1, 2, 3, 4])
        Tensor([ 1,  3,  6, 10])
    """
    x, axis = (x.flatten(), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
    return _running_sum(x, axis, False)


def _running_sum(x: Tensor, axis: int, reverse: bool) -> Tensor:
    return x._apply(
        _cumsum_backward, kernels.cumsum(x._array, axis, reverse), (x,), (), (axis, reverse)
    )


@gradient_of("cumsum")
def _cumsum_backward(g: Tensor, needs: Needs, axis: int, reverse: bool) -> Gradients:
    return [_running_sum(g, axis, not reverse)]


def _place_of(name: str, word: str, example: str) -> Callable[..., Tensor]:
    def function(x: Tensor, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        axis = axis if axis is None else operator.index(axis)
        return x._wrap(find_extreme(name, x._array, axis, keepdims))

    function.__name__ = function.__qualname__ = f"arg{name}"
    summary = f"Return the index of the first {word} value."
    function.__doc__ = _docstring(f"arg{name}", summary, _ONE_AXIS, example)
    return function


def _truth(name: str, summary: str, example: str) -> Callable[..., Tensor]:
    def function(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return x._wrap(reduce(name, x._array, _hashable(axis), keepdims))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = _docstring(name, summary, _ANY_AXES, example)
    return function


argmax = _place_of("max", "greatest", "[2, 1]")
argmin = _place_of("min", "least", "[1, 0]")
any = _truth("any", "Return whether some value over the axes is not 0.", "[ True,  True]")
all = _truth("all", "Return whether no value over the axes is 0.", "[False,  True]")
