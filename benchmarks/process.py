"""What a step costs when things go against it: subnormal state, and more threads than cores."""

import os
import subprocess
import sys
import time
from typing import Any

import pygrad as pg
from pygrad import optim

from . import harness
from .eager_contestants import step_and_batches
from .workloads import WORKLOADS

MAX_SLOWDOWN = 1.3
WINDOW = 50  # steps; subnormal moments would last for several windows


def _adam_windows() -> list[float]:
    """Return the seconds of each window of 2,000 zero-gradient steps, after one unit gradient."""
    weight = pg.zeros(20_000, requires_grad=True)
    optimizer = optim.Adam([weight])
    weight.grad = pg.ones(weight.size)
    optimizer.step()
    weight.grad = pg.zeros(weight.size)
    return [_seconds(optimizer.step, WINDOW) for _ in range(2000 // WINDOW)]


def _seconds(function: Any, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return time.perf_counter() - start


def measure(_: str, case: list[Any]) -> dict[str, float]:
    """Return a step's mean time, as the best one would hide the stalls."""
    name, mode, threads = case
    if threads:
        pg.set_num_threads(threads)
    step, [(x, y), *_] = step_and_batches("pygrad", mode, WORKLOADS[name])
    once = min(_seconds(lambda: step(x, y), 10) / 10 for _ in range(4))
    calls = max(10, int(0.3 / once))
    return {"seconds": _seconds(lambda: step(x, y), calls) / calls}


def _slowdown(name: str, mode: str, threads: int | None, cores: int | None, rounds: int) -> float:
    """Return the time with these threads (None for the default) over that with one."""

    def seconds(count: int | None) -> float:
        case = {name: [name, mode, count]}
        return harness.run_alone("benchmarks.process", "pygrad", case, cores)[name]["seconds"]

    many, one = zip(*((seconds(threads), seconds(1)) for _ in range(rounds)))
    return min(many) / min(one)


def _beside_busy_cores(name: str, mode: str, rounds: int) -> float:
    """Return the slowdown of the default pool while other processes hold all cores but one."""
    command = [sys.executable, "-c", "while True: pass"]
    rivals = [subprocess.Popen(command) for _ in range(pg.get_num_threads() - 1)]
    try:
        return _slowdown(name, mode, None, None, rounds)
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()


def main(arguments: list[str]) -> bool:
    """Print the slowdowns, and return whether each is within the limit."""
    rounds = harness.parser(__doc__).parse_args(arguments).rounds
    windows = [min(times) for times in zip(*(_adam_windows() for _ in range(3 * rounds)))]
    found = {"Adam on decaying moments, slowest window / first": max(windows) / windows[0]}
    crowd = min(4 * pg.get_num_threads(), pg.config.MAX_THREADS)
    for name, mode in (("mnist", "eager"), ("mnist", "jit")):
        if hasattr(os, "sched_setaffinity"):
            found[f"{name}, {mode}, 4 threads on one core"] = _slowdown(name, mode, 4, 1, rounds)
        found[f"{name}, {mode}, {crowd} threads"] = _slowdown(name, mode, crowd, None, rounds)
        found[f"{name}, {mode}, one core free"] = _beside_busy_cores(name, mode, rounds)
    harness.print_table(["", "slowdown", "limit"], [[*row, MAX_SLOWDOWN] for row in found.items()])
    held = max(found.values()) <= MAX_SLOWDOWN
    print(f"subnormals and crowded cores: {'holds' if held else 'MISSED'}")
    return held


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
