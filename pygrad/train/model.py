"""Model: compile, fit, evaluate, predict and save a network, with no loop of your own."""

import html
import operator
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .. import io, nn
from ..callbacks import Callback
from ..callbacks.reporting import Progress, format_logs
from ..hints import with_hints
from ..io.checkpoint import ModelState, Training, snapshot_attributes
from ..jit.batch_loop import BatchLoop
from ..kernels.blocks import Setting
from ..kernels.checks import NotFinite
from ..kernels.dtypes import NDArray
from ..nn.module import check_size
from ..nn.networks import set_decoder_task
from ..ops.draws import MAX_RANDINT_RANGE
from ..optim import Optimizer
from ..optim.lr_scheduler import LRScheduler
from ..sampling import randint
from . import data
from .compile import LossLike, TrainingConfig
from .data.arrays import Batching
from .data.order import Split
from .data.reader import Arrays, RawData, Reader
from .data.spec import is_whole_batch
from .data.streams import Stream, is_stream
from .history import History
from .loop import FitLoop
from .metrics import MetricsLike, Scores
from .network import first_layer, target_scaler
from .process_group import ProcessGroup
from .recovery import Rollback, RunState
from .runner import Runner
from .state import TrainingState
from .summary import describe

#: An array, memmap, list, data frame or tensor, or an iterable of batches.
DataLike: TypeAlias = ArrayLike | Iterable[object]
DEFAULT_BATCH = 32


