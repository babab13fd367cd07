"""Optimizers whose update is one kernel, with all that changes between steps held in arrays."""

import contextlib
from collections.abc import Callable
from typing import Any

from ..autograd import enable_grad
from ..creation import zeros, zeros_like
from ..kernels import optimizers as kernels
from ..kernels.array import Array
from ..kernels.dispatch import ABSENT, check_writable, this_thread, tracing
from ..kernels.dtypes import FLOAT64, INT64
from ..kernels.layout import dense
from ..tensor import Tensor
from .optimizer import Group, Optimizer

StateNames = tuple[str | None, str | None, str | None]
_STEP = dense((), INT64)


class FusedOptimizer(Optimizer):
    """A subclass names its kernel's rule, and says which settings and state that rule reads."""

    _rule: str

    def _own_settings(self, group: Group) -> tuple[float, ...]:
        raise NotImplementedError

    def _state_names(self, group: Group) -> StateNames:
        """Name the kernel's three state arrays, with None for any that is not in use."""
        raise NotImplementedError

    def __init__(self, params: Any, **defaults: Any) -> None:
        self._settings: list[Tensor] = []  # for each group, as the kernel reads them
        self._rows: list[list[float]] = []  # the values now in those tensors
        self._names: tuple[StateNames, ...] = ()
        self._seen: list[Group] | None = None  # the groups that all these were made from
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

    def _refresh(self) -> None:
        """Copy any changed settings into their arrays."""
        try:
            if self.param_groups == self._seen:
                return
        except ValueError:  # it compared two different parameters
            pass
        tracer = this_thread.tracer
        # A setting may be a tensor. Replay itself refreshes an existing optimizer's settings.
        is_older = tracer is not None and self._settings
        with tracing(None) if is_older else contextlib.nullcontext():
            for group in self.param_groups:
                self._check(group)
            rows = [
                [*map(float, (g["lr"], g["weight_decay"], g["maximize"], *self._own_settings(g)))]
                for g in self.param_groups
            ]
        for index, row in enumerate(rows):
            if index == len(self._settings):
                self._settings.append(Tensor(row, dtype=FLOAT64))
            elif row != self._rows[index]:
                self._settings[index].copy_(row)
                if tracer:
                    tracer.on_new_settings(self)
        tensors = (x for g in self.param_groups for x in g.values() if isinstance(x, Tensor))
        if tracer and any(tracer.has_written(x._array.storage) for x in tensors):
            tracer.on_new_settings(self)  # even if by chance to the same value
        self._rows[: len(rows)] = rows
        names = tuple(map(self._state_names, self.param_groups))
        self._names = self._names if names == self._names else names
        # A copy would not show a change made inside a list or an array.
        fixed = all(
            isinstance(g[k], int | float | tuple) for g in self.param_groups for k in self.defaults
        )
        self._seen = [dict(group) for group in self.param_groups] if fixed else None

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else enable_grad()(closure)()
        if this_thread.tracer is not None:
            this_thread.tracer.on_step(self)
        self._refresh()
        updates = [self._operands(*each) for each in zip(self.param_groups, self._names)]
        # All was checked above, so a step is never half taken.
        for (written, gradients), settings in zip(updates, self._settings):
            if gradients:
                kernels.update(self._rule, written, gradients, settings._array)
        return loss

    def _operands(self, group: Group, state_names: StateNames) -> tuple[list[Array], list[Array]]:
        """List what the kernel writes, and the gradients. State is made or cast as needed."""
        names, written, gradients = ("step", *state_names), [], []
        for p in group["params"]:
            if p._grad is None:
                continue
            weight, gradient, state = p._array, p._grad._array, self.state[p]
            if gradient.layout is not weight.layout or not weight.storage.writable:
                _check_fit(p, p._grad)
            gradients.append(gradient)
            written.append(weight)
            for name in names:
                if name is None:
                    written.append(ABSENT)
                    continue
                value, layout = state.get(name), _STEP if name == "step" else gradient.layout
                if (
                    value is None
                    or value.__class__ is not Tensor
                    or value._array.layout is not layout
                ):
                    value = state[name] = self._restored(p, name, value)
                written.append(value._array)
        return written, gradients

    def _restored(self, p: Tensor, name: str, value: Any) -> Tensor:
        like = zeros((), dtype=INT64) if name == "step" else zeros_like(p)
        if value is not None:
            if (shape := like._operand(value).shape) != like.shape:
                raise ValueError(
                    f"the state {name!r} has shape {shape}, but must have {like.shape}"
                )
            like.data = value
        return like


def _check_fit(p: Tensor, grad: Tensor) -> None:
    if (p.shape, p.dtype) != (grad.shape, grad.dtype):
        raise ValueError(
            f"a parameter is {p.dtype} of shape {p.shape}, but its gradient is {grad.dtype} of "
            f"shape {grad.shape}"
        )
    check_writable(p._array)
