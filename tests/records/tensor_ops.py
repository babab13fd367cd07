"""The records of the ops on tensors."""

import math
import operator

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import pygrad as pg
from pygrad import Tensor
from pygrad.nn import functional as F
from pygrad.ops import activations, elementwise, losses, reductions, table
from pygrad.testing import tensors
from tests.records.drawing import (
    ANY,
    POSITIVE,
    axes,
    axis,
    axis_or_none,
    cdf,
    erf,
    flag,
    index_in,
    log_softmax,
    one,
    pick,
    record,
    several,
    sigmoid,
    small,
    with_options,
)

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


record("clone", np.copy, function=Tensor.clone)
record("astype", np.copy, function=lambda x: x.astype("float64"))
record("reshape", arguments=with_options(same_size))
record("flatten", np.ravel)
record("ravel", np.ravel)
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
record("split", None, with_options(cuts, rank=1), lambda x, at: pg.split(x, at, axis=0))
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
record("sort", None, with_options(axis_or_none), lambda x, axis: pg.sort(x, axis=axis))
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

# Matrices.


@st.composite
def factors(draw, shapes):
    shape = draw(shapes) or (2,)
    cols = draw(st.integers(1, 3))
    batch = [n if draw(st.booleans()) else 1 for n in shape[:-2]]
    right = draw(st.sampled_from([[], [cols]]))
    left = draw(st.sampled_from([[], batch, [2, *batch]])) if right else []
    return draw(tensors(shape)), draw(tensors([*left, shape[-1], *right]))


def matrix(shapes):
    return st.tuples(tensors(shapes.map(lambda s: (*s, 2, 3)[:2])), small(()))


record("matmul", arguments=factors)
record("outer", arguments=lambda shapes: st.tuples(tensors(shapes), tensors((2,))))
record("diag", arguments=lambda shapes: matrix(shapes) | st.tuples(tensors((2,)), small(())))
record("trace", arguments=matrix)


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


record("einsum", arguments=summation)
