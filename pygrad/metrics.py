"""Scores of predictions. Each takes (y_true, y_pred), as arrays, lists, series or tensors.

For the class metrics, `y_pred` is labels or what `predict` returns: a row of scores for each
label, or one probability of class 1. `y_true` is labels or one-hot rows. Where both have a column
for each label, and some row of `y_true` has several ones or none, each column is a task of its own.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .datasets.tables import as_array, as_numbers, check_finite
from .kernels.dtypes import NDArray

__all__ = ["accuracy", "auc", "confusion_matrix", "f1", "precision", "r2", "recall"]

MAX_CLASSES = 10_000  # in a confusion matrix
#: The logs' "auc" counts rows in so many equal bins of the logit, between minus and plus the limit.
AUC_BINS, AUC_LOGIT_LIMIT = 2048, 16
Label: TypeAlias = str | float


def accuracy(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    """Return the fraction of the labels that are predicted correctly.

    Args:
        y_true: The true labels, (rows,), as numbers or text, or one-hot rows.
        y_pred: The predicted labels, class scores (rows, classes), or probabilities of class 1.

    Example:
        >>> pg.metrics.accuracy([0, 1, 1, 2], [0, 1, 2, 2])
        0.75
        >>> pg.metrics.accuracy([0, 1], [[0.9, 0.1], [0.2, 0.8]])
        1.0
    """
    truth, prediction, _ = as_labels(y_true, y_pred)
    return float(np.mean(truth == prediction))


def auc(y_true: ArrayLike, y_pred: ArrayLike, *, pos_label: Label | None = None) -> float:
    """Return the area under the ROC curve: how often a positive row outscores a negative one.

    A tie counts half. 1 is perfect, and 0.5 no better than chance. With over two classes, or
    several labels a row, it is the mean area of each class against the rest.

    Args:
        y_true: The true labels, (rows,), as numbers or text, or a row of 0 and 1 for each.
        y_pred: What `predict_proba` returns: a column for each class, in sorted order. Or for two
            classes, one score of the positive class.
        pos_label: The one class to score. For a single score it is by default the later class in
            sorted order, such as 1, True or "yes".

    Raises:
        ValueError: If `y_true` has only one class.

    Example:
        >>> pg.metrics.auc([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9])
        0.75
    """
    truth = _text_or_finite(y_true, "y_true")
    scores = check_finite(as_numbers(y_pred, "y_pred"), "y_pred")
    if len(truth) != len(scores) or not truth.size or max(truth.ndim, scores.ndim) > 2:
        raise ValueError(f"y_true has shape {truth.shape} and y_pred {scores.shape}: no rows match")
    truth, scores = truth.reshape(len(truth), -1), scores.reshape(len(scores), -1)
    if truth.shape[1] > 1:
        if truth.shape != scores.shape or not np.isin(truth, (0, 1)).all() or pos_label is not None:
            raise ValueError("rows of y_true must be 0 and 1, match y_pred, and have no pos_label=")
        is_positive = truth == 1
    else:
        classes, width = np.unique(truth), scores.shape[1]
        if width > 1 and classes.dtype.kind != "U":
            classes = _column_labels(classes, width)
        if len(classes) != max(width, 2):
            raise ValueError(
                f"y_pred has scores for {max(width, 2)} classes, but y_true has {len(classes)}"
            )
        chosen = np.arange(len(classes))[-width:]
        if pos_label is not None:
            chosen = class_numbers(np.array([pos_label]), classes)
        is_positive, scores = truth == classes[chosen], scores[:, chosen] if width > 1 else scores
    ranks = (np.unique(column, return_inverse=True)[1] for column in scores.T)
    area = _mean_area(map(_counts_by_rank, is_positive.T, ranks))
    if np.isnan(area):
        raise ValueError("auc needs both positive and negative rows, but y_true has one class")
    return area


def _counts_by_rank(is_positive: NDArray, ranks: NDArray, size: int = 0) -> NDArray:
    """Return (ranks, 2): how many negative and positive rows have each rank."""
    length = 2 * (size or ranks.max() + 1)
    return np.bincount(2 * ranks + is_positive, minlength=length).reshape(-1, 2)


def _mean_area(counts_by_class: Iterable[NDArray]) -> float:
    """Return the mean area of the classes that have rows of both kinds, or NaN if none has."""
    areas = [
        positive @ (negative.cumsum() - negative / 2) / positive.sum() / negative.sum()
        for negative, positive in (counts.T for counts in counts_by_class)
        if negative.any() and positive.any()
    ]
    return float(np.mean(areas)) if areas else np.nan


def confusion_matrix(
    y_true: ArrayLike, y_pred: ArrayLike, labels: ArrayLike | None = None
) -> NDArray:
    """Return (classes, classes) counts: [i, j] is how often class i was predicted to be class j.

    Args:
        y_true: The true labels, (rows,), as numbers or text, or one-hot rows.
        y_pred: The predicted labels, class scores (rows, classes), or probabilities of class 1.
        labels: All the classes, in the order wanted. By default they are those that occur, sorted,
            or one for each column of scores.

    Example:
        >>> pg.metrics.confusion_matrix(["cat", "cat", "dog"], ["cat", "dog", "dog"])
        array([[1, 1],
               [0, 1]])
    """
    truth, prediction, multilabel = as_labels(y_true, y_pred)
    if multilabel:
        raise ValueError("a confusion matrix needs one label a row; pass one column at a time")
    names = classes_of(y_true, y_pred) if labels is None else as_classes(labels)
    if (count := len(names)) > MAX_CLASSES:
        raise ValueError(f"{count} classes are over a confusion matrix's limit of {MAX_CLASSES}")
    cells = class_numbers(truth, names) * count + class_numbers(prediction, names)
    return np.bincount(cells.ravel(), minlength=count * count).reshape(count, count)


def precision(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    average: str | None = "auto",
    *,
    pos_label: Label | None = None,
) -> Any:
    """Return the fraction of a class's predictions that are right: TP / (TP + FP), or 0 if none.

    TP counts the true positives, and FP the false positives.

    Args:
        y_true: The true labels, (rows,), as numbers or text, or one-hot rows.
        y_pred: The predicted labels, class scores (rows, classes), or probabilities of class 1.
        average: How to combine the classes: "macro" (their mean), "weighted" (by their sizes),
            "micro" (from the summed counts), "binary" (class 1 alone) or None (an array, with a
            score for each). "auto" is "binary" for 0 and 1, -1 and 1, or bools, and else "macro".
        pos_label: The one class to score, in place of an average.

    Example:
        >>> pg.metrics.precision([1, 0, 0, 0], [1, 1, 0, 0])
        0.5
        >>> pg.metrics.precision([1, 0, 0, 0], [1, 1, 0, 0], average=None)
        array([1. , 0.5])
    """
    return _score("precision", y_true, y_pred, average, pos_label)


def recall(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    average: str | None = "auto",
    *,
    pos_label: Label | None = None,
) -> Any:
    """Return the fraction of a class's rows that are found: TP / (TP + FN), or 0 if it has none.

    TP counts the true positives, and FN the false negatives.

    Args:
        y_true: The true labels, (rows,), as numbers or text, or one-hot rows.
        y_pred: The predicted labels, class scores (rows, classes), or probabilities of class 1.
        average: How to combine the classes, as in `precision`.
        pos_label: The one class to score, in place of an average.

    Example:
        >>> pg.metrics.recall(["spam", "spam", "ham"], ["spam", "ham", "ham"], pos_label="spam")
        0.5
    """
    return _score("recall", y_true, y_pred, average, pos_label)


def f1(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    average: str | None = "auto",
    *,
    pos_label: Label | None = None,
) -> Any:
    """Return the harmonic mean of precision and recall: 2 TP / (2 TP + FP + FN).

    Args:
        y_true: The true labels, (rows,), as numbers or text, or one-hot rows.
        y_pred: The predicted labels, class scores (rows, classes), or probabilities of class 1.
        average: How to combine the classes, as in `precision`.
        pos_label: The one class to score, in place of an average.

    Example:
        >>> pg.metrics.f1([1, 1, 1, 0], [1, 1, 0, 0])
        0.8
    """
    return _score("f1", y_true, y_pred, average, pos_label)


def r2(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    """Return R² = 1 - Σ (y - ŷ)² / Σ (y - mean y)²: 1 is perfect, and 0 no better than the mean.

    Args:
        y_true: The true values y, (rows,) or (rows, outputs). Several outputs give their mean R².
        y_pred: The predictions ŷ, of the same shape.

    Example:
        >>> pg.metrics.r2([1.0, 2.0, 3.0], [1.0, 2.0, 4.0])
        0.5
    """
    truth = check_finite(as_numbers(y_true, "y_true"), "y_true")
    truth, prediction = _match_shapes(truth, check_finite(as_numbers(y_pred, "y_pred"), "y_pred"))
    columns = truth.shape[-1] if truth.ndim > 1 else 1
    truth, prediction = (x.reshape(-1, columns).astype(float) for x in (truth, prediction))
    variance = (truth - truth[0]).var(0)  # shifted, so that a constant's is exactly 0
    return r2_from_squares(np.square(truth - prediction).mean(0), variance)


# What `Model` and `plot` share with the functions above. Counts can be added up by batch.


def as_classes(labels: ArrayLike) -> NDArray:
    """Return the argument `labels`, checked."""
    classes = as_array(labels, "labels")
    if not 0 < len(np.unique(classes)) == len(classes) == classes.size:
        raise ValueError("labels must be a flat list that has each class once")
    return classes


def classes_of(y_true: ArrayLike, y_pred: ArrayLike) -> NDArray:
    """Return the labels that occur, in order, or those of the columns of scores."""
    truth, prediction, _ = as_labels(y_true, y_pred)
    columns = max(as_array(y, "y").size // truth.size for y in (y_true, y_pred))
    found = np.union1d(truth, prediction)
    return _column_labels(found, columns) if columns > 1 else found


def class_numbers(labels: NDArray, classes: NDArray) -> NDArray:
    """Return each label's index among the classes."""
    order = np.argsort(classes)
    if (labels.dtype.kind == "U") == (classes.dtype.kind == "U"):
        indices: NDArray = order[np.searchsorted(classes, labels, sorter=order) % len(classes)]
        labels = labels[classes[indices] != labels]
        if not labels.size:
            return indices
    raise ValueError(
        f"the label {labels.flat[0].item()!r} is not one of the classes "
        f"{np.array2string(classes, threshold=20, separator=', ')}"
    )


