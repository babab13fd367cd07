"""Initial weights. Each function fills a tensor in place, outside the graph, and returns it.

For a weight of shape (out, in, *kernel), fan_in is in · Π kernel and fan_out is out · Π kernel.
"""

from __future__ import annotations

import math

import numpy as np

from ..creation import eye
from ..kernels.dtypes import FLOAT64
from ..sampling import Generator, drawing_from, rand, rand_like, randn, randn_like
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


def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Fill with draws from the uniform distribution U(a, b).

    Args:
        tensor: The tensor to fill in place. It is also returned.
        a: The lower bound.
        b: The upper bound, which cannot be below a.
        generator: A `Generator` to draw from, or None for the default one.

    Example:
        >>> w = nn.init.uniform_(pg.zeros(100), 2, 3)
        >>> 2 <= w.min().item() < w.max().item() <= 3
        True
    """
    if not a <= b:
        raise ValueError(f"uniform_ needs a <= b, not {a} and {b}")
    with drawing_from(generator):
        tensor.data.copy_(rand_like(tensor) * (b - a) + a)
    return tensor


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Fill with draws from the normal distribution N(mean, std²).

    Args:
        tensor: The tensor to fill in place. It is also returned.
        mean: The mean.
        std: The standard deviation, which cannot be negative.
        generator: A `Generator` to draw from, or None for the default one.

    Example:
        >>> w = nn.init.normal_(pg.zeros(10_000), mean=5, std=2)
        >>> round(w.mean().item()), round(w.std().item())
        (5, 2)
    """
    if not std >= 0:
        raise ValueError(f"std cannot be {std}")
    with drawing_from(generator):
        tensor.data.copy_(randn_like(tensor) * std + mean)
    return tensor


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Fill with draws from N(mean, std²), of which only those from a to b are kept.

    Args:
        tensor: The tensor to fill in place. It is also returned.
        mean: The mean before truncation.
        std: The standard deviation before truncation, above 0.
        a: The least value. It is not in units of std.
        b: The greatest value, above a.
        generator: A `Generator` to draw from, or None for the default one.

    Example:
        >>> w = nn.init.trunc_normal_(pg.zeros(1000), a=-1, b=0.5)
        >>> -1 <= w.min().item() < w.max().item() <= 0.5
        True
    """
    if not (a < b and std > 0 and math.isfinite(mean + std)):
        raise ValueError(f"trunc_normal_ needs a < b and a finite std > 0, not {a}, {b} and {std}")
    low, high = (a - mean) / std, (b - mean) / std
    nearest = min(max(0, low), high)  # where the density is greatest
    # Rejection sampling. Uniform proposals serve where normal ones would seldom land in the range.
    is_wide = low <= 0 <= high and high - low > 2
    reach = math.hypot(nearest, 9)  # beyond this, the density is e⁻⁴⁰ of its greatest
    low, high = max(low, -reach), min(high, reach)
    kept = np.empty(0)
    with drawing_from(generator):
        while (count := tensor.size - kept.size) > 0:
            if is_wide:
                z = randn(count, dtype=FLOAT64).numpy()
                is_accepted = (low <= z) & (z <= high)
            else:
                place, chance = rand(2, count, dtype=FLOAT64).numpy()
                z = low + place * (high - low)
                is_accepted = chance < np.exp((nearest - z) * (nearest + z) / 2)
            kept = np.concatenate([kept, z[is_accepted]])
    tensor.data.copy_((kept * std + mean).clip(a, b).reshape(tensor.shape))
    return tensor


def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with 1 on its diagonal, and 0 elsewhere.

    Args:
        tensor: The matrix to fill in place. It is also returned.

    Example:
        >>> nn.init.eye_(pg.ones(1, 3))
        Tensor([[1., 0., 0.]])
    """
    if tensor.ndim != 2:
        raise ValueError(f"eye_ needs a matrix, not shape {tensor.shape}")
    tensor.data.copy_(eye(len(tensor), tensor.shape[1]))
    return tensor


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill a convolution's weight so that each output channel copies an input channel.

    Args:
        tensor: A weight of shape (out, in, *kernel), to fill in place. It is also returned.
        groups: The convolution's number of groups.

    Example:
        >>> nn.init.dirac_(pg.ones(1, 1, 3))
        Tensor([[[0., 1., 0.]]])
    """
    if tensor.ndim < 3 or groups < 1 or len(tensor) % groups:
        raise ValueError(f"dirac_ needs shape ({groups} n, in, *kernel), not {tensor.shape}")
    outputs, inputs, *kernel = tensor.shape
    copies = np.tile(np.eye(outputs // groups, inputs), (groups, 1))
    constant_(tensor, 0).data[(..., *(n // 2 for n in kernel))] = copies
    return tensor


def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Fill a matrix with draws from N(0, std²), but with 0 at random places in each column.

    Args:
        tensor: The matrix to fill in place. It is also returned.
        sparsity: The fraction of each column that is 0, rounded up.
        std: The standard deviation of the rest.
        generator: A `Generator` to draw from, or None for the default one.

    Example:
        >>> (nn.init.sparse_(pg.ones(10, 2), 0.3) == 0).sum(0)
        Tensor([3, 3])
    """
    if tensor.ndim != 2:
        raise ValueError(f"sparse_ needs a matrix, not shape {tensor.shape}")
    with drawing_from(generator):
        is_kept = rand_like(tensor).argsort(axis=0) >= math.ceil(sparsity * len(tensor))
        tensor.data.copy_(normal_(tensor, 0, std).data * is_kept)
    return tensor


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the factor for initial weights that makes up for how an activation shrinks values.

    Args:
        nonlinearity: "linear", "sigmoid" or a convolution such as "conv2d" (a gain of 1), "tanh"
            (5/3), "relu" (√2), "leaky_relu" (√(2 / (1 + slope²))) or "selu" (3/4).
        param: The slope of "leaky_relu", 0.01 by default.

    Example:
        >>> round(nn.init.calculate_gain("relu"), 3)
        1.414
    """
    slope = 0.01 if param is None else param
    gains = {"linear": 1.0, "sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2)}
    gains["leaky_relu"] = math.sqrt(2 / (1 + slope**2))
    gains["selu"] = 3 / 4
    gains |= {f"conv{kind}{axes}d": 1.0 for kind in ("", "_transpose") for axes in (1, 2, 3)}
    if nonlinearity not in gains:
        raise ValueError(f"nonlinearity is one of {list(gains)}, not {nonlinearity!r}")
    return gains[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """The name is PyTorch's, as programs written for it call this."""
    if tensor.ndim < 2 or not tensor.size:
        raise ValueError(f"this needs a weight of shape (out, in, ...), not {tensor.shape}")
    return tensor.size // tensor.shape[0], tensor.size // tensor.shape[1]


