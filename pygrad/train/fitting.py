"""The epochs of `Model.fit`: steps, validation, the schedule and the callbacks, in their order."""

import contextlib
import itertools
import math
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import nn
from ..callbacks import Callback
from ..callbacks.base import CallbackList, looked_up
from ..kernels.checks import NotFinite
from ..kernels.dispatch import download
from ..optim.lr_scheduler import ReduceLROnPlateau
from .ahead import LookAhead
from .data import Batching, Chunk, Data
from .history import History
from .preparation import Source
from .safety import Interrupts, Snapshot, Undo
from .tally import OF_CLASSES, OF_VALUES, Tally

if TYPE_CHECKING:
    from .model import Model

SECONDS_BETWEEN_SNAPSHOTS = 1.0


class Fitting:
    """One call of `fit`. Making it checks the callbacks, and changes nothing."""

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
        has_batch_norm = any(
            isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d) for m in model.network.modules()
        )
        self.batching = batching._replace(
            one_at_a_time=self.callbacks.watch_batches, joins_lone_row=has_batch_norm
        )
        # A user's loss may depend on the size of its batch.
        self.validation_size = None if self.setup.objective.task else batching.size
        self.metrics = dict(self.setup.metrics)
        self._add_monitored_metrics()
        self._rows = len(training) if isinstance(training, Data) else None
        self._rows_done = 0
        self._place = self._snapshot_place = 0, 0  # the epoch, and the batches done in it
        self._undo = Undo()
        self.process = os.getpid()
        self.has_trained = False  # beyond what an error would undo

    def _add_monitored_metrics(self) -> None:
        watchers = [*self.callbacks.each, self.setup.schedule]
        wanted = [name for x in watchers if isinstance(name := getattr(x, "monitor", None), str)]
        of_all = itertools.chain(*self.team.gathered(wanted))  # callbacks may differ by rank
        for name in (name.removeprefix("val_") for name in of_all):
            if name in OF_CLASSES + OF_VALUES:
                self.metrics.setdefault(name, name)
        if not self.callbacks.are_built_in:  # a user's may add to the logs
            return
        prefixes = ["", "val_"] if self.validation is not None else [""]
        logs = dict.fromkeys(
            prefix + name for prefix in prefixes for name in ("loss", *self.metrics)
        )
        if self.callbacks.watch_gradients:
            logs["gradient_norm"] = None
        for name in wanted:
            looked_up(logs, name)  # raises now, and not after an epoch's work

    def run(self, epochs: range, history: History) -> None:
        """Train, and fill in the history."""
        model, callbacks = self.model, self.callbacks
        self.step, self.scan = self.engine.training(
            self._tally(),
            model._schema,
            callbacks.watch_gradients,
            model._generator._array,
            self.team,
        )
        self.team.share_model(model)
        self._refresh()
        if not self.step.trained:
            raise ValueError("there is nothing to train: all the optimizer's parameters are frozen")
        rows = self._rows
        steps = rows and math.ceil(rows / (self.batching.size or rows))
        model.stop_training = False
        logs: dict[str, Any] = {}
        callbacks.join(
            model,
            {"epochs": epochs.stop, "initial_epoch": epochs.start, "steps": steps, "rows": rows},
        )
        interrupts = Interrupts()
        with interrupts, contextlib.closing(callbacks):
            self.step.uninterrupted = interrupts.wait_for
            self._undo.snapshot = self._first_snapshot()
            callbacks.call("on_train_begin", logs)
            ahead = self._look_ahead()
            try:
                for epoch in epochs:
                    if self._is_stopping():
                        break
                    logs = self._epoch(epoch, history, ahead, epochs.stop - epoch)
            finally:
                if ahead is not None:
                    interrupts.wait_for(ahead.rewind)
            history.stop_reason = callbacks.stop_reason if self._is_stopping() else "epochs"
            callbacks.call("on_train_end", logs)
        self.team.share_weights(model)

    def _look_ahead(self) -> LookAhead | None:
        """Return a way to train several epochs at once, if nothing would notice."""
        is_plain = all(
            x is None for x in (self.validation, self.setup.schedule, self.batching.truncate)
        )
        is_unseen = self.callbacks.only_read_logs and not any(map(callable, self.metrics.values()))
        if is_plain and is_unseen and self.team.size == 1 and isinstance(self.training, Data):
            return LookAhead(self.training, self.batching, self.scan, self._undo, self._snapshot)
        return None

    def _is_stopping(self) -> bool:
        """Tell whether a callback has asked to stop, in any member of the team."""
        own = self.callbacks.stop_reason if self.model.stop_training else None
        if reason := next(filter(None, self.team.gathered(own)), None):
            self.model.stop_training, self.callbacks.stop_reason = True, reason
        return self.model.stop_training

    def _tally(self) -> Tally:
        return self.engine.tally(self.metrics, self.model._schema)

    def _refresh(self) -> None:
        self.step.refresh()
        self._tensors = [
            *self.step.trained,
            *self.engine.network.buffers(),
            self.model._generator,
            self.model._shuffler,
        ]

    def _epoch(
        self, epoch: int, history: History, ahead: LookAhead | None, epochs_left: int
    ) -> dict[str, Any]:
        callbacks, tally = self.callbacks, self._tally()
        callbacks.call("on_epoch_begin", epoch, {})
        if not callbacks.are_built_in:  # a user's may have changed anything
            self._refresh()
            self._undo.snapshot = self._first_snapshot()
        self._place = self._snapshot_place = epoch, 0
        self.team.share_generators(self.model)
        if ahead is not None and ahead.take_epoch(tally, epochs_left):
            self._rows_done += self._rows or 0
            callbacks.progress(self._rows_done, tally)
        else:
            self._train(tally)
        self.team.share_buffers(self.model)
        tally = tally.pooled(self.team)
        logs, penalties = tally.logs(), {"loss": tally.penalty}
        self.penalties = penalties  # the part of each loss that is l2, for callbacks
        if callbacks.watch_gradients:
            logs["gradient_norm"] = float(np.sqrt(tally.gradients.sum(1)).mean())
            callbacks.call("on_gradients", epoch, self._norms_by_layer(tally))
        if self.validation is not None:
            callbacks.call("on_test_begin", {})
            scores = self.engine.evaluate(
                self.validation, self.validation_size, self.metrics, self.model._schema, self.team
            )
            callbacks.call("on_test_end", scores.logs())
            logs |= scores.logs("val_")
            penalties["val_loss"] = scores.penalty
        self._step_schedule(logs)  # before a checkpoint, which must resume where this leaves off
        self.model.epochs_trained += 1
        callbacks.call("on_epoch_end", epoch, logs)
        history.add(epoch, logs, penalties)
        return logs

    def _train(self, tally: Tally) -> None:
        callbacks, chunks = self.callbacks, self.team.chunks(self.training, self.batching)
        due = time.perf_counter() + SECONDS_BETWEEN_SNAPSHOTS
        for index in itertools.count():
            with self._undo:
                if (chunk := next(chunks, None)) is None:
                    break
            if callbacks.watch_batches:
                callbacks.call("on_train_batch_begin", index, {})
                self._refresh()
            with self._undo:
                self._run_chunk(chunk, tally)
                if callbacks.watch_batches or any(self.team.gathered(time.perf_counter() > due)):
                    self._keep_snapshot()
                    due = time.perf_counter() + SECONDS_BETWEEN_SNAPSHOTS
            if callbacks.watch_batches:
                callbacks.call("on_train_batch_end", index, tally.pooled(self.team).logs())
            callbacks.progress(self._rows_done, tally)
            if self._is_stopping():
                break
        with self._undo:
            self._keep_snapshot()

    def _run_chunk(self, chunk: Chunk, tally: Tally) -> None:
        (epoch, first), steps = self._place, chunk.batches.x.layout.shape[0]

        def pause(done: int) -> bool:
            stop = self.callbacks.progress(self._rows_done + chunk.rows * done // steps, tally)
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

    def _snapshot(self) -> Snapshot:
        return Snapshot(self._tensors, self.setup.optimizer)

    def _first_snapshot(self) -> Snapshot:
        try:
            return self._snapshot()
        except NotFinite:
            raise FloatingPointError(
                "some weights are NaN or inf before the first step; load or initialise them again"
            ) from None

    def _keep_snapshot(self) -> None:
        try:
            self._undo.snapshot = self._snapshot()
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
        if isinstance(schedule, ReduceLROnPlateau):
            default = "val_loss" if "val_loss" in logs else "loss"
            schedule.step(looked_up(logs, schedule.monitor or default))
        else:
            schedule.step()
