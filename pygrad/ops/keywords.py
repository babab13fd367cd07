"""What ops need in order to take PyTorch's keywords beside NumPy's."""

from collections.abc import Callable
from typing import TypeVar, cast

_Value = TypeVar("_Value")
_Function = TypeVar("_Function", bound=Callable[..., object])


def either(
    ours: object, theirs: _Value, default: object = None, names: str = "axis, dim"
) -> _Value:
    """Return an argument that came under PyTorch's name, unless it came under NumPy's too."""
    if ours is not default and ours != default:
        raise TypeError(f"{names.replace(', ', ' and ')} are two names for one argument; give one")
    return theirs


def typed_as(signature: _Function) -> Callable[[object], _Function]:
    """Tell type checkers the signature of a function that a factory made, which they cannot see."""
    return lambda function: cast(_Function, function)
