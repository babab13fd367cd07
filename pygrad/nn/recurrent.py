"""Recurrent layers: Elman's, the LSTM and the GRU, over whole sequences or a step at a time."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Generic, TypeAlias, TypeVar

from numpy.typing import DTypeLike

from ..creation import arange, ones, zeros
from ..devices import check_device
from ..functions import concatenate, stack, where
from ..kernels.dtypes import FLOAT64, INT64, TensorLike
from ..kernels.layout import Layout, StridedView, sliced
from ..kernels.recurrence import CELLS
from ..ops.layer_ops import Activation, cell_step, recur, recur_in_steps, recur_once
from ..ops.views import copy_of_region
from ..tensor import Tensor, as_tensor
from . import functional
from .functional import layers as F
from .functional.sequences import lengths_and_mask, unpadded_steps
from .layers import draw_uniform, uniform_parameter
from .module import Module, check_size

#: h, or for an LSTM, (h, c).
State: TypeAlias = Tensor | tuple[Tensor, Tensor]
_State = TypeVar("_State", bound=State, covariant=True)
#: The kernel has tanh in every cell, and the next two in Elman's. The rest run as plain ops.
NONLINEARITIES = (
    *("tanh", "relu", "sigmoid"),
    *("linear", "elu", "selu", "gelu", "silu", "softplus", "softsign"),
)


class _RecurrentBase(Module, Generic[_State]):
    """The base of the layers and cells. Its weights have the same names as in PyTorch."""

    _cell: str  # its key in the kernels' CELLS
    nonlinearity = "tanh"

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        if self.nonlinearity not in NONLINEARITIES:
            raise ValueError(f"nonlinearity is one of {NONLINEARITIES}, not {self.nonlinearity!r}")
        self.input_size = check_size("input_size", input_size)
        self.hidden_size = check_size("hidden_size", hidden_size)
        self.bias = bool(bias)

    def _activation(self) -> Activation | None:
        """Return the nonlinearity as a function, unless the kernel's cell has it."""
        if self.nonlinearity in ("tanh", self._cell):
            return None
        return (
            as_tensor if self.nonlinearity == "linear" else getattr(functional, self.nonlinearity)
        )

    def _add_weights(self, suffix: str, inputs: int, dtype: DTypeLike | None) -> None:
        width, gate_rows = self.hidden_size, CELLS[self._cell].sums * self.hidden_size
        shapes = {"weight_ih": (gate_rows, inputs), "weight_hh": (gate_rows, width)}
        for name, shape in (shapes | {"bias_ih": (gate_rows,), "bias_hh": (gate_rows,)}).items():
            wanted = self.bias or name in shapes
            setattr(self, name + suffix, uniform_parameter(shape, width, dtype) if wanted else None)

    def reset_parameters(self) -> None:
        """Draw the weights again."""
        draw_uniform(self.hidden_size, *self.parameters())

    def _operands(self, x: TensorLike, suffix: str) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the input projection, then W_hh, then the bias that goes with that."""
        input_bias, hidden_bias = self._biases(suffix)
        projection = F.activated_linear(x, getattr(self, f"weight_ih{suffix}"), input_bias, None)
        return projection, getattr(self, f"weight_hh{suffix}"), hidden_bias

    def _biases(self, suffix: str) -> tuple[Tensor | None, Tensor | None]:
        """Return b_ih + b_hh and None. A GRU keeps them apart, as its reset gate scales b_hh."""
        pair = getattr(self, f"bias_ih{suffix}"), getattr(self, f"bias_hh{suffix}")
        return (pair[0] + pair[1], None) if self.bias and self._cell != "gru" else pair

    def _state_parts(
        self, hx: TensorLike | None, leading: tuple[int, ...], like: Tensor
    ) -> list[Tensor]:
        """Return [h], or an LSTM's [h, c]."""
        count, shape = CELLS[self._cell].states, (*leading, self.hidden_size)
        if hx is None:
            return [zeros(shape, dtype=like.dtype)] * count
        if count == 1:
            parts = [as_tensor(hx, like.dtype)]
        elif isinstance(hx, tuple | list) and len(hx) == count:
            parts = [as_tensor(part, like.dtype) for part in hx]
        else:
            raise TypeError(f"an LSTM's state is a pair (h, c), each of shape {shape}")
        for part in parts:
            if part.shape != shape:
                raise ValueError(f"the state has shape {part.shape}, but this input needs {shape}")
        return parts


