"""Keras's files: JSON and each layer's arrays, in HDF5 or a zip archive. See docs/exchange.md.

`network` translates the attribute model_config, and `training` the attribute training_config.
"""

import io
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Mapping

import numpy as np

from ...extras import require
from ...kernels import dtypes
from ..checkpoint import ModelState, Restored, SavedSpec, Training, Uncompiled
from ..files import Json, Path, write_bytes
from ..flatten import RowShape, flatten
from . import network, training
from .structure import SavedModel, Weights
from .table import WRITABLE

_READER = os.path.join(os.path.dirname(__file__), "hdf5_reader.py")
_MASKED_LOSS = (
    "Keras leaves the steps whose token is 0 out of this model's loss; for that here, give fit and "
    "evaluate sample_weight=(x != 0)"
)


def write(state: ModelState, path: Path, shape: RowShape | None, lengths: bool | None) -> list[str]:
    """Write a model whose input rows have this shape, and return any warnings."""
    if lengths is None and state.spec.has_lengths:
        raise ValueError(
            "this model was fitted with lengths=, which an .h5 file cannot take, so Keras would "
            "read the padding as data; save it as .onnx or .safetensors, or pass lengths=False if "
            "its rows will have no padding"
        )
    layers = flatten(state.network, shape, WRITABLE, "Keras")
    first = next(state.network.parameters(), None)
    dtype = dtypes.default_float if first is None else dtypes.floating(first.dtype)
    config, weights = network.write(layers, dtype.name, state.penalties)
    attributes = {"model_config": json.dumps(config, default=lambda x: x.item())}
    extras = state.spec._asdict() | {"seed": state.seed}
    warnings: list[str] = []
    if isinstance(state.training, Training):
        modules = [layer.module for layer in layers]
        output = training.Output.of(modules, layers[-1].output_shape, state.spec)
        try:
            config, warnings = training.write(state.training, state.network, output)
            attributes["training_config"] = json.dumps(config, default=float)
        except ValueError as error:  # the file loads uncompiled, and `fit` then gives this reason
            extras["why_uncompiled"] = str(error)
    attributes["pygrad"] = json.dumps(extras)
    write_bytes(path, _to_hdf5(attributes, weights))
    return warnings


def read(
    path: str, restore: Callable[[ModelState], Restored], for_prediction: bool
) -> tuple[Restored, list[str]]:
    """Return what `restore` makes of a file, compiled if it can be, and any warnings."""
    attributes, weights = _read_in_child(path)
    config, is_archive = _parse(attributes["model_config"]), "is_archive" in attributes
    version = tuple(map(int, re.findall(r"\d+", attributes.get("keras_version", ""))[:2]))
    is_theano = attributes.get("backend") == "theano"
    imported = network.read(SavedModel(config, weights, is_archive, is_theano, version))
    if imported.skipped and not for_prediction:
        raise ValueError(
            f"pygrad cannot train with {', '.join(imported.skipped[:10])}; predictions do not "
            "depend on that, so for those, use load_model(path, for_prediction=True)"
        )
    saved = json.loads(attributes.get("pygrad", '{"validates_on_last_rows": true}'))
    if None not in imported.input_shape:
        saved["input_shape"] = imported.input_shape
    # With the seed, validation_split holds out the same rows.
    state = ModelState(imported.network, SavedSpec.from_content(saved), seed=saved.get("seed"))
    config = config.get("compile_config") or _parse(attributes.get("training_config", "null"))
    try:
        if imported.skipped:
            raise ValueError(f"this model was loaded without {', '.join(imported.skipped)}")
        if config is None:
            reason = f", as {saved['why_uncompiled']}" if "why_uncompiled" in saved else ""
            raise ValueError(f"the file does not say how to train{reason}")
        output = training.Output.of(list(imported.network), imported.output_shape, state.spec)
        arguments, is_single_label, warnings = training.read(config, imported.network, output)
        if imported.l2:
            arguments = arguments._replace(l2=imported.l2)
        if imported.is_masked:
            warnings.append(_MASKED_LOSS)
        spec = state.spec._replace(one_class=is_single_label)
        return restore(state._replace(spec=spec, training=arguments)), warnings
    except ValueError as error:
        why = f"call compile(optimizer, loss) first: {error}"
        if imported.l2:
            why += f"; its regularizers are l2={imported.l2}"
    return restore(state._replace(training=Uncompiled(why))), []


def _parse(text: str) -> Json:
    """Read Keras's JSON, in which tuples and arrays may be wrapped."""

    def unwrap(x: Json) -> Json:
        x.pop("shared_object_id", None)  # of a regularizer, say, that several layers have
        if x.get("class_name") == "__tuple__":
            return x["items"] if "items" in x else x["config"]["value"]
        return x["config"]["value"] if x.get("class_name") == "__numpy__" else x

    return json.loads(text, object_hook=unwrap)


def _to_hdf5(attributes: Mapping[str, str], weights: Weights) -> bytes:
    buffer = io.BytesIO()
    with require("h5py", "keras").File(buffer, "w") as file:
        layers = file.create_group("model_weights")
        for group in (file, layers):
            group.attrs.update(backend="pygrad", keras_version="3.0.0")
        file.attrs.update(attributes)
        layers.attrs["layer_names"] = list(weights)
        for name, arrays in weights.items():
            group, names = layers.create_group(name), [f"weight_{i}" for i in range(len(arrays))]
            group.attrs["weight_names"] = names
            group.update(zip(names, arrays))
    return buffer.getvalue()


def _read_in_child(path: str) -> tuple[Mapping[str, str], Weights]:
    """Read in another process, as a damaged file can crash the HDF5 library or make it loop."""
    require("h5py", "keras")
    # "::" stops HDF5 from loading a plug-in that the file asks for.
    settings = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "HDF5_PLUGIN_PRELOAD": "::"}
    with open(path, "rb") as file:
        child = subprocess.run(
            [sys.executable, _READER], stdin=file, capture_output=True, env=os.environ | settings
        )
    if child.returncode:
        log = child.stderr.decode(errors="replace").strip()
        how = "made no progress" if "Timeout" in log else f"stopped with code {child.returncode}"
        raise ValueError(f"it is damaged (the HDF5 library {how}) {log[-200:]}".strip())
    stream = io.BytesIO(child.stdout)
    header = json.loads(stream.readline())
    if "error" in header:
        raise ValueError(header["error"])
    weights = {name: [np.load(stream) for _ in range(n)] for name, n in header["counts"].items()}
    return header["attributes"], weights
