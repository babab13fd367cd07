"""Sparse gradients give what dense ones do, and stay sparse where that is promised."""

import copy
import tracemalloc
from functools import partial

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, nn, optim
from pygrad.autograd.sparse import take_rows
from pygrad.testing import assert_close
from tests.helpers import T, normal

pytestmark = pytest.mark.usefixtures("backend")

A, B = np.array([[4, 1], [4, 7]]), np.array([1, 0, 8, 1])
OPTIMIZERS = {
    "SGD": partial(optim.SGD, lr=0.1),
    "momentum": partial(optim.SGD, lr=0.1, momentum=0.5),
    "decay": partial(optim.SGD, lr=0.1, weight_decay=0.5),
    "Adagrad": partial(optim.Adagrad, lr=0.1, lr_decay=0.1, initial_accumulator_value=0.2),
    "Adagrad decay": partial(optim.Adagrad, lr=0.1, weight_decay=0.5),
    "Adam": partial(optim.Adam, lr=0.1),
    "SparseAdam": partial(optim.SparseAdam, lr=0.1),
}


def dense_rows(weight, index):
    return weight[index]


def loss_of(lookup, w, index):
    return lookup(w, pg.as_tensor(index)).sin().sum()


def twice(loss, w):
    (loss(w, A) * loss(w, B)).backward()


def accumulated(loss, w):
    for index in [A, B] * 4:  # more than twice the table's rows
        loss(w, index).backward()


def clipped(loss, w):
    loss(w, A).backward()
    loss(w, B).backward()
    nn.utils.clip_grad_norm_(w, 0.5)
    loss(w, B).backward()
    nn.utils.clip_grad_norm_(w, 0.5, norm_type=1)


def watched(loss, w):
    handle = w.register_hook(lambda g: None)
    loss(w, A).backward()
    handle.remove()


def by_grad(loss, w):
    (w._grad,) = pg.autograd.grad(loss(w, A), w)


def tied(loss, w):
    (loss(w, A) + (w[:6] ** 2).sum() + w[8].sum()).backward()


def dense_then_sparse(loss, w):
    (w[:3] ** 2).sum().backward()
    loss(w, A).backward()


def sparse_then_dense(loss, w):
    loss(w, A).backward()
    (w[:3] ** 2).sum().backward()
    loss(w, B).backward()


def hooked(loss, w):
    handle = w.register_hook(lambda g: g.clip(-0.3, 0.3))
    loss(w, A).backward()
    handle.remove()


def written(loss, w):
    loss(w, A).backward()
    w.grad *= 2
    w.grad[2] = 1


def second_order(loss, w):
    (g,) = pg.autograd.grad(loss(w, A), w, create_graph=True)
    (g * g).sum().backward()


def computed_table(loss, w):
    loss(w * 2, A).backward()


def scanned(loss, w):
    total, _ = pg.scan(lambda c, i: (c + loss(w, i), c), w[0, 0] * 0, Tensor(np.tile(A, (3, 1))))
    total.backward()


def checkpointed(loss, w):
    pg.checkpoint(lambda index: loss(w, index))(Tensor(A)).backward()


STAY_SPARSE = [twice, accumulated, clipped, watched, by_grad]
USES = [
    *STAY_SPARSE, tied, dense_then_sparse, sparse_then_dense, hooked, written, second_order,
    computed_table, scanned, checkpointed,
]  # fmt: skip


def trained(lookup, use, kind, wrap=lambda f: f, set_to_none=True):
    w = T(normal(9, 3))
    optimizer = OPTIMIZERS[kind]([w])

    @wrap
    def step(shift):
        optimizer.zero_grad(set_to_none)
        use(lambda w, index: loss_of(lookup, w, (shift + index) % 9), w)
        optimizer.step()

    for shift in range(7):
        step(Tensor(shift))
    return w


@pytest.mark.parametrize("kind", OPTIMIZERS)
@pytest.mark.parametrize("use", USES)
def test_training_equals_that_with_dense_gradients(use, kind):
    w, expected = trained(take_rows, use, kind), trained(dense_rows, use, kind)
    if use in STAY_SPARSE:
        assert w.grad.is_sparse == (kind in ("SGD", "Adagrad", "SparseAdam"))
    assert_close(pg.stack([w, w.grad]), pg.stack([expected, expected.grad]))


@pytest.mark.parametrize("kind", ["SGD", "Adagrad", "SparseAdam"])
def test_reading_a_gradient_changes_no_bit_of_a_step(kind):
    def read(loss, w):
        twice(loss, w)
        repr(w.grad)

    assert trained(take_rows, read, kind).tolist() == trained(take_rows, twice, kind).tolist()


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("use", USES)
def test_replay_equals_eager(use, set_to_none):
    w = trained(take_rows, use, "SparseAdam", pg.jit, set_to_none)
    expected = trained(take_rows, use, "SparseAdam", set_to_none=set_to_none)
    if use in STAY_SPARSE:
        assert expected.grad.is_sparse
        assert w.grad.is_sparse or not set_to_none
    assert_close(pg.stack([w, w.grad]), pg.stack([expected, expected.grad]))


