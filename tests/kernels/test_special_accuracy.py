"""The special functions against mpmath. As a script, it prints the table in docs/numerics.md."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, config, special
from pygrad.kernels import native


class Case(NamedTuple):
    """A function on some inputs, and its bound in ulp of max(|result|, floor)."""

    ours: Callable
    exact: Callable
    inputs: Callable
    bound: float
    floor: float = 0


def positive(random, info, count):
    """Return numbers of every size, and more where the methods meet."""
    sizes = 2 ** random.uniform(info.minexp - info.nmant, info.maxexp - 1, count)
    return np.concatenate([sizes, *(random.uniform(0, end, count) for end in (3, 12, 45))])


def signed(*args):
    return positive(*args) * args[0].choice([-1, 1], 4 * args[2])


def negative(random, info, count):
    return -np.concatenate([random.uniform(0, end, count) for end in (1, 5, 12, 200)])


def probabilities(random, info, count):
    tiny = 2 ** random.uniform(info.minexp - info.nmant, 0, count)
    gaps = 2 ** random.uniform(-info.nmant, -1, count)
    return np.concatenate([tiny, 1 - gaps, 0.5 + gaps / 2, random.uniform(0, 1, count)])


def pairs(random, info, count):
    return [
        np.append(10 ** random.uniform(-9, 12, count), random.uniform(0, 20, count)) for _ in "xy"
    ]


def log_ndtr(x):
    if x < -1e9:
        return -x * x / 2 - mp.log(-x * mp.sqrt(2 * mp.pi))
    return mp.log1p(-mp.ncdf(-min(x, 99))) if x > 0 else mp.log(mp.ncdf(x))


def log_ndtr_slope(x):
    return -x if x < -1e10 else mp.npdf(min(x, 99)) / mp.ncdf(min(x, 99))


def ndtri(p):
    """Improve our own answer by a step of Newton's method, which squares its error."""
    x = mp.mpf(special.ndtri(Tensor(float(p), dtype="float64")).item())
    return x - (mp.ncdf(x) - p) / mp.npdf(x)


def erfinv(y):
    x = mp.mpf(special.erfinv(Tensor(float(y), dtype="float64")).item())
    return x - (mp.erf(x) - y) * mp.exp(x * x) * mp.sqrt(mp.pi) / 2


def gammaln(x):
    return mp.loggamma(x).real


def polygamma(n, inputs, bound, floor=0):
    def exact(x):
        return (-1) ** (n + 1) * mp.factorial(n - 1) / x**n if x > 1e20 else mp.psi(n, x)

    return Case(functools.partial(special.polygamma, n), exact, inputs, bound, floor)


CASES = {
    "erfc": Case(special.erfc, lambda x: mp.erfc(max(min(x, 99), -99)), signed, 6),
    "erfinv": Case(special.erfinv, erfinv, probabilities, 4),
    "ndtri": Case(special.ndtri, ndtri, probabilities, 5),
    "log_ndtr": Case(special.log_ndtr, log_ndtr, signed, 6),
    "slope of log_ndtr": Case(special._log_ndtr_slope, log_ndtr_slope, signed, 6),
    "logit": Case(special.logit, lambda p: mp.log(p / (1 - p)), probabilities, 4),
    "gamma": Case(special.gamma, lambda x: mp.gamma(min(x, 999)), positive, 8),
    "gamma, x < 0": Case(special.gamma, mp.gamma, negative, 10),
    "gammaln": Case(special.gammaln, gammaln, positive, 8),
    "gammaln, x < 0": Case(special.gammaln, gammaln, negative, 16, floor=1),
    "digamma": Case(special.digamma, mp.digamma, positive, 8),
    "digamma, x < 0": Case(special.digamma, mp.digamma, negative, 24, floor=1),
    "polygamma(1)": polygamma(1, positive, 6),
    "polygamma(1), x < 0": polygamma(1, negative, 8),
    "polygamma(4)": polygamma(4, positive, 12),
    "betaln": Case(
        special.betaln, lambda x, y: gammaln(x) + gammaln(y) - gammaln(x + y), pairs, 32, floor=1
    ),
}


@functools.cache
def exact_values(name, dtype, count):
    """Return inputs, the nearest floats to the results, their ulp, and the rest in that unit."""
    case = CASES[name]
    inputs = np.atleast_2d(case.inputs(np.random.default_rng(0), np.finfo(dtype), count))
    inputs = inputs.astype(dtype)
    inputs = inputs[:, (inputs[0] != np.rint(inputs[0])) | (abs(inputs[0]) > 999)]  # no poles
    with mp.workprec(160), np.errstate(all="ignore"):
        exact = [case.exact(*map(mp.mpf, point)) for point in inputs.T.tolist()]
        nearest = np.array([float(y) for y in exact]).astype(dtype)
        ulps = np.spacing(np.maximum(np.abs(nearest), case.floor))
        rest = [(y - float(n)) / float(u) for y, n, u in zip(exact, nearest, ulps)]
    return inputs, nearest, ulps, np.array(rest, float)


def worst_error(name, dtype, count=40):
    """Return the greatest error in ulp, and where it is."""
    inputs, nearest, ulps, rest = exact_values(name, dtype, count)
    ours, finite = CASES[name].ours(*map(Tensor, inputs)).numpy(), np.isfinite(nearest)
    assert (ours[~finite] == nearest[~finite]).all()
    errors = np.abs((ours[finite] - nearest[finite]) / ulps[finite] - rest[finite])
    return errors.max(), inputs[:, finite][:, errors.argmax()]


@pytest.mark.parametrize("name", CASES)
def test_within_the_bound(name, dtype, isa):
    error, where = worst_error(name, dtype)
    assert error <= CASES[name].bound, f"at {where!r}"


@pytest.mark.parametrize("name", CASES)
def test_the_numpy_kernel_has_twelve_digits(name):
    inputs, nearest, *_ = exact_values(name, "float64", 40)
    with pg.use_backend("numpy"):
        ours = CASES[name].ours(*map(Tensor, inputs)).numpy()
    has_zeros = name.startswith(("gammaln", "digamma", "betaln"))
    np.testing.assert_allclose(ours, nearest, 1e-12, 1e-13 if has_zeros else 1e-320)


if __name__ == "__main__":
    for name in CASES:
        worst = dict.fromkeys(["float32", "float64"], 0)
        for isa in native.available_isas():
            config.set_isa(isa)
            worst = {kind: max(x, worst_error(name, kind, 500)[0]) for kind, x in worst.items()}
        print(f"| {name} | {worst['float32']:.1f} | {worst['float64']:.1f} |", flush=True)
