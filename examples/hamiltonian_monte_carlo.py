"""Bayesian linear regression by Hamiltonian Monte Carlo, checked against the exact posterior."""

from collections.abc import Callable

import numpy as np

import pygrad as pg
from pygrad import Tensor
from pygrad.distributions import Gamma, Normal

# The prior: the noise's precision τ is Gamma(SHAPE, RATE), and each weight is N(0, SPREAD² / τ).
SHAPE, RATE, SPREAD = 2.0, 1.0, 3.0
LEAPFROG_STEPS = 10


def make_data(rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    """Return inputs, and targets that are linear in them but for noise."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, features))
    return x, x @ random.normal(size=features) + random.normal(size=rows)


def log_posterior(position: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Return the log density of the weights and ln τ, up to a constant."""
    weights, log_precision = position[:-1], position[-1]
    noise = (-0.5 * log_precision).exp()
    return (
        Gamma(SHAPE, RATE).log_prob(log_precision.exp())
        + log_precision  # the Jacobian of that exp
        + Normal(0, SPREAD * noise).log_prob(weights).sum()
        + Normal(x @ weights, noise).log_prob(y).sum()
    )


def sampler(x: Tensor, y: Tensor, step_size: float, draws: int) -> Callable[[Tensor], Tensor]:
    """Return a function from a starting position to the chain of positions that follows it."""
    density_and_slope = pg.value_and_grad(lambda position: log_posterior(position, x, y))

    def transition(start: Tensor, _: None) -> tuple[Tensor, Tensor]:
        position, momentum = start, pg.randn_like(start)
        size = step_size * (0.5 + pg.rand(()))  # a fixed size could trace a closed orbit
        density, slope = density_and_slope(position)
        energy = momentum.square().sum() / 2 - density
        for _step in range(LEAPFROG_STEPS):
            momentum = momentum + size / 2 * slope
            position = position + size * momentum
            density, slope = density_and_slope(position)
            momentum = momentum + size / 2 * slope
        gain = momentum.square().sum() / 2 - density - energy
        position = pg.where(pg.rand(()).log() < -gain, position, start)
        return position, position

    return pg.jit(lambda start: pg.scan(transition, start, length=draws)[1])


def exact_posterior(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and standard deviations of the weights and τ. The prior is conjugate."""
    covariance = np.linalg.inv(x.T @ x + np.eye(x.shape[1]) / SPREAD**2)
    weights = covariance @ x.T @ y
    shape, rate = SHAPE + len(y) / 2, RATE + y @ (y - x @ weights) / 2
    variances = np.append(covariance.diagonal() * rate / (shape - 1), shape / rate**2)
    return np.append(weights, shape / rate), np.sqrt(variances)


def main() -> tuple[float, float]:
    """Print the posterior. Return the worst errors of its means and spreads, relative to those."""
    pg.manual_seed(0)
    x, y = make_data(rows=200, features=4)
    chain = sampler(Tensor(x), Tensor(y), step_size=0.012, draws=5000)
    draws = chain(pg.zeros(5, dtype="float64")).numpy()[500:]  # the first ones find the posterior
    draws[:, -1] = np.exp(draws[:, -1])
    means, spreads = draws.mean(axis=0), draws.std(axis=0)
    exact_means, exact_spreads = exact_posterior(x, y)
    for name, *row in zip(["w₁", "w₂", "w₃", "w₄", "τ "], means, spreads, *exact_posterior(x, y)):
        print("{} = {:6.3f} ± {:.3f} (exactly {:6.3f} ± {:.3f})".format(name, *row))
    return max(abs(means - exact_means) / exact_spreads), max(abs(spreads / exact_spreads - 1))


if __name__ == "__main__":
    main()
