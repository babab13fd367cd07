"""FusedOptimizer, the base of the optimizers whose update is one kernel call for each group.

All that changes between steps is held in arrays, settings included, so `jit` can replay a step.
"""

from __future__ import annotations

import contextlib
from typing import Any

from ..autograd import enable_grad
from ..creation import zeros, zeros_like
from ..kernels import optimizers as kernels
from ..kernels.array import Array
from ..kernels.dispatch import ABSENT, check_writable, this_thread, tracing
from ..kernels.dtypes import FLOAT64, INT64
from ..kernels.layout import dense
from ..tensor import Tensor
from .optimizer import Closure, Group, Optimizer, Params

StateNames = tuple[str | None, str | None, str | None]
_STEP = dense((), INT64)


class FusedOptimizer(Optimizer):
    """A subclass names its kernel, and says which settings and state that kernel reads."""

    _kernel: str

    def _kernel_settings(self, group: Group) -> tuple[float, ...]:
        """Return what the kernel reads after lr, weight_decay and maximize."""
        raise NotImplementedError

    def _state_names(self, group: Group) -> StateNames:
        """Name the kernel's three state arrays, with None for any that is not in use."""
        raise NotImplementedError

    def __init__(self, params: Params, **defaults: object) -> None:
        self._settings: list[Tensor] = []  # for each group, as the kernel reads them
        self._setting_values: list[list[float]] = []  # the values now in those tensors
        self._state_names_by_group: tuple[
            StateNames, ...
        ] = ()  # for each group; jit guards its identity
        self._groups_snapshot: list[Group] | None = None  # what all these were made from
        super().__init__(params, defaults)

    @property
    def lr(self) -> Any:
        """The first group's learning rate. Setting it sets every group's."""
        return self.param_groups[0]["lr"]

    @lr.setter
    def lr(self, value: float) -> None:
        for group in self.param_groups:
            group["lr"] = value

    learning_rate = lr  # Keras's name

    def _sync_settings(self) -> None:
        """Copy any changed settings into their arrays."""
        try:
            if self.param_groups == self._groups_snapshot:
                return
        except ValueError:  # it compared two different parameters
            pass
        tracer = this_thread.tracer
        # Each replay calls this again, so do not record the reads of settings that are tensors,
        # unless the optimizer is being built inside the recording.
        is_untraced = tracer is not None and len(self._settings) > 0
        with tracing(None) if is_untraced else contextlib.nullcontext():
            for group in self.param_groups:
                self._check(group)
            values_by_group = []
            for group in self.param_groups:
                common = group["lr"], group["weight_decay"], group["maximize"]
                values_by_group.append([float(x) for x in (*common, *self._kernel_settings(group))])
        for index, values in enumerate(values_by_group):
            if index == len(self._settings):
                self._settings.append(Tensor(values, dtype=FLOAT64))
            elif values != self._setting_values[index]:
                self._settings[index].copy_(values)
                if tracer:
                    tracer.on_new_settings(self)
        tensors = (x for g in self.param_groups for x in g.values() if isinstance(x, Tensor))
        if tracer and any(tracer.has_written(x._array.storage) for x in tensors):
            tracer.on_new_settings(self)  # even if by chance to the same value
        self._setting_values[: len(values_by_group)] = values_by_group
        names = tuple(map(self._state_names, self.param_groups))
        self._state_names_by_group = (
            self._state_names_by_group if names == self._state_names_by_group else names
        )
        # A shallow copy would not show a change made inside a list or an array.
        are_immutable = all(
            isinstance(g[k], int | float | tuple) for g in self.param_groups for k in self.defaults
        )
        self._groups_snapshot = (
            [dict(group) for group in self.param_groups] if are_immutable else None
        )

    def step(self, closure: Closure | None = None) -> Any:
        loss = None if closure is None else enable_grad()(closure)()
        if this_thread.tracer is not None:
            this_thread.tracer.on_step(self)
        self._sync_settings()
        updates = [
            self._operands(*pair) for pair in zip(self.param_groups, self._state_names_by_group)
        ]
        # All was checked above, so a step is never half taken.
        for (written, gradients), settings in zip(updates, self._settings):
            if gradients:
                kernels.update(self._kernel, written, gradients, settings._array)
        return loss

    def _operands(self, group: Group, state_names: StateNames) -> tuple[list[Array], list[Array]]:
        """List what the kernel writes, and the gradients. State is made or cast as needed."""
        names, written, gradients = ("step", *state_names), [], []
        for p in group["params"]:
            if p._grad is None:
                continue
            weight, gradient, state = p._array, p._grad._array, self.state[p]
            if gradient.layout is not weight.layout or not weight.storage.writable:
                _check_updatable(p, p._grad)
            gradients.append(gradient)
            written.append(weight)
            for name in names:
                if name is None:
                    written.append(ABSENT)
                    continue
                value, layout = state.get(name), _STEP if name == "step" else gradient.layout
                if type(value) is not Tensor or value._array.layout is not layout:
                    value = state[name] = self._restore_state(p, name, value)
                written.append(value._array)
        return written, gradients

    def _restore_state(self, p: Tensor, name: str, value: object) -> Tensor:
        """Return a state in the layout that the kernel needs. None gives zeros."""
        like = zeros((), dtype=INT64) if name == "step" else zeros_like(p)
        if value is not None:
            if (shape := like._operand(value).shape) != like.shape:
                raise ValueError(
                    f"the state {name!r} has shape {shape}, but must have {like.shape}"
                )
            like.data = value
        return like


def _check_updatable(p: Tensor, grad: Tensor) -> None:
    if (p.shape, p.dtype) != (grad.shape, grad.dtype):
        raise ValueError(
            f"a parameter is {p.dtype} of shape {p.shape}, but its gradient is {grad.dtype} of "
            f"shape {grad.shape}"
        )
    check_writable(p._array)
