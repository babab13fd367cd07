"""Derivatives returned as values: `grad` of tensors, and `vjp`, `jacobian`, etc. of functions.

The latter take PyTorch's arguments. `inputs` and the function's result are each a tensor or a tuple
of them, and what is returned nests likewise. An input that an output does not depend on gives
zeros, or with `strict`, an error. With `create_graph`, the results can be differentiated in turn.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import GeneratorType
from typing import Any, ParamSpec, TypeAlias, TypeVar

from ..creation import ones_like, zeros, zeros_like
from ..functions import concatenate
from ..graph import ancestors_since, walk
from ..kernels.blocks import Setting
from ..kernels.dtypes import TensorLike
from ..kernels.elementwise import band
from ..ops import graph_breaks
from ..ops.table import cusps
from ..tensor import Tensor, as_tensor
from .function import FunctionOp
from .modes import enable_grad, is_grad_enabled

Tensors: TypeAlias = Sequence[Tensor]
Inputs: TypeAlias = "TensorLike | tuple[TensorLike, ...]"
Outputs: TypeAlias = Tensor | tuple[Tensor, ...]
#: A Jacobian is made in chunks of rows, so that no intermediate value has more elements than this.
MAX_MAPPED_ELEMENTS = 1 << 21
MIN_MAPPED_ROWS = 4  # a mapped op takes about as long to set up as so many plain ones
_Item = TypeVar("_Item")
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def as_tuple(tensors: Tensor | Iterable[Any]) -> tuple[Any, ...]:
    """Return one tensor, or several, as a tuple. An iterator that has been used up is an error."""
    if isinstance(tensors, Tensor):
        return (tensors,)
    is_unfinished = isinstance(tensors, GeneratorType) and tensors.gi_frame is not None
    items = tuple(tensors)
    if not items and isinstance(tensors, Iterator) and not is_unfinished:
        raise ValueError(
            "this iterator of tensors is empty, as it is after one use; call .parameters() anew "
            "each time, or keep list(module.parameters())"
        )
    return items


def grad(
    outputs: Tensor | Iterable[Tensor],
    inputs: Tensor | Iterable[Tensor],
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
    *,
    materialize_grads: bool = False,
    only_inputs: bool = True,
) -> tuple[Any, ...]:
    """Return d(Σᵢ outputs[i] · grad_outputs[i]) / d(input) for each input. `.grad` is untouched.

    With `create_graph` the results can be differentiated in turn, to any order. With
    `allow_unused`, an input that the outputs do not depend on gets None instead of an error.

    Args:
        outputs: The tensor or tensors to differentiate.
        inputs: The tensor or tensors to differentiate with respect to. Each must require a
            gradient, but need not be a leaf.
        grad_outputs: A tensor of the output's shape, or a list or tuple with one for each output.
            None means 1, and needs an output of one element.
        retain_graph: Whether to keep the saved values for another backward pass. None follows
            `create_graph`.
        create_graph: Whether to record the backward pass too, for higher derivatives.
        allow_unused: Whether an unused input gets None instead of a RuntimeError.
        materialize_grads: Whether it gets zeros instead.
        only_inputs: Has no effect, as in PyTorch.

    Returns:
        A tuple with a gradient for each input, in that input's shape.

    Example:
        >>> x = Tensor(2.0, requires_grad=True)
        >>> (slope,) = pg.autograd.grad(x**3, x, create_graph=True)
        >>> slope
        Tensor(12., requires_grad=True)
        >>> pg.autograd.grad(slope, x)
        (Tensor(12.),)
    """
    outputs, inputs = as_tuple(outputs), as_tuple(inputs)
    if grad_outputs is None:
        grad_outputs = (None,) * len(outputs)
    elif not isinstance(grad_outputs, (list, tuple)):
        grad_outputs = (grad_outputs,)
    if len(grad_outputs) != len(outputs):
        raise ValueError(f"there are {len(outputs)} outputs but {len(grad_outputs)} grad_outputs")
    for role, tensors in (("output", outputs), ("input", inputs)):
        for index, x in enumerate(tensors):
            if not isinstance(x, Tensor):
                raise TypeError(f"{role} {index} is a {type(x).__name__}, not a Tensor")
    nodes = [x._node_for_gradient(f"input {index} of grad") for index, x in enumerate(inputs)]

    if graph_breaks.watching and not create_graph:
        for output in outputs:
            graph_breaks.report(output, "autograd.grad without create_graph=True")
    roots = [output._root_and_gradient(g) for output, g in zip(outputs, grad_outputs)]
    if create_graph:  # the new graph must not see what the caller later does to these
        roots = [(node, g.clone()) for node, g in roots]
    retain = create_graph if retain_graph is None else retain_graph
    found = walk(roots, set(nodes), retain, create_graph)
    for index, node in enumerate(nodes):
        if not (allow_unused or materialize_grads or node in found):
            raise RuntimeError(
                f"the outputs were not computed from input {index}, of shape {node.layout.shape}; "
                "pass allow_unused=True to get None for it"
            )
    if materialize_grads:
        found |= {node: zeros_like(x) for node, x in zip(nodes, inputs) if node not in found}
    used = {g._array.storage for _, g in roots}
    return tuple([found[node]._unshared(used) if node in found else None for node in nodes])


def _with_graph(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Record a graph even under `no_grad`. An outer derivative then sees a constant result."""
    enabled = enable_grad()(function)

    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        run = functools.partial(enabled, *args, **kwargs)
        if graph_breaks.is_differentiating() and not is_grad_enabled():
            return graph_breaks.run_watched(None, run)
        return run()

    return call


