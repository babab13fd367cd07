"""The records of the layers' functions and the losses."""

import functools
import math

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import pygrad as pg
from pygrad import Tensor
from pygrad.kernels.recurrence import CELLS
from pygrad.nn import functional as F
from pygrad.ops import layer_ops, linalg, more_activations
from pygrad.testing import tensors
from tests.records.drawing import (
    ANY,
    POSITIVE,
    UNIT,
    log_softmax,
    pick,
    record,
    sigmoid,
)


@st.composite
def layer(draw, shapes):
    shape, width = draw(shapes) or (2,), draw(st.integers(1, 3))
    bias = draw(st.none() | tensors([width]))
    return (
        draw(tensors(shape)),
        draw(tensors([width, shape[-1]])),
        bias,
        draw(st.sampled_from(list(ACTIVATIONS))),
    )


ACTIVATIONS = {
    None: np.copy,
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "sigmoid": sigmoid,
}


def linear(x, weight, bias, activation):
    return ACTIVATIONS[activation](x @ weight.T + (0 if bias is None else bias))


def next_state(cell, projection, state, weight, bias):
    h = state[:, : weight.shape[1]]
    sums = h @ weight.T + bias
    if cell == "lstm":
        i, f, g, o = np.hsplit(projection + sums, 4)
        c = sigmoid(f) * np.hsplit(state, 2)[1] + sigmoid(i) * np.tanh(g)
        return np.hstack([sigmoid(o) * np.tanh(c), c])
    if cell == "gru":
        r, z, _ = np.hsplit(sigmoid(projection + sums), 3)
        return (1 - z) * np.tanh(np.hsplit(projection, 3)[2] + r * np.hsplit(sums, 3)[2]) + z * h
    return ACTIVATIONS[cell](projection + sums)


def recurred(projection, first, weight, bias, lengths, cell, reverse):
    states, order = [first], -1 if reverse else 1
    for t in range(projection.shape[1])[::order]:
        new = next_state(cell, projection[:, t], states[-1], weight, 0 if bias is None else bias)
        states.append(new if lengths is None else np.where(t < lengths[:, None], new, states[-1]))
    return np.stack(states[::order], 1)


def sequence(*cells):
    @st.composite
    def arguments(draw, shapes):
        batch, steps, width = (
            (*draw(shapes), 2, 2, 2)[0],
            *draw(st.tuples(*[st.integers(1, 2)] * 2)),
        )
        cell = CELLS[draw(st.sampled_from(cells))]
        sums, steps = cell.sums * width, steps + 1
        lengths = draw(
            st.none() | hnp.arrays(int, batch, elements=st.integers(0, steps)).map(Tensor)
        )
        floats = [(batch, steps, sums), (batch, cell.states * width), (sums, width)]
        bias = draw(st.none() | tensors((sums,))) if cell.name == "gru" else None
        return (
            *(draw(tensors(x, -1, 1)) for x in floats),
            bias,
            lengths,
            cell.name,
            draw(st.booleans()),
        )

    return arguments


def stepped(x, input_weight, input_bias, first, weight, bias, cell):
    projection = x @ input_weight.T + (0 if input_bias is None else input_bias)
    return recurred(projection[:, None], first, weight, bias, None, cell, False)


@st.composite
def one_step(draw, shapes):
    projection, first, weight, bias, _, cell, _ = draw(sequence("lstm", "gru")(shapes))
    batch, _, sums = projection.shape
    x, input_weight = draw(tensors((batch, 2), -1, 1)), draw(tensors((sums, 2), -1, 1))
    return x, input_weight, draw(st.none() | tensors((sums,))), first, weight, bias, cell


@st.composite
def lookup(draw, shapes):
    return Tensor(draw(hnp.arrays(int, shapes, elements=st.integers(0, 3)))), draw(tensors((4, 2)))


def dropped(x):
    pg.manual_seed(1)
    return F.dropout(x, 0.25)


def kept(x):
    pg.manual_seed(1)
    return x * (pg.rand(x.shape, dtype=x.dtype).numpy() >= 0.25) / 0.75


record("linear", linear, layer, linalg.linear)
for cells in (("tanh", "relu", "sigmoid"), ("lstm",), ("gru",)):
    record(f"recurrence {cells[0]}", recurred, sequence(*cells), layer_ops.recur)
