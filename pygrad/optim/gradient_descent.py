"""SGD, Adam, AdamW and RMSprop. In each, g is the gradient plus weight_decay · w."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..tensor import Tensor
from .fused import FusedOptimizer, StateNames, check_range
from .optimizer import Group, Implementation, Params

if TYPE_CHECKING:
    from typing_extensions import Unpack


class SGD(FusedOptimizer):
    """Gradient descent, w ← w - lr g, where g is the gradient of w. Momentum is optional.

    With momentum, v ← momentum v + (1 - dampening) g, and w ← w - lr v. The first v is g.

    Args:
        params: The tensors to train, or groups of them, as in `Optimizer`.
        lr: The learning rate.
        momentum: The fraction of the velocity v that is kept from step to step, such as 0.9.
        dampening: The fraction of each new gradient that is left out of v.
        weight_decay: Adds weight_decay · w to g, which pulls the weights towards 0.
        nesterov: Whether to use w ← w - lr (g + momentum v). It needs momentum, and no dampening.
        maximize: Whether to go up the gradient instead of down.
        **implementation: PyTorch's `foreach`, `fused` and the like, which change nothing here.

    Example:
        >>> w = Tensor([1.0, -2.0], requires_grad=True)
        >>> optimizer = optim.SGD([w], lr=0.25)
        >>> (w * w).sum().backward()
        >>> optimizer.step()
        >>> w.tolist()
        [0.5, -1.0]
    """

    _kernel = "sgd"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        **implementation: Unpack[Implementation],
    ) -> None:
        super().__init__(
            params, implementation, lr=lr, momentum=momentum, dampening=dampening,
            weight_decay=weight_decay, nesterov=nesterov, maximize=maximize,
        )  # fmt: skip

    def _check(self, group: Group) -> None:
        check_range(group, "lr", "momentum", "dampening", "weight_decay")
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ValueError("nesterov needs a momentum above 0, and no dampening")

    def _restore_state(self, p: Tensor, name: str, value: object) -> Tensor:
        if name == "step" and value is None:  # PyTorch's state has a velocity but no count
            value = int("momentum_buffer" in self.state[p])
        return super()._restore_state(p, name, value)

    def _kernel_settings(self, group: Group) -> tuple[float, ...]:
        return group["momentum"], group["dampening"], group["nesterov"]

    def _state_names(self, group: Group) -> StateNames:
        return "momentum_buffer" if group["momentum"] else None, None, None

    def _skips_unused_rows(self, group: Group) -> bool:
        return not (group["momentum"] or group["weight_decay"])


class AdamFamily(FusedOptimizer):
    """The base of Adam and its variants, whose kernels all read Adam's settings."""

    def _check(self, group: Group) -> None:
        if len(group["betas"]) != 2:
            raise ValueError(f"betas is a pair, not {group['betas']}")
        check_range(group, "lr", "eps", "weight_decay", "momentum_decay")
        check_range(group, "betas", below=1)

    def _kernel_settings(self, group: Group) -> tuple[float, ...]:
        options = ("amsgrad", "decoupled_weight_decay")
        return *group["betas"], group["eps"], *(x in self.defaults and group[x] for x in options)

    def _state_names(self, group: Group) -> StateNames:
        return "exp_avg", "exp_avg_sq", None


