"""The model_config of Keras 2 or 3, with its weights, as one Sequential."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ... import nn
from ...kernels.dtypes import NDArray
from ..architecture import MAX_LAYERS
from ..axis_order import CHANNELS_FIRST, ELEMENTWISE, AxisOrder, moved
from ..flatten import Shape, aside
from ..hdf5 import Content
from ..keras_layer import Layer
from .layers import READERS
from .translation import Options

_MODELS = ("Sequential", "Functional", "Model")
_OF_TRAINING = ("_regularizer", "_constraint", "dropout", "noise_shape")  # how their names end


class Imported(NamedTuple):
    """A network, and what else its layers said."""

    network: nn.Sequential
    row: Shape
    output: Shape  # of one row
    l2: dict[str, float]
    passed_over: list[str]


def decoded(text: str) -> Any:
    """Read Keras's JSON, in which tuples and arrays may be wrapped."""

    def unwrapped(x: dict[str, Any]) -> Any:
        if x.get("class_name") == "__tuple__":
            return x["items"] if "items" in x else x["config"]["value"]
        return x["config"]["value"] if x.get("class_name") == "__numpy__" else x

    return json.loads(text, object_hook=unwrapped)


def build(content: Content, for_prediction: bool) -> Imported:
    """Return the network. Options that only training needs are refused unless `for_prediction`."""
    config = decoded(content.attributes["model_config"])
    entries, is_trained = _entries(config)
    groups = [(entry["config"]["name"], list(_leaves(entry, True))) for entry in entries]
    layers = [layer for _, group in groups for layer in group]
    if len(layers) > MAX_LAYERS:
        raise ValueError(f"it has over {MAX_LAYERS} layers")
    if spare := {name for name, arrays in content.weights.items() if arrays} - set(dict(groups)):
        raise ValueError(f"it has weights for {sorted(spare)}, which are not among its layers")
    for name, group in groups:
        _deal(name, content.weights.get(name, []), group)

    row = shape = _input_shape(layers, config["config"])
    result, dtypes = Imported(nn.Sequential(), row, row, {}, []), set()
    order = AxisOrder()
    for layer in (layer for layer in layers if layer.kind != "InputLayer"):
        layer.shape, layer.is_theano = shape, content.attributes.get("backend") == "theano"
        dtypes.add(_dtype(layer))
        with aside():
            modules = READERS[layer.kind].read(layer)
        result.passed_over.extend(_training_options(layer))
        layer.finish()
        if not (is_trained and layer.is_trained):
            for module in modules:
                module.requires_grad_(False)
            if layer.kind == "BatchNormalization":  # Keras then trains with its running statistics
                result.passed_over.append(f"the frozen statistics of {layer.name!r}")
        _extend(result, layer, modules, order)
        shape = layer.shape
    for dims in order.arrange():
        result.network._add(_free_name(result.network, "output_permute"), nn.Permute(dims))
    if result.passed_over and not for_prediction:
        raise ValueError(
            f"pygrad cannot train with {', '.join(result.passed_over[:10])}; predictions do not "
            "depend on that, so for those, use load_model(path, for_prediction=True)"
        )
    result.network.astype("float64" if "float64" in dtypes else "float32")
    return result._replace(output=shape)


def _extend(result: Imported, layer: Layer, modules: list[nn.Module], order: AxisOrder) -> None:
    """Add what a layer was read as, with the permutes that it needs."""
    network = result.network
    main = next((m for m in modules if m.state_dict()), modules[0] if modules else None)
    for module in modules:
        if isinstance(module, nn.Permute):
            order.note(module.dims)
            continue
        rank, is_first = 1 + len(layer.shape), type(module) in CHANNELS_FIRST
        wanted = moved(rank, layer.channel_axis, 1) if is_first and rank > 2 else ()
        for dims in [] if type(module) in ELEMENTWISE else order.arrange(wanted):
            network._add(_free_name(network, f"{layer.name}_permute"), nn.Permute(dims))
        suffix = "" if module is main else "_padding" if is_first else "_activation"
        network._add(name := _free_name(network, layer.name + suffix), module)
        if layer.l2 and module is main:
            result.l2[name] = layer.l2


