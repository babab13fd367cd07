"""The top k along an axis, and adding in place by index, against plain Python and NumPy."""

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor
from pygrad.kernels.dispatch import download, to_array
from pygrad.kernels.indexing import ALONG, ARRAY, add_into
from pygrad.kernels.ordering import top_indices

RANDOM = np.random.default_rng(0)


def both_backends(compute):
    with pg.use_backend("numpy"):
        reference = compute()
    return compute(), reference


def hard_rows(length, dtype):
    """Random, sorted both ways, all equal, full of ties, and with the best at a fixed spacing."""
    noise, ramp = RANDOM.normal(size=length), np.arange(length)
    special = RANDOM.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, 1], length)
    spaced = [noise + 100 * (ramp % period < 2) for period in (16, 32)]
    rows = [noise, ramp, -ramp, 0 * ramp, noise.round(), special, ramp * np.nan, *spaced]
    return np.array(rows, dtype)


@pytest.mark.parametrize("largest", [True, False])
def test_top_floats(isa, dtype, largest):
    for length in (1, 3, 16, 37, 130, 700):
        x = to_array(hard_rows(length, dtype))
        for k in {min(k, length) for k in (0, 1, 2, 8, 15, 40, 300, length)}:
            ours, theirs = both_backends(lambda x=x, k=k: download(top_indices(x, k, 1, largest)))
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i4", "u4", "i8", "u8", "f4"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_top_of_any_dtype_along_any_axis(backend, dtype, axis):
    values = RANDOM.choice([-(2**63), -2, -1, 0, 1, 2**62, 2**62 + 1, 2**63 - 1], (3, 70, 4))
    values = values.astype(dtype)
    for sign in (1, -1):

        def best(line, sign=sign):
            return sorted(range(len(line)), key=lambda i: sign * line[i].item())[:3]

        found = top_indices(to_array(values), 3, axis, sign < 0)
        np.testing.assert_array_equal(download(found), np.apply_along_axis(best, axis, values))


@pytest.mark.parametrize("k", [-1, 4])
def test_k_must_fit_the_axis(k):
    with pytest.raises(ValueError, match="from 0 to 3"):
        top_indices(to_array([1, 2, 3]), k, 0, True)


#: A template, and the shapes of the table, the index and the values.
ADDITIONS = {
    "rows": ((ARRAY,), (5, 130), (1500,), (1500, 130)),
    "a few rows of many": ((ARRAY,), (200_000, 2), (1100,), (1100, 2)),
    "a few blocks of many": ((ARRAY,), (150_000, 2, 2), (1100,), (1100, 2, 2)),
    "a few elements of many": ((ARRAY,), (200_000,), (1100,), (1100,)),
    "columns": ((slice(None), ARRAY), (12, 5), (1500,), (12, 1500)),
    "along rows": ((ALONG, ARRAY), (12, 5), (12, 1500), (12, 1500)),
    "along columns": ((ARRAY, ALONG), (5, 130), (1100, 130), (1100, 130)),
    "a middle axis": ((slice(1, None), ARRAY), (4, 5, 3), (7,), (3, 7, 3)),
}


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "u8", "i1", "?"])
@pytest.mark.parametrize("name", ADDITIONS)
def test_adding_by_index(backend, threads, name, dtype):
    template, shape, index_shape, values_shape = ADDITIONS[name]
    index = RANDOM.integers(-2, 2, index_shape)
    start, values = ((RANDOM.random(x) * 4).astype(dtype) for x in (shape, values_shape))
    key = tuple(index if x is ARRAY else x for x in template)
    if ALONG in template:
        places = np.indices(index_shape)
        key = tuple(index if x is ARRAY else own for x, own in zip(template, places))
    expected = start.astype(float if start.dtype.kind == "f" else dtype)
    np.add.at(expected, key, values.astype(expected.dtype))

    results = []
    for count, table in ((1, Tensor(start)), (3, Tensor(start)), (2, Tensor(start.T.copy()).T)):
        threads(count)
        add_into(table._array, to_array(values), template, [to_array(index)])
        results.append(table.numpy())
        np.testing.assert_allclose(results[-1], expected, 2e-6)
    np.testing.assert_array_equal(results[0], results[1])


@pytest.mark.parametrize("count", [2, 2000])
@pytest.mark.parametrize("bad", [3, -4])
def test_a_bad_index_adds_nothing(backend, count, bad):
    table = pg.zeros(3, 2)
    with pytest.raises(IndexError):
        add_into(table._array, to_array(1.0), (ARRAY,), [to_array([0] * count + [bad])])
    assert not table.any()


@pytest.mark.parametrize("spread", [1e-12, 1e-4, 1])
def test_sorting_keys_that_differ_only_in_their_low_half(native, spread):
    values = RANDOM.choice([-1, 1], 400) + spread * RANDOM.random(400).round(2)
    assert pg.argsort(values).tolist() == values.argsort(kind="stable").tolist()


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("repeated", [(0,), (2,), (1, 2), (0, 1, 2)])
@pytest.mark.parametrize("shape", [(4, 1, 40), (4, 3, 40), (1, 3, 40)])
def test_an_expanded_index_acts_as_its_copy_does(backend, axis, repeated, shape):
    small = [1 if i in repeated else 4 if i == 0 else n for i, n in enumerate(shape)]
    index = Tensor(RANDOM.integers(-shape[axis], shape[axis], small)).broadcast_to((4, *shape[1:]))
    x, results = Tensor(RANDOM.normal(size=shape), requires_grad=True), []
    for form in (index, index.clone()):
        out = x.take_along_axis(form, axis)
        results.append((out, *pg.autograd.grad(out.square().sum(), [x])))
    for ours, theirs in zip(*results):
        np.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), strict=True)


@pytest.mark.parametrize("bad", [5, -6, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("axis", [0, 1])
def test_taking_refuses_a_bad_index_in_any_threads_share(backend, threads, axis, bad):
    threads(2)
    index = np.zeros((4000, 5), int)
    index[-1, -1] = bad
    with pytest.raises(IndexError):
        pg.ones(5, 5).take_along_axis(index.T if axis else index, axis)
