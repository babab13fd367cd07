"""What translating Keras's objects needs: their options, their weights, and a row for each layer.

`table` gathers the rows.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from ... import nn
from ...kernels.dtypes import NDArray
from ...nn.module import check_size
from ...tensor import Tensor
from ..files import Json
from ..flatten import RowShape, Unsupported


def entry(kind: str, config: Json) -> Json:
    """Return an object as Keras's JSON describes one."""
    return {"class_name": kind, "config": config}


class Options:
    """The options of an `entry`. Taking one removes it, so any that remain are unknown."""

    def __init__(self, saved: Json) -> None:
        self.kind = str(saved["class_name"])
        self.remaining: dict[str, Json] = dict(saved["config"])
        self.name = str(self.take("name", self.kind))
        if str(saved.get("module", "keras")).split(".")[0] != "keras":
            raise self.error("is your own class, whose code a file does not hold")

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


#: By Keras's name for an activation: our layer, and the only settings with which it is the same.
FUNCTIONS: dict[str, tuple[type[nn.Module], dict[str, object]]] = {
    "relu": (nn.ReLU, {}),
    "gelu": (nn.GELU, {"approximate": "none"}),
    "swish": (nn.SiLU, {}),
    "silu": (nn.SiLU, {}),
    "selu": (nn.SELU, {}),
    "mish": (nn.Mish, {}),
    "softplus": (nn.Softplus, {"beta": 1, "threshold": math.inf}),
    "softsign": (nn.Softsign, {}),
    "sigmoid": (nn.Sigmoid, {}),
    "tanh": (nn.Tanh, {}),
    "log_softmax": (nn.LogSoftmax, {"dim": -1}),
    "softmax": (nn.Softmax, {"dim": -1}),
    "elu": (nn.ELU, {"alpha": 1.0}),
    "leaky_relu": (nn.LeakyReLU, {"negative_slope": 0.2}),
}


class LayerIn(Options):
    """A Keras layer that is being read. Its reader makes `shape` and `is_masked` the output's."""

    def __init__(self, saved: Json, path: str) -> None:
        super().__init__(saved)
        self.path = path  # of its weights in a .keras file
        self.directions = 1  # or 2, inside a Bidirectional
        self.is_per_step = False  # whether it is inside a TimeDistributed
        self.is_masked = False  # whether an Embedding's mask_zero reaches it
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
        if not isinstance(name, str) or name not in FUNCTIONS:
            raise self.unsupported("activation", name)
        kind, settings = FUNCTIONS[name]
        return [kind(**settings)]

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
    wrappers: tuple[str, ...] = ()  # such as "Bidirectional", from the inside out


Reader: TypeAlias = Callable[[LayerIn], list[nn.Module]]
#: From a layer's options: how many of its arrays are trainable, and how many are not.
CountWeights: TypeAlias = Callable[[Mapping[str, Json]], tuple[int, int]]
#: From one of our layers, and the shape of its input rows. It may raise `Unsupported`.
Writer: TypeAlias = Callable[..., list[LayerOut]]


class Row(NamedTuple):
    """How some layers go from Keras to pygrad, and back."""

    names: Collection[str]  # Keras's classes, which `read` takes
    kinds: Collection[type[nn.Module]]  # ours, which `write` takes
    read: Reader
    write: Writer
    mask: Literal["drops", "keeps", "uses"] = "drops"  # what Keras's does with that of mask_zero
    weights: CountWeights = lambda _: (0, 0)
    channels_first: bool = False  # whether ours have the channels first, and Keras's last


def check_settings(layer: nn.Module, **allowed: object) -> None:
    """Raise unless our layer has these settings, if it has them at all."""
    for name, value in allowed.items():
        if (given := getattr(layer, name, value)) != value:
            raise Unsupported(f"Keras's has no {name}={given!r}")


def matrices_and_bias(matrices: int) -> CountWeights:
    """Count the weights of a layer that has so many matrices, and a bias unless it opts out."""
    return lambda options: (matrices + 1 if options.get("use_bias", True) else matrices, 0)
