"""Fit a damped wave with scipy.optimize, using exact derivatives and not finite differences."""

from typing import Any

import numpy as np
from scipy.optimize import minimize

import pygrad as pg

TRUTH = np.array([2.0, 0.3, 1.5])


def wave(parameters: Any, t: np.ndarray) -> Any:
    """Return a e^(-b t) cos(c t). NumPy's functions work on tensors, and are differentiated."""
    amplitude, damping, frequency = parameters
    return amplitude * np.exp(-damping * t) * np.cos(frequency * t)


def misfit(parameters: Any, t: np.ndarray, y: np.ndarray) -> Any:
    """Return half the sum of the squared errors."""
    return np.sum((wave(parameters, t) - y) ** 2) / 2


def main() -> tuple[np.ndarray, np.ndarray]:
    """Print and return the parameters, with standard errors from the Hessian."""
    t = np.linspace(0, 10, 200)
    y = wave(TRUTH, t) + np.random.default_rng(0).normal(0, 0.1, len(t))
    hessian = pg.hessian(misfit)
    found = minimize(misfit, [1, 1, 1], (t, y), "trust-exact", pg.grad(misfit), hessian)
    variance = 2 * found.fun / (len(t) - len(TRUTH))
    errors = np.sqrt(variance * np.diag(np.linalg.inv(hessian(found.x, t, y))))
    for name, value, error, truth in zip("abc", found.x, errors, TRUTH):
        print(f"{name} = {value:.3f} ± {error:.3f} (the data was made with {truth})")
    return found.x, errors


if __name__ == "__main__":
    main()
