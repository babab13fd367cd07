"""Kernels for stacks of matrices: factoring, solving, the exponential, and LAPACK's decompositions.

A factorization never fails. It leaves a 0 on the diagonal, which `check_pivots` finds. So C and
NumPy agree on the error even where their rounding differs.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from . import batching, native
from .array import Array
from .dispatch import ABSENT, Plan, empty, planner, run, run_into
from .dtypes import FLOAT32, NDArray
from .layout import Layout, Shape, dense, merge_axes
from .native import CData


class MatrixOp(NamedTuple):
    """The attributes of a plan. `pg_linalg_plan` says what the kernels and their options are."""

    name: str
    option: Any


def compute(name: str, a: Array, b: Array = ABSENT, option: object = 0) -> Array:
    """Run a kernel that has one result. Any b must have the batch shape and the dtype of a."""
    if b is ABSENT:
        return run(_plan(name, option, a.layout), a)
    return run(_plan(name, option, a.layout, b.layout), a, b)


def check_pivots(a: Array, problem: str) -> None:
    """Raise a LinAlgError, which names the matrix and this problem, if a diagonal has a 0."""
    run_into(_plan("check_pivots", problem, a.layout), a)


def decompose(name: str, a: Array, option: object) -> list[Array]:
    """Return the results of NumPy's "eigh", "svd" or "qr". With no option, only the values."""
    results = [empty(layout) for layout in _result_layouts(name, option, a.layout)]
    run_into(_plan(name, option, a.layout), *results, a)
    return results


def _cholesky(_: int, out: NDArray, a: NDArray) -> None:
    out[...] = 0
    failed = np.zeros(a.shape[:-2], bool)
    for j in range(a.shape[-1]):
        column = a[..., j:, j] - (out[..., j:, :j] @ out[..., j, :j, None])[..., 0]
        failed |= column[..., 0] <= 0
        out[..., j, j] = root = np.sqrt(column[..., 0])
        out[..., j + 1 :, j] = column[..., 1:] / root[..., None]
    out[failed] = 0


def _swap_rows(x: NDArray, row: int, others: NDArray) -> None:
    index = others.astype(int)[..., None, None]
    taken = np.take_along_axis(x, index, -2)
    np.put_along_axis(x, index, x[..., row : row + 1, :].copy(), -2)
    x[..., row : row + 1, :] = taken


def _lu(_: int, out: NDArray, a: NDArray) -> None:
    x, swaps = out[..., :-1, :], out[..., -1, :]
    x[...] = a
    for j in range(a.shape[-1]):
        x[..., j:, j : j + 1] -= x[..., j:, :j] @ x[..., :j, j : j + 1]
        swaps[..., j] = j + abs(x[..., j:, j]).argmax(-1)
        _swap_rows(x, j, swaps[..., j])
        x[..., j : j + 1, j + 1 :] -= x[..., j : j + 1, :j] @ x[..., :j, j + 1 :]
        x[..., j + 1 :, j] /= np.where(x[..., j, j] == 0, 1, x[..., j, j])[..., None]
    if a.shape[-1] <= 8 and a.dtype != FLOAT32:  # see `drop_rounding_errors` in linalg.h
        terms = abs(np.tril(x, -1) * x.mT).sum(-1)
        np.einsum("...ii->...i", x)[abs(x.diagonal(0, -2, -1)) < terms * 2.0**-53] = 0


LOWER, UNIT = 1, 2  # the flags of "solve_triangular"


def _solve_triangular(flags: int, out: NDArray, a: NDArray, b: NDArray) -> None:
    n = a.shape[-1]
    for i in range(n) if flags & LOWER else reversed(range(n)):
        known = slice(i) if flags & LOWER else slice(i + 1, n)
        row = b[..., i, :] - (a[..., i : i + 1, known] @ out[..., known, :])[..., 0, :]
        out[..., i, :] = row if flags & UNIT else row / a[..., i, i, None]


