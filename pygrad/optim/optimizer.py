"""Optimizer, the base class: parameter groups, state, and saving both."""

from __future__ import annotations

import copy
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypedDict

import numpy as np

from ..autograd.functional import as_tuple
from ..kernels.dtypes import NDArray
from ..tensor import Tensor

#: A parameter group: "params", and the settings that apply to them.
Group: TypeAlias = dict[str, Any]
#: What an optimizer remembers about one parameter.
ParameterState: TypeAlias = dict[str, Any]
#: The tensors to train, or groups of them.
Params: TypeAlias = Iterable[Tensor | tuple[str, Tensor] | Mapping[str, object]]
#: Computes the loss, calls `backward` on it, and returns it.
Closure: TypeAlias = Callable[[], Any]


class Implementation(TypedDict, total=False):
    """The options by which PyTorch chooses among its implementations. There is only one here."""

    foreach: bool | None
    fused: bool | None
    capturable: bool
    differentiable: bool


def check_implementation(optimizer: Optimizer, options: Implementation) -> None:
    """Raise for an unknown keyword, or for the one option that would change a result."""
    name = type(optimizer).__name__
    if unknown := sorted(options.keys() - Implementation.__optional_keys__):
        raise TypeError(f"{name} got an unexpected keyword argument {unknown[0]!r}")
    if options.get("differentiable"):
        raise ValueError(
            f"{name}.step has no gradient; write the update in tensor ops, as in "
            "w - lr * pg.autograd.grad(loss, w, create_graph=True)[0]"
        )