def _as_items(value: object) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _nested_like(template: object, parts: Sequence[_Item]) -> _Item | tuple[_Item, ...]:
    return tuple(parts) if isinstance(template, tuple) else parts[0]


def _call_on_copies(
    func: Callable[..., Outputs], inputs: Inputs, create_graph: bool
) -> tuple[Tensors, Outputs]:
    """Call the function on inputs with nodes of their own, which no other use of them shares."""
    given = list(map(as_tensor, _as_items(inputs)))
    if not create_graph:
        for x in given:
            graph_breaks.report(x, "an inner derivative without create_graph=True")
    copies = [
        x.clone() if create_graph and x.requires_grad else x.detach().clone().requires_grad_()
        for x in given
    ]
    result = graph_breaks.run_watched(graph_breaks.RaiseOnBreak(copies), func, *copies)
    for output in _as_items(result):
        if not isinstance(output, Tensor):
            raise TypeError(f"the function must return tensors, not a {type(output).__name__}")
    return copies, result


def pull_back(
    outputs: Tensors,
    inputs: Tensors,
    vectors: Sequence[TensorLike],
    create_graph: bool,
    strict: bool = False,
) -> Tensors:
    """Return Σᵢ vectors[i] · d outputs[i] / d input, for each input."""
    pairs = [(output, v) for output, v in zip(outputs, vectors) if output.requires_grad]
    differentiable, grad_outputs = [output for output, _ in pairs], [v for _, v in pairs]
    found = grad(differentiable, inputs, grad_outputs, True, create_graph, allow_unused=True)
    if strict and (unused := [i for i, g in enumerate(found) if g is None]):
        raise RuntimeError(f"an output does not depend on input {unused[0]}, and strict is True")
    return [zeros_like(x) if g is None else g for x, g in zip(inputs, found)]


def jacobian_blocks(
    output: Tensor, inputs: Tensors, create_graph: bool, strict: bool = False
) -> list[Tensor]:
    """Return d output / d input for each input, with the output's axes and then the input's."""
    from .batch import Batch, NeedsValues  # here, to keep `import pygrad` quick

    def one_hots(start: int, count: int) -> Tensor:
        ones = band(count, output.size, start, start, output.dtype)
        return Tensor._wrap(ones).reshape(count, *output.shape)

    def looped(start: int, _: int) -> Tensors:
        found = pull_back([output], inputs, [one_hots(start, 1)[0]], create_graph, strict)
        return [g[None] for g in found]

    def mapped(start: int, count: int) -> Tensors:
        batch, vectors = Batch(count), one_hots(start, count)
        with batch.running():
            vector = batch.example(vectors)
            return batch.results(pull_back([output], inputs, [vector], create_graph, strict))

    def blocks(rows: Callable[[int, int], Tensors], step: int) -> list[Tensor]:
        parts = [rows(i, min(step, output.size - i)) for i in range(0, output.size, step)]
        joined = [concatenate(part) if len(part) > 1 else part[0] for part in zip(*parts)]
        joined = joined or [zeros(0, dtype=x.dtype) for x in inputs]
        return [block.reshape(output.shape + x.shape) for block, x in zip(joined, inputs)]

    start = min((x._node.sequence_number for x in inputs if x._node), default=0) - 1
    nodes = ancestors_since([output._node] if output._node else [], start)
    step = MAX_MAPPED_ELEMENTS // max([1, output.size, *(node.layout.size for node in nodes)])
    # A hook or a Function may keep or print its gradient, and then expects one row at a time.
    has_user_code = any(node.hooks or type(node.op) is FunctionOp for node in nodes)
    if min(step, output.size) >= MIN_MAPPED_ROWS and not has_user_code:
        with contextlib.suppress(NeedsValues):
            return blocks(mapped, step)
    return blocks(looped, 1)


