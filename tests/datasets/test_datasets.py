import gzip
import struct

import numpy as np
import pytest

import pygrad as pg
from pygrad.datasets import batches, load_digits, load_mnist

IMAGES = np.arange(3 * 28 * 28).astype(np.uint8).reshape(3, 28, 28)
LABELS = np.array([5, 0, 4], np.uint8)


def idx(values, shape=None):
    shape = shape or values.shape
    return struct.pack(f">I{len(shape)}I", 0x800 + len(shape), *shape) + values.tobytes()


def write_mnist(folder, suffix):
    pack = gzip.compress if suffix else bytes
    for split in ("train", "t10k"):
        (folder / f"{split}-images-idx3-ubyte{suffix}").write_bytes(pack(idx(IMAGES)))
        (folder / f"{split}-labels-idx1-ubyte{suffix}").write_bytes(pack(idx(LABELS)))


def test_the_digits_have_a_fixed_stratified_split():
    (x, y), (x_test, y_test) = load_digits()
    assert (x.shape, x_test.shape, x.dtype, x.max()) == ((1438, 64), (359, 64), "float32", 16)
    assert np.abs(np.bincount(y_test) - np.bincount(np.append(y, y_test)) / 5).max() < 1
    assert not {row.tobytes() for row in x} & {row.tobytes() for row in x_test}
    assert y_test[:8].tolist() == [7, 1, 6, 8, 3, 9, 5, 0]


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_files_load(tmp_path, suffix):
    write_mnist(tmp_path, suffix)
    for x, y in load_mnist(tmp_path):
        assert (x == IMAGES).all()
        assert (y.tolist(), y.dtype, x.flags.writeable) == ([5, 0, 4], "int64", True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(idx(IMAGES))[:-20], "ended before"),
        (gzip.compress(idx(IMAGES))[:-8] + bytes(8), "CRC"),
        (gzip.compress(idx(IMAGES)[:-1]), "needs 2352 bytes, but it has only 2351"),
        (gzip.compress(idx(IMAGES) + b"x"), "has more"),
        (gzip.compress(idx(IMAGES)[:9]), "16-byte header"),
        (gzip.compress(idx(IMAGES, (2**31, 28, 28))), "over the limit"),
        (gzip.compress(idx(IMAGES.ravel())), "starts 00000801"),
        (b"<html>", "Not a gzipped"),
        (b"", "nothing"),
    ],
    ids=range(9),
)
def test_a_damaged_file_is_named(tmp_path, content, message):
    write_mnist(tmp_path, ".gz")
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(content)
    with pytest.raises(ValueError, match=f"t10k-images.*{message}"):
        load_mnist(tmp_path)


def test_missing_and_mismatched_files(tmp_path):
    with pytest.raises(FileNotFoundError, match="train-images-idx3-ubyte"):
        load_mnist(tmp_path)
    write_mnist(tmp_path, "")
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(idx(LABELS[:2]))
    with pytest.raises(ValueError, match="3 train images but 2 labels"):
        load_mnist(tmp_path)


def test_batches_keep_rows_together_and_cover_them_once(backend):
    def epoch():
        return [(x.tolist(), list(y)) for x, y in batches(pg.arange(10), range(10), batch_size=4)]

    first, second = epoch(), epoch()
    assert [len(x) for x, _ in first] == [4, 4, 2]
    assert all(x == y for x, y in first)
    assert sorted(row for x, _ in first for row in x) == list(range(10))
    pg.manual_seed(0)
    assert epoch() == first != second


def test_batches_in_order():
    found = batches(np.arange(5), batch_size=2, shuffle=False, drop_last=True)
    assert [x.tolist() for x in found] == [[0, 1], [2, 3]]
    with pytest.raises(ValueError, match=r"\[2, 1\]"):
        batches([1, 2], [1])
    with pytest.raises(TypeError, match="batch_size="):
        batches([1, 2], [1, 2], 32)
