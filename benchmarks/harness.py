"""Running contestants in processes of their own, and judging the ratios."""

import argparse
import functools
import importlib
import importlib.metadata
import importlib.util
import json
import math
import os
import platform
import re
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
#: The package that each contestant needs. Peers get the better of one thread and all.
PACKAGES = {
    "pygrad": "pygrad",
    "pygrad-eager": "pygrad",
    "pygrad-scan": "pygrad",
    "pygrad-numpy": "pygrad",
    "pygrad-bfloat16": "pygrad",
    "numpy": "numpy",
    "torch": "torch",
    "torch.compile": "torch",
    "torch-bfloat16": "torch",
    "jax": "jax",
    "sklearn": "sklearn",
    "onnxruntime": "onnxruntime",
}
DISTRIBUTIONS = {"sklearn": "scikit-learn"}
#: These live in environments of their own, which `make bench` makes.
INTERPRETERS = {"jax-0.4.31": ROOT / "build" / "jax-0.4.31" / "bin" / "python"}

Results = dict[str, dict[str, dict[str, float]]]  # contestant, case, measure


def parser(description: str | None) -> argparse.ArgumentParser:
    """Return the options that all benchmarks share."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--rounds", type=int, default=3, help="turns that each contestant gets")
    options.add_argument("--only", default="", help="a pattern for the cases to run")
    options.add_argument("--skip", nargs="*", default=[], help="contestants to leave out")
    options.add_argument("--seed", type=int, help="draw random shapes instead of the usual ones")
    options.add_argument("--avx2", action="store_true", help="hide AVX-512 from all contestants")
    return options


def compete(
    module: str, contestants: Sequence[str], cases: dict[str, Any], options: argparse.Namespace
) -> Results:
    """Call module.measure(contestant, case) in turn, and keep the least of each measure."""
    cases = {name: case for name, case in cases.items() if re.search(options.only, name)}
    present = []
    for contestant in contestants:
        if not _is_installed(contestant):
            print(f"skipping {contestant}: it is not installed")
        elif contestant not in options.skip:
            present.append(contestant)
    print(describe(present, options.avx2))

    results: Results = {contestant: {name: {} for name in cases} for contestant in present}
    for turn in range(options.rounds):
        for contestant in present:
            if contestant in ("pygrad-numpy", "torch.compile", "torch-bfloat16") and turn:
                continue  # these take minutes, and are far from the best
            for threads in [None] if contestant.startswith("pygrad") else [1, None]:
                found = run_alone(module, contestant, cases, threads, options.avx2)
                for name, measures in found.items():
                    best = results[contestant][name]
                    best.update({key: min(x, best.get(key, x)) for key, x in measures.items()})
    return results


def _is_installed(contestant: str) -> bool:
    if contestant in INTERPRETERS:
        return INTERPRETERS[contestant].exists()
    return importlib.util.find_spec(PACKAGES[contestant]) is not None


def run_alone(
    module: str, contestant: str, cases: dict[str, Any], threads: int | None, avx2: bool = False
) -> Any:
    """Measure the cases in a new process, on one thread or, with None, on all."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    environment["PYGRAD_BACKEND"] = "numpy" if contestant == "pygrad-numpy" else "native"
    if threads:
        environment["OMP_NUM_THREADS"] = str(threads)
    if avx2:
        environment["LD_PRELOAD"] = _hider_of_avx512()
    request = json.dumps([module, contestant, cases, threads])
    command = [INTERPRETERS.get(contestant, sys.executable), "-m", "benchmarks.harness"]
    output = subprocess.check_output(command, input=request, cwd=ROOT, env=environment, text=True)
    return json.loads(output.splitlines()[-1])


def can_hide_avx512() -> bool:
    """Tell whether --avx2 works here, and changes anything."""
    return {"avx512f", "cpuid_fault"} <= set(_cpuinfo().split())


def _cpuinfo() -> str:
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""


@functools.cache
def _hider_of_avx512() -> str:
    library = ROOT / "build" / "hide_avx512.so"
    library.parent.mkdir(exist_ok=True)
    source = ROOT / "benchmarks" / "hide_avx512.c"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
    return str(library)


