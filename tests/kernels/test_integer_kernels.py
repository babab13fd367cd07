"""The kernels for any dtype against NumPy: integers, casts, orders, draws and indices."""

import itertools

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor
from pygrad.kernels import checks, dispatch, elementwise, native
from pygrad.kernels.tracer import Tracer
from pygrad.ops.table import KERNELS

INTEGERS = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
DTYPES = [*INTEGERS, "f4", "f8"]
UNARY = "negative square floor abs sign relu invert isnan isfinite"
BINARY = (
    "add subtract multiply masked_product floor_divide remainder power maximum minimum bitwise_and "
    "bitwise_or bitwise_xor equal not_equal less less_equal greater greater_equal"
)
ARITIES = dict.fromkeys(UNARY.split(), 1) | dict.fromkeys(BINARY.split(), 2)
ARITIES |= {"clip": 3, "where": 3}


@pytest.fixture(autouse=True)
def _all_in_c(isa, monkeypatch):
    """Run large plans in C too, as a replay does, and fail on one that C cannot run."""

    class InC(Tracer):
        def on_call(self, plan, arrays):
            assert plan.struct is not None or not dispatch.use_c or not plan.out.size, plan

    monkeypatch.setattr(elementwise, "NumpyWhenEager", lambda plan: plan)
    dispatch.forget_plans()
    with dispatch.tracing(InC()):
        yield
    dispatch.forget_plans()


@pytest.fixture
def _once(isa):
    if isa != native.available_isas()[0]:
        pytest.skip("all the ISAs share this kernel")


once = pytest.mark.usefixtures("_once")


