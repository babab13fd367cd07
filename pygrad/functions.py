"""Tensor's ops as functions, which also take arrays, lists and numbers where a tensor is due."""

import builtins
import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, cast, overload

from .kernels.dtypes import TensorLike
from .kernels.layout import broadcast_shapes
from .ops import arrange, elementwise, products
from .ops.einsum import einsum as _einsum
from .tensor import Tensor, as_tensor

_Options = ParamSpec("_Options")
_Result = TypeVar("_Result")
_Op = TypeVar("_Op", bound=Callable[..., object])


def _convert_first(
    op: Callable[Concatenate[Tensor, _Options], _Result],
) -> Callable[Concatenate[object, _Options], _Result]:
    """Convert the first argument to a tensor."""

    @functools.wraps(op)
    def function(x: object, *args: _Options.args, **kwargs: _Options.kwargs) -> _Result:
        return op(x if type(x) is Tensor else as_tensor(x), *args, **kwargs)

    return cast("Callable[Concatenate[object, _Options], _Result]", function)


def _convert_overloaded(op: _Op) -> _Op:
    """Do `_convert_first`, for an op whose several signatures already say that it takes data."""
    return cast(_Op, _convert_first(op))


def _convert_both(
    op: Callable[Concatenate[Tensor, Any, _Options], _Result],
) -> Callable[Concatenate[object, object, _Options], _Result]:
    """Convert both arguments, so that a plain number takes the dtype of the other."""

    @functools.wraps(op)
    def function(*args: Any, **kwargs: Any) -> _Result:
        if len(args) < 2:
            bound = inspect.signature(op).bind(*args, **kwargs)
            args, kwargs = bound.args, bound.kwargs
        if not isinstance(args[0], Tensor):
            args = (*Tensor._operands(*args[:2]), *args[2:])
        return op(*args, **kwargs)

    return function


def _convert_each(
    op: Callable[Concatenate[Sequence[Tensor], _Options], Tensor],
) -> Callable[Concatenate[Iterable[TensorLike], _Options], Tensor]:
    """Convert each item of the first argument."""

    @functools.wraps(op)
    def function(
        tensors: Iterable[TensorLike], *args: _Options.args, **kwargs: _Options.kwargs
    ) -> Tensor:
        if not (items := list(tensors)):
            raise ValueError(f"{op.__name__} needs at least one tensor")
        converted: Any = items
        for item in items:
            if type(item) is not Tensor:
                converted = Tensor._operands(*items)
                break
        return op(converted, *args, **kwargs)

    return cast("Callable[Concatenate[Iterable[TensorLike], _Options], Tensor]", function)


