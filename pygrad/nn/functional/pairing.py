"""What all losses share: matching a target to a prediction, and reducing."""

from typing import Any

from ...kernels import dtypes
from ...tensor import Tensor, as_tensor


def as_floats(input: Any) -> Tensor:
    """Return a prediction as a float tensor."""
    x = as_tensor(input)
    return x if x._array.layout.dtype.kind == "f" else x.astype(dtypes.default_float)


def with_shape(target: Tensor, shape: tuple[int, ...]) -> Tensor | None:
    """Reshape the target by adding or dropping a last axis of length 1, or else return None."""
    own = target._array.layout.shape
    if own == shape:
        return target
    return target.reshape(shape) if own == (*shape, 1) or (*own, 1) == shape else None


def paired(input: Any, target: Any) -> tuple[Tensor, Tensor]:
    """Return the input and the target in the input's shape and dtype, without broadcasting."""
    x = as_floats(input)
    layout = x._array.layout
    given = as_tensor(target, layout.dtype)
    if (y := with_shape(given, layout.shape)) is None:
        raise ValueError(
            f"the prediction has shape {x.shape} and the target {given.shape}: they must match"
        )
    return x, y


def reduced(losses: Tensor, reduction: str) -> Tensor:
    """Return the losses' "mean" or "sum", or with "none" the losses themselves."""
    if check_reduction(reduction) == "mean":
        return losses.mean()
    return losses.sum() if reduction == "sum" else losses


def check_reduction(reduction: str) -> str:
    """Return the reduction, or raise if it is not a known one."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}")
    return reduction


def per_row(losses: Tensor) -> Tensor:
    """Sum over all axes but the first."""
    return losses.sum(tuple(range(1, losses.ndim))) if losses.ndim > 1 else losses


def weighted(losses: Tensor, weight: Any, name: str = "weight") -> Tensor:
    """Multiply by a weight that broadcasts to the losses' shape. (N,) pairs with (N, 1)."""
    if weight is None:
        return losses
    given = as_tensor(weight, losses.dtype)
    if (factor := with_shape(given, losses.shape)) is None:
        factor = given
        if given.ndim > losses.ndim or any(
            n not in (1, m) for n, m in zip(given.shape[::-1], losses.shape[::-1])
        ):
            raise ValueError(f"a {name} of shape {given.shape} does not fit shape {losses.shape}")
    return losses * factor
