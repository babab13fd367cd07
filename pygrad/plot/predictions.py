"""Pictures of a classifier's predictions: a confusion matrix, sample images, and class regions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .. import metrics
from ..config import get_default_dtype
from ..datasets.records import Columns, as_frame
from ..datasets.tables import as_array, as_numbers, check_finite, column_names
from ..kernels.dtypes import NDArray
from ..nn.module import check_size
from ..tensor import Tensor
from . import canvas
from .canvas import ALERT_COLOR, COLORS, LETTER_WIDTH, matplotlib
from .models import evaluating

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

# The confusion matrix

MIN_FONT_SIZE = 5.5  # in points; below it, the cells are left blank


def confusion_matrix(
    y_true: ArrayLike,
    y_pred: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    normalize: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw how often each true class (row) was predicted to be each class (column).

    Args:
        y_true: The true labels, or without `y_pred`, a square matrix of counts.
        y_pred: The predicted labels, or a row of class scores for each.
        labels: The classes in the order wanted, or names for the classes 0, 1, ...
        normalize: Whether to divide each row by its sum.
        ax: The matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes.

    Example:
        >>> import matplotlib.pyplot as plt
        >>> ax = pg.plot.confusion_matrix([0, 0, 1], [0, 1, 1], labels=["cat", "dog"])
        >>> [label.get_text() for label in ax.get_xticklabels()]
        ['cat', 'dog']
        >>> plt.close(ax.figure)  # or plt.show(), to see it
    """
    if normalize not in (True, False):
        raise ValueError(f"normalize is True or False, not {normalize!r}")
    names = None if labels is None else metrics.as_classes(labels)
    counts, names = _as_counts(y_true, names) if y_pred is None else _count(y_true, y_pred, names)
    sums = counts.sum(1, keepdims=True)
    cells = counts / np.where(sums, sums, 1) if normalize else counts

    side = float(np.clip(2.6 + 0.32 * len(cells), 4, 8))
    # A new figure's axes shrink when it is laid out, so their present size is too large.
    max_length = 0.8 * 72 * side if ax is None else math.inf
    margin = 0.08 * min(30, max(len(str(name)) for name in names))
    ax = canvas.get_axes(ax, (side + 1 + margin, side + margin / 2))
    max_value = 1 if normalize or not cells.any() else cells.max()
    # Cells forced to be square would make the layout push long labels off the figure.
    image = ax.imshow(cells, cmap="Blues", vmin=0, vmax=max_value, aspect="auto")
    title = "share of the true class" if normalize else "count"
    bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label=title)
    are_integers = not normalize and not (cells % 1).any()
    if are_integers:
        bar.locator = matplotlib("ticker").MaxNLocator(6, integer=True)
    length = min(*canvas.size_in_points(ax), max_length)
    for axis in (ax.xaxis, ax.yaxis):
        canvas.label_ticks(axis, names.tolist(), length)
    ax.set(xlabel="predicted", ylabel="true")
    ax.grid(False)

    number_format = ".0f" if are_integers else ".2f"
    font_size = min(
        12,
        0.8 * length / len(cells) / (LETTER_WIDTH * max(2, len(format(max_value, number_format)))),
    )
    if font_size >= MIN_FONT_SIZE:
        for (row, column), value in np.ndenumerate(cells):
            color = "white" if value > 0.65 * max_value else "black" if value else "0.55"
            text = format(value, number_format) if value else "0"
            ax.text(column, row, text, color=color, size=font_size, ha="center", va="center")
    return ax


def _as_counts(matrix: ArrayLike, names: NDArray | None) -> tuple[NDArray, NDArray]:
    """Return a matrix that the user counted, checked, and the names of its classes."""
    counts = as_array(matrix, "the matrix")
    if counts.shape != (len(counts),) * 2 or not counts.size:
        raise ValueError(
            f"without y_pred, pass a square matrix of counts, not shape {counts.shape}"
        )
    counts = as_numbers(counts, "the matrix").astype(float)
    if not (np.isfinite(counts) & (counts >= 0)).all():
        raise ValueError("the counts must be finite and not negative")
    if names is not None and len(names) != len(counts):
        raise ValueError(f"there are {len(names)} labels for {len(counts)} classes")
    return counts, np.arange(len(counts)) if names is None else names


