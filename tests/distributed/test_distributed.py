"""DataParallel under a real mpiexec. Each job is a function of `jobs`, run on every rank."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import pygrad as pg
from tests.fit_helpers import same
from tests.helpers import ROOT

from .jobs import (
    call_back_on_rank_0,
    disagree,
    diverge_on_one_rank,
    fail_to_load,
    leave_a_layer_unused,
    match_one_process,
    normalize_shards,
    normalize_small_batches,
    save_alone_and_together,
    stop_print_and_save,
    train_in_pieces,
    train_on_shards,
    train_until,
)

TIME_LIMIT = 60


def launch(ranks, job, *arguments):
    code = f"import sys; from tests.distributed import jobs; jobs.{job.__name__}(*sys.argv[1:])"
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


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_ranks_end_where_one_process_does(ranks):
    assert succeeds(ranks, match_one_process) == "matched\n"


def test_unequal_shards():
    succeeds(3, train_on_shards)


def test_decisions_are_global_and_only_rank_0_prints_and_saves(tmp_path):
    output = succeeds(2, stop_print_and_save, tmp_path)
    assert (output.count("Epoch"), output.count("Total")) == (3, 1)
    assert sorted(os.listdir(tmp_path)) == ["0.safetensors", "first.h5.safetensors"]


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


def test_ranks_resume_within_an_epoch(tmp_path):
    succeeds(2, train_in_pieces, tmp_path)


@pytest.mark.parametrize("when", ["before", "after"])
def test_an_error_ends_the_job_before_there_is_a_model_whenever_mpi_starts(when):
    result = launch(2, fail_to_load, when)
    assert result.returncode
    assert "no such shard" in result.stderr


def test_normalization_adapts_to_all_the_shards():
    succeeds(2, normalize_shards)


def test_no_rank_gives_a_batch_norm_a_lone_row():
    succeeds(2, normalize_small_batches)


def test_ranks_that_would_take_different_steps_are_rejected():
    succeeds(2, disagree)


def test_callbacks_may_be_on_one_rank():
    succeeds(2, call_back_on_rank_0)


def test_a_loss_that_diverges_on_one_rank_is_raised_on_all():
    succeeds(2, diverge_on_one_rank)


def test_an_unused_parameter_does_not_decay():
    succeeds(2, leave_a_layer_unused)


def test_ranks_wait_for_the_right_save_and_share_its_error(tmp_path):
    succeeds(2, save_alone_and_together, tmp_path)
