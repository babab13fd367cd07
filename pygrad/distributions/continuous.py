"""Distributions of one real number."""

from __future__ import annotations

import math

from ..kernels.dtypes import FLOAT64, TensorLike
from ..kernels.layout import Shape
from ..kernels.special_series import HALF_LOG_TAU
from ..ops.elementwise import add_product, where
from ..special import betaln, digamma, gammaln, ndtr, ndtri, xlog1py, xlogy
from ..tensor import Tensor
from . import draws
from .base import Argument, Distribution
from .constraints import NOT_NEGATIVE, POSITIVE, PROBABILITY, REAL, constant


class _FromNormal(Distribution):
    """A function of a normal draw."""

    has_rsample = True
    loc, scale = Argument(REAL), Argument(POSITIVE)

    def __init__(self, loc: TensorLike, scale: TensorLike, validate_args: bool | None = None):
        self._loc, self._scale = self._accept(validate_args, loc=loc, scale=scale)

    def _standardized(self, x: Tensor) -> Tensor:
        return (x - self._loc) / self._scale

    def _draw(self, shape: Shape) -> Tensor:
        return self._loc + self._scale * draws.normal(shape, self._loc.dtype)

    def _log_prob(self, x: Tensor) -> Tensor:
        peak = -HALF_LOG_TAU - self._scale.log()
        return add_product(peak, self._standardized(x).square(), peak._operand(-0.5))

    def _cdf(self, x: Tensor) -> Tensor:
        return ndtr(self._standardized(x))

    def _icdf(self, p: Tensor) -> Tensor:
        return self._loc + self._scale * ndtri(p)

    def _entropy(self) -> Tensor:
        return self._scale.log() + (HALF_LOG_TAU + 0.5)

    def _normal_kl(self, q: _FromNormal) -> Tensor:
        ratio = self._scale / q._scale
        return (ratio.square() + q._standardized(self._loc).square() - 1) * 0.5 - ratio.log()


class Normal(_FromNormal):
    """The Gaussian distribution, whose density is exp(-z² / 2) / (σ √(2π)) for z = (x - μ) / σ.

    Args:
        loc: The mean μ.
        scale: The standard deviation σ. It broadcasts with `loc`.
        validate_args: False skips the checks of the parameters and of the values given.

    Example:
        >>> round(pg.distributions.Normal(0, 1).log_prob(0).item(), 4)
        -0.9189
    """

    _kl = _FromNormal._normal_kl

    def _mean(self) -> Tensor:
        return self._loc

    _mode = _mean

    def _variance(self) -> Tensor:
        return self._scale.square()

    @property
    def stddev(self) -> Tensor:
        return self.scale


class LogNormal(_FromNormal):
    """The distribution of eˣ for a normal x.

    Args:
        loc: The mean of x.
        scale: The standard deviation of x. It broadcasts with `loc`.
        validate_args: False skips the checks of the parameters and of the values given.

    Example:
        >>> pg.distributions.LogNormal(0, 2).icdf(0.5)
        Tensor(1.)
    """

    _support = POSITIVE
    _kl = _FromNormal._normal_kl

    def _draw(self, shape: Shape) -> Tensor:
        return draws.inside(super()._draw(shape).exp(), self._loc.dtype)

    def _log_prob(self, x: Tensor) -> Tensor:
        return super()._log_prob(log := x.log()) - log

    def _cdf(self, x: Tensor) -> Tensor:
        return super()._cdf(x.log())

    def _icdf(self, p: Tensor) -> Tensor:
        return super()._icdf(p).exp()

    def _entropy(self) -> Tensor:
        return super()._entropy() + self._loc

    def _mean(self) -> Tensor:
        return (self._loc + self._scale.square() / 2).exp()

    def _variance(self) -> Tensor:
        return self._scale.square().expm1() * self._mean().square()


