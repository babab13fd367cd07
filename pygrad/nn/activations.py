"""The activations as modules. Each keeps the shape of its input.

`inplace` is accepted so that PyTorch code runs, but it is ignored: the input is never changed.
"""

from __future__ import annotations

import math

from ..kernels.dtypes import TensorLike
from ..tensor import Tensor
from . import functional as F
from .module import Module, check_not_data, rejects_data_as_argument


class _WithoutSettings(Module):
    @rejects_data_as_argument
    def __init__(self) -> None:
        pass


class Step(_WithoutSettings):
    """Returns 1 where x > 0, and 0 elsewhere.

    Example:
        >>> nn.Step()([-2.0, 0.0, 3.0])
        Tensor([0., 0., 1.])
    """

    def forward(self, x: TensorLike) -> Tensor:
        return F.step(x)


class ReLU(Module):
    """Returns max(x, 0).

    Args:
        inplace: Ignored, and accepted so that PyTorch code runs. The input is never changed.

    Example:
        >>> nn.ReLU()([-2.0, 3.0])
        Tensor([0., 3.])
    """

    def __init__(self, inplace: bool = False) -> None:
        check_not_data(self, inplace)

    def forward(self, x: TensorLike) -> Tensor:
        return F.relu(x)


class LeakyReLU(Module):
    """Returns x where x > 0, and negative_slope · x elsewhere.

    Args:
        negative_slope: The slope for x below 0.
        inplace: Ignored, and accepted so that PyTorch code runs. The input is never changed.

    Example:
        >>> nn.LeakyReLU(0.25)([-2.0, 3.0])
        Tensor([-0.5,  3. ])
    """

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: TensorLike) -> Tensor:
        return F.leaky_relu(x, self.negative_slope)


class ELU(Module):
    """Returns x where x > 0, and alpha (eˣ - 1) elsewhere.

    Args:
        alpha: The result approaches -alpha as x falls.
        inplace: Ignored, and accepted so that PyTorch code runs. The input is never changed.

    Example:
        >>> print(nn.ELU()([-1.0, 2.0]).numpy().round(3))
        [-0.632  2.   ]
    """

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = alpha

    def forward(self, x: TensorLike) -> Tensor:
        return F.elu(x, self.alpha)


class GELU(Module):
    """Returns x Φ(x), where Φ is the cumulative distribution function of the standard normal.

    Args:
        approximate: "none" for the exact function, or "tanh" for x (1 + tanh(√(2/π) (x + 0.044715
            x³))) / 2.

    Example:
        >>> print(nn.GELU()([-1.0, 0.0, 1.0]).numpy().round(3))
        [-0.159  0.     0.841]
    """

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, x: TensorLike) -> Tensor:
        return F.gelu(x, self.approximate)


class SiLU(Module):
    """Returns x σ(x), where σ is the sigmoid.

    Args:
        inplace: Ignored, and accepted so that PyTorch code runs. The input is never changed.

    Example:
        >>> print(nn.SiLU()([-1.0, 0.0, 1.0]).numpy().round(3))
        [-0.269  0.     0.731]
    """

    def __init__(self, inplace: bool = False) -> None:
        check_not_data(self, inplace)

    def forward(self, x: TensorLike) -> Tensor:
        return F.silu(x)


class Softplus(Module):
    """Returns ln(1 + exp(beta x)) / beta, a smooth ReLU.

    Args:
        beta: The greater it is, the closer the curve comes to ReLU.
        threshold: Where beta x is above this, the result is x itself. It is not needed to avoid
            overflow.

    Example:
        >>> print(nn.Softplus()([-1.0, 0.0, 1.0]).numpy().round(3))
        [0.313 0.693 1.313]
    """

    def __init__(self, beta: float = 1.0, threshold: float = math.inf) -> None:
        self.beta = beta
        self.threshold = threshold

    def forward(self, x: TensorLike) -> Tensor:
        return F.softplus(x, self.beta, self.threshold)


class Sigmoid(_WithoutSettings):
    """Returns σ(x) = 1 / (1 + e⁻ˣ).

    Example:
        >>> print(nn.Sigmoid()([-1.0, 0.0, 1.0]).numpy().round(3))
        [0.269 0.5   0.731]
    """

    def forward(self, x: TensorLike) -> Tensor:
        return F.sigmoid(x)


class Tanh(_WithoutSettings):
    """Returns tanh x.

    Example:
        >>> print(nn.Tanh()([-1.0, 0.0, 1.0]).numpy().round(3))
        [-0.762  0.     0.762]
    """

    def forward(self, x: TensorLike) -> Tensor:
        return F.tanh(x)


class Softmax(Module):
    """Returns eˣ / Σ eˣ along the axis `dim`.

    Args:
        dim: The axis along which the results sum to 1.

    Example:
        >>> print(nn.Softmax()([[1.0, 2.0, 3.0]]).numpy().round(3))
        [[0.09  0.245 0.665]]
    """

    def __init__(self, dim: int = -1) -> None:
        check_not_data(self, dim)
        self.dim = dim

    def forward(self, x: TensorLike) -> Tensor:
        return F.softmax(x, self.dim)


class LogSoftmax(Module):
    """Returns x - ln Σ eˣ along the axis `dim`: the logarithm of the softmax.

    Args:
        dim: The axis of the classes.

    Example:
        >>> print(nn.LogSoftmax()([[1.0, 2.0, 3.0]]).numpy().round(3))
        [[-2.408 -1.408 -0.408]]
    """

    def __init__(self, dim: int = -1) -> None:
        check_not_data(self, dim)
        self.dim = dim

    def forward(self, x: TensorLike) -> Tensor:
        return F.log_softmax(x, self.dim)


#: The names by which networks ask for an activation. Each needs no argument, keeps the shape, mixes
#: values along no axis but the last, and has an entry in `onnx.LAYERS`.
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
    """Return the name if it is that of an activation, and None for None or "linear"."""
    if name is None or name == "linear":
        return None
    if name not in BY_NAME:
        raise ValueError(f"an activation is None or one of {['linear', *BY_NAME]}, not {name!r}")
    return name