class Adam(AdamFamily):
    """Gradient descent that scales each weight's step by the recent size of its gradient g.

    m ← β₁ m + (1 - β₁) g; v ← β₂ v + (1 - β₂) g²; w ← w - lr m̂ / (√v̂ + eps).
    At step t, m̂ = m / (1 - β₁ᵗ) and v̂ = v / (1 - β₂ᵗ).

    Args:
        params: The tensors to train, or groups of them, as in `Optimizer`.
        lr: The learning rate. The first step moves each weight by about this much.
        betas: (β₁, β₂): the fractions of the running means of g and g² that each step keeps.
        eps: Added to the divisor, so that it is never 0.
        weight_decay: Adds weight_decay · w to g, which pulls the weights towards 0.
        amsgrad: Whether to use the greatest v so far in place of v.
        maximize: Whether to go up the gradient instead of down.
        decoupled_weight_decay: Whether to apply `weight_decay` as `AdamW` does.
        **implementation: PyTorch's `foreach`, `fused` and the like, which change nothing here.

    Example:
        >>> w = Tensor([1.0, -2.0], requires_grad=True)
        >>> optimizer = optim.Adam([w], lr=0.1)
        >>> (w * w).sum().backward()
        >>> optimizer.step()
        >>> w.numpy().round(3)
        array([ 0.9, -1.9], dtype=float32)
    """

    _kernel = "adam"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        **implementation: Unpack[Implementation],
    ) -> None:
        super().__init__(
            params, implementation, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay,
            amsgrad=amsgrad, maximize=maximize, decoupled_weight_decay=decoupled_weight_decay,
        )  # fmt: skip

    def _fill_in_saved_group(self, group: Group) -> Group:
        is_decoupled = isinstance(self, AdamW) or group.get("decoupled_weight_decay", False)
        return {**group, "decoupled_weight_decay": is_decoupled}  # as PyTorch does

    def _state_names(self, group: Group) -> StateNames:
        return "exp_avg", "exp_avg_sq", "max_exp_avg_sq" if group["amsgrad"] else None


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, and is not added to the gradient.

    Args:
        params: The tensors to train, or groups of them, as in `Optimizer`.
        lr: The learning rate.
        betas: (β₁, β₂): the fractions of the running means of g and g² that each step keeps.
        eps: Added to the divisor, so that it is never 0.
        weight_decay: Each step begins with w ← (1 - lr · weight_decay) w.
        amsgrad: Whether to use the greatest running mean of g² so far.
        maximize: Whether to go up the gradient instead of down.
        **implementation: PyTorch's `foreach`, `fused` and the like, which change nothing here.

    Example:
        >>> w = Tensor([1.0, -2.0], requires_grad=True)
        >>> optimizer = optim.AdamW([w], lr=0.1, weight_decay=0.5)
        >>> (w * w).sum().backward()
        >>> optimizer.step()
        >>> w.numpy().round(3)
        array([ 0.85, -1.8 ], dtype=float32)
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        **implementation: Unpack[Implementation],
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize,
            decoupled_weight_decay=True, **implementation,
        )  # fmt: skip


class RMSprop(FusedOptimizer):
    """Gradient descent that divides each gradient g by its running root mean square.

    v ← alpha v + (1 - alpha) g²; b ← momentum b + g / (√v + eps); w ← w - lr b.

    Args:
        params: The tensors to train, or groups of them, as in `Optimizer`.
        lr: The learning rate.
        alpha: The fraction of v that is kept from step to step, from 0 to below 1.
        eps: Added to the divisor, so that it is never 0.
        weight_decay: Adds weight_decay · w to g, which pulls the weights towards 0.
        momentum: The fraction of the velocity b that is kept from step to step.
        centered: Whether to subtract the square of the running mean of g from v before the root.
        maximize: Whether to go up the gradient instead of down.
        **implementation: PyTorch's `foreach`, `fused` and the like, which change nothing here.

    Example:
        >>> w = Tensor([1.0, -2.0], requires_grad=True)
        >>> optimizer = optim.RMSprop([w], lr=0.01)
        >>> (w * w).sum().backward()
        >>> optimizer.step()
        >>> w.numpy().round(3)
        array([ 0.9, -1.9], dtype=float32)
    """

    _kernel = "rmsprop"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
        **implementation: Unpack[Implementation],
    ) -> None:
        super().__init__(
            params, implementation, lr=lr, alpha=alpha, eps=eps, weight_decay=weight_decay,
            momentum=momentum, centered=centered, maximize=maximize,
        )  # fmt: skip

    def _check(self, group: Group) -> None:
        check_range(group, "lr", "eps", "weight_decay", "momentum")
        check_range(group, "alpha", below=1)

    def _kernel_settings(self, group: Group) -> tuple[float, ...]:
        return group["alpha"], group["eps"], group["momentum"], group["centered"]

    def _state_names(self, group: Group) -> StateNames:
        velocity = "momentum_buffer" if group["momentum"] else None
        return velocity, "square_avg", "grad_avg" if group["centered"] else None
