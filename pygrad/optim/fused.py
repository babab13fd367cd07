"""Optimizers whose update is one kernel, with all that changes between steps held in arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..autograd import enable_grad
from ..creation import zeros, zeros_like
from ..kernels import optimizers as kernels
from ..kernels.array import Array
from ..kernels.dispatch import ABSENT, check_writable, upload
from ..kernels.dtypes import FLOAT64, INT64
from ..kernels.elementwise import COPY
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
        # For each group: the settings as last seen, and the array that holds them.
        self._settings: dict[int, tuple[tuple[float, ...], Tensor]] = {}
        super().__init__(params, defaults)

    def _settings_array(self, index: int, group: Group) -> Array:
        common = (group["lr"], group["weight_decay"], group["maximize"])
        values = tuple(map(float, common + self._own_settings(group)))
        seen, array = self._settings.get(index, (None, None))
        if values != seen or array is None:
            self._check(group)
            fresh = upload(np.array(values), FLOAT64)
            if array is None:
                array = Tensor._wrap(fresh)
            else:
                COPY.into(array._array, fresh)
            self._settings[index] = values, array
        return array._array

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else enable_grad()(closure)()
        updates = []
        for index, group in enumerate(self.param_groups):
            settings = self._settings_array(index, group)
            written, gradients = self._operands(group)
            if gradients:
                updates.append((written, gradients, settings))
        for update in updates:  # all was checked above, so a step is never half taken
            kernels.update(self._rule, *update)
        return loss

    def _operands(self, group: Group) -> tuple[list[Array], list[Array]]:
        """List what the kernel writes, and the gradients. State is made or cast as needed."""
        names, written, gradients = ("step", *self._state_names(group)), [], []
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
            if (shape := np.shape(value)) != like.shape:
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
