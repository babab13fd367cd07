"""Fused loops and scalar code give eager mode's bits, and leave out the temporaries."""

import contextlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pygrad as pg
from pygrad import Tensor, autograd
from pygrad.jit import deferring, fusion, scalar, tiling
from pygrad.nn import functional as F
from tests.helpers import normal
from tests.jit_helpers import agree

UNARY = [pg.tanh, pg.sin, pg.abs, pg.relu, pg.square, pg.sqrt, pg.log, F.softplus, lambda x: -x]
BINARY = [
    lambda x, y: x + y,
    lambda x, y: x - y,
    lambda x, y: x * y,
    lambda x, y: x / (y * y + 1),
    pg.maximum,
    lambda x, y: pg.where(x > y, x, y * 0.5),
    lambda x, y: (x < y) * y,
    lambda x, y: x + y.astype("float64").astype(x.dtype),
]


def along(axis, item):
    return (slice(None),) * axis + (item,)


def paired(x, y, k):
    """Return y's leading elements, in a shape that broadcasts with x's."""
    if k % 3 == 0 and x.ndim < 3 and y.ndim and x.size * y.shape[-1] < 200_000:
        return x[..., None], y[(0,) * (y.ndim - 1)]
    y = y[(0,) * (y.ndim - x.ndim)] if y.ndim > x.ndim else y
    key = [slice(None if m == n else 1) for m, n in zip(y.shape[::-1], x.shape[::-1])]
    return x, y[tuple(key[::-1])]


def written(x, y, axis, k):
    x = x.clone()
    part = along(axis, [slice(1, None), slice(None, -1), slice(None, None, 2), slice(None)][k % 4])
    if k % 3:
        x[part] += paired(x[part], y, 1)[1]
    else:
        x[part] = x[part].tanh()
    return x


def scanned(x, y, axis, k):
    rows = x.swapaxes(0, axis)[:12]
    weight = paired(rows[0], y, 1)[1]
    last, each = pg.scan(lambda c, row: ((c * weight + row).tanh(), c - row), rows[0], rows)
    return each if k % 2 else last


def reduced(x, y, axis, k):
    axes = tuple(i for i in range(x.ndim) if i == axis or (k >> 4 + i) & (k >> 3) & 1)
    return getattr(x, ["sum", "mean", "max", "sum"][k % 4])(axes, keepdims=bool(k & 4))


