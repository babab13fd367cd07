"""The basic layers (linear, embedding, dropout, reshaping), and Sequential, which chains them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, TypeVar

from numpy.typing import DTypeLike

from ..creation import zeros
from ..devices import check_device
from ..kernels.dtypes import TensorLike
from ..kernels.layout import Shape, normalize_axes, normalize_axis
from ..sampling import randn
from ..tensor import Tensor, as_tensor
from . import init
from .activations import ReLU, Sigmoid, Tanh
from .containers import MemberList
from .functional import layers as F
from .module import Module, Parameter, check_not_data, check_size, takes

_Table = TypeVar("_Table", bound="EmbeddingTable")


def uniform_parameter(shape: tuple[int, ...], fan: int, dtype: DTypeLike | None) -> Parameter:
    """Return a parameter drawn from U(-1/√fan, 1/√fan), PyTorch's default."""
    draw_uniform(fan, parameter := Parameter(zeros(shape, dtype=dtype)))
    return parameter


def draw_uniform(fan: int, *tensors: Tensor | None) -> None:
    """Fill those tensors that exist with draws from U(-1/√fan, 1/√fan)."""
    bound = 1 / math.sqrt(fan)
    for tensor in tensors:
        if tensor is not None:
            init.uniform_(tensor, -bound, bound)


class UniformWeights(Module):
    """The base of the layers whose weight and bias start as draws within ±1/√fan_in."""

    def _add_weights(self, shape: Shape, biases: int | None, dtype: DTypeLike | None) -> None:
        self.weight = Parameter(zeros(shape, dtype=dtype))
        self.bias = None if biases is None else Parameter(zeros(biases, dtype=dtype))
        draw_uniform(self._fan_in(), self.weight, self.bias)

    def _fan_in(self) -> int:
        return math.prod(self.weight.shape[1:])

    def reset_parameters(self) -> None:
        """Draw the weight and the bias again."""
        draw_uniform(self._fan_in(), self.weight, self.bias)


