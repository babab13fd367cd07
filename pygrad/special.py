"""Special functions, under SciPy's names. Each differentiates to any order.

`scipy.special`'s own functions of these names also differentiate when given a tensor, except for
`polygamma` and `logsumexp`, which are not ufuncs.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from .kernels import special_series as series
from .kernels.dtypes import TensorLike, floating
from .kernels.layout import Axes
from .ops import activations
from .ops.elementwise import cast_like, where
from .ops.keywords import either
from .ops.table import Binary, Unary, binary, masked_product, unary, zero_gradient
from .tensor import Tensor, as_tensor

__all__ = [
    "betaln", "digamma", "erf", "erfc", "erfinv", "expit", "gamma", "gammaln", "log_expit",
    "log_ndtr", "logit", "logsumexp", "ndtr", "ndtri", "polygamma", "psi", "xlog1py", "xlogy",
]  # fmt: skip


def _public(row: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Let a row take arrays, lists and numbers."""

    def of_one(x: TensorLike) -> Tensor:
        return row(x if type(x) is Tensor else as_tensor(x))

    def of_two(x: TensorLike, y: TensorLike) -> Tensor:
        return row(x, y) if type(x) is Tensor else row(*Tensor._operands(x, y))

    function: Callable[..., Tensor] = of_one if row.__code__.co_argcount == 1 else of_two
    function.__name__ = function.__qualname__ = row.__name__
    function.__doc__ = str(row.__doc__).replace("pg.", "pg.special.")
    return function


def _log_slope(log: Unary, x: Tensor, y: Tensor, pole: int) -> Tensor:
    """Return the slope of x log(y) in x. As for 0 ** x, it is 0 where the product is masked."""
    return log(where((x == 0) & (y <= pole), pole + 1, y))


def _log_ndtr_curvature(x: Tensor, slope: Tensor) -> Tensor:
    """Return -slope (x + slope). Far to the left that sum cancels, so it comes from its series."""
    far = x < -30
    inverse = -1 / where(far, x, -30)
    u = inverse.square()
    by_series = (1 + u * (-2 + u * (10 + u * (-74 + u * 706)))) * inverse
    return -masked_product(slope, where(far, by_series, x + slope))


ROOT_PI = math.sqrt(math.pi)
# fmt: off
erfc = _public(unary("erfc", "1 - erf x, accurate for a large x", series.erfc,
                     lambda x: (-x * x).exp() * (-2 / ROOT_PI), example=(1.0, 0.1573)))
erfinv = _public(unary("erfinv", "the inverse of erf", series.erfinv,
                       lambda out: out.square().exp() * (ROOT_PI / 2), example=(0.5, 0.4769)))
ndtri = _public(unary("ndtri", "the inverse of `ndtr`: the normal quantile", series.ndtri,
                      lambda out: (out.square() * 0.5).exp() * math.sqrt(math.tau),
                      example=(0.975, 1.96)))
log_ndtr = _public(unary("log_ndtr", "ln Φ(x), accurate in both tails", series.log_ndtr,
                         lambda x: _log_ndtr_slope(x), example=(-20.0, -203.9172)))
_log_ndtr_slope: Unary = unary("log_ndtr_slope", "Φ'(x) / Φ(x)", series.log_ndtr_slope,
                               lambda x, out: _log_ndtr_curvature(x, out))
_logit = unary("logit", "ln(x / (1 - x))", series.logit, lambda x: 1 / (x * (1 - x)))
xlogy = _public(binary("xlogy", "x ln y, but 0 wherever x is 0 and y is not NaN", series.xlogy,
                       lambda g, x, y: masked_product(
                           g, _log_slope(Tensor.log, x, cast_like(y, g), 0)),
                       lambda g, x, y: masked_product(g, masked_product(x, 1 / cast_like(y, g))),
                       result="float", example=([0.0, 2.0], [0.0, 1.0], [0.0, 0.0])))
xlog1py = _public(binary("xlog1py", "x ln(1 + y), but 0 wherever x is 0 and y is not NaN",
                         series.xlog1py,
                         lambda g, x, y: masked_product(
                             g, _log_slope(Tensor.log1p, x, cast_like(y, g), -1)),
                         lambda g, x, y: masked_product(
                             g, masked_product(x, 1 / (cast_like(y, g) + 1))),
                         result="float", example=(2.0, 1.0, 1.3863)))
gamma = _public(unary("gamma", "Γ(x), which is (x - 1)! for a whole x", series.gamma,
                      lambda x, out: out * digamma(x), example=(5.0, 24.0)))
gammaln = _public(unary("gammaln", "ln |Γ(x)|", series.gammaln, lambda x: digamma(x),
                        example=(5.0, 3.1781)))
