"""Making tensors, dtypes, conversion, writing in place, and NumPy's functions."""

import copy
import operator
import pickle

import numpy as np
import pandas as pd
import pytest

import pygrad as pg
from pygrad import Tensor
from pygrad.testing import assert_close
from tests.helpers import T, grads, normal

pytestmark = pytest.mark.usefixtures("backend")


def test_the_constructor_copies_and_from_numpy_shares():
    values = np.zeros(4)
    copied, shared = Tensor(values), pg.from_numpy(values[::-2])
    values[3] = 1
    shared[1] = 2
    copied.numpy()[0] = 9
    assert (copied.tolist(), shared.tolist(), list(values)) == ([0] * 4, [1, 2], [0, 2, 0, 1])


def of(dtype):
    return pg.ones(2, dtype=dtype)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: Tensor([1.0]), "float32"),
        (lambda: Tensor([1]), "int64"),
        (lambda: T([1]), "float32"),
        (lambda: Tensor([True]), "bool"),
        (lambda: Tensor(np.ones(1)), "float64"),
        (lambda: Tensor([np.ones(1)]), "float64"),
        (lambda: Tensor(np.ones(1, "float16"), dtype="float32"), "float32"),
        (lambda: pg.arange(3), "int64"),
        (lambda: pg.arange(0, 1, 0.5), "float32"),
        (lambda: pg.full(2, 7), "int64"),
        (lambda: pg.eye(2) + pg.linspace(0, 1, 2) + pg.rand(2) + pg.randn(2), "float32"),
        (lambda: of("float32") * np.float64(2) * 2.0 * of("int64") * of("bool"), "float32"),
        (lambda: of("float32") * np.ones(2), "float64"),
        (lambda: of("float32") @ of("float64"), "float64"),
        (lambda: of("int64") @ of("float32"), "float32"),
        (lambda: of("uint8") / 255, "float32"),
        (lambda: of("int64") * 0.5, "float32"),
        (lambda: of("int64").exp() + of("int64").mean() + of("int64").var(), "float32"),
        (lambda: of("uint8") + of("int8"), "int16"),
        (lambda: of("uint8") + 1, "uint8"),
        (lambda: of("bool").sum(), "int64"),
        (lambda: pg.where(of("bool"), 1.0, of("float64")), "float64"),
        (lambda: pg.where(of("bool"), 1, 0.5), "float32"),
        (lambda: pg.tril(np.ones((2, 2), bool)), "bool"),
    ],
)
def test_dtypes(make, expected):
    assert make().dtype == expected


def test_plain_numbers_keep_their_digits_beside_float64():
    x = of("float64")
    assert (x * 0.1).tolist() == (x * [0.1, 0.1]).tolist() == [0.1, 0.1]
    assert pg.maximum(0.1, x * 0).tolist() == [0.1, 0.1]
    assert (1 / (x * 0.0)).tolist() == [np.inf] * 2
    assert (1 / (x * -0.0)).tolist() == [-np.inf] * 2
    assert (of("uint8") < 300).all()
    assert (Tensor([2**24 + 1]) > float(2**24)).all()


def test_the_default_dtype():
    pg.set_default_dtype("float64")
    try:
        made = [
            Tensor(1.0),
            pg.zeros(1),
            pg.arange(2) / 2,
            pg.arange(2) * 0.1,
            pg.nn.Linear(1, 1).weight,
        ]
    finally:
        pg.set_default_dtype("float32")
    assert {x.dtype.name for x in made} == {"float64"}
    assert (pg.arange(2) / 2).dtype == "float32"


def test_tables_and_lists():
    table = pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5], "c": [True, False]})
    assert Tensor(table).tolist() == [[1, 0.5, 1], [2, 1.5, 0]]
    assert Tensor(table["b"]).tolist() == [0.5, 1.5]
    assert Tensor(range(3)).tolist() == [0, 1, 2]


def test_constructors():
    assert_close(pg.eye(2, 3, 1), np.eye(2, 3, 1))
    assert_close(pg.linspace(0, 1, 5), np.linspace(0, 1, 5))
    assert_close(pg.arange(5, 0, -2), [5, 3, 1])
    assert_close(pg.full_like(np.zeros((2, 1)), 0.1), np.full((2, 1), 0.1), 0, 0)
    assert_close(pg.zeros_like([1, 2]) + pg.ones_like([1, 2]), [1, 1])
    for x in (
        pg.full(2, 1, requires_grad=True),
        pg.arange(2, requires_grad=True),
        pg.randn(2, requires_grad=True),
    ):
        assert grads(x * 2, x) == [2, 2]


