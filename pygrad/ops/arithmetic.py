"""Arithmetic by name, with PyTorch's options, and elementwise functions written with others."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ..kernels.dtypes import TensorLike
from . import elementwise
from .elementwise import add_product, inverse_root, where
from .table import Binary

if TYPE_CHECKING:
    from ..tensor import Tensor


def add(x: Tensor, other: object, *, alpha: TensorLike = 1) -> Tensor:
    """Return x + alpha · other, elementwise.

    Args:
        x: The input, of any shape.
        other: A tensor or a number that broadcasts with x.
        alpha: A number.

    Example:
        >>> pg.add([1, 2], [3, 4], alpha=10)
        Tensor([31, 42])
    """
    if type(alpha) is int and alpha == 1:
        return elementwise.add(x, other)
    return add_product(x, x._operand(other), x._operand(alpha))


def subtract(x: Tensor, other: object, *, alpha: TensorLike = 1) -> Tensor:
    """Return x - alpha · other, elementwise.

    Args:
        x: The input, of any shape.
        other: A tensor or a number that broadcasts with x.
        alpha: A number.

    Example:
        >>> pg.subtract([1, 2], 3)
        Tensor([-2, -1])
    """
    return x - (other if type(alpha) is int and alpha == 1 else x._operand(other) * alpha)


def divide(x: Tensor, other: object, *, rounding_mode: str | None = None) -> Tensor:
    """Return x / other, elementwise.

    Args:
        x: The input, of any shape.
        other: A tensor or a number that broadcasts with x.
        rounding_mode: None, "floor" to round down, or "trunc" to round towards 0.

    Example:
        >>> pg.divide([7, -7], 2), pg.divide([7, -7], 2, rounding_mode="trunc")
        (Tensor([ 3.5, -3.5]), Tensor([ 3, -3]))
    """
    if rounding_mode is None:
        return elementwise.divide(x, other)
    if rounding_mode not in ("floor", "trunc"):
        raise ValueError(f'rounding_mode is None, "floor" or "trunc", not {rounding_mode!r}')
    y = x._operand(other)
    floor = x // y
    if rounding_mode == "floor":
        return floor
    if floor.dtype.kind == "f":
        return where(floor < 0, -(-x / y).floor(), (x / y).floor())
    return floor + ((floor < 0) & (x % y != 0))


def addcmul(x: Tensor, tensor1: TensorLike, tensor2: TensorLike, *, value: float = 1) -> Tensor:
    """Return x + value · tensor1 · tensor2, elementwise.

    Args:
        x: The input, of any shape.
        tensor1: A tensor that broadcasts with x.
        tensor2: Another.
        value: A number.

    Example:
        >>> pg.addcmul([1.0], [2.0], [3.0], value=10)
        Tensor([61.])
    """
    return add_product(x, x._operand(tensor1) * value, x._operand(tensor2))


def addcdiv(x: Tensor, tensor1: TensorLike, tensor2: TensorLike, *, value: float = 1) -> Tensor:
    """Return x + value · tensor1 / tensor2, elementwise.

    Args:
        x: The input, of any shape.
        tensor1: A tensor that broadcasts with x.
        tensor2: Another.
        value: A number.

    Example:
        >>> pg.addcdiv([1.0], [3.0], [2.0], value=10)
        Tensor([16.])
    """
    return add_product(x, x._operand(tensor1) / tensor2, x._operand(value))


def lerp(x: Tensor, end: TensorLike, weight: TensorLike) -> Tensor:
    """Return x + weight · (end - x), elementwise: a point on the line from x to `end`.

    Args:
        x: The start, of any shape.
        end: A tensor that broadcasts with x.
        weight: A number, or a tensor that broadcasts with both.

    Example:
        >>> pg.lerp([0.0, 10.0], [4.0, 20.0], 0.25)
        Tensor([ 1. , 12.5])
    """
    return elementwise.lerp(x, x._operand(end), x._operand(weight))


def rsqrt(x: Tensor) -> Tensor:
    """Return 1 / √x, elementwise.

    Args:
        x: The input, of any shape.

    Example:
        >>> pg.rsqrt([4.0, 0.25])
        Tensor([0.5, 2. ])
    """
    return inverse_root(x, 0)


def clamp_min(x: Tensor, min: TensorLike) -> Tensor:
    """Another name for `clip` with a lower bound alone."""
    return elementwise.clip(x, min)


def clamp_max(x: Tensor, max: TensorLike) -> Tensor:
    """Another name for `clip` with an upper bound alone."""
    return elementwise.clip(x, None, max)


def _logical(name: str, bitwise: Binary) -> Callable[[Tensor, object], Tensor]:
    def function(x: Tensor, other: object) -> Tensor:
        return bitwise(x._cast(bool), x._comparison_operand(other)._cast(bool))

    function.__name__ = function.__qualname__ = f"logical_{name}"
    function.__doc__ = f"Another name for `{bitwise.__name__}`, after a cast to bools."
    return function


logical_and = _logical("and", elementwise.bitwise_and)
logical_or = _logical("or", elementwise.bitwise_or)
logical_xor = _logical("xor", elementwise.bitwise_xor)


def logical_not(x: Tensor) -> Tensor:
    """Another name for x == 0."""
    return x == 0


def isclose(
    x: Tensor, other: TensorLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Return whether |x - other| ≤ atol + rtol · |other|, elementwise.

    Args:
        x: The input, of any shape.
        other: A tensor or a number that broadcasts with x.
        rtol: The relative tolerance.
        atol: The absolute tolerance.
        equal_nan: Whether NaN is close to NaN.

    Example:
        >>> pg.isclose([1.0, 2.0], 1.000001)
        Tensor([ True, False])
    """
    a, b = (y._wrap(y._array) for y in (x, x._operand(other)))
    if a.dtype.kind != "f":  # a difference of integers may wrap around
        a = a._cast("float64")
    close = (a == b) | ((abs(a - b) <= atol + rtol * abs(b._cast((a - b).dtype))) & b.isfinite())
    return close | ((a != a) & (b != b)) if equal_nan else close


def allclose(
    x: Tensor, other: TensorLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Another name for `isclose(...).all()`, as a Python bool."""
    return bool(isclose(x, other, rtol, atol, equal_nan).all())


def equal(x: Tensor, other: object) -> bool:
    """Tell whether two tensors have the same shape and values. `eq` compares elementwise.

    Args:
        x: A tensor.
        other: Another.

    Example:
        >>> pg.equal([1, 2], [1, 2]), pg.equal([1, 1], 1)
        (True, False)
    """
    y = x._comparison_operand(other)
    return x.shape == y.shape and bool((x == y).all())
