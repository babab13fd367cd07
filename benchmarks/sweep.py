"""Every op, loss, layer, optimizer and file operation on random shapes, beside PyTorch and NumPy.

Each is timed small and large, in float32 and float64, contiguous and strided, forward and with its
gradient, eagerly and under jit. NumPy counts for a forward op from 10,000 values up.
"""

import itertools
import math
import re
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

from . import harness
from .elementwise import NUMPY_COUNTS_FROM
from .sweep_cases import FILES, LAYERS, NO_GRADIENT, OPS, OPTIMIZERS

SIZES = {"small": (30, 3_000), "large": (30_000, 1_000_000)}
SECONDS_PER_CASE = 0.006
SHOWN = 25


def _operands(contestant: str, shape: list[int], dtype: str, strided: bool) -> dict[str, Any]:
    make, random, (r, c) = harness.array_maker(contestant), np.random.default_rng(0), shape

    def floats(*shape: int) -> Any:
        values = make((random.random(shape[::-1] if strided else shape) * 0.8 + 0.1).astype(dtype))
        return values.swapaxes(0, -1) if strided else values

    names = {"x": floats(r, c), "y": floats(r, c), "row": floats(c), "column": floats(r)}
    names |= {"mask": make(random.random(shape) < 0.5), "labels": make(random.integers(c, size=r))}
    names |= {"rows": make(random.integers(r, size=r)), "at": make(random.integers(c, size=shape))}
    return names | {"r": r, "c": c}


def _call(contestant: str, case: list[Any], folder: str) -> Callable[[], Any]:
    name, way, shape, dtype, strided = case
    lib = __import__(harness.PACKAGES[contestant])
    names = _operands(contestant, shape, dtype, strided) | {"lib": lib, "path": f"{folder}/file"}
    x, is_ours = names["x"], contestant == "pygrad"
    if contestant != "numpy":
        names |= {"nn": lib.nn, "F": lib.nn.functional, "optim": lib.optim}

    if name in FILES:
        names["state"] = {"x": x.clone() if is_ours else x.contiguous()}
        eval(FILES["save"][not is_ours], names)
        return eval(f"lambda: {FILES[name][not is_ours]}", names)  # type: ignore[no-any-return]
    if name in OPTIMIZERS:
        names["p"] = p = x.clone().requires_grad_()
        p.grad = names["y"].clone()
        step = eval(OPTIMIZERS[name][not is_ours], names).step
        return lib.jit(lambda: step()) if is_ours and "jit" in way else step  # type: ignore[no-any-return]
    if name in LAYERS:
        layer, size = eval(LAYERS[name][0], names), eval(LAYERS[name][1], names)
        names["layer"] = layer.astype(dtype) if is_ours else layer.to(getattr(lib, dtype))
        values = np.random.default_rng(0).random(size[::-1] if strided else size).astype(dtype)
        x = harness.array_maker(contestant)(values)
        x = (x.T if is_ours else x.permute(*range(x.ndim)[::-1])) if strided else x
        code, sources = LAYERS[name][2], list(layer.parameters())
    else:
        code, sources = OPS[name][["pygrad", "torch", "numpy"].index(contestant)], []
    forward = eval(f"lambda x: {code}", names)

    if "backward" in way:
        sources.append(x := x.detach().requires_grad_())
        seed = lib.ones_like(forward(x).detach())

        def function(x: Any) -> Any:
            return lib.autograd.grad(forward(x), sources, seed, allow_unused=True)
    else:
        function = lib.no_grad()(forward) if sources else forward
    call = lib.jit(function) if is_ours and "jit" in way else function
    return lambda: call(x)


def measure(contestant: str, case: list[Any]) -> dict[str, float]:
    """Time one case. A peer has no time where it is not compared."""
    name, way, shape = case[:3]
    is_plain = name in OPS and OPS[name][2] and way == "forward"
    if contestant == "numpy" and not (is_plain and math.prod(shape) >= NUMPY_COUNTS_FROM):
        return {"seconds": math.inf}
    with tempfile.TemporaryDirectory() as folder:
        call = _call(contestant, case, folder)
        call(), call(), call()
        return {"seconds": harness.best_seconds("call()", {"call": call}, SECONDS_PER_CASE)}


def draw_cases(seed: int) -> dict[str, list[Any]]:
    """Return each name at each size and in each way, with a shape, dtype and layout at random."""
    random, cases = np.random.default_rng(seed), {}
    for name, (low, high) in itertools.product(
        [*OPS, *LAYERS, *OPTIMIZERS, *FILES], SIZES.values()
    ):
        ways = ["forward"] if name in NO_GRADIENT else ["forward", "backward", "jit backward"]
        ways = ["step", "jit step"] if name in OPTIMIZERS else ["call"] if name in FILES else ways
        for way in ways[: 2 if name == "x[mask]" else 3]:  # jit refuses a shape that values decide
            size, split = low * (high / low) ** random.random(), random.uniform(0.25, 0.75)
            size = size / 8 if name in LAYERS and size > 3_000 else size  # they multiply it
            shape = [round(size**split), round(size ** (1 - split))]
            dtype, strided = str(random.choice(["float32", "float64"])), random.random() < 0.3
            title = f"{name}, {way}, {shape[0]}x{shape[1]} {dtype}{' strided' * strided}"
            cases[title] = [name, way, shape, dtype, strided]
    return cases


def main(arguments: list[str]) -> bool:
    """Print the worst cases, or with --only all that match, and return whether the target holds."""
    options = harness.parser(__doc__).parse_args(arguments)
    cases = draw_cases(options.seed or 0)
    results = harness.compete("benchmarks.sweep", ["pygrad", "torch", "numpy"], cases, options)
    ours, rows = results.pop("pygrad"), []
    for title in filter(re.compile(options.only).search, cases if results else []):
        peer = min(results, key=lambda peer: results[peer][title]["seconds"])
        times = [x[title]["seconds"] * 1e6 for x in (ours, results[peer])]
        rows += [[title, *times, peer, times[1] / times[0]]] * math.isfinite(times[1])
    rows.sort(key=lambda row: row[-1])
    header = [f"µs, of {len(rows)} cases", "pygrad", "best peer", "which", "ratio"]
    harness.print_table(header, rows if options.only else rows[:SHOWN])
    print(f"{sum(row[-1] < 1 for row in rows)} are under 1x")
    print(f"{sum(row[-1] < 0.6 for row in rows)} are under 0.6x")
    return harness.judge("sweep", {row[0]: row[-1] for row in rows}, 2, 0.6)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
