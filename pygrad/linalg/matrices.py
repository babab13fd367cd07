"""What the functions of `linalg` share: checking their arguments, and a few small matrix ops."""

from collections.abc import Callable

from numpy.linalg import LinAlgError

from ..kernels import dtypes
from ..kernels.dtypes import TensorLike
from ..kernels.elementwise import band
from ..kernels.layout import broadcast_shapes
from ..kernels.precision import full_precision
from ..ops.elementwise import where
from ..tensor import Tensor, as_tensor


def stack_of(name: str, a: TensorLike, square: bool = True) -> Tensor:
    """Return a tensor, or raise unless it is a matrix or a stack of them."""
    a = as_tensor(a)
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        kind = "a square matrix" if square else "a matrix"
        raise LinAlgError(f"{name} needs {kind} or a stack of them, not shape {a.shape}")
    return a


def float_stack(name: str, a: TensorLike, square: bool = True) -> Tensor:
    """Return `stack_of` as floats. Integers become float64, as in NumPy."""
    a = stack_of(name, a, square)
    return a if a.dtype.kind == "f" else a._cast(dtypes.FLOAT64)


def system(name: str, a: TensorLike, b: TensorLike, square: bool = True) -> tuple[Tensor, Tensor]:
    """Return the two sides of a x = b, as floats of one dtype."""
    a, b = Tensor._operands(a, b)
    a = float_stack(name, a._cast(dtypes.promote(a.dtype, b.dtype)), square)
    return a, b._cast(a.dtype)


def check_rows(a: Tensor, b: Tensor) -> None:
    """Raise unless the matrices b fit a x = b."""
    if b.ndim < 2 or b.shape[-2] != a.shape[-2]:
        raise ValueError(
            f"matrices of shape {a.shape} need a right-hand side of {a.shape[-2]} rows, not one "
            f"of shape {b.shape}"
        )


def by_columns(solver: Callable[[Tensor], Tensor], a: Tensor, b: Tensor, vectors: bool) -> Tensor:
    """Return solver(b), for a solver of a x = b that takes matrices."""
    if vectors:
        return by_columns(solver, a, b[..., None], False)[..., 0]
    check_rows(a, b)
    if a.ndim > 2 or b.ndim == 2 or not b.size:
        return solver(b)
    # One a serves the whole batch, so this is one system with many columns.
    return solver(b.mT.reshape(-1, a.shape[0]).T).T.reshape(b.mT.shape).mT


def same_batch(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Broadcast all but the last two axes."""
    if a.shape[:-2] == b.shape[:-2]:
        return a, b
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return a.broadcast_to(batch + a.shape[-2:]), b.broadcast_to(batch + b.shape[-2:])


def constant(x: Tensor) -> Tensor:
    """Return x outside the graph, for a use that has no derivative to lose."""
    return Tensor._wrap(x._array)


def identity(n: int, dtype: dtypes.DType = dtypes.BOOL) -> Tensor:
    """Return a read-only identity matrix."""
    return Tensor._wrap(band(n, n, 0, 0, dtype))


def mirror_lower(x: Tensor) -> Tensor:
    """Return the symmetric matrices that have the lower triangles of x."""
    n = x.shape[-1]
    return where(Tensor._wrap(band(n, n, -n, 0, dtypes.BOOL)), x, x.mT)


@full_precision
def outer(x: Tensor, y: Tensor) -> Tensor:
    """Return x yᵀ. For single columns that is elementwise, and so can be fused."""
    return x * y.mT if x.shape[-1] == 1 else x @ y.mT
