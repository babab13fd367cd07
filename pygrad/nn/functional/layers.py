"""The functions behind the activations and the basic layers: linear, dropout and embedding."""

from __future__ import annotations

import math
from collections.abc import Callable

from numpy.typing import DTypeLike

from ... import functions
from ...autograd import no_grad
from ...creation import ones, zeros
from ...kernels import dtypes
from ...kernels.checks import checked_labels
from ...kernels.dtypes import INT64, TensorLike
from ...kernels.elementwise import band
from ...kernels.indexing import ARRAY
from ...kernels.random import keep_mask
from ...ops import activations, indexing, linalg
from ...tensor import Tensor, as_tensor

sigmoid, tanh = functions.sigmoid, functions.tanh


def as_floats(input: TensorLike) -> Tensor:
    """Return the input as a tensor, with integers and bools cast to the default float."""
    x = as_tensor(input)
    return x if x._array.layout.dtype.kind == "f" else x._cast(dtypes.default_float)


def step(input: TensorLike) -> Tensor:
    """Return 1 where x > 0, and 0 elsewhere. Train it with `perceptron_loss`.

    Args:
        input: Values, of any shape.

    Example:
        >>> F.step([-2.0, 0.0, 3.0])
        Tensor([0., 0., 1.])
    """
    return activations.step(as_tensor(input))


def relu(input: TensorLike, inplace: bool = False) -> Tensor:
    """Return max(x, 0).

    Args:
        input: Values, of any shape.
        inplace: Ignored, and accepted so that PyTorch code runs. The input is never changed.

    Example:
        >>> F.relu([-2.0, 3.0])
        Tensor([0., 3.])
    """
    return activations.relu(as_tensor(input))


