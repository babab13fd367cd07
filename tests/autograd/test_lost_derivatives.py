"""A derivative is right or an error, when values leave the graph on the way to it."""

import copy
import math
import pickle

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, nn
from pygrad.autograd import Function, functional
from tests.helpers import T

pytestmark = pytest.mark.usefixtures("backend")


def through_a_layer(write):
    def route(x):
        layer = nn.Linear(2, 1, bias=False)
        write(layer, x[None])
        return layer.weight.sum()

    return route


def inner_backward(x):
    (x**2).sum().backward()
    return x.grad[0]


class Total(Function):
    @staticmethod
    def forward(ctx, tensors):
        return sum(tensors)


ROUTES = {
    "item": lambda x: x[0].item(),
    "float": lambda x: float(x[0]),
    "complex": lambda x: complex(x[0]).real,
    "math": lambda x: math.sin(x[0]),
    "tolist": lambda x: x.tolist()[0],
    "numpy": lambda x: (2 * x).numpy()[0],
    "asarray": lambda x: np.asarray(x)[0],
    "array of a list": lambda x: np.array([x[0], x[1]])[0],
    "Tensor": lambda x: Tensor(x)[0],
    "Tensor of a list": lambda x: Tensor([x[0], x[1]])[0],
    "Parameter": lambda x: nn.Parameter(x)[0],
    "full": lambda x: pg.full((), x[0]),
    "copy": lambda x: copy.copy(x)[0],
    "deepcopy": lambda x: copy.deepcopy(x)[0],
    "pickle": lambda x: pickle.loads(pickle.dumps(x))[0],
    "data": through_a_layer(lambda layer, w: setattr(layer.weight, "data", w)),
    "copy_": through_a_layer(lambda layer, w: layer.weight.data.copy_(w)),
    "a Function's list": lambda x: Total.apply([x[0], x[1]]),
    "state": through_a_layer(lambda layer, w: layer.load_state_dict({"weight": w})),
    "vector": through_a_layer(lambda m, w: nn.utils.vector_to_parameters(w[0], m.parameters())),
    "backward": inner_backward,
    "autograd.grad": lambda x: pg.autograd.grad((x**2).sum(), x)[0][0],
    "functional": lambda x: functional.jacobian(lambda y: (y**2).sum(), x)[0],
    "a closure": lambda x: pg.grad(lambda y: y * x[0].item())(1.0),
}
POINT = [2.0, 3.0]
DERIVATIVES = {
    "grad": lambda f: pg.grad(f)(POINT),
    "value_and_grad": lambda f: pg.value_and_grad(f)(POINT),
    "jacobian": lambda f: pg.jacobian(f)(POINT),
    "hessian": lambda f: pg.hessian(f)(POINT),
    "functional.jacobian": lambda f: functional.jacobian(f, T(POINT)),
    "functional.hessian": lambda f: functional.hessian(f, T(POINT)),
    "vjp": lambda f: functional.vjp(f, T(POINT)),
    "jvp": lambda f: functional.jvp(f, T(POINT), T([1, 1])),
    "hvp": lambda f: functional.hvp(f, T(POINT), T([1, 1])),
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_every_route_out_of_the_graph_is_refused(route):
    for derive in DERIVATIVES.values():
        with pytest.raises(TypeError, match="detach"):
            derive(lambda x: route(x) * x[1])
    assert T([2]).item() == 2


def test_comparing_printing_and_detaching_are_allowed():
    rate = T([5])

    def f(x):
        assert all([x[0], x[0] < x[1], 3 in x, np.allclose(x, POINT), np.argmax(x) == 1])
        assert f"{x[0]:.1f} {x}".startswith("2.0 Tensor([2., 3.]")
        with pg.no_grad():
            slope = pg.grad(lambda y: y * x[0])(1.0).item()
            assert (x[0].item(), slope) == (2, 2)
        return (x[0].detach().item() + x.data.tolist()[0] + rate.item()) * x[x.argmax().item()]

    assert pg.grad(f)(POINT).tolist() == [0, 9]


def test_a_transform_inside_autograd_functional_keeps_what_it_closes_over():
    slope = functional.jacobian(lambda x: pg.grad(lambda y: y * x**2)(1.0), T(3))
    assert slope.item() == 6


def sine(keep, gradient):
    """Return sin(x²), through a Function that does keep(ctx, x), then gradient(ctx, g, x)."""

    class Sine(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            keep(ctx, x)
            return Tensor(np.sin(x.numpy()))

        @staticmethod
        def backward(ctx, g):
            return gradient(ctx, g, ctx.saved_tensors[-1])

    return lambda x: Sine.apply(x**2)


def kept(value):
    return lambda ctx, x: setattr(ctx, "kept", value(x))


NOTHING = kept(lambda x: None)
LOSSY = {
    "all NumPy": sine(NOTHING, lambda ctx, g, x: g.numpy() * np.cos(x.numpy())),
    "NumPy slope": sine(NOTHING, lambda ctx, g, x: g * np.cos(x.numpy())),
    "NumPy gradient": sine(NOTHING, lambda ctx, g, x: x.cos() * g.numpy()),
    "item": sine(NOTHING, lambda ctx, g, x: g * math.cos(x.item())),
    "detach": sine(NOTHING, lambda ctx, g, x: g * x.detach().cos()),
    "no_grad": sine(NOTHING, lambda ctx, g, x: g * pg.no_grad()(pg.cos)(x)),
    "array": sine(kept(lambda x: np.cos(x.numpy())), lambda ctx, g, x: g * ctx.kept),
    "float": sine(kept(lambda x: math.cos(x.item())), lambda ctx, g, x: g * ctx.kept),
    "tensor": sine(kept(pg.cos), lambda ctx, g, x: g * ctx.kept),
    "dict": sine(kept(lambda x: {"c": [x.cos()]}), lambda ctx, g, x: g * ctx.kept["c"][0]),
    "closure": sine(kept(lambda x: x.cos().__mul__), lambda ctx, g, x: ctx.kept(g)),
    "saved": sine(lambda ctx, x: ctx.save_for_backward(x.cos()), lambda ctx, g, cos: g * cos),
}


@pytest.mark.parametrize("f", LOSSY.values(), ids=LOSSY)
def test_a_backward_outside_the_graph_has_one_derivative_and_refuses_a_second(f):
    x, outer = T(1), lambda x: f(x) * x
    (slope,) = pg.autograd.grad(f(x), x, create_graph=True)
    assert slope.item() == pytest.approx(2 * math.cos(1))
    for second in (pg.hessian(outer), pg.grad(pg.grad(outer))):
        with pytest.raises(RuntimeError, match=r"Sine cannot be differentiated.*save_for_backward"):
            second(1.0)


class Cosine(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return Tensor(np.cos(x.numpy()))

    @staticmethod
    def backward(ctx, g):
        return -g * np.sin(ctx.saved_tensors[0].numpy())


WHOLE = {
    "tensors": sine(NOTHING, lambda ctx, g, x: g * x.cos()),
    "the input on ctx": sine(kept(lambda x: x), lambda ctx, g, x: g * ctx.kept.cos()),
    "a shape": sine(kept(lambda x: x.shape), lambda ctx, g, x: g.reshape(ctx.kept) * x.cos()),
    "a mask": sine(kept(lambda x: x.numpy() > 0), lambda ctx, g, x: g * ctx.kept * x.cos()),
    "a branch": sine(NOTHING, lambda ctx, g, x: g * (x > 0) * x.cos() if x > 0 else None),
    "a Function": sine(NOTHING, lambda ctx, g, x: g * Cosine.apply(x)),
}


@pytest.mark.parametrize("f", WHOLE.values(), ids=WHOLE)
def test_a_backward_in_the_graph_has_a_second_derivative(f):
    assert pg.hessian(f)(1.0) == pytest.approx(2 * math.cos(1) - 4 * math.sin(1))


def test_jvp_needs_only_the_path_through_the_gradient():
    assert functional.jvp(LOSSY["array"], T(1))[1].item() == pytest.approx(2 * math.cos(1))
    with pytest.raises(RuntimeError, match="NumPy"):
        functional.jvp(LOSSY["all NumPy"], T(1))


@pytest.mark.parametrize(
    "whole",
    [int, lambda x: x.floor().item(), lambda x: float(x // 1), lambda x: 2 * x.sign().item()],
)
def test_a_step_function_has_no_derivative_to_lose(backend, whole):
    assert pg.grad(lambda x: whole(x[0]) * x[1])([2.5, 3.0]).tolist() == [0, 2]


def test_a_path_beside_a_step_function_is_still_refused():
    with pytest.raises(TypeError, match="would drop"):
        pg.grad(lambda x: (x - x.floor()).item() * x)(2.5)
