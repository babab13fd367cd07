"""DataParallel under a real mpiexec. Each job is a function of this file, run on every rank."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import pygrad as pg
from pygrad import nn, optim
from pygrad.distributed import DataParallel
from tests.fit_helpers import LABELS, NAMES, Each, X, Y, same, weights
from tests.helpers import ROOT

TIME_LIMIT = 60


def launch(ranks, job, *arguments):
    code = f"from tests.distributed.test_distributed import *; {job.__name__}(*sys.argv[1:])"
    command = [Path(sys.executable).with_name("mpiexec"), "-n", ranks, sys.executable, "-c", code]
    environment = {k: x for k, x in os.environ.items() if k != "PYGRAD_NUM_THREADS"}
    return subprocess.run(
        list(map(str, [*command, *arguments])),
        cwd=ROOT, env=environment, capture_output=True, text=True, timeout=TIME_LIMIT,
    )  # fmt: skip


def succeeds(ranks, job, *arguments):
    result = launch(ranks, job, *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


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


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_ranks_end_where_one_process_does(ranks):
    assert succeeds(ranks, match_one_process) == "matched\n"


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


def test_unequal_shards():
    succeeds(3, train_on_shards)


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


def test_decisions_are_global_and_only_rank_0_prints_and_saves(tmp_path):
    output = succeeds(2, stop_print_and_save, tmp_path)
    assert (output.count("Epoch"), output.count("Total")) == (3, 1)
    assert sorted(os.listdir(tmp_path)) == ["0.safetensors", "first.h5.safetensors"]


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


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    succeeds(2, train_until, "nothing", path := tmp_path_factory.mktemp("job") / "m.safetensors")
    return pg.load_model(path)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("exception", "disk is on fire"),
        ("before fit", "disk is on fire"),
        ("exit", "rank 1 has exited"),
        ("kill", "signal 9"),
    ],
)
def test_a_fault_on_one_rank_ends_the_job_and_it_resumes(fault, cause, tmp_path, unbroken):
    result = launch(2, train_until, fault, path := tmp_path / "m.safetensors")
    assert result.returncode
    assert cause in result.stdout + result.stderr
    if fault in ("exception", "kill"):
        assert pg.load_model(path).epochs_trained in (2, 3)
        succeeds(2, train_until, "nothing", path)
        assert same(pg.load_model(path), unbroken)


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


def test_ranks_resume_within_an_epoch(tmp_path):
    succeeds(2, train_in_pieces, tmp_path)


def fail_to_load(when):
    if (rank() if when == "after" else int(os.environ["PMI_RANK"])) == 1:
        raise OSError("no such shard")
    DataParallel(nn.MLP([4, 1]))


@pytest.mark.parametrize("when", ["before", "after"])
def test_an_error_ends_the_job_before_there_is_a_model_whenever_mpi_starts(when):
    result = launch(2, fail_to_load, when)
    assert result.returncode
    assert "no such shard" in result.stderr


def normalize_shards():
    own = np.split(X[:, 0].argsort(), [9])[rank()]
    model = DataParallel(nn.Sequential(layer := nn.Normalization(), nn.MLP([4, 1])), sharded=True)
    model.compile("sgd", "mse", lr=0.01)
    model.fit(X[own], Y[own], verbose=0)
    assert layer.mean.numpy() == pytest.approx(X.mean(0), abs=1e-6)
    assert layer.variance.numpy() == pytest.approx(X.var(0), rel=1e-5)


def test_normalization_adapts_to_all_the_shards():
    succeeds(2, normalize_shards)


def normalize_small_batches():
    for sharded, rows in ((False, 67), (True, [67, 3][rank()])):
        model = DataParallel(nn.Sequential(nn.BatchNorm1d(4), nn.MLP([4, 1])), sharded)
        model.compile("sgd", "mse", lr=0.01)
        model.fit(X[:rows], Y[:rows], 2, 32, verbose=0)
        assert_alike_on_all_ranks(weights(model))


def test_no_rank_gives_a_batch_norm_a_lone_row():
    succeeds(2, normalize_small_batches)


def disagree():
    model = made(DataParallel, lambda: nn.MLP([4, 1]), "mse")
    with pytest.raises(ValueError, match=r"the same .initial_epoch"):
        model.fit(X, Y, 3, initial_epoch=rank())
    with pytest.raises(ValueError, match=r"different batches.*sharded=True"):
        model.fit([(X[:9], Y[:9])] * (2 + rank()), epochs=2)


def test_ranks_that_would_take_different_steps_are_rejected():
    succeeds(2, disagree)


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


def test_callbacks_may_be_on_one_rank():
    succeeds(2, call_back_on_rank_0)


def diverge_on_one_rank():
    model, x = made(DataParallel, lambda: nn.MLP([4, 1]), "mse"), X.copy()
    x[3] = 1e25
    with pytest.raises(FloatingPointError, match="became inf at epoch 1, batch 1"):
        model.fit(x, Y, 2, 70, verbose=0)
    assert_alike_on_all_ranks(weights(model))
    model.fit(X, Y, verbose=0)


def test_a_loss_that_diverges_on_one_rank_is_raised_on_all():
    succeeds(2, diverge_on_one_rank)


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


def test_an_unused_parameter_does_not_decay():
    succeeds(2, leave_a_layer_unused)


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


def test_ranks_wait_for_the_right_save_and_share_its_error(tmp_path):
    succeeds(2, save_alone_and_together, tmp_path)
