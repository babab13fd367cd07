"""One rule for NumPy's and PyTorch's spellings, and the ops that the records cannot hold."""

import copy
import gc
import json
import pickle

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor
from pygrad.ops import products
from pygrad.testing import assert_close
from tests.helpers import T

pytestmark = pytest.mark.usefixtures("backend")

A = np.array([[4.0, 0, 9, 1], [2, 7, 3, 7]])


def plain(value):
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, Tensor | np.ndarray) else value


def run(code):
    return eval(code, {"x": Tensor(A), "v": Tensor([1, 2]), "pg": pg, "np": np})


MEANINGS = {
    "x.sum(dim=1, keepdim=True)": [[14], [19]],
    "x.sum(1, True)": [[14], [19]],
    "x.sum(dim=())": 33,
    "x.sum(axis=())": A,
    "(x > 3).sum(0, np.float32).dtype": np.float32,
    "x.max(axis=1)": [9, 7],
    "x.max(1, keepdims=True)": [[9], [7]],
    "x.max((0, 1))": 9,
    "x.max(dim=1)": ([9, 7], [2, 1]),
    "x.min(1, keepdim=True).indices": [[1], [0]],
    "x.min(1, True).values": [[0], [2]],
    "np.max(x, 1)": [9, 7],
    "pg.max(x[0], x[1])": [4, 7, 9, 7],
    "x.sort(axis=1)[1]": [2, 3, 7, 7],
    "np.sort(x)[1]": [2, 3, 7, 7],
    "x[1].sort(descending=True)": ([7, 7, 3, 2], [1, 3, 2, 0]),
    "x.median(axis=1)": [2.5, 5],
    "np.median(x)": 3.5,
    "x.median()": 3,
    "x.median(dim=1)": ([1, 3], [3, 2]),
    "len(x.split(4, axis=1))": 4,
    "len(x.split(4, dim=1))": 1,
    "len(np.split(x, 4, 1))": 4,
    "x[0].split([3, 1], dim=0)": ([4, 0, 9], [1]),
    "x.var(0)": A.var(0),
    "x.var(0, keepdims=True)": A.var(0, keepdims=True),
    "x.var(dim=0)": A.var(0, ddof=1),
    "x.var(0, keepdim=True)": A.var(0, ddof=1, keepdims=True),
    "x.var(0, True)": A.var(0, ddof=1),
    "x.std(dim=0, unbiased=False)": A.std(0),
    "x.var(dim=0, correction=0)": A.var(0),
    "np.var(x, 0)": A.var(0),
    "x.transpose(0, 1)": A.T,
    "np.transpose(x, (0, 1))": A,
    "x.squeeze(0)": A,
    "x.norm(1)": 33,
    "v.repeat(2, 1)": [[1, 2], [1, 2]],
    "v.repeat(2, axis=0)": [1, 1, 2, 2],
    "np.repeat(v, 2)": [1, 1, 2, 2],
    "x.repeat(2)": A.repeat(2),
    "(x.size, x.size(), x.size(-1))": (8, (2, 4), 4),
    "pg.cat([pg.tensor([]), x], dim=1)": A,
    "pg.randint(1, (2,))": [0, 0],
    "x.to('cpu').to(pg.device('cpu'), pg.long).cpu().dtype": np.int64,
    "x.to(v).dtype": np.int64,
    "x.type(pg.FloatTensor).dtype": np.float32,
    "(pg.FloatTensor(2, 1), pg.LongTensor([2, 1]))": ([[0], [0]], [2, 1]),
    "(x.new_ones(2).dtype, x.new_full((1,), 3), v.new_tensor([1.5]))": (np.float64, [3], [1]),
    "(pg.cuda.is_available(), pg.is_tensor(x), x.is_floating_point())": (False, True, True),
    "(pg.equal(v, v), pg.allclose(x, x + 1e-9), pg.allclose(x, x + 1))": (True, True, False),
    "(x > 5).nonzero(as_tuple=True)": ([0, 1, 1], [2, 1, 3]),
    "(x > 5).nonzero(as_tuple=False)": [[0, 2], [1, 1], [1, 3]],
    "pg.where(x > 8)": ([0], [2]),
    "x[1].unique(return_inverse=True, return_counts=True)": ([2, 3, 7], [0, 2, 1, 2], [1, 1, 2]),
    "x.long()[1].bincount(x[0], 9)": [0, 0, 4, 9, 0, 0, 0, 1, 0],
    "x.masked_select(x > 5)": [9, 7, 7],
    "np.sum(v, dtype='float32', out=None).dtype": np.float32,
    "np.subtract.outer(v, v)": [[0, -1], [1, 0]],
    "np.meshgrid(v, x[0])[0].shape": (4, 2),
}


