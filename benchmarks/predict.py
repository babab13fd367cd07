"""Model.predict on one row and on 10,000, from NumPy to NumPy, beside its fastest peers."""

import math
import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

from . import harness
from .workloads import WORKLOADS, Workload, initial_weights, pygrad_network, random_workloads

#: Each peer's targets: the geometric mean, and the worst case.
TARGETS = {"sklearn": (3, 0.9), "onnxruntime": (1.3, 0.9)}


def _sklearn(w: Workload, x: Any) -> Callable[[Any], Any]:
    from sklearn.neural_network import MLPRegressor

    activation = "logistic" if w.activation == "sigmoid" else w.activation
    mlp = MLPRegressor(hidden_layer_sizes=w.sizes[1:-1], activation=activation)
    mlp.partial_fit(
        x[:1], np.zeros((1, w.sizes[-1]), "float32").squeeze(1 if w.sizes[-1] == 1 else ())
    )
    weights = initial_weights(w)
    mlp.coefs_, mlp.intercepts_ = [matrix.T.copy() for matrix in weights[::2]], weights[1::2]
    mlp.out_activation_ = activation if w.squash_output else "identity"
    return mlp.predict


def _onnxruntime(model: Any) -> Callable[[Any], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := os.path.join(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(path, options)
    inputs, outputs = session.get_inputs()[0].name, [session.get_outputs()[0].name]
    return lambda x: session.run(outputs, {inputs: x})[0]


def measure(contestant: str, case: list[Any]) -> dict[str, float]:
    """Return the time of one call, and a figure by which to compare the outputs."""
    import pygrad as pg

    w, rows = Workload(*case[0]), case[1]
    if contestant == "sklearn" and w.steps:
        return {"seconds": math.nan}
    shape = (rows, *[w.steps] * bool(w.steps), w.sizes[0])
    x = np.random.default_rng(1).standard_normal(shape, "float32")
    model = pg.Model(pygrad_network(w))
    peers = {"sklearn": lambda: _sklearn(w, x), "onnxruntime": lambda: _onnxruntime(model)}
    predict = peers[contestant]() if contestant in peers else model.predict
    for _ in range(1 if rows > 1 else 20):
        size = float(np.abs(predict(x)).mean())
    return {"seconds": harness.best_seconds("f(x)", {"f": predict, "x": x}, 0.1), "size": size}


def main(arguments: list[str]) -> bool:
    """Print the times, and return whether the targets hold."""
    options = harness.parser(__doc__).parse_args(arguments)
    workloads = WORKLOADS if options.seed is None else random_workloads(options.seed, pinn=False)
    cases = {
        f"{name.partition(', batch')[0]}, {rows:,} row{'s' * (rows > 1)}": (w, rows)
        for name, w in workloads.items()
        if name not in ("mnist-256", "pinn")
        for rows in (1, 10_000)
    }
    contestants = ["pygrad", *TARGETS, "pygrad-numpy"]
    results = harness.compete("benchmarks.predict", contestants, cases, options)
    ratios: dict[str, dict[str, float]] = {peer: {} for peer in TARGETS}
    rows = []
    for name, ours in results["pygrad"].items():
        for peer in TARGETS.keys() & results.keys():
            if "size" in (theirs := results[peer][name]):
                if not math.isclose(theirs["size"], ours["size"], rel_tol=1e-3):
                    raise RuntimeError(f"{peer} predicts otherwise on {name}")
                ratios[peer][name] = theirs["seconds"] / ours["seconds"]
        times = [each[name]["seconds"] * 1e6 for each in results.values()]
        rows.append([name, *times, *(each.get(name, math.nan) for each in ratios.values())])
    harness.print_table(["µs", *results, *(f"ratio to {peer}" for peer in TARGETS)], rows)
    held = [harness.judge(f"predict, {peer}", ratios[peer], *TARGETS[peer]) for peer in TARGETS]
    return all(held)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
