"""Calling a module as a function of its parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..jit import trees
from ..kernels.dtypes import TensorLike
from ..nn import Module, Parameter
from ..tensor import Tensor, as_tensor


def functional_call(
    module: Module,
    parameters: Mapping[str, TensorLike] | Sequence[Mapping[str, TensorLike]],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    strict: bool = False,
) -> Any:
    """Return module(*args, **kwargs), computed with other parameters and buffers.

    The module has those only during the call, so no other thread may use it then. Tied weights stay
    tied.

    Args:
        module: The module to call.
        parameters: Tensors or arrays by their names in `named_parameters` and `named_buffers`, or a
            tuple of such dicts. A name that is left out keeps the module's own tensor.
        args: A tuple of the module's arguments, or its only one.
        kwargs: Its keyword arguments.
        strict: Whether leaving out a name is an error.

    Raises:
        ValueError: If a name is not the module's, or tied weights are given different tensors.

    Example:
        >>> layer = nn.Linear(2, 1, bias=False)
        >>> def output(parameters):
        ...     return pg.func.functional_call(layer, parameters, Tensor([3.0, 4.0])).sum()
        >>> pg.grad(output)({"weight": np.zeros((1, 2))})
        {'weight': array([[3., 4.]])}
    """
    if not isinstance(module, Module):
        raise TypeError(f"functional_call takes a Module, not a {type(module).__name__}")
    own = dict(module._named_tensors(buffers="all"))
    given: dict[int, TensorLike] = {}
    for group in [parameters] if isinstance(parameters, Mapping) else parameters:
        for name, value in group.items():
            if name not in own:
                raise ValueError(f"the module has no parameter or buffer {name!r}, but {list(own)}")
            if given.setdefault(id(own[name]), value) is not value:
                raise ValueError(
                    f"{name!r} is given twice, or is tied to a name with another value"
                )
    if strict and (missing := [name for name, x in own.items() if id(x) not in given]):
        raise ValueError(f"strict is True, but there is no value for {missing}")
    new = {id(x): _in_place_of(x, given[id(x)]) for x in own.values() if id(x) in given}

    changes, placed = [], set()
    for attributes in map(vars, module.modules()):
        for name, old in attributes.items():
            template, tensors = trees.take_tensors(old)
            if found := new.keys() & map(id, tensors):
                replacement = trees.put_tensors(template, [new.get(id(x), x) for x in tensors])
                changes.append((attributes, name, old, replacement))
                placed |= found
    if hidden := [name for name, x in own.items() if id(x) in new.keys() - placed]:
        raise TypeError(f"functional_call cannot replace {hidden}; keep them in a list or a dict")
    try:
        for attributes, name, _, replacement in changes:
            attributes[name] = replacement
        return module(*args if isinstance(args, tuple) else [args], **kwargs or {})
    finally:
        for attributes, name, old, _ in changes:
            attributes[name] = old


def _in_place_of(old: Tensor, value: TensorLike) -> Tensor:
    """A parameter must stay a Parameter, for a `forward` that asks for `self.parameters()`."""
    x = as_tensor(value)
    if isinstance(x, Parameter) or not isinstance(old, Parameter):
        return x
    parameter = object.__new__(Parameter)
    parameter._array, parameter._node, parameter._grad = x._array, x._node, None
    return parameter
