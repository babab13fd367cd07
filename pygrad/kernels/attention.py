"""Attention and its gradient, a few queries at a time, so that no matrix of scores is stored.

A *head* is one matrix of each operand: one index along all the axes but the last two.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from . import native
from .array import Array
from .dispatch import Plan, Reference, empty, planner, run_into
from .dtypes import NDArray
from .layout import Layout, Shape, broadcast, broadcast_shapes, dense, merge_axes, packed, strided
from .random import reserved_keep_factors

NUMPY_QUERIES = 32  # whose scores the NumPy kernels hold at once
MIN_TASKS = 8  # with fewer heads, the backward pass cuts each into parts for threads to share
MIN_PART_QUERIES = 256


class Attention(NamedTuple):
    """The operands' layouts, which have one float dtype and broadcast, and the options."""

    q: Layout
    k: Layout
    v: Layout
    mask: Layout | None
    is_causal: bool
    scale: float
    dropout: float


def attend(sizes: Attention, *inputs: Array) -> tuple[Array, Array]:
    """Return the result and the softmax's statistics, for q, k, v, the mask and dropout's seed.

    The statistics (..., 2, queries) are each query's top score, and 1 / Σ e^(score - top).
    """
    plan, statistics_layout = _forward_plan(sizes)
    out, statistics = empty(plan.out), empty(statistics_layout)
    run_into(plan, out, statistics, *inputs)
    return out, statistics


def attend_backward(sizes: Attention, g: Array, *saved: Array) -> list[Array]:
    """Return the gradients of q, k and v, given the inputs and the results of `attend`.

    They have a matrix for each head. Those of k and v may come in parts, along a new first axis.
    """
    plan, layouts = _backward_plan(sizes, g.layout)
    gradients = list(map(empty, layouts))
    run_into(plan, *gradients, *saved, g)
    return gradients


def scores_shape(sizes: Attention) -> Shape:
    """Return (..., queries, keys)."""
    batch = broadcast_shapes(sizes.q.shape[:-2], sizes.k.shape[:-2], sizes.v.shape[:-2])
    return *batch, sizes.q.shape[-2], sizes.k.shape[-2]


@planner
def _forward_plan(sizes: Attention) -> tuple[Plan, Layout]:
    *batch, queries, _ = scores_shape(sizes)
    out = _ordered_like(sizes.q, (*batch, queries, sizes.v.shape[-1]))
    statistics = dense((*batch, 2, queries), out.dtype)
    return _plan("attention", partial(_forward, sizes), sizes, [out, statistics]), statistics


