"""A whole five-epoch call of Model.fit, beside loops in PyTorch, and JAX scanning each epoch."""

import math
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from . import eager_contestants, harness
from .steps import losses_agree
from .workloads import WORKLOADS, Workload, epoch, pygrad_network, random_workloads

EPOCHS = 5
SECONDS_PER_TURN = 0.6
MULTIPLICATIONS_PER_EPOCH = 1e10
FIRST_EPOCH_LIMIT = 0.05
#: Each float32 peer's title.
PEERS = {
    "torch": "PyTorch",
    "torch.compile": "torch.compile",
    "jax": "lax.scan",
    "jax-0.4.31": "lax.scan 0.4.31",
}
TORCH_WAYS = {"torch": "eager", "torch.compile": "jit", "torch-bfloat16": "bfloat16"}
#: Their time is in large products, so they have a target in bfloat16.
LARGE = {"mnist-256", "wide"}


def _best(call: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < 2 or sum(times) < SECONDS_PER_TURN:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def _measure_peer(contestant: str, w: Workload, batches: int) -> dict[str, float]:
    if contestant.startswith("jax"):
        from . import jax_contestant

        train = jax_contestant.trainer(True, w, batches)
    else:
        train = eager_contestants.trainer("torch", TORCH_WAYS[contestant], w, batches)
    start = time.perf_counter()
    losses = train()
    loss = statistics.fmean(losses.tolist() if contestant.startswith("jax") else map(float, losses))
    first = time.perf_counter() - start
    seconds = _best(lambda: [train() for _ in range(EPOCHS)])
    return {"loss": loss, "seconds": seconds, "warm-up": first - seconds / EPOCHS}


def _measure_pygrad(w: Workload, batches: int, is_native: bool) -> dict[str, float]:
    import pygrad as pg

    class Clock(pg.callbacks.Callback):
        def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
            times.append(time.perf_counter())

    x, y = (values.reshape(-1, *values.shape[2:]) for values in epoch(w, batches))
    model = pg.Model(pygrad_network(w))
    model.compile(w.optimizer, w.loss, lr=w.learning_rate)

    def fit(epochs: int, **options: Any) -> Any:
        return model.fit(x, y, epochs, w.batch, verbose=0, **options).history

    times = [time.perf_counter()]
    result = {"loss": fit(2, shuffle=False, callbacks=[Clock()])["loss"][0]}
    result["warm-up"] = (times[1] - times[0]) - (times[2] - times[1])
    if not is_native:
        return result | {"seconds": (times[2] - times[1]) * EPOCHS}
    result["seconds"] = _best(lambda: fit(EPOCHS, shuffle=False))
    return result | {"shuffled": _best(lambda: fit(EPOCHS))}


def measure(contestant: str, case: list[Any]) -> dict[str, float]:
    """Return the first epoch's loss and extra time, and the time of the best five-epoch call."""
    w, batches = Workload(*case[0]), case[1]
    if not contestant.startswith("pygrad"):
        return _measure_peer(contestant, w, batches)
    import pygrad as pg

    with pg.set_matmul_precision("bfloat16" if "bfloat16" in contestant else "highest"):
        return _measure_pygrad(w, batches, contestant != "pygrad-numpy")


def _has_bfloat16() -> bool:
    from pygrad.kernels import native

    return native.has_bfloat16()


def main(arguments: list[str]) -> bool:
    """Print the times, and return whether the targets hold."""
    parser = harness.parser(__doc__)
    parser.add_argument("--rows", type=int, default=20_000, help="the most in the data set")
    options = parser.parse_args(arguments)
    workloads = WORKLOADS if options.seed is None else random_workloads(options.seed, pinn=False)
    cases = {
        name: (
            w,
            max(1, int(min(options.rows / w.batch, MULTIPLICATIONS_PER_EPOCH / w.multiplications))),
        )
        for name, w in workloads.items()
        if w.loss != "pinn"
    }
    contestants = ["pygrad", *PEERS, "pygrad-numpy", "pygrad-bfloat16", "torch-bfloat16"]
    results = harness.compete("benchmarks.fit", contestants, cases, options)

    ratios, rounded_ratios, rows, rounded_rows, void = {}, {}, [], [], False
    for name, ours in results["pygrad"].items():
        batches = cases[name][1]
        step = {who: x[name]["seconds"] * 1e6 / EPOCHS / batches for who, x in results.items()}
        best = min((step[who] for who in PEERS if who in step), default=math.nan)
        if not losses_agree(losses := {who: x[name]["loss"] for who, x in results.items()}):
            print(f"{name} is void, as the first epoch's losses differ: {losses}")
            void, best = True, math.nan
        ratio, rounded = best / step["pygrad"], step.get("pygrad-bfloat16", math.nan)
        if not math.isnan(ratio):
            ratios[name] = ratio
        if name in LARGE and not math.isnan(best / rounded):
            rounded_ratios[name] = best / rounded
        others = [step.get(who, math.nan) for who in (*PEERS, "pygrad-numpy")]
        jax = results.get("jax", {}).get(name, {})
        warm_ups = [x.get("warm-up", math.nan) * 1e3 for x in (ours, jax)]
        shuffled = ours["shuffled"] * 1e6 / EPOCHS / batches
        rows.append([name, batches, step["pygrad"], shuffled, *others, ratio, *warm_ups])
        autocast = step.get("torch-bfloat16", math.nan)
        rounded_rows.append([name, rounded, autocast, best, best / rounded])
    header = ["step, µs", "batches", "fit", "shuffled", *PEERS.values(), "NumPy backend", "ratio"]
    harness.print_table([*header, "fit's warm-up, ms", "JAX's"], rows)
    header = ["step in bfloat16, µs", "fit", "PyTorch autocast", "best float32 peer", "ratio"]
    harness.print_table(header, rounded_rows)
    slowest = max(x["warm-up"] for x in results["pygrad"].values())
    print(f"first epoch's extra time: {slowest * 1e3:.1f} ms (limit {FIRST_EPOCH_LIMIT * 1e3:.0f})")
    title, mean = ("fit on AVX2", 1.7) if options.avx2 else ("fit", 2.2)
    held = [harness.judge(title, ratios, mean, 1), slowest <= FIRST_EPOCH_LIMIT, not void]
    if rounded_ratios and _has_bfloat16() and not options.avx2:
        held.append(harness.judge("fit in bfloat16", rounded_ratios, 2, 1.8))
    return all(held)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
