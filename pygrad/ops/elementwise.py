"""Elementwise functions, arithmetic, comparisons and casts, mostly as rows of a table.

`table` says how to write a row.
"""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from ..kernels import dtypes, special
from ..kernels.dtypes import TensorLike
from ..kernels.elementwise import copy
from . import provenance, scalars
from .table import (
    Binary,
    Ternary,
    Unary,
    binary,
    cusp_product,
    masked_product,
    ternary,
    unary,
    zero_gradient,
)
from .views import COPY

if TYPE_CHECKING:
    from ..tensor import Tensor


class UnaryMethods:
    """The public functions of one tensor. Tensor inherits them, and `np.name` calls them."""

    __slots__ = ()

    # fmt: off
    exp = unary("exp", "eˣ", np.exp, lambda out: out, example=(1.0, 2.7183))
    expm1 = unary("expm1", "eˣ - 1, accurate near 0", np.expm1, lambda x: x.exp(),
                  example=(0.1, 0.1052))
    log = unary("log", "ln x", np.log, lambda x: 1 / x, example=(10.0, 2.3026))
    log1p = unary("log1p", "ln(1 + x), accurate near 0", np.log1p, lambda x: 1 / (x + 1),
                  example=(0.1, 0.0953))
    exp2 = unary("exp2", "2ˣ", np.exp2, lambda out: out * math.log(2), example=(3.0, 8.0))
    log2 = unary("log2", "log₂ x", np.log2, lambda x: math.log2(math.e) / x, example=(8.0, 3.0))
    log10 = unary("log10", "log₁₀ x", np.log10, lambda x: math.log10(math.e) / x,
                  example=(100.0, 2.0))
    sqrt = unary("sqrt", "√x", np.sqrt, lambda g, out: cusp_product(g, 0.5 / out),
                 example=([4.0, 9.0], [2.0, 3.0]))
    square = unary("square", "x²", np.square, lambda x: x + x, result="same",
                   example=([-2, 3], [4, 9]))
    abs = unary("abs", "|x|", np.abs, lambda x: x.sign(), result="same", example=([-2, 3], [2, 3]))
    sign = unary("sign", "-1, 0 or 1", np.sign, zero_gradient, result="same",
                 example=([-5, 0, 3], [-1, 0, 1]))
    sin = unary("sin", "sin x", np.sin, lambda x: x.cos(), example=(1.0, 0.8415))
    cos = unary("cos", "cos x", np.cos, lambda x: -x.sin(), example=(1.0, 0.5403))
    tan = unary("tan", "tan x", np.tan, lambda out: out**2 + 1, example=(1.0, 1.5574))
    sinh = unary("sinh", "sinh x", np.sinh, lambda x: x.cosh(), example=(1.0, 1.1752))
    cosh = unary("cosh", "cosh x", np.cosh, lambda x: x.sinh(), example=(1.0, 1.5431))
    arcsin = unary("arcsin", "arcsin x", np.arcsin,
                   lambda g, x: cusp_product(g, reciprocal(_one_minus_square(x).sqrt())),
                   example=(1.0, 1.5708))
    arccos = unary("arccos", "arccos x", np.arccos,
                   lambda g, x: cusp_product(-g, reciprocal(_one_minus_square(x).sqrt())),
                   example=(-1.0, 3.1416))
    arctan = unary("arctan", "arctan x", np.arctan, lambda x: 1 / (x**2 + 1), example=(1.0, 0.7854))
    arcsinh = unary("arcsinh", "the inverse of sinh", np.arcsinh,
                    lambda x: reciprocal(hypot(x, 1)), example=(1.0, 0.8814))
    arccosh = unary("arccosh", "the inverse of cosh", np.arccosh,
                    lambda g, x: cusp_product(g, 1 / ((x - 1).sqrt() * (x + 1).sqrt())),
                    example=(2.0, 1.317))
    arctanh = unary("arctanh", "the inverse of tanh", np.arctanh,
                    lambda x: reciprocal(_one_minus_square(x)), example=(0.5, 0.5493))
    erf = unary("erf", "(2/√π) ∫₀ˣ exp(-t²) dt", special.erf,
                lambda x: (-x * x).exp() * (2 / math.sqrt(math.pi)), example=(1.0, 0.8427))
    floor = unary("floor", "the whole number at or below x", np.floor, zero_gradient, result="same",
                  example=([-1.5, 1.5], [-2.0, 1.0]))
    ceil = unary("ceil", "the whole number at or above x", np.ceil, zero_gradient, result="same",
                 example=([-1.5, 1.5], [-1.0, 2.0]))
    trunc = unary("trunc", "x without its fraction", np.trunc, zero_gradient, result="same",
                  example=([-1.5, 1.5], [-1.0, 1.0]))
    rint = unary("rint", "the nearest whole number, or the even one in a tie", np.rint,
                 zero_gradient, example=([0.5, 1.5, 1.7], [0.0, 2.0, 2.0]))
    isinf = unary("isinf", "whether x is ±∞", np.isinf, result="bool",
                  example=([1.0, -math.inf, math.nan], [False, True, False]))
    isnan = unary("isnan", "whether x is NaN", np.isnan, result="bool",
                  example=([1.0, math.nan], [False, True]))
    isfinite = unary("isfinite", "whether x is neither NaN nor ±∞", np.isfinite, result="bool",
                     example=([1.0, math.inf, math.nan], [True, False, False]))
    # fmt: on


