"""The table of records, and the strategies and references that they share."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import pygrad as pg
from pygrad.nn import functional as F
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


def index_in(length):
    return st.integers(-length, max(length - 1, 0))
