"""The model_config of Keras 2 or 3, with its weights, to and from a chain of our layers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from ... import nn
from ...kernels.dtypes import NDArray
from ...kernels.random import isolated_scope
from ...nn.module import takes
from ...tensor import Tensor
from ..files import Json
from ..flatten import (
    FlatLayer,
    RowShape,
    Unsupported,
    layers_of_one_step,
    needs_float64,
    reads_tokens,
)
from . import convolution, recurrent
from .structure import SavedModel, Weights, innermost_layers
from .table import BY_KIND, BY_NAME, CHANNELS_FIRST, ELEMENTWISE, WRITABLE
from .translation import LayerIn, LayerOut, entry

Axes = tuple[int, ...]  # with the batch as axis 0


class _AxisOrder:
    """Tracks the axis order of a translated network's tensor, relative to the original's.

    Keras has its channels last and pygrad first. The original's permutes are only noted, and one is
    made when a layer needs it. So permutes that undo each other never appear.
    """

    def __init__(self) -> None:
        # For each axis of the translation, which of the original's it is. It is empty while the two
        # agree, when a layer may change the rank.
        self._order: Axes = ()
        self._is_pooled = False  # so that only the channels' axis is longer than 1

    def _current(self, rank: int) -> Axes:
        return self._order if self._order else tuple(range(rank))

    def permutes_before(self, module: nn.Module, rank: int, move: tuple[int, int]) -> list[Axes]:
        """Return the permute, if any, that must come before the translation of a layer.

        `move` has the channels' axis in the original, and then in the translation.
        """
        if (
            self._is_pooled
            and type(module) is nn.Flatten
            and (module.start_dim, module.end_dim) == (1, -1)
        ):
            self._order = ()
        self._is_pooled = type(module) in convolution.GLOBAL_POOLS.values()
        if isinstance(module, nn.Permute):
            self._order = tuple(map(module.dims.index, self._current(len(module.dims))))
            return []
        if type(module) in ELEMENTWISE:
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
    for (kind, options, arrays, matrices, wrappers), is_trainable in _write_layers(network):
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
                options[option] |= {"module": "keras.regularizers"} if wrappers else {}
        name = f"{kind.lower()}_{len(entries)}"
        common = {"dtype": dtype, **({} if is_trainable else {"trainable": False})}
        options |= {**common, "name": name}
        for wrapper in wrappers:
            name = f"{wrapper.lower()}_{name}"
            inner = entry(kind, options) | {"module": "keras.layers"}  # or Keras 3 cannot find it
            kind, options = wrapper, {"layer": inner, **common, "name": name}
        entries.append(entry(kind, options))
        weights[name] = list(arrays)
    return entry("Sequential", {"name": "sequential", "layers": entries}), weights


def _write_layers(network: list[FlatLayer]) -> Iterator[tuple[LayerOut, bool]]:
    """Yield Keras's layers with the permutes that they need, and whether each is trainable."""
    order, has_mask = _AxisOrder(), any(layer.is_masked for layer in network)
    masks = {has_mask}  # whether a mask reaches the next layer, in any version of Keras
    for layer in convolution.merge_pools_and_crops(network):
        rank = 1 + len(layer.input_shape)
        for dims in order.permutes_before(layer.module, rank, move=(1, rank - 1)):
            masks = {False}
            yield LayerOut("Permute", {"dims": dims[1:]}), True
        with layer.named_in_errors():
            for theirs, is_trainable in _write_layer(layer):
                if has_mask and layer is network[0]:
                    theirs.options["mask_zero"] = True
                masks = _masks_after(theirs, masks, layer.is_masked)
                yield theirs, is_trainable
    for dims in order.permutes_to():
        yield LayerOut("Permute", {"dims": dims[1:]}), True


def _write_layer(layer: FlatLayer) -> Iterator[tuple[LayerOut, bool]]:
    module, shape = layer.module, layer.input_shape
    if isinstance(module, nn.TimeDistributed):
        inner = layers_of_one_step(module, shape, WRITABLE, "Keras")
        for theirs, is_trainable in _write_layers(inner):
            yield theirs._replace(wrappers=(*theirs.wrappers, "TimeDistributed")), is_trainable
        return
    is_frozen = {p.requires_grad for p in module.parameters()} == {False}
    for theirs in BY_KIND[type(module)].write(module, shape):
        yield theirs, not (theirs.weights and is_frozen)


def _masks_after(layer: LayerOut, masks: set[bool], is_masked: bool) -> set[bool]:
    """Raise unless Keras would mask the layer just if we do."""
    role = BY_NAME[layer.kind].mask
    if role == "uses" and masks != {is_masked}:
        raise Unsupported(
            "Keras would not mask it as pygrad does: a mask stops at a convolution or a change of "
            "shape, and from Keras 3.16 on, at a recurrent or TimeDistributed layer"
        )
    if role == "uses" or layer.wrappers:
        return masks | {False}
    return masks if role == "keeps" else {False}


def _split_off_mean(options: dict[str, Json]) -> Json:
    """Keras rounds a Normalization's mean to float32. Move that much to a float64 one before it."""
    rounded = np.array(options["mean"], np.float32).astype(float)
    options["mean"] = (options["mean"] - rounded).tolist()
    shift = {"mean": rounded.tolist(), "variance": np.ones_like(rounded).tolist()}
    return options | shift | {"name": "shift", "dtype": "float64"}


# Reading

_TRAINING_ONLY = ("_regularizer", "_constraint", "noise_shape")  # how their names end


