"""L-BFGS, a quasi-Newton method for smooth losses over all of the data, and its line search."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ..autograd import enable_grad, no_grad
from ..creation import zeros_like
from ..kernels.dtypes import FLOAT64
from ..kernels.elementwise import contiguous
from ..kernels.lists import pack, unpack
from ..ops.elementwise import add_product
from ..tensor import Tensor, as_tensor
from .optimizer import (
    Closure,
    Group,
    Implementation,
    Optimizer,
    ParameterState,
    Params,
    check_implementation,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

MIN_CURVATURE = 1e-10  # a pair (s, y) is kept only if s·y is over this times ‖s‖ ‖y‖


class LBFGS(Optimizer):
    """A quasi-Newton method, for a smooth loss that is computed on all of the data at once.

    Each iteration is w ← w - t H g, where g is the gradient and H estimates the inverse Hessian.
    Freezing or unfreezing a parameter between steps clears the history behind H.

    Args:
        params: The tensors to train, as one group.
        lr: The step length t, or with a line search, the first length to try.
        max_iter: The most iterations in one call of `step`.
        max_eval: `step` starts no new iteration after this many evaluations of the loss. The
            default is 1.25 times `max_iter`.
        tolerance_grad: `step` ends when no element of the gradient is larger than this.
        tolerance_change: `step` ends when the loss, or every weight, changes by no more than this.
        history_size: How many past iterations H is estimated from.
        line_search_fn: "strong_wolfe" to search for a good t, or None.
        **implementation: PyTorch's `foreach`, `fused` and the like, which change nothing here.

    Example:
        >>> w = Tensor([0.0, 0.0], requires_grad=True)
        >>> optimizer = optim.LBFGS([w], line_search_fn="strong_wolfe")
        >>> def closure():
        ...     optimizer.zero_grad()
        ...     loss = ((w - Tensor([3.0, -1.0])) ** 2).sum()
        ...     loss.backward()
        ...     return loss
        >>> optimizer.step(closure).item()
        10.0
        >>> w.numpy().round(3)
        array([ 3., -1.], dtype=float32)
    """

    needs_closure = True

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        **implementation: Unpack[Implementation],
    ) -> None:
        check_implementation(self, implementation)
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)

    def add_param_group(self, group: Mapping[str, object]) -> None:
        if self.param_groups:
            raise ValueError("LBFGS takes one group of parameters, which it treats as one vector")
        super().add_param_group(group)

    def _check(self, group: Group) -> None:
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise ValueError(
                f"line_search_fn is None or 'strong_wolfe', not {group['line_search_fn']!r}"
            )
        for name, minimum in {"lr": 0, "max_iter": 1, "max_eval": 1, "history_size": 1}.items():
            if not group[name] >= minimum:
                raise ValueError(f"{name} must be at least {minimum}, not {group[name]}")

    def _restore_state(self, p: Tensor, name: str, value: Any) -> object:
        if name == "pairs":
            return [tuple(map(Tensor, pair)) for pair in value]
        return super()._restore_state(p, name, value)

    @no_grad()
    def step(self, closure: Closure | None = None) -> Any:
        """Iterate until the gradient or the change is small, and return the first loss.

        Args:
            closure: A function that clears the gradients, computes the loss, calls `backward` and
                returns the loss. It is required, and is called several times.
        """
        if closure is None:
            raise TypeError("LBFGS.step needs a closure that calls backward and returns the loss")
        (group,) = self.param_groups
        self._check(group)
        state = self.state[group["params"][0]]
        _reset_if_frozen_changed(state, group["params"])
        objective = _Objective(group["params"], closure)
        x, (first_loss, g) = objective.position(), objective.evaluate()
        loss, tolerance = float(first_loss), group["tolerance_change"]
        try:
            for iteration in range(1, group["max_iter"] + 1):
                if _max_abs(g) <= group["tolerance_grad"]:
                    break
                has_history = "move" in state or "pairs" in state
                direction = _direction(state, g, group["history_size"])
                state["n_iter"] = state.get("n_iter", 0) + 1
                start = Trial(0, loss, float(g @ direction), g)
                if not start.slope < -tolerance:
                    break
                step = float(group["lr"])
                if not has_history:  # there is no scale to go by yet
                    step *= min(1, 1 / float(abs(g).sum()))
                try_step, largest = objective.along(x, direction), _max_abs(direction)
                if group["line_search_fn"]:
                    found = strong_wolfe(try_step, start, step, tolerance / largest)
                elif iteration < group["max_iter"]:
                    found = try_step(step)
                else:  # the next call evaluates it
                    found = start._replace(step=step)
                state["move"], state["gradient"] = direction * found.step, g
                change = min(largest * found.step, abs(found.loss - loss))
                x, g, loss = x + state["move"], found.gradient, found.loss
                if objective.evaluations >= group["max_eval"] or change <= tolerance:
                    break
        finally:
            objective.move_to(x)  # do not leave the weights at a line search's trial point
            state["func_evals"] = state.get("func_evals", 0) + objective.evaluations
        return first_loss


class _Objective:
    """The parameters as one float64 vector, and the loss as a function of it."""

    def __init__(self, parameters: list[Tensor], closure: Closure) -> None:
        trained = [p for p in parameters if p.requires_grad]
        self._parameters = trained if trained else parameters
        self._closure = enable_grad()(closure)
        self.evaluations = 0

    def position(self) -> Tensor:
        return _flat(self._parameters)

    def move_to(self, x: Tensor) -> None:
        unpack(x._array, [p._array for p in self._parameters])

    def evaluate(self) -> tuple[Tensor | float, Tensor]:
        self.evaluations += 1
        if (loss := self._closure()) is None:
            raise TypeError("the closure of LBFGS.step must return the loss")
        gradients = [zeros_like(p) if p._grad is None else p._grad for p in self._parameters]
        return loss, _flat(gradients)

    def along(self, x: Tensor, direction: Tensor) -> Callable[[float], Trial]:
        def try_step(step: float) -> Trial:
            self.move_to(x + direction * step)
            loss, g = self.evaluate()
            return Trial(step, float(loss), float(g @ direction), g)

        return try_step


def _reset_if_frozen_changed(state: ParameterState, parameters: list[Tensor]) -> None:
    """Drop a history that was made while other parameters were frozen."""
    trained = [p.requires_grad for p in parameters]
    if state.get("trained", trained) != trained:
        for name in ("pairs", "scale", "move", "gradient"):
            state.pop(name, None)
    state["trained"] = trained


def _flat(tensors: list[Tensor]) -> Tensor:
    return Tensor._wrap(pack([contiguous(x._array, FLOAT64) for x in tensors]))


def _max_abs(x: Tensor) -> float:
    return float(abs(x).max())


def _direction(state: ParameterState, g: Tensor, size: int) -> Tensor:
    """Add the last move to the history, and return -H g by the two-loop recursion."""
    pairs = state.get("pairs", [])
    if "move" in state:
        s, y = state.pop("move"), g - state.pop("gradient")
        curvature, y_squared = float(s @ y), float(y @ y)
        if curvature > MIN_CURVATURE * (float(s @ s) * y_squared) ** 0.5:
            pairs = state["pairs"] = [*pairs, (s, y, as_tensor(-1 / curvature, FLOAT64))][-size:]
            state["scale"] = curvature / y_squared
    direction, alphas = -g, []
    for s, y, minus_rho in reversed(pairs):
        alphas.append((s @ direction) * minus_rho)
        direction = add_product(direction, alphas[-1], y)
    direction = direction * state.get("scale", 1.0)
    for (s, y, minus_rho), alpha in zip(pairs, reversed(alphas)):
        direction = add_product(direction, (y @ direction) * minus_rho - alpha, s)
    return direction


# The line search, for the strong Wolfe conditions (Nocedal and Wright, section 3.5).

SUFFICIENT_DECREASE = 1e-4  # c₁
CURVATURE_CONDITION = 0.9  # c₂
MAX_TRIALS = 25


class Trial(NamedTuple):
    """The loss at some step along a line, and its slope along that line."""

    step: float
    loss: float
    slope: float
    gradient: Tensor


def strong_wolfe(
    try_step: Callable[[float], Trial], start: Trial, step: float, min_width: float
) -> Trial:
    """Return a trial that meets the conditions, or else the lowest one, which may be the start.

    Steps grow until they bracket a good one. The bracket then shrinks, down to `min_width`.
    """
    low, high = start, None
    for _ in range(MAX_TRIALS):
        trial = try_step(step)
        ceiling = start.loss + SUFFICIENT_DECREASE * step * start.slope
        is_lower = trial.loss <= ceiling and (low is start or trial.loss < low.loss)
        if not (is_lower and math.isfinite(trial.loss + trial.slope)):
            high = trial
        elif abs(trial.slope) <= -CURVATURE_CONDITION * start.slope:
            return trial
        else:
            if trial.slope * (1 if high is None else high.step - low.step) >= 0:
                high = low
            previous, low = low, trial
        if high is None:
            step = _cubic_minimum(previous, low, 1.1 * step, 10 * step)
            continue
        near, far = sorted((low.step, high.step))
        if far - near <= min_width:
            break
        step = _cubic_minimum(low, high, near + (far - near) / 10, far - (far - near) / 10)
    return low


def _cubic_minimum(a: Trial, b: Trial, lowest: float, highest: float) -> float:
    """Return where the cubic through two trials is least, within bounds; else their middle."""
    d1 = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step)
    square = d1 * d1 - a.slope * b.slope
    d2 = math.copysign(math.sqrt(square), b.step - a.step) if square >= 0 else math.nan
    divisor = b.slope - a.slope + 2 * d2
    step = b.step - (b.step - a.step) * (b.slope + d2 - d1) / divisor if divisor else math.nan
    return min(max(step, lowest), highest) if math.isfinite(step) else (lowest + highest) / 2
