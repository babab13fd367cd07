"""FusedOptimizer, the base of the optimizers whose update is one kernel call for each group.

All that changes between steps is held in arrays, settings included, so `jit` can replay a step.
"""

from __future__ import annotations

import contextlib
import math
from typing import Any, TypeAlias

from ..autograd import enable_grad
from ..autograd.sparse import SparseGradient
from ..creation import full
from ..kernels import optimizers as kernels
from ..kernels.array import Array
from ..kernels.dispatch import ABSENT, check_writable, this_thread, tracing
from ..kernels.dtypes import FLOAT64, INT64
from ..kernels.indexing import ARRAY, put_into, take_rows
from ..kernels.layout import dense
from ..tensor import Tensor
from .optimizer import Closure, Group, Implementation, Optimizer, Params, check_implementation

StateNames = tuple[str | None, str | None, str | None]
#: What a kernel writes and its gradients; then the same for each weight that is updated by rows.
_Update: TypeAlias = tuple[list[Array], list[Array], list[tuple[list[Array], Tensor]]]
#: The state that is one number for each parameter. The rest has the parameter's shape.
_SCALAR_STATE = {"step": dense((), INT64), "mu_product": dense((), FLOAT64)}


def check_range(group: Group, *names: str, below: float = math.inf) -> None:
    """Raise unless those of these settings that the group has are at least 0, and below a bound."""
    for name in filter(group.__contains__, names):
        for value in group[name] if name == "betas" else [group[name]]:
            if not 0 <= value < below:
                raise ValueError(f"{name} must be at least 0 and below {below}, not {group[name]}")


class FusedOptimizer(Optimizer):
    """A subclass names its kernel, and says which settings and state that kernel reads."""

    _kernel: str
    #: Whether the update itself, and not just its cost, depends on which rows were used.
    _is_always_by_rows = False

    def _kernel_settings(self, group: Group) -> tuple[float, ...]:
        """Return what the kernel reads after lr, weight_decay and maximize."""
        raise NotImplementedError

    def _state_names(self, group: Group) -> StateNames:
        """Name the kernel's three state arrays, with None for any that is not in use."""
        raise NotImplementedError

    def _skips_unused_rows(self, group: Group) -> bool:
        """Tell whether a step leaves alone the rows that a sparse gradient lacks."""
        return self._is_always_by_rows

    def _initial_state(self, p: Tensor, name: str) -> float:
        """Return the value with which a state array is first filled."""
        return 0

    def __init__(self, params: Params, implementation: Implementation, **defaults: object) -> None:
        check_implementation(self, implementation)
        self._settings: list[Tensor] = []  # for each group, as the kernel reads them
        self._setting_values: list[list[float]] = []  # the values now in those tensors
        # With `_skips_unused_rows`, as both decide which kernels run. jit guards its identity.
        self._state_names_by_group: tuple[tuple[StateNames, bool], ...] = ()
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
                decay = group["weight_decay"] if "weight_decay" in self.defaults else 0
                common = group["lr"], decay, group["maximize"]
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
        names = tuple(
            [(self._state_names(g), self._skips_unused_rows(g)) for g in self.param_groups]
        )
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
        groups = zip(self.param_groups, self._state_names_by_group)
        updates = [self._operands(group, *options) for group, options in groups]
        # All was checked above, so a step is never half taken.
        for (written, gradients, by_rows), settings in zip(updates, self._settings):
            if gradients:
                kernels.update(self._kernel, written, gradients, settings._array)
            for arrays, gradient in by_rows:
                self._update_rows(arrays, gradient, settings._array)
        return loss

    def _operands(self, group: Group, state_names: StateNames, skips_rows: bool) -> _Update:
        """List what the kernel writes, and the gradients. State is made or cast as needed."""
        names = ("step", *state_names)
        update: _Update = [], [], []
        written, gradients, by_rows = update
        for p in group["params"]:
            if (gradient := p._grad) is None:
                continue
            weight, state, arrays = p._array, self.state[p], written
            if skips_rows and (gradient.is_sparse or self._is_always_by_rows):
                by_rows.append((arrays := [], gradient))
                layout = dense(gradient.shape, gradient.dtype)
            else:
                gradients.append(gradient._array)
                layout = gradient._array.layout
            if layout is not weight.layout or not weight.storage.writable:
                _check_updatable(p, gradient)
            arrays.append(weight)
            for name in names:
                if name is None:
                    arrays.append(ABSENT)
                    continue
                value, wanted = state.get(name), _SCALAR_STATE.get(name, layout)
                if type(value) is not Tensor or value._array.layout is not wanted:
                    value = state[name] = self._restore_state(p, name, value)
                arrays.append(value._array)
        return update

    def _update_rows(self, arrays: list[Array], gradient: Tensor, settings: Array) -> None:
        """Update only a sparse gradient's rows. One that is listed twice gets the same result."""
        assert isinstance(gradient, SparseGradient)
        rows, sums = gradient._rows_and_sums()
        parts = [
            x if x is ABSENT or not x.layout.shape else take_rows(x, rows, from_end=False)
            for x in arrays
        ]
        kernels.update(self._kernel, parts, [sums], settings)
        for whole, part in zip(arrays, parts):
            if part is not whole:
                put_into(whole, part, (ARRAY,), [rows])

    def _restore_state(self, p: Tensor, name: str, value: object) -> Tensor:
        """Return a state in the layout that the kernel needs. None gives its first value."""
        layout = _SCALAR_STATE.get(name, p._array.layout)
        like = full(layout.shape, self._initial_state(p, name), dtype=layout.dtype)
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
