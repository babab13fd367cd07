"""A network as the model_config and weights of a Keras Sequential. Each function writes a type."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import nn
from ..kernels.dtypes import NDArray
from ..tensor import Tensor
from .hdf5 import Content
from .keras_layers import LEAST_VARIANCE
from .primitives import Primitive, reads_tokens


class Written(NamedTuple):
    """A Keras layer. Keras matches weights by their order, and not by name."""

    kind: str
    options: dict[str, Any]
    weights: Sequence[NDArray] = ()
    matrices: Mapping[str, Tensor] = {}  # by the option that would regularize each


def content_of(parts: list[Primitive], dtype: str, l2: Mapping[Tensor, float]) -> Content:
    """Return what the file holds of these layers."""
    first = {
        "name": "input",
        "batch_input_shape": [None, *parts[0].takes],  # Keras 2's name, which 3 reads too
        "dtype": "int32" if reads_tokens(parts[0].layer) else dtype,
    }
    entries: list[Any] = [{"class_name": "InputLayer", "config": first}]
    weights: dict[str, list[NDArray]] = {}
    for part in parts:
        kind, options, arrays, matrices = LAYERS[type(part.layer)](part)
        before = entries[-1]["config"]
        if kind == "Activation" and before.get("activation") == "linear":
            before.update(options)
            continue
        for option, matrix in matrices.items():
            if matrix in l2:
                options[option] = {"class_name": "L2", "config": {"l2": l2[matrix]}}
        name = f"{kind.lower()}_{len(entries)}"
        is_trained = not arrays or any(p.requires_grad for p in part.layer.parameters())
        options |= {"name": name, "trainable": is_trained, "dtype": dtype}
        entries.append({"class_name": kind, "config": options})
        weights[name] = list(arrays)
    config = {"class_name": "Sequential", "config": {"name": "sequential", "layers": entries}}
    return Content({"model_config": json.dumps(config, default=lambda x: x.item())}, weights)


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


def _simple_rnn(part: Primitive) -> Written:
    rnn = part.layer.rnn
    options = {
        "units": rnn.hidden_size,
        "activation": rnn.nonlinearity,
        "use_bias": rnn.bias,
        "return_sequences": part.layer.return_sequences,
    }
    matrices = {"kernel_regularizer": rnn.weight_ih_l0, "recurrent_regularizer": rnn.weight_hh_l0}
    bias = [rnn.bias_ih_l0.numpy() + rnn.bias_hh_l0.numpy()] if rnn.bias else []
    return Written("SimpleRNN", options, [x.numpy().T for x in matrices.values()] + bias, matrices)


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


CELLS = {"rnn": _simple_rnn}
LAYERS: dict[type, Callable[[Primitive], Written]] = {
    nn.Linear: _dense,
    nn.Flatten: lambda _: Written("Flatten", {"data_format": "channels_last"}),
    nn.Dropout: lambda part: Written("Dropout", {"rate": part.layer.p}),
    nn.Embedding: _embedding,
    nn.Normalization: _normalization,
    nn.Recurrent: lambda part: CELLS[part.layer.cell](part),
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
