"""Distributions: values and gradients against PyTorch's, and draws against SciPy's CDFs."""

import numpy as np
import pytest
import scipy.stats
import torch
from scipy import special

import pygrad as pg
from pygrad import Tensor
from pygrad import distributions as D

from .compare import Floats, Ints, Side, flattened


def positive(*shape):
    return Floats(*shape, low=0.4, high=6)


def unit(*shape, **options):
    return Floats(*shape, low=0.05, high=0.95, **options)


def whole(*shape, below):
    return Floats(*shape, low=0, high=below, fixed=True, then=np.floor)


def make(kind, parameters):
    """Make each matrix from a free one, as a gradient has no meaning outside its constraint."""
    for key, a in parameters.items():
        if key.endswith(("_matrix", "_tril")):
            parameters[key] = a.tril() if key == "scale_tril" else a.tril() @ a.tril().mT
    return kind(**parameters)


def matrices(*shape):
    return Floats(*shape, low=-1, high=1, then=lambda a: a + 2 * np.eye(shape[-1]))


SIMPLEX = unit(4, 1, 3, then=lambda x: x / x.sum(-1, keepdims=True))
#: A family, its parameters, and a value.
CASES = [
    ("Normal", {"loc": Floats(2, 3), "scale": positive(3)}, Floats(4, 1, 3)),
    ("Normal", {"loc": Floats(3), "scale": 2}, Floats()),
    ("LogNormal", {"loc": Floats(3), "scale": unit(2, 1)}, positive(3)),
    ("Uniform", {"low": Floats(3, high=0), "high": Floats(2, 1, low=1)}, unit(4, 1, 1)),
    ("Exponential", {"rate": positive(3)}, unit(2, 3)),
    ("Gamma", {"concentration": positive(3), "rate": positive(2, 1)}, positive(3)),
    ("Beta", {"concentration1": positive(3), "concentration0": positive(2, 3)}, unit(3)),
    (
        "StudentT",
        {"df": Floats(3, low=2.5, high=30), "loc": Floats(2, 1), "scale": unit()},
        unit(3),
    ),
    ("StudentT", {"df": Floats(9, low=0.2, high=3)}, Floats(9)),
    ("Dirichlet", {"concentration": positive(2, 3)}, SIMPLEX),
    ("Bernoulli", {"probs": unit(3)}, whole(4, 3, below=2)),
    ("Bernoulli", {"logits": Floats(2, 3)}, whole(3, below=2)),
    ("Categorical", {"probs": positive(2, 5)}, Ints(3, 1, below=5)),
    ("Categorical", {"logits": Floats(2, 3, 5)}, Ints(2, 3, below=5)),
    ("Categorical", {"logits": Floats(5)}, whole(below=5)),
    ("Poisson", {"rate": positive(3)}, whole(2, 3, below=20)),
    ("MultivariateNormal", {"loc": Floats(2, 3), "covariance_matrix": matrices(3, 3)}, SIMPLEX),
    ("MultivariateNormal", {"loc": Floats(3), "precision_matrix": matrices(2, 3, 3)}, SIMPLEX),
    ("MultivariateNormal", {"loc": Floats(3), "scale_tril": matrices(2, 3, 3)}, Floats(3)),
]
WRAPPERS = {
    "plain": lambda home, d: d,
    "expanded": lambda home, d: d.expand((2, 1, 1, 1)[: 4 - len(d.batch_shape)] + d.batch_shape),
    "independent": lambda home, d: home.Independent(d, min(1, len(d.batch_shape))),
}
DERIVED = "probs", "logits", "covariance_matrix", "precision_matrix", "scale_tril"
HAS_CDF = "Normal", "LogNormal", "Uniform", "Exponential"


def results(home, side, name, parameters, value, wrapper):
    """Return all that a distribution computes, and two orders of gradient, by name."""
    p, q = (wrapper(home, make(getattr(home, name), side.call(dict, (), parameters))) for _ in "pq")
    x, probability = side.fill(value), side.fill(unit())
    found = {"log_prob": p.log_prob(x), "mean": p.mean, "variance": p.variance, "std": p.stddev}
    if name != "Poisson":
        found["entropy"] = p.entropy()
    if name != "StudentT":
        found["kl"] = home.kl_divergence(p, q)
    if name in ("Normal", "MultivariateNormal", "Bernoulli", "Categorical"):
        found["mode"] = p.mode
    if type(p).__name__ in HAS_CDF:
        found |= {"cdf": p.cdf(x), "icdf": p.icdf(probability)}
    found |= {key: getattr(p, key) for key in [*parameters, *DERIVED] if hasattr(p, key)}
    finite = [y for y in found.values() if y.requires_grad and y.isfinite().all()]
    first = side.gradients(finite)
    found |= {"gradient": first, "second derivative": side.gradients(first)}
    draws = p.sample((2,))
    return found, (p.batch_shape, p.event_shape, p.has_rsample, draws.shape, draws.numpy().dtype)


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join([case[0], *case[1]]))
def test_values_and_gradients_are_pytorchs(case, wrapper, dtype):
    ours, our_shapes = results(D, Side(pg, dtype), *case, WRAPPERS[wrapper])
    theirs, their_shapes = results(
        torch.distributions, Side(torch, dtype), *case, WRAPPERS[wrapper]
    )
    assert our_shapes == their_shapes
    for what in theirs:
        # PyTorch's trigamma has only nine digits.
        tolerance = 3e-4 if dtype == "float32" else 1e-7 if isinstance(ours[what], list) else 1e-11
        for a, b in zip(flattened(ours[what]), flattened(theirs[what]), strict=True):
            a, b = a.detach().numpy(), b.numpy(force=True)
            scale = np.abs(b[np.isfinite(b)]).max(initial=1)
            np.testing.assert_allclose(a, b, 0, tolerance * scale, err_msg=what, strict=True)