exp = _convert_first(Tensor.exp)
expm1 = _convert_first(Tensor.expm1)
log = _convert_first(Tensor.log)
log1p = _convert_first(Tensor.log1p)
sqrt = _convert_first(Tensor.sqrt)
rsqrt = _convert_first(Tensor.rsqrt)
square = _convert_first(Tensor.square)
reciprocal = _convert_first(Tensor.reciprocal)
negative = neg = _convert_first(Tensor.negative)
abs = absolute = _convert_first(Tensor.abs)
sign = _convert_first(Tensor.sign)
sin = _convert_first(Tensor.sin)
cos = _convert_first(Tensor.cos)
tan = _convert_first(Tensor.tan)
sinh = _convert_first(Tensor.sinh)
cosh = _convert_first(Tensor.cosh)
arctan = atan = _convert_first(Tensor.arctan)
exp2 = _convert_first(Tensor.exp2)
log2 = _convert_first(Tensor.log2)
log10 = _convert_first(Tensor.log10)
arcsin = asin = _convert_first(Tensor.arcsin)
arccos = acos = _convert_first(Tensor.arccos)
arcsinh = asinh = _convert_first(Tensor.arcsinh)
arccosh = acosh = _convert_first(Tensor.arccosh)
arctanh = atanh = _convert_first(Tensor.arctanh)
ceil = _convert_first(Tensor.ceil)
trunc = fix = _convert_first(Tensor.trunc)
rint = _convert_first(Tensor.rint)
round = _convert_first(Tensor.round)
isinf = _convert_first(Tensor.isinf)
nan_to_num = _convert_first(Tensor.nan_to_num)
lgamma = _convert_first(Tensor.lgamma)
digamma = _convert_first(Tensor.digamma)
erfc = _convert_first(Tensor.erfc)
erfinv = _convert_first(Tensor.erfinv)
logit = _convert_first(Tensor.logit)
erf = _convert_first(Tensor.erf)
floor = _convert_first(Tensor.floor)
isnan = _convert_first(Tensor.isnan)
isfinite = _convert_first(Tensor.isfinite)
invert = bitwise_not = _convert_first(Tensor.invert)
logical_not = _convert_first(Tensor.logical_not)
clip = clamp = _convert_first(Tensor.clip)
clamp_min = _convert_first(Tensor.clamp_min)
clamp_max = _convert_first(Tensor.clamp_max)
addcmul = _convert_first(Tensor.addcmul)
addcdiv = _convert_first(Tensor.addcdiv)
lerp = _convert_first(Tensor.lerp)
tanh = _convert_first(Tensor.tanh)
sigmoid = _convert_first(Tensor.sigmoid)
relu = _convert_first(Tensor.relu)
softmax = _convert_first(Tensor.softmax)
log_softmax = _convert_first(Tensor.log_softmax)
sum = _convert_first(Tensor.sum)
mean = _convert_first(Tensor.mean)
prod = _convert_first(Tensor.prod)
amax = _convert_first(Tensor.amax)
amin = _convert_first(Tensor.amin)
var = _convert_first(Tensor.var)
std = _convert_first(Tensor.std)
norm = _convert_first(Tensor.norm)
logsumexp = _convert_first(Tensor.logsumexp)
quantile = _convert_first(Tensor.quantile)
cumsum = _convert_first(Tensor.cumsum)
cumprod = _convert_first(Tensor.cumprod)
argmax = _convert_first(Tensor.argmax)
argmin = _convert_first(Tensor.argmin)
any = _convert_first(Tensor.any)
all = _convert_first(Tensor.all)
clone = copy = _convert_first(Tensor.clone)
detach = _convert_first(Tensor.detach)
reshape = _convert_first(Tensor.reshape)
flatten = _convert_first(Tensor.flatten)
ravel = _convert_first(Tensor.ravel)
unflatten = _convert_first(Tensor.unflatten)
transpose = _convert_first(Tensor.transpose)
permute = _convert_first(Tensor.permute)
t = _convert_first(Tensor.t)
swapaxes = swapdims = _convert_first(Tensor.swapaxes)
moveaxis = movedim = _convert_first(Tensor.moveaxis)
squeeze = _convert_first(Tensor.squeeze)
expand_dims = unsqueeze = _convert_first(Tensor.expand_dims)
broadcast_to = _convert_first(Tensor.broadcast_to)
narrow = _convert_first(Tensor.narrow)
select = _convert_first(Tensor.select)
chunk = _convert_first(Tensor.chunk)
unbind = _convert_first(Tensor.unbind)
pad = _convert_first(Tensor.pad)
flip = _convert_first(Tensor.flip)
roll = _convert_first(Tensor.roll)
tile = _convert_first(Tensor.tile)
repeat = _convert_first(Tensor.repeat)
repeat_interleave = _convert_first(Tensor.repeat_interleave)
tril = _convert_first(Tensor.tril)
triu = _convert_first(Tensor.triu)
diag = _convert_first(Tensor.diag)
diagonal = _convert_first(Tensor.diagonal)
diag_embed = _convert_first(Tensor.diag_embed)
trace = _convert_first(Tensor.trace)
argsort = _convert_first(Tensor.argsort)
topk = _convert_first(Tensor.topk)
searchsorted = _convert_first(Tensor.searchsorted)
argwhere = _convert_first(Tensor.argwhere)
unique = _convert_first(Tensor.unique)
bincount = _convert_first(Tensor.bincount)
take_along_axis = _convert_first(Tensor.take_along_axis)
take_along_dim = _convert_first(Tensor.take_along_dim)
take = _convert_first(Tensor.take)
gather = _convert_first(Tensor.gather)
scatter = _convert_first(Tensor.scatter)
scatter_add = _convert_first(Tensor.scatter_add)
index_select = _convert_first(Tensor.index_select)
index_add = _convert_first(Tensor.index_add)
index_copy = _convert_first(Tensor.index_copy)
index_fill = _convert_first(Tensor.index_fill)
masked_fill = _convert_first(Tensor.masked_fill)
masked_select = _convert_first(Tensor.masked_select)
addmm = addmv = baddbmm = _convert_first(Tensor.addmm)
bernoulli = _convert_first(Tensor.bernoulli)
multinomial = _convert_first(Tensor.multinomial)
numel = _convert_first(Tensor.numel)
is_floating_point = _convert_first(Tensor.is_floating_point)
max = _convert_overloaded(Tensor.max)
min = _convert_overloaded(Tensor.min)
median = _convert_overloaded(Tensor.median)
sort = _convert_overloaded(Tensor.sort)
split = _convert_overloaded(Tensor.split)
nonzero = _convert_overloaded(Tensor.nonzero)
add = _convert_both(Tensor.add)
subtract = sub = _convert_both(Tensor.subtract)
multiply = mul = _convert_both(Tensor.multiply)
divide = div = true_divide = _convert_both(Tensor.divide)
power = pow = _convert_both(Tensor.power)
floor_divide = _convert_both(Tensor.floor_divide)
remainder = _convert_both(Tensor.remainder)
arctan2 = atan2 = _convert_both(Tensor.arctan2)
hypot = _convert_both(Tensor.hypot)
logaddexp = _convert_both(Tensor.logaddexp)
xlogy = _convert_both(Tensor.xlogy)
maximum = _convert_both(Tensor.maximum)
minimum = _convert_both(Tensor.minimum)
eq = _convert_both(Tensor.eq)
not_equal = ne = _convert_both(Tensor.not_equal)
less = lt = _convert_both(Tensor.less)
less_equal = le = _convert_both(Tensor.less_equal)
greater = gt = _convert_both(Tensor.greater)
greater_equal = ge = _convert_both(Tensor.greater_equal)
bitwise_and = _convert_both(Tensor.bitwise_and)
bitwise_or = _convert_both(Tensor.bitwise_or)
bitwise_xor = _convert_both(Tensor.bitwise_xor)
logical_and = _convert_both(Tensor.logical_and)
logical_or = _convert_both(Tensor.logical_or)
logical_xor = _convert_both(Tensor.logical_xor)
isclose = _convert_both(Tensor.isclose)
allclose = _convert_both(Tensor.allclose)
equal = _convert_both(Tensor.equal)
matmul = _convert_both(Tensor.matmul)
mm = _convert_both(Tensor.mm)
mv = _convert_both(Tensor.mv)
bmm = _convert_both(Tensor.bmm)
dot = _convert_both(Tensor.dot)
outer = _convert_both(Tensor.outer)
cdist = _convert_both(products.cdist)
concatenate = cat = concat = _convert_each(arrange.concatenate)
stack = _convert_each(arrange.stack)


