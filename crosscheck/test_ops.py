"""The array operations, the operators and the constructors."""

import functools
import operator

import numpy as np
import torch

import pygrad as pg

from .compare import Floats, Ints, Named, Side, assert_same, compare_functions, each, row, takes

# No length is a multiple of a vector's, so each kernel runs its body and its tail.
X, COLUMN, MATRIX, VECTOR = Floats(3, 5, 37), Floats(5, 1), Floats(7, 19), Floats(37)
POSITIVE, MASK = Floats(3, 5, 37, low=0.2), Ints(5, 37, below=2, dtype=bool)
TIED = Floats(3, 5, 37, then=np.round)  # ties, zeros, and values at a bound
ODD = Floats(37, fixed=True, then=lambda x: np.select([x > 1, x < -1], [np.nan, np.inf], x))
COUNTS = Ints(37, low=1, below=8)
NAMES = {"axis": "dim", "keepdims": "keepdim", "ddof": "correction", "k": "diagonal"}
NAMES |= {"axis1": "dim1", "axis2": "dim2", "method": "interpolation"}


def renamed(function, **defaults):
    """Return a PyTorch function that takes NumPy's keywords."""
    return lambda *args, **options: function(
        *args, **defaults | {NAMES.get(name, name): value for name, value in options.items()}
    )


def both(function, *args):
    """Return a row for code that is spelled alike in both libraries."""
    return row(function, *args, theirs=function)


def on_a_copy(function):
    def write(x, *args):
        y = x * 1
        function(y, *args)
        return y

    write.__name__ = function.__name__
    return write


def padded(x, widths, mode="constant", constant_values=None):
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    flat = [n for pair in widths[:0:-1] for n in pair]
    return torch.nn.functional.pad(x, flat, mode, constant_values)


def mirrored(x, widths, mode):
    return torch.cat([x[: widths[0]].flip(0), x, x[-widths[1] :].flip(0)])


ELEMENTWISE = [
    *(
        row(getattr(pg, name), X)
        for name in ["exp", "expm1", "square", "abs", "sign", "floor", "sin", "cos", "sinh",
                     "cosh", "arctan", "erf", "tanh", "sigmoid", "relu"]
    ),
    *(row(f, POSITIVE) for f in (pg.log, pg.log1p, pg.sqrt)),
    *(row(f, TIED) for f in (pg.abs, pg.sign, pg.relu)),
    *(row(f, ODD) for f in (pg.isnan, pg.isfinite)),
    row(pg.tan, Floats(5, 37, low=-1.3, high=1.3)),
    *(row(f, *xs) for f in (pg.maximum, pg.minimum) for xs in [(X, COLUMN), (TIED, TIED)]),
    row(pg.where, MASK, X, COLUMN),
    row(pg.where, MASK, X, 0.5),
    row(pg.clip, X, min=-0.5),
    row(pg.clip, X, max=0.5),
    row(pg.clip, TIED, -1, 1),
    row(pg.clip, X, COLUMN, VECTOR),
]  # fmt: skip

