"""The records of the ops that have PyTorch's names, or that are written with other ops."""

import math

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import pygrad as pg
from pygrad import Tensor
from pygrad.testing import tensors
from tests.records.drawing import (
    ANY,
    POSITIVE,
    axes,
    axis,
    axis_or_none,
    flag,
    one,
    pick,
    record,
    several,
    small,
    with_options,
)


def shaped(*shapes, then=()):
    """Tensors of these shapes, where None is the first length that is drawn."""

    def arguments(drawn):
        return drawn.flatmap(
            lambda s: st.tuples(
                *(
                    tensors(tuple((*s, 2)[0] if n is None else n for n in shape))
                    for shape in shapes
                ),
                *then,
            )
        )

    return arguments


# Arithmetic.

record("rsqrt", lambda x: x**-0.5, one(*POSITIVE))
record("addcmul", lambda x, y, z: x + y * z, several(ANY, ANY, ANY))
record("addcdiv", lambda x, y, z: x + y / z, several(ANY, ANY, POSITIVE))
record("clamp_min", np.maximum, several(ANY, ANY))
record("clamp_max", np.minimum, several(ANY, ANY))
record("eq", np.equal, several(ANY, ANY))
record("isclose", arguments=several(ANY, ANY))
record("logical_not", arguments=several(ANY, bools=1))
for name in ["and", "or", "xor"]:
    record(f"logical_{name}", arguments=several(ANY, ANY, bools=2))
record("add with alpha", lambda x, y: x + 3 * y, several(ANY, ANY), lambda x, y: x.add(y, alpha=3))
record(
    "divide towards 0",
    lambda x, y: np.trunc(x / y),
    several(ANY, POSITIVE),
    lambda x, y: pg.div(x, y, rounding_mode="trunc"),
)
record(
    "ops in place",
    lambda x, y: np.exp(np.maximum(x + 2 * x * y.sum(), -0.5) ** 2 / 9),
    lambda shapes: st.tuples(tensors(shapes), tensors(())),
    lambda x, y: (z := x * 1).addcmul_(z, y, value=2).clamp_(min=-0.5).mul_(z).div_(9).exp_(),
)

# Shapes.


def order(shape):
    return st.permutations(range(len(shape)))


def inside(shape):
    return st.integers(0, shape[0])


record("permute", np.transpose, with_options(order))
record("moveaxis", arguments=with_options(axis, axis, rank=1))
record("t", np.transpose, shaped((None, 3)))
record(
    "unflatten",
    lambda x, *_: x.reshape(-1, 2, 2),
    shaped((None, 4), then=[st.just(1), st.just((2, 2))]),
)
record("narrow", lambda x, _, a, n: x[a : a + n], with_options(pick(0), pick(0), inside, rank=1))
record(
    "select",
    lambda x, _, i: x[:, i],
    shaped((None, 3), then=[st.just(1), small(()).filter(lambda i: i < 3)]),
)
record(
    "expand",
    lambda x: np.broadcast_to(x, (2, *x.shape)),
    function=lambda x: x.expand(2, *[-1] * x.ndim),
)
record("contiguous", np.transpose, function=lambda x: x.T.contiguous())
record("chunk", lambda x, *_: np.split(x, [2], 1), shaped((None, 3), then=[st.just(2), st.just(1)]))
record("unbind", lambda x, _: list(x.T), shaped((None, 3), then=[st.just(1)]))
record("tile", arguments=with_options(lambda _: st.lists(st.integers(0, 2), max_size=3).map(tuple)))
record("repeat_interleave", np.repeat, with_options(pick(0, 1, 2), axis_or_none))
record(
    "repeat",
    np.repeat,
    shaped((None, 2), then=[st.just([2, 1]), st.just(1)]),
    lambda x, n, a: x.repeat(n, axis=a),
)
record(
    "unfold",
    lambda x, step: np.lib.stride_tricks.sliding_window_view(x, 2, 0)[::step],
    shaped((4, None), then=[st.integers(1, 3)]),
    lambda x, step: x.unfold(0, 2, step),
)
record("diagonal", arguments=with_options(small, pick(0), pick(1, -1), rank=2))
record("diag_embed", lambda x: x[..., None] * np.eye(x.shape[-1]), with_options(rank=1))
record("broadcast_tensors", np.broadcast_arrays, several(ANY, ANY))
record(
    "meshgrid",
    lambda x, y, how: np.meshgrid(x, y, indexing=how),
    shaped((None,), (2,), then=[pick("ij", "xy")(())]),
    lambda x, y, how: pg.meshgrid(x, y, indexing=how),
)

# Order.

for name in ["amax", "amin"]:
    record(name, arguments=with_options(axes))
