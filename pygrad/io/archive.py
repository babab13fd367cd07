"""A safetensors file with a format version, a checksum, and nested data. See docs/files.md."""

import contextlib
import hashlib
import io
import json
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO, TypeVar

import numpy as np
import safetensors

from ..devices import check_device
from ..kernels.dtypes import NDArray
from ..state_array import as_state
from ..tensor import Tensor
from .files import Json, Path, check_not_foreign, reading, replacing

EXTRA_PREFIX = "pygrad/"  # starts the name of each array that is not a weight
MAX_DEPTH = 100
_DTYPES = {
    "BOOL": "?", "U8": "u1", "I8": "i1", "U16": "<u2", "I16": "<i2", "U32": "<u4", "I32": "<i4",
    "U64": "<u8", "I64": "<i8", "F16": "<f2", "BF16": "<u2", "F32": "<f4", "F64": "<f8",
}  # fmt: skip
_NAMES = {np.dtype(code): name for name, code in _DTYPES.items() if name != "BF16"}
VALUES_PER_BLOCK = 1 << 18  # of a tensor, copied out at a time

#: What is written. A tensor is copied only when it is about to be written.
Values = NDArray | Tensor
Key = TypeVar("Key")


def _from_version_1(model: Json) -> Json:
    """Version 2 adds how far `fit` had come, and more of what it saw."""
    return {"progress": None, "has_lengths": False, "validates_on_last_rows": False} | model


#: Each takes a saved model from its own version, counted from 1, to the next.
_MIGRATIONS = [_from_version_1]
VERSION = len(_MIGRATIONS) + 1


def save(state: Mapping[Key, object], path: Path | BinaryIO) -> None:
    """Write a state dict as a safetensors file, which PyTorch can read too.

    Args:
        state: A dict of arrays or tensors. It may also nest dicts, lists, numbers and text, as an
            optimizer's state does.
        path: The file to write, by name or open. An older file of that name stays whole if the
            write fails.

    Example:
        >>> pg.save(nn.Linear(4, 3).state_dict(), "weights.safetensors")
        >>> list(pg.load("weights.safetensors"))
        ['weight', 'bias']
    """
    if not isinstance(state, Mapping):
        raise TypeError(
            f"pg.save takes a state dict, not a {type(state).__name__}. For a module, write "
            "pg.save(net.state_dict(), path), and later net.load_state_dict(pg.load(path)); a "
            "Model has .save"
        )
    if not isinstance(path, str | os.PathLike):
        with _scratch_file(path, "write") as name:
            save(state, name)
            with open(name, "rb") as written:
                shutil.copyfileobj(written, path)
        return
    weights = {str(key): x for key, x in state.items() if _is_weight(key, x)}
    if len(weights) == len(state):
        write(path, weights, {"order": list(weights)})
    else:
        write(path, {}, {"state": dict(state)})


def load(
    path: Path | BinaryIO, map_location: object = None, *, weights_only: bool | None = None
) -> Json:
    """Return the state dict in a safetensors file, with NumPy arrays. Half floats become float32.

    Args:
        path: The file to read, by name or open. If it holds a whole Model, the network's state dict
            is returned.
        map_location: None or "cpu".
        weights_only: Ignored, and accepted so that PyTorch code runs. No file can run code.

    Raises:
        ValueError: If the file is damaged, or has another format.

    Example:
        >>> pg.save({"w": np.array([1.0, 2.0]), "epoch": 3}, "state.safetensors")
        >>> pg.load("state.safetensors")
        {'w': array([1., 2.]), 'epoch': 3}
    """
    check_device(map_location)
    if not isinstance(path, str | os.PathLike):
        with _scratch_file(path, "read") as name:
            with open(name, "wb") as copy:
                shutil.copyfileobj(path, copy)
            return load(name)
    check_not_foreign(path)
    with reading(path) as full:
        weights, content = read(full)
        if content is not None:
            is_nested = "state" in content
            weights = content["state"] if is_nested else {k: weights[k] for k in content["order"]}
        state: Json = _with_state_arrays(weights)
        return state