def _lu_solve(transposed: int, out: NDArray, factors: NDArray, b: NDArray) -> None:
    x = factors[..., :-1, :]
    if transposed:
        _solve_triangular(LOWER, out, x.mT, b)
        _finish_transposed(out, factors)
        return
    out[...] = b
    for j in range(x.shape[-1]):
        _swap_rows(out, j, factors[..., -1, j])
    _solve_triangular(LOWER | UNIT, out, x, out)
    _solve_triangular(0, out, x, out)


def _finish_transposed(out: NDArray, factors: NDArray) -> None:
    """Multiply by Pᵀ L⁻ᵀ."""
    _solve_triangular(UNIT, out, factors[..., :-1, :].mT, out)
    for j in reversed(range(factors.shape[-1])):
        _swap_rows(out, j, factors[..., -1, j])


def _parity(factors: NDArray) -> Any:
    return (-1) ** (factors[..., -1, :] != np.arange(factors.shape[-1])).sum(-1)


VALUE, SIGN, LOG = range(3)  # what "determinant" gives


def _determinant(part: int, out: NDArray, factors: NDArray) -> None:
    pivots = factors.diagonal(0, -2, -1).astype(float)
    if part == LOG:
        out[...] = np.log(abs(pivots)).sum(-1)
        return
    product, exponent = _parity(factors), 0  # kept apart, so that only the result can overflow
    for fraction, power in zip(*np.frexp(np.moveaxis(pivots, -1, 0))):
        product, carried = np.frexp(product * fraction)
        exponent += power + carried
    out[...] = (np.sign(product) if part == SIGN else np.ldexp(product, exponent)) + 0.0


def _cofactors(_: int, out: NDArray, factors: NDArray) -> None:
    """Those of U grow by a row at a time, with no division, so a pivot may be 0."""
    out[...] = 0
    minor = _parity(factors)
    for j in range(out.shape[-1]):
        out[..., j : j + 1, :j] = -factors[..., None, :j, j] @ out[..., :j, :j]
        out[..., :j, :j] *= factors[..., j, j, None, None]
        out[..., j, j], minor = minor, minor * factors[..., j, j]
    _finish_transposed(out, factors)


def _matrix_exp(_: int, out: NDArray, a: NDArray, direction: NDArray | None = None) -> None:
    """Halve a until its Taylor series is short, and square the sum as many times."""
    n = a.shape[-1]

    def size(x: NDArray, power: int) -> Any:
        return abs(np.linalg.matrix_power(x, power)).sum(-1).max(-1, initial=0) ** (1 / power)

    x = a.astype(float)
    # The norms of powers can be far less than the norm suggests, and each squaring costs accuracy.
    bound = np.fmin(size(x, 1), np.maximum(size(x, 3), size(x, 4)))
    squarings = np.frexp(bound)[1].clip(0)[..., None, None]
    if direction is not None:
        x = np.block([[x, direction], [np.zeros_like(x), x]])
    x = np.ldexp(x, -squarings)
    total = identity = np.eye(x.shape[-1])
    for k in range(11 if a.dtype == FLOAT32 else 19, 0, -1):
        total = identity + x @ total / k
    for i in range(squarings.max(initial=0)):
        total = np.where(i < squarings, total @ total, total)
    out[...] = total if direction is None else total[..., :n, n:]
    out[~np.isfinite(bound)] = math.nan


def _check_pivots(problem: str, a: NDArray) -> None:
    if (failed := (a.diagonal(0, -2, -1) == 0).any(-1)).any():
        place = f" at {np.argwhere(failed)[0].tolist()} in the batch" if failed.ndim else ""
        raise np.linalg.LinAlgError(f"the matrix{place} is {problem}")


#: Past about this side LAPACK's BLAS uses threads of its own, and ours would only compete.
MAX_SHARED_SIDE = 24
MIN_SHARED_SIZE = 8192  # elements, which take LAPACK longer than threads take to start


