"""How much each row or step counts in the loss: padding, sample weights and class weights."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..datasets.tables import as_numbers
from ..kernels.dtypes import INT64, NDArray
from ..kernels.layout import Shape
from ..metrics import class_numbers
from .data.validate import Place, refuse_where
from .objective import Objective
from .rows import Picks, Rows
from .schema import Schema


class Weighed(NamedTuple):
    """The mask, loss weights and counts of targets, each (steps, batch) or (steps, batch, time).

    `real` is the mask, False for padding. A batch's loss is Σ weight · mask · loss / Σ count.
    """

    real: NDArray
    weights: NDArray
    counts: NDArray


class Weighting(NamedTuple):
    """The targets, with all that sets their loss weights: lengths, sample and class weights."""

    y: Rows
    objective: Objective
    output: Shape  # of one row
    lengths: NDArray | None = None
    by_sample: NDArray | None = None
    by_class: NDArray | None = None
    ignores: bool = False  # whether some label is the loss's ignore_index

    @property
    def row_bytes(self) -> int:
        """What a row's target and its output take in a chunk."""
        return self.y.row_bytes + 4 * math.prod(self.output)

    @property
    def loss_weights(self) -> NDArray | None:
        """The class weights of the loss itself, its `weight`. Its mean divides by their sum."""
        weight = getattr(self.objective.loss, "weight", None)
        has_labels = self.objective.task == "class" and self.y.dtype is INT64
        return weight.numpy() if has_labels and weight is not None else None

    @property
    def is_padded(self) -> bool:
        """Whether some targets are padding or ignored."""
        return self.lengths is not None or self.ignores

    @property
    def is_scaled(self) -> bool:
        """Whether there are weights."""
        return self.by_sample is not None or self.by_class is not None

    @property
    def is_even(self) -> bool:
        """Whether every target counts equally."""
        return not (self.is_padded or self.is_scaled) and self.loss_weights is None

    def labels(self, picks: Picks) -> tuple[NDArray, NDArray]:
        """Return a mask of the targets that count, and their class numbers, with 0 elsewhere."""
        y, mask = picks.of(self.y.values), self._within_lengths(picks)
        if self.y.dtype is not INT64:
            y = y > 0.5 if y.ndim == 2 else y.argmax(-1) if y.shape[-1] > 1 else y[..., 0] > 0.5
        elif self.ignores:
            mask = _aligned(mask, y) & (y != self.objective.loss.ignore_index)
        mask = np.broadcast_to(_aligned(mask, y), y.shape)
        return mask, np.where(mask, y, 0).astype(INT64)

    def _within_lengths(self, picks: Picks) -> NDArray:
        if self.lengths is None:
            return np.ones((picks.steps, picks.batch), bool)
        return np.arange(self.y.values.shape[1]) < picks.of(self.lengths)[..., None]

    def of(self, picks: Picks) -> Weighed:
        """Return the mask, the loss weights and the counts for some batches."""
        own, mask = self.loss_weights, self._within_lengths(picks)
        weights = counts = np.ones(mask.shape)
        if self.ignores or self.by_class is not None or own is not None:
            mask, labels = self.labels(picks)
            weights = weights if self.by_class is None else self.by_class[labels]
            counts = counts if own is None else own[labels]
        if self.by_sample is not None:
            given = picks.of(self.by_sample)
            weights = _aligned(weights, given) * _aligned(given, weights)
        shape = max(mask.shape, weights.shape, key=len)
        mask, weights, counts = (_spread(x, shape) for x in (mask, weights, counts))
        counts = counts * mask
        if self.objective.sums_steps:
            steps = mask.sum(tuple(range(2, mask.ndim)), keepdims=True)
            counts = mask / np.maximum(steps, 1)
        return Weighed(mask, np.where(mask, weights, 0), counts)


def _aligned(x: NDArray, other: NDArray) -> NDArray:
    """Add axes at the end, so that x broadcasts along the first axes of the other."""
    return x.reshape(x.shape + (1,) * (other.ndim - x.ndim))


def _spread(x: NDArray, shape: tuple[int, ...]) -> NDArray:
    return np.broadcast_to(x.reshape(x.shape + (1,) * (len(shape) - x.ndim)), shape)


def read_sample_weights(
    weights: Any, y: NDArray, per_step: bool, lengths: NDArray | None, place: Place
) -> NDArray:
    """Return a weight for each row, or for each step of each row."""
    values = as_numbers(weights, place.role)
    values = values[:, 0] if values.shape == (len(y), 1) else values
    if values.shape not in (y.shape[:1], y.shape[: 1 + per_step]):
        raise ValueError(
            f"{place.role} has shape {values.shape}, but needs a weight for each of {len(y)} rows"
        )
    problem = ", but weights are finite and not negative"
    padding = lengths if values.ndim > 1 else None
    refuse_where(lambda w: ~((w >= 0) & (w < np.inf)), values, padding, place, problem)
    return values


def read_class_weights(given: Any, schema: Schema, sizes: Any) -> NDArray:
    """Return a weight for each class, from a dict by label or "balanced". sizes() counts them."""
    if schema.classes is None:
        raise ValueError("class_weight needs one class for each row; use sample_weight instead")
    if isinstance(given, str) and given == "balanced":
        weights: NDArray = 1 / np.maximum(sizes(), 1)
        return weights
    if not isinstance(given, Mapping):
        raise TypeError(
            f"class_weight is a dict from label to weight, or 'balanced', not {given!r}"
        )
    weights = np.ones(max(2, len(schema.classes)))
    for label, weight in given.items():
        if not 0 <= weight < np.inf:
            raise ValueError(f"the class weight of {label!r} cannot be {weight}")
        is_place = schema.classes.dtype.kind == "U" and not isinstance(label, str)
        known = np.arange(len(weights)) if is_place else schema.classes
        weights[class_numbers(np.array([label]), known)] = weight
    return weights
