"""A network of pygrad's own types as a flat list of simple layers, which the exporters share."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from .. import nn
from ..autograd import no_grad
from ..creation import zeros
from ..kernels.dispatch import Scope, this_thread
from ..kernels.dtypes import INT64, NDArray
from ..kernels.random import new_state
from ..nn.activations import BY_NAME
from ..nn.sequences import CELLS

Shape = tuple[int | None, ...]  # of one row, with None for any length
_Named = Iterator[tuple[str, nn.Module]]
_TELL_THE_SHAPE = "give save the input_shape= of one row, or fit the model first"


class Primitive(NamedTuple):
    """A layer that shares the network's parameters, and the rows that it takes and gives."""

    name: str
    layer: Any
    takes: Shape
    gives: Shape

    def refusal(self, why: str) -> ValueError:
        """Return the error to raise if a format cannot hold it."""
        return _refusal(self.name, self.layer, why)


def _refusal(name: str, layer: nn.Module, why: str) -> ValueError:
    what = f"the layer {name!r}" if name else "the network"
    return ValueError(f"cannot export {what} ({type(layer).__name__}): {why}")


@contextlib.contextmanager
def aside() -> Iterator[None]:
    """Run a block with its own random generator and layer modes, leaving the user's alone."""
    outer, this_thread.scope = this_thread.scope, Scope(new_state(0), {})
    try:
        yield
    finally:
        this_thread.scope = outer


def flatten(
    network: nn.Module, row: Shape | None, known: Collection[type], format_name: str
) -> list[Primitive]:
    """Return the layers in order, all of `known` types. `row` is the input's shape, if known."""
    for name, module in network.named_modules():
        if vars(nn).get(type(module).__name__) is not type(module) or "forward" in vars(module):
            raise _refusal(name, module, "it is your own code; save it as .safetensors")
        if module._forward_hooks:
            raise _refusal(name, module, "it has a hook; remove that first")
    with aside(), no_grad():
        layers = list(_walk("", network))
        for name, layer in layers:
            if type(layer) not in known:
                raise _refusal(name, layer, f"pygrad has no form of it in {format_name}")
        shapes = list(_shapes(layers, _input_shape([layer for _, layer in layers], row)))
    return [Primitive(*named, *pair) for named, pair in zip(layers, pairwise(shapes))]


def _walk(name: str, module: nn.Module) -> _Named:
    if type(module) not in _COMPOSITES:
        yield name, module
        return
    for inner, part in _COMPOSITES[type(module)](module):
        if inner:
            yield from _walk(f"{name}.{inner}" if name else inner, part)
        else:  # made here, so it goes by the name of what it came from
            yield name, part


def _perceptron(module: nn.Perceptron) -> _Named:
    linear = nn.Linear(module.n_features, module.n_outputs)
    linear.weight, linear.bias = module.weight, module.bias
    yield from (("", linear), ("", nn.Step()))


def single_layers(stack: Any, return_sequences: bool = True) -> list[nn.Recurrent]:
    """Return a Recurrent for each layer of a stack such as an RNN."""
    cell = next((name for name, kind in CELLS.items() if kind is type(stack)), None)
    if cell is None or stack.bidirectional or not stack.batch_first:
        raise _refusal("rnn", stack, "only one direction, batch first, is supported")
    layers = []
    for depth in range(stack.num_layers):
        with aside():
            layer = nn.Recurrent(
                stack.hidden_size if depth else stack.input_size,
                stack.hidden_size,
                cell,
                return_sequences or depth < stack.num_layers - 1,
                getattr(stack, "nonlinearity", "tanh"),
                stack.bias,
            )
        for name, _ in list(layer.rnn.named_parameters()):
            setattr(layer.rnn, name, getattr(stack, name.replace("_l0", f"_l{depth}")))
        layers.append(layer)
    return layers


def _stack(stack: Any, return_sequences: bool) -> _Named:
    for depth, layer in enumerate(single_layers(stack, return_sequences)):
        if depth and stack.dropout:
            yield "", nn.Dropout(stack.dropout)
        yield "", layer


def _reader(network: nn.ManyToOne | nn.ManyToMany) -> _Named:
    if network.embedding is not None:
        yield "embedding", network.embedding
    yield from _stack(network.rnn, type(network) is nn.ManyToMany)
    yield "head", network.head
    if network.output is not None:
        yield "", BY_NAME[network.output]()