record("recurrence_step", stepped, one_step, layer_ops.recur_once)
record("embedding", lambda index, weight: weight[index], lookup)
record(
    "one_hot", lambda index, _: np.eye(4, dtype=int)[index], lookup, lambda i, _: F.one_hot(i, 4)
)
record("dropout", kept, function=dropped)

# Losses.

REDUCE = {"mean": np.mean, "sum": np.sum, "none": np.copy}


def loss(name, formula, first=ANY, second=ANY, function=None):
    @st.composite
    def arguments(draw, shapes):
        shape = draw(shapes)
        return draw(tensors(shape, *first)), draw(tensors(shape, *second)), draw(pick(*REDUCE)(()))

    function = function or getattr(F, name)
    record(
        name,
        lambda x, y, how: REDUCE[how](formula(x, y)),
        arguments,
        lambda x, y, how: function(x, y, reduction=how),
    )


def by_row(x):
    return np.sum(x, tuple(range(1, np.ndim(x))))


def bce(p, y, positive=1):
    return -positive * y * np.log(p) - (1 - y) * np.log1p(-p)


loss("mse_loss", lambda x, y: (x - y) ** 2)
loss("l1_loss", lambda x, y: abs(x - y))
loss("huber_loss", lambda x, y: np.where(abs(x - y) < 1, (x - y) ** 2 / 2, abs(x - y) - 0.5))
loss("half_sse_loss", lambda x, y: by_row((x - y) ** 2) / 2)
loss("binary_cross_entropy", bce, UNIT, UNIT)
loss("binary_cross_entropy_with_logits", lambda x, y: bce(sigmoid(x), y), ANY, UNIT)
loss(
    "bce of a sigmoid",
    lambda x, y: bce(sigmoid(x), y),
    ANY,
    UNIT,
    lambda x, y, **how: F.binary_cross_entropy(x.sigmoid(), y, **how),
)
loss(
    "bce with weights",
    lambda x, y: 2 * bce(sigmoid(x), y, 3),
    ANY,
    UNIT,
    lambda x, y, **how: F.binary_cross_entropy_with_logits(x, y, 2.0, pos_weight=3.0, **how),
)
loss(
    "perceptron_loss",
    lambda x, y: by_row(((x > 0) - y) * x),
    ANY,
    UNIT,
    lambda x, y, **how: F.perceptron_loss(F.step(x), y, **how),
)


@st.composite
def classified(draw, shapes, options, soft=False):
    shape = draw(shapes)[:2]
    labels = draw(hnp.arrays(int, shape, elements=st.sampled_from([0, 1, 2, -100])))
    labels.flat[:1] %= 3  # a mean needs one row that counts
    target = draw(tensors((*shape, 3), *UNIT)) if soft else Tensor(labels)
    weight = draw(st.none() | tensors([3], *POSITIVE)) if options else None
    hows = st.sampled_from(list(REDUCE) if options else ["mean", "sum"])
    return draw(tensors((*shape, 3))), target, weight, draw(hows), draw(pick(0, 0.2)(())) * options


def likelihood(logs, target, weight, how, smoothing):
    weight = np.ones(3) if weight is None else weight
    soft = target.shape == logs.shape
    chances = target if soft else target[..., None] == np.arange(3)
    counted = soft or target != -100
    smoothed = chances * (1 - smoothing) + smoothing / 3
    each = np.sum(-weight * logs * smoothed, -1) * counted
    return (
        np.sum(each) / np.sum(chances * weight) if how == "mean" and not soft else REDUCE[how](each)
    )


def cross_entropy(name, options, soft=False, prepare=Tensor.__pos__):
    record(
        name,
        lambda x, *rest: likelihood(log_softmax(x), *rest),
        lambda shapes: classified(shapes, options, soft),
        lambda x, y, w, how, e: F.cross_entropy(prepare(x), y, w, -100, how, e, axis=-1),
    )