def _glorot_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_calculate_fan_in_and_fan_out(tensor)))


def _he_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f"mode is 'fan_in' or 'fan_out', not {mode!r}")
    fan_in, fan_out = _calculate_fan_in_and_fan_out(tensor)
    return calculate_gain(nonlinearity, a) / math.sqrt(fan_in if mode == "fan_in" else fan_out)


def _uniform_with_std(tensor: Tensor, std: float, generator: Generator | None) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Glorot's rule: normal, with variance gain² · 2 / (fan_in + fan_out).

    Args:
        tensor: A weight of shape (out, in, *kernel), to fill in place. It is also returned. fan_in
            and fan_out are in and out, each times the kernel's size.
        gain: A factor for the values, such as `calculate_gain` returns.
        generator: A `Generator` to draw from, or None for the default one.

    Example:
        >>> w = nn.init.xavier_normal_(pg.zeros(100, 100))
        >>> round(w.var().item(), 2)  # 2 / (100 + 100)
        0.01
    """
    return normal_(tensor, 0, _glorot_std(tensor, gain), generator)


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Glorot's rule: uniform, with variance gain² · 2 / (fan_in + fan_out).

    Args:
        tensor: A weight of shape (out, in, *kernel), to fill in place. It is also returned. fan_in
            and fan_out are in and out, each times the kernel's size.
        gain: A factor for the values, such as `calculate_gain` returns.
        generator: A `Generator` to draw from, or None for the default one.

    Example:
        >>> w = nn.init.xavier_uniform_(pg.zeros(100, 100))
        >>> round(w.var().item(), 2)  # 2 / (100 + 100)
        0.01
    """
    return _uniform_with_std(tensor, _glorot_std(tensor, gain), generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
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
        generator: A `Generator` to draw from, or None for the default one.

    Example:
        >>> w = nn.init.kaiming_normal_(pg.zeros(200, 100))
        >>> round(w.var().item(), 2)  # 2 / 100
        0.02
    """
    return normal_(tensor, 0, _he_std(tensor, a, mode, nonlinearity), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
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
        generator: A `Generator` to draw from, or None for the default one.

    Example:
        >>> w = nn.init.kaiming_uniform_(pg.zeros(200, 100))
        >>> round(w.var().item(), 2)  # 2 / 100
        0.02
    """
    return _uniform_with_std(tensor, _he_std(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill with random orthonormal rows, or columns if there are fewer of those, times `gain`.

    Args:
        tensor: A weight to fill in place. It is also returned. It needs two axes or more, and those
            after the first count as one.
        gain: A factor for the values, such as `calculate_gain` returns.
        generator: A `Generator` to draw from, or None for the default one.

    Example:
        >>> w = nn.init.orthogonal_(pg.zeros(2, 5))
        >>> np.allclose((w @ w.T).numpy(), np.eye(2), atol=1e-5)
        True
    """
    cols, rows = _calculate_fan_in_and_fan_out(tensor)[0], len(tensor)
    with drawing_from(generator):
        q, r = np.linalg.qr(randn(max(rows, cols), min(rows, cols), dtype=FLOAT64).numpy())
    q *= np.sign(np.diag(r)) * gain  # without this, QR's sign convention would bias the draw
    tensor.data.copy_((q if rows >= cols else q.T).reshape(tensor.shape))
    return tensor