def _lapack(function: Callable[[NDArray, Any], Any], option: object, *arrays: NDArray) -> None:
    """Fill the results, which come before the input. Threads share a stack of small matrices."""

    def fill(*arrays: NDArray) -> None:
        *results, a = arrays
        failed = None
        if not np.isfinite(a).all():  # LAPACK may then never return, or fail the whole batch
            read = np.tril(a) if function is _eigh else a
            failed = np.asarray(~np.isfinite(read).all((-2, -1)))
            a = np.where(failed[..., None, None], 0, a)
        for out, values in zip(results, function(a, option)):
            out[...] = values
            if failed is not None:
                out[failed] = math.nan

    a = arrays[-1]
    is_worthwhile = a.size >= MIN_SHARED_SIZE and max(a.shape[-2:]) <= MAX_SHARED_SIDE
    if not (is_worthwhile and native.lib and (count := native.lib.pg_threads_for(a.size)) > 1):
        return fill(*arrays)
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(fill, *(np.array_split(x, count) for x in arrays)))


def _eigh(a: NDArray, option: str | None) -> Any:
    return np.linalg.eigh(a) if option else [np.linalg.eigvalsh(a)]


def _svd(a: NDArray, option: str | None) -> Any:
    return np.linalg.svd(a, option == "complete") if option else [np.linalg.svdvals(a)]


_KERNELS: dict[str, Callable[..., None]] = {
    "cholesky": _cholesky,
    "lu": _lu,
    "solve_triangular": _solve_triangular,
    "lu_solve": _lu_solve,
    "determinant": _determinant,
    "cofactors": _cofactors,
    "matrix_exp": _matrix_exp,
    "check_pivots": _check_pivots,
    "eigh": partial(_lapack, _eigh),
    "svd": partial(_lapack, _svd),
    "qr": partial(_lapack, np.linalg.qr),
}


@planner
def _result_layouts(name: str, option: object, a: Layout, b: Layout | None = None) -> list[Layout]:
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    left, right = (m, n) if option == "complete" else (k, k)
    shapes: dict[str, list[Shape]] = {
        "lu": [(n + 1, n)],
        "determinant": [()],
        "check_pivots": [],
        "eigh": [(n,), (n, n)] if option else [(n,)],
        "svd": [(m, left), (k,), (right, n)] if option else [(k,)],
        "qr": [(m, left), (left, n)],
    }
    return [dense(a.shape[:-2] + x, a.dtype) for x in shapes.get(name, [(n, (b or a).shape[-1])])]


@planner
def _plan(name: str, option: Any, a: Layout, b: Layout | None = None) -> Plan:
    results = _result_layouts(name, option, a, b)
    out, struct = results[0] if results else a, None
    if name not in ("eigh", "svd", "qr"):
        struct = _struct(name, option if results else 0, out, a, b)
    elif name == "qr" and native.lib and a.shape[-2] <= native.lib.PG_QR_ROWS:
        struct = _struct(name, 0, out, a, results[1])
    reference, op = partial(_KERNELS[name], option), MatrixOp(name, option)
    return Plan(name, out, reference, struct, op, writes=len(results), pure=bool(results))


def _struct(name: str, option: int, out: Layout, a: Layout, b: Layout | None) -> CData:
    batch, stacks = a.shape[:-2], (a, b or a)
    axes = merge_axes(batch, *(x.strides for x in stacks)) or [(1, 0, 0)]
    if not native.lib or len(axes) > native.lib.PG_MAX_DIMS:
        return None
    lengths, *steps = zip(*axes)
    return native.plan(
        "linalg", name, a.dtype, count=math.prod(batch), rows=a.shape[-2], n=a.shape[-1],
        cols=stacks[1].shape[-1], result_size=math.prod(out.shape[len(batch) :]), option=option,
        has_b=b is not None, batch_ndim=len(axes), batch_shape=lengths,
        **{key: (*x.strides[-2:], step) for key, x, step in zip("ab", stacks, steps)},
    )  # fmt: skip


def _run_batched(plan: Any, *arrays: Array) -> None:
    """Under `vmap`, the examples are one more axis of the batch."""
    run_into(_plan(*plan.attributes, *[x.layout for x in arrays[plan.writes :]]), *arrays)


batching._RULES[MatrixOp] = _run_batched