@with_hints
class Model(TrainingState):
    """Trains and runs a network: `compile` it, `fit` it, then `evaluate`, `predict` or `save`.

    Data is an array, memmap, list, data frame or tensor, or an iterable of (x, y) batches.

    Args:
        network: A Module that returns one row of output for each row of input. It is trained in
            place, and stays an ordinary Module.

    Attributes:
        history: The History of the latest `fit`, even if that was interrupted.
        epochs_trained: The number of whole epochs so far, over all calls of `fit`.
        stop_training: A callback sets this to True to end the `fit`.

    Example:
        >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "differ", "differ", "same"]
        >>> model = pg.Model(nn.MLP([2, 16, 2]))
        >>> model.compile("adam", "cross_entropy", lr=0.1)
        >>> history = model.fit(x, y, epochs=30, verbose=0)
        >>> model.predict_classes([[0, 1], [1, 1]]).tolist()
        ['differ', 'same']
    """

    def __init__(self, network: nn.Module) -> None:
        if not isinstance(network, nn.Module):
            raise TypeError(
                f"a Model needs an nn.Module, such as nn.MLP([4, 8, 3]), not {network!r}"
            )
        super().__init__(network)
        self._fitting: FitLoop | None = None

    @staticmethod
    def for_table(
        frame: object,
        target: str | int,
        hidden: Sequence[int] = (64, 64),
        task: str | None = None,
        *,
        categorical: Iterable[str | int] = (),
    ) -> "Model":
        """Return a compiled model that predicts one column of a table from all the others.

        It has an `nn.TableEncoder`, hidden layers, and the output and loss that the target needs.
        `fit(frame)` and `evaluate(frame)` find the target by name. `predict` returns a label or a
        number for each row, as the target has them.

        Args:
            frame: A pandas, polars or Arrow frame, a dict of columns, or a list of dicts. Only the
                names of its columns and the target's classes are kept: `fit` takes the statistics.
            target: The name of the column to predict.
            hidden: The width of each hidden layer. With none, the model is linear.
            task: "classification" or "regression". By default, text, bools, categories and two
                whole numbers are classes, and fractions or over 20 whole numbers are a quantity.
            categorical: The columns to take as categories, though they hold numbers, as postal
                codes do.

        Raises:
            ValueError: If the target has gaps, or the task is in doubt.

        Example:
            >>> table = {"wings": [2, 0, 2, None], "coat": ["feathers", "fur", "feathers", "fur"]}
            >>> table["animal"] = ["bird", "cat", "bird", "cat"]
            >>> model = pg.Model.for_table(table, "animal")
            >>> history = model.fit(table, verbose=0)
            >>> model.predict({"coat": "fur", "wings": 0}).tolist()
            ['cat']
        """
        from . import tables

        network, training, spec = tables.set_up(frame, target, hidden, task, categorical)
        model = Model(network)
        model.compile(**training)
        model._spec = spec
        return model

    @property
    def network(self) -> Any:
        """The Module that this trains."""
        return self._runner.network

    @property
    def rank(self) -> int:
        """This process's number among those that train it: 0 unless it is a `DataParallel`."""
        return self._process_group.rank

    @property
    def optimizer(self) -> Optimizer | None:
        """The optimizer from `compile`."""
        return self._runner.config.optimizer if self._runner.config else None

    @property
    def schedule(self) -> LRScheduler | None:
        """The learning-rate schedule from `compile`."""
        return self._runner.config.schedule if self._runner.config else None

    @property
    def classes_(self) -> NDArray | None:
        """The labels that `fit` has seen, sorted: one for each output, or two for a single one."""
        return self._spec.classes

    @property
    def columns_(self) -> list[str] | None:
        """The names of the columns, if `fit` was given a frame."""
        return self._spec.columns

    def compile(
        self,
        optimizer: str | Optimizer = "adam",
        loss: LossLike | None = None,
        metrics: MetricsLike = (),
        l2: float | Mapping[str, float] = 0.0,
        clip_norm: float | None = None,
        jit: bool | str = "auto",
        *,
        schedule: LRScheduler | None = None,
        lr: float | None = None,
    ) -> None:
        """Choose how to train: the optimizer, the loss, and the metrics to report.

        Args:
            optimizer: "sgd", "adam", "adamw", "rmsprop", "lbfgs", or an Optimizer object.
            loss: Required. "mse", "half_sse", "mae", "huber", "cross_entropy",
                "binary_cross_entropy", "perceptron" (or Keras's name for one of these), a loss
                object such as `nn.MSELoss()`, or a function of (output, y) that returns a Tensor.
            metrics: A list of "accuracy", "precision", "recall", "f1", "auc", "mae", "mse", "rmse",
                "r2" or functions of (y_true, y_pred). A dict chooses their names in the logs.
            l2: Adds l2 · Σ w² to the loss, over the weight matrices but not the biases. A dict from
                layer name to factor gives each layer its own.
            clip_norm: If the norm of all the gradients together is above this, they are scaled down
                to it.
            jit: Whether to record a step and replay it in C. "auto" does so if the layers and the
                loss are all pygrad's own. True replays your code too, under the rules of `pg.jit`.
                False never replays.
            schedule: A learning-rate schedule, which steps after each epoch. It must be made from
                the object passed as `optimizer`.
            lr: The learning rate of an optimizer given by name. The default is 0.01 for "sgd", 1
                for "lbfgs", and 0.001 for the others.

        Example:
            >>> model = pg.Model(nn.MLP([4, 8, 3]))
            >>> model.compile("sgd", "cross_entropy", metrics=["accuracy"], l2=1e-4, lr=0.1)
            >>> model.optimizer.param_groups[0]["lr"]
            0.1
        """
        if jit not in (True, False, "auto"):
            raise ValueError(f"jit is True, False or 'auto', not {jit!r}")
        self._check_not_fitting("compile")
        config = TrainingConfig(self.network, optimizer, loss, metrics, l2, clip_norm, schedule, lr)
        before = self._runner.config
        if before and type(before.objective.loss) is not type(config.objective.loss):
            self._spec = self._spec._replace(is_single_label=None, threshold=None)
        self._runner = Runner(self.network, config, jit)
        self._uncompiled = self._run_state = None
        self._fitted_parameters |= config.loss_parameters()
        set_decoder_task(self.network, config.objective.task)

    def manual_seed(self, seed: int) -> None:
        """Fix this model's own shuffling, dropout and validation split.

        Otherwise its first `fit` draws a seed from the generator that `pg.manual_seed` seeds.

        Args:
            seed: A whole number. It does not affect the initial weights.
        """
        self._set_seed(seed)

    def fit(
        self,
        x: DataLike,
        y: DataLike | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        validation_split: float | None = 0.0,
        validation_data: Iterable[object] | None = None,
        shuffle: bool = True,
        sample_weight: DataLike | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        lengths: DataLike | None = None,
        callbacks: Sequence[Callback] | None = None,
        verbose: int | str = 1,
        *,
        target_lengths: DataLike | None = None,
        truncate: int | None = None,
        initial_epoch: int | None = None,
    ) -> History:
        """Train the network on inputs x and targets y, and return the History of the epochs.

        An epoch goes through the rows once, a batch at a time, and updates the weights after each
        batch. Call `compile` first. A second `fit` goes on from the present weights.

        Args:
            x: The inputs, (rows, ...): an array, memmap, list, data frame or tensor. Or an iterable
                of batches, each (x, y), (x, y, sample_weight), or a dict with "x", "y" and any of
                "sample_weight", "lengths" and "target_lengths". If the network's `forward` has
                several inputs, a tuple of arrays, or a dict of them by the arguments' names.
            y: The targets, one for each row: values shaped like the network's output or, for a
                classifier, labels (numbers or text) or one-hot rows. None if x is an iterable, or
                for a model from `for_table`, a table that has the target.
            epochs: How many times to go through the data. With `initial_epoch`, it is the epoch to
                stop at. The default is 1, but for a model from `for_table` it follows from the
                number of rows, as the batch size does.
            batch_size: The rows in a batch. The default is 32, except that an iterable's batches
                stay as they come.
            validation_split: The fraction of the rows to hold out and score after each epoch. They
                are drawn at random, the same ones in each `fit` of this model. They are the last
                rows instead if `shuffle` is False, if the rows are overlapping windows of a series,
                or if the model came from a file that Keras wrote.
            validation_data: Data to score after each epoch, in place of `validation_split`: (x, y),
                a tuple or dict like a batch above, or an iterable of batches.
            shuffle: Whether each epoch takes the rows in a new random order. An iterable's rows are
                mixed only if `batch_size` is given, and only with their neighbours.
            sample_weight: How much each row counts in the loss, (rows,), or each step of a
                sequence, (rows, steps). The weights are scaled to mean 1. Metrics ignore them.
            class_weight: How much each class counts in the training loss: a dict from label to
                weight, or "balanced" to make rare classes count as much as common ones.
            lengths: For padded sequences, the true length of each row of x, (rows,). If y has a
                target at each step, they apply to y too. Later calls then need lengths as well.
            callbacks: A list of objects from `pg.callbacks`, such as `EarlyStopping()`.
            verbose: 0 prints nothing, 1 a progress bar and a line for each epoch, 2 only lines. In
                a notebook, 1 shows only the bar.
            target_lengths: The true length of each row of y, (rows,), if y is padded sequences with
                lengths of their own, as in translation.
            truncate: Update the weights after every so many steps of a sequence, and carry the
                recurrent state on (truncated backpropagation through time). It needs a network with
                an output at every step, such as `nn.ManyToMany`.
            initial_epoch: The epoch to start from. `model.epochs_trained` resumes the last fit:
                callbacks get their state back, and an epoch that was cut short is finished. 0
                starts a new run. None resumes only an unfinished fit on the same data, such as a
                checkpoint's.

        Returns:
            A History. Its `history` has a list for "loss" and for each metric, with a value for
            each epoch, and with validation data, "val_loss" and so on.

        Raises:
            RuntimeError: If the model has not been compiled.
            ValueError: If the data does not suit the network or the loss, or holds NaN.
            FloatingPointError: If training diverges. The weights are put back to finite ones.

        Example:
            >>> x = np.linspace(-1, 1, 40).reshape(40, 1)
            >>> y = 3 * x + 1
            >>> model = pg.Model(nn.Linear(1, 1))
            >>> model.compile("sgd", "mse", metrics=["mae"], lr=0.5)
            >>> history = model.fit(x, y, epochs=10, batch_size=8, validation_split=0.2, verbose=0)
            >>> list(history.history)
            ['loss', 'mae', 'val_loss', 'val_mae']
            >>> model.predict([[2.0]]).round(2)
            array([[7.]], dtype=float32)
        """
        self._check_not_fitting("fit")
        parameters = self._compiled().check_parameters()
        self._check_fit_settings(initial_epoch, epochs, batch_size, shuffle)
        _check_optional_size("truncate", truncate)
        if self._seed is None:
            self.manual_seed(int(randint(MAX_RANDINT_RANGE).item()))
        reader = self._reader(is_truncating=truncate is not None)
        with Setting(self, "_fitting", None), self._rollback_unless_trained():
            # Infer the data's spec, and validate the data.
            training, validation = data.for_training(
                reader,
                RawData(x, y, sample_weight, lengths, target_lengths),
                validation_data,
                Split(
                    validation_split, self._process_group.broadcast(self._seed) if shuffle else None
                ),
                class_weight,
                epochs=(1 if epochs is None else epochs) - (initial_epoch or 0),
                has_new_layers=not parameters <= self._fitted_parameters,
                gather=self._process_group.gather_shards,
            )
            # Commit the spec to the model.
            self._spec, self._fitted_parameters = reader.spec, parameters
            # Batch, step, and add up the metrics.
            if not isinstance(training, Stream):
                usual_epochs, usual_batch = self._default_length(len(training))
                epochs, batch_size = (
                    usual_epochs if epochs is None else epochs,
                    batch_size or usual_batch,
                )
            generator = self._shuffler._array if shuffle else None
            batching = Batching(batch_size, generator, truncate=truncate)
            callbacks = [callbacks] if isinstance(callbacks, Callback) else list(callbacks or ())
            if verbose and self.rank == 0:
                callbacks.append(Progress(verbose))
            self._fitting = loop = FitLoop(self, training, validation, batching, callbacks)
            self.history = loop.history
            loop.run(1 if epochs is None else epochs, initial_epoch)
            return loop.history

    def _default_length(self, rows: int) -> tuple[int, int]:
        """Return the epochs and the batch size of a `fit` that is given neither."""
        if self._spec.target is None:
            return 1, DEFAULT_BATCH
        from . import tables

        return tables.default_length(sum(self._process_group.gather_shards(rows)))

    def _reader(self, is_truncating: bool = False) -> Reader:
        runner = self._runner
        objective = None if runner.config is None else runner.config.objective
        return Reader(runner.network, self._spec, objective, runner.predict, is_truncating)

    def _check_fit_settings(
        self, initial_epoch: int | None, epochs: int | None, batch_size: int | None, shuffle: bool
    ) -> None:
        if epochs is None:
            epochs = 1 if self._spec.target is None else max(initial_epoch or 0, 0)
        if operator.index(epochs) < 0:
            raise ValueError(f"epochs must be 0 or more, not {epochs}")
        if initial_epoch is not None and not 0 <= operator.index(initial_epoch) <= epochs:
            raise ValueError(f"cannot train from epoch {initial_epoch} up to epochs={epochs}")
        _check_optional_size("batch_size", batch_size)
        settings = self._process_group.all_gather((initial_epoch, epochs, batch_size, shuffle))
        if settings.count(settings[0]) < len(settings):
            raise ValueError(
                "all ranks must pass the same (initial_epoch, epochs, batch_size, shuffle), not "
                f"{settings}; to resume, each must load the checkpoint"
            )

    def _rollback_unless_trained(self) -> Rollback:
        """Return a context that forgets what a fit learned of its data, if it never trains."""
        spec, parameters = self._spec, self._fitted_parameters
        ends = first_layer(self.network), target_scaler(self.network)
        unadapted = [layer for layer in ends if layer is not None and not layer.is_adapted]
        restore_layers = snapshot_attributes(
            unadapted, [p for layer in unadapted for p in layer.parameters()]
        )

        def undo() -> None:
            if self._fitting is None or not self._fitting.has_trained:
                self._spec, self._fitted_parameters = spec, parameters
                restore_layers()

        return Rollback(undo)

    def _check_not_fitting(self, action: str) -> None:
        # A forked child has none of the parent's other threads.
        if self._fitting is not None and self._fitting.pid == os.getpid():
            raise RuntimeError(f"cannot {action} a model while it is being fitted")

    def _present_run(self) -> RunState | None:
        loop = self._fitting
        return loop.state() if loop and loop.has_begun else self._run_state

    def __getstate__(self) -> dict[str, object]:
        # A callback may copy the model during a fit, and the copy must not be fitting.
        return vars(self) | {"_fitting": None, "_run_state": self._present_run()}

    def evaluate(
        self,
        x: DataLike,
        y: DataLike | None = None,
        batch_size: int | None = None,
        sample_weight: DataLike | None = None,
        lengths: DataLike | None = None,
        verbose: int | str = 0,
        *,
        target_lengths: DataLike | None = None,
    ) -> Scores:
        """Return the loss and the metrics, with dropout off, as a dict that unpacks to its values.

        A decoder is scored as it is trained: it reads the true earlier outputs. To score its own
        decoding, which is harder, give the result of `predict_classes` to `pg.metrics`.

        Args:
            x: The inputs, (rows, ...), or an iterable of batches, as in `fit`.
            y: The targets, one for each row. None if x is an iterable.
            batch_size: The rows to run at a time. By default pygrad chooses.
            sample_weight: How much each row, or each step, counts in the loss.
            lengths: For padded sequences, the true length of each row of x.
            verbose: 1 also prints the scores.
            target_lengths: The true length of each row of y, if y has lengths of its own.

        Example:
            >>> model = pg.Model(nn.Linear(1, 1, bias=False))
            >>> model.network.weight.data = [[2.0]]
            >>> model.compile("sgd", "mse", metrics=["mae"])
            >>> model.evaluate([[1.0], [2.0]], [2.0, 7.0])
            {'loss': 4.5, 'mae': 1.5}
        """
        config, reader, process_group = self._compiled(), self._reader(), self._evaluation_group()
        _check_optional_size("batch_size", batch_size)
        reader.require_adapted()
        opened = data.open_data(reader, RawData(x, y, sample_weight, lengths, target_lengths))
        has_new_layers = not config.parameters <= self._fitted_parameters
        source = data.for_evaluation(reader, opened, has_new_layers, process_group.gather_shards)
        if isinstance(source, Stream):
            reader.read(source.first)  # to learn the classes
        elif config.objective.task is None and batch_size is None:
            batch_size = DEFAULT_BATCH  # a user's loss may depend on it
        batching = self._runner.inference_batching(source, batch_size)
        logs = self._runner.evaluate(
            source, batching, config.metrics, reader.spec, process_group
        ).logs()
        if verbose and self.rank == 0:
            print(format_logs(logs))
        return Scores(logs)

    def _evaluation_group(self) -> ProcessGroup:
        return self._process_group

    def predict(
        self,
        x: DataLike,
        batch_size: int | None = None,
        lengths: DataLike | None = None,
        verbose: int | str = 0,
    ) -> NDArray:
        """Return the network's output for each row, with dropout off. Threads may share a Model.

        Args:
            x: The inputs, (rows, ...), or an iterable of batches.
            batch_size: The rows to run at a time. By default pygrad chooses.
            lengths: For padded sequences, the true length of each row of x.
            verbose: Ignored. It is accepted so that code written for Keras runs.

        Returns:
            A NumPy array, (rows, ...). For a classifier's labels, use `predict_classes`. A model
            from `for_table` returns (rows,): labels or numbers, as its target has them.

        Example:
            >>> pg.Model(nn.MLP([4, 8, 3])).predict(np.ones((5, 4))).shape
            (5, 3)
        """
        runner, spec = self._runner, self._spec
        has_no_extras = lengths is None and batch_size is None and not spec.has_lengths
        if has_no_extras and type(x) is np.ndarray and not runner.has_encoder:
            output = runner.output_loop.replay_once(x)
            if output is not None:
                return output
        if spec.target is None:
            return self._predict(runner.output_loop, x, batch_size, lengths)
        if spec.classes is not None and target_scaler(runner.network) is None:
            return self.predict_classes(x, batch_size, lengths)
        return self._predict(runner.output_loop, x, batch_size, lengths)[:, 0]

    def predict_classes(
        self, x: DataLike, batch_size: int | None = None, lengths: DataLike | None = None
    ) -> NDArray:
        """Return each row's predicted label, in the form that `fit` was given: a number or text.

        If a row can have several labels, it returns 0 or 1 for each, (rows, labels).

        Args:
            x: The inputs, (rows, ...), or an iterable of batches.
            batch_size: The rows to run at a time. By default pygrad chooses.
            lengths: For padded sequences, the true length of each row of x.

        Example:
            >>> model = pg.Model(nn.Linear(1, 2))
            >>> model.compile("sgd", "cross_entropy", lr=1.0)
            >>> history = model.fit([[-1.0], [1.0]], ["cold", "hot"], epochs=10, verbose=0)
            >>> model.predict_classes([[3.0], [-2.0]]).tolist()
            ['hot', 'cold']
        """
        if target_scaler(self.network) is not None:
            raise ValueError("this model predicts a quantity, and has no classes; use predict")
        loop = self._runner.classifier_loop("decisions", self._spec.decision_rule)
        return self._spec.labels_of(self._predict(loop, x, batch_size, lengths))

    def predict_proba(
        self, x: DataLike, batch_size: int | None = None, lengths: DataLike | None = None
    ) -> NDArray:
        """Return each row's probability of each class, (rows, classes), in the order of `classes_`.

        The network may return logits or probabilities. One output gives two columns. If a row can
        have several labels, each column is the probability of one.

        Args:
            x: The inputs, (rows, ...), or an iterable of batches.
            batch_size: The rows to run at a time. By default pygrad chooses.
            lengths: For padded sequences, the true length of each row of x.

        Raises:
            ValueError: If the model is no classifier, or its loss gives no probabilities.

        Example:
            >>> model = pg.Model(nn.Linear(1, 1, bias=False))
            >>> model.compile("sgd", "binary_cross_entropy")
            >>> model.predict_proba([[0.0]])
            array([[0.5, 0.5]], dtype=float32)
        """
        loop = self._runner.classifier_loop("probabilities", self._spec.decision_rule)
        return self._spec.by_class(self._predict(loop, x, batch_size, lengths))

    def _predict(
        self, loop: BatchLoop, x: object, batch_size: int | None, lengths: object
    ) -> NDArray:
        reader = self._reader()
        _check_optional_size("batch_size", batch_size)
        reader.require_adapted()
        if isinstance(x, list | tuple) and x and len(reader.input_names) < 2:
            is_batches = is_whole_batch(x[0], reader.input_spec, self._spec)
            x = x if not is_batches else x[0] if len(x) == 1 else iter(x)
        if is_stream(x):
            if lengths is not None:
                raise TypeError("with an iterable of batches, lengths belongs in each batch")
            merged = Stream(x, reader, has_targets=False).merged_batches(batch_size)
            return np.concatenate([self._runner.predict(rows, size, loop) for rows, size in merged])
        arrays = reader.to_arrays(RawData(x, lengths=lengths))
        if is_empty := not len(arrays.x):  # a made-up row tells the shape of the output
            row = arrays.x.shape[1:] or self._spec.input_shape or ()
            more_x = tuple(np.zeros((1, *x.shape[1:]), x.dtype) for x in arrays.more_x)
            arrays = Arrays(np.zeros((1, *row), arrays.x.dtype), more_x=more_x)
        try:
            # Without padding, the step itself checks for NaN, which is quicker.
            inputs = reader.read_inputs(arrays, checks_finite=lengths is not None)
            outputs = self._runner.predict(inputs, batch_size, loop)
        except NotFinite:
            reader.read_inputs(arrays)  # raises an error that says where the value is
            raise
        return outputs[:0] if is_empty else outputs

    def summary(self, input_shape: Iterable[int] | None = None) -> None:
        """Print the layers, their shapes and parameters, and whether steps are replayed.

        Args:
            input_shape: The shape of one row. It is needed only if neither `fit` nor the first
                layer tells it.

        Example:
            >>> pg.Model(nn.Sequential(nn.Linear(4, 8), nn.ReLU())).summary()
            Layer   Type     Output shape   Parameters
            ------------------------------------------
            0       Linear   (None, 8)              40
            1       ReLU     (None, 8)               0
            ------------------------------------------
            Total: 40 parameters (0.2 kB), 40 trained
            ...
        """
        print(self._summary(input_shape))

    def _summary(self, input_shape: Iterable[int] | None = None) -> str:
        shape = self._spec.input_shape if input_shape is None else tuple(input_shape)
        return describe(self.network, shape, self._runner.why_eager())

    def _repr_html_(self) -> str:
        try:
            text = self._summary()
        except ValueError as error:  # before a fit, the first layer may not tell the whole shape
            text = f"{self.network!r}\nThe shapes are not known, as {error}"
        return f"<pre>{html.escape(text)}</pre>"

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        lengths: bool | None = None,
        input_shape: Iterable[int | None] | None = None,
    ) -> None:
        """Write a .safetensors, Keras .h5 or .onnx file. An older file stays whole if that fails.

        Args:
            path: Its suffix chooses the format. Only .safetensors holds all that is needed to
                resume training, such as the optimizer's state.
            lengths: Whether an .onnx file takes the lengths of padded sequences as a second input.
                By default it does if `fit` was given them. An .h5 file cannot take lengths, so such
                a model needs False, and then rows with no padding.
            input_shape: The shape of one row, with None for any length. An .h5 or .onnx file needs
                it only if neither `fit` nor the first layers tell it, as for a convolutional
                network with loaded weights.

        Example:
            >>> pg.Model(nn.Linear(4, 3)).save("model.safetensors")
            >>> pg.load_model("model.safetensors").network.weight.shape
            (3, 4)
        """
        saved = self._to_saved(self._present_run())
        for message in io.write_model(saved, path, lengths, input_shape):
            warnings.warn(message, stacklevel=2)


