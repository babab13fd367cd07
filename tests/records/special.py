"""The records of NumPy's rarer elementwise functions, and of the special functions."""

import numpy as np

from pygrad import Tensor
from pygrad.ops import elementwise
from tests.records.drawing import ANY, POSITIVE, one, pick, record, several, with_options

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