@pytest.mark.parametrize("code", MEANINGS)
def test_a_call_means_what_it_does_in_the_library_that_accepts_it(code):
    assert plain(run(code)) == plain(MEANINGS[code])


REFUSED = {
    "x.max(1)": r"max\(axis=1\) for the values, or max\(dim=1\) for \(values, indices\)",
    "pg.min(x, np.int64(0))": r"min\(axis=0\).*min\(dim=0\)",
    "x.median(1)": r"median\(axis=1\).*median\(dim=1\)",
    "x.sort()": r"sort\(axis=-1\).*sort\(dim=-1\)",
    "pg.sort(x, 0, stable=True)": r"sort\(axis=0\).*sort\(dim=0\)",
    "x.split(2)": r"split\(2, axis=0\) for 2 parts, or split\(2, dim=0\)",
    "pg.split(x, [1, 3], 1)": r"axis=1\) to cut there.*dim=1",
    "x.var(True)": r"var\(axis=1\), or var\(unbiased=True\)",
    "v.repeat(2)": r"repeat\(2, axis=None\).*tile\(2\)",
    "x.nonzero()": "as_tuple=True.*as_tuple=False",
    "pg.meshgrid(v, v)": '"ij".*"xy"',
    "pg.cross(pg.eye(3), pg.eye(3))": "give axis=",
    "x.sum(0, dim=1)": "two names for one argument",
    "x.to('cuda')": "CPU alone",
    "x.to(0)": "CPU alone",
    "pg.zeros(2, device='mps')": "CPU alone",
    "pg.device('cuda:0')": "CPU alone",
    "x.mm(v)": r"needs shapes \(n, k\) and \(k, m\)",
    "x.topk(5)": "top 5",
    "x.gather(1, [[0]] * 3)": "does not fit",
    "x.index_add(0, [0], x)": r"must have shape \(1, 4\)",
    "v.masked_fill(v > 1, -np.inf)": "cannot hold -inf",
    "x.masked_fill(v, 0)": "holds bools",
    "x.quantile(1.5)": "from 0 to 1",
    "pg.bernoulli(x)": "probability",
    "pg.normal(0, -x)": "std cannot be -9",
    "v.mul_(0.5)": "does not fit int64",
    "np.sum(x, out=np.zeros(()))": "out=",
}


@pytest.mark.parametrize("code", REFUSED)
def test_the_error_shows_what_to_write(code):
    with pytest.raises((TypeError, ValueError), match=REFUSED[code]):
        run(code)


def test_size_is_still_a_plain_number():
    size = pg.zeros(2, 3).size
    assert (np.ones(1, "float32") / size).dtype == (pg.ones(1) / size).dtype == "float32"
    assert (json.dumps(size), f"{size}", pg.zeros(size).shape) == ("6", "6", (6,))
    assert type(pickle.loads(pickle.dumps(size))) is type(copy.deepcopy(size)) is int


def test_with_indices_the_first_of_a_tie_has_the_gradient():
    x = T([3, 1, 3])
    x.max(dim=0).values.backward()
    assert x.grad.tolist() == [1, 0, 0]


def test_nan_is_greatest_and_spoils_a_median():
    x = Tensor([1, np.nan, 3, 2])
    assert x.topk(2).indices.tolist() == x.argsort(descending=True)[:2].tolist() == [1, 2]
    assert all(y.isnan() for y in (x.median(), x.median(axis=0), x.quantile(0.1)))


def test_the_gradient_of_cumprod_is_right_at_zeros():
    x = T([2, 0, 3, 0, 5, 1])
    x.cumprod(0).sum().backward()
    assert x.grad.tolist() == [1, 8, 0, 0, 0, 0]


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_search_in_each_row_agrees_with_numpy(side):
    row, wanted = np.array([1, 2, 2, 2, 5, np.nan]), np.array([0, 2, 3, 9, np.nan])
    found = pg.searchsorted(row[None], wanted[None], side)
    assert found.tolist() == [row.searchsorted(wanted, side).tolist()]


