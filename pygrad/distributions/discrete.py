"""Distributions of whole numbers."""

from __future__ import annotations

import math

from ..kernels.checks import checked_labels
from ..kernels.dtypes import FLOAT64, TensorLike
from ..kernels.layout import Shape, broadcast_shapes
from ..ops import provenance
from ..ops.draws import multinomial
from ..ops.elementwise import where
from ..ops.losses import logistic_loss
from ..special import gammaln, log_expit, logit, xlog1py, xlogy
from ..tensor import Tensor
from . import draws
from .base import Argument, Distribution
from .constraints import BINARY, COUNT, NOT_NEGATIVE, POSITIVE, PROBABILITY, REAL, Constraint


def _logits_behind(probs: TensorLike | None, logits: object, activation: str) -> Tensor | None:
    """Return the logits from which an activation made the probabilities, if they are known."""
    if (probs is None) == (logits is None):
        raise ValueError("give either probs or logits, and not both")
    if not isinstance(probs, Tensor) or provenance.activation_of(probs) != activation:
        return None
    found = provenance.raw_logits(probs, probs.ndim - 1) if activation == "softmax" else None
    found = provenance.logits_of(probs) if found is None else found
    return found if found is not None and provenance.try_bypass(probs) else None


def _weighted(log_p: Tensor, x: Tensor) -> Tensor:
    """Return p x. Where p is 0 that is 0, and has no gradient, even if x is not finite."""
    x = where(log_p == -math.inf, 0, x)
    return where(x == math.inf, x, log_p.exp() * x)  # p may have underflowed


class Bernoulli(Distribution):
    """The distribution that gives 1 with probability p, and otherwise 0.

    Args:
        probs: p. If that is the result of a sigmoid, its logits are used, which do not saturate.
        logits: ln(p / (1 - p)), in place of `probs`.
        validate_args: False skips the checks, so that `log_prob` takes values between 0 and 1.

    Example:
        >>> pg.distributions.Bernoulli(pg.sigmoid([50.0])).log_prob(0)
        Tensor([-50.])
    """

    _support = BINARY
    probs, logits = Argument(PROBABILITY), Argument(REAL)

    def __init__(
        self,
        probs: TensorLike | None = None,
        logits: TensorLike | None = None,
        validate_args: bool | None = None,
    ):
        behind = _logits_behind(probs, logits, "sigmoid")
        logits = logits if behind is None else behind
        self._has_logits = logits is not None
        given = {"logits": logits} if self._has_logits else {"probs": probs}
        self._accept(validate_args, **given)

    @property
    def _probs(self) -> Tensor:
        return self._like.sigmoid() if self._has_logits else self._like

    @property
    def _logits(self) -> Tensor:
        return self._like if self._has_logits else logit(self._like)

    def _log_masses(self) -> tuple[Tensor, Tensor]:
        x = self._like
        return (log_expit(-x), log_expit(x)) if self._has_logits else ((-x).log1p(), x.log())

    def _draw(self, shape: Shape) -> Tensor:
        # In float32, no chance would be less than 2⁻²⁴.
        return (draws.uniform(shape, FLOAT64) < self._probs)._cast(self._like.dtype)

    def _log_prob(self, x: Tensor) -> Tensor:
        if self._has_logits:
            return -logistic_loss(self._logits, x)
        return xlogy(x, self._probs) + xlog1py(1 - x, -self._probs)

    def _entropy(self) -> Tensor:
        zero, one = self._log_masses()
        return -(_weighted(zero, zero) + _weighted(one, one))

    def _mean(self) -> Tensor:
        return self._probs

    def _mode(self) -> Tensor:
        return (self._logits > 0)._cast(self._like.dtype)

    def _variance(self) -> Tensor:
        return self._probs * ((-self._like).sigmoid() if self._has_logits else 1 - self._like)

    def _kl(self, q: Bernoulli) -> Tensor:
        zero, one = (_weighted(a, a - b) for a, b in zip(self._log_masses(), q._log_masses()))
        return zero + one


