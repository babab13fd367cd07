"""The model_config of Keras 2 or 3, with its weights, to and from a chain of our layers."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from ... import nn
from ...kernels.dtypes import NDArray
from ...kernels.random import isolated_scope
from ...nn.activations import BY_NAME
from ...tensor import Tensor
from ..architecture import MAX_LAYERS
from ..files import Json
from ..flatten import FlatLayer, RowShape, needs_float64, reads_tokens
from . import convolution, layers  # noqa: F401 (importing them fills READERS and WRITERS)
from .translation import (
    CHANNELS_FIRST,
    READERS,
    WEIGHT_COUNTS,
    WRITERS,
    LayerIn,
    LayerOut,
    Options,
    entry,
)

Axes = tuple[int, ...]  # with the batch as axis 0
Weights = Mapping[str, list[NDArray]]  # by layer

_ELEMENTWISE = {nn.Dropout, *BY_NAME.values()} - {nn.Softmax, nn.LogSoftmax}


class _AxisOrder:
    """Tracks the axis order of a translated network's tensor, relative to the original's.

    Keras has its channels last and pygrad first. The original's permutes are only noted, and one is
    made when a layer needs it. So permutes that undo each other never appear.
    """

    def __init__(self) -> None:
        # For each axis of the translation, which of the original's it is. It is empty while the two
        # agree, when a layer may change the rank.
        self._order: Axes = ()

    def _current(self, rank: int) -> Axes:
        return self._order if self._order else tuple(range(rank))

    def permutes_before(self, module: nn.Module, rank: int, move: tuple[int, int]) -> list[Axes]:
        """Return the permute, if any, that must come before the translation of a layer.

        `move` has the channels' axis in the original, and then in the translation.
        """
        if isinstance(module, nn.Permute):
            self._order = tuple(map(module.dims.index, self._current(len(module.dims))))
            return []
        if type(module) in _ELEMENTWISE:
            return []
        if type(module) not in CHANNELS_FIRST or rank <= 2:
            return self.permutes_to()
        source, destination = move
        others = [axis for axis in range(rank) if axis != source]
        return self.permutes_to((*others[:destination], source, *others[destination:]))

    def permutes_to(self, wanted: Axes = ()) -> list[Axes]:
        """Return the permute, if any is needed, to this order or else to the original's."""
        before, self._order = self._current(len(wanted)), wanted
        dims = tuple(map(before.index, self._current(len(before))))
        return [] if list(dims) == sorted(dims) else [dims]


# Writing


def write(network: list[FlatLayer], dtype: str, l2: Mapping[Tensor, float]) -> tuple[Json, Weights]:
    """Return the model_config of a Keras Sequential, and its weights."""
    first = network[0].module
    input_dtype = "float64" if needs_float64(first) else dtype
    input_options = {
        "name": "input",
        "batch_input_shape": [None, *network[0].input_shape],  # Keras 2's name, which 3 reads too
        "dtype": "int32" if reads_tokens(first) else input_dtype,
    }
    entries, weights = [entry("InputLayer", input_options)], dict[str, list[NDArray]]()
    for (kind, options, arrays, matrices), is_trainable in _write_layers(network):
        if len(entries) == 1 and needs_float64(first):
            entries.append(entry(kind, _split_off_mean(options)))
            weights["shift"] = []
        previous = entries[-1]["config"]
        if kind == "Activation" and previous.get("activation") == "linear":
            previous.update(options)
            continue
        for option, matrix in matrices.items():
            if matrix in l2:
                options[option] = entry("L2", {"l2": l2[matrix]})
        name = f"{kind.lower()}_{len(entries)}"
        options |= {"name": name, "trainable": is_trainable, "dtype": dtype}
        entries.append(entry(kind, options))
        weights[name] = list(arrays)
    return entry("Sequential", {"name": "sequential", "layers": entries}), weights


def _write_layers(network: list[FlatLayer]) -> Iterator[tuple[LayerOut, bool]]:
    """Yield Keras's layers with the permutes that they need, and whether each is trainable."""
    order = _AxisOrder()
    for layer in convolution.merge_pools_and_crops(network):
        module, rank = layer.module, 1 + len(layer.input_shape)
        for dims in order.permutes_before(module, rank, move=(1, rank - 1)):
            yield LayerOut("Permute", {"dims": dims[1:]}), True
        is_frozen = {p.requires_grad for p in module.parameters()} == {False}
        with layer.named_in_errors():
            written = WRITERS[type(module)](module, layer.input_shape)
        for theirs in written:
            yield theirs, not (theirs.weights and is_frozen)
    for dims in order.permutes_to():
        yield LayerOut("Permute", {"dims": dims[1:]}), True


