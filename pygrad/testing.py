"""Tools for testing differentiable code, which pygrad's own suite uses.

The strategies need hypothesis, which the `testing` extra installs.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from .autograd import enable_grad, grad, gradcheck, gradgradcheck
from .config import use_backend
from .creation import from_numpy
from .jit import jit
from .jit.errors import JitError
from .kernels import native
from .kernels.dtypes import FLOAT32, FLOAT64, NDArray
from .tensor import Tensor

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

#: Default (rtol, atol), for the narrower of two dtypes.
TOLERANCES = {FLOAT32: (1e-4, 1e-5), FLOAT64: (1e-9, 1e-11)}


def tensors(
    shape: Sequence[int] | SearchStrategy[tuple[int, ...]] | None = None,
    low: float = -2.0,
    high: float = 2.0,
    dtype: DTypeLike = FLOAT64,
    requires_grad: bool = True,
) -> SearchStrategy[Tensor]:
    """Return a strategy for tensors, by default of up to 3 axes with lengths from 1 to 3.

    Values are uniform on [low, high) from a drawn seed. They avoid the ties and exact zeros that
    hypothesis favours, at which finite differences mean nothing.

    Args:
        shape: A shape, or a strategy for shapes. None draws small ones.
        low: The least value.
        high: The upper bound of the values.
        dtype: The dtype of the tensors.
        requires_grad: Whether the tensors need a gradient.

    Example:
        >>> from hypothesis import given, settings
        >>> from pygrad.testing import tensors
        >>> @settings(max_examples=3, deadline=None)
        ... @given(tensors(low=0.5))
        ... def test_log(x):
        ...     pg.autograd.gradcheck(pg.log, x)
        >>> test_log()
    """
    from hypothesis import strategies
    from hypothesis.extra.numpy import array_shapes

    def build(drawn: tuple[int, ...], seed: int, number: int) -> Tensor:
        values = np.random.default_rng([seed, number]).uniform(low, high, drawn)
        return Tensor(values, requires_grad, dtype)

    if shape is None:
        shape = array_shapes(min_dims=0, max_dims=3, max_side=3)
    shapes = strategies.just(tuple(shape)) if isinstance(shape, Sequence) else shape
    # Two tensors of one example often draw the same seed. Numbering them keeps their values apart.
    numbers = strategies.shared(strategies.builds(itertools.count), key="pygrad.testing").map(next)
    seeds = strategies.integers(0, 2**32 - 1)  # a longer seed could collide with (seed, number)
    return strategies.builds(build, shapes, seeds, numbers)


def broadcastable_tensors(count: int = 2, **options: Any) -> SearchStrategy[tuple[Tensor, ...]]:
    """Return a strategy for tuples of tensors whose shapes broadcast. Options go to `tensors`.

    Args:
        count: How many tensors each tuple has.
        **options: `low`, `high`, `dtype` or `requires_grad`, as in `tensors`.

    Example:
        >>> from hypothesis import given, settings
        >>> from pygrad.testing import broadcastable_tensors
        >>> @settings(max_examples=3, deadline=None)
        ... @given(broadcastable_tensors(2))
        ... def test_product(pair):
        ...     pg.autograd.gradcheck(lambda x, y: x * y, pair)
        >>> test_product()
    """
    from hypothesis import strategies
    from hypothesis.extra.numpy import mutually_broadcastable_shapes

    shapes = mutually_broadcastable_shapes(num_shapes=count, max_dims=3, max_side=3)
    return shapes.flatmap(
        lambda drawn: strategies.tuples(*(tensors(s, **options) for s in drawn.input_shapes))
    )


def assert_close(
    actual: object,
    expected: object,
    rtol: float | None = None,
    atol: float | None = None,
    message: str = "",
) -> None:
    """Raise unless shapes are equal and |actual - expected| <= atol + rtol |expected|.

    NaN matches NaN. The default tolerances follow the narrower dtype; integers must be equal.

    Args:
        actual: A tensor, an array, a list or a number.
        expected: What it should be, in any of those forms.
        rtol: The relative tolerance. None means 1e-4 for float32 and 1e-9 for float64.
        atol: The absolute tolerance. None means 1e-5 for float32 and 1e-11 for float64.
        message: Text to add to the AssertionError.

    Example:
        >>> from pygrad.testing import assert_close
        >>> assert_close(pg.sqrt([2.0]), [1.41421])
        >>> assert_close(pg.zeros(2), pg.zeros(3))
        Traceback (most recent call last):
        AssertionError: shape (2,) is not (3,)
    """
    actual_values, expected_values = _values(actual), _values(expected)
    if actual_values.shape != expected_values.shape:
        raise AssertionError(
            f"shape {actual_values.shape} is not {expected_values.shape} {message}".strip()
        )
    tolerances = [
        TOLERANCES[x.dtype] for x in (actual_values, expected_values) if x.dtype in TOLERANCES
    ]
    if not tolerances and rtol is None and atol is None:
        np.testing.assert_array_equal(actual_values, expected_values, message)
        return
    default = max(tolerances, default=(0, 0))
    rtol, atol = default[0] if rtol is None else rtol, default[1] if atol is None else atol
    np.testing.assert_allclose(actual_values, expected_values, rtol, atol, err_msg=message)


def check_op(
    fn: Callable[..., object], *inputs: object, reference: Callable[..., object] | None = None
) -> None:
    """Raise an AssertionError unless fn(*inputs) behaves as an op should.

    Its value must match reference(*NumPy inputs). Its first and second derivatives must match
    finite differences. It must leave its inputs alone, and give the same values and gradients on
    strided inputs, on both backends, and under `jit` unless that refuses it with a JitError.

    Args:
        fn: The op. It returns a tensor, or a tuple or list of them.
        *inputs: Its arguments. Derivatives are checked for the tensors that require a gradient.
        reference: The same function on NumPy arrays. None skips that comparison.

    Example:
        >>> from pygrad.testing import check_op
        >>> x = Tensor([0.5, 2.0], requires_grad=True)
        >>> check_op(lambda x: x * x.sin(), x, reference=lambda a: a * np.sin(a))
    """
    before = [_values(x) if isinstance(x, Tensor) else x for x in inputs]
    outputs, gradients = _outputs_and_gradients(fn, inputs)
    for index, (x, values) in enumerate(zip(inputs, before)):
        if isinstance(x, Tensor):
            assert_close(x, values, 0, 0, f"because input {index} was changed")
    if reference is not None:
        _compare(outputs, _listed(reference(*before)), "against the reference")

    for step in (2, -1):
        strided = [_strided(x, step) if isinstance(x, Tensor) else x for x in inputs]
        _compare(_evaluate(fn, strided), outputs + gradients, "on strided inputs")
    for name in ["numpy"] if native.failure else ["numpy", "native"]:
        with use_backend(name):
            _compare(_evaluate(fn, inputs), outputs + gradients, f"on the {name} backend")

    def on_tensors(*given: Tensor) -> list[Tensor]:
        remaining = iter(given)
        arguments = [next(remaining) if isinstance(x, Tensor) else x for x in inputs]
        return [y.detach() for y in _evaluate(fn, arguments)]

    replayed = jit(on_tensors)
    with contextlib.suppress(JitError):
        for _ in range(4):  # the last is replayed, on memory that no recording has seen
            fresh = [Tensor(x.numpy(), x.requires_grad) for x in inputs if isinstance(x, Tensor)]
            _compare(replayed(*fresh), outputs + gradients, "under jit")

    needs_gradients = any(isinstance(x, Tensor) and x.requires_grad and x.size > 0 for x in inputs)
    if needs_gradients and any(y.size and y.dtype.kind == "f" for y in outputs):
        gradcheck(fn, inputs)
        gradgradcheck(fn, inputs)


def _values(x: object) -> NDArray:
    return x.numpy() if isinstance(x, Tensor) else np.asarray(x)


def _listed(result: object) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [result]


def _compare(actual: list[Tensor], expected: Sequence[object], when: str) -> None:
    if len(actual) != len(expected):
        raise AssertionError(f"there are {len(actual)} results, not {len(expected)}, {when}")
    for index, (ours, theirs) in enumerate(zip(actual, expected)):
        assert_close(ours, theirs, message=f"in result {index} (outputs, then gradients) {when}")


def _outputs_and_gradients(
    fn: Callable[..., object], inputs: Sequence[object]
) -> tuple[list[Tensor], list[Tensor]]:
    """Return the outputs, and the gradients under a random upstream gradient."""
    with enable_grad():
        outputs = _listed(fn(*inputs))
    differentiable = [y for y in outputs if y.requires_grad]
    random = np.random.default_rng(0)
    upstream = [random.standard_normal(y.shape) for y in differentiable]
    sources = [x for x in inputs if isinstance(x, Tensor) and x.requires_grad]
    return outputs, [
        g for g in grad(differentiable, sources, upstream, allow_unused=True) if g is not None
    ]


def _evaluate(fn: Callable[..., object], inputs: Sequence[object]) -> list[Tensor]:
    outputs, gradients = _outputs_and_gradients(fn, inputs)
    return outputs + gradients


def _strided(x: Tensor, step: int) -> Tensor:
    """Return the same values in Fortran order, with gaps or backwards."""
    memory = np.zeros([n * abs(step) for n in x.shape], x.dtype, order="F")
    key: Any = (*[slice(None, None, step)] * x.ndim, ...)
    view = memory[key]
    view[...] = x.numpy()
    return from_numpy(view).requires_grad_(x.requires_grad)
