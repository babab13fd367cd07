"""The child process that reads a Keras file, with limits on time and memory. It imports no pygrad.

The file is its standard input. It prints a line of JSON, and then each array as .npy.
"""

import faulthandler
import io
import json
import math
import os
import sys
import zipfile
from collections.abc import Iterator
from typing import BinaryIO

import h5py
import numpy as np

ATTRIBUTES = ("model_config", "training_config", "pygrad")
ARCHIVE_MEMBERS = ("metadata.json", "config.json", "model.weights.h5")
MAX_EXPANSION = 20  # weights hardly compress, so a real file is about as large as they are
_FILTERS = {1, 2, 3, 32000}  # gzip, shuffle, checksum and LZF, which all come with h5py

Datasets = dict[str, list[h5py.Dataset]]  # by layer


class Rejected(Exception):
    """The file is whole, but not a Keras model that is safe to read."""


def _text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _names(group: h5py.Group, key: str) -> list[str]:
    if key in group.attrs:
        return [_text(name) for name in group.attrs[key]]
    parts: list[list[bytes]] = []  # Keras splits a long list over key0, key1, ...
    while (numbered := f"{key}{len(parts)}") in group.attrs:
        parts.append(group.attrs[numbered])
    if not parts:
        raise Rejected(f"{group.name} has no {key}")
    return [_text(name) for part in parts for name in part]


def _member(group: h5py.Group, path: str) -> h5py.Group | h5py.Dataset:
    """Go down a name at a time, since HDF5 would follow a link anywhere in a longer path."""
    for name in path.split("/"):
        link = group.get(name, getlink=True) if name else None
        if link is None:
            raise Rejected(f"it lacks {path!r}")
        if not isinstance(link, h5py.HardLink):
            raise Rejected(f"{path!r} is a link ({type(link).__name__}), which is never followed")
        group = group[name]
    return group


def _checked_size(data: h5py.Group | h5py.Dataset, budget: int) -> int:
    if not isinstance(data, h5py.Dataset) or data.shape is None or data.dtype.kind not in "fiu":
        raise Rejected(f"{data.name} is not an array of real numbers")
    layout = data.id.get_create_plist()
    if data.is_virtual or layout.get_external_count():
        raise Rejected(f"{data.name} has {'virtual' if data.is_virtual else 'external'} storage")
    if unknown := {layout.get_filter(i)[0] for i in range(layout.get_nfilters())} - _FILTERS:
        raise Rejected(f"{data.name} needs the HDF5 filter {min(unknown)}")
    count: int = max(math.prod(data.shape), math.prod(data.chunks or ()))
    size: int = count * max(4, data.dtype.itemsize)
    if size > budget:
        raise Rejected(f"{data.name} claims the shape {data.shape}, far larger than the file")
    if data.size and data.id.get_space_status() != h5py.h5d.SPACE_STATUS_ALLOCATED:
        raise Rejected(f"{data.name} has values that were never written")
    return size


def _hdf5_content(file: h5py.File) -> tuple[dict[str, str], Datasets]:
    attributes = {key: _text(file.attrs[key]) for key in ATTRIBUTES if key in file.attrs}
    if "model_config" not in attributes:
        raise Rejected("it has no model_config; Keras writes one with save, but not save_weights")
    layers, datasets = _member(file, "model_weights"), {}
    for group in (file, layers):
        attributes |= {
            x: _text(group.attrs[x]) for x in ("backend", "keras_version") if x in group.attrs
        }
    top_level = {"top_level_model_weights"} & set(layers)
    for layer in dict.fromkeys([*_names(layers, "layer_names"), *top_level]):
        group = _member(layers, layer)
        datasets[layer] = [_member(group, name) for name in _names(group, "weight_names")]
    return attributes, datasets


def _unpack(archive: zipfile.ZipFile, budget: int) -> list[bytes]:
    """Return the ARCHIVE_MEMBERS. Their sizes are checked first, and no more than those is read."""
    if lacking := [name for name in ARCHIVE_MEMBERS if name not in archive.namelist()]:
        raise Rejected(f"it is a zip archive that lacks {' and '.join(lacking)}")
    members = [archive.getinfo(name) for name in ARCHIVE_MEMBERS]
    if (size := sum(member.file_size for member in members)) > budget:
        raise Rejected(
            f"it unpacks to {size:,} bytes, over the limit of {MAX_EXPANSION} times its size "
            "plus 1 MiB"
        )
    if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise Rejected("it is compressed with something other than deflate")  # which has no limit
    return [archive.open(member).read(member.file_size) for member in members]


def _variables(group: h5py.Group, path: str) -> Iterator[tuple[str, list[h5py.Dataset]]]:
    """Yield each layer's path, and its arrays, which are numbered in a group named vars."""
    for name in group:
        member = _member(group, name)
        if name == "vars":
            yield path, [_member(member, str(i)) for i in range(len(member))]
        elif isinstance(member, h5py.Group):
            yield from _variables(member, f"{path}/{name}")


def _content(stream: BinaryIO, budget: int) -> tuple[dict[str, object], list[np.ndarray]]:
    if stream.read(4) == b"PK\x03\x04":
        metadata, config, weights = _unpack(zipfile.ZipFile(stream), budget)
        version = str(json.loads(metadata).get("keras_version"))
        attributes = {"model_config": _text(config), "keras_version": version, "is_archive": "yes"}
        file = h5py.File(io.BytesIO(weights), "r")
        datasets = dict(_variables(_member(file, "layers"), "/layers"))
    else:
        attributes, datasets = _hdf5_content(file := h5py.File(stream, "r"))
    with file:
        arrays = []
        for data in (data for group in datasets.values() for data in group):
            budget -= _checked_size(data, budget)
            arrays.append(np.asarray(data[()]))
    return {"attributes": attributes, "counts": {x: len(datasets[x]) for x in datasets}}, arrays


def _limit_memory(extra: int) -> None:
    if sys.platform == "linux":  # the others do not enforce it
        import resource

        with open("/proc/self/statm") as status:
            wanted = int(status.read().split()[0]) * resource.getpagesize() + extra
        soft, hard = resource.getrlimit(resource.RLIMIT_AS)
        if soft == resource.RLIM_INFINITY or wanted < soft:
            resource.setrlimit(resource.RLIMIT_AS, (wanted, hard))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def main() -> None:
    """Read standard input, and print what it holds or why it cannot be read."""
    size = os.fstat(0).st_size
    budget = MAX_EXPANSION * size + 2**20
    faulthandler.dump_traceback_later(3 + size / 5e6, exit=True)  # works while C code loops
    _limit_memory(3 * budget + 2**28)
    arrays: list[np.ndarray] = []
    try:
        header, arrays = _content(sys.stdin.buffer, budget)
    except Rejected as error:
        header = {"error": str(error)}
    except Exception as error:
        header = {"error": f"it is damaged or not Keras's ({type(error).__name__}: {error})"}
    faulthandler.cancel_dump_traceback_later()
    sys.stdout.buffer.write(json.dumps(header).encode() + b"\n")
    for array in arrays:
        np.save(buffer := io.BytesIO(), array)
        sys.stdout.buffer.write(buffer.getbuffer())


if __name__ == "__main__":
    main()
