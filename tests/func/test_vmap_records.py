"""`vmap` equals a loop for every op record: nested, inside and outside gradients, and replayed."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import pygrad as pg
from pygrad import Tensor
from pygrad.autograd.batch import NeedsValues
from pygrad.testing import assert_close
from tests.records import RECORDS

SHAPES = array_shapes(min_dims=0, max_dims=3, max_side=3)


def looped(function, in_axes):
    def loop(*args):
        count = next(x.shape[axis] for x, axis in zip(args, in_axes) if axis is not None)
        rows = [
            function(*[x if axis is None else take(x, i, axis) for x, axis in zip(args, in_axes)])
            for i in range(count)
        ]
        return [pg.stack(column) for column in zip(*rows)]

    return loop


def take(x, i, axis):
    return x[i] if axis == 0 else x[..., i]


def examples(x, count, axis):
    """Floats shrink a little. Indices and masks are rotated, so that they stay valid."""
    if axis is None:
        return x
    values, is_float = x.numpy(), x.dtype.kind == "f"
    rows = [values * (1 - i / 64) if x.requires_grad else values for i in range(count)]
    if not is_float:
        rows = [np.roll(values, i, 0) if x.ndim else values for i in range(count)]
    return Tensor(np.stack(rows, axis), x.requires_grad)


def gradients(results, tensors, create_graph=False):
    ends = [y.sin().sum() for y in results if y.requires_grad]
    leaves = [x for x in tensors if x.requires_grad]
    found = pg.autograd.grad(ends, leaves, create_graph=create_graph, allow_unused=True)
    return [pg.zeros_like(x) if g is None else g for x, g in zip(leaves, found)]


def assert_all_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert_close(ours, theirs, *[1e-4 if ours.dtype == "float32" else 1e-8] * 2)


@pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
@settings(max_examples=max(3, settings.default.max_examples // 10))
@given(data=st.data())
def test_vmap_equals_a_loop(record, data):
    arguments = data.draw(record.arguments(SHAPES))
    tensors = [x for x in arguments if isinstance(x, Tensor)]
    axes = st.tuples(*[st.sampled_from([0, None, -1])] * len(tensors))
    inner, outer = (data.draw(axes.filter(lambda x: set(x) != {None})) for _ in range(2))
    count, backend = data.draw(st.sampled_from([(3, "native"), (2, "numpy"), (1, "native")]))

    def op(*tensors):
        given = iter(tensors)
        result = record.function(*[next(given) if isinstance(x, Tensor) else x for x in arguments])
        return list(result) if isinstance(result, list | tuple) else [result]

    def with_gradients(function, create_graph=True):
        def call(*tensors):
            results = function(*tensors)
            return [*results, *gradients(results, tensors, create_graph)]

        return call

    batch = [examples(x, count, axis) for x, axis in zip(tensors, inner)]
    nested = [examples(x, 2, axis) for x, axis in zip(batch, outer)]

    def results(vmap):
        yield from with_gradients(with_gradients(vmap(op, inner)), False)(*batch)
        yield from vmap(with_gradients(op, False), inner)(*batch)
        yield from with_gradients(vmap(vmap(op, inner), outer), False)(*nested)

    with pg.use_backend(backend):
        try:
            found = list(results(pg.vmap))
        except NeedsValues:  # a mask decides a shape, which jit refuses too
            assert any(x.dtype == bool for x in tensors)
            return
        assert_all_close(found, list(results(looped)))
        if backend == "native":
            step = with_gradients(pg.vmap(op, inner), False)
            jitted = pg.jit(lambda *tensors: [y.detach() for y in step(*tensors)])
            for scale in (1, 0.99, 0.98, 0.9):
                given = [Tensor(x.numpy() * scale, True) if x.requires_grad else x for x in batch]
                found = jitted(*given)
            assert "was replayed" in jitted.explain()
            for ours, eager in zip(found, step(*given), strict=True):
                np.testing.assert_array_equal(ours.numpy(), eager.numpy())
