"""Linear systems and determinants: all that comes from a Cholesky or an LU factorization."""

from functools import partial
from typing import NamedTuple

from ..graph import Gradients, Needs, gradient_of
from ..kernels import linalg as kernels
from ..kernels.dtypes import TensorLike
from ..kernels.linalg import LOWER, UNIT, check_pivots, compute
from ..kernels.precision import full_precision
from ..ops.elementwise import where
from ..ops.keywords import either
from ..ops.table import masked_product
from ..tensor import Tensor
from .matrices import by_columns, float_stack, identity, mirror_lower, outer, same_batch, system


class SlogdetResult(NamedTuple):
    """A determinant, as sign · exp(logabsdet)."""

    sign: Tensor
    logabsdet: Tensor


def cholesky(a: TensorLike, *, upper: bool = False) -> Tensor:
    """Return the lower triangular L for which a = L Lᵀ.

    It reads only the lower triangle of a. Its gradient is symmetric, as in PyTorch, which is right
    whenever a is a symmetric function of the parameters.

    Args:
        a: Symmetric positive definite matrices, of shape (..., n, n).
        upper: Whether to read the upper triangle, and return Lᵀ.

    Raises:
        LinAlgError: If a matrix is not positive definite.

    Example:
        >>> pg.linalg.cholesky([[4.0, 2.0], [2.0, 10.0]])
        Tensor([[2., 0.],
                [1., 3.]])
    """
    a = float_stack("cholesky", a)
    if upper:
        return cholesky(a.mT).mT
    out = compute("cholesky", a._array)
    check_pivots(out, "not positive definite")
    return a._apply(_cholesky_backward, out, (a,), (out,))


@gradient_of("cholesky")
@full_precision
def _cholesky_backward(g: Tensor, needs: Needs, lower: Tensor) -> Gradients:
    """The gradient is L⁻ᵀ S L⁻¹ / 2, where the symmetric S has the lower triangle of Lᵀ g."""
    upper = lower.mT
    half = mirror_lower(upper @ (g.tril() / 2))
    return [substitute(upper, substitute(upper, half).mT)]


def substitute(a: Tensor, b: Tensor, flags: int = 0) -> Tensor:
    """Return a⁻¹ b for a triangular a, with no checks. It is upper unless the flags have LOWER."""
    a, b = same_batch(a, b)
    out = compute("solve_triangular", a._array, b._array, flags)
    return a._apply(_substitute_backward, out, (a, b), (a, out if a._node else None), (flags,))


@gradient_of("solve_triangular")
def _substitute_backward(g: Tensor, needs: Needs, a: Tensor, x: Tensor, flags: int) -> Gradients:
    d_b = substitute(a.mT, g, flags ^ LOWER)
    if not needs[0]:
        return [None, d_b]
    d_a, skipped = outer(-d_b, x), int(bool(flags & UNIT))
    return [d_a.tril(-skipped) if flags & LOWER else d_a.triu(skipped), d_b]


def solve_triangular(
    a: TensorLike,
    b: TensorLike,
    trans: int | str = 0,
    lower: bool | None = None,
    unit_diagonal: bool = False,
    *,
    upper: bool | None = None,
    left: bool = True,
    unitriangular: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """Return the x for which a x = b, reading only one triangle of a.

    Args:
        a: Triangular matrices, of shape (..., n, n).
        b: Matrices of shape (..., n, k), or one vector of shape (n,). Leading axes broadcast.
        trans: 1 or "T" solves aᵀ x = b, as in SciPy.
        lower: Whether to read the lower triangle. As in SciPy, the default is the upper one.
        unit_diagonal: Whether to take the diagonal as all 1, without reading it.
        upper: PyTorch's keyword, the opposite of `lower`.
        left: False solves x a = b, for b of shape (..., k, n).
        unitriangular: PyTorch's name for `unit_diagonal`.
        overwrite_b: Has no effect, as b is never changed.
        check_finite: Has no effect, as NaN in gives NaN out.

    Raises:
        LinAlgError: If a diagonal has a 0.

    Example:
        >>> pg.linalg.solve_triangular([[2.0, 0.0], [1.0, 3.0]], [4.0, 11.0], lower=True)
        Tensor([2., 3.])
    """
    a, b = system("solve_triangular", a, b)
    if upper is not None:
        lower = not either(lower, upper, None, "lower, upper")
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f'trans is 0 or "N" for a, or 1 or "T" for its transpose, not {trans!r}')
    flags = (LOWER if lower else 0) | (UNIT if unit_diagonal or unitriangular else 0)
    if not flags & UNIT:
        check_pivots(a._array, "singular: its diagonal has a 0")
    if (trans in (0, "N")) != bool(left):
        a, flags = a.mT, flags ^ LOWER
    solver = partial(substitute, a, flags=flags)
    if left or b.ndim < 2:
        return by_columns(solver, a, b, b.ndim == 1)
    return by_columns(solver, a, b.mT, False).mT