def test_python_protocols():
    x = T([[1.5, 2], [3, 4]])
    assert (len(x), x.ndim, x.size, x.T.shape) == (2, 2, 4, (2, 2))
    assert [row.tolist() for row in x] == x.tolist()
    assert (float(x[0, 0]), int(x[1, 1]), f"{x[0, 0]:.2f}", "abc"[Tensor(1)]) == (
        1.5,
        4,
        "1.50",
        "b",
    )
    assert repr(x[0]) == "Tensor([1.5, 2. ], requires_grad=True)"
    assert 3 in x
    assert x not in [None, "text"]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent(duplicate):
    x = T([1, 2])
    grads(x * 3, x)
    y = duplicate(x)
    y.data[0] = 5
    assert (grads(y, y), x.tolist(), x.grad.tolist()) == ([4, 4], [1, 2], [3, 3])


def test_hand_written_updates():
    p = T([1, 2])
    grads(p * p, p)
    p.data -= 0.25 * p.grad
    with pg.no_grad():
        p -= 0.25 * p.grad
        p[0] += 1
    assert (p.tolist(), p.is_leaf, p.requires_grad) == ([1, 0], True, True)


@pytest.mark.parametrize("name", ["iadd", "isub", "imul", "itruediv", "ipow", "imatmul", "imod"])
def test_in_place_operators(name):
    def update(x, y):
        z = x * 1
        assert getattr(operator, name)(z, y) is z
        return getattr(operator, name)(z, z.T + 0.1 if name == "imod" else z.T)

    a, b = np.abs(normal(2, 2)) + 0.5, np.abs(normal(2, 2, seed=1)) + 0.5
    assert_close(update(Tensor(a), Tensor(b)), update(a, b))
    assert pg.gradgradcheck(update, [T(a), T(b)])


def test_overlapping_writes_read_the_old_values():
    x = pg.arange(100.0)
    x[1:] += x[:-1]
    x[::-1] = x
    assert x.tolist() == [*range(197, 0, -2), 0]


def test_filling_a_buffer_gives_it_and_its_views_a_gradient():
    x, buffer = T([1, 2]), pg.zeros(3, 2)
    early = buffer[1:].T
    for i in range(3):
        buffer[i] = x * i
    assert grads(early, x) == [3, 3]


def test_a_view_made_under_no_grad_still_writes_the_right_gradient():
    x = T([1, 2])
    y = x * 1
    with pg.no_grad():
        v = y[:1]
    v *= 3
    assert grads(y, x) == [3, 1]


def test_views_share_memory():
    x = pg.zeros(2, 3, 4)
    x.swapaxes(0, 1).reshape(3, 2, 2, 2)[0, 0, 0, 0] = 1
    x.reshape(-1)[1] = 2
    x.T.reshape(-1)[0] = 9  # strides cannot express this one
    assert x[0, 0].tolist() == [1, 2, 0, 0]


def test_numpy_functions_differentiate():
    def through_numpy(x):
        parts = np.concatenate([np.exp(x), np.ones((1, 2)) @ x, np.clip(x, -0.5, 0.5)])
        return np.sum(np.where(parts > 1, parts, np.dot(parts, x)), axis=0) / np.linalg.norm(x)

    assert_close(through_numpy(T(normal(2, 2))), through_numpy(normal(2, 2)))
    assert pg.gradcheck(through_numpy, T(normal(2, 2)))


def test_numpy_functions_without_a_gradient():
    x = T([1, 3, 2])
    assert (np.argmax(x), np.allclose(x, [1, 3, 2]), np.shape(x)) == (1, True, (3,))
    assert np.median(x.detach()) == 2
    with pg.no_grad():
        assert np.asarray(x).tolist() == [1, 3, 2]


