"""An epoch over a 4 GB memmap that the page cache holds, beside one over an array. Linux only."""

import re
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np

from . import harness
from .workloads import WORKLOADS, pygrad_network

FILE_BYTES, MEMORY_LIMIT, SPEED_SHARE = 4 << 30, 500e6, 0.7
NAMES = ("tabular", "mnist", "mnist-256")


def _anonymous_bytes() -> int:
    return 1024 * int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(contestant: str, case: list[Any]) -> dict[str, float]:
    """Return the time of one call of fit with its defaults, and the most memory seen during it."""
    import pygrad as pg

    name, path, is_in_memory = case
    w = WORKLOADS[name]
    x: Any = np.memmap(path, "float32", "r", shape=(FILE_BYTES // 4 // w.sizes[0], w.sizes[0]))
    x = np.array(x) if is_in_memory else x
    y = (np.arange(len(x), dtype="uint32") % 10).astype("uint8")
    model = pg.Model(pygrad_network(w))
    model.compile(w.optimizer, w.loss, lr=w.learning_rate)
    memory, done = [_anonymous_bytes()], threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            memory.append(_anonymous_bytes())

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    model.fit(x, y, 1, w.batch, verbose=0)
    done.set()
    return {"seconds": time.perf_counter() - start, "memory": max(memory)}


def main(arguments: list[str]) -> bool:
    """Print the times and the memory, and return whether the targets hold."""
    options = harness.parser(__doc__).parse_args(arguments)
    print(harness.describe(["pygrad"]))
    rows: list[list[Any]] = []
    with tempfile.NamedTemporaryFile() as file:
        random = np.random.default_rng(0)
        for _ in range(64):
            random.random(FILE_BYTES // 4 // 64, "float32").tofile(file)
        for name in filter(re.compile(options.only).search, NAMES):
            array, memmap = [], []
            for _ in range(options.rounds):
                for runs in (array, memmap):
                    case = {name: [name, file.name, runs is array]}
                    runs.append(harness.run_alone("benchmarks.memmap", "pygrad", case, None)[name])
            fast, slow = (min(run["seconds"] for run in runs) for runs in (array, memmap))
            rows.append([name, fast, slow, fast / slow, max(x["memory"] for x in memmap) / 1e6])
    harness.print_table(["epoch, s", "array", "memmap", "ratio", "anonymous MB"], rows)
    is_fast = harness.judge("memmap", {row[0]: row[3] for row in rows}, SPEED_SHARE, SPEED_SHARE)
    return is_fast and all(row[4] * 1e6 < MEMORY_LIMIT for row in rows)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