ARITHMETIC = ["add", "sub", "mul", "truediv", "pow", "mod"]
KEYS = [1, np.s_[:, 1:4, ::3], np.s_[..., None, -1], ([2, 0],), np.s_[[0, 2], :, [5, -1]]]
OPERATORS = [
    *(
        both(getattr(operator, name), *operands)
        for name in ARITHMETIC
        for operands in [(POSITIVE, Floats(5, 1, low=0.5)), (POSITIVE, 1.5), (Floats(), 3)]
    ),
    *(both(getattr(operator, name), 1.5, POSITIVE) for name in ARITHMETIC[:-1]),
    *(both(operator.pow, POSITIVE, power) for power in (-2, -1, 0, 0.5, 1, 2, 3, 4, 5)),
    *(both(on_a_copy(getattr(operator, f"i{name}")), POSITIVE, 1.5) for name in ARITHMETIC),
    *(both(on_a_copy(f), X, COLUMN) for f in (operator.iadd, operator.isub, operator.imul)),
    both(operator.floordiv, Floats(5, 37, fixed=True), Floats(37, low=0.5, fixed=True)),
    *(both(getattr(operator, name), TIED, TIED) for name in ["eq", "ne", "lt", "le", "gt", "ge"]),
    *(both(f, MASK, MASK) for f in (operator.and_, operator.or_, operator.xor)),
    both(operator.invert, MASK),
    both(operator.neg, X),
    *(both(f, POSITIVE, COUNTS) for f in (operator.mul, operator.truediv, operator.pow)),
    both(operator.truediv, COUNTS, POSITIVE),
    both(operator.matmul, X, VECTOR),
    *(both(operator.getitem, X, key) for key in [*KEYS, Ints(7, 3, below=3), (..., MASK)]),
    *(both(on_a_copy(operator.setitem), X, key, Floats()) for key in [*KEYS, (..., MASK)]),
    both(on_a_copy(operator.setitem), X, 1, VECTOR),
]

AXES = [{}, {"axis": 1}, {"axis": -1, "keepdims": True}, {"axis": (0, 2)}]
REDUCTIONS = [
    *(
        row(ours, x, theirs=theirs, **axes)
        for axes in AXES
        for ours, theirs, x in [
            (pg.sum, renamed(torch.sum), POSITIVE),
            (pg.mean, renamed(torch.mean), POSITIVE),
            (pg.max, renamed(torch.amax), TIED),
            (pg.min, renamed(torch.amin), TIED),
            (pg.var, renamed(torch.var, correction=0), X),
            (pg.std, renamed(torch.std, correction=0), X),
            (pg.norm, renamed(torch.linalg.vector_norm), X),
            (pg.logsumexp, renamed(torch.logsumexp, dim=(0, 1, 2)), X),
            (pg.any, renamed(torch.any), Ints(3, 5, 3, below=1.2, dtype=bool)),
            (pg.all, renamed(torch.all), Ints(3, 5, 3, below=6, dtype=bool)),
        ]
    ),
    *(
        row(ours, x, theirs=renamed(getattr(torch, ours.__name__)), **axes)
        for axes in AXES[:3]
        for ours, x in [
            (pg.prod, Floats(3, 5, 3, low=0.5)),
            (pg.argmax, TIED),
            (pg.argmin, TIED),
        ]
    ),
    row(pg.prod, Floats(19, 5, then=np.round), axis=1, theirs=renamed(torch.prod)),
    row(pg.var, X, axis=1, ddof=1, theirs=renamed(torch.var)),
    row(pg.std, X, axis=1, ddof=1, theirs=renamed(torch.std)),
    *(
        row(pg.norm, X, ord=order, axis=1, theirs=renamed(torch.linalg.norm))
        for order in (0, 1, 2, 3, 1.5, np.inf, -np.inf)
    ),
    row(pg.norm, MATRIX, "fro", theirs=torch.linalg.norm),
    row(pg.cumsum, X, axis=1, theirs=renamed(torch.cumsum)),
    row(pg.cumsum, X, theirs=lambda x: x.flatten().cumsum(0)),
    *(row(f, X, axis) for f in (pg.softmax, pg.log_softmax) for axis in (0, 1, -1)),
]

PRODUCTS = [
    ((37,), (37,)), ((37,), (37, 5)), ((5, 37), (37,)), ((1, 131), (131, 67)),
    ((67, 131), (131, 35)), ((3, 5, 7), (7, 9)), ((5, 7), (3, 7, 9)), ((3, 1, 5, 7), (5, 7, 3)),
    ((7,), (3, 7, 5)), ((3, 0), (0, 5)),
]  # fmt: skip
MATRICES = [
    *(row(pg.matmul, Floats(*a), Floats(*b)) for a, b in PRODUCTS),
    row(pg.outer, VECTOR, Floats(5)),
    *(row(pg.diag, x, k) for x in (MATRIX, VECTOR) for k in (0, 2, -3)),
    *(row(f, X, k) for f in (pg.tril, pg.triu) for k in (0, 2, -3)),
    row(pg.trace, MATRIX),
    row(pg.trace, MATRIX, 2, theirs=lambda x, k: x.diagonal(k).sum()),
]

