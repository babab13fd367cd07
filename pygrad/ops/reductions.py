"""Sums, extremes and statistics over axes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ..graph import Needs, gradient_of, mode
from ..kernels import dtypes
from ..kernels import reductions as kernels
from ..kernels.dispatch import Plan, planner, run
from ..kernels.dtypes import BOOL, INT64, DType, NDArray
from ..kernels.layout import (
    Axes,
    Layout,
    Shape,
    broadcast,
    dense,
    integers,
    inverse,
    one_axis,
    some_axes,
)
from ..kernels.lists import sum_of_squares
from ..kernels.reductions import reduce, reduced_shape
from .arrange import concatenate
from .elementwise import attains, only, root, where
from .losses import squared_error
from .rows import KERNELS, chain
from .shapes import COPY
from .windows import permute

if TYPE_CHECKING:
    from ..tensor import Tensor

_TINY = {dtype: float(np.finfo(dtype).tiny) for dtype in (dtypes.FLOAT32, dtypes.FLOAT64)}


def _hashable(axis: Any) -> Axes:
    return axis if axis is None or type(axis) is int else integers((axis,))


def _count(shape: Shape, axis: Axes) -> int:
    return math.prod(shape[i] for i in some_axes(axis, len(shape)))


def _spread(g: Tensor, shape: Shape, axis: Axes) -> Tensor:
    """Repeat a reduced tensor over the axes that were reduced."""
    if axis is not None and len(g._array.layout.shape) != len(shape):
        g = g.reshape(reduced_shape(shape, axis, True))
    return g._apply(COPY, g._array.view(broadcast(g._array.layout, shape)), (g,))


def sum(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Return Σ x over the axes, or over all of them."""
    axis = _hashable(axis)
    return x._apply(
        _sum, reduce("sum", x._array, axis, keepdims), (x,), (), (x._array.layout, axis)
    )


@gradient_of("sum")
def _sum(g: Tensor, needs: Needs, x: Layout, axis: Axes) -> list[Tensor]:
    return [_spread(g, x.shape, axis)]


