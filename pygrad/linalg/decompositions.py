"""Eigenvalues, singular values and QR, which LAPACK computes, and least squares.

Each result of a decomposition has its own node, so one that is not used adds nothing to a gradient.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, overload

import numpy as np

from ..graph import Gradients, Needs, Op, gradient_of
from ..graph import mode as grad_mode
from ..kernels.dtypes import INT64, TensorLike
from ..kernels.elementwise import zeros
from ..kernels.layout import dense
from ..kernels.linalg import decompose
from ..kernels.precision import full_precision
from ..ops.arrange import concatenate
from ..ops.elementwise import where
from ..ops.keywords import either
from ..ops.table import masked_product
from ..ops.views import COPY
from ..tensor import Tensor
from .matrices import check_rows, constant, float_stack, identity, mirror_lower, outer, system
from .systems import substitute

#: A difference of so many rounding errors, relative to the matrix, counts as none.
TIE = 16


class EighResult(NamedTuple):
    """a = eigenvectors diag(eigenvalues) eigenvectorsᵀ."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class SVDResult(NamedTuple):
    """a = U diag(S) Vh."""

    U: Tensor
    S: Tensor
    Vh: Tensor


class QRResult(NamedTuple):
    """a = Q R."""

    Q: Tensor
    R: Tensor


class LstsqResult(NamedTuple):
    """What `lstsq` returns."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _decompose(op: Op, a: Tensor, option: str = "reduced") -> list[Tensor]:
    return _recorded(op, a, [a._wrap(x) for x in decompose(op.name, a._array, option)])


def _recorded(op: Op, a: Tensor, results: Sequence[Tensor]) -> list[Tensor]:
    """Put the results in the graph. A rule does so again, as saving nodes would make a cycle."""
    return [a._apply(op, x._array, (a,), (a, *results), (i,)) for i, x in enumerate(results)]


def _values(op: Op, a: Tensor, index: int) -> Tensor:
    """Return only the values. The vectors are computed if the gradient will need them."""
    if a._node is None or not grad_mode.grad_enabled:
        return a._apply(op, decompose(op.name, a._array, None)[0], (a,))
    return _decompose(op, a)[index]


def _tolerance(x: Tensor, axis: int = -1) -> Tensor:
    """Return how near to each other, or to 0, these values can come by rounding alone."""
    return constant(x).norm(math.inf, axis, True) * (TIE * float(np.finfo(x.dtype).eps))


def _over(x: Tensor, divisor: Tensor, tolerance: Tensor, g: Tensor) -> Tensor:
    """Return x / divisor, but NaN where the divisor is only rounding error.

    There it gives 0 for a vector that was not used, whose column of the gradient g is 0. If the
    divisor is exactly 0, g may instead have vanished with it, so that is always NaN.
    """
    is_tiny, is_used = abs(divisor) <= tolerance, (g != 0).any(-2, True)
    quotient = masked_product(x, where(is_tiny, math.nan, divisor).reciprocal())
    return quotient * where((divisor == 0) | (is_tiny & is_used), math.nan, x._operand(1))


def _over_gaps(x: Tensor, values: Tensor, g: Tensor) -> Tensor:
    """Return x[i, j] / (values[j] - values[i]), with 0 on the diagonal."""
    gaps = values[..., None, :] - values[..., None]
    return _over(x, where(identity(x.shape[-1]), math.inf, gaps), _tolerance(values)[..., None], g)


def _without_complement(g: Tensor, q: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the first k columns of an orthogonal q, after a gradient that stands for all of g.

    One more column follows from the first k. Several are any basis of their space, so a use of
    them has no gradient.
    """
    if q.shape[-1] == k:
        return g, q
    kept, rest, g_rest = q[..., :k], q[..., k:], g[..., k:]
    if rest.shape[-1] > 1:
        g_rest = masked_product(g_rest, math.nan)
    return g[..., :k] - rest @ (g_rest.mT @ kept), kept


def _triangle(name: str, a: TensorLike, uplo: str) -> Tensor:
    if uplo not in ("L", "U", "l", "u"):
        raise ValueError(f'UPLO is "L" or "U", for the lower or the upper triangle, not {uplo!r}')
    a = float_stack(name, a)
    return a if uplo in "Ll" else a.mT


