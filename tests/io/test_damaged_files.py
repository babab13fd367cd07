"""A damaged file gets a quick error that names it, and a failed save leaves the old file whole."""

import contextlib
import gzip
import json
import os
import struct
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import pygrad as pg
from pygrad import nn, optim
from pygrad.io import archive
from tests.fit_helpers import NAMES, X, same
from tests.helpers import run_python

MEMORY_CAP = 20 << 20


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    net = nn.Sequential(nn.Normalization(), nn.ManyToOne(2, 3, 3), nn.Dropout(0.1))
    model, adam = pg.Model(net), optim.Adam(net.parameters())
    schedule = optim.lr_scheduler.StepLR(adam, 2)
    model.compile(adam, nn.CrossEntropyLoss([1.0, 2, 3]), ["f1"], 0.01, schedule=schedule)
    model.fit(X.reshape(-1, 2, 2), NAMES, verbose=0)
    model.save(path := tmp_path_factory.mktemp("files") / "good.safetensors")
    return path


@contextlib.contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < MEMORY_CAP
    finally:
        tracemalloc.stop()


def refused(path, cause=""):
    with little_memory(), pytest.raises(ValueError, match=f"cannot read .*{path.name}: .*{cause}"):
        pg.load_model(path)


def refused_or_whole(path, good):
    try:
        with little_memory():
            model = pg.load_model(path)
    except ValueError:
        refused(path)
    else:
        assert same(model, pg.load_model(good))


def damaged(data, original):
    edit = st.tuples(st.integers(0, len(original) - 1), st.integers(0, 3), st.binary(max_size=3))
    changed = bytearray(original)
    for start, length, replacement in data.draw(st.lists(edit, min_size=1, max_size=3)):
        changed[start : start + length] = replacement
    return bytes(changed)


@given(data=st.data())
def test_a_file_cut_short_is_refused(good, data):
    original, path = good.read_bytes(), good.with_name("short.safetensors")
    path.write_bytes(original[: data.draw(st.integers(0, len(original) - 1))])
    refused(path)


@given(data=st.data())
def test_changed_bytes_are_refused_or_change_nothing(good, data):
    path = good.with_name("changed.safetensors")
    path.write_bytes(damaged(data, good.read_bytes()))
    refused_or_whole(path, good)


def test_the_checksum_covers_every_byte_of_every_array(good):
    original, path = good.read_bytes(), good.with_name("flipped.safetensors")
    for place in range(8 + struct.unpack_from("<Q", original)[0], len(original), 3):
        path.write_bytes(original[:place] + bytes([original[place] ^ 1]) + original[place + 1 :])
        with pytest.raises(ValueError, match="checksum"):
            pg.load(path)


def rewritten(good, change, **metadata):
    """Returns a file whose content is changed, and whose checksum is right."""
    with safetensors.safe_open(good, "numpy") as file:
        metadata, arrays = file.metadata() | metadata, safetensors.numpy.load_file(good)
    content = json.loads(metadata["pygrad.content"])
    text = change(content) or json.dumps(content)
    metadata |= {"pygrad.content": text, "pygrad.sha256": archive._checksum(text, arrays)}
    safetensors.numpy.save_file(arrays, path := good.with_name("forged.safetensors"), metadata)
    return path


def layer(content, name="1"):
    return content["network"]["members"][name]


def doubling(content):
    for number in range(40):
        members = {"a": content["network"], "b": {"same_as": 40 - number}}
        content["network"] = {"type": "Sequential", "settings": {}, "members": members}
        members["a"] = members["a"] if number else {"type": "ReLU", "settings": {}, "members": {}}


def with_schedule(kind, **state):
    """Returns a change to a schedule whose settings, if multiplied, make a huge list or integer."""
    return lambda c: c["training"].update(schedule={"type": kind, "state": state})


