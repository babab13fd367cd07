"""Fit a damped wave with scipy.optimize.least_squares, and a jitted forward-mode Jacobian."""

from typing import Any

import numpy as np
from scipy.optimize import least_squares

import pygrad as pg

TRUTH = np.array([2.0, 0.3, 1.5, 0.4])


def residuals(p: Any, t: Any, y: Any) -> Any:
    """Return a e^(-b t) cos(c t + d) - y. SciPy gives it arrays, and pygrad gives it tensors."""
    return p[0] * np.exp(-p[1] * t) * np.cos(p[2] * t + p[3]) - y


def jacobian_by_hand(p: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Return the derivative of the residuals by each parameter, as calculus gives it."""
    cos, sin = (np.exp(-p[1] * t) * f(p[2] * t + p[3]) for f in (np.cos, np.sin))
    return np.column_stack([cos, -p[0] * t * cos, -p[0] * t * sin, -p[0] * sin])


def main() -> tuple[np.ndarray, float]:
    """Print and return the parameters, and the Jacobian's greatest error."""
    t = np.linspace(0, 10, 2000)
    y = residuals(TRUTH, t, 0) + np.random.default_rng(0).normal(0, 0.1, len(t))
    # There are 2,000 residuals and 4 parameters, so forward mode is the cheap direction.
    jacobian = pg.jit(pg.jacfwd(residuals))
    found = least_squares(residuals, [1, 1, 1, 0], jacobian, args=(t, y))
    for name, value, truth in zip("abcd", found.x, TRUTH):
        print(f"{name} = {value:.3f} (the data was made with {truth})")
    error = float(abs(jacobian(found.x, t, y) - jacobian_by_hand(found.x, t)).max())
    print(f"After {found.njev} Jacobians, the last is within {error:.0e} of the one by hand.")
    return found.x, error


if __name__ == "__main__":
    main()
