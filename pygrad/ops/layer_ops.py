"""The single ops behind whole layers: convolution, pooling, normalization and recurrence."""

from __future__ import annotations

from collections.abc import Callable
from operator import methodcaller
from typing import TYPE_CHECKING, Any, TypeAlias

from ..graph import Gradients, Needs, gradient_of, mode, walk
from ..kernels import batch_norm, convolution, layer_norm, recurrence
from ..kernels.array import Array
from ..kernels.batch_norm import BatchNorm
from ..kernels.convolution import Convolution, WindowGeometry
from ..kernels.dispatch import ABSENT
from ..kernels.elementwise import contiguous
from ..kernels.layer_norm import Norm
from ..kernels.layout import Shape, dense
from ..kernels.matmul import matmul
from ..kernels.moments import restandardize
from ..kernels.recurrence import CELLS
from ..kernels.reductions import reduce
from .arrange import concatenate, stack
from .elementwise import add_product, lerp, scaled_difference, where
from .linalg import LINEAR, linear, weight_gradient
from .table import KERNELS, masked_product
from .views import with_shape

if TYPE_CHECKING:
    from ..tensor import Tensor


# Convolution and pooling. Each gradient is another op of the same family, to any order.


def convolve(x: Tensor, w: Tensor, bias: Tensor | None, sizes: Convolution) -> Tensor:
    """Return y[n, o] = bias[o] + Σ_c w[o, c] ⋆ x[n, c], over the channels of o's group."""
    y = convolution.convolve(sizes, x._array, w._array, None if bias is None else bias._array)
    inputs = (x, w) if bias is None else (x, w, bias)
    saved = (None if w._node is None else x, None if x._node is None else w)
    return x._apply(_convolve_backward, y, inputs, saved, (sizes,))


def convolve_transposed(y: Tensor, w: Tensor, sizes: Convolution) -> Tensor:
    """Return the gradient of `convolve` with respect to x, for the gradient y of its result."""
    x = convolution.convolve_to_input(sizes, y._array, w._array)
    return y._apply(_convolve_to_input_backward, x, (y, w), (y, w), (sizes,))


def _weight_gradient(x: Tensor, y: Tensor, sizes: Convolution) -> Tensor:
    w = convolution.convolve_to_weight(sizes, x._array, y._array)
    return x._apply(_convolve_to_weight_backward, w, (x, y), (x, y), (sizes,))


@gradient_of("convolve")
def _convolve_backward(
    g: Tensor, needs: Needs, x: Tensor, w: Tensor, sizes: Convolution
) -> Gradients:
    d_bias = g.sum((2, 3)).sum(0) if len(needs) > 2 and needs[2] else None
    d_x = convolve_transposed(g, w, sizes) if needs[0] else None
    d_w = _weight_gradient(x, g, sizes) if needs[1] else None
    return [d_x, d_w, d_bias]


@gradient_of("convolve_to_input")
def _convolve_to_input_backward(
    g: Tensor, needs: Needs, y: Tensor, w: Tensor, sizes: Convolution
) -> Gradients:
    d_y = convolve(g, w, None, sizes) if needs[0] else None
    d_w = _weight_gradient(g, y, sizes) if needs[1] else None
    return [d_y, d_w]


@gradient_of("convolve_to_weight")
def _convolve_to_weight_backward(
    g: Tensor, needs: Needs, x: Tensor, y: Tensor, sizes: Convolution
) -> Gradients:
    d_x = convolve_transposed(y, g, sizes) if needs[0] else None
    d_y = convolve(x, g, None, sizes) if needs[1] else None
    return [d_x, d_y]


def max_pool(x: Tensor, sliding: WindowGeometry) -> tuple[Tensor, Tensor]:
    """Return each window's greatest value, and its position in the window. The first wins a tie."""
    y, which = convolution.max_pool(sliding, x._array)
    positions = x._wrap(which)
    return x._apply(_pool_backward, y, (x,), (positions,), (sliding, False)), positions


def pool(
    x: Tensor, sliding: WindowGeometry, which: Tensor | None = None, backwards: bool = False
) -> Tensor:
    """Return each window's sum, or its element at `which`. `backwards` gives the gradient."""
    y = convolution.pool(sliding, x._array, None if which is None else which._array, backwards)
    return x._apply(_pool_backward, y, (x,), (which,), (sliding, backwards))


@gradient_of("pool")
def _pool_backward(
    g: Tensor, needs: Needs, which: Tensor | None, sliding: WindowGeometry, backwards: bool
) -> Gradients:
    return [pool(g, sliding, which, not backwards)]


# Layer norm and batch norm.


