"""Each vectorised function is within 4 ulp of the exact value."""

import functools

import mpmath as mp
import numpy as np
import pytest

from pygrad import Tensor
from pygrad.nn import functional as F
from pygrad.ops.activations import normal_cdf


def cdf(x):
    return mp.ncdf(max(min(x, 99), -99))


FUNCTIONS = {
    "exp": (Tensor.exp, mp.exp),
    "expm1": (Tensor.expm1, mp.expm1),
    "log": (Tensor.log, mp.log),
    "log1p": (Tensor.log1p, mp.log1p),
    "sin": (Tensor.sin, mp.sin),
    "cos": (Tensor.cos, mp.cos),
    "tan": (Tensor.tan, mp.tan),
    "arctan": (Tensor.arctan, mp.atan),
    "sinh": (Tensor.sinh, lambda x: mp.sinh(max(min(x, 999), -999))),
    "cosh": (Tensor.cosh, lambda x: mp.cosh(max(min(x, 999), -999))),
    "erf": (Tensor.erf, lambda x: mp.erf(max(min(x, 99), -99))),
    "tanh": (Tensor.tanh, mp.tanh),
    "sigmoid": (Tensor.sigmoid, lambda x: 1 / (1 + mp.exp(-x))),
    "silu": (F.silu, lambda x: x / (1 + mp.exp(-x))),
    "softplus": (F.softplus, lambda x: mp.log1p(mp.exp(x))),
    "elu": (F.elu, lambda x: x if x > 0 else mp.expm1(x)),
    "normal_cdf": (normal_cdf, cdf),
    "gelu": (F.gelu, lambda x: x * cdf(x)),
}


@functools.cache
def exact_values(name, dtype):
    """Return inputs, the nearest floats to the results, and what those leave over, in ulp."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    reach = -np.log(float(info.smallest_subnormal)) * 1.1
    magnitudes = 2 ** random.uniform(info.minexp - info.nmant, info.maxexp - 1, 500)
    spans = [random.uniform(-end, end, 700) for end in (1, 5, 40, reach)]
    x = np.concatenate([*spans, magnitudes, -magnitudes, np.arange(200) * np.pi / 2]).astype(dtype)
    x = x[x > {"log": 0, "log1p": -1}.get(name, -np.inf)]
    with mp.workprec(120), np.errstate(all="ignore"):
        exact = [FUNCTIONS[name][1](mp.mpf(float(value))) for value in x]
        nearest = np.array([float(y) for y in exact]).astype(dtype)
        ulps = np.spacing(np.abs(nearest))
        rest = [(y - float(n)) / float(u) for y, n, u in zip(exact, nearest, ulps)]
    return x, nearest, np.array(rest, float)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_within_four_ulp(name, dtype, isa):
    x, nearest, rest = exact_values(name, dtype)
    ours, finite = FUNCTIONS[name][0](Tensor(x)).numpy(), np.isfinite(nearest)
    assert (ours[~finite] == nearest[~finite]).all()
    errors = np.abs(
        (ours[finite] - nearest[finite]) / np.spacing(np.abs(nearest[finite])) - rest[finite]
    )
    assert errors.max() <= 4, f"at {x[finite][errors.argmax()]!r}"
