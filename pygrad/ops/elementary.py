"""The public elementwise functions of one tensor.

A row is a name, a formula, the NumPy function, the derivative, and an example (input, result).
"""

import math

import numpy as np

from ..kernels import special
from .rows import flat, steep_chain, unary


class Elementary:
    """Tensor inherits each row as a method. It is also `pg.name`, and what `np.name` calls."""

    __slots__ = ()

    # fmt: off
    exp = unary("exp", "eˣ", np.exp, lambda out: out, example=(1.0, 2.7183))
    expm1 = unary("expm1", "eˣ - 1, accurate near 0", np.expm1, lambda x: x.exp(),
                  example=(0.1, 0.1052))
    log = unary("log", "ln x", np.log, lambda x: 1 / x, example=(10.0, 2.3026))
    log1p = unary("log1p", "ln(1 + x), accurate near 0", np.log1p, lambda x: 1 / (x + 1),
                  example=(0.1, 0.0953))
    sqrt = unary("sqrt", "√x", np.sqrt, lambda g, out: steep_chain(g, 0.5 / out),
                 example=([4.0, 9.0], [2.0, 3.0]))
    square = unary("square", "x²", np.square, lambda x: x + x, result="same",
                   example=([-2, 3], [4, 9]))
    abs = unary("abs", "|x|", np.abs, lambda x: x.sign(), result="same", example=([-2, 3], [2, 3]))
    sign = unary("sign", "-1, 0 or 1", np.sign, flat, result="same",
                 example=([-5, 0, 3], [-1, 0, 1]))
    sin = unary("sin", "sin x", np.sin, lambda x: x.cos(), example=(1.0, 0.8415))
    cos = unary("cos", "cos x", np.cos, lambda x: -x.sin(), example=(1.0, 0.5403))
    tan = unary("tan", "tan x", np.tan, lambda out: out**2 + 1, example=(1.0, 1.5574))
    sinh = unary("sinh", "sinh x", np.sinh, lambda x: x.cosh(), example=(1.0, 1.1752))
    cosh = unary("cosh", "cosh x", np.cosh, lambda x: x.sinh(), example=(1.0, 1.5431))
    arctan = unary("arctan", "arctan x", np.arctan, lambda x: 1 / (x**2 + 1), example=(1.0, 0.7854))
    erf = unary("erf", "(2/√π) ∫₀ˣ exp(-t²) dt", special.erf,
                lambda x: (-x * x).exp() * (2 / math.sqrt(math.pi)), example=(1.0, 0.8427))
    floor = unary("floor", "the whole number at or below x", np.floor, flat, result="same",
                  example=([-1.5, 1.5], [-2.0, 1.0]))
    isnan = unary("isnan", "whether x is NaN", np.isnan, result="bool",
                  example=([1.0, math.nan], [False, True]))
    isfinite = unary("isfinite", "whether x is neither NaN nor ±∞", np.isfinite, result="bool",
                     example=([1.0, math.inf, math.nan], [True, False, False]))
    # fmt: on


ROWS = {name: row for name, row in vars(Elementary).items() if not name.startswith("_")}
