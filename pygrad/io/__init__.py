"""Models and state dicts to and from files. A file's suffix chooses its format.

| Suffix       | Module       | Writes | Reads |
|--------------|--------------|--------|-------|
| .safetensors | `checkpoint` | yes    | yes   |
| .h5, .hdf5   | `keras`      | yes    | yes   |
| .keras       | `keras`      | no     | yes   |
| .onnx        | `onnx`       | yes    | no    |

Each format works on a `ModelState`, and knows nothing of the Model class. The other tools' formats
are imported on first use.
"""

import os
from collections.abc import Callable, Iterable

from .. import nn
from ..nn.module import check_size
from . import checkpoint
from .archive import load, save
from .checkpoint import ModelState, OwnParts, Restored
from .files import Path, check_not_foreign, reading, suffix_of

__all__ = ["load", "save"]

_HDF5 = (".h5", ".hdf5")
_KERAS = (".keras", *_HDF5)


def write_model(
    state: ModelState,
    path: Path,
    lengths: bool | None = None,
    input_shape: Iterable[int | None] | None = None,
) -> list[str]:
    """Write a model, and return any warnings. The arguments are those of `Model.save`."""
    suffix = suffix_of(path, (".safetensors", *_HDF5, ".onnx"))
    if lengths and suffix != ".onnx":
        raise TypeError("lengths=True adds an input to an .onnx file, and suits no other")
    if suffix == ".safetensors":
        if input_shape is not None:
            raise TypeError(
                "input_shape= is for .h5 and .onnx files; a .safetensors file needs none"
            )
        checkpoint.write(state, path)
        return []

    row_shape = state.default_input_shape
    if input_shape is not None:
        what = "each size in input_shape"
        row_shape = tuple(n if n is None else check_size(what, n) for n in input_shape)
    if suffix in _HDF5:
        from . import keras

        return keras.write(state, path, row_shape, lengths)
    from . import onnx

    onnx.write(state, path, row_shape, lengths)
    return []


def read_model(
    path: Path,
    restore: Callable[[ModelState], Restored],
    network: nn.Module | None,
    for_prediction: bool,
    own_parts: OwnParts,
) -> tuple[Restored, list[str]]:
    """Return what `restore` makes of a file, and any warnings. See `load_model` for the rest.

    An error in `restore` counts as one in reading: it names the file, and `network` is left as it
    was.
    """
    check_not_foreign(path, reads_keras=os.fspath(path).lower().endswith(_KERAS))
    if suffix_of(path, (".safetensors", *_KERAS)) == ".safetensors":
        return checkpoint.read(path, restore, network, own_parts), []
    if given := ["network"] if network is not None else list(own_parts):
        raise TypeError(f"a Keras file holds only Keras's own parts, so it takes no {given[0]}=")
    from . import keras

    with reading(path) as full_path:
        return keras.read(full_path, restore, for_prediction)