def standardize(x: Tensor, axes: Shape, eps: float) -> Tensor:
    """Return (x - mean) / √(variance + eps), with statistics over the axes."""
    return _standardized_and_scale(x, axes, eps)[0]


def _standardized_and_scale(x: Tensor, axes: Shape, eps: float) -> tuple[Tensor, Tensor]:
    values = x._array
    mean = reduce("mean", values, axes, True)
    variance = reduce("mean", KERNELS["squared_error"](values, mean), axes, True)
    scale = KERNELS["inverse_root"](variance, x._operand(eps)._array)
    out = KERNELS["scaled_difference"](values, mean, scale)
    restandardize(out, mean, variance, scale, values, axes, eps)
    return _with_graphs(x, out, scale, axes, eps)


def _with_graphs(
    x: Tensor, out: Array, scale: Array, axes: Shape, eps: float
) -> tuple[Tensor, Tensor]:
    """Return the standardized x and its scale as tensors. The scale's node serves higher orders."""
    in_graph = x._apply(_scale_backward, scale, (x,), (x, scale), (axes, eps))
    return x._apply(_standardize_backward, out, (x,), (out, in_graph), (axes,)), in_graph


def normalize(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, sizes: Norm, is_grouped: bool
) -> Tensor:
    """Return `standardize` over the last axes, times the weight plus the bias, from one kernel.

    For group norm, x is (batch, channels, ...) and the weight and the bias are vectors. They are
    read in the shapes that `sizes` has, and the result has the shape of x.
    """
    shape = x._array.layout.shape
    rows = with_shape(x, sizes.shape) if is_grouped else x
    inputs = (rows, rows if weight is None else weight, rows if bias is None else bias)
    requires_grad = mode.grad_enabled and any([tensor._node for tensor in inputs])  # noqa: C419
    scales = None if weight is None else _read_as(weight, sizes.weight_shape)
    shifts = None if bias is None else _read_as(bias, sizes.weight_shape)
    y, z, scale = layer_norm.normalize(sizes, rows._array, scales, shifts, requires_grad)
    y = y.view(dense(shape, sizes.dtype)) if is_grouped else y
    saved = _with_graphs(rows, z, scale, sizes.axes, sizes.eps) if requires_grad else ()
    return x._apply(
        _normalize_backward, y, inputs, (*saved, weight), (bias is not None, is_grouped, sizes)
    )


def _read_as(x: Tensor, shape: Shape) -> Array:
    """Return the values in another shape, which is quicker than a `reshape` with its node."""
    if x._array.layout.shape == shape:
        return x._array
    dtype = x._array.layout.dtype
    return contiguous(x._array, dtype).view(dense(shape, dtype))


@gradient_of("normalize")
def _normalize_backward(
    g: Tensor, needs: Needs, z: Tensor, scale: Tensor, weight: Tensor | None, *options: Any
) -> Gradients:
    has_bias, is_grouped, sizes = options
    if mode.grad_enabled:
        g = with_shape(g, sizes.shape)
        d_z = g if weight is None else masked_product(g, with_shape(weight, sizes.weight_shape))
        d_x = _standardize_gradient(d_z, z, scale, sizes.axes)
        d_weight, d_bias = masked_product(g, z), g
    else:
        scales = None if weight is None else _read_as(weight, sizes.weight_shape)
        arrays = _read_as(g, sizes.shape), z._array, scale._array, scales
        d_x, d_weight, d_bias = map(g._wrap, layer_norm.normalize_backward(sizes, *arrays))
    if is_grouped:
        d_weight, d_bias = _by_channel(d_weight), _by_channel(d_bias)
    # The walk sums the last two down to their shapes.
    return [d_x, None if weight is None else d_weight, d_bias if has_bias else None]


def _by_channel(terms: Tensor) -> Tensor:
    """Turn (parts, groups, channels in a group, values) into (parts, channels)."""
    parts, groups, each, values = terms._array.layout.shape
    return with_shape(terms.sum(3) if values > 1 else terms, (parts, groups * each))


def normalize_channels(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    given: tuple[Tensor, Tensor] | None,
    eps: float,
) -> tuple[Tensor, Array, Array]:
    """Return batch norm with the `given` mean and variance, or else with the batch's, and those."""
    layout = x._array.layout
    layout = layout if layout.is_gapless else dense(layout.shape, layout.dtype)
    sizes = BatchNorm(layout, given is None, eps)
    moments = (None, None) if given is None else (given[0]._array, given[1]._array)
    y, statistics, mean, variance = batch_norm.batch_norm(
        sizes, x._array, _array_of(weight), _array_of(bias), *moments
    )
    inputs = (x, x if weight is None else weight, x if bias is None else bias)
    saved, options = (x, x._wrap(statistics), weight), (bias is not None, sizes)
    return x._apply(_batch_norm_backward, y, inputs, saved, options), mean, variance


