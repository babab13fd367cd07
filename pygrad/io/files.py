"""Opening files safely: atomic writes, and errors that say which file failed and what it is."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from typing import Any, BinaryIO, TypeAlias

Path = str | os.PathLike[str]
#: Nested data from a file, or for one. Nothing is known of its form until it has been checked.
Json: TypeAlias = Any


def suffix_of(path: Path, allowed: tuple[str, ...]) -> str:
    """Return the suffix that says which format a file has."""
    suffix = os.path.splitext(os.fspath(path))[1].lower()
    if suffix not in allowed:
        raise ValueError(f"the name of a model's file must end in {' or '.join(allowed)}: {path}")
    return suffix


def check_writable(path: Path) -> None:
    """Raise unless `replacing` could write there. It leaves nothing behind."""
    with (
        _with_temporary(path) as (resolved, partial),
        open(partial, "xb"),
        contextlib.suppress(FileNotFoundError),
    ):
        os.stat(resolved)  # the name may be too long


def _resolve(path: Path) -> str:
    resolved = os.path.realpath(os.path.expanduser(path))  # a link stays a link
    if not os.path.isdir(folder := os.path.dirname(resolved)):
        raise FileNotFoundError(f"cannot save {path}: there is no folder {folder}")
    if os.path.exists(resolved) and not os.path.isfile(resolved):
        raise OSError(f"cannot save {path}: something other than a file has that name")
    return resolved


@contextlib.contextmanager
def _with_temporary(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the file's resolved path, and a temporary one beside it that is removed afterwards."""
    resolved = _resolve(path)
    partial = os.path.join(os.path.dirname(resolved), f".pygrad-{secrets.token_hex(8)}.partial")
    try:
        yield resolved, partial
    except OSError as error:
        raise OSError(error.errno, f"cannot save {path}: {error.strerror or error}") from error
    finally:
        if os.path.exists(partial):
            os.remove(partial)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a temporary file and then rename it, so that no reader sees a partial file."""
    with _with_temporary(path) as (resolved, partial):
        with open(partial, "xb") as file:
            if os.path.exists(resolved):
                shutil.copymode(resolved, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, resolved)


def write_bytes(path: Path, content: bytes) -> None:
    """Replace a file by these bytes, atomically."""
    with replacing(path) as file:
        file.write(content)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[str]:
    """Yield the path to open. Any error that the file's content causes becomes a ValueError."""
    full = os.path.expanduser(path)
    if not os.path.isfile(full):
        raise FileNotFoundError(f"cannot read {path}: there is no such file")
    try:
        yield full
    except (PermissionError, ImportError):
        raise
    except Exception as error:
        is_ours = type(error) is ValueError
        cause = str(error) if is_ours else f"it is damaged ({type(error).__name__}: {error})"
        raise ValueError(f"cannot read {path}: {cause[:2000]}") from error


# Other tools' files are recognised by their first bytes, so that they are not reported as damaged.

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
_KERAS = "a Keras 3 archive. Open it with pg.load_model, under a name that ends in .keras"
_ONNX = (
    "an ONNX graph, which onnxruntime runs and pygrad only writes. Load the model's own file, "
    "whose name must end in .safetensors, .keras or .h5"
)
_BY_MAGIC = {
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
    "model.weights.h5": _KERAS,
    ".npy": "a NumPy archive. Convert it with pg.save(dict(np.load(path)), 'x.safetensors')",
    "": "a zip archive. Unpack it first",
}


def check_not_foreign(path: Path, reads_keras: bool = False) -> None:
    """Raise if the file is of some other format, with its name and how to convert it."""
    if os.path.isfile(full := os.path.expanduser(path)):
        kind = _foreign_format(full)
        if kind is not None and not (reads_keras and kind in (_HDF5, _KERAS)):
            raise ValueError(f"cannot read {path}: it is {kind}")


def _foreign_format(path: str) -> str | None:
    with open(path, "rb") as file:
        start = file.read(32)
    if start[4:9] == b"\0\0\0\0{":  # safetensors, whose first bytes are a size and may be any
        return None
    if start.startswith(b"PK\x03\x04"):
        return _foreign_format_zip(path)
    # Protobuf has no magic number. ONNX starts with its IR version, and then another field.
    if len(start) > 2 and start[0] == 0x08 and start[1] < 32 and start[2] in b"\x12\x1a\x22(2:B":
        return _ONNX
    return next((kind for magic, kind in _BY_MAGIC.items() if start.startswith(magic)), None)


def _foreign_format_zip(path: str) -> str | None:
    import zipfile  # which takes milliseconds

    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return None
    found = (kind for end, kind in _BY_ZIP_MEMBER.items() for x in names if x.endswith(end))
    return next(found, None)