def test_random_distributions():
    uniform, gauss = pg.rand(200_000).numpy(), pg.randn(200_000).numpy()
    assert 0 <= uniform.min() <= uniform.max() < 1
    assert_close(
        [uniform.mean(), uniform.var(), np.mean(uniform[1:] * uniform[:-1])],
        [1 / 2, 1 / 12, 1 / 4],
        0.01,
    )
    assert_close([gauss.mean(), gauss.var(), np.mean(gauss**4) / 3], [0, 1, 1], 0, 0.02)
    assert_close(np.bincount(pg.randint(-1, 3, 40_000).numpy() + 1) / 40_000, [0.25] * 4, 0.05)
    assert sorted(order := pg.randperm(50).tolist()) == list(range(50)) != order
    assert_close(
        np.bincount(pg.multinomial([1, 0, 3], 40_000, True)) / 40_000, [0.25, 0, 0.75], 0.05
    )
    pairs = pg.multinomial(np.tile([1, 0, 3], (20_000, 1)), 2).numpy()
    assert (pairs.sum(1) == 2).all()
    assert (pairs[:, 0] == 2).mean() == pytest.approx(0.75, abs=0.02)


def test_a_seed_fixes_the_draws():
    def draws(seed):
        pg.manual_seed(seed)
        return pg.rand(3).tolist() + pg.rand(3).tolist()

    assert draws(1) == draws(1)
    assert len(set(draws(1) + draws(2))) == 12


def test_one_integer_in_a_tensor_indexes_like_an_int():
    x = pg.zeros(2, 2)
    x[Tensor([0, 5]).argmax()][0] = 7
    assert x.tolist() == [[0, 0], [7, 0]]


def test_integers_compare_exactly_with_floats():
    x = Tensor([1_700_000_001, 1_700_000_050])
    for limit in (1_700_000_020.0, np.float64(1_700_000_020), [1_700_000_020.0]):
        assert (x > limit).tolist() == [False, True]


def test_a_write_leaves_the_views_that_it_misses_alone():
    y = T([1, 2]) * 1
    v = y[:1]
    v.retain_grad()
    loss = v * 3
    y[1] = 0
    assert grads(loss, v) == [3]


def test_a_view_outlives_the_cast_of_its_base():
    module, w = pg.nn.Module(), T([1, 1])
    module.register_buffer("state", pg.zeros(4))
    view = module.state[:2]
    module.astype("float64")
    view += w
    assert (grads(view, w), module.state.requires_grad) == ([1, 1], False)


@pytest.mark.parametrize("make", [lambda x: x * 2, lambda x: pg.concatenate([x, x], 1)[:, :3] * 2])
def test_a_result_in_its_inputs_order_is_like_any_other(make):
    values, weights = np.arange(24.0).reshape(2, 3, 4), np.arange(24.0).reshape(4, 3, 2) % 5
    seen = []
    for as_given in (lambda x: x.T, lambda x: x.T.clone()):
        x = Tensor(values, True)
        y = make(as_given(x))
        row, column = y[1], y[:, 2]
        y[1:3, ::2] *= y[0, 0].clone()
        column[-1] = 7
        ((y * weights).sum() + (row**2).sum() + column.sum()).backward()
        seen.append([y._array.layout.contiguous, y.tolist(), row.tolist(), x.grad.tolist()])
    assert (seen[0][0], seen[1][0]) == (False, True)
    assert seen[0][1:] == seen[1][1:]


def test_views_of_a_transposed_sigmoid_find_their_own_logits():
    logits = np.array([[-90.0, 2, 40], [1, 60, -3]])
    loss = pg.nn.functional.binary_cross_entropy(
        Tensor(logits).T.sigmoid()[1:, 1], [0, 1], None, "none"
    )
    np.testing.assert_allclose(loss.numpy(), np.logaddexp(0, [60, 3]))


def test_grad_returns_nothing_that_shares_its_seed():
    x, seed = Tensor([1.0, 2.0], True), pg.ones(2)
    (found,) = pg.autograd.grad(x + 1, x, seed)
    found += 1
    assert seed.tolist() == [1, 1]


def test_the_norm_of_huge_float32_values_is_finite():
    assert Tensor([3e30, 4e30]).norm().item() == pytest.approx(5e30)


def test_what_is_no_number_is_not_in_a_tensor():
    x = pg.Tensor([1.0, 2.0])
    assert [value in x for value in (None, "a", 3, 2)] == [False, False, False, True]
