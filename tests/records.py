"""One record for each op: how to call it, what NumPy says, and how to draw its inputs.

A record's strategy takes `shapes`, a strategy for the shape of a main input, so that the same
record also runs on empty inputs. It gives the op's arguments.
"""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import pygrad as pg
from pygrad import Tensor
from pygrad.kernels.recurrence import CELLS
from pygrad.nn import functional as F
from pygrad.ops import activations, elementwise, layer_ops, linalg, losses, reductions, table
from pygrad.testing import tensors


class Record(NamedTuple):
    function: Callable
    reference: Callable
    arguments: Callable


RECORDS = {}


def record(name, reference=None, arguments=None, function=None):
    function = function or getattr(pg, name, None) or getattr(F, name)
    RECORDS[name] = Record(function, reference or getattr(np, name), arguments or one())


def one(low=-2, high=2):
    return lambda shapes: st.tuples(tensors(shapes, low, high))


def several(*ranges, bools=0):
    """Broadcastable operands, of which the first `bools` are masks."""

    @st.composite
    def arguments(draw, shapes):
        shape = draw(shapes)
        operands = []
        for low, high in ranges:
            own = [
                n if draw(st.booleans()) else 1 for n in shape[draw(st.integers(0, len(shape))) :]
            ]
            operands.append(draw(tensors(own if operands else shape, low, high)))
        operands[:bools] = [x > 0 for x in operands[:bools]]
        return draw(st.permutations(operands)) if len(set(ranges)) == 1 and not bools else operands

    return arguments


def with_options(*options, rank=0, low=-2, high=2):
    """One tensor of at least some rank, then a draw from option(shape) for each option."""

    @st.composite
    def arguments(draw, shapes):
        shape = draw(shapes)
        shape += (2,) * (rank - len(shape))
        return draw(tensors(shape, low, high)), *(draw(option(shape)) for option in options)

    return arguments


def axis(shape):
    return st.integers(-len(shape), len(shape) - 1)


def axis_or_none(shape):
    return st.none() | axis(shape) if shape else st.none()


def axes(shape):
    return axis_or_none(shape) | hnp.valid_tuple_axes(len(shape))


def flag(shape):
    return st.booleans()


def small(shape):
    return st.integers(-3, 3)


def pick(*values):
    return lambda shape: st.sampled_from(values)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def cdf(x):
    return (1 + erf(x / math.sqrt(2))) / 2


def log_softmax(x, axis=-1):
    return x - np.logaddexp.reduce(x, axis, keepdims=True)


erf = np.vectorize(math.erf, otypes=[float])
ANY, POSITIVE, UNIT = (-2, 2), (0.3, 2), (0.05, 0.95)

# Elementwise.

for name in [
    "exp",
    "expm1",
    "square",
    "abs",
    "sign",
    "sin",
    "cos",
    "sinh",
    "cosh",
    "arctan",
    "tanh",
    "floor",
    "isnan",
    "isfinite",
]:
    record(name)
for name in ["log", "log1p", "sqrt"]:
    record(name, arguments=one(*POSITIVE))
record("tan", arguments=one(-1, 1))
record("erf", erf)
record("negative", function=operator.neg)
record("reciprocal", arguments=one(*POSITIVE), function=lambda x: x**-1)
record("relu", lambda x: np.maximum(x, 0))
record("sigmoid", sigmoid)
record("step", lambda x: (x > 0) * 1.0)
record("silu", lambda x: x * sigmoid(x))
record("gelu", lambda x: x * cdf(x))
record(
    "gelu tanh",
    lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    function=lambda x: F.gelu(x, "tanh"),
)
record("normal_cdf", cdf, function=activations.normal_cdf)
record(
    "softplus",
    lambda x, beta, limit: np.where(beta * x > limit, x, np.logaddexp(0, beta * x) / beta),
    with_options(pick(1, 2.5), pick(math.inf, 1)),
)
record("leaky_relu", lambda x, y: np.where(x > 0, x, x * y), several(ANY, ANY))
record("elu", lambda x, y: np.where(x > 0, x, np.expm1(x) * y), several(ANY, ANY))

