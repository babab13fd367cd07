"""A network of pygrad's own types as a flat list of simple layers, for the exporters."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from .. import nn
from ..autograd import no_grad
from ..creation import zeros
from ..kernels.dtypes import INT64, NDArray
from ..kernels.random import isolated_scope
from ..nn.activations import BY_NAME
from ..nn.module import is_users_code
from ..nn.recurrent import BY_CELL, RecurrentStack
from ..tensor import Tensor

RowShape: TypeAlias = tuple[int | None, ...]  # without the batch axis; None is any length
Padding: TypeAlias = Sequence[Sequence[int]]  # (before, after) each spatial axis
Pool: TypeAlias = nn.MaxPool2d | nn.AvgPool2d
_NamedModules: TypeAlias = Iterable[tuple[str, nn.Module]]
_Stack: TypeAlias = RecurrentStack[Any]
_GIVE_THE_SHAPE = "give save the input_shape= of one row, or fit the model first"


class Unsupported(Exception):
    """Raised by an exporter's function for a layer, to say why its format cannot hold that."""


class FlatLayer(NamedTuple):
    """A layer that shares the network's parameters, with the shapes of its rows."""

    name: str
    module: nn.Module
    input_shape: RowShape
    output_shape: RowShape

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Turn `Unsupported` into a ValueError that names this layer."""
        try:
            yield
        except Unsupported as why:
            raise _cannot_export(self.name, self.module, str(why)) from None


def _cannot_export(name: str, layer: nn.Module, why: str) -> ValueError:
    what = f"the layer {name!r}" if name else "the network"
    return ValueError(f"cannot export {what} ({type(layer).__name__}): {why}")


def flatten(
    network: nn.Module, shape: RowShape | None, supported: Collection[type], format_name: str
) -> list[FlatLayer]:
    """Return the layers in order, all of `supported` types. `shape` is an input row's, or None."""
    for name, module in network.named_modules():
        if is_users_code(module, "forward"):
            raise _cannot_export(name, module, "it is your own code; save it as .safetensors")
        if module._forward_hooks:
            raise _cannot_export(name, module, "it has a hook; remove that first")
        if getattr(module, "max_norm", None) is not None:
            raise _cannot_export(name, module, "max_norm changes its weight as it runs")
    with isolated_scope(), no_grad():
        layers = list(_walk("", network))
        for name, layer in layers:
            if type(layer) not in supported:
                raise _cannot_export(name, layer, f"pygrad has no form of it in {format_name}")
        shapes = list(_infer_shapes(layers, _input_shape([layer for _, layer in layers], shape)))
    return [FlatLayer(*named, *pair) for named, pair in zip(layers, pairwise(shapes))]


def _walk(name: str, module: nn.Module) -> _NamedModules:
    if type(module) not in _COMPOSITES:
        yield name, module
        return
    for inner, part in _COMPOSITES[type(module)](module):
        if inner:
            yield from _walk(f"{name}.{inner}" if name else inner, part)
        else:  # made here, so it goes by the name of what it came from
            yield name, part


def _perceptron(module: nn.Perceptron) -> _NamedModules:
    linear = nn.Linear(module.n_features, module.n_outputs)
    linear.weight, linear.bias = module.weight, module.bias
    yield from (("", linear), ("", nn.Step()))


def single_layers(stack: _Stack, return_sequences: bool = True) -> list[nn.Recurrent]:
    """Return a Recurrent for each layer of a stack such as an RNN."""
    cell = next((name for name, kind in BY_CELL.items() if kind is type(stack)), None)
    if cell is None or stack.bidirectional or not stack.batch_first:
        raise _cannot_export("rnn", stack, "only one direction, batch first, is supported")
    layers = []
    for depth in range(stack.num_layers):
        with isolated_scope():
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


def _stack(stack: _Stack, return_sequences: bool) -> _NamedModules:
    for depth, layer in enumerate(single_layers(stack, return_sequences)):
        if depth and stack.dropout:
            yield "", nn.Dropout(stack.dropout)
        yield "", layer


def _sequence_network(network: nn.ManyToOne | nn.ManyToMany) -> _NamedModules:
    if network.embedding is not None:
        yield "embedding", network.embedding
    yield from _stack(network.rnn, type(network) is nn.ManyToMany)
    yield "head", network.head
    if network.output is not None:
        yield "", BY_NAME[network.output]()


#: The modules that are exported as the layers that they are made of.
_COMPOSITES: dict[type, Callable[..., _NamedModules]] = {
    nn.Sequential: nn.Sequential._named,
    nn.MLP: nn.Sequential._named,
    nn.Identity: lambda _: (),
    nn.Perceptron: _perceptron,
    nn.Recurrent: lambda layer: _stack(layer.rnn, layer.return_sequences),
    nn.ManyToOne: _sequence_network,
    nn.ManyToMany: _sequence_network,
}