OPS = [
    *[lambda x, y, axis, k: UNARY[k % len(UNARY)](x)] * 2,
    *[lambda x, y, axis, k: BINARY[k % len(BINARY)](*paired(x, y, k // 8))] * 5,
    *[reduced] * 2,
    lambda x, y, axis, k: x - reduced(x, y, axis, k | 4),
    lambda x, y, axis, k: x.swapaxes(axis, -1),
    lambda x, y, axis, k: pg.flip(x, axis),
    lambda x, y, axis, k: pg.roll(x, k % 5 - 2, axis),
    lambda x, y, axis, k: x[along(axis, slice(k % x.shape[axis], None, 1 + k % 2))],
    lambda x, y, axis, k: x[along(axis, k % x.shape[axis])],
    lambda x, y, axis, k: x.reshape(x.shape[::-1] if k % 2 else -1),
    lambda x, y, axis, k: pg.stack([x, x * 2], k % (x.ndim + 1)) if x.ndim < 4 else x,
    lambda x, y, axis, k: pg.concatenate([x, x.sin()[along(axis, slice(2))]], axis),
    lambda x, y, axis, k: pg.pad(x, (k % 2, k % 3)) if x.ndim < 3 else x,
    lambda x, y, axis, k: pg.logsumexp(x, axis),
    lambda x, y, axis, k: pg.checkpoint(lambda z: (z * paired(z, y, 1)[1]).tanh() * z)(x),
    written,
    scanned,
]
NUMBERS = st.integers(0, 255)
STEPS = st.lists(
    st.tuples(st.sampled_from(OPS), NUMBERS, NUMBERS, NUMBERS), min_size=2, max_size=14
)


def program(steps, order):
    def function(*inputs):
        pool = list(inputs)
        for op, first, second, k in steps:
            x, y = pool[-1 - first % 3 % len(pool)], pool[second % len(pool)]
            x = x if x.ndim else x[None]
            pool.append(op(x, y, first // 3 % x.ndim, k))
        loss = pool[-1].sum() + pool[-2].mean() + sum(x.max() for x in inputs)
        results = [pool[-1], pool[len(pool) // 2] * 1, loss]
        for later in reversed(range(order)):
            gradients = autograd.grad(loss, inputs, create_graph=later > 0, allow_unused=True)
            results += (gradients := [g for g in gradients if g is not None])
            loss = sum((g * g).sum() for g in gradients) + sum(x.sum() for x in inputs)
        with pg.no_grad():
            inputs[0][...] -= 0.01 * inputs[0].tanh()
        return [x.detach() for x in results]

    return function


def check(steps, shapes, order, dtype, threads):
    def run(function, count):
        threads(count)
        inputs = [
            Tensor(normal(*shape, dtype=dtype, seed=i), requires_grad=True)
            for i, shape in enumerate(shapes)
        ]
        return [x.numpy() for x in (*function(*inputs), inputs[0])]

    eager = run(function := program(steps, order), 1)
    jitted = pg.jit(function)
    first, *later = [run(jitted, count) for count in (1, 3, 1, 1, 3)]
    assert "was replayed" in jitted.explain()
    for results in later:
        np.testing.assert_equal(results, first)
    if any(op is scanned for op, *_ in steps):  # its gradients are summed in another order
        np.testing.assert_equal(first[:3], eager[:3])
        for ours, theirs in zip(first, eager):
            size = abs(theirs[np.isfinite(theirs)]).max(initial=1)
            np.testing.assert_allclose(ours, theirs, atol=size * 2000 * np.finfo(dtype).eps)
    else:
        np.testing.assert_equal(first, eager)


@contextlib.contextmanager
def scaled_down(tile_bytes):
    """With every limit scaled down, small arrays meet all the cases that large ones do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fusion, "MIN_ELEMENTS", 8)
        patch.setattr(fusion, "CACHE_BYTES", 1024)
        patch.setattr(fusion, "HUGE_BYTES", 2048)
        patch.setattr(fusion, "SHORT_AXIS", 3)
        patch.setattr(tiling, "TILE_BYTES", tile_bytes)
        patch.setattr(tiling, "SHORT_AXIS", 3)
        patch.setattr(tiling, "MIN_COLUMNS", 8)
        patch.setattr(tiling, "MIN_ROWS", 2)
        patch.setattr(deferring, "MIN_BYTES", 4 * tile_bytes)
        patch.setattr(
            tiling, "_cycles", lambda call, cycles=tiling._cycles: 1000 * cycles(call)
        )  # so threads share it
        yield


def shapes_of(lengths):
    def from_axes(axes):
        axis = st.sampled_from([*axes, *axes, 1])
        return st.lists(st.lists(axis, min_size=1, max_size=3), min_size=1, max_size=2).map(
            lambda others: [axes, *others]
        )

    return st.lists(st.sampled_from(lengths), min_size=1, max_size=3).flatmap(from_axes)


@given(STEPS, shapes_of([2, 3, 7, 8, 13, 20]), st.integers(0, 2), st.sampled_from([64, 256, 1024]))
def test_random_programs_in_tiny_tiles(isa, dtype, threads, steps, shapes, order, tile_bytes):
    with scaled_down(tile_bytes):
        check(steps, shapes, order, dtype, threads)


@settings(max_examples=settings().max_examples // 2)
@given(
    STEPS,
    shapes_of([3, 10, 70, 129, 300]).filter(lambda x: max(map(np.prod, x)) < 100_000),
    st.integers(0, 2),
)
def test_random_programs_of_large_arrays(isa, dtype, threads, steps, shapes, order):
    check(steps, shapes, order, dtype, threads)


@given(STEPS, shapes_of([1, 2, 3]), st.integers(0, 2))
def test_random_programs_of_scalars(isa, dtype, threads, steps, shapes, order):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scalar, "MIN_CALLS", 2)
        check(steps, shapes, order, dtype, threads)


PARTS = [np.s_[1:], np.s_[:-1], np.s_[::2], ..., np.s_[..., :1], 0, np.s_[::-1], np.s_[:0]]
#: Each changes x, or returns a new tensor of its shape.
EDITS = [
    lambda x, y, part, axis: x.__setitem__(part, y[part] * 2),
    lambda x, y, part, axis: x.__setitem__(part, 1.5),
    lambda x, y, part, axis: x.__setitem__(part, x[part].__iadd__(y[part])),
    lambda x, y, part, axis: x.__isub__(y.mean(axis, keepdims=True)),
    lambda x, y, part, axis: x.__setitem__(np.s_[1:], y[:-1]),
    lambda x, y, part, axis: x.__setitem__(y > 0, 0.25),
    lambda x, y, part, axis: x * y.tanh(),
    lambda x, y, part, axis: x - y.sum(axis, keepdims=True),
    lambda x, y, part, axis: pg.roll(x, 1, axis) + y[0],
    lambda x, y, part, axis: x * ((y > 0) & (x < 1)).sum(axis, keepdims=True),
    lambda x, y, part, axis: x.cumsum(axis),
]
LAYOUTS = [lambda x: x, lambda x: x.T.clone().T, lambda x: pg.concatenate([x[:1], x])[1:]]


@settings(max_examples=settings().max_examples * 3)
@given(
    st.lists(
        st.tuples(st.sampled_from(EDITS), NUMBERS, NUMBERS, st.sampled_from(PARTS)), min_size=3
    ),
    st.sampled_from([(20, 3), (13, 13), (20,), (2, 2), (9, 8, 3), (3, 20)]),
    st.lists(st.sampled_from(LAYOUTS), min_size=3, max_size=3),
    st.sampled_from([64, 256]),
)
def test_random_writes_to_arguments_and_captured_tensors(native, edits, shape, layouts, tile_bytes):
    def scenario(wrap):
        def make(i):
            return layouts[i](pg.randn(*shape))

        def function(a, b):
            pool = [captured, a, b]
            for edit, first, second, part in edits:
                x, y = pool[first % len(pool)], pool[second % len(pool)]
                if (result := edit(x, y, part, first % len(shape))) is not None:
                    pool.append(result)
            return pool[-1] * 1

        captured, function = make(2), wrap(function)
        for _ in range(4):
            yield function(a := make(0), b := make(1)), a, b, captured

    with scaled_down(tile_bytes):
        agree(scenario)


def partly_written(x):
    x[0] = 1.0
    return x * ((x @ pg.eye(512)) @ pg.eye(512)).tanh() + 1


def normalized_in_place(x):
    x /= x.sum(-1, keepdims=True)
    return x.sum(-1)


@pytest.mark.parametrize(
    ("function", "shape"), [(partly_written, (1024, 512)), (normalized_in_place, (5000, 3))]
)
def test_an_argument_that_is_written_once_had_a_value_before(native, function, shape):
    def scenario(wrap):
        wrapped = wrap(function)
        yield [wrapped(pg.rand(*shape)) for _ in range(4)]

    agree(scenario)


def test_two_captured_tensors_on_one_numpy_array(native):
    def scenario(wrap):
        values = np.ones(5, "float32")
        u, v = pg.from_numpy(values), pg.from_numpy(values)
        function = wrap(lambda x: (v * x, u.__iadd__(x), v * x)[::2])
        yield [function(pg.rand(5)) for _ in range(5)]

    agree(scenario)


def test_deferred_values_reach_nested_functions_threads_and_numpy(native, monkeypatch):
    class InAThread(autograd.Function):
        @staticmethod
        def forward(ctx, x):
            with ThreadPoolExecutor() as pool:
                return Tensor(pool.submit(x.numpy).result())

    def function(x):
        scratch = np.ones(len(x), "float32")
        sums = inner((x[:, None] * x).sum(0))
        product = (x[:, None] * x) * pg.from_numpy(scratch)
        scratch[:] = 0
        return sums + product.sum(0) + InAThread.apply((x[:, None] + x).sum(0))

    monkeypatch.setattr(deferring, "MIN_BYTES", 256)
    inner, jitted = pg.jit(lambda x: x + 1), pg.jit(function)
    for x in map(pg.rand, (20, 21, 22, 23)):
        np.testing.assert_equal(jitted(x).numpy(), function(x).numpy())


def test_the_first_calls_need_no_memory_for_what_is_fused():
    code = """if True:
        import resource, pygrad as pg
        x, distances = pg.randn(4000, 3, requires_grad=True), pg.rand(4000, 4000)
        def loss():
            return (((x[:, None] - x[None]) ** 2).sum(-1).sqrt() - distances).square().mean()
        gradient = pg.jit(lambda: pg.autograd.grad(loss(), [x]))
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        [gradient() for _ in range(4)]
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / before)
    """
    environment = {k: v for k, v in os.environ.items() if k != "PYGRAD_BACKEND"}
    assert float(subprocess.check_output([sys.executable, "-c", code], env=environment)) < 1.6


def replayed(function, *inputs):
    """Return the program's lines, once its results have been compared with eager mode's."""
    jitted = pg.jit(function)
    for _ in range(4):
        results = jitted(*inputs)
    np.testing.assert_equal([x.numpy() for x in results], [x.numpy() for x in function(*inputs)])
    return str(jitted).splitlines()[1:], jitted._cache.latest.executor.arena_bytes


def with_gradient(loss):
    def function(x, *data):
        value = loss(x, *data)
        return value.detach(), *autograd.grad(value, [x])

    return function


def stress(x, distances):
    return (((x[:, None] - x[None]) ** 2).sum(-1).sqrt() - distances).square().sum()


def test_forward_and_backward_share_one_loop(native):
    x, distances = pg.randn(600, 3, requires_grad=True), pg.rand(600, 600)
    lines, arena = replayed(with_gradient(stress), x, distances)
    assert sum("fused{" in line for line in lines) == 1
    assert arena < distances.size * 4 / 2


def test_a_large_value_is_computed_again_if_backward_needs_the_sum(native):
    x, distances = pg.randn(600, 3, requires_grad=True), pg.rand(600, 600)
    lines, arena = replayed(with_gradient(lambda *given: stress(*given).log()), x, distances)
    assert sum("fused{" in line for line in lines) == 2
    assert arena < 3 * distances.size * 4


def test_a_stencil_is_one_loop_for_each_step(native):
    def diffuse(u):
        for _ in range(5):
            u = u + 0.1 * (sum(pg.roll(u, k, axis) for k in (1, -1) for axis in (0, 1)) - 4 * u)
        return [u]

    assert ["fused{" in line for line in replayed(diffuse, pg.randn(150, 90))[0]] == [True] * 5


def test_indexing_and_stack_become_scalar_code(native):
    def steps(y):
        for _ in range(30):
            y = y + 0.01 * pg.stack([y[0] - y[0] * y[1], pg.where(y[1] > 1, y[0].exp(), y[1])])
        return y.sum()

    (line,), _ = replayed(with_gradient(steps), Tensor([1.0, 0.5], requires_grad=True))
    assert "scalar{" in line


@pytest.mark.parametrize("size", [3, 9000])
def test_nan_and_the_zero_gradient_rule(native, size):
    def loss(x):
        return (pg.where(x > 0, x.sqrt(), x * 2).exp() * x.max().sign()).sum()

    values = np.resize([-1.0, 0.5, 2.0], size)
    _, gradient = with_gradient(loss)(x := Tensor(values, requires_grad=True))
    assert gradient.isfinite().all()
    replayed(with_gradient(loss), x)
    values[-1] = np.nan
    replayed(with_gradient(loss), Tensor(values, requires_grad=True))


def test_a_mean_does_not_overflow_in_tiles(native):
    x = pg.full((300, 200), 1e38)
    jitted = pg.jit(lambda x: (x * 2).mean())
    assert [jitted(x).item() for _ in range(4)] == [pytest.approx(2e38)] * 4


def test_a_write_before_a_refused_index_happens_and_one_after_it_does_not(native):
    before, after = pg.zeros(9000), pg.zeros(9000)

    @pg.jit
    def step(x, i):
        before.copy_(before + x * 2)
        picked = x[i].sum()
        after.copy_(after + x * 2)
        return picked

    x = pg.ones(9000)
    for _ in range(4):
        step(x, Tensor([5]))
    with pytest.raises(IndexError, match="9000"):
        step(x, Tensor([9000]))
    assert (before.min().item(), after.max().item()) == (10, 8)


def test_fit_and_predict_are_fused_too(native):
    class Radial(pg.nn.Module):
        def __init__(self):
            super().__init__()
            self.centres = pg.nn.Parameter(pg.randn(50, 3))

        def forward(self, x):
            return (-((x[:, None] - self.centres) ** 2).sum(-1)).exp().sum(-1, keepdims=True)

    x, y, predictions, loops = normal(512, 3), normal(512, 1), [], []
    for jit in (True, False):
        pg.manual_seed(0)
        model = pg.Model(Radial())
        model.compile("adam", "mse", jit=jit)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(fusion, "tiled", lambda *a: loops.append(1) or tiling.tiled(*a))
            model.fit(x, y, epochs=3, batch_size=128, verbose=0)
        assert bool(loops) == jit
        loops.clear()
        predictions.append(model.predict(x))
    np.testing.assert_equal(*predictions)
