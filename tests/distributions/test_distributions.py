"""Distributions: checks, replay, draws and their gradients. crosscheck/ compares their values."""

import importlib
import math
import pickle

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor
from pygrad import distributions as D
from pygrad.kernels import distributions as kernels
from pygrad.kernels import random
from pygrad.kernels.dtypes import FLOAT64
from pygrad.testing import assert_close
from tests.jit_helpers import agree
from tests.kernels.helpers import same_on_both_backends

#: Each family, from three positive numbers.
FAMILIES = {
    "Normal": lambda a: D.Normal(a, a[0]),
    "LogNormal": lambda a: D.LogNormal(a, a / 8),
    "Uniform": lambda a: D.Uniform(-a, a * a),
    "Exponential": D.Exponential,
    "Gamma": lambda a: D.Gamma(a, a[1]),
    "Beta": lambda a: D.Beta(a, a[0]),
    "StudentT": lambda a: D.StudentT(a + 8, a, a[1]),
    "Dirichlet": D.Dirichlet,
    "MultivariateNormal": lambda a: D.MultivariateNormal(a, a.diag() + a[0]),
    "Independent": lambda a: D.Independent(D.Gamma(a, 1), 1),
    "Bernoulli": lambda a: D.Bernoulli(a.sigmoid()),
    "Categorical": lambda a: D.Categorical(a.softmax()),
    "Poisson": lambda a: D.Poisson(a * 6),
}
A = np.array([0.6, 1.5, 3.0])
each_family = pytest.mark.parametrize("make", FAMILIES.values(), ids=FAMILIES)


@each_family
def test_draws_and_gradients_replay(make):
    def step(a):
        d = make(a)
        x = d.rsample((5,)) if d.has_rsample else d.sample((5,))
        return x.detach(), pg.autograd.grad(d.log_prob(x).sum() + (x * x).sum(), a)

    def scenario(wrap):
        function = wrap(step)
        for scale in (1, 1, 1, 0.7, 2):
            yield function(Tensor(A * scale, True, "float32"))

    agree(scenario)


def test_a_distribution_made_outside_jit_follows_its_parameters():
    def scenario(wrap):
        loc = Tensor(0.0)
        prior = D.Normal(loc, 2)
        function = wrap(lambda x: prior.log_prob(x) + prior.sample())
        for i in range(6):
            loc.copy_(i)
            yield function(Tensor([1.0, 2.0]))

    agree(scenario)


@each_family
def test_log_prob_maps_and_draws_have_their_shapes(make, backend):
    rows, d = Tensor(np.stack([A, A * 2])), make(Tensor(A))
    x = pickle.loads(pickle.dumps(d)).sample()
    mapped = pg.vmap(lambda a: make(a).log_prob(x))(rows)
    assert_close(mapped, pg.stack([make(a).log_prob(x) for a in rows]))
    for shape in [(0,), (2, 1)]:
        larger = d.expand((4, *d.batch_shape))
        assert larger.log_prob(larger.sample(shape)).shape == (*shape, 4, *d.batch_shape)
    assert not make(Tensor(A, requires_grad=True)).sample().requires_grad
    assert repr(d).startswith(type(d).__name__)


@pytest.mark.parametrize("name", list(FAMILIES)[:10])
def test_the_gradient_of_draws_has_the_right_expectation(name):
    pg.manual_seed(0)
    a, weights = Tensor(A, requires_grad=True), np.array([1, -2, 0.5])
    d = FAMILIES[name](a)
    exact = pg.autograd.grad(((d.variance + d.mean**2) * weights).sum(), a)[0].numpy()
    estimates = []
    for _ in range(20):
        x = FAMILIES[name](a).rsample((2000,))
        estimates += [pg.autograd.grad((x * x * weights).sum() / 2000, a)[0].numpy()]
    error = np.std(estimates, axis=0) / math.sqrt(20)
    assert (abs(np.mean(estimates, axis=0) - exact) < 4.5 * error).all()
    assert error.max() < 0.03 * abs(exact).max()