record(
    "max with indices",
    lambda x, a, keep: (x.max(a, keepdims=keep), x.argmax(a, keepdims=keep)),
    with_options(axis, flag, rank=1),
    pg.max,
)
record(
    "sort with indices",
    lambda x, a: (-np.sort(-x, a), np.argsort(-x, a)),
    with_options(axis, rank=1),
    lambda x, a: x.sort(a, True),
)
record(
    "topk",
    lambda x, k, _, big: (np.take_along_axis(x, i := np.argsort(-x if big else x, 0)[:k], 0), i),
    with_options(inside, pick(0), flag, rank=1),
)
record("median", lambda x: np.median(x, 1), shaped((None, 4)), lambda x: x.median(axis=1))
record(
    "median with indices",
    lambda x: (np.sort(x)[:, 1], np.argsort(x)[:, 1]),
    shaped((None, 4)),
    lambda x: x.median(dim=1),
)
METHODS = pick("linear", "lower", "higher", "midpoint", "nearest")(())
record(
    "quantile",
    lambda x, q, how: np.quantile(x, q, 1, method=how),
    shaped((None, 4), then=[pick(0.5, (0, 0.3, 1))(()), METHODS]),
    lambda x, q, how: x.quantile(q, 1, method=how),
)
record("cumprod", arguments=with_options(axis_or_none))
record(
    "searchsorted",
    lambda a, x, side: np.sort(a).searchsorted(x, side),
    lambda shapes: st.tuples(tensors((4,)), tensors(shapes), pick("left", "right")(())),
    lambda a, x, side: a.sort(axis=0).searchsorted(x, side),
)

# Reading and writing by index.


def indexed(index_shape, source_shape=None, unique=False):
    """(x, 1, index, source) for x of shape (n, 3). None in a shape is n."""

    @st.composite
    def arguments(draw, shapes):
        rows = (*draw(shapes), 2)[0]

        def filled(shape):
            return tuple(rows if n is None else n for n in shape)

        index = draw(
            hnp.arrays(int, filled(index_shape), elements=st.integers(0, 2), unique=unique)
        )
        source = [] if source_shape is None else [draw(tensors(filled(source_shape)))]
        return draw(tensors((rows, 3))), 1, Tensor(index), *source

    return arguments


def written(write, by_element):
    def reference(x, _, index, source):
        out = x.copy()
        write(out, (np.arange(len(x))[:, None] if by_element else slice(None), index), source)
        return out

    return reference


def assign(x, key, value):
    x[key] = value


record("gather", lambda x, a, i: np.take_along_axis(x, i, a), indexed((None, 4)))
record("scatter", written(assign, True), indexed((None, 2), (None, 2)))
record("scatter_add", written(np.add.at, True), indexed((None, 4), (None, 4)))
record("index_select", lambda x, a, i: x.take(i, a), indexed((4,)))
record("take", lambda x, a, i: x.take(i, a), indexed((2, 2)), lambda x, a, i: x.take(i, a))
record(
    "take_along_dim",
    lambda x, a, i: np.take_along_axis(x, i, a),
    indexed((None, 2)),
    lambda x, a, i: x.take_along_dim(i, a),
)
record("index_add", written(np.add.at, False), indexed((4,), (None, 4)))
record("index_copy", written(assign, False), indexed((2,), (None, 2), unique=True))
record("index_fill", written(assign, False), indexed((2,), ()))
record(
    "masked_fill",
    lambda mask, x: np.where(mask, 0.5, x),
    several(ANY, ANY, bools=1),
    lambda mask, x: x.masked_fill(mask, 0.5),
)

# Products.

record("mm", np.matmul, shaped((None, 3), (3, 2)))
record("mv", np.matmul, shaped((None, 3), (3,)))
record("bmm", np.matmul, shaped((None, 1, 3), (None, 3, 2)))
record("addmm", lambda x, a, b: x + a @ b, shaped((2,), (None, 3), (3, 2)))
record("dot", arguments=lambda s: shaped((None, 2), (3, 2, 2))(s) | shaped((None,), (None,))(s))
record("inner", arguments=shaped((None, 2), (3, 2)))
record("tensordot", arguments=shaped((2, None, 3), (3, 2), then=[st.just(((0, 2), (1, 0)))]))
record("kron", arguments=shaped((None, 2), (2,)))
record("cross", arguments=shaped((None, 3), (3,)), function=np.cross)
record(
    "cdist",
    lambda a, b, p: np.linalg.norm(a[:, None] - b, p, -1),
    shaped((None, 2), (3, 2), then=[pick(1, 2, 3, math.inf)(())]),
)

# NumPy's functions that load on first use.

for name in ["hstack", "vstack", "column_stack"]:
    record(
        name,
        lambda *xs, name=name: getattr(np, name)(xs),
        shaped((None,), (None,)),
        lambda *xs, name=name: getattr(pg, name)(xs),
    )
record("atleast_1d")
record("atleast_2d")
record("append", arguments=lambda shapes: st.tuples(tensors(shapes), tensors((2,))))
record("diff", arguments=with_options(pick(0, 1, 2), axis, rank=1))
record(
    "average",
    arguments=lambda s: shaped((None, 3), then=[st.just(1), tensors((3,), *POSITIVE)])(s),
)
record("cov", arguments=lambda _: st.tuples(tensors((2, 3)), st.none() | tensors((3,))))
record("polyval", arguments=lambda shapes: st.tuples(tensors((3,)), tensors(shapes)))
record(
    "interp",
    lambda x, xp, fp: np.interp(x, xp + np.arange(-1, 2), fp),
    lambda shapes: st.tuples(tensors(shapes), tensors((3,), -0.3, 0.3), tensors((3,))),
    lambda x, xp, fp: pg.interp(x, xp + np.arange(-1, 2), fp),
)
record(
    "convolve",
    arguments=lambda _: st.tuples(
        tensors((3,)), tensors(pick((2,), (4,))(())), pick("full", "same", "valid")(())
    ),
)
record("trapezoid", arguments=shaped((None, 3), (3,)))
