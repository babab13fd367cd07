"""More of NumPy's functions, each written with a few tensor ops. They load on first use."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from .creation import zeros
from .functions import concatenate, stack, where
from .kernels import dtypes
from .kernels.dtypes import TensorLike
from .kernels.layout import Axes, integers, normalize_axes, normalize_axis
from .kernels.precision import full_precision
from .nn.functional import conv1d
from .ops.arrange import along
from .ops.keywords import either
from .tensor import Tensor, as_tensor

__all__ = [
    "append",
    "atleast_1d",
    "atleast_2d",
    "average",
    "column_stack",
    "convolve",
    "cov",
    "cross",
    "diff",
    "hstack",
    "inner",
    "interp",
    "kron",
    "polyval",
    "tensordot",
    "trapezoid",
    "vstack",
]

_operands = Tensor._operands


def _at_least(ndim: int, tensors: Iterable[TensorLike]) -> list[Tensor]:
    if not (items := list(tensors)):
        raise ValueError("at least one tensor is needed")
    return [x if x.ndim >= ndim else x[(None,) * (ndim - x.ndim)] for x in _operands(*items)]


def atleast_1d(*tensors: TensorLike) -> Any:
    """Return a tensor with a leading axis added if it has none, or a tuple of several such.

    Args:
        *tensors: Tensors, arrays, lists or numbers.

    Example:
        >>> pg.atleast_1d(3.0)
        Tensor([3.])
    """
    results = [_at_least(1, [x])[0] for x in tensors]
    return results[0] if len(results) == 1 else tuple(results)


def atleast_2d(*tensors: TensorLike) -> Any:
    """Return a tensor with leading axes added until it has two, or a tuple of several such.

    Args:
        *tensors: Tensors, arrays, lists or numbers.

    Example:
        >>> pg.atleast_2d([1, 2])
        Tensor([[1, 2]])
    """
    results = [_at_least(2, [x])[0] for x in tensors]
    return results[0] if len(results) == 1 else tuple(results)


def hstack(tensors: Iterable[TensorLike]) -> Tensor:
    """Join numbers and vectors end to end, and other tensors along axis 1.

    Args:
        tensors: One or more tensors.

    Example:
        >>> pg.hstack([[1, 2], 3])
        Tensor([1, 2, 3])
    """
    items = _at_least(1, tensors)
    return concatenate(items, axis=0 if items[0].ndim == 1 else 1)


def vstack(tensors: Iterable[TensorLike]) -> Tensor:
    """Join tensors along axis 0, with each vector as one row.

    Args:
        tensors: One or more tensors.

    Example:
        >>> pg.vstack([[1, 2], [3, 4]])
        Tensor([[1, 2],
                [3, 4]])
    """
    return concatenate(_at_least(2, tensors))


def column_stack(tensors: Iterable[TensorLike]) -> Tensor:
    """Join tensors along axis 1, with each vector as one column.

    Args:
        tensors: One or more tensors.

    Example:
        >>> pg.column_stack([[1, 2], [3, 4]])
        Tensor([[1, 3],
                [2, 4]])
    """
    return concatenate([x[:, None] if x.ndim == 1 else x for x in _at_least(1, tensors)], axis=1)


def append(x: TensorLike, values: TensorLike, axis: int | None = None) -> Tensor:
    """Return x followed by the values.

    Args:
        x: The input, of any shape.
        values: What to add at its end.
        axis: The axis to join along. None flattens both first.

    Example:
        >>> pg.append([1, 2], 3)
        Tensor([1, 2, 3])
    """
    return concatenate([x, values], axis=axis)


def diff(
    x: TensorLike,
    n: int = 1,
    axis: int = -1,
    prepend: TensorLike | None = None,
    append: TensorLike | None = None,
    *,
    dim: int | None = None,
) -> Tensor:
    """Return out[i] = x[i + 1] - x[i] along an axis, taken n times over.

    Args:
        x: The input, with at least one axis.
        n: How many times to take the differences.
        axis: The axis to take them along.
        prepend: A number or a tensor to put before x first.
        append: One to put after it.
        dim: PyTorch's name for `axis`.

    Example:
        >>> pg.diff([1, 4, 9])
        Tensor([3, 5])
    """
    out = as_tensor(x)
    axis = normalize_axis(axis if dim is None else either(axis, dim, -1), out.ndim)
    if n < 0:
        raise ValueError(f"n cannot be {n}")
    parts = [out._operand(part) for part in (prepend, out, append) if part is not None]
    if n and len(parts) > 1:
        one_slice = (*out.shape[:axis], 1, *out.shape[axis + 1 :])
        out = concatenate([y if y.ndim else y.broadcast_to(one_slice) for y in parts], axis=axis)
    for _ in range(n):
        later, earlier = out[along(axis, slice(1, None))], out[along(axis, slice(-1))]
        out = later != earlier if out.dtype.kind == "b" else later - earlier
    return out


def tensordot(
    a: TensorLike,
    b: TensorLike,
    axes: int | Sequence[int | Sequence[int]] = 2,
    *,
    dims: int | Sequence[Sequence[int]] | None = None,
) -> Tensor:
    """Return the sum of products over pairs of axes. The others stay, those of `a` first.

    Args:
        a: The left factor.
        b: The right factor.
        axes: A count n, for the last n axes of `a` and the first n of `b`; or the axes of each.
        dims: PyTorch's name for `axes`.

    Example:
        >>> pg.tensordot([[1, 2], [3, 4]], [[1, 0], [0, 10]])
        Tensor(41)
    """
    a, b = _operands(a, b)
    pairs = axes if dims is None else either(axes, dims, 2, "axes, dims")
    left, right = pairs if isinstance(pairs, Sequence) else (range(-pairs, 0), range(pairs))
    left, right = integers([left]), integers([right])
    a, b = a.moveaxis(left, range(-len(left), 0)), b.moveaxis(right, range(len(right)))
    rows, summed = a.shape[: a.ndim - len(left)], a.shape[a.ndim - len(left) :]
    if summed != b.shape[: len(right)]:
        raise ValueError(f"cannot sum over lengths {summed} and {b.shape[: len(right)]} together")
    depth, columns = math.prod(summed), b.shape[len(right) :]
    product = a.reshape(math.prod(rows), depth) @ b.reshape(depth, math.prod(columns))
    return product.reshape(rows + columns)


def inner(a: TensorLike, b: TensorLike) -> Tensor:
    """Return the sum of products over the last axis of each, or with a number, the product.

    Args:
        a: The left factor.
        b: The right factor. Its other axes follow those of `a` in the result.

    Example:
        >>> pg.inner([1, 2], [10, 100])
        Tensor(210)
    """
    a, b = _operands(a, b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def kron(a: TensorLike, b: TensorLike) -> Tensor:
    """Return the Kronecker product: a block a[i, j] · b for each element of `a`.

    Args:
        a: The factor that has an element for each block.
        b: The factor that has the shape of a block.

    Example:
        >>> pg.kron([1, 10], [2, 3])
        Tensor([ 2,  3, 20, 30])
    """
    a, b = _operands(a, b)
    a, b = _at_least(max(a.ndim, b.ndim), [a, b])
    blocks = a.expand_dims(range(1, 2 * a.ndim, 2)) * b.expand_dims(range(0, 2 * b.ndim, 2))
    return blocks.reshape([m * n for m, n in zip(a.shape, b.shape)])


def cross(
    a: TensorLike, b: TensorLike, dim: int | None = None, *, axis: int | None = None
) -> Tensor:
    """Return the cross product a × b of vectors of length 3. The other axes broadcast.

    Args:
        a: The left factor.
        b: The right factor.
        dim: The axis of the vectors. It must be given if an axis before the last has length 3, as
            NumPy takes the last axis and PyTorch the first such.
        axis: NumPy's name for `dim`.

    Example:
        >>> pg.cross([1, 0, 0], [0, 1, 0])
        Tensor([0, 0, 1])
    """
    a, b = _operands(a, b)
    axis = dim if axis is None else either(dim, axis)
    if axis is None and 3 in a.shape[:-1] and a.shape[-1] == 3:
        raise ValueError(f"either axis of length 3 in {a.shape} could hold the vectors; give axis=")
    if axis is None:
        axis = a.shape.index(3) if 3 in a.shape[:-1] else -1
    (a0, a1, a2), (b0, b1, b2) = (_three(x, axis) for x in (a, b))
    return stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], axis=axis)


def _three(x: Tensor, axis: int) -> tuple[Tensor, ...]:
    if x.size(axis) != 3:
        raise ValueError(f"cross needs vectors of length 3, not axis {axis} of shape {x.shape}")
    return x.unbind(axis)


def average(
    x: TensorLike, axis: Axes = None, weights: TensorLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """Return Σ w x / Σ w over the axes.

    Args:
        x: The input, of any shape.
        axis: An axis or a tuple of axes. None means all.
        weights: In the shape of x, or of those axes. None weights all alike.
        keepdims: Whether each reduced axis stays, with length 1.

    Example:
        >>> pg.average([1.0, 5.0], weights=[3, 1])
        Tensor(2.)
    """
    if weights is None:
        return as_tensor(x).mean(axis, keepdims)
    x, w = _operands(x, weights)
    if w.shape != x.shape:
        axes = normalize_axes(axis, x.ndim)
        if w.shape != tuple(x.shape[i] for i in axes):
            raise ValueError(f"weights of shape {w.shape} do not fit axes {axes} of {x.shape}")
        w = _at_least(x.ndim, [w])[0].moveaxis(range(-len(axes), 0), axes)
    return (x * w).sum(axis, keepdims) / w.sum(axis, keepdims)


@full_precision
def cov(
    x: TensorLike,
    y: TensorLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: float | None = None,
    fweights: TensorLike | None = None,
    aweights: TensorLike | None = None,
    *,
    correction: float | None = None,
) -> Tensor:
    """Return out[i, j] = Σ (xᵢ - mean xᵢ)(xⱼ - mean xⱼ) / (n - ddof). One variable gives a number.

    Args:
        x: A row of n observations for each variable.
        y: More variables.
        rowvar: If False, each column is a variable.
        bias: Whether `ddof` is 0 by default, and not 1.
        ddof: Subtracted from the count n.
        fweights: How many times each observation was made.
        aweights: How much each observation counts.
        correction: PyTorch's name for `ddof`.

    Example:
        >>> pg.cov([[0.0, 2.0], [4.0, 0.0]])
        Tensor([[ 2., -4.],
                [-4.,  8.]])
    """
    given = _operands(x, *[y] * (y is not None))
    rows = vstack([each if rowvar else each.T for each in given])
    if rows.ndim > 2:
        raise ValueError(f"cov needs a vector or a matrix, not shape {rows.shape}")
    ddof = ddof if correction is None else either(ddof, correction, None, "ddof, correction")
    ddof = int(not bias) if ddof is None else ddof
    ones = rows.new_ones(rows.shape[1], dtype=dtypes.floating(rows.dtype))
    counts, importance = (ones if w is None else ones * w for w in (fweights, aweights))
    weights = counts * importance
    deviations = rows - average(rows, 1, weights, keepdims=True)
    divisor = weights.sum() - ddof * average(importance, 0, weights)
    return ((deviations * weights) @ deviations.T / divisor.clip(0)).squeeze()


def polyval(p: TensorLike, x: TensorLike) -> Tensor:
    """Return p[0] xⁿ + p[1] xⁿ⁻¹ + ... + p[n], elementwise.

    Args:
        p: The coefficients, highest power first.
        x: The points, of any shape.

    Example:
        >>> pg.polyval([2, 0, 1], [1, 10])
        Tensor([  3, 201])
    """
    p, x = _operands(p, x)
    out = zeros(x.shape, dtype=dtypes.promote(p.dtype, x.dtype))
    for coefficient in p:
        out = coefficient.addcmul(out, x) if out.dtype.kind == "f" else out * x + coefficient
    return out


def interp(
    x: TensorLike,
    xp: TensorLike,
    fp: TensorLike,
    left: TensorLike | None = None,
    right: TensorLike | None = None,
) -> Tensor:
    """Return the values at x of the straight lines that join the points (xp, fp).

    Args:
        x: Where to evaluate, of any shape.
        xp: Increasing positions, of shape (n,).
        fp: The value at each, of shape (n,).
        left: The value before xp[0]. None means fp[0].
        right: The value after xp[-1]. None means fp[-1].

    Example:
        >>> pg.interp([0.5, 9.0], [0.0, 1.0], [10.0, 20.0])
        Tensor([15., 20.])
    """
    x, xp, fp = _operands(x, xp, fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"xp and fp must be vectors of one length, not {xp.shape} and {fp.shape}")
    high = xp.searchsorted(x, "right").clip(min(1, len(xp) - 1), len(xp) - 1)
    low = (high - 1).clip(0)
    start, width = xp[low], xp[high] - xp[low]
    fraction = where(width == 0, 1, (x - start) / width)
    before, after = fp[low], fp[high]
    out = before.lerp(after, fraction)
    # At one of the points, a neighbour that is NaN or infinite does not count.
    out = where(out.isnan() & (fraction == fraction.round()), where(fraction, after, before), out)
    out = where(x < xp[0], fp[0] if left is None else left, out)
    return where(x > xp[-1], fp[-1] if right is None else right, out)


def convolve(a: TensorLike, v: TensorLike, mode: str = "full") -> Tensor:
    """Return out[i] = Σⱼ a[j] v[i - j], for two vectors of lengths n ≥ m in either order.

    Args:
        a: A vector.
        v: Another.
        mode: "full" gives all n + m - 1 values, "same" the middle n, and "valid" the n - m + 1 at
            which the two overlap wholly.

    Example:
        >>> pg.convolve([1, 2, 3], [1, 10])
        Tensor([ 1, 12, 23, 30])
    """
    long, short = sorted(_at_least(1, [a, v]), key=len, reverse=True)
    m = len(short)
    margins = {"full": (m - 1, m - 1), "same": (m // 2, (m - 1) // 2), "valid": (0, 0)}
    if long.ndim > 1 or short.ndim > 1 or not m or mode not in margins:
        raise ValueError(
            f"convolve needs two vectors that are not empty, and a mode from {list(margins)}; got "
            f"shapes {long.shape} and {short.shape}, and {mode!r}"
        )
    dtype = dtypes.promote(long.dtype, short.dtype)
    signal, weight = long.pad(margins[mode]), short[::-1]
    if dtype.kind != "f":
        return signal.unfold(0, m, 1) @ weight
    return conv1d(signal._cast(dtype)[None, None], weight._cast(dtype)[None, None])[0, 0]


def trapezoid(
    y: TensorLike,
    x: TensorLike | None = None,
    dx: TensorLike = 1.0,
    axis: int = -1,
    *,
    dim: int | None = None,
) -> Tensor:
    """Return Σ (x[i + 1] - x[i]) (y[i] + y[i + 1]) / 2 along an axis: the area under y.

    Args:
        y: The values, with at least one axis.
        x: Their positions: a vector, or a tensor that broadcasts with y. None spaces them evenly.
        dx: That even spacing.
        axis: The axis to integrate along.
        dim: PyTorch's name for `axis`.

    Example:
        >>> pg.trapezoid([0.0, 2.0, 2.0], [0.0, 1.0, 3.0])
        Tensor(5.)
    """
    axis = axis if dim is None else either(axis, dim, -1)
    y, widths = _operands(y, dx if x is None else x)
    if widths.ndim > (0 if x is None else 1):  # a vector of positions lies along the axis
        widths = _at_least(y.ndim, [widths])[0].moveaxis(axis, -1)
    y = y.moveaxis(axis, -1)
    return ((y[..., 1:] + y[..., :-1]) * (widths if x is None else diff(widths))).sum(-1) / 2
