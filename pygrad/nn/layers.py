"""The basic layers (linear, embedding, dropout, reshaping), and Sequential, which chains them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from numpy.typing import DTypeLike

from ..creation import randn, zeros
from ..kernels.dtypes import TensorLike
from ..kernels.layout import normalize_axes, normalize_axis
from ..tensor import Tensor, as_tensor
from . import init
from .activations import ReLU, Sigmoid, Tanh
from .functional import layers as F
from .module import Module, Parameter, check_not_data, check_size, takes


def uniform_parameter(shape: tuple[int, ...], fan: int, dtype: DTypeLike | None) -> Parameter:
    """Return a parameter drawn from U(-1/√fan, 1/√fan), PyTorch's default."""
    bound = 1 / math.sqrt(fan)
    return Parameter(init.uniform_(zeros(shape, dtype=dtype), -bound, bound))


class Linear(Module):
    """Returns x weightᵀ + bias, from (..., in_features) to (..., out_features).

    Args:
        in_features: The length of the input's last axis.
        out_features: The length of the output's last axis.
        bias: Whether to learn a bias.
        dtype: The dtype of the parameters, or None for the default float.

    Attributes:
        weight: Of shape (out_features, in_features), drawn uniformly within ±1/√in_features.
        bias: Of shape (out_features,) and drawn likewise, or None.

    Example:
        >>> layer = nn.Linear(3, 2)
        >>> layer(pg.ones(5, 3)).shape, layer.weight.shape
        ((5, 2), (2, 3))
    """

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, dtype: DTypeLike | None = None
    ) -> None:
        self.in_features = check_size("in_features", in_features)
        self.out_features = check_size("out_features", out_features)
        self.weight = uniform_parameter((out_features, in_features), in_features, dtype)
        self.bias = uniform_parameter((out_features,), in_features, dtype) if bias else None

    def forward(self, x: TensorLike) -> Tensor:
        return F.activated_linear(x, self.weight, self.bias, None)


class Identity(Module):
    """Returns its input.

    Example:
        >>> nn.Identity()(Tensor([1.0, 2.0]))
        Tensor([1., 2.])
    """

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


class Embedding(Module):
    """Returns weight[x], a learned vector for each integer: from (...) to (..., embedding_dim).

    Args:
        num_embeddings: The number of vectors. Inputs are from 0 to num_embeddings - 1.
        embedding_dim: The length of each vector.
        padding_idx: A row that starts at zero and gets no gradient, or None.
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

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_embeddings = check_size("num_embeddings", num_embeddings)
        self.embedding_dim = check_size("embedding_dim", embedding_dim)
        if padding_idx is not None:
            padding_idx = F.padding_row(padding_idx, num_embeddings)
        self.padding_idx = padding_idx
        self.weight = Parameter(randn(num_embeddings, embedding_dim, dtype=dtype))
        if padding_idx is not None:
            self.weight.data[padding_idx] = 0

    def forward(self, x: TensorLike) -> Tensor:
        return F.embedding(x, self.weight, self.padding_idx)


#: The activations that the kernel of a Linear can apply in the same pass.
_FUSED: dict[type | None, str] = {ReLU: "relu", Tanh: "tanh", Sigmoid: "sigmoid"}


class Sequential(Module):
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

    def __init__(self, *layers: Module | Mapping[str, Module]) -> None:
        named = layers[0] if len(layers) == 1 and isinstance(layers[0], Mapping) else None
        for name, layer in enumerate(layers) if named is None else named.items():
            self._add(str(name), layer)

    def _add(self, name: str, layer: object) -> None:
        if not isinstance(layer, Module):
            raise TypeError(f"layer {name} must be a Module, such as nn.ReLU(), not {layer!r}")
        if hasattr(self, name):
            raise ValueError(f"a layer cannot be named {name!r}: Sequential has that attribute")
        setattr(self, name, layer)

    def _named(self) -> list[tuple[str, Module]]:
        return [item for item in vars(self).items() if isinstance(item[1], Module)]

    def append(self, layer: Module) -> Sequential:
        """Add a layer at the end, and return this Sequential.

        Args:
            layer: The module to add.

        Example:
            >>> len(nn.Sequential(nn.Linear(4, 2)).append(nn.Softmax()))
            2
        """
        numbers = [int(name) + 1 for name, _ in self._named() if name.isdecimal()]
        self._add(str(max([len(self), *numbers])), layer)
        return self

    def __len__(self) -> int:
        return len(self._named())

    def __iter__(self) -> Iterator[Module]:
        return (layer for _, layer in self._named())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Sequential(dict(self._named()[index]))
        return self._named()[index][1]

    def __setitem__(self, index: int, layer: Module) -> None:
        if not isinstance(layer, Module):
            raise TypeError(f"layer {index} must be a Module, not {layer!r}")
        setattr(self, self._named()[index][0], layer)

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
            else:
                x = layer(x, **{k: v for k, v in options.items() if takes(layer, k)})
                if options and options.get("lengths") is not None:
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
