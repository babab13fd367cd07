"""Derivatives of a function of tensors, with PyTorch's arguments.

`inputs` and the function's result are each a tensor or a tuple of them, and what is returned nests
likewise. An input that an output does not depend on gives zeros, or with `strict`, an error. With
`create_graph`, the results can be differentiated in turn.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from ..creation import ones_like, zeros, zeros_like
from ..functions import stack
from ..kernels.blocks import Setting
from ..ops import exits
from ..ops.rows import cusps
from ..tensor import Tensor, as_tensor
from .gradients import grad
from .modes import enable_grad, is_grad_enabled

Tensors = Sequence[Tensor]
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _with_graph(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Record a graph even under `no_grad`. An outer derivative then sees a constant result."""
    enabled = enable_grad()(function)

    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        run = functools.partial(enabled, *args, **kwargs)
        return (
            exits.watched(None, run)
            if exits.is_differentiating() and not is_grad_enabled()
            else run()
        )

    return call


def _parts(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _nested_like(model: Any, parts: Sequence[Any]) -> Any:
    return tuple(parts) if isinstance(model, tuple) else parts[0]


def _run(func: Callable[..., Any], inputs: Any, create_graph: bool) -> tuple[Tensors, Any]:
    """Call the function on inputs with nodes of their own, which no other use of them shares."""
    given = list(map(as_tensor, _parts(inputs)))
    for x in () if create_graph else given:
        exits.leave(x, "an inner derivative without create_graph=True")
    own = [
        x.clone() if create_graph and x.requires_grad else x.detach().clone().requires_grad_()
        for x in given
    ]
    result = exits.watched(exits.Variables(own), func, *own)
    for output in _parts(result):
        if not isinstance(output, Tensor):
            raise TypeError(f"the function must return tensors, not a {type(output).__name__}")
    return own, result


def _pulled_back(
    outputs: Tensors, inputs: Tensors, vectors: Tensors, create_graph: bool, strict: bool
) -> Tensors:
    """Return Σᵢ vectors[i] · d outputs[i] / d input, for each input."""
    pairs = [(output, v) for output, v in zip(outputs, vectors) if output.requires_grad]
    tracked, seeds = [output for output, _ in pairs], [v for _, v in pairs]
    found = grad(tracked, inputs, seeds, True, create_graph, allow_unused=True)
    if strict and (unused := [i for i, g in enumerate(found) if g is None]):
        raise RuntimeError(f"an output does not depend on input {unused[0]}, and strict is True")
    return [zeros_like(x) if g is None else g for x, g in zip(inputs, found)]


def _vectors(v: Any, like: Tensors) -> Tensors:
    if v is None and len(like) == 1 and like[0].size == 1:
        return [zeros_like(like[0]) + 1]
    vectors = [] if v is None else [as_tensor(part, x.dtype) for part, x in zip(_parts(v), like)]
    if len(_parts(v)) != len(like) or [x.shape for x in vectors] != [x.shape for x in like]:
        raise ValueError(
            f"v needs the shapes {[x.shape for x in like]}, not {[x.shape for x in vectors]}"
        )
    return vectors


def _released(result: Any, create_graph: bool) -> Any:
    return _nested_like(result, [x if create_graph else x.detach() for x in _parts(result)])


def _gradient_of(func: Callable[..., Any], strict: bool, values: list[Tensor]) -> Any:
    """Return the function that gives a scalar function's gradients, and keeps its values."""

    def gradients(*inputs: Tensor) -> tuple[Tensor, ...]:
        value = func(*inputs)
        if not isinstance(value, Tensor) or value.size != 1:
            found = (
                f"shape {value.shape}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
            )
            raise ValueError(f"a Hessian needs a function that returns one number, not {found}")
        values.append(value)
        return tuple(_pulled_back([value], inputs, _vectors(None, [value]), True, strict))

    return gradients


@_with_graph
def vjp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """Return func(inputs) and vᵀ J. v has the outputs' shapes, and the product the inputs'.

    Args:
        func: Takes the inputs, and returns a tensor or a tuple of them.
        inputs: The point to differentiate at, a tensor or a tuple of them.
        v: A tensor for each output. None means 1, if the output is one number.
        create_graph: Whether the results can be differentiated in turn.
        strict: Whether to raise, instead of giving zeros, if an output does not depend on an input.

    Example:
        >>> pg.autograd.vjp(lambda x: x * x, Tensor([1.0, 2.0]), Tensor([1.0, 10.0]))
        (Tensor([1., 4.]), Tensor([ 2., 40.]))
    """
    own, result = _run(func, inputs, create_graph)
    outputs = _parts(result)
    products = _pulled_back(outputs, own, _vectors(v, outputs), create_graph, strict)
    return _released(result, create_graph), _nested_like(inputs, products)


@_with_graph
def jvp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """Return func(inputs) and J v. v has the inputs' shapes, and the product the outputs'.

    uᵀ J is linear in u, so its own vector-Jacobian product with v is J v.

    Args:
        func: Takes the inputs, and returns a tensor or a tuple of them.
        inputs: The point to differentiate at, a tensor or a tuple of them.
        v: The direction, a tensor for each input. None means 1, if the input is one number.
        create_graph: Whether the results can be differentiated in turn.
        strict: Whether to raise, instead of giving zeros, if an output does not depend on an input.

    Example:
        >>> pg.autograd.jvp(lambda x: (x * x).sum(), Tensor([1.0, 2.0]), Tensor([0.0, 1.0]))
        (Tensor(5.), Tensor(4.))
    """
    own, result = _run(func, inputs, create_graph)
    u = [ones_like(x, x.dtype if x.dtype.kind == "f" else float, True) for x in _parts(result)]
    linear = _pulled_back(_parts(result), own, u, True, strict)
    with Setting(cusps, "give_nan", create_graph):  # a graph may serve a second derivative
        products = _pulled_back(linear, u, _vectors(v, own), create_graph, strict)
    return _released(result, create_graph), _nested_like(result, products)


@_with_graph
def jacobian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
) -> Any:
    """Return J[i][j] = d output i / d input j, with the output's axes and then the input's.

    It takes one backward pass for each element of the outputs, with or without `vectorize`.

    Args:
        func: Takes the inputs, and returns a tensor or a tuple of them.
        inputs: The point to differentiate at, a tensor or a tuple of them.
        create_graph: Whether the results can be differentiated in turn.
        strict: Whether to raise, instead of giving zeros, if an output does not depend on an input.
        vectorize: Has no effect. It is accepted so that code written for PyTorch runs.

    Returns:
        One tensor for one input and one output. A tuple of outputs adds the index i, and a tuple of
        inputs the index j.

    Example:
        >>> pg.autograd.jacobian(lambda x: x * x, Tensor([1.0, 2.0]))
        Tensor([[2., 0.],
                [0., 4.]])
    """
    own, result = _run(func, inputs, create_graph)
    blocks = []
    for output in _parts(result):
        rows = []
        for index in range(output.size):
            unit = zeros(output.size, dtype=output.dtype)
            unit[index] = 1
            rows.append(
                _pulled_back([output], own, [unit.reshape(output.shape)], create_graph, strict)
            )
        columns = [stack(column) for column in zip(*rows)] or [zeros(0, dtype=x.dtype) for x in own]
        shaped = [column.reshape(output.shape + x.shape) for column, x in zip(columns, own)]
        blocks.append(_nested_like(inputs, shaped))
    return _nested_like(result, blocks)