@gradient_of("batch_norm")
def _batch_norm_backward(
    g: Tensor, needs: Needs, x: Tensor, statistics: Tensor, weight: Tensor | None, *options: Any
) -> Gradients:
    has_bias, sizes = options
    if mode.grad_enabled:
        d_x, d_weight, d_bias = _batch_norm_backward_with_graph(g, x, statistics, weight, sizes)
    else:
        arrays = g._array, x._array, statistics._array, _array_of(weight)
        gradients = batch_norm.batch_norm_backward(sizes, *arrays, bool(needs[0]))
        d_x, d_weight, d_bias = map(g._wrap, gradients)
    return [
        d_x if needs[0] else None,
        None if weight is None else d_weight,
        d_bias if has_bias else None,
    ]


def _batch_norm_backward_with_graph(
    g: Tensor, x: Tensor, statistics: Tensor, weight: Tensor | None, sizes: BatchNorm
) -> tuple[Tensor, Tensor, Tensor]:
    axes, column = (0, *range(2, x.ndim)), (x.shape[1], *[1] * (x.ndim - 2))
    d_z = g if weight is None else masked_product(g, weight.reshape(column))
    if sizes.training:
        z, scale = _standardized_and_scale(x, axes, sizes.eps)
        d_x = _standardize_gradient(d_z, z, scale, axes)
    else:
        mean, scale = (
            statistics[row].reshape(column) for row in (batch_norm.CENTER, batch_norm.SCALE)
        )
        z, d_x = scaled_difference(x, mean, scale), masked_product(d_z, scale)
    return d_x, masked_product(g, z).sum(axes), g.sum(axes)


@gradient_of("standardize")
def _standardize_backward(
    g: Tensor, needs: Needs, out: Tensor, scale: Tensor, axes: Shape
) -> Gradients:
    return [_standardize_gradient(g, out, scale, axes)]


def _standardize_gradient(g: Tensor, out: Tensor, scale: Tensor, axes: Shape) -> Tensor:
    """Shifting or rescaling x leaves `out` as it is, so subtract those components of g."""
    ignored = add_product(g.mean(axes, keepdims=True), out, (g * out).mean(axes, keepdims=True))
    return scaled_difference(g, ignored, scale)