UNARY_METHODS = {name: row for name, row in vars(UnaryMethods).items() if not name.startswith("_")}


def cast_like(x: Tensor, wide: Tensor) -> Any:
    """Cast x to the dtype of `wide`, so that a derivative computed from x loses no precision."""
    return x if x._array.layout.dtype is wide._array.layout.dtype else x._cast(wide.dtype)


def _one_minus_square(x: Tensor) -> Tensor:
    return multiply(subtract(x._operand(1), x), add(x, 1))  # which keeps its digits near ±1


def _norm_gradient(g: Tensor, x: Tensor, norm: Tensor) -> Tensor:
    from .reductions import norm_gradient  # that module imports this one

    return norm_gradient(g, x, norm)


# fmt: off
add = binary("add", "x + y", np.add, lambda g: g, lambda g: g)
subtract = binary("subtract", "x - y", np.subtract, lambda g: g, lambda g: -g)
multiply = binary("multiply", "x * y", np.multiply, lambda y: y, lambda x: x,
                  example=([1, 2], 3, [3, 6]))
divide = binary("divide", "x / y", np.divide,
                lambda g, y: masked_product(g, 1 / cast_like(y, g)),
                lambda x, y: -(x / y) / y, result="float")
floor_divide = binary("floor_divide", "x // y", np.floor_divide, zero_gradient, zero_gradient,
                      example=([7, -7], 2, [3, -4]))