def cholesky_solve(b: TensorLike, factor: TensorLike, upper: bool = False) -> Tensor:
    """Return the x for which L Lᵀ x = b, given the Cholesky factor L.

    Args:
        b: Matrices of shape (..., n, k), or one vector of shape (n,). Leading axes broadcast.
        factor: What `cholesky` returned, of shape (..., n, n).
        upper: Whether that is Lᵀ.

    Example:
        >>> pg.cholesky_solve([8.0, 22.0], pg.linalg.cholesky([[4.0, 2.0], [2.0, 10.0]]))
        Tensor([1., 2.])
    """
    factor, b = system("cholesky_solve", factor, b)
    check_pivots(factor._array, "singular: its diagonal has a 0")
    lower = factor.mT if upper else factor
    return by_columns(
        lambda b: substitute(lower.mT, substitute(lower, b, LOWER)), lower, b, b.ndim == 1
    )


def _lu(a: Tensor, must_be_regular: bool = False) -> Tensor:
    """Return a's LU factors, outside the graph. The rules reuse them, and differentiate a."""
    factors = compute("lu", a._array)
    if must_be_regular:
        check_pivots(factors, "singular")
    return a._wrap(factors)


def _solve(a: Tensor, factors: Tensor, b: Tensor, transposed: bool = False) -> Tensor:
    factors, b = same_batch(factors, b)
    out = compute("lu_solve", factors._array, b._array, transposed)
    saved = (a, factors, out if a._node else None)
    return a._apply(_solve_backward, out, (a, b), saved, (transposed,))


@gradient_of("solve")
def _solve_backward(
    g: Tensor, needs: Needs, a: Tensor, factors: Tensor, x: Tensor, transposed: bool
) -> Gradients:
    """For x = a⁻¹ b, the gradient of b is a⁻ᵀ g, and that of a is minus it times xᵀ."""
    d_b = _solve(a, factors, g, not transposed)
    if not needs[0]:
        return [None, d_b]
    return [outer(x, -d_b) if transposed else outer(-d_b, x), d_b]


def solve(a: TensorLike, b: TensorLike, *, left: bool = True) -> Tensor:
    """Return the x for which a x = b. It is quicker and more accurate than `inv(a) @ b`.

    Args:
        a: Matrices, of shape (..., n, n).
        b: Matrices of shape (..., n, k), whose leading axes broadcast with a's; or one vector of
            shape (n,); or as in PyTorch, a vector for each matrix, of shape `a.shape[:-1]`.
        left: False solves x a = b, for b of shape (..., k, n).

    Raises:
        LinAlgError: If a matrix is singular. If rounding hides that, the values are huge.
        ValueError: If b could be either matrices or vectors.

    Example:
        >>> pg.linalg.solve([[2.0, 1.0], [1.0, 3.0]], [4.0, 7.0])
        Tensor([1., 2.])
    """
    a, b = system("solve", a, b)
    if b.ndim < 2:
        return solve_as(a if left else a.mT, b, b.ndim == 1)
    if not left:
        return solve_as(a.mT, b.mT, False).mT
    vectors = b.shape == a.shape[:-1]
    if vectors and b.shape[-2] == b.shape[-1]:
        raise ValueError(
            f"with a of shape {a.shape}, NumPy reads b of shape {b.shape} as matrices and PyTorch "
            "as vectors; write solve(a, b[None]) for matrices, or solve(a, b[..., None])[..., 0] "
            "for vectors"
        )
    return solve_as(a, b, vectors)


def solve_as(a: Tensor, b: Tensor, vectors: bool) -> Tensor:
    """Return `solve`, once it is known whether b holds vectors or matrices."""
    return by_columns(lambda b: _solve(a, _lu(a, True), b), a, b, vectors)


