"""Turns an entry of an elementwise table into an op.

An entry gives a name, a formula, the NumPy function, and a derivative for each input. One with no
derivatives is not differentiable. A public entry also has an `example` for its docstring.

A derivative's parameter names say what it reads, and only that is saved for backward: the inputs
`x`, `y`, `z` and the result `out`. It returns the local derivative, which is then multiplied by the
incoming gradient. If it names that gradient, `g`, it returns the finished product instead.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from itertools import product
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeAlias

from ..graph import Gradients, Needs, Op, gradient_of, mode, watching
from ..kernels import dtypes, special
from ..kernels.dispatch import PlanTable, run
from ..kernels.elementwise import Function, Result, zeros
from ..kernels.layout import dense

if TYPE_CHECKING:
    from ..tensor import Tensor

Unary: TypeAlias = Callable[["Tensor"], "Tensor"]
Binary: TypeAlias = Callable[["Tensor", object], "Tensor"]
Ternary: TypeAlias = Callable[["Tensor", "Tensor", "Tensor"], "Tensor"]
Derivative: TypeAlias = Callable[..., "Tensor"]
#: Each input, and then the result: an exact list, or one number rounded to 4 places.
Example: TypeAlias = tuple[object, ...]
#: Given (*inputs, out, None), returns what to save for backward, with None for the others.
_Saver: TypeAlias = Callable[[tuple[object, ...]], tuple["Tensor | None", ...]]

#: The kernel of each row, by name.
KERNELS: dict[str, Function] = {}
#: The ops whose derivatives are all `zero_gradient`.
PIECEWISE_CONSTANT: set[Op] = set()


def _declare(
    name: str,
    numpy: Callable[..., object],
    derivatives: tuple[Derivative, ...],
    result: Result,
    inputs: str,
) -> tuple[PlanTable, Op | None, dict[tuple[bool, ...], _Saver]]:
    """Return a row's plans, its op, and a saver for each choice of inputs that need a gradient."""
    KERNELS[name] = Function(name, numpy, result)
    plans = PlanTable(KERNELS[name].plan, len(inputs))
    if not derivatives:
        return plans, None, {}
    names = (*inputs, "out")
    reads = [d.__code__.co_varnames[: d.__code__.co_argcount] for d in derivatives]
    gradients = [_gradient(d, read, ("g", *names)) for d, read in zip(derivatives, reads)]

    @gradient_of(name)
    def op(g: Tensor, needs: Needs, *saved: Tensor) -> Gradients:
        values = (g, *saved)
        if len(needs) == 1:
            return [gradients[0](values)]
        if len(needs) == 2:  # written out, as a comprehension would cost a call
            d_x = gradients[0](values) if needs[0] else None
            return [d_x, gradients[1](values) if needs[1] else None]
        return [gradient(values) if need else None for need, gradient in zip(needs, gradients)]

    if set(derivatives) == {zero_gradient}:
        PIECEWISE_CONSTANT.add(op)
    savers: dict[tuple[bool, ...], _Saver] = {}
    for needs in product((False, True), repeat=len(inputs)):
        wanted = {name for need, read in zip(needs, reads) if need for name in read} - {"g"}
        places = [i if name in wanted else -1 for i, name in enumerate(names)]  # -1 picks the None
        savers[needs] = itemgetter(*places) if wanted else itemgetter(slice(0))
    return plans, op, savers


def _gradient(d: Derivative, read: tuple[str, ...], names: tuple[str, ...]) -> Derivative:
    """Return a function from a tuple of all the `names` to the gradient of one input."""
    places = [names.index(name) for name in read]
    if len(places) == 1:  # the usual case, which needs no tuple
        (at,) = places
        if "g" in read:
            return lambda values: d(values[0])
        return lambda values: masked_product(values[0], d(values[at]))
    pick = itemgetter(*places)
    if "g" in read:
        return lambda values: d(*pick(values))
    return lambda values: masked_product(values[0], d(*pick(values)))


def as_floats_in_transform(x: Tensor) -> Tensor:
    """Cast integers to float64 inside a transform, where a kernel would take the default float."""
    return x._cast(dtypes.floating(x.dtype)) if dtypes.transforms.depth else x


def zero_gradient(g: Tensor) -> Tensor:
    """Return the gradient of a function that is constant between its jumps."""
    return g._wrap(zeros(dense(g.shape, g.dtype)))


_ARGS = {
    "x": "The input, of any shape.",
    "y": "A tensor or a number that broadcasts with x.",
    "z": "A tensor that broadcasts with x and y.",
}


