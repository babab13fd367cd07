"""Each vectorised function is within 4 ulp of the exact value."""

import functools

import mpmath as mp
import numpy as np
import pytest

from pygrad import Tensor
from pygrad.nn import functional as F
from pygrad.ops import elementwise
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
    "exp2": (Tensor.exp2, lambda x: mp.power(2, max(min(x, 9999), -9999))),
    "log2": (Tensor.log2, lambda x: mp.log(x, 2)),
    "log10": (Tensor.log10, mp.log10),
    "arcsin": (Tensor.arcsin, mp.asin),
    "arccos": (Tensor.arccos, mp.acos),
    "arcsinh": (Tensor.arcsinh, mp.asinh),
    "arccosh": (Tensor.arccosh, mp.acosh),
    "arctanh": (Tensor.arctanh, mp.atanh),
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
DOMAINS = {
    **dict.fromkeys(["log", "log2", "log10"], (0, np.inf)),
    **dict.fromkeys(["arcsin", "arccos", "arctanh"], (-1, 1)),
    "log1p": (-1, np.inf),
    "arccosh": (1, np.inf),
}


@functools.cache
def exact_values(name, dtype):
    """Return inputs, the nearest floats to the results, and what those leave over, in ulp."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    reach = -np.log(float(info.smallest_subnormal)) * 1.1
    magnitudes = 2 ** random.uniform(info.minexp - info.nmant, info.maxexp - 1, 500)
    spans = [random.uniform(-end, end, 700) for end in (1, 5, 40, reach)]
    x = np.concatenate([*spans, magnitudes, -magnitudes, np.arange(200) * np.pi / 2]).astype(dtype)
    low, high = DOMAINS.get(name, (-np.inf, np.inf))
    gaps = 2 ** random.uniform(-info.nmant, 0, 100)
    x = np.append(x, [end + side * gaps for end in (low, high) for side in (-1, 1)]).astype(dtype)
    x = x[(low < x) & (x < high)]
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


@functools.cache
def exact_powers(dtype):
    """Return bases and exponents whose powers span the dtype's range, and those as above."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    exponents = info.minexp - info.nmant, info.maxexp - 1
    near_one = 1 + random.uniform(-1, 1, 300) * 2 ** random.uniform(-20, -1, 300)
    x = [2 ** random.uniform(*exponents, 300), random.uniform(0.7, 1.6, 900), near_one]
    x = np.concatenate(x).astype(dtype)
    x = x[x != 1]
    y = (random.uniform(*exponents, len(x)) / np.log2(x.astype(float))).astype(dtype)
    with mp.workprec(120):
        exact = [mp.mpf(float(a)) ** float(b) for a, b in zip(x, y)]
        nearest = np.array([float(z) for z in exact]).astype(dtype)
        rest = [(z - float(n)) / float(np.spacing(n)) for z, n in zip(exact, nearest)]
    return x, y, nearest, np.array(rest, float)


def test_powers_are_within_four_ulp(dtype, isa):
    x, y, nearest, rest = exact_powers(dtype)
    errors = np.abs(((Tensor(x) ** Tensor(y)).numpy() - nearest) / np.spacing(nearest) - rest)
    assert errors.max() <= 4, f"at {x[errors.argmax()]!r} ** {y[errors.argmax()]!r}"


def test_powers_have_the_special_cases_of_c(dtype, isa):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, 0.5, 1, 2, 3, 2.5, 2**info.nmant + 1, info.max, np.inf]
    values = np.array([*sizes, *(-float(x) for x in sizes), np.nan], dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        expected = np.power(x.astype(np.longdouble), y).astype(dtype)
    ours, is_number = (Tensor(x) ** Tensor(y)).numpy(), ~np.isnan(expected)
    np.testing.assert_allclose(ours, expected, 4 * info.eps, info.smallest_subnormal)
    assert (np.signbit(ours) == np.signbit(expected))[is_number].all()


def test_small_whole_powers_are_exact(dtype, isa):
    x, y = np.arange(-60, 61)[:, None], np.arange(5)
    assert ((Tensor(x, dtype=dtype) ** Tensor(y, dtype=dtype)).numpy() == x**y).all()


def test_exact_powers_of_two_and_ten_have_exact_logarithms(dtype, isa):
    info = np.finfo(dtype)
    n = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(1.0, n)
    assert (Tensor(n, dtype=dtype).exp2().numpy() == powers).all()
    assert (Tensor(powers, dtype=dtype).log2().numpy() == n).all()
    n = np.arange(-int(np.log10(info.max)) + 1, int(np.log10(info.max)) + 1)
    assert (Tensor([float(f"1e{i}") for i in n], dtype=dtype).log10().numpy() == n).all()


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="needs a wider float")
@pytest.mark.parametrize("name", ["arctan2", "hypot", "logaddexp"])
def test_functions_of_two_inputs_are_within_four_ulp(name, dtype, isa):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    sizes = 2 ** random.uniform(info.minexp - info.nmant, info.maxexp - 4, (2, 1000))
    x, y = random.normal(size=(2, 3000)) * np.hstack([sizes, sizes[[0, 0]], np.ones((2, 1000))])
    x, y = x.astype(dtype), y.astype(dtype)
    with np.errstate(under="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble), y)
        # The two terms of logaddexp can cancel, and each is at most 1 there.
        ulps = np.spacing(np.maximum(abs(exact), name == "logaddexp").astype(dtype))
    assert (abs(getattr(elementwise, name)(Tensor(x), y).numpy() - exact) / ulps).max() <= 4