class _Cell(_RecurrentBase[_State]):
    """The base of the cells, which take one step."""

    weight_ih: Tensor
    weight_hh: Tensor

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        dtype: DTypeLike | None = None,
        *,
        device: object = None,
    ) -> None:
        check_device(device)
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", input_size, dtype)

    def forward(self, x: TensorLike, hx: TensorLike | None = None) -> _State:
        is_gated, dtype = self._cell in ("lstm", "gru"), self.weight_hh.dtype
        if (
            is_gated
            and type(x) is Tensor
            and x.shape[1:] == (self.input_size,)
            and x.dtype is dtype
        ):
            after = self._gated_step(x, self._state_parts(hx, x.shape[:1], x))
        else:
            projection, weight, bias = self._operands(x, "")
            before = self._state_parts(hx, projection.shape[:-1], projection)
            after = cell_step(self._cell, projection, before, weight, bias, self._activation())
        return tuple(after) if len(after) > 1 else after[0]  # type: ignore[return-value]

    def _gated_step(self, x: Tensor, before: list[Tensor]) -> list[Tensor]:
        """Return what `cell_step` does, from one kernel instead of a dozen."""
        first = concatenate(before, 1) if len(before) > 1 else before[0]
        input_bias, bias = self._biases("")
        states = recur_once(x, self.weight_ih, input_bias, first, self.weight_hh, bias, self._cell)
        # These are copies, as backward reads the states and the caller may write to the results.
        regions = _parts_of_last_state(states._array.layout, self.hidden_size)
        return [copy_of_region(states, region) for region in regions]


@lru_cache(maxsize=64)
def _parts_of_last_state(states: Layout, width: int) -> list[StridedView]:
    starts = range(0, states.shape[2], width)
    return [sliced(states, (slice(None), -1, slice(start, start + width))) for start in starts]


class RecurrentStack(_RecurrentBase[_State]):
    """The base of RNN, LSTM and GRU: stacked layers that each run over a whole sequence."""

    weight_ih_l0: Tensor
    recurrent_dropout = 0.0

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool | None = None,
        dropout: float = 0.0,
        bidirectional: bool = False,
        dtype: DTypeLike | None = None,
        *,
        proj_size: int = 0,
        device: object = None,
        nonlinearity: str = "tanh",
        recurrent_dropout: float = 0.0,
    ) -> None:
        check_device(device)
        if recurrent_dropout:  # these two are printed and saved only if they are changed
            self.recurrent_dropout = F.check_dropout(recurrent_dropout)
        if nonlinearity != self.nonlinearity:
            self.nonlinearity = nonlinearity
        if proj_size:
            raise ValueError("proj_size is not supported; put a Linear after the layer instead")
        if batch_first is None:
            raise TypeError(
                f"{type(self).__name__} needs batch_first=True for (batch, steps, features) input, "
                "as in Keras, or batch_first=False for (steps, batch, features), as in PyTorch"
            )
        super().__init__(input_size, hidden_size, bias)
        self.num_layers = check_size("num_layers", num_layers)
        self.batch_first = bool(batch_first)
        self.dropout = F.check_dropout(dropout)
        self.bidirectional = bool(bidirectional)
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            inputs = hidden_size * len(suffixes) if layer else input_size
            for suffix in suffixes:
                self._add_weights(suffix, inputs, dtype)

    def flatten_parameters(self) -> None:
        """Do nothing. PyTorch code calls this to arrange the weights for a GPU."""

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def forward(
        self, x: TensorLike, hx: TensorLike | None = None, lengths: TensorLike | None = None
    ) -> tuple[Tensor, _State]:
        x = as_tensor(x, self.weight_ih_l0.dtype)
        time_axis = 1 if self.batch_first and x.ndim == 3 else 0
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size or not x.shape[time_axis]:
            order = "batch, steps" if self.batch_first else "steps, batch"
            raise ValueError(
                f"this {type(self).__name__} needs input of shape ({order}, {self.input_size}) "
                f"with at least one step, not {x.shape}"
            )
        states = self.num_layers * (2 if self.bidirectional else 1)
        if x.ndim == 2:
            lengths = None if lengths is None else as_tensor(lengths).ravel()
            outputs, last = self._run(
                x[None], self._joined_state(hx, (states,), x)[:, None], lengths
            )
            return outputs[0], self._split_state(last[:, 0])
        x = x if self.batch_first else x.swapaxes(0, 1)
        outputs, last = self._run(x, self._joined_state(hx, (states, x.shape[0]), x), lengths)
        return outputs if self.batch_first else outputs.swapaxes(0, 1), self._split_state(last)

    def _joined_state(
        self, hx: TensorLike | None, leading: tuple[int, ...], like: Tensor
    ) -> Tensor:
        """Return the state as the kernel keeps it: an LSTM's h and c lie side by side."""
        parts = self._state_parts(hx, leading, like)
        return concatenate(parts, -1) if len(parts) > 1 else parts[0]

    def _split_state(self, state: Tensor) -> _State:
        parts = tuple(x.clone() for x in state.split(2, axis=-1)) if self._cell == "lstm" else state
        return parts  # type: ignore[return-value]

    def _run(self, x: Tensor, first: Tensor, lengths: TensorLike | None) -> tuple[Tensor, Tensor]:
        """Run on (batch, steps, features). `first` has a state for each layer and direction."""
        if lengths is not None:
            lengths, mask = lengths_and_mask(lengths, x)
            x = where(mask, x, 0)  # even NaN in the padding must not reach a gradient

        last: list[Tensor] = []
        for layer in range(self.num_layers):
            if layer:
                x = F.dropout(x, self.dropout, self.training)
            outputs = []
            for reverse, suffix in zip((False, True), self._suffixes(layer)):
                projection, weight, bias = self._operands(x, suffix)
                start = first[len(last)]
                # These have one step more than x: the first state, at the end where it starts.
                states = self._recur(projection, start, weight, bias, lengths, self._cell, reverse)
                steps = slice(-1) if reverse else slice(1, None)
                outputs.append(states[:, steps, : self.hidden_size])
                last.append(states[:, 0] if reverse else states[:, -1])
            x = concatenate(outputs, -1) if self.bidirectional else outputs[0]
        return x if lengths is None else where(mask, x, 0), stack(last)

    def _recur(self, projection: Tensor, *operands: Any) -> Tensor:
        """Call `recur`, or its form in plain ops for what the kernel lacks."""
        activation, kept = self._activation(), None
        if self.recurrent_dropout and self.training:
            shape = len(projection), self.hidden_size
            kept = F.dropout(ones(shape, dtype=projection.dtype), self.recurrent_dropout)
        if activation is None and kept is None:
            return recur(projection, *operands)
        return recur_in_steps(projection, *operands, activation=activation, kept=kept)


