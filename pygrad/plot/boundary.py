"""The regions that a classifier of two features gives to each class."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from ..autograd import no_grad
from ..config import get_default_dtype
from ..datasets.records import as_frame
from ..datasets.tables import as_array, as_numbers, column_names
from ..extras import require
from ..kernels.dtypes import NDArray
from ..metrics import class_numbers
from ..nn import Module
from ..tensor import Tensor
from .canvas import COLOURS, axes, legend, literal, shortened
from .labels import one_a_row

if TYPE_CHECKING:
    from matplotlib.axes import Axes

STEPS = 300  # predictions along each axis
MAX_CLASSES = 100
MAX_IN_LEGEND = 16


def decision_boundary(model: Any, x: Any, y: Any = None, ax: Axes | None = None) -> Axes:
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
    known = getattr(model, "columns_", None)
    x = as_frame(x, "x", known)
    names = column_names(x)
    if names and known and set(names) != set(known):
        names = known  # others are left out, as in `predict`
    points = as_numbers(x, "x", columns=names).astype(float)
    if points.ndim != 2 or points.shape[1] != 2 or not len(points):
        raise ValueError(f"a decision boundary needs rows of two features, not {points.shape}")
    if not np.isfinite(points).all():
        raise ValueError(f"x has NaN or inf in row {np.argwhere(~np.isfinite(points))[0, 0]}")
    truth = None if y is None else one_a_row(y, "y", len(points))
    if truth is not None and truth.dtype.kind == "f":
        raise ValueError("y must hold class labels: whole numbers or text")
    spans = np.ptp(points, axis=0)
    margins = np.where(spans > 0, 0.12 * spans, 1)
    across, up = np.linspace(points.min(0) - margins, points.max(0) + margins, STEPS).T
    grid = np.stack(np.meshgrid(across, up), -1).reshape(-1, 2)
    if names and known:
        grid = grid[:, [names.index(name) for name in known]]
    guess = _predict(model, grid, truth)
    if truth is not None and (truth.dtype.kind == "U") != (guess.dtype.kind == "U"):
        raise ValueError("one of y and the model's classes is text, and the other numbers")
    classes = np.unique(guess) if truth is None else np.union1d(truth, guess)
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"{len(classes)} classes are over this picture's limit of {MAX_CLASSES}")

    ax = axes(ax)
    colours = _palette(len(classes))
    tints = 0.72 + 0.28 * colours
    regions = class_numbers(guess, classes).reshape(STEPS, STEPS)
    extent = across[0], across[-1], up[0], up[-1]
    ax.imshow(tints[regions], origin="lower", extent=extent, aspect="auto")
    if (present := np.unique(regions)).size > 1:
        for number in present:  # one at a time: class 1 does not lie between 0 and 2
            ax.contour(across, up, regions == number, [0.5], colors="0.4", linewidths=0.7)

    area = float(np.clip(6000 / len(points), 8, 70))
    style: dict[str, Any] = {"s": area, "edgecolors": "0.15", "linewidths": 0.5, "zorder": 3}
    entries: list[tuple[Any, object]] = []
    for label, colour, tint, marker in zip(classes, colours, tints, cycle("os^DvPX")):
        if truth is None:
            artist = require("matplotlib.patches", "plot").Patch(facecolor=tint, edgecolor="0.4")
        else:
            artist = ax.scatter(*points[truth == label].T, color=colour, marker=marker, **style)
        entries.append((artist, shortened(label, 30)))
    if truth is None:
        ax.scatter(*points.T, color="white", **style)
    if len(entries) <= MAX_IN_LEGEND:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
        legend(ax, entries, title="class", markerscale=(50 / area) ** 0.5, **place)
    names = names or known or ["feature 0", "feature 1"]
    ax.set(xlabel=literal(names[0]), ylabel=literal(names[1]))
    return ax


def _palette(count: int) -> NDArray:
    """Return (count, 3) colours."""
    if count <= len(COLOURS):
        colours = require("matplotlib.colors", "plot").to_rgba_array(COLOURS[:count])
    else:
        colours = require("matplotlib", "plot").colormaps["viridis"](np.linspace(0, 1, count))
    return np.asarray(colours[:, :3])


def _predict(model: Any, grid: NDArray, truth: NDArray | None) -> NDArray:
    if hasattr(model, "predict_classes"):
        labels = as_array(model.predict_classes(grid), "the predicted classes")
        if labels.size != len(grid):
            raise ValueError(f"the model must predict one class a row, not {labels.shape[1:]}")
        return labels.ravel()
    numbers, count = _classify(_call(model, grid), len(grid))
    if truth is None or (truth.dtype.kind != "U" and np.isin(truth, range(count)).all()):
        return numbers
    if len(classes := np.unique(truth)) != count:
        raise ValueError(f"the model tells {count} classes apart, but y has {len(classes)}")
    return np.asarray(classes[numbers])  # such as text, or -1 and 1


def _call(model: Any, grid: NDArray) -> Any:
    if not callable(model):
        raise TypeError(f"model is a Model, a Module or a function, not {type(model).__name__}")
    modes = [(m, m.training) for m in model.modules()] if isinstance(model, Module) else []
    try:
        if modes:
            model.eval()
        with no_grad():
            return model(Tensor(grid, dtype=get_default_dtype()))
    finally:
        for module, training in modes:  # one by one, since they may have differed
            module.training = training


def _classify(output: Any, rows: int) -> tuple[NDArray, int]:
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
