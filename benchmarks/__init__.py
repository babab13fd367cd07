"""pygrad beside its peers. `python -m benchmarks` runs all; `python -m benchmarks.steps` one."""
