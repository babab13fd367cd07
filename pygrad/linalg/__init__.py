"""Linear algebra on matrices, or on stacks of them in the last two axes.

The functions take NumPy's keywords and PyTorch's, and differentiate to any order.
"""

from collections.abc import Callable
from types import EllipsisType

import numpy as np
from numpy.linalg import LinAlgError

from ..kernels.dtypes import TensorLike
from ..tensor import Tensor
from .decompositions import eigh, eigvalsh, lstsq, pinv, qr, svd, svdvals
from .matrices import system
from .norms import matrix_norm, norm, vector_norm
from .powers import matrix_exp, matrix_power
from .systems import cholesky, det, inv, slogdet, solve, solve_as, solve_triangular
from .systems import cholesky_solve as cholesky_solve
from .systems import logdet as logdet

__all__ = [
    "LinAlgError", "cholesky", "det", "eigh", "eigvalsh", "inv", "lstsq", "matrix_exp",
    "matrix_norm", "matrix_power", "norm", "pinv", "qr", "slogdet", "solve", "solve_triangular",
    "svd", "svdvals", "vector_norm",
]  # fmt: skip

inverse = inv  # for `pg.inverse`


def _numpy_solve(a: Tensor, b: TensorLike) -> Tensor:
    a, b = system("solve", a, b)
    return solve_as(a, b, b.ndim == 1)


def _numpy_qr(a: Tensor, mode: str = "reduced") -> object:
    return qr(a).R if mode == "r" else qr(a, mode)


def _numpy_pinv(
    a: Tensor,
    rcond: TensorLike | None = None,
    hermitian: bool = False,
    *,
    rtol: TensorLike | EllipsisType | None = ...,
) -> Tensor:
    if isinstance(rtol, EllipsisType):
        return pinv(a, 1e-15 if rcond is None else rcond, hermitian)
    return pinv(a, rcond, hermitian, rtol=rtol)


#: What `np.linalg.name(tensor)` calls.
NUMPY_FUNCTIONS: dict[object, Callable[..., object]] = {
    **{vars(np.linalg)[name]: globals()[name] for name in __all__[1:] if name in vars(np.linalg)},
    np.linalg.solve: _numpy_solve,
    np.linalg.qr: _numpy_qr,
    np.linalg.pinv: _numpy_pinv,
    np.linalg.matmul: Tensor.matmul,
    np.linalg.matrix_transpose: lambda x: x.mT,
}
