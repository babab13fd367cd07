"""The epochs of `Model.fit`: steps, validation, the schedule and the callbacks, in their order."""

import contextlib
import functools
import itertools
import math
import numbers
import os
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import nn
from ..callbacks import Callback, TimeLimit
from ..callbacks.base import CallbackList, looked_up
from ..callbacks.reporting import Progress
from ..kernels.blocks import Setting
from ..kernels.checks import NotFinite
from ..kernels.dispatch import download
from ..kernels.dtypes import NDArray
from ..nn.module import switching
from ..optim.lr_scheduler import ReduceLROnPlateau
from .ahead import LookAhead
from .data.arrays import Batching, Chunk, Data
from .data.preparation import Source
from .data.streams import Stream
from .history import History
from .metrics import OF_CLASSES, OF_VALUES, Tally
from .recovery import Interrupts, Undo
from .resuming import RunState, fingerprint, steps_in, without_first
from .step import Running

if TYPE_CHECKING:
    from .model import Model

SECONDS_BETWEEN_SNAPSHOTS = 1.0


def _is_number(x: Any) -> bool:
    return isinstance(x, float | numbers.Real) or getattr(x, "shape", None) == ()


def _overrides_train(layer: nn.Module) -> bool:
    return type(layer).train is not nn.Module.train or "train" in vars(layer)


def _restore_modes(layers: Iterable[nn.Module]) -> None:
    """Call each layer's `train` with the mode that the layer has outside `fit`."""
    for layer in layers:
        Running(layer, layer.training)


