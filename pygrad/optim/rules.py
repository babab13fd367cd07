"""SGD, Adam, AdamW and RMSprop. In each, g is the gradient plus weight_decay · w."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from ..tensor import Tensor
from .fused import FusedOptimizer, StateNames
from .optimizer import Group


def _check_range(group: Group, *names: str, below: float = math.inf) -> None:
    for name in names:
        for value in group[name] if name == "betas" else [group[name]]:
            if not 0 <= value < below:
                raise ValueError(f"{name} must be at least 0 and below {below}, not {group[name]}")


class SGD(FusedOptimizer):
    """v ← momentum v + (1 - dampening) g; w ← w - lr v, or with Nesterov, lr (g + momentum v)."""

    _rule = "sgd"

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params, lr=lr, momentum=momentum, dampening=dampening, weight_decay=weight_decay,
            nesterov=nesterov, maximize=maximize,
        )  # fmt: skip

    def _check(self, group: Group) -> None:
        _check_range(group, "lr", "momentum", "dampening", "weight_decay")
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ValueError("nesterov needs a momentum above 0, and no dampening")

    def _restored(self, p: Tensor, name: str, value: Any) -> Tensor:
        if name == "step" and value is None:  # PyTorch's state has a velocity but no count
            value = int("momentum_buffer" in self.state[p])
        return super()._restored(p, name, value)

    def _own_settings(self, group: Group) -> tuple[float, ...]:
        return group["momentum"], group["dampening"], group["nesterov"]

    def _state_names(self, group: Group) -> StateNames:
        return "momentum_buffer" if group["momentum"] else None, None, None


class Adam(FusedOptimizer):
    """m ← β₁ m + (1 - β₁) g; v ← β₂ v + (1 - β₂) g²; w ← w - lr m̂ / (√v̂ + eps).

    At step t, m̂ = m / (1 - β₁ᵗ) and v̂ = v / (1 - β₂ᵗ). AMSGrad uses the greatest v so far.
    With `decoupled_weight_decay`, it is AdamW.
    """

    _rule = "adam"

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(
            params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad,
            maximize=maximize, decoupled_weight_decay=decoupled_weight_decay,
        )  # fmt: skip

    def _check(self, group: Group) -> None:
        if len(group["betas"]) != 2:
            raise ValueError(f"betas is a pair, not {group['betas']}")
        _check_range(group, "lr", "eps", "weight_decay")
        _check_range(group, "betas", below=1)

    def _own_settings(self, group: Group) -> tuple[float, ...]:
        return *group["betas"], group["eps"], group["amsgrad"], group["decoupled_weight_decay"]

    def _completed(self, group: Mapping[str, Any]) -> Mapping[str, Any]:
        is_decoupled = isinstance(self, AdamW) or group.get("decoupled_weight_decay", False)
        return {**group, "decoupled_weight_decay": is_decoupled}  # as PyTorch does

    def _state_names(self, group: Group) -> StateNames:
        return "exp_avg", "exp_avg_sq", "max_exp_avg_sq" if group["amsgrad"] else None


class AdamW(Adam):
    """Adam whose weight decay is kept out of g: each step begins w ← (1 - lr weight_decay) w."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize,
            decoupled_weight_decay=True,
        )  # fmt: skip


class RMSprop(FusedOptimizer):
    """v ← alpha v + (1 - alpha) g²; b ← momentum b + g / (√v + eps); w ← w - lr b.

    If centered, the square of the running mean of g is taken from v first.
    """

    _rule = "rmsprop"

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params, lr=lr, alpha=alpha, eps=eps, weight_decay=weight_decay, momentum=momentum,
            centered=centered, maximize=maximize,
        )  # fmt: skip

    def _check(self, group: Group) -> None:
        _check_range(group, "lr", "eps", "weight_decay", "momentum")
        _check_range(group, "alpha", below=1)

    def _own_settings(self, group: Group) -> tuple[float, ...]:
        return group["alpha"], group["eps"], group["momentum"], group["centered"]

    def _state_names(self, group: Group) -> StateNames:
        velocity = "momentum_buffer" if group["momentum"] else None
        return velocity, "square_avg", "grad_avg" if group["centered"] else None