class _Elman(_RecurrentBase[Tensor]):
    """Names the kernel's cell after the nonlinearity."""

    @property
    def _cell(self) -> str:  # type: ignore[override]
        return self.nonlinearity if self.nonlinearity in CELLS else "tanh"


class RNN(_Elman, RecurrentStack[Tensor]):
    """Elman's layers: h' = f(x W_ihᵀ + b_ih + h W_hhᵀ + b_hh). It returns (outputs, last state).

    With D = 2 if bidirectional, else 1, and (batch, steps) swapped unless `batch_first`:

        x        (batch, steps, input_size), or (steps, input_size) for one sequence
        hx       (num_layers · D, batch, hidden_size), the first state; zero by default
        lengths  (batch,), for sequences padded at the end; padding has no effect
        outputs  (batch, steps, D · hidden_size), zero at padded steps
        state    like hx: each layer's state after its last unpadded step

    Args:
        input_size: The number of features at each step.
        hidden_size: The width of the state h.
        num_layers: The number of stacked layers. Each reads the outputs of the one before.
        nonlinearity: The function f: "tanh", "relu" or "sigmoid". "linear", "elu", "selu", "gelu",
            "silu", "softplus" and "softsign" work too, but run more slowly.
        bias: Whether to learn the biases b_ih and b_hh.
        batch_first: True for (batch, steps, features) input, and False for
            (steps, batch, features). It must be given.
        dropout: The dropout probability between stacked layers, while training.
        bidirectional: Whether each layer also reads the sequence backwards, with weights of its
            own. The outputs of the two directions are concatenated.
        dtype: The dtype of the parameters, or None for the default float.
        proj_size: Must be 0, as the state cannot be projected.
        device: None or "cpu".
        recurrent_dropout: The dropout probability for the h that W_hh reads, while training. One
            mask serves all the steps of a sequence. It runs more slowly.

    Call:
        `layer(x, hx=None, lengths=None)` returns (outputs, state), with the shapes above.

    Raises:
        TypeError: If `batch_first` is not given.

    Example:
        >>> outputs, h = nn.RNN(3, 8, batch_first=True)(pg.ones(2, 5, 3), lengths=[5, 2])
        >>> outputs.shape, h.shape
        ((2, 5, 8), (1, 2, 8))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool | None = None,
        dropout: float = 0.0,
        bidirectional: bool = False,
        dtype: DTypeLike | None = None,
        *,
        proj_size: int = 0,
        device: object = None,
        recurrent_dropout: float = 0.0,
    ) -> None:
        self.nonlinearity = nonlinearity
        options = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(
            *options,
            dtype,
            proj_size=proj_size,
            device=device,
            nonlinearity=nonlinearity,
            recurrent_dropout=recurrent_dropout,
        )


class LSTM(RecurrentStack[tuple[Tensor, Tensor]]):
    """c' = σ(f) c + σ(i) tanh g, and h' = σ(o) tanh c'. Shapes are as in `RNN`, for a state (h, c).

    i, f, g and o are the four quarters of x W_ihᵀ + b_ih + h W_hhᵀ + b_hh.

    Args:
        input_size: The number of features at each step.
        hidden_size: The width of the hidden state h, and of the cell state c.
        num_layers: The number of stacked layers. Each reads the outputs of the one before.
        bias: Whether to learn the biases b_ih and b_hh.
        batch_first: True for (batch, steps, features) input, and False for
            (steps, batch, features). It must be given.
        dropout: The dropout probability between stacked layers, while training.
        bidirectional: Whether each layer also reads the sequence backwards, with weights of its
            own. The outputs of the two directions are concatenated.
        dtype: The dtype of the parameters, or None for the default float.
        proj_size: Must be 0, as the state cannot be projected.
        device: None or "cpu".
        nonlinearity: What takes the place of tanh, named as in `RNN`. Any other runs more slowly.
        recurrent_dropout: As in `RNN`.

    Call:
        `layer(x, hx=None, lengths=None)` returns (outputs, (h, c)). hx is also a pair (h, c).

    Raises:
        TypeError: If `batch_first` is not given.

    Example:
        >>> outputs, (h, c) = nn.LSTM(3, 8, num_layers=2, batch_first=True)(pg.ones(4, 5, 3))
        >>> outputs.shape, h.shape, c.shape
        ((4, 5, 8), (2, 4, 8), (2, 4, 8))
    """

    _cell = "lstm"


class GRU(RecurrentStack[Tensor]):
    """h' = (1 - σ(z)) n + σ(z) h, with n = tanh(xₙ + σ(r) hₙ). Shapes are as in `RNN`.

    r and z are the first two thirds of (x W_ihᵀ + b_ih) + (h W_hhᵀ + b_hh), and xₙ and hₙ the last
    third of each.

    Args:
        input_size: The number of features at each step.
        hidden_size: The width of the state h.
        num_layers: The number of stacked layers. Each reads the outputs of the one before.
        bias: Whether to learn the biases b_ih and b_hh.
        batch_first: True for (batch, steps, features) input, and False for
            (steps, batch, features). It must be given.
        dropout: The dropout probability between stacked layers, while training.
        bidirectional: Whether each layer also reads the sequence backwards, with weights of its
            own. The outputs of the two directions are concatenated.
        dtype: The dtype of the parameters, or None for the default float.
        proj_size: Must be 0, as the state cannot be projected.
        device: None or "cpu".
        nonlinearity: What takes the place of tanh, named as in `RNN`. Any other runs more slowly.
        recurrent_dropout: As in `RNN`.

    Call:
        `layer(x, hx=None, lengths=None)` returns (outputs, state).

    Raises:
        TypeError: If `batch_first` is not given.

    Example:
        >>> outputs, h = nn.GRU(3, 8, batch_first=True, bidirectional=True)(pg.ones(4, 5, 3))
        >>> outputs.shape, h.shape
        ((4, 5, 16), (2, 4, 8))
    """

    _cell = "gru"


class RNNCell(_Elman, _Cell[Tensor]):
    """One step of `RNN`: x (batch, input_size) and h (batch, hidden_size), or zeros, give h'.

    Args:
        input_size: The number of features at each step.
        hidden_size: The width of the state h.
        bias: Whether to learn the biases b_ih and b_hh.
        nonlinearity: The activation, named as in `RNN`.
        dtype: The dtype of the parameters, or None for the default float.
        device: None or "cpu".

    Call:
        `cell(x, hx=None)` returns the next h.

    Example:
        >>> cell, x = nn.RNNCell(3, 8), pg.ones(2, 3)
        >>> h = cell(x)
        >>> cell(x, h).shape
        (2, 8)
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        dtype: DTypeLike | None = None,
        *,
        device: object = None,
    ) -> None:
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, bias, dtype, device=device)


