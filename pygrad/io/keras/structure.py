"""The layers of a saved Keras model in order, each with its arrays, however they were nested."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ...kernels.dtypes import NDArray
from ..architecture import MAX_LAYERS
from ..files import Json
from ..flatten import RowShape
from .recurrent import CELLS
from .table import BY_NAME
from .translation import LayerIn, Options

Weights = Mapping[str, list[NDArray]]

_MODELS = ("Sequential", "Functional", "Model")
_WRAPPERS = ("Bidirectional", "TimeDistributed")
#: Where a layer's arrays may be in a .keras file, below its own path.
_PARTS = ("", "/cell", "/forward_layer/cell", "/backward_layer/cell")


class SavedModel(NamedTuple):
    """What a file holds of a network."""

    config: Json
    weights: Weights  # by an outer layer's name, or in a .keras archive, by any layer's path
    is_archive: bool
    is_theano: bool  # whether that backend trained it
    version: tuple[int, ...]  # of the Keras that wrote it

    @property
    def sequences_keep_masks(self) -> bool:
        """Whether a recurrent or TimeDistributed layer passes the mask of mask_zero on."""
        return self.version < (3, 16)


def innermost_layers(saved: SavedModel) -> tuple[RowShape, list[LayerIn]]:
    """Return the shape of an input row, and the layers."""
    entries, is_trainable = _entries(saved.config)
    groups = {x["config"]["name"]: list(_leaves(x, True, path)) for x, path in _with_paths(entries)}
    chain = [layer for group in groups.values() for layer in group]
    if len(chain) > MAX_LAYERS:
        raise ValueError(f"it has over {MAX_LAYERS} layers")
    owners, known = {name for name, arrays in saved.weights.items() if arrays}, set(groups)
    if saved.is_archive:  # an outer layer's path is /layers/name
        owners = {"/".join(path.split("/")[:3]) for path in owners}
        known = {path for _, path in _with_paths(entries)}
    if extra := owners - known:
        raise ValueError(f"it has weights for {sorted(extra)}, which are not among its layers")
    if saved.is_archive:
        for layer in chain:
            parts = (saved.weights.get(layer.path + part, []) for part in _PARTS)
            _assign_weights(layer.name, [x for part in parts for x in part], [layer])
    else:
        for name, group in groups.items():
            _assign_weights(name, saved.weights.get(name, []), group)
    for layer in chain:  # last, since only an inner model's flag changes the order of its weights
        layer.is_trainable &= is_trainable
    shape = _take_input_shape(chain, saved.config["config"])
    return shape, [layer for layer in chain if layer.kind != "InputLayer"]


def _with_paths(entries: list[Json]) -> Iterator[tuple[Json, str]]:
    """A .keras file names a layer's weights after its class, in lower case and numbered."""
    counts = Counter[str]()
    for saved in entries:
        word = re.sub("(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", saved["class_name"]).lower()
        yield saved, f"/layers/{word}_{counts[word]}" if counts[word] else f"/layers/{word}"
        counts[word] += 1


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
        entries = _without_masks(entries)
        _check_chain(options, entries)
    is_trainable = bool(options.take("trainable", True))
    options.ignore("dtype", "build_input_shape", "is_given_mask")  # each layer has its own
    options.check_all_taken()
    return entries, is_trainable


def _without_masks(entries: list[Json]) -> list[Json]:
    """Some versions of Keras 3 write the mask of mask_zero as a branch. Make that an option."""
    masks = set()
    for saved in (saved for saved in entries if saved["class_name"] == "NotEqual"):
        name, (tokens, padding) = saved["config"]["name"], saved["inbound_nodes"][0]["args"]
        if padding == 0 and list(_sources(name, tokens)) == [entries[0]["config"]["name"]]:
            masks.add(name)
    for saved in entries if masks else ():
        for node in saved["inbound_nodes"]:
            if (mask := node["kwargs"].get("mask")) and set(_sources("mask", mask)) <= masks:
                node["kwargs"]["mask"], saved["config"]["is_given_mask"] = None, True
    return [saved for saved in entries if saved["config"]["name"] not in masks]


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


def _leaves(saved: Json, is_trainable: bool, path: str) -> Iterator[LayerIn]:
    if saved["class_name"] in _MODELS:
        entries, is_group_trainable = _entries(saved)
        for inner, inner_path in _with_paths(entries):
            yield from _leaves(inner, is_trainable and is_group_trainable, path + inner_path)
        return
    if saved["class_name"] not in (known := (*BY_NAME, *_WRAPPERS, "InputLayer")):
        name = saved["config"].get("name")
        raise ValueError(
            f"{name!r} ({saved['class_name']}) is not a layer that pygrad reads; those are "
            f"{', '.join(sorted(known))}"
        )
    layer = LayerIn(saved, path)
    layer.is_trainable &= is_trainable
    yield from _unwrap(layer) if layer.kind in _WRAPPERS else [layer]


def _unwrap(wrapper: LayerIn) -> list[LayerIn]:
    """Return the layers in a Bidirectional or a TimeDistributed, marked as being there."""
    saved, is_per_step = wrapper.take("layer"), wrapper.kind == "TimeDistributed"
    inner = list(_leaves(saved, wrapper.is_trainable, wrapper.path + "/layer" * is_per_step))
    if is_per_step:
        if not inner or any(layer.is_per_step for layer in inner):
            raise wrapper.error("holds no layer, or another TimeDistributed, which pygrad lacks")
        for layer in inner:
            layer.is_per_step = True
    else:
        if saved["class_name"] not in CELLS:
            raise wrapper.error(f"holds a {saved['class_name']}, not one of {list(CELLS)}")
        if (mode := wrapper.take("merge_mode", "concat")) != "concat":
            raise wrapper.unsupported("merge_mode", mode)
        if _meaning(wrapper.take("backward_layer", saved)) != _meaning(saved):
            raise wrapper.error(
                "has a backward_layer that differs from the other, which pygrad lacks"
            )
        inner[0].directions = 2
    if len(inner) == 1:
        inner[0].name = wrapper.name
    inner[0].ignore("batch_shape")  # Keras 2 gives the input's shape to the wrapper
    inner[0].remaining |= {x: wrapper.take(x) for x in ("batch_input_shape", "is_given_mask")}
    wrapper.ignore("dtype")
    wrapper.check_all_taken()
    return inner


def _meaning(recurrent: Json) -> tuple[str, dict[str, Json]]:
    """Return what both directions of a Bidirectional must have in common."""
    own = ("name", "go_backwards", "seed", "_initializer", "dtype")
    options = {name: x for name, x in recurrent["config"].items() if not name.endswith(own)}
    return recurrent["class_name"], options


def _assign_weights(name: str, arrays: list[NDArray], chain: list[LayerIn]) -> None:
    """Give each layer its arrays. A nested model lists all its trainable ones first."""
    trainable, fixed = [], []
    for layer in (layer for layer in chain if layer.kind != "InputLayer"):
        weights, statistics = BY_NAME[layer.kind].weights(layer.remaining)
        weights *= layer.directions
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
        layer.ignore("dtype", "is_given_mask")
        layer.check_all_taken()
    shape = shapes[0] if shapes else None
    if shape is None and isinstance(model, dict):
        shape = model.get("build_input_shape")
    if not shape or not all(n is None or (type(n) is int and 0 < n < 2**31) for n in shape):
        raise ValueError(f"its input has the shape {shape}")
    return tuple(shape[1:])
