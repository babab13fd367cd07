"""The C kernels against NumPy, under each ISA, at sizes around their tile and block edges.

Any test that uses the `isa` fixture gets arrays that start as NaN and end at a guard page.
"""

import functools
import itertools
import operator

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, nn, optim, special  # noqa: F401 (it adds rows to KERNELS)
from pygrad.kernels import matmul, reductions
from pygrad.kernels.dispatch import run_into
from pygrad.nn import functional as F
from pygrad.ops import linalg, more_activations  # noqa: F401 (and so does that)
from pygrad.ops.table import KERNELS
from pygrad.testing import assert_close
from tests.helpers import T, normal

from .helpers import EDGES, same_on_both_backends

pytestmark = pytest.mark.usefixtures("isa")

# Each tail of the widest vector, and each side of the unrolled loops and of the chunks.
LENGTHS = [*range(1, 35), *(n + d for n in (48, 64, 80, 128, 256, 1024, 4096) for d in (-1, 0, 1))]
SPECIAL = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-30, -1e30, 0.5, 20]
INTEGERS_ONLY = {"bitwise_and", "bitwise_or", "bitwise_xor", "invert"}


def operand(values, turned):
    return Tensor(values.mT.copy()).swapaxes(-1, -2) if turned else Tensor(values)


def product_check(a, b, addend=0.0):
    """Work the product out once, as that is slow under emulation, and return an assertion."""
    a, b = a.astype(np.longdouble if a.size * b.size < 1e6 else float), b.astype(float)
    expected, scale = a @ b + addend, np.abs(a.astype(float)) @ np.abs(b) + np.abs(addend)

    def check(actual):
        assert actual.shape == expected.shape
        assert (np.abs(actual.numpy() - expected) <= 16 * np.finfo(actual.dtype).eps * scale).all()

    return check


def assert_product(actual, a, b, addend=0.0):
    product_check(a, b, addend)(actual)


def test_matmul_at_every_tile_edge(dtype):
    random, sides = np.random.default_rng(0), sorted({*range(1, 18), 32, 47, *EDGES})
    for rows, cols in itertools.product(sides, sides):
        depth = random.choice(EDGES)
        a, b = normal(rows, depth, dtype=dtype), normal(depth, cols, dtype=dtype, seed=1)
        check = product_check(a, b)
        for transpose_a, transpose_b in itertools.product((False, True), repeat=2):
            check(operand(a, transpose_a) @ operand(b, transpose_b))


@pytest.mark.parametrize(
    ("rows", "depth", "cols"),
    [(1, 9000, 1), (1, 700, 4500), (4500, 700, 1), (5, 1100, 301), (900, 530, 19), (19, 530, 900),
     (401, 513, 290), (3, 5000, 4), (5, 70_001, 9), (2, 600, 1001), (700, 1, 700), (97, 2100, 64)],
)  # fmt: skip
def test_matmul_across_blocks(rows, depth, cols, dtype):
    a, b, bias = (
        normal(*s, dtype=dtype, seed=len(s)) for s in ((rows, depth), (depth, cols), (cols,))
    )
    check = product_check(a, b, bias)
    for transpose_a, transpose_b in itertools.product((False, True), repeat=2):
        x, weight = operand(a, transpose_a), operand(b, transpose_b).T
        plain = F.linear(x, weight, bias)
        check(plain)
        assert_close(linalg.linear(x, weight, Tensor(bias), "relu"), plain.relu(), 0, 0)


def test_matmul_of_views_and_batches(dtype):
    a, b = normal(3, 2, 40, 70, dtype=dtype), normal(2, 70, 50, dtype=dtype)
    every, back, step = slice(None), slice(None, None, -1), slice(1, None, 2)
    for rows, depth, cols in itertools.product((every, back, step), repeat=3):
        for batch in (every, back, 0):
            ours = Tensor(a)[:, batch, rows, depth] @ Tensor(b)[batch, depth, cols]
            assert_product(ours, a[:, batch, rows, depth], b[batch, depth, cols])
    assert_product(
        Tensor(a) @ Tensor(b[0, :, :1]).broadcast_to((70, 9)), a, b[0, :, :1].repeat(9, 1)
    )


