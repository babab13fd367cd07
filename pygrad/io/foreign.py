"""Recognising other tools' files by their first bytes, so that they are not reported as damaged."""

import os

from .files import Path

_TORCH = (
    "a PyTorch pickle, which could run code and so is never opened here. If you trust it, convert "
    "it with safetensors.torch.save_file(torch.load(path), 'weights.safetensors'), taking the "
    "state dict if it holds more"
)
_PICKLE = (
    "a Python pickle, which could run code and so is never opened here. If you trust it, open it "
    "with pickle or joblib, and write its arrays with pg.save(arrays_by_name, 'x.safetensors')"
)
_HDF5 = "an HDF5 file. Open a Keras model with pg.load_model, under a name that ends in .h5"
_ONNX = (
    "an ONNX graph, which onnxruntime runs and pygrad only writes. Load the model's own file, "
    "whose name must end in .safetensors or .h5"
)
_BY_START = {
    b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19": _TORCH,  # from before PyTorch 1.6
    **{bytes([0x80, protocol]): _PICKLE for protocol in range(2, 6)},
    b"\x93NUMPY": "one NumPy array. Open it with np.load(path)",
    b"\x89HDF\r\n\x1a\n": _HDF5,
    b"GGUF": "a GGUF file, which pygrad does not read. Use the model's .safetensors release",
    b"\x1f\x8b\x08": "compressed with gzip. Unpack it first",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the file itself with `git lfs pull`",
}
_BY_ZIP_MEMBER = {
    "data.pkl": _TORCH,
    "model.weights.h5": (
        "a Keras 3 archive. Convert it with keras.saving.load_model(path).save('model.h5'), and "
        "open that with pg.load_model"
    ),
    ".npy": "a NumPy archive. Convert it with pg.save(dict(np.load(path)), 'x.safetensors')",
    "": "a zip archive. Unpack it first",
}


def refuse_foreign(path: Path, reads_hdf5: bool = False) -> None:
    """Raise if the file is of some other format, with its name and how to convert it."""
    if os.path.isfile(full := os.path.expanduser(path)):
        kind = _kind_of(full)
        if kind is not None and not (reads_hdf5 and kind is _HDF5):
            raise ValueError(f"cannot read {path}: it is {kind}")


def _kind_of(path: str) -> str | None:
    with open(path, "rb") as file:
        start = file.read(32)
    if start[4:9] == b"\0\0\0\0{":  # safetensors, whose first bytes are a size and may be any
        return None
    if start.startswith(b"PK\x03\x04"):
        return _kind_of_zip(path)
    # Protobuf has no mark of its own. ONNX starts with its IR version, and then another field.
    if len(start) > 2 and start[0] == 0x08 and start[1] < 32 and start[2] in b"\x12\x1a\x22(2:B":
        return _ONNX
    return next((kind for mark, kind in _BY_START.items() if start.startswith(mark)), None)


def _kind_of_zip(path: str) -> str | None:
    import zipfile  # which takes milliseconds

    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return None
    found = (kind for end, kind in _BY_ZIP_MEMBER.items() for x in names if x.endswith(end))
    return next(found, None)
