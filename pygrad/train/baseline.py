"""The loss of the best constant output, against which a History judges what was learned."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .. import nn
from ..autograd import enable_grad, grad
from ..functions import where
from ..io.primitives import aside
from ..kernels.dtypes import INT64, NDArray
from ..kernels.layout import Shape
from ..ops import origin
from ..tensor import Tensor
from .data.arrays import Batching, Data
from .rows import Picks, Rows
from .target_sample import TargetSample
from .weights import Weighting

MOST_OUTPUTS, MOST_BATCHES, MOST_STEPS, PATIENCE = 1 << 21, 64, 200, 12  # of a search


class Bounds(NamedTuple):
    """The loss of the best constant output, and that of a perfect one. Either may be unknown."""

    constant: float | None = None
    perfect: float | None = None
    error_rate: float | None = None  # of the best constant, where its loss tells nothing


class Link(NamedTuple):
    """A function from any real numbers to the outputs that a loss accepts, and its inverse."""

    forward: Callable[[Tensor], Tensor]
    inverse: Callable[[NDArray], NDArray]


def _log(p: NDArray) -> NDArray:
    logs: NDArray = np.log(np.maximum(p, 1e-12))
    return logs


_IDENTITY = Link(lambda x: x, lambda y: y)
_SOFTMAX = Link(lambda x: x.softmax(-1), _log)
_LOG_SOFTMAX = Link(lambda x: x.log_softmax(-1), _log)
_SIGMOID = Link(lambda x: x.sigmoid(), lambda p: _log(p) - _log(1 - p))
_LOGITS = _SIGMOID._replace(forward=_IDENTITY.forward)


def bounds_of(sample: TargetSample) -> Bounds:
    """Return the Bounds, as `fit` would report a loss: weighted, and without padding or l2."""
    if not sample.parts:
        return Bounds()
    first = sample.parts[0][0]
    loss, task = first.objective.loss, first.objective.task
    if isinstance(loss, nn.PerceptronLoss):  # which is 0 for any score of 0
        y = np.concatenate([x.y.values.reshape(-1, *x.output[-1:]) for x, _ in sample.parts])
        frequencies = np.atleast_1d((y > 0.5).mean(0))
        is_one_hot = len(frequencies) > 1 and math.isclose(frequencies.sum(), 1)
        errors = (
            1 - frequencies.max() if is_one_hot else np.minimum(frequencies, 1 - frequencies).mean()
        )
        return Bounds(0.0, 0.0, float(errors))
    if task == "class" and first.y.dtype is INT64:
        return _of_labels(sample.parts)
    with aside(), np.errstate(all="ignore"):
        if task is None:
            return _Search(sample, *_link_of(sample.output())).bounds()
        binary = _SIGMOID if isinstance(loss, nn.BCELoss) else _LOGITS
        link = {"class": _LOG_SOFTMAX, "binary": binary, "value": _IDENTITY}[task]
        return _Search(sample, link, None).bounds()


def _link_of(output: Tensor) -> tuple[Link, NDArray]:
    """Guess which link made an output. Return it, and the input that gives that output."""
    values = output.numpy()
    if origin.kind_of(output) == "sigmoid":
        return _SIGMOID, _SIGMOID.inverse(values)
    for link, probabilities in ((_SOFTMAX, values), (_LOG_SOFTMAX, np.exp(values))):
        is_wide = values.ndim > 1 and values.shape[-1] > 1
        if (
            is_wide
            and probabilities.min() >= 0
            and np.allclose(probabilities.sum(-1), 1, atol=1e-4)
        ):
            return link, _log(probabilities)
    return _IDENTITY, values


def _of_labels(parts: list[tuple[Weighting, int]]) -> Bounds:
    """Return a cross-entropy's Bounds. The best constant is the weighted class frequencies."""
    first = parts[0][0]
    classes, smoothing = first.output[-1], getattr(first.objective.loss, "label_smoothing", 0)
    totals, steps = np.zeros(classes), 0.0
    for weighting, rows in parts:
        picks = Picks(slice(None), 1, len(weighting.y.values))
        weights, (mask, labels) = weighting.of(picks).weights, weighting.labels(picks)
        weights = weights.reshape(weights.shape + (1,) * (mask.ndim - weights.ndim)) * mask
        totals += rows / picks.batch * np.bincount(labels.ravel(), weights.ravel(), classes)
        steps += rows / picks.batch * mask.sum()
    own = np.ones(classes) if first.loss_weights is None else first.loss_weights
    if not totals @ own:
        return Bounds()
    masses = own * ((1 - smoothing) * totals + smoothing / classes * totals.sum())
    constant = -masses @ _log(masses / masses.sum()) / (totals @ own)
    smoothed = smoothing / classes + (1 - smoothing) * np.eye(1, classes)[0]
    each = 1
    if first.objective.sums_rows:
        each = steps / sum(rows for _, rows in parts) * (totals @ own) / totals.sum()
    return Bounds(float(constant * each), float(-smoothed @ _log(smoothed) * each))


