"""A network as the model_config and weights of a Keras Sequential. Each function writes a type."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import nn
from ..kernels.dtypes import NDArray
from ..tensor import Tensor
from . import keras_write_sliding as sliding
from .axis_order import CHANNELS_FIRST, ELEMENTWISE, Axes, AxisOrder, moved
from .flatten import Primitive, reads_tokens, reordered
from .hdf5 import Content
from .keras.translation import GRU_GATES, LEAST_VARIANCE, Written, complement


def content_of(parts: list[Primitive], dtype: str, l2: Mapping[Tensor, float]) -> Content:
    """Return what the file holds of these layers."""
    lead = parts[0].layer
    is_wide = isinstance(lead, nn.Normalization) and lead._float32_input_is_too_coarse()
    first = {
        "name": "input",
        "batch_input_shape": [None, *parts[0].takes],  # Keras 2's name, which 3 reads too
        "dtype": "int32" if reads_tokens(lead) else "float64" if is_wide else dtype,
    }
    entries: list[Any] = [{"class_name": "InputLayer", "config": first}]
    weights: dict[str, list[NDArray]] = {}
    for (kind, options, arrays, matrices), is_trained in _layers(parts):
        if is_wide and len(entries) == 1:
            # Keras rounds a mean to float32, so a float64 layer takes that much off first.
            rounded = np.array(options["mean"], np.float32).astype(float)
            shift = {"mean": rounded.tolist(), "variance": np.ones_like(rounded).tolist()}
            shift |= {"name": "shift", "dtype": "float64"}
            entries.append({"class_name": kind, "config": options | shift})
            weights["shift"], options["mean"] = [], (options["mean"] - rounded).tolist()
        before = entries[-1]["config"]
        if kind == "Activation" and before.get("activation") == "linear":
            before.update(options)
            continue
        for option, matrix in matrices.items():
            if matrix in l2:
                options[option] = {"class_name": "L2", "config": {"l2": l2[matrix]}}
        name = f"{kind.lower()}_{len(entries)}"
        options |= {"name": name, "trainable": is_trained, "dtype": dtype}
        entries.append({"class_name": kind, "config": options})
        weights[name] = list(arrays)
    config = {"class_name": "Sequential", "config": {"name": "sequential", "layers": entries}}
    return Content({"model_config": json.dumps(config, default=lambda x: x.item())}, weights)


def _layers(parts: list[Primitive]) -> Iterator[tuple[Written, bool]]:
    """Yield Keras's layers with the permutes that they need, and whether each is trained."""
    order = AxisOrder()

    def arranged(wanted: Axes = ()) -> list[tuple[Written, bool]]:
        return [(Written("Permute", {"dims": dims[1:]}), True) for dims in order.arrange(wanted)]

    for part in sliding.with_crops_merged(parts):
        kind, rank = type(part.layer), 1 + len(part.takes)
        if kind is nn.Permute:
            order.note(part.layer.dims)
        elif kind in CHANNELS_FIRST:
            yield from arranged(moved(rank, 1, rank - 1) if rank > 2 else ())
        elif kind not in ELEMENTWISE:
            yield from arranged()
        trained = [p.requires_grad for p in part.layer.parameters()]
        written = LAYERS[kind](part)
        for layer in [written] if isinstance(written, Written) else written:
            yield layer, not (layer.weights and trained) or any(trained)
    yield from arranged()


def _dense(part: Primitive) -> Written:
    weight, bias = part.layer.weight, part.layer.bias
    options = {"units": len(weight), "activation": "linear", "use_bias": bias is not None}
    arrays = [weight.numpy().T, *([] if bias is None else [bias.numpy()])]
    return Written("Dense", options, arrays, {"kernel_regularizer": weight})


def _embedding(part: Primitive) -> Written:
    table = part.layer.weight
    options = {"input_dim": table.shape[0], "output_dim": table.shape[1]}
    return Written("Embedding", options, [table.numpy()], {"embeddings_regularizer": table})


def _normalization(part: Primitive) -> Written:
    mean, variance = part.layer.mean.numpy(), part.layer.variance.numpy()
    variance = np.where(variance == 0, 1, variance)  # such a feature is only shifted
    if variance.min() < np.float32(LEAST_VARIANCE):
        raise part.refusal(f"Keras would raise a variance below {LEAST_VARIANCE} to that")
    if mean.size == 1:
        return Written("Normalization", {"mean": mean.item(), "variance": variance.item()})
    axis, *others = part.layer._kept_axes(1 + len(part.takes))
    if others:
        raise part.refusal("Keras reads only one axis for it from an .h5 file")
    options = {"axis": axis, "mean": mean.tolist(), "variance": variance.tolist()}
    return Written("Normalization", options)


