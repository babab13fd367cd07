"""Finding vanishing and exploding gradients."""

import math
from collections.abc import Mapping
from typing import Any

from .base import Callback, Logs

_CURES = {
    "vanishing": (
        "Try ReLU with He initialisation (nn.MLP's default) in place of sigmoid or tanh, fewer "
        "layers, inputs scaled to about 1, or shorter sequences."
    ),
    "exploding": (
        "Try compile(clip_norm=1.0), a lower learning rate, smaller initial weights, or inputs and "
        "targets scaled to about 1."
    ),
}


class GradientMonitor(Callback):
    """Records each layer's gradient norm in each epoch, to find vanishing and exploding gradients.

    Args:
        ratio: A layer's gradient vanishes if, in every epoch, its norm is at most this times the
            largest layer's norm.
        limit: A layer's gradient explodes if its norm is ever above this.
        verbose: Whether to print `report()` when training ends, if it found either problem.

    Attributes:
        norms: A dict from layer name to a list with its norm in each epoch.

    Example:
        >>> model = pg.Model(nn.Sequential(nn.Linear(1, 4), nn.Tanh(), nn.Linear(4, 1)))
        >>> model.compile("sgd", "mse")
        >>> monitor = pg.callbacks.GradientMonitor()
        >>> history = model.fit([[0.0], [1.0]], [1.0, 3.0], callbacks=[monitor], verbose=0)
        >>> list(monitor.norms), monitor.vanishing, monitor.exploding
        (['0', '2'], [], [])
    """

    def __init__(self, ratio: float = 1e-3, limit: float = 1e3, verbose: bool = True) -> None:
        self.ratio, self.limit, self.verbose = ratio, limit, verbose
        self.norms: dict[str, list[float]] = {}
        self._unfinished: list[str] = []  # the layers whose last norm is from a part of an epoch

    def on_train_begin(self, logs: Logs) -> None:
        self.norms, self._unfinished = {}, []

    def on_gradients(self, epoch: int, norms: dict[str, float]) -> None:
        for name, norm in norms.items():
            self.norms.setdefault(name, []).append(norm)
        self._unfinished = list(norms) if self.model._fitting.is_cut_short else []

    def state_dict(self) -> dict[str, Any]:
        whole = {k: x[: len(x) - (k in self._unfinished)] for k, x in self.norms.items()}
        return {"norms": {name: norms for name, norms in whole.items() if norms}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.norms = {name: list(norms) for name, norms in state["norms"].items()}

    def close(self) -> None:
        if self.verbose and not self.model.rank and (self.vanishing or self.exploding):
            print(self.report())

    @property
    def vanishing(self) -> list[str]:
        """The names of the layers whose gradients vanish."""
        bars = [self.ratio * max(epoch) for epoch in zip(*self.norms.values())]
        return [
            name
            for name, norms in self.norms.items()
            if all(norm <= bar < math.inf for norm, bar in zip(norms, bars))
        ]

    @property
    def exploding(self) -> list[str]:
        """The names of the layers whose gradients explode."""
        return [
            name for name, norms in self.norms.items() if not all(x <= self.limit for x in norms)
        ]

    def report(self) -> str:
        """Return each layer's first and last norm, what is wrong, and what to try."""
        if not self.norms:
            return "No gradients yet: pass this monitor in the callbacks of fit."
        faults = {"exploding": self.exploding, "vanishing": self.vanishing}
        width = max(len("Layer"), *map(len, self.norms))
        lines = [f"{'Layer':<{width}}  First norm   Last norm"]
        for name, norms in self.norms.items():
            fault = next((fault for fault, layers in faults.items() if name in layers), "")
            lines.append(f"{name:<{width}}  {norms[0]:10.3g}  {norms[-1]:10.3g}  {fault}".rstrip())
        lines += [
            f"Gradients are {fault} in {', '.join(map(repr, layers))}. {_CURES[fault]}"
            for fault, layers in faults.items()
            if layers
        ]
        return "\n".join(lines if any(faults.values()) else [*lines, "The gradients look healthy."])