class Fitting:
    """One call of `fit`. The constructor only checks the callbacks; `run` trains."""

    def __init__(
        self,
        model: "Model",
        training: Source,
        validation: Source | None,
        batching: Batching,
        callbacks: Sequence[Callback],
    ) -> None:
        self.model, self.training, self.validation = model, training, validation
        self.engine, self.setup = model._engine, model._compiled()
        self.callbacks, self.team = CallbackList(callbacks), model._team
        self.callbacks.watch_batches = any(self.team.gathered(self.callbacks.watch_batches))
        self.layers = layers = [x for module in self.setup.modules for x in module.modules()]
        self._norms = [x for x in layers if isinstance(x, nn.BatchNorm1d | nn.BatchNorm2d)]
        self.batching = batching._replace(
            one_at_a_time=self.callbacks.watch_batches, joins_lone_row=bool(self._norms)
        )
        #: These may keep their mode in attributes of their own, which all threads share.
        self._own_trains = [x for x in layers if _overrides_train(x)]
        self.metrics = dict(self.setup.metrics)
        self._add_monitored_metrics()
        self._rows = len(training) if isinstance(training, Data) else None
        self._rows_done = 0
        self._place = self._snapshot_place = 0, 0  # the epoch, and the batches done in it
        self._epoch_order: NDArray | None = None  # the shuffler when an unfinished epoch began
        self._so_far: Tally | None = None  # that epoch's metric accumulator
        self._resumed_position: dict[str, Any] | None = None  # kept until that epoch begins
        self._logs: dict[str, Any] = {}
        self._undo = Undo()
        self.has_begun = self.is_cut_short = False
        self.process = os.getpid()
        self.has_trained = False  # whether any training would survive an error's rollback

    def _add_monitored_metrics(self) -> None:
        loss, of_schedule = self.setup.objective.loss, getattr(self.setup.schedule, "monitor", None)
        self._monitored = wanted = [
            name for x in self.callbacks.each for name in x._monitored(loss)
        ]
        wanted += [of_schedule] if isinstance(of_schedule, str) else []
        of_all = itertools.chain(*self.team.gathered(wanted))  # callbacks may differ by rank
        for name in (name.removeprefix("val_") for name in of_all):
            if name in OF_CLASSES + OF_VALUES:
                self.metrics.setdefault(name, name)
        if not self.callbacks.are_built_in:  # a user's callback may add to the logs
            return
        prefixes = ["", "val_"] if self.validation is not None else [""]
        logs = dict.fromkeys(
            prefix + name for prefix in prefixes for name in ("loss", *self.metrics)
        )
        if self.callbacks.watch_gradients:
            logs["gradient_norm"] = None
        for name in wanted:
            looked_up(logs, name)  # raises now, and not after an epoch's work

    def run(self, epochs: int, initial_epoch: int | None, history: History) -> None:
        """Train, and fill the history."""
        model, callbacks = self.model, self.callbacks
        earlier = self._run_to_resume(initial_epoch)
        if initial_epoch is None:
            initial_epoch = earlier.epoch if earlier else 0
            epochs += initial_epoch
        self.step = self.engine.training_step(
            self._tally(),
            model._schema,
            callbacks.watch_gradients,
            model._generator._array,
            self.team,
        )
        # A batch norm in eval mode is meant to keep its statistics, unless the whole network is so.
        held = self._norms if self.engine.network.training else ()
        self.step.switched = {id(norm): False for norm in held if not norm.training}
        self.team.share_model(model)
        self._refresh()
        if not self.step.trained:
            raise ValueError("there is nothing to train: all the optimizer's parameters are frozen")
        rows = self._rows
        steps = rows and math.ceil(rows / (self.batching.size or rows))
        model.stop_training, self._next_epoch = False, initial_epoch
        callbacks.join(
            model, {"epochs": epochs, "initial_epoch": initial_epoch, "steps": steps, "rows": rows}
        )
        interrupts = Interrupts()
        self.step.uninterrupted = interrupts.wait_for
        try:
            with (
                interrupts,
                Setting(switching, "log", self.step.switched),
                contextlib.closing(callbacks),
            ):
                callbacks.call("on_train_begin", {})
                self._resume(earlier)
                self._epochs(range(initial_epoch, epochs), history, interrupts)
                callbacks.call("on_train_end", self._logs)
        finally:
            _restore_modes(self._own_trains)
            if self.has_begun:
                # Only now, as EarlyStopping has swapped the weights.
                model._run_state = self.state(self._is_unfinished(history.stop_reason))
        self.team.share_weights(model)

    def _is_unfinished(self, stop_reason: str | None) -> bool:
        """Tell whether the next `fit` should resume this one.

        It should if time ran out, or if this one was interrupted and some callback has state.
        """
        if stop_reason is None and not self._undo.has_restored:
            return bool(self.callbacks.states())
        return stop_reason == TimeLimit.stop_reason

    def _run_to_resume(self, initial_epoch: int | None) -> RunState | None:
        """Return the model's last run, unless this fit starts a new one."""
        state = self.model._run_state
        if initial_epoch is not None:
            # Epoch 0 starts a new run, unless the last one was cut short within it.
            return state if state and (initial_epoch or not state.epoch) else None
        goes_on = state is not None and state.fingerprint is not None
        if state and goes_on and not self.team.rank:  # the other ranks may have other data
            has_use = state.position or any(type(x) is not Progress for x in self.callbacks.each)
            goes_on = bool(has_use) and state.fingerprint == self._data_fingerprint
        return state if all(self.team.gathered(goes_on)) else None

    def _epochs(self, epochs: range, history: History, interrupts: Interrupts) -> None:
        self._first_snapshot()
        ahead = self._look_ahead()
        try:
            for epoch in epochs:
                if self._is_stopping():
                    break
                self._epoch(epoch, history, ahead, epochs.stop - epoch)
        finally:
            if ahead is not None:
                interrupts.wait_for(ahead.rewind)
        history.stop_reason = self.callbacks.stop_reason if self._is_stopping() else "epochs"

    def _resume(self, earlier: RunState | None) -> None:
        position = earlier.position if earlier else None
        if position is not None and position["fingerprint"] != self._epoch_fingerprint():
            position = None  # the data or batches changed, so the epoch starts again
        self._resumed_position, self.has_begun = self.team.gathered(position)[0], True
        if earlier is not None:
            for name, layer in self.engine.network.named_modules():
                if name in earlier.modes:
                    layer.training = earlier.modes[name]
            self._logs = dict(earlier.logs)
            self.callbacks.resume(earlier.callbacks, earlier.epoch - 1, self._logs)
            self._refresh()

    def _epoch_fingerprint(self) -> int:
        """Return a number that changes with the rows, their batches or their metrics."""
        measured = sorted([*self.metrics, *["gradient_norm"] * self.callbacks.watch_gradients])
        plan = self.batching.size, self.batching.generator is None, self.batching.truncate
        return fingerprint(self.training, *plan, measured)

    @functools.cached_property
    def _data_fingerprint(self) -> int:
        return fingerprint(self.training, fingerprint(self.validation))

    def score_fingerprint(self, monitor: str) -> int:
        """Return a number that two fits share if they score one model alike on the same data."""
        loss = self.setup.objective.loss
        name = getattr(loss, "__name__", type(loss).__name__) if monitor.endswith("loss") else None
        source = self.validation if monitor.startswith("val_") else None
        identity = self.model._seed, [p.shape for p in self.engine.network.parameters()]
        return fingerprint(self.training if source is None else source, name, identity)

    def state(self, is_unfinished: bool = True) -> RunState:
        """Return what a later fit needs to go on from here."""
        position = self._resumed_position
        if self._so_far is not None and not self._undo.has_restored:
            position = {
                "fingerprint": self._epoch_fingerprint(),
                "shuffler": self._epoch_order,
                "steps": self._place[1],
                "tally": self._so_far.state_dict(),
                "carried": self.step.carried(),
            }
        switched = self.step.switched
        layers = self.engine.network.named_modules() if switched else ()
        return RunState(
            self._next_epoch,
            {k: float(x) for k, x in self._logs.items() if _is_number(x)},
            self.callbacks.states(),
            {name: bool(switched[id(x)]) for name, x in layers if id(x) in switched},
            position,
            self._data_fingerprint if is_unfinished else None,
        )

    def settings(self) -> str:
        """Return the settings that a callback may change, as text, so that a change is noticed."""
        network, groups = self.engine.network, self.setup.optimizer.param_groups
        return repr([
            network,
            self.step.switched,
            [p.requires_grad for p in network.parameters()],
            [{k: x for k, x in group.items() if k != "params"} for group in groups],
            [self._logs.get(name) for name in self._monitored],
        ])  # fmt: skip

    def _look_ahead(self) -> LookAhead | None:
        """Return a LookAhead, unless something needs to see the weights after each epoch."""
        is_plain = all(
            x is None for x in (self.validation, self.setup.schedule, self.batching.truncate)
        )
        is_unseen = self.callbacks.only_read_logs and not any(map(callable, self.metrics.values()))
        if is_plain and is_unseen and self.team.size == 1 and isinstance(self.training, Data):
            return LookAhead(self.training, self.batching, self.scan, self._undo, self._snapshot)
        return None

    def _is_stopping(self) -> bool:
        """Tell whether a callback has asked to stop, on any rank."""
        own = self.callbacks.stop_reason if self.model.stop_training else None
        if reason := next(filter(None, self.team.gathered(own)), None):
            self.model.stop_training, self.callbacks.stop_reason = True, reason
        return self.model.stop_training

    def _tally(self) -> Tally:
        return self.engine.tally(self.metrics, self.model._schema)

    def _refresh(self) -> None:
        self.step.refresh()
        self.scan = self.engine.training_scan(self.step)
        if self._own_trains:
            self._call_train()
        self._tensors = [
            *self.step.trained,
            *(x for module in self.setup.modules for x in module.buffers()),
            self.model._generator,
            self.model._shuffler,
        ]

    def _call_train(self) -> None:
        """Put layers with their own `train` method back in training mode, after any `eval`."""
        for loss in self.setup.modules[1:]:
            _restore_modes(filter(_overrides_train, loss.modules()))  # a loss keeps its own mode
        self.step.set_modes()

    def _epoch(
        self, epoch: int, history: History, ahead: LookAhead | None, epochs_left: int
    ) -> None:
        callbacks, tally = self.callbacks, self._tally()
        callbacks.call("on_epoch_begin", epoch, {})
        if not callbacks.are_built_in:  # a user's callback may have changed anything
            self._refresh()
            self._first_snapshot()
        self._place = self._snapshot_place = epoch, 0
        self.team.share_generators(self.model)
        if ahead and not self._resumed_position and ahead.take_epoch(tally, epochs_left):
            self._rows_done += self._rows or 0
            callbacks.progress(self._rows_done, tally)
        else:
            self._train(tally)
        self.team.share_buffers(self.model)
        tally = tally.pooled(self.team)
        self._so_far = self._so_far and tally
        logs, penalties = tally.logs(), {"loss": tally.penalty}
        self.penalties = penalties  # the part of each loss that is l2, for callbacks
        if callbacks.watch_gradients:
            logs["gradient_norm"] = float(np.sqrt(tally.gradients.sum(1)).mean())
            callbacks.call("on_gradients", epoch, self._norms_by_layer(tally))
        if self.validation is not None:
            scores = self._validate(self.validation)
            logs |= scores.logs("val_")
            penalties["val_loss"] = scores.penalty
        self._step_schedule(logs)  # before a checkpoint, which must resume where this leaves off
        self._logs = logs
        if not self.is_cut_short:
            self._so_far, self._next_epoch = None, epoch + 1
            self.model.epochs_trained += 1
        callbacks.end_epoch(epoch, logs, not self.is_cut_short)
        history.add(epoch, logs, penalties)

    @functools.cached_property
    def _validation_batching(self) -> Batching:
        assert self.validation is not None
        return self.engine.validation_batching(self.validation, self.batching.size)

    def _validate(self, source: Source) -> Tally:
        self.callbacks.call("on_test_begin", {})
        batching = self._validation_batching
        scores = self.engine.evaluate(source, batching, self.metrics, self.model._schema, self.team)
        if self._own_trains:
            self._call_train()
        self.callbacks.call("on_test_end", scores.logs())
        return scores

    def _begin_epoch(self, tally: Tally) -> int:
        """Restore the position in an interrupted epoch, if any, and return the steps to skip."""
        position, steps = self._resumed_position, 0
        if position is not None:
            self.model._shuffler.copy_(position["shuffler"])
            self.step.carry_on(position["carried"])
            if not self.team.rank:  # the saved sums cover all ranks, so only one loads them
                tally.load_state_dict(position["tally"])
            steps = position["steps"]
            self._place = self._snapshot_place = self._place[0], steps
        self._epoch_order = download(self.model._shuffler._array)
        self._so_far, self._resumed_position = tally, None
        return steps

    def _train(self, tally: Tally) -> None:
        to_skip = self._begin_epoch(tally)
        callbacks, chunks = self.callbacks, self.team.chunks(self.training, self.batching)
        due = time.perf_counter() + SECONDS_BETWEEN_SNAPSHOTS
        for index in itertools.count():
            with self._undo:
                if (chunk := next(chunks, None)) is None:
                    break
            if skipped := to_skip and min(to_skip, steps_in(chunk)):
                to_skip -= skipped
                self._rows_done += chunk.rows * skipped // steps_in(chunk)
                if skipped == steps_in(chunk):
                    continue
                chunk = without_first(chunk, skipped)
            if callbacks.watch_batches:
                callbacks.call("on_train_batch_begin", index, {})
                self._refresh()
            with self._undo:
                is_whole = self._run_chunk(chunk, tally)
                if callbacks.watch_batches or any(self.team.gathered(time.perf_counter() > due)):
                    self._keep_snapshot()
                    due = time.perf_counter() + SECONDS_BETWEEN_SNAPSHOTS
            if callbacks.watch_batches:
                self._so_far = tally.pooled(self.team)
                callbacks.call("on_train_batch_end", index, self._so_far.logs())
            self._report(self._rows_done, tally)
            if self._is_stopping():
                # A batch taken from a one-shot generator, just to look, would be lost.
                is_one_shot = isinstance(self.training, Stream) and self.training.is_one_shot
                self.is_cut_short = not is_whole or is_one_shot or next(chunks, None) is not None
                break
        with self._undo:
            self._keep_snapshot()

    def _report(self, rows: int, tally: Tally) -> bool:
        stop = self.callbacks.progress(rows, tally)
        if self._own_trains and not self.callbacks.are_built_in:  # a user's may have predicted
            self._call_train()
        return stop

    def _run_chunk(self, chunk: Chunk, tally: Tally) -> bool:
        """Train on a chunk. Return False if a callback stopped it partway."""
        (epoch, first), steps = self._place, steps_in(chunk)

        def pause(done: int) -> bool:
            stop = self._report(self._rows_done + chunk.rows * done // steps, tally)
            return stop and self.team.size == 1  # the others would wait for its gradients

        results, done = self.scan(chunk.batches, pause)
        self._rows_done += chunk.rows * done // steps
        self._place = epoch, first + done
        own_fault = None
        if not tally.add(chunk, results, done):
            losses = download(results[0])[:done]
            bad = int(np.isfinite(losses).argmin())
            own_fault = bad, str(losses[bad])
        if faults := [fault for fault in self.team.gathered(own_fault) if fault]:
            bad, loss = min(faults)
            raise self._diverged(f"the loss became {loss} at", first + bad + 1)
        return done == steps

    def _snapshot(self) -> None:
        self._undo.renew(self._tensors, self.setup.optimizer)

    def _first_snapshot(self) -> None:
        try:
            self._snapshot()
        except NotFinite:
            raise FloatingPointError(
                "some weights are NaN or inf before the first step; load or initialise them again"
            ) from None

    def _keep_snapshot(self) -> None:
        try:
            self._snapshot()
        except NotFinite:
            raise self._diverged(
                "a gradient or weight became NaN or inf by", self._place[1]
            ) from None
        self._snapshot_place, self.has_trained = self._place, True

    def _diverged(self, problem: str, batch: int) -> FloatingPointError:
        epoch, kept = self._snapshot_place
        return FloatingPointError(
            f"{problem} epoch {epoch + 1}, batch {batch}. Training is undone back to the finite "
            f"weights from before batch {kept + 1} of that epoch. Try a lower learning rate, "
            "compile(clip_norm=1.0), or inputs and targets scaled to about 1 (nn.Normalization)."
        )

    def _norms_by_layer(self, tally: Tally) -> dict[str, float]:
        layer_of = {
            p: name.rpartition(".")[0] or name for name, p in self.engine.network.named_parameters()
        }
        squares: dict[str, Any] = {}
        for p, column in zip(self.step.trained, tally.gradients.T):
            name = layer_of.get(p, "(outside the network)")
            squares[name] = squares.get(name, 0) + column
        order = dict.fromkeys([*layer_of.values(), *squares])
        return {name: float(np.sqrt(squares[name]).mean()) for name in order if name in squares}

    def _step_schedule(self, logs: dict[str, Any]) -> None:
        schedule = self.setup.schedule
        if schedule is None:
            return
        logs["learning_rate"] = float(self.setup.optimizer.param_groups[0]["lr"])
        if self.is_cut_short:
            return
        if isinstance(schedule, ReduceLROnPlateau):
            default = "val_loss" if "val_loss" in logs else "loss"
            schedule.step(looked_up(logs, schedule.monitor or default))
        else:
            schedule.step()
