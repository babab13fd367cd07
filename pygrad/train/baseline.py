"""The loss of the best constant output, against which a History judges what was learned.

It is computed only on request, from a small sample of the targets that the fit keeps.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import nn
from ..autograd import enable_grad, grad, no_grad
from ..kernels.dtypes import INT64, NDArray
from ..kernels.layout import Shape
from ..kernels.random import isolated_scope
from ..ops import provenance
from ..tensor import Tensor
from .data import Source
from .data.arrays import Batching, ChunkIndex, Dataset, RowSource, Targets
from .data.order import rows_at
from .network import ForwardContext
from .step import masked_targets

SAMPLE_VALUES, MIN_ROWS, MAX_PARTS = 1 << 13, 64, 32  # of the sample
MAX_OUTPUTS, MAX_BATCHES, MAX_ITERATIONS, PATIENCE = 1 << 21, 64, 200, 12  # of a search
_GOLDEN = (5**0.5 - 1) / 2


class TargetSample:
    """A sample of the targets. Each of `parts` is (targets, how many rows they represent).

    A stream's parts come through `add_merged`, during its first epoch.
    """

    def __init__(self, source: Source, network: nn.Module, batch_size: int | None) -> None:
        self.parts: list[tuple[Targets, int]] = []
        self.batch_size, self._merged_count, self._stride = batch_size, 0, 1
        if isinstance(source, Dataset):
            self.parts.append(_sample_of(source, SAMPLE_VALUES, MIN_ROWS))
            self.float_dtype = source.float_dtype
            inputs = [source.x.values, source.lengths, *(x.values for x in source.more_x)]
            objective = self.parts[0][0].objective
        else:
            assert source.reader.objective is not None
            inputs = [source.first.x, source.first.lengths, *source.first.more_x]
            objective = source.reader.objective
        if objective.task is None:
            self._probe = network, [None if x is None else np.array(x[:2]) for x in inputs]

    def add_merged(self, data: Dataset, batch_size: int) -> None:
        """Sample a stream's merged batches, evenly spaced however many will come."""
        self.batch_size, self.float_dtype = self.batch_size or batch_size, data.float_dtype
        if not self._merged_count % self._stride:
            self.parts.append(_sample_of(data, SAMPLE_VALUES // 4, MIN_ROWS // 4))
        if len(self.parts) == MAX_PARTS:
            self.parts, self._stride = self.parts[::2], 2 * self._stride
        self._merged_count += 1

    @no_grad()
    def output(self) -> Tensor:
        """Return the network's output for two rows, which shows what a user's loss takes."""
        network, inputs = self._probe
        tensors: list[Any] = [None if x is None else Tensor(x) for x in inputs]
        with ForwardContext(network, False) as context:
            return context.output(*tensors)


@functools.cache
def _jittered_positions() -> NDArray:
    """Return a jittered point in each [i, i + 1), so as not to line up with periodic data."""
    whole = np.arange(SAMPLE_VALUES)
    return whole + whole * _GOLDEN % 1


def _sample_of(data: Dataset, values: int, min_rows: int) -> tuple[Targets, int]:
    """Return a copy of some evenly spread targets, and the number of rows that they stand for."""
    targets, rows = data.targets, data.rows
    assert targets is not None
    count = max(min_rows, values // max(1, targets.y.values[:1].size))
    if len(rows) > count:
        rows = rows_at(rows, (_jittered_positions()[:count] * (len(rows) / count)).astype(INT64))
    index = slice(rows.start, rows.stop) if isinstance(rows, range) else rows[:]
    lengths, sample_weights = (
        None if x is None else np.array(x[index]) for x in (targets.lengths, targets.sample_weights)
    )
    y = RowSource(np.array(targets.y.values[index]), targets.y.dtype)
    return targets._replace(y=y, lengths=lengths, sample_weights=sample_weights), len(data)


class ReferenceLosses(NamedTuple):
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


def reference_losses(sample: TargetSample) -> ReferenceLosses:
    """Return the losses as `fit` would report them: weighted, and without padding or l2."""
    if not sample.parts:
        return ReferenceLosses()
    first = sample.parts[0][0]
    loss, task = first.objective.loss, first.objective.task
    if isinstance(loss, nn.PerceptronLoss):  # which is 0 for any score of 0
        y = np.concatenate([x.y.values.reshape(-1, *x.output[-1:]) for x, _ in sample.parts])
        frequencies = np.atleast_1d((y > 0.5).mean(0))
        is_one_hot = len(frequencies) > 1 and math.isclose(frequencies.sum(), 1)
        if is_one_hot:
            return ReferenceLosses(0.0, 0.0, float(1 - frequencies.max()))
        return ReferenceLosses(0.0, 0.0, float(np.minimum(frequencies, 1 - frequencies).mean()))
    if task == "class" and first.y.dtype is INT64:
        return _cross_entropy_references(sample.parts)
    with isolated_scope(), np.errstate(all="ignore"):
        if task is None:
            return _ConstantSearch(sample, *_link_of(sample.output())).references()
        binary = _SIGMOID if isinstance(loss, nn.BCELoss) else _LOGITS
        link = {"class": _LOG_SOFTMAX, "binary": binary, "value": _IDENTITY}[task]
        return _ConstantSearch(sample, link, None).references()


def _link_of(output: Tensor) -> tuple[Link, NDArray]:
    """Guess which link made an output. Return it, and the input that gives that output."""
    values = output.numpy()
    if provenance.activation_of(output) == "sigmoid":
        return _SIGMOID, _SIGMOID.inverse(values)
    if values.ndim > 1 and values.shape[-1] > 1:
        for link, p in ((_SOFTMAX, values), (_LOG_SOFTMAX, np.exp(values))):
            if p.min() >= 0 and np.allclose(p.sum(-1), 1, atol=1e-4):
                return link, _log(p)
    return _IDENTITY, values


def _cross_entropy_references(parts: list[tuple[Targets, int]]) -> ReferenceLosses:
    """Return the losses for labels. The best constant is the weighted class frequencies."""
    first = parts[0][0]
    classes, smoothing = first.output[-1], getattr(first.objective.loss, "label_smoothing", 0)
    label_totals, target_count = np.zeros(classes), 0.0
    for targets, rows in parts:
        index = ChunkIndex(slice(None), 1, len(targets.y.values))
        weights, (mask, labels) = targets.weights(index).weights, targets.labels(index)
        weights = weights.reshape(weights.shape + (1,) * (mask.ndim - weights.ndim)) * mask
        factor = rows / index.batch_size
        label_totals += factor * np.bincount(labels.ravel(), weights.ravel(), classes)
        target_count += factor * mask.sum()
    if (loss_class_weights := first.loss_class_weights) is None:
        loss_class_weights = np.ones(classes)
    if not (denominator := label_totals @ loss_class_weights):
        return ReferenceLosses()
    smoothed_totals = (1 - smoothing) * label_totals + smoothing / classes * label_totals.sum()
    class_totals = loss_class_weights * smoothed_totals
    constant = -class_totals @ _log(class_totals / class_totals.sum()) / denominator
    smoothed = smoothing / classes + (1 - smoothing) * np.eye(1, classes)[0]
    scale = 1
    if first.objective.sums_rows:
        scale = target_count / sum(rows for _, rows in parts) * denominator / label_totals.sum()
    return ReferenceLosses(float(constant * scale), float(-smoothed @ _log(smoothed) * scale))


class _Batch(NamedTuple):
    y: Tensor
    loss_weights: Tensor | None
    output: Shape
    factor: float  # the weight of its loss in the total


class _ConstantSearch:
    """Finds the constant output with the least loss, by searching the inputs of a Link."""

    def __init__(self, sample: TargetSample, link: Link, valid_inputs: NDArray | None) -> None:
        first = sample.parts[0][0]
        self.objective, self.link, self.valid_inputs = first.objective, link, valid_inputs
        self.float_dtype = sample.float_dtype
        self._totals = np.zeros(2)  # the sum of `Dataset.weight_sums`
        size = None if first.objective.task else sample.batch_size  # a user's loss may depend on it
        self._batches: list[_Batch] = []
        for part, rows in sample.parts:
            self._batches += self._batches_of(part, rows, size, len(sample.parts))
        self._has_values = first.y.values.shape[1:] == first.output
        is_ragged = first.lengths is not None or len({x.output for x, _ in sample.parts}) > 1
        if self._has_values and not is_ragged and first.objective.task != "class":
            self._shape = first.output
        else:  # the same at every step
            self._shape = (first.output[1:] if is_ragged else first.output)[-1:]

    def _batches_of(
        self, part: Targets, rows: int, size: int | None, parts: int
    ) -> Iterator[_Batch]:
        unused_x = RowSource(np.empty((len(part.y.values), 1)), self.float_dtype)
        data = Dataset(unused_x, None, self.float_dtype, part)
        max_rows = max(2, MAX_OUTPUTS // parts // max(1, math.prod(part.output)))
        if size is not None:
            max_rows = size * max(1, min(max_rows // size, MAX_BATCHES // parts))
        data.rows = np.random.default_rng(0).permutation(len(data))[:max_rows]
        self._totals += rows / len(data) * np.array(data.weight_sums())
        for chunk in data.chunks(Batching(size or len(data))):
            stacked = chunk.batches.y, chunk.batches.mask, chunk.batches.loss_weights
            for step, count in enumerate(np.broadcast_to(chunk.batch_weights, chunk.batch_count)):
                y, mask, weights = (None if x is None else Tensor._wrap(x)[step] for x in stacked)
                assert y is not None
                y = masked_targets(y, mask, self.float_dtype)
                factor = rows / len(data) * (1 if self.objective.sums_rows else count)
                yield _Batch(y, weights, (len(y), *part.output), float(factor))

    def _loss(self, inputs: Iterable[Tensor]) -> Tensor | None:
        """Return the loss for each batch's input to the link, or None outside its domain."""
        total = Tensor(0.0, dtype=self.float_dtype)
        try:
            for x, (y, loss_weights, shape, factor) in zip(inputs, self._batches):
                output = self.link.forward(x.broadcast_to(shape))
                weight = float(factor / self._totals[1])
                total = total + self.objective(output, y, loss_weights) * weight
        except ValueError:
            return None
        return total if math.isfinite(total.item()) else None

    @enable_grad()
    def _loss_and_signs(self, point: NDArray) -> tuple[float, NDArray]:
        """Return a constant's loss, and the signs of its gradient."""
        x = Tensor(point, requires_grad=True, dtype=self.float_dtype)
        if (loss := self._loss([x] * len(self._batches))) is None:
            return math.inf, 0 * point
        (gradient,) = grad(loss, [x], allow_unused=True) if loss.requires_grad else [None]
        signs = 0 * point if gradient is None else np.nan_to_num(np.sign(gradient.numpy()))
        return loss.item(), signs

    def references(self) -> ReferenceLosses:
        if not self._totals[1] > 0:
            return ReferenceLosses()
        starts, scale, perfect = [np.zeros(self._shape)], np.ones(self._shape), None
        if self.valid_inputs is not None:
            starts.append(self.valid_inputs.reshape(-1, *self._shape).mean(0))
        if self._has_values:
            targets = [batch.y.numpy().astype(float) for batch in self._batches]
            y = np.concatenate([x.reshape(-1, *self._shape) for x in targets])
            starts += [self.link.inverse(y.mean(0)), self.link.inverse(np.median(y, 0))]
            scale = np.where(y.std(0) > 0, y.std(0), 1)
            exact = self._loss(
                Tensor(self.link.inverse(x), dtype=self.float_dtype) for x in targets
            )
            perfect = None if exact is None else exact.item()
        constant = self._minimize(min(starts, key=lambda x: self._loss_and_signs(x)[0]), scale / 4)
        return ReferenceLosses(constant, perfect) if math.isfinite(constant) else ReferenceLosses()

    def _minimize(self, point: NDArray, step_sizes: NDArray) -> float:
        """Return the least loss found by Rprop, which handles any scale, and kinks as in |x|."""
        best_loss, signs = self._loss_and_signs(point)
        waited = 0
        for _ in range(MAX_ITERATIONS):
            loss, new_signs = self._loss_and_signs(candidate := point - step_sizes * signs)
            waited = 0 if loss < best_loss - 1e-5 * abs(best_loss) else waited + 1
            best_loss = min(best_loss, loss)
            if waited == PATIENCE:
                break
            if math.isfinite(loss):
                step_sizes = step_sizes * np.where(new_signs * signs > 0, 1.3, 0.5)
                point, signs = candidate, new_signs
            else:
                step_sizes = step_sizes / 4
        return best_loss