def class_counts(truth: NDArray, prediction: NDArray, classes: int | None) -> NDArray:
    """Return (3, classes): how often each class is predicted correctly, is true, and is predicted.

    Both are class numbers, or with `classes` None, (rows, labels) bools.
    """
    if classes is None:
        return np.stack([x.sum(0) for x in (truth & prediction, truth, prediction)])
    found = truth[truth == prediction], truth, prediction
    return np.stack([np.bincount(x.ravel(), minlength=classes) for x in found])


def check_average(average: str | None, pos_label: Label | None) -> None:
    """Raise for an unknown average, or one that contradicts `pos_label`."""
    if average not in ("auto", "binary", "macro", "micro", "weighted", None):
        raise ValueError(
            f"average is 'auto', 'binary', 'macro', 'micro', 'weighted' or None, not {average!r}"
        )
    if pos_label is not None and average not in ("auto", "binary"):
        raise ValueError(f"pos_label= scores one class, so leave out average={average!r}")


def score_from_counts(
    name: str,
    counts: NDArray,
    classes: NDArray | None,
    average: str | None = "auto",
    pos_label: Label | None = None,
) -> Any:
    """Return "precision", "recall" or "f1" from `class_counts`.

    `classes` has the label of each column, or is None if a row can have several labels.
    """
    check_average(average, pos_label)
    correct, true, predicted = counts.sum(1, keepdims=True) if average == "micro" else counts
    totals = {"precision": predicted, "recall": true, "f1": (true + predicted) / 2}[name]
    scores = correct / np.where(totals, totals, 1)
    if pos_label is not None:
        if classes is None:
            raise ValueError("pos_label= needs one label a row; average=None scores each column")
        return float(scores[class_numbers(np.array([pos_label]), classes)[0]])
    has_positive = classes is not None and classes[:3].tolist() in ([0, 1], [-1, 1])
    if average == "auto":
        average = "binary" if has_positive else "macro"
    if average is None:
        return scores
    if average != "binary":
        weights = true if average == "weighted" else true + predicted > 0
        return float(scores @ weights / max(weights.sum(), 1))
    if len(scores) > 2:
        raise ValueError(f"average='binary' needs two classes, not {len(scores)}")
    if classes is not None and not has_positive:
        raise ValueError(f"average='binary' needs pos_label= to say which of {classes} is positive")
    return float(scores[-1])


