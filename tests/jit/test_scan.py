"""`scan` is a plain loop eagerly, and the same loop in C under jit."""

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, autograd, nn
from tests.helpers import normal


def leaf(*shape, seed=0):
    return Tensor(normal(*shape, seed=seed) / 2, requires_grad=True)


def numbers(results):
    return [None if x is None else x.numpy() for x in results]


def same_under_jit(function, *inputs, loops):
    """Each call gives the same bits, which are eager mode's to rounding."""

    def seeded(f):
        pg.manual_seed(0)
        return [*numbers(f(*inputs)), pg.rand(1).numpy()]

    with pg.use_backend("native"):
        eager, jitted = seeded(function), pg.jit(function)
        first, *later = [seeded(jitted) for _ in range(5)]
    assert "was replayed" in jitted.explain()
    assert str(jitted).count("= scan×") == loops
    np.testing.assert_equal(later, [first] * 4)
    assert [x is None for x in first] == [x is None for x in eager]
    for ours, theirs in zip(first, eager):
        if ours is not None:
            np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12)
    return jitted.explain()


def with_gradients(loss, order=1):
    def function(*inputs):
        value = loss(*inputs)
        results = [value]
        for later in reversed(range(order)):
            results += (
                found := autograd.grad(value, inputs, create_graph=later > 0, allow_unused=True)
            )
            value = sum((g * g).sum() for g in found if g is not None)
        return [None if x is None else x.detach() for x in results]

    return function


def test_trees_of_carries_inputs_and_outputs(backend):
    def step(carry, x):
        total = carry["total"] + x[0] * x[1]
        return {"total": total, "count": carry["count"] + 1}, [total, None]

    xs = np.arange(3.0), Tensor([[1.0, 2.0]] * 3)
    carry, (running, nothing) = pg.scan(step, {"total": pg.zeros(2), "count": 0}, xs)
    assert (carry["total"].tolist(), carry["count"].item(), nothing) == ([3, 6], 3, None)
    assert running.tolist() == [[0, 0], [1, 2], [3, 6]]


def test_a_dict_is_matched_by_its_keys(backend):
    def step(c, x):
        y = {"a": x, "b": -x} if x.item() else {"b": -x - 1, "a": x}
        return {"v": c["v"] + 1, "m": c["m"]}, y

    carry, ys = pg.scan(step, {"m": 0, "v": 5}, np.arange(3))
    assert (carry["m"].item(), carry["v"].item()) == (0, 8)
    assert (ys["a"].tolist(), ys["b"].tolist()) == ([0, 1, 2], [-1, -1, -2])


def test_a_python_float_is_as_precise_as_the_data(backend):
    assert pg.scan(lambda c, x: (c, None), 0.1, np.zeros(3))[0].item() == 0.1
    assert pg.scan(lambda c, x: (c, None), 0.1, length=3)[0].dtype == pg.float32


def test_reverse(backend):
    total, running = pg.scan(lambda c, x: (c + x, c + x), 0.0, pg.arange(4.0), reverse=True)
    assert (total.item(), running.tolist()) == (6, [6, 6, 5, 3])
    from_the_end = with_gradients(
        lambda x: pg.scan(lambda c, x: (c.sin() + x, c), 0.0, x, reverse=True)[1].sum()
    )
    same_under_jit(from_the_end, leaf(9), loops=2)


def test_no_steps(backend):
    carry, ys = pg.scan(lambda c, x: (c + 1, x * c), 2.0, pg.ones(0, 3))
    assert (carry.item(), ys.shape) == (2, (0, 3))