digamma: Callable[..., Tensor] = _public(unary(
    "digamma", "ψ(x), the derivative of ln Γ(x)", series.digamma, lambda x: _polygamma(x, 1),
    example=(1.0, -0.5772)))
psi = digamma
_polygamma: Binary = binary("polygamma", "derivative y of ψ at x", series.polygamma,
                            lambda x, y: _polygamma(x, y + 1), zero_gradient, result="float")
betaln = _public(binary("betaln", "ln |Γ(x) Γ(y) / Γ(x + y)|", series.betaln,
                        lambda x, y: digamma(cast_like(x, s := x + y)) - digamma(s),
                        lambda x, y: digamma(cast_like(y, s := x + y)) - digamma(s),
                        result="float", example=(2.0, 3.0, -2.4849)))
# fmt: on


def erf(x: TensorLike) -> Tensor:
    """Another name for `pg.erf`."""
    return as_tensor(x).erf()


def expit(x: TensorLike) -> Tensor:
    """Another name for `pg.sigmoid`."""
    return as_tensor(x).sigmoid()


def log_expit(x: TensorLike) -> Tensor:
    """Another name for `pg.nn.functional.logsigmoid`."""
    x = as_tensor(x)
    return -activations.softplus(-x._cast(floating(x.dtype)))


def ndtr(x: TensorLike) -> Tensor:
    """Return Φ(x), the probability that a standard normal draw is below x, elementwise.

    Args:
        x: The input, of any shape.

    Example:
        >>> round(pg.special.ndtr(1.96).item(), 3)
        0.975
    """
    return activations.normal_cdf(as_tensor(x))


def logit(x: TensorLike, eps: float | None = None) -> Tensor:
    """Return ln(x / (1 - x)), the inverse of the sigmoid, elementwise.

    Args:
        x: Probabilities, of any shape.
        eps: If given, x is first clipped to [eps, 1 - eps], as in PyTorch.

    Example:
        >>> pg.special.logit([0.0, 0.5, 1.0])
        Tensor([-inf,   0.,  inf])
    """
    x = as_tensor(x)
    return _logit(x if eps is None else x.clip(eps, 1 - eps))


def polygamma(n: int, x: TensorLike) -> Tensor:
    """Return derivative n of `digamma`, elementwise.

    Args:
        n: The order, a whole number from 0 to 1000.
        x: The input, of any shape.

    Example:
        >>> round(pg.special.polygamma(1, 1.0).item(), 4)  # π² / 6
        1.6449
    """
    if not 0 <= (n := operator.index(n)) <= series.MAX_POLYGAMMA_ORDER:
        raise ValueError(f"the order n must be from 0 to {series.MAX_POLYGAMMA_ORDER}, not {n}")
    return _polygamma(as_tensor(x), float(n)) if n else digamma(x)


def logsumexp(
    a: TensorLike,
    axis: Axes = None,
    b: TensorLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    *,
    dim: Axes = None,
    keepdim: bool | None = None,
) -> Any:
    """Return ln Σ b eᵃ over some axes, without overflow.

    Args:
        a: The exponents, of any shape.
        axis: The axis or axes to sum over. None means all.
        b: Weights that broadcast with a. They may be negative or 0. None means 1.
        keepdims: Whether the summed axes stay, with length 1.
        return_sign: Whether to return (ln |sum|, its sign). Otherwise a negative sum gives NaN.
        dim: PyTorch's name for `axis`.
        keepdim: PyTorch's name for `keepdims`.

    Example:
        >>> pg.special.logsumexp([1000.0, 1000.0], b=0.5)
        Tensor(1000.)
    """
    axis = axis if dim is None else either(axis, dim)
    keepdims = keepdims or bool(keepdim)
    if b is None and not return_sign:
        return as_tensor(a).logsumexp(axis, keepdims=keepdims)
    a, b = Tensor._operands(a, 1 if b is None else b)
    # An exponent whose weight is 0 must not set the scale, however large it is.
    counted = where(b == 0, -math.inf, a._wrap(a._array))
    top = counted.logsumexp(axis, keepdims=True)
    shift = where(top.isfinite(), top, 0)
    total = masked_product(b, (a - shift).exp()).sum(axis, keepdims=keepdims)
    log = (abs(total) if return_sign else total).log() + shift.reshape(total.shape)
    return (log, total._wrap(total._array).sign()) if return_sign else log


#: What each of `scipy.special`'s ufuncs calls when given a tensor, by the ufunc's `__name__`.
SCIPY_UFUNCS: dict[str, Callable[..., Tensor]] = {
    name: globals()[name] for name in __all__ if name not in ("logsumexp", "polygamma")
}
