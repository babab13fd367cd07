"""Functions that turn a function into its derivative, on float64 NumPy arrays, as SciPy wants.

The function gets tensors for the arguments that `argnums` names, and may use NumPy's functions on
them. A tuple of `argnums` gives a tuple of derivatives. These nest, as in grad(grad(f)).
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .autograd import functional, is_grad_enabled
from .functions import stack
from .kernels.dtypes import FLOAT64, transforms
from .ops.graph_breaks import is_differentiating
from .tensor import Tensor

__all__ = ["grad", "hessian", "jacobian", "value_and_grad"]

Function = Callable[..., Any]
Argnums = int | tuple[int, ...]


def _stacked(result: object) -> Tensor:
    """Return a function's result, a tensor or nested lists with tensors in them, as one tensor."""
    if isinstance(result, list | tuple) and any(
        isinstance(x, Tensor | list | tuple) for x in result
    ):
        return stack([_stacked(x) if isinstance(x, list | tuple) else x for x in result])
    if not isinstance(result, Tensor):
        raise TypeError(
            f"the function returned a {type(result).__name__}, which has no derivative; compute "
            "with pygrad's or NumPy's functions and not math's, and write a constant c as 0 * x + c"
        )
    return result


def _as_numpy(result: Tensor | tuple[Tensor, ...]) -> object:
    return tuple(map(_as_numpy, result)) if isinstance(result, tuple) else result.numpy()[()]


def _transform(differentiate: Function, function: Function, argnums: Argnums) -> Function:
    argnums = tuple(argnums) if isinstance(argnums, list) else argnums
    positions = argnums if isinstance(argnums, tuple) else (argnums,)

    @functools.wraps(function)
    def derivative(*args: object, **kwargs: object) -> object:
        if not all(-len(args) <= i < len(args) for i in positions):
            raise TypeError(f"argnums is {argnums}, but the call has {len(args)} arguments")
        if len({i % len(args) for i in positions}) < len(positions):
            raise ValueError(f"argnums {argnums} names one argument twice")

        def of_chosen(*chosen: Tensor) -> Tensor:
            given = list(args)
            for i, x in zip(positions, chosen):
                given[i] = x
            transforms.depth += 1
            try:
                return _stacked(function(*given, **kwargs))
            finally:
                transforms.depth -= 1

        # Inside another transform, the function may use that one's tensors, so keep the graph.
        is_nested = transforms.depth > 0 or is_differentiating()
        gives_tensors = is_nested or any(isinstance(x, Tensor) for x in args)
        inputs = tuple(_float_tensor(args[i]) for i in positions)
        point = inputs if isinstance(argnums, tuple) else inputs[0]
        result = differentiate(of_chosen, point, create_graph=gives_tensors and is_grad_enabled())
        return result if gives_tensors else _as_numpy(result)

    return derivative


def _float_tensor(x: object) -> Tensor:
    if isinstance(x, Tensor):
        return x if x.dtype.kind == "f" else x.astype(FLOAT64)
    return Tensor(np.asarray(x), dtype=FLOAT64)


def _value_and_gradient(
    function: Function, inputs: functional.Inputs, create_graph: bool
) -> tuple[object, object]:
    def one_number(*chosen: Tensor) -> Tensor:
        value: Tensor = function(*chosen)
        if value.size != 1:
            raise ValueError(
                f"grad needs a function that returns one number, not shape {value.shape}; sum it, "
                "or use pg.jacobian"
            )
        return value.reshape(())

    return functional.vjp(one_number, inputs, None, create_graph)


def value_and_grad(function: Function, argnums: Argnums = 0) -> Function:
    """Return x ↦ (f(x), ∇f(x)), for `scipy.optimize.minimize(..., jac=True)`.

    Args:
        function: The f to differentiate. It gets tensors, and returns a tensor of one element.
        argnums: The position of the argument x, or a tuple of positions for a derivative by each.

    Returns:
        A function with the arguments of f. It gives float64 NumPy values, or tensors if it is given
        a tensor or is called inside another derivative.

    Example:
        >>> value, gradient = pg.value_and_grad(lambda x: (x**2).sum())([1.0, 2.0])
        >>> float(value), gradient
        (5.0, array([2., 4.]))
    """
    return _transform(_value_and_gradient, function, argnums)


def grad(function: Function, argnums: Argnums = 0) -> Function:
    """Return x ↦ ∇f(x), in the shape of x, for an f that returns one number.

    Args:
        function: The f to differentiate. It gets tensors, and returns a tensor of one element.
        argnums: The position of the argument x, or a tuple of positions for a derivative by each.

    Returns:
        A function with the arguments of f. It gives float64 NumPy values, or tensors if it is given
        a tensor or is called inside another derivative.

    Example:
        >>> pg.grad(lambda x: (x**2).sum())([1.0, 2.0])
        array([2., 4.])
        >>> float(pg.grad(pg.grad(lambda x: x**3))(2.0))
        12.0
    """
    return _transform(lambda *a, **k: _value_and_gradient(*a, **k)[1], function, argnums)


def jacobian(function: Function, argnums: Argnums = 0) -> Function:
    """Return x ↦ df / dx, with the axes of f(x) and then those of x.

    Args:
        function: The f to differentiate. It returns a tensor or a list of them.
        argnums: The position of the argument x, or a tuple of positions for a derivative by each.

    Returns:
        A function with the arguments of f. It gives float64 NumPy values, or tensors if it is given
        a tensor or is called inside another derivative.

    Example:
        >>> pg.jacobian(lambda x: [x[0] * x[1], x[0] + x[1]])([2.0, 3.0])
        array([[3., 2.],
               [1., 1.]])
    """
    return _transform(functional.jacobian, function, argnums)


def hessian(function: Function, argnums: Argnums = 0) -> Function:
    """Return x ↦ d²f / dx², with the axes of x twice, for an f that returns one number.

    Args:
        function: The f to differentiate. It gets tensors, and returns a tensor of one element.
        argnums: The position of the argument x, or a tuple of positions for a derivative by each.

    Returns:
        A function with the arguments of f. It gives float64 NumPy values, or tensors if it is given
        a tensor or is called inside another derivative.

    Example:
        >>> pg.hessian(lambda x: x[0] ** 2 * x[1])([1.0, 3.0])
        array([[6., 2.],
               [2., 0.]])
    """
    return _transform(functional.hessian, function, argnums)
