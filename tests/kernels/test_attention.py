"""The attention kernels, at the edges of their tiles."""

import numpy as np
import pytest

import pygrad as pg
from pygrad.nn import functional as F
from tests.kernels.helpers import same_on_both_backends

TOLERANCES = {"float32": {"rtol": 1e-4, "atol": 2e-5}, "float64": {"rtol": 1e-11, "atol": 1e-12}}


def results(queries, keys, width, value_width, dtype, heads=2, mask=None, **options):
    """Return the result and the gradients, with the heads of q interleaved and k transposed."""
    pg.manual_seed(0)
    shapes = (queries, heads, width), (heads, width, keys), (keys, value_width)
    q, k, v = leaves = [pg.randn(*shape, dtype=dtype).requires_grad_() for shape in shapes]
    out = F.scaled_dot_product_attention(q.swapaxes(0, 1), k.mT, v, mask, **options)
    return [out.detach(), *pg.autograd.grad(out, leaves, pg.randn(*out.shape, dtype=dtype))]


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((5, 1, 1, 1), {}),
        ((17, 49, 3, 67), {"dropout_p": 0.3}),
        ((67, 70, 17, 5), {"is_causal": True}),
        ((70, 21, 2, 16), {"is_causal": True, "dropout_p": 0.5}),
        ((9, 99, 4, 3), {"mask": np.arange(99) >= 50}),
        ((35, 51, 4, 3), {"mask": ~np.tri(35, 51, 17, bool), "scale": -0.5}),
        ((35, 35, 4, 3), {"mask": np.arange(35) >= 17, "is_causal": True}),
    ],
)
def test_attention_agrees_with_numpy(sizes, options, isa, dtype):
    same_on_both_backends(lambda: results(*sizes, dtype, **options), **TOLERANCES[dtype])


def test_a_long_head_has_the_same_bits_on_any_number_of_threads(native, threads):
    def compute():
        return results(530, 520, 8, 8, "float32", heads=1, is_causal=True, dropout_p=0.1)

    threads(1)
    alone = compute()
    threads(3)
    assert all(map(pg.equal, alone, compute()))
    with pg.use_backend("numpy"):
        for ours, theirs in zip(alone, compute()):
            pg.testing.assert_close(ours, theirs, **TOLERANCES["float32"])