def r2_from_squares(residual: NDArray, variance: NDArray) -> float:
    """Return R² from each output's squared error and variance. A constant one scores 1 or 0."""
    ratios = np.where(variance > 0, residual / np.where(variance > 0, variance, 1), residual > 0)
    return float(1 - ratios.mean())


def _score(
    name: str, y_true: ArrayLike, y_pred: ArrayLike, average: str | None, pos_label: Label | None
) -> Any:
    truth, prediction, multilabel = as_labels(y_true, y_pred)
    if multilabel:
        truth, prediction = (x.reshape(-1, x.shape[-1]) > 0 for x in (truth, prediction))
        return score_from_counts(
            name, class_counts(truth, prediction, None), None, average, pos_label
        )
    classes = classes_of(y_true, y_pred)
    if len(classes) == 1:  # the positive class may never occur
        if pos_label is not None and isinstance(pos_label, str) == (classes.dtype.kind == "U"):
            classes = np.union1d(classes, [pos_label])
        elif classes.tolist() in ([-1], [0], [1]):
            classes = np.array([min(classes[0], 0), 1])
    numbers = class_numbers(truth, classes), class_numbers(prediction, classes)
    counts = class_counts(*numbers, len(classes))
    return score_from_counts(name, counts, classes, average, pos_label)


