"""The size of the gradient in each layer, which shows it vanishing or exploding."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..datasets.tables import as_numbers
from ..extras import require
from ..kernels.dtypes import NDArray
from ..nn import Module
from .canvas import ALERT, COLOURS, add_grid, axes, legend, name_ticks, size_in_points

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_EPOCHS = 5  # drawn, evenly spaced from the first to the last
LOG_LIMIT = 200  # matplotlib's ticks overflow on an axis that spans all of float64


def gradient_flow(source: Any, ax: Axes | None = None) -> Axes:
    """Draw each layer's gradient norm on a log axis, input side first, and return the axes.

    Norms of zero are marked on the lower edge, and inf and NaN on the upper.

    Args:
        source: A GradientMonitor, a dict from layer name to a norm for each epoch, or a Module or
            Model after `backward`. At most five epochs are drawn, evenly spaced.
        ax: The matplotlib axes to draw on. By default a new figure is made.

    Example:
        >>> import matplotlib.pyplot as plt
        >>> network = nn.MLP([4, 8, 8, 1], "sigmoid")
        >>> network(pg.ones(2, 4)).sum().backward()
        >>> ax = pg.plot.gradient_flow(network)
        >>> ax.get_ylabel()
        'gradient norm'
        >>> plt.close(ax.figure)  # or plt.show(), to see it
    """
    source = source if isinstance(source, Module) else getattr(source, "network", source)
    by_layer = _measure(source) if isinstance(source, Module) else getattr(source, "norms", source)
    if not isinstance(by_layer, Mapping):
        raise TypeError(
            f"source is a GradientMonitor, a dict, a Module or a Model, not {type(source).__name__}"
        )
    norms = _table(by_layer)
    epochs = np.linspace(0, len(norms) - 1, min(len(norms), MAX_EPOCHS)).round().astype(int)
    norms = norms[epochs]

    ax = axes(ax)
    drawable = np.isfinite(norms) & (norms > 0)
    heights = np.where(drawable, norms, np.nan).clip(10.0**-LOG_LIMIT, 10.0**LOG_LIMIT)
    shown = [heights[drawable]]
    for other in ax.get_shared_y_axes().get_siblings(ax):  # their lines must stay in view
        shown += [np.asarray(x.get_ydata(), float) for x in other.lines if x.get_marker() == "o"]
    known = np.concatenate(shown)
    powers = np.log10(known[known > 0]) if (known > 0).any() else np.zeros(1)
    margin = max(0.08 * np.ptp(powers), 0.6 - np.ptp(powers) / 2)  # at least a power of ten shows
    ax.set_ylim(10 ** (powers.min() - margin), 10 ** (powers.max() + margin))
    ax.set_yscale("log")
    ax.set_xlim(-0.5, len(by_layer) - 0.5)
    shades = require("matplotlib", "plot").colormaps["viridis"](np.linspace(0.85, 0, len(epochs)))
    entries: list[tuple[Any, object]] = []
    for epoch, row, shade in zip(epochs, heights, shades):
        (line,) = ax.plot(row, "o-", ms=4, color=shade if len(epochs) > 1 else COLOURS[0])
        if not isinstance(source, Module):
            entries.append((line, f"epoch {epoch + 1}"))
    for label, found, marker, edge in (
        ("zero", norms == 0, "v", 0),
        ("inf", np.isinf(norms), "^", 1),
        ("NaN", np.isnan(norms), "x", 1),
    ):
        if (layers := np.flatnonzero(found.any(0))).size:
            place: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
            (marks,) = ax.plot(layers, [edge] * len(layers), marker, color=ALERT, ms=8, **place)
            entries.append((marks, label))
    name_ticks(ax.xaxis, list(by_layer), size_in_points(ax)[0])
    ax.set(xlabel="layer, from input to output", ylabel="gradient norm")
    add_grid(ax)
    if entries:
        legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _measure(network: Module) -> dict[str, list[float]]:
    """Return the norm of all the gradients of each layer that has any."""
    norms: dict[str, list[float]] = {}
    modules = dict(network.named_modules())
    for name, parameter in network.named_parameters():
        if parameter.grad is not None:
            layer = name.rpartition(".")[0]
            kind = type(modules[layer]).__name__ if layer in modules else ""
            total = norms.setdefault(f"{layer} {kind}".strip(), [0.0])
            # hypot does not square, so tiny and huge gradients keep their size.
            values = parameter.grad.numpy().ravel()
            with np.errstate(over="ignore"):
                total[0] = float(np.hypot.reduce(values, dtype=float, initial=total[0]))
    return norms


def _table(by_layer: Mapping[Any, Any]) -> NDArray:
    """Return (epochs, layers) norms."""
    columns = [as_numbers(norms, f"layer {name!r}") for name, norms in by_layer.items()]
    if not any(column.size for column in columns):
        raise ValueError(
            "there are no gradients to draw; call backward first, or fit with a GradientMonitor"
        )
    for name, column in zip(by_layer, columns):
        if column.shape != (len(columns[0]),):
            raise ValueError(
                f"layer {name!r} needs a norm for each of {len(columns[0])} epochs, but has shape "
                f"{column.shape}"
            )
        if (column < 0).any():
            raise ValueError(f"layer {name!r} has a negative norm")
    return np.stack(columns, 1).astype(float)