class Uniform(Distribution):
    """The distribution whose density is 1 / (high - low) between two bounds.

    Args:
        low: The lower bound.
        high: The upper bound. It broadcasts with `low`.
        validate_args: False skips the checks. A value out of bounds then has a log_prob of -∞.

    Example:
        >>> pg.distributions.Uniform(2, 6).cdf([2, 3])
        Tensor([0.  , 0.25])
    """

    has_rsample = True
    low, high = Argument(REAL), Argument(REAL)

    def __init__(self, low: TensorLike, high: TensorLike, validate_args: bool | None = None):
        self._low, self._high = self._accept(validate_args, low=low, high=high)
        self._check(POSITIVE, self._width(), "high - low")

    def _width(self) -> Tensor:
        return self._high - self._low

    def _margin(self, x: Tensor) -> Tensor:
        """Return the distance to the nearer bound, which is negative outside."""
        return constant((x - self._low).minimum(self._high - x))

    def _draw(self, shape: Shape) -> Tensor:
        return self._icdf(draws.uniform(shape, self._low.dtype))

    def _log_prob(self, x: Tensor) -> Tensor:
        self._check(NOT_NEGATIVE, margin := self._margin(x), "value's margin from low and high")
        return where(margin >= 0, -self._width().log(), -math.inf)

    def _cdf(self, x: Tensor) -> Tensor:
        return ((x - self._low) / self._width()).clip(0, 1)

    def _icdf(self, p: Tensor) -> Tensor:
        return self._low + p * self._width()

    def _entropy(self) -> Tensor:
        return self._width().log()

    def _mean(self) -> Tensor:
        return (self._low + self._high) / 2

    def _variance(self) -> Tensor:
        return self._width().square() / 12

    def _kl(self, q: Uniform) -> Tensor:
        is_inside = (q._low <= self._low) & (self._high <= q._high)
        return where(is_inside, (q._width() / self._width()).log(), math.inf)


class Exponential(Distribution):
    """The distribution whose density is λ exp(-λ x), for x ≥ 0.

    Args:
        rate: λ, which is 1 over the mean.
        validate_args: False skips the checks of the parameters and of the values given.

    Example:
        >>> pg.distributions.Exponential([1, 4]).mean
        Tensor([1.  , 0.25])
    """

    has_rsample, _support = True, NOT_NEGATIVE
    rate = Argument(POSITIVE)

    def __init__(self, rate: TensorLike, validate_args: bool | None = None):
        (self._rate,) = self._accept(validate_args, rate=rate)

    def _draw(self, shape: Shape) -> Tensor:
        # In float32, one uniform draw in 2²⁴ would be 0, and the tail would end at 17.
        return self._icdf(draws.uniform(shape, FLOAT64))._cast(self._rate.dtype)

    def _log_prob(self, x: Tensor) -> Tensor:
        return self._rate.log() - self._rate * x

    def _cdf(self, x: Tensor) -> Tensor:
        return -(-self._rate * x).expm1()

    def _icdf(self, p: Tensor) -> Tensor:
        return (-p).log1p() / -self._rate

    def _entropy(self) -> Tensor:
        return 1 - self._rate.log()

    def _mean(self) -> Tensor:
        return 1 / self._rate

    def _variance(self) -> Tensor:
        return self._mean().square()

    def _kl(self, q: Exponential) -> Tensor:
        ratio = q._rate / self._rate
        return ratio - 1 - ratio.log()


class Gamma(Distribution):
    """The distribution whose density is βᵅ x^(α - 1) exp(-β x) / Γ(α), for x ≥ 0.

    Args:
        concentration: The shape α.
        rate: β, which is 1 over the scale. It broadcasts with `concentration`.
        validate_args: False skips the checks of the parameters and of the values given.

    Example:
        >>> round(pg.distributions.Gamma(6, 2).sample((1000,)).mean().item())
        3
    """

    has_rsample, _support = True, NOT_NEGATIVE
    concentration, rate = Argument(POSITIVE), Argument(POSITIVE)

    def __init__(
        self, concentration: TensorLike, rate: TensorLike, validate_args: bool | None = None
    ):
        given = self._accept(validate_args, concentration=concentration, rate=rate)
        self._concentration, self._rate = given

    def _draw(self, shape: Shape) -> Tensor:
        x = draws.log_gamma(shape, self._concentration).exp() / self._rate
        return draws.inside(x, self._rate.dtype)

    def _log_prob(self, x: Tensor) -> Tensor:
        a, rate = self._concentration, self._rate
        return xlogy(a - 1, x) - rate * x + (a * rate.log() - gammaln(a))

    def _entropy(self) -> Tensor:
        a = self._concentration
        return a + gammaln(a) + (1 - a) * digamma(a) - self._rate.log()

    def _mean(self) -> Tensor:
        return self._concentration / self._rate

    def _variance(self) -> Tensor:
        return self._mean() / self._rate

    def _kl(self, q: Gamma) -> Tensor:
        a, b, ratio = self._concentration, q._concentration, q._rate / self._rate
        return (a - b) * digamma(a) + gammaln(b) - gammaln(a) - b * ratio.log() + a * (ratio - 1)