for name, function in {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "equal": operator.eq,
    "not_equal": operator.ne, "less": operator.lt, "less_equal": operator.le,
    "greater": operator.gt, "greater_equal": operator.ge,
    "maximum": pg.maximum, "minimum": pg.minimum,
}.items():  # fmt: skip
    record(name, arguments=several(ANY, ANY), function=function)
for name, function in {
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
}.items():
    record(name, arguments=several(ANY, POSITIVE), function=function)
for name, function in {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.items():
    record(f"bitwise_{name}", arguments=several(ANY, ANY, bools=2), function=function)
record("invert", arguments=several(ANY, bools=1), function=operator.invert)
record("power", arguments=several(POSITIVE, ANY), function=operator.pow)
record(
    "power of a number",
    np.power,
    with_options(pick(-1, 0, 0.5, 1, 2, 3, 4, 5, -1.5), low=0.3),
    operator.pow,
)
record("reflected", lambda x: 2 - 3 / x + 2**x, one(*POSITIVE), lambda x: 2 - 3 / x + 2**x)
record("add_product", lambda x, y, z: x + y * z, several(ANY, ANY, ANY), elementwise.add_product)
record(
    "scaled_difference",
    lambda x, y, z: (x - y) * z,
    several(ANY, ANY, ANY),
    elementwise.scaled_difference,
)
record("lerp", lambda x, y, z: (1 - z) * x + z * y, several(ANY, ANY, ANY), elementwise.lerp)
record(
    "inverse_root",
    lambda x, y: (x + y) ** -0.5,
    several(POSITIVE, POSITIVE),
    elementwise.inverse_root,
)
record(
    "equal_or_nan", lambda x: (x > 0) * 1.0, function=lambda x: elementwise.equal_or_nan(x, abs(x))
)
record("where", arguments=several(ANY, ANY, ANY, bools=1))
record("clip", arguments=several(ANY, ANY, ANY))
record("clip one side", np.clip, with_options(pick(None, -0.5), pick(0.5)), pg.clip)
record("masked_product", np.multiply, several(ANY, ANY), table.masked_product)
record("cusp_product", np.multiply, several(ANY, ANY), table.cusp_product)
record("cusp_slope", lambda x, y, z: x * z + 0 * y, several(ANY, ANY, ANY), table._cusp_slope)
record(
    "norm_gradient",
    lambda x, y, z: x * y / z,
    several(ANY, ANY, POSITIVE),
    reductions.norm_gradient,
)
record("gradient_product", np.multiply, several(ANY, ANY), table.gradient_product)
record("a bool mask", np.multiply, several(ANY, ANY, bools=1), table.masked_product)
for name, reference in {
    "relu_gradient": lambda g, y: g * (y > 0),
    "tanh_gradient": lambda g, y: g * (1 - y * y),
    "sigmoid_gradient": lambda g, y: g * y * (1 - y),
    "leaky_relu_slope": lambda x, y: np.where(x > 0, 1, y),
    "elu_slope": lambda x, y: np.where(x > 0, 1, np.exp(x) * y),
    "squared_error": lambda x, y: (x - y) ** 2,
    "logistic_loss": lambda x, y: np.logaddexp(0, x) - x * y,
}.items():
    record(
        name,
        reference,
        several(ANY, ANY),
        getattr(activations, name, None) or getattr(losses, name),
    )
record(
    "tanh_curvature",
    lambda x, y, z: -2 * x * y * z,
    several(ANY, ANY, ANY),
    activations.tanh_curvature,
)
record("silu_slope", lambda x: sigmoid(x) * (1 + x * sigmoid(-x)), function=activations.silu_slope)
record(
    "gelu_slope",
    lambda x: cdf(x) + x * np.exp(-x * x / 2) / math.sqrt(math.tau),
    function=activations.gelu_slope,
)
for name, reference in {
    "log_loss": lambda p, y: -y * np.log(p) - (1 - y) * np.log(1 - p),
    "log_loss_slope": lambda p, y: (p - y) / (p * (1 - p)),
}.items():
    record(name, reference, several((0.2, 0.8), (0, 1)), getattr(losses, name))
record(
    "squared_error_gradient",
    lambda g, x, y: 2 * g * (x - y),
    several(ANY, ANY, ANY),
    losses.squared_error_gradient,
)
record(
    "huber",
    lambda x, y, z: np.where(abs(x - y) < z, (x - y) ** 2 / 2, z * (abs(x - y) - z / 2)),
    several(ANY, ANY, POSITIVE),
    losses.huber,
)

# Reductions.


def reduction(name, reference=None, axis=axes, **options):
    def calling(function):
        return lambda x, axis, keepdims: function(x, axis, keepdims=keepdims, **options)

    key = " ".join([name, *options])
    record(
        key,
        calling(reference or getattr(np, name)),
        with_options(axis, flag),
        calling(getattr(pg, name)),
    )


for name in ["sum", "mean", "prod", "max", "min", "var", "std", "any", "all"]:
    reduction(name)
reduction("var", ddof=0.5)
reduction("argmax", axis=axis_or_none)
reduction("argmin", axis=axis_or_none)
reduction("logsumexp", lambda x, axis, keepdims: np.log(np.sum(np.exp(x), axis, keepdims=keepdims)))
record(
    "norm",
    lambda x, p, axis: (
        np.abs(x).max(axis, initial=0) if p == math.inf else np.linalg.norm(x, p, axis)
    ),
    with_options(pick(None, 0, 1, 2, 3, math.inf, -math.inf), axis, rank=1),
)
record("norm of all", lambda x: np.sqrt(np.sum(x * x)), function=pg.norm)
record("cumsum", arguments=with_options(axis_or_none))
record("softmax", lambda x, axis: np.exp(log_softmax(x, axis)), with_options(axis, rank=1))
record("log_softmax", log_softmax, with_options(axis, rank=1))

# Shapes and order.


def same_size(shape):
    return st.permutations(shape).map(tuple) | st.just((math.prod(shape),)) | st.just((1, *shape))


def wider(shape):
    return st.just((2, *(3 if n == 1 else n for n in shape)))


def cuts(shape):
    return st.lists(st.integers(-1, 4), max_size=3) | st.sampled_from([1, shape[0] or 1])


def pad_widths(shape):
    pair = st.tuples(st.integers(0, 2), st.integers(0, 1))
    return st.integers(0, 1) | pair | st.tuples(*[pair] * len(shape))


@st.composite
def parts(draw, shapes, equal):
    shape = draw(shapes) or (2,)
    along = draw(axis(shape))
    others = [list(shape) for _ in range(draw(st.integers(0, 2)))]
    for other in others:
        other[along] = shape[along] if equal else draw(st.integers(0, 2))
    return along, *(draw(tensors(s)) for s in [shape, *others])


@st.composite
def along_axis(draw, shapes):
    x, along = draw(with_options(axis, rank=1)(shapes))
    shape = list(x.shape)
    shape[along] = draw(st.integers(1, 3)) if shape[along] else 0
    return x, Tensor(draw(hnp.arrays(int, tuple(shape), elements=index_in(x.shape[along])))), along


def index_in(length):
    return st.integers(-length, max(length - 1, 0))


record("clone", np.copy, function=Tensor.clone)
record("astype", np.copy, function=lambda x: x.astype("float64"))
record("reshape", arguments=with_options(same_size))
record("flatten", np.ravel)
record("transpose", arguments=with_options(lambda s: st.none() | st.permutations(range(len(s)))))
record("swapaxes", arguments=with_options(axis, axis, rank=1))
record("squeeze")
record("expand_dims", arguments=with_options(lambda shape: axis((1, *shape)) | st.just((0, -1))))
record("broadcast_to", arguments=with_options(wider))
record(
    "concatenate",
    lambda a, *xs: np.concatenate(xs, a),
    lambda s: parts(s, False),
    lambda a, *xs: pg.concatenate(xs, a),
)
record(
    "stack",
    lambda a, *xs: np.stack(xs, a),
    lambda s: parts(s, True),
    lambda a, *xs: pg.stack(xs, a),
)
record("split", arguments=with_options(cuts, rank=1))
record(
    "pad",
    arguments=with_options(
        pad_widths, pick("constant", "edge", "reflect", "symmetric", "wrap"), rank=1
    ),
)
record(
    "pad with a value",
    lambda x, v: np.pad(x, 1, constant_values=v),
    lambda s: st.tuples(tensors(s.filter(len)), tensors(())),
    lambda x, v: pg.pad(x, 1, constant_values=v),
)
record("flip", arguments=with_options(axes))
record("roll", arguments=with_options(small, axis_or_none))
record("tril", arguments=with_options(small, rank=2))
record("triu", arguments=with_options(small, rank=2))
record("sort", arguments=with_options(axis_or_none))
record("argsort", arguments=with_options(axis, rank=1))
record("take_along_axis", arguments=along_axis)

# Indexing and writing.


def basic_key(shape):
    return hnp.basic_indices(shape, allow_newaxis=True)


@st.composite
def array_key(draw, shape):
    if draw(st.booleans()):
        return draw(hnp.arrays(bool, shape[: draw(st.integers(1, len(shape)))]))
    length, chosen = draw(st.integers(1, 4)) if all(shape) else 0, draw(axis(shape)) % len(shape)
    key = []
    for i, n in enumerate(shape[: max(chosen + 1, draw(st.integers(0, 3)))]):
        array = hnp.arrays(int, length, elements=index_in(n))
        others = st.slices(n) | array | index_in(n) if n else st.slices(n)
        key.append(draw(array if i == chosen else others))
    return tuple(key)


def writes(key):
    @st.composite
    def arguments(draw, shapes):
        x, where = draw(with_options(key, rank=1)(shapes))
        shape = np.shape(x.numpy()[where])
        return x, where, draw(tensors(shape[draw(st.integers(0, len(shape))) :]))

    return arguments


def assigned(x, key, value):
    y = x * 1
    y[key] = value
    return y


def updated(x, key, value):
    y = x * 1
    earlier = y[::-1]
    y[key] *= value
    y += x
    return y, earlier


record("slice", operator.getitem, with_options(basic_key), operator.getitem)
record("index", operator.getitem, with_options(array_key, rank=1), operator.getitem)
record("assign to a slice", assigned, writes(basic_key), assigned)
record("assign to an index", assigned, writes(array_key), assigned)
record("update a slice", updated, writes(basic_key), updated)
record("update an index", updated, writes(array_key), updated)

# Matrices and layers.


@st.composite
def factors(draw, shapes):
    shape = draw(shapes) or (2,)
    cols = draw(st.integers(1, 3))
    batch = [n if draw(st.booleans()) else 1 for n in shape[:-2]]
    right = draw(st.sampled_from([[], [cols]]))
    left = draw(st.sampled_from([[], batch, [2, *batch]])) if right else []
    return draw(tensors(shape)), draw(tensors([*left, shape[-1], *right]))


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
    return np.tanh(projection + sums) if cell == "tanh" else np.maximum(projection + sums, 0)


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


def matrix(shapes):
    return st.tuples(tensors(shapes.map(lambda s: (*s, 2, 3)[:2])), small(()))


@st.composite
def lookup(draw, shapes):
    return Tensor(draw(hnp.arrays(int, shapes, elements=st.integers(0, 3)))), draw(tensors((4, 2)))


def dropped(x):
    pg.manual_seed(1)
    return F.dropout(x, 0.25)


def kept(x):
    pg.manual_seed(1)
    return x * (pg.rand(x.shape, dtype=x.dtype).numpy() >= 0.25) / 0.75


record("matmul", arguments=factors)
record("outer", arguments=lambda shapes: st.tuples(tensors(shapes), tensors((2,))))
record("diag", arguments=lambda shapes: matrix(shapes) | st.tuples(tensors((2,)), small(())))
record("trace", arguments=matrix)
record("linear", linear, layer, linalg.linear)
for cells in (("tanh", "relu"), ("lstm",), ("gru",)):
    record(f"recurrence {cells[0]}", recurred, sequence(*cells), layer_ops.recur)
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


@st.composite
def summation(draw, shapes):
    subscripts = draw(
        st.sampled_from(
            ["ij,jk", "ij,ij->i", "ii->i", "...j,kj->k...", "i,j", "ijk->kj", "iij,j,k->ki"]
        )
    )
    sizes = dict(zip("ijk.", (*draw(shapes), 2, 3, 2, 1)))
    terms = subscripts.replace("...", ".").partition("->")[0].split(",")
    return subscripts, *(draw(tensors(tuple(sizes[k] for k in term))) for term in terms)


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
record("einsum", arguments=summation)