def _with_state_arrays(value: object) -> Any:
    """Return nested data with each array as a `state_dict` has it."""
    if isinstance(value, dict):
        return {key: _with_state_arrays(x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_with_state_arrays, value))
    return as_state(value) if isinstance(value, np.ndarray) else value


@contextlib.contextmanager
def _scratch_file(file: object, method: str) -> Iterator[str]:
    """Yield a name to stand in for an open file, as safetensors checks only named ones."""
    if not hasattr(file, method) or isinstance(file, io.TextIOBase):
        raise TypeError(f"path is a file's name, or a file opened in binary mode, not {file!r}")
    with tempfile.TemporaryDirectory() as folder:
        yield os.path.join(folder, "open file")


def write(path: Path, weights: Mapping[str, object], content: Json) -> None:
    """Write arrays under their own names, and any nested content."""
    arrays = {name: _to_values(x) for name, x in weights.items()}
    if clash := [
        name for name in arrays if name.startswith(EXTRA_PREFIX) or name == "__metadata__"
    ]:
        raise ValueError(f"a weight cannot be saved under the name {clash[0]!r}")
    text = json.dumps(_encode(content, arrays, 0), separators=(",", ":"), allow_nan=False)
    metadata = {"format": "pt", "pygrad.version": str(VERSION), "pygrad.content": text}
    # The library's writer needs every array in memory at once, and then a copy of them all.
    entries: dict[str, Json] = {}
    end = 0
    for name, x in sorted(arrays.items(), key=lambda item: -item[1].dtype.itemsize):  # aligned
        first, end = end, end + x.size * x.dtype.itemsize
        entries[name] = {"dtype": _NAMES[x.dtype], "shape": x.shape, "data_offsets": [first, end]}

    def header(checksum: str) -> bytes:
        whole = {"__metadata__": metadata | {"pygrad.sha256": checksum}, **entries}
        data = json.dumps(whole, separators=(",", ":")).encode()
        data += b" " * (-len(data) % 8)
        return len(data).to_bytes(8, "little") + data

    def write_block(name: str, offset: int, block: memoryview) -> None:
        file.seek(start + entries[name]["data_offsets"][0] + offset)
        file.write(block)

    # The header holds the checksum, so it is written last, into the space left for it.
    start = len(header(hashlib.sha256().hexdigest()))
    with replacing(path) as file:
        checksum = _checksum(text, arrays, write_block)
        file.seek(0)
        file.write(header(checksum))


def read(path: str) -> tuple[dict[str, NDArray], Json]:
    """Return the weights and the content, which is None if pygrad did not write the file."""
    # The library checks the header. Its own reading would hold the file in memory twice.
    with open(path, "rb") as file, safetensors.safe_open(path, "numpy"):
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        metadata, start, arrays = header.pop("__metadata__", None) or {}, file.tell(), {}
        for name, entry in sorted(header.items()):
            first, end = entry["data_offsets"]
            file.seek(start + first)
            file.readinto(data := bytearray(end - first))
            arrays[name] = _from_bytes(name, entry["dtype"], entry["shape"], data)
    if not any(key.startswith("pygrad.") for key in metadata):
        return arrays, None
    version = metadata["pygrad.version"]
    if version not in map(str, range(1, VERSION + 1)):
        raise ValueError(
            f"it has format version {version}, and this pygrad reads up to {VERSION}; a newer "
            "release is needed"
        )
    if metadata["pygrad.sha256"] != _checksum(metadata["pygrad.content"], arrays):
        raise ValueError("its checksum does not match, so it was damaged or changed after saving")
    try:
        content = _decode(json.loads(metadata["pygrad.content"]), arrays, 0)
    except RecursionError:
        raise ValueError(f"its content nests deeper than {MAX_DEPTH} levels") from None
    weights = {name: x for name, x in arrays.items() if not name.startswith(EXTRA_PREFIX)}
    if "network" in content:  # only a model's content has changed between versions
        for migrate in _MIGRATIONS[int(version) - 1 :]:
            content = migrate(content)
    return weights, content


