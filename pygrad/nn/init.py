"""Initial weights. Each function fills a tensor in place, outside the graph, and returns it.

For a weight of shape (out, in, *kernel), fan_in is in · Π kernel and fan_out is out · Π kernel.
"""

import math

import numpy as np

from ..kernels.dtypes import FLOAT64
from ..random import rand_like, randn, randn_like
from ..tensor import Tensor


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with one value."""
    tensor.data.copy_(val)
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with 0."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with 1."""
    return constant_(tensor, 1)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Draw from U(a, b)."""
    if not a <= b:
        raise ValueError(f"uniform_ needs a <= b, not {a} and {b}")
    tensor.data.copy_(rand_like(tensor) * (b - a) + a)
    return tensor


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Draw from N(mean, std²)."""
    if not std >= 0:
        raise ValueError(f"std cannot be {std}")
    tensor.data.copy_(randn_like(tensor) * std + mean)
    return tensor


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the scale that makes up for an activation; `param` is a leaky ReLU's slope."""
    slope = 0.01 if param is None else param
    gains = {"linear": 1.0, "sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2)}
    gains["leaky_relu"] = math.sqrt(2 / (1 + slope**2))
    if nonlinearity not in gains:
        raise ValueError(f"nonlinearity is one of {list(gains)}, not {nonlinearity!r}")
    return gains[nonlinearity]


def _fans(tensor: Tensor) -> dict[str, int]:
    if tensor.ndim < 2 or not tensor.size:
        raise ValueError(f"this needs a weight of shape (out, in, ...), not {tensor.shape}")
    return {"fan_in": tensor.size // tensor.shape[0], "fan_out": tensor.size // tensor.shape[1]}


def _glorot_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor).values()))


def _he_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f"mode is 'fan_in' or 'fan_out', not {mode!r}")
    return calculate_gain(nonlinearity, a) / math.sqrt(_fans(tensor)[mode])


def _uniform_with_std(tensor: Tensor, std: float) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Glorot's rule: normal, with variance gain² · 2 / (fan_in + fan_out)."""
    return normal_(tensor, 0, _glorot_std(tensor, gain))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Glorot's rule: uniform, with variance gain² · 2 / (fan_in + fan_out)."""
    return _uniform_with_std(tensor, _glorot_std(tensor, gain))


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """He's rule: normal, with variance 2 / ((1 + a²) fan) for a ReLU with slope a below 0."""
    return normal_(tensor, 0, _he_std(tensor, a, mode, nonlinearity))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """He's rule: uniform, with variance 2 / ((1 + a²) fan) for a ReLU with slope a below 0."""
    return _uniform_with_std(tensor, _he_std(tensor, a, mode, nonlinearity))


def orthogonal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Draw orthonormal rows, or columns if there are fewer of those, times `gain`."""
    cols, rows = _fans(tensor)["fan_in"], len(tensor)
    q, r = np.linalg.qr(randn(max(rows, cols), min(rows, cols), dtype=FLOAT64).numpy())
    q *= np.sign(np.diag(r)) * gain  # QR's own choice of signs is not uniform
    tensor.data.copy_((q if rows >= cols else q.T).reshape(tensor.shape))
    return tensor
