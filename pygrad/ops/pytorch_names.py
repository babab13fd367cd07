"""The table of PyTorch's names for the methods of Tensor.

A second name is the same function as the first, so it costs no time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from numpy.typing import DTypeLike

from .. import devices
from ..kernels.dtypes import TensorLike
from ..kernels.elementwise import zeros
from ..kernels.layout import dense, integers
from . import (
    activations,
    arithmetic,
    arrange,
    draws,
    elementwise,
    indexing,
    inplace,
    ordering,
    products,
    scatter,
    shapes,
    views,
)
from .elementwise import UnaryMethods
from .table import Binary

if TYPE_CHECKING:
    from ..tensor import Tensor

_Op = TypeVar("_Op", bound=Callable[..., "Tensor"])
_add_product_ = inplace.in_place(elementwise.add_product)


def _named(function: Callable[..., Tensor], op: _Op, name: str, meaning: str) -> _Op:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Another name for {meaning}."
    function.__wrapped__ = op  # type: ignore[attr-defined]
    return cast(_Op, function)


def _in_place(op: _Op, plain: Binary | None = None) -> _Op:
    """Return the method that writes an op's result to x. `plain` is the op with no options."""
    update = plain and inplace.in_place(plain)

    def method(x: Tensor, *args: object, **options: object) -> Tensor:
        if update and len(args) == 1 and not options:  # which needs no temporary
            return update(x, args[0])
        if op is arithmetic.add and len(args) == len(options) == 1 and "alpha" in options:
            return _add_product_(x, args[0], options["alpha"])  # as in an update written by hand
        return inplace.update_with(op, x, *args, **options)

    return _named(method, op, f"{op.__name__}_", f"`x.copy_(x.{op.__name__}(...))`")


def _on_a_copy(write: _Op) -> _Op:
    """Return the method that makes a write to a copy of x, and returns that."""

    def method(x: Tensor, *args: object, **options: object) -> Tensor:
        return write(inplace.reconnected(x).clone(), *args, **options)

    return _named(method, write, write.__name__[:-1], f"`x.clone().{write.__name__}(...)`")


def _cast(dtype: str) -> Callable[..., Tensor]:
    def method(x: Tensor, *, memory_format: str = "") -> Tensor:
        return elementwise.cast(x, dtype)

    method.__doc__ = f'Another name for `astype("{dtype}")`.'
    return method


def to(x: Tensor, *targets: object, copy: bool = False, **keywords: Any) -> Tensor:
    """Return x in another dtype, or x itself. The only device is "cpu".

    Args:
        x: The tensor.
        *targets: A device, a dtype, both, or a tensor whose dtype to take.
        copy: Whether to return a copy even if nothing changes.
        **keywords: `device` and `dtype` by name, and `non_blocking` and `memory_format`, which
            have no effect.

    Example:
        >>> pg.ones(2).to("cpu", pg.int64)
        Tensor([1, 1])
    """
    if len(targets) == 1 and isinstance(targets[0], str) and targets[0] == "cpu":
        targets = ()
    if not (targets or copy or keywords):
        return x
    dtype = devices.dtype_asked_for(*targets, **keywords)
    out = x if dtype is None else x._cast(dtype)
    flags = [each for each in targets if isinstance(each, bool)]  # non_blocking, and then copy
    return x.clone() if (copy or flags[1:] == [True]) and out is x else out