@gradient_of("standardize_scale")
def _scale_backward(
    g: Tensor, needs: Needs, x: Tensor, scale: Tensor, axes: Shape, eps: float
) -> Gradients:
    """The slope is -scale² out / n."""
    out = standardize(x, axes, eps)
    return [masked_product(masked_product(g, scale * scale / -(x.size // (scale.size or 1))), out)]


# A recurrent layer over a whole sequence.

Activation: TypeAlias = Callable[["Tensor"], "Tensor"]


def recur(
    projected: Tensor,
    first: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    cell: str,
    reverse: bool,
) -> Tensor:
    """Return every state of `cell_step`, from `first` on.

    The cell is "tanh", "relu", "sigmoid", "lstm" or "gru".

    `projected` is the input projection, of shape (batch, steps, gates · hidden). The result, of
    shape (batch, steps + 1, state), begins with `first`, or ends with it if time runs in `reverse`.
    Row i keeps its state at times from lengths[i] on.
    """
    inputs = (projected, first, weight) if bias is None else (projected, first, weight, bias)
    requires_grad = mode.grad_enabled and any(x._node for x in inputs)
    arrays = projected._array, first._array, weight._array, _array_of(bias), _array_of(lengths)
    states, gates = recurrence.forward(CELLS[cell], *arrays, reverse, requires_grad)
    saved_gates = None if gates is None else projected._wrap(gates)
    saved = (states, saved_gates, projected, weight, bias, lengths)
    return projected._apply(_recur_backward, states, inputs, saved, (cell, reverse))


def _array_of(x: Tensor | None) -> Array | None:
    return None if x is None else x._array


def cell_step(
    cell: str,
    projected: Tensor,
    state: list[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    activation: Activation | None = None,
    kept: Tensor | None = None,
) -> list[Tensor]:
    """Return the next [h], or an LSTM's [h, c], from plain ops: these are the cells' equations.

    An `activation` replaces tanh. `kept` is a dropout mask for h, as the weight reads it.
    """
    h = state[0]
    sums = linear(h if kept is None else h * kept, weight, bias)
    activation = activation or methodcaller("tanh" if cell in ("lstm", "gru") else cell)
    if cell == "lstm":
        i, f, g, o = (projected + sums).split(4, axis=-1)
        c = add_product(f.sigmoid() * state[1], i.sigmoid(), activation(g))
        return [o.sigmoid() * activation(c), c]
    if cell == "gru":
        (x_r, x_z, x_n), (h_r, h_z, h_n) = projected.split(3, axis=-1), sums.split(3, axis=-1)
        candidate = activation(add_product(x_n, (x_r + h_r).sigmoid(), h_n))
        return [lerp(candidate, h, (x_z + h_z).sigmoid())]
    return [activation(projected + sums)]


def recur_in_steps(
    projected: Tensor,
    first: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    cell: str,
    reverse: bool,
    *,
    activation: Activation | None = None,
    kept: Tensor | None = None,
) -> Tensor:
    """Return what `recur` does from plain ops, which allow any activation, and dropout."""
    states = [first]
    for t, _, _ in recurrence.steps_in_order(projected.shape[1], reverse):
        parts = states[-1].split(CELLS[cell].states, axis=-1)
        parts = cell_step(cell, projected[:, t], parts, weight, bias, activation, kept)
        after = concatenate(parts, -1)
        states.append(after if lengths is None else where(lengths[:, None] <= t, states[-1], after))
    return stack(states[::-1] if reverse else states, 1)


@gradient_of("recurrence")
def _recur_backward(
    g: Tensor, needs: Needs, states: Tensor, gates: Tensor | None, *rest: Any
) -> Gradients:
    projected, weight, bias, lengths, cell, reverse = rest
    if mode.grad_enabled:
        inputs = [projected, states[:, -1 if reverse else 0], weight, bias]
        return _recur_backward_with_graph(g, inputs, lengths, cell, reverse)
    arrays = g._array, states._array, _array_of(gates), weight._array, _array_of(lengths)
    gradients = recurrence.backward(CELLS[cell], *arrays, reverse)
    d_projected, d_first, d_sums = map(g._wrap, gradients)
    before = states[:, slice(1, None) if reverse else slice(-1), : weight.shape[1]]
    return [d_projected, d_first, weight_gradient(d_sums, before) if needs[2] else None, d_sums]


def recur_once(
    x: Tensor,
    input_weight: Tensor,
    input_bias: Tensor | None,
    first: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    cell: str,
) -> Tensor:
    """Return `recur` over the one step `linear(x, input_weight, input_bias)`, for x (batch, in).

    A cell makes a node for every step, so it is worth saving the projection's node and memory.
    """
    added = ABSENT if input_bias is None else input_bias._array
    product = matmul(x._array, input_weight._array, False, True, added)
    batch, sums = product.layout.shape
    step = product.view(dense((batch, 1, sums), product.layout.dtype))
    arrays = step, first._array, weight._array, _array_of(bias)
    states, gates = recurrence.forward(CELLS[cell], *arrays, None, False, True)
    biases = x if input_bias is None else input_bias, x if bias is None else bias
    saved = (
        states,
        None if gates is None else x._wrap(gates),
        x,
        input_weight,
        input_bias,
        weight,
        bias,
    )
    inputs = (x, input_weight, biases[0], first, weight, biases[1])
    return x._apply(_recur_once_backward, states, inputs, saved, (cell,))


@gradient_of("recurrence_step")
def _recur_once_backward(
    g: Tensor, needs: Needs, states: Tensor, gates: Tensor | None, *rest: Any
) -> Gradients:
    x, input_weight, input_bias, weight, bias, cell = rest
    projected = linear(x, input_weight, input_bias)[:, None] if mode.grad_enabled else None
    found: Any = _recur_backward.rule(
        g, needs[2:], states, gates, projected, weight, bias, None, cell, False
    )
    d_projected, d_first, d_weight, d_bias = found
    d_x = d_input_weight = None
    if d_projected is not None:
        d_projected = with_shape(d_projected, (len(x), len(input_weight)))
        d_x, d_input_weight, _ = LINEAR.rule(d_projected, needs, x, input_weight, None, None)
    d_input_bias = None if input_bias is None else d_projected
    return [d_x, d_input_weight, d_input_bias, d_first, d_weight, None if bias is None else d_bias]


def _recur_backward_with_graph(
    g: Tensor, inputs: list[Tensor | None], lengths: Tensor | None, cell: str, reverse: bool
) -> Gradients:
    """Redo the forward pass in plain ops and backpropagate, so the gradients have a graph."""
    # Each copy has its own node, so the walk stops there even if one input came from another.
    own: list[Any] = [None if x is None else x.clone() for x in inputs]
    projected, first, weight, bias = own
    result = recur_in_steps(projected, first, weight, bias, lengths, cell, reverse)
    nodes = [None if x is None else x._node for x in own]
    assert result._node is not None
    found = walk([(result._node, g)], set(filter(None, nodes)), True, True)
    return [None if node is None else found.get(node) for node in nodes]