class Categorical(Distribution):
    """The distribution of a class's index, from 0 to k - 1. Its mean and variance are NaN.

    Args:
        probs: Weights of shape (..., k), which are divided by their sum. If they are the result of
            a softmax, its logits are used, which do not underflow.
        logits: Their logarithms, plus any constant, in place of `probs`. -∞ rules a class out.
        validate_args: False skips the checks of the parameters.

    Example:
        >>> policy = pg.distributions.Categorical(logits=[-np.inf, 0.0, -np.inf])
        >>> action = policy.sample()
        >>> action, policy.log_prob(action)
        (Tensor(1), Tensor(0.))
    """

    probs, logits = Argument(NOT_NEGATIVE, 1), Argument(REAL, 1)
    _NORMALIZED = Constraint("below inf, and not all -inf")

    def __init__(
        self,
        probs: TensorLike | None = None,
        logits: TensorLike | None = None,
        validate_args: bool | None = None,
    ):
        behind = _logits_behind(probs, logits, "softmax")
        logits, self._normalized_probs = logits if behind is None else behind, None
        if logits is not None:
            self._logits = self._accept(validate_args, logits=logits)[0].log_softmax()
            self._check(self._NORMALIZED, self._logits, "logits")  # or else these are NaN
        elif probs is not None:
            (weights,) = self._accept(validate_args, probs=probs)
            self._check(POSITIVE, total := weights.sum(axis=-1, keepdims=True), "sum of probs")
            self._normalized_probs = weights / total
            self._logits = self._normalized_probs.log()

    @property
    def _probs(self) -> Tensor:
        return self._logits.exp() if self._normalized_probs is None else self._normalized_probs

    def _value(self, value: TensorLike) -> Tensor:
        labels = self._like._as_tensor(value)._array
        return Tensor._wrap(checked_labels(labels, self._logits.shape[-1], None))

    def _draw(self, shape: Shape) -> Tensor:
        count = math.prod(shape[: len(shape) - len(self.batch_shape)])
        rows = self.probs.reshape(-1, self._logits.shape[-1])
        drawn = multinomial(rows, count or 1, replacement=True)
        return (drawn if count == 1 else drawn.T[:count]).reshape(shape)

    def _log_prob(self, x: Tensor) -> Tensor:
        logits, shape = self._logits, x.shape
        if shape != logits.shape[:-1]:
            shape = broadcast_shapes(shape, logits.shape[:-1])
            x = x.broadcast_to(shape)
            logits = logits.reshape((1,) * (len(shape) + 1 - logits.ndim) + logits.shape)
        return logits.take_along_axis(x.reshape((*shape, 1)), axis=-1).reshape(shape)

    def _entropy(self) -> Tensor:
        return -_weighted(self._logits, self._logits).sum(axis=-1)

    def _mean(self) -> Tensor:
        return self._like._operand(math.nan).clone()

    _variance = _mean

    def _mode(self) -> Tensor:
        return self._logits.argmax(axis=-1)

    def _kl(self, q: Categorical) -> Tensor:
        if (counts := (self._logits.shape[-1], q._logits.shape[-1]))[0] != counts[1]:
            raise ValueError(f"the numbers of classes differ: {counts}")
        return _weighted(self._logits, self._logits - q._logits).sum(axis=-1)


class Poisson(Distribution):
    """The distribution of a count k, whose probability is λᵏ exp(-λ) / k!. Draws are floats.

    Args:
        rate: λ, which is both the mean and the variance.
        validate_args: False skips the checks of the parameters and of the values given.

    Example:
        >>> pg.distributions.Poisson(2).log_prob(0)
        Tensor(-2.)
    """

    _support = COUNT
    rate = Argument(NOT_NEGATIVE)

    def __init__(self, rate: TensorLike, validate_args: bool | None = None):
        (self._rate,) = self._accept(validate_args, rate=rate)

    def _draw(self, shape: Shape) -> Tensor:
        return draws.poisson(shape, self._rate)

    def _log_prob(self, x: Tensor) -> Tensor:
        return xlogy(x, self._rate) - self._rate - gammaln(x + 1)

    def _mean(self) -> Tensor:
        return self._rate

    _variance = _mean

    def _kl(self, q: Poisson) -> Tensor:
        a, b = self._rate, q._rate
        return xlogy(a, a) - xlogy(a, b) + (b - a)
