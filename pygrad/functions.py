"""Tensor's ops as functions, which also take arrays, lists and numbers where a tensor is due."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar, cast

from .kernels.dtypes import TensorLike
from .ops import arrange, elementwise
from .ops.einsum import einsum as _einsum
from .tensor import Tensor, as_tensor

_Options = ParamSpec("_Options")
_Result = TypeVar("_Result")


def _convert_first(
    op: Callable[Concatenate[Tensor, _Options], _Result],
) -> Callable[Concatenate[object, _Options], _Result]:
    """Convert the first argument to a tensor."""

    @functools.wraps(op)
    def function(x: object, *args: _Options.args, **kwargs: _Options.kwargs) -> _Result:
        return op(x if type(x) is Tensor else as_tensor(x), *args, **kwargs)

    return cast("Callable[Concatenate[object, _Options], _Result]", function)


def _convert_both(op: Callable[[Tensor, object], Tensor]) -> Callable[[object, object], Tensor]:
    """Convert both arguments, so that a plain number takes the dtype of the other."""

    @functools.wraps(op)
    def function(*args: object, **kwargs: object) -> Tensor:
        if kwargs or len(args) != 2:
            args = inspect.signature(op).bind(*args, **kwargs).args
        x, y = args
        return op(x, y) if isinstance(x, Tensor) else op(*Tensor._operands(x, y))

    return function


def _convert_each(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Convert each item of the first argument."""

    @functools.wraps(op)
    def function(tensors: Iterable[TensorLike], axis: int = 0) -> Tensor:
        if not (items := list(tensors)):
            raise ValueError(f"{op.__name__} needs at least one tensor")
        return op(Tensor._operands(*items), axis)

    return function


exp = _convert_first(Tensor.exp)
expm1 = _convert_first(Tensor.expm1)
log = _convert_first(Tensor.log)
log1p = _convert_first(Tensor.log1p)
sqrt = _convert_first(Tensor.sqrt)
square = _convert_first(Tensor.square)
abs = _convert_first(Tensor.abs)
sign = _convert_first(Tensor.sign)
sin = _convert_first(Tensor.sin)
cos = _convert_first(Tensor.cos)
tan = _convert_first(Tensor.tan)
sinh = _convert_first(Tensor.sinh)
cosh = _convert_first(Tensor.cosh)
arctan = _convert_first(Tensor.arctan)
erf = _convert_first(Tensor.erf)
floor = _convert_first(Tensor.floor)
isnan = _convert_first(Tensor.isnan)
isfinite = _convert_first(Tensor.isfinite)
clip = _convert_first(Tensor.clip)
tanh = _convert_first(Tensor.tanh)
sigmoid = _convert_first(Tensor.sigmoid)
relu = _convert_first(Tensor.relu)
softmax = _convert_first(Tensor.softmax)
log_softmax = _convert_first(Tensor.log_softmax)
sum = _convert_first(Tensor.sum)
mean = _convert_first(Tensor.mean)
prod = _convert_first(Tensor.prod)
max = _convert_first(Tensor.max)
min = _convert_first(Tensor.min)
var = _convert_first(Tensor.var)
std = _convert_first(Tensor.std)
norm = _convert_first(Tensor.norm)
logsumexp = _convert_first(Tensor.logsumexp)
cumsum = _convert_first(Tensor.cumsum)
argmax = _convert_first(Tensor.argmax)
argmin = _convert_first(Tensor.argmin)
any = _convert_first(Tensor.any)
all = _convert_first(Tensor.all)
reshape = _convert_first(Tensor.reshape)
flatten = _convert_first(Tensor.flatten)
transpose = _convert_first(Tensor.transpose)
swapaxes = _convert_first(Tensor.swapaxes)
squeeze = _convert_first(Tensor.squeeze)
expand_dims = _convert_first(Tensor.expand_dims)
broadcast_to = _convert_first(Tensor.broadcast_to)
split = _convert_first(Tensor.split)
pad = _convert_first(Tensor.pad)
flip = _convert_first(Tensor.flip)
roll = _convert_first(Tensor.roll)
tril = _convert_first(Tensor.tril)
triu = _convert_first(Tensor.triu)
sort = _convert_first(Tensor.sort)
argsort = _convert_first(Tensor.argsort)
take_along_axis = _convert_first(Tensor.take_along_axis)
diag = _convert_first(Tensor.diag)
trace = _convert_first(Tensor.trace)
maximum = _convert_both(Tensor.maximum)
minimum = _convert_both(Tensor.minimum)
matmul = _convert_both(Tensor.matmul)
outer = _convert_both(Tensor.outer)
concatenate = _convert_each(arrange.concatenate)
stack = _convert_each(arrange.stack)


@functools.wraps(elementwise.where)
def where(condition: object, x: TensorLike, y: TensorLike) -> Tensor:
    """Written out, as `_convert_first` would take the keyword `x` for the first argument."""
    return elementwise.where(condition if type(condition) is Tensor else as_tensor(condition), x, y)


def einsum(subscripts: str, *operands: TensorLike) -> Tensor:
    """Return the sum of products that NumPy's notation names, as "ij,jk->ik" does a @ b.

    Three operands or more are multiplied in pairs, the smallest product first.

    Args:
        subscripts: A letter for each axis of each operand, and after "->", the result's axes.
            Letters that the result lacks are summed over, and "..." stands for batch axes.
        *operands: Tensors, arrays or lists, one for each group of letters.

    Example:
        >>> pg.einsum("ij,j->i", [[1.0, 2.0], [3.0, 4.0]], [1.0, 10.0])
        Tensor([21., 43.])
    """
    if not operands:
        raise ValueError("einsum needs at least one operand")
    return _einsum(subscripts, Tensor._operands(*operands))


if not TYPE_CHECKING:  # a type checker finds the names for itself, and cannot read a computed list
    __all__ = [name for name, value in globals().items() if hasattr(value, "__wrapped__")]
    __all__.append("einsum")
