"""Initial weights. Each function fills a tensor in place, outside the graph, and returns it.

For a weight of shape (out, in, *kernel), fan_in is in · Π kernel and fan_out is out · Π kernel.
"""

import math

import numpy as np

from ..creation import rand_like, randn, randn_like
from ..kernels.dtypes import FLOAT64
from ..tensor import Tensor


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with one value.

    Args:
        tensor: The tensor to fill in place. It is also returned.
        val: The value.

    Example:
        >>> nn.init.constant_(pg.zeros(3), 0.5)
        Tensor([0.5, 0.5, 0.5])
    """
    tensor.data.copy_(val)
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with 0.

    Args:
        tensor: The tensor to fill in place. It is also returned.

    Example:
        >>> nn.init.zeros_(pg.ones(3))
        Tensor([0., 0., 0.])
    """
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with 1.

    Args:
        tensor: The tensor to fill in place. It is also returned.

    Example:
        >>> nn.init.ones_(pg.zeros(3))
        Tensor([1., 1., 1.])
    """
    return constant_(tensor, 1)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Fill with draws from the uniform distribution U(a, b).

    Args:
        tensor: The tensor to fill in place. It is also returned.
        a: The lower bound.
        b: The upper bound, which cannot be below a.

    Example:
        >>> w = nn.init.uniform_(pg.zeros(100), 2, 3)
        >>> 2 <= w.min().item() < w.max().item() <= 3
        True
    """
    if not a <= b:
        raise ValueError(f"uniform_ needs a <= b, not {a} and {b}")
    tensor.data.copy_(rand_like(tensor) * (b - a) + a)
    return tensor


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Fill with draws from the normal distribution N(mean, std²).

    Args:
        tensor: The tensor to fill in place. It is also returned.
        mean: The mean.
        std: The standard deviation, which cannot be negative.

    Example:
        >>> w = nn.init.normal_(pg.zeros(10_000), mean=5, std=2)
        >>> round(w.mean().item()), round(w.std().item())
        (5, 2)
    """
    if not std >= 0:
        raise ValueError(f"std cannot be {std}")
    tensor.data.copy_(randn_like(tensor) * std + mean)
    return tensor


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the factor for initial weights that makes up for how an activation shrinks values.

    Args:
        nonlinearity: "linear" or "sigmoid" (a gain of 1), "tanh" (5/3), "relu" (√2) or "leaky_relu"
            (√(2 / (1 + slope²))).
        param: The slope of "leaky_relu", 0.01 by default.

    Example:
        >>> round(nn.init.calculate_gain("relu"), 3)
        1.414
    """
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
    """Glorot's rule: normal, with variance gain² · 2 / (fan_in + fan_out).

    Args:
        tensor: A weight of shape (out, in, *kernel), to fill in place. It is also returned. fan_in
            and fan_out are in and out, each times the kernel's size.
        gain: A factor for the values, such as `calculate_gain` returns.

    Example:
        >>> w = nn.init.xavier_normal_(pg.zeros(100, 100))
        >>> round(w.var().item(), 2)  # 2 / (100 + 100)
        0.01
    """
    return normal_(tensor, 0, _glorot_std(tensor, gain))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Glorot's rule: uniform, with variance gain² · 2 / (fan_in + fan_out).

    Args:
        tensor: A weight of shape (out, in, *kernel), to fill in place. It is also returned. fan_in
            and fan_out are in and out, each times the kernel's size.
        gain: A factor for the values, such as `calculate_gain` returns.

    Example:
        >>> w = nn.init.xavier_uniform_(pg.zeros(100, 100))
        >>> round(w.var().item(), 2)  # 2 / (100 + 100)
        0.01
    """
    return _uniform_with_std(tensor, _glorot_std(tensor, gain))


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """He's rule: normal, with variance 2 / ((1 + a²) fan) for a ReLU with slope a below 0.

    Args:
        tensor: A weight of shape (out, in, *kernel), to fill in place. It is also returned. fan_in
            and fan_out are in and out, each times the kernel's size.
        a: The slope below 0 of the leaky ReLU that follows. 0 is a plain ReLU.
        mode: Which fan to use: "fan_in" keeps the variance of the activations steady from layer to
            layer, and "fan_out" that of the gradients.
        nonlinearity: A name for `calculate_gain`; the variance is gain² / fan. Only "leaky_relu"
            uses a.

    Example:
        >>> w = nn.init.kaiming_normal_(pg.zeros(200, 100))
        >>> round(w.var().item(), 2)  # 2 / 100
        0.02
    """
    return normal_(tensor, 0, _he_std(tensor, a, mode, nonlinearity))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """He's rule: uniform, with variance 2 / ((1 + a²) fan) for a ReLU with slope a below 0.

    Args:
        tensor: A weight of shape (out, in, *kernel), to fill in place. It is also returned. fan_in
            and fan_out are in and out, each times the kernel's size.
        a: The slope below 0 of the leaky ReLU that follows. 0 is a plain ReLU.
        mode: Which fan to use: "fan_in" keeps the variance of the activations steady from layer to
            layer, and "fan_out" that of the gradients.
        nonlinearity: A name for `calculate_gain`; the variance is gain² / fan. Only "leaky_relu"
            uses a.

    Example:
        >>> w = nn.init.kaiming_uniform_(pg.zeros(200, 100))
        >>> round(w.var().item(), 2)  # 2 / 100
        0.02
    """
    return _uniform_with_std(tensor, _he_std(tensor, a, mode, nonlinearity))


def orthogonal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Fill with random orthonormal rows, or columns if there are fewer of those, times `gain`.

    Args:
        tensor: A weight to fill in place. It is also returned. It needs two axes or more, and those
            after the first count as one.
        gain: A factor for the values, such as `calculate_gain` returns.

    Example:
        >>> w = nn.init.orthogonal_(pg.zeros(2, 5))
        >>> np.allclose((w @ w.T).numpy(), np.eye(2), atol=1e-5)
        True
    """
    cols, rows = _fans(tensor)["fan_in"], len(tensor)
    q, r = np.linalg.qr(randn(max(rows, cols), min(rows, cols), dtype=FLOAT64).numpy())
    q *= np.sign(np.diag(r)) * gain  # without this, QR's sign convention would bias the draw
    tensor.data.copy_((q if rows >= cols else q.T).reshape(tensor.shape))
    return tensor