class Linear(UniformWeights):
    """Returns x weightᵀ + bias, from (..., in_features) to (..., out_features).

    Args:
        in_features: The length of the input's last axis.
        out_features: The length of the output's last axis.
        bias: Whether to learn a bias.
        dtype: The dtype of the parameters, or None for the default float.
        device: None or "cpu".

    Attributes:
        weight: Of shape (out_features, in_features), drawn uniformly within ±1/√in_features.
        bias: Of shape (out_features,) and drawn likewise, or None.

    Example:
        >>> layer = nn.Linear(3, 2)
        >>> layer(pg.ones(5, 3)).shape, layer.weight.shape
        ((5, 2), (2, 3))
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        dtype: DTypeLike | None = None,
        *,
        device: object = None,
    ) -> None:
        check_device(device)
        self.in_features = check_size("in_features", in_features)
        self.out_features = check_size("out_features", out_features)
        self._add_weights((out_features, in_features), out_features if bias else None, dtype)

    def forward(self, x: TensorLike) -> Tensor:
        return F.activated_linear(x, self.weight, self.bias, None)


class Identity(Module):
    """Returns its input.

    Args:
        *args: Ignored, so that it can stand in for the class of any layer.
        **kwargs: Ignored too.

    Example:
        >>> nn.Identity()(Tensor([1.0, 2.0]))
        Tensor([1., 2.])
    """

    def __init__(self, *args: object, **kwargs: object) -> None:
        check_not_data(self, *args)

    def forward(self, x: Any) -> Any:
        return x


class Flatten(Module):
    """Merges the axes from start_dim to end_dim: by default, (N, 28, 28) becomes (N, 784).

    Args:
        start_dim: The first axis to merge. The default keeps the batch axis apart.
        end_dim: The last axis to merge.

    Example:
        >>> nn.Flatten()(pg.zeros(5, 28, 28)).shape
        (5, 784)
    """

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        check_not_data(self, start_dim)
        self.start_dim = start_dim
        self.end_dim = end_dim

    def forward(self, x: TensorLike) -> Tensor:
        tensor = as_tensor(x)
        shape = tensor.shape
        start, stop = (
            normalize_axis(self.start_dim, len(shape)),
            normalize_axis(self.end_dim, len(shape)) + 1,
        )
        if start >= stop:
            raise ValueError(
                f"start_dim {self.start_dim} is after end_dim {self.end_dim} in {shape}"
            )
        return tensor.reshape(*shape[:start], math.prod(shape[start:stop]), *shape[stop:])


class Permute(Module):
    """Reorders all the axes: dims=(0, 3, 1, 2) takes images from channels last to first.

    Args:
        dims: For each axis of the output, the axis of the input that it comes from.

    Example:
        >>> nn.Permute((0, 3, 1, 2))(pg.zeros(5, 8, 8, 3)).shape
        (5, 3, 8, 8)
    """

    def __init__(self, dims: Sequence[int]) -> None:
        self.dims = normalize_axes(tuple(dims), len(dims))

    def forward(self, x: TensorLike) -> Tensor:
        return as_tensor(x).transpose(self.dims)


class Dropout(Module):
    """Zeroes each element with probability p and scales the rest by 1 / (1 - p), while training.

    Args:
        p: The probability that an element becomes zero, from 0 to 1.
        inplace: Ignored, and accepted so that PyTorch code runs. The input is never changed.

    Call:
        `layer(x)` takes any shape and keeps it. In eval mode it returns x as it is.

    Example:
        >>> layer = nn.Dropout(0.5)
        >>> sorted(set(layer(pg.ones(100)).tolist()))
        [0.0, 2.0]
        >>> layer.eval()(pg.ones(3))
        Tensor([1., 1., 1.])
    """

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        check_not_data(self, p)
        self.p = F.check_dropout(p)

    def forward(self, x: TensorLike) -> Tensor:
        return F.dropout(x, self.p, self.training)


class EmbeddingTable(Module):
    """The base of the layers that look up rows of a weight."""

    # These become attributes only if they are changed, so that few are printed and saved.
    max_norm: float | None = None
    norm_type = 2.0
    scale_grad_by_freq = False
    sparse = False

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: TensorLike | None = None,
        _freeze: bool = False,
        device: object = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        check_device(device)
        self.num_embeddings = check_size("num_embeddings", num_embeddings)
        self.embedding_dim = check_size("embedding_dim", embedding_dim)
        if padding_idx is not None:
            padding_idx = F.padding_row(padding_idx, num_embeddings)
        self.padding_idx = padding_idx
        if max_norm is not None and not (isinstance(max_norm, Real) and max_norm >= 0):
            raise ValueError(
                f"max_norm is a number of at least 0, not {max_norm!r}; give a dtype as dtype="
            )
        names = "max_norm", "norm_type", "scale_grad_by_freq", "sparse"
        for name, value in zip(names, (max_norm, norm_type, scale_grad_by_freq, sparse)):
            if value != getattr(self, name):
                setattr(self, name, value)
        shape = self.num_embeddings, self.embedding_dim
        values = randn(shape, dtype=dtype) if _weight is None else F.as_floats(_weight)
        if values.shape != shape:
            raise ValueError(f"the weight has shape {values.shape}, not {shape}")
        self.weight = Parameter(values, not _freeze, dtype)
        if _weight is None and padding_idx is not None:
            self.weight.data[padding_idx] = 0

    def reset_parameters(self) -> None:
        """Draw the weight again."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.data[self.padding_idx] = 0

    @classmethod
    def from_pretrained(
        cls: type[_Table], embeddings: TensorLike, freeze: bool = True, **options: Any
    ) -> _Table:
        """Return a layer whose weight is a copy of a table.

        Args:
            embeddings: The table, of shape (num_embeddings, embedding_dim).
            freeze: Whether to leave it untrained.
            **options: Any of the layer's other arguments, such as `padding_idx`.
        """
        table = as_tensor(embeddings)
        if table.ndim != 2:
            raise ValueError(f"a table of embeddings is a matrix, not of shape {table.shape}")
        rows, width = table.shape
        return cls(rows, width, _weight=table, **options).requires_grad_(not freeze)