def _column_labels(truth: NDArray, columns: int) -> NDArray:
    """Return the label that each column of scores stands for, as a Model assigns them."""
    if truth.min(initial=0) >= 0 and truth.max(initial=0) < columns:
        return np.arange(columns)
    if len(labels := np.unique(truth)) != columns:
        raise ValueError(
            f"y_pred has {columns} columns of scores, but y_true has {len(labels)} labels, from "
            f"{labels[0]} to {labels[-1]}; pass what `predict_classes` returns"
        )
    return labels


def as_labels(y_true: ArrayLike, y_pred: ArrayLike) -> tuple[NDArray, NDArray, bool]:
    """Return labels of one shape, and whether they are multi-label: a 0 or 1 for each column."""
    truth, prediction = _text_or_finite(y_true, "y_true"), _text_or_finite(y_pred, "y_pred")
    if (truth.dtype.kind == "U") != (prediction.dtype.kind == "U"):
        raise ValueError(
            "one of y_true and y_pred is text and the other numbers; `predict_classes` returns "
            "labels like those that the model was trained on"
        )
    if truth.ndim > 1 and truth.shape[-1] == 1 < prediction.shape[-1]:
        truth = truth[..., 0]
    if truth.dtype.kind == "U":
        return *_match_shapes(truth, prediction), False
    if prediction.ndim > 1 and prediction.shape[:-1] == truth.shape and prediction.shape[-1] > 1:
        prediction = _column_labels(truth, prediction.shape[-1])[prediction.argmax(-1)]
    elif truth.ndim > 1 and truth.shape[:-1] == prediction.shape and truth.shape[-1] > 1:
        truth = _column_labels(prediction, truth.shape[-1])[truth.argmax(-1)]
    truth, prediction = _match_shapes(truth, prediction)

    has_columns = truth.ndim > 1 and truth.shape[-1] > 1
    if has_columns and truth.min() >= 0 and np.allclose(truth.sum(-1), 1):
        return truth.argmax(-1), prediction.argmax(-1), False
    if (truth % 1).any():
        raise ValueError(f"y_true holds {truth[truth % 1 != 0][0]}, which is not a class label")
    is_binary = truth.min() >= 0 and truth.max() <= 1
    if (prediction % 1).any():
        if not (is_binary and prediction.min() >= 0 and prediction.max() <= 1):
            raise ValueError(
                "y_pred is neither labels nor probabilities of 0 and 1; use `predict_classes`"
            )
        prediction = prediction > 0.5
    multilabel = has_columns and is_binary and prediction.min() >= 0 and prediction.max() <= 1
    return truth.astype(np.int64), prediction.astype(np.int64), bool(multilabel)


def _text_or_finite(y: ArrayLike, name: str) -> NDArray:
    values = as_array(y, name)
    return values if values.dtype.kind == "U" else check_finite(as_numbers(values, name), name)


def _match_shapes(truth: NDArray, prediction: NDArray) -> tuple[NDArray, NDArray]:
    if truth.shape not in (prediction.shape, (*prediction.shape, 1)) and prediction.shape != (
        *truth.shape,
        1,
    ):
        raise ValueError(
            f"y_true has shape {truth.shape} and y_pred {prediction.shape}: they must match"
        )
    if not truth.size:
        raise ValueError("there are no rows to score")
    return truth, prediction.reshape(truth.shape)