class LSTMCell(_Cell[tuple[Tensor, Tensor]]):
    """One step of `LSTM`: x (batch, input_size) and (h, c), or zeros, give (h', c').

    Args:
        input_size: The number of features at each step.
        hidden_size: The width of the hidden state h, and of the cell state c.
        bias: Whether to learn the biases b_ih and b_hh.
        dtype: The dtype of the parameters, or None for the default float.
        device: None or "cpu".

    Call:
        `cell(x, hx=None)` returns the next (h, c), each of shape (batch, hidden_size).

    Example:
        >>> cell, x = nn.LSTMCell(3, 8), pg.ones(2, 3)
        >>> h, c = cell(x)
        >>> h, c = cell(x, (h, c))
        >>> h.shape, c.shape
        ((2, 8), (2, 8))
    """

    _cell = "lstm"


class GRUCell(_Cell[Tensor]):
    """One step of `GRU`: x (batch, input_size) and h (batch, hidden_size), or zeros, give h'.

    Args:
        input_size: The number of features at each step.
        hidden_size: The width of the state h.
        bias: Whether to learn the biases b_ih and b_hh.
        dtype: The dtype of the parameters, or None for the default float.
        device: None or "cpu".

    Call:
        `cell(x, hx=None)` returns the next h.

    Example:
        >>> cell, x = nn.GRUCell(3, 8), pg.ones(2, 3)
        >>> h = cell(x)
        >>> cell(x, h).shape
        (2, 8)
    """

    _cell = "gru"