def test_writing_to_the_carry_changes_neither_init_nor_earlier_outputs(backend):
    init = pg.zeros(())
    _, ys = pg.scan(lambda c, _: (c.__iadd__(1),) * 2, init, length=3)
    assert (ys.tolist(), init.item()) == ([1, 2, 3], 0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: pg.scan(lambda c, x: (c, x), 0.0), ValueError, "number of steps"),
        (lambda: pg.scan(lambda c, x: (c, x), 0.0, pg.ones(3), 4), ValueError, r"\[3, 4\]"),
        (lambda: pg.scan(lambda c, x: (c, x), 0.0, length=-1), ValueError, "-1"),
        (lambda: pg.scan(lambda c, x: (c, x), 0.0, 10), TypeError, "length="),
        (lambda: pg.scan(lambda c, x: (c, x), object(), length=2), TypeError, "not a object"),
        (lambda: pg.scan(lambda c, x: c, 0.0, length=2), TypeError, "pair"),
        (lambda: pg.scan(lambda c, x: (c + x, x), 0.0, pg.ones(3, 2)), ValueError, "carry must"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def recurrent(h, xs, w):
    twice = w * 2  # one closed-over tensor that is computed from another

    def step(h, x):
        h = (h @ w + x * twice[0]).tanh()
        return h, (h * h).sum(-1)

    h, ys = pg.scan(step, h, xs)
    return h.sum() + ys.sin().sum()


def test_gradients_against_finite_differences(backend):
    inputs = leaf(2, 3), leaf(4, 2, 3, seed=1), leaf(3, 3, seed=2)
    assert pg.gradcheck(recurrent, inputs)
    assert pg.gradgradcheck(recurrent, inputs)


@pytest.mark.parametrize(("order", "loops"), [(1, 2), (2, 2), (3, 2)])
def test_gradients_of_any_order_under_jit(order, loops):
    inputs = leaf(2, 3), leaf(9, 2, 3, seed=1), leaf(3, 3, seed=2)
    same_under_jit(with_gradients(recurrent, order), *inputs, loops=loops)


def handed_on(a, b):
    """The gradient reaches the last carry only after several steps, and never reaches b."""
    start = [pg.zeros((), dtype="float64")] * 4
    return pg.scan(lambda c, _: ([a, c[0], c[1] * c[0], c[3] + b], None), start, length=12)[0][2]


def nested(a, b):
    def outer(c, x):
        return pg.scan(lambda d, _: ((d * a + x * b).sin(), None), c, length=7)[0], c

    return pg.scan(outer, a, pg.arange(8.0))[1].sum()


def noisy(a, b):
    return pg.scan(lambda c, _: ((c * a + pg.randn(3) * b).tanh(), c), a * pg.ones(3), length=9)[
        1
    ].sum()


def checkpointed(a, b):
    step = pg.checkpoint(lambda c, _: ((c * a + pg.rand(3)).tanh() * b, c))
    return pg.scan(step, a * pg.ones(3), length=9)[1].sum()


def used_twice(a, b):
    return pg.scan(lambda c, _: (c.sin() * a, a), a, length=9)[1].sum() * b


def with_a_checkpointed_gradient_inside(a, b):
    energy = pg.checkpoint(lambda q: (q * q * a).cos().sum())
    return pg.scan(
        lambda q, _: (q + b * autograd.grad(energy(q), [q], create_graph=True)[0], None),
        a + b,
        length=9,
    )[0]


def with_a_gradient_inside(a, b):
    def step(q, _):
        (force,) = autograd.grad((q * q * a).cos().sum(), [q], create_graph=True)
        return q + b * force, None

    return pg.scan(step, a + b, length=9)[0]


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    "loss",
    [
        handed_on,
        nested,
        noisy,
        checkpointed,
        used_twice,
        with_a_gradient_inside,
        with_a_checkpointed_gradient_inside,
    ],
)
def test_loops_of_many_kinds(loss, order):
    function = with_gradients(loss, order)
    with pg.use_backend("native"):
        jitted = pg.jit(function)
        for _ in range(3):
            jitted(leaf(), leaf(seed=1))
    loops = str(jitted).count("= scan×")
    assert loops >= 1
    same_under_jit(function, leaf(), leaf(seed=1), loops=loops)


def counts_in_python(a):
    count = 0

    def step(c, _):
        nonlocal count
        count += 1
        return c + a * (count > 7), None

    return pg.scan(step, a, length=12)[0]


def appends(a):
    seen = []
    pg.scan(lambda c, _: (c * a, seen.append(c)), a, length=12)
    return pg.stack(seen).sum()


def reads_an_iterator(a):
    rates = iter([1.0] * 6 + [0.1] * 6)
    return pg.scan(lambda c, _: (c + next(rates) * a, None), a, length=12)[0]


def counts_in_numpy(a):
    count = np.zeros(1)

    def step(c, _):
        count[0] += 1
        return c + a * float(count[0] > 7), None

    return pg.scan(step, a, length=12)[0]


def differentiates_earlier_steps(a):
    def step(c, _):
        c = (c * a).sin()
        return c, autograd.grad(c, [a], retain_graph=True)[0]

    return pg.scan(step, a, length=12)[1].sum() * a


def hooks_its_carry(a):
    def step(c, _):
        c.register_hook(lambda g: g.clip(-0.1, 0.1))
        return ((c * 3 + a).sin(),) * 2

    return pg.scan(step, a, length=12)[1].sum()


def writes_to_aliased_carries(a):
    def step(c, _):
        first, second = c
        first += a
        return ((first + second) / 3,) * 2, None

    return pg.scan(step, (a, a), length=12)[0][0]


def writes_outside(a):
    total = pg.zeros((), dtype="float64")
    return pg.scan(lambda c, _: (c * a, total.copy_(total + 1) * 1), a, length=12)[0] * total


