"""The function behind EmbeddingBag."""

# ruff: noqa: D417 - `args_from` adds the other arguments

from __future__ import annotations

from ...functions import where
from ...graph import Gradients, Needs, gradient_of
from ...graph import mode as grad_mode
from ...kernels.bags import Bags, reduce_bags
from ...kernels.dtypes import TensorLike
from ...ops.table import masked_product
from ...tensor import Tensor, as_tensor
from ..docstrings import args_from
from .layers import as_floats, embedding, limit_norms, padding_row


def check_mode(mode: str) -> str:
    """Return the mode if it is a way to reduce a bag."""
    if mode not in ("mean", "sum", "max"):
        raise ValueError(f"mode is 'mean', 'sum' or 'max', not {mode!r}")
    return mode


@args_from(embedding)
def embedding_bag(
    input: TensorLike,
    weight: TensorLike,
    offsets: TensorLike | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: TensorLike | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """Return the mean, sum or maximum of the rows weight[i], over each bag of indices i.

    Args:
        input: Indices, of shape (bags, length), or all the bags in one vector.
        offsets: For a vector of indices, where each bag starts. The first is 0.
        mode: "mean", "sum" or "max". An empty bag gives zeros.
        per_sample_weights: With "sum", a factor for each index, in the input's shape.
        include_last_offset: Whether `offsets` ends with the number of indices.
        padding_idx: An index that is left out of its bag, or None.

    Returns:
        A tensor of shape (bags, width).

    Example:
        >>> F.embedding_bag([0, 1, 2], [[1.0], [3.0], [8.0]], offsets=[0, 2])
        Tensor([[2.],
                [8.]])
    """
    index, table = as_tensor(input), as_floats(weight)
    starts = None if offsets is None else as_tensor(offsets)
    factors = None if per_sample_weights is None else as_tensor(per_sample_weights, table.dtype)
    padding = -1 if padding_idx is None else padding_row(padding_idx, len(table))
    sizes = _checked_sizes(index, table, starts, include_last_offset, check_mode(mode), padding)
    if factors is not None and (mode != "sum" or factors.shape != index.shape):
        raise ValueError(f"per_sample_weights needs mode='sum' and the shape {index.shape}")
    if mode == "max" and (sparse or scale_grad_by_freq):
        raise ValueError("mode='max' goes with neither sparse=True nor scale_grad_by_freq=True")
    if max_norm is not None:
        limit_norms(table, index, max_norm, norm_type)

    arrays = [None if x is None else x._array for x in (starts, factors)]
    if mode == "max":
        rows = table._wrap(reduce_bags(sizes, table._array, index._array, arrays[0])[0])
        return where(rows < 0, 0, table.take_along_axis(rows, 0))
    inputs = (table,) if factors is None else (table, factors)
    requires_grad = grad_mode.grad_enabled and any(x.requires_grad for x in inputs)
    y, *saved = reduce_bags(sizes, table._array, index._array, arrays[0], arrays[1], requires_grad)
    if not requires_grad:
        return table._apply(_sum_bags_backward, y, inputs)
    # The gradient goes back through the terms of the sums, as if they had been gathered first.
    terms = embedding(index.ravel(), table, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)
    terms = terms if factors is None else terms * factors.reshape(-1, 1)
    return terms._apply(_sum_bags_backward, y, (terms,), [table._wrap(x) for x in saved])


@gradient_of("sum_bags")
def _sum_bags_backward(g: Tensor, needs: Needs, owners: Tensor, shares: Tensor) -> Gradients:
    return [masked_product(shares[:, None], g[owners])]


def _checked_sizes(
    index: Tensor, table: Tensor, starts: Tensor | None, has_end: bool, mode: str, padding: int
) -> Bags:
    if index.dtype.kind not in "iu" or table.ndim != 2:
        raise TypeError(
            f"embedding_bag needs integer indices and a matrix, not {index.dtype} and {table.shape}"
        )
    if index.ndim != (2 if starts is None else 1):
        raise ValueError(
            "embedding_bag needs indices of shape (bags, length), or a vector of them with "
            f"offsets; not shape {index.shape} with{'out' if starts is None else ''} offsets"
        )
    if starts is None:
        return Bags(len(index), index.size, 0, table.shape, table.dtype, mode, padding)
    if starts.ndim != 1 or starts.size <= has_end or starts.dtype.kind not in "iu":
        raise ValueError(
            f"offsets needs an integer for each bag, not {starts.dtype} of shape {starts.shape}"
        )
    bags = starts.size - has_end
    return Bags(bags, index.size, starts.size, table.shape, table.dtype, mode, padding)