def reads_tokens(layer: nn.Module) -> bool:
    """Tell whether a layer's input is integers."""
    return type(layer) is nn.Embedding or getattr(layer, "embedding", None) is not None


def needs_float64(layer: nn.Module) -> bool:
    """Tell whether a first layer's input would lose digits in float32, as timestamps do."""
    return isinstance(layer, nn.Normalization) and layer._float32_input_is_too_coarse()


def as_arrays(*tensors: Tensor | None) -> list[NDArray]:
    """Return the values of those tensors that exist, such as a weight and an optional bias."""
    return [x.numpy() for x in tensors if x is not None]


def reorder_gates(array: NDArray, gates: Sequence[int]) -> NDArray:
    """Return a cell's weights with the gates, which lie along the first axis, in another order."""
    return array.reshape(len(gates), -1)[list(gates)].reshape(array.shape)


def pool_padding(pool: Pool) -> Padding:
    """Return the padding that gives a pool's windows without ceil_mode."""
    axes = zip(pool.padding, pool.kernel_size, pool.stride, getattr(pool, "dilation", (1, 1)))
    return [  # the last window must start before the input ends
        (n, min(n + step - 1, (size - 1) * gap) if pool.ceil_mode else n)
        for n, size, step, gap in axes
    ]


def _implied_shape(layers: list[nn.Module]) -> RowShape | None:
    """Return the input's row shape, if the network begins with a layer that knows its channels."""
    first = layers[0] if layers else None
    if isinstance(first, nn.Conv1d | nn.Conv2d):
        return (first.in_channels, *[None] * len(first.stride))
    if type(first) is nn.BatchNorm2d:
        return (first.num_features, None, None)
    if type(first) in (nn.ZeroPad1d, nn.ZeroPad2d, nn.MaxPool2d, nn.AvgPool2d, nn.Dropout):
        return _implied_shape(layers[1:])
    if type(first) is nn.Permute and (shape := _implied_shape(layers[1:])):
        return tuple(n for _, n in sorted(zip(first.dims[1:], shape)))
    return None


def _input_shape(layers: list[nn.Module], shape: RowShape | None) -> RowShape:
    """Return the shape of an input row, with any number of steps if the layers allow that."""
    if not layers:
        raise ValueError("cannot export a network with no layers")
    tokens = reads_tokens(layers[0])
    if shape is None:
        shape = _implied_shape(layers)
    if shape is None and tokens:
        shape = (None,)
    if shape is None:
        raise ValueError(f"cannot export before the input's shape is known; {_GIVE_THE_SHAPE}")
    kinds = {type(layer) for layer in layers}
    if kinds & {nn.Recurrent, nn.EncoderDecoder} and not tokens and len(shape) == 1:
        shape = (None, *shape)  # a Linear in front says nothing of steps
    has_steps = len(shape) > (0 if tokens else 1)
    if has_steps and kinds & {nn.Recurrent, nn.EncoderDecoder, nn.Embedding}:
        with contextlib.suppress(ValueError):  # unless some layer needs just this many steps
            shape, *_ = _infer_shapes([("", layer) for layer in layers], (None, *shape[1:]))
    return shape


def _infer_shapes(layers: list[tuple[str, nn.Module]], shape: RowShape) -> Iterator[RowShape]:
    """Yield the shape before and after each layer. An axis is free if two probes differ in it."""
    dtype = INT64 if reads_tokens(layers[0][1]) else None
    probe_shapes = ([length if n is None else n for n in shape] for length in (32, 48))
    probes = [zeros(2, *sizes, dtype=dtype) for sizes in probe_shapes]
    yield shape
    for name, layer in layers:
        if type(layer) is nn.Flatten and (layer.start_dim, layer.end_dim) != (1, -1):
            raise _cannot_export(name, layer, "only start_dim=1 with end_dim=-1 is supported")
        if type(layer) is nn.Permute and layer.dims[0]:
            raise _cannot_export(name, layer, "the batch must stay the first axis")
        if getattr(layer, "return_indices", False):
            raise _cannot_export(name, layer, "return_indices=True gives a second output")
        try:
            probes = [layer.eval()(x) for x in probes]
        except (ValueError, RuntimeError) as error:
            why = f"it does not run on inputs of shape {shape} ({error}); {_GIVE_THE_SHAPE}"
            raise _cannot_export(name, layer, why) from error
        yield tuple(a if a == b else None for a, b in zip(*(x.shape[1:] for x in probes)))