def eigh(a: TensorLike, UPLO: str = "L") -> EighResult:
    """Return (eigenvalues, eigenvectors) of a symmetric matrix: a = V diag(w) Vᵀ.

    The eigenvalues ascend. Each column of V has length 1, and either sign. The gradient is
    symmetric, as for `cholesky`. That of the eigenvectors of a repeated eigenvalue is NaN.

    Args:
        a: Symmetric matrices, of shape (..., n, n). The results have (..., n) and (..., n, n).
        UPLO: The triangle to read: "L" for the lower, or "U" for the upper.

    Example:
        >>> w, v = pg.linalg.eigh([[2.0, 1.0], [1.0, 2.0]])
        >>> w, pg.allclose(v * w @ v.T, [[2.0, 1.0], [1.0, 2.0]])
        (Tensor([1., 3.]), True)
    """
    return EighResult(*_decompose(_eigh_backward, _triangle("eigh", a, UPLO)))


def eigvalsh(a: TensorLike, UPLO: str = "L") -> Tensor:
    """Return the eigenvalues of a symmetric matrix, in ascending order.

    Args:
        a: Symmetric matrices, of shape (..., n, n). The result has shape (..., n).
        UPLO: The triangle to read: "L" for the lower, or "U" for the upper.

    Example:
        >>> pg.linalg.eigvalsh([[2.0, 1.0], [1.0, 2.0]])
        Tensor([1., 3.])
    """
    return _values(_eigh_backward, _triangle("eigvalsh", a, UPLO), 0)


@gradient_of("eigh")
@full_precision
def _eigh_backward(
    g: Tensor, needs: Needs, a: Tensor, w: Tensor, v: Tensor, index: int
) -> Gradients:
    w, v = _recorded(_eigh_backward, a, (w, v))
    if index == 0:
        return [v * g[..., None, :] @ v.mT]
    turns = _over_gaps(v.mT @ g, w, g)
    return [v @ ((turns + turns.mT) / 2) @ v.mT]


