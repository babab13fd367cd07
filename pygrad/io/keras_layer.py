"""One layer of a Keras file, and what the functions that read layers share."""

from collections.abc import Callable, Mapping
from typing import Any

from .. import nn
from ..kernels.dtypes import NDArray
from ..nn.activations import BY_NAME
from ..nn.module import check_size
from .flatten import Shape
from .keras.translation import Options

#: Keras's names for functions that need no setting.
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    **{name: kind for name, kind in BY_NAME.items() if name != "step"},
    "swish": nn.SiLU,
    "leaky_relu": lambda: nn.LeakyReLU(0.2),
}


class Layer(Options):
    """One layer of a file. Reading it changes `shape` from its input's to its output's."""

    def __init__(self, entry: Mapping[str, Any]) -> None:
        super().__init__(entry)
        self.is_trained = bool(self.take("trainable", True))
        self.arrays: list[NDArray] = []
        self.shape: Shape = ()
        self.channel_axis = 1  # where Keras has what our layers want first
        self.l2 = 0.0
        self.is_theano = False  # whether that backend trained it

    def size(self, name: str, default: int | None = None) -> int:
        """Take an option that counts something."""
        return check_size(f"{name} of {self.name!r}", self.take(name, default))

    def width(self, axes: int | None = None) -> int:
        """Return the input's last size. Its rows must have this many axes."""
        if not self.shape or self.shape[-1] is None or axes not in (None, len(self.shape)):
            raise self.refusal(f"cannot take rows of shape {self.shape}")
        return self.shape[-1]

    def length(self, axis: int) -> int:
        """Return the input's size along an axis, which cannot be the batch's or a free one."""
        if (size := (None, *self.shape)[axis]) is None:
            raise self.refusal(f"needs a fixed size for axis {axis} of rows of shape {self.shape}")
        return size

    def weights(self, *shapes: Shape) -> list[NDArray]:
        """Return the arrays, which must have these shapes. Call it before building anything."""
        found = [x.shape for x in self.arrays]
        if found != list(shapes[: len(found)]):
            raise self.refusal(f"has weights of shapes {found}, but needs {shapes[: len(found)]}")
        return self.arrays

    def take_l2(self, *names: str) -> None:
        """Take these regularizers if they are one L2, as `l2=` covers all a layer's matrices."""
        factors = {_l2_of(self.left.get(name)) for name in names}
        if len(factors) == 1 and (factor := factors.pop()) is not None:
            self.l2 = factor
            self.ignore(*names)


def _l2_of(regularizer: Any) -> float | None:
    if regularizer is None:
        return 0.0
    if regularizer["class_name"] not in ("L2", "L1L2") or regularizer["config"].get("l1"):
        return None
    return float(regularizer["config"]["l2"])


def filled(module: nn.Module, *arrays: NDArray) -> nn.Module:
    """Return the module with these as its parameters, and then its running statistics."""
    module.astype("float64" if arrays[0].dtype.itemsize == 8 else "float32")
    state = module.state_dict()
    names = [name for name in state if name != "num_batches_tracked"]
    module.load_state_dict({**state, **dict(zip(names, arrays, strict=True))})
    return module


def activation(layer: Layer) -> list[nn.Module]:
    """Take the layer's activation."""
    name = layer.take("activation")
    if name in (None, "linear"):
        return []
    if not isinstance(name, str) or name not in ACTIVATIONS:
        raise layer.refusal(f"has activation={name!r}, which pygrad lacks")
    return [ACTIVATIONS[name]()]