def test_a_second_derivative_of_a_gamma_draw_raises_only_for_the_concentration():
    a, rate = Tensor(2.0, requires_grad=True), Tensor(3.0, requires_grad=True)
    x = D.Gamma(a, rate).rsample()
    d_a, d_rate = pg.autograd.grad(x, [a, rate], create_graph=True)
    assert_close(pg.autograd.grad(d_rate, rate, retain_graph=True)[0], 2 * x / 9)
    with pytest.raises(NotImplementedError, match="only a first derivative"):
        pg.autograd.grad(d_a, a)


def test_the_kernels_of_draws_agree_with_numpy(isa):
    given = np.tile([1e-9, 0.3, 1, 2.5, 9.9, 10, 99, 100, 1e4, 0, -1, np.nan, np.inf], 9)
    parameters, is_valid = Tensor(given)._array, (given > 0) & (given < np.inf)

    def compute():
        pg.manual_seed(0)
        seeds = random.uniform(given.shape, FLOAT64)
        logs = kernels.log_gamma_draw(parameters, seeds)
        slopes = Tensor._wrap(kernels.log_gamma_draw_slope(parameters, logs))
        counts = kernels.poisson_draw(parameters, seeds)
        return [Tensor._wrap(logs), slopes[is_valid], Tensor._wrap(counts)]

    same_on_both_backends(compute)
    assert (compute()[0].isfinite().numpy() == is_valid).all()


def test_one_seed_gives_the_same_draws_at_any_thread_count():
    found, before = [], pg.get_num_threads()
    try:
        for threads in (1, 3):
            pg.set_num_threads(threads)
            pg.manual_seed(0)
            found += [[make(Tensor(A)).sample((9000,)).numpy() for make in FAMILIES.values()]]
    finally:
        pg.set_num_threads(before)
    np.testing.assert_equal(*found)


def test_draws_at_a_tiny_concentration_stay_inside_the_support(backend):
    a = Tensor([1e-4, 1e-3], requires_grad=True)
    for d in (D.Gamma(a, 1), D.Beta(a, a), D.Dirichlet(a)):
        log_prob = d.log_prob(d.sample((200,)))
        assert log_prob.isfinite().all()
        assert pg.autograd.grad(d.rsample((200,)).square().sum(), a)[0].isfinite().all()


def test_probabilities_from_an_activation_use_its_logits(backend):
    z = Tensor([200.0, 0.0], requires_grad=True)
    for d, value, slope in [
        (D.Categorical(z.softmax()), 1, [-1, 1]),
        (D.Categorical(z[:, None].softmax(axis=0).T), [1], [-1, 1]),
        (D.Bernoulli(z.sigmoid()[0]), 0, [-1, 0]),
    ]:
        log_prob = d.log_prob(value).sum()
        assert log_prob.item() == -200
        assert_close(pg.autograd.grad(log_prob, z)[0], slope)
    (p := z.softmax()).retain_grad()
    D.Categorical(p).log_prob(0).backward()
    assert_close(p.grad, [0, -1])


