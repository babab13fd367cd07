"""Whether a Model may replay its steps in C, and if not, why."""

from typing import Any

from .. import nn, optim
from ..config import backend
from ..optim.fused import FusedOptimizer
from ..tensor import Tensor
from .data.spec import is_built_in


def why_eager(jit: bool | str, *parts: Any) -> str | None:
    """Return why these modules, functions and optimizers are not replayed, or None if they are.

    Replay may reject a user's code or skip its prints, so "auto" replays only pygrad's own.
    """
    if backend() != "native":
        return "the backend is NumPy"
    if any(getattr(part, "needs_closure", False) for part in parts):
        return "the optimizer searches in Python"
    if jit != "auto":
        return None if jit else "compile had jit=False"
    for part in parts:
        if isinstance(part, optim.Optimizer):
            if not (is_built_in(part) and isinstance(part, FusedOptimizer)) or "step" in vars(part):
                return f"the optimizer {type(part).__name__} runs Python"
        elif not isinstance(part, nn.Module):
            return f"the loss {getattr(part, '__name__', type(part).__name__)} is your own code"
        elif reason := next(filter(None, map(_why_module, part.modules())), None):
            return reason
    return None


def _why_module(module: nn.Module) -> str | None:
    name, own = type(module).__name__, vars(module)
    if not is_built_in(module) or "forward" in own:
        return f"{name} is your own code"
    tensors = (x for x in own.values() if isinstance(x, Tensor))
    if module._forward_hooks or any(x._node and x._node.hooks for x in tensors):
        return f"{name} has a hook"
    return None
