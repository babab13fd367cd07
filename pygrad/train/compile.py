"""The arguments of `Model.compile`, checked."""

import functools
import math
from collections.abc import Mapping
from typing import Any

from .. import nn, optim
from ..optim.lr_scheduler import LRScheduler
from ..tensor import Tensor
from .data.spec import is_built_in
from .metrics import named_metrics
from .objective import Objective

#: A name brings Keras's settings. The classes keep PyTorch's.
OPTIMIZERS: dict[str, Any] = {
    "sgd": functools.partial(optim.SGD, lr=0.01),
    "adam": optim.Adam,
    "adamw": functools.partial(optim.AdamW, weight_decay=0.004),
    "rmsprop": functools.partial(optim.RMSprop, lr=0.001, alpha=0.9),
    "lbfgs": functools.partial(optim.LBFGS, line_search_fn="strong_wolfe"),
}


class Setup:
    """How a network is trained."""

    #: scikit-learn's rule: Σ weight · loss + l2 Σ w² is divided by each batch's own Σ weight.
    divides_by_batch_weight = False

    def __init__(
        self,
        network: nn.Module,
        optimizer: Any,
        loss: Any,
        metrics: Any = (),
        l2: float | Mapping[str, float] = 0.0,
        clip_norm: float | None = None,
        schedule: LRScheduler | None = None,
        lr: float | None = None,
    ) -> None:
        if clip_norm is not None and not 0 < clip_norm < math.inf:
            raise ValueError(f"clip_norm must be above 0, or None, not {clip_norm}")
        self.network = network
        self.objective = Objective(loss)
        #: The network, and a loss module of the user's, which may have parameters and a mode.
        self.modules = [network]
        if isinstance(self.objective.loss, nn.Module) and not is_built_in(self.objective.loss):
            self.modules.append(self.objective.loss)
        self.metrics = named_metrics(metrics)
        self.l2: Any = dict(l2) if isinstance(l2, Mapping) else float(l2)
        self.clip_norm = None if clip_norm is None else float(clip_norm)
        parameters = list(self.parameter_names())
        self.optimizer = _optimizer(optimizer, parameters, lr)
        self.schedule = schedule
        self.parameters = set(parameters)
        self.penalties = _penalties(network, self.l2)
        if schedule is not None and getattr(schedule, "optimizer", None) is not self.optimizer:
            raise ValueError(
                "a schedule must be made from the optimizer object that is compiled with it, as in "
                "compile(adam, loss, schedule=optim.lr_scheduler.StepLR(adam, 10))"
            )

    def parameter_names(self) -> dict[Tensor, Any]:
        """Return each parameter's name in the network, or else {"loss": its name in the loss}."""
        names: dict[Tensor, Any] = {p: name for name, p in self.network.named_parameters()}
        for loss in self.modules[1:]:
            for name, p in loss.named_parameters():
                names.setdefault(p, {"loss": name})
        return names

    def loss_parameters(self) -> set[Tensor]:
        """Return the parameters that only the loss has."""
        return {p for p, name in self.parameter_names().items() if not isinstance(name, str)}

    def check_parameters(self) -> set[Tensor]:
        """Return the parameters, or raise if there is a new one that would go untrained."""
        known = self.parameters.union(*(group["params"] for group in self.optimizer.param_groups))
        for p, name in (names := self.parameter_names()).items():
            if p not in known and p.requires_grad:
                raise RuntimeError(
                    f"the parameter {name} is newer than the optimizer; compile again"
                )
        return set(names)


def _optimizer(given: Any, parameters: list[Tensor], lr: float | None) -> optim.Optimizer:
    if isinstance(given, optim.Optimizer):
        if lr is not None:
            raise TypeError("lr= goes with an optimizer's name; an optimizer object has its own")
        own = set(parameters)
        if not any(p in own for group in given.param_groups for p in group["params"]):
            raise ValueError("the optimizer has none of this network's parameters")
        return given
    if not isinstance(given, str) or given.lower() not in OPTIMIZERS:
        raise ValueError(
            f"the optimizer is one of {list(OPTIMIZERS)}, or an object such as "
            f"optim.Adam(network.parameters()), not {given!r}"
        )
    options = {} if lr is None else {"lr": lr}
    optimizer: optim.Optimizer = OPTIMIZERS[given.lower()](parameters, **options)
    return optimizer


def _penalties(network: nn.Module, l2: float | dict[str, float]) -> list[tuple[Tensor, float]]:
    """Return each weight matrix that has a penalty, with its factor. An inner layer's name wins."""
    by_name = l2 if isinstance(l2, dict) else {"": l2}
    layers, factors = dict(network.named_modules()), {}
    for name in sorted(by_name, key=lambda name: len(str(name))):
        if not 0 <= by_name[name] < math.inf:
            raise ValueError(f"l2 must be 0 or more, not {by_name[name]}")
        weights = [p for p in layers[name].parameters() if p.ndim > 1] if name in layers else []
        if name and not weights:
            names = [k for k, m in layers.items() if k and any(p.ndim > 1 for p in m.parameters())]
            raise ValueError(f"l2 names {name!r}, but the layers with weights are {names}")
        factors.update(dict.fromkeys(weights, float(by_name[name])))
    return [(weight, factor) for weight, factor in factors.items() if factor]