class Optimizer:
    """The base class of optimizers. A subclass defines `step`.

    Args:
        params: The tensors to train, such as `network.parameters()`. Or a list of groups: dicts
            with "params" and any settings that differ for them, such as "lr".
        defaults: The settings of a group that does not give its own.

    Attributes:
        param_groups: A dict for each group, with its "params" and its settings. You may change the
            settings between steps.
        state: `state[parameter]` is a dict for what the optimizer remembers about it.

    Example:
        >>> class Descent(optim.Optimizer):
        ...     @pg.no_grad()
        ...     def step(self):
        ...         for group in self.param_groups:
        ...             for p in group["params"]:
        ...                 p -= group["lr"] * p.grad
        >>> w = Tensor([1.0], requires_grad=True)
        >>> (w * w).sum().backward()
        >>> Descent([w], {"lr": 0.25}).step()
        >>> w.item()
        0.5
    """

    #: Whether `step` must be given a closure, as it evaluates the loss several times.
    needs_closure = False

    def __init__(self, params: Params, defaults: Group) -> None:
        if isinstance(params, Tensor) or not isinstance(params, Iterable) or callable(params):
            raise TypeError(
                f"pass a list of tensors or module.parameters(), not a {type(params).__name__}"
            )
        self.defaults = defaults
        self.param_groups: list[Group] = []
        self.state: dict[Tensor, ParameterState] = defaultdict(dict)
        items = _as_list(params)
        if not items:
            raise ValueError("the optimizer got no parameters")
        for group in items if isinstance(items[0], Mapping) else [{"params": items}]:
            self.add_param_group(group)

    def add_param_group(self, group: Mapping[str, Any]) -> None:
        """Train more parameters, with settings of their own.

        Args:
            group: A dict with "params", a list of tensors that are in no other group, and any
                settings that differ from the defaults.
        """
        params = _as_list(group["params"])
        if params and all(type(p) is tuple and len(p) == 2 for p in params):  # named_parameters()
            names = {p: name for name, p in params}
            group, params = {**group, "param_names": list(names.values())}, list(names)
        known = {p for other in self.param_groups for p in other["params"]}
        for index, p in enumerate(params):
            if not isinstance(p, Tensor) or p.dtype.kind != "f":
                kind = p.dtype if isinstance(p, Tensor) else type(p).__name__
                raise TypeError(f"parameter {index} must be a float Tensor, not {kind}")
            if not p.is_leaf:
                raise ValueError(f"parameter {index} is computed from others, so it gets no .grad")
            if p in known:
                raise ValueError(f"parameter {index}, of shape {p.shape}, is in another group too")
        if "learning_rate" in group and "lr" not in group:
            raise ValueError("a group's learning rate is called 'lr', not 'learning_rate'")
        added = {**self.defaults, **group, "params": list(dict.fromkeys(params))}
        self._check(added)
        self.param_groups.append(added)

    def _check(self, group: Group) -> None:
        """Raise if a group's settings are out of range."""

    def step(self, closure: Closure | None = None) -> Any:
        """Update each parameter that has a gradient.

        Args:
            closure: A function to run first, which calls `backward` and returns the loss. Only
                LBFGS needs one.

        Returns:
            The closure's loss, or None without a closure.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a step method")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear every parameter's gradient. Without this, each `backward` adds to the last one's.

        Args:
            set_to_none: True sets each `.grad` to None. False sets the existing ones to zeros.
        """
        for group in self.param_groups:
            for p in group["params"]:
                p._clear_grad(set_to_none)

    def _numbered(self) -> dict[Tensor, int]:
        """Return the number under which each parameter is saved."""
        params = (p for group in self.param_groups for p in group["params"])
        return {p: number for number, p in enumerate(params)}

    def state_dict(self) -> dict[str, Any]:
        """Return copies of the state, as NumPy arrays, and of the settings, in PyTorch's layout."""
        numbers = self._numbered()

        def saved(value: object) -> object:
            if isinstance(value, Tensor):
                return value.numpy().view(StateArray)
            return copy.deepcopy(value)

        return {
            "state": {
                numbers[p]: {name: saved(value) for name, value in state.items()}
                for p, state in self.state.items()
                if state
            },
            "param_groups": [
                {name: saved(value) for name, value in group.items() if name != "params"}
                | {"params": [numbers[p] for p in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned. If any of it does not fit, nothing changes.

        Args:
            saved: The state of an optimizer of this kind, with the same parameters in the same
                order.

        Raises:
            ValueError: If its groups have other sizes, or lack some of this optimizer's settings.

        Example:
            >>> w = Tensor([1.0], requires_grad=True)
            >>> old, new = optim.Adam([w], lr=0.5), optim.Adam([w])
            >>> new.load_state_dict(old.state_dict())
            >>> new.param_groups[0]["lr"]
            0.5
        """
        ours = [len(group["params"]) for group in self.param_groups]
        theirs = [len(group["params"]) for group in saved["param_groups"]]
        if ours != theirs:
            raise ValueError(f"the saved groups have {theirs} parameters, but these have {ours}")
        groups, states = [], {}
        for group, given in zip(self.param_groups, saved["param_groups"]):
            given = self._fill_in_saved_group(given)
            if missing := [name for name in self.defaults if name not in given]:
                raise ValueError(
                    f"the saved state lacks {missing}: is it from a {type(self).__name__}?"
                )
            groups.append(copy.deepcopy(dict(given)) | {"params": group["params"]})
            self._check(groups[-1])
            for p, number in zip(group["params"], given["params"]):
                state = saved["state"].get(number, {})
                states[p] = {
                    name: self._restore_state(p, name, value) for name, value in state.items()
                }
        for group, loaded in zip(self.param_groups, groups):
            group.update(loaded)
        self.state = defaultdict(dict, states)

    def _fill_in_saved_group(self, group: Group) -> Group:
        """Return a saved group with any settings that it may leave out."""
        return group

    def _restore_state(self, p: Tensor, name: str, value: object) -> object:
        """Return the optimizer's own copy of one entry of a parameter's saved state."""
        return Tensor(value) if isinstance(value, Tensor | np.ndarray) else copy.deepcopy(value)


def _as_list(params: Params) -> list[Any]:
    if isinstance(params, set | frozenset):
        raise TypeError("parameters need a fixed order, for saved state to match them; pass a list")
    return list(as_tuple(params))


class _Scalar:
    """The one item of a StateArray that has no axes."""

    def __init__(self, array: StateArray) -> None:
        self.values = np.array(array)


class StateArray(NDArray):
    """An array of a state dict, which PyTorch can load. Make one by `values.view(StateArray)`.

    PyTorch's `load_state_dict` rebuilds anything that it can iterate as type(value)(items). A plain
    array fails at that, and this one becomes the tensor that PyTorch needs.
    """

    def __new__(cls, items: Iterable[Any]) -> Any:
        torch, parts = sys.modules["torch"], list(items)
        if parts and isinstance(parts[0], torch.Tensor):
            return torch.stack(parts)
        is_scalar = parts and isinstance(parts[0], _Scalar)
        return torch.from_numpy(parts[0].values if is_scalar else np.array(parts))

    def __iter__(self) -> Iterator[Any]:
        return super().__iter__() if self.ndim else iter([_Scalar(self)])

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)  # arithmetic gives plain arrays
