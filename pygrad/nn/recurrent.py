"""Elman's recurrent network: h' = f(x W_ihᵀ + b_ih + h W_hhᵀ + b_hh), with f tanh or ReLU."""

from typing import Any

from ..creation import zeros
from ..functions import concatenate, stack, where
from ..ops.recurrence import elman
from ..tensor import Tensor, as_tensor
from .functional import layers as F
from .functional.padding import real_steps
from .layers import uniform_parameter
from .module import Module, check_size


class _Elman(Module):
    def __init__(self, input_size: int, hidden_size: int, bias: bool, nonlinearity: str) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"nonlinearity is 'tanh' or 'relu', not {nonlinearity!r}")
        self.input_size = check_size("input_size", input_size)
        self.hidden_size = check_size("hidden_size", hidden_size)
        self.bias = bool(bias)
        self.nonlinearity = nonlinearity

    def _add_weights(self, suffix: str, inputs: int, dtype: Any) -> None:
        width = self.hidden_size
        shapes = {"weight_ih": (width, inputs), "weight_hh": (width, width)}
        for name, shape in (shapes | {"bias_ih": (width,), "bias_hh": (width,)}).items():
            wanted = self.bias or name in shapes
            setattr(self, name + suffix, uniform_parameter(shape, width, dtype) if wanted else None)

    def _drive(self, x: Any, suffix: str) -> Tensor:
        """Return the part of the sum that does not depend on the state."""
        bias = (
            getattr(self, f"bias_ih{suffix}") + getattr(self, f"bias_hh{suffix}")
            if self.bias
            else None
        )
        return F.activated_linear(x, getattr(self, f"weight_ih{suffix}"), bias, None)


def _state(hx: Any, shape: tuple[int, ...], like: Tensor) -> Tensor:
    state = zeros(shape, dtype=like.dtype) if hx is None else as_tensor(hx, like.dtype)
    if state.shape != shape:
        raise ValueError(f"the state has shape {state.shape}, but this input needs {shape}")
    return state


class RNNCell(_Elman):
    """One step: x (batch, input_size) and h (batch, hidden_size), zero by default, give h'."""

    weight_hh: Tensor

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, nonlinearity)
        self._add_weights("", input_size, dtype)

    def forward(self, x: Any, hx: Any = None) -> Tensor:
        drive = self._drive(x, "")
        total = drive + F.linear(_state(hx, drive.shape, drive), self.weight_hh)
        return total.tanh() if self.nonlinearity == "tanh" else total.relu()


class RNN(_Elman):
    """A whole sequence through stacked Elman layers. Calling it returns (outputs, last state).

    With D = 2 if bidirectional, else 1, and (batch, steps) swapped unless `batch_first`:

        x        (batch, steps, input_size), or (steps, input_size) for one sequence
        hx       (num_layers · D, batch, hidden_size), zero by default
        lengths  (batch,), for sequences padded at the end; padding has no effect
        outputs  (batch, steps, D · hidden_size), zero at padded steps
        state    like hx: each layer's state after its last real step
    """

    weight_ih_l0: Tensor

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
        dtype: Any = None,
    ) -> None:
        if batch_first is None:
            raise TypeError(
                "RNN needs batch_first=True for (batch, steps, features) input, as in Keras, or "
                "batch_first=False for (steps, batch, features), as in PyTorch"
            )
        super().__init__(input_size, hidden_size, bias, nonlinearity)
        self.num_layers = check_size("num_layers", num_layers)
        self.batch_first = bool(batch_first)
        self.dropout = F.check_dropout(dropout)
        self.bidirectional = bool(bidirectional)
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            for suffix in suffixes:
                self._add_weights(
                    suffix, hidden_size * len(suffixes) if layer else input_size, dtype
                )

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def forward(self, x: Any, hx: Any = None, lengths: Any = None) -> tuple[Tensor, Tensor]:
        x = as_tensor(x, self.weight_ih_l0.dtype)
        time_axis = int(self.batch_first and x.ndim == 3)
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size or not x.shape[time_axis]:
            order = "batch, steps" if self.batch_first else "steps, batch"
            raise ValueError(
                f"this RNN needs input of shape ({order}, {self.input_size}) with at least one "
                f"step, not {x.shape}"
            )
        slots = self.num_layers * (1 + self.bidirectional)
        if x.ndim == 2:
            first = _state(hx, (slots, self.hidden_size), x)[:, None]
            lengths = None if lengths is None else as_tensor(lengths).flatten()
            outputs, last = self._run(x[None], first, lengths)
            return outputs[0], last[:, 0]
        x = x if self.batch_first else x.swapaxes(0, 1)
        outputs, last = self._run(x, _state(hx, (slots, x.shape[0], self.hidden_size), x), lengths)
        return outputs if self.batch_first else outputs.swapaxes(0, 1), last

    def _run(self, x: Tensor, first: Tensor, lengths: Any) -> tuple[Tensor, Tensor]:
        """Run on (batch, steps, features)."""
        if lengths is not None:
            lengths, real = real_steps(lengths, x)
            x = where(real, x, 0)  # even NaN in the padding must not reach a gradient

        last: list[Tensor] = []
        for layer in range(self.num_layers):
            x, outputs = F.dropout(x, self.dropout, self.training) if layer else x, []
            for reverse, suffix in zip((False, True), self._suffixes(layer)):
                weight = getattr(self, f"weight_hh{suffix}")
                drive, start = self._drive(x, suffix), first[len(last)]
                states = elman(drive, start, weight, lengths, self.nonlinearity, reverse)
                outputs.append(states[:, :-1] if reverse else states[:, 1:])
                last.append(states[:, 0] if reverse else states[:, -1])
            x = concatenate(outputs, -1) if self.bidirectional else outputs[0]
        return x if lengths is None else where(real, x, 0), stack(last)
