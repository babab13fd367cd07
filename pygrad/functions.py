"""The ops as functions, which also take arrays, lists and numbers where a tensor is due."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from .ops import activations, arrange, indexing, linalg, reductions, views
from .ops import einsum as summation
from .ops import elementwise as each
from .tensor import Tensor, as_tensor

_Options = ParamSpec("_Options")
_Result = TypeVar("_Result")


def _of_one(
    op: Callable[Concatenate[Tensor, _Options], _Result],
) -> Callable[Concatenate[object, _Options], _Result]:
    @functools.wraps(op)
    def function(x: object, *args: _Options.args, **kwargs: _Options.kwargs) -> _Result:
        return op(x if type(x) is Tensor else as_tensor(x), *args, **kwargs)

    return cast("Callable[Concatenate[object, _Options], _Result]", function)


def _of_two(op: Callable[[Tensor, Any], Tensor]) -> Callable[[Any, Any], Tensor]:
    @functools.wraps(op)
    def function(*args: Any, **kwargs: Any) -> Tensor:
        x, y = (
            args
            if len(args) == 2 and not kwargs
            else inspect.signature(op).bind(*args, **kwargs).args
        )
        return op(x, y) if isinstance(x, Tensor) else op(*Tensor._operands(x, y))

    return function


def _of_many(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(op)
    def function(tensors: Iterable[Any], axis: int = 0) -> Tensor:
        if not (items := list(tensors)):
            raise ValueError(f"{op.__name__} needs at least one tensor")
        return op(Tensor._operands(*items), axis)

    return function


ELEMENTARY: dict[str, Callable[[object], Tensor]] = {
    name: _of_one(row) for name, row in each.UNARY_METHODS.items()
}
exp = ELEMENTARY["exp"]
expm1 = ELEMENTARY["expm1"]
log = ELEMENTARY["log"]
log1p = ELEMENTARY["log1p"]
sqrt = ELEMENTARY["sqrt"]
square = ELEMENTARY["square"]
abs = ELEMENTARY["abs"]
sign = ELEMENTARY["sign"]
sin = ELEMENTARY["sin"]
cos = ELEMENTARY["cos"]
tan = ELEMENTARY["tan"]
sinh = ELEMENTARY["sinh"]
cosh = ELEMENTARY["cosh"]
arctan = ELEMENTARY["arctan"]
erf = ELEMENTARY["erf"]
floor = ELEMENTARY["floor"]
isnan = ELEMENTARY["isnan"]
isfinite = ELEMENTARY["isfinite"]
clip = _of_one(each.clip)
tanh = _of_one(activations.tanh)
sigmoid = _of_one(activations.sigmoid)
relu = _of_one(activations.relu)
softmax = _of_one(activations.softmax)
log_softmax = _of_one(activations.log_softmax)
sum = _of_one(reductions.sum)
mean = _of_one(reductions.mean)
prod = _of_one(reductions.prod)
max = _of_one(reductions.max)
min = _of_one(reductions.min)
var = _of_one(reductions.var)
std = _of_one(reductions.std)
norm = _of_one(reductions.norm)
logsumexp = _of_one(reductions.logsumexp)
cumsum = _of_one(reductions.cumsum)
argmax = _of_one(reductions.argmax)
argmin = _of_one(reductions.argmin)
any = _of_one(reductions.any)
all = _of_one(reductions.all)
reshape = _of_one(views.reshape)
flatten = _of_one(views.flatten)
transpose = _of_one(views.transpose)
swapaxes = _of_one(views.swapaxes)
squeeze = _of_one(views.squeeze)
expand_dims = _of_one(views.expand_dims)
broadcast_to = _of_one(views.broadcast_to)
split = _of_one(arrange.split)
pad = _of_one(arrange.pad)
flip = _of_one(arrange.flip)
roll = _of_one(arrange.roll)
tril = _of_one(arrange.tril)
triu = _of_one(arrange.triu)
sort = _of_one(arrange.sort)
argsort = _of_one(arrange.argsort)
take_along_axis = _of_one(indexing.take_along_axis)
diag = _of_one(arrange.diag)
trace = _of_one(arrange.trace)
maximum = _of_two(each.maximum)
minimum = _of_two(each.minimum)
matmul = _of_two(linalg.matmul)
outer = _of_two(linalg.outer)
concatenate = _of_many(arrange.concatenate)
stack = _of_many(arrange.stack)


@functools.wraps(each.where)
def where(condition: object, x: Any, y: Any) -> Tensor:
    """`_of_one` would take this `x` for its own."""
    return each.where(condition if type(condition) is Tensor else as_tensor(condition), x, y)


def einsum(subscripts: str, *operands: Any) -> Tensor:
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
    return summation.einsum(subscripts, Tensor._operands(*operands))
