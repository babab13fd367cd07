"""Adagrad, Adadelta and the variants of Adam. In each, g is the gradient plus weight_decay · w."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..autograd.sparse import used_rows
from ..functions import where
from ..kernels import optimizers as kernels
from ..kernels.array import Array
from ..kernels.elementwise import COPY, copy
from ..tensor import Tensor
from .fused import FusedOptimizer, StateNames, check_range
from .gradient_descent import AdamFamily
from .optimizer import Group, Implementation, Params

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Adagrad(FusedOptimizer):
    """Gradient descent that divides each gradient g by the root of the sum of its squares so far.

    s ← s + g²; w ← w - lr g / ((1 + (t - 1) lr_decay) (√s + eps)), at step t.
    Without weight decay, a sparse gradient costs only as much as its rows.

    Args:
        params: The tensors to train, or groups of them, as in `Optimizer`.
        lr: The learning rate.
        lr_decay: How quickly the rate falls with the number of steps.
        weight_decay: Adds weight_decay · w to g, which pulls the weights towards 0.
        initial_accumulator_value: The first value of s.
        eps: Added to the divisor, so that it is never 0.
        maximize: Whether to go up the gradient instead of down.
        **implementation: PyTorch's `foreach`, `fused` and the like, which change nothing here.

    Example:
        >>> w = Tensor([1.0, -2.0], requires_grad=True)
        >>> optimizer = optim.Adagrad([w], lr=0.1)
        >>> (w * w).sum().backward()
        >>> optimizer.step()
        >>> print(w.numpy().round(4))
        [ 0.9 -1.9]
    """

    _kernel = "adagrad"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
        **implementation: Unpack[Implementation],
    ) -> None:
        super().__init__(
            params, implementation, lr=lr, lr_decay=lr_decay, weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value, eps=eps, maximize=maximize,
        )  # fmt: skip

    def _check(self, group: Group) -> None:
        check_range(group, "lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps")

    def _kernel_settings(self, group: Group) -> tuple[float, ...]:
        return group["lr_decay"], group["eps"]

    def _state_names(self, group: Group) -> StateNames:
        return None, "sum", None

    def _skips_unused_rows(self, group: Group) -> bool:
        return not group["weight_decay"]

    def _initial_state(self, p: Tensor, name: str) -> float:
        group = next(g for g in self.param_groups if any(x is p for x in g["params"]))
        return float(group["initial_accumulator_value"]) if name == "sum" else 0


class Adadelta(FusedOptimizer):
    """Gradient descent that scales g by the recent size of its steps over that of its gradients.

    v ← rho v + (1 - rho) g²; d = g √(u + eps) / √(v + eps); u ← rho u + (1 - rho) d²; w ← w - lr d.

    Args:
        params: The tensors to train, or groups of them, as in `Optimizer`.
        lr: The learning rate.
        rho: The fraction of u and v that each step keeps, from 0 to 1.
        eps: Added under both roots. It sets the size of the first steps.
        weight_decay: Adds weight_decay · w to g, which pulls the weights towards 0.
        maximize: Whether to go up the gradient instead of down.
        **implementation: PyTorch's `foreach`, `fused` and the like, which change nothing here.

    Example:
        >>> w = Tensor([1.0, -2.0], requires_grad=True)
        >>> optimizer = optim.Adadelta([w], lr=0.1)
        >>> (w * w).sum().backward()
        >>> optimizer.step()
        >>> print(w.numpy().round(4))
        [ 0.9997 -1.9997]
    """

    _kernel = "adadelta"

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **implementation: Unpack[Implementation],
    ) -> None:
        super().__init__(
            params, implementation, lr=lr, rho=rho, eps=eps, weight_decay=weight_decay,
            maximize=maximize,
        )  # fmt: skip

    def _check(self, group: Group) -> None:
        check_range(group, "lr", "eps", "weight_decay")
        if not 0 <= group["rho"] <= 1:
            raise ValueError(f"rho must be from 0 to 1, not {group['rho']}")

    def _kernel_settings(self, group: Group) -> tuple[float, ...]:
        return group["rho"], group["eps"]

    def _state_names(self, group: Group) -> StateNames:
        return "acc_delta", "square_avg", None


class Adamax(AdamFamily):
    """Adam that divides by the greatest recent magnitude of the gradient g.

    m ← β₁ m + (1 - β₁) g; v ← max(β₂ v, |g| + eps); w ← w - lr m / ((1 - β₁ᵗ) v), at step t.

    Args:
        params: The tensors to train, or groups of them, as in `Optimizer`.
        lr: The learning rate.
        betas: (β₁, β₂): the fractions of m and v that each step keeps.
        eps: Added to the divisor, so that it is never 0.
        weight_decay: Adds weight_decay · w to g, which pulls the weights towards 0.
        maximize: Whether to go up the gradient instead of down.
        **implementation: PyTorch's `foreach`, `fused` and the like, which change nothing here.

    Example:
        >>> w = Tensor([1.0, -2.0], requires_grad=True)
        >>> optimizer = optim.Adamax([w], lr=0.1)
        >>> (w * w).sum().backward()
        >>> optimizer.step()
        >>> print(w.numpy().round(4))
        [ 0.9 -1.9]
    """

    _kernel = "adamax"

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **implementation: Unpack[Implementation],
    ) -> None:
        super().__init__(
            params, implementation, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay,
            maximize=maximize,
        )  # fmt: skip

    def _state_names(self, group: Group) -> StateNames:
        return "exp_avg", "exp_inf", None


class NAdam(AdamFamily):
    """Adam with Nesterov's momentum, which looks one step ahead.

    With m and v̂ as in `Adam`, μₜ = β₁ (1 - 0.96^(t · momentum_decay) / 2) and Pₜ = μ₁ ⋯ μₜ:
    w ← w - lr (μₜ₊₁ m / (1 - Pₜ₊₁) + (1 - μₜ) g / (1 - Pₜ)) / (√v̂ + eps).

    Args:
        params: The tensors to train, or groups of them, as in `Optimizer`.
        lr: The learning rate.
        betas: (β₁, β₂): the fractions of m and v that each step keeps.
        eps: Added to the divisor, so that it is never 0.
        weight_decay: Adds weight_decay · w to g, which pulls the weights towards 0.
        momentum_decay: How quickly μ rises from β₁ / 2 to β₁.
        decoupled_weight_decay: Whether to apply `weight_decay` as `AdamW` does.
        maximize: Whether to go up the gradient instead of down.
        **implementation: PyTorch's `foreach`, `fused` and the like, which change nothing here.

    Example:
        >>> w = Tensor([1.0, -2.0], requires_grad=True)
        >>> optimizer = optim.NAdam([w], lr=0.1)
        >>> (w * w).sum().backward()
        >>> optimizer.step()
        >>> print(w.numpy().round(4))
        [ 0.8944 -1.8944]
    """

    _kernel = "nadam"

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        **implementation: Unpack[Implementation],
    ) -> None:
        super().__init__(
            params, implementation, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay,
            momentum_decay=momentum_decay, decoupled_weight_decay=decoupled_weight_decay,
            maximize=maximize,
        )  # fmt: skip

    def _kernel_settings(self, group: Group) -> tuple[float, ...]:
        return *super()._kernel_settings(group), group["momentum_decay"]

    def _state_names(self, group: Group) -> StateNames:
        return "exp_avg", "exp_avg_sq", "mu_product"

    def _initial_state(self, p: Tensor, name: str) -> float:
        return 1 if name == "mu_product" else 0


class RAdam(AdamFamily):
    """Rectified Adam, which takes short steps while v rests on few gradients.

    With m̂ and v as in `Adam`, L = 2 / (1 - β₂) - 1 and n = L - 2 t β₂ᵗ / (1 - β₂ᵗ) at step t:
    w ← w - lr m̂ while n ≤ 5. After that, w ← w - lr r m̂ √(1 - β₂ᵗ) / (√v + eps),
    where r² = (n - 4) (n - 2) L / ((L - 4) (L - 2) n).

    Args:
        params: The tensors to train, or groups of them, as in `Optimizer`.
        lr: The learning rate.
        betas: (β₁, β₂): the fractions of m and v that each step keeps.
        eps: Added to the divisor, so that it is never 0.
        weight_decay: Adds weight_decay · w to g, which pulls the weights towards 0.
        decoupled_weight_decay: Whether to apply `weight_decay` as `AdamW` does.
        maximize: Whether to go up the gradient instead of down.
        **implementation: PyTorch's `foreach`, `fused` and the like, which change nothing here.

    Example:
        >>> w = Tensor([1.0, -2.0], requires_grad=True)
        >>> optimizer = optim.RAdam([w], lr=0.1)
        >>> (w * w).sum().backward()
        >>> optimizer.step()
        >>> print(w.numpy().round(4))
        [ 0.8 -1.6]
    """

    _kernel = "radam"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        **implementation: Unpack[Implementation],
    ) -> None:
        super().__init__(
            params, implementation, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay,
            decoupled_weight_decay=decoupled_weight_decay, maximize=maximize,
        )  # fmt: skip


class SparseAdam(AdamFamily):
    """Adam for embeddings. A step changes only the rows that were looked up, and their m and v.

    With m̂ and v as in `Adam`, w ← w - lr m̂ √(1 - β₂ᵗ) / (√v + eps) at step t. Given a dense
    gradient, as of a table that has another use too, it changes the rows that are not all zero.

    Args:
        params: The tensors to train, or groups of them, as in `Optimizer`.
        lr: The learning rate.
        betas: (β₁, β₂): the fractions of m and v that each step keeps.
        eps: Added to the divisor, so that it is never 0.
        maximize: Whether to go up the gradient instead of down.
        **implementation: PyTorch's `foreach`, `fused` and the like, which change nothing here.

    Example:
        >>> table = nn.Embedding(3, 1, sparse=True)
        >>> table.weight.data = pg.zeros(3, 1)
        >>> optimizer = optim.SparseAdam(table.parameters(), lr=0.5)
        >>> for row in [0, 2]:
        ...     optimizer.zero_grad()
        ...     table(Tensor([row])).sum().backward()
        ...     optimizer.step()
        >>> print(table.weight.numpy().ravel().round(2))
        [-0.5   0.   -0.37]
    """

    _kernel = "sparse_adam"
    _is_always_by_rows = True

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
        **implementation: Unpack[Implementation],
    ) -> None:
        super().__init__(
            params, implementation, lr=lr, betas=betas, eps=eps, maximize=maximize,
        )  # fmt: skip

    def state_dict(self) -> dict[str, Any]:
        """Return copies of the state and the settings. The step counts are ints, as PyTorch's."""
        saved = super().state_dict()
        for state in saved["state"].values():
            state["step"] = int(state["step"])
        return saved

    def _update_rows(self, arrays: list[Array], gradient: Tensor, settings: Array) -> None:
        if gradient.is_sparse:
            super()._update_rows(arrays, gradient, settings)
            return
        weight, step, mean, square, absent = arrays
        new = [copy(weight), copy(mean), copy(square)]
        kernels.update(self._kernel, [new[0], step, *new[1:], absent], [gradient._array], settings)
        is_used = used_rows(gradient)
        for old, updated in zip((weight, mean, square), new):
            COPY.into(old, where(is_used, Tensor._wrap(updated), Tensor._wrap(old))._array)