@overload
def svd(
    a: TensorLike,
    full_matrices: bool = True,
    compute_uv: Literal[True] = True,
    hermitian: bool = False,
) -> SVDResult: ...
@overload
def svd(
    a: TensorLike,
    full_matrices: bool = True,
    *,
    compute_uv: Literal[False],
    hermitian: bool = False,
) -> Tensor: ...
def svd(
    a: TensorLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> SVDResult | Tensor:
    """Return (U, S, Vh), the singular value decomposition: a = U diag(S) Vh.

    S descends. The gradient is NaN for the vectors of a repeated singular value, and for those
    that `full_matrices` adds, if it adds more than one.

    Args:
        a: Matrices, of shape (..., m, n). S has shape (..., k), where k = min(m, n).
        full_matrices: Whether U and Vh are square. If not, they are (..., m, k) and (..., k, n).
        compute_uv: False returns only S, as in NumPy.
        hermitian: Whether a is symmetric, so that only its lower triangle is read.

    Example:
        >>> u, s, vh = pg.linalg.svd([[3.0, 0.0], [0.0, -4.0], [0.0, 0.0]], full_matrices=False)
        >>> u.shape, s, vh.shape
        ((3, 2), Tensor([4., 3.]), (2, 2))
    """
    a = _symmetric("svd", a) if hermitian else float_stack("svd", a, False)
    if not compute_uv:
        return svdvals(a)
    return SVDResult(*_decompose(_svd_backward, a, "complete" if full_matrices else "reduced"))


def _symmetric(name: str, a: TensorLike) -> Tensor:
    """Return the matrix that the lower triangle stands for. It has the gradient of a itself."""
    a = float_stack(name, a)
    return a._apply(COPY, mirror_lower(constant(a))._array, (a,))


def svdvals(a: TensorLike) -> Tensor:
    """Return the singular values, in descending order.

    Args:
        a: Matrices, of shape (..., m, n). The result has shape (..., min(m, n)).

    Example:
        >>> pg.linalg.svdvals([[3.0, 0.0], [0.0, -4.0]])
        Tensor([4., 3.])
    """
    return _values(_svd_backward, float_stack("svdvals", a, False), 1)


@gradient_of("svd")
@full_precision
def _svd_backward(
    g: Tensor, needs: Needs, a: Tensor, u: Tensor, s: Tensor, vh: Tensor, index: int
) -> Gradients:
    u, s, vh = _recorded(_svd_backward, a, (u, s, vh))
    k = s.shape[-1]
    if index == 0:
        return [_through_left_vectors(g, u, s) @ vh[..., :k, :]]
    if index == 1:
        return [u[..., :k] * g[..., None, :] @ vh[..., :k, :]]
    return [u[..., :k] @ _through_left_vectors(g.mT, vh.mT, s).mT]  # V is the U of aᵀ


def _through_left_vectors(g: Tensor, u: Tensor, s: Tensor) -> Tensor:
    """Return the gradient of a V, given that of U."""
    g, u = _without_complement(g, u, s.shape[-1])
    inside, row = u.mT @ g, s[..., None, :]
    turns = _over_gaps(inside, s, g)
    sums = where(identity(s.shape[-1]), 1, row + s[..., None])
    gradient = u @ ((turns + turns.mT) * (row / sums))
    if u.shape[-2] == u.shape[-1]:
        return gradient
    return gradient + _over(g - u @ inside, row, _tolerance(row), g)


@full_precision
def qr(a: TensorLike, mode: str = "reduced") -> QRResult:
    """Return (Q, R), for which a = Q R. Q has orthonormal columns, and R is upper triangular.

    The gradient is NaN if the first k columns of a are dependent, where k = min(m, n). So it is
    for the columns that "complete" adds, if it adds more than one.

    Args:
        a: Matrices, of shape (..., m, n).
        mode: "reduced" gives (..., m, k) and (..., k, n). "complete" gives a square Q.

    Example:
        >>> pg.linalg.qr([[3.0, 5.0], [4.0, 0.0]]).R
        Tensor([[-5., -3.],
                [ 0., -4.]])
    """
    if mode not in ("reduced", "complete"):
        raise ValueError(
            f'mode is "reduced" or "complete", not {mode!r}. For "r", NumPy returns R and PyTorch '
            "a pair; write qr(a).R, or q, r = qr(a)"
        )
    a = float_stack("qr", a, False)
    if (m := a.shape[-2]) >= a.shape[-1]:
        return QRResult(*_decompose(_qr_backward, a, mode))
    q, r = _decompose(_qr_backward, a[..., :m])
    return QRResult(q, concatenate([r, q.mT @ a[..., m:]], -1))


@gradient_of("qr")
@full_precision
def _qr_backward(g: Tensor, needs: Needs, a: Tensor, q: Tensor, r: Tensor, index: int) -> Gradients:
    """For a tall or square a."""
    q, r = _recorded(_qr_backward, a, (q, r))
    n = a.shape[-1]
    r = r[..., :n, :]
    if index == 0:
        g, q = _without_complement(g, q, n)
        times_r = g - q @ mirror_lower(g.mT @ q)
    else:
        times_r = q[..., :n] @ mirror_lower(r @ g[..., :n, :].triu().mT)
    is_lost = identity(n) & (abs(r) <= _tolerance(r, -2))
    return [substitute(r * where(is_lost, math.nan, r._operand(1)), times_r.mT).mT]


@full_precision
def pinv(
    a: TensorLike,
    rcond: TensorLike | None = None,
    hermitian: bool = False,
    *,
    rtol: TensorLike | None = None,
    atol: TensorLike | None = None,
) -> Tensor:
    """Return the Moore-Penrose pseudoinverse, V diag(1 / S) Uᵀ, without the small singular values.

    The gradient is that among matrices of the same rank.

    Args:
        a: Matrices, of shape (..., m, n). The result has shape (..., n, m).
        rcond: Another name for `rtol`.
        hermitian: Whether a is symmetric, so that only its lower triangle is read.
        rtol: Singular values up to this fraction of the greatest count as 0. The default is
            max(m, n) times the dtype's epsilon, or 0 if there is a positive `atol`.
        atol: Singular values up to this count as 0.

    Example:
        >>> pg.linalg.pinv([[2.0, 0.0, 0.0], [0.0, 0.0, 0.0]]).T
        Tensor([[0.5, 0. , 0. ],
                [0. , 0. , 0. ]])
    """
    a = _symmetric("pinv", a) if hermitian else float_stack("pinv", a, False)
    rtol = rcond if rtol is None else either(rcond, rtol, None, "rcond, rtol")
    u, s, vh = svd(constant(a), False)
    out = (vh.mT * _reciprocals(a, s, rtol, atol)[..., None, :] @ u.mT)._array
    return a._apply(_pinv_backward, out, (a,), (a, out))


def _reciprocals(a: Tensor, s: Tensor, rtol: object, atol: object = None) -> Tensor:
    """Return 1 / s, but 0 for the singular values that count as 0."""
    floor = s._operand(0 if atol is None else atol)
    if rtol is None:
        rtol = where(floor > 0, 0, s._operand(max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)))
    cutoff = (s[..., :1] * s._operand(rtol)[..., None]).maximum(floor[..., None])
    return where(s <= cutoff, 0, s.reciprocal())