@pytest.mark.parametrize("depth", [5, 67, 4100])
def test_skinny_products_at_every_edge(depth, dtype):
    for long, short in itertools.product([1, 2, 3, 4, 7, 16, 17, 34, 43], [1, 2, 3, 5, 6, 16]):
        for rows, cols in {(long, short), (short, long)} if depth < 99 or long > 16 else ():
            a, b = normal(rows, depth, dtype=dtype), normal(depth, cols, dtype=dtype)
            bias = normal(cols, dtype=dtype)
            check, check_with_bias = product_check(a, b), product_check(a, b, bias)
            for turn in (False, True):
                check(Tensor(a) @ operand(b, turn))
                check_with_bias(linalg.linear(Tensor(a), operand(b, turn).T, Tensor(bias)))


@pytest.mark.parametrize("rows", [1, 2, 3, 4])
def test_a_few_rows_times_a_large_matrix(rows, dtype):
    a, b = normal(rows, 83, dtype=dtype), normal(83, 1707, dtype=dtype)
    for turn in (False, True):
        assert_product(operand(a, turn) @ Tensor(b), a, b)


@pytest.mark.parametrize(
    "shape", [(7, 5, 3), (100, 600, 70), (70, 40, 2), (2, 300, 200), (2, 700, 500)]
)
@pytest.mark.parametrize("turn", [False, True])
def test_matmul_accumulates_and_applies_a_gradient(shape, turn, dtype):
    rows, depth, cols = shape
    a, b = normal(rows, depth, dtype=dtype), normal(depth, cols, dtype=dtype)
    start, result = normal(rows, cols, dtype=dtype, seed=1), normal(rows, cols, dtype=dtype, seed=2)

    def compute():
        out, other = Tensor(start), Tensor(result)
        arrays = out._array, operand(a, turn)._array, operand(b, turn)._array
        made_from = matmul.Product(
            *(x.layout for x in arrays[1:]), False, False, arrays[0].layout, None, False
        )
        run_into(made_from.plan_with(KERNELS["relu_gradient"]), *arrays, out._array, other._array)
        return [out]

    assert_close(compute()[0], (a @ b + start) * (result > 0), 1e-4, 1e-4)
    same_on_both_backends(compute, atol=1e-4)


@pytest.mark.parametrize("name", sorted(set(KERNELS) - INTEGERS_ONLY))
def test_elementwise_functions(name, dtype):
    kernel = KERNELS[name]
    count = {"where": 3, "clip": 3}.get(name) or getattr(kernel.numpy, "nin", 0)
    count = count or kernel.numpy.__code__.co_argcount
    awkward = np.array(list(itertools.product(SPECIAL, repeat=count)), dtype).T
    cases = [awkward, *(normal(count, n, dtype=dtype) for n in [*LENGTHS, 2049, 40_000])]
    if name in ("logistic_loss", "tanh_gradient"):  # whose second input lies within [-1, 1]
        cases = [np.stack([x, np.tanh(y)]) for x, y in cases]
    if name.startswith("log_loss"):  # of probabilities
        cases = [np.abs(np.tanh(case)) for case in cases]
    if name == "betaln":  # near a pole, rounding x + y would move the result
        cases[1:] = [np.round(case * 4096) / 4096 for case in cases[1:]]
    calls = [[Tensor(row)._array for row in case] for case in cases]
    for inputs in calls:
        assert kernel.plan(*(x.layout for x in inputs)).struct, "it has no C version"
    same_on_both_backends(lambda: [Tensor._wrap(kernel(*inputs)) for inputs in calls])


