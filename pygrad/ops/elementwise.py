"""Elementwise arithmetic. Each row gives a name, a formula, NumPy's value and the derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .elementary import Elementary
from .rows import binary, chain, flat, steep_chain, ternary, unary

if TYPE_CHECKING:
    from ..tensor import Tensor


def only(chosen: Tensor, g: Tensor) -> Tensor:
    """Return g where chosen and 0 elsewhere, even if g is infinite there."""
    return chain(chosen, g)


def like(wide: Tensor, x: Tensor) -> Any:
    """Cast x to the dtype of `wide`, so that a derivative computed from x loses no precision."""
    return x if x._array.layout.dtype is wide._array.layout.dtype else x.astype(wide.dtype)


# fmt: off
add = binary("add", "x + y", np.add, lambda g: g, lambda g: g)
subtract = binary("subtract", "x - y", np.subtract, lambda g: g, lambda g: -g)
multiply = binary("multiply", "x * y", np.multiply, lambda y: y, lambda x: x)
divide = binary("divide", "x / y", np.divide,
                lambda g, y: chain(g, 1 / like(g, y)), lambda x, y: -(x / y) / y, result="float")
floor_divide = binary("floor_divide", "x // y", np.floor_divide, flat, flat)
remainder = binary("remainder", "x % y", np.remainder, lambda g: g, lambda x, y: -(x // y))
# The masks give 0**0 the slope 0 in x, and 0**y the slope 0 in y.
_power = binary("power", "x ** y", np.power,
                lambda g, x, y: steep_chain(
                    g, y * x ** (like(g, y) - 1 + ((x == 0) & (y == 0)))),
                lambda x, out: out * (like(out, x) + (x == 0)).log())
# A tie shares the gradient equally.
maximum = binary("maximum", "the greater of x and y", np.maximum,
                 lambda g, x, y: _share(g, x < y, x == y), lambda g, x, y: _share(g, y < x, x == y),
                 example=([1, 5], 3, [3, 5]))
minimum = binary("minimum", "the lesser of x and y", np.minimum,
                 lambda g, x, y: _share(g, x > y, x == y), lambda g, x, y: _share(g, y > x, x == y),
                 example=([1, 5], 3, [1, 3]))
add_product = ternary("add_product", "x + y z", lambda x, y, z: x + y * z,
                      lambda g: g, lambda z: z, lambda y: y)
scaled_difference = ternary("scaled_difference", "(x - y) z", lambda x, y, z: (x - y) * z,
                            lambda z: z, lambda z: -z, lambda x, y: x - y)
blend = ternary("blend", "x moved towards y by the fraction z", lambda x, y, z: x + (y - x) * z,
                lambda g, z: chain(g, 1 - like(g, z)), lambda z: z, lambda x, y: y - x)
inverse_root = binary("inverse_root", "1 / √(x + y)", lambda x, y: 1 / np.sqrt(x + y),
                      lambda out: out**3 * -0.5, lambda out: out**3 * -0.5, result="float")
choose: Callable[..., Tensor] = ternary(
    "where", "y where x, and z elsewhere", np.where,
    flat, lambda g, x: only(x, g), lambda g, x: choose(x, g._operand(0), g))
_clip = ternary("clip", "x, but at least y and at most z", np.clip,
                lambda g, x, y, z: where(x < y, 0, where(x > z, 0, g)),
                lambda g, x, y, z: only((x < y) & (y <= z), g),
                lambda g, x, y, z: only((x > z) | (y > z), g))

negative = unary("negative", "-x", np.negative, lambda g: -g, result="same")
reciprocal = unary("reciprocal", "1 / x", np.reciprocal, lambda out: -out * out)

equal = binary("equal", "x == y", np.equal, result="bool")
not_equal = binary("not_equal", "x != y", np.not_equal, result="bool")
less = binary("less", "x < y", np.less, result="bool")
less_equal = binary("less_equal", "x <= y", np.less_equal, result="bool")
greater = binary("greater", "x > y", np.greater, result="bool")
greater_equal = binary("greater_equal", "x >= y", np.greater_equal, result="bool")
attains = binary("attains", "1 where x is y or NaN, else 0", lambda x, y: (x == y) | (x != x))
bitwise_and = binary("bitwise_and", "x & y", np.bitwise_and)
bitwise_or = binary("bitwise_or", "x | y", np.bitwise_or)
bitwise_xor = binary("bitwise_xor", "x ^ y", np.bitwise_xor)
invert = unary("invert", "~x", np.invert, result="same")
# fmt: on


def _share(g: Tensor, lost: Tensor, tied: Tensor) -> Tensor:
    """Return the gradient of one input of maximum or minimum: g, half of g in a tie, or 0."""
    return where(lost, 0, where(tied, g * 0.5, g))


_SIMPLE_POWERS: dict[float, Any] = {
    -1: reciprocal,
    0.5: Elementary.sqrt,
    2: Elementary.square,
    3: lambda x: x.square() * x,
    4: lambda x: x.square().square(),
}


def power(x: Tensor, y: Any) -> Tensor:
    """Return x ** y, elementwise."""
    if type(y) in (int, float) and y in _SIMPLE_POWERS and x.dtype.kind == "f":
        result: Tensor = _SIMPLE_POWERS[y](x)
        return result
    return _power(x, y)


def where(condition: Tensor, x: Any, y: Any) -> Tensor:
    """Return x where the condition is true and y elsewhere. All three broadcast.

    Args:
        condition: Bools, or numbers, of which all but 0 count as true.
        x: The values to take where it is true.
        y: The values to take where it is false.

    Example:
        >>> pg.where([True, False, True], [1, 2, 3], 0)
        Tensor([1, 0, 3])
    """
    if condition.dtype.kind != "b":
        condition = condition != 0
    return choose(condition, *condition._operands(x, y))


def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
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