#: The layer that each value of a network's `cell=` argument stands for.
BY_CELL: dict[str, Callable[..., RecurrentStack[State]]] = {"rnn": RNN, "lstm": LSTM, "gru": GRU}


def check_cell(cell: str) -> str:
    """Return the name if it is that of a recurrent layer."""
    if cell not in BY_CELL:
        raise ValueError(f"cell is one of {list(BY_CELL)}, not {cell!r}")
    return cell


class Recurrent(Module):
    """A recurrent layer that returns one tensor, so that it fits in a Sequential.

    From (batch, steps, input_size) to (batch, hidden_size): the state after the last unpadded step.

    Args:
        input_size: The number of features at each step.
        hidden_size: The width of the state h.
        cell: The kind of recurrent layer: "rnn", "lstm" or "gru".
        return_sequences: If True, it returns the state at every step, of shape
            (batch, steps, hidden_size), with zeros at padded steps.
        nonlinearity: What takes the place of tanh, named as in `RNN`.
        bias: Whether to learn biases.
        bidirectional: Whether to read the sequence backwards too, with other weights. The two
            results are concatenated, so the output's width is 2 · hidden_size.
        dropout: The dropout probability for the input's features, while training. One mask serves
            all the steps of a sequence, as in Keras.
        recurrent_dropout: The same for the state, as in `RNN`.

    Call:
        `layer(x, lengths=None, carry=None, padding_mask=None)`. `lengths` (batch,) gives each
        sequence's length before padding. With a `Carry`, it starts from the state in which its last
        call ended. For padding that is not at the end, give `padding_mask` (batch, steps), which is
        True at the steps to skip. As in Keras, those repeat the output before them, or give zeros
        if the layer is bidirectional.

    Example:
        >>> net = nn.Sequential(nn.Recurrent(3, 8, cell="gru"), nn.Linear(8, 1))
        >>> net(pg.ones(2, 5, 3), lengths=[5, 2]).shape
        (2, 1)
    """

    # These become attributes only if they are changed, so that few are printed and saved.
    bidirectional = False
    dropout = recurrent_dropout = 0.0

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        cell: str = "rnn",
        return_sequences: bool = False,
        nonlinearity: str = "tanh",
        bias: bool = True,
        bidirectional: bool = False,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
    ) -> None:
        self.input_size = check_size("input_size", input_size)
        self.hidden_size = check_size("hidden_size", hidden_size)
        self.cell = check_cell(cell)
        self.return_sequences = bool(return_sequences)
        self.nonlinearity = nonlinearity
        self.bias = bool(bias)
        extras = {"bidirectional": bool(bidirectional), "recurrent_dropout": recurrent_dropout}
        for name, value in (extras | {"dropout": F.check_dropout(dropout)}).items():
            if value:
                setattr(self, name, value)
        options = {"bias": bias, "nonlinearity": nonlinearity, **extras}
        self.rnn = BY_CELL[cell](input_size, hidden_size, batch_first=True, **options)

    def forward(
        self,
        x: TensorLike,
        lengths: TensorLike | None = None,
        carry: Carry | None = None,
        padding_mask: TensorLike | None = None,
    ) -> Tensor:
        x = as_tensor(x, self.rnn.weight_ih_l0.dtype)
        if x.ndim != 3:
            raise ValueError(
                f"this Recurrent needs input of shape (batch, steps, {self.input_size}), not "
                f"{x.shape}"
            )
        if carry and self.bidirectional:
            raise ValueError("a bidirectional layer needs whole sequences, so it takes no carry=")
        if self.dropout and self.training:
            x = x * F.dropout(ones(len(x), 1, self.input_size, dtype=x.dtype), self.dropout)
        if padding_mask is not None:
            return self._skipping(x, unpadded_steps(x, lengths, padding_mask), carry)
        return self._run(x, lengths, carry)

    def _run(self, x: Tensor, lengths: TensorLike | None, carry: Carry | None) -> Tensor:
        states, last = carry.run(self.rnn, x, lengths) if carry else self.rnn(x, None, lengths)
        if self.return_sequences:
            return states
        h = _as_parts(last)[0]
        return concatenate([h[-2], h[-1]], -1) if self.bidirectional else h[-1]

    def _skipping(self, x: Tensor, is_kept: Tensor, carry: Carry | None) -> Tensor:
        """Move the steps that are kept to the front, run on those, and move the outputs back."""
        rows, steps = arange(len(x))[:, None], arange(x.shape[1], dtype=FLOAT64)
        order = where(is_kept, steps, steps + len(steps)).argsort(axis=1)
        kept_so_far = is_kept._cast(FLOAT64).cumsum(axis=1)
        y = self._run(x[rows, order], kept_so_far[:, -1]._cast(INT64), carry)
        if not self.return_sequences:
            return y
        has_output = is_kept if self.bidirectional else kept_so_far > 0
        return where(has_output[..., None], y[rows, (kept_so_far - 1).clip(0)._cast(INT64)], 0)


