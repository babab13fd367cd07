"""Products and distances that are written with `@`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ..kernels import dtypes
from ..kernels.dtypes import FLOAT64, TensorLike
from .elementwise import where
from .linalg import matmul
from .reductions import vector_norm
from .table import Binary

if TYPE_CHECKING:
    from ..tensor import Tensor

#: Up to this many coordinate differences, `cdist` makes them all.
MAX_DIFFERENCES = 1 << 15


def _product_of(name: str, left: str, right: str) -> Binary:
    """Return `@` for operands that have just these axes."""

    def product(a: Tensor, b: object) -> Tensor:
        other = b if b.__class__ is a.__class__ else a._operand(b)
        x, y = a._array.layout.shape, other._array.layout.shape
        if (len(x), len(y)) != ranks or x[:-2] != y[:-2]:
            raise ValueError(f"{name} needs shapes {left} and {right}, not {x} and {y}; use @")
        return matmul(a, other)

    ranks = tuple(len(shape.strip("(,)").split(",")) for shape in (left, right))
    product.__name__ = product.__qualname__ = name
    product.__doc__ = f"Another name for `matmul`, of shapes {left} and {right} alone."
    return product


mm = _product_of("mm", "(n, k)", "(k, m)")
mv = _product_of("mv", "(n, k)", "(k,)")
bmm = _product_of("bmm", "(b, n, k)", "(b, k, m)")


def dot(a: Tensor, b: object) -> Tensor:
    """Return Σₖ a[..., k] b[k] for a vector b, and Σₖ a[..., k] b[..., k, :] for any other.

    With a number, it is the elementwise product.

    Args:
        a: The left factor.
        b: The right factor. Its other axes follow those of `a` in the result.

    Example:
        >>> pg.dot([1.0, 2.0], [10.0, 100.0])
        Tensor(210.)
    """
    b = a._operand(b)
    if not (a.ndim and b.ndim):
        return a * b
    if b.ndim <= 2:
        return matmul(a, b)
    others = (*b.shape[:-2], b.shape[-1])
    out = matmul(a, b.moveaxis(-2, 0).reshape(b.shape[-2], math.prod(others)))
    return out.reshape(*a.shape[:-1], *others)


def addmm(x: Tensor, a: TensorLike, b: TensorLike, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return beta x + alpha (a @ b).

    Args:
        x: Values that broadcast to the shape of the product. If beta is 0, they are not read.
        a: The left factor.
        b: The right factor.
        beta: The factor for x.
        alpha: The factor for the product.

    Example:
        >>> pg.addmm([100.0], [[1.0, 2.0]], [[3.0], [4.0]])
        Tensor([[111.]])
    """
    product = matmul(x._operand(a), b)
    if beta != 1:
        x = x * beta if beta else where(x._operand(False), x, 0)  # which drops a NaN too
    return x + (product if alpha == 1 else product * alpha)


def cdist(x1: Tensor, x2: TensorLike, p: float = 2.0, compute_mode: str = "") -> Tensor:
    """Return out[..., i, j] = the p-norm of x1[..., i, :] - x2[..., j, :].

    Where a distance is 0, so is its gradient. Many Euclidean distances are found by a product in
    float64, which takes any below 10⁻⁷ of the points' spread for 0.

    Args:
        x1: Points, of shape (..., n, width).
        x2: Points, of shape (..., m, width). The leading axes broadcast with those of x1.
        p: The order of the norm, from 0 to inf.
        compute_mode: "donot_use_mm_for_euclid_dist" makes every difference, which takes `width`
            times the memory and tells close points apart.

    Example:
        >>> pg.cdist([[0.0, 0.0]], [[3.0, 4.0], [0.0, 1.0]])
        Tensor([[5., 1.]])
    """
    x2 = x1._operand(x2)
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1] or not p >= 0:
        raise ValueError(
            f"cdist needs shapes (..., n, width) and (..., m, width) and p >= 0, not {x1.shape}, "
            f"{x2.shape} and {p}"
        )
    is_small = x1.size * x2.shape[-2] <= MAX_DIFFERENCES or x1.shape[-1] < 4
    if p != 2 or is_small or compute_mode == "donot_use_mm_for_euclid_dist":
        differences = x1[..., :, None, :] - x2[..., None, :, :]
        return vector_norm(differences, p if differences.size else 1, -1, False)
    dtype = dtypes.floating(dtypes.promote(x1.dtype, x2.dtype))
    a, b = x1._cast(FLOAT64), x2._cast(FLOAT64)
    center = where(a.isfinite(), a._wrap(a._array), 0).mean(-2, keepdims=True)
    a, b = a - center, b - center  # so that an offset costs no precision
    lengths = a.square().sum(-1, keepdims=True) + b.square().sum(-1)[..., None, :]
    squares = lengths + (a * -2) @ b.mT
    is_zero = squares < lengths * 1e-14
    return where(is_zero, 0, squares.sqrt())._cast(dtype)
