"""Data sets of images: the bundled digits, whose source is in `digits.md`, and MNIST's files."""

import gzip
import io
import math
import os
import struct
import zlib

import numpy as np

from ..kernels.dtypes import NDArray

Split = tuple[NDArray, NDArray]  # x and y

TEST_EVERY = 5  # of the digits
MAX_BYTES = 1 << 32  # in one IDX file
_READ_BYTES = 1 << 24


def load_digits() -> tuple[Split, Split]:
    """Return (x, y), (x_test, y_test): 1,438 and 359 images of 8 x 8 pixels, and their digits.

    x is (rows, 64) float32 from 0 to 16, and y is (rows,) int64. The split is fixed and stratified:
    with the images in order of digit, every fifth is a test image.

    Example:
        >>> (x, y), (x_test, y_test) = pg.datasets.load_digits()
        >>> x.shape, y.shape, x_test.shape
        ((1438, 64), (1438,), (359, 64))
    """
    table = np.loadtxt(os.path.join(os.path.dirname(__file__), "digits.csv.gz"), delimiter=",")
    x, y = table[:, :-1].astype(np.float32), table[:, -1].astype(np.int64)
    is_test = np.zeros(len(y), bool)
    is_test[np.argsort(y, kind="stable")[TEST_EVERY - 1 :: TEST_EVERY]] = True
    return (x[~is_test], y[~is_test]), (x[is_test], y[is_test])


def load_mnist(folder: str | os.PathLike[str]) -> tuple[Split, Split]:
    """Return (x, y), (x_test, y_test) from a folder of the four IDX files, gzipped or not.

    x is (rows, 28, 28) uint8 from 0 to 255, and y is (rows,) int64. Fashion-MNIST loads alike.

    Args:
        folder: Where train-images-idx3-ubyte, train-labels-idx1-ubyte and the two t10k files are.
            Nothing is downloaded.

    Raises:
        FileNotFoundError: If one of the files is missing.
        ValueError: If one is damaged.

    Example:
        >>> (x, y), (x_test, y_test) = pg.datasets.load_mnist("~/data/mnist")  # doctest: +SKIP
        >>> x.shape, x_test.shape  # doctest: +SKIP
        ((60000, 28, 28), (10000, 28, 28))
    """
    return _load_split(os.fspath(folder), "train"), _load_split(os.fspath(folder), "t10k")


def _load_split(folder: str, split: str) -> Split:
    images = _read_idx(_find(folder, f"{split}-images", 3), 3)
    labels = _read_idx(_find(folder, f"{split}-labels", 1), 1)
    if len(images) != len(labels):
        raise ValueError(f"{folder} has {len(images)} {split} images but {len(labels)} labels")
    return images, labels.astype(np.int64)


def _find(folder: str, stem: str, ndim: int) -> str:
    names = [
        f"{stem}{separator}idx{ndim}-ubyte{suffix}" for separator in "-." for suffix in (".gz", "")
    ]
    for name in names:
        if os.path.isfile(path := os.path.join(os.path.expanduser(folder), name)):
            return path
    raise FileNotFoundError(f"{folder} has no {names[0]} or {names[1]}")


def _read_idx(path: str, ndim: int) -> NDArray:
    try:
        with gzip.open(path) if path.endswith(".gz") else open(path, "rb") as file:
            return _parse_idx(file, ndim)
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"cannot read {path}: {error}") from error


def _parse_idx(file: io.BufferedIOBase, ndim: int) -> NDArray:
    header, magic = file.read(4 + 4 * ndim), bytes([0, 0, 8, ndim])
    if len(header) < 4 + 4 * ndim or not header.startswith(magic):
        raise ValueError(
            f"an IDX file of {ndim}-d bytes has a {4 + 4 * ndim}-byte header that starts "
            f"{magic.hex()}, but this one starts {header.hex() or 'with nothing'}"
        )
    shape = struct.unpack(f">{ndim}I", header[4:])
    if (size := math.prod(shape)) > MAX_BYTES:
        raise ValueError(f"its shape {shape} is over the limit of {MAX_BYTES} bytes")
    data = bytearray()  # grows with what is really there, whatever the header claims
    while chunk := file.read(min(_READ_BYTES, size + 1 - len(data))):
        data += chunk
    if len(data) != size:
        found = "more" if len(data) > size else f"only {len(data)}"
        raise ValueError(f"its shape {shape} needs {size} bytes, but it has {found}")
    return np.frombuffer(data, np.uint8).reshape(shape)
