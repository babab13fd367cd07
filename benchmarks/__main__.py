"""Run every benchmark, and list which held. The exit status says whether all did."""

import argparse
import importlib
import sys

from . import harness

RUNS = [
    "fit", "fit --avx2", "predict", "estimators", "steps", "programs", "layers", "jit_costs",
    "matmul", "elementwise", "sweep", "startup", "process", "scaling", "memmap", "distributed",
    "transforms", "linalg", "sampling", "pytorch_programs", "tables", "bfloat16",
]  # fmt: skip


def main() -> bool:
    """Return whether all targets hold."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="", help="a folder laid out as docs/examples.md says")
    data = parser.parse_args().data
    held = {}
    for run in RUNS:
        name, *arguments = run.split()
        if arguments == ["--avx2"] and not harness.can_hide_avx512():
            print(f"skipping {run}: this CPU has no AVX-512, or cannot hide it")
            continue
        if name == "bfloat16" and not data:
            print(f"skipping {run}: it needs MNIST, from --data")
            continue
        print(f"\n## {run}\n", flush=True)
        arguments += ["--data", data] if name in ("estimators", "tables", "bfloat16") else []
        held[run] = importlib.import_module(f"benchmarks.{name}").main(arguments)
    print()
    harness.print_table(["", "targets"], [[k, "hold" if x else "MISSED"] for k, x in held.items()])
    return all(held.values())


if __name__ == "__main__":
    sys.exit(not main())
