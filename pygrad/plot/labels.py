"""Class labels from targets and predictions, read as `metrics` reads them."""

from typing import Any

import numpy as np

from .. import metrics
from ..datasets.tables import as_array
from ..kernels.dtypes import NDArray


def one_a_row(y: Any, role: str, rows: int) -> NDArray:
    """Return (rows,) values from a column of them, or from a row of scores for each."""
    values = as_array(y, role)
    if values.ndim > 2 or len(values) != rows or not values.size:
        raise ValueError(f"{role} has shape {values.shape}, but x has {rows} rows to label")
    if values.size > rows:
        if values.dtype.kind == "U":
            raise ValueError(f"{role} has {values.shape[1]} columns of text, and may have one")
        return np.asarray(values.argmax(1))
    values = values.reshape(rows)
    whole = values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and not (values % 1).any()
    return values.astype(np.int64) if whole else values


def paired(y_true: Any, y_pred: Any, classes: NDArray | None = None) -> tuple[NDArray, NDArray]:
    """Return flat true and predicted labels. Column i of scores stands for `classes[i]`.

    Without `classes`, labels in text take their sorted order, as they do in a Model.
    """
    truth, guess = as_array(y_true, "y_true"), as_array(y_pred, "y_pred")
    if guess.dtype.kind != "U" and truth.size:
        columns = guess.size // truth.size
        text = truth.dtype.kind == "U"
        if text and classes is None:
            classes = np.unique(truth)
            if len(classes) != max(columns, 2) or (columns < 2 and guess.dtype.kind != "f"):
                raise ValueError(
                    "the true labels are text, and it is unclear which of them each prediction "
                    "stands for; pass what `predict_classes` returns"
                )
        if classes is not None and (text or _scores_for(classes, truth, guess)):
            if columns > 1 and columns != len(classes):
                raise ValueError(f"there are {columns} columns of scores for {len(classes)} labels")
            numbers = _read(metrics.class_numbers(truth, classes), guess)
            return named(numbers[0], classes), named(numbers[1], classes)
    return _read(truth, guess)


def named(numbers: NDArray, classes: NDArray) -> NDArray:
    """Return the class that each number stands for."""
    return np.asarray(classes[metrics.class_numbers(numbers, np.arange(len(classes)))])


def _scores_for(classes: NDArray, truth: NDArray, guess: NDArray) -> bool:
    """Tell whether `truth` is among these numbered classes, and `guess` is scores, not labels."""
    if classes.dtype.kind == "U" or not np.isin(truth, classes).all():
        return False
    if guess.size != truth.size:
        return guess.size > truth.size
    return truth.size == len(truth) and not np.isin(guess, classes).all() and len(classes) == 2


def _read(truth: NDArray, guess: NDArray) -> tuple[NDArray, NDArray]:
    truth, guess, multilabel = metrics._labels(truth, guess)
    if multilabel:
        raise ValueError("this picture needs one label a row; pass one column at a time")
    return truth.ravel(), guess.ravel()