def _serve() -> None:
    module, contestant, cases, threads = json.load(sys.stdin)
    if threads and hasattr(os, "sched_setaffinity"):  # JAX sizes its pool from this alone
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    measure = importlib.import_module(module).measure
    print(json.dumps({name: measure(contestant, case) for name, case in cases.items()}))


def best_seconds(statement: str, names: dict[str, Any], budget: float = 0.03) -> float:
    """Return the time of one call, from the best of several batches of calls."""
    timer = timeit.Timer(statement, globals=names)
    once = min(timer.repeat(2, 1))
    calls = max(1, int(budget / 6 / once))
    return min(timer.repeat(6 if once < budget else 2, calls)) / calls


def describe(contestants: Sequence[str], avx2: bool = False) -> str:
    """Name the CPU and the versions."""
    import pygrad
    from pygrad.kernels import native

    text = _cpuinfo()
    found = [re.search(rf"^{key}\s*: (.*)", text, re.M) for key in ("model name", "cpu family")]
    cpu = f"{found[0][1]} (family {found[1][1]})" if found[0] and found[1] else platform.machine()
    isa = "AVX-512 hidden" if avx2 else native.isa
    peers = {"numpy", *(PACKAGES[name] for name in contestants if name in PACKAGES)} - {"pygrad"}
    versions = ", ".join(
        f"{name} {importlib.metadata.version(DISTRIBUTIONS.get(name, name))}"
        for name in sorted(peers)
    )
    return (
        f"{cpu}, {pygrad.get_num_threads()} threads, {isa}; "
        f"Python {platform.python_version()}, pygrad {pygrad.__version__}, {versions}\n"
    )


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Print a Markdown table, with numbers to three digits."""

    def cell(value: Any) -> str:
        if not isinstance(value, float):
            return str(value)
        if math.isnan(value):
            return ""
        return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"

    lines = [list(header), *([cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    for first, *rest in lines:
        cells = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        print(f"| {' | '.join(cells)} |")
    print()


def judge(
    title: str,
    ratios: dict[str, float],
    mean_target: float,
    worst_target: float,
    own_targets: dict[str, float] | None = None,
) -> bool:
    """Print the geometric mean and the worst ratio beside their targets; return if both hold.

    A case in `own_targets` has that in place of `worst_target`.
    """
    if not ratios:
        print(f"{title}: not judged, as nothing was compared")
        return False
    targets = dict.fromkeys(ratios, worst_target) | (own_targets or {})
    mean = statistics.geometric_mean(ratios.values())
    worst = min(ratios, key=lambda name: ratios[name] / targets[name])
    held = mean >= mean_target and ratios[worst] >= targets[worst]
    print(
        f"{title}: geometric mean {mean:.2f}x (target {mean_target}x), worst {ratios[worst]:.2f}x "
        f"on {worst} (target {targets[worst]}x): {'holds' if held else 'MISSED'}"
    )
    return held


def report_sweep(results: Results, peers_of: Callable[[str], Sequence[str]]) -> dict[str, float]:
    """Print each case's microseconds, and return its best peer's time over pygrad's."""
    ratios, rows = {}, []
    for name, ours in results["pygrad"].items():
        peers = [results[peer][name]["seconds"] for peer in peers_of(name) if peer in results]
        if peers:
            ratios[name] = min(peers) / ours["seconds"]
        times = [results[contestant][name]["seconds"] * 1e6 for contestant in results]
        rows.append([name, *times, ratios.get(name, math.nan)])
    print_table(["µs", *results, "ratio"], rows)
    return ratios


def array_maker(contestant: str) -> Callable[[Any], Any]:
    """Return the function that copies a NumPy array into a contestant's own kind."""
    if contestant == "torch":
        import torch

        torch.set_flush_denormal(True)
        return torch.tensor
    library = importlib.import_module(PACKAGES[contestant])
    return library.array if contestant == "numpy" else library.Tensor


if __name__ == "__main__":
    _serve()
