"""Derivatives of functions of trees, in both modes, alone and with jit."""

import array
import dataclasses
import functools
import tracemalloc
from collections import deque, namedtuple

import numpy as np
import pytest
import scipy.optimize

import pygrad as pg
from pygrad import Tensor, nn
from pygrad.autograd import functional
from pygrad.testing import assert_close
from tests.helpers import T, normal

Line = namedtuple("Line", "slope offset")
X = normal(5)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def replayed(function, *args):
    """Return the fifth call's result, after calls on other values."""
    jitted = pg.jit(function)
    for scale in (0.5, 0.6, 0.7, 0.8, 1):
        result = jitted(*[pg.func.arguments.map_arrays(lambda x, s=scale: x * s, x) for x in args])
    assert "was replayed" in jitted.explain()
    return result


def test_gradients_have_the_containers_of_the_argument(backend):
    def f(p):
        return p["line"].slope * p["w"][0].sum() + p["line"].offset ** 2 + (p["w"][1] ** 2).sum()

    point = {"line": Line(2, 3.0), "w": [np.ones(2, "float32"), [1, 2, 3]], "absent": None}
    value, found = pg.value_and_grad(f)(point)
    assert value == 27
    expected = {"line": Line(2, 6), "w": [[2, 2], [2, 4, 6]], "absent": None}
    np.testing.assert_equal(found, expected)
    assert (type(found["line"]), found["w"][0].dtype) == (Line, "float64")
    assert isinstance(pg.grad(f)({**point, "line": Line(Tensor(2.0), 3)})["w"][0], Tensor)
    with pytest.raises(TypeError, match=r"not a Linear.*functional_call"):
        pg.grad(f)(nn.Linear(1, 1))


@pytest.mark.parametrize("transform", [pg.grad, pg.jacobian, pg.jacfwd, pg.hessian])
def test_aux_is_passed_on(transform):
    def f(x):
        return (x**3).sum(), {"twice": 2 * x, "name": "cube"}

    found, aux = transform(f, has_aux=True)(X)
    assert_close(found, transform(lambda x: f(x)[0])(X))
    np.testing.assert_equal(aux, {"twice": 2 * X, "name": "cube"})
    assert_close(pg.grad(lambda x: transform(f, has_aux=True)(x)[1]["twice"].sum())(X), [2] * 5)
    with pytest.raises(TypeError, match="pair"):
        transform(np.sum, has_aux=True)(X)


def test_a_pair_without_has_aux_says_so():
    with pytest.raises(ValueError, match="has_aux=True"):
        pg.grad(lambda x: (x.sum(), x))(X)


@pytest.mark.parametrize("transform", [pg.jacobian, pg.jacfwd])
def test_jacobians_nest_the_arguments_containers_in_the_results(transform, backend):
    def f(p):
        return {"y": p["w"] @ p["x"], "both": (p["x"] ** 2, p["x"][:1] > 0)}

    w, x = normal(4, 5), X
    found = transform(f)({"w": w, "x": x})
    assert_close(found["y"]["x"], w)
    assert_close(found["y"]["w"], np.eye(4)[:, :, None] * x)
    assert_close(found["both"][0]["x"], np.diag(2 * x))
    assert_close(found["both"][0]["w"], np.zeros((5, 4, 5)))
    assert_close(found["both"][1]["x"], np.zeros((1, 5)))
    assert transform(lambda x: [x, 2 * x])(x).shape == (2, 5, 5)
    assert transform(lambda x: x[:0])(x).shape == (0, 5)


def test_the_hessian_of_a_list_of_equal_shapes_is_lists_of_blocks():
    (aa, ab), (_, bb) = pg.hessian(lambda p: (p[0] ** 2 * p[1]).sum())([X, 2 * X])
    assert_close([aa, ab, bb], [np.diag(4 * X), np.diag(2 * X), np.zeros((5, 5))])


def test_second_derivatives_agree_in_every_order_of_modes(backend):
    for outer in (pg.jacobian, pg.jacfwd):
        for inner in (pg.jacobian, pg.jacfwd, pg.grad):
            assert_close(outer(inner(rosenbrock))(X), scipy.optimize.rosen_hess(X))
    product = pg.jvp(pg.grad(rosenbrock), (X,), (X[::-1],))[1]
    assert_close(product, scipy.optimize.rosen_hess_prod(X, X[::-1]))
    assert pg.gradcheck(pg.hessian(lambda x: np.sin(x).prod()), [T(X[:4])])