def _check_optional_size(name: str, size: int | None) -> None:
    if size is not None:
        check_size(name, size)


def load_model(
    path: str | os.PathLike[str],
    network: nn.Module | None = None,
    *,
    for_prediction: bool = False,
    **own_parts: object,
) -> Model:
    """Return the Model in a file that `Model.save` wrote, or in a Keras file.

    Loading runs no code from the file, so any part that you wrote yourself must be passed in.

    Args:
        path: A .safetensors, .keras, .h5 or .hdf5 file.
        network: A Module to load the saved weights into. It is needed if the network has your own
            code, or if the file holds only weights. A Keras file takes none.
        for_prediction: For a Keras file, skip the training options that pygrad lacks instead of
            raising.
        **own_parts: Your own `loss=`, `metrics=`, `optimizer=` or `schedule=`, to go on training
            with. Prediction needs none of them.

    Raises:
        ValueError: If the file is damaged, or needs a `network` that was not passed.

    Example:
        >>> model = pg.Model(nn.MLP([4, 8, 3]))
        >>> model.save("model.safetensors")
        >>> loaded, x = pg.load_model("model.safetensors"), np.ones((2, 4))
        >>> np.array_equal(loaded.predict(x), model.predict(x))
        True
    """
    model, messages = io.read_model(path, _model_from, network, for_prediction, own_parts)
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return model


def _model_from(saved: ModelState) -> Model:
    model = Model(saved.network)
    if isinstance(saved.training, Training):
        model.compile(**saved.training._asdict(), jit=saved.jit)
    model._load_saved(saved)
    return model
