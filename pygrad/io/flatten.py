"""A network of pygrad's own types as a flat list of simple layers, for the exporters."""

import contextlib
import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from .. import nn
from ..autograd import no_grad
from ..creation import zeros
from ..kernels.dtypes import INT64, NDArray
from ..kernels.random import isolated_scope
from ..nn.activations import BY_NAME
from ..nn.functional.convolution import per_axis
from ..nn.module import is_users_code, takes
from ..nn.recurrent import BY_CELL, RecurrentStack
from ..tensor import Tensor

RowShape: TypeAlias = tuple[int | None, ...]  # without the batch axis; None is any length
Padding: TypeAlias = Sequence[Sequence[int]]  # (before, after) each spatial axis
Pool: TypeAlias = nn.MaxPool1d | nn.MaxPool2d | nn.AvgPool1d | nn.AvgPool2d
_NamedModules: TypeAlias = Iterable[tuple[str, nn.Module]]
_Stack: TypeAlias = RecurrentStack[Any]
_GIVE_THE_SHAPE = "give save the input_shape= of one row, or fit the model first"


class Unsupported(ValueError):
    """Raised by an exporter's function for a layer, to say why its format cannot hold that."""


class FlatLayer(NamedTuple):
    """A layer that shares the network's parameters, with the shapes of its rows."""

    name: str
    module: nn.Module
    input_shape: RowShape
    output_shape: RowShape
    is_masked: bool  # whether a MaskZero has it skip the steps whose token is 0

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Put this layer's name in the message of an `Unsupported`."""
        try:
            yield
        except Unsupported as why:
            raise _cannot_export(self.name, self.module, str(why)) from None


def _cannot_export(name: str, layer: nn.Module, why: str) -> Unsupported:
    what = f"the layer {name!r}" if name else "the network"
    return Unsupported(f"cannot export {what} ({type(layer).__name__}): {why}")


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
    masked = _masked_names(network, layers)
    return [
        FlatLayer(name, layer, *pair, name in masked and takes(layer, "padding_mask"))
        for (name, layer), pair in zip(layers, pairwise(shapes))
    ]


def layers_of_one_step(
    layer: nn.TimeDistributed, shape: RowShape, supported: Collection[type], format_name: str
) -> list[FlatLayer]:
    """Return what `flatten` does for the inner layers, given the shape of the outer input."""
    return flatten(nn.Sequential(dict(layer._named())), shape[1:], supported, format_name)


def _masked_names(network: nn.Module, layers: Sequence[tuple[str, nn.Module]]) -> set[str]:
    """Return the names of the modules to which a MaskZero gives its mask."""
    names = set()
    for name, module in network.named_modules():
        if type(module) is nn.MaskZero:
            first, *_ = _walk(name, module)
            if first != layers[0] or type(first[1]) is not nn.Embedding:
                raise _cannot_export(name, module, "its first layer must be the first Embedding")
            inner = module.named_modules()
            names |= {_join(name, x) for x, part in inner if takes(part, "padding_mask")}
    return names


def _join(outer: str, inner: str) -> str:
    return f"{outer}.{inner}" if outer else inner


def _walk(name: str, module: nn.Module) -> _NamedModules:
    if type(module) not in _COMPOSITES:
        yield name, module
        return
    for inner, part in _COMPOSITES[type(module)](module):
        if inner:
            yield from _walk(_join(name, inner), part)
        else:  # made here, so it goes by the name of what it came from
            yield name, part


def _perceptron(module: nn.Perceptron) -> _NamedModules:
    linear = nn.Linear(module.n_features, module.n_outputs)
    linear.weight, linear.bias = module.weight, module.bias
    yield from (("", linear), ("", nn.Step()))


def _pool_1d(pool: nn.MaxPool1d | nn.AvgPool1d) -> _NamedModules:
    """Yield a copy whose sizes are tuples, as those of a 2-d pool are."""
    pool = copy.copy(pool)
    sizes = vars(pool)
    sizes["stride"] = sizes["stride"] or sizes["kernel_size"]
    for name in sizes.keys() & {"kernel_size", "stride", "padding", "dilation"}:
        sizes[name] = per_axis(name, sizes[name], 1, 0)
    yield "", pool


def _transformer_encoder(encoder: nn.TransformerEncoder) -> _NamedModules:
    yield from ((f"layers.{name}", layer) for name, layer in encoder.layers._named())
    if encoder.norm is not None:
        yield "norm", encoder.norm


