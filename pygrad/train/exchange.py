"""A Model to and from the files of other tools: Keras's .h5, and ONNX. See docs/exchange.md."""

import contextlib
import json
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from .. import nn
from ..io import hdf5, keras_export, keras_import, onnx_export
from ..io.files import SUFFIXES, Path, reading, suffix_of, write_whole
from ..io.primitives import Shape, flatten
from ..nn.module import check_size, takes
from . import keras_training, saving
from .inputs import float_dtype, intake_of
from .schema import Schema, facts_of, schema_from

if TYPE_CHECKING:
    from .model import Model

_OF_KERAS = '{"validates_on_last_rows": true}'  # the facts of a file that Keras wrote


def save(
    model: "Model", path: Path, lengths: bool | None, input_shape: Iterable[int | None] | None
) -> None:
    """Write the format that the suffix names. With None, `lengths` are as in `fit`."""
    suffix = suffix_of(path, (*SUFFIXES, ".onnx"))
    if lengths and suffix != ".onnx":
        raise TypeError("lengths=True adds an input to an .onnx file, and suits no other")
    if lengths is None and model._schema.has_lengths and suffix == ".h5":
        raise ValueError(
            "this model was fitted with lengths=, which an .h5 file cannot take, so Keras would "
            "read the padding as data; save it as .onnx or .safetensors, or pass lengths=False if "
            "its rows will have no padding"
        )
    if suffix == ".onnx":
        write_whole(path, _onnx_bytes(model, _row(model, input_shape), lengths))
    elif suffix == ".h5":
        write_whole(path, _keras_bytes(model, _row(model, input_shape)))
    elif input_shape is not None:
        raise TypeError("input_shape= is for .h5 and .onnx files; a .safetensors file needs none")
    else:
        saving.save(model, path)


def _row(model: "Model", given: Iterable[int | None] | None) -> Shape | None:
    if given is not None:
        return tuple(n if n is None else check_size("each size in input_shape", n) for n in given)
    known = model._schema.input_shape
    return intake_of(model.network).row if known is None else known


def _onnx_bytes(model: "Model", row: Shape | None, lengths: bool | None) -> bytes:
    if lengths and not (model._schema.has_lengths or takes(model.network, "lengths")):
        raise ValueError(f"no layer of this {type(model.network).__name__} takes lengths")
    lengths = model._schema.has_lengths if lengths is None else lengths
    facts = facts_of(model._schema)
    metadata = {key: json.dumps(facts[key]) for key in ("classes", "columns") if facts[key]}
    return onnx_export.to_bytes(model.network, row, lengths, metadata)


def _keras_bytes(model: "Model", row: Shape | None) -> bytes:
    network, setup = model.network, model._engine.setup
    parts = flatten(network, row, keras_export.LAYERS, "Keras")
    l2 = dict(setup.penalties) if setup else {}
    content = keras_export.content_of(parts, float_dtype(network).name, l2)
    facts = facts_of(model._schema) | {"seed": model._seed}
    attributes = {**content.attributes, "pygrad": json.dumps(facts)}
    if setup is not None:
        with contextlib.suppress(ValueError):  # Keras then loads it uncompiled, and says so
            config, left_out = keras_training.write(
                setup, parts[-1].gives or (1,), model._schema.one_class
            )
            attributes["training_config"] = json.dumps(config, default=float)
            _warn_of(left_out)
    return hdf5.to_bytes(content._replace(attributes=attributes))


def _warn_of(left_out: list[str]) -> None:
    for why in left_out:
        warnings.warn(f"a metric is left out, as its figure would differ: {why}", stacklevel=5)


def load(
    kind: type["Model"],
    path: Path,
    network: nn.Module | None,
    for_prediction: bool,
    own_parts: dict[str, Any],
) -> "Model":
    """Read the format that the suffix names."""
    if suffix_of(path) != ".h5":
        return saving.load(kind, path, network, own_parts)
    if given := ["network"] if network is not None else list(own_parts):
        raise TypeError(f"an .h5 file holds only Keras's own parts, so it takes no {given[0]}=")
    with reading(path) as full:
        content = hdf5.read(full)
        imported = keras_import.build(content, for_prediction)
        model = kind(imported.network)
        facts = json.loads(content.attributes.get("pygrad", _OF_KERAS))
        model._schema = _schema(facts, imported.row)
        if facts.get("seed") is not None:  # so that validation_split holds out the same rows
            model.manual_seed(facts["seed"])
        config = keras_import.decoded(content.attributes.get("training_config", "null"))
        try:
            _compile(model, config, imported)
        except ValueError as error:
            why = f"call compile(optimizer, loss) first: {error}"
            hint = f"; its regularizers are l2={imported.l2}" if imported.l2 else ""
            model._uncompiled = saving.Uncompiled(why + hint)
        return model


def _schema(facts: dict[str, Any], row: Shape) -> Schema:
    shape = facts.get("input_shape") if None in row else row
    return schema_from(facts | {"input_shape": shape})


def _compile(model: "Model", config: Any, imported: keras_import.Imported) -> None:
    if imported.passed_over:
        raise ValueError(f"this model was loaded without {', '.join(imported.passed_over)}")
    if config is None:
        raise ValueError("the file does not say how to train")
    output, schema = imported.output or (1,), model._schema
    training = keras_training.read(config, model.network, output, schema.one_class)
    model.compile(**training.arguments, l2=imported.l2 or 0.0)
    model._schema = schema._replace(one_class=training.one_class)
    _warn_of(training.left_out)