def test_jvp_and_vjp_are_the_jacobians_products():
    def f(a, p):
        return {"y": np.tanh(a * p["b"])}, "aux"

    primals, v = (X, {"b": 0.5}), normal(5, seed=1)
    slope = 1 - np.tanh(X / 2) ** 2
    value, pushed, aux = pg.jvp(f, primals, (v, {"b": 2}), has_aux=True)
    assert_close(pushed["y"], slope * (v / 2 + 2 * X))
    same, pull_back, _ = pg.vjp(f, *primals, has_aux=True)
    np.testing.assert_equal((value, aux), (same, "aux"))
    for _ in range(2):
        by_a, by_p = pull_back({"y": v})
        assert_close(by_a, slope * v / 2)
        assert by_p["b"] == pytest.approx(slope * v @ X)
    assert_close(pg.vmap(pull_back)({"y": np.eye(5)})[0], np.diag(slope / 2))
    assert_close(pg.grad(lambda v: pull_back({"y": v})[1]["b"])(v), slope * X)
    for wrong in (v, {"y": v[:2]}, {"z": v}):
        with pytest.raises(ValueError, match=r"containers and shapes .*\(5,\).*, not"):
            pull_back(wrong)
    with pytest.raises(TypeError, match="tuple of arguments"):
        pg.jvp(np.sin, X, X)


def test_a_result_has_a_graph_only_if_something_outside_needs_it():
    w, x = T(2.0), Tensor([1.0, 3.0])
    assert not pg.grad(lambda x: pg.grad(lambda y: (x * y * y).sum())(x).sum())(x).requires_grad
    pg.grad(lambda x: (w * x * x).sum())(x).sum().backward()
    assert w.grad.item() == 8


def test_the_function_may_write_to_its_copy():
    def f(x):
        x *= x
        return x.sum()

    assert pg.grad(f)(x := Tensor([1.0, 3.0])).tolist() == [2, 6]
    assert x.tolist() == [1, 3]


@pytest.mark.usefixtures("native")
class TestWithJit:
    def test_scipy_replays(self):
        objective = pg.jit(pg.value_and_grad(rosenbrock))
        found = scipy.optimize.minimize(objective, np.zeros(4), jac=True)
        assert found.x == pytest.approx(1, abs=1e-4)
        assert "was replayed" in objective.explain()

    @pytest.mark.parametrize(
        "x", [X, X.astype("float32"), normal(10)[::2], {"x": X}, Tensor(X), normal(9000)]
    )
    def test_replay_returns_what_eager_mode_does(self, x):
        def f(x):
            return rosenbrock(x["x"] if isinstance(x, dict) else x)

        for transform in (pg.value_and_grad, pg.jacfwd, pg.hessian)[: 1 if len(x) > 9 else 3]:
            found, expected = replayed(transform(f), x), transform(f)(x)
            assert repr(found) == repr(expected)

    def test_each_kind_of_array_gets_its_own_replay(self):
        f = pg.vmap(pg.grad(lambda x, i, n: x[i] ** n), (0, 0, None))
        jitted, x, index = pg.jit(f), normal(5, 4), np.arange(5) % 4
        unaligned = np.frombuffer(b"." + x.tobytes(), offset=1).reshape(x.shape)
        kinds = x, np.asfortranarray(x), x.astype(">f8"), x.astype("f4"), x.astype(int), unaligned
        for given in [*kinds, x[::-1], x.astype(object)] * 6:
            for n in (2, 3):
                np.testing.assert_array_equal(jitted(given, index, n), f(given, index, n))
        with pytest.raises(IndexError, match="index 4"):
            jitted(x, index + 1, 2)
        assert "all " in jitted.profile(x, index, 2, repeats=1)

    def test_large_results_keep_their_memory(self):
        jitted, x = pg.jit(pg.grad(lambda x: (x * x).sum())), normal(10_000)
        results = [jitted(x + i)[1:] for i in range(8)]
        np.testing.assert_array_equal(results, [2 * (x[1:] + i) for i in range(8)])

    def test_a_callable_needs_no_hash(self):
        @dataclasses.dataclass(frozen=True)
        class Scaled:
            scale: np.ndarray

            def __call__(self, x):
                return (self.scale * x).sum()

        assert_close(replayed(pg.grad(Scaled(X)), X), X)

    def test_numbers_and_lists_are_data(self):
        slope = pg.jit(pg.grad(lambda x, n: (x**n).sum()))
        assert [slope(x, 2) for x in range(20)] == list(range(0, 40, 2))
        assert "was replayed" in slope.explain()
        assert [slope([x, 1], 3).tolist() for x in range(5)][-1] == [48, 3]
        assert "was replayed" in slope.explain()

    def test_results_are_the_callers_own(self):
        kept = Tensor(np.ones(5))
        f = pg.jit(pg.value_and_grad(lambda x, y: (x.sum(), (y, kept, x * 2)), has_aux=True))
        results = [f(X + i, X)[0][1] for i in range(6)]
        for i, (y, ones, twice) in enumerate(results):
            np.testing.assert_equal([y, ones, twice], [X, np.ones(5), 2 * (X + i)])
            assert not np.shares_memory(y, X)
            y[:] = ones[:] = twice[:] = 0

    def test_the_guards_see_through_a_transform(self):
        settings = {"scale": 2}
        slope = pg.jit(pg.vmap(pg.grad(lambda x: settings["scale"] * x)))
        for settings["scale"] in (2, 2, 2, 2, 2, 3):
            assert slope(X).tolist() == [settings["scale"]] * 5

    def test_jit_inside_a_derivative(self):
        inner = pg.jit(rosenbrock)
        for _ in range(5):
            inner(Tensor(X))
            assert_close(pg.grad(inner)(X), scipy.optimize.rosen_der(X))
            assert_close(pg.jacfwd(pg.jit(pg.grad(inner)))(X), scipy.optimize.rosen_hess(X))

    def test_a_jitted_transform_of_a_scan(self):
        def path(rate):
            return pg.scan(lambda y, _: (y * rate[0] + rate[1], y), 1.0, length=8)[1]

        expected = scipy.optimize.approx_fprime(X[:2], lambda r: path(Tensor(r)).numpy())
        for transform in (pg.jacobian, pg.jacfwd):
            assert_close(replayed(transform(path), X[:2]), expected, 1e-4, 1e-4)

    def test_a_decorated_transform_keeps_its_decorator(self):
        slope = pg.grad(rosenbrock)
        doubled = functools.wraps(slope)(lambda x: 2 * slope(x))
        assert_close(replayed(doubled, X), 2 * slope(X))


