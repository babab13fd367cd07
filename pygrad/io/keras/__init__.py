"""Keras's .h5 files. See docs/exchange.md."""

import contextlib
import json
from collections.abc import Callable

from ...kernels import dtypes
from .. import hdf5, keras_export
from ..checkpoint import DataFacts, ModelState, Restored, Training, Uncompiled
from ..files import Path, write_whole
from ..flatten import Shape, flatten
from . import network, training


def write(state: ModelState, path: Path, row: Shape | None, lengths: bool | None) -> list[str]:
    """Write a model whose input rows have this shape, and return any warnings."""
    if lengths is None and state.facts.has_lengths:
        raise ValueError(
            "this model was fitted with lengths=, which an .h5 file cannot take, so Keras would "
            "read the padding as data; save it as .onnx or .safetensors, or pass lengths=False if "
            "its rows will have no padding"
        )
    parts = flatten(state.network, row, keras_export.LAYERS, "Keras")
    first = next(state.network.parameters(), None)
    dtype = dtypes.default_float if first is None else dtypes.floating(first.dtype)
    content = keras_export.content_of(parts, dtype.name, state.penalties)
    facts = state.facts._asdict() | {"seed": state.seed}
    attributes = {**content.attributes, "pygrad": json.dumps(facts)}
    warnings: list[str] = []
    if isinstance(state.training, Training):
        output = training.Output.of([x.layer for x in parts], parts[-1].gives, state.facts)
        with contextlib.suppress(ValueError):  # Keras then loads it uncompiled, and says so
            config, warnings = training.write(state.training, state.network, output)
            attributes["training_config"] = json.dumps(config, default=float)
    write_whole(path, hdf5.to_bytes(content._replace(attributes=attributes)))
    return warnings


def read(
    path: str, restore: Callable[[ModelState], Restored], for_prediction: bool
) -> tuple[Restored, list[str]]:
    """Return what `restore` makes of a file, compiled if it can be, and any warnings."""
    content = hdf5.read(path)
    imported = network.build(content, for_prediction)
    saved = json.loads(content.attributes.get("pygrad", '{"validates_on_last_rows": true}'))
    if None not in imported.row:
        saved["input_shape"] = imported.row
    # With the seed, validation_split holds out the same rows.
    state = ModelState(imported.network, DataFacts.within(saved), seed=saved.get("seed"))
    config = network.decoded(content.attributes.get("training_config", "null"))
    try:
        if imported.passed_over:
            raise ValueError(f"this model was loaded without {', '.join(imported.passed_over)}")
        if config is None:
            raise ValueError("the file does not say how to train")
        output = training.Output.of(list(imported.network), imported.output, state.facts)
        arguments, one_class, warnings = training.read(config, imported.network, output)
        arguments = arguments._replace(l2=imported.l2 or 0.0)
        facts = state.facts._replace(one_class=one_class)
        return restore(state._replace(facts=facts, training=arguments)), warnings
    except ValueError as error:
        why = f"call compile(optimizer, loss) first: {error}"
        if imported.l2:
            why += f"; its regularizers are l2={imported.l2}"
    return restore(state._replace(training=Uncompiled(why))), []
