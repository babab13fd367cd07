"""A recurrent layer with one tensor in and one out, so that it can sit in a Sequential."""

from typing import Any

from ..tensor import Tensor, as_tensor
from .carry import Carry, state_parts
from .module import Module, check_size
from .sequences import CELLS


class Recurrent(Module):
    """A recurrent layer that returns one tensor, so that it fits in a Sequential.

    From (batch, steps, input_size) to (batch, hidden_size): the state after the last unpadded step.

    Args:
        input_size: The number of features at each step.
        hidden_size: The width of the state h.
        cell: The kind of recurrent layer: "rnn", "lstm" or "gru".
        return_sequences: If True, it returns the state at every step, of shape
            (batch, steps, hidden_size), with zeros at padded steps.
        nonlinearity: "tanh", or with cell="rnn" also "relu".
        bias: Whether to learn biases.

    Call:
        `layer(x, lengths=None, carry=None)`. `lengths` (batch,) gives each sequence's length before
        padding. With a `Carry`, it starts from the state in which its last call ended.

    Example:
        >>> net = nn.Sequential(nn.Recurrent(3, 8, cell="gru"), nn.Linear(8, 1))
        >>> net(pg.ones(2, 5, 3), lengths=[5, 2]).shape
        (2, 1)
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        cell: str = "rnn",
        return_sequences: bool = False,
        nonlinearity: str = "tanh",
        bias: bool = True,
    ) -> None:
        if cell not in CELLS:
            raise ValueError(f"cell is one of {list(CELLS)}, not {cell!r}")
        if cell != "rnn" and nonlinearity != "tanh":
            raise ValueError(f"only cell='rnn' has a choice of nonlinearity, not {cell!r}")
        self.input_size = check_size("input_size", input_size)
        self.hidden_size = check_size("hidden_size", hidden_size)
        self.cell = cell
        self.return_sequences = bool(return_sequences)
        self.nonlinearity = nonlinearity
        self.bias = bool(bias)
        options = {} if nonlinearity == "tanh" else {"nonlinearity": nonlinearity}
        self.rnn = CELLS[cell](input_size, hidden_size, bias=bias, batch_first=True, **options)

    def forward(self, x: Any, lengths: Any = None, carry: Carry | None = None) -> Tensor:
        x = as_tensor(x, vars(self.rnn)["weight_ih_l0"].dtype)
        if x.ndim != 3:
            raise ValueError(
                f"this Recurrent needs input of shape (batch, steps, {self.input_size}), not "
                f"{x.shape}"
            )
        states, last = carry.run(self.rnn, x, lengths) if carry else self.rnn(x, None, lengths)
        output: Tensor = states if self.return_sequences else state_parts(last)[0][-1]
        return output
