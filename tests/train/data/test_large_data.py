"""Files larger than memory: the order in which they are read, and Parquet row groups."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pygrad as pg
from pygrad import nn
from pygrad.jit.batch_loop import RecordedStep
from pygrad.kernels.random import new_state
from pygrad.train.data import arrays, order, validate
from tests.fit_helpers import LABELS, NAMES, Spy, X, same
from tests.helpers import normal


@pytest.fixture
def small_buffers(monkeypatch):
    monkeypatch.setattr(order, "BUFFER_ROWS", 2048)
    monkeypatch.setattr(order, "BLOCKS_PER_BUFFER", 64)


def on_disk(values, path):
    values.tofile(path)
    return np.memmap(path, values.dtype, "r", shape=values.shape)


@pytest.mark.usefixtures("small_buffers")
def test_a_file_is_read_in_blocks_from_all_over_it():
    buffers = list(order.shuffled(range(20_011), new_state(0), 5))
    assert sorted(np.concatenate(buffers)) == list(range(20_011))
    for buffer in buffers:
        assert len(np.unique(buffer // 32)) in (62, 63)
        assert len(np.unique(buffer[:200] // 5003)) == 4
    assert len(list(order.shuffled(range(20_011), new_state(0), 0))) == 1


@pytest.mark.usefixtures("small_buffers")
def test_every_row_of_a_file_is_trained_on_or_held_out(tmp_path):
    x, model = on_disk(np.arange(5003.0)[:, None], tmp_path / "x"), pg.Model(Spy())
    model.compile("sgd", "mae", lr=0)
    model.fit(np.asarray(x), x, batch_size=100, validation_split=0.25, verbose=0)
    trained, held_out = model.network.seen[True], set(model.network.seen[False])
    assert sorted([*trained, *held_out]) == list(range(5003))
    assert len(held_out) == pytest.approx(1250, abs=30)
    assert len(np.unique(np.array(trained[:1000]) // 43)) < 100  # of 117 blocks


@pytest.mark.usefixtures("small_buffers")
def test_a_file_sorted_by_class_is_learned(tmp_path):
    y = np.repeat(np.arange(10), 3000)
    x = on_disk((normal(30_000, 10) + 4 * np.eye(10)[y]).astype("float32"), tmp_path / "x")
    model = pg.Model(nn.MLP([10, 32, 10]))
    model.compile("adam", "cross_entropy", ["accuracy"], lr=0.01)
    model.fit(x, y, verbose=0)
    assert model.evaluate(x, y)["accuracy"] > 0.96


@pytest.mark.usefixtures("small_buffers")
def test_memory_does_not_grow_with_the_rows_of_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 1 << 16)
    monkeypatch.setattr(validate, "BLOCK_VALUES", 1 << 14)
    monkeypatch.setattr(nn.normalization, "_BLOCK", 1 << 12)
    x = on_disk(np.ones((1_000_000, 2), "float32"), tmp_path / "x")
    y = on_disk(np.zeros(1_000_000, "uint8"), tmp_path / "y")
    model = pg.Model(nn.Sequential(nn.Normalization(), nn.Linear(2, 2)))
    model.compile("sgd", "cross_entropy", ["accuracy"])
    tracemalloc.start()
    try:
        model.fit(x, y, 1, 1024, 0.1, class_weight="balanced", verbose=0)
        model.evaluate(x, y)
        assert tracemalloc.get_traced_memory()[1] < 4 * len(x)  # an index would take 8 a row
    finally:
        tracemalloc.stop()


def test_parquet_row_groups_are_replayed_like_an_array(tmp_path, monkeypatch):
    table = pa.table({**dict(zip("abcd", X.T)), "name": NAMES})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=25)

    class RowGroups:
        def __iter__(self):
            for group in pq.ParquetFile(tmp_path / "t.parquet").iter_batches(25):
                yield group.select(list("abcd")), group["name"]

    replayed, run_steps, models = [], RecordedStep.run, []
    monkeypatch.setattr(
        RecordedStep, "run", lambda *a: replayed.append(run_steps(*a)) or replayed[-1]
    )
    for given in ((X, np.array([1, 0, 2])[LABELS]), (RowGroups(),)):
        pg.manual_seed(0)
        replayed.clear()
        models.append(pg.Model(nn.MLP([4, 3])))
        models[-1].compile("adam", "cross_entropy")
        models[-1].fit(*given, epochs=3, batch_size=7, shuffle=False, verbose=0)
    assert same(*models)
    assert sum(replayed) == 28
    assert np.array_equal(models[1].predict(table.select(list("dcba"))), models[0].predict(X))
