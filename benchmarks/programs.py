"""A step of hand-written programs (loss, gradient, Adam), beside PyTorch and two JAX releases."""

import math
import sys
import time
from typing import Any

import numpy as np

from . import harness
from .program_cases import PROGRAMS
from .program_libraries import library

PEERS = ["torch", "torch.compile", "jax", "jax-0.4.31"]
SECONDS_PER_TURN = 0.4
CHECKED_STEP = 4  # the losses must agree at this step, which every library has compiled
LOSS_TOLERANCE = 0.005
LOOPS = {"neural-ode", "predators", "diffusion", "llsq", "ode", "n-body", "hmm"}
SCALAR_LOOPS = {"predators"}
#: torch.compile unrolls a loop, and takes many minutes over these.
TOO_LONG_TO_COMPILE = {"neural-ode", "predators", "ode", "hmm"}
#: Written after the others had been tuned for.
LATER = {"gmm", "llsq", "lse", "ode", "n-body", "hmm"}


def stepper(contestant: str, name: str, sizes: list[int], dtype: str) -> Any:
    """Return the function that takes one step of a program."""
    lib, trainer = library(contestant, dtype)
    generator = np.random.default_rng(0)
    *arrays, loss = PROGRAMS[name][0](lib, lambda *shape: generator.normal(size=shape), *sizes)
    parameters, data = (
        {key: x.astype(dtype) if x.dtype.kind == "f" else x for key, x in each.items()}
        for each in arrays
    )
    return trainer(parameters, data, loss)


def measure(contestant: str, case: list[Any]) -> dict[str, float]:
    """Return the time of the first steps, the loss after them, and the time of a later step."""
    name = case[0]
    is_left_out = {"torch.compile": name in TOO_LONG_TO_COMPILE, "pygrad-scan": name not in LOOPS}
    if is_left_out.get(contestant):
        return {}
    step = stepper(contestant, *case)
    start = time.perf_counter()
    loss = [float(step()) for _ in range(CHECKED_STEP)][-1]
    first_calls, batches, calls = time.perf_counter() - start, [], 1
    deadline = time.perf_counter() + SECONDS_PER_TURN
    while len(batches) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(calls):
            last = step()
        float(last)  # JAX returns before it has finished
        batches.append((time.perf_counter() - start) / calls)
        calls = max(1, int(SECONDS_PER_TURN / 16 / min(batches)))
    return {"seconds": min(batches), "first calls": first_calls, "loss": loss}


def _cases(seed: int | None, dtype: str) -> dict[str, list[Any]]:
    """With a seed, each size is from half to one and a half times the usual one."""
    factor = np.random.default_rng(seed).uniform
    return {
        name: [
            name,
            [n if seed is None else max(2, round(n * factor(0.5, 1.5))) for n in sizes],
            dtype,
        ]
        for name, (_, sizes) in PROGRAMS.items()
    }


def main(arguments: list[str]) -> bool:
    """Print the times, and return whether the targets hold."""
    parser = harness.parser(__doc__)
    parser.add_argument("--dtype", default="float32", choices=["float32", "float64"])
    options = parser.parse_args(arguments)
    cases = _cases(options.seed, options.dtype)
    results = harness.compete(
        "benchmarks.programs", ["pygrad", "pygrad-scan", "pygrad-eager", *PEERS], cases, options
    )
    ratios, eager_ratios, times, first_calls, void = {}, {}, [], [], False
    for name, ours in results["pygrad"].items():
        found = {who: each[name] for who, each in results.items() if each[name]}
        losses = {who: x["loss"] for who, x in found.items()}
        if not all(math.isclose(x, ours["loss"], rel_tol=LOSS_TOLERANCE) for x in losses.values()):
            print(f"{name} is void, as the losses differ: {losses}")
            void = True
        elif peers := [found[who]["seconds"] for who in PEERS if who in found]:
            ratios[name] = min(peers) / ours["seconds"]
            if {"torch", "pygrad-eager"} <= found.keys():
                eager_ratios[name] = found["torch"]["seconds"] / found["pygrad-eager"]["seconds"]
        title = name if options.seed is None else f"{name} {cases[name][1]}"
        row = [found.get(who, {}) for who in results]
        first_calls.append([title, *(x.get("first calls", math.nan) * 1e3 for x in row)])
        times.append([title, *(x.get("seconds", math.nan) * 1e6 for x in row)])
        times[-1] += ratios.get(name, math.nan), eager_ratios.get(name, math.nan)
    harness.print_table([f"first {CHECKED_STEP} calls, ms", *results], first_calls)
    harness.print_table(["step, µs", *results, "ratio", "eager ratio"], times)

    held = []
    for title, names in (("the first eleven", set(PROGRAMS) - LATER), ("the later six", LATER)):
        jitted, eager = ({k: x[k] for k in x if k in names} for x in (ratios, eager_ratios))
        floors = dict.fromkeys(SCALAR_LOOPS, 0.5)
        held.append(harness.judge(f"{title}, jitted", jitted, 2.5, 1, floors))
        held.append(harness.judge(f"{title}, eager", eager, 2, 1.2))
    return all(held) and not void


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
