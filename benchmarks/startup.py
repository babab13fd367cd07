"""The time and memory of `import pygrad` against `import numpy`."""

import os
import subprocess
import sys

from . import harness

LIMIT = 1.5
PROBE = """
import resource, time
start = time.perf_counter()
import {}
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def main(arguments: list[str]) -> bool:
    """Print both, and return whether pygrad is within the limit."""
    options = harness.parser(__doc__).parse_args(arguments)
    runs: dict[str, list[list[float]]] = {"numpy": [], "pygrad": []}
    # An installed package has its bytecode, so the first run must be free to write it.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    for _ in range(5 * options.rounds):
        for name, found in runs.items():
            # The shell forks, so the peak memory is not inherited from this process.
            command = ["sh", "-c", '"$0" -c "$1"; true', sys.executable, PROBE.format(name)]
            output = subprocess.check_output(command, cwd=harness.ROOT, env=environment)
            found.append(list(map(float, output.split())))
    theirs, ours = ([min(column) for column in zip(*found)] for found in runs.values())
    time, memory = (a / b for a, b in zip(ours, theirs))
    held = max(time, memory) <= LIMIT
    print(
        f"import: {ours[0] * 1e3:.0f} ms, {time:.2f}x NumPy's time and {memory:.2f}x its memory "
        f"(limit {LIMIT}x): {'holds' if held else 'MISSED'}"
    )
    return held


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
