"""What a Model keeps from one fit to the next, and its conversion for the files of io/."""

import operator

from .. import nn
from ..io.checkpoint import Loss, ModelState, SavedSpec, Training, Uncompiled
from ..kernels.random import new_state
from ..tensor import Tensor
from .compile import BinaryCrossEntropy, TrainingConfig
from .data.spec import DataSpec, input_spec_of
from .history import History
from .process_group import SINGLE_PROCESS, ProcessGroup
from .recovery import RunState
from .runner import Runner


class TrainingState:
    """The base class of Model: the attributes that the training loop reads and updates."""

    _process_group: ProcessGroup = SINGLE_PROCESS

    def __init__(self, network: nn.Module) -> None:
        self.history: History | None = None
        self.epochs_trained = 0
        self.stop_training = False
        self._runner = Runner(network, None, "auto")
        self._spec = DataSpec()
        self._seed: int | None = None  # of the validation split; the first fit draws it
        self._generator = Tensor([0, 0])  # the random state of dropout
        self._shuffler = Tensor([0, 0])  # that of the rows' order
        self._fitted_parameters = set(network.parameters())  # to notice a new head
        self._run_state: RunState | None = None  # of the latest fit since compile
        self._uncompiled: Uncompiled | None = None

    def _compiled(self) -> TrainingConfig:
        """Return what `compile` was given, or raise."""
        if self._runner.config is not None:
            return self._runner.config
        if self._uncompiled is not None:
            raise RuntimeError(self._uncompiled.why)
        raise RuntimeError("call compile(optimizer, loss) first")

    def _set_seed(self, seed: int) -> None:
        self._seed = operator.index(seed)
        self._generator.copy_(Tensor._wrap(new_state(self._seed + 1)))
        self._shuffler.copy_(Tensor._wrap(new_state(self._seed + 2)))

    def _to_saved(self, run: RunState | None) -> ModelState:
        """Return all that a file holds."""
        network, config, shape = self._runner.network, self._runner.config, self._spec.input_shape
        training: Training | Uncompiled | None = self._uncompiled
        if config is not None:
            loss: Loss = config.objective.loss
            if type(loss) is BinaryCrossEntropy:
                loss = "binary_cross_entropy"
            training = Training(
                config.optimizer, loss, config.metrics, config.l2, config.clip_norm, config.schedule
            )
        return ModelState(
            network=network,
            spec=SavedSpec(**self._spec.to_dict()),
            training=training,
            jit=self._runner.jit,
            epochs_trained=self.epochs_trained,
            progress=None if run is None else run._asdict(),
            seed=self._seed,
            random_states=(self._generator, self._shuffler),
            default_input_shape=input_spec_of(network).row if shape is None else shape,
            penalties={} if config is None else dict(config.penalties),
        )

    def _load_saved(self, saved: ModelState) -> None:
        """Take on what a file held. The model must be compiled first, if the file allows that."""
        if not isinstance(saved.training, Training):
            self._runner, self._uncompiled = Runner(saved.network, None, saved.jit), saved.training
        self._spec = DataSpec.from_dict(saved.spec._asdict())
        self.epochs_trained = saved.epochs_trained
        self._run_state = RunState(**saved.progress) if saved.progress else None
        if saved.random_states is not None:
            self._seed = saved.seed
            self._generator.data, self._shuffler.data = saved.random_states
        elif saved.seed is not None:
            self._set_seed(saved.seed)