class Beta(Distribution):
    """The distribution whose density is x^(α - 1) (1 - x)^(β - 1) / B(α, β), from 0 to 1.

    Args:
        concentration1: α, which draws the mass towards 1.
        concentration0: β, which draws it towards 0. It broadcasts with α.
        validate_args: False skips the checks of the parameters and of the values given.

    Example:
        >>> pg.distributions.Beta(3, 1).mean
        Tensor(0.75)
    """

    has_rsample, _support = True, PROBABILITY
    concentration1, concentration0 = Argument(POSITIVE), Argument(POSITIVE)

    def __init__(
        self,
        concentration1: TensorLike,
        concentration0: TensorLike,
        validate_args: bool | None = None,
    ):
        self._concentration1, self._concentration0 = self._both = self._accept(
            validate_args, concentration1=concentration1, concentration0=concentration0
        )

    def _draw(self, shape: Shape) -> Tensor:
        first, second = (draws.log_gamma(shape, a) for a in self._both)
        return draws.inside((first - second).sigmoid(), self._like.dtype, below_one=True)

    def _log_prob(self, x: Tensor) -> Tensor:
        a, b = self._both
        return xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b)

    def _mean_log_density(self, c: Tensor, d: Tensor) -> Tensor:
        """Return the mean of Beta(c, d).log_prob(X), for X drawn from this distribution."""
        a, b = self._both
        total = digamma(a + b)
        return (c - 1) * (digamma(a) - total) + (d - 1) * (digamma(b) - total) - betaln(c, d)

    def _entropy(self) -> Tensor:
        return -self._mean_log_density(*self._both)

    def _mean(self) -> Tensor:
        a, b = self._both
        return a / (a + b)

    def _variance(self) -> Tensor:
        a, b = self._both
        return self._mean() * (b / (a + b)) / (a + b + 1)

    def _kl(self, q: Beta) -> Tensor:
        return self._mean_log_density(*self._both) - self._mean_log_density(*q._both)


class StudentT(Distribution):
    """Student's t distribution, whose density goes as (1 + z² / ν)^(-(ν + 1) / 2).

    Here z = (x - loc) / scale. The mean is NaN up to ν = 1, and the variance is ∞ up to ν = 2.

    Args:
        df: The degrees of freedom ν. Few give heavy tails, and many approach the normal.
        loc: The centre.
        scale: The scale. The three parameters broadcast.
        validate_args: False skips the checks of the parameters and of the values given.

    Example:
        >>> pg.distributions.StudentT([1, 2, 4]).variance
        Tensor([nan, inf,  2.])
    """

    has_rsample = True
    df, loc, scale = Argument(POSITIVE), Argument(REAL), Argument(POSITIVE)

    def __init__(
        self,
        df: TensorLike,
        loc: TensorLike = 0.0,
        scale: TensorLike = 1.0,
        validate_args: bool | None = None,
    ):
        self._df, self._loc, self._scale = self._accept(validate_args, df=df, loc=loc, scale=scale)

    def _draw(self, shape: Shape) -> Tensor:
        half, dtype = self._df / 2, self._df.dtype
        spread = (draws.log_gamma(shape, half) * -0.5).exp() * half.sqrt()
        return self._loc + self._scale * (draws.normal(shape, dtype) * spread)._cast(dtype)

    def _log_normalizer(self) -> Tensor:
        return betaln(self._df / 2, 0.5) + self._df.log() / 2 + self._scale.log()

    def _log_prob(self, x: Tensor) -> Tensor:
        z = (x - self._loc) / self._scale
        return (z.square() / self._df).log1p() * ((self._df + 1) / -2) - self._log_normalizer()

    def _entropy(self) -> Tensor:
        power = (self._df + 1) / 2
        return power * (digamma(power) - digamma(self._df / 2)) + self._log_normalizer()

    def _mean(self) -> Tensor:
        return where(self._df > 1, self._loc, math.nan)

    def _variance(self) -> Tensor:
        df = self._df
        finite = self._scale.square() * df / (df - 2)
        return where(df > 1, where(df > 2, finite, math.inf), math.nan)