class Embedding(EmbeddingTable):
    """Returns weight[x], a learned vector for each integer: from (...) to (..., embedding_dim).

    Args:
        num_embeddings: The number of vectors. Inputs are from 0 to num_embeddings - 1.
        embedding_dim: The length of each vector.
        padding_idx: A row that starts at zero and gets no gradient, or None.
        max_norm: If given, each row that is read is first scaled down to this norm, in place.
        norm_type: The order of that norm: 2 is Euclidean.
        scale_grad_by_freq: Whether to divide a row's gradient by the times that it was read.
        sparse: Whether the weight's gradient stores only the rows that were read, which makes a
            step on a large table much quicker.
        _weight: The first values of the weight, or None to draw them. See `from_pretrained`.
        _freeze: Whether to leave the weight untrained.
        device: None or "cpu".
        dtype: The dtype of the parameters, or None for the default float.

    Attributes:
        weight: Of shape (num_embeddings, embedding_dim), drawn from the standard normal.

    Example:
        >>> layer = nn.Embedding(10, 3, padding_idx=0)
        >>> layer([[4, 7], [9, 0]]).shape
        (2, 2, 3)
        >>> layer([0]).tolist()
        [[0.0, 0.0, 0.0]]
    """

    def forward(self, x: TensorLike) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return F.embedding(x, self.weight, self.padding_idx, *options)


#: The activations that the kernel of a Linear can apply in the same pass.
_FUSED: dict[type | None, str] = {ReLU: "relu", Tanh: "tanh", Sigmoid: "sigmoid"}


class Sequential(MemberList[Module]):
    """Calls its layers in order. They are named "0", "1", ..., or by the keys of one dict.

    A keyword argument, such as `lengths`, goes to each layer whose forward method names it. If
    that layer has a method `output_lengths(lengths)`, the layers after it get what that returns.

    Args:
        *layers: The modules, or one dict from names to modules.

    Call:
        `net(x, **options)` gives x to the first layer and returns the last layer's result. `net[i]`
        is one layer, and `net[i:j]` a Sequential that shares those layers.

    Raises:
        TypeError: If a layer is not a Module, or no layer takes a keyword argument of a call.

    Example:
        >>> net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
        >>> net(pg.ones(5, 4)).shape, net[:2](pg.ones(5, 4)).shape
        ((5, 2), (5, 8))
    """

    # Saved files may have layers of these names, as the methods came later.
    _may_be_hidden = ("cpu", "cuda", "double", "extend", "float", "insert", "pop", "to")

    def __init__(self, *layers: Module | Mapping[str, Module]) -> None:
        named = layers[0] if len(layers) == 1 and isinstance(layers[0], Mapping) else None
        for name, layer in enumerate(layers) if named is None else named.items():
            self._add(str(name), layer)

    def _slice(self, index: slice) -> Sequential:
        return Sequential(dict(self._named()[index]))

    def forward(self, x: Any, **options: Any) -> Any:
        layers = []
        kinds: list[type | None] = []  # None where a hook or a patch rules out fusing
        for m in self.__dict__.values():
            if isinstance(m, Module):
                layers.append(m)
                kinds.append(None if m._forward_hooks or "forward" in m.__dict__ else type(m))
        for name in options:
            if not any(takes(m, name) for m in layers):
                raise TypeError(f"no layer of this {type(self).__name__} takes {name}=")
        kinds += [None, None]  # so that the loop can look two layers ahead
        i = 0
        while i < len(layers):
            layer: Any = layers[i]
            if type(x) is tuple and i and isinstance(layer, Linear | Flatten | Dropout):
                raise TypeError(
                    f"{type(layer).__name__} needs one tensor, but {type(layers[i - 1]).__name__} "
                    "returns a tuple; nn.Recurrent and nn.ManyToOne wrap a recurrent layer for this"
                )
            if kinds[i] is Linear:
                activation = _FUSED.get(kinds[i + 1])
                if activation == "sigmoid" and kinds[i + 2] is not Linear:
                    activation = None  # not fused, as a loss may need the sigmoid's logits
                x = F.activated_linear(x, layer.weight, layer.bias, activation)
                i += 2 if activation else 1
            elif not options:
                x = layer(x)
                i += 1
            else:
                x = layer(x, **{k: v for k, v in options.items() if takes(layer, k)})
                if options.get("lengths") is not None:
                    options["lengths"] = _lengths_after(layer, options["lengths"])
                i += 1
        return x

    forward.passes_options_on = True  # type: ignore[attr-defined]  # read by `takes`

    def output_lengths(self, lengths: TensorLike) -> TensorLike:
        """Return the lengths after all the layers, as `Conv1d.output_lengths` does after one.

        Args:
            lengths: The length of each input sequence, of shape (batch,).
        """
        for layer in self:
            lengths = _lengths_after(layer, lengths)
        return lengths


def _lengths_after(layer: Module, lengths: TensorLike) -> TensorLike:
    resize = getattr(layer, "output_lengths", None)
    if callable(resize) and takes(layer, "lengths"):
        lengths = resize(lengths)
    return lengths
