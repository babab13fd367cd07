"""Running out of memory or threads, and building where the C core cannot run."""

import os
import subprocess
import sys
import textwrap

import pytest

from tests.helpers import ROOT, run_python

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_AS")

PRELUDE = """
import contextlib, os, resource, threading, pygrad as pg
from pygrad.nn import functional as F

@contextlib.contextmanager
def room_for(megabytes):
    with open("/proc/self/statm") as file:
        used = int(file.read().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + int(megabytes * 2**20), before[1]))
    try:
        yield
    except MemoryError as error:
        print("MemoryError:", error)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
"""


def output_of(code):
    result = run_python(
        PRELUDE + textwrap.dedent(code),
        PYGRAD_BACKEND="native",
        PYGRAD_NUM_THREADS="1",
        # So that glibc keeps no freed memory or reserved arenas, from which it could still serve.
        MALLOC_MMAP_THRESHOLD_="65536",
        MALLOC_ARENA_MAX="1",
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


@linux_only
def test_no_room_for_a_result():
    error, after = output_of(
        """
        x = pg.ones(4000, 1)
        with room_for(16):
            x + x.T
        print((x + x.T).min().item())
        """
    )
    assert error.startswith("MemoryError")
    assert after == "2.0"


@linux_only
@pytest.mark.parametrize("wrap", ["", "pg.jit"])
@pytest.mark.parametrize(
    ("kernel", "inputs", "call"),
    [
        ("sum", "pg.ones(130, 100_000)", "x.sum(0)"),
        ("matmul", "pg.ones(600, 40_000)", "x[:, 0] @ x"),
        ("cross_entropy", "pg.ones(300_000, 2); y = pg.randint(2, size=300_000)",
         "F.cross_entropy(x, y)"),
        ("convolve", "pg.ones(1, 600, 16, 16); w = pg.ones(1, 600, 9, 9)", "F.conv2d(x, w)"),
        ("max_pool", "pg.ones(1, 1, 900, 900)", "F.max_pool2d(x, 30)"),
        ("recurrence_tanh", "pg.ones(2, 1, 1); rnn = pg.nn.RNN(1, 600, batch_first=True)",
         "rnn(x)[0]"),
    ],
)  # fmt: skip
def test_no_room_for_a_kernels_working_memory(kernel, inputs, call, wrap):
    error, after = output_of(
        f"""
        x = {inputs}
        compute = {wrap}(pg.no_grad()(lambda x: {call}))
        for _ in range(5):  # leaves spare blocks for the results
            expected = compute(x).numpy()
        with room_for(0.25):
            compute(x)
        print((compute(x).numpy() == expected).all())
        """
    )
    assert error.startswith(f"MemoryError: no working memory for {kernel}")
    assert after == "True"


@linux_only
@pytest.mark.parametrize("wrap", ["", "pg.jit"])
def test_no_room_for_a_new_threads_scratch(wrap):
    error, after = output_of(
        f"""
        x, double = pg.ones(3), {wrap}(lambda x: x + x)
        for _ in range(5):
            double(x)

        def work():
            with room_for(1):
                double(x)
            print(double(x).tolist())

        threading.Thread(target=work).start()
        """
    )
    assert error.startswith("MemoryError: no working memory for add")
    assert after == "[2.0, 2.0, 2.0]"


@linux_only
@pytest.mark.parametrize(
    "megabytes", [1, 11, 30]
)  # no stack; a stack but no scratch; a few of each
def test_workers_that_cannot_start_leave_a_smaller_pool(megabytes):
    [short, right], [later, still_right] = map(
        str.split,
        output_of(
            f"""
            x = pg.ones(600, 600)
            (x @ x).min()
            others = len(os.listdir("/proc/self/task"))

            def report():
                pg.set_num_threads(64)
                right = all((x @ x).min().item() == 600 for _ in range(3))
                print(len(os.listdir("/proc/self/task")) - others, right)

            with room_for({megabytes}):
                report()
            report()
            """
        ),
    )
    assert right == still_right == "True"
    assert int(short) < 32 < int(later)


def test_an_unsupported_platform_installs_without_the_core(tmp_path):
    def build(strict):
        return subprocess.run(
            [sys.executable, "setup.py", "-q", "build_ext", "-b", tmp_path, "-t", tmp_path],
            cwd=ROOT,
            # As on a 32-bit system. Stopping at the first error keeps this quick.
            env=os.environ
            | {"PYGRAD_CFLAGS": "-U__LP64__ -Wfatal-errors", "PYGRAD_STRICT_BUILD": strict},
            capture_output=True,
            text=True,
            timeout=120,
        )

    result = build(strict="")
    assert result.returncode == 0
    assert "needs a 64-bit" in result.stderr
    [note] = (tmp_path / "pygrad/kernels").iterdir()
    assert note.read_text().startswith("the C core did not compile")
    assert build(strict="1").returncode != 0
