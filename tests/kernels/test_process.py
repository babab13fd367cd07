"""Backends, environment variables, threads, fork and memory."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pygrad as pg
from pygrad.kernels import memory, native
from tests.helpers import ROOT, run_python

SHOW = "import pygrad as pg; pg.show_config()"


def test_the_c_core_loaded():
    assert native.failure == ""
    assert "portable" in native.available_isas()


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"PYGRAD_BACKEND": "numpy"}, "backend: numpy, because it was asked for"),
        ({"PYGRAD_BACKEND": "cuda"}, "ValueError.*cuda"),
        ({"PYGRAD_ISA": "portable"}, "native, ISA: portable"),
        ({"PYGRAD_ISA": "mmx"}, "ValueError.*portable.*mmx"),
        ({"PYGRAD_NUM_THREADS": "3", "OMP_NUM_THREADS": "1"}, "threads: 3"),
        ({"PYGRAD_NUM_THREADS": "", "OMP_NUM_THREADS": "1,4"}, "threads: 1"),
        ({"PYGRAD_NUM_THREADS": "many"}, "ValueError.*many"),
    ],
)
def test_environment_variables(environment, expected):
    result = run_python(SHOW, **{"PYGRAD_BACKEND": "", **environment})
    assert re.search(expected, result.stdout + result.stderr)


def test_without_the_core_numpy_runs_and_says_why(tmp_path):
    shutil.copytree(ROOT / "pygrad", tmp_path / "pygrad", ignore=shutil.ignore_patterns("_core*"))
    (tmp_path / "pygrad/kernels/build_error.txt").write_text("no compiler")
    # An editable install's finder would bring the checkout's core back.
    hide = "import sys; sys.modules['pygrad.kernels._core'] = None\n"
    demo = run_python(
        hide + "from pygrad.__main__ import demo; demo()", tmp_path, PYGRAD_BACKEND=""
    )
    assert "backend: numpy, because no compiler" in demo.stdout
    assert demo.stdout.count("test accuracy") == 3
    forced = run_python(hide + SHOW, tmp_path, PYGRAD_BACKEND="native")
    assert re.search("RuntimeError.*no compiler", forced.stderr)


def test_the_demo_learns_saves_and_draws(tmp_path):
    code = (
        "import os, sys; from pygrad.__main__ import main; "
        f"os.chdir({str(tmp_path)!r}); sys.argv[1:] = ['demo']; main()"
    )
    output = run_python(code, PYGRAD_BACKEND="native").stdout
    perceptron, mlp, rnn = map(float, re.findall(r"accuracy +([\d.]+)%", output))
    assert "backend: native, ISA:" in output
    assert perceptron >= 90
    assert min(mlp, rnn) >= 96
    assert f"gets {round(mlp * 3.59)} images right" in output
    assert len(list((tmp_path / "demo").glob("*.png"))) == 3


def test_threaded_kernels_work_on_both_sides_of_a_fork():
    result = run_python(
        """
        import os, pygrad as pg
        pg.set_num_threads(3)
        x = pg.ones(300, 300)
        x @ x
        child = os.fork()
        right = (x @ x).min().item() == 300
        if child == 0:
            os._exit(0 if right else 1)
        print(right, os.waitpid(child, 0)[1])
        """
    )
    assert result.stdout == "True 0\n"


def test_many_callers_share_the_pool(backend, threads):
    threads(3)

    def work(value):
        x = pg.full((150, 150), float(value), requires_grad=True)
        for _ in range(30):
            (x @ x).sum().backward()
        return np.unique(x.grad.numpy()).tolist()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [[9000 * value] for value in range(8)]


def test_memory_is_aligned_and_reused_only_after_its_last_view():
    x = pg.ones(1001)
    address, view = x._array.address, x[1:][1:]
    del x
    assert int(native.ffi.cast("uintptr_t", address)) % 64 == 0
    assert pg.zeros(1001)._array.address != address
    assert view.min().item() == 1
    del view
    assert pg.zeros(1001)._array.address == address


def test_spare_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(memory, "FREE_BYTES", 8 << 20)
    for free_list in memory._free_lists.values():
        free_list.clear()
    for size in range(100_000, 2_000_000, 50_000):
        pg.zeros(size)
    assert sum(size * len(free_list) for size, free_list in memory._free_lists.items()) <= 16 << 20
