"""The loss as a function of one or two weights, with all the others held still."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..datasets.tables import as_numbers
from ..kernels.dtypes import NDArray
from ..nn import Module
from ..nn.module import check_size
from ..tensor import Tensor
from . import canvas
from .canvas import ALERT_COLOR, COLORS
from .models import evaluating, network_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEVELS = 16  # of colour


class _Weight(NamedTuple):
    """One number in a parameter."""

    name: str
    parameter: Tensor
    position: tuple[int, ...]

    @property
    def label(self) -> str:
        return canvas.escape(f"{self.name}{list(self.position) or ''}")


def loss_surface(
    model: object,
    x: ArrayLike,
    y: ArrayLike | None = None,
    weights: str | Sequence[str] | None = None,
    span: float = 2.0,
    steps: int = 31,
    loss: Callable[[Tensor, Any], Tensor] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the loss against one weight as a curve, or against two as a contour map.

    A star marks the present weights, which are left as they were. Dropout is off. Each point is a
    pass over the data, so pass a sample of a large data set.

    Args:
        model: A compiled Model, whose loss is that of `evaluate`, or a Module.
        x: The inputs, (rows, ...).
        y: The targets, one for each row.
        weights: One or two of the form "0.weight[1, 2]", with the names of `named_parameters`. By
            default, the first two of the last layer that has any.
        span: How far each weight moves to either side.
        steps: How many values each weight takes.
        loss: For a Module, a function of (output, y), such as `nn.MSELoss()`.
        ax: The matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes.

    Example:
        >>> import matplotlib.pyplot as plt
        >>> model = pg.Model(nn.Linear(1, 1))
        >>> model.compile("sgd", "mse")
        >>> ax = pg.plot.loss_surface(model, [[0.0], [1.0]], [1.0, 3.0], steps=9)
        >>> ax.get_xlabel(), ax.get_ylabel()
        ('weight[0, 0]', 'bias[0]')
        >>> plt.close(ax.figure)  # or plt.show(), to see it
    """
    chosen = _choose(network_of(model), weights)
    if check_size("steps", steps) < 2:
        raise ValueError(f"steps must be at least 2, not {steps}")
    offsets = np.linspace(-canvas.check_span(span), span, steps)
    present = [float(weight.parameter.numpy()[weight.position]) for weight in chosen]
    grids = [value + offsets for value in present]
    with evaluating(model):
        measure = _loss_function(model, x, y, loss)
        if not np.isfinite([present_loss := measure(), *present]).all():
            raise ValueError(f"the loss is {present_loss} at the present weights, {present}")
        losses = np.ma.masked_invalid(_scan(chosen, grids, measure))

    ax = canvas.get_axes(ax)
    if len(chosen) == 1:
        ax.plot(grids[0], losses, color=COLORS[0])
        ax.set(xlabel=chosen[0].label, ylabel="loss")
        canvas.add_grid(ax)
        point = present[0], present_loss
    else:
        bands = ax.contourf(*grids, losses.T, _levels(losses.compressed()), cmap="Blues")
        if losses.min() < losses.max():
            ax.contour(bands, colors="0.35", linewidths=0.4)
        bar = ax.inset_axes((1.03, 0, 0.04, 1))
        ax.figure.colorbar(bands, cax=bar, label="loss", format="%.4g")
        ax.set(xlabel=chosen[0].label, ylabel=chosen[1].label)
        point = present[0], present[1]
    (star,) = ax.plot(*point, "*", color=ALERT_COLOR, ms=14, mec="black")
    canvas.add_legend(ax, [(star, f"now: loss {present_loss:.4g}")], loc="upper center")
    return ax


def _levels(losses: NDArray) -> NDArray:
    """Return levels that lie closer near the minimum, so that a bowl's rings are evenly spaced."""
    lowest = losses.min(initial=np.inf)
    if not np.isfinite(lowest):
        raise ValueError("the loss is NaN or inf at every point; try a smaller span")
    return np.asarray(lowest + (np.ptp(losses) or 1) * np.linspace(0, 1 + 1e-6, LEVELS + 1) ** 2)


def _choose(network: Module, weights: str | Sequence[str] | None) -> list[_Weight]:
    parameters = dict(network.named_parameters())
    if not parameters:
        raise ValueError("the network has no weights")
    if weights is None:
        last_layer = list(parameters)[-1].rpartition(".")[0]
        candidates = (
            _Weight(name, parameter, position)
            for name, parameter in parameters.items()
            if name.rpartition(".")[0] == last_layer
            for position in np.ndindex(parameter.shape)
        )
        return list(itertools.islice(candidates, 2))
    texts = [weights] if isinstance(weights, str) else weights
    chosen = [_parse(text, parameters) for text in texts]
    if len(chosen) not in (1, 2) or len({weight.label for weight in chosen}) < len(chosen):
        raise ValueError(f"weights names one weight, or two different ones, not {weights!r}")
    return chosen


def _parse(text: str, parameters: dict[str, Tensor]) -> _Weight:
    """Find a weight such as "0.weight[1, 2]". A parameter with only one needs no index."""
    match = re.fullmatch(r"(.*?)(?:\[([\d, ]*)\])?", str(text))
    if not match or match[1] not in parameters:
        raise ValueError(
            f"a weight is written as name[row, column], with a name from {list(parameters)}, "
            f"not {text!r}"
        )
    name, parameter = match[1], parameters[match[1]]
    position = tuple(map(int, re.findall(r"\d+", match[2] or "")))
    if not position and parameter.size == 1:
        position = (0,) * parameter.ndim
    if len(position) != parameter.ndim or any(i >= n for i, n in zip(position, parameter.shape)):
        raise ValueError(f"{text!r} is not one weight of {name}, whose shape is {parameter.shape}")
    return _Weight(name, parameter, position)


def _loss_function(
    model: Any, x: ArrayLike, y: ArrayLike | None, loss: Callable[[Tensor, Any], Tensor] | None
) -> Callable[[], float]:
    """Return a function that gives the loss at whatever weights the network then has."""
    if not isinstance(model, Module):
        if loss is not None:
            raise TypeError("a Model has the loss that it was compiled with; leave out loss=")
        return lambda: float(model.evaluate(x, y)["loss"])
    if not callable(loss):
        raise TypeError(f"a Module needs loss=, a function such as nn.MSELoss(), not {loss!r}")
    values = as_numbers(x, "x")
    dtype = next(model.parameters()).dtype if values.dtype.kind == "f" else None
    inputs, targets = Tensor(values, dtype=dtype), None if y is None else as_numbers(y, "y")
    return lambda: float(loss(model(inputs), targets))


def _scan(weights: list[_Weight], grids: list[NDArray], measure: Callable[[], float]) -> NDArray:
    """Return the loss at each combination of the weights' values, and put them back."""

    def assign(values: Sequence[float]) -> None:
        for weight, value in zip(weights, values):
            weight.parameter.data[weight.position] = value

    before = [weight.parameter.data[weight.position].item() for weight in weights]
    losses = []
    try:
        for point in itertools.product(*(grid.tolist() for grid in grids)):
            assign(point)
            losses.append(measure())
    finally:
        assign(before)
    return np.reshape(losses, [len(grid) for grid in grids])