WIDTHS = ((0, 0), (1, 2), (3, 0))
SHAPES = [
    row(pg.reshape, X, (37, -1)),
    row(pg.flatten, X),
    row(pg.transpose, X, (2, 0, 1), theirs=torch.permute),
    row(pg.transpose, MATRIX, theirs=torch.t),
    row(pg.swapaxes, X, 0, -1),
    row(pg.squeeze, Floats(1, 5, 1)),
    row(pg.squeeze, Floats(1, 5, 1), -1),
    row(pg.expand_dims, X, -2, theirs=torch.unsqueeze),
    row(pg.broadcast_to, COLUMN, (3, 5, 7)),
    row(pg.concatenate, [X, Floats(1, 5, 37)]),
    row(pg.concatenate, [X, Floats(3, 5, 1), X], -1),
    row(pg.stack, [X, X]),
    row(pg.stack, [X, X, X], 2),
    row(pg.split, X, 3, axis=0, theirs=renamed(torch.tensor_split)),
    row(pg.split, X, [2, 19], axis=-1, theirs=renamed(torch.tensor_split)),
    row(pg.pad, X, WIDTHS, theirs=padded),
    row(pg.pad, X, WIDTHS, constant_values=1.5, theirs=padded),
    *(row(pg.pad, X, WIDTHS, mode, theirs=padded) for mode in ("edge", "reflect", "wrap")),
    row(pg.pad, VECTOR, (2, 3), "symmetric", theirs=mirrored),
    row(pg.flip, X, (0, 2)),
    row(pg.flip, X, theirs=lambda x: x.flip(0, 1, 2)),
    row(pg.roll, X, 7),
    row(pg.roll, X, (1, -40), (0, 2)),
    row(pg.take_along_axis, X, Ints(3, 9, 37, below=5), 1, theirs=torch.take_along_dim),
    row(pg.sort, TIED, axis=-1, theirs=lambda x, axis: x.sort(stable=True).values),
    row(pg.sort, X, axis=1, theirs=lambda x, axis: x.sort(axis).values),
    row(pg.argsort, TIED, axis=1, theirs=renamed(torch.argsort, stable=True)),
]

CONSTRUCTORS = [
    *(
        row(f, *args, **options)
        for f, *args in [
            (pg.zeros, 3, 5), (pg.ones, (3, 5)), (pg.full, (3, 5), 1.5), (pg.eye, 3),
            (pg.zeros_like, X), (pg.ones_like, X), (pg.full_like, X, 1.5), (pg.arange, 7.0),
            (pg.arange, 1, 4, 0.25), (pg.linspace, -1, 2, 13), (pg.eye, 3, 5),
        ]
        for options in ({}, {"requires_grad": True, "device": "cpu"})
    ),
    row(pg.arange, 7),
    row(pg.arange, start=2, end=7),
    row(pg.linspace, 0, end=1, steps=5),
    *(row(f, size=(3, 5)) for f in (pg.zeros, pg.ones)),
    row(pg.full, size=(3, 5), fill_value=1.5),
    *(row(f, X, memory_format=Named("preserve_format")) for f in (pg.zeros_like, pg.ones_like)),
    row(pg.tensor, [1.5, 2], device="cpu", requires_grad=True),
    row(pg.as_tensor, [1.5, 2], device="cpu"),
    row(pg.from_dlpack, torch.arange(3.0)),
    row(pg.eye, 3, k=1, theirs=lambda n, k: torch.ones(n - k).diag(k)),
    row(pg.linspace, 0, 5, 5, False, theirs=lambda *_: torch.linspace(0, 5, 6)[:-1]),
    row(pg.as_tensor, [1.5, 2]),
    row(pg.as_tensor, [1, 2]),
    row(pg.from_numpy, np.arange(3.0)),
]  # fmt: skip