remainder = binary("remainder", "x % y", np.remainder, lambda g: g, lambda x, y: -(x // y),
                   example=([7, -7], 3, [1, 2]))
# The comparisons with 0 make the slope of 0**0 in x, and of 0**y in y, come out as 0 and not NaN.
_power = binary("power", "x ** y", np.power,
                lambda g, x, y: cusp_product(
                    g, y * x ** (cast_like(y, g) - 1 + ((x == 0) & (y == 0)))),
                lambda x, out: out * (cast_like(x, out) + (x == 0)).log())
# A tie shares the gradient equally.
maximum = binary("maximum", "the greater of x and y", np.maximum,
                 lambda g, x, y: _split_ties(g, x < y, x == y),
                 lambda g, x, y: _split_ties(g, y < x, x == y),
                 example=([1, 5], 3, [3, 5]))
minimum = binary("minimum", "the lesser of x and y", np.minimum,
                 lambda g, x, y: _split_ties(g, x > y, x == y),
                 lambda g, x, y: _split_ties(g, y > x, x == y),
                 example=([1, 5], 3, [1, 3]))
hypot: Binary = binary("hypot", "√(x² + y²), even if the squares overflow", np.hypot,
                       lambda g, x, out: _norm_gradient(g, x, out),
                       lambda g, y, out: _norm_gradient(g, y, out),
                       result="float", example=(3.0, 4.0, 5.0))
arctan2 = binary("arctan2", "the angle, from -π to π, whose sine and cosine are as x to y",
                 np.arctan2, lambda x, y: y / (r := hypot(x, y)) / r,
                 lambda x, y: -(x / (r := hypot(x, y))) / r,
                 result="float", example=(1.0, -1.0, 2.3562))
logaddexp = binary("logaddexp", "ln(eˣ + eʸ), even if the powers overflow", np.logaddexp,
                   lambda x, y: (x - y).sigmoid(), lambda x, y: (y - x).sigmoid(),
                   result="float", example=(1000.0, 0.0, 1000.0))
_nan_to_num = ternary("nan_to_num", "y where x is NaN, ±z where x is ±∞, and x elsewhere",
                      lambda x, y, z: np.select([x != x, np.isinf(x)], [y, np.sign(x) * z], x),
                      lambda g, x: masked_product(x.isfinite(), g),
                      lambda g, x: masked_product(x.isnan(), g),
                      lambda g, x: masked_product(where(x.isinf(), x.sign(), 0), g))
add_product = ternary("add_product", "x + y z", lambda x, y, z: x + y * z,
                      lambda g: g, lambda z: z, lambda y: y)
scaled_difference = ternary("scaled_difference", "(x - y) z", lambda x, y, z: (x - y) * z,
                            lambda z: z, lambda z: -z, lambda x, y: x - y)
lerp = ternary("lerp", "x moved towards y by the fraction z", lambda x, y, z: x + (y - x) * z,
               lambda g, z: masked_product(g, 1 - cast_like(z, g)),
               lambda z: z, lambda x, y: y - x)
inverse_root = binary("inverse_root", "1 / √(x + y)", lambda x, y: 1 / np.sqrt(x + y),
                      lambda out: out**3 * -0.5, lambda out: out**3 * -0.5, result="float")
select: Ternary = ternary(
    "where", "y where x, and z elsewhere", np.where,
    zero_gradient, lambda g, x: masked_product(x, g),
    lambda g, x: select(x, g._operand(0), g))
_clip = ternary("clip", "x, but at least y and at most z", np.clip,
                lambda g, x, y, z: where(x < y, 0, where(x > z, 0, g)),
                lambda g, x, y, z: masked_product((x < y) & (y <= z), g),
                lambda g, x, y, z: masked_product((x > z) | (y > z), g))

negative = unary("negative", "-x", np.negative, lambda g: -g, result="same",
                 example=([1, -2], [-1, 2]))
reciprocal: Unary = unary("reciprocal", "1 / x", np.reciprocal, lambda out: -out * out,
                          example=([2.0, 4.0], [0.5, 0.25]))



def _comparison(name: str, symbol: str, numpy: np.ufunc) -> Binary:
    return binary(name, f"x {symbol} y", numpy, result="bool",
                  example=([1, 2, 3], 2, numpy([1, 2, 3], 2).tolist()))


equal = _comparison("equal", "==", np.equal)
not_equal = _comparison("not_equal", "!=", np.not_equal)
less = _comparison("less", "<", np.less)
less_equal = _comparison("less_equal", "<=", np.less_equal)
greater = _comparison("greater", ">", np.greater)
greater_equal = _comparison("greater_equal", ">=", np.greater_equal)
equal.__doc__ = "Another name for x == y."  # `pg.equal` compares whole tensors, so this is `pg.eq`
equal_or_nan = binary("equal_or_nan", "1 where x is y or NaN, else 0",
                      lambda x, y: (x == y) | (x != x))
bitwise_and = binary("bitwise_and", "x & y", np.bitwise_and, example=([5, 6], 3, [1, 2]))
bitwise_or = binary("bitwise_or", "x | y", np.bitwise_or, example=([5, 6], 3, [7, 7]))
bitwise_xor = binary("bitwise_xor", "x ^ y", np.bitwise_xor, example=([5, 6], 3, [6, 5]))
invert = unary("invert", "~x", np.invert, result="same", example=([True, False], [False, True]))
# fmt: on


def _split_ties(g: Tensor, lost: Tensor, tied: Tensor) -> Tensor:
    """Return the gradient of one input of maximum or minimum: g, half of g in a tie, or 0."""
    return where(lost, 0, where(tied, g * 0.5, g))


_SIMPLE_POWERS: dict[float, Unary] = {
    -1: reciprocal,
    0.5: UnaryMethods.sqrt,
    1: lambda x: multiply(x, 1),
    2: UnaryMethods.square,
    3: lambda x: multiply(UnaryMethods.square(x), x),
    4: lambda x: x.square().square(),
}


def power(x: Tensor, y: object) -> Tensor:
    """Return x ** y, elementwise.

    Args:
        x: The base, of any shape.
        y: The exponent: a tensor or a number that broadcasts with x.

    Example:
        >>> pg.power([2.0, 3.0], 2)
        Tensor([4., 9.])
    """
    if (type(y) is int or type(y) is float) and y in _SIMPLE_POWERS and x.dtype.kind == "f":
        return _SIMPLE_POWERS[y](x)
    return _power(x, y)


def where(condition: Tensor, x: TensorLike, y: TensorLike) -> Tensor:
    """Return x where the condition is not 0, and y elsewhere."""
    if condition.dtype.kind != "b":
        condition = condition != 0
    return select(condition, *condition._operands(x, y))


def clip(x: Tensor, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
    """Return minimum(maximum(x, min), max). At a bound, the gradient goes to x.

    Args:
        x: The input, of any shape.
        min: The lower bound, a number or a tensor that broadcasts with x. None means no bound.
        max: The upper bound, likewise.

    Example:
        >>> pg.clip([-2.0, 0.5, 2.0], 0, 1)
        Tensor([0. , 0.5, 1. ])
    """
    widest = (-math.inf, math.inf) if x.dtype.kind == "f" else (x, x)
    low = x._operand(widest[0] if min is None else min)
    if max is None and x.dtype.kind != "f":
        return maximum(x, low)
    return _clip(x, low, x._operand(widest[1] if max is None else max))


def round(x: Tensor, decimals: int = 0) -> Tensor:
    """Return x rounded to so many decimal places, with a tie going to the even digit.

    The dtype stays the same, and the gradient is 0.

    Args:
        x: The input, of any shape.
        decimals: The places to keep. -1 rounds to tens.

    Example:
        >>> pg.round([0.5, 1.5, 2.7]), pg.round([3.14159], 2)
        (Tensor([0., 2., 3.]), Tensor([3.14]))
    """
    decimals = operator.index(decimals)
    if x.dtype.kind != "f":
        return clone(x) if decimals >= 0 else round(x._cast(float), decimals)._cast(x.dtype)
    if decimals == 0:
        return x.rint()
    scale = 10.0 ** abs(decimals) if abs(decimals) <= math.log10(np.finfo(x.dtype).max) else None
    if decimals < 0:
        return (x / scale).rint() * scale if scale else x.rint() * 0
    scaled = x * (scale or math.inf)  # if it overflows, x has no digits that far down
    return where(scaled.isfinite(), scaled.rint() / (scale or 1), x._wrap(x._array))


def nan_to_num(
    x: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Return x with numbers in place of NaN and ±∞. The gradient is 0 at those places.

    Args:
        x: The input, of any shape.
        nan: What replaces NaN. None means 0.
        posinf: What replaces ∞. None means the greatest number of the dtype.
        neginf: What replaces -∞. None means the least.

    Example:
        >>> pg.nan_to_num([1.0, np.nan, np.inf], posinf=9)
        Tensor([1., 0., 9.])
    """
    if x.dtype.kind != "f":
        return clone(x)
    greatest = float(np.finfo(x.dtype).max)
    high, low = greatest if posinf is None else posinf, -greatest if neginf is None else neginf
    out = _nan_to_num(x, x._operand(0 if nan is None else nan), x._operand(high))
    return out if low == -high else where(x == -math.inf, low, out)


def clone(x: Tensor) -> Tensor:
    """Return a contiguous copy that stays in the graph.

    Args:
        x: The tensor to copy.

    Example:
        >>> x = Tensor([1.0, 2.0], requires_grad=True)
        >>> x.clone().sum().backward()
        >>> x.grad
        Tensor([1., 1.])
    """
    return provenance.propagate(x._apply(COPY, copy(x._array), (x,)), clone, x)


def astype(x: Tensor, dtype: DTypeLike, *, copy: bool | None = None) -> Tensor:
    """Return x in another dtype. Only floats keep a gradient.

    Args:
        x: The tensor to cast.
        dtype: float32, float64, an integer type or bool, as a name or a NumPy dtype.
        copy: Whether to copy an x that has this dtype already. By default it is copied inside a
            transform such as `grad`, as in NumPy, and returned as it is elsewhere.

    Example:
        >>> Tensor([1.7, -1.7]).astype("int64")
        Tensor([ 1, -1])
    """
    out = cast(x, dtype)
    must_copy = out is x and (scalars.in_transform() if copy is None else copy)
    return clone(x) if must_copy else out


def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """Another name for `x.astype(dtype, copy=False)`."""
    own = x._array.layout.dtype
    new = own if dtype is own else dtypes.supported(dtype)
    if new is own:
        return x
    if new.kind != "f":
        return x._wrap(copy(x._array, new))
    out = x._apply(COPY, copy(x._array, new), (x,))
    return provenance.propagate(out, lambda logits: cast(logits, new), x)
