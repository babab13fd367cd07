"""Gradients returned as values."""

from collections.abc import Iterable, Iterator
from types import GeneratorType
from typing import Any

from ..graph import walk
from ..ops import exits
from ..tensor import Tensor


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
    nodes = [x._tracked_node(f"input {index} of grad") for index, x in enumerate(inputs)]

    for output in outputs if exits.watching and not create_graph else ():
        exits.leave(output, "autograd.grad without create_graph=True")
    seeds = [output._seed(g) for output, g in zip(outputs, grad_outputs)]
    if create_graph:  # the new graph must not see what the caller later does to a seed
        seeds = [(node, g.clone()) for node, g in seeds]
    keep = create_graph if retain_graph is None else retain_graph
    found = walk(seeds, set(nodes), keep, create_graph)
    for index, node in enumerate(() if allow_unused else nodes):
        if node not in found:
            raise RuntimeError(
                f"the outputs were not computed from input {index}, of shape {node.layout.shape}; "
                "pass allow_unused=True to get None for it"
            )
    used = {g._array.storage for _, g in seeds}
    return tuple([found[node]._exclusive(used) if node in found else None for node in nodes])
