"""Reading, writing and adding at the places that an index tensor or a mask names.

`gather` and `scatter` have an index for each element, and the `index_` ops one for each whole
slice. A name that ends in _ changes its tensor in place.
"""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from ..graph import Gradients, Needs, gradient_of
from ..kernels import indexing as kernels
from ..kernels.dispatch import check_writable
from ..kernels.dtypes import TensorLike
from ..kernels.indexing import ARRAY, WHOLE, Template
from ..kernels.layout import Layout, Shape, broadcast_shapes, normalize_axis
from .elementwise import select
from .indexing import put_at, take, template_along
from .inplace import must_record, reconnected, record_write

if TYPE_CHECKING:
    from ..tensor import Tensor


def _add_at(x: Tensor, template: Template, index: Tensor, values: Tensor) -> None:
    """Do x[key] += values for a parsed key, where repeated indices add up."""
    check_writable(x._array)
    if values._array.layout.dtype is not x._array.layout.dtype:
        if values.dtype.kind == "f" and x.dtype.kind != "f":
            raise TypeError(f"cannot add {values.dtype} values into a tensor of {x.dtype}")
        values = values._cast(x.dtype)
    before = reconnected(x) if must_record(x, values) else None
    kernels.add_into(x._array, values._array, template, [index._array])
    if before is not None:
        record_write(x, x._apply(_add_at_backward, x._array, (before, values), [index], [template]))


@gradient_of("add_at")
def _add_at_backward(g: Tensor, needs: Needs, index: Tensor, template: Template) -> Gradients:
    return [g, take(g, template, [index]) if needs[1] else None]


def _corner(x: Tensor, shape: Shape, template: Template = ()) -> Tensor:
    """Return the leading part of x that has this shape. The template's indexed axis stays whole."""
    lengths = _corner_lengths(x._array.layout.shape, shape, template)
    return x if lengths is None else x[tuple(map(slice, lengths))]


@lru_cache(maxsize=256)
def _corner_lengths(whole: Shape, shape: Shape, template: Template) -> Shape | None:
    axis = template.index(ARRAY) if template else None
    lengths = tuple(n if i == axis else m for i, (n, m) in enumerate(zip(whole, shape)))
    if len(whole) != len(shape) or any(m > n for n, m in zip(whole, lengths)):
        raise ValueError(f"an index of shape {shape} does not fit in a tensor of shape {whole}")
    return None if lengths == whole else lengths


def _elements(x: Tensor, dim: int, index: TensorLike) -> tuple[Tensor, Template, Tensor]:
    """Return the part of x that an index for each element reaches, its key, and the index."""
    index = x._as_tensor(index)
    template = template_along(x._array.layout, index._array.layout, dim)
    return _corner(x, index._array.layout.shape, template), template, index


def _slices(x: Tensor, dim: int, index: TensorLike) -> tuple[Template, Tensor, Shape]:
    """Return the key for whole slices along an axis, the index as a vector, and x[key]'s shape."""
    index = x._as_tensor(index)
    template, shape = _template_of_slices(x._array.layout, dim, index._array.layout)
    return template, index if index._array.layout.shape else index[None], shape


@lru_cache(maxsize=256, typed=True)
def _template_of_slices(x: Layout, dim: int, index: Layout) -> tuple[Template, Shape]:
    if len(index.shape) > 1 or index.dtype.kind not in "iu":
        raise ValueError(f"the index is a vector of integers, not {index.dtype} of {index.shape}")
    axis = normalize_axis(dim, len(x.shape))
    return (*[WHOLE] * axis, ARRAY), (*x.shape[:axis], index.size, *x.shape[axis + 1 :])


def gather(x: Tensor, dim: int, index: TensorLike) -> Tensor:
    """Return out[i, j] = x[i, index[i, j]] for axis 1, and likewise for any axis.

    Args:
        x: The input, with at least one axis.
        dim: The axis that the index refers to.
        index: Integers, in the shape of the result. Its other axes are no longer than those of x.

    Example:
        >>> pg.gather([[10, 20], [30, 40]], 1, [[1], [0]])
        Tensor([[20],
                [30]])
    """
    part, template, index = _elements(x, dim, index)
    return take(part, template, [index])


def scatter_(
    x: Tensor,
    dim: int,
    index: TensorLike,
    src: TensorLike | None = None,
    *,
    value: float | None = None,
) -> Tensor:
    """Set x[i, index[i, j]] = src[i, j] for axis 1, and likewise for any axis. Return x.

    Args:
        x: The tensor to write to.
        dim: The axis that the index refers to.
        index: Integers, with as many axes as x. Where one repeats, the last value stays.
        src: A number, or values in a shape at least as large as that of the index.
        value: A number, in place of `src`.

    Example:
        >>> pg.zeros(2, 3).scatter_(1, [[2], [0]], 1)
        Tensor([[0., 0., 1.],
                [1., 0., 0.]])
    """
    if (src is None) == (value is None):
        raise TypeError("scatter needs either src or value")
    part, template, index = _elements(x, dim, index)
    values = x._operand(value if src is None else src)
    put_at(part, template, [index], _corner(values, index.shape) if values.ndim else values)
    return x


