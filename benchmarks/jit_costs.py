"""What `pg.jit` itself costs: Python per call, warm-up and recording, and memory."""

import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import pygrad as pg
from pygrad import nn, optim

from . import harness
from .eager_contestants import step_and_batches
from .workloads import WORKLOADS, Workload

MAX_PYTHON_MICROSECONDS = 5
MAX_GROWTH_MB = 2


def _python_microseconds(w: Workload) -> float:
    """Return a call's time less that of the C runner alone, looping over the same program."""
    step, [(x, y), *_] = step_and_batches("pygrad", "jit", w)
    whole = harness.best_seconds("step(x, y)", {"step": step, "x": x, "y": y}, 0.3)
    executor, given = step._cache.latest.executor, []
    run, executor.run = executor.run, lambda arrays, *_: given.extend(arrays)
    step(x, y)
    names = {"run": run, "given": given, "still": [0] * len(given)}
    return (whole - harness.best_seconds("run(given, 100, still, 9)", names, 0.3) / 100) * 1e6


def _unrolled(iterations: int) -> tuple[Any, list[Any]]:
    cell = nn.RNNCell(4, 8)
    optimizer = optim.Adam(cell.parameters())

    def step(x: pg.Tensor) -> None:
        optimizer.zero_grad()
        h = None
        for t in range(iterations):
            h = cell(x[t], h)
        h.square().mean().backward()
        optimizer.step()

    return step, [(pg.randn(iterations, 2, 4),)]


def _warm_up(make: Callable[[], tuple[Any, list[Any]]], rounds: int) -> tuple[float, float]:
    """Return the seconds of an eager step, and of a jitted function's first three calls."""

    def seconds(function: Any, arguments: Any, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            function(*arguments)
        return time.perf_counter() - start

    eager, recorded = [], []
    for _ in range(rounds):
        step, [arguments, *_] = make()
        eager += [seconds(step, arguments, 3) / 3 for _ in range(2)]
        recorded.append(seconds(jitted := pg.jit(step), arguments, 3))
        assert jitted._cache.latest is not None
    return min(eager), min(recorded)


def _peak_growth_mb(work: Callable[[int], object], count: int) -> float:
    """Return how far the peak memory rises over the last 90% of some calls."""
    peaks = []
    for part in (range(count // 10), range(count // 10, count)):
        for i in part:
            work(i)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return (peaks[1] - peaks[0]) / (2**20 if sys.platform == "darwin" else 2**10)


def measure(_: str, case: str) -> dict[str, float]:
    """Return one of the memory figures, from a fresh process."""
    step, [(x, y), *_] = step_and_batches("pygrad", "jit", WORKLOADS["tiny"])
    if case == "replays":
        return {"MB": _peak_growth_mb(lambda _: step(x, y), 1_000_000)}

    def one_shape(i: int) -> None:
        rows = i * 377 % 1000 + 1  # each of 1 to 1000 once, in a mixed order
        for _ in range(5):
            step(pg.ones(rows, 2), pg.ones(rows, 1))

    return {"MB": _peak_growth_mb(one_shape, 1000)}


def main(arguments: list[str]) -> bool:
    """Print the costs, and return whether each is within its limit."""
    options = harness.parser(__doc__).parse_args(arguments)
    rows = []
    for name in ("tiny", "tabular"):
        cost = min(_python_microseconds(WORKLOADS[name]) for _ in range(options.rounds))
        rows.append([f"Python per call, {name}, µs", cost, float(MAX_PYTHON_MICROSECONDS)])
    makers = {
        name: lambda w=w: step_and_batches("pygrad", "eager", w) for name, w in WORKLOADS.items()
    }
    makers |= {f"loop of {n}": lambda n=n: _unrolled(n) for n in (200, 2000)}
    for name, make in makers.items():
        eager, recorded = _warm_up(make, options.rounds)
        rows.append([f"first three calls, {name}, ms", recorded * 1e3, max(20.0, eager * 1e4)])
    for case in ("replays", "shapes"):
        growth = harness.run_alone("benchmarks.jit_costs", "pygrad", {case: case}, None)[case]["MB"]
        many = "a million" if case == "replays" else "a thousand"
        rows.append([f"memory growth over {many} {case}, MB", growth, float(MAX_GROWTH_MB)])
    harness.print_table(["", "measured", "limit"], rows)
    held = all(measured <= limit for _, measured, limit in rows)
    print(f"jit's costs: {'holds' if held else 'MISSED'}")
    return held


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