# The metrics that `Model.compile` knows by name. `train/metrics.py` adds them up over an epoch.

#: Running totals by name: counts, or arrays of them. An unfinished epoch saves them in a file.
Sums: TypeAlias = dict[str, Any]


class Predictions(NamedTuple):
    """Targets and what was predicted for them, without padding.

    Both are (rows, width) floats for a metric that reads "outputs". For "decisions", they are class
    numbers, or (rows, labels) bools if each output is a yes or no. For "probabilities", both have a
    column for each output, and y is bools.
    """

    y: NDArray
    predicted: NDArray
    classes: int | None = None  # how many there are, unless a row can have several
    center: NDArray | float = 0.0  # subtracted from y before squaring, to avoid cancellation


def _match_sums(p: Predictions) -> Sums:
    return {"labels": p.y.size, "right": np.count_nonzero(p.y == p.predicted)}


def _count_sums(p: Predictions) -> Sums:
    return {"counts": class_counts(p.y, p.predicted, p.classes)}


def _histogram_sums(p: Predictions) -> Sums:
    chances = p.predicted.astype(float)
    with np.errstate(divide="ignore"):
        places = 0.5 + np.log(chances / (1 - chances)) / (2 * AUC_LOGIT_LIMIT)
    bins = (places * AUC_BINS).clip(0, AUC_BINS - 1).astype(np.intp)
    return {"histograms": np.stack([_counts_by_rank(*x, AUC_BINS) for x in zip(p.y.T, bins.T)])}


def error_sums(p: Predictions) -> Sums:
    """Return the number of rows as "values", and four sums for each column as "errors".

    They are Σ|error|, Σerror², Σ(y - center) and Σ(y - center)².
    """
    error, offset = np.abs(p.y - p.predicted), p.y - p.center
    sums = [x.sum(0) for x in (error, error**2, offset, offset**2)]
    return {"values": len(p.y), "errors": np.stack(sums)}


def _mae_from_sums(sums: Sums) -> float:
    return float((sums["errors"][0] / sums["values"]).mean())


def _mse_from_sums(sums: Sums) -> float:
    return float((sums["errors"][1] / sums["values"]).mean())


def _r2_from_sums(sums: Sums) -> float:
    _, squared, offset, offset_squared = sums["errors"] / sums["values"]
    return r2_from_squares(squared, offset_squared - offset**2)


class Metric(NamedTuple):
    """A metric with a name. A `sums` function that several metrics use runs only once."""

    #: The predicted classes, their probabilities, or the network's values.
    reads: Literal["decisions", "probabilities", "outputs"]
    sums: Callable[[Predictions], Sums]  # what some batches add to the totals
    value: Callable[[Sums], float] | None  # None for those of `score_from_counts`
    higher_is_better: bool


METRICS = {
    "accuracy": Metric(
        "decisions", _match_sums, lambda s: s["right"] / s["labels"], higher_is_better=True
    ),
    "precision": Metric("decisions", _count_sums, None, higher_is_better=True),
    "recall": Metric("decisions", _count_sums, None, higher_is_better=True),
    "f1": Metric("decisions", _count_sums, None, higher_is_better=True),
    "auc": Metric(
        "probabilities",
        _histogram_sums,
        lambda s: _mean_area(s["histograms"]),
        higher_is_better=True,
    ),
    "mae": Metric("outputs", error_sums, _mae_from_sums, higher_is_better=False),
    "mse": Metric("outputs", error_sums, _mse_from_sums, higher_is_better=False),
    "rmse": Metric(
        "outputs", error_sums, lambda s: _mse_from_sums(s) ** 0.5, higher_is_better=False
    ),
    "r2": Metric("outputs", error_sums, _r2_from_sums, higher_is_better=True),
}


def best_mode(metric: str, otherwise: str = "min") -> str:
    """Return "max" if higher is better for an entry of the logs, and "min" if lower is.

    METRICS says which for its own names. For any other, it is guessed from the words in the name.
    """
    if known := METRICS.get(metric.removeprefix("val_")):
        return "max" if known.higher_is_better else "min"
    name = metric.lower()
    if re.search(r"loss|error|(\b|_)(err|r?mse|mae)(\b|_)", name):
        return "min"
    is_score = re.search(r"accuracy|acc(?![a-z])|precision|recall|f1|r2|auc|score", name)
    return "max" if is_score else otherwise