def _checked_vectors(v: Inputs | None, like: Tensors) -> Tensors:
    if v is None and len(like) == 1 and like[0].size == 1:
        return [zeros_like(like[0]) + 1]
    vectors = [] if v is None else [as_tensor(part, x.dtype) for part, x in zip(_as_items(v), like)]
    if len(_as_items(v)) != len(like) or [x.shape for x in vectors] != [x.shape for x in like]:
        raise ValueError(
            f"v needs the shapes {[x.shape for x in like]}, not {[x.shape for x in vectors]}"
        )
    return vectors


def _detached_unless(result: Outputs, create_graph: bool) -> Outputs:
    return _nested_like(result, [x if create_graph else x.detach() for x in _as_items(result)])


def _gradient_function(
    func: Callable[..., Outputs], strict: bool, values: list[Tensor]
) -> Callable[..., Outputs]:
    """Return the function that gives a scalar function's gradients, and keeps its values."""

    def gradients(*inputs: Tensor) -> tuple[Tensor, ...]:
        value = func(*inputs)
        if not isinstance(value, Tensor) or value.size != 1:
            found = f"a {type(value).__name__}"
            if isinstance(value, Tensor):
                found = f"shape {value.shape}"
            raise ValueError(f"a Hessian needs a function that returns one number, not {found}")
        values.append(value)
        return tuple(pull_back([value], inputs, _checked_vectors(None, [value]), True, strict))

    return gradients


@_with_graph
def vjp(
    func: Callable[..., Outputs],
    inputs: Inputs,
    v: Inputs | None = None,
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
    copies, result = _call_on_copies(func, inputs, create_graph)
    outputs = _as_items(result)
    products = pull_back(outputs, copies, _checked_vectors(v, outputs), create_graph, strict)
    return _detached_unless(result, create_graph), _nested_like(inputs, products)


@_with_graph
def jvp(
    func: Callable[..., Outputs],
    inputs: Inputs,
    v: Inputs | None = None,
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
    copies, result = _call_on_copies(func, inputs, create_graph)
    u = [ones_like(x, x.dtype if x.dtype.kind == "f" else float, True) for x in _as_items(result)]
    linear = pull_back(_as_items(result), copies, u, True, strict)
    with Setting(cusps, "give_nan", create_graph):  # a graph may serve a second derivative
        products = pull_back(linear, u, _checked_vectors(v, copies), create_graph, strict)
    return _detached_unless(result, create_graph), _nested_like(result, products)


@_with_graph
def jacobian(
    func: Callable[..., Outputs],
    inputs: Inputs,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
) -> Any:
    """Return J[i][j] = d output i / d input j, with the output's axes and then the input's.

    It maps the backward pass over the elements of the outputs, with or without `vectorize`.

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
    copies, result = _call_on_copies(func, inputs, create_graph)
    blocks = [jacobian_blocks(y, copies, create_graph, strict) for y in _as_items(result)]
    return _nested_like(result, [_nested_like(inputs, row) for row in blocks])


def hessian(
    func: Callable[..., Outputs],
    inputs: Inputs,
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
        inputs, jacobian(_gradient_function(func, strict, []), inputs, create_graph, strict)
    )


def hvp(
    func: Callable[..., Outputs],
    inputs: Inputs,
    v: Inputs | None = None,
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
    _, products = vjp(_gradient_function(func, strict, values), inputs, v, create_graph, strict)
    return _detached_unless(values[0], create_graph), products


vhp = hvp  # the same function, because H is symmetric
