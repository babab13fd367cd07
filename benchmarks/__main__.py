"""Run every benchmark. The exit status says whether all targets held."""

import sys

from . import elementwise, jit_costs, matmul, process, startup, steps

if __name__ == "__main__":
    held = [
        benchmark.main([])
        for benchmark in (steps, jit_costs, matmul, elementwise, startup, process)
    ]
    sys.exit(not all(held))
