"""The standard draws from which the distributions make theirs."""

from typing import NoReturn

import numpy as np

from ..graph import Gradients, Needs, Op
from ..kernels import distributions as kernels
from ..kernels import random
from ..kernels.dtypes import FLOAT64, DType
from ..kernels.layout import Shape
from ..ops.table import masked_product
from ..tensor import Tensor


def uniform(shape: Shape, dtype: DType) -> Tensor:
    """Return draws from [0, 1)."""
    return Tensor._wrap(random.uniform(shape, dtype))


def normal(shape: Shape, dtype: DType) -> Tensor:
    """Return draws from N(0, 1)."""
    return Tensor._wrap(random.normal(shape, dtype))


def poisson(shape: Shape, rate: Tensor) -> Tensor:
    """Return counts, in the dtype of the rate."""
    counts = kernels.poisson_draw(rate._array, random.uniform(shape, FLOAT64))
    return Tensor._wrap(counts)._cast(rate.dtype)


def log_gamma(shape: Shape, concentration: Tensor) -> Tensor:
    """Return the logarithms of draws from Gamma(concentration, 1), as float64.

    The draws themselves would underflow for a small concentration. The gradient is that of the
    quantile at which each draw lies, which is known as implicit reparameterisation.
    """
    out = kernels.log_gamma_draw(concentration._array, random.uniform(shape, FLOAT64))
    return Tensor._apply(_LOG_GAMMA, out, (concentration,), (concentration, out))


def _log_gamma_backward(g: Tensor, needs: Needs, concentration: Tensor, out: Tensor) -> Gradients:
    slope = kernels.log_gamma_draw_slope(concentration._array, out._array)
    return [masked_product(g, Tensor._apply(_SLOPE, slope, (concentration,)))]


def _refuse(*_: object) -> NoReturn:
    raise NotImplementedError(
        "a draw from Gamma, Beta, Dirichlet or StudentT has only a first derivative with respect "
        "to its concentration or df"
    )


_LOG_GAMMA, _SLOPE = Op("gamma_draw", _log_gamma_backward), Op("gamma_draw_slope", _refuse)


def inside(x: Tensor, dtype: DType, below_one: bool = False) -> Tensor:
    """Round positive draws to a dtype, but never to 0 or 1, where a density may be infinite."""
    info = np.finfo(dtype)
    return x._cast(dtype).clip(float(info.tiny), 1 - float(info.epsneg) if below_one else None)
