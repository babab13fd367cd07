"""The epochs of `Model.fit`: steps, validation, the schedule and the callbacks, in their order."""

import contextlib
import functools
import itertools
import math
import numbers
import os
import time
from collections.abc import Iterable, Sequence

import numpy as np

from .. import nn
from ..callbacks import Callback, TimeLimit
from ..callbacks.base import CallbackList, Logs, monitored_value
from ..callbacks.reporting import Progress
from ..kernels.blocks import Setting
from ..kernels.checks import NotFinite
from ..kernels.dispatch import download
from ..kernels.dtypes import NDArray
from ..metrics import METRICS
from ..nn.module import per_thread
from ..optim.lr_scheduler import ReduceLROnPlateau
from .baseline import TargetSample
from .data import Source, fingerprint
from .data.arrays import Batching, Chunk, Dataset
from .data.streams import Stream
from .history import History
from .metrics import MetricAccumulator
from .network import BatchNorm, ForwardContext
from .recovery import EpochPosition, Rollback, RunState, Snapshots
from .runner import EpochsAhead
from .state import TrainingState

SECONDS_BETWEEN_SNAPSHOTS = 1.0


class FitLoop:
    """One call of `fit`, on checked data. The constructor checks the callbacks; `run` trains.

    The methods go from the whole run down to one chunk. Then come the layers' modes, snapshots,
    and resuming.
    """

    def __init__(
        self,
        model: TrainingState,
        training: Source,
        validation: Source | None,
        batching: Batching,
        callbacks: Sequence[Callback],
    ) -> None:
        self.model, self.training, self.validation = model, training, validation
        self.runner, self.config, self.process_group = (
            model._runner,
            model._compiled(),
            model._process_group,
        )
        self.callbacks = CallbackList(callbacks, model)
        self._has_batch_hooks = any(self.process_group.all_gather(self.callbacks.has_batch_hooks))
        layers = [layer for module in self.config.modules for layer in module.modules()]
        self._batch_norms = [layer for layer in layers if isinstance(layer, BatchNorm)]
        #: These may keep their mode in attributes of their own, which all threads share.
        self._layers_with_own_train = list(filter(_overrides_train, layers))
        self.metrics = dict(self.config.metrics)
        self._monitored = self._add_monitored_metrics()

        sample = TargetSample(training, self.runner.network, batching.size)
        self.history = History._for_fit(sample, self.config, layers, callbacks)
        self.batching = batching._replace(
            one_at_a_time=self._has_batch_hooks,
            min_rows=2 if self._batch_norms else 1,
            on_merged=sample.add_merged if isinstance(training, Stream) else None,
        )
        wanted = self._new_accumulator().needs()
        if self.callbacks.wants_gradients:
            wanted |= {"gradient_squares"}
        self.step = self.runner.training_step(
            model._spec.decision_rule, wanted, model._generator._array, self.process_group
        )
        self._snapshots = Snapshots(self.config.optimizer)
        self._rollback = Rollback(self._snapshots.restore)

        self._rows = len(training) if isinstance(training, Dataset) else None
        self._rows_done = self._next_epoch = 0
        self._position = self._snapshot_position = 0, 0  # the epoch, and the batches done in it
        #: While an epoch is unfinished: the shuffler's state at its start, and its metrics so far.
        self._open_epoch: tuple[NDArray, MetricAccumulator] | None = None
        self._resumed_position: EpochPosition | None = None  # kept until that epoch begins
        self._logs: Logs = {}
        self.penalties: dict[str, float] = {}  # the l2 part of each loss in the logs
        self.has_begun = self.is_cut_short = False
        self.has_trained = False  # whether any training would survive an error's rollback
        self.pid = os.getpid()

    def _add_monitored_metrics(self) -> list[str]:
        """Measure what the callbacks and the schedule monitor, and return its names in the logs."""
        loss = self.config.objective.loss
        monitored = [name for x in self.callbacks.items for name in x._monitored(loss)]
        if isinstance(schedule_monitor := getattr(self.config.schedule, "monitor", None), str):
            monitored.append(schedule_monitor)
        for name in itertools.chain(*self.process_group.all_gather(monitored)):  # ranks may differ
            if (name := name.removeprefix("val_")) in METRICS:
                self.metrics.setdefault(name, name)
        if self.callbacks.have_no_user_code:  # a user's callback may add to the logs
            logged = ["loss", *self.metrics]
            if self.validation is not None:
                logged += ["val_" + name for name in logged]
            if self.callbacks.wants_gradients:
                logged.append("gradient_norm")
            for name in monitored:  # raise now, and not after an epoch's work
                monitored_value(dict.fromkeys(logged, 0.0), name)
        return monitored

    def _new_accumulator(self) -> MetricAccumulator:
        sums_rows = self.config.objective.sums_rows
        return MetricAccumulator(self.metrics, sums_rows, self.model._spec.classes)

    def run(self, epochs: int, initial_epoch: int | None) -> None:
        """Train, and fill the history."""
        model, callbacks, config, step = self.model, self.callbacks, self.config, self.step
        earlier = self._run_to_resume(initial_epoch)
        if initial_epoch is None:
            initial_epoch = earlier.epoch if earlier else 0
            epochs += initial_epoch
        # A batch norm that the user put in eval mode stays frozen, unless the whole network was in
        # eval mode.
        norms = self._batch_norms if config.network.training else ()
        step.modes = {id(norm): False for norm in norms if not norm.training}
        self.process_group.broadcast_state([*config.modules, config.optimizer, config.schedule])
        model._seed = self.process_group.broadcast(model._seed)
        model.epochs_trained = self.process_group.broadcast(model.epochs_trained)
        self._sync_with_callbacks()
        if not step.trained:
            raise ValueError("there is nothing to train: all the optimizer's parameters are frozen")
        rows = self._rows
        steps = None if rows is None else math.ceil(rows / (self.batching.size or rows))
        model.stop_training, self._next_epoch = False, initial_epoch
        callbacks.attach(
            {"epochs": epochs, "initial_epoch": initial_epoch, "steps": steps, "rows": rows}
        )
        try:
            with (
                step.interrupts,
                Setting(per_thread, "mode_changes", step.modes),
                contextlib.closing(callbacks),
            ):
                callbacks.call("on_train_begin", {})
                self._resume(earlier)
                self._run_epochs(range(initial_epoch, epochs))
                callbacks.call("on_train_end", self._logs)
        finally:
            _restore_modes(self._layers_with_own_train)
            if self.has_begun:  # only now, as EarlyStopping has swapped the weights
                model._run_state = self.state(self._is_unfinished())
        self.process_group.broadcast_state(
            config.modules
        )  # rank 0's callbacks may have set the weights

    def _run_epochs(self, epochs: range) -> None:
        self._take_first_snapshot()
        ahead = self._epochs_ahead()
        try:
            for epoch in epochs:
                if self._is_stopping():
                    break
                self._run_epoch(epoch, ahead, epochs.stop - epoch)
        finally:
            if ahead is not None:
                self.step.interrupts.run_uninterrupted(ahead.rewind)
        self.history.stop_reason = self.callbacks.stop_reason if self._is_stopping() else "epochs"

    def _epochs_ahead(self) -> EpochsAhead | None:
        """Return an EpochsAhead, unless something needs to see the weights after each epoch."""
        extras = self.validation, self.config.schedule, self.batching.truncate
        has_no_extras = all(x is None for x in extras) and self.process_group.size == 1
        nothing_reads_weights = self.callbacks.only_read_logs and not any(
            map(callable, self.metrics.values())
        )
        if has_no_extras and nothing_reads_weights and isinstance(self.training, Dataset):
            return EpochsAhead(
                self.training, self.batching, self.step, self._batch_loop, self._snapshots
            )
        return None

    def _is_stopping(self) -> bool:
        """Tell whether a callback has asked to stop, on any rank."""
        local_reason = self.callbacks.stop_reason if self.model.stop_training else None
        if reason := next(filter(None, self.process_group.all_gather(local_reason)), None):
            self.model.stop_training, self.callbacks.stop_reason = True, reason
        return self.model.stop_training

    def _run_epoch(self, epoch: int, ahead: EpochsAhead | None, epochs_left: int) -> None:
        model, callbacks, accumulator = self.model, self.callbacks, self._new_accumulator()
        callbacks.call("on_epoch_begin", epoch, {})
        if not callbacks.have_no_user_code:  # a user's callback may have changed anything
            self._sync_with_callbacks()
            self._take_first_snapshot()
        self._position = self._snapshot_position = epoch, 0
        self.process_group.broadcast_generators(model._generator, model._shuffler)
        if ahead and not self._resumed_position and ahead.take_epoch(accumulator, epochs_left):
            self._rows_done += self._rows or 0
            callbacks.call("on_progress", self._rows_done, accumulator)
        else:
            self._run_chunks(accumulator)
        if self.process_group.size > 1:
            self.process_group.broadcast_buffers(self.config.modules)
            accumulator = self._all_reduced(accumulator)

        logs: Logs = accumulator.logs()
        self.penalties = {"loss": accumulator.penalty}
        if callbacks.wants_gradients:
            squares = accumulator.gradient_squares
            logs["gradient_norm"] = float(np.sqrt(squares.sum(1)).mean())
            callbacks.call("on_gradients", epoch, self._norms_by_layer(squares))
        if self.validation is not None:
            scores = self._validate(self.validation)
            logs |= scores.logs("val_")
            self.penalties["val_loss"] = scores.penalty
        self._step_schedule(logs)  # before a checkpoint, which must resume where this leaves off
        self._logs = logs
        if not self.is_cut_short:
            self._open_epoch, self._next_epoch = None, epoch + 1
            model.epochs_trained += 1
        callbacks.end_epoch(epoch, logs, not self.is_cut_short)
        self.history.add(epoch, logs, self.penalties)

    def _run_chunks(self, accumulator: MetricAccumulator) -> None:
        """Train for one epoch, or until a callback stops it."""
        callbacks, to_skip = self.callbacks, self._begin_epoch(accumulator)
        chunks = self.process_group.local_chunks(self.training, self.batching)
        if self.batching.on_merged is not None:  # one epoch gives enough of a sample
            self.batching = self.batching._replace(on_merged=None)
        snapshot_due = time.perf_counter() + SECONDS_BETWEEN_SNAPSHOTS
        for index in itertools.count():
            with self._rollback:
                if (chunk := next(chunks, None)) is None:
                    break
            if to_skip:
                skipped = min(to_skip, chunk.batch_count)
                to_skip -= skipped
                self._rows_done += chunk.rows * skipped // chunk.batch_count
                if skipped == chunk.batch_count:
                    continue
                chunk = chunk.without_first(skipped)
            if self._has_batch_hooks:
                callbacks.call("on_train_batch_begin", index, {})
                self._sync_with_callbacks()
            with self._rollback:
                is_whole = self._run_chunk(chunk, accumulator)
                is_late = time.perf_counter() > snapshot_due
                if self._has_batch_hooks or any(self.process_group.all_gather(is_late)):
                    self._take_snapshot()
                    snapshot_due = time.perf_counter() + SECONDS_BETWEEN_SNAPSHOTS
            if self._has_batch_hooks:
                so_far = (
                    self._all_reduced(accumulator) if self.process_group.size > 1 else accumulator
                )
                callbacks.call("on_train_batch_end", index, so_far.logs())
            self._report_progress(self._rows_done, accumulator)
            if self._is_stopping():
                # Peeking at a one-shot generator would lose a batch.
                is_one_shot = isinstance(self.training, Stream) and self.training.is_one_shot
                self.is_cut_short = not is_whole or is_one_shot or next(chunks, None) is not None
                break
        with self._rollback:
            self._take_snapshot()

    def _run_chunk(self, chunk: Chunk, accumulator: MetricAccumulator) -> bool:
        """Train on a chunk. Return False if a callback stopped it partway."""
        (epoch, first), batch_count = self._position, chunk.batch_count

        def on_progress(done: int) -> bool:
            self._report_progress(self._rows_done + chunk.rows * done // batch_count, accumulator)
            # A rank cannot stop alone, as the others would wait for its gradients.
            return self.model.stop_training and self.process_group.size == 1

        stacked, done = self._batch_loop(chunk.batches.arguments, on_progress)
        self._rows_done += chunk.rows * done // batch_count
        self._position = epoch, first + done
        results, local_failure = self.step.to_results(chunk, stacked), None
        if not accumulator.add(results, slice(done)):
            bad = int(np.isfinite(results.loss[:done]).argmin())
            local_failure = bad, str(results.loss[bad])
        if failures := [x for x in self.process_group.all_gather(local_failure) if x is not None]:
            bad, loss = min(failures)
            raise self._divergence_error(f"the loss became {loss} at", first + bad + 1)
        return done == batch_count

    def _report_progress(self, rows: int, accumulator: MetricAccumulator) -> None:
        self.callbacks.call("on_progress", rows, accumulator)
        if self._layers_with_own_train and not self.callbacks.have_no_user_code:
            self._return_to_training_mode()  # a user's callback may have called predict

    def _all_reduced(self, accumulator: MetricAccumulator) -> MetricAccumulator:
        """Return the metrics of all the ranks, and keep them for a checkpoint within the epoch."""
        accumulator = accumulator.all_reduced(self.process_group.all_gather)
        if self._open_epoch is not None:
            self._open_epoch = self._open_epoch[0], accumulator
        return accumulator

    def _norms_by_layer(self, squares: NDArray) -> dict[str, float]:
        named = self.config.network.named_parameters()
        layer_of = {p: name.rpartition(".")[0] or name for name, p in named}
        columns: dict[str, list[NDArray]] = {name: [] for name in layer_of.values()}
        for p, column in zip(self.step.trained, squares.T):
            columns.setdefault(layer_of.get(p, "(outside the network)"), []).append(column)
        return {
            name: float(np.sqrt(sum(layer_columns)).mean())
            for name, layer_columns in columns.items()
            if layer_columns
        }

    @functools.cached_property
    def _validation_batching(self) -> Batching:
        assert self.validation is not None
        return self.runner.validation_batching(self.validation, self.batching.size)

    def _validate(self, source: Source) -> MetricAccumulator:
        self.callbacks.call("on_test_begin", {})
        batching = self._validation_batching
        scores = self.runner.evaluate(
            source, batching, self.metrics, self.model._spec, self.process_group
        )
        if self._layers_with_own_train:
            self._return_to_training_mode()
        self.callbacks.call("on_test_end", scores.logs())
        return scores

    def _step_schedule(self, logs: Logs) -> None:
        schedule = self.config.schedule
        if schedule is None:
            return
        logs["learning_rate"] = float(self.config.optimizer.param_groups[0]["lr"])
        if self.is_cut_short:
            return
        if isinstance(schedule, ReduceLROnPlateau):
            default = "val_loss" if "val_loss" in logs else "loss"
            schedule.step(monitored_value(logs, schedule.monitor or default))
        else:
            schedule.step()

    # What callbacks may change: which parameters train, and the layers' modes.

    def _sync_with_callbacks(self) -> None:
        self.step.refresh()
        self._batch_loop = self.runner.training_loop(self.step)
        if self._layers_with_own_train:
            self._return_to_training_mode()
        buffers = [x for module in self.config.modules for x in module.buffers()]
        random_states = self.model._generator, self.model._shuffler
        self._snapshots.tensors = [*self.step.trained, *buffers, *random_states]

    def _return_to_training_mode(self) -> None:
        """Call `train` on the layers that override it, after any `eval`."""
        for loss in self.config.modules[1:]:
            _restore_modes(filter(_overrides_train, loss.modules()))  # a loss keeps its own mode
        self.step.set_modes()

    def settings(self) -> str:
        """Return the settings that a callback may change, as text, so that a change is noticed."""
        network, groups = self.config.network, self.config.optimizer.param_groups
        is_trained = [p.requires_grad for p in network.parameters()]
        options = [{k: x for k, x in group.items() if k != "params"} for group in groups]
        monitored = [self._logs.get(name) for name in self._monitored]
        return repr([network, self.step.modes, is_trained, options, monitored])

    # Snapshots, to which an error rolls back.

    def _take_first_snapshot(self) -> None:
        try:
            self._snapshots.take()
        except NotFinite:
            raise FloatingPointError(
                "some weights are NaN or inf before the first step; load or initialise them again"
            ) from None

    def _take_snapshot(self) -> None:
        try:
            self._snapshots.take()
        except NotFinite:
            problem = "a gradient or weight became NaN or inf by"
            raise self._divergence_error(problem, self._position[1]) from None
        self._snapshot_position, self.has_trained = self._position, True

    def _divergence_error(self, problem: str, batch: int) -> FloatingPointError:
        epoch, kept = self._snapshot_position
        return FloatingPointError(
            f"{problem} epoch {epoch + 1}, batch {batch}. Training is undone back to the finite "
            f"weights from before batch {kept + 1} of that epoch. Try a lower learning rate, "
            "compile(clip_norm=1.0), or inputs and targets scaled to about 1 (nn.Normalization)."
        )

    # Resuming an earlier run, and leaving the state for a later one.

    def _run_to_resume(self, initial_epoch: int | None) -> RunState | None:
        """Return the model's last run, unless this fit starts a new one."""
        state = self.model._run_state
        if initial_epoch is not None:
            # Epoch 0 starts a new run, unless the last one was cut short within it.
            return state if state and (initial_epoch or not state.epoch) else None
        resumes = state is not None and state.fingerprint is not None
        if (
            state and resumes and self.process_group.rank == 0
        ):  # the other ranks may have other data
            has_callbacks = any(type(x) is not Progress for x in self.callbacks.items)
            is_useful = bool(state.position) or has_callbacks
            resumes = is_useful and state.fingerprint == self._data_fingerprint
        return state if all(self.process_group.all_gather(resumes)) else None

    def _resume(self, earlier: RunState | None) -> None:
        position = earlier.position if earlier else None
        if position is not None and position["fingerprint"] != self._epoch_fingerprint():
            position = None  # the data or batches changed, so the epoch starts again
        self._resumed_position, self.has_begun = self.process_group.broadcast(position), True
        if earlier is not None:
            for name, layer in self.config.network.named_modules():
                if name in earlier.modes:
                    layer.training = earlier.modes[name]
            self._logs = dict(earlier.logs)
            self.callbacks.resume(earlier.callbacks, earlier.epoch - 1, self._logs)
            self._sync_with_callbacks()

    def _begin_epoch(self, accumulator: MetricAccumulator) -> int:
        """Restore the position in an interrupted epoch, if any, and return the steps to skip."""
        position, steps = self._resumed_position, 0
        if position is not None:
            self.model._shuffler.copy_(position["shuffler"])
            self.step.load_recurrent_states(position["carried"])
            if (
                self.process_group.rank == 0
            ):  # the saved sums cover all ranks, so only one loads them
                accumulator.load_state_dict(position["tally"])
            steps = position["steps"]
            self._position = self._snapshot_position = self._position[0], steps
        self._open_epoch = download(self.model._shuffler._array), accumulator
        self._resumed_position = None
        return steps

    def state(self, is_unfinished: bool = True) -> RunState:
        """Return what a later fit needs to go on from here."""
        position = self._resumed_position
        if self._open_epoch is not None and not self._snapshots.has_restored:
            shuffler, accumulator = self._open_epoch
            position = {
                "fingerprint": self._epoch_fingerprint(),
                "shuffler": shuffler,
                "steps": self._position[1],
                "tally": accumulator.state_dict(),
                "carried": self.step.recurrent_states(),
            }
        modes = self.step.modes
        layers = self.config.network.named_modules() if modes else ()
        return RunState(
            self._next_epoch,
            {name: float(x) for name, x in self._logs.items() if _is_number(x)},
            self.callbacks.states(),
            {name: bool(modes[id(x)]) for name, x in layers if id(x) in modes},
            position,
            self._data_fingerprint if is_unfinished else None,
        )

    def _is_unfinished(self) -> bool:
        """Tell whether the next `fit` should resume this one.

        It should if time ran out, or if this one was interrupted and some callback has state.
        """
        if self.history.stop_reason is None and not self._snapshots.has_restored:
            return bool(self.callbacks.states())
        return self.history.stop_reason == TimeLimit.stop_reason

    def _epoch_fingerprint(self) -> int:
        """Return a number that changes with the rows, their batches or their metrics."""
        measured = [*self.metrics, *(["gradient_norm"] if self.callbacks.wants_gradients else [])]
        batch_settings = self.batching.size, self.batching.generator is None, self.batching.truncate
        return fingerprint(self.training, *batch_settings, sorted(measured))

    @functools.cached_property
    def _data_fingerprint(self) -> int:
        return fingerprint(self.training, fingerprint(self.validation))

    def score_fingerprint(self, monitor: str) -> int:
        """Return a number that two fits share if they score one model alike on the same data."""
        loss = self.config.objective.loss
        name = getattr(loss, "__name__", type(loss).__name__) if monitor.endswith("loss") else None
        source = self.validation if monitor.startswith("val_") else None
        identity = self.model._seed, [p.shape for p in self.config.network.parameters()]
        return fingerprint(self.training if source is None else source, name, identity)


def _is_number(x: object) -> bool:
    return isinstance(x, float | numbers.Real) or getattr(x, "shape", None) == ()


def _overrides_train(layer: nn.Module) -> bool:
    return type(layer).train is not nn.Module.train or "train" in vars(layer)


def _restore_modes(layers: Iterable[nn.Module]) -> None:
    """Call each layer's `train` with the mode that the layer has outside `fit`."""
    for layer in layers:
        ForwardContext(layer, layer.training)  # its constructor calls `layer.train`
