"""Another library may change the calling thread's floating-point mode."""

import contextlib
import ctypes
import platform
import subprocess
import sys

import numpy as np
import pytest

import pygrad as pg
from tests.helpers import normal

# In glibc's fenv_t: the place of the control word, and the bits of each setting.
PLACE, SETTINGS = {
    "x86_64": (7, {"flush": 0x8000, "denormals": 0x40, "upward": 0x4000, "truncate": 0x6000}),
    "aarch64": (0, {"flush": 1 << 24, "upward": 1 << 22, "truncate": 3 << 22}),
}.get(platform.machine(), (0, {}))

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="reads glibc's fenv_t")


def environment():
    words = (ctypes.c_uint32 * 8)()
    ctypes.CDLL("libm.so.6").fegetenv(words)
    return words


@contextlib.contextmanager
def changed(setting):
    before, after = environment(), environment()
    after[PLACE] |= SETTINGS[setting]
    ctypes.CDLL("libm.so.6").fesetenv(after)
    try:
        yield
        assert environment()[PLACE] & SETTINGS[setting] == SETTINGS[setting]
    finally:
        ctypes.CDLL("libm.so.6").fesetenv(before)


def work(x, w):
    return x * x, x + x, (x @ w * 1e9).exp(), x.sum(1), (x * 1e19 - 88).sigmoid()


def inputs():
    sizes = np.resize([1e-20, 1e-40], (512, 1))
    return [pg.Tensor(x, dtype="float32") for x in (normal(512, 512) * sizes, normal(512, 9))]


def bits(results):
    return [x.numpy().tobytes() for x in results]


@pytest.mark.parametrize("setting", SETTINGS)
def test_results_have_the_same_bits(isa, threads, setting):
    given, jitted = inputs(), pg.jit(work)
    expected = bits(work(*given))
    for _ in range(3):  # until it replays
        jitted(*given)
    for count in (1, 2, 3):
        threads(count)
        with changed(setting):
            found = [bits(function(*given)) == expected for function in (work, jitted)]
        assert found == [True, True]


def start_workers_in_another_mode():
    given = inputs()
    pg.set_num_threads(1)
    expected = bits(work(*given))
    pg.set_num_threads(3)
    with changed("flush"):
        work(*given)
    assert all(bits(work(*given)) == expected for _ in range(30))


@pytest.mark.skipif(not SETTINGS, reason="an unknown processor")
def test_workers_do_not_inherit_the_mode():
    code = f"import {__name__} as tests; tests.start_workers_in_another_mode()"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