_COMPOSITES: dict[type, Callable[[Any], Any]] = {
    nn.Sequential: nn.Sequential._named,
    nn.MLP: nn.Sequential._named,
    nn.Identity: lambda _: (),
    nn.Perceptron: _perceptron,
    nn.Recurrent: lambda layer: _stack(layer.rnn, layer.return_sequences),
    nn.ManyToOne: _reader,
    nn.ManyToMany: _reader,
}


def reads_tokens(layer: Any) -> bool:
    """Tell whether a layer's input is integers."""
    return type(layer) is nn.Embedding or getattr(layer, "embedding", None) is not None


def reordered(array: NDArray, gates: Sequence[int]) -> NDArray:
    """Return a cell's weights with the gates, which lie along the first axis, in another order."""
    return array.reshape(len(gates), -1)[list(gates)].reshape(array.shape)


def pool_padding(pool: Any) -> list[tuple[int, int]]:
    """Return padding (before, after) each axis that gives a pool's windows without ceil_mode."""
    axes = zip(pool.padding, pool.kernel_size, pool.stride, getattr(pool, "dilation", (1, 1)))
    return [  # the last window must start before the input ends
        (n, min(n + step - 1, (taps - 1) * gap) if pool.ceil_mode else n)
        for n, taps, step, gap in axes
    ]


def _told_by(layers: list[Any]) -> Shape | None:
    """Return the input's row shape, if the network begins with a layer that knows its channels."""
    first = layers[0] if layers else None
    if type(first) in (nn.Conv1d, nn.Conv2d):
        return (layers[0].in_channels, *[None] * len(layers[0].stride))
    if type(first) is nn.BatchNorm2d:
        return (first.num_features, None, None)
    if type(first) in (nn.ZeroPad1d, nn.ZeroPad2d, nn.MaxPool2d, nn.AvgPool2d, nn.Dropout):
        return _told_by(layers[1:])
    if type(first) is nn.Permute and (row := _told_by(layers[1:])):
        return tuple(n for _, n in sorted(zip(first.dims[1:], row)))
    return None


def _input_shape(layers: list[nn.Module], row: Shape | None) -> Shape:
    if not layers:
        raise ValueError("cannot export a network with no layers")
    tokens = reads_tokens(layers[0])
    row = _told_by(layers) if row is None else row
    if row is None and not tokens:
        raise ValueError(f"cannot export before the input's shape is known; {_TELL_THE_SHAPE}")
    row = (None,) if row is None else row
    kinds = {type(layer) for layer in layers}
    if kinds & {nn.Recurrent, nn.EncoderDecoder} and not tokens and len(row) == 1:
        row = (None, *row)  # a Linear in front says nothing of steps
    if len(row) > (not tokens) and kinds & {nn.Recurrent, nn.EncoderDecoder, nn.Embedding}:
        with contextlib.suppress(ValueError):  # unless some layer needs just this many steps
            row, *_ = _shapes([("", layer) for layer in layers], (None, *row[1:]))
    return row


def _shapes(layers: list[tuple[str, nn.Module]], row: Shape) -> Iterator[Shape]:
    """Yield the shape before and after each layer. An axis is free if two trials differ in it."""
    dtype = INT64 if reads_tokens(layers[0][1]) else None
    trials = [zeros(2, *[n or free for n in row], dtype=dtype) for free in (32, 48)]
    yield row
    for name, layer in layers:
        if type(layer) is nn.Flatten and (layer.start_dim, layer.end_dim) != (1, -1):
            raise _refusal(name, layer, "only start_dim=1 with end_dim=-1 is supported")
        if type(layer) is nn.Permute and layer.dims[0]:
            raise _refusal(name, layer, "the batch must stay the first axis")
        if getattr(layer, "return_indices", False):
            raise _refusal(name, layer, "return_indices=True gives a second output")
        try:
            trials = [layer.eval()(x) for x in trials]
        except (ValueError, RuntimeError) as error:
            why = f"it does not run on inputs of shape {row} ({error}); {_TELL_THE_SHAPE}"
            raise _refusal(name, layer, why) from error
        yield tuple(a if a == b else None for a, b in zip(*(x.shape[1:] for x in trials)))
