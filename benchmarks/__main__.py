"""Run every benchmark. The exit status says whether all targets held."""

import sys

from . import elementwise, fit, jit_costs, matmul, predict, startup, steps

if __name__ == "__main__":
    held = [
        benchmark.main([])
        for benchmark in (fit, predict, steps, jit_costs, matmul, elementwise, startup)
    ]
    sys.exit(not all(held))
