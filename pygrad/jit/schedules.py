"""A learning-rate schedule's step as a step in Python: any formula replays, the user's too."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..kernels.array import Array
from ..kernels.dispatch import Plan, tracing
from ..kernels.dtypes import BOOL
from ..kernels.elementwise import copy as copy_array
from ..kernels.layout import dense
from ..optim.fused import FusedOptimizer
from ..optim.lr_scheduler import LRScheduler
from ..tensor import Tensor
from . import trees
from .errors import jit_error, users_line
from .libraries import is_fixed

if TYPE_CHECKING:
    from .recorder import Recorder


def step(
    recorder: Recorder,
    schedule: LRScheduler,
    method: Callable[..., object],
    args: tuple[object, ...],
    kwargs: dict[str, object],
) -> object:
    """Run and record method(schedule, *args, **kwargs)."""
    recorder.stepped.append(weakref.ref(schedule))
    guards, name = recorder.guards, f"{type(schedule).__name__}.step"
    if schedule not in guards.schedules:  # the function made it, so its rates are constants
        return method(schedule, *args, **kwargs)
    tensors: list[Array] = []

    def placed(x: object) -> object:
        if not isinstance(x, Tensor):
            return x
        tensors.append(x._array)
        return trees.Place(len(tensors) - 1)

    template = trees.rebuild((args, kwargs), placed)
    line, optimizer = users_line(), schedule.optimizer

    def python(arrays: list[Array], _: dict[Any, Any], is_replay: bool = True) -> None:
        def filled(x: object) -> object:  # a copy, as the schedule may keep it
            return Tensor._wrap(copy_array(arrays[x.index])) if type(x) is trees.Place else x

        args, kwargs = trees.rebuild(template, filled)
        state_names = getattr(optimizer, "_names", None)
        result = method(schedule, *args, **kwargs)
        if isinstance(optimizer, FusedOptimizer):
            optimizer._refresh()
        if is_replay and guards.reads_after_schedule and not is_fixed(type(schedule)):
            guards.check_after(name, line)
        if result is not None or getattr(optimizer, "_names", None) is not state_names:
            raise jit_error(
                f"{name} returns a value, or turns one of the optimizer's options on or off, and "
                "the rest of a replay would not know",
                "Step the schedule outside the function.",
                line,
            )

    plan = Plan(name, dense((), BOOL), None, writes=0, pure=False)
    plan.detail = [trees.signature(template, lambda x: type(x).__name__)]
    recorder.undo_steps.append(_restorer([vars(schedule), *optimizer.param_groups]))
    recorder.on_call(plan, tensors, python)
    with tracing(None):
        python(tensors, {}, is_replay=False)
    return None


def _restorer(mappings: list[dict[str, Any]]) -> Callable[[], None]:
    before = list(map(copy.copy, mappings))

    def restore() -> None:
        for mapping, items in zip(mappings, before):
            mapping.update(items)

    return restore
