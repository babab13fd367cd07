"""The records of linear algebra.

Each function first makes its matrices well conditioned, with eigenvalues and singular values that
lie apart, since finite differences mean nothing otherwise.
"""

import math
from functools import partial

import numpy as np
from hypothesis import strategies as st

from pygrad import linalg
from pygrad.testing import tensors
from tests.records.drawing import record


def matrices(*options, square=True, right_side=False):
    """Matrices, perhaps a right-hand side that broadcasts, and one of each list of options."""

    @st.composite
    def arguments(draw, shapes):
        *batch, rows, cols = (2, 2, 3, *draw(shapes))[-3:]
        cols = rows if square else cols
        batch = [min(n, 2) for n in batch if rows * cols < 3 and draw(st.booleans())]
        operands = [draw(tensors([*batch, rows, cols], -0.4, 0.4))]
        if right_side:
            shape = draw(st.sampled_from([(rows,), (*batch, rows, min(cols, 2)), (2, 1, rows, 1)]))
            if len(shape) > 1 and shape == operands[0].shape[:-1]:  # matrices or vectors
                shape = (1, *shape)
            operands.append(draw(tensors(shape)))
        return *operands, *(draw(st.sampled_from(values)) for values in options)

    return arguments


def spread(x):
    return x + (np.eye(*x.shape[-2:]) * (2 + 2 * np.arange(x.shape[-1]))).astype(x.dtype)


def symmetric(x):
    return spread((x + x.mT) / 2)


def shuffled(x):
    """Its LU factorization must swap rows."""
    return spread(x)[..., ::-1, :] / 2


def both(name, prepare, arguments, call=lambda f, *args: f(*args), reference=None):
    ours, theirs = getattr(linalg, name), reference or getattr(np.linalg, name)
    record(
        f"linalg.{name}",
        lambda a, *rest: call(theirs, prepare(a), *rest),
        arguments,
        lambda a, *rest: call(ours, prepare(a), *rest),
    )


def solve_triangular(a, b, trans, lower, unit):
    a = np.tril(a) if lower else np.triu(a)
    a = np.where(np.eye(a.shape[-1]), 1, a) if unit else a
    return np.linalg.solve(a.mT if trans else a, b)


def lstsq(a, b):
    x = np.linalg.pinv(a) @ (columns := b[:, None] if b.ndim == 1 else b)
    residuals = ((a @ x - columns) ** 2).sum(-2) if a.shape[-2] > a.shape[-1] else np.zeros(0)
    rank = np.full(a.shape[:-2], min(a.shape[-2:]))
    return x[..., 0] if b.ndim == 1 else x, residuals, rank, np.linalg.svdvals(a)


def from_lu(library, x):
    a = shuffled(x)
    return library.inv(a), library.det(a), *library.slogdet(a)


def unsigned(f, *args):
    """Squares do not show the sign of a vector."""
    return [x * x for x in f(*args)]


def is_unique(a):
    """Whether square factors add at most one column."""
    return abs(a.shape[-2] - a.shape[-1]) < 2


def exponential(a):
    return sum(np.linalg.matrix_power(a, k) / math.factorial(k) for k in range(20))


FLAG = [False, True]
both("cholesky", symmetric, matrices(FLAG), lambda f, a, upper: f(a, upper=upper))
both("solve", shuffled, matrices(right_side=True))
both(
    "solve_triangular",
    spread,
    matrices([0, 1], FLAG, FLAG, right_side=True),
    reference=solve_triangular,
)
record("linalg.inv_det_slogdet", partial(from_lu, np.linalg), matrices(), partial(from_lu, linalg))
both("eigh", symmetric, matrices(["L", "U"]), unsigned)
both(
    "svd",
    spread,
    matrices(FLAG, square=False),
    lambda f, a, full: unsigned(f, a, full and is_unique(a)),
)
both(
    "qr", spread, matrices(FLAG, square=False),
    lambda f, a, full: f(a, "complete" if full and is_unique(a) else "reduced"),
)  # fmt: skip
both("pinv", spread, matrices(square=False))
both("lstsq", spread, matrices(square=False, right_side=True), reference=lstsq)
both("matrix_exp", lambda x: 2 * x, matrices(), reference=exponential)
