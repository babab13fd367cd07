"""Run every benchmark. The exit status says whether all targets held."""

import sys

from . import elementwise, estimators, fit, jit_costs, matmul, predict, process, startup, steps

BENCHMARKS = (fit, predict, estimators, steps, jit_costs, matmul, elementwise, startup, process)

if __name__ == "__main__":
    held = [benchmark.main([]) for benchmark in BENCHMARKS]
    sys.exit(not all(held))
