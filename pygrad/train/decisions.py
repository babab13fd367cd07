"""Turning a network's output into predicted classes."""

from typing import Any, NamedTuple

import numpy as np

from .. import nn
from ..kernels.dtypes import NDArray
from ..ops import origin
from ..tensor import Tensor
from .objective import BINARY_LOSSES, BinaryCrossEntropy
from .schema import Schema


class Reading(NamedTuple):
    """The fields of a Schema that say how to turn an output into classes."""

    one_class: bool | None
    classes: int | None
    threshold: float | None


def reading_of(schema: Schema) -> Reading:
    """Return the part of a schema that `decide` needs. It is hashable, so it can key a cache."""
    classes = None if schema.names is None else len(schema.names)
    return Reading(schema.one_class, classes, schema.threshold)


def decide(output: Tensor, loss: Any, reading: Reading) -> Tensor:
    """Return the predicted class number, or if the outputs are independent, a bool for each."""
    (one_class, classes, threshold), kind = reading, origin.kind_of(output)
    if one_class is None:
        one_class = isinstance(loss, nn.NLLLoss) or not (
            kind in ("sigmoid", "step") or isinstance(loss, BINARY_LOSSES)
        )
    if one_class and output.ndim > 1 and output.shape[-1] > 1:
        scores = origin.logits_of(output) if kind in ("sigmoid", "step") else None  # no ties
        return (output if scores is None else scores)[..., :classes].argmax(-1)
    if threshold is None:
        takes_logits = loss is None or isinstance(loss, BinaryCrossEntropy | nn.BCEWithLogitsLoss)
        threshold = 0 if takes_logits else 0.5
    return output > (0.5 if kind else threshold)


def labels_of(decisions: NDArray, schema: Schema) -> NDArray:
    """Convert the result of `decide` to labels like those that `fit` was given."""
    if decisions.dtype == bool:
        if decisions.ndim > 1 and decisions.shape[-1] > 1:
            return decisions.astype(bool if schema.label_dtype == "bool" else np.int64)
        decisions = (decisions[..., 0] if decisions.ndim > 1 else decisions).astype(np.int64)
    if (names := schema.names) is not None:
        return names.take(decisions, mode="clip")
    return decisions.astype(schema.label_dtype) if schema.label_dtype else decisions
