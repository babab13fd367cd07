"""The diagonals of a matrix."""

from __future__ import annotations

import operator
from functools import lru_cache
from typing import TYPE_CHECKING

from ..graph import Needs, gradient_of
from ..kernels.elementwise import band
from ..kernels.layout import Layout, Shape, StridedView, dense, strided
from ..kernels.reductions import reduce
from .rows import chain
from .windows import WINDOW, assemble, view, whole_of

if TYPE_CHECKING:
    from ..tensor import Tensor


@lru_cache(maxsize=256)
def _diagonal(x: Layout, k: int) -> StridedView:
    (rows, cols), (down, across) = x.shape, x.strides
    start = k * across if k > 0 else -k * down
    length = max(0, min(rows + min(k, 0), cols - max(k, 0)))
    return strided((length,), (down + across,), x.dtype), start if length else 0


def diag(x: Tensor, k: int = 0) -> Tensor:
    """Return a matrix's diagonal x[i, i + k], or the matrix with a vector on that diagonal.

    Args:
        x: A matrix or a vector. The diagonal of a matrix is a view of it.
        k: Which diagonal. 0 is the main one, 1 is above it, and -1 is below.

    Example:
        >>> pg.diag([[1, 2], [3, 4]])
        Tensor([1, 4])
        >>> pg.diag([1, 4])
        Tensor([[1, 0],
                [0, 4]])
    """
    k = operator.index(k)
    if x.ndim == 2:
        whole = whole_of(x)
        return view(x, WINDOW, *_diagonal(x._array.layout, k), _diagonal(whole, k), whole)
    if x.ndim != 1:
        raise ValueError(f"diag needs a vector or a matrix, not shape {x.shape}")
    whole = dense((x.size + abs(k),) * 2, x.dtype)
    return assemble(whole, [_diagonal(whole, k)], [x])


def trace(x: Tensor, offset: int = 0) -> Tensor:
    """Return Σᵢ x[i, i + offset] for a matrix.

    Args:
        x: A matrix, which need not be square.
        offset: Which diagonal. 0 is the main one, 1 is above it, and -1 is below.

    Example:
        >>> pg.trace([[1, 2], [3, 4]])
        Tensor(5)
    """
    layout = x._array.layout
    if len(layout.shape) != 2:
        raise ValueError(f"trace needs a matrix, not shape {x.shape}")
    out = reduce(
        "sum", x._array.view(*_diagonal(layout, offset := operator.index(offset))), None, False
    )
    return x._apply(_trace, out, (x,), (), (layout.shape, offset))


@gradient_of("trace")
def _trace(g: Tensor, needs: Needs, shape: Shape, k: int) -> list[Tensor]:
    return [chain(g._wrap(band(*shape, k, k, g.dtype)), g)]
