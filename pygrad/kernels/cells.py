"""One step of each recurrent cell, in NumPy. These are the twins of csrc/kernels/cells.h."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .dtypes import NDArray
from .special import masked_product, sigmoid

GATE_PARTS = 4


class Cell(NamedTuple):
    """A cell's state and sums are these many times as wide as its h.

    forward(drive, sums, before) returns the state and the gates to keep. backward(d_state, after,
    before, gates) returns the gradients of the drive, of the sums, and directly of `before`.
    """

    name: str
    states: int
    sums: int
    forward: Callable[..., Any]
    backward: Callable[..., Any]


def _sigmoid_gradient(g: NDArray, out: NDArray) -> Any:
    return masked_product(g, out * (1 - out))


def _tanh_gradient(g: NDArray, out: NDArray) -> Any:
    return masked_product(g, 1 - out * out)


def _elman(name: str, activation: Callable[..., Any], gradient: Callable[..., Any]) -> Cell:
    return Cell(
        name, 1, 1,
        lambda drive, sums, before: (activation(drive + sums), None),
        lambda d_h, after, before, gates: [*[gradient(d_h, after)] * 2, np.zeros_like(after)],
    )  # fmt: skip


def _lstm_forward(drive: NDArray, sums: NDArray, before: NDArray) -> Any:
    i, f, g, o = np.hsplit(drive + sums, 4)
    i, f, g, o = sigmoid(i), sigmoid(f), np.tanh(g), sigmoid(o)
    c = f * np.hsplit(before, 2)[1] + i * g
    return np.hstack([o * np.tanh(c), c]), np.hstack([i, f, g, o])


def _lstm_backward(d_state: NDArray, after: NDArray, before: NDArray, gates: NDArray) -> Any:
    (i, f, g, o), (d_h, d_c) = np.hsplit(gates, 4), np.hsplit(d_state, 2)
    squashed = np.tanh(np.hsplit(after, 2)[1])
    d_c = d_c + _tanh_gradient(d_h * o, squashed)
    d_i, d_f = _sigmoid_gradient(d_c * g, i), _sigmoid_gradient(d_c * np.hsplit(before, 2)[1], f)
    d_sums = np.hstack([d_i, d_f, _tanh_gradient(d_c * i, g), _sigmoid_gradient(d_h * squashed, o)])
    return d_sums, d_sums, np.hstack([np.zeros_like(d_h), d_c * f])


def _gru_forward(drive: NDArray, sums: NDArray, before: NDArray) -> Any:
    (x_r, x_z, x_n), (h_r, h_z, h_n) = np.hsplit(drive, 3), np.hsplit(sums, 3)
    r, z = sigmoid(x_r + h_r), sigmoid(x_z + h_z)
    candidate = np.tanh(x_n + r * h_n)
    return candidate + z * (before - candidate), np.hstack([r, z, h_n, candidate])


def _gru_backward(d_h: NDArray, after: NDArray, before: NDArray, gates: NDArray) -> Any:
    r, z, h_n, candidate = np.hsplit(gates, 4)
    d_inner = _tanh_gradient(d_h * (1 - z), candidate)
    d_r, d_z = _sigmoid_gradient(d_inner * h_n, r), _sigmoid_gradient(d_h * (before - candidate), z)
    return np.hstack([d_r, d_z, d_inner]), np.hstack([d_r, d_z, d_inner * r]), d_h * z


CELLS = {
    "tanh": _elman("tanh", np.tanh, _tanh_gradient),
    "relu": _elman("relu", lambda x: np.maximum(x, 0), lambda g, out: np.where(out <= 0, 0, g)),
    "lstm": Cell("lstm", 2, 4, _lstm_forward, _lstm_backward),
    "gru": Cell("gru", 1, 3, _gru_forward, _gru_backward),
}
