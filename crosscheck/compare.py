"""What the tables share: describing a call, drawing its inputs, and comparing the two results."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch

import pygrad as pg

#: Errors are measured in units of the dtype's precision, at the scale of the whole array.
ULPS = 32


class Floats:
    """An input to draw from U(low, high). It is differentiated unless `fixed`."""

    def __init__(self, *shape, low=-2.0, high=2.0, fixed=False, then=np.asarray, dtype=None):
        self.shape, self.low, self.high = shape, low, high
        self.fixed, self.then, self.dtype = fixed, then, dtype

    def draw(self, random, dtype):
        """Return the values."""
        values = self.then(random.uniform(self.low, self.high, self.shape))
        return np.array(values, self.dtype or dtype)

    def __repr__(self):
        return "x".join(map(str, self.shape)) or "scalar"


class Ints(Floats):
    """An input of integers from `low` to `below` - 1."""

    def __init__(self, *shape, below, low=0, dtype="int64"):
        super().__init__(*shape, low=low, high=below, fixed=True, then=np.floor, dtype=dtype)


class Named(str):
    """An input that each library has under this name: a dtype, say, or a new Generator."""


class Row(NamedTuple):
    """One call. PyTorch's counterpart gets the same arguments. A module then gets `inputs`."""

    ours: Callable
    theirs: Callable
    args: tuple
    options: dict
    inputs: Any = None
    slack: float = 0  # a further relative error that PyTorch has in its second derivative
    slack_ulps: float = 0  # the same, where that is its rounding

    def on(self, *args, **options):
        """Return the row with the arguments of the module's `forward`."""
        return self._replace(inputs=(args, options))

    def __str__(self):
        options = (f"{name}={value}" for name, value in self.options.items())
        return f"{self.ours.__name__}({','.join([*map(str, self.args), *options])})"


def row(ours, *args, theirs=None, slack=0, slack_ulps=0, **options):
    """Describe a call. `theirs` is by default PyTorch's thing of the same name."""
    if theirs is None:
        homes = (torch.optim, torch.nn, torch.nn.functional, torch, torch.nn.init, torch.nn.utils)
        theirs = next(vars(home)[ours.__name__] for home in homes if ours.__name__ in vars(home))
    return Row(ours, theirs, args, options, slack=slack, slack_ulps=slack_ulps)


def each(rows):
    """Run a test on every row, on both backends."""
    marks = pytest.mark.usefixtures("backend"), pytest.mark.parametrize("row", rows, ids=str)
    return lambda test: marks[0](marks[1](test))


def takes(function, name):
    """Tell whether a function has a parameter of this name."""
    return name in inspect.signature(function).parameters


class Side:
    """One library's half of a comparison. Both halves draw the same numbers."""

    def __init__(self, library, dtype):
        self.library, self.dtype = library, dtype
        self.random, self.leaves = np.random.default_rng(0), []

    def tensor(self, values, tracked=False):
        """Return a copy of an array as this library's tensor."""
        make = pg.Tensor if self.library is pg else torch.tensor
        return make(values, requires_grad=tracked)

    def fill(self, value):
        """Replace each description of an input by a tensor."""
        if isinstance(value, Floats):
            tensor = self.tensor(value.draw(self.random, self.dtype), not value.fixed)
            self.leaves += [tensor] * (not value.fixed)
            return tensor
        if isinstance(value, list | tuple):
            return type(value)(map(self.fill, value))
        if isinstance(value, Named):
            found = getattr(self.library, value)
            return found() if value == "Generator" else found
        return value

    def call(self, function, args, options):
        """Call a function on drawn inputs."""
        return function(*self.fill(args), **{k: self.fill(v) for k, v in options.items()})

    def weighted(self, outputs):
        """Return a random weighted sum of each output that has a gradient."""
        weights = [self.fill(Floats(*y.shape, fixed=True)) for y in outputs]
        return [(y * w).sum() for y, w in zip(outputs, weights) if y.requires_grad]

    def gradients(self, outputs):
        """Return each leaf's gradient of a random weighting of the outputs, still in the graph."""
        found = [None] * len(self.leaves)
        if terms := self.weighted(outputs):
            found = self.library.autograd.grad(
                sum(terms), self.leaves, create_graph=True, allow_unused=True
            )
        return [self.library.zeros_like(x) if g is None else g for x, g in zip(self.leaves, found)]

    def results(self, output):
        """Return the values and both orders of derivative, by name."""
        values = flattened(output)
        found = {"value": values, "gradient": self.gradients(values)}
        found["second derivative"] = self.gradients(found["gradient"])
        # `backward` takes faster paths, as it need not record.
        if terms := self.weighted(values):
            sum(terms).backward()
        found[".grad"] = [x.detach() * 0 if x.grad is None else x.grad for x in self.leaves]
        return found


def flattened(output):
    """Return the tensors in nested tuples and lists."""
    if isinstance(output, list | tuple):
        return [tensor for part in output for tensor in flattened(part)]
    return [output]


def assert_same(ours, theirs, what="value", ulps=ULPS, slack=0):
    """Check that two tensors have one shape, one dtype, and finite values equal to rounding."""
    a, b = ours.numpy(), theirs.to_dense().numpy(force=True)
    assert (a.shape, a.dtype) == (b.shape, b.dtype), what
    assert np.isfinite(b).all(), what
    if b.dtype.kind == "f":
        limit = (ulps * np.finfo(b.dtype).eps + slack) * np.abs(b).max(initial=0)
        assert np.abs(a - b).max(initial=0) <= limit, what
    else:
        assert np.array_equal(a, b), what


def assert_same_results(row, ours, theirs):
    """Check what `Side.results` returned for each library."""
    assert ours["value"]
    for what in ours:
        for index, (a, b) in enumerate(zip(ours[what], theirs[what], strict=True)):
            is_second = what == "second derivative"
            ulps = ULPS + row.slack_ulps * is_second
            assert_same(a, b, f"{what} {index}", ulps, row.slack * is_second)


def compare_functions(row, dtype):
    """Compare a function's value and derivatives."""
    sides = (Side(pg, dtype), row.ours), (Side(torch, dtype), row.theirs)
    assert_same_results(
        row, *(side.results(side.call(f, row.args, row.options)) for side, f in sides)
    )


def compare_modules(row, dtype):
    """Compare a module's state, value and derivatives, in training and then in evaluation."""
    us, them = Side(pg, dtype), Side(torch, dtype)
    if takes(row.ours, "device"):
        row = row._replace(options=row.options | {"device": "cpu"})
    if takes(row.ours, "dtype"):
        ours = us.call(row.ours, row.args, row.options | {"dtype": dtype})
    else:
        ours = us.call(row.ours, row.args, row.options).astype(dtype)
    torch.manual_seed(0)
    theirs = them.call(row.theirs, row.args, row.options).to(getattr(torch, dtype))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({name: value.numpy() for name, value in theirs.state_dict().items()})

    for training in (True, False):
        results = []
        for side, module in ((us, ours), (them, theirs)):
            module.train(training)
            module.zero_grad()
            side.leaves = list(module.parameters())
            results.append(side.results(side.call(module, *row.inputs)))
        assert_same_results(row, *results)
        for name, value in ours.state_dict().items():
            assert_same(pg.Tensor(value), theirs.state_dict()[name], name)
