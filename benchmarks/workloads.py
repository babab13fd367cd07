"""The networks that are timed, with the weights and batches that every contestant starts from."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np


class Workload(NamedTuple):
    """An MLP of these sizes, or with `steps`, an Elman network and a head on its last step."""

    sizes: list[int]
    activation: str
    batch: int
    loss: str  # "mse", "cross_entropy", or "pinn": mse on u'' + u
    optimizer: str = "adam"
    steps: int = 0
    squash_output: bool = False

    @property
    def learning_rate(self) -> float:
        return 0.1 if self.optimizer == "sgd" else 1e-3

    @property
    def multiplications(self) -> int:
        """In one forward pass."""
        if not self.steps:
            return self.batch * sum(a * b for a, b in pairwise(self.sizes))
        inputs, width, outputs = self.sizes
        return self.batch * width * (self.steps * (inputs + width) + outputs)


WORKLOADS = {
    "tiny": Workload([2, 3, 1], "sigmoid", 5, "mse", "sgd", squash_output=True),
    "tabular": Workload([30, 64, 64, 1], "relu", 32, "mse"),
    "mnist": Workload([784, 128, 128, 10], "relu", 32, "cross_entropy"),
    "mnist-256": Workload([784, 128, 128, 10], "relu", 256, "cross_entropy"),
    "wide": Workload([1024, 1024, 1024, 10], "relu", 256, "cross_entropy"),
    "rnn-small": Workload([1, 32, 1], "tanh", 32, "mse", steps=50),
    "rnn-text": Workload([65, 128, 65], "tanh", 32, "cross_entropy", steps=64),
    "pinn": Workload([1, 32, 32, 32, 1], "tanh", 128, "pinn"),
}


def random_workloads(seed: int, pinn: bool = True) -> dict[str, Workload]:
    """Return eight of odd shapes: batch 1, deep and narrow, and long sequences among them."""
    random = np.random.default_rng(seed)

    def size(low: int, high: int) -> int:
        return round(low * (high / low) ** random.random())

    def mlp(depth: int, low: int, high: int, batch: int, activation: str, loss: str) -> Workload:
        return Workload(
            [size(low, high) for _ in range(depth)] + [size(2, 30)], activation, batch, loss
        )

    drawn = [
        mlp(3, 20, 600, 1, "relu", "cross_entropy"),
        mlp(size(10, 20), 8, 30, size(8, 64), "tanh", "mse"),
        mlp(3, 10, 200, size(4, 100), "sigmoid", "mse"),
        mlp(2, 100, 900, size(30, 500), "relu", "cross_entropy"),
        mlp(4, 300, 1200, size(30, 300), "relu", "mse"),
        Workload([size(1, 10), size(8, 60), 1], "tanh", size(1, 30), "mse", steps=size(200, 600)),
        Workload(
            [size(10, 99), size(50, 300), size(2, 99)],
            "tanh",
            size(8, 99),
            "cross_entropy",
            steps=size(10, 80),
        ),
        Workload([1, *[size(10, 80)] * size(2, 5), 1], "tanh", size(30, 500), "pinn")
        if pinn
        else mlp(2, 3, 50, size(2, 200), "tanh", "cross_entropy"),
    ]
    return {_name(workload): workload for workload in drawn}


def _name(w: Workload) -> str:
    sizes = "-".join(map(str, w.sizes)) if len(w.sizes) < 8 else f"{len(w.sizes) - 1} layers"
    kind = f"rnn, {w.steps} steps" if w.steps else "pinn" if w.loss == "pinn" else w.activation
    return f"{sizes} {kind}, batch {w.batch}"


def initial_weights(w: Workload) -> list[Any]:
    """Return the parameters in PyTorch's order and shapes."""
    shapes = [shape for a, b in pairwise(w.sizes) for shape in ((b, a), (b,))]
    if w.steps:
        shapes[1:1] = [(w.sizes[1], w.sizes[1]), (w.sizes[1],)]
    random = np.random.default_rng(0)
    return [(random.uniform(-1, 1, s) / np.sqrt(s[-1])).astype("float32") for s in shapes]


def pygrad_network(w: Workload) -> Any:
    """Return one of pygrad's ready-made networks, with the initial weights."""
    from pygrad import nn

    output = w.activation if w.squash_output else None
    network = nn.ManyToOne(*w.sizes) if w.steps else nn.MLP(w.sizes, w.activation, output)
    network.load_state_dict(dict(zip(network.state_dict(), initial_weights(w), strict=True)))
    return network


def epoch(w: Workload, count: int | None = None) -> tuple[Any, Any]:
    """Return inputs and targets, each with one leading entry for each batch."""
    count = count or int(np.clip(3e9 / w.multiplications, 8, 100))
    random = np.random.default_rng(1)
    x = random.standard_normal((count, w.batch, *[w.steps] * bool(w.steps), w.sizes[0]), "float32")
    if w.loss == "cross_entropy":
        return x, random.integers(w.sizes[-1], size=(count, w.batch))
    return x, random.random((count, w.batch, w.sizes[-1]), "float32")
