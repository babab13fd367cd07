"""One draw of examples/hamiltonian_monte_carlo.py, in float64, beside two JAX releases."""

import runpy
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from . import harness

PEERS = ["jax", "jax-0.4.31"]
#: Rows and features of the regression, and the draws of one call.
CASES = {"200 x 4": [200, 4, 2000], "1,000 x 25": [1000, 25, 300], "10,000 x 50": [10_000, 50, 40]}
SHAPE, RATE, SPREAD, LEAPFROG_STEPS = 2.0, 1.0, 3.0, 10  # as in the example


def _pygrad_chain(x: Any, y: Any, step_size: float, draws: int) -> Callable[[Any], Any]:
    import pygrad as pg

    example = runpy.run_path(str(harness.ROOT / "examples" / "hamiltonian_monte_carlo.py"))
    return example["sampler"](pg.Tensor(x), pg.Tensor(y), step_size, draws)


def _jax_chain(x: Any, y: Any, step_size: float, draws: int) -> Callable[[Any], Any]:
    import jax
    from jax.scipy.stats import gamma, norm

    jax.config.update("jax_enable_x64", True)
    jnp = jax.numpy

    @jax.value_and_grad
    def density_and_slope(position: Any) -> Any:
        weights, log_precision = position[:-1], position[-1]
        noise = jnp.exp(-0.5 * log_precision)
        prior = gamma.logpdf(jnp.exp(log_precision), SHAPE, scale=1 / RATE) + log_precision
        prior += norm.logpdf(weights, 0, SPREAD * noise).sum()
        return prior + norm.logpdf(y, x @ weights, noise).sum()

    def transition(start: Any, key: Any) -> Any:
        keys = jax.random.split(key, 3)
        position, momentum = start, jax.random.normal(keys[0], start.shape)
        size = step_size * (0.5 + jax.random.uniform(keys[1]))
        density, slope = density_and_slope(position)
        energy = (momentum**2).sum() / 2 - density
        for _ in range(LEAPFROG_STEPS):
            momentum = momentum + size / 2 * slope
            position = position + size * momentum
            density, slope = density_and_slope(position)
            momentum = momentum + size / 2 * slope
        gain = (momentum**2).sum() / 2 - density - energy
        position = jnp.where(jnp.log(jax.random.uniform(keys[2])) < -gain, position, start)
        return position, position

    keys = jax.random.split(jax.random.key(0), draws)
    return jax.jit(lambda start: jax.lax.scan(transition, start, keys)[1])


def measure(contestant: str, case: list[int]) -> dict[str, float]:
    """Return the time of the first call, that of a later draw, and the spread of the draws."""
    rows, features, draws = case
    random = np.random.default_rng(0)
    x, truth = random.normal(size=(rows, features)), random.normal(size=features)
    y = x @ truth + random.normal(size=rows)
    make = _pygrad_chain if contestant == "pygrad" else _jax_chain
    chain, times = make(x, y, 0.17 / rows**0.5, draws), []
    for _ in range(7):
        start = time.perf_counter()
        positions = np.asarray(chain(np.append(truth, 0)))
        times.append(time.perf_counter() - start)
    spread = positions[:, :-1].std(axis=0).mean()
    return {"first call": times[0], "seconds": min(times) / draws, "spread": spread * rows**0.5}


def main(arguments: list[str]) -> bool:
    """Print the times, and return whether the target holds."""
    options = harness.parser(__doc__).parse_args(arguments)
    results = harness.compete("benchmarks.sampling", ["pygrad", *PEERS], CASES, options)
    first_calls = [
        [name, *(each[name]["first call"] * 1e3 for each in results.values())]
        for name in results["pygrad"]
    ]
    harness.print_table(["first call, ms", *results], first_calls)
    ratios = harness.report_sweep(results, lambda name: PEERS)
    # Each weight's posterior spread is about 1 / √rows, which a chain that is stuck would miss.
    spreads = [x["spread"] for each in results.values() for x in each.values()]
    if void := not all(0.8 < spread < 1.2 for spread in spreads):
        print(f"void, as some chain does not explore the posterior: {spreads}")
    return harness.judge("HMC", ratios, 2, 0.8) and not void


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
