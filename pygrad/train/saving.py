"""A Model to and from the plain `ModelState` that io/ writes and reads."""

import functools
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING

from .. import io, nn
from ..io.checkpoint import DataFacts, Loss, ModelState, OwnParts, Training
from ..io.checkpoint import Uncompiled as Uncompiled
from ..io.files import Path
from .data.spec import intake_of
from .objective import BinaryCrossEntropy
from .resuming import RunState
from .runner import Engine
from .schema import facts_of, schema_from

if TYPE_CHECKING:
    from .model import Model


def save(
    model: "Model", path: Path, lengths: bool | None, input_shape: Iterable[int | None] | None
) -> None:
    """Do the work of `Model.save`."""
    for message in io.write_model(_state_of(model), path, lengths, input_shape):
        warnings.warn(message, stacklevel=3)


def load(
    kind: type["Model"],
    path: Path,
    network: nn.Module | None,
    for_prediction: bool,
    own_parts: OwnParts,
) -> "Model":
    """Do the work of `load_model`."""
    restore = functools.partial(_model_from, kind)
    model, messages = io.read_model(path, restore, network, for_prediction, own_parts)
    for message in messages:
        warnings.warn(message, stacklevel=3)
    return model


def _state_of(model: "Model") -> ModelState:
    setup, run, shape = model._engine.setup, model._present_run(), model._schema.input_shape
    training: Training | Uncompiled | None = model._uncompiled
    if setup is not None:
        loss: Loss = setup.objective.loss
        if type(loss) is BinaryCrossEntropy:
            loss = "binary_cross_entropy"
        training = Training(
            setup.optimizer, loss, setup.metrics, setup.l2, setup.clip_norm, setup.schedule
        )
    return ModelState(
        network=model.network,
        facts=DataFacts(**facts_of(model._schema)),
        training=training,
        jit=model._engine.jit,
        epochs_trained=model.epochs_trained,
        progress=None if run is None else run._asdict(),
        seed=model._seed,
        random_states=(model._generator, model._shuffler),
        default_input_shape=intake_of(model.network).row if shape is None else shape,
        penalties={} if setup is None else dict(setup.penalties),
    )


def _model_from(kind: type["Model"], state: ModelState) -> "Model":
    model = kind(state.network)
    model._schema = schema_from(state.facts._asdict())
    model._engine = Engine(state.network, None, state.jit)
    model.epochs_trained = state.epochs_trained
    if state.random_states is not None:
        model._seed = state.seed
        model._generator.data, model._shuffler.data = state.random_states
    elif state.seed is not None:
        model.manual_seed(state.seed)
    if isinstance(state.training, Training):
        model.compile(**state.training._asdict(), jit=state.jit)
    else:
        model._uncompiled = state.training
    model._run_state = RunState(**state.progress) if state.progress else None
    return model
