"""What translating Keras's objects needs: their options, their weights, and the tables of layers.

A layer is translated by a pair of functions, marked with `reads` and `writes`. They are in
`layers` and `convolution`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from ... import nn
from ...kernels.dtypes import NDArray
from ...nn.activations import BY_NAME
from ...nn.module import check_size
from ...tensor import Tensor
from ..files import Json
from ..flatten import RowShape


def entry(kind: str, config: Json) -> Json:
    """Return an object as Keras's JSON describes one."""
    return {"class_name": kind, "config": config}


class Options:
    """The options of an `entry`. Taking one removes it, so any that remain are unknown."""

    def __init__(self, saved: Json) -> None:
        self.kind = str(saved["class_name"])
        self.remaining: dict[str, Json] = dict(saved["config"])
        self.name = str(self.take("name", self.kind))

    def error(self, why: str) -> ValueError:
        """Return an error that starts with this object's name."""
        return ValueError(f"{self.name!r} ({self.kind}) {why}")

    def unsupported(self, name: str, value: object) -> ValueError:
        """Return the error for a value of an option that pygrad has no match for."""
        return self.error(f"has {name}={value!r}, which pygrad lacks")

    def take(self, name: str, default: object = None) -> Json:
        """Return an option, and remove it."""
        return self.remaining.pop(name, default)

    def ignore(self, *names: str) -> None:
        """Remove options that change no result."""
        for name in names:
            self.take(name)

    def require(self, **allowed: object) -> None:
        """Take these options, which must be absent or have these values."""
        for name, value in allowed.items():
            if (given := self.take(name)) not in (None, value):
                raise self.unsupported(name, given)

    def check_all_taken(self) -> None:
        """Raise for any option that nothing took."""
        if self.remaining:
            raise self.error(f"has the unknown options {sorted(self.remaining)}")


#: By Keras's name: the functions that need no setting.
_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    **{name: kind for name, kind in BY_NAME.items() if name != "step"},
    "swish": nn.SiLU,
    "leaky_relu": lambda: nn.LeakyReLU(0.2),
}


class LayerIn(Options):
    """A Keras layer that is being read. Its reader changes `shape` from input's to output's."""

    def __init__(self, saved: Json) -> None:
        super().__init__(saved)
        self.is_trainable = bool(self.take("trainable", True))
        self.is_theano = False  # whether that backend trained it
        self.arrays: list[NDArray] = []
        self.shape: RowShape = ()
        self.channel_axis = 1  # in Keras's layout, counting the batch as 0
        self.l2 = 0.0

    def take_size(self, name: str, default: int | None = None) -> int:
        """Take an option that counts something."""
        return check_size(f"{name} of {self.name!r}", self.take(name, default))

    def take_activation(self) -> list[nn.Module]:
        """Take the activation, as no module or one."""
        name = self.take("activation")
        if name in (None, "linear"):
            return []
        if not isinstance(name, str) or name not in _ACTIVATIONS:
            raise self.unsupported("activation", name)
        return [_ACTIVATIONS[name]()]

    def take_l2(self, *names: str) -> None:
        """Take these regularizers if they are the same L2, since `l2=` covers a whole layer."""
        factors = {_l2_factor(self.remaining.get(name)) for name in names}
        if len(factors) == 1 and (factor := factors.pop()) is not None:
            self.l2 = factor
            self.ignore(*names)

    def input_width(self, axes: int | None = None) -> int:
        """Return the input's last size. Its rows must have this many axes."""
        if not self.shape or self.shape[-1] is None or axes not in (None, len(self.shape)):
            raise self.error(f"cannot take rows of shape {self.shape}")
        return self.shape[-1]

    def input_size(self, axis: int) -> int:
        """Return the input's size along an axis, which cannot be the batch's or a free one."""
        if (size := (None, *self.shape)[axis]) is None:
            raise self.error(f"needs a fixed size for axis {axis} of rows of shape {self.shape}")
        return size

    def weights(self, *shapes: RowShape) -> list[NDArray]:
        """Return the arrays, which must have these shapes. Call it before building a module."""
        found = [x.shape for x in self.arrays]
        if found != list(shapes[: len(found)]):
            raise self.error(f"has weights of shapes {found}, but needs {shapes[: len(found)]}")
        return self.arrays


def _l2_factor(regularizer: Json) -> float | None:
    """Return 0 for no regularizer, and None for one that is not a plain L2."""
    if regularizer is None:
        return 0.0
    if regularizer["class_name"] not in ("L2", "L1L2") or regularizer["config"].get("l1"):
        return None
    return float(regularizer["config"]["l2"])


def with_weights(module: nn.Module, *arrays: NDArray) -> nn.Module:
    """Return the module with these as its parameters, and then its running statistics."""
    module.astype("float64" if arrays[0].dtype.itemsize == 8 else "float32")
    state = module.state_dict()
    names = [name for name in state if name != "num_batches_tracked"]
    module.load_state_dict({**state, **dict(zip(names, arrays, strict=True))})
    return module


class LayerOut(NamedTuple):
    """A Keras layer that is being written. Keras matches weights by their order, not by name."""

    kind: str
    options: dict[str, Json]
    weights: Sequence[NDArray] = ()
    matrices: Mapping[str, Tensor] = {}  # by the option that would regularize each


Reader: TypeAlias = Callable[[LayerIn], list[nn.Module]]
#: From a layer's options: how many of its arrays are trainable, and how many are not.
CountWeights: TypeAlias = Callable[[Mapping[str, Json]], tuple[int, int]]
#: From one of our layers, and the shape of its input rows. It may raise `Unsupported`.
Writer: TypeAlias = Callable[..., list[LayerOut]]
_Writer = TypeVar("_Writer", bound=Writer)

READERS: dict[str, Reader] = {}  # by Keras's class name
WEIGHT_COUNTS: dict[str, CountWeights] = {}
WRITERS: dict[type[nn.Module], Writer] = {}
CHANNELS_FIRST: set[type[nn.Module]] = set()  # our layers that Keras has with the channels last


def reads(*kinds: str, weights: CountWeights = lambda _: (0, 0)) -> Callable[[Reader], Reader]:
    """Register a function that reads these Keras layers."""

    def register(read: Reader) -> Reader:
        READERS.update(dict.fromkeys(kinds, read))
        WEIGHT_COUNTS.update(dict.fromkeys(kinds, weights))
        return read

    return register


def writes(*kinds: type[nn.Module], channels_first: bool = False) -> Callable[[_Writer], _Writer]:
    """Register a function that writes these layers of ours."""

    def register(write: _Writer) -> _Writer:
        WRITERS.update(dict.fromkeys(kinds, write))
        if channels_first:
            CHANNELS_FIRST.update(kinds)
        return write

    return register


def matrices_and_bias(matrices: int) -> CountWeights:
    """Count the weights of a layer that has so many matrices, and a bias unless it opts out."""
    return lambda options: (matrices + 1 if options.get("use_bias", True) else matrices, 0)