def single_layers(
    stack: _Stack, return_sequences: bool = True, dropout: float = 0.0
) -> list[nn.Recurrent]:
    """Return a Recurrent for each layer of a stack such as an RNN. `dropout` is the input's."""
    cell = next((name for name, kind in BY_CELL.items() if kind is type(stack)), None)
    if cell is None or not stack.batch_first:
        raise _cannot_export("rnn", stack, "only batch_first=True is supported")
    layers = []
    for depth in range(stack.num_layers):
        with isolated_scope():
            layer = nn.Recurrent(
                stack.hidden_size * (1 + stack.bidirectional) if depth else stack.input_size,
                stack.hidden_size,
                cell,
                return_sequences or depth < stack.num_layers - 1,
                stack.nonlinearity,
                stack.bias,
                stack.bidirectional,
                0.0 if depth else dropout,
                stack.recurrent_dropout,
            )
        for name, _ in list(layer.rnn.named_parameters()):
            setattr(layer.rnn, name, getattr(stack, name.replace("_l0", f"_l{depth}")))
        layers.append(layer)
    return layers


def _stack(stack: _Stack, return_sequences: bool, dropout: float = 0.0) -> _NamedModules:
    for depth, layer in enumerate(single_layers(stack, return_sequences, dropout)):
        if depth and stack.dropout:
            yield "", nn.Dropout(stack.dropout)
        yield "", layer


def _sequence_network(network: nn.ManyToOne | nn.ManyToMany) -> _NamedModules:
    if network.rnn.bidirectional:
        raise _cannot_export("rnn", network.rnn, "only one direction is supported here")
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
    nn.MaskZero: nn.Sequential._named,
    nn.TransformerEncoder: _transformer_encoder,
    nn.MaxPool1d: _pool_1d,
    nn.AvgPool1d: _pool_1d,
    nn.Identity: lambda _: (),
    nn.Perceptron: _perceptron,
    nn.Recurrent: lambda layer: _stack(layer.rnn, layer.return_sequences, layer.dropout),
    nn.ManyToOne: _sequence_network,
    nn.ManyToMany: _sequence_network,
}


def reads_tokens(layer: nn.Module) -> bool:
    """Tell whether a layer's input is integers."""
    if type(layer) is nn.TimeDistributed:
        return any(map(reads_tokens, layer[:1]))
    is_table = type(layer) in (nn.Embedding, nn.EmbeddingBag)
    return is_table or getattr(layer, "embedding", None) is not None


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


_KEEP_THE_CHANNELS = {
    *(nn.ZeroPad1d, nn.ZeroPad2d, nn.MaxPool1d, nn.MaxPool2d, nn.AvgPool1d, nn.AvgPool2d),
    *(nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Rescaling, nn.Upsample),
}
_READ_STEPS = {nn.Recurrent, nn.EncoderDecoder, nn.TransformerEncoderLayer, nn.MeanPool}


def _implied_shape(layers: list[nn.Module]) -> RowShape | None:
    """Return the input's row shape, if the network begins with a layer that knows its channels."""
    first = layers[0] if layers else None
    if isinstance(first, nn.Conv1d | nn.Conv2d | nn.ConvTranspose1d | nn.ConvTranspose2d):
        return (first.in_channels, *[None] * len(first.stride))
    if type(first) is nn.BatchNorm2d:
        return (first.num_features, None, None)
    if type(first) is nn.TransformerEncoderLayer:
        return (None, first.linear1.in_features)
    if type(first) in _KEEP_THE_CHANNELS:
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
    if kinds & _READ_STEPS and nn.Unflatten not in kinds and not tokens and len(shape) == 1:
        shape = (None, *shape)  # a Linear in front says nothing of steps
    has_steps = len(shape) > (0 if tokens else 1)
    if has_steps and kinds & {*_READ_STEPS, nn.Embedding, nn.EmbeddingBag}:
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
        if type(layer) is nn.Flatten and layer.start_dim in (0, -probes[0].ndim):
            raise _cannot_export(name, layer, "its start_dim must leave the batch's axis apart")
        if type(layer) is nn.Unflatten and layer.dim in (0, -probes[0].ndim):
            raise _cannot_export(name, layer, "it must not split the batch's axis")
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
