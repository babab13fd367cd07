"""One training step (zero, forward, loss, backward, update) in float32, beside PyTorch and JAX."""

import math
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from . import eager_contestants, harness
from .workloads import WORKLOADS, Workload, random_workloads

SECONDS_PER_TURN = 0.4
LOSS_TOLERANCE = 0.005
#: Each column's contestant, and its way of running.
COLUMNS = {
    "pygrad": ("pygrad", "eager"),
    "pg.jit": ("pygrad", "jit"),
    "PyTorch": ("torch", "eager"),
    "torch.compile": ("torch.compile", "jit"),
    "jax.jit": ("jax", "jit"),
    "jax.jit 0.4.31": ("jax-0.4.31", "jit"),
    "lax.scan": ("jax", "scan"),
    "lax.scan 0.4.31": ("jax-0.4.31", "scan"),
    "pg.jit, bfloat16": ("pygrad", "bfloat16"),
    "PyTorch, bfloat16": ("torch", "bfloat16"),
    "NumPy backend": ("pygrad-numpy", "eager"),
}
#: The peers that take one step in each call.
STEPPING_PEERS = ["PyTorch", "torch.compile", "jax.jit", "jax.jit 0.4.31"]


def time_epochs(way: str, train: Callable[[], Any]) -> dict[str, float]:
    """Return a step's time in the best later epoch, and the first one's loss and extra time."""
    start = time.perf_counter()
    losses = train()
    first, epochs = time.perf_counter() - start, []
    while len(epochs) < 2 or sum(epochs) < SECONDS_PER_TURN:
        start = time.perf_counter()
        train()
        epochs.append(time.perf_counter() - start)
    return {
        f"{way} step": min(epochs) / len(losses),
        f"{way} warm-up": max(0.0, first - min(epochs)),
        f"{way} loss": statistics.fmean(map(float, losses)),
    }


def losses_agree(losses: dict[str, float]) -> bool:
    """Tell whether all are close to pygrad's. Those titled bfloat16 may be further."""
    return all(
        math.isclose(x, losses["pygrad"], rel_tol=LOSS_TOLERANCE * (4 if "bfloat16" in who else 1))
        for who, x in losses.items()
    )


def measure(contestant: str, case: list[Any]) -> dict[str, float]:
    """Return the first epoch's loss and extra time, and a step's time in the best later epoch."""
    w = Workload(*case)
    if contestant.startswith("jax"):
        from . import jax_contestant

        trainers = {way: jax_contestant.trainer(way == "scan", w) for way in ("jit", "scan")}
    else:
        ways = [way for who, way in COLUMNS.values() if who == contestant]
        library = contestant.removesuffix(".compile")
        trainers = {way: eager_contestants.trainer(library, way, w) for way in ways}
    return {key: x for way, train in trainers.items() for key, x in time_epochs(way, train).items()}


def main(arguments: list[str]) -> bool:
    """Print the times, and return whether the targets hold."""
    options = harness.parser(__doc__).parse_args(arguments)
    cases = WORKLOADS if options.seed is None else random_workloads(options.seed)
    results = harness.compete(
        "benchmarks.steps",
        ["pygrad", "torch", "torch.compile", "jax", "jax-0.4.31", "pygrad-numpy"],
        cases,
        options,
    )
    columns = {title: column for title, column in COLUMNS.items() if column[0] in results}

    def row(name: str, what: str) -> dict[str, float]:
        return {title: results[who][name][f"{way} {what}"] for title, (who, way) in columns.items()}

    eager, jitted, times, warm_ups, void = {}, {}, [], [], False
    for name in results["pygrad"]:
        step, losses = row(name, "step"), row(name, "loss")
        if not losses_agree(losses):
            print(f"{name} is void, as the first epoch's losses differ: {losses}")
            void = True
        else:
            if "PyTorch" in step:
                eager[name] = step["PyTorch"] / step["pygrad"]
            if compiled := [step[peer] for peer in STEPPING_PEERS if peer in step]:
                jitted[name] = min(compiled) / step["pg.jit"]
        ratios = eager.get(name, math.nan), jitted.get(name, math.nan)
        times.append([name, *(x * 1e6 for x in step.values()), *ratios])
        warm_ups.append([name, *(x * 1e3 for x in row(name, "warm-up").values())])
    harness.print_table(["warm-up, ms", *columns], warm_ups)
    harness.print_table(["step, µs", *columns, "eager ratio", "jit ratio"], times)

    feed_forward = {name: ratio for name, ratio in eager.items() if not cases[name].steps}
    held = [
        harness.judge("eager step", eager, 2.5, 1.1),
        harness.judge("eager step without the RNNs", feed_forward, 2, 1.1),
        harness.judge("jit step", jitted, 3, 1.3),
    ]
    return all(held) and not void


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