def test_many_distances_are_accurate_far_from_the_origin(dtype):
    points = (np.random.default_rng(0).normal(size=(80, 8)) + 1000).astype(dtype)
    assert points.size * len(points) > products.MAX_DIFFERENCES
    results = []
    for how in ("", "donot_use_mm_for_euclid_dist"):
        x = Tensor(points, True)
        distances = pg.cdist(x, x, compute_mode=how)
        results.append([distances, *pg.autograd.grad(distances.sin().sum(), x)])
    assert not results[0][0].diagonal().any()
    for found, expected in zip(*results):
        assert_close(found, expected, 1e-4, 1e-4)


def test_a_failed_scatter_leaves_the_tensor_as_it_was():
    x = pg.ones(3)
    for write in (x.index_add_, x.scatter_add_, x.scatter_, x.index_copy_):
        with pytest.raises(IndexError):
            write(0, [0, 3], [5.0, 5.0])
    assert x.tolist() == [1, 1, 1]


def test_adding_into_a_view_reaches_its_base_and_an_earlier_use_is_caught():
    values, base = T([1, 2]), pg.zeros(2, 2, dtype="float64")
    base[1].index_add_(0, [1, 1], values)
    (base * [[1, 2], [3, 4]]).sum().backward()
    assert values.grad.tolist() == [4, 4]
    squares = (y := values * 1).square()
    y.index_add_(0, [0], [1.0])
    with pytest.raises(RuntimeError, match="overwritten"):
        squares.sum().backward()


def test_backward_fills_only_the_inputs():
    a, b = T(2), T(3)
    middle = a * b
    middle.square().backward(inputs=[a, middle])
    assert (a.grad.item(), middle.grad.item(), b.grad) == (36, 12, None)


def test_grad_fn_leads_through_the_graph():
    x = T([1])
    end = (x * 2).sum().grad_fn
    assert (x.grad_fn, end.name(), end.next_functions[0][0].name()) == (None, "sum", "multiply")


def test_grad_modes():
    with pg.set_grad_enabled(False):
        assert not pg.is_grad_enabled()
    decorators = pg.no_grad, pg.inference_mode, pg.inference_mode(), pg.set_grad_enabled(False)
    assert [decorate(pg.is_grad_enabled)() for decorate in decorators] == [False] * 4
    assert pg.is_grad_enabled()
    with pg.enable_grad():
        pg.set_grad_enabled(False)
        assert not pg.is_grad_enabled()


def test_dlpack_shares_memory_that_outlives_the_tensor():
    array = np.zeros(3)
    pg.from_dlpack(array)[0] = 1
    assert array.tolist() == [1, 0, 0]
    x = pg.arange(6.0).reshape(2, 3).T
    shared = np.from_dlpack(x)
    x[0, 1] = -1
    del x
    gc.collect()
    assert all(pg.ones(6).sum() == 6 for _ in range(9))  # these would reuse its memory
    assert shared.tolist() == [[0, -1], [1, 4], [2, 5]]
    with pytest.raises(BufferError, match="gradient"):
        np.from_dlpack(T([1]))


def test_a_generator_has_a_stream_of_its_own():
    def draws(generator):
        options, x = {"generator": generator}, pg.full(9, 0.5)
        found = [pg.randn(9, **options), pg.randint(9, (9,), **options), pg.randperm(9, **options)]
        found += [x.bernoulli(**options), x.multinomial(3, **options), pg.normal(x, **options)]
        return plain([*found, x.uniform_(**options).clone(), x.exponential_(**options)])

    pg.manual_seed(5)
    shared = draws(None)
    pg.manual_seed(5)
    state = (generator := pg.Generator().manual_seed(5)).get_state()
    assert draws(generator) == shared == draws(None) != draws(generator)
    assert draws(generator.set_state(state)) == shared


def test_zeros_like_from_numpy_can_be_filled():
    def filled(x):
        out = np.zeros_like(x)
        out[1:] = np.diff(x) ** 2
        return out.sum()

    assert pg.grad(filled)(np.array([0.0, 1, 3])).tolist() == [-2, -2, 4]