@overload
def where(condition: object) -> tuple[Tensor, ...]: ...
@overload
def where(condition: object, x: TensorLike, y: TensorLike) -> Tensor: ...
def where(
    condition: object, x: TensorLike | None = None, y: TensorLike | None = None
) -> Tensor | tuple[Tensor, ...]:
    """Return x where the condition is true and y elsewhere. All three broadcast.

    With the condition alone, it returns `nonzero(condition, as_tuple=True)`.

    Args:
        condition: Bools, or numbers, of which all but 0 count as true.
        x: The values to take where it is true.
        y: The values to take where it is false.

    Example:
        >>> pg.where([True, False, True], [1, 2, 3], 0)
        Tensor([1, 0, 3])
    """
    mask = condition if type(condition) is Tensor else as_tensor(condition)
    if x is None and y is None:
        return mask.nonzero(as_tuple=True)
    if x is None or y is None:
        raise TypeError("where needs both x and y, or neither")
    return elementwise.where(mask, x, y)


def _unpacked(arguments: Sequence[Any]) -> Sequence[Any]:
    """Return the tensors of a call that, as PyTorch allows, may have given them in one list."""
    is_list = len(arguments) == 1 and isinstance(arguments[0], list | tuple)
    return arguments[0] if is_list and builtins.all(map(is_tensor, arguments[0])) else arguments


def broadcast_tensors(*tensors: TensorLike) -> tuple[Tensor, ...]:
    """Return a view of each tensor in the shape that they all broadcast to.

    Args:
        *tensors: Tensors, arrays or lists.

    Example:
        >>> [x.shape for x in pg.broadcast_tensors([1, 2, 3], [[1], [2]])]
        [(2, 3), (2, 3)]
    """
    items = list(map(as_tensor, tensors))
    shape = broadcast_shapes((), *(x.shape for x in items))
    return tuple(x.broadcast_to(shape) for x in items)


def meshgrid(*vectors: TensorLike, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Return, for each vector, a view of its coordinate at every point of the grid that they span.

    Args:
        *vectors: The coordinates along each axis, one by one or as a list of tensors.
        indexing: "ij" gives the grid its axes in the order of the vectors, and "xy" exchanges the
            first two. It must be given, as PyTorch's default is "ij" and NumPy's is "xy".

    Example:
        >>> pg.meshgrid([1, 2], [10, 20, 30], indexing="ij")[0]
        Tensor([[1, 1, 1],
                [2, 2, 2]])
    """
    items = _unpacked(vectors)
    if indexing not in ("ij", "xy") and (indexing is not None or len(items) > 1):
        raise ValueError(
            'meshgrid needs indexing="ij", as in PyTorch, or indexing="xy", as in NumPy'
        )
    count = len(items)
    lines = [reshape(x, -1, *[1] * (count - 1 - i)) for i, x in enumerate(items)]
    grids = broadcast_tensors(*lines)
    return tuple(x.swapaxes(0, 1) for x in grids) if indexing == "xy" and count > 1 else grids


def is_tensor(value: object) -> bool:
    """Another name for `isinstance(value, Tensor)`."""
    return isinstance(value, Tensor)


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
    if not (items := _unpacked(operands)):
        raise ValueError("einsum needs at least one operand")
    return _einsum(subscripts, Tensor._operands(*items))


if not TYPE_CHECKING:  # a type checker finds the names for itself, and cannot read a computed list
    __all__ = [name for name, value in globals().items() if hasattr(value, "__wrapped__")]
    __all__ += ["broadcast_tensors", "einsum", "is_tensor", "meshgrid", "where"]