def test_a_jacobian_is_made_in_chunks(monkeypatch):
    monkeypatch.setattr(functional, "MAX_MAPPED_ELEMENTS", 70_000)
    w = normal(20_000)

    def f(x):
        return x * np.sin(x.sum() * w).sum()

    tracemalloc.start()
    found = pg.jacobian(f)(x := normal(100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    slope = (np.cos(x.sum() * w) * w).sum()
    assert_close(found, np.eye(100) * np.sin(x.sum() * w).sum() + x[:, None] * slope)
    assert peak < 100 * w.nbytes / 2


def test_a_hook_sees_one_row_of_a_jacobian_at_a_time():
    rows = []

    def f(x):
        (y := 2 * x).register_hook(rows.append)
        return y

    pg.jacobian(f)(X)
    assert_close(pg.stack(rows), np.eye(5))


def test_functional_call_swaps_parameters_for_one_call():
    class Net(nn.Module):
        def __init__(self):
            self.layers = [nn.Linear(2, 2), nn.Linear(2, 2)]
            self.layers[1].weight = self.layers[0].weight
            self.scales = {"out": (nn.Parameter(1.0),)}
            self.register_buffer("shift", pg.zeros(()))

        def forward(self, x, fail=False):
            assert not fail
            size = sum(p.sum() for p in self.parameters())
            return self.layers[1](self.layers[0](x)) * self.scales["out"][0] + self.shift + size

    net, other, x = Net(), Net(), pg.ones(2)
    other.shift += 3
    other.scales["out"][0].data = 2
    before, state = list(net.parameters()), dict(other.named_parameters())
    result = pg.func.functional_call(net, (state, dict(other.named_buffers())), x, strict=True)
    assert_close(result, other(x))
    other(x).sum().backward()
    arrays = {name: p.numpy() for name, p in state.items()}
    gradient = pg.grad(lambda p: pg.func.functional_call(net, p, x).sum())
    with pg.use_backend("native"):
        for name, g in replayed(gradient, arrays).items():
            assert_close(g, state[name].grad, 1e-5, 1e-5)
    for parameters, options, error in (
        ({"nothing": 1}, {}, "no parameter or buffer 'nothing'"),
        ({"layers.0.weight": x, "layers.1.weight": 2 * x}, {}, "tied"),
        (state, {"strict": True}, "shift"),
        (state, {"kwargs": {"fail": True}}, "assert"),
    ):
        with pytest.raises((ValueError, AssertionError), match=error):
            pg.func.functional_call(net, parameters, x, **options)
    assert all(a is b and a.grad is None for a, b in zip(before, net.parameters(), strict=True))


def test_any_sequence_of_numbers_is_an_array():
    for x in (array.array("d", [0, 1]), deque([0, 1]), range(2)):
        assert pg.grad(lambda x: (x**2).sum())(x).tolist() == [0, 2]