def scatter_add_(x: Tensor, dim: int, index: TensorLike, src: TensorLike) -> Tensor:
    """Add src[i, j] to x[i, index[i, j]] for axis 1, and likewise for any axis. Return x.

    Args:
        x: The tensor to add to.
        dim: The axis that the index refers to.
        index: Integers, with as many axes as x. Where one repeats, the values add up.
        src: Values, in a shape at least as large as that of the index.

    Example:
        >>> pg.zeros(3).scatter_add_(0, [2, 0, 2], [1.0, 10.0, 100.0])
        Tensor([ 10.,   0., 101.])
    """
    part, template, index = _elements(x, dim, index)
    _add_at(part, template, index, _corner(x._operand(src), index.shape))
    return x


def index_select(x: Tensor, dim: int, index: TensorLike) -> Tensor:
    """Return out[:, j] = x[:, index[j]] for axis 1, and likewise for any axis.

    Args:
        x: The input, with at least one axis.
        dim: The axis that the index refers to.
        index: Integers, of shape (n,).

    Example:
        >>> pg.index_select([[1, 2, 3]], 1, [2, 0])
        Tensor([[3, 1]])
    """
    template, index, _ = _slices(x, dim, index)
    return take(x, template, [index])


def take_from(x: Tensor, indices: TensorLike, axis: int | None = None) -> Tensor:
    """Return x[indices] along an axis, or of the flattened tensor.

    Args:
        x: The input, of any shape.
        indices: Integers, whose axes take the place of that axis.
        axis: The axis that they refer to. None flattens x first.

    Example:
        >>> pg.take([[10, 20], [30, 40]], [3, 0])
        Tensor([40, 10])
    """
    x, axis = (x.ravel(), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
    index = x._as_tensor(indices)
    if index.dtype.kind not in "iu":
        raise TypeError(f"the indices must be integers, not {index.dtype}")
    return take(x, (*[WHOLE] * axis, ARRAY), [index])


def _source(x: Tensor, source: TensorLike, shape: Shape) -> Tensor:
    values = x._operand(source)
    if values._array.layout.shape != shape:
        raise ValueError(f"the source must have shape {shape} for this index, not {values.shape}")
    return values


def index_add_(
    x: Tensor, dim: int, index: TensorLike, source: TensorLike, *, alpha: float = 1
) -> Tensor:
    """Add alpha · source[j] to x[index[j]] for axis 0, and likewise for any axis. Return x.

    Args:
        x: The tensor to add to.
        dim: The axis that the index refers to.
        index: Integers, of shape (n,). Where one repeats, the values add up.
        source: Values in the shape of x, but with length n along that axis.
        alpha: A factor for the values.

    Example:
        >>> pg.zeros(2, 2).index_add_(0, [1, 1], [[1.0, 2.0], [10.0, 20.0]])
        Tensor([[ 0.,  0.],
                [11., 22.]])
    """
    template, index, shape = _slices(x, dim, index)
    values = _source(x, source, shape)
    _add_at(x, template, index, values if type(alpha) is int and alpha == 1 else values * alpha)
    return x


def index_copy_(x: Tensor, dim: int, index: TensorLike, source: TensorLike) -> Tensor:
    """Set x[index[j]] = source[j] for axis 0, and likewise for any axis. Return x.

    Args:
        x: The tensor to write to.
        dim: The axis that the index refers to.
        index: Integers, of shape (n,).
        source: Values in the shape of x, but with length n along that axis.

    Example:
        >>> pg.zeros(3).index_copy_(0, [2, 0], [1.0, 2.0])
        Tensor([2., 0., 1.])
    """
    template, index, shape = _slices(x, dim, index)
    put_at(x, template, [index], _source(x, source, shape))
    return x


def index_fill_(x: Tensor, dim: int, index: TensorLike, value: TensorLike) -> Tensor:
    """Set x[index[j]] = value for axis 0, and likewise for any axis. Return x.

    Args:
        x: The tensor to write to.
        dim: The axis that the index refers to.
        index: Integers, of shape (n,).
        value: One number.

    Example:
        >>> pg.zeros(3).index_fill_(0, [2, 0], 7)
        Tensor([7., 0., 7.])
    """
    template, index, _ = _slices(x, dim, index)
    put_at(x, template, [index], value)
    return x


def _mask(x: Tensor, mask: TensorLike) -> Tensor:
    mask = x._as_tensor(mask)
    if mask._array.layout.dtype.kind != "b":
        raise TypeError(f"a mask holds bools, not {mask.dtype}; compare it, as in mask == 0")
    return mask


def masked_fill(x: Tensor, mask: TensorLike, value: TensorLike) -> Tensor:
    """Return `value` where the mask is true, and x elsewhere, in the dtype of x.

    Args:
        x: The input, of any shape.
        mask: Bools that broadcast with x.
        value: One number.

    Example:
        >>> pg.masked_fill([1.0, 2.0], [True, False], -np.inf)
        Tensor([-inf,   2.])
    """
    filler = x._operand(value)
    if filler._array.layout.dtype is not x._array.layout.dtype:
        if type(value) is float and not abs(value) < 2**63:
            raise ValueError(f"a tensor of {x.dtype} cannot hold {value}; call .float() first")
        filler = filler._cast(x.dtype)
    return select(_mask(x, mask), filler, x)


def masked_select(x: Tensor, mask: TensorLike) -> Tensor:
    """Return the elements of x where the mask is true, as a vector.

    Args:
        x: The input, of any shape.
        mask: Bools that broadcast with x.

    Example:
        >>> pg.masked_select([[1, 2], [3, 4]], [True, False])
        Tensor([1, 3])
    """
    mask = _mask(x, mask)
    shape = broadcast_shapes(x.shape, mask.shape, (1,))
    return x.broadcast_to(shape)[mask.broadcast_to(shape)]