SUMMATIONS = [
    row(pg.einsum, subscripts, *(Floats(*shape) for shape in shapes))
    for subscripts, *shapes in [
        ("ij,jk", (5, 19), (19, 7)),
        ("bhqd,bhkd->bhqk", (2, 3, 5, 9), (2, 3, 7, 9)),
        ("...ij,...jK->...Ki", (2, 1, 5, 3), (4, 3, 7)),
        ("iji->ji", (5, 3, 5)),
        ("ii", (5, 5)),
        ("ij,ij->j", (5, 1), (5, 7)),
        ("i, j, -> j i", (5,), (7,), ()),
        ("ab,cd,bc,de->ae", (3, 5), (7, 2), (5, 7), (2, 9)),
    ]
]


def in_numpys_words(ours, *args, **options):
    return row(ours, *args, theirs=renamed(getattr(torch, ours.__name__)), **options)


def cast_first(name):
    return lambda x, dtype, **options: getattr(torch, name)(x.to(dtype), **options)


def are_close(library):
    @functools.wraps(library.allclose)
    def function(x, y, **options):
        return library.tensor(library.allclose(x, x.clone(), **options))

    return function


def polynomial(p, x):
    return (p * x[..., None] ** torch.arange(len(p) - 1, -1, -1)).sum(-1)


def interpolated(x, xp, fp, left=None, right=None):
    """Return the sum of a hat function for each of the points 0, 1, 2, ..."""
    inside = (fp * (1 - (x.clamp(0, xp[-1])[..., None] - xp).abs()).relu()).sum(-1)
    return inside if left is None else inside.where(x >= 0, left).where(x <= xp[-1], right)


def convolved(a, v, mode="full"):
    padding = len(v) - 1 if mode == "full" else mode
    return torch.nn.functional.conv1d(a[None], v.flip(0)[None, None], padding=padding)[0]


def averaged(x, axis, weights, keepdims):
    return (x * weights).sum(axis, keepdims) / weights.sum(axis, keepdims)


def covariance(x, y, rowvar, bias, ddof):
    return torch.cov(torch.cat([x.T, y.T]), correction=ddof)