def hooked(content):
    content["network"]["members"]["_forward_hooks"] = layer(content, "2")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda c: layer(c).update(type="os.system"), "unknown type 'os.system'"),
        (lambda c: layer(c).update(type="Module"), "unknown type"),
        (lambda c: layer(c)["settings"].update(forward=1), r"unknown settings \['forward'\]"),
        (lambda c: layer(c)["settings"].update(hidden_size=10**5), "claim more weights"),
        (lambda c: layer(c)["settings"].update(num_layers=10**9), "claim more weights"),
        (lambda c: layer(c)["members"].update(head={"same_as": 0}), "contains itself"),
        (lambda c: layer(c)["members"].update(forward=layer(c, "2")), "no layer 'forward'"),
        (lambda c: layer(c)["members"]["head"]["members"].clear(), "lacks"),
        (lambda c: c["training"]["optimizer"].update(type="lr_scheduler"), "unknown Optimizer"),
        (lambda c: c["training"]["schedule"].update(type="__builtins__"), "unknown LRScheduler"),
        (with_schedule("OneCycleLR", max_lr=1, epochs=10**7, steps_per_epoch=[0]), "TypeError"),
        (with_schedule("MultiStepLR", gamma=10**300, milestones=[0] * 999), "math range"),
        (hooked, "cannot be named '_forward_hooks'"),
        (doubling, "over 10000 layers"),
        (lambda c: "[" * 200 + "]" * 200, "nests deeper"),
        (lambda c: "[" * 200_000 + "]" * 200_000, "nests deeper"),
    ],
)
def test_content_that_lies(good, change, cause):
    refused(rewritten(good, change), cause)


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@given(
    st.integers(0, 10**6),
    st.sampled_from(
        [None, True, -1, 0, 7, 10**12, 0.5, "", "Linear", [], [10**9], {}, {"same_as": 1}]
    ),
)
def test_any_changed_value_loads_or_is_refused_by_name(good, place, value):
    def change(content):
        node, key = (found := list(places(content)))[place % len(found)]
        node[key] = value

    path = rewritten(good, change)
    refused_or_whole(path, good)


def test_a_newer_version_and_a_huge_header_are_refused(good):
    refused(rewritten(good, lambda _: None, **{"pygrad.version": "3"}), "version 3.*newer")
    header = json.dumps(
        {"w": {"dtype": "F32", "shape": [10**6] * 2, "data_offsets": [0, 4 * 10**12]}}
    )
    for content in (struct.pack("<Q", len(header)) + header.encode(), b"\xff" * 99, b""):
        (path := good.with_name("huge.safetensors")).write_bytes(content)
        refused(path)


@given(data=st.data(), zipped=st.booleans())
def test_changed_idx_files_load_whole_or_are_refused_by_name(tmp_path_factory, data, zipped):
    folder = tmp_path_factory.getbasetemp() / f"idx {zipped}"
    folder.mkdir(exist_ok=True)
    images = struct.pack(">4I", 0x803, 3, 2, 2) + bytes(range(12))
    for split in ("t10k", "train"):
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I3B", 0x801, 3, 1, 2, 3))
        path = folder / f"{split}-images-idx3-ubyte{'.gz' * zipped}"
        path.write_bytes(original := gzip.compress(images, mtime=0) if zipped else images)
    path.write_bytes(damaged(data, original))
    try:
        with little_memory():
            (x, _), _ = pg.datasets.load_mnist(folder)
    except ValueError:
        with pytest.raises(ValueError, match=folder.name):
            pg.datasets.load_mnist(folder)
    else:
        assert len(x) == 3
        assert not zipped or x.tobytes() == images[16:]


@pytest.mark.parametrize("saver", ["model.save(path)", "model.fit(x, x, callbacks=[checkpoint])"])
@pytest.mark.parametrize(
    ("handler", "status"), [("SIG_IGN", 1), ("SIG_DFL", -25)], ids=["full", "killed"]
)
def test_a_save_that_stops_halfway_leaves_the_old_file(good, tmp_path, saver, handler, status):
    (path := tmp_path / "model.safetensors").write_bytes(good.read_bytes())
    result = run_python(
        f"""
        import resource, signal, numpy as np, pygrad as pg
        model, x, path = pg.Model(pg.nn.Linear(99, 99)), np.ones((2, 99)), {str(path)!r}
        model.compile("sgd", "mse")
        checkpoint = pg.callbacks.Checkpoint(path)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))  # past it, a write fails or kills
        signal.signal(signal.SIGXFSZ, signal.{handler})
        {saver}
        """,
        PYTHONDONTWRITEBYTECODE="1",
    )
    assert (result.returncode, path.read_bytes()) == (status, good.read_bytes())
    if status == 1:
        assert f"cannot save {path}: File too large" in result.stderr
        assert os.listdir(tmp_path) == [path.name]


def test_saving_keeps_a_files_permissions_and_links(good, tmp_path):
    (real := tmp_path / "real.safetensors").touch(0o600)
    (link := tmp_path / "link.safetensors").symlink_to(real)
    pg.load_model(good).save(link)
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)
    assert np.array_equal(pg.load(real)["0.mean"], pg.load(good)["0.mean"])