def _affine(layer: Any) -> tuple[dict[str, Any], list[NDArray]]:
    """Return a norm's options and arrays. Keras cannot freeze just one, but can leave it out."""
    options, arrays = {"epsilon": float(layer.eps)}, []
    for option, values, neutral in (("scale", layer.weight, 1), ("center", layer.bias, 0)):
        options[option] = values is not None and bool(
            values.requires_grad or (values.numpy() != neutral).any()
        )
        if options[option]:
            arrays.append(values.numpy())
    return options, arrays


def _batch_norm(part: Primitive) -> Written:
    layer = part.layer
    if not layer.track_running_stats or layer.momentum is None:
        lacking = "momentum=None" if layer.track_running_stats else "track_running_stats=False"
        raise part.refusal(f"Keras's has no {lacking}")
    options, arrays = _affine(layer)
    options |= {"axis": -1, "momentum": complement(layer.momentum)}
    statistics = [layer.running_mean.numpy(), layer.running_var.numpy()]
    return Written("BatchNormalization", options, arrays + statistics)


def _layer_norm(part: Primitive) -> Written:
    if len(shape := part.layer.normalized_shape) > 1:
        raise part.refusal(f"Keras reads only one axis of normalized_shape={shape} from .h5 files")
    options, arrays = _affine(part.layer)
    return Written("LayerNormalization", options | {"axis": -1}, arrays)


def _recurrent(part: Primitive) -> Written:
    rnn, (kind, gates, fixed) = part.layer.rnn, CELLS[part.layer.cell]
    options = {
        "units": rnn.hidden_size,
        "activation": part.layer.nonlinearity,
        "use_bias": rnn.bias,
        "return_sequences": part.layer.return_sequences,
    }
    matrices = {"kernel_regularizer": rnn.weight_ih_l0, "recurrent_regularizer": rnn.weight_hh_l0}
    kernel, recurrent, *biases = (reordered(p.numpy(), gates) for p in rnn.parameters())
    if biases:  # only a GRU uses the two apart
        biases = [np.stack(biases) if kind == "GRU" else biases[0] + biases[1]]
    return Written(kind, options | fixed, [kernel.T, recurrent.T, *biases], matrices)


def _function(name: str, **only: Any) -> Callable[[Primitive], Written]:
    """Write an activation that Keras has for just these settings."""

    def write(part: Primitive) -> Written:
        for setting, value in only.items():
            if (given := getattr(part.layer, setting)) != value:
                raise part.refusal(f"Keras's has no {setting}={given!r}")
        return Written("Activation", {"activation": name})

    return write


def _softmax(part: Primitive) -> Written:
    if part.layer.dim in (-1, len(part.takes)):
        return Written("Activation", {"activation": "softmax"})
    return Written("Softmax", {"axis": part.layer.dim})


_GATED: dict[str, Any] = {"recurrent_activation": "sigmoid"}
#: By cell: Keras's layer, the order of its gates, and its other options.
CELLS: dict[str, tuple[str, Sequence[int], dict[str, Any]]] = {
    "rnn": ("SimpleRNN", [0], {}),
    "lstm": ("LSTM", range(4), _GATED),
    "gru": ("GRU", GRU_GATES, _GATED | {"reset_after": True}),
}
LAYERS: dict[type, Callable[[Primitive], Written | list[Written]]] = {
    nn.Linear: _dense,
    nn.Flatten: lambda _: Written("Flatten", {"data_format": "channels_last"}),
    nn.Dropout: lambda part: Written("Dropout", {"rate": part.layer.p}),
    nn.Embedding: _embedding,
    nn.Normalization: _normalization,
    nn.Permute: lambda _: [],  # written once a layer needs it
    nn.Conv1d: sliding.convolution,
    nn.Conv2d: sliding.convolution,
    nn.ZeroPad1d: sliding.zero_pad,
    nn.ZeroPad2d: sliding.zero_pad,
    nn.MaxPool2d: sliding.pooling,
    nn.AvgPool2d: sliding.pooling,
    nn.BatchNorm1d: _batch_norm,
    nn.BatchNorm2d: _batch_norm,
    nn.LayerNorm: _layer_norm,
    nn.Recurrent: _recurrent,
    nn.ReLU: _function("relu"),
    nn.LeakyReLU: lambda part: Written("LeakyReLU", {"negative_slope": part.layer.negative_slope}),
    nn.ELU: lambda part: Written("ELU", {"alpha": part.layer.alpha}),
    nn.GELU: _function("gelu", approximate="none"),
    nn.SiLU: _function("swish"),
    nn.Softplus: _function("softplus", beta=1, threshold=math.inf),
    nn.Sigmoid: _function("sigmoid"),
    nn.Tanh: _function("tanh"),
    nn.Softmax: _softmax,
    nn.LogSoftmax: _function("log_softmax", dim=-1),
}
