"""The public functions of one tensor. A row is a name, a formula, NumPy's value and the slope."""

import math

import numpy as np

from ..kernels import special
from .rows import flat, steep_chain, unary


class Elementary:
    """Tensor inherits each row as a method. It is also `pg.name`, and what `np.name` calls."""

    __slots__ = ()

    # fmt: off
    exp = unary("exp", "eˣ", np.exp, lambda out: out)
    expm1 = unary("expm1", "eˣ - 1, accurate near 0", np.expm1, lambda x: x.exp())
    log = unary("log", "ln x", np.log, lambda x: 1 / x)
    log1p = unary("log1p", "ln(1 + x), accurate near 0", np.log1p, lambda x: 1 / (x + 1))
    sqrt = unary("sqrt", "√x", np.sqrt, lambda g, out: steep_chain(g, 0.5 / out))
    square = unary("square", "x²", np.square, lambda x: x + x, result="same")
    abs = unary("abs", "|x|", np.abs, lambda x: x.sign(), result="same")
    sign = unary("sign", "-1, 0 or 1", np.sign, flat, result="same")
    sin = unary("sin", "sin x", np.sin, lambda x: x.cos())
    cos = unary("cos", "cos x", np.cos, lambda x: -x.sin())
    tan = unary("tan", "tan x", np.tan, lambda out: out**2 + 1)
    sinh = unary("sinh", "sinh x", np.sinh, lambda x: x.cosh())
    cosh = unary("cosh", "cosh x", np.cosh, lambda x: x.sinh())
    arctan = unary("arctan", "arctan x", np.arctan, lambda x: 1 / (x**2 + 1))
    erf = unary("erf", "(2/√π) ∫₀ˣ exp(-t²) dt", special.erf,
                lambda x: (-x * x).exp() * (2 / math.sqrt(math.pi)))
    floor = unary("floor", "the whole number at or below x", np.floor, flat, result="same")
    isnan = unary("isnan", "whether x is NaN", np.isnan, result="bool")
    isfinite = unary("isfinite", "whether x is neither NaN nor ±∞", np.isfinite, result="bool")
    # fmt: on


ROWS = {name: row for name, row in vars(Elementary).items() if not name.startswith("_")}
