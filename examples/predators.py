"""Fit the rates of an ODE to noisy counts of hares and lynxes, by differentiating its solver."""

import numpy as np

import pygrad as pg
from pygrad import Tensor

TRUTH = np.array([1.1, 0.4, 0.9, 0.2])
NAMES = ["hares' births", "hares eaten", "lynxes' deaths", "lynxes' births"]
START = Tensor([8.0, 2.0])
STEPS, DT = 200, 0.05


def solve(rates: Tensor) -> Tensor:
    """Return the two populations after each Runge-Kutta step of the Lotka-Volterra equations."""
    a, b, c, d = rates

    def slope(y: Tensor) -> Tensor:
        hares, lynxes = y
        return pg.stack([a * hares - b * hares * lynxes, d * hares * lynxes - c * lynxes])

    def step(y: Tensor, _: None) -> tuple[Tensor, Tensor]:
        k1 = slope(y)
        k2 = slope(y + DT / 2 * k1)
        k3 = slope(y + DT / 2 * k2)
        k4 = slope(y + DT * k3)
        y = y + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y, y

    return pg.scan(step, START, length=STEPS)[1]


def main() -> np.ndarray:
    """Print and return the fitted rates."""
    pg.manual_seed(0)
    counts = solve(Tensor(TRUTH, dtype="float32")) * pg.exp(0.1 * pg.randn(STEPS, 2))
    log_rates = Tensor([1.0, 0.3, 1.0, 0.3]).log().requires_grad_()  # so the rates stay positive
    adam = pg.optim.Adam([log_rates], lr=0.01)

    @pg.jit
    def train() -> Tensor:
        adam.zero_grad()
        loss = (solve(log_rates.exp()) / counts).log().square().mean()
        loss.backward()
        adam.step()
        return loss

    for _ in range(1000):
        train()
    rates = log_rates.detach().exp().numpy()
    for name, rate, truth in zip(NAMES, rates, TRUTH):
        print(f"{name}: {rate:.3f} (the data was made with {truth})")
    return rates


if __name__ == "__main__":
    main()
