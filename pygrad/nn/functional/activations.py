"""The less common activations. The usual ones are in `layers`."""

# ruff: noqa: D417 - `args_from` adds the other arguments

from __future__ import annotations

from numpy.typing import DTypeLike

from ...functions import where
from ...kernels.dtypes import TensorLike
from ...kernels.layout import normalize_axis
from ...ops import activations, more_activations
from ...sampling import rand_like
from ...tensor import Tensor, as_tensor
from ..docstrings import args_from
from .layers import as_floats, one_hot, softmax

# With these, SELU maps a mean of 0 and a variance of 1 to themselves.
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@args_from()
def selu(input: TensorLike, inplace: bool = False) -> Tensor:
    """Return 1.0507 elu(x, alpha=1.6733), which keeps standard normal values standardized.

    Example:
        >>> print(F.selu([-1.0, 1.0]).numpy().round(3))
        [-1.111  1.051]
    """
    return activations.elu(as_tensor(input), _SELU_ALPHA) * _SELU_SCALE


@args_from()
def celu(input: TensorLike, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Return x where x > 0, and alpha (exp(x / alpha) - 1) elsewhere.

    Args:
        alpha: The result approaches -alpha as x falls. It cannot be 0.

    Example:
        >>> print(F.celu([-1.0, 2.0], alpha=2.0).numpy().round(3))
        [-0.787  2.   ]
    """
    x = as_floats(input)
    if alpha == 0:
        raise ValueError("alpha cannot be 0")
    if alpha < 0:
        return where(x > 0, x, (x / alpha).expm1() * alpha)
    return activations.elu(x, 1) if alpha == 1 else activations.elu(x / alpha, 1) * alpha


def prelu(input: TensorLike, weight: TensorLike) -> Tensor:
    """Return x where x > 0, and weight · x elsewhere.

    Args:
        input: Values of any shape, with any channels on axis 1.
        weight: The slope below 0: one number, or one for each channel.

    Example:
        >>> F.prelu([[-2.0, -2.0]], [0.5, 0.25])
        Tensor([[-1. , -0.5]])
    """
    slopes = as_floats(weight)
    x = as_tensor(input, slopes.dtype)
    if slopes.ndim > 1 or (slopes.size != 1 and slopes.shape != x.shape[1:2]):
        raise ValueError(
            f"prelu needs one slope, or one for each channel of {x.shape}, not {slopes.shape}"
        )
    shape = () if slopes.size == 1 else (slopes.size, *[1] * (x.ndim - 2))
    return activations.leaky_relu(x, slopes.reshape(shape))


@args_from()
def mish(input: TensorLike, inplace: bool = False) -> Tensor:
    """Return x tanh(softplus(x)).

    Example:
        >>> print(F.mish([-1.0, 1.0]).numpy().round(3))
        [-0.303  0.865]
    """
    x = as_floats(input)
    return x * activations.softplus(x).tanh()


@args_from()
def logsigmoid(input: TensorLike) -> Tensor:
    """Return ln σ(x), which stays finite far below 0.

    Example:
        >>> print(F.logsigmoid([-200.0, 0.0]).numpy().round(3))
        [-200.      -0.693]
    """
    return -activations.softplus(-as_floats(input))


@args_from()
def softsign(input: TensorLike) -> Tensor:
    """Return x / (1 + |x|).

    Example:
        >>> F.softsign([-1.0, 3.0])
        Tensor([-0.5 ,  0.75])
    """
    x = as_floats(input)
    return x / (abs(x) + 1)


@args_from()
def tanhshrink(input: TensorLike) -> Tensor:
    """Return x - tanh x.

    Example:
        >>> F.tanhshrink([0.0, 20.0])
        Tensor([ 0., 19.])
    """
    x = as_floats(input)
    return x - x.tanh()


@args_from()
def hardtanh(
    input: TensorLike, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """Return x, but at least min_val and at most max_val.

    Args:
        min_val: The least result.
        max_val: The greatest result.

    Example:
        >>> F.hardtanh([-2.0, 0.5, 2.0])
        Tensor([-1. ,  0.5,  1. ])
    """
    if min_val > max_val:
        raise ValueError(f"min_val {min_val} is above max_val {max_val}")
    x = as_floats(input)
    if min_val == -max_val:
        return more_activations.hardtanh(x, float(max_val))
    raised = threshold(x, min_val, min_val)
    return -threshold(-raised, -max_val, -max_val)


@args_from()
def relu6(input: TensorLike, inplace: bool = False) -> Tensor:
    """Return x, but at least 0 and at most 6.

    Example:
        >>> F.relu6([-2.0, 3.0, 8.0])
        Tensor([0., 3., 6.])
    """
    return more_activations.relu6(as_floats(input))


@args_from()
def hardsigmoid(input: TensorLike, inplace: bool = False) -> Tensor:
    """Return x / 6 + 1 / 2, but at least 0 and at most 1.

    Example:
        >>> F.hardsigmoid([-4.0, 0.0, 4.0])
        Tensor([0. , 0.5, 1. ])
    """
    return more_activations.hardsigmoid(as_floats(input))


@args_from()
def hardswish(input: TensorLike, inplace: bool = False) -> Tensor:
    """Return x hardsigmoid(x).

    Example:
        >>> F.hardswish([-4.0, 1.5, 4.0])
        Tensor([0.   , 1.125, 4.   ])
    """
    return more_activations.hardswish(as_floats(input))


@args_from()
def threshold(input: TensorLike, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """Return x where x > threshold, and `value` elsewhere.

    Args:
        threshold: The greatest x that is replaced.
        value: What replaces it.

    Example:
        >>> F.threshold([1.0, 3.0], threshold=2, value=-1)
        Tensor([-1.,  3.])
    """
    x = as_floats(input)
    return more_activations.threshold(x, x._operand(float(threshold)), x._operand(float(value)))


@args_from()
def hardshrink(input: TensorLike, lambd: float = 0.5) -> Tensor:
    """Return x where |x| > lambd, and 0 elsewhere.

    Args:
        lambd: The greatest magnitude that becomes 0.

    Example:
        >>> F.hardshrink([-2.0, 0.25])
        Tensor([-2.,  0.])
    """
    return more_activations.hardshrink(as_floats(input), float(lambd))


@args_from(hardshrink)
def softshrink(input: TensorLike, lambd: float = 0.5) -> Tensor:
    """Return x moved towards 0 by lambd, and no further than 0.

    Example:
        >>> F.softshrink([-2.0, 0.25])
        Tensor([-1.5,  0. ])
    """
    if not lambd >= 0:
        raise ValueError(f"lambd must be 0 or more, not {lambd}")
    return more_activations.softshrink(as_floats(input), float(lambd))


@args_from()
def glu(input: TensorLike, dim: int = -1) -> Tensor:
    """Return a σ(b), where a and b are the two halves of x along an axis.

    Args:
        dim: The axis to halve.

    Example:
        >>> F.glu([4.0, 6.0, 0.0, 0.0])
        Tensor([2., 3.])
    """
    x = as_floats(input)
    if x.shape[normalize_axis(dim, x.ndim)] % 2:
        raise ValueError(f"glu halves axis {dim} of {x.shape}, so its length must be even")
    return more_activations.glu(*x.split(2, axis=dim))


@args_from(softmax)
def softmin(input: TensorLike, dim: int = -1, dtype: DTypeLike | None = None) -> Tensor:
    """Return the softmax of -x, so that the least value gets the greatest share.

    Example:
        >>> print(F.softmin([1.0, 2.0, 3.0]).numpy().round(3))
        [0.665 0.245 0.09 ]
    """
    return softmax(-as_floats(input), dim, dtype)


def gumbel_softmax(
    logits: TensorLike, tau: float = 1.0, hard: bool = False, *, dim: int = -1
) -> Tensor:
    """Return softmax((logits + g) / tau) for Gumbel noise g: a draw of a class, with a gradient.

    Args:
        logits: Scores, of any shape.
        tau: The temperature, above 0. The lower it is, the closer the result is to one-hot.
        hard: Whether to return exactly one-hot values, with the gradient of the soft ones.
        dim: The axis of the classes.

    Example:
        >>> F.gumbel_softmax([0.0, 100.0], hard=True)
        Tensor([0., 1.])
    """
    if not tau > 0:
        raise ValueError(f"tau must be above 0, not {tau}")
    x = as_floats(logits)
    exponential = -rand_like(x).clip(1e-30).log()  # a draw of 0 would hide its class
    soft = softmax((x - exponential.log()) / tau, dim)
    if not hard:
        return soft
    classes_last = soft.swapaxes(dim, -1)
    chosen = one_hot(classes_last.argmax(-1), classes_last.shape[-1]).swapaxes(dim, -1)
    return chosen._cast(x.dtype) + (soft - soft.detach())
