"""The HDF5 container of a Keras model: text attributes, and each layer's arrays in order."""

import io
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..extras import require
from ..kernels.dtypes import NDArray

_READER = os.path.join(os.path.dirname(__file__), "keras", "hdf5_reader.py")


class Content(NamedTuple):
    """All that pygrad uses of a file."""

    attributes: Mapping[str, str]
    weights: Mapping[str, list[NDArray]]  # by layer


def read(path: str) -> Content:
    """Read in another process, as a damaged file can crash the HDF5 library or make it loop."""
    require("h5py", "keras")
    # "::" stops HDF5 from loading a plug-in that the file asks for.
    settings = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "HDF5_PLUGIN_PRELOAD": "::"}
    with open(path, "rb") as file:
        done = subprocess.run(
            [sys.executable, _READER], stdin=file, capture_output=True, env=os.environ | settings
        )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        how = "made no progress" if "Timeout" in said else f"stopped with code {done.returncode}"
        raise ValueError(f"it is damaged (the HDF5 library {how}) {said[-200:]}".strip())
    stream = io.BytesIO(done.stdout)
    header = json.loads(stream.readline())
    if "refusal" in header:
        raise ValueError(header["refusal"])
    weights = {name: [np.load(stream) for _ in range(n)] for name, n in header["counts"].items()}
    return Content(header["attributes"], weights)


def to_bytes(content: Content) -> bytes:
    """Return the file."""
    buffer = io.BytesIO()
    with require("h5py", "keras").File(buffer, "w") as file:
        layers = file.create_group("model_weights")
        for group in (file, layers):
            group.attrs.update(backend="pygrad", keras_version="3.0.0")
        file.attrs.update(content.attributes)
        layers.attrs["layer_names"] = list(content.weights)
        for name, arrays in content.weights.items():
            group, names = layers.create_group(name), [f"weight_{i}" for i in range(len(arrays))]
            group.attrs["weight_names"] = names
            group.update(zip(names, arrays))
    return buffer.getvalue()
