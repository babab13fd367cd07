"""The perceptron and the multilayer perceptron."""

from collections.abc import Sequence, Sized
from itertools import pairwise
from typing import Any

from ..creation import zeros
from ..tensor import Tensor
from . import functional as F
from . import init
from .activations import BY_NAME, check_activation
from .functional.layers import check_dropout
from .layers import Dropout, Linear, Sequential
from .module import Module, Parameter, check_size

_RELU_LIKE = ("relu", "leaky_relu", "elu", "gelu", "silu")


class Perceptron(Module):
    """Returns step(x weightᵀ + bias), from (..., n_features) to (..., n_outputs) zeros and ones.

    It starts from zero. SGD on `perceptron_loss`, one row at a time, is Rosenblatt's algorithm.

    Args:
        n_features: The number of inputs.
        n_outputs: The number of units, each with its own weights and bias.

    Example:
        >>> unit = nn.Perceptron(2)
        >>> unit([[1.0, 1.0]]).tolist()
        [[0.0]]
        >>> F.perceptron_loss(unit([[1.0, 1.0]]), [1]).backward()
        >>> optim.SGD(unit.parameters(), lr=1).step()
        >>> unit([[1.0, 1.0]]).tolist()
        [[1.0]]
    """

    def __init__(self, n_features: int, n_outputs: int = 1) -> None:
        self.n_features = check_size("n_features", n_features)
        self.n_outputs = check_size("n_outputs", n_outputs)
        self.weight = Parameter(zeros(n_outputs, n_features))
        self.bias = Parameter(zeros(n_outputs))

    def forward(self, x: Any) -> Tensor:
        return F.step(F.linear(x, self.weight, self.bias))


class MLP(Sequential):
    """A multilayer perceptron: linear layers from (..., sizes[0]) to (..., sizes[-1]).

    Each hidden layer is dropout(activation(x Wᵀ + b)), and the last is output(x Wᵀ + b). Weights
    follow He's rule for ReLU and its variants, and Glorot's otherwise; biases start at zero.

    A hidden size of "auto" is √(inputs · outputs), of the sizes on either side. Several in a row
    shrink or grow by equal ratios.

    Args:
        sizes: The widths of the input, of each hidden layer, and of the output.
        activation: The hidden layers' activation, named as in `functional` ("relu", "tanh",
            "sigmoid", ...), or None.
        output: The last layer's activation, such as "softmax", or None for raw scores.
        dropout: The dropout probability after each hidden layer.
        bias: Whether the linear layers have biases.

    Example:
        >>> net = nn.MLP([16, "auto", 4], output="softmax")
        >>> [type(layer).__name__ for layer in net]
        ['Linear', 'ReLU', 'Linear', 'Softmax']
        >>> net[0].out_features, net(pg.ones(5, 16)).shape
        (8, (5, 4))
    """

    def __init__(
        self,
        sizes: Sequence[int | str],
        activation: str | None = "relu",
        output: str | None = None,
        dropout: float = 0.0,
        bias: bool = True,
    ) -> None:
        if not isinstance(sizes, Sized):
            raise TypeError(f"sizes is one list, as in MLP([4, 8, 3]), not {sizes!r}")
        if len(sizes) < 2:
            raise ValueError(f"sizes needs at least the input's and the output's, not {sizes}")
        for name in (activation, output):
            check_activation(name)
        check_dropout(dropout)
        layers: list[Module] = []
        for depth, (width_in, width_out) in enumerate(pairwise(_filled_in(sizes)), 2):
            linear, hidden = Linear(width_in, width_out, bias), depth < len(sizes)
            (init.kaiming_normal_ if activation in _RELU_LIKE else init.xavier_uniform_)(
                linear.weight
            )
            if linear.bias is not None:
                init.zeros_(linear.bias)
            layers.append(linear)
            if name := activation if hidden else output:
                layers.append(BY_NAME[name]())
            if hidden and dropout:
                layers.append(Dropout(dropout))
        super().__init__(*layers)


def _filled_in(sizes: Sequence[int | str]) -> list[int]:
    ends = (0, len(sizes) - 1)
    given = {i: check_size("a size", n) for i, n in enumerate(sizes) if n != "auto" or i in ends}
    filled = [given[0]]
    for (start, first), (stop, last) in pairwise(given.items()):
        gap = stop - start
        filled += [round(first * (last / first) ** (i / gap)) for i in range(1, gap)] + [last]
    return filled