def inv(a: TensorLike) -> Tensor:
    """Return the inverse, a⁻¹.

    Args:
        a: Matrices, of shape (..., n, n).

    Raises:
        LinAlgError: If a matrix is singular. If rounding hides that, the values are huge.

    Example:
        >>> pg.linalg.inv([[2.0, 1.0], [1.0, 1.0]])
        Tensor([[ 1., -1.],
                [-1.,  2.]])
    """
    a = float_stack("inv", a)
    # A transposed solve can skip the identity's zeros, as it swaps the rows last.
    factors, ones = same_batch(_lu(a.mT, True), identity(a.shape[-1], a.dtype))
    out = compute("lu_solve", factors._array, ones._array, True)
    return a._apply(_inv_backward, out, (a,), (out,))


@gradient_of("inv")
@full_precision
def _inv_backward(g: Tensor, needs: Needs, out: Tensor) -> Gradients:
    return [out.mT @ -g @ out.mT]


def det(a: TensorLike) -> Tensor:
    """Return the determinant. Its derivatives are right at a singular matrix too.

    For a large matrix use `slogdet`: this overflows, and its second derivative takes n⁴ steps.

    Args:
        a: Matrices, of shape (..., n, n). The result has shape (...).

    Example:
        >>> pg.linalg.det([[2.0, 1.0], [1.0, 3.0]])
        Tensor(5.)
    """
    a = float_stack("det", a)
    factors = _lu(a)
    out = compute("determinant", factors._array, option=kernels.VALUE)
    return a._apply(_det_backward, out, (a,), (a, factors))


@gradient_of("det")
def _det_backward(g: Tensor, needs: Needs, a: Tensor, factors: Tensor) -> Gradients:
    return [masked_product(g[..., None, None], _cofactors(a, factors))]


def _cofactors(a: Tensor, factors: Tensor) -> Tensor:
    return a._apply(_cofactors_backward, compute("cofactors", factors._array), (a,), (a,))


@gradient_of("cofactors")
def _cofactors_backward(g: Tensor, needs: Needs, a: Tensor) -> Gradients:
    """Σ g · cofactors is the sum of n determinants, each of a with one row taken from g."""
    is_from_g = identity(a.shape[-1])[..., None]
    mixed = where(is_from_g, g[..., None, :, :], a[..., None, :, :])
    return [where(is_from_g, 0, _cofactors(mixed, _lu(mixed))).sum(-3)]


def slogdet(a: TensorLike) -> SlogdetResult:
    """Return the determinant as (sign, logabsdet), which does not overflow.

    A singular matrix gives (0, -inf), and a gradient that is not finite.

    Args:
        a: Matrices, of shape (..., n, n). Both results have shape (...).

    Example:
        >>> sign, logabsdet = pg.linalg.slogdet([[0.0, 2.0], [4.0, 0.0]])
        >>> sign.item(), round(logabsdet.item(), 4)
        (-1.0, 2.0794)
    """
    a = float_stack("slogdet", a)
    factors = _lu(a)
    sign = compute("determinant", factors._array, option=kernels.SIGN)
    log = compute("determinant", factors._array, option=kernels.LOG)
    saved = (a, factors, a._wrap(log).isfinite() if a._node else None)
    return SlogdetResult(a._wrap(sign), a._apply(_slogdet_backward, log, (a,), saved))


@gradient_of("slogdet")
def _slogdet_backward(
    g: Tensor, needs: Needs, a: Tensor, factors: Tensor, is_regular: Tensor
) -> Gradients:
    g = masked_product(g, is_regular._cast(g.dtype).reciprocal())  # infinite, unless it is 0
    transposed_inverse = _solve(a, factors, identity(a.shape[-1], a.dtype), True)
    return [masked_product(g[..., None, None], transposed_inverse)]


def logdet(a: TensorLike) -> Tensor:
    """Return ln det(a), without overflow. It is NaN where the determinant is negative.

    Args:
        a: Matrices, of shape (..., n, n). The result has shape (...).

    Example:
        >>> round(pg.logdet([[2.0, 0.0], [0.0, 4.0]]).item(), 4)
        2.0794
    """
    sign, log = slogdet(float_stack("logdet", a))
    return log + sign.log()
