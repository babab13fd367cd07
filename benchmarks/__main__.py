"""Run every benchmark. The exit status says whether all targets held."""

import sys

from . import (
    distributed,
    elementwise,
    estimators,
    fit,
    jit_costs,
    layers,
    matmul,
    memmap,
    predict,
    process,
    scaling,
    startup,
    steps,
)

BENCHMARKS = (
    fit,
    predict,
    estimators,
    steps,
    layers,
    jit_costs,
    matmul,
    elementwise,
    startup,
    process,
    scaling,
    memmap,
    distributed,
)

if __name__ == "__main__":
    held = [benchmark.main([]) for benchmark in BENCHMARKS]
    sys.exit(not all(held))
