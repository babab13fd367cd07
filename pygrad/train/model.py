"""Model: compile, fit, evaluate, predict and save a network, with no loop of your own."""

import contextlib
import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import nn
from ..callbacks import Callback
from ..callbacks.progress import Progress, report
from ..formats.foreign import refuse_foreign
from ..hints import with_hints
from ..kernels.blocks import Setting
from ..kernels.checks import NotFinite
from ..kernels.dtypes import NDArray
from ..kernels.random import new_state
from ..nn.module import check_size
from ..nn.sequences import tell_task
from ..optim import Optimizer
from ..optim.lr_scheduler import LRScheduler
from ..random import MAX_RANDINT_RANGE, randint
from ..replay.scan import Scan
from ..tensor import Tensor
from . import exchange, preparation, saving
from .checks import Place
from .data import Batching
from .decisions import labels_of
from .engine import Engine
from .fitting import Fitting
from .history import History
from .inputs import is_whole_batch, layers_in_order
from .order import Split
from .reader import Given, Reader
from .resuming import RunState
from .schema import Schema
from .scores import Scores
from .setup import Setup
from .streams import Stream, is_stream
from .summary import describe
from .team import ALONE, Team

DEFAULT_BATCH = 32


@with_hints
class Model:
    """Trains and runs a network that maps rows to rows. `network` stays an ordinary Module.

    Data is an array, memmap, list, frame or tensor, or an iterable of (x, y) batches.
    """

    _team: Team = ALONE

    def __init__(self, network: nn.Module) -> None:
        if not isinstance(network, nn.Module):
            raise TypeError(
                f"a Model needs an nn.Module, such as nn.MLP([4, 8, 3]), not {network!r}"
            )
        self.history: History | None = None  # of the latest fit, even if that was interrupted
        self.epochs_trained = 0
        self.stop_training = False
        self._engine = Engine(network, None, "auto")
        self._schema = Schema()
        self._seed: int | None = None  # of the validation split; the first fit draws it
        self._generator, self._shuffler = Tensor([0, 0]), Tensor([0, 0])  # of dropout, and of order
        self._fitted_parameters = set(network.parameters())  # to notice a new head
        self._fitting: Fitting | None = None
        self._run_state: RunState | None = None  # of the latest fit since compile
        self._uncompiled: saving.Uncompiled | None = None

    @property
    def network(self) -> Any:
        """The Module that this trains."""
        return self._engine.network

    @property
    def rank(self) -> int:
        """This process's number among those that train it: 0 unless it is a `DataParallel`."""
        return self._team.rank

    def _evaluators(self) -> Team:
        return self._team

    @property
    def optimizer(self) -> Optimizer | None:
        """The optimizer from `compile`."""
        return self._engine.setup.optimizer if self._engine.setup else None

    @property
    def schedule(self) -> LRScheduler | None:
        """The learning-rate schedule from `compile`."""
        return self._engine.setup.schedule if self._engine.setup else None

    @property
    def classes_(self) -> NDArray | None:
        """The labels that `fit` has seen, sorted: one for each output, or two for a single one."""
        return self._schema.classes

    @property
    def columns_(self) -> list[str] | None:
        """The names of the columns, if `fit` was given a frame."""
        return self._schema.columns

    def compile(
        self,
        optimizer: Any = "adam",
        loss: Any = None,
        metrics: Any = (),
        l2: float | Mapping[str, float] = 0.0,
        clip_norm: float | None = None,
        jit: bool | str = "auto",
        *,
        schedule: LRScheduler | None = None,
        lr: float | None = None,
    ) -> None:
        """Choose how to train. The optimizer, the loss and the metrics are names or objects.

        The loss gains l2 · Σ w² over the weight matrices; `l2` may be a dict by layer name.
        Gradients are scaled down to a joint norm of `clip_norm`. The schedule steps after each
        epoch. With jit="auto", only pygrad's own layers and losses are replayed in C; True replays
        yours too, under the contract of `pg.jit`.
        """
        if jit not in (True, False, "auto"):
            raise ValueError(f"jit is True, False or 'auto', not {jit!r}")
        self._refuse_inside_fit("compile")
        setup = Setup(self.network, optimizer, loss, metrics, l2, clip_norm, schedule, lr)
        before = self._engine.setup
        if before and type(before.objective.loss) is not type(setup.objective.loss):
            self._schema = self._schema._replace(one_class=None, threshold=None)
        self._engine, self._uncompiled = Engine(self.network, setup, jit), None
        self._run_state = None
        self._fitted_parameters |= setup.loss_parameters()
        tell_task(self.network, setup.objective.task)

    def manual_seed(self, seed: int) -> None:
        """Fix this model's own shuffling, dropout and validation split.

        Otherwise its first `fit` draws a seed from the generator that `pg.manual_seed` seeds.
        """
        self._seed = operator.index(seed)
        self._generator.copy_(Tensor._wrap(new_state(self._seed + 1)))
        self._shuffler.copy_(Tensor._wrap(new_state(self._seed + 2)))

    def _compiled(self) -> Setup:
        if self._engine.setup is None:
            why = (
                self._uncompiled.why if self._uncompiled else "call compile(optimizer, loss) first"
            )
            raise RuntimeError(why)
        return self._engine.setup

    def _reader(self) -> Reader:
        objective = self._engine.setup.objective if self._engine.setup else None
        return Reader(self.network, self._schema, objective, self._engine.predict)

    def fit(
        self,
        x: Any,
        y: Any = None,
        epochs: int = 1,
        batch_size: int | None = None,
        validation_split: float | None = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        sample_weight: Any = None,
        class_weight: Any = None,
        lengths: Any = None,
        callbacks: Sequence[Callback] | None = None,
        verbose: int | str = 1,
        *,
        target_lengths: Any = None,
        truncate: int | None = None,
        initial_epoch: int | None = None,
    ) -> History:
        """Train for `epochs`, or from `initial_epoch` up to `epochs`, and return the History.

        Batches have 32 rows by default, and an iterable's stay as they come. `lengths` are those of
        padded sequences in x, and in y too if it has a target at each step; otherwise y's are
        `target_lengths`. With `truncate`, the weights move after every so many steps of a
        sequence, and its state carries on. `verbose` is 0, 1 (a bar and lines) or 2 (lines).

        With `initial_epoch=model.epochs_trained`, the model's last fit is resumed: callbacks get
        their state back, and an epoch that was cut short is finished. Without `initial_epoch`, an
        unfinished fit on the same data is resumed, such as a checkpoint's; 0 starts a new run.
        """
        self._refuse_inside_fit("fit")
        parameters = self._compiled().check_parameters()
        self._check_plan(initial_epoch, epochs, batch_size, shuffle)
        _check_optional_size("truncate", truncate)
        if self._seed is None:
            self.manual_seed(randint(MAX_RANDINT_RANGE).item())
        reader = self._reader()
        with Setting(self, "_fitting", None), self._attempt(reader, parameters):
            reader.is_truncating = truncate is not None
            training, validation = preparation.for_training(
                reader,
                Given(x, y, sample_weight, lengths, target_lengths),
                validation_data,
                Split(validation_split, self._team.gathered(self._seed)[0] if shuffle else None),
                class_weight,
                epochs - (initial_epoch or 0),
                self._team,
            )
            batch_size = batch_size or (None if isinstance(training, Stream) else DEFAULT_BATCH)
            generator = self._shuffler._array if shuffle else None
            given = [callbacks] if isinstance(callbacks, Callback) else list(callbacks or ())
            if verbose and not self.rank:
                given.append(Progress(verbose))
            batching = Batching(batch_size, generator, truncate=truncate)
            self._fitting = Fitting(self, training, validation, batching, given)
            self._schema, self.history = reader.schema, History._of(self._fitting)
            self._fitting.run(epochs, initial_epoch, self.history)
            return self.history

    def _present_run(self) -> RunState | None:
        fitting = self._fitting
        return fitting.state() if fitting and fitting.has_begun else self._run_state

    def _check_plan(
        self, initial_epoch: int | None, epochs: int, batch_size: int | None, shuffle: bool
    ) -> None:
        if not 0 <= operator.index(initial_epoch or 0) <= operator.index(epochs):
            raise ValueError(f"cannot train from epoch {initial_epoch} up to epochs={epochs}")
        _check_optional_size("batch_size", batch_size)
        plans = self._team.gathered((initial_epoch, epochs, batch_size, shuffle))
        if plans.count(plans[0]) < len(plans):
            raise ValueError(
                "all ranks must pass the same (initial_epoch, epochs, batch_size, shuffle), not "
                f"{plans}; to resume, each must load the checkpoint"
            )

    @contextlib.contextmanager
    def _attempt(self, reader: Reader, parameters: set[Tensor]) -> Iterator[None]:
        """A fit that fails before it has trained leaves nothing behind from its data."""
        first = vars(next(layers_in_order(self.network), self.network))
        before, attributes = (self._schema, self._fitted_parameters), first.copy()
        reader.has_new_layers = not parameters <= self._fitted_parameters
        self._fitted_parameters = parameters
        try:
            yield
        except Exception:
            if self._fitting is None or not self._fitting.has_trained:
                self._schema, self._fitted_parameters = before
                first.update(attributes)  # of a Normalization that it adapted
            raise

    def _refuse_inside_fit(self, action: str) -> None:
        # A forked child has none of the parent's other threads.
        if self._fitting is not None and self._fitting.process == os.getpid():
            raise RuntimeError(f"cannot {action} a model while it is being fitted")

    def __getstate__(self) -> dict[str, Any]:
        # A callback may copy it.
        return vars(self) | {"_fitting": None, "_run_state": self._present_run()}

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        sample_weight: Any = None,
        lengths: Any = None,
        verbose: int | str = 0,
        *,
        target_lengths: Any = None,
    ) -> Scores:
        """Return the loss and the metrics, with dropout off, as a dict that unpacks to its values.

        A decoder is scored as it is trained, having read the right earlier outputs. To score its
        own decoding, which is harder, give `predict_classes` to `pg.metrics`.
        """
        setup, reader = self._compiled(), self._reader()
        reader.has_new_layers = not setup.parameters <= self._fitted_parameters
        _check_optional_size("batch_size", batch_size)
        source = preparation.opened(reader, Given(x, y, sample_weight, lengths, target_lengths))
        data = preparation.for_evaluation(reader, source, team := self._evaluators())
        if isinstance(data, Stream):
            reader.read(data.first, Place(""))  # to learn the classes
        elif not setup.objective.task:
            batch_size = batch_size or DEFAULT_BATCH  # a user's loss may depend on it
        batching = self._engine.batching(data, batch_size)
        logs = self._engine.evaluate(data, batching, setup.metrics, reader.schema, team).logs()
        if verbose and not self.rank:
            print(report(logs))
        return Scores(logs)

    def predict(
        self, x: Any, batch_size: int | None = None, lengths: Any = None, verbose: int | str = 0
    ) -> NDArray:
        """Return the network's output for each row, with dropout off. Threads may share a Model.

        `verbose` is accepted, as Keras has it, and prints nothing.
        """
        is_plain = lengths is None and batch_size is None and not self._schema.has_lengths
        if is_plain and type(x) is np.ndarray:
            output = self._engine.outputs.replay_once(x)
            if output is not None:
                return output
        return self._run(self._engine.outputs, x, batch_size, lengths)

    def predict_classes(
        self, x: Any, batch_size: int | None = None, lengths: Any = None
    ) -> NDArray:
        """Return each row's label, as `fit` was given them, or with several, 0 or 1 for each."""
        decisions = self._run(self._engine.decisions(self._schema), x, batch_size, lengths)
        return labels_of(decisions, self._schema)

    def _run(self, scan: Scan, x: Any, batch_size: int | None, lengths: Any) -> NDArray:
        reader = self._reader()
        _check_optional_size("batch_size", batch_size)
        if isinstance(x, list | tuple) and x and is_whole_batch(x[0], reader.intake, self._schema):
            x = x[0] if len(x) == 1 else iter(x)
        if is_stream(x):
            if lengths is not None:
                raise TypeError("with an iterable of batches, lengths belongs in each batch")
            groups = Stream(x, reader, "", has_targets=False).groups(batch_size)
            return np.concatenate([self._engine.predict(*group, scan) for group in groups])
        given = reader.arrays(Given(x, lengths=lengths))
        if is_empty := not len(given.x):  # one row tells the shape of the output
            row = given.x.shape[1:] or self._schema.input_shape or ()
            given = Given(np.zeros((1, *row), given.x.dtype))
        try:
            data = reader.inputs(given, Place(""), check=lengths is not None)
            outputs = self._engine.predict(data, batch_size, scan)
        except NotFinite:
            reader.inputs(given, Place(""))  # which names the value
            raise
        return outputs[:0] if is_empty else outputs

    def summary(self, input_shape: Iterable[int] | None = None) -> None:
        """Print the layers, their shapes and parameters, and whether steps are replayed.

        `input_shape` is that of one row; it is needed only if the first layer does not tell it.
        """
        shape = self._schema.input_shape if input_shape is None else tuple(input_shape)
        print(describe(self.network, shape, self._engine.why_eager()))

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        lengths: bool | None = None,
        input_shape: Iterable[int | None] | None = None,
    ) -> None:
        """Write a .safetensors, Keras .h5 or .onnx file. An older file stays whole if that fails.

        An .onnx file of a model that was fitted with `lengths` has them as a second input;
        `lengths=True` adds it for any other, and False leaves it out, for rows with no padding. An
        .h5 file cannot take lengths, so for such a model it needs `lengths=False`.

        `input_shape` is that of one row, with None for any length. An .h5 or .onnx file needs it
        only if neither `fit` nor the first layers have told it, as for a convolutional network
        with loaded weights.
        """
        exchange.save(self, path, lengths, input_shape)


def _check_optional_size(name: str, size: int | None) -> None:
    if size is not None:
        check_size(name, size)


def load_model(
    path: str | os.PathLike[str],
    network: nn.Module | None = None,
    *,
    for_prediction: bool = False,
    **own_parts: Any,
) -> Model:
    """Open what `Model.save` wrote. Loading runs no code from the file.

    So what you wrote yourself must be passed in: a `network`, which gets the saved weights, and to
    train on, any `loss=`, `metrics=`, `optimizer=` or `schedule=` of your own. Keras's .h5 files
    open too; `for_prediction` passes over their training options that pygrad lacks.
    """
    refuse_foreign(path, reads_hdf5=os.fspath(path).lower().endswith(".h5"))
    return exchange.load(Model, path, network, for_prediction, own_parts)
