"""Layer and batch normalisation: (x - mean) / √(variance + eps) · weight + bias."""

from typing import Any

from ...kernels.layout import Shape, dense, integers
from ...ops.elementwise import add_product, inverse_root, scaled_difference
from ...ops.rows import KERNELS
from ...ops.standardize import standardize
from ...tensor import Tensor, as_tensor
from .pairing import as_floats


def _checked(x: Tensor, shape: Shape, **given: Any) -> tuple[Tensor, list[Any]]:
    """Return the input in the dtype of the first of the others, which must each have this shape."""
    others, dtype = [], None
    for name, value in given.items():
        if value is not None:
            layout = (value := as_tensor(value))._array.layout
            if layout.shape != shape:
                raise ValueError(
                    f"for input of shape {x.shape}, {name} needs shape {shape}, not {value.shape}"
                )
            if dtype is None and layout.dtype.kind == "f":
                dtype = layout.dtype
        others.append(value)
    return as_floats(x) if dtype is None else as_tensor(x, dtype), others


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is not None and bias is not None:
        return add_product(bias, x, weight)
    # Backward needs x, so the caller always gets another tensor.
    result: Tensor = x * (1 if weight is None else weight) if bias is None else x + bias
    return result


def layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """Normalise over the last axes, which like the weight have `normalized_shape`."""
    x, shape = as_tensor(input), integers([normalized_shape])
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"layer norm over {shape} needs input whose shape ends so, not {x.shape}")
    x, affine = _checked(x, shape, weight=weight, bias=bias)
    return _affine(standardize(x, tuple(range(-len(shape), 0)), eps)[0], *affine)


def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of (batch, channels, ...), by the running statistics unless training.

    Training uses the batch's own, and moves any running ones towards them by the share `momentum`.
    """
    x = as_tensor(input)
    if x.ndim < 2:
        raise ValueError(f"batch norm needs input of shape (batch, channels, ...), not {x.shape}")
    x, given = _checked(
        x,
        x.shape[1:2],
        running_mean=running_mean,
        running_var=running_var,
        weight=weight,
        bias=bias,
    )
    by_channel = (-1, *[1] * (x.ndim - 2))
    affine = [v if v is None or x.ndim == 2 else v.reshape(by_channel) for v in given[2:]]
    mean, variance = given[:2]
    if not training:
        if mean is None or variance is None:
            raise ValueError("batch norm needs running statistics unless it is training")
        scale = inverse_root(variance, eps).reshape(by_channel)
        return _affine(scaled_difference(x, mean.reshape(by_channel), scale), *affine)
    if not all(x is None or isinstance(x, Tensor) for x in (running_mean, running_var)):
        raise TypeError("training moves the running statistics in place, so they must be Tensors")
    if (count := x.size // x.shape[1]) < 2:
        raise ValueError(
            f"batch norm needs two values or more in each channel to train, not {x.shape}"
        )
    standard, *statistics = standardize(x, (0, *range(2, x.ndim)), eps)
    for running, latest, unbiased in zip(given, statistics, (1, count / (count - 1))):
        if running is not None:
            _move(running, latest, unbiased, momentum)
    return _affine(standard, *affine)


def _move(running: Tensor, latest: Tensor, factor: float, share: Any) -> None:
    """Move a running statistic towards factor · latest, outside the graph."""
    if running.dtype.kind != "f":
        raise TypeError(f"running statistics are floats, not {running.dtype}")
    target = latest._array.view(dense(running.shape, latest.dtype))
    if factor != 1:
        target = KERNELS["multiply"](target, latest._operand(factor)._array)
    KERNELS["blend"].into(running._array, running._array, target, running._operand(share)._array)
