"""Checking gradients against finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..kernels.blocks import Setting
from ..kernels.dtypes import FLOAT64, NDArray
from ..tensor import Tensor
from .function import second_derivative_errors
from .functional import as_tuple, pull_back
from .modes import enable_grad

__all__ = ["gradcheck", "gradgradcheck"]


def gradcheck(
    fn: Callable[..., object],
    inputs: Tensor | Sequence[object],
    eps: float = 1e-6,
    atol: float = 1e-7,
    rtol: float = 1e-5,
) -> bool:
    """Check every derivative of fn(*inputs) against (f(x + eps) - f(x - eps)) / (2 eps).

    It works on float64 copies, and checks the inputs that require a gradient. Returns True, or
    raises an AssertionError that names the input, the element and both values.

    Args:
        fn: The function to check. It returns a tensor, or a tuple or list of them.
        inputs: One tensor, or a sequence of arguments, which need not all be tensors.
        eps: The step of the finite differences.
        atol: The absolute error allowed.
        rtol: The further error allowed, as a fraction of the finite-difference estimate.

    Example:
        >>> x = Tensor([0.5, 2.0], requires_grad=True)
        >>> pg.autograd.gradcheck(lambda x: x * x.sin(), x)
        True
    """
    copies = _float64_copies(inputs)
    checked = [i for i, x in enumerate(copies) if isinstance(x, Tensor) and x.requires_grad]
    with enable_grad():
        outputs = _float_outputs(fn, copies)
        if not any(copies[i].size for i in checked) or not any(y.size for y in outputs):
            raise AssertionError(
                "gradcheck checked nothing: it needs an input with requires_grad=True and a float "
                "output, neither of them empty"
            )
        # Rounding in f is magnified by 1 / eps, however small the derivative.
        rounding_error = np.abs(_flattened(outputs))[:, None] * (8 * np.finfo(float).eps / eps)
        rounding_error = np.where(np.isfinite(rounding_error), rounding_error, 0)
        for index, exact in zip(
            checked, _jacobians_by_backward(outputs, [copies[i] for i in checked])
        ):
            estimate = _jacobian_by_differences(fn, copies, index, eps).reshape(exact.shape[::-1]).T
            with np.errstate(invalid="ignore"):
                wrong = ~(
                    np.abs(exact - estimate) <= atol + rounding_error + rtol * np.abs(estimate)
                )
            if (wrong := wrong | np.isinf(estimate)).any():
                row, column = np.argwhere(wrong)[0]
                elements = [
                    (k, position) for k, y in enumerate(outputs) for position in np.ndindex(y.shape)
                ]
                element = tuple(map(int, np.unravel_index(column, copies[index].shape)))
                raise AssertionError(
                    f"the derivative of output {elements[row][0]} at {elements[row][1]} by input "
                    f"{index} at {element} is {exact[row, column]:.9g} by backward, but "
                    f"{estimate[row, column]:.9g} by finite differences"
                )
    return True


def gradgradcheck(
    fn: Callable[..., object],
    inputs: Tensor | Sequence[object],
    eps: float = 1e-6,
    atol: float = 1e-7,
    rtol: float = 1e-5,
) -> bool:
    """Check second derivatives: `gradcheck` of the gradient, under a random upstream gradient.

    In a message, inputs past the given ones are the upstream gradients.

    Args:
        fn: The function to check. It returns a tensor, or a tuple or list of them.
        inputs: One tensor, or a sequence of arguments, which need not all be tensors.
        eps: The step of the finite differences.
        atol: The absolute error allowed.
        rtol: The further error allowed, as a fraction of the finite-difference estimate.

    Returns:
        True, if all the second derivatives agree.

    Raises:
        AssertionError: If one does not.

    Example:
        >>> x = Tensor([0.5, 2.0], requires_grad=True)
        >>> pg.autograd.gradgradcheck(lambda x: x * x.sin(), x)
        True
    """
    copies = _float64_copies(inputs)
    count, random = len(copies), np.random.default_rng(0)
    with enable_grad():
        shapes = [y.shape for y in _float_outputs(fn, copies)]
    upstream = [Tensor(random.standard_normal(shape), True, FLOAT64) for shape in shapes]

    def gradients(*values: Tensor) -> Sequence[Tensor]:
        differentiable = [x for x in values[:count] if isinstance(x, Tensor) and x.requires_grad]
        outputs = _float_outputs(fn, values[:count])
        return pull_back(outputs, differentiable, values[count:], True) if outputs else []

    with Setting(second_derivative_errors, "enabled", False):
        return gradcheck(gradients, [*copies, *upstream], eps, atol, rtol)


def _float64_copies(inputs: Tensor | Sequence[object]) -> list[Any]:
    return [
        Tensor(x.numpy(), x.requires_grad, FLOAT64 if x.dtype.kind == "f" else None)
        if isinstance(x, Tensor)
        else x
        for x in as_tuple(inputs)
    ]


def _float_outputs(fn: Callable[..., object], inputs: Sequence[object]) -> list[Tensor]:
    result = fn(*inputs)
    outputs = result if isinstance(result, tuple | list) else [result]
    return [y for y in outputs if isinstance(y, Tensor) and y.dtype.kind == "f"]


def _flattened(tensors: Sequence[Tensor]) -> NDArray:
    return np.concatenate([x.numpy().ravel() for x in tensors], dtype=float)


def _jacobians_by_backward(outputs: list[Tensor], inputs: list[Tensor]) -> list[NDArray]:
    """Return each input's Jacobian, with one row for each element of the outputs."""
    rows = []
    for y in outputs:
        for position in np.ndindex(y.shape):
            one_hot = np.zeros(y.shape)
            one_hot[position] = 1
            rows.append([g.numpy().ravel() for g in pull_back([y], inputs, [one_hot], False)])
    return [np.array(jacobian) for jacobian in zip(*rows)]


def _jacobian_by_differences(
    fn: Callable[..., object], inputs: list[Any], index: int, eps: float
) -> NDArray:
    def perturbed(position: tuple[int, ...], step: float) -> tuple[NDArray, float]:
        values = inputs[index].numpy()
        values[position] += step
        arguments = [*inputs[:index], Tensor(values, True), *inputs[index + 1 :]]
        return _flattened(_float_outputs(fn, arguments)), values[position]

    columns = []
    for position in np.ndindex(inputs[index].shape):
        (above, high), (below, low) = perturbed(position, eps), perturbed(position, -eps)
        with np.errstate(invalid="ignore"):
            columns.append((above - below) / (high - low))
    return np.array(columns)
