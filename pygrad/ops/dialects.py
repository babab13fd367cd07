"""The calls that NumPy and PyTorch both have, with different meanings.

A call that only one of them accepts means what it means there. The keyword usually tells which:
`axis` and `keepdims` are NumPy's, `dim` and `keepdim` are PyTorch's. A call that could be either
raises an error that shows both spellings.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import DTypeLike

from ..kernels.dtypes import TensorLike
from ..kernels.layout import Axes, integers, normalize_axis
from . import arrange, elementwise, ordering, reductions
from .keywords import either, typed_as
from .ordering import ValuesAndIndices
from .reductions import Reduce, axes_of_dim, hashable
from .table import Binary

if TYPE_CHECKING:
    from ..tensor import Tensor


def _ambiguous(call: str, in_numpy: str, in_pytorch: str) -> TypeError:
    return TypeError(
        f"{call} means one thing in NumPy and another in PyTorch; write {in_numpy}, or {in_pytorch}"
    )


def _values_or_pair(name: str, axis: object) -> TypeError:
    return _ambiguous(
        f"{name}({axis})",
        f"{name}(axis={axis}) for the values",
        f"{name}(dim={axis}) for (values, indices)",
    )


@overload
def _signature(x: TensorLike, *, axis: Axes = None, keepdims: bool = False) -> Tensor: ...
@overload
def _signature(x: TensorLike, axis: Tensor | tuple[int, ...] | None) -> Tensor: ...
@overload
def _signature(x: TensorLike, axis: int | None, *, keepdims: bool) -> Tensor: ...
@overload
def _signature(x: TensorLike, *, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@overload
def _signature(x: TensorLike, axis: int, keepdim: bool) -> ValuesAndIndices: ...
def _signature(*args: object, **keywords: object) -> object:
    raise NotImplementedError


def _values_or_both(
    name: str,
    values: Reduce,
    values_and_indices: Callable[[Tensor, int, bool], ValuesAndIndices],
    of_two: Binary | None = None,
) -> Callable[..., object]:
    """Return a reduction that gives the indices too if it is called in PyTorch's way."""

    def function(
        x: Tensor,
        *args: Any,
        axis: Any = None,
        keepdims: bool | None = None,
        dim: int | None = None,
        keepdim: bool | None = None,
    ) -> object:
        if args:
            if of_two and len(args) == 1 and hasattr(args[0], "_array"):
                return of_two(x, args[0])
            if len(args) > 2 or (len(args) == 2 and type(args[1]) is not bool):
                raise TypeError(f"{name} takes an axis and keepdim, not {args}")
            axis, keepdim = either(axis, args[0]), args[1] if len(args) == 2 else keepdim
            if keepdims is None and keepdim is None and hasattr(axis, "__index__"):
                raise _values_or_pair(name, axis)
        if dim is not None or (keepdim is not None and axis is not None):
            axis = operator.index(axis if dim is None else either(axis, dim))
            return values_and_indices(x, axis, bool(keepdim or keepdims))
        if axis is not None and type(axis) is not int:
            axis = hashable(axis)
        return values(x, axis, keepdims or keepdim or False)

    function.__name__ = function.__qualname__ = name
    return function


_EXTREME = """Return the {word} value over the axes, or that and its index. NaN wins.

    `x.{name}(axis=1)` gives the values, as in NumPy, and ties share the gradient. `x.{name}(dim=1)`
    gives (values, indices), as in PyTorch, and the first of a tie has the gradient. `x.{name}(1)`
    could be either, and is an error. `x.{name}(y)` of a tensor y is `{name}imum`.

    Args:
        x: The input, of any shape.
        *args: Another tensor; or the axis, along with `keepdims` or `keepdim`.
        axis: An axis or a tuple of axes. None means all.
        keepdims: Whether each reduced axis stays, with length 1.
        dim: One axis, along which to find the indices too.
        keepdim: PyTorch's name for `keepdims`.

    Example:
        >>> pg.{name}([[4, 0, 9], [2, 7, 3]], axis=1)
        Tensor({values})
        >>> pg.{name}([[4, 0, 9], [2, 7, 3]], dim=1).indices
        Tensor({indices})
"""