def hessian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
) -> Any:
    """Return H[i][j] = d² func / d input i d input j, for a function that returns one number.

    Args:
        func: Takes the inputs, and returns a tensor of one element.
        inputs: The point to differentiate at, a tensor or a tuple of them.
        create_graph: Whether the results can be differentiated in turn.
        strict: Whether to raise, instead of giving zeros, if an output does not depend on an input.
        vectorize: Has no effect. It is accepted so that code written for PyTorch runs.

    Returns:
        For one input, a tensor with that input's axes twice. For a tuple, a tuple of tuples.

    Example:
        >>> pg.autograd.hessian(lambda x: x[0] ** 2 * x[1], Tensor([1.0, 3.0]))
        Tensor([[6., 2.],
                [2., 0.]])
    """
    return _nested_like(
        inputs, jacobian(_gradient_of(func, strict, []), inputs, create_graph, strict)
    )


def hvp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """Return func(inputs), which is one number, and H v. It costs a few gradients, not all of H.

    Args:
        func: Takes the inputs, and returns a tensor of one element.
        inputs: The point to differentiate at, a tensor or a tuple of them.
        v: A tensor for each input, of its shape. None means 1, if the input is one number.
        create_graph: Whether the results can be differentiated in turn.
        strict: Whether to raise, instead of giving zeros, if an output does not depend on an input.

    Example:
        >>> pg.autograd.hvp(lambda x: (x**3).sum(), Tensor([1.0, 2.0]), Tensor([1.0, 1.0]))
        (Tensor(9.), Tensor([ 6., 12.]))
    """
    values: list[Tensor] = []
    _, products = vjp(_gradient_of(func, strict, values), inputs, v, create_graph, strict)
    return _released(values[0], create_graph), products


vhp = hvp  # the same function, because H is symmetric
