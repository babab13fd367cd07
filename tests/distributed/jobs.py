"""The jobs that `test_distributed` runs under mpiexec: each is a function, run on every rank."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import pygrad as pg
from pygrad import nn, optim
from pygrad.distributed import DataParallel
from tests.fit_helpers import LABELS, NAMES, Each, X, Y, same, weights


def rank():
    from mpi4py import MPI

    return MPI.COMM_WORLD.rank


def assert_alike_on_all_ranks(*values):
    from mpi4py import MPI

    assert len(set(MPI.COMM_WORLD.allgather(repr([np.asarray(x).tolist() for x in values])))) == 1


def made(kind, network, loss, seed=0, **options):
    pg.manual_seed(seed)
    model = kind(network())
    adam = optim.Adam(model.network.parameters(), 0.01)
    model.compile(adam, loss, schedule=optim.lr_scheduler.StepLR(adam, 2, 0.5), **options)
    return model


SEQUENCES, LENGTHS = X.reshape(70, 4, 1), np.arange(70) % 4 + 1

CASES = [
    (
        lambda: nn.MLP([4, 7, 3]),
        "cross_entropy",
        {"metrics": ["accuracy", "f1"], "l2": 0.01, "clip_norm": 0.3},
        {"x": X, "y": NAMES, "validation_split": 0.29, "class_weight": "balanced"},
    ),
    (
        lambda: nn.Sequential(nn.Normalization(), nn.MLP([4, 7, 1])),
        "mse",
        {"metrics": ["r2", "mae"]},
        {"x": X[:65], "y": Y[:65] + 5, "validation_data": (X[65:66], Y[65:66])},
    ),
    (
        lambda: nn.MLP([4, 1]),
        nn.L1Loss("sum"),
        {"jit": False},
        {"x": X[:65], "y": Y[:65], "shuffle": False},
    ),
    (
        lambda: nn.ManyToMany(1, 5, 1, "gru"),
        "mse",
        {},
        {"x": SEQUENCES, "y": SEQUENCES, "lengths": LENGTHS, "sample_weight": np.arange(70) % 3},
    ),
    (
        lambda: nn.MLP([4, 3]),
        "cross_entropy",
        {},
        {"x": [(X[:41], LABELS[:41]), (X[41:], LABELS[41:])]},
    ),
]


def match_one_process():
    for network, loss, options, data in CASES:
        alone = made(pg.Model, network, loss, **options)
        together = made(DataParallel, network, loss, seed=rank(), **options)
        alone.manual_seed(7), together.manual_seed(7 + rank())
        histories = [
            model.fit(
                **data,
                epochs=4,
                batch_size=16,
                callbacks=[pg.callbacks.GradientNormBelow(0)],
                verbose=0,
            ).history
            for model in (alone, together)
        ]
        assert weights(together) == pytest.approx(weights(alone), abs=1e-4)
        for name, values in histories[0].items():
            assert histories[1][name] == pytest.approx(values, rel=1e-4, abs=1e-6), name
        assert_alike_on_all_ranks(weights(together), list(histories[1].values()))
    assert pg.get_num_threads() == max(1, pg.config.usable_cores() // together.size)
    print("matched\n" * (rank() == 0), end="")


def train_on_shards():
    order = np.argsort(NAMES)  # so that each rank sees few classes
    own = np.split(order, [2, 50])[rank()]
    by_sample = np.arange(70) % 5 + 1.0

    def pair():
        return [
            made(kind, lambda: nn.MLP([4, 7, 3]), "cross_entropy", metrics=["accuracy"])
            for kind in (pg.Model, lambda network: DataParallel(network, sharded=True))
        ]

    alone, together = pair()  # one batch of everything is the same wherever the rows are
    expected = alone.fit(X, NAMES, 5, 70, sample_weight=by_sample, verbose=0).history
    found = together.fit(X[own], NAMES[own], 5, 70, sample_weight=by_sample[own], verbose=0).history
    assert weights(together) == pytest.approx(weights(alone), abs=1e-4)
    assert found["loss"] == pytest.approx(expected["loss"], rel=1e-4)
    assert together.evaluate(X[own], NAMES[own]) == pytest.approx(
        dict(alone.evaluate(X, NAMES)), rel=1e-4
    )

    for data in (
        (X[own], NAMES[own]),
        ([(X[rows], NAMES[rows]) for rows in np.array_split(own, len(own) // 2)],),
    ):
        together = pair()[1]
        together.optimizer.lr = 0  # then the loss shows whether each row counted once
        logs = together.fit(*data, epochs=1, batch_size=9, verbose=0).history
        assert logs["loss"] == pytest.approx([together.evaluate(X[own], NAMES[own])["loss"]])
        together.optimizer.lr = 0.1
        assert together.fit(*data, epochs=6, batch_size=9, verbose=0).history["accuracy"][-1] > 0.7
        assert_alike_on_all_ranks(weights(together))

    with pytest.raises(ValueError, match=r"\[2, 48, 20\] rows.*sharded=True"):
        made(DataParallel, lambda: nn.MLP([4, 3]), "cross_entropy").fit(X[own], LABELS[own])


def stop_print_and_save(folder):
    model = made(
        DataParallel,
        lambda: nn.Sequential(nn.BatchNorm1d(4), nn.MLP([4, 9, 1], dropout=0.5)),
        "mse",
    )
    stop = Each(lambda model, epoch, _: setattr(model, "stop_training", epoch == 2 and rank() == 1))
    stop.stop_reason = "rank 1 has had enough"
    history = model.fit(X, Y, 9, callbacks=[stop])
    assert (history.epoch, history.stop_reason) == ([0, 1, 2], stop.stop_reason)
    assert_alike_on_all_ranks(weights(model))
    limit = pg.callbacks.TimeLimit(0 if rank() else 99)
    assert model.fit(X, Y, 9, callbacks=[limit], verbose=0).stop_reason == "time_limit"
    model.summary()
    if rank() == 0:  # which needs no other rank
        model.evaluate(X, Y)
        model.save(Path(folder, "first.h5.safetensors"))
    model.fit(X, Y, verbose=0)
    model.save(Path(folder, f"{rank()}.safetensors"))
    assert same(pg.load_model(Path(folder, "0.safetensors")), model)
    with pytest.raises(ValueError, match="x has nan"):  # on every rank, so it can be caught
        model.fit(X * np.nan, Y)


def train_until(fault, path):
    def fail(model, epoch, logs):
        if epoch == 2 and rank() == 1 and fault == "exception":
            raise OSError("the disk is on fire")
        if epoch == 2 and rank() == 1 and fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)

    if os.path.exists(path):
        model = DataParallel(pg.load_model(path))
    else:
        model = made(DataParallel, lambda: nn.MLP([4, 9, 1], dropout=0.3), "mse")
    if rank() == 1 and fault == "before fit":
        raise OSError("the disk is on fire")
    if rank() == 1 and fault == "exit":
        sys.exit(0)
    callbacks = [Each(fail), pg.callbacks.Checkpoint(path)]
    model.fit(X, Y, 6, 9, callbacks=callbacks, initial_epoch=model.epochs_trained, verbose=0)


def train_in_pieces(folder):
    class Pauses(pg.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            self.model.stop_training = batch == 2 and rank() == 1

    def fit(model, name, *pausing):
        callbacks = [
            pg.callbacks.Checkpoint(f"{folder}/{name}.safetensors"),
            pg.callbacks.Checkpoint(f"{folder}/best {name}.safetensors", save_best_only=True),
            pg.callbacks.EarlyStopping(patience=1, min_delta=0.02),
            *pausing,
        ]
        options = {"callbacks": callbacks, "initial_epoch": model.epochs_trained, "verbose": 0}
        return model.fit(X, Y, 20, 9, 0.3, **options)

    whole = made(DataParallel, lambda: nn.MLP([4, 9, 1]), "mse")
    expected = fit(whole, "whole").history["loss"][-1]
    model = made(DataParallel, lambda: nn.MLP([4, 9, 1]), "mse")
    while (history := fit(model, "pieces", Pauses())).stop_reason == "callback":
        model = DataParallel(pg.load_model(f"{folder}/pieces.safetensors"))
    assert (same(model, whole), model.epochs_trained) == (True, whole.epochs_trained)
    assert history.history["loss"][-1] == pytest.approx(expected)
    assert same(*(pg.load_model(f"{folder}/best {x}.safetensors") for x in ("whole", "pieces")))


def fail_to_load(when):
    if (rank() if when == "after" else int(os.environ["PMI_RANK"])) == 1:
        raise OSError("no such shard")
    DataParallel(nn.MLP([4, 1]))


def normalize_shards():
    own = np.split(X[:, 0].argsort(), [9])[rank()]
    model = DataParallel(nn.Sequential(layer := nn.Normalization(), nn.MLP([4, 1])), sharded=True)
    model.compile("sgd", "mse", lr=0.01)
    model.fit(X[own], Y[own], verbose=0)
    assert layer.mean.numpy() == pytest.approx(X.mean(0), abs=1e-6)
    assert layer.variance.numpy() == pytest.approx(X.var(0), rel=1e-5)

    table = {"a": np.where(X[:, 0] > 1, np.nan, X[:, 0]), "name": NAMES, "y": Y[:, 0]}
    whole, parts = (
        pg.Model.for_table(table, "y"),
        DataParallel(pg.Model.for_table(table, "y"), True),
    )
    whole.fit(table, epochs=0, verbose=0)
    parts.fit({name: x[own] for name, x in table.items()}, epochs=1, verbose=0)
    assert parts.network.encoder._choices() == whole.network.encoder._choices()
    assert_alike_on_all_ranks(parts.predict(table))


def normalize_small_batches():
    for sharded, rows in ((False, 67), (True, [67, 3][rank()])):
        model = DataParallel(nn.Sequential(nn.BatchNorm1d(4), nn.MLP([4, 1])), sharded)
        model.compile("sgd", "mse", lr=0.01)
        model.fit(X[:rows], Y[:rows], 2, 32, verbose=0)
        assert_alike_on_all_ranks(weights(model))


def disagree():
    model = made(DataParallel, lambda: nn.MLP([4, 1]), "mse")
    with pytest.raises(ValueError, match=r"the same .initial_epoch"):
        model.fit(X, Y, 3, initial_epoch=rank())
    with pytest.raises(ValueError, match=r"different batches.*sharded=True"):
        model.fit([(X[:9], Y[:9])] * (2 + rank()), epochs=2)


def call_back_on_rank_0():
    class Batches(pg.callbacks.Callback):
        def on_batch_end(self, batch, logs):
            pass

    results = []
    for kind in (pg.Model, DataParallel):
        model = made(kind, lambda: nn.MLP([4, 1]), "mse")
        callbacks = [Batches(), pg.callbacks.EarlyStopping("mae", mode="max")]
        history = model.fit(X, Y, 5, callbacks=None if model.rank else callbacks, verbose=0)
        results.append([*history.history["mae"], *weights(model)])
    assert results[1] == pytest.approx(results[0], abs=1e-4)


def diverge_on_one_rank():
    model, x = made(DataParallel, lambda: nn.MLP([4, 1]), "mse"), X.copy()
    x[3] = 1e25
    with pytest.raises(FloatingPointError, match="became inf at epoch 1, batch 1"):
        model.fit(x, Y, 2, 70, verbose=0)
    assert_alike_on_all_ranks(weights(model))
    model.fit(X, Y, verbose=0)


def leave_a_layer_unused():
    class Spare(nn.Module):
        def __init__(self):
            self.used, self.spare = nn.Linear(4, 1), nn.Linear(4, 1)

        def forward(self, x):
            return self.used(x)

    for jit in (False, True):
        models = []
        for kind in (pg.Model, DataParallel):
            pg.manual_seed(0)
            models.append(model := kind(Spare().astype("float64")))
            model.compile("adamw", "mse", lr=0.1, jit=jit)
            model.fit(X, Y, 3, verbose=0)
        assert weights(models[1]) == pytest.approx(weights(models[0]), abs=1e-9)


def save_alone_and_together(folder):
    model = made(DataParallel, lambda: nn.MLP([4, 1]), "mse")
    if rank() == 0:
        model.save(Path(folder, "alone.safetensors"))
        time.sleep(0.5)
    model.save(path := Path(folder, "together.safetensors"))
    pg.load_model(path)
    with pytest.raises(OSError, match="together"):
        model.save(path / "not a folder.safetensors")
    model.fit(X, Y, verbose=0)
