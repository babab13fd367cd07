"""Matrix products. Like every op, each comes in two parts.

The function computes a result with a kernel, and calls `_apply` to record it, with the tensors that
its gradient will need. The rule, marked `gradient_of`, gets those back, along with the gradient g
of the result, and returns the gradient of each input.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from ..graph import Gradients, Needs, gradient_of, mode
from ..kernels import matmul as kernels
from ..kernels.dispatch import ABSENT, run
from ..kernels.layout import Layout
from ..kernels.matmul import MATMUL_PLANS
from ..kernels.precision import bfloat16_was_chosen, precision
from .activations import FUSED_GRADIENTS
from .elementwise import multiply
from .table import KERNELS

if TYPE_CHECKING:
    from ..tensor import Tensor

_PLANS = MATMUL_PLANS[False][False]  # with neither factor transposed


def matmul(a: Tensor, b: Any) -> Tensor:
    """Return a @ b: (..., n, k) by (..., k, m) gives (..., n, m), and leading axes broadcast.

    A 1-d operand is a row on the left or a column on the right, and its axis is dropped.

    Args:
        a: The left factor, of shape (..., n, k) or (k,).
        b: The right factor, of shape (..., k, m) or (k,).

    Raises:
        ValueError: If the shapes do not fit.

    Example:
        >>> pg.matmul([[1.0, 2.0], [3.0, 4.0]], [1.0, 10.0])
        Tensor([21., 43.])
    """
    if b.__class__ is not a.__class__:
        b = a._operand(b)
    x, y = a._array, b._array
    in_bfloat16 = precision.in_bfloat16 if bfloat16_was_chosen else False
    plan = None if in_bfloat16 else _PLANS[x.layout][y.layout]  # a shortcut to `kernels.matmul`
    out = kernels.matmul(x, y, in_bfloat16=in_bfloat16) if plan is None else run(plan, x, y)
    if a._node is None and b._node is None:
        return a._wrap(out)
    # Each factor is needed only for the gradient of the other.
    saved_a = a if b._node is not None else None
    saved_b = b if a._node is not None else None
    options = x.layout, y.layout, in_bfloat16
    return a._apply(_matmul_backward, out, (a, b), (saved_a, saved_b), options)


@gradient_of("matmul")
def _matmul_backward(
    g: Tensor,
    needs: Needs,
    a: Tensor,
    b: Tensor,
    a_layout: Layout,
    b_layout: Layout,
    in_bfloat16: bool,
) -> Gradients:
    """For c = a b, the gradients are g bᵀ and aᵀ g."""
    a_shape, b_shape = a_layout.shape, b_layout.shape
    if len(b_shape) == 1:  # treat the vector b as a column
        g = g[..., None]
        if needs[0]:
            b = b[:, None]
    if len(a_shape) == 1:  # treat the vector a as a row
        g = g[..., None, :]
        if needs[1]:
            a = a[None]
    d_a = d_b = None
    if needs[0]:
        d_a = _transposed_matmul(g, b, False, True, in_bfloat16)  # g bᵀ
    if needs[1]:
        if len(b_shape) <= 2:  # one b serves the whole batch, so sum its gradient over that
            a, g = _as_matrix(a), _as_matrix(g)
        d_b = _transposed_matmul(a, g, True, False, in_bfloat16)  # aᵀ g
        if len(b_shape) == 1:
            d_b = d_b[:, 0]
    return [d_a, d_b]


def _transposed_matmul(
    a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, in_bfloat16: bool
) -> Tensor:
    """Return a @ b with either one transposed first, which is quicker than making the view a.T."""
    x, y = a._array, b._array
    plan = None if in_bfloat16 else MATMUL_PLANS[transpose_a][transpose_b][x.layout][y.layout]
    if plan is None:
        out = kernels.matmul(x, y, transpose_a, transpose_b, in_bfloat16=in_bfloat16)
    else:
        out = run(plan, x, y)
    if not mode.grad_enabled:
        return a._wrap(out)
    saved_a = a if b._node is not None else None
    saved_b = b if a._node is not None else None
    options = transpose_a, transpose_b, in_bfloat16
    return a._apply(_transposed_matmul_backward, out, (a, b), (saved_a, saved_b), options)


@gradient_of("transposed_matmul")
def _transposed_matmul_backward(
    g: Tensor,
    needs: Needs,
    a: Tensor,
    b: Tensor,
    transpose_a: bool,
    transpose_b: bool,
    in_bfloat16: bool,
) -> Gradients:
    """For second derivatives. The gradient of a transposed factor is transposed back."""
    d_a = d_b = None
    if needs[0]:
        if transpose_a:
            d_a = _transposed_matmul(b, g, transpose_b, True, in_bfloat16)
        else:
            d_a = _transposed_matmul(g, b, False, not transpose_b, in_bfloat16)
    if needs[1]:
        if transpose_b:
            d_b = _transposed_matmul(g, a, True, transpose_a, in_bfloat16)
        else:
            d_b = _transposed_matmul(a, g, not transpose_a, False, in_bfloat16)
    return [d_a, d_b]


def _as_matrix(x: Tensor) -> Tensor:
    """Merge all the leading axes, so that one product sums a weight's gradient over them."""
    shape = x._array.layout.shape
    return x if len(shape) == 2 else x.reshape(math.prod(shape[:-1]), shape[-1])