@gradient_of("pinv")
@full_precision
def _pinv_backward(g: Tensor, needs: Needs, a: Tensor, p: Tensor) -> Gradients:
    if a.shape[-2] < a.shape[-1]:
        return [_through_tall_pinv(g.mT, a.mT, p.mT).mT]
    return [_through_tall_pinv(g, a, p)]


def _through_tall_pinv(g: Tensor, a: Tensor, p: Tensor) -> Tensor:
    """Return -pᵀ g pᵀ + (1 - a p) gᵀ p pᵀ + pᵀ p gᵀ (1 - p a), with no m by m product."""
    pg = p @ g.mT
    return (g.mT - a @ pg) @ (p @ p.mT) + p.mT @ (pg - pg @ (p @ a) - pg.mT)


@full_precision
def _apply_pinv(a: Tensor, b: Tensor, u: Tensor, reciprocals: Tensor, vh: Tensor) -> Tensor:
    """Return pinv(a) @ b one factor at a time, which is quicker and more accurate."""
    out = (vh.mT @ (reciprocals[..., None] * (u.mT @ constant(b))))._array
    return a._apply(_lstsq_backward, out, (a, b), (a, b, out, u, reciprocals, vh))


@gradient_of("lstsq")
@full_precision
def _lstsq_backward(
    g: Tensor, needs: Needs, a: Tensor, b: Tensor, x: Tensor, *factors: Tensor
) -> Gradients:
    """The terms are those of `_through_tall_pinv`."""
    transposed = factors[2].mT, factors[1], factors[0].mT
    d_b = _apply_pinv(a.mT, g, *transposed)
    if not needs[0]:
        return [None, d_b]
    by_residual = outer(b - a @ x, _apply_pinv(a, d_b, *factors))
    by_null_space = outer(_apply_pinv(a.mT, x, *transposed), g - a.mT @ d_b)
    return [by_residual + by_null_space - outer(d_b, x), d_b]


#: Which of the residuals, the rank and the singular values each of PyTorch's drivers returns.
_DRIVERS = {"gels": (1, 0, 0), "gelsy": (0, 1, 0), "gelsd": (1, 1, 1), "gelss": (1, 1, 1)}


@full_precision
def lstsq(
    a: TensorLike, b: TensorLike, rcond: float | None = None, *, driver: str | None = None
) -> LstsqResult:
    """Return (solution, residuals, rank, singular_values), for the x that minimizes ‖a x - b‖.

    If several do, it is the shortest. The residuals are each column's Σ (a x - b)², and are empty
    unless m > n. The gradient is that among matrices of the same rank.

    Args:
        a: Matrices, of shape (..., m, n).
        b: Matrices of shape (..., m, k), or vectors, as for `solve`.
        rcond: Singular values up to this fraction of the greatest count as 0. None means
            max(m, n) times the dtype's epsilon, and a negative number means that epsilon.
        driver: One of PyTorch's. It empties the results that PyTorch would leave empty.

    Example:
        >>> fit = pg.linalg.lstsq([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]], [1.0, 3.0, 5.0])
        >>> fit.solution.numpy().round(4), fit.rank.item()
        (array([1., 2.], dtype=float32), 2)
    """
    if driver is not None and driver not in _DRIVERS:
        raise ValueError(f"driver is one of {', '.join(_DRIVERS)}, not {driver!r}")
    a, b = system("lstsq", a, b, False)
    vectors = b.ndim == 1 or b.shape == a.shape[:-1]
    check_rows(a, b := b[..., None] if vectors else b)
    factors = svd(a, False)
    u, s, vh = map(constant, factors)
    if rcond is not None and rcond < 0:
        rcond = float(np.finfo(a.dtype).eps)
    reciprocals = _reciprocals(a, s, rcond)
    x = _apply_pinv(a, b, u, reciprocals, vh)
    nothing = a._wrap(zeros(dense((0,), a.dtype)))
    residuals = (a @ x - b).square().sum(-2) if a.shape[-2] > a.shape[-1] else nothing
    extras = residuals, (reciprocals != 0).sum(-1), factors.S
    empties = nothing, nothing._cast(INT64), nothing
    chosen = [
        x if is_kept else y for x, y, is_kept in zip(extras, empties, _DRIVERS[driver or "gelsd"])
    ]
    return LstsqResult(x[..., 0] if vectors else x, *chosen)
