"""Where NumPy arrays enter and leave a transform, such as `grad`, whether or not it is jitted.

A transform computes on tensors. A *converter* turns its arguments into those. If none was a tensor
already, and no other transform is waiting for the result, that goes back as NumPy arrays.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ..autograd import no_grad
from ..kernels.dispatch import this_thread
from ..kernels.dtypes import transforms
from ..ops.graph_breaks import is_differentiating
from ..tensor import Tensor
from . import trees

Function: TypeAlias = Callable[..., Any]
#: Returns the arguments with tensors in them, and whether one that it converts was a tensor.
Converter: TypeAlias = Callable[[Sequence[Any]], tuple[list[Any], bool]]


def transform(function: Function, on_tensors: Function, convert: Converter) -> Function:
    """Return `on_tensors` as a function of arrays too, with `function`'s name and docstring."""

    @functools.wraps(function, updated=())
    def transformed(*args: object, **kwargs: object) -> object:
        return call(on_tensors, convert, args, kwargs)

    set_converter(transformed, convert)
    return transformed


def set_converter(function: Function, convert: Converter) -> None:
    """Mark a transform. The id tells it from a decorator that has copied its attributes."""
    vars(function)["_transform_converter"] = id(function), convert


def converter_of(function: Function) -> Converter | None:
    """Return the converter of a transform, or None for any other function."""
    owner, convert = getattr(function, "__dict__", {}).get("_transform_converter", (None, None))
    return convert if owner == id(function) else None


def is_nested() -> bool:
    """Tell whether this thread is inside a transform, whose tensors a function may close over."""
    return transforms.depth > 0 or this_thread.is_mapping or is_differentiating()


def call(
    on_tensors: Function, convert: Converter, args: Sequence[object], kwargs: dict[str, object]
) -> Any:
    """Convert the arguments, call a function, and return the kind of arrays that were given."""
    converted, has_tensors = convert(args)
    if has_tensors or any(isinstance(x, Tensor) for x in args) or is_nested():
        return on_tensors(*converted, **kwargs)
    with no_grad():
        return trees.rebuild(on_tensors(*converted, **kwargs), to_numpy)


def to_numpy(x: object) -> object:
    """Return a tensor as a NumPy array, or as a NumPy scalar if it has no axes."""
    return x.numpy()[()] if isinstance(x, Tensor) else x