def _split_off_mean(options: dict[str, Json]) -> Json:
    """Keras rounds a Normalization's mean to float32. Move that much to a float64 one before it."""
    rounded = np.array(options["mean"], np.float32).astype(float)
    options["mean"] = (options["mean"] - rounded).tolist()
    shift = {"mean": rounded.tolist(), "variance": np.ones_like(rounded).tolist()}
    return options | shift | {"name": "shift", "dtype": "float64"}


# Reading

_MODELS = ("Sequential", "Functional", "Model")
_TRAINING_ONLY = ("_regularizer", "_constraint", "dropout", "noise_shape")  # how their names end


@dataclass
class Imported:
    """A network, and what else its layers said."""

    input_shape: RowShape
    output_shape: RowShape
    network: nn.Sequential = field(default_factory=nn.Sequential)
    l2: dict[str, float] = field(default_factory=dict)  # by layer
    skipped: list[str] = field(default_factory=list)  # options that only training needs

    def add(self, name: str, module: nn.Module) -> str:
        """Append a module under the nearest name that is free, and return that."""
        name = name.replace(".", "_") if name else "layer"  # a dot would mean an inner layer
        while hasattr(self.network, name):
            name += "_"
        self.network._add(name, module)
        return name


def read(config: Json, weights: Weights, is_theano: bool) -> Imported:
    """Return a model as one Sequential. It may be nested or Functional, but must not branch."""
    chain = _layers_with_weights(config, weights)
    shape = _take_input_shape(chain, config["config"])
    result, order, dtypes = Imported(shape, shape), _AxisOrder(), set()
    for layer in chain:
        if layer.kind != "InputLayer":
            layer.shape, layer.is_theano = result.output_shape, is_theano
            dtypes.add(_take_dtype(layer))
            _read_layer(layer, result, order)
    for dims in order.permutes_to():
        result.add("output_permute", nn.Permute(dims))
    result.network.astype("float64" if "float64" in dtypes else "float32")
    return result


def _read_layer(layer: LayerIn, result: Imported, order: _AxisOrder) -> None:
    """Append the modules that a layer is read as, with the permutes that they need."""
    with isolated_scope():
        modules = READERS[layer.kind](layer)
    result.output_shape = layer.shape
    result.skipped += _take_training_options(layer)
    layer.check_all_taken()
    if layer.kind == "BatchNormalization" and not layer.is_trainable:
        result.skipped.append(f"the frozen statistics of {layer.name!r}")  # Keras trains with them
    main = next((m for m in modules if m.state_dict()), modules[0] if modules else None)
    for module in modules:
        if not layer.is_trainable:
            module.requires_grad_(False)
        for dims in order.permutes_before(module, 1 + len(layer.shape), (layer.channel_axis, 1)):
            result.add(f"{layer.name}_permute", nn.Permute(dims))
        if isinstance(module, nn.Permute):
            continue  # `order` has noted it
        suffix = "_padding" if type(module) in CHANNELS_FIRST else "_activation"
        name = result.add(layer.name if module is main else layer.name + suffix, module)
        if layer.l2 and module is main:
            result.l2[name] = layer.l2


def _layers_with_weights(config: Json, weights: Weights) -> list[LayerIn]:
    """Return a model's innermost layers in order, each with its arrays."""
    entries, is_trainable = _entries(config)
    groups = {x["config"]["name"]: list(_leaves(x, True)) for x in entries}
    chain = [layer for group in groups.values() for layer in group]
    if len(chain) > MAX_LAYERS:
        raise ValueError(f"it has over {MAX_LAYERS} layers")
    if extra := {name for name, arrays in weights.items() if arrays} - set(groups):
        raise ValueError(f"it has weights for {sorted(extra)}, which are not among its layers")
    for name, group in groups.items():
        _assign_weights(name, weights.get(name, []), group)
    for layer in chain:  # last, since only an inner model's flag changes the order of its weights
        layer.is_trainable &= is_trainable
    return chain


def _entries(model: Json) -> tuple[list[Json], bool]:
    """Return a model's layers, and whether it is trainable."""
    if isinstance(model["config"], list):  # before Keras 2.2.3
        model = {**model, "config": {"layers": model["config"]}}
    options = Options(model)
    if options.kind not in _MODELS:
        raise options.error("is neither a Sequential nor a Functional model")
    entries = options.take("layers")
    names = Counter(saved["config"]["name"] for saved in entries)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise options.error(f"uses the layer {repeated[0]!r} more than once")
    if options.kind != "Sequential":
        _check_chain(options, entries)
    is_trainable = bool(options.take("trainable", True))
    options.ignore("dtype", "build_input_shape")  # each layer has its own
    options.check_all_taken()
    return entries, is_trainable


