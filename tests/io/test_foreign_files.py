"""A healthy file of another tool is named, with the way to convert it."""

import gzip
import pickle
import zipfile

import numpy as np
import pytest
import safetensors.numpy

import pygrad as pg
from pygrad import nn


def zipped(*names):
    def write(path):
        with zipfile.ZipFile(path, "w") as archive:
            for name in names:
                archive.writestr(name, "")

    return write


def holding(content):
    return lambda path: path.write_bytes(content)


def exported(path):
    pg.Model(nn.MLP([2, 1])).save(path)


FILES = {
    "healthy.pt": (zipped("healthy/data.pkl", "healthy/data/0"), "PyTorch.*safetensors.torch"),
    "old.pth": (holding(pickle.dumps(0x1950A86A20F9469CFC6C, 2)), "PyTorch"),
    "model.pkl": (holding(pickle.dumps({"w": [1]})), "Python pickle.*pg.save"),
    "model.keras": (zipped("config.json", "model.weights.h5"), "Keras 3.*pg.load_model"),
    "arrays.npz": (lambda path: np.savez(path, w=np.ones(2)), r"NumPy archive.*np\.load"),
    "array.npy": (lambda path: np.save(path, np.ones(2)), r"NumPy array.*np\.load"),
    "model.h5": (exported, "HDF5.*pg.load_model"),
    "model.onnx": (exported, "ONNX.*onnxruntime"),
    "model.gz": (holding(gzip.compress(b"weights")), "gzip"),
    "pointer.bin": (holding(b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
}


@pytest.mark.parametrize("name", FILES)
def test_it_says_what_the_file_is(name, tmp_path):
    write, advice = FILES[name]
    write(path := tmp_path / name)
    for load in [pg.load] if name.endswith((".h5", ".keras")) else [pg.load, pg.load_model]:
        with pytest.raises(ValueError, match=f"cannot read .*{name}: it is .*{advice}"):
            load(path)
    with pytest.raises(ValueError, match=advice):
        pg.load_model(path.rename(tmp_path / "renamed.safetensors"))


def test_a_safetensors_file_is_never_taken_for_another(tmp_path):
    path = tmp_path / "w.safetensors"
    for length in range(560, 600):  # a header of 0x280 bytes starts as a pickle does
        safetensors.numpy.save_file({"w" * length: np.ones(1)}, path)
        assert list(pg.load(path)) == ["w" * length]