@pytest.mark.parametrize("kind", ["SGD", "Adam", "SparseAdam"])
@pytest.mark.parametrize("jitted", ["backward", "step", "both"])
def test_a_gradient_passes_into_and_out_of_a_replay(kind, jitted):
    def run(jitted):
        w = T(normal(9, 3))
        optimizer, kept = OPTIMIZERS[kind]([w]), []
        parts = {
            "backward": lambda index: loss_of(take_rows, w, index).backward(),
            "step": lambda: optimizer.step(),
        }
        backward, step = (pg.jit(f) if jitted in (name, "both") else f for name, f in parts.items())
        for shift in range(8):
            optimizer.zero_grad()
            for index in [B, B + 2][: 1 + shift % 2]:
                backward(Tensor((index + shift) % 9))
            kept.append(w.grad)
            step()
        return pg.stack([w, *kept])

    assert_close(run(jitted), run(None))


def test_a_replay_follows_weight_decay_that_is_turned_on():
    w = T(np.ones((3, 1)))
    optimizer = optim.SGD([w], lr=1)

    @pg.jit
    def step(index):
        optimizer.zero_grad()
        take_rows(w, index).sum().backward()
        optimizer.step()

    for _ in range(5):
        step(Tensor([0]))
    optimizer.param_groups[0]["weight_decay"] = 0.5
    step(Tensor([0]))
    assert w.tolist() == [[-3], [0.5], [0.5]]


@pytest.mark.parametrize("is_read", [False, True])
def test_sparse_adam_moves_a_row_that_was_used_though_its_gradient_is_zero(is_read):
    w = T(np.zeros((3, 1)))
    optimizer = optim.SparseAdam([w], lr=1)
    for index, scale in [([0, 1], 1), ([0], 0)]:
        optimizer.zero_grad(set_to_none=False)
        (take_rows(w, Tensor(index)) * scale).sum().backward()
        if is_read:
            repr(w.grad)
        optimizer.step()
    assert w.numpy().ravel() == pytest.approx([-1.67, -1, 0], abs=0.001)


@pytest.mark.parametrize("wrap", [lambda f: f, pg.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("kind", ["SGD", "Adagrad", "SparseAdam"])
def test_a_step_makes_nothing_as_large_as_the_table(kind, wrap, monkeypatch):
    w = pg.zeros(5000, 4, requires_grad=True)
    optimizer = OPTIMIZERS[kind]([w])

    @wrap
    def step(index):
        optimizer.zero_grad()
        loss_of(take_rows, w, index).backward()
        nn.utils.clip_grad_norm_(w, 0.5)
        optimizer.step()

    for _ in range(5):
        step(Tensor(A))
    monkeypatch.setattr(w._array.layout, "free_list", [])  # so that any such array is new memory
    tracemalloc.start()
    step(Tensor(A))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < w.size * 4
    assert w.grad.is_sparse


def test_the_stored_rows_can_be_read_and_the_index_reused():
    w, index = T(np.zeros((4, 2))), Tensor([3, 1, 3], dtype="int32")
    take_rows(w, index).sum().backward()
    index[...] = 0
    merged = w.grad.coalesce()
    assert (merged.indices().tolist(), merged.values().tolist()) == ([[1, 3]], [[1, 1], [2, 2]])
    assert (w.grad.shape, w.grad.ndim, w.grad.dtype, len(w.grad)) == ((4, 2), 2, w.dtype, 4)
    assert w.grad.is_sparse
    assert not w.is_sparse
    dense = [[0, 0], [1, 1], [0, 0], [2, 2]]
    assert merged.to_dense().tolist() == copy.deepcopy(w).grad.tolist() == dense
    assert copy.copy(w.grad).tolist() == w.grad.coalesce().tolist() == dense


def test_two_tables_that_get_one_gradient_do_not_share_it():
    a, b = T(np.zeros((2, 1))), T(np.zeros((2, 1)))
    ((take_rows(a, Tensor([1])) + take_rows(b, Tensor([0]))) * T([[3.0]])).sum().backward()
    a.grad.values()[...] = 5
    assert (a.grad.tolist(), b.grad.tolist()) == ([[0], [5]], [[3], [0]])


@pytest.mark.parametrize("kind", ["SGD", "Adagrad", "SparseAdam"])
def test_no_rows_and_rows_out_of_range(kind):
    w = T(np.ones((3, 2)))
    take_rows(w, Tensor(np.zeros(0, int))).sum().backward()
    OPTIMIZERS[kind]([w]).step()
    assert w.tolist() == [[1, 1]] * 3
    for row in (-1, 3):
        with pytest.raises(IndexError, match="out of range"):
            take_rows(w, Tensor([row]))


@pytest.mark.parametrize("options", [{}, {"clip_norm": 0.1}, {"l2": 0.01}])
@pytest.mark.parametrize("kind", ["Adagrad", "SparseAdam"])
def test_fit_equals_that_with_dense_gradients(kind, options):
    x, found = np.arange(40).reshape(20, 2) * 7 % 30, []
    for sparse, jit in [(False, False), (True, False), (True, "auto")]:
        pg.manual_seed(0)
        net = nn.Sequential(nn.Embedding(30, 3, sparse=sparse), nn.Flatten(), nn.Linear(6, 1))
        model = pg.Model(net)
        model.compile(OPTIMIZERS[kind](net.parameters()), "mse", jit=jit, **options)
        model.fit(x, normal(20, 1), batch_size=4, epochs=3, verbose=False)
        found.append(nn.utils.parameters_to_vector(net.parameters()).numpy())
    assert_close(found[1], found[0], 1e-5)
    assert np.array_equal(found[1], found[2])