def weight_gradient(g: Tensor, x: Tensor, in_bfloat16: bool = False) -> Tensor:
    """Return the gradient of the weight in x weightᵀ."""
    return _transposed_matmul(_as_matrix(g), _as_matrix(x), True, False, in_bfloat16)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None = None) -> Tensor:
    """Return activation(x weightᵀ + bias) from one kernel; x is (..., in) and weight (out, in)."""
    if not x._array.layout.contiguous and x.ndim > 2:
        x = x.clone()  # so the batch axes can merge, here and in the weight's gradient
    added = ABSENT if bias is None else bias._array
    epilogue = KERNELS[activation] if activation else None
    in_bfloat16 = precision.in_bfloat16
    out = kernels.matmul(x._array, weight._array, False, True, added, epilogue, in_bfloat16)
    inputs = (x, weight) if bias is None else (x, weight, bias)
    saved = (
        x if weight._node is not None else None,
        weight if x._node is not None else None,
        out if activation else None,
    )
    return x._apply(LINEAR, out, inputs, saved, (activation, in_bfloat16))


@gradient_of("linear")
def LINEAR(
    g: Tensor,
    needs: Needs,
    x: Tensor,
    weight: Tensor,
    out: Tensor,
    activation: str | None,
    in_bfloat16: bool = False,
) -> Gradients:
    """Go back through the activation, and then through the product."""
    if activation:
        g = FUSED_GRADIENTS[activation](g, out)
    ndim = len(g._array.layout.shape)
    d_x = d_weight = None
    if needs[0]:
        d_x = _transposed_matmul(g if ndim > 1 else g[None], weight, False, False, in_bfloat16)
    if needs[1] and ndim == 2:
        d_weight = _transposed_matmul(g, x, True, False, in_bfloat16)
    elif needs[1]:
        d_weight = weight_gradient(g, x, in_bfloat16)
    return [d_x, d_weight, g]  # the walk sums g down to the shape of the bias


def outer(a: Tensor, b: object) -> Tensor:
    """Return out[i, j] = a[i] b[j], of the flattened tensors.

    Args:
        a: A tensor of n elements, one for each row of the result.
        b: A tensor of m elements, one for each column.

    Example:
        >>> pg.outer([1, 2], [1, 10, 100])
        Tensor([[  1,  10, 100],
                [  2,  20, 200]])
    """
    b = a._operand(b)
    return multiply(a.reshape(-1, 1), b if b.ndim == 1 else b.ravel())
