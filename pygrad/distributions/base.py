"""What all distributions share: shapes, checks, and the public methods."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

from ..autograd.modes import no_grad
from ..kernels import dtypes
from ..kernels.dtypes import TensorLike
from ..kernels.layout import Shape, broadcast_shapes, integers
from ..tensor import Tensor
from .constraints import PROBABILITY, REAL, Constraint

_Self = TypeVar("_Self", bound="Distribution")


def _missing(what: str) -> Callable[..., Tensor]:
    return lambda self, *_: self._lacks(what)


class Argument:
    """A distribution's parameter, as users read it: broadcast to the batch shape.

    The formulas read it as it was given, under its name with an underscore. So the logarithm of one
    scale that a whole batch shares is taken once.
    """

    def __init__(self, constraint: Constraint, event_ndim: int = 0) -> None:
        self.constraint, self.event_ndim = constraint, event_ndim

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, owner: Distribution | None, kind: type | None = None) -> Tensor:
        if owner is None:
            return self  # type: ignore[return-value]
        x = getattr(owner, f"_{self.name}")
        return owner._batched(x, x.shape[x.ndim - self.event_ndim :])

    def __set__(self, owner: Distribution, value: object) -> NoReturn:
        raise AttributeError(f"{self.name} cannot be replaced; make a new {type(owner).__name__}")


class Distribution:
    """The base of the distributions. One object is a batch of independent ones.

    A draw has the shape sample_shape + batch_shape + event_shape, and `log_prob` gives one number
    for each event. A subclass of your own overrides the methods that it needs.

    Parameters that are all Python numbers become float32, except inside `pg.grad` and the other
    transforms. For float64, give one as a float64 tensor or array.

    Args:
        batch_shape: The shape of the batch.
        event_shape: The shape of one draw from one distribution.
        validate_args: False skips the checks of the parameters and of the values given.

    Example:
        >>> d = pg.distributions.Dirichlet(pg.ones(4, 3))
        >>> d.batch_shape, d.event_shape, d.log_prob(d.sample((10,))).shape
        ((4,), (3,), (10, 4))
    """

    has_rsample = False
    _validate_args = True
    _support = REAL
    _parameters: tuple[str, ...] = ()  # the names that `repr` shows
    _like: Tensor  # a parameter, whose dtype plain numbers take

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self.batch_shape, self.event_shape = tuple(batch_shape), tuple(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turn the checks on or off for all distributions that were not given `validate_args`."""
        Distribution._validate_args = bool(value)

    def _accept(self, validate_args: bool | None, **given: TensorLike) -> list[Tensor]:
        """Check the parameters, find the shapes, and return the parameters in one float dtype."""
        Distribution.__init__(self, validate_args=validate_args)
        tensors = Tensor._operands(*given.values())
        dtype = dtypes.floating(dtypes.promote(*[x.dtype for x in tensors]))
        tensors, batches = [x._cast(dtype) for x in tensors], []
        for name, x in zip(given, tensors):
            argument = getattr(type(self), name)
            if x.ndim < argument.event_ndim or 0 in x.shape[x.ndim - argument.event_ndim :]:
                kind = ["vectors", "matrices"][argument.event_ndim - 1]
                raise ValueError(f"{self._role(name)} must hold {kind}, but has shape {x.shape}")
            batches.append(x.shape[: x.ndim - argument.event_ndim])
            if not argument.constraint.surely_holds(given[name]):
                self._check(argument.constraint, x, name)
        self.batch_shape = broadcast_shapes(*batches)
        self._parameters, self._like = tuple(given), tensors[0]
        return tensors

    def _role(self, name: str) -> str:
        return f"{type(self).__name__}'s {name}"

    def _check(self, constraint: Constraint, x: Tensor, name: str) -> None:
        if self._validate_args:
            constraint.check(x, self._role(name))

    def _value(self, value: TensorLike) -> Tensor:
        """Return a value as a tensor of floats, if it fits the shapes and lies in the support."""
        x, event = self._floats(value), self.event_shape
        if event and x.shape[-len(event) :] != event:
            raise ValueError(f"{self._role('value')} must end in shape {event}, not {x.shape}")
        self._check(self._support, x, "value")
        return x

    def _floats(self, value: TensorLike) -> Tensor:
        x = self._like._operand(value)
        return x if x.dtype.kind == "f" else x._cast(self._like.dtype)

    def _batched(self, x: Tensor, event: Shape = ()) -> Tensor:
        """Broadcast a result to the whole batch, as it may not depend on every parameter."""
        shape = self.batch_shape + event
        return x if x.shape == shape else x.broadcast_to(broadcast_shapes(x.shape, shape))

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Shape:
        if isinstance(sample_shape, int) or min(sample_shape, default=0) < 0:
            raise ValueError(f"sample_shape is a tuple of lengths, like (5,), not {sample_shape}")
        return (*integers(sample_shape), *self.batch_shape, *self.event_shape)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Return draws, which have no gradient.

        Args:
            sample_shape: The leading axes of the result, such as (1000,).
        """
        with no_grad():
            if self.has_rsample:
                return self.rsample(sample_shape)
            return self._draw(self._extended_shape(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Return draws that are differentiable in the parameters. A discrete distribution raises.

        Args:
            sample_shape: The leading axes of the result, such as (1000,).
        """
        if not self.has_rsample:
            self._lacks("rsample; differentiate the log_prob of a sample instead")
        return self._draw(self._extended_shape(sample_shape))

    def log_prob(self, value: TensorLike) -> Tensor:
        """Return the logarithm of the density, or for a discrete distribution of the probability.

        Args:
            value: Events, whose leading axes broadcast with the batch.
        """
        return self._batched(self._log_prob(self._value(value)))

    def cdf(self, value: TensorLike) -> Tensor:
        """Return P(X ≤ value). Normal, LogNormal, Uniform and Exponential have this.

        Args:
            value: Numbers that broadcast with the batch.
        """
        return self._batched(self._cdf(self._value(value)))

    def icdf(self, value: TensorLike) -> Tensor:
        """Return the quantile, which is the inverse of `cdf`.

        Args:
            value: Probabilities that broadcast with the batch.
        """
        self._check(PROBABILITY, p := self._floats(value), "probability")
        return self._batched(self._icdf(p))

    def entropy(self) -> Tensor:
        """Return the mean of -log_prob(X), in the batch's shape.

        An outcome of probability 0 adds nothing. The slope in that probability is infinite, but is
        left finite, so that a mask on `probs` gives no NaN.
        """
        return self._batched(self._entropy())

    @property
    def mean(self) -> Tensor:
        """The mean, in the shape of one draw."""
        return self._batched(self._mean(), self.event_shape)

    @property
    def mode(self) -> Tensor:
        """The likeliest value. The normal distributions, Bernoulli and Categorical have this."""
        return self._batched(self._mode(), self.event_shape)

    @property
    def variance(self) -> Tensor:
        """The variance of each element, in the shape of one draw."""
        return self._batched(self._variance(), self.event_shape)

    @property
    def stddev(self) -> Tensor:
        """The square root of the variance."""
        return self.variance.sqrt()

    def expand(self: _Self, batch_shape: Sequence[int]) -> _Self:
        """Return the distribution over a larger batch. It shares the parameters.

        Args:
            batch_shape: A shape to which the present batch shape broadcasts.
        """
        new = copy.copy(self)
        new.batch_shape = integers(batch_shape)
        if broadcast_shapes(self.batch_shape, new.batch_shape) != new.batch_shape:
            raise ValueError(f"a batch of shape {self.batch_shape} cannot become {new.batch_shape}")
        return new

    def __repr__(self) -> str:
        shown = ((name, getattr(self, name)) for name in self._parameters)
        parts = (f"{name}: {x.detach().item() if x.size == 1 else x.shape}" for name, x in shown)
        return f"{type(self).__name__}({', '.join(parts)})"

    def _lacks(self, what: str) -> NoReturn:
        raise NotImplementedError(f"{type(self).__name__} has no {what}")

    # A subclass gives the formulas that it has.
    _draw, _log_prob, _cdf, _icdf = map(_missing, ["sample", "log_prob", "cdf", "icdf"])
    _entropy, _mean, _mode, _variance = map(_missing, ["entropy", "mean", "mode", "variance"])


