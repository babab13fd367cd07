"""The guard pages catch what they are there for."""

import signal

import numpy as np
import pytest

import pygrad as pg
from pygrad.kernels import dispatch, native
from pygrad.kernels.layout import dense
from tests.guarded import PAGE
from tests.helpers import run_python


@pytest.mark.parametrize(("side", "offset"), [("end", 1), ("start", -1)])
def test_reading_one_element_outside_is_fatal(side, offset):
    result = run_python(
        f"""
        import resource, pytest, pygrad as pg
        from tests.guarded import allocate_with, guarded
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        allocate_with(pytest.MonkeyPatch(), lambda size: guarded(size, {side!r}))
        x = pg.ones(5)
        print(x.sum().item(), flush=True)
        x._wrap(x._array.view(x._array.layout, {offset})).sum()
        """,
        PYGRAD_BACKEND="native",
    )
    assert result.stdout == "5.0\n"
    assert result.returncode in (-signal.SIGSEGV, -signal.SIGBUS)


def test_kernel_tests_get_guarded_arrays_of_nan(isa, dtype):
    for _ in range(2):  # the second would reuse the first
        x = pg.Tensor._wrap(dispatch.empty(dense((5,), np.dtype(dtype))))
        start = native.address_of(x._array.address)
        assert np.isnan(x.numpy()).all()
        assert start % PAGE == 0 or (start + x.numpy().nbytes) % PAGE == 0
        x[:] = 0
        del x
