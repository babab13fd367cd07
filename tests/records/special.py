"""The records of NumPy's rarer elementwise functions, and of the special functions."""

import math
from statistics import NormalDist

import numpy as np

from pygrad import Tensor, special
from pygrad.kernels import special_series
from pygrad.ops import elementwise
from tests.records.drawing import ANY, POSITIVE, UNIT, cdf, one, pick, record, several, with_options

INSIDE_ONE = (-0.9, 0.9)

for name, domain in {
    **dict.fromkeys(["exp2", "arcsinh", "ceil", "trunc", "rint", "isinf"], ANY),
    **dict.fromkeys(["log2", "log10"], POSITIVE),
    **dict.fromkeys(["arcsin", "arccos", "arctanh"], INSIDE_ONE),
    "arccosh": (1.2, 3),
}.items():
    record(name, arguments=one(*domain), function=getattr(Tensor, name))
for name in ["arctan2", "hypot", "logaddexp"]:
    record(name, arguments=several(POSITIVE, ANY), function=getattr(elementwise, name))
record("round", arguments=with_options(pick(0, 1, -1), low=-20), function=elementwise.round)


def with_gaps(x, module):
    """Return x with NaN, ∞ and -∞ in place of some values."""
    return module.where(x > 1.5, np.nan, module.where(abs(x) > 1, x * np.inf, x))


record(
    "nan_to_num",
    lambda x, low: np.nan_to_num(with_gaps(x, np), nan=3, posinf=4, neginf=low),
    with_options(pick(-4, 5)),
    lambda x, low: elementwise.nan_to_num(with_gaps(x, elementwise), 3, 4, low),
)


def each(function):
    return np.vectorize(function, otypes=[float])


gammaln, ndtri = each(math.lgamma), each(NormalDist().inv_cdf)

# Python has no digamma. tests/kernels/test_special_accuracy.py compares these with mpmath.
for name, (reference, arguments) in {
    "erfc": (each(math.erfc), one()),
    "erfinv": (lambda x: ndtri((x + 1) / 2) / math.sqrt(2), one(*INSIDE_ONE)),
    "ndtri": (ndtri, one(*UNIT)),
    "log_ndtr": (lambda x: np.log(cdf(x)), one()),
    "logit": (lambda p: np.log(p / (1 - p)), one(*UNIT)),
    "xlogy": (lambda x, y: x * np.log(y), several(ANY, POSITIVE)),
    "xlog1py": (lambda x, y: x * np.log1p(y), several(ANY, POSITIVE)),
    "gamma": (each(math.gamma), one(0.3, 4)),
    "gammaln": (gammaln, one(0.3, 12)),
    "digamma": (special_series.digamma, one(0.3, 12)),
    "betaln": (lambda x, y: gammaln(x) + gammaln(y) - gammaln(x + y), several(POSITIVE, (1, 20))),
}.items():
    record(name, reference, arguments, getattr(special, name))
record(
    "polygamma",
    special_series.polygamma,
    with_options(pick(1, 2), low=0.8, high=4),
    lambda x, n: special.polygamma(n, x),
)
record(
    "log_ndtr_slope",
    lambda x: np.exp(-x * x / 2) / math.sqrt(math.tau) / cdf(x),
    function=special._log_ndtr_slope,
)