def test_an_impossible_class_adds_nothing_to_entropy_or_its_gradient(backend):
    z = Tensor([1.0, -np.inf, 1.0], requires_grad=True)
    d, uniform = D.Categorical(logits=z), D.Categorical([1, 1, 1])
    total = d.entropy() * 5 + D.kl_divergence(d, uniform) + D.kl_divergence(d, d)
    assert_close(total, 5 * math.log(2) + math.log(1.5))
    assert_close(pg.autograd.grad(total, z)[0], [0, 0, 0])
    assert D.kl_divergence(uniform, d).item() == np.inf
    assert D.Bernoulli([0, 1]).entropy().tolist() == [0, 0]
    assert D.kl_divergence(D.Categorical(logits=[0, -200]), D.Categorical([1, 0])).item() == np.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: D.Normal(0, [1, 0]), "Normal's scale must be positive and finite, but one is 0"),
        (lambda: D.Normal(np.nan, 1), "loc must be a number"),
        (lambda: D.Normal([1, 2], [1, 2, 3]), "broadcast"),
        (lambda: D.Normal(0, 1).icdf(2), "from 0 to 1"),
        (lambda: D.Normal(0, 1).sample(5), "tuple of lengths"),
        (lambda: D.Normal([0, 1], 1).expand([1]), "cannot become"),
        (lambda: D.Uniform(2, 1), "high - low must be positive"),
        (lambda: D.Uniform(0, 1).log_prob(1.5), "margin"),
        (lambda: D.Gamma(1, 1).log_prob(-1), "Gamma's value must be"),
        (lambda: D.Poisson(1).log_prob(2.5), "fraction 0.5"),
        (lambda: D.Bernoulli(1.5), "from 0 to 1"),
        (lambda: D.Bernoulli(0.5).log_prob(2), "0 or 1"),
        (lambda: D.Bernoulli(0.5, 0.0), "either probs or logits"),
        (lambda: D.Categorical(0.5), "must hold vectors"),
        (lambda: D.Categorical([0, 0]), "sum of probs"),
        (lambda: D.Categorical(logits=[-np.inf] * 2), "not all -inf"),
        (lambda: D.Categorical([1, 1]).log_prob(-1), "not one of the 2 classes"),
        (lambda: D.Dirichlet([1, 1]).log_prob([0.5, 0.75]), "row sums to 1.25"),
        (lambda: D.Dirichlet([1, 1]).log_prob([1]), "must end in shape"),
        (lambda: D.MultivariateNormal([0, 0]), "exactly one"),
        (lambda: D.MultivariateNormal([0, 0], np.eye(3)), "does not fit"),
        (lambda: D.MultivariateNormal([0, 0], [[1, 0], [0.5, 1]]), "transpose"),
        (lambda: D.MultivariateNormal([0, 0], [[1, 2], [2, 1]]), "positive definite"),
        (lambda: D.MultivariateNormal([0, 0], scale_tril=[[1, 2], [0, 1]]), "above the diagonal"),
        (lambda: D.Independent(D.Normal(0, 1), 1), "no last 1 axes"),
        (lambda: D.kl_divergence(D.Dirichlet([1]), D.Dirichlet([1, 1])), "event shapes"),
        (lambda: D.kl_divergence(D.Categorical([1]), D.Categorical([1, 1])), "classes differ"),
    ],
)
def test_bad_input_is_named(call, message, backend):
    with pytest.raises(ValueError, match=message):
        call()


def test_what_has_no_formula_raises():
    with pytest.raises(NotImplementedError, match="Poisson has no rsample"):
        D.Poisson(1).rsample()
    with pytest.raises(NotImplementedError, match="Gamma has no cdf"):
        D.Gamma(1, 1).cdf(1)
    with pytest.raises(NotImplementedError, match="Normal ‖ LogNormal"):
        D.kl_divergence(D.Normal(0, 1), D.LogNormal(0, 1))
    with pytest.raises(AttributeError, match="make a new Normal"):
        D.Normal(0, 1).loc = Tensor(1.0)


def test_checks_run_under_replay_unless_turned_off(monkeypatch):
    @pg.jit
    def log_prob(scale, validate):
        return D.Normal(0, scale, validate).log_prob(1)

    for _ in range(5):
        log_prob(Tensor(1.0), True), log_prob(Tensor(1.0), False)
    with pytest.raises(ValueError, match="scale must be positive and finite, but one is -2"):
        log_prob(Tensor(-2.0), True)
    assert log_prob(Tensor(-2.0), False).isnan()
    monkeypatch.setattr(D.Distribution, "_validate_args", True)  # which restores it afterwards
    D.Distribution.set_default_validate_args(False)
    assert D.Uniform(0, 1).log_prob(2).item() == -np.inf


def test_pytorchs_module_paths():
    for module, name in [("kl", "kl_divergence"), ("multivariate_normal", "MultivariateNormal")]:
        assert (
            vars(importlib.import_module(f"pygrad.distributions.{module}"))[name] is vars(D)[name]
        )
