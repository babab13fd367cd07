"""`vmap`: its axes, and all that a function may do besides calling ops."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, nn
from pygrad.nn import functional as F
from pygrad.testing import assert_close
from tests.helpers import T, normal
from tests.jit_helpers import agree

X, W = normal(4, 3), normal(3)


def check(function):
    """Compare function(x, w), mapped over x, with a loop: two orders of gradient, and replayed."""

    def derivatives(mapped, x, w):
        y = mapped(x, w)
        first = pg.autograd.grad(y.sin().sum(), [x, w], create_graph=True)
        second = pg.autograd.grad(sum((g * g).sum() for g in first), [x, w])
        return [z.detach() for z in (y, *first, *second)]

    mapped = pg.vmap(function, (0, None))
    expected = derivatives(lambda x, w: pg.stack([function(row, w) for row in x]), T(X), T(W))
    for ours, theirs in zip(derivatives(mapped, T(X), T(W)), expected):
        assert_close(ours, theirs)
    check_first_order(function)


def check_first_order(function):
    mapped, total = pg.vmap(function, (0, None)), lambda x, w: function(x, w).sin().sum()
    each = [pg.grad(total, (0, 1))(row, W) for row in X]
    inside = pg.vmap(pg.grad(total, (0, 1)), (0, None))
    outside = pg.grad(lambda x, w: mapped(x, w).sin().sum(), (0, 1))
    with pg.use_backend("native"):
        for transform, combine in (inside, np.array), (outside, sum):
            jitted = pg.jit(transform)
            for scale in (1, 0.5, 0.6, 0.7, 1):
                by_x, by_w = jitted(X * scale, W * scale)
                if scale == 1:
                    assert_close(by_x, np.array([g[0] for g in each]))
                    assert_close(by_w, combine([g[1] for g in each]))
            assert "was replayed" in jitted.explain()


def test_axes_and_trees(backend):
    def f(p, scale, *, name):
        return {name: p["a"] * p["b"][0] * scale, "b": p["b"][1], "none": None, "one": 1}

    axes = ({"b": (None, -1), "a": 1}, None)
    out_axes = {"y": -1, "b": 0, "none": 0, "one": None}
    found = pg.vmap(f, axes, out_axes)({"a": X.T, "b": (W, [1, 2, 3, 4])}, 2, name="y")
    np.testing.assert_equal(found, {"y": (X * W * 2).T, "b": [1, 2, 3, 4], "none": None, "one": 1})
    assert_close(pg.vmap(lambda x: x, in_dims=1, out_dims=0)(X), X.T)
    assert pg.vmap(lambda x: 7)(X).tolist() == [7] * 4
    assert pg.vmap(lambda x: x.sum() * W)(X[:0]).shape == (0, 3)
    assert pg.vmap(np.sin)(X.astype("float32")).dtype == "float32"
    assert pg.vmap(pg.grad(np.sum))(X.astype("float32")).dtype == "float64"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: pg.vmap(np.add)(X, W), ValueError, r"one length.*\[3, 4\]"),
        (lambda: pg.vmap(np.sin, None)(X), ValueError, "there are none"),
        (lambda: pg.vmap(np.add)(X, 2.0), ValueError, r"axis 0 of an argument of shape \(\)"),
        (lambda: pg.vmap(np.add, (0,))(X, X), ValueError, "sequence of 1.*sequence of 2"),
        (lambda: pg.vmap(np.sin, 0, (0, 0))(X), ValueError, "out_axes.*one value"),
        (lambda: pg.vmap(np.sin, 0, None)(X), ValueError, "differs between examples"),
        (lambda: pg.vmap(lambda x, y: x)(X, y=X), TypeError, "by keyword"),
        (lambda: pg.vmap(np.sin, 1, in_dims=1), TypeError, "one option"),
        (lambda: pg.vmap(np.sin, randomness="any"), ValueError, "'same'"),
        (lambda: pg.vmap(lambda x: "text")(X), TypeError, "not a str"),
    ],
)
def test_wrong_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def write_through_an_index(x):
    (y := x.clone())[None][x.argmax() * 0][0] = 1
    return y


def read_after_a_write(x):
    row = (y := pg.stack([x, x]))[x.argmax() * 0]
    y += 1
    return row


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x * x[0].item(), "Python cannot read"),
        (lambda x: x if x.sum() > 0 else -x, "pg.where"),
        (lambda x: x[x > 0], "decide a shape"),
        (lambda x: x[: x.argmax()], "decide a shape"),
        (lambda x: x.copy_(0), "mapped argument"),
        (lambda x, outside=pg.zeros(3): outside.copy_(x), "from outside"),  # noqa: B008
        (lambda x: (x * T(1.0)).sum().backward(), "use pg.grad"),
        (write_through_an_index, "copy and not a view"),
        (read_after_a_write, "copy and not a view"),
    ],
)
def test_what_cannot_be_mapped_raises_and_changes_nothing(function, message):
    with pytest.raises(RuntimeError, match=message):
        pg.vmap(function)(x := Tensor(X))
    assert_close(x + 0, X)


def test_batch_norm_must_be_in_eval_mode():
    layer, x = nn.BatchNorm1d(3), Tensor(normal(2, 4, 3, dtype="float32"))
    with pytest.raises(RuntimeError, match="eval mode"):
        pg.vmap(layer)(x)
    assert layer.running_mean.tolist() == [0] * 3
    assert_close(pg.vmap(layer.eval())(x)[1], layer(x[1]))


def test_a_tensor_that_escapes_has_no_value():
    kept = []

    def f(x):
        shared = pg.zeros(3, dtype=x.dtype)
        kept.extend([x * 2, x[1:], x.argsort()[None][0], shared[:2]])
        shared += x

    pg.vmap(f)(X)
    pg.vmap(pg.vmap(f))(X[None])
    for x in kept:
        for use in (Tensor.numpy, Tensor.exp):
            with pytest.raises(RuntimeError, match="made inside vmap"):
                use(x)


def test_second_derivatives_run_in_the_same_order_each_time():
    """Or jit would find that two recordings differ."""

    def f(x, w):
        return pg.vmap(lambda a: pg.vmap(lambda b: a * b * w[0])(x))(w).sum(0) * w.exp()

    def step(x, w):
        first = pg.autograd.grad(pg.vmap(f, (0, None))(x, w).sin().sum(), [x, w], create_graph=True)
        return pg.autograd.grad(sum((g * g).sum() for g in first), [x, w])

    for _ in range(8):
        jitted = pg.jit(step)
        results = [jitted(T(X), T(W)) for _ in range(4)]
        assert all(pg.equal(result[1], results[0][1]) for result in results)


def test_shared_values_are_ordinary():
    def f(x, w):
        return x[w > 0] * w.sum().item() if w[0] != 0 else x

    assert_close(pg.vmap(f, (0, None))(X, W), X[:, W > 0] * W.sum())


def test_writes_to_local_tensors(backend):
    def f(x, w):
        out = Tensor(np.ones((2, 3)))
        row = out[1]
        out[0, 1:] = w[:2]
        row *= x
        out[0, 0] = 5
        out[0, x.argmax()] = x.min()
        y = x.clone()
        y[y > 0] = 0
        y[x < -1] *= 2
        return out * w + y

    check(f)


def test_indices_may_be_mapped(backend):
    index = np.array([2, 0, 1, -1])
    assert_close(pg.vmap(lambda x, i: x[i])(X, index), X[np.arange(4), index])
    assert_close(pg.vmap(lambda x, i: x[i], (None, 0))(X, index), X[index])
    assert_close(pg.vmap(lambda x, i: x[i], (None, 0))(X.T, index), X.T[index])
    with pytest.raises(IndexError, match="3"):
        pg.vmap(lambda x, i: x[i])(X, index + 1)


def test_shared_results_of_shared_tensors(backend):
    def f(x, w):
        scale = w.exp()
        matrix = scale[:, None] * w
        return (matrix @ (x * scale) + x @ matrix.T + w[x.argsort()]).tanh() + matrix.sum()

    check(f)
    check(lambda x, w: x.sum() * 0 + w * w)


def test_scan_and_checkpoint(backend):
    def loop(x, w):
        return pg.scan(lambda c, _: ((c * w + x).tanh(), c.sum()), x, length=7)[1]

    def steps_of_a_map(x, w):
        step = pg.vmap(lambda c, v: (c * x.sum() + v * w.sum()).tanh())
        return pg.scan(lambda c, _: (step(c, w), None), x, length=7)[0]

    check(loop)
    check(steps_of_a_map)
    check(pg.checkpoint(lambda x, w: (x * w).sin().exp()))
    check(lambda x, w: pg.checkpoint(pg.vmap(lambda a: (a * w * x).sin()))(x))


def test_vmap_in_a_scan_that_c_repeats(native):
    def total(w, x):
        step = pg.vmap(lambda row: (row * w).tanh() @ (w[:, None] * w))
        return pg.scan(lambda c, _: (step(c), None), x, length=9)[0].sum()

    jitted = pg.jit(pg.grad(total))
    for scale in (1, 0.9, 0.8, 0.7, 0.6):
        assert_close(jitted(W * scale, X), pg.grad(total)(W * scale, Tensor(X)))
    assert "scan×" in jitted.program()


def cube(forward_in_numpy, backward_in_numpy, keeps_attribute=False):
    class Cube(pg.autograd.Function):
        @staticmethod
        def forward(ctx, x, power):
            y = Tensor(x.numpy() ** power) if forward_in_numpy else x**power
            ctx.save_for_backward(x, y)
            if keeps_attribute:
                ctx.square = x.numpy() ** 2
            return y, x > 0

        @staticmethod
        def backward(ctx, g, _):
            x, y = ctx.saved_tensors
            if keeps_attribute:
                return 3 * g * ctx.square, None
            return 3 * g.numpy() * x.numpy() ** 2 if backward_in_numpy else 3 * g * y / x, None

    return lambda x, w: Cube.apply(x * w, 3)[0] + Cube.apply(w, 3)[0]


@pytest.mark.parametrize("forward_in_numpy", [False, True])
def test_functions_with_a_second_derivative(forward_in_numpy):
    check(cube(forward_in_numpy, False))


@pytest.mark.parametrize("options", [(False, True), (True, True), (True, False, True)])
def test_functions_with_no_second_derivative(options):
    f = cube(*options)
    check_first_order(f)
    x = normal(2, 2, 3)
    nested = pg.vmap(pg.vmap(pg.grad(lambda x: f(x, Tensor(W)).sum())))
    assert_close(nested(x), 3 * x**2 * W**3)
    with pytest.raises(RuntimeError, match="cannot be differentiated"):
        pg.grad(lambda x: nested(x).sum())(x)


def test_a_function_of_tensors_runs_once():
    class Twice(pg.autograd.Function):
        calls = 0

        @staticmethod
        def forward(ctx, x):
            Twice.calls += 1
            return 2 * x

    assert_close(pg.vmap(Twice.apply)(X), 2 * X)
    assert Twice.calls == 1


def test_random_draws(backend):
    def draw(x):
        return pg.stack([pg.rand(3), pg.rand(3)])

    found = [pg.vmap(pg.vmap(draw))(np.zeros((50, 4))) for _ in range(2)]
    assert len(np.unique(found)) > 0.99 * np.size(found)
    assert np.mean(found) == pytest.approx(0.5, abs=0.03)
    same = pg.vmap(draw, randomness="same")(X)
    assert (same == same[0]).all()
    with pytest.raises(RuntimeError, match="random"):
        pg.vmap(draw, randomness="error")(X)
    pg.manual_seed(0)
    pg.vmap(np.sin)(X)  # which must not use up any draws
    first = pg.rand(2)
    pg.manual_seed(0)
    assert_close(pg.rand(2), first)


def test_dropout_replays_and_is_recomputed_with_the_same_masks(native):
    dropout = pg.checkpoint(lambda x: F.dropout(x, 0.5) * x)
    each = pg.vmap(pg.value_and_grad(lambda x: dropout(x).sum()))
    value, gradient = each(np.ones((8, 20)))
    assert_close(2 * value, gradient.sum(1))
    assert len(np.unique(gradient, axis=0)) == 8
    jacobian, y = pg.jacobian(lambda x: (dropout(x),) * 2, has_aux=True)(np.ones(20))
    assert_close(jacobian, np.diag(2 * y))
    agree(lambda wrap: map(wrap(each), [Tensor(X)] * 5))


def test_modules_train_through_it_and_keep_their_logits(backend):
    net = nn.MLP([3, 5, 3], output="softmax")
    x, labels = Tensor(X, dtype="float32"), Tensor([0, 2, 1, 1])
    parameters = list(net.parameters())
    each = pg.vmap(lambda p, label: F.cross_entropy(p[None], label[None]))
    expected = pg.autograd.grad(F.cross_entropy(net(x), labels), parameters)
    for loss in F.cross_entropy(pg.vmap(net)(x), labels), each(net(x), labels).mean():
        for ours, theirs in zip(pg.autograd.grad(loss, parameters), expected):
            assert_close(ours, theirs, 1e-5, 1e-5)


def test_a_shared_weight_gets_no_gradient_for_each_example():
    table, layer = nn.Embedding(300, 200), nn.Linear(200, 300)
    y = pg.vmap(lambda i: layer(table(i)) @ layer.weight)(pg.arange(300))
    tracemalloc.start()
    y.sum().backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * 300 * 200 * 4


@pytest.mark.parametrize("written", ["argument", "result"])
def test_overwriting_what_the_gradient_needs_raises(written):
    x, w = Tensor(X), T(W)
    y = pg.vmap(lambda x: (x * w).exp())(x)
    (x if written == "argument" else y).detach()[0] = 0
    with pytest.raises(RuntimeError, match="overwritten"):
        y.sum().backward()


def test_results_share_no_memory():
    x = Tensor(X)
    same, first, second = pg.vmap(lambda x: (x, *[x + 1] * 2))(x)
    same += 1
    first += 1
    assert_close(pg.stack([x, second]), [X, X + 1])


def test_a_gradient_cannot_leave_through_a_mapped_argument():
    w = T(W)
    with pytest.raises(RuntimeError, match="through a mapped argument"):
        pg.vmap(lambda x: pg.autograd.grad((x * w).sum(), w))(w * X)


def test_backward_frees_the_batches_without_the_collector():
    x, w = Tensor(X), T(W)
    gc.disable()
    try:
        y, saved = pg.vmap(lambda x: (x * w).sum())(x), weakref.ref(x._array)
        del x
        assert saved() is not None
        y.sum().backward()
        assert saved() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_generator_is_split_recomputed_and_replayed(is_shared, native):
    generator = None if is_shared else pg.Generator()

    def noisy(x):
        return (x * pg.rand(3, generator=generator)).sin()

    for f in pg.vmap(pg.checkpoint(noisy)), pg.checkpoint(lambda x: pg.vmap(noisy)(x) * (x / x)):
        y, pull_back = pg.vjp(f, np.ones((4, 3)))
        assert len(np.unique(y)) == 12
        assert_close(pull_back(np.ones((4, 3)))[0], np.arcsin(y) * np.sqrt(1 - y**2))

    def seeded(x):
        (generator or pg).manual_seed(3)
        return noisy(x)

    assert_close(pg.vmap(seeded)(X), [seeded(Tensor(x)).numpy() for x in X])

    def scenario(wrap):
        (generator or pg).manual_seed(0)
        step = wrap(pg.vmap(pg.grad(lambda x: pg.checkpoint(noisy)(x).sum())))
        loop = wrap(lambda x: pg.scan(lambda c, _: (noisy(c), c), x, length=8)[1])
        return [(step(Tensor(X)), loop(Tensor(W))) for _ in range(5)]

    assert agree(scenario) >= 4