def test_floor_division_is_exact(dtype):
    x, y = normal(2, 3000, dtype=dtype)
    whole = np.round(normal(3000, dtype=dtype, seed=1) * 99) * y  # on the edge of a jump
    tiny = np.finfo(dtype).smallest_subnormal
    for a in (x, x * 1e6, x * 1e18, x * 9 * tiny, whole, np.nextafter(whole, 0), np.round(x * 9)):
        for b in (y, np.round(y * 3)):
            with np.errstate(all="ignore"):
                expected = divmod(a, b)
            for ours, theirs in zip((Tensor(a) // b, Tensor(a) % b), expected):
                assert_close(ours, theirs, 0, 0)
                assert (np.signbit(ours.numpy()) == np.signbit(theirs))[b != 0].all()


@pytest.mark.parametrize("combine", [operator.and_, operator.or_, operator.xor])
def test_logic_takes_any_byte_but_zero_as_true(combine):
    for length in LENGTHS:
        x, y = np.random.default_rng(0).choice(np.uint8([0, 0, 1, 2, 255]), (2, length))
        ours = combine(pg.from_numpy(x.view(bool)), pg.from_numpy(y.view(bool)))
        assert ours.numpy().tobytes() == combine(x != 0, y != 0).tobytes()


def test_softmax_along_an_inner_axis(dtype):
    shapes = [(2, n, m) for n in (1, 2, 33, 70) for m in (7, 8, 9, 16, 17, 64, 129, 260)]
    for shape in [*shapes, (1, 30_000, 9)]:
        values = normal(*shape, dtype=dtype) * 3
        values[0, 0, 0], values[-1, -1, -1] = -np.inf, np.nan
        with np.errstate(all="ignore"):
            powers = np.exp(values.astype(float))
            expected = powers / powers.sum(1, keepdims=True)
            for x in (Tensor(values), Tensor(values.T).T):
                assert_close(x.softmax(1), expected)
                assert_close(x.log_softmax(1), np.log(expected))


def test_joins_and_chains_of_small_kernels(dtype):
    for rows in (1, 3, 31, 32, 33, 64, 65):  # on both sides of what a series can hold
        values = normal(rows, 4, 16, dtype=dtype)
        for x, same in ((Tensor(values), values), (Tensor(values).T, values.T)):
            assert_close(
                pg.concatenate([x, x[:, :0], x > 0], 1), np.concatenate([same, same > 0], 1)
            )
            assert_close(x.pad((2, 1), constant_values=7), np.pad(same, (2, 1), constant_values=7))
            assert_close(x[::-1].sum((0, 2)), same.sum((0, 2)), 1e-4, 1e-4)
            assert_close(x.softmax(0), np.exp(same) / np.exp(same).sum(0))


@pytest.mark.parametrize(
    "other", ["bool", "uint8", "int16", "int32", "int64", "float32", "float64"]
)
def test_broadcasting_strides_and_casts(other, dtype):
    a, b = normal(3, 70, 130, dtype=dtype), (np.abs(normal(3, 130, 70)) * 3).astype(other)
    for view in (
        lambda x: x,
        lambda x: x[0, :, :1],
        lambda x: x[:, :1],
        lambda x: x[::-1, ::-1, ::-1],
        lambda x: x[0, 0, 0],
    ):
        y, values = view(Tensor(b).swapaxes(1, 2)), view(b.swapaxes(1, 2))
        assert_close(Tensor(a) - y, a - values)
        assert_close(Tensor(a) > y, a > values)
        assert_close(y.clone(), values, 0, 0)
        target = pg.zeros(130, 140, 3, dtype=dtype)
        target.T[:, ::-2] = y
        assert_close(target.T[:, ::-2], np.broadcast_to(values, a.shape).astype(dtype))


def test_transposing_at_every_edge(dtype):
    for rows, cols in itertools.product([*range(1, 18), 31, 32, 33, 63, 64, 65], repeat=2):
        values = normal(rows, cols, dtype=dtype)
        assert_close(Tensor(values).T.clone(), values.T, 0, 0)


def test_integer_copies_keep_every_bit():
    for kind in ("int32", "int64"):
        bits = np.random.default_rng(0).integers(0, 256, (40, 320), np.uint8).view(kind)
        bits[0, :3] = [1, -1, np.iinfo(kind).max - 2 ** (np.iinfo(kind).bits - 10)]
        assert_close(Tensor(bits).T.clone(), bits.T)


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min"])
def test_reductions(name, dtype):
    shapes = [(3, n, m) for n in (1, 9, 128, 129, 300) for m in (1, 2, 17, 64, 65, 129, 1030)]
    for shape in [*shapes, (2, 4097, 1), (1, 20_000, 3), (1, 1, 600_000)]:
        values = normal(*shape, dtype=dtype)
        for axis in (None, 0, 1, 2, (0, 2), (1, 2)):
            expected = getattr(np, name)(values.astype(float), axis)
            tolerance = 8 * np.finfo(dtype).eps * np.sqrt(values.size / expected.size)
            assert_close(getattr(pg, name)(values, axis=axis), expected, tolerance, tolerance)


def test_products_and_running_sums(dtype):
    for shape in [(5, 1, 1), (9, 130, 1), (1, 4099, 1), (2, 129, 17), (3, 4, 513), (2, 300, 1030)]:
        values = 1 + normal(*shape, dtype=dtype) / 100
        x = Tensor(values, True)
        assert_close(x.prod(1), values.prod(1, float), 1e-4 if dtype == "float32" else 1e-12)
        others = values.prod(1, float, keepdims=True) / values
        assert_close(
            pg.autograd.grad(x.prod(1).sum(), x)[0],
            others,
            4 * np.finfo(dtype).eps * (shape[1] if dtype == "float64" else 1),
        )
        assert_close(x.cumsum(1), values.cumsum(1, float).astype(dtype), 0, 0)
        expected = values[:, ::-1].cumsum(1, float)[:, ::-1].astype(dtype)
        assert_close(pg.autograd.grad(x.cumsum(1), x, values)[0], expected, 0, 0)


def test_indexing_by_arrays_puts_each_axis_where_numpy_does(dtype):
    values, random = normal(5, 6, 7, 8, dtype=dtype), np.random.default_rng(0)
    arrays = [random.integers(-4, 4, shape) for shape in (3, (2, 1), (2, 3), 1)]
    items = [*arrays, *arrays, 2, -1, slice(None), slice(None, None, -2), slice(1, 2), None, ...]
    for _ in range(150):
        key = [items[i] for i in random.integers(len(items), size=random.integers(3))]
        key.insert(random.integers(len(key) + 1), arrays[random.integers(4)])
        key = (items[random.integers(len(items) - 1)], *key)
        if sum(item is ... for item in key) > 1:
            continue
        for other in ("bool", "int16", dtype):
            typed = values.astype(other)
            assert_close(Tensor(typed).T[::-1][key], typed.T[::-1][key], 0, 0)
        x, expected = Tensor(values, True), np.zeros_like(values)
        np.add.at(expected, key, values[key])
        assert_close(pg.autograd.grad(x[key], x, values[key])[0], expected)
    for bad in (-7, 6):
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
            Tensor(values)[:, [0, bad]]
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
            pg.take_along_axis(values, np.full((5, 1, 7, 8), bad), 1)


def test_floor_near_whole_numbers_and_where_fractions_end(dtype):
    edge = 1 / np.finfo(dtype).eps
    wholes = np.array([0, 1, 2, 3, edge / 2, edge - 1, edge, edge + 1, 2 * edge + 2], dtype)
    values = np.outer([1, -1], [wholes, *(np.nextafter(wholes, x) for x in (0, np.inf))])
    assert (
        pg.floor(values.astype(dtype)).numpy().tobytes() == np.floor(values).astype(dtype).tobytes()
    )


def test_normal_draws(dtype):
    same_on_both_backends(lambda: [pg.manual_seed(0) or pg.randn(999, dtype=dtype)], atol=1e-5)


@pytest.mark.parametrize("name", ["sum", "max", "min"])
def test_reductions_at_every_edge(name, dtype):
    for n in LENGTHS:
        values = (normal(3, n, dtype=dtype) * 100).round()  # whose sums are exact
        for x, axis in itertools.product((values, values.T.copy()), (0, 1)):
            assert_close(getattr(pg, name)(x, axis=axis), getattr(np, name)(x, axis), 0, 0)


def test_a_wrong_probability_is_found_at_either_end(dtype):
    for n in LENGTHS:
        half = np.full(n, 0.5, dtype)
        assert_close(F.binary_cross_entropy(Tensor(half), half), -np.log(half[0]))
        for place in (0, n - 1):
            wrong = half + (np.arange(n) == place)
            with pytest.raises(ValueError, match=r"1\.5"):
                F.binary_cross_entropy(Tensor(wrong), half)


def test_softmax_and_cross_entropy(dtype):
    for rows, cols in [
        *((5, n) for n in {*EDGES[1:], *LENGTHS[1:]}),
        (3, 1025),
        (2, 70_000),
        (5000, 10),
        (37, 3),
    ]:
        values, labels = normal(rows, cols, dtype=dtype) * 10, np.arange(rows) * 7 % cols
        labels[1] = -100

        def compute(values=values, labels=labels):
            x = T(values)
            loss = F.cross_entropy(x, labels)
            loss.backward()
            return x.softmax(), x.log_softmax(), x.softmax(0), loss, x.grad

        same_on_both_backends(compute)


def test_rows(dtype):
    for rows, cols in [*((5, n) for n in LENGTHS), (9, 2), (50, 33), (3000, 70)]:
        index = np.random.default_rng(0).integers(-rows, rows, 2 * rows)

        def compute(shape=(rows, cols), index=index):
            x = T(normal(*shape, dtype=dtype))
            (x[index] ** 2).sum().backward()
            return x[index], x.grad

        same_on_both_backends(compute)


def test_both_backends_draw_the_same_bits(dtype):
    def compute():
        pg.manual_seed(5)
        sizes = (*LENGTHS, 50_000)
        return [
            f(n)
            for n in sizes
            for f in (
                lambda n: pg.rand(n, dtype=dtype),
                lambda n: F.dropout(pg.ones(n, dtype=dtype), 0.3),
            )
        ]

    same_on_both_backends(compute, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("batch", "width"),
    [(1, 1), (1, 130), (7, 17), (33, 64), (20, 65), *((n % 7 + 1, n) for n in EDGES[1:-3])],
)
@pytest.mark.parametrize("nonlinearity", ["tanh", "relu", "sigmoid", "lstm", "gru"])
def test_recurrence(batch, width, nonlinearity, dtype):
    kind = {"lstm": nn.LSTM, "gru": nn.GRU}.get(nonlinearity)
    kind = kind or functools.partial(nn.RNN, nonlinearity=nonlinearity)
    rnn = kind(3, width, batch_first=True, bidirectional=True, dtype=dtype)

    def compute():
        results = []
        for lengths in (None, np.arange(batch) * 5 % 13):
            x, first = T(normal(batch, 12, 3), dtype), T(normal(2, batch, width), dtype)
            outputs, last = rnn(x, (first, -first) if kind is nn.LSTM else first, lengths)
            last = pg.stack(last) if kind is nn.LSTM else last
            with pg.no_grad():  # which keeps no gates
                results.append(rnn(x, None, lengths)[0])
            total = outputs.sin().sum() + last.sin().sum()
            results += [outputs, last, *pg.autograd.grad(total, [x, first, *rnn.parameters()])]
        return results

    same_on_both_backends(compute, atol=2e-4 if dtype == "float32" else None)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (optim.SGD, {}),
        (optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        (optim.Adam, {"amsgrad": True, "maximize": True}),
        (optim.AdamW, {}),
        (optim.RMSprop, {"centered": True, "momentum": 0.5}),
        (optim.Adagrad, {"lr_decay": 0.1}),
        (optim.Adadelta, {}),
        (optim.Adamax, {}),
        (optim.NAdam, {}),
        (optim.RAdam, {}),
    ],
)
def test_updates(kind, options, dtype):
    def compute():
        weights = [T(normal(n, dtype=dtype)) for n in (*LENGTHS, 30_001)]
        optimizer = kind(weights, lr=0.01, **options)
        for step in range(3):
            for w in weights:
                w.grad = normal(w.size, seed=step + 1)
            optimizer.step()
        return weights

    same_on_both_backends(compute)


def test_results_do_not_depend_on_the_thread_count(threads, dtype):
    def compute(count):
        threads(count)
        pg.manual_seed(0)
        rnn = nn.RNN(40, 70, batch_first=True, dtype=dtype)
        net = nn.MLP([70, 530, 129, 3], "tanh", dropout=0.1).astype(dtype)
        weights = [*rnn.parameters(), *net.parameters()]
        hidden = rnn(pg.randn(61, 11, 40))[0][pg.randint(61, size=70)]
        F.cross_entropy(net(hidden), pg.randint(3, size=(70, 11)), axis=-1).backward()
        optim.Adam(weights).step()
        big = pg.randn(700, 900, dtype=dtype)
        more = [
            big.sum(),
            big.mean(0),
            big.softmax(),
            big @ big[0],
            big[:, 0] @ big,
            big[:3] @ big.T,
        ]
        return [x.numpy().tobytes() for x in (*weights, *(w.grad for w in weights), *more)]

    assert compute(1) == compute(2) == compute(3) == compute(7)


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f4", "f8"])
@pytest.mark.parametrize("axis", [0, 1])
def test_running_products(isa, dtype, axis):
    values = np.random.default_rng(0).choice([1, 1, 1, 2, 3], (6, 19)).astype(dtype)
    ours = Tensor._wrap(reductions.cumprod(Tensor(values)._array, axis))
    np.testing.assert_array_equal(ours.numpy(), values.cumprod(axis), strict=True)