DOUBLE, STEPS = Named("float64"), Floats(6, fixed=True, then=lambda x: np.arange(6))
WEIGHTS = Floats(3, 5, 37, low=0.5)
# What PyTorch's own samples, in `test_op_db`, leave out.
KEYWORDS = [
    *(
        row(f, POSITIVE, dim=1, keepdim=True, dtype=DOUBLE)
        for f in (pg.sum, pg.mean, pg.prod, pg.norm)
    ),
    *(
        row(f, X, dim=1, keepdim=True, dtype=DOUBLE, theirs=cast_first(f.__name__))
        for f in (pg.amax, pg.amin, pg.logsumexp, pg.argmax, pg.argmin)
    ),
    *(
        row(f, X, dim=1, keepdim=True, dtype=Named("bool"), theirs=cast_first(f.__name__))
        for f in (pg.any, pg.all)
    ),
    *(in_numpys_words(f, X, axis=1, keepdims=True) for f in (pg.amax, pg.amin)),
    *(row(f, X, dim=1, keepdim=True) for f in (pg.max, pg.min)),
    *(row(f, X, dim=1) for f in (pg.softmax, pg.log_softmax, pg.cumsum, pg.diff)),
    row(pg.cumprod, Floats(3, 5, 37, low=0.5), dim=1),  # PyTorch divides by each factor
    in_numpys_words(pg.unique, Ints(19, 2, below=3), axis=0),
    row(are_close(pg), ODD, None, equal_nan=True, theirs=are_close(torch)),
    *(row(f, MATRIX, diagonal=2) for f in (pg.tril, pg.triu, pg.diag)),
    row(pg.median, X, axis=1, keepdims=True, theirs=lambda x, **_: x.quantile(0.5, 1, True)),
    in_numpys_words(pg.quantile, X, 0.3, axis=1, keepdims=True, method="lower"),
    row(pg.flatten, X, end_dim=1),
    row(pg.transpose, X, dim0=0, dim1=2),
    row(pg.permute, X, dims=(2, 0, 1), theirs=torch.permute),
    in_numpys_words(pg.squeeze, COLUMN, axis=1),
    row(pg.unsqueeze, X, dim=1, theirs=torch.unsqueeze),
    row(pg.roll, X, shifts=2, dims=1),
    row(pg.stack, [X, X], dim=1),
    row(pg.split, X, 2, dim=1),
    row(pg.repeat, COLUMN, 2, axis=1, theirs=renamed(torch.repeat_interleave)),
    in_numpys_words(pg.diagonal, X, axis1=2, axis2=0),
    row(pg.argsort, TIED, dim=1, descending=True, stable=True),
    row(pg.argsort, X, stable=False),
    row(pg.topk, X, 1, largest=False, sorted=False),
    row(pg.take_along_axis, X, Ints(3, 9, 37, below=5), dim=1, theirs=torch.take_along_dim),
    row(pg.take, X, Ints(9, below=5), axis=1, theirs=lambda x, i, axis: x[:, i]),
    row(pg.scatter, MATRIX, 1, Ints(7, 2, below=19), value=1.5, theirs=torch.scatter),
    row(pg.invert, MASK, theirs=torch.bitwise_not),
    row(pg.detach, X),
    row(pg.rint, X, theirs=torch.round),
    row(pg.nan_to_num, ODD, 1.0, 2.0, 3.0),
    row(pg.append, X, X, 1, theirs=lambda x, y, axis: torch.cat([x, y], axis)),
    row(pg.average, X, 1, WEIGHTS, keepdims=True, theirs=averaged),
    row(pg.cov, MATRIX, MATRIX, False, True, 2, theirs=covariance),
    in_numpys_words(pg.cross, X, X, axis=0),
    row(pg.tensordot, MATRIX, Floats(19, 3), axes=1, theirs=lambda a, b, axes: a @ b),
    in_numpys_words(pg.trapezoid, X, axis=1),
    row(pg.polyval, Floats(4), X, theirs=polynomial),
    row(pg.interp, Floats(37, high=7), STEPS, Floats(6), theirs=interpolated),
    row(pg.interp, Floats(37, high=7), STEPS, Floats(6), 3.0, 4.0, theirs=interpolated),
    *(row(pg.convolve, VECTOR, Floats(5), m, theirs=convolved) for m in ("full", "same", "valid")),
]

ROWS = KEYWORDS + ELEMENTWISE + OPERATORS + REDUCTIONS + MATRICES + SHAPES + SUMMATIONS


@each(ROWS)
def test_op(row, dtype):
    compare_functions(row, dtype)


def test_pytorch_shares_a_tensors_memory():
    x = pg.zeros(2, 3).T
    torch.from_dlpack(x)[0, 1] = 5
    assert torch.from_dlpack(x[::-1]).tolist() == x.tolist()[::-1] == [[0, 0], [0, 0], [0, 5]]


@each(CONSTRUCTORS)
def test_constructor(row, dtype):
    us, them = Side(pg, dtype), Side(torch, dtype)
    for chosen in [None, dtype] if takes(row.ours, "dtype") else [None]:
        ours = us.call(row.ours, row.args, row.options | ({"dtype": chosen} if chosen else {}))
        theirs = them.call(row.theirs, row.args, row.options)
        assert_same(ours, theirs.to(getattr(torch, chosen)) if chosen else theirs, ulps=1)
        assert ours.requires_grad == theirs.requires_grad