def _extreme(
    name: str, reduce: Reduce, place: Callable[..., Tensor], of_two: Binary, **words: str
) -> Callable[..., object]:
    def values_and_indices(x: Tensor, axis: int, keepdims: bool) -> ValuesAndIndices:
        if x._node is not None:
            return ordering.picked(x, place(x, axis, True), axis, keepdims)
        return ValuesAndIndices(reduce(x, axis, keepdims), place(x, axis, keepdims))

    function = _values_or_both(name, reduce, values_and_indices, of_two)
    function.__doc__ = _EXTREME.format(name=name, **words)
    return function


def _median(x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    if axis is None and not keepdims:
        return ordering.lower_median(x.ravel(), 0, False).values
    return ordering.median(x, axis, keepdims=keepdims)


_typed = typed_as(_signature)
# fmt: off
max = _typed(_extreme("max", reductions.greatest, reductions.argmax, elementwise.maximum,
                      word="greatest", values="[9, 7]", indices="[2, 1]"))
min = _typed(_extreme("min", reductions.least, reductions.argmin, elementwise.minimum,
                      word="least", values="[0, 2]", indices="[1, 0]"))
# fmt: on
median = _typed(_values_or_both("median", _median, ordering.lower_median))
median.__doc__ = """Return the middle value, or NaN if there is one.

    Of two middle values, `x.median(axis=0)` gives their mean, as NumPy does. `x.median()` gives the
    lower, as PyTorch does, and so does `x.median(dim=0)`, as (values, indices).

    Args:
        x: The input, of any shape.
        *args: The axis, along with `keepdims` or `keepdim`.
        axis: An axis or a tuple of axes.
        keepdims: Whether each reduced axis stays, with length 1.
        dim: One axis, along which to find the indices too.
        keepdim: PyTorch's name for `keepdims`.

    Example:
        >>> pg.median([4.0, 1.0, 2.0, 9.0], axis=0), pg.median([4.0, 1.0, 2.0, 9.0])
        (Tensor(3.), Tensor(2.))
"""


@overload
def sort(x: TensorLike, *, axis: int | None) -> Tensor: ...
@overload
def sort(
    x: TensorLike, *, dim: int = -1, descending: bool = False, stable: bool = True
) -> ValuesAndIndices: ...
@overload
def sort(x: TensorLike, position: int, descending: bool) -> ValuesAndIndices: ...
def sort(
    x: Any,
    position: int | EllipsisType | None = ...,
    descending: bool | None = None,
    *,
    axis: int | EllipsisType | None = ...,
    dim: int | None = None,
    stable: bool = True,
) -> Tensor | ValuesAndIndices:
    """Return a sorted copy, or that and its indices. Ties keep their order, and NaN is greatest.

    `x.sort(axis=-1)` gives the values, as in NumPy. With `dim` or `descending`, it gives
    (values, indices), as in PyTorch. `x.sort()` could be either, and is an error.

    Args:
        x: The input, of any shape.
        position: The axis, along with `descending`.
        descending: Whether the greatest comes first.
        axis: The axis to sort. None sorts the flattened tensor.
        dim: The axis to sort, and to find the indices along. The default is the last.
        stable: Has no effect, as the sort is always stable.

    Example:
        >>> pg.sort([30, 10, 20], axis=0)
        Tensor([10, 20, 30])
        >>> pg.sort([30, 10, 20], descending=True).indices
        Tensor([0, 2, 1])
    """
    if dim is None and descending is None:
        if axis is ... and position is not None:
            raise _values_or_pair("sort", -1 if position is ... else position)
        return ordering.sort(x, None if axis is ... else axis)
    given: list[Any] = [each for each in (position, axis, dim) if each not in (..., None)]
    if len(given) > 1:
        raise TypeError(f"sort takes one axis, not {given}")
    along = normalize_axis(given[0] if given else -1, x.ndim)
    return ordering.picked(x, ordering.argsort(x, along, bool(descending)), along)


@overload
def split(
    x: TensorLike, indices_or_sections: int | Sequence[int], *, axis: int
) -> list[Tensor]: ...
@overload
def split(
    x: TensorLike, indices_or_sections: int | Sequence[int], *, dim: int
) -> tuple[Tensor, ...]: ...
def split(
    x: Any,
    indices_or_sections: int | Sequence[int],
    position: int = 0,
    *,
    axis: int | None = None,
    dim: int | None = None,
) -> Sequence[Tensor]:
    """Return views of the parts of an axis.

    `x.split(2, axis=0)` gives two equal parts, as in NumPy, and `x.split(2, dim=0)` parts of length
    two, as in PyTorch. `x.split(2)` could be either, and is an error.

    Args:
        x: The input, of any shape.
        indices_or_sections: With `axis`, the number of parts, or a list of the indices to cut
            before. With `dim`, the length of a part, or a list of the lengths.
        position: An axis without either keyword, which is an error.
        axis: The axis to cut, in NumPy's way.
        dim: The axis to cut, in PyTorch's way. The last part may be shorter.

    Example:
        >>> pg.split([1, 2, 3, 4], [1], axis=0)
        [Tensor([1]), Tensor([2, 3, 4])]
        >>> pg.split([1, 2, 3, 4], 3, dim=0)
        (Tensor([1, 2, 3]), Tensor([4]))
    """
    if dim is not None:
        return arrange.split_by_lengths(x, indices_or_sections, either(axis, dim))
    if axis is not None:
        return arrange.split(x, indices_or_sections, axis)
    n = indices_or_sections
    raise _ambiguous(
        f"split({n})",
        f"split({n}, axis={position}) " + ("to cut there" if np.ndim(n) else f"for {n} parts"),
        f"split({n}, dim={position}) for parts of length {n}",
    )


def _spread_signature(
    x: Tensor,
    axis: Axes = None,
    unbiased: bool = ...,
    keepdim: bool = ...,
    *,
    ddof: float = ...,
    keepdims: bool = False,
    dim: Axes | Sequence[int] = ...,
    correction: float | None = ...,
) -> Tensor:
    raise NotImplementedError


_SPREAD = """Return {formula} over the axes.

    NumPy's `ddof` is 0 unless given. With any of PyTorch's arguments (`dim`, `keepdim`, `unbiased`,
    `correction`) it is 1, as there.

    Args:
        x: The input, of any shape.
        axis: An axis or a tuple of axes. None means all.
        unbiased: True for a `ddof` of 1, and False for 0.
        keepdim: PyTorch's name for `keepdims`.
        ddof: Subtracted from the count n. 1 gives the unbiased variance of a sample.
        keepdims: Whether each reduced axis stays, with length 1.
        dim: PyTorch's name for `axis`.
        correction: PyTorch's name for `ddof`.

    Example:
        >>> pg.{name}([1.0, 5.0]), pg.{name}([1.0, 3.0, 5.0], dim=0)
        (Tensor({result}), Tensor({result}))
"""


def _spread(name: str, formula: str, result: str) -> Callable[..., Tensor]:
    def function(
        x: Tensor,
        axis: Axes = None,
        unbiased: Any = ...,
        keepdim: Any = ...,
        *,
        ddof: float | None = None,
        keepdims: bool = False,
        dim: Any = ...,
        correction: Any = ...,
    ) -> Tensor:
        if type(axis) is bool:
            raise _ambiguous(
                f"{name}({axis})", f"{name}(axis={int(axis)})", f"{name}(unbiased={axis})"
            )
        if unbiased is not ...:
            if type(unbiased) is not bool:
                raise TypeError(f"unbiased is True or False, not {unbiased!r}")
            ddof = either(ddof, int(unbiased), None, "ddof, unbiased")
        if correction is not ... and correction is not None:
            ddof = either(ddof, correction, None, "ddof, correction")
        if dim is not ... and dim is not None:
            axis = axes_of_dim(axis, dim)
        if ddof is None:
            ddof = 0 if dim is ... and keepdim is ... and correction is ... else 1
        keepdims = keepdims if keepdim is ... else keepdim
        return reductions.var_or_std(x, hashable(axis), ddof, keepdims, name == "std")

    function.__name__ = function.__qualname__ = name
    function.__doc__ = _SPREAD.format(name=name, formula=formula, result=result)
    return function


var = typed_as(_spread_signature)(_spread("var", "Σ (x - mean)² / (n - ddof)", "4."))
std = typed_as(_spread_signature)(_spread("std", "√var, whose gradient at 0 is 0,", "2."))


def norm(
    x: Tensor,
    p: float | str | None = None,
    axis: Axes | Sequence[int] = None,
    keepdims: bool = False,
    *,
    ord: float | str | None = None,
    dim: Axes | Sequence[int] = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Return (Σ |x|ᵖ)^(1/p) over the axes. Its gradient at 0 is 0.

    Args:
        x: The input, of any shape.
        p: Any number. None and "fro" mean 2, inf gives the greatest |x|, -inf the least, and 0
            counts the elements that are not 0.
        axis: An axis or a tuple of axes. None means all.
        keepdims: Whether each reduced axis stays, with length 1.
        ord: NumPy's name for `p`. Over several axes, a number there means a matrix norm, and so is
            an error.
        dim: PyTorch's name for `axis`.
        keepdim: PyTorch's name for `keepdims`.
        dtype: The dtype to cast x to first, or None.

    Example:
        >>> pg.norm([3.0, -4.0])
        Tensor(5.)
        >>> pg.norm([3.0, -4.0], 1)
        Tensor(7.)
    """
    axes = hashable(axis) if dim is None else axes_of_dim(axis, dim)
    x = x if dtype is None else x._cast(dtype)
    if ord is not None or isinstance(p, str):
        order = p if ord is None else either(p, ord, None, "p, ord")
        return reductions.norm(x, order, axes, keepdims or keepdim)
    return reductions.vector_norm(x, 2 if p is None else float(p), axes, keepdims or keepdim)


def repeat(x: Tensor, *repeats: Any, axis: int | EllipsisType | None = ...) -> Tensor:
    """Return `tile`, as in PyTorch, or with `axis`, `repeat_interleave`, as in NumPy.

    For a vector, `x.repeat(2)` could be either, and is an error.

    Args:
        x: The input, of any shape.
        *repeats: The number of whole copies along each axis. With `axis`, how often to repeat each
            element.
        axis: The axis along which to repeat elements. None flattens x first.

    Example:
        >>> Tensor([1, 2]).repeat(1, 2)
        Tensor([[1, 2, 1, 2]])
        >>> Tensor([1, 2]).repeat(2, axis=0)
        Tensor([1, 1, 2, 2])
    """
    if axis is not ...:
        if len(repeats) != 1:
            raise TypeError(f"with axis=, repeat takes one count or one list, not {repeats}")
        return arrange.repeat_interleave(x, repeats[0], axis)
    counts = integers(repeats)
    is_alone = len(repeats) == 1
    if is_alone and len(counts) == 1 < x.ndim:  # too few counts for PyTorch
        return arrange.repeat_interleave(x, counts[0])
    if len(counts) < x.ndim:
        raise ValueError(f"repeat needs a count for each axis of {x.shape}, not {counts}")
    # NumPy takes one count, or a list with a count for each element.
    if is_alone and x.size > 1 and len(counts) in (1, x.size) and counts not in ((0,), (1,)):
        (n,) = repeats
        if type(n) is not tuple:
            raise _ambiguous(
                f"repeat({n})",
                f"repeat({n}, axis=None) to repeat each element",
                f"tile({n}) to repeat the whole",
            )
    return arrange.tile(x, counts)