def _entries(model: Mapping[str, Any]) -> tuple[list[Any], bool]:
    """Return a model's layers, and whether it is trained."""
    if isinstance(model["config"], list):  # before Keras 2.2.3
        model = {**model, "config": {"layers": model["config"]}}
    options = Options(model)
    if options.kind not in _MODELS:
        raise options.refusal("is neither a Sequential nor a Functional model")
    entries = options.take("layers")
    names = Counter(entry["config"]["name"] for entry in entries)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise options.refusal(f"uses the layer {repeated[0]!r} more than once")
    if options.kind != "Sequential":
        _check_chain(options, entries)
    is_trained = bool(options.take("trainable", True))
    options.ignore("dtype", "build_input_shape")  # each layer has its own
    options.finish()
    return entries, is_trained


def _check_chain(model: Options, entries: list[Any]) -> None:
    names = [entry["config"]["name"] for entry in entries]
    for entry, name, before in zip(entries, names, [[], *([name] for name in names)]):
        if (sources := list(_sources(name, entry["inbound_nodes"]))) != before:
            raise model.refusal(f"is a branching graph: {name!r} reads from {sources}")
    for key, name in (("input_layers", names[0]), ("output_layers", names[-1])):
        if (ends := list(_sources(name, model.take(key)))) != [name]:
            raise model.refusal(f"is a branching graph: its {key} are {ends}")


def _sources(name: str, node: Any) -> Iterator[str]:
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


def _leaves(entry: Mapping[str, Any], is_trained: bool) -> Iterator[Layer]:
    if entry["class_name"] in _MODELS:
        entries, own = _entries(entry)
        for inner in entries:
            yield from _leaves(inner, is_trained and own)
        return
    layer = Layer(entry)
    if layer.kind not in (*READERS, "InputLayer"):
        raise layer.refusal(f"is not a layer that pygrad reads; those are {list(READERS)}")
    layer.is_trained &= is_trained
    yield layer


def _deal(name: str, arrays: list[NDArray], layers: list[Layer]) -> None:
    """Give each layer its arrays. A nested model lists all its trainable ones first."""
    first, then = [], []
    for layer in (layer for layer in layers if layer.kind != "InputLayer"):
        trained, fixed = READERS[layer.kind].counts(layer.left)
        first += [layer] * (trained if layer.is_trained else 0)
        then += [layer] * (fixed if layer.is_trained else trained + fixed)
    if len(arrays) != len(first + then):
        raise ValueError(f"{name!r} has {len(arrays)} weights, but needs {len(first + then)}")
    for layer, array in zip(first + then, arrays):
        layer.arrays.append(array.astype("f8" if array.dtype.itemsize >= 8 else "f4", copy=False))


def _input_shape(layers: list[Layer], model: Any) -> Shape:
    shapes = [layer.take("batch_shape", layer.take("batch_input_shape")) for layer in layers]
    for layer in (layer for layer in layers if layer.kind == "InputLayer"):
        layer.only(sparse=False, ragged=False, optional=False)
        layer.ignore("dtype")
        layer.finish()
    shape = shapes[0] if shapes else None
    if shape is None and isinstance(model, dict):
        shape = model.get("build_input_shape")
    if not shape or not all(n is None or (type(n) is int and 0 < n < 2**31) for n in shape):
        raise ValueError(f"its input has the shape {shape}")
    return tuple(shape[1:])


def _dtype(layer: Layer) -> str:
    policy = layer.take("dtype") or "float32"
    name = policy["config"].get("name", policy) if isinstance(policy, dict) else policy
    if name not in ("float32", "float64"):
        raise layer.refusal(f"has dtype={name!r}, but pygrad computes in float32 or float64")
    return str(name)


def _training_options(layer: Layer) -> list[str]:
    """Take the options that predictions do not depend on, and return those that are in use."""
    layer.ignore("seed", *(name for name in layer.left if name.endswith("_initializer")))
    names = [name for name in layer.left if name.endswith(_OF_TRAINING)]
    return [f"the {name} of {layer.name!r}" for name in names if layer.take(name)]


def _free_name(network: nn.Sequential, wanted: str) -> str:
    name = wanted.replace(".", "_") or "layer"  # a dot would mean a layer inside another
    while hasattr(network, name):
        name += "_"
    return name
