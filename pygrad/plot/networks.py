"""Pictures of what a network is made of: its neurons and weights, and activation functions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import nn
from ..autograd import enable_grad, grad
from ..datasets.tables import check_finite
from ..kernels.dtypes import NDArray
from ..nn.activation_lookup import ActivationLike, activation_layer
from ..nn.module import check_size, is_users_code
from ..tensor import Tensor
from . import canvas
from .canvas import ALERT_COLOR, COLORS, matplotlib
from .models import network_of

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable

# Neurons and weights

MAX_NUMBERED_WEIGHTS = 12  # between two columns; more numbers would overlap


class _Column(NamedTuple):
    """The neurons of a layer that are drawn, and where."""

    size: int
    neurons: NDArray
    heights: NDArray


def network(model: object, max_neurons: int = 12, ax: Axes | None = None) -> Axes:
    """Draw the neurons of a network's linear layers and the weights between them.

    A line's colour and width show its weight, and a neuron's colour its bias. A small network has
    the numbers too. Your own Module is taken to call its layers in the order that it made them.

    Args:
        model: A Model or a Module, whose `Linear` or `Perceptron` layers follow one another.
        max_neurons: The most to draw in a layer. Of a wider one, the first and last are drawn.
        ax: The matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes.

    Example:
        >>> import matplotlib.pyplot as plt
        >>> ax = pg.plot.network(nn.MLP([2, 3, 1], "tanh"))
        >>> [label.get_text().split() for label in ax.get_xticklabels()]
        [['input', '2'], ['Tanh', '3'], ['linear', '1']]
        >>> plt.close(ax.figure)  # or plt.show(), to see it
    """
    check_size("max_neurons", max_neurons)
    layers, titles = _linear_layers(network_of(model))
    sizes = [layers[0].weight.shape[1], *(layer.weight.shape[0] for layer in layers)]
    columns = [_column(size, max_neurons) for size in sizes]
    weights, biases = [], [np.empty(0)]
    for layer, (before, after) in zip(layers, pairwise(columns)):
        weight = check_finite(layer.weight.numpy(), "a weight")
        weights.append(weight[np.ix_(after.neurons, before.neurons)])
        bias = np.empty(0) if layer.bias is None else layer.bias.numpy()[after.neurons]
        biases.append(check_finite(bias, "a bias"))
    largest = max(float(np.abs(x).max(initial=0)) for x in weights + biases) or 1
    is_numbered = max(x.size for x in weights) <= MAX_NUMBERED_WEIGHTS

    rows = max(np.ptp(column.heights) for column in columns) + 1
    inches = 3.2 + (0.45 if is_numbered else 0.2) * rows
    ax = canvas.get_axes(ax, (min(2.5 + 1.9 * len(layers), 16), min(inches, 12)))
    shades = matplotlib("colors").LinearSegmentedColormap.from_list(
        "weights", [ALERT_COLOR, "0.93", COLORS[0]], 255
    )
    scale = matplotlib("cm").ScalarMappable(matplotlib("colors").CenteredNorm(0, largest), shades)
    width, height = canvas.size_in_points(ax)
    diameter = min(30, 0.7 * height / rows, 0.4 * width / len(columns))
    for x, (weight, (before, after)) in enumerate(zip(weights, pairwise(columns))):
        _draw_weights(ax, x, before, after, weight, scale, is_numbered)
    for x, (column, bias) in enumerate(zip(columns, biases)):
        fill = scale.to_rgba(bias) if bias.size else "white"
        xs = np.full(len(column.heights), x)
        ax.scatter(xs, column.heights, diameter**2, fill, edgecolors="0.2", zorder=3)
        for y, value in zip(column.heights, bias if is_numbered else ()):
            ax.text(x, y, _number(value), c="black", size=diameter / 4, ha="center", va="center")
        if len(column.neurons) < column.size:
            ax.text(x, column.heights[0] - (max_neurons + 1) // 2, "⋮", ha="center", va="center")
    if titles[0] == "input":
        _name_neurons(ax, 0, columns[0], getattr(model, "columns_", None), -0.7 * diameter)
    _name_neurons(ax, len(layers), columns[-1], getattr(model, "classes_", None), 0.7 * diameter)

    labels = [canvas.escape(f"{title}\n{size:,}") for title, size in zip(titles, sizes)]
    ax.set_xticks(range(len(columns)), labels)
    ax.set(xlim=(-0.25, len(layers) + 0.25), ylim=(-rows / 2, rows / 2), yticks=[])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.grid(False)
    bar = ax.inset_axes((0.25, 1.03, 0.5, 0.03))
    ax.figure.colorbar(scale, cax=bar, location="top", label="weight or bias")
    return ax


def _linear_layers(network: nn.Module) -> tuple[list[nn.Linear | nn.Perceptron], list[str]]:
    """Return the linear layers, and a title for their input and for the output of each."""
    layers: list[nn.Linear | nn.Perceptron] = []
    titles = ["input"]
    for layer, is_in_order in _leaves(network):
        kind = type(layer).__name__
        has_matrix = any(parameter.ndim > 1 for parameter in layer.parameters())
        if isinstance(layer, nn.Linear | nn.Perceptron):
            if layers and layers[-1].weight.shape[0] != layer.weight.shape[1]:
                raise ValueError(
                    f"the linear layers must follow one another, but one has "
                    f"{layers[-1].weight.shape[0]} outputs and the next {layer.weight.shape[1]} "
                    "inputs; pg.plot.graph draws any network"
                )
            layers.append(layer)
            is_step = isinstance(layer, nn.Perceptron)
            titles.append("Step" if is_step else "linear" if is_in_order else "")
        elif has_matrix and layers:
            raise ValueError(f"a {kind} has no neurons to draw; pg.plot.graph draws any network")
        elif has_matrix:
            titles[0] = f"from {kind}"
        elif layers and is_in_order and not isinstance(layer, nn.Dropout | nn.Identity):
            titles[-1] = kind if titles[-1] in ("linear", "") else f"{titles[-1]}\n{kind}"
    if not layers:
        raise ValueError("there is no Linear layer to draw; pg.plot.graph draws any network")
    return layers, titles


def _leaves(module: nn.Module, is_in_order: bool = True) -> Iterator[tuple[nn.Module, bool]]:
    """Yield each layer, and whether Sequentials alone call it, so that its place is certain."""
    if isinstance(module, nn.Sequential | nn.ModuleList):
        for layer in module:
            yield from _leaves(layer, is_in_order and isinstance(module, nn.Sequential))
    elif is_users_code(module) and (children := list(module.children())):
        for layer in children:
            yield from _leaves(layer, False)
    else:
        yield module, is_in_order


def _column(size: int, max_neurons: int) -> _Column:
    neurons = places = np.arange(min(size, max_neurons))
    if size > max_neurons:  # a gap in the middle stands for the rest
        is_after_gap = neurons >= (max_neurons + 1) // 2
        neurons, places = neurons + is_after_gap * (size - max_neurons), places + is_after_gap
    return _Column(size, neurons, places[-1] / 2 - places)


def _draw_weights(
    ax: Axes,
    x: int,
    before: _Column,
    after: _Column,
    weight: NDArray,
    scale: ScalarMappable,
    is_numbered: bool,
) -> None:
    order = np.abs(weight).argsort(axis=None)  # the strongest on top
    to, start = np.unravel_index(order, weight.shape)
    values, left, right = weight[to, start], before.heights[start], after.heights[to]
    lines = matplotlib("collections").LineCollection(
        [[(x, a), (x + 1, b)] for a, b in zip(left, right)],
        colors=scale.to_rgba(values),
        linewidths=0.5 + 2.5 * np.abs(values) / scale.get_clim()[1],
    )
    ax.add_collection(lines)
    # The numbers go near the wider column, where the lines have spread out.
    along = 0.76 if len(after.neurons) >= len(before.neurons) else 0.24
    box = {"fc": "white", "ec": "none", "pad": 1}
    for value, y in zip(values if is_numbered else (), left + along * (right - left)):
        ax.text(x + along, y, _number(value), c="black", size=8, ha="center", va="center", bbox=box)


def _number(value: float) -> str:
    return f"{value:.2f}" if abs(value) < 10 else f"{value:.3g}"


def _name_neurons(
    ax: Axes, x: int, column: _Column, names: Sequence[object] | None, offset: float
) -> None:
    """Write the names beside the neurons, `offset` points away, if there is one for each."""
    if names is not None and len(names) == column.size:
        side = "left" if offset > 0 else "right"
        for neuron, y in zip(column.neurons, column.heights):
            name = canvas.escape(canvas.shorten(names[neuron], 20))
            ax.annotate(name, (x, y), (offset, 0), textcoords="offset points", ha=side, va="center")


# Activation functions

POINTS = 801


def activations(
    functions: ActivationLike | Sequence[ActivationLike] | Mapping[str, ActivationLike] = (
        "sigmoid",
        "tanh",
        "relu",
    ),
    span: float = 3.0,
    ax: Axes | None = None,
) -> Axes:
    """Draw activation functions as solid lines and their slopes as dashed ones.

    The slope is the derivative that backpropagation uses. Where it is near 0, gradients vanish.

    Args:
        functions: An activation as `nn.MLP` takes it: a name, a function or a layer. Or a list of
            them, or a dict from label to one.
        span: The inputs run from -span to span.
        ax: The matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes.

    Example:
        >>> import matplotlib.pyplot as plt
        >>> ax = pg.plot.activations({"gelu": "gelu", "cube": lambda x: x**3})
        >>> [text.get_text() for text in ax.get_legend().get_texts()]
        ['gelu', 'slope of gelu', 'cube', 'slope of cube']
        >>> plt.close(ax.figure)  # or plt.show(), to see it
    """
    if isinstance(functions, Mapping):
        named = list(functions.items())
    else:
        listed: Sequence[Any] = functions if isinstance(functions, list | tuple) else [functions]
        named = [(str(getattr(f, "__name__", f or "linear")), f) for f in listed]
    if not named:
        raise ValueError("name at least one activation, such as 'relu'")
    x = np.linspace(-canvas.check_span(span), span, POINTS)
    curves = [(label, *_values_and_slopes(label, function, x)) for label, function in named]

    ax = canvas.get_axes(ax, (7.5, 4.4))
    entries: list[tuple[Artist, object]] = []
    for (label, values, slopes), color in zip(curves, cycle(COLORS)):
        name = canvas.shorten(label, 30)
        entries.append((ax.plot(x, values, color=color, lw=2)[0], name))
        entries.append((ax.plot(x, slopes, "--", color=color, lw=1.3)[0], f"slope of {name}"))
    ax.set(xlabel="input", ylabel="output, and slope", xlim=(-span, span))
    canvas.add_grid(ax)
    canvas.add_legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


@enable_grad()
def _values_and_slopes(label: str, function: ActivationLike, x: NDArray) -> tuple[NDArray, NDArray]:
    layer = activation_layer(function)
    layer = nn.Identity() if layer is None else layer.eval().astype(x.dtype)
    inputs = Tensor(x, requires_grad=True, dtype=x.dtype)
    output = layer(inputs)
    if not isinstance(output, Tensor) or output.shape != x.shape:
        raise ValueError(f"{label} must return a Tensor with the shape of its input")
    if not np.allclose(layer(inputs[::2]).numpy(), output.numpy()[::2], equal_nan=True):
        raise ValueError(f"{label} mixes its inputs, so it has no curve")
    (slopes,) = grad(output.sum(), [inputs], allow_unused=True) if output.requires_grad else [None]
    return output.numpy(), 0 * x if slopes is None else slopes.numpy()
