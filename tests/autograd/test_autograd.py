"""The backward walk, hooks, grad modes, user-defined ops and the checkers."""

import gc
import threading
import weakref

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, nn
from pygrad.autograd import Function, grad
from pygrad.nn import functional as F
from pygrad.testing import assert_close, check_op
from tests.helpers import T, grads, normal

pytestmark = pytest.mark.usefixtures("backend")


def test_derivatives_of_any_order():
    x = T(0.5, "float64")
    y = (2 * x).sin()
    for order in range(1, 7):
        (y,) = grad(y, x, create_graph=True)
        assert y.item() == pytest.approx(2**order * np.sin(1 + order * np.pi / 2))
    assert x.grad is None


def test_grad_of_several_outputs_and_inner_inputs():
    x, unused = T([1, 2]), T(1.0)
    inner = x * 2
    found = grad([inner * 3, x.sum()], [x, inner, unused], [[1, 10], None], allow_unused=True)
    assert [g if g is None else g.tolist() for g in found] == [[7, 61], [3, 30], None]


def test_backward_can_build_a_graph():
    x = T(3.0)
    (x**3).backward(create_graph=True)
    assert grad(x.grad, x)[0].item() == 18
    x.grad = None


def test_gradients_never_share_memory():
    x, y, seed = T([1, 1]), T([1, 1]), pg.ones(2)
    (x + y).backward(seed)
    x.backward(seed)
    assert (x.grad.tolist(), y.grad.tolist(), seed.tolist()) == ([2, 2], [1, 1], [1, 1])
    first, second = grad((x + y).sum(), [x, y])
    first += 1
    assert second.tolist() == [1, 1]
    z = T(1.0)
    z.backward()
    z.backward()
    assert (z.grad.item(), (z * 1).item()) == (2, 1)


def test_only_what_a_rule_needs_is_guarded():
    x = T([1, 2])
    hidden = x * 2
    y = hidden * 3 + hidden / 2 + hidden @ pg.eye(2)
    hidden += 1
    y += 1
    assert grads(y, x) == [9, 9]


def test_a_failed_backward_changes_no_gradient():
    x, w = T(1.0), T(2.0)
    y = x.exp()
    total = y + w * 2
    y.data += 1
    with pytest.raises(RuntimeError, match="exp"):
        total.backward()
    assert x.grad is w.grad is None


def test_hooks_and_retained_gradients():
    x, seen = T([1, 2]), []
    y = x * 2
    y.retain_grad()
    y.register_hook(seen.append)
    y.register_hook(lambda g: g * 10)
    x.register_hook(lambda g: g * 0).remove()
    x.register_hook(lambda g: g + 1)
    assert grads(y + y, x, y) == [[41, 41], [20, 20]]
    assert [g.tolist() for g in seen] == [[2, 2]]


def test_a_hook_survives_freezing():
    x = T(1.0)
    x.register_hook(lambda g: g * 5)
    assert not (x.requires_grad_(False) * 2).requires_grad
    assert grads(x.requires_grad_() * 2, x) == 10


def test_no_grad_is_per_thread():
    x, results = T(1.0), []
    with pg.no_grad():
        thread = threading.Thread(target=lambda: results.append(grads(x * 2, x)))
        thread.start()
        thread.join()
        assert not (x * 2).requires_grad
        with pg.enable_grad():
            assert (x * 2).requires_grad
    assert results == [2]


def test_no_grad_decorates_functions_and_generators():
    @pg.no_grad()
    def modes():
        yield pg.is_grad_enabled()
        yield pg.is_grad_enabled()

    assert not pg.no_grad()(pg.is_grad_enabled)()
    assert [(inside, pg.is_grad_enabled()) for inside in modes()] == [(False, True)] * 2


def test_detect_anomaly_names_the_forward_line():
    x = T([-1, 4])
    with pg.detect_anomaly():
        suspect = x.sqrt()
        with pytest.raises(RuntimeError, match=r"(?s)sqrt has a NaN.*suspect = x.sqrt\(\)"):
            (suspect * 2).sum().backward()


def test_a_step_leaves_no_reference_cycles_and_frees_as_it_goes():
    net = nn.MLP([3, 4, 2], "tanh", "softmax")
    gc.collect()
    gc.disable()
    try:
        hidden = pg.randn(5, 3, requires_grad=True).exp()[1:]
        memory = weakref.ref(hidden._array)
        loss = F.cross_entropy(net(hidden), [0, 1, 0, 1])
        del hidden
        assert memory() is not None
        loss.backward()
        assert memory() is None
        node = weakref.ref(loss._array)
        del loss
        assert node() is None
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        assert not [x for x in gc.garbage if type(x).__module__.startswith("pygrad")]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()


@pytest.mark.parametrize(("rows", "join"), [(50, "join_disjoint"), (49, "join_slices")])
def test_the_slices_of_one_tensor_are_joined_once(monkeypatch, rows, join):
    from pygrad.ops import views

    calls, original = [], getattr(views, join)
    monkeypatch.setattr(views, join, lambda *a: calls.append(a) or original(*a))
    x = pg.ones(50, 2, requires_grad=True)
    expected = [[i, i] if i < rows else [0, 0] for i in range(50)]
    assert grads(sum(x[i] * i for i in range(rows)), x) == expected
    assert len(calls) == 1


