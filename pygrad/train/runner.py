"""Running steps over many batches: whether C replays them, and how much runs at once."""

import functools
import math
import time
from collections import deque
from collections.abc import Callable

import numpy as np

from .. import nn, optim
from ..config import backend
from ..jit.batch_loop import BatchLoop
from ..kernels.array import Array
from ..kernels.checks import NotFinite
from ..kernels.dispatch import download, tracing
from ..kernels.dtypes import NDArray
from ..kernels.layout import Shape
from ..kernels.tracer import Tracer
from ..nn.module import is_users_code
from ..optim.fused import FusedOptimizer
from ..tensor import Tensor
from .compile import TrainingConfig
from .data import Source
from .data.arrays import Batching, Dataset
from .data.spec import DataSpec, DecisionRule
from .metrics import MetricAccumulator, Metrics, StepResults
from .network import encoder_of
from .process_group import ProcessGroup
from .recovery import Snapshot, Snapshots
from .step import FROM_OUTPUT, EvaluationStep, TrainingStep, prediction_step

STEPS_BEFORE_RECORDING = 8  # of inference, whose shapes may never come again
#: The most values in one array of a batch. Validation's is lower, to add little memory to a fit.
PREDICTION_VALUES, VALIDATION_VALUES = 1 << 21, 1 << 19
PROBE_ROWS = 2
MAX_SHAPES = 1024
SECONDS_AHEAD = 0.004  # the most work that a stop can waste
MIN_EPOCHS_AHEAD = 4


