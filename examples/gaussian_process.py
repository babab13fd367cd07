"""Gaussian-process regression, whose hyperparameters maximize the marginal likelihood."""

import math

import numpy as np

import pygrad as pg
from pygrad import Tensor

NAMES = ["signal variance", "length scale", "noise variance"]


def invented() -> tuple[np.ndarray, np.ndarray]:
    """Return noisy values of a smooth curve, at random places."""
    random = np.random.default_rng(0)
    x = random.uniform(-4, 4, 150)
    return x, np.sin(2 * x) + x / 2 + 0.2 * random.normal(size=x.size)


def covariance(a: Tensor, b: Tensor, settings: Tensor) -> Tensor:
    """Return the squared-exponential kernel between two sets of places."""
    return settings[0] * pg.exp(-0.5 * ((a[:, None] - b) / settings[1]) ** 2)


def factor(x: Tensor, settings: Tensor) -> Tensor:
    """Return the Cholesky factor L of the observations' covariance."""
    noise = settings[2] * pg.eye(len(x), dtype=x.dtype)
    return pg.linalg.cholesky(covariance(x, x, settings) + noise)


def negative_log_likelihood(x: Tensor, y: Tensor, settings: Tensor) -> Tensor:
    """Return ‖L⁻¹ y‖² / 2 + ln det L + n ln(2π) / 2."""
    lower = factor(x, settings)
    white = pg.linalg.solve_triangular(lower, y, lower=True)
    return white @ white / 2 + lower.diagonal().log().sum() + len(x) * math.log(2 * math.pi) / 2


def predict(x: Tensor, y: Tensor, settings: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the standard deviation of an observation at each new place."""
    lower, across = factor(x, settings), covariance(x, new, settings)
    explained = pg.linalg.solve_triangular(lower, across, lower=True).square().sum(axis=0)
    return pg.cholesky_solve(y, lower) @ across, (settings[0] + settings[2] - explained).sqrt()


def main() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Print and return the hyperparameters, and the predictions at 0, 2, 4 and 6."""
    x, y = map(Tensor, invented())  # float64, as a covariance is often nearly singular
    logs = Tensor(np.zeros(3), requires_grad=True)  # so the settings stay positive
    adam = pg.optim.Adam([logs], lr=0.1)

    @pg.jit
    def train() -> Tensor:
        adam.zero_grad()
        loss = negative_log_likelihood(x, y, logs.exp())
        loss.backward()
        adam.step()
        return loss

    for _ in range(300):
        train()
    settings, new = logs.detach().exp(), Tensor([0, 2, 4, 6], dtype="float64")
    mean, deviation = predict(x, y, settings, new)
    for name, value in zip(NAMES, settings):
        print(f"{name}: {value:.3f}")
    for place, center, spread in zip(new, mean, deviation):
        print(f"y({place:g}) = {center:.2f} ± {spread:.2f}")
    return settings.numpy(), mean.numpy(), deviation.numpy()


if __name__ == "__main__":
    main()