cross_entropy("cross_entropy", False)
cross_entropy("cross_entropy with options", True)
cross_entropy("cross_entropy with soft targets", True, soft=True)
cross_entropy("cross_entropy of a softmax", True, prepare=pg.softmax)
cross_entropy("cross_entropy of a softmax's view", True, prepare=lambda x: x.T.softmax(0).T)
record(
    "nll_loss",
    lambda x, y, w, how, _: likelihood(x, y, w, how, 0),
    lambda shapes: classified(shapes, True),
    lambda x, y, w, how, _: F.nll_loss(x, y, w, reduction=how, axis=-1),
)

# Convolution, pooling, norms and attention.


def windows(x, window, stride, padding, dilation, fill=0):
    """From (batch, channels, *size) to (batch, channels, *out, *window)."""
    axes = range(2, x.ndim)
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * len(axes), constant_values=fill)
    spans = [(n - 1) * dilation + 1 for n in window]
    views = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(axes))
    return views[
        (..., *[slice(None, None, stride)] * len(axes), *[slice(None, None, dilation)] * len(axes))
    ]


def convolved(x, w, bias, stride, padding, dilation, groups):
    met, axes = windows(x, w.shape[2:], stride, padding, dilation), w.ndim - 2
    summed = [1, *range(-axes, 0)]
    parts = [
        np.tensordot(*pair, (summed, summed))
        for pair in zip(np.split(met, groups, 1), np.split(w, groups))
    ]
    return np.moveaxis(np.concatenate(parts, -1) + (0 if bias is None else bias), -1, 1)


ONE_OR_TWO = st.integers(1, 2)


def images(shapes, channels, axes):
    return tensors(shapes.map(lambda s: (min((*s, 1)[0], 2), channels, *(4, 3)[:axes])))