@pytest.mark.parametrize(
    "keys",
    [
        [0, 3, 1, 2, 1],
        [np.s_[:, :2], np.s_[:, 2:]],
        [np.s_[:, ::2], np.s_[:, 1::2]],
        [np.s_[:2], np.s_[1:3]],  # the right size in all, but they overlap
        [np.s_[:, :2], np.s_[:, 1:3]],
        [np.s_[:2], np.s_[:, 2:]],
        [np.s_[1::-1], np.s_[:1:-1]],
        [np.s_[:2], np.s_[:2]],
    ],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_slices_that_may_cover_a_tensor_once(backend, keys, transposed):
    x, expected = pg.ones(4, 4, requires_grad=True), np.zeros((4, 4))
    whole, total = (x.T if transposed else x) * 1, 0
    for i, key in enumerate(keys):
        weights = np.arange(i, i + 16.0).reshape(4, 4)[key]
        expected[key] += weights
        total = total + (whole[key] * weights).sum()
    assert grads(total, x) == (expected.T if transposed else expected).tolist()


class ExpAndProduct(Function):
    @staticmethod
    def forward(ctx, x, y, scale):
        power = x.exp()
        ctx.save_for_backward(x, y, power)
        ctx.scale = scale
        return power, x * y * scale, x.argmax()

    @staticmethod
    def backward(ctx, d_power, d_product, _):
        x, y, power = ctx.saved_tensors
        return d_power * power + d_product * y * ctx.scale, d_product * x * ctx.scale, None


def test_a_function_with_several_outputs_to_second_order():
    x, y = T(normal(2, 3)), T(normal(3))
    check_op(
        ExpAndProduct.apply, x, y, 2.0, reference=lambda x, y, s: (np.exp(x), x * y * s, x.argmax())
    )
    assert_close(grads(ExpAndProduct.apply(x, y, 2.0)[0], x), x.exp())


def custom(forward, backward):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Custom", (Function,), methods).apply


def test_a_function_that_returns_its_input():
    x = T([1, 2])
    y = custom(lambda ctx, x: x, lambda ctx, g: -g)(x)
    y *= 2
    assert (grads(y, x), x.tolist(), x.is_leaf) == ([-2, -2], [1, 2], True)


def test_a_function_guards_what_it_saved():
    x = T([1.0])
    power, _, _ = ExpAndProduct.apply(x, x, 1)
    x.data += 1
    with pytest.raises(RuntimeError, match=r"ExpAndProduct.*overwritten"):
        power.backward()


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda ctx, g: (g, g), "2 gradients for 1 inputs"),
        (lambda ctx, g: g[:1], r"shape \(1,\) for input 0"),
    ],
)
def test_a_wrong_backward_is_named(backward, message):
    with pytest.raises(RuntimeError, match=f"Custom.backward returned {message}"):
        custom(lambda ctx, x: x * 2, backward)(T([1, 2])).sum().backward()


def cube(slope):
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    return custom(forward, lambda ctx, g: g * slope(*ctx.saved_tensors))


@pytest.mark.parametrize("check", [pg.gradcheck, check_op])
def test_the_checker_rejects_a_gradient_that_is_a_thousandth_off(check):
    x = T([0.5, 1.0])
    check(cube(lambda x: 3 * x * x), x)
    with pytest.raises(AssertionError, match=r"input 0 at \(1,\) is 3.003 by backward, but 3 by"):
        check(cube(lambda x: 3 * x * x * [1, 1.001]), x)
    assert x.grad is None


def test_the_checker_rejects_a_wrong_second_derivative():
    sloppy = cube(lambda x: 3 * x * (x * 0.999 + x.detach() * 0.001))
    assert pg.gradcheck(sloppy, T([0.5]))
    with pytest.raises(AssertionError, match="by finite differences"):
        pg.gradgradcheck(sloppy, T([0.5]))


@pytest.mark.parametrize("check", [pg.gradcheck, pg.gradgradcheck])
@pytest.mark.parametrize(
    ("fn", "x"), [(pg.exp, Tensor([1.0])), (pg.argmax, T([1])), (pg.exp, T([]))]
)
def test_checking_nothing_fails(check, fn, x):
    with pytest.raises(AssertionError, match="checked nothing"):
        check(fn, x)


def test_check_op_catches_each_kind_of_fault():
    def mutating(x):
        x.data += 1
        return x * 1

    home = pg.backend()
    faults = {
        "was changed": mutating,
        "against the reference": lambda x: x * 1.001,
        "strided": lambda x: x * (1 if x._array.layout.contiguous else 2),
        "backend": lambda x: x * (1 if pg.backend() == home else 2),
        "finite differences": Tensor.detach,
    }
    for message, fn in faults.items():
        with pytest.raises(AssertionError, match=message):
            check_op(fn, T(normal(2, 2)), reference=lambda x: x)


def test_an_output_marked_as_not_differentiable_has_no_graph():
    class Doubled(pg.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_non_differentiable(signs := x.sign())
            return x * 2, signs

        @staticmethod
        def backward(ctx, g, _):
            return g * 2

    doubled, signs = Doubled.apply(x := pg.Tensor([3.0, -1.0], requires_grad=True))
    (doubled * signs).sum().backward()
    assert not signs.requires_grad
    assert x.grad.tolist() == [2, -2]


def test_grad_can_give_zeros_for_an_unused_input():
    x, unused = T([1.0]), T([1.0, 2.0])
    found = grad(x * 3, [x, unused], only_inputs=True, materialize_grads=True)
    assert [g.tolist() for g in found] == [[3], [0, 0]]
