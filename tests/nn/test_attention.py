"""Attention from its kernel, beside the same from plain ops."""

import math
import tracemalloc
from functools import partial

import numpy as np
import pytest

import pygrad as pg
from pygrad import nn
from pygrad.nn import functional as F
from pygrad.testing import assert_close

attend = F.scaled_dot_product_attention
QUERIES, KEYS = 70, 53
RANDOM = np.random.default_rng(0)
MASKS = {
    "none": None,
    "bools": RANDOM.random((QUERIES, KEYS)) < 0.05,  # some queries have no key
    "padding": np.arange(KEYS) < np.reshape([0, 20], (2, 1, 1, 1)),
    "repeated": pg.tensor(np.arange(KEYS) % 3 > 0).broadcast_to((3, QUERIES, KEYS)),
    "queries": RANDOM.random((QUERIES, 1)) < 0.5,
    "floats": RANDOM.normal(size=(3, KEYS, QUERIES)).mT,
    "lowest": np.where(RANDOM.random((QUERIES, KEYS)) < 0.05, 0, np.finfo(float).min),
}


def by_hand(q, k, v, mask=None, dropout_p=0.0, is_causal=False):
    mask = pg.as_tensor(0.0 if mask is None else mask)
    mask = pg.where(mask, 0, -math.inf) if mask.dtype == bool else mask
    mask = pg.where(np.tri(q.shape[-2], k.shape[-2], dtype=bool) | (not is_causal), mask, -math.inf)
    has_key = (mask > -math.inf).any(-1, keepdims=True)
    weights = (q @ k.mT / math.sqrt(q.shape[-1]) + pg.where(has_key, mask, 0)).softmax(-1) * has_key
    return F.dropout(weights, dropout_p) @ v


def leaves(*shapes, dtype="float64"):
    return [pg.randn(*shape, dtype=dtype).requires_grad_() for shape in shapes]


def with_gradients(function, inputs, *options, order=1):
    pg.manual_seed(1)
    found = [function(*inputs, *options)]
    for left in reversed(range(order)):
        loss = sum(x.sin().sum() for x in found)
        found += pg.autograd.grad(loss, inputs, create_graph=left > 0)
    return [*found, pg.rand(1)]  # the last shows how many draws were taken


