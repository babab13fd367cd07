"""The options of Keras's layers, losses and optimizers: what reading and writing share."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...kernels.dtypes import NDArray
from ...tensor import Tensor

GRU_GATES = 1, 0, 2  # from our r, z, n to Keras's z, r, h, and back
LEAST_VARIANCE = 1e-14  # Keras divides by a deviation of at least 1e-7


class Written(NamedTuple):
    """A Keras layer. Keras matches weights by their order, and not by name."""

    kind: str
    options: dict[str, Any]
    weights: Sequence[NDArray] = ()
    matrices: Mapping[str, Tensor] = {}  # by the option that would regularize each


def complement(momentum: float) -> float:
    """Turn Keras's momentum for batch norm into ours, or back, with no drift in the last digit."""
    return round(1 - float(momentum), 12)


def same_padding(size: int | None, span: int, stride: int) -> tuple[int, int] | None:
    """Return what "same" puts (before, after) an axis, or None if that needs the unknown size."""
    least, most = max(span - stride, 0), span - 1
    if size is None and least // 2 != most // 2:
        return None
    total = most if size is None else max(most - (size - 1) % stride, 0)
    return total // 2, total - total // 2


class Options:
    """Taking an option removes it, so whatever is left at the end is unknown."""

    def __init__(self, entry: Mapping[str, Any]) -> None:
        self.kind = str(entry["class_name"])
        self.left: dict[str, Any] = dict(entry["config"])
        self.name = str(self.take("name", self.kind))

    def refusal(self, why: str) -> ValueError:
        """Return an error that starts with this object's name."""
        return ValueError(f"{self.name!r} ({self.kind}) {why}")

    def take(self, name: str, default: Any = None) -> Any:
        """Return an option, and remove it."""
        return self.left.pop(name, default)

    def ignore(self, *names: str) -> None:
        """Remove options that change no result."""
        for name in names:
            self.take(name)

    def only(self, **allowed: Any) -> None:
        """Refuse these options, unless they are absent or have these values."""
        for name, value in allowed.items():
            if (given := self.take(name)) not in (None, value):
                raise self.refusal(f"has {name}={given!r}, which pygrad lacks")

    def finish(self) -> None:
        """Refuse any option that nothing took."""
        if self.left:
            raise self.refusal(f"has the unknown options {sorted(self.left)}")
