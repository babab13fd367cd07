"""The functions behind the layers and activations."""

import math
from typing import Any

from ... import functions
from ...kernels import dtypes
from ...kernels.checks import checked_labels
from ...kernels.dtypes import INT64
from ...kernels.elementwise import band
from ...kernels.indexing import ARRAY
from ...kernels.random import keep_mask
from ...ops import activations, indexing, linalg
from ...tensor import Tensor, as_tensor

relu, sigmoid, tanh = functions.relu, functions.sigmoid, functions.tanh
softmax, log_softmax = functions.softmax, functions.log_softmax


def step(input: Any) -> Tensor:
    """Return 1 where x > 0, and 0 elsewhere. Train it with `perceptron_loss`."""
    return activations.step(as_tensor(input))


def leaky_relu(input: Any, negative_slope: float = 0.01) -> Tensor:
    """Return x where x > 0, and negative_slope · x elsewhere."""
    return activations.leaky_relu(as_tensor(input), negative_slope)


def elu(input: Any, alpha: float = 1.0) -> Tensor:
    """Return x where x > 0, and alpha (eˣ - 1) elsewhere."""
    return activations.elu(as_tensor(input), alpha)


def silu(input: Any) -> Tensor:
    """Return x σ(x)."""
    return activations.silu(as_tensor(input))


def gelu(input: Any, approximate: str = "none") -> Tensor:
    """Return x Φ(x), or with "tanh", x (1 + tanh(√(2/π) (x + 0.044715 x³))) / 2."""
    x = as_tensor(input)
    if approximate == "none":
        return activations.gelu(x)
    if approximate != "tanh":
        raise ValueError(f"approximate is 'none' or 'tanh', not {approximate!r}")
    x = x.astype(dtypes.floating(x.dtype))
    return x * ((x + 0.044715 * x**3) * math.sqrt(8 / math.pi)).sigmoid()


def softplus(input: Any, beta: float = 1.0, threshold: float = math.inf) -> Tensor:
    """Return ln(1 + exp(beta x)) / beta, or x itself where beta x > threshold."""
    x = as_tensor(input)
    y = activations.softplus(x) if beta == 1 else activations.softplus(x * float(beta)) / beta
    return y if threshold == math.inf else functions.where(x * float(beta) > threshold, x, y)


def linear(input: Any, weight: Any, bias: Any = None) -> Tensor:
    """Return x weightᵀ + bias: x is (..., in), weight (out, in) and bias (out,)."""
    return activated_linear(
        input, as_tensor(weight), None if bias is None else as_tensor(bias), None
    )


def activated_linear(
    input: Any, weight: Tensor, bias: Tensor | None, activation: str | None
) -> Tensor:
    """Return `linear`, followed in the same kernel by "relu", "tanh", "sigmoid" or nothing."""
    layout = weight._array.layout
    x = as_tensor(input, layout.dtype if layout.dtype.kind == "f" else dtypes.default_float)
    shape = x._array.layout.shape
    if len(layout.shape) != 2 or not shape or shape[-1] != layout.shape[1]:
        raise ValueError(
            f"the input has shape {x.shape}, but a weight of shape {weight.shape}, which is "
            f"(out, in), needs {weight.shape[1:]} as its last axis"
        )
    if bias is not None and bias._array.layout.shape != (layout.shape[0],):
        raise ValueError(f"a bias of shape {bias.shape} does not fit a weight of {weight.shape}")
    return linalg.linear(x, weight, bias, activation)


def check_dropout(p: float) -> float:
    """Return p if it is a probability."""
    if not 0 <= p <= 1:
        raise ValueError(f"the dropout probability must be from 0 to 1, not {p}")
    return float(p)


def dropout(input: Any, p: float = 0.5, training: bool = True) -> Tensor:
    """Zero each element with probability p and scale the rest by 1 / (1 - p), while training."""
    x, p = as_tensor(input), check_dropout(p)
    if not training or p == 0:
        return x
    return x * Tensor._wrap(keep_mask(x.shape, dtypes.floating(x.dtype), p))


def embedding(input: Any, weight: Any, padding_idx: int | None = None) -> Tensor:
    """Return weight[input]: integers (...) and a weight (rows, width) give (..., width).

    The row `padding_idx` gets no gradient.
    """
    index, weight = as_tensor(input), as_tensor(weight)
    if index.dtype.kind not in "iu" or weight.ndim != 2:
        raise TypeError(
            f"embedding needs integer indices and a matrix, not {index.dtype} and {weight.shape}"
        )
    rows = indexing.take(weight, (ARRAY,), [index], from_end=False)
    if padding_idx is None:
        return rows
    padded = (index == padding_row(padding_idx, len(weight)))[..., None]
    return functions.where(padded, rows.detach(), rows)


def padding_row(padding_idx: int, rows: int) -> int:
    """Return the padding row counted from the front."""
    if not -rows <= padding_idx < rows:
        raise IndexError(f"padding_idx {padding_idx} is out of range for {rows} rows")
    return padding_idx % rows


def one_hot(labels: Any, num_classes: int = -1) -> Tensor:
    """Return int64 (..., num_classes) with 1 at each label. -1 means up to the greatest."""
    labels = as_tensor(labels)
    classes = int(labels.max()) + 1 if num_classes == -1 else num_classes
    checked = Tensor._wrap(checked_labels(labels._array, classes, None))
    return indexing.take(Tensor._wrap(band(classes, classes, 0, 0, INT64)), (ARRAY,), [checked])
