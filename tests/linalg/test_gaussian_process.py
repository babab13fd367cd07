"""The example agrees with scikit-learn, and replays with no Python."""

import runpy

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import pygrad as pg
from pygrad import Tensor
from pygrad.jit.recorder import Recorder
from pygrad.kernels.dispatch import tracing
from pygrad.testing import assert_close
from tests.helpers import ROOT, T

pytestmark = pytest.mark.usefixtures("native")


@pytest.fixture
def example():
    return runpy.run_path(str(ROOT / "examples" / "gaussian_process.py"))


def test_it_finds_what_scikit_learn_finds(example):
    settings, mean, deviation = example["main"]()
    x, y = example["invented"]()
    kernel = kernels.ConstantKernel() * kernels.RBF() + kernels.WhiteKernel()
    fitted = GaussianProcessRegressor(kernel).fit(x[:, None], y)
    assert_close(settings, np.exp(fitted.kernel_.theta), 1e-3)
    expected = fitted.predict(np.array([[0], [2], [4], [6]]), return_std=True)
    assert_close([mean, deviation], expected, 1e-3, 1e-4)


def test_its_likelihood_and_gradient_run_in_c(example):
    x, y = (Tensor(values[:20]) for values in example["invented"]())
    settings = T(np.ones(3))
    with tracing(recorder := Recorder([])):
        pg.autograd.grad(example["negative_log_likelihood"](x, y, settings), settings)
    assert "cholesky" in [call.plan.op for call in recorder.calls]
    assert [call.plan.op for call in recorder.calls if not call.plan.struct] == []