def edges(dtype):
    if dtype == "?":
        return np.array([False, True])
    if dtype[0] == "f":
        return np.array([0.0, -0.0, 1, -1, 2.5, 1e-42, -1e30, np.inf, -np.inf, np.nan], dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = {low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, high // 2 + 1, high - 1, high}
    return np.array(sorted(x for x in values if x >= low), dtype)


def drawn(dtype, *shape, seed=0):
    """Return values of which half are edge cases, and so repeat."""
    random = np.random.default_rng(seed)
    plain = random.normal(size=shape) if dtype[0] == "f" else random.integers(0, 2**62, shape)
    picked = random.choice(edges(dtype), shape)
    return np.where(random.random(shape) < 0.5, picked, np.asarray(plain).astype(dtype))


def assert_same(ours, expected):
    np.testing.assert_array_equal(ours.numpy(), expected, strict=True)


def assert_backends_agree(compute):
    ours = compute()
    with pg.use_backend("numpy"):
        assert_same(ours, compute().numpy())


def apply(name, *tensors):
    return Tensor._wrap(KERNELS[name](*[x._array for x in tensors]))


@once
@pytest.mark.parametrize("kind", INTEGERS)
def test_each_function_at_its_edge_cases(kind):
    for name, arity in ARITIES.items():
        if kind == "?" and name in ("subtract", "negative", "sign"):
            with pytest.raises(TypeError):
                apply(name, *[Tensor([True])] * arity)
            continue
        cases = np.array(list(itertools.product(edges(kind), repeat=arity)), kind)
        cases = cases[cases[:, 1] >= 0] if name == "power" else cases
        inputs = [Tensor(column) for column in cases.T]
        assert_backends_agree(lambda name=name, inputs=inputs: apply(name, *inputs))


@once
def test_a_negative_exponent_is_refused():
    x, exponents = Tensor(np.full(5000, 3)), np.full(5000, 2)
    exponents[-1] = -1
    with pytest.raises(ValueError, match="negative integer powers"):
        x **= Tensor(exponents)
    assert set(x.tolist()) <= {3, 9}  # NumPy raises the error, and may get part of the way


@once
@pytest.mark.parametrize(
    ("first", "second"), [("?", "?"), ("i1", "u1"), ("i4", "i8"), ("u2", "u8")]
)
def test_layouts_broadcasts_and_mixed_dtypes(first, second, threads):
    threads(3)
    for rows, cols in [(1, 1), (5, 3), (700, 13), (3, 8200), (130, 1030)]:
        a, b = drawn(first, 2, rows, cols), drawn(second, 2, rows, cols, seed=1)
        for key in [..., np.s_[0, :, :1], np.s_[:, :1], np.s_[0, 0, 0], np.s_[:, ::-1, ::-1]]:
            x, y = Tensor(a), Tensor(b)[key]
            assert_same(x + y, a + b[key])
            assert_same(x.T < y.broadcast_to(a.shape).T, (a < b[key]).T)
        y = Tensor(b)
        y[:, :, ::2] ^= Tensor(a.astype(second))[0, :, ::2]
        b[:, :, ::2] ^= a.astype(second)[0, :, ::2]
        assert_same(y, b)


@pytest.mark.parametrize("source", DTYPES)
def test_casts(source):
    for target, shape in itertools.product(DTYPES, [(3, 5), (2, 1100)]):
        values = drawn(source, *shape)
        if source[0] == "f" and target[0] in "iu":  # NumPy's overflow depends on the CPU
            assert Tensor(values).astype(target).dtype == target
            info, uniform = np.iinfo(target), np.random.default_rng(0).random(shape) * 0.999
            values = (info.min + uniform * (float(info.max) - info.min)).astype(source)
        expected = values.astype(target)
        assert_same(Tensor(values).astype(target), expected)
        out = pg.zeros(shape[::-1], dtype=target)
        out.T[...] = Tensor(values)[:, ::-1]
        assert_same(out.T, expected[:, ::-1])
        out[...] = Tensor(values)[0, 0]
        assert_same(out, np.full(out.shape, expected[0, 0]))


@once
@pytest.mark.parametrize("kind", DTYPES)
def test_reductions(kind):
    names = ["any", "all"] + ["sum", "prod", "max", "min"] * (kind in INTEGERS)
    rare = np.arange(3 * 40).reshape(3, 1, 40) % 79 == 78
    for values in [drawn(kind, 3, 4, 37), rare.astype(kind), (~rare).astype(kind)]:
        for name, axis in itertools.product(names, [None, 0, 2, (0, 2), (1, 2), ()]):
            assert_same(getattr(Tensor(values), name)(axis=axis), getattr(values, name)(axis))
            assert_same(getattr(Tensor(values).T, name)(axis=axis), getattr(values.T, name)(axis))
        for axis in [None, 0, 1, 2] * (kind in INTEGERS):
            assert_same(Tensor(values).cumsum(axis), values.cumsum(axis))
    empty = np.zeros((2, 0, 3), kind)
    for name in names[:4]:
        assert_same(getattr(Tensor(empty), name)(1), getattr(empty, name)(1))


@pytest.mark.parametrize("kind", DTYPES)
def test_argmax_and_argmin(kind):
    for shape in [(1, 1, 1), (3, 4, 17), (2, 2, 1030)]:
        values = drawn(kind, *shape)
        for a in (values, np.where(values == values, values, values.dtype.type(1))):
            for name, axis in itertools.product(["argmax", "argmin"], [None, 0, 1, -1]):
                for view in (lambda x: x, lambda x: x.swapaxes(1, 2), lambda x: x[:, ::-1]):
                    assert_same(
                        getattr(view(Tensor(a)), name)(axis=axis), getattr(view(a), name)(axis)
                    )


@once
@pytest.mark.parametrize("kind", DTYPES)
def test_sorting_is_stable_with_nan_last(kind):
    for shape in [(1, 1), (7, 20), (33, 49), (2, 300), (1, 33_000)]:
        values = drawn(kind, *shape)
        for axis in (0, 1):
            expected = np.sort(values, axis, kind="stable")
            assert_same(Tensor(values).argsort(axis), values.argsort(axis, kind="stable"))
            for backend in ("native", "numpy"):
                with pg.use_backend(backend):
                    ours = Tensor(values).sort(axis=axis)
                assert_same(ours, expected)
                assert (np.signbit(ours.numpy()) == np.signbit(expected)).all()
            assert_same(Tensor(expected).sort(axis=axis), expected)


@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial_draws_the_same_on_both_backends(replacement):
    def draw(weights, samples):
        pg.manual_seed(3)
        return pg.multinomial(weights, samples, replacement)

    for classes in (1, 2, 7, 300):
        weights = np.random.default_rng(0).random((20, classes)) * 1e300
        weights[:, 1::3], weights[:, 2::3] = 0, 1e-20
        positive = int((weights[0] > 0).sum())
        for samples in {1, min(positive, 4), positive}:
            assert_backends_agree(lambda w=weights, n=samples: draw(w, n))
            assert (draw(weights, samples).numpy() % 3 != 1).all()
    for bad, message in [(-1, "-1"), (np.nan, "nan"), (np.inf, "inf"), (0, "1 positive")]:
        with pytest.raises(ValueError, match=message):
            draw(np.array([[1, 2], [0, bad]]), 1)


@pytest.mark.parametrize("kind", ["?", "i2", "f4", "f8"])
def test_writes_through_an_index(kind):
    rows, cols = np.array([4, -1, 0, 4, 2]), np.array([[1], [-6], [1]], "i4")
    for key in [rows, np.s_[:, rows], np.s_[cols, :, rows], np.s_[1, ::-2, rows], np.s_[..., cols]]:
        expected = drawn(kind, 6, 5, 7).T
        x, shape = Tensor(expected.T).T, expected[key].shape
        for value in (drawn(kind, *shape, seed=1), drawn(kind, shape[-1], seed=2), np.int8(1)):
            x[key] = expected[key] = value
            assert_same(x, expected)
    for bad in (7, -8):
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
            x[[0, bad]] = 0
        assert_same(x, expected)


@once
@pytest.mark.parametrize("kind", DTYPES[1:])
def test_labels_of_any_dtype(kind):
    def checked(labels):
        return Tensor._wrap(checks.checked_labels(Tensor(labels)._array, 3, -100))

    labels = (np.arange(600) % 3).astype(kind)
    labels[5] = 0 if kind[0] == "u" else -100
    assert_same(checked(labels), labels.astype("i8"))
    for bad in [x for x in (*edges(kind), np.array(-100).astype(kind)) if x not in (0, 1, 2, -100)]:
        labels[-1] = bad
        with pytest.raises(ValueError, match="at position 599"):
            checked(labels)
