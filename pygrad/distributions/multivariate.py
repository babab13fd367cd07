"""Distributions of vectors."""

from __future__ import annotations

from ..creation import eye
from ..kernels.dtypes import TensorLike
from ..kernels.layout import Shape
from ..kernels.precision import full_precision
from ..kernels.special_series import HALF_LOG_TAU
from ..linalg import cholesky, cholesky_solve, solve_triangular
from ..special import digamma, gammaln, xlogy
from ..tensor import Tensor
from . import draws
from .base import Argument, Distribution
from .constraints import POSITIVE, REAL, SIMPLEX, Constraint, constant

_ZERO = Constraint("0", 0, 0)
_SMALL = Constraint("under 0.001 of the diagonal", -1e-3, 1e-3)


def _diagonal(x: Tensor) -> Tensor:
    return x.diagonal(0, -2, -1)


class MultivariateNormal(Distribution):
    """The Gaussian distribution of vectors, with mean μ and covariance Σ = L Lᵀ.

    Give one of the three matrices, of shape (..., n, n). Its leading axes broadcast with μ's.

    Args:
        loc: μ, of shape (..., n).
        covariance_matrix: Σ, which is symmetric and positive definite.
        precision_matrix: The inverse of Σ.
        scale_tril: L, which is lower triangular with a positive diagonal. This costs the least.
        validate_args: False skips the checks of the parameters and of the values given.

    Example:
        >>> pg.distributions.MultivariateNormal([0, 0], [[4, 2], [2, 10]]).scale_tril
        Tensor([[2., 0.],
                [1., 3.]])
    """

    has_rsample = True
    loc, scale_tril = Argument(REAL, 1), Argument(REAL, 2)
    covariance_matrix, precision_matrix = Argument(REAL, 2), Argument(REAL, 2)

    def __init__(
        self,
        loc: TensorLike,
        covariance_matrix: TensorLike | None = None,
        precision_matrix: TensorLike | None = None,
        scale_tril: TensorLike | None = None,
        validate_args: bool | None = None,
    ):
        names = "covariance_matrix", "precision_matrix", "scale_tril"
        matrices = covariance_matrix, precision_matrix, scale_tril
        if len(given := {k: x for k, x in zip(names, matrices) if x is not None}) != 1:
            raise ValueError(f"give exactly one of {', '.join(names)}")
        (name,), (loc, matrix) = given, self._accept(validate_args, loc=loc, **given)
        if matrix.shape[-2:] != loc.shape[-1:] * 2:
            raise ValueError(f"{name} of shape {matrix.shape} does not fit loc of {loc.shape}")
        self._loc, self.event_shape = loc, loc.shape[-1:]
        if self._validate_args:
            self._check_matrix(constant(matrix), name)
        if precision_matrix is not None:  # its factor U Uᵀ, with U upper triangular, gives L = U⁻ᵀ
            upper = cholesky(matrix.flip((-2, -1))).flip((-2, -1))
            matrix = solve_triangular(upper.mT, self._identity(), lower=True)
        self._scale_tril = matrix if covariance_matrix is None else cholesky(matrix)

    def _check_matrix(self, matrix: Tensor, name: str) -> None:
        self._check(POSITIVE, diagonal := _diagonal(matrix), f"{name}'s diagonal")
        if name == "scale_tril":
            self._check(_ZERO, matrix.triu(1), f"{name} above the diagonal")
        else:
            root = diagonal.sqrt()
            asymmetry = (matrix - matrix.mT) / (root[..., None] * root[..., None, :])
            self._check(_SMALL, asymmetry, f"{name}'s differences from its transpose")

    def _identity(self) -> Tensor:
        return eye(self.event_shape[0], dtype=self._loc.dtype)

    @property
    @full_precision
    def _covariance_matrix(self) -> Tensor:
        return self._scale_tril @ self._scale_tril.mT

    @property
    def _precision_matrix(self) -> Tensor:
        return cholesky_solve(self._identity(), self._scale_tril)

    def _squared_norm(self, columns: Tensor) -> Tensor:
        """Return the sum of cᵀ Σ⁻¹ c over the columns c."""
        return solve_triangular(self._scale_tril, columns, lower=True).square().sum(axis=(-2, -1))

    def _log_normalizer(self) -> Tensor:
        return (_diagonal(self._scale_tril).log() + HALF_LOG_TAU).sum(axis=-1)

    @full_precision
    def _draw(self, shape: Shape) -> Tensor:
        rows = draws.normal(shape, self._loc.dtype)[..., None, :]
        return self._loc + (rows @ self._scale_tril.mT).reshape(shape)

    def _log_prob(self, x: Tensor) -> Tensor:
        return self._squared_norm((x - self._loc)[..., None]) * -0.5 - self._log_normalizer()

    def _entropy(self) -> Tensor:
        return self._log_normalizer() + self.event_shape[0] / 2

    def _mean(self) -> Tensor:
        return self._loc

    _mode = _mean

    def _variance(self) -> Tensor:
        return self._scale_tril.square().sum(axis=-1)

    def _kl(self, q: MultivariateNormal) -> Tensor:
        return q._squared_norm(self._scale_tril) / 2 - q._log_prob(self._loc) - self._entropy()


class Dirichlet(Distribution):
    """The distribution of probabilities that sum to 1, whose density goes as Π xᵢ^(αᵢ - 1).

    Args:
        concentration: α, of shape (..., k).
        validate_args: False skips the checks of the parameters and of the values given.

    Example:
        >>> pg.distributions.Dirichlet([1, 1, 2]).mean
        Tensor([0.25, 0.25, 0.5 ])
    """

    has_rsample, _support = True, SIMPLEX
    concentration = Argument(POSITIVE, 1)

    def __init__(self, concentration: TensorLike, validate_args: bool | None = None):
        (self._concentration,) = self._accept(validate_args, concentration=concentration)
        self.event_shape = self._concentration.shape[-1:]

    def _total(self) -> Tensor:
        return self._concentration.sum(axis=-1, keepdims=True)

    def _log_normalizer(self) -> Tensor:
        return gammaln(self._concentration).sum(axis=-1) - gammaln(self._concentration.sum(axis=-1))

    def _mean_log_density(self, q: Dirichlet) -> Tensor:
        """Return the mean of q.log_prob(X), for X drawn from this distribution."""
        mean_log = digamma(self._concentration) - digamma(self._total())
        return ((q._concentration - 1) * mean_log).sum(axis=-1) - q._log_normalizer()

    def _draw(self, shape: Shape) -> Tensor:
        x = draws.log_gamma(shape, self._concentration).softmax()
        return draws.inside(x, self._like.dtype, below_one=True)

    def _log_prob(self, x: Tensor) -> Tensor:
        return xlogy(self._concentration - 1, x).sum(axis=-1) - self._log_normalizer()

    def _entropy(self) -> Tensor:
        return -self._mean_log_density(self)

    def _mean(self) -> Tensor:
        return self._concentration / self._total()

    def _variance(self) -> Tensor:
        mean = self._mean()
        return mean * (1 - mean) / (self._total() + 1)

    def _kl(self, q: Dirichlet) -> Tensor:
        return self._mean_log_density(self) - self._mean_log_density(q)