def _count(y_true: ArrayLike, y_pred: ArrayLike, names: NDArray | None) -> tuple[NDArray, NDArray]:
    """Return the confusion matrix, and the names of its classes."""
    truth, prediction = _label_pairs(y_true, y_pred, names)
    is_text = truth.dtype.kind == "U"
    if names is None:
        names = np.union1d(truth, prediction) if is_text else metrics.classes_of(y_true, y_pred)
    classes = names
    if not is_text and (names.dtype.kind == "U" or not np.isin([truth, prediction], names).all()):
        found = np.union1d(truth, prediction)  # the labels are names for these, not the same values
        if names.dtype.kind == "U" and len(found) == len(names):
            classes = found
        elif found[0] >= 0 and found[-1] < len(names):
            classes = np.arange(len(names))
        elif names.dtype.kind == "U":
            raise ValueError(
                f"there are {len(names)} labels for {len(found)} classes, which run from "
                f"{found[0]} to {found[-1]}"
            )
    return metrics.confusion_matrix(truth, prediction, classes), names


# Sample images

GAP, CAPTION = 0.14, 0.32  # beside and below an image whose longer side is 1


def samples(
    x: ArrayLike,
    y: ArrayLike | None = None,
    predicted: ArrayLike | None = None,
    count: int = 25,
    shape: Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a grid of images with their labels, and return the axes.

    A wrong prediction is framed, and reads "predicted ≠ true".

    Args:
        x: The images: (N, H, W), the same with 1 or 3 channels first or last, or flat rows.
        y: The true labels, (N,).
        predicted: The predicted labels, or a row of class scores for each image.
        count: How many images to draw, from the first.
        shape: The shape of one image. Without it, flat rows are taken as square images.
        ax: The matplotlib axes to draw on. By default a new figure is made.

    Example:
        >>> import matplotlib.pyplot as plt
        >>> ax = pg.plot.samples(np.ones((2, 8, 8)), y=[3, 5], predicted=[3, 6])
        >>> [text.get_text() for text in ax.texts]
        ['3', '6 ≠ 5']
        >>> plt.close(ax.figure)  # or plt.show(), to see it
    """
    rows = as_numbers(x, "x")
    if not rows.size:
        raise ValueError(f"x has no images; its shape is {rows.shape}")
    images = _scale(_as_images(rows[: check_size("count", count)], shape))
    captions, wrong = _captions(y, predicted, len(rows), len(images))

    height, width = np.divide(images.shape[1:3], max(images.shape[1:3]))
    cell_width, cell_height = width + GAP, height + (CAPTION if captions else GAP)
    columns = len(images) if len(images) <= 5 else math.ceil(math.sqrt(len(images)))
    grid = columns * cell_width, math.ceil(len(images) / columns) * cell_height
    longest = max([1, *map(len, captions)])
    inches = min(max(1, 3 / max(grid), min(2, 0.07 * longest)), 12 / max(grid))
    ax = canvas.get_axes(ax, (grid[0] * inches + 0.2, grid[1] * inches + 0.2))
    points_per_unit = min(np.divide(canvas.size_in_points(ax), grid))  # in points
    font_size = min(
        12,
        0.65 * CAPTION * points_per_unit,
        max(6, cell_width * points_per_unit / (LETTER_WIDTH * longest)),
    )
    for i, image in enumerate(images):
        left, top = i % columns * cell_width + GAP / 2, i // columns * cell_height + GAP / 2
        right, bottom = left + width, top + height
        extent = left, right, bottom, top
        ax.imshow(image, "gray", vmin=0, vmax=1, extent=extent, interpolation="nearest")
        if wrong[i]:
            corners = [left, right, right, left], [top, top, bottom, bottom]
            ax.fill(*corners, fc="none", ec=ALERT_COLOR, lw=3)
        if captions:
            text = _shorten_caption(
                captions[i], round(cell_width * points_per_unit / (LETTER_WIDTH * font_size)) + 1
            )
            color = ALERT_COLOR if wrong[i] else matplotlib().rcParams["text.color"]
            middle = left + width / 2
            ax.text(middle, bottom + 0.06, text, c=color, size=font_size, ha="center", va="top")
    ax.set(xlim=(0, grid[0]), ylim=(grid[1], 0))
    ax.set_axis_off()
    return ax


def _as_images(rows: NDArray, shape: Sequence[int] | None) -> NDArray:
    """Return (N, H, W) or (N, H, W, 3)."""
    size = rows[0].size
    if shape is not None:
        if np.ndim(shape) != 1 or min(shape, default=0) < 1 or math.prod(shape) != size:
            raise ValueError(f"shape {shape} does not fit rows of {size} values")
        rows = rows.reshape(len(rows), *shape)
    elif rows.ndim == 2:
        if (side := math.isqrt(size)) ** 2 != size:
            raise ValueError(f"rows of {size} values are not square; pass shape=(height, width)")
        rows = rows.reshape(-1, side, side)
    if rows.ndim == 4 and rows.shape[3] not in (1, 3) and rows.shape[1] in (1, 3):
        rows = rows.transpose(0, 2, 3, 1)
    if rows.ndim == 4 and rows.shape[3] in (1, 3):
        return rows if rows.shape[3] == 3 else rows[..., 0]
    if rows.ndim != 3:
        forms = "(H, W) or with 1 or 3 channels"
        why = f"each row of x must be an image, {forms}, not {rows.shape[1:]}"
        raise ValueError(f"{why}; pass one image as [image]" if rows.ndim == 1 else why)
    return rows


def _scale(images: NDArray) -> NDArray:
    """Return values from 0 to 1. The images share one scale, so that they can be compared."""
    values = check_finite(images.astype(float), "x")
    if images.ndim == 4 and images.dtype == np.uint8:
        return np.asarray(values / 255)
    low, high = min(values.min(), 0), max(values.max(), 1 if images.ndim == 4 else 0)
    return np.asarray((values - low) / (high - low if high > low else 1))


def _captions(
    y: ArrayLike | None, predicted: ArrayLike | None, rows: int, count: int
) -> tuple[list[str], NDArray]:
    """Return the first captions, and which of them are of wrong predictions."""
    none_wrong = np.zeros(count, bool)
    if y is None and predicted is None:
        return [], none_wrong
    if y is None or predicted is None:
        values = (
            _row_labels(predicted, "predicted", rows) if y is None else _row_labels(y, "y", rows)
        )
        number_format = ".3g" if values.dtype.kind == "f" else ""
        return [format(value, number_format) for value in values[:count].tolist()], none_wrong
    if (given := len(as_array(predicted, "predicted"))) != rows:
        raise ValueError(f"predicted has {given} rows, but x has {rows}")
    truth, prediction = (
        labels[:count] for labels in _label_pairs(_row_labels(y, "y", rows), predicted)
    )
    captions = [f"{t}" if t == p else f"{p} ≠ {t}" for t, p in zip(truth, prediction)]
    return captions, truth != prediction


def _shorten_caption(caption: str, letters: int) -> str:
    """Shorten the two labels of a wrong prediction alike, so that both still show."""
    if len(caption) > letters:
        parts = caption.split(" ≠ ", 1)
        letters_each = max(2, (letters + 3) // len(parts) - 3)
        caption = " ≠ ".join(canvas.shorten(part, letters_each) for part in parts)
    return canvas.escape(caption)


# The decision boundary

GRID_STEPS = 300  # predictions along each axis
MAX_CLASSES = 100
MAX_IN_LEGEND = 16


def decision_boundary(
    model: object, x: ArrayLike, y: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """Colour the plane by a classifier's predicted class, draw the points, and return the axes.

    Args:
        model: A Model, or a Module or function from an (M, 2) tensor to scores. The highest of
            several columns wins. A single column means class 1 above 0, or above 0.5 if all of it
            is from 0 to 1.
        x: The points, (N, 2). The picture covers their range.
        y: Their labels, (N,), which set their colours. Without labels they are white.
        ax: The matplotlib axes to draw on. By default a new figure is made.

    Example:
        >>> import matplotlib.pyplot as plt
        >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1]
        >>> ax = pg.plot.decision_boundary(lambda points: points.sum(1) - 1.5, x, y)
        >>> ax.get_xlabel()
        'feature 0'
        >>> plt.close(ax.figure)  # or plt.show(), to see it
    """
    model_columns = getattr(model, "columns_", None)
    x = as_frame(x, "x", model_columns)
    if model_columns and len(model_columns) != 2:
        raise ValueError(
            f"a decision boundary needs a model of two features, but this one reads {model_columns}"
        )
    names = column_names(x)
    if names and model_columns and set(names) != set(model_columns):
        names = model_columns  # others are left out, as in `predict`
    points = as_numbers(x, "x", columns=names).astype(float)
    if points.ndim != 2 or points.shape[1] != 2 or not len(points):
        raise ValueError(f"a decision boundary needs rows of two features, not {points.shape}")
    check_finite(points, "x")
    truth = None if y is None else _row_labels(y, "y", len(points))
    if truth is not None and truth.dtype.kind == "f":
        raise ValueError("y must hold class labels: whole numbers or text")
    spans = np.ptp(points, axis=0)
    margins = np.where(spans > 0, 0.12 * spans, 1)
    xs, ys = np.linspace(points.min(0) - margins, points.max(0) + margins, GRID_STEPS).T
    grid = np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2)
    names = names or model_columns
    prediction = _predict(model, grid, names if model_columns else None, truth)
    if truth is not None and (truth.dtype.kind == "U") != (prediction.dtype.kind == "U"):
        raise ValueError("one of y and the model's classes is text, and the other numbers")
    classes = np.unique(prediction) if truth is None else np.union1d(truth, prediction)
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"{len(classes)} classes are over this picture's limit of {MAX_CLASSES}")

    ax = canvas.get_axes(ax)
    colors = _palette(len(classes))
    regions = metrics.class_numbers(prediction, classes).reshape(GRID_STEPS, GRID_STEPS)
    extent = xs[0], xs[-1], ys[0], ys[-1]
    ax.imshow(_lightened(colors)[regions], origin="lower", extent=extent, aspect="auto")
    if (present := np.unique(regions)).size > 1:
        for number in present:  # one at a time: class 1 does not lie between 0 and 2
            ax.contour(xs, ys, regions == number, [0.5], colors="0.4", linewidths=0.7)

    _draw_points(ax, points, truth, classes, colors)
    names = names or ["feature 0", "feature 1"]
    ax.set(xlabel=canvas.escape(names[0]), ylabel=canvas.escape(names[1]))
    return ax


def _draw_points(
    ax: Axes, points: NDArray, truth: NDArray | None, classes: NDArray, colors: NDArray
) -> None:
    """Draw the points, and a legend of their markers or, without labels, of the regions."""
    area = float(np.clip(6000 / len(points), 8, 70))
    style: dict[str, Any] = {"s": area, "edgecolors": "0.15", "linewidths": 0.5, "zorder": 3}
    entries: list[tuple[Artist, object]] = []
    for label, color, marker in zip(classes, colors, cycle("os^DvPX")):
        if truth is None:
            artist = matplotlib("patches").Patch(facecolor=_lightened(color), edgecolor="0.4")
        else:
            artist = ax.scatter(*points[truth == label].T, color=color, marker=marker, **style)
        entries.append((artist, canvas.shorten(label, 30)))
    if truth is None:
        ax.scatter(*points.T, color="white", **style)
    if len(entries) <= MAX_IN_LEGEND:
        position = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
        canvas.add_legend(ax, entries, title="class", markerscale=(50 / area) ** 0.5, **position)


def _lightened(colors: NDArray) -> NDArray:
    return 0.72 + 0.28 * colors


def _palette(count: int) -> NDArray:
    """Return (count, 3) colours."""
    if count <= len(COLORS):
        colors = matplotlib("colors").to_rgba_array(COLORS[:count])
    else:
        colors = matplotlib().colormaps["viridis"](np.linspace(0, 1, count))
    return np.asarray(colors[:, :3])


def _predict(
    model: object, grid: NDArray, names: list[str] | None, truth: NDArray | None
) -> NDArray:
    if hasattr(model, "predict_classes"):
        x = Columns(dict(zip(names, grid.T, strict=True)), "x") if names else grid
        labels = as_array(model.predict_classes(x), "the predicted classes")
        if labels.size != len(grid):
            raise ValueError(f"the model must predict one class a row, not {labels.shape[1:]}")
        return labels.ravel()
    numbers, count = _classify(_run_in_eval_mode(model, grid), len(grid))
    if truth is None or (truth.dtype.kind != "U" and np.isin(truth, range(count)).all()):
        return numbers
    if len(classes := np.unique(truth)) != count:
        raise ValueError(f"the model tells {count} classes apart, but y has {len(classes)}")
    return np.asarray(classes[numbers])  # such as text, or -1 and 1


def _run_in_eval_mode(model: object, grid: NDArray) -> object:
    if not callable(model):
        raise TypeError(f"model is a Model, a Module or a function, not {type(model).__name__}")
    with evaluating(model):
        return model(Tensor(grid, dtype=get_default_dtype()))


def _classify(output: object, rows: int) -> tuple[NDArray, int]:
    """Return each row's class number, and how many classes there could be."""
    scores = as_numbers(output, "the model's output")
    if scores.ndim > 2 or len(scores) != rows or not scores.size:
        raise ValueError(f"the model must return {rows} rows of scores, not shape {scores.shape}")
    if np.isnan(scores).any():
        raise ValueError("the model's output has NaN; its training may have diverged")
    if scores.size > rows:
        return scores.argmax(1), scores.shape[1]
    are_probabilities = scores.min() >= 0 and scores.max() <= 1
    return (scores.ravel() > (0.5 if are_probabilities else 0)).astype(np.int64), 2


