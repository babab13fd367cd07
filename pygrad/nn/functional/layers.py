"""The functions behind the activations and the basic layers: linear, dropout and embedding."""

from __future__ import annotations

import math

from ... import functions
from ...kernels import dtypes
from ...kernels.checks import checked_labels
from ...kernels.dtypes import INT64, TensorLike
from ...kernels.elementwise import band
from ...kernels.indexing import ARRAY
from ...kernels.random import keep_mask
from ...ops import activations, indexing, linalg
from ...tensor import Tensor, as_tensor

relu, sigmoid, tanh = functions.relu, functions.sigmoid, functions.tanh
softmax, log_softmax = functions.softmax, functions.log_softmax


def as_floats(input: TensorLike) -> Tensor:
    """Return the input as a tensor, with integers and bools cast to the default float."""
    x = as_tensor(input)
    return x if x._array.layout.dtype.kind == "f" else x.astype(dtypes.default_float)


def step(input: TensorLike) -> Tensor:
    """Return 1 where x > 0, and 0 elsewhere. Train it with `perceptron_loss`.

    Args:
        input: Values, of any shape.

    Example:
        >>> F.step([-2.0, 0.0, 3.0])
        Tensor([0., 0., 1.])
    """
    return activations.step(as_tensor(input))


def leaky_relu(input: TensorLike, negative_slope: float = 0.01) -> Tensor:
    """Return x where x > 0, and negative_slope · x elsewhere.

    Args:
        input: Values, of any shape.
        negative_slope: The slope for x below 0.

    Example:
        >>> F.leaky_relu([-2.0, 3.0], negative_slope=0.25)
        Tensor([-0.5,  3. ])
    """
    return activations.leaky_relu(as_tensor(input), negative_slope)


def elu(input: TensorLike, alpha: float = 1.0) -> Tensor:
    """Return x where x > 0, and alpha (eˣ - 1) elsewhere.

    Args:
        input: Values, of any shape.
        alpha: The result approaches -alpha as x falls.

    Example:
        >>> print(F.elu([-1.0, 2.0]).numpy().round(3))
        [-0.632  2.   ]
    """
    return activations.elu(as_tensor(input), alpha)


def silu(input: TensorLike) -> Tensor:
    """Return x σ(x), where σ is the sigmoid.

    Args:
        input: Values, of any shape.

    Example:
        >>> print(F.silu([-1.0, 0.0, 1.0]).numpy().round(3))
        [-0.269  0.     0.731]
    """
    return activations.silu(as_tensor(input))


def gelu(input: TensorLike, approximate: str = "none") -> Tensor:
    """Return x Φ(x), where Φ is the cumulative distribution function of the standard normal.

    Args:
        input: Values, of any shape.
        approximate: "none" for the exact function, or "tanh" for x (1 + tanh(√(2/π) (x + 0.044715
            x³))) / 2.

    Example:
        >>> print(F.gelu([-1.0, 0.0, 1.0]).numpy().round(3))
        [-0.159  0.     0.841]
    """
    x = as_tensor(input)
    if approximate == "none":
        return activations.gelu(x)
    if approximate != "tanh":
        raise ValueError(f"approximate is 'none' or 'tanh', not {approximate!r}")
    x = x.astype(dtypes.floating(x.dtype))
    return x * ((x + 0.044715 * x**3) * math.sqrt(8 / math.pi)).sigmoid()


def softplus(input: TensorLike, beta: float = 1.0, threshold: float = math.inf) -> Tensor:
    """Return ln(1 + exp(beta x)) / beta, or x itself where beta x > threshold.

    Args:
        input: Values, of any shape.
        beta: The greater it is, the closer the curve comes to ReLU.
        threshold: Where beta x is above this, the result is x itself. It is not needed to avoid
            overflow.

    Example:
        >>> print(F.softplus([-1.0, 0.0, 1.0]).numpy().round(3))
        [0.313 0.693 1.313]
    """
    x = as_tensor(input)
    y = activations.softplus(x) if beta == 1 else activations.softplus(x * float(beta)) / beta
    return y if threshold == math.inf else functions.where(x * float(beta) > threshold, x, y)


def linear(input: TensorLike, weight: TensorLike, bias: TensorLike | None = None) -> Tensor:
    """Return x weightᵀ + bias, from (..., in) to (..., out).

    Args:
        input: The values x, of shape (..., in).
        weight: A matrix of shape (out, in).
        bias: A vector of shape (out,), or None.

    Raises:
        ValueError: If the shapes do not fit each other.

    Example:
        >>> F.linear([[1.0, 2.0]], weight=[[1.0, 1.0], [3.0, 0.0]], bias=[10.0, 20.0])
        Tensor([[13., 23.]])
    """
    return activated_linear(
        input, as_tensor(weight), None if bias is None else as_tensor(bias), None
    )


def activated_linear(
    input: TensorLike, weight: Tensor, bias: Tensor | None, activation: str | None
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


def dropout(input: TensorLike, p: float = 0.5, training: bool = True) -> Tensor:
    """Zero each element with probability p and scale the rest by 1 / (1 - p), while training.

    Args:
        input: Values, of any shape.
        p: The probability that an element becomes zero, from 0 to 1.
        training: If False, the input is returned as it is.

    Example:
        >>> sorted(set(F.dropout(pg.ones(100), p=0.5).tolist()))
        [0.0, 2.0]
        >>> F.dropout(pg.ones(3), p=0.5, training=False)
        Tensor([1., 1., 1.])
    """
    x, p = as_tensor(input), check_dropout(p)
    if not training or p == 0:
        return x
    return x * Tensor._wrap(keep_mask(x.shape, dtypes.floating(x.dtype), p))


def embedding(input: TensorLike, weight: TensorLike, padding_idx: int | None = None) -> Tensor:
    """Return weight[input]: the row of a table for each index.

    Args:
        input: Integer indices from 0 to rows - 1, of any shape (...).
        weight: The table, of shape (rows, width).
        padding_idx: A row that gets no gradient, or None.

    Returns:
        A tensor of shape (..., width).

    Raises:
        TypeError: If the indices are not integers, or the weight is not a matrix.
        IndexError: If an index is out of range.

    Example:
        >>> F.embedding([2, 0], weight=[[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]])
        Tensor([[4., 5.],
                [0., 1.]])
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
    """Return `padding_idx` as an index from 0, as it may be negative."""
    if not -rows <= padding_idx < rows:
        raise IndexError(f"padding_idx {padding_idx} is out of range for {rows} rows")
    return padding_idx % rows


def one_hot(labels: TensorLike, num_classes: int = -1) -> Tensor:
    """Return int64 of shape (..., num_classes), with 1 at each label and 0 elsewhere.

    Args:
        labels: Whole numbers from 0 to num_classes - 1, of any shape (...).
        num_classes: The number of classes, or -1 for the greatest label plus 1.

    Raises:
        ValueError: If a label is out of range.

    Example:
        >>> F.one_hot([2, 0], num_classes=3)
        Tensor([[0, 0, 1],
                [1, 0, 0]])
    """
    labels = as_tensor(labels)
    classes = int(labels.max()) + 1 if num_classes == -1 else num_classes
    checked = Tensor._wrap(checked_labels(labels._array, classes, None))
    return indexing.take(Tensor._wrap(band(classes, classes, 0, 0, INT64)), (ARRAY,), [checked])