def convolution(axes):
    @st.composite
    def arguments(draw, shapes):
        groups, window = draw(ONE_OR_TWO), draw(st.tuples(*[ONE_OR_TWO] * axes))
        x, w = draw(images(shapes, 2, axes)), draw(tensors((2, 2 // groups, *window)))
        options = st.tuples(st.none() | tensors((2,)), ONE_OR_TWO, st.integers(0, 1), ONE_OR_TWO)
        return x, w, *draw(options), groups

    return arguments


def pooling(shapes):
    return st.tuples(images(shapes, 1, 2), st.integers(2, 3), ONE_OR_TWO, st.integers(0, 1))


def standardized(x, axes, weight, bias):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(
        x.var(axes, keepdims=True) + 0.1
    ) * weight + bias


def rows_of_three(shapes):
    return tensors(shapes.map(lambda s: (*s[:2], 3)))


def attention(query, key, value, mask, dropout_p, is_causal):
    scores = query @ key.mT / math.sqrt(3) + (0 if mask is None else mask)
    powers = np.exp(scores) * (np.tri(2, 3) if is_causal else 1)
    return powers / powers.sum(-1, keepdims=True) @ value


record("conv1d", convolved, convolution(1))
record("conv2d", convolved, convolution(2))
record("max_pool2d", lambda x, k, s, p: windows(x, (k, k), s, p, 1, -np.inf).max((-2, -1)), pooling)
record("avg_pool2d", lambda x, k, s, p: windows(x, (k, k), s, p, 1).mean((-2, -1)), pooling)
record(
    "layer_norm",
    lambda x, w, b: standardized(x, -1, w, b),
    lambda shapes: st.tuples(rows_of_three(shapes), tensors((3,)), tensors((3,))),
    lambda x, w, b: F.layer_norm(x, 3, w, b, 0.1),
)
record(
    "batch_norm",
    lambda x, w, b: standardized(x, (0, 2), w[:, None], b[:, None]),
    lambda _: st.tuples(tensors((2, 3, 2)), tensors((3,)), tensors((3,))),
    lambda x, w, b: F.batch_norm(x, None, None, w, b, True, eps=0.1),
)
record(
    "scaled_dot_product_attention",
    attention,
    lambda shapes: st.tuples(
        tensors(shapes.map(lambda s: (*s[:1], 2, 3))),
        *(tensors((3, 3)), tensors((3, 2)), st.none() | tensors((2, 3))),
        *(st.just(0.0), st.booleans()),
    ),
)


def transposed(x, w, bias, stride):
    y = np.zeros((len(x), w.shape[1], *((np.array(x.shape[2:]) - 1) * stride + w.shape[2:])))
    for tap in np.ndindex(*w.shape[2:]):
        places = [slice(k, k + (n - 1) * stride + 1, stride) for k, n in zip(tap, x.shape[2:])]
        y[(..., *places)] += np.einsum("nc...,co->no...", x, w[(..., *tap)])
    return y + bias.reshape(-1, *[1] * (x.ndim - 2))


record(
    "conv_transpose2d",
    transposed,
    lambda shapes: st.tuples(
        images(shapes, 1, 2), tensors((1, 2, 2, 1)), tensors((2,)), ONE_OR_TWO
    ),
)
record("hardtanh", lambda x: np.clip(x, -1, 1))

# These are made of ops that have records above, so one example of each is enough.


def example(name, reference, *arguments, function=None, **options):
    """Record one call. A tuple is the shape of a tensor of floats, which has values up to ±4."""

    def drawn(_):
        random = np.random.default_rng(0)
        return [
            Tensor(random.uniform(-4, 4, x), requires_grad=True) if type(x) is tuple else x
            for x in arguments
        ]

    function = functools.partial(function or getattr(F, name), **options)
    record(name, reference, lambda _: st.none().map(drawn), function)


def seeded(function):
    def call(x):
        pg.manual_seed(1)
        return function(x)

    return call


def gumbel(x):
    noise = -np.log(-np.log(pg.rand(x.shape, dtype=x.dtype).numpy()))
    return np.exp(log_softmax(x + noise))


def adaptive(reduce, axes):
    """Pool each of the last axes, of length 3, to length 2."""

    def pooled(x, _):
        for axis in range(-axes, 0):
            x = np.stack([reduce(x.take(span, axis), axis) for span in ([0, 1], [1, 2])], axis)
        return x

    return pooled


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def cosine(a, b):
    return (unit(a) * unit(b)).sum(1)


def distance(a, b):
    return np.linalg.norm(a - b + 1e-6, axis=-1)


def limited(row, *limits):
    return lambda *xs: row(*xs, *map(xs[0]._operand, limits))


def elu(x, alpha):
    return np.where(x > 0, x, alpha * np.expm1(x))


ROWS, LONG, SIGNS = (2, 3), (12,), [1, -1]
# fmt: off
for name, reference in {
    "selu": lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "logsigmoid": lambda x: np.log(sigmoid(x)),
    "softsign": lambda x: x / (1 + abs(x)),
    "tanhshrink": lambda x: x - np.tanh(x),
    "relu6": lambda x: np.clip(x, 0, 6),
    "hardsigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hardswish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "hardshrink": lambda x: x * (abs(x) > 0.5),
    "softshrink": lambda x: np.sign(x) * np.maximum(abs(x) - 0.5, 0),
    "glu": lambda x: x[:6] * sigmoid(x[6:]),
    "softmin": lambda x: np.exp(log_softmax(-x)),
}.items():
    example(name, reference, LONG)
example("celu", lambda x, alpha: alpha * elu(x / alpha, 1), LONG, 2.0)
example("threshold", lambda x, limit, value: np.where(x > limit, x, value), LONG, 1.0, 5.0)
example("prelu", lambda x, w: np.where(x > 0, x, w * x), ROWS, (3,))
example("gumbel_softmax", seeded(gumbel), ROWS, function=seeded(F.gumbel_softmax))
example("within_gradient", lambda g, x: g * (abs(x) < 2), ROWS, ROWS,
        function=limited(more_activations.within_gradient, 2))
for name, reference, *more in [
    ("relu6_gradient", lambda g, x: g * (x > 0)),
    ("hardsigmoid_gradient", lambda g, x: g * (abs(x) < 3) / 6),
    ("hardswish_gradient", lambda g, x: g * np.where(abs(x) < 3, x / 3 + 0.5, x > 0)),
    ("glu_gradient", lambda g, x, y: g * x * sigmoid(y) * sigmoid(-y), LONG),
]:
    example(name, reference, LONG, LONG, *more, function=getattr(more_activations, name))
example("threshold_gradient", lambda g, x: g * (x > 1), ROWS, ROWS,
        function=limited(more_activations.threshold_gradient, 1))
example("hardshrink_gradient", lambda g, x: g * (abs(x) > 2), ROWS, ROWS,
        function=limited(more_activations.hardshrink_gradient, 2))

for axes in (1, 2, 3):
    ones = (1,) * (axes - 1)
    example(f"dropout{axes}d", lambda x: x * kept(np.ones_like(x[..., :1])), (2, 3, *ones, 2),
            function=seeded(functools.partial(getattr(F, f"dropout{axes}d"), p=0.25)))
    example(f"adaptive_avg_pool{axes}d", adaptive(np.mean, axes), (1, *[3] * axes), 2)
    example(f"adaptive_max_pool{axes}d", adaptive(np.max, axes), (1, *[3] * axes), 2)
example("avg_pool1d", adaptive(np.mean, 1), ROWS, 2, stride=1)
example("max_pool1d", adaptive(np.max, 1), ROWS, 2, stride=1)
example("conv_transpose1d", transposed, (2, 2, 3), (2, 1, 2), (1,), 3)
example("interpolate", lambda x: x @ [[1, 0.75, 0.25, 0], [0, 0.25, 0.75, 1]], (1, 2, 2),
        scale_factor=2, mode="linear")
example("interpolate nearest", lambda x: x.repeat(2, 2).repeat(3, 3), (1, 2, 2, 2),
        function=F.interpolate, size=(4, 6))
example("pixel_shuffle", lambda x, _: x.reshape(1, 2, 2), (4, 1, 1), 2)
example("pixel_unshuffle", lambda x, _: x.reshape(4, 1, 1), (1, 2, 2), 2)
example("pad by sides", lambda x: np.pad(x, [(0, 0), (2, 1)], "reflect"), ROWS,
        function=F.pad, pad=(2, 1), mode="reflect")
example("bilinear", lambda a, b, w, c: np.einsum("ni,oij,nj->no", a, w, b) + c,
        ROWS, (2, 2), (2, 3, 2), (2,))
example("embedding_bag", lambda i, w: np.stack([w[i[:3]].mean(0), w[0] * 0, w[i[3]]]),
        [2, 0, 2, 1], (3, 2), offsets=[0, 3, 3])
example("rms_norm", lambda x, _, w: x / np.sqrt((x**2).mean(1, keepdims=True) + 0.1) * w,
        ROWS, 3, (3,), eps=0.1)
example("group_norm", lambda x, _, w, b: standardized(x, (1, 2), w[:, None], b[:, None]),
        (2, 2, 2), 1, (2,), (2,), eps=0.1)
example("instance_norm", lambda x: standardized(x, 2, 1, 0), (2, 2, 3), eps=0.1)

example("normalize", unit, ROWS)
example("cosine_similarity", cosine, ROWS, ROWS)
example("pairwise_distance", distance, ROWS, ROWS)
for name, reference, *arguments in [
    ("smooth_l1_loss", lambda x, y: np.where(abs(x - y) < 1, (x - y) ** 2 / 2, abs(x - y) - 0.5),
     ROWS, ROWS),
    ("kl_div", lambda x, y: y * (np.log(y) - x), (2,), [0.25, 0.75]),
    ("soft_margin_loss", lambda x, y: np.logaddexp(0, -x * y), (2,), SIGNS),
    ("poisson_nll_loss", lambda x, y: np.exp(x) - x * y, ROWS, ROWS),
    ("gaussian_nll_loss", lambda x, y, v: (np.log(v) + (x - y) ** 2 / v) / 2, ROWS, ROWS, 2.0),
    ("margin_ranking_loss", lambda a, b, y: np.maximum((b - a) * y, 0), (2,), (2,), SIGNS),
    ("hinge_embedding_loss", lambda x, _: np.array([x[0], max(1 - x[1], 0)]), (2,), SIGNS),
    ("cosine_embedding_loss", lambda a, b, y: np.maximum([1, 0] - cosine(a, b) * y, 0),
     ROWS, ROWS, SIGNS),
    ("triplet_margin_loss", lambda a, p, n: np.maximum(distance(a, p) - distance(a, n) + 1, 0),
     ROWS, ROWS, ROWS),
]:
    example(name, reference, *arguments, reduction="none")
# fmt: on