def leaky_relu(input: TensorLike, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Return x where x > 0, and negative_slope · x elsewhere.

    Args:
        input: Values, of any shape.
        negative_slope: The slope for x below 0.
        inplace: Ignored, and accepted so that PyTorch code runs. The input is never changed.

    Example:
        >>> F.leaky_relu([-2.0, 3.0], negative_slope=0.25)
        Tensor([-0.5,  3. ])
    """
    return activations.leaky_relu(as_tensor(input), negative_slope)


def elu(input: TensorLike, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Return x where x > 0, and alpha (eˣ - 1) elsewhere.

    Args:
        input: Values, of any shape.
        alpha: The result approaches -alpha as x falls.
        inplace: Ignored, and accepted so that PyTorch code runs. The input is never changed.

    Example:
        >>> print(F.elu([-1.0, 2.0]).numpy().round(3))
        [-0.632  2.   ]
    """
    return activations.elu(as_tensor(input), alpha)


def silu(input: TensorLike, inplace: bool = False) -> Tensor:
    """Return x σ(x), where σ is the sigmoid.

    Args:
        input: Values, of any shape.
        inplace: Ignored, and accepted so that PyTorch code runs. The input is never changed.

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
    x = x._cast(dtypes.floating(x.dtype))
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


def softmax(
    input: TensorLike, dim: int = -1, dtype: DTypeLike | None = None, *, axis: int | None = None
) -> Tensor:
    """Return eˣ / Σ eˣ along an axis.

    Args:
        input: Scores (logits), of any shape.
        dim: The axis of the classes.
        dtype: A dtype to cast the input to first, or None.
        axis: Another name for `dim`.

    Example:
        >>> print(F.softmax([1.0, 2.0, 3.0]).numpy().round(3))
        [0.09  0.245 0.665]
    """
    return _along(activations.softmax, as_tensor(input, dtype), dim if axis is None else axis)


def log_softmax(
    input: TensorLike, dim: int = -1, dtype: DTypeLike | None = None, *, axis: int | None = None
) -> Tensor:
    """Return x - ln Σ eˣ along an axis: the logarithm of the softmax.

    Args:
        input: Scores (logits), of any shape.
        dim: The axis of the classes.
        dtype: A dtype to cast the input to first, or None.
        axis: Another name for `dim`.

    Example:
        >>> print(F.log_softmax([1.0, 2.0, 3.0]).numpy().round(3))
        [-2.408 -1.408 -0.408]
    """
    return _along(activations.log_softmax, as_tensor(input, dtype), dim if axis is None else axis)


def _along(op: Callable[[Tensor, int], Tensor], x: Tensor, axis: int) -> Tensor:
    """Apply an op along an axis. A 0-d tensor counts as a vector of one element."""
    return op(x, axis) if x._array.layout.shape else op(x[None], axis)[0]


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


def bilinear(
    input1: TensorLike, input2: TensorLike, weight: TensorLike, bias: TensorLike | None = None
) -> Tensor:
    """Return y[..., o] = input1ᵀ weight[o] input2 + bias[o].

    Args:
        input1: Values, of shape (..., in1).
        input2: Values, of shape (..., in2), with the same leading axes.
        weight: Of shape (out, in1, in2).
        bias: A vector of shape (out,), or None.

    Example:
        >>> F.bilinear([2.0], [3.0, 4.0], weight=[[[1.0, 10.0]]])
        Tensor([86.])
    """
    w = as_floats(weight)
    a, b = as_tensor(input1, w.dtype), as_tensor(input2, w.dtype)
    if w.ndim != 3 or (a.shape, b.shape) != tuple((*a.shape[:-1], n) for n in w.shape[1:]):
        raise ValueError(f"a weight of {w.shape} does not fit inputs of {a.shape} and {b.shape}")
    rows = linear(b, w.reshape(len(w) * w.shape[1], w.shape[2]))
    y = (rows.reshape(*a.shape[:-1], *w.shape[:2]) * a[..., None, :]).sum(-1)
    return y if bias is None else y + as_tensor(bias, w.dtype).broadcast_to(len(w))


def check_dropout(p: float) -> float:
    """Return p if it is a probability."""
    if not 0 <= p <= 1:
        raise ValueError(f"the dropout probability must be from 0 to 1, not {p}")
    return float(p)


def dropout(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Zero each element with probability p and scale the rest by 1 / (1 - p), while training.

    Args:
        input: Values, of any shape.
        p: The probability that an element becomes zero, from 0 to 1.
        training: If False, the input is returned as it is.
        inplace: Ignored, and accepted so that PyTorch code runs. The input is never changed.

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


def embedding(
    input: TensorLike,
    weight: TensorLike,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Return weight[input]: the row of a table for each index.

    Args:
        input: Integer indices from 0 to rows - 1, of any shape (...).
        weight: The table, of shape (rows, width).
        padding_idx: A row that gets no gradient, or None.
        max_norm: If given, each row that is read is first scaled down to this norm, in place.
        norm_type: The order of that norm: 2 is Euclidean.
        scale_grad_by_freq: Whether to divide a row's gradient by the times that it was read.
        sparse: Whether the table's gradient stores only the rows that were read.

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
    if max_norm is not None:
        limit_norms(weight, index, max_norm, norm_type)
    if sparse:
        from ...autograd.sparse import take_rows  # it loads on first use

        rows = take_rows(weight, index)
    else:
        rows = indexing.take(weight, (ARRAY,), [index], from_end=False)
    if scale_grad_by_freq:
        counts = zeros(len(weight), dtype=rows.dtype)
        counts = counts.index_add(0, index.ravel(), ones(index.size, dtype=rows.dtype))
        rows = rows.detach() + (rows - rows.detach()) / counts[index][..., None]
    if padding_idx is None:
        return rows
    padded = (index == padding_row(padding_idx, len(weight)))[..., None]
    return functions.where(padded, rows.detach(), rows)


@no_grad()
def limit_norms(weight: Tensor, index: Tensor, max_norm: float, norm_type: float) -> None:
    """Scale down, in place, those of the indexed rows whose norm is above `max_norm`."""
    rows = indexing.take(weight, (ARRAY,), [index], from_end=False)
    norms = rows.norm(norm_type, -1, keepdims=True)
    weight.data[index] = rows * functions.where(norms > max_norm, max_norm / (norms + 1e-7), 1)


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