def assert_all_close(ours, theirs):
    for actual, expected in zip(ours, theirs, strict=True):
        assert_close(actual, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("options", [(0.0, False), (0.3, True)])
@pytest.mark.parametrize("mask", MASKS)
def test_masks_and_dropout_act_as_in_plain_ops(mask, options, backend):
    inputs = leaves((2, 3, QUERIES, 5), (2, 1, KEYS, 5), (3, KEYS, 4))
    assert_all_close(*(with_gradients(f, inputs, MASKS[mask], *options) for f in (attend, by_hand)))


@pytest.mark.parametrize("order", [1, 2])
def test_a_learned_mask_and_second_derivatives_see_the_same_dropout(order, backend):
    inputs = leaves((2, 7, 3), (2, 6, 3), (6, 2), (7, 6))
    ours, theirs = (with_gradients(f, inputs, 0.4, True, order=order) for f in (attend, by_hand))
    assert_all_close(ours, theirs)


@pytest.mark.parametrize("keys", [5, 200])
def test_one_query_with_padded_keys(keys, backend):
    inputs, mask = leaves((2, 1, 3), (2, keys, 3), (2, keys, 2)), np.arange(keys) < [[[0]], [[4]]]
    assert_all_close(*(with_gradients(f, inputs, mask, 0.2) for f in (attend, by_hand)))


@pytest.mark.parametrize("mask_shape", [(4,), (1, 5, 4), (12, 1, 4)])
@pytest.mark.parametrize("heads", [(3, 3), (1, 1), (2, 3), (12, 4)])
def test_each_key_head_serves_a_run_of_query_heads(heads, mask_shape):
    def repeated(q, k, v, *options):
        return by_hand(q, *(x.repeat_interleave(12 // x.shape[1], 1) for x in (k, v)), *options)

    inputs = leaves((2, 12, 5, 3), (2, heads[0], 4, 3), (2, heads[1], 4, 2))
    functions, mask = (partial(attend, enable_gqa=True), repeated), pg.randn(*mask_shape)
    assert_all_close(*(with_gradients(f, inputs, mask, 0.2) for f in functions))


def test_a_scale_may_be_learned():
    def scaled(x, scale):
        return by_hand(x * scale * 2, x, x)

    inputs = leaves((6, 4), ())
    ours = with_gradients(lambda x, scale: attend(x, x, x, scale=scale), inputs)
    assert_all_close(ours, with_gradients(scaled, inputs))


def test_a_checkpoint_repeats_the_dropout(backend):
    def block(x):
        return attend(x, x, x, dropout_p=0.5).tanh()

    inputs = leaves((2, 9, 4))
    assert_all_close(*(with_gradients(f, inputs) for f in (block, pg.checkpoint(block))))


def test_more_batch_axes_than_the_core_takes():
    inputs = leaves((2, 1) * 5 + (5, 2), (1, 2) * 5 + (3, 2), (3, 1))
    assert_all_close(*(with_gradients(f, inputs) for f in (attend, by_hand)))


def test_mixed_dtypes_are_promoted(backend):
    q, (k, v) = pg.randn(6, 4), leaves((5, 4), (5, 2))
    assert pg.equal(attend(q, k, v, pg.ones(5)), attend(q.double(), k, v, pg.ones(5)))


def test_huge_scores_pick_one_key_and_have_no_gradient(backend):
    q, k, v = inputs = leaves((20, 8), (60, 8), (60, 8), dtype="float32")
    out, d_q, d_k, _, _ = with_gradients(lambda q, k, v: attend(q * 1e15, k, v), inputs)
    assert pg.equal(out, v[(q @ k.T).argmax(1)])
    assert not d_q.any()
    assert not d_k.any()


def test_a_nan_query_spoils_only_its_own_row(backend):
    q, k = pg.randn(20, 4), pg.randn(60, 4)
    q[3, 1] = math.nan
    assert attend(q, k, k).isnan().tolist() == [[row == 3] * 4 for row in range(20)]


def test_interleaved_heads_stay_so(backend):
    (x,) = leaves((2, 9, 3, 4))
    heads = x.swapaxes(1, 2)
    assert attend(heads, heads, heads).swapaxes(1, 2).is_contiguous()


def test_replay_has_the_bits_of_eager_mode_and_new_dropout(native):
    inputs = leaves((2, 20, 4), (2, 20, 4), (2, 20, 4), dtype="float32")

    def step(*inputs):
        return pg.autograd.grad(attend(*inputs, None, 0.5, True).square().sum(), inputs)

    runs = []
    for function in (step, jitted := pg.jit(step)):
        pg.manual_seed(0)
        runs.append([pg.stack(function(*inputs)).tolist() for _ in range(5)])
    assert runs[0] == runs[1]
    assert runs[1][-1] != runs[1][-2]
    assert "attention_backward" in jitted.program()
    assert "in Python" not in jitted.program()


def test_vmap_gives_each_example_its_own_gradient(backend):
    q, k = pg.randn(3, 2, 9, 4, dtype="float64"), pg.randn(2, 7, 4, dtype="float64")
    slope = pg.grad(lambda k, q: attend(q, k, k, is_causal=True).square().sum())
    assert_close(pg.vmap(slope, (None, 0))(k, q), pg.stack([slope(k, x) for x in q]))


@pytest.mark.parametrize(("randomness", "is_same"), [("same", True), ("different", False)])
def test_dropout_under_vmap(randomness, is_same, backend):
    x = pg.randn(9, 4).broadcast_to((2, 9, 4))
    first, second = pg.vmap(lambda x: attend(x, x, x, dropout_p=0.5), randomness=randomness)(x)
    assert pg.equal(first, second) == is_same


@pytest.mark.parametrize("extra", [False, True])
def test_the_layer_gives_one_output_with_or_without_its_weights(extra, backend):
    layer = nn.MultiheadAttention(6, 2, 0.3, add_bias_kv=extra, dtype="float64")
    padding = np.arange(9) >= np.array([[0], [5]])

    def output(x, need_weights):
        return layer(x, x, x, padding, need_weights, is_causal=True)[0]

    inputs = leaves((9, 2, 6))
    assert_all_close(*(with_gradients(output, inputs, flag) for flag in (False, True)))


def test_memory_is_linear_in_the_length(backend):
    """The inputs, the result and the gradients are counted. The scores alone would take 1 GB."""
    steps, limit = (8192, 100e6) if backend == "native" else (1024, 100e6 / 8)
    tracemalloc.start()
    try:
        inputs = leaves(*[(4, steps, 32)] * 3, dtype="float32")
        padding = (pg.arange(steps) < steps - 9).broadcast_to((4, steps, steps))
        attend(*inputs, padding, is_causal=True).sum().backward()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < limit
    assert_close(inputs[2].grad.sum(1), pg.full((4, 32), float(steps)), rtol=1e-4, atol=0)
