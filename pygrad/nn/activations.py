"""The activations as modules. Each keeps the shape of its input.

PyTorch's `inplace` only saves memory there. It is accepted, and the input is left alone.
"""

import math
from typing import Any

from ..tensor import Tensor
from . import functional as F
from .module import Module, refuse_data, refusing_data


class _WithoutSettings(Module):
    @refusing_data
    def __init__(self) -> None:
        pass


class Step(_WithoutSettings):
    """Returns 1 where x > 0, and 0 elsewhere."""

    def forward(self, x: Any) -> Tensor:
        return F.step(x)


class ReLU(Module):
    """Returns max(x, 0)."""

    def __init__(self, inplace: bool = False) -> None:
        refuse_data(self, inplace)

    def forward(self, x: Any) -> Tensor:
        return F.relu(x)


class LeakyReLU(Module):
    """Returns x where x > 0, and negative_slope · x elsewhere."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: Any) -> Tensor:
        return F.leaky_relu(x, self.negative_slope)


class ELU(Module):
    """Returns x where x > 0, and alpha (eˣ - 1) elsewhere."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = alpha

    def forward(self, x: Any) -> Tensor:
        return F.elu(x, self.alpha)


class GELU(Module):
    """Returns x Φ(x), or its "tanh" approximation."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, x: Any) -> Tensor:
        return F.gelu(x, self.approximate)


class SiLU(Module):
    """Returns x σ(x)."""

    def __init__(self, inplace: bool = False) -> None:
        refuse_data(self, inplace)

    def forward(self, x: Any) -> Tensor:
        return F.silu(x)


class Softplus(Module):
    """Returns ln(1 + exp(beta x)) / beta."""

    def __init__(self, beta: float = 1.0, threshold: float = math.inf) -> None:
        self.beta = beta
        self.threshold = threshold

    def forward(self, x: Any) -> Tensor:
        return F.softplus(x, self.beta, self.threshold)


class Sigmoid(_WithoutSettings):
    """Returns σ(x) = 1 / (1 + e⁻ˣ)."""

    def forward(self, x: Any) -> Tensor:
        return F.sigmoid(x)


class Tanh(_WithoutSettings):
    """Returns tanh x."""

    def forward(self, x: Any) -> Tensor:
        return F.tanh(x)


class Softmax(Module):
    """Returns eˣ / Σ eˣ along the axis `dim`."""

    def __init__(self, dim: int = -1) -> None:
        refuse_data(self, dim)
        self.dim = dim

    def forward(self, x: Any) -> Tensor:
        return F.softmax(x, self.dim)


class LogSoftmax(Module):
    """Returns x - ln Σ eˣ along the axis `dim`."""

    def __init__(self, dim: int = -1) -> None:
        refuse_data(self, dim)
        self.dim = dim

    def forward(self, x: Any) -> Tensor:
        return F.log_softmax(x, self.dim)


BY_NAME: dict[str, type[Module]] = {
    "step": Step,
    "relu": ReLU,
    "leaky_relu": LeakyReLU,
    "elu": ELU,
    "gelu": GELU,
    "silu": SiLU,
    "softplus": Softplus,
    "sigmoid": Sigmoid,
    "tanh": Tanh,
    "softmax": Softmax,
    "log_softmax": LogSoftmax,
}


def check_activation(name: str | None) -> str | None:
    """Return the name if it is None or that of an activation."""
    if name is not None and name not in BY_NAME:
        raise ValueError(f"an activation is None or one of {list(BY_NAME)}, not {name!r}")
    return name