# Class labels from targets and predictions, read as `metrics` reads them


def _row_labels(y: object, role: str, rows: int) -> NDArray:
    """Return (rows,) values from a column of them, or from a row of scores for each."""
    values = as_array(y, role)
    if values.ndim > 2 or len(values) != rows or not values.size:
        raise ValueError(f"{role} has shape {values.shape}, but x has {rows} rows to label")
    if values.size > rows:
        if values.dtype.kind == "U":
            raise ValueError(f"{role} has {values.shape[1]} columns of text, and may have one")
        return np.asarray(values.argmax(1))
    values = values.reshape(rows)
    are_integers = (
        values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and not (values % 1).any()
    )
    return values.astype(np.int64) if are_integers else values


def _label_pairs(
    y_true: ArrayLike, y_pred: ArrayLike, classes: NDArray | None = None
) -> tuple[NDArray, NDArray]:
    """Return flat true and predicted labels. Column i of scores stands for `classes[i]`.

    Without `classes`, labels in text take their sorted order, as they do in a Model.
    """
    truth, prediction = as_array(y_true, "y_true"), as_array(y_pred, "y_pred")
    if prediction.dtype.kind != "U" and truth.size:
        columns = prediction.size // truth.size
        is_text = truth.dtype.kind == "U"
        if is_text and classes is None:
            classes = np.unique(truth)
            if len(classes) != max(columns, 2) or (columns < 2 and prediction.dtype.kind != "f"):
                raise ValueError(
                    "the true labels are text, and it is unclear which of them each prediction "
                    "stands for; pass what `predict_classes` returns"
                )
        if classes is not None and (is_text or _are_scores_for(classes, truth, prediction)):
            if columns > 1 and columns != len(classes):
                raise ValueError(f"there are {columns} columns of scores for {len(classes)} labels")
            numbers = _flat_labels(metrics.class_numbers(truth, classes), prediction)
            # This raises for a number that no class has.
            truth, prediction = (metrics.class_numbers(x, np.arange(len(classes))) for x in numbers)
            return classes[truth], classes[prediction]
    return _flat_labels(truth, prediction)


def _are_scores_for(classes: NDArray, truth: NDArray, prediction: NDArray) -> bool:
    """Tell whether `truth` is among these numbered classes, and `prediction` is their scores."""
    if classes.dtype.kind == "U" or not np.isin(truth, classes).all():
        return False
    if prediction.size != truth.size:
        return prediction.size > truth.size
    return truth.size == len(truth) and not np.isin(prediction, classes).all() and len(classes) == 2


def _flat_labels(truth: NDArray, prediction: NDArray) -> tuple[NDArray, NDArray]:
    truth, prediction, multilabel = metrics.as_labels(truth, prediction)
    if multilabel:
        raise ValueError("this picture needs one label a row; pass one column at a time")
    return truth.ravel(), prediction.ravel()
