"""Powers of a matrix, and its exponential."""

import math
import operator

from ..graph import Gradients, Needs, gradient_of
from ..kernels.dtypes import TensorLike
from ..kernels.linalg import compute
from ..kernels.precision import full_precision
from ..ops.arrange import concatenate
from ..ops.elementwise import where
from ..tensor import Tensor
from .matrices import constant, float_stack, identity, stack_of
from .systems import inv


@full_precision
def matrix_power(a: TensorLike, n: int) -> Tensor:
    """Return the product of n copies of a, by repeated squaring.

    Args:
        a: Square matrices, of shape (..., m, m).
        n: A whole number. 0 gives the identity, and a negative one a power of the inverse.

    Example:
        >>> pg.linalg.matrix_power([[1, 1], [1, 0]], 10)
        Tensor([[89, 55],
                [55, 34]])
    """
    a, n = stack_of("matrix_power", a), operator.index(n)
    if n < 0:
        return matrix_power(inv(a), -n)
    if n < 2:  # the identity stays in the graph, with a gradient of 0
        return where(a._operand(n == 1), a, identity(a.shape[-1], a.dtype))
    half = a if n < 4 else matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


def matrix_exp(a: TensorLike) -> Tensor:
    """Return the matrix exponential, Σ aᵏ / k!. The solution of x' = a x is eᵃᵗ x(0).

    Args:
        a: Square matrices, of shape (..., n, n).

    Example:
        >>> pg.linalg.matrix_exp([[0.0, 2.0], [0.0, 0.0]])
        Tensor([[1., 2.],
                [0., 1.]])
    """
    a = float_stack("matrix_exp", a)
    return a._apply(_matrix_exp_backward, compute("matrix_exp", a._array), (a,), (a,))


@gradient_of("matrix_exp")
def _matrix_exp_backward(g: Tensor, needs: Needs, a: Tensor) -> Gradients:
    return [_frechet(a.mT, g)]


def _frechet(a: Tensor, direction: Tensor) -> Tensor:
    """Return the derivative of the exponential at a, in a direction."""
    out = compute("matrix_exp", a._array, direction._array)
    return a._apply(_frechet_backward, out, (a, direction), (a, direction))


@gradient_of("matrix_exp_frechet")
def _frechet_backward(g: Tensor, needs: Needs, a: Tensor, direction: Tensor) -> Gradients:
    """The derivative is the top right block of the exponential of [[a, direction], [0, a]]."""
    d_a, n = None, a.shape[-1]
    if needs[0]:
        size = constant(direction).norm(math.inf, (-2, -1), True)
        scale = where(size > 1, size, 1)  # a large block would cost squarings, and so accuracy
        zero = a._operand(0).broadcast_to(a.shape)
        whole = _blocks(a, direction / scale, zero).mT
        d_whole = _frechet(whole, _blocks(zero, g * scale, zero))
        d_a = d_whole[..., :n, :n] + d_whole[..., n:, n:]
    return [d_a, _frechet(a.mT, g) if needs[1] else None]


def _blocks(diagonal: Tensor, above: Tensor, below: Tensor) -> Tensor:
    rows = concatenate([diagonal, above], -1), concatenate([below, diagonal], -1)
    return concatenate(rows, -2)
