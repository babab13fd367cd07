"""The confusion matrix as a heat map."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .. import metrics
from ..datasets.tables import as_array, as_numbers
from ..extras import require
from ..kernels.dtypes import NDArray
from .canvas import LETTER_WIDTH, axes, name_ticks, size_in_points
from .labels import paired

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SMALLEST_FONT = 5.5  # in points; below it, the cells are left blank


def confusion_matrix(
    y_true: Any,
    y_pred: Any = None,
    labels: Any = None,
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
    names = None if labels is None else as_array(labels, "labels")
    if names is not None and not 0 < len(np.unique(names)) == len(names) == names.size:
        raise ValueError("labels must be a flat list that has each class once")
    counts, names = _given(y_true, names) if y_pred is None else _counted(y_true, y_pred, names)
    sums = counts.sum(1, keepdims=True)
    cells = counts / np.where(sums, sums, 1) if normalize else counts

    side = float(np.clip(2.6 + 0.32 * len(cells), 4, 8))
    fresh = ax is None  # its size is not settled until it is drawn
    margin = 0.08 * min(30, max(len(str(name)) for name in names))
    ax = axes(ax, (side + 1 + margin, side + margin / 2))
    top = 1 if normalize else cells.max() or 1
    # Cells forced to be square would make the layout push long labels off the figure.
    image = ax.imshow(cells, cmap="Blues", vmin=0, vmax=top, aspect="auto")
    title = "share of the true class" if normalize else "count"
    bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label=title)
    whole = not normalize and not (cells % 1).any()
    if whole:
        bar.locator = require("matplotlib.ticker", "plot").MaxNLocator(6, integer=True)
    length = min(*size_in_points(ax), 0.8 * 72 * side) if fresh else min(size_in_points(ax))
    for axis in (ax.xaxis, ax.yaxis):
        name_ticks(axis, names.tolist(), length)
    ax.set(xlabel="predicted", ylabel="true")
    ax.grid(False)

    spec = ".0f" if whole else ".2f"
    font = min(12, 0.8 * length / len(cells) / (LETTER_WIDTH * max(2, len(format(top, spec)))))
    if font >= SMALLEST_FONT:
        for (row, column), value in np.ndenumerate(cells):
            colour = "white" if value > 0.65 * top else "black" if value else "0.55"
            text = format(value, spec) if value else "0"
            ax.text(column, row, text, color=colour, size=font, ha="center", va="center")
    return ax


def _given(matrix: Any, names: NDArray | None) -> tuple[NDArray, NDArray]:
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


def _counted(y_true: Any, y_pred: Any, names: NDArray | None) -> tuple[NDArray, NDArray]:
    truth, guess = paired(y_true, y_pred, names)
    text = truth.dtype.kind == "U"
    if names is None:
        names = np.union1d(truth, guess) if text else metrics.classes_of(y_true, y_pred)
    classes = names
    if not text and (names.dtype.kind == "U" or not np.isin([truth, guess], names).all()):
        found = np.union1d(truth, guess)  # the labels are names for these, not the same values
        if names.dtype.kind == "U" and len(found) == len(names):
            classes = found
        elif found[0] >= 0 and found[-1] < len(names):
            classes = np.arange(len(names))
        elif names.dtype.kind == "U":
            raise ValueError(
                f"there are {len(names)} labels for {len(found)} classes, which run from "
                f"{found[0]} to {found[-1]}"
            )
    return metrics.confusion_matrix(truth, guess, classes), names