class Carry:
    """Holds networks' states from one chunk of their sequences to the next: `net(x, carry=carry)`.

    No gradient flows back through it, which is truncated backpropagation through time. Each batch
    size has a state of its own.

    Example:
        >>> layer, x, carry = nn.Recurrent(3, 8), pg.randn(2, 6, 3), nn.Carry()
        >>> first = layer(x[:, :4], carry=carry)
        >>> second = layer(x[:, 4:], carry=carry)  # goes on from step 4
        >>> np.allclose(second.tolist(), layer(x).tolist(), atol=1e-5)
        True
    """

    def __init__(self) -> None:
        self._states: dict[tuple[Module, int], list[Tensor]] = {}

    def reset(self, when: bool | Tensor = True) -> None:
        """Set the states to zero, so that the next call starts new sequences.

        Args:
            when: Whether to do so. It may be a bool tensor, for use under `jit`.
        """
        for parts in self._states.values():
            for part in parts:
                part.copy_(where(when, 0, part))

    def run(
        self, layer: RecurrentStack[_State], x: Tensor, lengths: TensorLike | None = None
    ) -> tuple[Tensor, _State]:
        """Call a batch-first recurrent layer from the state in which its last call ended.

        Args:
            layer: An `RNN`, `LSTM` or `GRU` with batch_first=True.
            x: The next chunk, of shape (batch, steps, features).
            lengths: The length of each sequence within this chunk, of shape (batch,), or None.

        Returns:
            What the layer returns: (outputs, last state).
        """
        key, first = (layer, len(x)), None
        if (stored := self._states.get(key)) is not None:
            first = tuple(part.clone() for part in stored) if len(stored) > 1 else stored[0].clone()
        outputs, state = layer(x, first, lengths)
        parts = _as_parts(state)
        if stored is None:
            self._states[key] = [part.detach().clone() for part in parts]
        else:
            for old, new in zip(stored, parts):
                old.copy_(new.detach())  # in place, so that a replay sees it
        return outputs, state


def _as_parts(state: State) -> tuple[Tensor, ...]:
    return state if isinstance(state, tuple) else (state,)


def top_hidden_state(state: State) -> Tensor:
    """Return the last layer's h, of shape (batch, hidden_size)."""
    return _as_parts(state)[0][-1]