@planner
def _backward_plan(sizes: Attention, g: Layout) -> tuple[Plan, list[Layout]]:
    *batch, queries, _ = scores_shape(sizes)
    parts = max(1, min(MIN_TASKS // math.prod(batch), queries // MIN_PART_QUERIES))
    results = [_ordered_like(x, (*batch, *x.shape[-2:])) for x in (sizes.q, sizes.k, sizes.v)]
    forward, statistics = _forward_plan(sizes)
    reference = partial(_backward, sizes)
    plan = _plan(
        "attention_backward", reference, sizes, results, (forward.out, statistics, g), parts
    )
    if parts > 1:
        results[1:] = [
            strided((parts, *x.shape), (x.size, *x.strides), x.dtype) for x in results[1:]
        ]
    return plan, results


def _ordered_like(x: Layout, shape: Shape) -> Layout:
    """Return a packed layout with contiguous rows. If x's heads are interleaved, so are these."""
    last = len(shape) - 1
    if x.shape[:-1] != shape[:-1] or x.is_broadcast:
        return dense(shape, x.dtype)
    return packed(shape, (*[axis for axis in x.order if axis != last], last), x.dtype)


def _plan(
    name: str,
    reference: Reference,
    sizes: Attention,
    results: list[Layout],
    later_inputs: tuple[Layout, ...] = (),
    parts: int = 1,
) -> Plan:
    shape = scores_shape(sizes)
    batch, (queries, keys), dtype = shape[:-2], shape[-2:], sizes.q.dtype
    unused = dense((1, 1), dtype)  # stands for the seed, which is no matrix
    mask = broadcast(sizes.mask or unused, shape)
    operands = [*results, sizes.q, sizes.k, sizes.v, mask, unused, *later_inputs]
    strides = [broadcast(x, (*batch, *x.shape[-2:])).strides for x in operands]
    axes = merge_axes(batch, *strides)
    heads, width, value_width = math.prod(batch), sizes.q.shape[-1], sizes.v.shape[-1]
    struct = None
    if native.lib and len(axes) <= native.lib.PG_MAX_DIMS:
        struct = native.plan(
            "attention", name, dtype, heads=heads, queries=queries, keys=keys, width=width,
            value_width=value_width, parts=parts, scale=sizes.scale, dropout=sizes.dropout,
            is_causal=sizes.is_causal, batch_ndim=len(axes), batch_shape=[x[0] for x in axes],
            stacks=[(*each[-2:], [x[i] for x in axes]) for i, each in enumerate(strides, 1)],
        )  # fmt: skip
    seen = min(queries, keys)
    hidden = seen * keys - seen * (seen + 1) // 2 if sizes.is_causal else 0
    widths = 3 * width + 2 * value_width if later_inputs else width + value_width
    flops = 2 * heads * (queries * keys - hidden) * widths
    return Plan(name, results[0], reference, struct, sizes, writes=len(results), flops=flops)


def _score_blocks(
    sizes: Attention, q: NDArray, k: NDArray, mask: NDArray, seed: NDArray
) -> Iterator[tuple[slice, slice, NDArray, NDArray | int]]:
    """Yield some queries, the keys that they see, their scores, and dropout's factors."""
    *batch, queries, keys = shape = scores_shape(sizes)
    q = np.broadcast_to(q, (*batch, *q.shape[-2:]))
    for first in range(0, queries, NUMPY_QUERIES):
        stop = min(first + NUMPY_QUERIES, queries)
        rows, seen = slice(first, stop), slice(min(stop, keys) if sizes.is_causal else keys)
        scores = (q[..., rows, :] * sizes.scale) @ k[..., seen, :].mT
        if sizes.mask:
            scores += np.broadcast_to(mask, shape)[..., rows, seen]
        if sizes.is_causal:
            is_earlier = np.tri(stop - first, seen.stop, first, bool)
            np.copyto(scores, -np.inf, where=~is_earlier)
        kept: NDArray | int = 1
        if sizes.dropout:
            heads = np.arange(math.prod(batch)).reshape(*batch, 1, 1)
            places = (heads * queries + np.arange(first, stop)[:, None]) * keys
            kept = reserved_keep_factors(
                seed, places + np.arange(seen.stop), q.dtype, sizes.dropout
            )
        yield rows, seen, scores, kept


def _forward(sizes: Attention, out: NDArray, statistics: NDArray, *inputs: NDArray) -> None:
    q, k, v, mask, seed = inputs
    for rows, seen, scores, kept in _score_blocks(sizes, q, k, mask, seed):
        top = scores.max(-1, keepdims=True, initial=np.finfo(out.dtype).min)
        powers = np.exp(scores - top, out=scores)
        total = powers.sum(-1, keepdims=True)
        inverse = np.where(total == 0, 0, 1 / total)
        out[..., rows, :] = (powers * kept) @ v[..., seen, :] * inverse
        statistics[..., 0, rows], statistics[..., 1, rows] = top[..., 0], inverse[..., 0]


def _backward(sizes: Attention, d_q: NDArray, d_k: NDArray, d_v: NDArray, *saved: NDArray) -> None:
    q, k, v, mask, seed, _, statistics, g = saved
    d_k[...] = d_v[...] = 0
    if d_k.ndim > d_q.ndim:  # the first part takes it all
        d_k, d_v = d_k[0], d_v[0]
    for rows, seen, scores, kept in _score_blocks(sizes, q, k, mask, seed):
        weights = np.exp(scores - statistics[..., 0, rows, None], out=scores)
        weights *= statistics[..., 1, rows, None]
        d_v[..., seen, :] += (weights * kept).mT @ g[..., rows, :]
        slopes = g[..., rows, :] @ v[..., seen, :].mT
        slopes *= kept
        slopes -= (weights * slopes).sum(-1, keepdims=True)
        slopes *= weights
        d_q[..., rows, :] = slopes @ k[..., seen, :] * sizes.scale
        d_k[..., seen, :] += slopes.mT @ (q[..., rows, :] * sizes.scale)
