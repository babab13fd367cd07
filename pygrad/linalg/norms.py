"""Norms of vectors and of matrices."""

import math
from collections.abc import Sequence

from numpy.typing import DTypeLike

from ..kernels import dtypes
from ..kernels.dtypes import TensorLike
from ..kernels.layout import Axes, normalize_axes
from ..kernels.reductions import reduced_shape
from ..ops import reductions
from ..ops.keywords import either
from ..tensor import Tensor, as_tensor
from .decompositions import svdvals


def vector_norm(
    x: TensorLike,
    ord: float = 2,
    axis: Axes | Sequence[int] = None,
    keepdims: bool = False,
    *,
    dim: Axes | Sequence[int] = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Return (Σ |x|^ord)^(1/ord) over the axes, as if they were one. Its gradient at 0 is 0.

    Args:
        x: The input, of any shape.
        ord: Any number. inf gives the greatest |x|, -inf the least, and 0 counts those not 0.
        axis: An axis or a tuple of axes. None means all.
        keepdims: Whether each reduced axis stays, with length 1.
        dim: PyTorch's name for `axis`.
        keepdim: PyTorch's name for `keepdims`.
        dtype: The dtype to cast x to first, or None.

    Example:
        >>> pg.linalg.vector_norm([[3.0, -4.0], [5.0, 12.0]], axis=1)
        Tensor([ 5., 13.])
    """
    if isinstance(ord, str):
        raise ValueError(f"ord={ord!r} is not a vector norm; give a number, or two axes to norm")
    return as_tensor(x, dtype).norm(ord, axis, keepdims, dim=dim, keepdim=keepdim)


def matrix_norm(
    x: TensorLike,
    ord: float | str = "fro",
    axis: Sequence[int] = (-2, -1),
    keepdims: bool = False,
    *,
    dim: Sequence[int] | None = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Return a norm of each matrix.

    Args:
        x: Matrices, of shape (..., m, n).
        ord: "fro" for √Σ x², "nuc" for the sum of the singular values, 2 for the greatest of them,
            1 for the greatest Σ |x| of a column, or inf for that of a row. -2, -1 and -inf give
            the least.
        axis: The axes of the rows and of the columns.
        keepdims: Whether those stay, with length 1.
        dim: PyTorch's name for `axis`.
        keepdim: PyTorch's name for `keepdims`.
        dtype: The dtype to cast x to first, or None.

    Example:
        >>> pg.linalg.matrix_norm([[3.0, 0.0], [0.0, -4.0]], "nuc")
        Tensor(7.)
    """
    x = as_tensor(x, dtype)
    axis = axis if dim is None else either(axis, dim, (-2, -1))
    if x.ndim < 2 or len(axes := normalize_axes(axis, x.ndim)) != 2:
        raise ValueError(f"a matrix norm needs two axes, not axes {axis} of shape {x.shape}")
    if ord in ("fro", "f"):
        return reductions.vector_norm(x, 2, axes, keepdims or keepdim)
    matrices = x._cast(dtypes.floating(x.dtype)).moveaxis(axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        sizes = svdvals(matrices)
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = abs(matrices).sum(-2 if ord in (1, -1) else -1)
    else:
        raise ValueError(f'a matrix norm\'s ord is "fro", "nuc", ±1, ±2 or ±inf, not {ord!r}')
    out = sizes.norm(1 if isinstance(ord, str) else math.copysign(math.inf, ord), -1)
    return out.reshape(reduced_shape(x.shape, axes, keepdims or keepdim))


def norm(
    x: TensorLike,
    ord: float | str | None = None,
    axis: Axes | Sequence[int] = None,
    keepdims: bool = False,
    *,
    dim: Axes | Sequence[int] = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Return `vector_norm` over one axis, or `matrix_norm` over two.

    Args:
        x: The input, of any shape.
        ord: Which norm, as for those functions. None means √Σ x², over any number of axes.
        axis: An axis or a pair of axes. None means all.
        keepdims: Whether each reduced axis stays, with length 1.
        dim: PyTorch's name for `axis`.
        keepdim: PyTorch's name for `keepdims`.
        dtype: The dtype to cast x to first, or None.

    Example:
        >>> pg.linalg.norm([3.0, -4.0]), pg.linalg.norm([[3.0, 0.0], [0.0, -4.0]], 2)
        (Tensor(5.), Tensor(4.))
    """
    x, keepdims = as_tensor(x, dtype), keepdims or keepdim
    axis = reductions.hashable(axis) if dim is None else reductions.axes_of_dim(axis, dim)
    if ord is None or len(axes := normalize_axes(axis, x.ndim)) < 2:
        return vector_norm(x, 2 if ord is None else ord, axis, keepdims)  # type: ignore[arg-type]
    return matrix_norm(x, ord, axes, keepdims)
