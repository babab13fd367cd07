"""Time and memory at ten times the rows, the sequence length and the depth of the graph."""

import gc
import re
import sys
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np

import pygrad as pg
from pygrad import nn

from . import harness

LIMIT = 12


def _model(network: nn.Module) -> pg.Model:
    model = pg.Model(network)
    model.compile("adam", "mse", ["mae"])
    return model


def _rows(count: int, method: str) -> Callable[[], Any]:
    x, model = np.random.default_rng(0).random((count, 30)), _model(nn.MLP([30, 64, 64, 1]))
    if method == "predict":
        return lambda: model.predict(x)
    return lambda: model.fit(x, x[:, 0], 2, validation_split=0.1, verbose=0)


def _steps(count: int, **options: Any) -> Callable[[], Any]:
    x, model = np.random.default_rng(0).random((64, count, 8)), _model(nn.ManyToMany(8, 64, 8))
    return lambda: model.fit(x, x, 4, verbose=0, **options)


def _unrolled(count: int) -> Callable[[], Any]:
    cell, x = nn.RNNCell(8, 16), pg.randn(count, 4, 8)

    def run() -> None:
        state = None
        for step in x:
            state = cell(step, state)
        state.sum().backward()

    return run


def _chain(count: int) -> Callable[[], Any]:
    def run() -> None:
        y = pg.ones(4, requires_grad=True)
        for _ in range(count):
            y = (y * 0.5).tanh()
        y.sum().backward()

    return run


def _layers(count: int) -> Callable[[], Any]:
    x = np.ones((320, 8))
    return lambda: _model(nn.MLP([8] * (count + 1), "tanh")).fit(x, x, verbose=0)


def _table(count: int, has_ids: bool = False) -> Callable[[], Any]:
    """Return one epoch and the predictions, on 40 columns of numbers with gaps and 10 of text."""
    import pandas as pd

    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(count, 40))).add_prefix("number ")
    target = table.sum(axis=1)
    table = table.mask(table > 2).assign(target=target)
    for column in range(10):
        values = np.arange(count) if has_ids and not column else random.integers(0, 8, count)
        table[f"text {column}"] = "name " + pd.Series(values).astype(str)

    def run() -> None:
        model = pg.Model.for_table(table, "target")
        model.fit(table, epochs=1, verbose=0)
        model.predict(table)

    return run


#: How to make each job, and its usual size.
JOBS: dict[str, tuple[Callable[[int], Callable[[], Any]], int]] = {
    "fit, rows": (lambda n: _rows(n, "fit"), 60_000),
    "predict, rows": (lambda n: _rows(n, "predict"), 60_000),
    "fit, steps": (_steps, 100),
    "fit with truncation, steps": (lambda n: _steps(n, truncate=20), 100),
    "an unrolled cell, steps": (_unrolled, 100),
    "a long unrolled cell, steps": (_unrolled, 1000),
    "a chain of ops, depth": (_chain, 500),
    "a long chain, depth": (_chain, 10_000),
    "a long chain after gc.disable(), depth": (lambda n: gc.disable() or _chain(n), 10_000),
    "build and fit, layers": (_layers, 20),
    "a table of 50 columns, rows": (_table, 100_000),
    "a table with a column of ids, rows": (lambda n: _table(n, has_ids=True), 100_000),
}


def measure(_: str, case: list[Any]) -> dict[str, float]:
    """Return the peak of new memory in a first run, and the time of the best later one."""
    job = JOBS[case[0]][0](case[1])
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    times = []
    for _ in range(5):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return {"seconds": min(times), "bytes": peak}


def main(arguments: list[str]) -> bool:
    """Print the growth of each, and return whether all are within the limit."""
    options, rows = harness.parser(__doc__).parse_args(arguments), []

    def least(name: str, size: int) -> Any:  # each in a new process, with no spare memory
        runs = [
            harness.run_alone("benchmarks.scaling", "pygrad", {name: [name, size]}, None)[name]
            for _ in range(options.rounds)
        ]
        return np.min([[run["seconds"], run["bytes"]] for run in runs], axis=0)

    for name, (_, size) in JOBS.items():
        if not re.search(options.only, name):
            continue
        rows.append([name, f"{size:,}", *(least(name, 10 * size) / least(name, size)).tolist()])
    harness.print_table(["growth at 10x", "from", "time", "memory"], rows)
    held = max(max(row[2:]) for row in rows) <= LIMIT
    print(f"growth of at most {LIMIT}x: {'holds' if held else 'MISSED'}")
    return held


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