def wide(*values):
    return [Tensor(x, dtype="float64") for x in values]


CONTINUOUS = [
    (D.Normal(*wide(1, 2)), scipy.stats.norm(1, 2)),
    (D.LogNormal(1, 0.5), scipy.stats.lognorm(0.5, scale=np.e)),
    (D.Uniform(-1, 3), scipy.stats.uniform(-1, 4)),
    (D.Exponential(4), scipy.stats.expon(scale=0.25)),
    *((D.Gamma(*wide(a, 2)), scipy.stats.gamma(a, scale=0.5)) for a in (0.03, 0.9, 1, 3.5, 1e9)),
    *((D.Beta(*wide(a, b)), scipy.stats.beta(a, b)) for a, b in [(0.02, 0.6), (2, 5), (800, 1)]),
    *((D.StudentT(df, 1, 2), scipy.stats.t(df, 1, 2)) for df in (0.5, 3, 1000)),
]


@pytest.mark.parametrize(("ours", "theirs"), CONTINUOUS, ids=lambda d: str(d).split(" at ")[0])
def test_continuous_draws_follow_scipys_cdf(ours, theirs):
    pg.manual_seed(0)
    assert scipy.stats.kstest(ours.sample((100_000,)).numpy(), theirs.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        *((D.Poisson(*wide(x)), scipy.stats.poisson(x)) for x in (0.1, 3, 9.99, 10, 47.3, 1e7)),
        (D.Bernoulli(logits=1.0), scipy.stats.bernoulli(special.expit(1))),
        (D.Categorical([1, 3, 3, 1]), scipy.stats.binom(3, 0.5)),
    ],
    ids=lambda d: str(d).split(" at ")[0],
)
def test_discrete_draws_follow_scipys_cdf(ours, theirs):
    pg.manual_seed(0)
    values, index = np.unique(ours.sample((200_000,)).numpy(), return_inverse=True)
    # A uniform point within each draw's step of the CDF is uniform overall.
    low, high = theirs.cdf(values - 1)[index], theirs.cdf(values)[index]
    assert scipy.stats.kstest(np.random.default_rng(0).uniform(low, high), "uniform").pvalue > 1e-3


def test_draws_of_vectors_have_the_right_marginals():
    pg.manual_seed(0)
    x = D.Dirichlet([0.3, 1, 4]).sample((50_000,)).numpy()
    for column, a in zip(x.T, [0.3, 1, 4]):
        assert scipy.stats.kstest(column, scipy.stats.beta(a, 5.3 - a).cdf).pvalue > 1e-3
    covariance = np.array([[[4.0, -3], [-3, 9]], [[1, 0.9], [0.9, 1]]])
    x = D.MultivariateNormal([1.0, 2.0], covariance).sample((50_000,)).numpy()
    for rows, matrix in zip(x.swapaxes(0, 1), covariance):
        for w in np.array([[1, 0], [0, 1], [1, -1]]):
            normal = scipy.stats.norm(w @ [1, 2], np.sqrt(w @ matrix @ w))
            assert scipy.stats.kstest(rows @ w, normal.cdf).pvalue > 1e-3


@pytest.mark.parametrize("a", [0.05, 0.7, 1, 8, 99, 100, 3000, 1e5])
def test_the_gradient_of_a_gamma_draw_is_that_of_its_quantile(a, backend):
    pg.manual_seed(0)
    concentration = Tensor(np.full(500, a, float), requires_grad=True)
    x = D.Gamma(concentration, 1).rsample()
    x.log().sum().backward()
    p, step = special.gammainc(a, x.detach().numpy()), 1e-5 * a
    above, below = (np.log(special.gammaincinv(a + d, p)) for d in (step, -step))
    np.testing.assert_allclose(concentration.grad.numpy(), (above - below) / (2 * step), 1e-7)