def _from_bytes(name: str, dtype: str, shape: list[int], data: bytearray) -> NDArray:
    if dtype not in _DTYPES:
        raise ValueError(f"{name} has the dtype {dtype}, which pygrad does not read")
    values = np.frombuffer(data, _DTYPES[dtype])
    if dtype == "BF16":  # the upper half of a float32
        values = (values.astype(np.uint32) << 16).view(np.float32)
    return (values.astype(np.float32) if dtype == "F16" else values).reshape(shape)


def _is_weight(key: object, x: object) -> bool:
    return type(key) is str and not key.startswith(EXTRA_PREFIX) and _is_array(x)


def _is_array(x: object) -> bool:
    return hasattr(x, "__array__") and not isinstance(x, np.generic)


def _to_values(x: object) -> Values:
    if isinstance(x, Tensor):
        return x
    if hasattr(x, "requires_grad") and hasattr(x, "detach"):  # PyTorch's
        x = x.detach().numpy()
    values = np.asarray(x)
    if values.dtype.kind not in "biuf" or values.dtype.itemsize > 8:
        raise TypeError(f"cannot save an array of {values.dtype}, only one of real numbers")
    dtype = "<f4" if values.dtype.char == "e" else values.dtype.newbyteorder("<")
    return np.asarray(values, dtype, order="C")


def _checksum(
    text: str,
    arrays: Mapping[str, Values],
    on_block: Callable[[str, int, memoryview], None] = lambda *_: None,
) -> str:
    """Return the SHA-256, and pass each hashed block to on_block(name, offset, bytes) to write."""
    digest = hashlib.sha256(text.encode())
    for name, values in sorted(arrays.items()):
        digest.update(json.dumps([name, values.dtype.name, values.shape]).encode())
        offset = 0
        for block in _blocks(values):
            digest.update(data := block.view(np.uint8).data)
            on_block(name, offset, data)
            offset += len(data)
    return digest.hexdigest()


def _blocks(values: Values) -> Iterator[NDArray]:
    if not isinstance(values, Tensor):
        yield values.reshape(-1)
    elif values.size <= VALUES_PER_BLOCK:
        yield values.numpy().ravel()
    else:
        flat = Tensor._wrap(values._array).reshape(-1)
        for start in range(0, values.size, VALUES_PER_BLOCK):
            yield flat[start : start + VALUES_PER_BLOCK].numpy()


def _deeper(depth: int) -> int:
    if depth >= MAX_DEPTH:
        raise ValueError(f"its content nests deeper than {MAX_DEPTH} levels")
    return depth + 1


def _encode(value: object, arrays: dict[str, Values], depth: int) -> Json:
    """Return a value as JSON data. A type that JSON lacks becomes {"$type": ...}."""
    depth = _deeper(depth)
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        items = [_encode(item, arrays, depth) for item in value]
        return items if isinstance(value, list) else {"$tuple": items}
    if isinstance(value, Mapping):
        if all(type(key) is str and not key.startswith("$") for key in value):
            return {key: _encode(item, arrays, depth) for key, item in value.items()}
        return {"$dict": [_encode(list(pair), arrays, depth) for pair in value.items()]}
    if not _is_array(value):
        raise TypeError(f"cannot save a {type(value).__name__}, only arrays, numbers and text")
    arrays[name := f"{EXTRA_PREFIX}{len(arrays)}"] = _to_values(value)
    return {"$array": name}


def _decode(value: Json, arrays: Mapping[str, NDArray], depth: int) -> Json:
    depth = _deeper(depth)
    if isinstance(value, list):
        return [_decode(item, arrays, depth) for item in value]
    if not isinstance(value, dict):
        return value
    items = {key: _decode(item, arrays, depth) for key, item in value.items()}
    decoders: dict[str, Callable[[Json], object]] = {
        "$float": float,
        "$tuple": tuple,
        "$dict": dict,
        "$array": arrays.__getitem__,
    }
    return next((decoders[key](items[key]) for key in decoders if key in items), items)
