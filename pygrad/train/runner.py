"""Builds a Model's scans (a step, run over many batches) and caches them, to record each once."""

import functools
from typing import Any

import numpy as np

from .. import nn
from ..jit.batch_loop import BatchLoop
from ..kernels.array import Array
from ..kernels.dispatch import download
from ..kernels.dtypes import NDArray
from .batch_size import PREDICTION_VALUES, VALIDATION_VALUES, BatchSizes
from .compile import Setup
from .data.arrays import Batching, Data
from .data.preparation import Source
from .decisions import decide, reading_of
from .metrics import Metrics, Tally
from .process_group import Team
from .replayable import why_eager
from .schema import Schema
from .step import EvaluationStep, Results, TrainingStep, predicting

STEPS_BEFORE_RECORDING = 8  # of inference, whose shapes may never come again


class Engine:
    """Runs one network under one `compile`."""

    def __init__(self, network: nn.Module, setup: Setup | None, jit: bool | str) -> None:
        self.network, self.setup, self.jit = network, setup, jit
        self._scans: dict[Any, Any] = {}
        self.outputs = self._scan(predicting(network, None), [network])
        self._sizes = BatchSizes(network, self.outputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.network, self.setup, self.jit)

    def _scan(self, step: Any, parts: list[Any], is_training: bool = False) -> BatchLoop:
        patience = 0 if is_training or self.jit is True else STEPS_BEFORE_RECORDING
        return BatchLoop(
            step,
            parts,
            lambda: why_eager(self.jit, *parts) is None,
            lambda: why_eager("auto", *parts) is None,
            patience,
        )

    def decisions(self, schema: Schema) -> BatchLoop:
        """Return the scan that gives class numbers, or a yes or no for each output."""
        key = "decide", reading_of(schema)
        if key not in self._scans:
            loss = self.setup and self.setup.objective.loss
            finish = functools.partial(decide, loss=loss, reading=key[1])
            self._scans[key] = self._scan(predicting(self.network, finish), [self.network])
        scan: BatchLoop = self._scans[key]
        return scan

    def batching(self, source: Source, size: int | None) -> Batching:
        """Return the batching for inference. If `size` is None, choose one that fits in memory."""
        if size is None and isinstance(source, Data):
            return self._sizes.batching(source, PREDICTION_VALUES)
        return Batching(size)

    def validation_batching(self, source: Source, training_size: int | None) -> Batching:
        """Return training's batches, or larger ones where those take little memory."""
        assert self.setup is not None
        if not self.setup.objective.task:  # a user's loss may depend on the size of its batch
            return Batching(training_size)
        if isinstance(source, Data):
            return self._sizes.batching(source, VALIDATION_VALUES, training_size or 1)
        return Batching(None)

    def predict(
        self, data: Data, batch_size: int | None = None, scan: BatchLoop | None = None
    ) -> NDArray:
        """Return the outputs for all the rows, or what another scan gives."""
        whole, start = None, 0
        for chunk in data.chunks(self.batching(data, batch_size)):
            (stacked,), _ = (scan or self.outputs)(chunk.batches[:2])
            part = download(stacked).reshape(chunk.rows, *stacked.layout.shape[2:])
            if chunk.rows == len(data):
                return part
            whole = np.empty((len(data), *part.shape[1:]), part.dtype) if whole is None else whole
            whole[start : start + chunk.rows] = part
            start += chunk.rows
        assert whole is not None
        return whole

    def tally(self, metrics: Metrics, schema: Schema) -> Tally:
        """Return an empty metric accumulator."""
        assert self.setup is not None
        sums_rows = self.setup.objective.sums_rows
        return Tally(metrics, bool(self.setup.penalties), sums_rows, schema.classes)

    def training_step(
        self, tally: Tally, schema: Schema, gradients: bool, generator: Array, team: Team
    ) -> TrainingStep:
        """Return the training step whose results include all that the accumulator needs."""
        assert self.setup is not None
        options = reading_of(schema), Results(tally.wants_outputs, tally.wants_decisions, gradients)
        key = "train", *options, generator
        if key not in self._scans:
            self._scans[key] = TrainingStep(self.setup, *options, generator, team)
            forward = [self.network, self.setup.objective.loss]
            self._scans[key].may_replay = lambda: why_eager(self.jit, *forward) is None
        step: TrainingStep = self._scans[key]
        return step

    def training_scan(self, step: TrainingStep) -> BatchLoop:
        """Return the scan of a training step.

        Replay's guards do not see the train or eval modes that callbacks have set, so each
        combination of those has its own scan.
        """
        layers = self.network.modules() if not all(step.switched.values()) else ()
        key = step, *(step.switched.get(id(layer)) for layer in layers)
        if key not in self._scans:
            parts = [self.network, step.setup.objective.loss, step.setup.optimizer]
            self._scans[key] = self._scan(step, parts, True)
        scan: BatchLoop = self._scans[key]
        return scan

    def evaluate(
        self, source: Source, batching: Batching, metrics: Metrics, schema: Schema, team: Team
    ) -> Tally:
        """Go through the data once, without training."""
        assert self.setup is not None
        tally = self.tally(metrics, schema)
        options = reading_of(schema), Results(tally.wants_outputs, tally.wants_decisions, False)
        if (key := ("evaluate", *options)) not in self._scans:
            parts = [self.network, self.setup.objective.loss]
            self._scans[key] = self._scan(EvaluationStep(self.setup, *options), parts)
        for chunk in source.chunks(team.own_part(batching)):
            tally.add(chunk, *self._scans[key](chunk.batches))
        return tally.pooled(team)

    def why_eager(self) -> str | None:
        """Return why a training step is not replayed, or None if it is."""
        parts = [self.setup.objective.loss, self.setup.optimizer] if self.setup else []
        return why_eager(self.jit, self.network, *parts)