class Independent(Distribution):
    """A distribution whose last batch axes are taken as one event, so `log_prob` sums over them.

    Args:
        base_distribution: The distribution of the elements.
        reinterpreted_batch_ndims: How many of its batch axes join the event.
        validate_args: Has no effect, as the base distribution makes the checks.

    Example:
        >>> from pygrad.distributions import Independent, Normal
        >>> Independent(Normal(pg.zeros(5, 3), 1), 1).log_prob(pg.zeros(3)).shape
        (5,)
    """

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        base, count = base_distribution, reinterpreted_batch_ndims
        if not 0 <= (kept := len(base.batch_shape) - count) <= len(base.batch_shape):
            raise ValueError(f"a batch of shape {base.batch_shape} has no last {count} axes")
        super().__init__(base.batch_shape[:kept], base.batch_shape[kept:] + base.event_shape, False)
        self.base_dist, self.reinterpreted_batch_ndims = base, count
        self.has_rsample = base.has_rsample

    def _sum(self, x: Tensor) -> Tensor:
        return x.sum(axis=tuple(range(-self.reinterpreted_batch_ndims, 0)))

    def _value(self, value: Any) -> Any:
        return value

    def _draw(self, shape: Shape) -> Tensor:
        base = self.base_dist
        draw = base.rsample if self.has_rsample else base.sample
        return draw(shape[: len(shape) - len(base.batch_shape + base.event_shape)])

    def _log_prob(self, x: Tensor) -> Tensor:
        return self._sum(self.base_dist.log_prob(x))

    def _entropy(self) -> Tensor:
        return self._sum(self.base_dist.entropy())

    def _mean(self) -> Tensor:
        return self.base_dist.mean

    def _mode(self) -> Tensor:
        return self.base_dist.mode

    def _variance(self) -> Tensor:
        return self.base_dist.variance

    def _kl(self, q: Independent) -> Tensor:
        return self._sum(kl_divergence(self.base_dist, q.base_dist))

    def expand(self, batch_shape: Sequence[int]) -> Independent:
        count = self.reinterpreted_batch_ndims
        return Independent(self.base_dist.expand((*batch_shape, *self.event_shape[:count])), count)

    def __repr__(self) -> str:
        return f"Independent({self.base_dist}, {self.reinterpreted_batch_ndims})"


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """Return KL(p ‖ q), the mean of p.log_prob(X) - q.log_prob(X) for X drawn from p.

    An outcome whose probability under p is 0 is treated as in `entropy`.

    Args:
        p: Any of pygrad's distributions but StudentT.
        q: One of the same family and event shape, whose batch broadcasts with that of p.

    Raises:
        NotImplementedError: If there is no formula for the pair.

    Example:
        >>> from pygrad.distributions import Normal, kl_divergence
        >>> kl_divergence(Normal([0.0, 2.0], 1), Normal(0, 1))
        Tensor([0., 2.])
    """
    family: Any = next((kind for kind in type(p).__mro__ if "_kl" in vars(kind)), None)
    if family is None or not isinstance(q, family):
        raise NotImplementedError(
            f"there is no formula for KL({type(p).__name__} ‖ {type(q).__name__}); estimate it as "
            "the mean of p.log_prob(x) - q.log_prob(x) over draws x from p"
        )
    if p.event_shape != q.event_shape:
        raise ValueError(f"the event shapes {p.event_shape} and {q.event_shape} differ")
    return p._batched(q._batched(family._kl(p, q)))
