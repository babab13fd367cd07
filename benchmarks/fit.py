"""A whole five-epoch call of Model.fit, beside JAX scanning each epoch, its fastest peer."""

import math
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from . import harness
from .steps import LOSS_TOLERANCE
from .workloads import WORKLOADS, Workload, epoch, pygrad_network, random_workloads

EPOCHS = 5
SECONDS_PER_TURN = 0.6
MULTIPLICATIONS_PER_EPOCH = 1e10
FIRST_EPOCH_LIMIT = 0.05


def _best(call: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < 2 or sum(times) < SECONDS_PER_TURN:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def _measure_jax(w: Workload, batches: int) -> dict[str, float]:
    from . import jax_contestant

    train = jax_contestant.trainer(True, w, batches)
    start = time.perf_counter()
    loss = statistics.fmean(train().tolist())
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
    if contestant == "jax":
        return _measure_jax(w, batches)
    return _measure_pygrad(w, batches, contestant == "pygrad")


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
    results = harness.compete("benchmarks.fit", ["pygrad", "jax", "pygrad-numpy"], cases, options)

    ratios, rows, void = {}, [], False
    for name, ours in results["pygrad"].items():
        jax, numpy = (results.get(who, {}).get(name, {}) for who in ("jax", "pygrad-numpy"))
        losses = [each[name]["loss"] for each in results.values()]
        if not math.isclose(min(losses), max(losses), rel_tol=LOSS_TOLERANCE):
            print(f"{name} is void, as the first epoch's losses differ: {losses}")
            void = True
        elif jax:
            ratios[name] = jax["seconds"] / ours["seconds"]
        calls = (
            ours["seconds"],
            ours["shuffled"],
            *(x.get("seconds", math.nan) for x in (jax, numpy)),
        )
        steps = [seconds * 1e6 / EPOCHS / cases[name][1] for seconds in calls]
        warm_ups = [x.get("warm-up", math.nan) * 1e3 for x in (ours, jax)]
        rows.append([name, cases[name][1], *steps, ratios.get(name, math.nan), *warm_ups])
    header = ["step, µs", "batches", "fit", "shuffled", "lax.scan", "NumPy backend", "ratio"]
    harness.print_table([*header, "fit's warm-up, ms", "JAX's"], rows)
    slowest = max(x["warm-up"] for x in results["pygrad"].values())
    print(f"first epoch's extra time: {slowest * 1e3:.1f} ms (limit {FIRST_EPOCH_LIMIT * 1e3:.0f})")
    title, mean = ("fit on AVX2", 1.7) if options.avx2 else ("fit", 2)
    return harness.judge(title, ratios, mean, 1) and slowest <= FIRST_EPOCH_LIMIT and not void


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
