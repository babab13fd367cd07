"""What the tests of kernels share."""

import pygrad as pg
from pygrad import config
from pygrad.kernels import native
from pygrad.testing import assert_close

EDGES = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 48, 49, 63, 64, 65, 130]


def same_on_both_backends(compute, **tolerances):
    """Compare this ISA with NumPy, and with the portable build."""
    ours, isa = compute(), native.isa
    with pg.use_backend("numpy"):
        references = [compute()]
    if isa != "portable":
        config.set_isa("portable")
        references.append(compute())
        config.set_isa(isa)
    for theirs in references:
        assert len(ours) == len(theirs) > 0
        for actual, expected in zip(ours, theirs):
            assert_close(actual, expected, **tolerances)