def mean(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Return Σ x / n over the axes, or over all of them."""
    axis = _hashable(axis)
    out = reduce("mean", x._array, axis, keepdims)
    return x._apply(_mean, out, (x,), (), (x._array.layout, axis))


@gradient_of("mean")
def _mean(g: Tensor, needs: Needs, x: Layout, axis: Axes) -> list[Tensor]:
    return [_spread(g / (x.size // (g.size or 1)), x.shape, axis)]


def fitted_to(g: Tensor, layout: Layout) -> Tensor:
    """Undo broadcasting and promotion: sum a gradient down to a shape, and cast it to a dtype."""
    have = g._array.layout
    if have.shape != layout.shape:
        axes, keepdims = _broadcast_axes(have.shape, layout.shape)
        g = g._apply(_sum, reduce("sum", g._array, axes, keepdims), (g,), (), (have, axes))
        if keepdims and len(have.shape) != len(layout.shape):
            g = g.reshape(layout.shape)
    return g if have.dtype is layout.dtype else g.astype(layout.dtype)


@lru_cache(maxsize=1024)
def _broadcast_axes(wide: Shape, narrow: Shape) -> tuple[Shape, bool]:
    extra = len(wide) - len(narrow)
    stretched = [extra + i for i, n in enumerate(narrow) if n != wide[extra + i]]
    return (*range(extra), *stretched), bool(stretched)


def _extreme(name: str, word: str) -> Callable[..., Tensor]:
    @gradient_of(name)
    def rule(g: Tensor, needs: Needs, x: Tensor, out: Tensor, axis: Axes) -> list[Tensor]:
        best = attains(x, _spread(out, x.shape, axis))
        ties = sum(best, axis).reshape(g.shape)
        return [only(best, _spread(g / ties, x.shape, axis))]

    def extreme(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        axis = _hashable(axis)
        out = reduce(name, x._array, axis, keepdims)
        return x._apply(rule, out, (x,), (x, out), (axis,))

    extreme.__name__ = extreme.__qualname__ = name
    extreme.__doc__ = f"Return the {word} value over the axes. NaN wins; ties share the gradient."
    return extreme


max = _extreme("max", "greatest")
min = _extreme("min", "least")


def prod(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Return Π x over the axes. Its gradient never divides, so zeros are safe."""
    axis = _hashable(axis)
    return x._apply(_prod, reduce("prod", x._array, axis, keepdims), (x,), (x,), (axis,))


@gradient_of("prod")
def _prod(g: Tensor, needs: Needs, x: Tensor, axis: Axes) -> list[Tensor]:
    gone = some_axes(axis, x.ndim)
    if len(gone) == 1 and not mode.grad_enabled:
        others = g._wrap(kernels.other_factors(x._array, gone[0]))
        return [chain(_spread(g, x.shape, axis), others)]
    order = (*gone, *(i for i in range(x.ndim) if i not in gone))
    factors = permute(x, order)
    spread = _times_the_others(g.flatten(), factors.reshape(_count(x.shape, axis), g.size))
    return [permute(spread.reshape(factors.shape), inverse(order))]


def _times_the_others(g: Tensor, factors: Tensor) -> Tensor:
    """Return, for each row, g times all the other rows. It multiplies the rows in pairs."""
    half, odd = divmod(len(factors), 2)
    if not half:
        return g.broadcast_to(factors.shape)
    if odd:
        rest, last = factors[:-1], factors[-1]
        ends = [_times_the_others(chain(g, last), rest), chain(g, prod(rest, 0))[None]]
        return concatenate(ends)
    pairs = factors.reshape(2, half, g.size)
    return chain(_times_the_others(g, prod(pairs, 0)), pairs[::-1]).reshape(factors.shape)


def var(x: Tensor, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """Return Σ (x - mean)² / (n - ddof) over the axes."""
    squares = squared_error(x, mean(x, axis, keepdims=True))
    if not ddof:
        return mean(squares, axis, keepdims=keepdims)
    freedom = _count(x.shape, axis) - ddof
    return sum(squares, axis, keepdims=keepdims) / (freedom if freedom > 0 else 0)


def std(x: Tensor, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """Return √var over the axes. Where that is 0, so is the gradient."""
    return root(var(x, axis, ddof=ddof, keepdims=keepdims))


def norm(x: Tensor, ord: Any = None, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Return (Σ |x|^ord)^(1/ord) along one axis, as `numpy.linalg.norm`; its gradient at 0 is 0.

    With no `ord`, or "fro", it is √Σ x² over any axes. Other matrix norms are refused.
    """
    x = x.astype(dtype := dtypes.floating(x._array.layout.dtype))
    if ord not in (None, "fro") and (isinstance(ord, str) or len(some_axes(axis, x.ndim)) > 1):
        raise ValueError(
            f"ord={ord!r} over axes {some_axes(axis, x.ndim)} of {x.shape} is a matrix norm; give "
            "one axis, or flatten, for a vector norm"
        )
    if ord in (None, "fro", 2) and axis is None and not keepdims:
        return _length(x).astype(dtype)
    if ord in (None, "fro", 2):
        return root(sum(x.square(), axis, keepdims=keepdims))
    if ord in (math.inf, -math.inf):
        return (min if ord < 0 else max if x.size else sum)(abs(x), axis, keepdims=keepdims)
    total = sum(abs(x.sign()) if ord == 0 else abs(x) ** ord, axis, keepdims=keepdims)
    return total if ord in (0, 1) else where(total == 0, 0, total ** (1 / ord))


def _length(x: Tensor) -> Tensor:
    """Return √Σ x² as a float64, in one pass."""
    out = KERNELS["root"](sum_of_squares(x._array))
    return x._apply(_norm, out, (x,), (x, out))


@gradient_of("norm")
def _norm(g: Tensor, needs: Needs, x: Tensor, out: Tensor) -> list[Tensor]:
    """The slope is 0 at 0, and at a subnormal length, whose reciprocal would overflow."""
    scale = where(out < _TINY[x.dtype], 0, 1 / out)
    return [chain(chain(g, scale).astype(x.dtype), x)]


def logsumexp(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Return ln Σ eˣ over the axes, without overflow."""
    x = x.astype(dtypes.floating(x.dtype))
    top = max(x.detach(), axis, keepdims=True) if x.size else sum(x.detach(), axis, keepdims=True)
    shift = where(top.isfinite(), top, 0)
    total = sum((x - shift).exp(), axis, keepdims=keepdims)
    return total.log() + shift.reshape(total.shape)


def cumsum(x: Tensor, axis: int | None = None) -> Tensor:
    """Return out[i] = x[0] + ... + x[i] along an axis, or along the flattened tensor."""
    x, axis = (x.flatten(), 0) if axis is None else (x, one_axis(axis, x.ndim))
    return _running_sum(x, axis, False)


def _running_sum(x: Tensor, axis: int, reverse: bool) -> Tensor:
    return x._apply(_cumsum, kernels.cumsum(x._array, axis, reverse), (x,), (), (axis, reverse))


@gradient_of("cumsum")
def _cumsum(g: Tensor, needs: Needs, axis: int, reverse: bool) -> list[Tensor]:
    return [_running_sum(g, axis, not reverse)]


def _without_gradient(name: str, dtype: DType, doc: str) -> Callable[..., Tensor]:
    method = getattr(np.ndarray, name)

    @planner
    def plan(x: Layout, axis: Axes, keepdims: bool) -> Plan:
        def twin(out: NDArray, values: NDArray) -> None:
            method(values, axis, out=out, keepdims=keepdims)

        return Plan(name, dense(reduced_shape(x.shape, axis, keepdims), dtype), twin, pure=False)

    def function(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        axis = _hashable(axis) if dtype is BOOL or axis is None else operator.index(axis)  # type: ignore[arg-type]
        return x._wrap(run(plan(x._array.layout, axis, keepdims), x._array))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def argmax(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Return the place of the first greatest value."""
    if x.size and x.ndim and axis in (-1, x.ndim - 1):
        return x._wrap(kernels.argmax(x._array, keepdims))
    return _argmax(x, axis, keepdims=keepdims)


_argmax = _without_gradient("argmax", INT64, "")
argmin = _without_gradient("argmin", INT64, "Return the place of the first least value.")
any = _without_gradient("any", BOOL, "Return whether some value over the axes is not 0.")
all = _without_gradient("all", BOOL, "Return whether no value over the axes is 0.")