class Runner:
    """Runs one network under one `compile`. It caches steps and loops, to record each once."""

    def __init__(self, network: nn.Module, config: TrainingConfig | None, jit: bool | str) -> None:
        self.network, self.config, self.jit = network, config, jit
        self.output_loop = self._new_loop(prediction_step(network), [network])
        self.has_encoder = encoder_of(network) is not None
        self._classifier_loops: dict[tuple[str, DecisionRule], BatchLoop] = {}
        self._evaluations: dict[object, tuple[EvaluationStep, BatchLoop]] = {}
        self._training_steps: dict[object, TrainingStep] = {}
        self._training_loops: dict[object, BatchLoop] = {}
        self._values_per_row: dict[Shape, int] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Runner, (self.network, self.config, self.jit)

    def _new_loop(
        self,
        step: Callable[..., tuple[Tensor, ...]],
        parts: list[object],
        is_training: bool = False,
    ) -> BatchLoop:
        return BatchLoop(
            step,
            parts,
            lambda: _why_eager(self.jit, parts) is None,
            lambda: _why_eager("auto", parts) is None,
            0 if is_training or self.jit is True else STEPS_BEFORE_RECORDING,
        )

    def why_eager(self) -> str | None:
        """Return why a training step is not replayed, or None if it is."""
        parts = [self.config.objective.loss, self.config.optimizer] if self.config else []
        return _why_eager(self.jit, [self.network, *parts])

    def training_step(
        self,
        decision_rule: DecisionRule,
        wanted: frozenset[str],
        generator: Array,
        process_group: ProcessGroup,
    ) -> TrainingStep:
        """Return the training step that gives the `wanted` fields of StepResults."""
        assert self.config is not None
        if (key := (decision_rule, wanted, generator)) not in self._training_steps:
            parts = [self.network, self.config.objective.loss]
            self._training_steps[key] = TrainingStep(
                self.config, *key, process_group, lambda: _why_eager(self.jit, parts) is None
            )
        return self._training_steps[key]

    def training_loop(self, step: TrainingStep) -> BatchLoop:
        """Return the loop that runs a training step on each batch of a chunk.

        Replay's guards do not see the train or eval modes that callbacks have set, so each
        combination of those has its own loop.
        """
        layers = () if all(step.modes.values()) else self.network.modules()
        key = step, *(step.modes.get(id(layer)) for layer in layers)
        if key not in self._training_loops:
            parts = [self.network, step.config.objective.loss, step.config.optimizer]
            self._training_loops[key] = self._new_loop(step, parts, is_training=True)
        return self._training_loops[key]

    def evaluate(
        self,
        source: Source,
        batching: Batching,
        metrics: Metrics,
        spec: DataSpec,
        process_group: ProcessGroup,
    ) -> MetricAccumulator:
        """Go through the data once, without training."""
        assert self.config is not None
        accumulator = MetricAccumulator(metrics, self.config.objective.sums_rows, spec.classes)
        if (key := (spec.decision_rule, accumulator.needs())) not in self._evaluations:
            step = EvaluationStep(self.config, *key)
            parts = [self.network, self.config.objective.loss]
            self._evaluations[key] = step, self._new_loop(step, parts)
        step, loop = self._evaluations[key]
        for chunk in source.chunks(process_group.local_batching(batching)):
            stacked, steps = loop(chunk.batches.arguments)
            accumulator.add(step.to_results(chunk, stacked), slice(steps))
        return (
            accumulator.all_reduced(process_group.all_gather)
            if process_group.size > 1
            else accumulator
        )

    def classifier_loop(self, field: str, decision_rule: DecisionRule) -> BatchLoop:
        """Return the loop that gives the "decisions" or the "probabilities"."""
        if (key := (field, decision_rule)) not in self._classifier_loops:
            loss = None if self.config is None else self.config.objective.loss
            finish = functools.partial(FROM_OUTPUT[field], loss=loss, decision_rule=decision_rule)
            step = prediction_step(self.network, finish)
            self._classifier_loops[key] = self._new_loop(step, [self.network])
        return self._classifier_loops[key]

    def predict(
        self, data: Dataset, batch_size: int | None = None, loop: BatchLoop | None = None
    ) -> NDArray:
        """Return the outputs for all the rows, or what another loop gives."""
        whole, start = None, 0
        for chunk in data.chunks(self.inference_batching(data, batch_size)):
            (stacked,), _ = (loop or self.output_loop)(chunk.batches.inputs)
            part = download(stacked).reshape(chunk.rows, *stacked.layout.shape[2:])
            if chunk.rows == len(data):
                return part
            whole = np.empty((len(data), *part.shape[1:]), part.dtype) if whole is None else whole
            whole[start : start + chunk.rows] = part
            start += chunk.rows
        assert whole is not None
        return whole

    # Where the batch size cannot change the result, it is as large as memory allows. It follows
    # from shapes alone, so the same data always gets the same batches.

    def inference_batching(self, source: Source, size: int | None) -> Batching:
        """Return batches of the given size, or if that is None, of one that fits in memory."""
        if size is None and isinstance(source, Dataset):
            return self._largest_batching(source, PREDICTION_VALUES, 1)
        return Batching(size)

    def validation_batching(self, source: Source, training_size: int | None) -> Batching:
        """Return training's batches, or larger ones where those take little memory."""
        assert self.config is not None
        if self.config.objective.task is None:  # a user's loss may depend on the size of its batch
            return Batching(training_size)
        if isinstance(source, Dataset):
            return self._largest_batching(source, VALIDATION_VALUES, training_size or 1)
        return Batching(None)

    @functools.cached_property
    def _widest(self) -> int:
        return max((n for p in self.network.parameters() for n in p.shape), default=1)

    def _largest_batching(self, data: Dataset, values: int, min_rows: int) -> Batching:
        """Return batches of `min_rows` or more, and if possible with no array above `values`."""
        rows, row = min(len(data), data.default_batch), data.x.values.shape[1:]
        size = sum(math.prod(x.values.shape[1:]) for x in (data.x, *data.more_x))
        # Skip the probe if the batch fits even with size × the widest layer, or size², values in
        # each row.
        if rows <= max(min_rows, PROBE_ROWS) or rows * size * max(size, self._widest) <= values:
            return Batching(None)
        if (per_row := self._values_per_row.get(row)) is None:
            if len(self._values_per_row) >= MAX_SHAPES:
                self._values_per_row.clear()
            per_row = self._values_per_row[row] = self._largest_array_per_row(data)
        max_rows = max(min_rows, values // per_row)
        # One at a time, as a chunk would pile up the outputs of its batches.
        return Batching(None) if max_rows >= rows else Batching(max_rows, one_at_a_time=True)

    def _largest_array_per_row(self, data: Dataset) -> int:
        chunk = next(data.subset(data.rows[:PROBE_ROWS]).chunks(Batching(None)))
        with tracing(allocations := _Allocations()):
            self.output_loop(chunk.batches.inputs)
        weight_sizes = {p.size for p in self.network.parameters()}  # these do not grow with rows
        largest = max(allocations.sizes - weight_sizes, default=1)
        return max(1, largest // PROBE_ROWS, allocations.last // PROBE_ROWS)


class _Allocations(Tracer):
    """Notes the size of each new array."""

    def __init__(self) -> None:
        self.sizes: set[int] = set()
        self.last = 0  # the size of the last array, which holds the output

    def on_allocate(self, array: Array) -> None:
        self.last = array.layout.size
        self.sizes.add(self.last)

    def on_upload(self, array: Array) -> Array:
        self.sizes.add(array.layout.size)
        return array


def _why_eager(jit: bool | str, parts: list[object]) -> str | None:
    """Return why these modules, functions and optimizers are not replayed, or None if they are.

    Replay may reject a user's code or skip its prints, so "auto" replays only pygrad's own.
    """
    if backend() != "native":
        return "the backend is NumPy"
    if any(getattr(part, "needs_closure", False) for part in parts):
        return "the optimizer needs a closure"
    if jit != "auto":
        return None if jit else "compile had jit=False"
    for part in parts:
        if isinstance(part, optim.Optimizer):
            if is_users_code(part, "step") or not isinstance(part, FusedOptimizer):
                return f"the optimizer {type(part).__name__} runs Python"
        elif not isinstance(part, nn.Module):
            return f"the loss {getattr(part, '__name__', type(part).__name__)} is your own code"
        elif reason := next(filter(None, map(_why_module_is_eager, part.modules())), None):
            return reason
    return None


def _why_module_is_eager(module: nn.Module) -> str | None:
    if is_users_code(module, "forward"):
        return f"{type(module).__name__} is your own code"
    tensors = (x for x in vars(module).values() if isinstance(x, Tensor))
    if module._forward_hooks or any(x._node and x._node.hooks for x in tensors):
        return f"{type(module).__name__} has a hook"
    return None


class EpochsAhead:
    """Trains several short epochs at once, since each would spend most of its time in Python.

    It hands out their results one by one, bit-identical to training one epoch at a time. Nothing
    may read or change the weights between those epochs. If training stops at an epoch that the
    weights have already passed, `rewind` takes them back to it.
    """

    def __init__(
        self,
        data: Dataset,
        batching: Batching,
        step: TrainingStep,
        loop: BatchLoop,
        snapshots: Snapshots,
    ) -> None:
        self._data, self._batching, self._snapshots = data, batching, snapshots
        self._step, self._batch_loop = step, loop
        self._max_epochs = data.epochs_in_a_chunk()
        self._last_asked = -np.inf, loop.eager_steps  # when, and the count of eager steps by then
        self._fastest_epoch_seconds = np.inf  # seconds
        self._ready: deque[list[tuple[StepResults, slice]]] = deque()  # an entry for each epoch
        self._start: Snapshot | None = None  # the state to rewind to, while the weights are ahead
        self._handed_out = 0  # epochs since then

    def take_epoch(self, accumulator: MetricAccumulator, epochs_left: int) -> bool:
        """Add the next epoch to the totals. Return False if it must be trained as usual."""
        if not self._ready:
            count = min(epochs_left, self._max_epochs, self._affordable_epochs())
            if count < MIN_EPOCHS_AHEAD or not self._train(count):
                return False
        for results, steps in self._ready.popleft():
            accumulator.add(results, steps)
        self._handed_out += 1
        if not self._ready:
            self._start = None
        return True

    def _affordable_epochs(self) -> int:
        """Return how many epochs fit in SECONDS_AHEAD, or 0 if the last had any eager step."""
        (then, eager_then), now = self._last_asked, time.perf_counter()
        self._last_asked = now, self._batch_loop.eager_steps
        self._fastest_epoch_seconds = min(self._fastest_epoch_seconds, now - then)
        if self._batch_loop.eager_steps != eager_then:
            return 0
        return int(SECONDS_AHEAD / self._fastest_epoch_seconds)

    def _train(self, count: int) -> bool:
        self._start, self._handed_out = self._snapshots.latest, 0
        chunks = self._data.epochs(self._batching, count)
        if stacked := self._batch_loop.interleaved(
            [chunk.batches.arguments for chunk in chunks], count
        ):
            results = list(map(self._step.to_results, chunks, stacked))
            if all(np.isfinite(x.loss).all() for x in results) and self._took_snapshot():
                steps = [len(x.loss) // count for x in results]
                self._ready += (
                    [(x, slice(epoch * n, (epoch + 1) * n)) for x, n in zip(results, steps)]
                    for epoch in range(count)
                )
                return True
        self.rewind()
        self._max_epochs = 0  # one epoch at a time finds what went wrong, and says where
        return False

    def _took_snapshot(self) -> bool:
        try:
            self._snapshots.take()
        except NotFinite:
            return False
        return True

    def rewind(self) -> None:
        """Bring the weights back to the end of the last epoch that was handed out."""
        start, self._start = self._start, None
        if start is not None:
            start.restore()
            for _ in range(self._handed_out):
                for chunk in self._data.chunks(self._batching):
                    self._batch_loop(chunk.batches.arguments)
