"""A physics-informed network: it learns u(t) from u'' + u = 0, u(0) = 0 and u'(0) = 1 alone."""

import math

import pygrad as pg
from pygrad import nn, optim


def main() -> float:
    """Print and return the greatest distance from the solution, sin t."""
    pg.manual_seed(0)
    u = nn.MLP([1, 16, 16, 1], "tanh").astype("float64")
    times = pg.linspace(0, 2 * math.pi, 50, dtype="float64")[:, None]
    lbfgs = optim.LBFGS(u.parameters(), max_iter=300, line_search_fn="strong_wolfe")

    @pg.jit
    def closure() -> pg.Tensor:
        lbfgs.zero_grad()
        t = times.clone().requires_grad_()
        value = u(t)
        # Each row's value depends on its own time alone, so a sum gives every derivative at once.
        (speed,) = pg.autograd.grad(value.sum(), t, create_graph=True)
        (acceleration,) = pg.autograd.grad(speed.sum(), t, create_graph=True)
        loss = ((acceleration + value) ** 2).mean() + value[0, 0] ** 2 + (speed[0, 0] - 1) ** 2
        loss.backward()
        return loss

    lbfgs.step(closure)
    between = pg.linspace(0, 2 * math.pi, 333)[:, None]
    error = abs(u(between) - between.sin()).max().item()
    print(f"the network is within {error:.4f} of sin t")
    return error


if __name__ == "__main__":
    main()