@dataclass
class Imported:
    """A network, and what else its layers said."""

    input_shape: RowShape
    output_shape: RowShape
    network: nn.Sequential = field(default_factory=nn.Sequential)
    l2: dict[str, float] = field(default_factory=dict)  # by layer
    skipped: list[str] = field(default_factory=list)  # options that only training needs
    is_masked: bool = False  # whether the mask of mask_zero reaches the output
    masked_layers: int = 0  # how many layers there are, up to the last that uses that mask

    def add(self, name: str, module: nn.Module) -> str:
        """Append a module under the nearest name that is free, and return that."""
        name = name.replace(".", "_") if name else "layer"  # a dot would mean an inner layer
        while hasattr(self.network, name):
            name += "_"
        self.network._add(name, module)
        return name


def read(saved: SavedModel) -> Imported:
    """Return a model as one Sequential. It may be nested or Functional, but must not branch."""
    shape, chain = innermost_layers(saved)
    dtypes = {_take_dtype(layer) for layer in chain}
    result = _read_chain(chain, shape, saved)
    if result.masked_layers:
        _put_in_mask_zero(result)
    result.network.astype("float64" if "float64" in dtypes else "float32")
    return result


def _read_chain(chain: Sequence[LayerIn], shape: RowShape, saved: SavedModel) -> Imported:
    result, order = Imported(shape, shape), _AxisOrder()
    for is_per_step, layers in groupby(chain, lambda layer: layer.is_per_step):
        group = list(layers)
        if is_per_step and {layer.kind for layer in group} - {"Dense", "Activation", "Dropout"}:
            _read_per_step(group, result, order, saved)
            continue
        for layer in group:
            _read_layer(layer, result, order, saved)
    for dims in order.permutes_to():
        result.add("output_permute", nn.Permute(dims))
    return result


def _read_per_step(
    group: list[LayerIn], result: Imported, order: _AxisOrder, saved: SavedModel
) -> None:
    """Append one TimeDistributed for several of Keras's, so that permutes between them cancel."""
    shape = result.output_shape
    for layer in group:
        layer.is_per_step = False
        role = BY_NAME[layer.kind].mask
        if (
            len(shape) < 2
            or layer.remaining.get("mask_zero")
            or (result.is_masked and role == "uses")
        ):
            raise layer.error("cannot be in a TimeDistributed with a mask, or with no steps")
    inner = _read_chain(group, shape[1:], saved)
    for dims in order.permutes_to():
        result.add(f"{group[0].name}_permute", nn.Permute(dims))
    name = result.add(group[0].name, nn.TimeDistributed(dict(inner.network._named())))
    result.output_shape = (shape[0], *inner.output_shape)
    result.l2 |= {f"{name}.{layer}": factor for layer, factor in inner.l2.items()}
    result.skipped += inner.skipped
    result.is_masked &= saved.sequences_keep_masks


def _read_layer(layer: LayerIn, result: Imported, order: _AxisOrder, saved: SavedModel) -> None:
    """Append the modules that a layer is read as, with the permutes that they need."""
    row, rank, was_masked = BY_NAME[layer.kind], 1 + len(result.output_shape), result.is_masked
    layer.shape, layer.is_masked, layer.is_theano = result.output_shape, was_masked, saved.is_theano
    if layer.take("is_given_mask") and not was_masked:
        raise layer.error("is called with a mask other than that of mask_zero, which pygrad lacks")
    with isolated_scope():
        modules = row.read(layer)
    if layer.kind == "Embedding" and layer.is_masked and (len(result.network) or rank != 2):
        raise layer.error("has mask_zero, which pygrad has only on input of shape (batch, steps)")
    reads_sequences = layer.is_per_step or layer.kind in recurrent.CELLS
    keeps_mask = saved.sequences_keep_masks if reads_sequences else row.mask != "drops"
    result.output_shape, result.is_masked = layer.shape, layer.is_masked and keeps_mask
    result.skipped += _take_training_options(layer)
    layer.check_all_taken()
    if layer.kind == "BatchNormalization" and (was_masked or not layer.is_trainable):
        how = "masked" if layer.is_trainable else "frozen"  # Keras trains with such statistics
        result.skipped.append(f"the {how} statistics of {layer.name!r}")
    main = next((m for m in modules if m.state_dict()), modules[0] if modules else None)
    for module in modules:
        if not layer.is_trainable:
            module.requires_grad_(False)
        for dims in order.permutes_before(module, rank, (layer.channel_axis, 1)):
            result.add(f"{layer.name}_permute", nn.Permute(dims))
        if isinstance(module, nn.Permute):
            continue  # `order` has noted it
        suffix = "_padding" if type(module) in CHANNELS_FIRST else "_activation"
        suffix = "_reshape" if isinstance(module, nn.Flatten | nn.Unflatten) else suffix
        name = result.add(layer.name if module is main else layer.name + suffix, module)
        if layer.l2 and module is main:
            result.l2[name] = layer.l2
    if was_masked and row.mask == "uses":
        result.masked_layers = len(result.network)


def _put_in_mask_zero(result: Imported) -> None:
    """Make the network a MaskZero, or only its first layers if that would mask too many."""
    named, count = result.network._named(), result.masked_layers
    if not takes(result.network[count:], "padding_mask"):
        result.network = nn.MaskZero(dict(named))
        return
    inside, name = dict(named[:count]), named[0][0]
    result.network = nn.Sequential({name: nn.MaskZero(inside), **dict(named[count:])})
    result.l2 = {
        f"{name}.{x}" if x.split(".")[0] in inside else x: l2 for x, l2 in result.l2.items()
    }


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