class _Batch(NamedTuple):
    y: Tensor
    shares: Tensor | None
    output: Shape
    factor: float  # the weight of its loss in the total


class _Search:
    """Finds the constant output with the least loss. `known` holds valid inputs of the link."""

    def __init__(self, sample: TargetSample, link: Link, known: NDArray | None) -> None:
        first = sample.parts[0][0]
        self.objective, self.link, self.known = first.objective, link, known
        self.floats = sample.floats
        self._totals = np.zeros(2)  # of the counts, and of the weights
        size = None if first.objective.task else sample.batch_size  # a user's loss may depend on it
        self._batches = [
            batch for part in sample.parts for batch in self._cut(*part, size, len(sample.parts))
        ]
        self._has_values = first.y.values.shape[1:] == first.output
        is_ragged = first.lengths is not None or len({x.output for x, _ in sample.parts}) > 1
        if self._has_values and not is_ragged and first.objective.task != "class":
            self._shape = first.output
        else:  # the same at every step
            self._shape = first.output[is_ragged:][-1:]

    def _cut(self, part: Weighting, rows: int, size: int | None, parts: int) -> Iterator[_Batch]:
        data = Data(Rows(np.empty((len(part.y.values), 1)), self.floats), None, self.floats, part)
        most = max(2, MOST_OUTPUTS // parts // max(1, math.prod(part.output)))
        most = most if size is None else size * max(1, min(most // size, MOST_BATCHES // parts))
        data.rows = np.random.default_rng(0).permutation(len(data))[:most]
        self._totals += rows / len(data) * np.array(data.weight_sums())
        for batches, sizes, _ in data.chunks(Batching(size or len(data))):
            for step, count in enumerate(np.broadcast_to(sizes, batches.y.layout.shape[:1])):
                y, mask, loss_weights = (
                    x and Tensor._wrap(x)[step] for x in (batches.y, batches.real, batches.shares)
                )
                y = y if y.dtype is INT64 else y.astype(self.floats)
                if mask is not None:
                    y = where(mask.reshape(mask.shape + (1,) * (y.ndim - mask.ndim)), y, 0)
                factor = rows / len(data) * (1 if self.objective.sums_rows else count)
                yield _Batch(y, loss_weights, (len(y), *part.output), float(factor))

    def _loss(self, inputs: Iterable[Tensor]) -> Tensor | None:
        """Return the loss for each batch's input to the link, or None outside its domain."""
        total = Tensor(0.0, dtype=self.floats)
        try:
            for x, (y, loss_weights, shape, factor) in zip(inputs, self._batches):
                output = self.link.forward(x.broadcast_to(shape))
                total = total + self.objective(output, y, loss_weights) * float(
                    factor / self._totals[1]
                )
        except ValueError:
            return None
        return total if math.isfinite(total.item()) else None

    @enable_grad()
    def _at(self, point: NDArray) -> tuple[float, NDArray]:
        """Return a constant's loss, and the signs of its gradient."""
        x = Tensor(point, requires_grad=True, dtype=self.floats)
        if (loss := self._loss([x] * len(self._batches))) is None:
            return math.inf, 0 * point
        (slope,) = grad(loss, [x], allow_unused=True) if loss.requires_grad else [None]
        return loss.item(), 0 * point if slope is None else np.nan_to_num(np.sign(slope.numpy()))

    def bounds(self) -> Bounds:
        if not self._totals[1] > 0:
            return Bounds()
        starts, spread, perfect = [np.zeros(self._shape)], np.ones(self._shape), None
        if self.known is not None:
            starts.append(self.known.reshape(-1, *self._shape).mean(0))
        if self._has_values:
            each = [batch.y.numpy().astype(float) for batch in self._batches]
            y = np.concatenate([x.reshape(-1, *self._shape) for x in each])
            starts += [self.link.inverse(y.mean(0)), self.link.inverse(np.median(y, 0))]
            spread = np.where(y.std(0) > 0, y.std(0), 1)
            exact = self._loss(Tensor(self.link.inverse(x), dtype=self.floats) for x in each)
            perfect = None if exact is None else exact.item()
        constant = self._least(min(starts, key=lambda x: self._at(x)[0]), spread / 4)
        return Bounds(constant, perfect) if math.isfinite(constant) else Bounds()

    def _least(self, point: NDArray, steps: NDArray) -> float:
        """Return the least loss found by Rprop, which handles any scale, and kinks as in |x|."""
        least, signs = self._at(point)
        waited = 0
        for _ in range(MOST_STEPS):
            loss, new = self._at(trial := point - steps * signs)
            waited = 0 if loss < least - 1e-5 * abs(least) else waited + 1
            least = min(least, loss)
            if waited == PATIENCE:
                break
            if math.isfinite(loss):
                point, signs, steps = trial, new, steps * np.where(new * signs > 0, 1.3, 0.5)
            else:
                steps = steps / 4
        return least
