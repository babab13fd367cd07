"""Curves from training: losses and metrics by epoch, and gradient norms by layer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..datasets.tables import as_numbers
from ..kernels.dtypes import NDArray
from ..metrics import best_mode
from ..nn import Module
from . import canvas
from .canvas import ALERT_COLOR, COLORS, matplotlib

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

MIN_RATIO_FOR_LOG_SCALE = 100  # of the largest value to the smallest
MAX_EXPONENT = 200  # matplotlib's ticks overflow on an axis that spans all of float64
MAX_EPOCHS = 5  # of gradient norms, evenly spaced from the first to the last


def history(history: object, metric: str | Sequence[str] = "loss", ax: Axes | None = None) -> Axes:
    """Draw training curves by epoch, and return the axes.

    A metric's validation curve is drawn too, if there is one, with its best epoch marked. Beside
    a loss or an error, scores such as accuracy get an axis of their own, on the right.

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

    ax = canvas.get_axes(ax)
    metric_names = list(dict.fromkeys(key.removeprefix("val_") for key in curves))
    colors = dict(zip(metric_names, cycle(COLORS)))
    scores = [name for name in metric_names if best_mode(name) == "max"]
    right = ax.twinx() if 0 < len(scores) < len(metric_names) else ax
    axes = {name: right if name in scores else ax for name in metric_names}
    entries: list[tuple[Artist, object]] = []
    for key, (epochs, values) in curves.items():
        metric_name = key.removeprefix("val_")
        is_validation = key != metric_name
        color = COLORS[1] if is_validation and len(metric_names) == 1 else colors[metric_name]
        marker = "." if len(values) <= 30 else ""
        draw = axes[metric_name].plot
        (line,) = draw(epochs, values, marker + ("--" if is_validation else "-"), color=color)
        entries.append((line, key))
        if is_validation and not np.isnan(values).all():
            rising = _is_higher_better(metric_name, curves.get(metric_name, curves[key])[1])
            best = np.nanargmax(values) if rising else np.nanargmin(values)
            (star,) = draw(epochs[best], values[best], "*", color=color, ms=13, mec="black")
            entries.append((star, f"best: {values[best]:.4g} at epoch {epochs[best]}"))

    for side in {ax, right}:
        shown = [name for name in metric_names if axes[name] is side]
        side.set_ylabel(canvas.escape(", ".join(shown)))
        values = np.concatenate([curves[x][1] for x in curves if x.removeprefix("val_") in shown])
        values = values[~np.isnan(values)]
        if values.size and 0 < values.min() <= values.max() / MIN_RATIO_FOR_LOG_SCALE:
            side.set_yscale("log")
        side.spines["top"].set_visible(False)
    epochs = np.concatenate([epochs for epochs, _ in curves.values()])
    margin = max(0.5, 0.03 * np.ptp(epochs))  # set here, so that epochs of NaN show as a gap
    ax.set_xlim(epochs.min() - margin, epochs.max() + margin)
    locator = matplotlib("ticker").MaxNLocator
    ax.xaxis.set_major_locator(locator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    ax.set_xlabel("epoch")
    canvas.add_grid(ax)
    # "best" sees only one of the axes. A falling loss and a rising score leave the middle free.
    canvas.add_legend(ax, entries, loc="best" if right is ax else "center right")
    return ax


def _curve(key: str, logged: ArrayLike, epoch: Sequence[int] | None) -> tuple[NDArray, NDArray]:
    """Return epochs counted from 1, and their values with NaN for any that is not finite."""
    values = as_numbers(logged, repr(key)).astype(float)
    if values.ndim > 1 or not values.size:
        raise ValueError(f"{key!r} needs one number for each epoch, but has shape {values.shape}")
    epochs = np.arange(len(values)) if epoch is None else np.asarray(epoch)
    if len(epochs) != len(values):
        raise ValueError(f"{key!r} has {len(values)} values for {len(epochs)} epochs")
    return epochs + 1, np.where(np.isfinite(values), values, np.nan)


def _is_higher_better(metric_name: str, training: NDArray) -> bool:
    """Tell whether more is better: by name, or else by the way that training moved it."""
    known = training[~np.isnan(training)]
    rose = known.size > 0 and known[-1] > known[0]
    return best_mode(metric_name, "max" if rose else "min") == "max"


def gradient_flow(source: object, ax: Axes | None = None) -> Axes:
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
    by_layer = (
        _gradient_norms(source) if isinstance(source, Module) else getattr(source, "norms", source)
    )
    if not isinstance(by_layer, Mapping):
        raise TypeError(
            f"source is a GradientMonitor, a dict, a Module or a Model, not {type(source).__name__}"
        )
    norms = _norms_by_epoch(by_layer)
    epochs = np.linspace(0, len(norms) - 1, min(len(norms), MAX_EPOCHS)).round().astype(int)
    norms = norms[epochs]

    ax = canvas.get_axes(ax)
    drawable = np.isfinite(norms) & (norms > 0)
    heights = np.where(drawable, norms, np.nan).clip(10.0**-MAX_EXPONENT, 10.0**MAX_EXPONENT)
    _set_log_scale(ax, heights[drawable])
    ax.set_xlim(-0.5, len(by_layer) - 0.5)
    shades = matplotlib().colormaps["viridis"](np.linspace(0.85, 0, len(epochs)))
    entries: list[tuple[Artist, object]] = []
    for epoch, row, shade in zip(epochs, heights, shades):
        (line,) = ax.plot(row, "o-", ms=4, color=shade if len(epochs) > 1 else COLORS[0])
        if not isinstance(source, Module):
            entries.append((line, f"epoch {epoch + 1}"))
    for label, found, marker, edge in (
        ("zero", norms == 0, "v", 0),
        ("inf", np.isinf(norms), "^", 1),
        ("NaN", np.isnan(norms), "x", 1),
    ):
        if (layers := np.flatnonzero(found.any(0))).size:
            y, transform = [edge] * len(layers), ax.get_xaxis_transform()  # y is from 0 to 1
            (marks,) = ax.plot(
                layers, y, marker, c=ALERT_COLOR, ms=8, transform=transform, clip_on=False
            )
            entries.append((marks, label))
    canvas.label_ticks(ax.xaxis, list(by_layer), canvas.size_in_points(ax)[0])
    ax.set(xlabel="layer, from input to output", ylabel="gradient norm")
    canvas.add_grid(ax)
    if entries:
        canvas.add_legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _set_log_scale(ax: Axes, heights: NDArray) -> None:
    """Give the y axis a range that holds these, and the norms on any axes that share it."""
    shown = [heights]
    for other in ax.get_shared_y_axes().get_siblings(ax):
        shown += [np.asarray(x.get_ydata(), float) for x in other.lines if x.get_marker() == "o"]
    values = np.concatenate(shown)
    powers = np.log10(values[values > 0]) if (values > 0).any() else np.zeros(1)
    margin = max(0.08 * np.ptp(powers), 0.6 - np.ptp(powers) / 2)  # at least a power of ten shows
    ax.set_ylim(10 ** (powers.min() - margin), 10 ** (powers.max() + margin))
    ax.set_yscale("log")


def _gradient_norms(network: Module) -> dict[str, list[float]]:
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


def _norms_by_epoch(by_layer: Mapping[str, ArrayLike]) -> NDArray:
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