def _check_chain(model: Options, entries: list[Json]) -> None:
    names = [saved["config"]["name"] for saved in entries]
    for saved, name, before in zip(entries, names, [[], *([name] for name in names)]):
        if (sources := list(_sources(name, saved["inbound_nodes"]))) != before:
            raise model.error(f"is a branching graph: {name!r} reads from {sources}")
    for key, name in (("input_layers", names[0]), ("output_layers", names[-1])):
        if (ends := list(_sources(name, model.take(key)))) != [name]:
            raise model.error(f"is a branching graph: its {key} are {ends}")


def _sources(name: str, node: Json) -> Iterator[str]:
    """Yield the layers that a call reads. Both versions refer to one as [name, call, output]."""
    if isinstance(node, list) and node and isinstance(node[0], str):
        yield node[0]
        yield from _sources(name, {"args": [], "kwargs": node[3] if len(node) > 3 else {}})
    elif isinstance(node, list):
        for item in node:
            yield from _sources(name, item)
    elif isinstance(node, dict) and "args" in node:
        if given := [key for key, x in node["kwargs"].items() if x not in (None, False)]:
            raise ValueError(f"{name!r} is called with {given}, which pygrad lacks")
        yield from _sources(name, node["args"])
    elif isinstance(node, dict) and node.get("class_name") == "__keras_tensor__":
        yield node["config"]["keras_history"][0]
    else:
        raise ValueError(f"{name!r} is called with {node!r}, which is not a layer's output")


def _leaves(saved: Json, is_trainable: bool) -> Iterator[LayerIn]:
    if saved["class_name"] in _MODELS:
        entries, is_group_trainable = _entries(saved)
        for inner in entries:
            yield from _leaves(inner, is_trainable and is_group_trainable)
        return
    layer = LayerIn(saved)
    if layer.kind not in (*READERS, "InputLayer"):
        raise layer.error(f"is not a layer that pygrad reads; those are {list(READERS)}")
    layer.is_trainable &= is_trainable
    yield layer


def _assign_weights(name: str, arrays: list[NDArray], chain: list[LayerIn]) -> None:
    """Give each layer its arrays. A nested model lists all its trainable ones first."""
    trainable, fixed = [], []
    for layer in (layer for layer in chain if layer.kind != "InputLayer"):
        weights, statistics = WEIGHT_COUNTS[layer.kind](layer.remaining)
        trainable += [layer] * (weights if layer.is_trainable else 0)
        fixed += [layer] * (statistics if layer.is_trainable else weights + statistics)
    owners = trainable + fixed
    if len(arrays) != len(owners):
        raise ValueError(f"{name!r} has {len(arrays)} weights, but needs {len(owners)}")
    for layer, array in zip(owners, arrays):
        layer.arrays.append(array.astype("f8" if array.dtype.itemsize >= 8 else "f4", copy=False))


def _take_input_shape(chain: list[LayerIn], model: Json) -> RowShape:
    shapes = [layer.take("batch_shape", layer.take("batch_input_shape")) for layer in chain]
    for layer in (layer for layer in chain if layer.kind == "InputLayer"):
        layer.require(sparse=False, ragged=False, optional=False)
        layer.ignore("dtype")
        layer.check_all_taken()
    shape = shapes[0] if shapes else None
    if shape is None and isinstance(model, dict):
        shape = model.get("build_input_shape")
    if not shape or not all(n is None or (type(n) is int and 0 < n < 2**31) for n in shape):
        raise ValueError(f"its input has the shape {shape}")
    return tuple(shape[1:])


def _take_dtype(layer: LayerIn) -> str:
    policy = layer.take("dtype") or "float32"
    name = policy["config"].get("name", policy) if isinstance(policy, dict) else policy
    if name not in ("float32", "float64"):
        raise layer.error(f"has dtype={name!r}, but pygrad computes in float32 or float64")
    return str(name)


def _take_training_options(layer: LayerIn) -> list[str]:
    """Take the options that predictions do not depend on, and return those that are in use."""
    layer.ignore("seed", *(name for name in layer.remaining if name.endswith("_initializer")))
    names = [name for name in layer.remaining if name.endswith(_TRAINING_ONLY)]
    return [f"the {name} of {layer.name!r}" for name in names if layer.take(name)]
