"""Training and validation curves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from ..datasets.tables import as_numbers
from ..extras import require
from ..kernels.dtypes import NDArray
from ..optim.lr_scheduler import best_mode
from .canvas import COLOURS, add_grid, axes, legend, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LOG_SPAN = 100  # of the largest value over the smallest, from which the scale is logarithmic


def history(history: Any, metric: str | Sequence[str] = "loss", ax: Axes | None = None) -> Axes:
    """Draw training curves by epoch, and return the axes.

    A metric's validation curve is drawn too, if there is one, with its best epoch marked.

    Args:
        history: What `Model.fit` returned, or a dict from name to a list of values.
        metric: The name to draw, or a list of names.
        ax: The matplotlib axes to draw on. By default a new figure is made.

    Example:
        >>> import matplotlib.pyplot as plt
        >>> ax = pg.plot.history({"loss": [0.9, 0.5, 0.3], "val_loss": [1.0, 0.6, 0.7]})
        >>> [text.get_text() for text in ax.get_legend().get_texts()]
        ['loss', 'val_loss', 'best: 0.6 at epoch 2']
        >>> plt.close(ax.figure)  # or plt.show(), to see it
    """
    logs = getattr(history, "history", history)
    if not isinstance(logs, Mapping):
        raise TypeError(f"history is what `fit` returns or a dict, not {type(history).__name__}")
    names = list(dict.fromkeys([metric] if isinstance(metric, str) else metric))
    if not names:
        raise ValueError(f"name at least one metric; the history has {list(logs)}")
    curves: dict[str, tuple[NDArray, NDArray]] = {}
    for name in names:
        if not (keys := [key for key in (name, f"val_{name}") if key in logs]):
            raise ValueError(f"the history has no {name!r}; it has {list(logs)}")
        curves |= {key: _curve(key, logs[key], getattr(history, "epoch", None)) for key in keys}

    ax = axes(ax)
    measures = list(dict.fromkeys(key.removeprefix("val_") for key in curves))
    colours = dict(zip(measures, cycle(COLOURS)))
    entries: list[tuple[Any, object]] = []
    for key, (epochs, values) in curves.items():
        measure = key.removeprefix("val_")
        validation = key != measure
        colour = COLOURS[1] if validation and len(measures) == 1 else colours[measure]
        style = "." * (len(values) <= 30) + ("--" if validation else "-")
        entries.append((ax.plot(epochs, values, style, color=colour)[0], key))
        if validation and not np.isnan(values).all():
            rising = _should_rise(measure, curves.get(measure, curves[key])[1])
            best = np.nanargmax(values) if rising else np.nanargmin(values)
            (star,) = ax.plot(epochs[best], values[best], "*", color=colour, ms=13, mec="black")
            entries.append((star, f"best: {values[best]:.4g} at epoch {epochs[best]}"))

    epochs, values = map(np.concatenate, zip(*curves.values()))
    values = values[~np.isnan(values)]
    if values.size and 0 < values.min() <= values.max() / LOG_SPAN:
        ax.set_yscale("log")
    margin = max(0.5, 0.03 * np.ptp(epochs))  # set here, so that epochs of NaN show as a gap
    ax.set_xlim(epochs.min() - margin, epochs.max() + margin)
    ticker = require("matplotlib.ticker", "plot")
    ax.xaxis.set_major_locator(
        ticker.MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
    )
    ax.set(xlabel="epoch", ylabel=literal(", ".join(measures)))
    add_grid(ax)
    legend(ax, entries, loc="best")
    return ax


def _curve(key: str, logged: Any, epoch: Sequence[int] | None) -> tuple[NDArray, NDArray]:
    """Return epochs counted from 1, and their values with NaN for any that is not finite."""
    values = as_numbers(logged, repr(key)).astype(float)
    if values.ndim > 1 or not values.size:
        raise ValueError(f"{key!r} needs one number for each epoch, but has shape {values.shape}")
    epochs = np.arange(len(values)) if epoch is None else np.asarray(epoch)
    if len(epochs) != len(values):
        raise ValueError(f"{key!r} has {len(values)} values for {len(epochs)} epochs")
    return epochs + 1, np.where(np.isfinite(values), values, np.nan)


def _should_rise(measure: str, training: NDArray) -> bool:
    """Tell whether more is better: by name, or else by the way that training moved it."""
    known = training[~np.isnan(training)]
    rose = known.size and known[-1] > known[0]
    return best_mode(measure, "max" if rose else "min") == "max"