class Double(autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return Tensor(x.numpy() * 2)

    @staticmethod
    def backward(ctx, g):
        return g * 2


def calls_a_function(a):
    return pg.scan(lambda c, _: (Double.apply(c).sin(), None), a, length=12)[0]


def returns_probabilities(a):
    ys = pg.scan(lambda c, _: (c * a, pg.softmax(c)), a * pg.arange(3.0), length=12)[1]
    return nn.functional.cross_entropy(ys, pg.zeros(12, dtype="int64"))


@pytest.mark.parametrize(
    "loss",
    [
        counts_in_python,
        appends,
        reads_an_iterator,
        counts_in_numpy,
        differentiates_earlier_steps,
        hooks_its_carry,
        writes_to_aliased_carries,
        writes_outside,
        calls_a_function,
        returns_probabilities,
    ],
)
def test_a_step_that_c_cannot_repeat_is_unrolled(loss):
    explanation = same_under_jit(with_gradients(loss), leaf(), loops=0)
    assert "A scan was recorded step by step, as its function" in explanation


def test_backward_frees_what_the_loop_holds(native):
    w = leaf()

    @pg.jit
    def step():
        w.grad, made_here = None, w.exp()
        loss = pg.scan(lambda c, _: ((c * made_here).sin(), None), w, length=12)[0]
        loss.backward()
        return loss

    assert len({step().item() for _ in range(5)}) == 1
    assert "was replayed" in step.explain()


def test_state_that_cannot_be_seen_is_refused(native):
    def function(x):
        return pg.scan(lambda c, _: (c + np.random.rand(), None), x, length=12)[0]

    with pytest.raises(pg.JitError, match="differs from step to step"):
        pg.jit(function)(pg.ones(2))


def test_a_carry_that_is_only_handed_on_is_not_copied(native):
    def loss(w, table):
        def step(carry, i):
            return (carry[0], (carry[1] * w + carry[0][i]).sin()), None

        return pg.scan(step, (table, table[0]), np.arange(12))[0][1].sum()

    same_under_jit(with_gradients(loss), leaf(), leaf(12, 3), loops=2)
    jitted, table = pg.jit(lambda table: loss(2.0, table)), pg.ones(12, 5000)
    for _ in range(3):
        jitted(table)
    assert "[2,12,5000]" not in jitted.program()
    assert jitted._cache.latest.executor.arena_bytes < 2 * table.size * 4


def test_a_second_derivative_refuses_a_variable_that_has_changed(native):
    def loss(a):
        c = a
        for scale in (2, 3):
            c = pg.scan(lambda c, _: ((c * scale).sin(), None), c, length=12)[0]  # noqa: B023
        return c

    same_under_jit(with_gradients(loss), leaf(), loops=4)
    with pytest.raises(pg.JitError, match="has changed since"):
        pg.jit(with_gradients(loss, 2))(leaf())


def test_the_function_runs_a_few_times_however_long_the_loop(native, capsys):
    def step(c, _):
        print()
        return c * 0.5 + 1, None

    assert pg.jit(lambda x: pg.scan(step, x, length=100_000)[0])(pg.ones(())).item() == 2
    assert len(capsys.readouterr().out) == 3


def test_a_bad_index_in_a_late_step_raises_as_in_eager_mode(native):
    table, rows = pg.randn(5, 2), np.zeros((12, 1), int)
    total = pg.jit(lambda rows: pg.scan(lambda c, i: (c + table[i].sum(), None), 0.0, rows)[0])
    for _ in range(4):
        total(rows)
    rows[9] = 5
    with pytest.raises(IndexError, match="index 5 is out of range for 5 rows"):
        total(rows)


def test_new_values_and_settings_reach_the_loop(native):
    w, settings = pg.ones(()), {"step": 1.0}
    total = pg.jit(
        lambda x: pg.scan(lambda c, _: (c + w * settings["step"], None), x, length=10)[0]
    )
    results = []
    for value, settings["step"] in [(1, 1.0)] * 4 + [(2, 1.0)] + [(2, 3.0)] * 4:
        w.copy_(value)
        results.append(total(pg.zeros(())).item())
    assert results == [10] * 4 + [20] + [60] * 4


def test_fit_gives_the_same_bits_before_a_step_is_recorded_as_after(native):
    class Smoother(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = nn.Linear(2, 2)

        def forward(self, x):
            steps = x.swapaxes(0, 1)
            return pg.scan(lambda h, row: (self.cell(h + row).tanh(), None), steps[0], steps)[0]

    x, y, weights = normal(64, 9, 2), normal(64, 2), []
    for is_interrupted in (False, True):
        pg.manual_seed(0)
        model = pg.Model(Smoother())
        model.compile("sgd", "mse", jit=True)
        for _ in range(3):
            if is_interrupted:
                pg.set_default_dtype("float32"), pg.kernels.dispatch.forget_plans()
            model.fit(x, y, batch_size=8, shuffle=False, verbose=0)
        weights.append(model.network.cell.weight.numpy())
    np.testing.assert_equal(*weights)