def _document(
    function: Callable[..., Tensor], name: str, formula: str, inputs: str, example: Example = ()
) -> None:
    """Give a row's function its name and its docstring."""
    lines = [f"Return {formula}, elementwise.", "", "Args:"]
    lines += [f"    {letter}: {_ARGS[letter]}" for letter in inputs]
    if example:
        *given, result = example
        arguments = ", ".join(map(repr, given)).replace("nan", "np.nan").replace("inf", "np.inf")
        call = f"pg.{name}({arguments})"
        shown = f"{call}.tolist()" if isinstance(result, list) else f"round({call}.item(), 4)"
        lines += ["", "Example:", f"    >>> {shown}", f"    {result}"]
    function.__name__ = function.__qualname__ = name
    function.__doc__ = "\n".join(lines)


def unary(
    name: str,
    formula: str,
    numpy: Callable[..., object],
    *derivative: Derivative,
    result: Result = "float",
    example: Example = (),
) -> Unary:
    """Declare a function of x."""
    plans, op, savers = _declare(name, numpy, derivative, result, "x")

    def function(x: Tensor) -> Tensor:
        if watching and result == "float":
            x = as_floats_in_transform(x)
        a = x._array
        out = run(plans[a.layout], a)
        if op is None or x._node is None or not (mode.grad_enabled or watching):
            return x._wrap(out)
        return x._apply(op, out, (x,), savers[(True,)]((x, out, None)))

    _document(function, name, formula, "x", example)
    return function


def binary(
    name: str,
    formula: str,
    numpy: Callable[..., object],
    *derivatives: Derivative,
    result: Result = "same",
    example: Example = (),
) -> Binary:
    """Declare a function of x and y, which broadcast."""
    plans, op, savers = _declare(name, numpy, derivatives, result, "xy")

    def function(x: Tensor, y: Any) -> Tensor:
        if y.__class__ is not x.__class__:
            y = x._comparison_operand(y) if result == "bool" else x._operand(y)
        if watching and result == "float" and y.dtype.kind != "f":
            x = as_floats_in_transform(x)
        a, b = x._array, y._array
        out = run(plans[a.layout][b.layout], a, b)
        if op is None or (x._node is None and y._node is None):
            return x._wrap(out)
        if not (mode.grad_enabled or watching):  # as in a backward pass
            return x._wrap(out)
        save = savers[x._node is not None, y._node is not None]
        return x._apply(op, out, (x, y), save((x, y, out, None)))

    _document(function, name, formula, "xy", example)
    return function


def ternary(
    name: str, formula: str, numpy: Callable[..., object], *derivatives: Derivative
) -> Ternary:
    """Declare a function of three tensors x, y and z, which broadcast."""
    plans, op, savers = _declare(name, numpy, derivatives, "same", "xyz")
    assert op is not None

    def function(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        a, b, c = x._array, y._array, z._array
        out = run(plans[a.layout][b.layout][c.layout], a, b, c)
        if not (mode.grad_enabled or watching):
            return x._wrap(out)
        save = savers[x._node is not None, y._node is not None, z._node is not None]
        return x._apply(op, out, (x, y, z), save((x, y, z, out, None)))

    _document(function, name, formula, "xyz")
    return function


# The chain rule's product, g · derivative. A branch that `where` did not take gets g = 0, and must
# add nothing even if its derivative is infinite there. So 0 · ∞ is 0 here, and not NaN.
masked_product: Binary = binary(
    "masked_product", "x * y, but 0 wherever x is 0", special.masked_product,
    lambda y: y, lambda g, x: gradient_product(g, x),
)  # fmt: skip

# In a second derivative both factors are gradients, so either may be the 0 of an unused branch.
gradient_product: Binary = binary(
    "gradient_product", "x * y, but 0 wherever x or y is 0", special.doubly_masked_product,
    lambda g, y: gradient_product(g, y), lambda g, x: gradient_product(g, x),
)  # fmt: skip


class _Cusps(threading.local):
    give_nan = True  # False in `jvp`, which differentiates a gradient to get a first derivative


cusps = _Cusps()

# `masked_product` for a cusp: a point where a function is finite and its slope is not, like √x at
# 0. There g = 0 may also come from a factor of 0, as in (√x)², and then 0 · ∞ has no known value.
# So the derivative with respect to g is NaN. A branch that was not taken drops that NaN as usual.
cusp_product: Binary = binary(
    "cusp_product", "x * y, but 0 wherever x is 0", special.masked_product,
    lambda g, x, y: _cusp_slope(g, x, y) if cusps.give_nan else masked_product(g, y),
    lambda g, x: gradient_product(g, x),
)  # fmt: skip
_cusp_slope: Ternary = ternary(
    "cusp_slope", "x * z, but 0 wherever x is 0, and NaN wherever y is 0 and z is infinite",
    special.cusp_slope,
    lambda g, y, z: _cusp_slope(g, y, z), zero_gradient,
    lambda g, x: gradient_product(g, x),
)  # fmt: skip