def new_full(
    x: Tensor,
    size: int | Sequence[int],
    fill_value: TensorLike,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Another name for `pg.full`, in the dtype of x."""
    layout = dense(
        integers([size]), devices.chosen_dtype(x.dtype if dtype is None else dtype, device)
    )
    out = x._wrap(zeros(layout))
    if type(fill_value) is not int or fill_value:
        inplace.assign(out, x._wrap(out._operand(fill_value)._array))
    return out.requires_grad_(requires_grad)


def _new(name: str, value: int) -> Callable[..., Tensor]:
    def method(x: Tensor, *shape: int, size: Sequence[int] = (), **options: Any) -> Tensor:
        return new_full(x, integers(shape or [size]), value, **options)

    method.__doc__ = f"Another name for `pg.{name}`, in the dtype of x."
    return method


def new_tensor(
    x: Tensor,
    data: TensorLike,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Another name for `pg.tensor`, in the dtype of x."""
    data = x._wrap(data._array) if hasattr(data, "_array") else data
    plain = type(x._wrap(x._array))  # x may be a Parameter
    return plain(
        data, requires_grad, devices.chosen_dtype(x.dtype if dtype is None else dtype, device)
    )


def numel(x: Tensor) -> int:
    """Another name for `size`."""
    return x._array.layout.size


def dim(x: Tensor) -> int:
    """Another name for `ndim`."""
    return len(x._array.layout.shape)


def is_contiguous(x: Tensor) -> bool:
    """Another name for `x.contiguous() is x`."""
    return x._array.layout.contiguous


def is_floating_point(x: Tensor) -> bool:
    """Another name for `x.dtype.kind == "f"`."""
    return x.dtype.kind == "f"


def element_size(x: Tensor) -> int:
    """Another name for `x.dtype.itemsize`."""
    return x.dtype.itemsize


def where(x: Tensor, condition: TensorLike, other: TensorLike) -> Tensor:
    """Another name for `pg.where(condition, x, other)`."""
    return elementwise.where(x._as_tensor(condition), x, other)


def take_along_dim(x: Tensor, indices: TensorLike, dim: int | None = None) -> Tensor:
    """Another name for `take_along_axis`. With no `dim`, it flattens both tensors."""
    indices = x._as_tensor(indices)
    return indexing.take_along_axis(x, indices.ravel() if dim is None else indices, dim)


def view_as(x: Tensor, other: Tensor) -> Tensor:
    """Another name for `x.reshape(other.shape)`."""
    return views.reshape(x, other.shape)


def expand_as(x: Tensor, other: Tensor) -> Tensor:
    """Another name for `x.broadcast_to(other.shape)`."""
    return views.broadcast_to(x, other.shape)


def type_as(x: Tensor, other: Tensor) -> Tensor:
    """Another name for `x.astype(other.dtype)`."""
    return elementwise.cast(x, other.dtype)


def cpu(x: Tensor) -> Tensor:
    """Another name for x itself, which is always on the CPU."""
    return x


def zero_(x: Tensor) -> Tensor:
    """Another name for `x.copy_(0)`."""
    return inplace.assign(x, 0)


class PyTorchNames:
    """Tensor inherits these. They stand apart as some, such as `int`, would hide Python's names."""

    __slots__ = ()

    # Second names for methods that Tensor has under NumPy's.
    view, view_as, reshape_as = views.reshape, view_as, view_as
    unsqueeze, movedim, swapdims = shapes.expand_dims, shapes.moveaxis, shapes.swapaxes
    expand_as, take_along_dim = expand_as, take_along_dim
    clamp, absolute, atan2 = elementwise.clip, UnaryMethods.abs, elementwise.arctan2
    asin, acos, atan = UnaryMethods.arcsin, UnaryMethods.arccos, UnaryMethods.arctan
    asinh, acosh, atanh = UnaryMethods.arcsinh, UnaryMethods.arccosh, UnaryMethods.arctanh
    sub, mul, div = arithmetic.subtract, elementwise.multiply, arithmetic.divide
    pow, neg, true_divide = elementwise.power, elementwise.negative, arithmetic.divide
    eq, lt, le = elementwise.equal, elementwise.less, elementwise.less_equal
    ne, gt, ge = elementwise.not_equal, elementwise.greater, elementwise.greater_equal
    bitwise_not, where = elementwise.invert, where
    numel, nelement, dim, ndimension = numel, numel, dim, dim
    is_contiguous, is_floating_point, element_size = is_contiguous, is_floating_point, element_size

    # Dtypes and devices.
    float, double, bool = _cast("float32"), _cast("float64"), _cast("bool")
    long, int, short, char, byte = map(_cast, ["int64", "int32", "int16", "int8", "uint8"])
    to, type, type_as, cpu, pin_memory = to, elementwise.cast, type_as, cpu, cpu
    device, is_cuda = devices.CPU, False
    new_full, new_tensor = new_full, new_tensor
    new_zeros, new_ones, new_empty = _new("zeros", 0), _new("ones", 1), _new("empty", 0)

    # Ops that only PyTorch has as methods.
    permute, t, expand = shapes.reorder_axes, shapes.matrix_transpose, shapes.expand
    unflatten, narrow, select = shapes.unflatten, shapes.narrow, shapes.select
    contiguous, chunk, unbind = shapes.contiguous, arrange.chunk, arrange.unbind
    repeat_interleave, unfold = arrange.repeat_interleave, arrange.unfold
    diag_embed, topk, equal = arrange.diag_embed, ordering.topk, arithmetic.equal
    mm, mv, bmm = products.mm, products.mv, products.bmm
    addmm = addmv = baddbmm = products.addmm
    addcmul, addcdiv, lerp = arithmetic.addcmul, arithmetic.addcdiv, arithmetic.lerp
    clamp_min, clamp_max, rsqrt = arithmetic.clamp_min, arithmetic.clamp_max, arithmetic.rsqrt
    gather, index_select = scatter.gather, scatter.index_select
    masked_fill, masked_select = scatter.masked_fill, scatter.masked_select
    bernoulli, multinomial = draws.bernoulli, draws.multinomial

    # Ops in place.
    fill_, zero_ = inplace.assign, zero_
    add_ = _in_place(arithmetic.add, elementwise.add)
    sub_ = _in_place(arithmetic.subtract, elementwise.subtract)
    mul_ = _in_place(elementwise.multiply, elementwise.multiply)
    div_ = _in_place(arithmetic.divide, elementwise.divide)
    pow_, neg_, lerp_ = _in_place(pow), _in_place(neg), _in_place(lerp)
    addcmul_, addcdiv_, addmm_ = _in_place(addcmul), _in_place(addcdiv), _in_place(addmm)
    clamp_ = clip_ = _in_place(clamp)
    clamp_min_, clamp_max_ = _in_place(clamp_min), _in_place(clamp_max)
    abs_, sign_ = _in_place(UnaryMethods.abs), _in_place(UnaryMethods.sign)
    exp_, log_ = _in_place(UnaryMethods.exp), _in_place(UnaryMethods.log)
    sqrt_, square_ = _in_place(UnaryMethods.sqrt), _in_place(UnaryMethods.square)
    floor_, reciprocal_ = _in_place(UnaryMethods.floor), _in_place(elementwise.reciprocal)
    ceil_, round_ = _in_place(UnaryMethods.ceil), _in_place(elementwise.round)
    relu_, tanh_ = _in_place(activations.relu), _in_place(activations.tanh)
    sigmoid_, rsqrt_ = _in_place(activations.sigmoid), _in_place(rsqrt)
    tril_, triu_ = _in_place(arrange.tril), _in_place(arrange.triu)
    masked_fill_ = _in_place(masked_fill)
    normal_, uniform_, bernoulli_ = draws.normal_, draws.uniform_, draws.bernoulli_
    exponential_, random_ = draws.exponential_, draws.random_
    scatter_add_, scatter_add = scatter.scatter_add_, _on_a_copy(scatter.scatter_add_)
    index_add_, index_add = scatter.index_add_, _on_a_copy(scatter.index_add_)
    index_copy_, index_copy = scatter.index_copy_, _on_a_copy(scatter.index_copy_)
    index_fill_, index_fill = scatter.index_fill_, _on_a_copy(scatter.index_fill_)
    scatter_, scatter = scatter.scatter_, _on_a_copy(scatter.scatter_)
