"""Layers, activations and losses as plain functions."""

from .classification import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    nll_loss,
    perceptron_loss,
)
from .layers import (
    dropout,
    elu,
    embedding,
    gelu,
    leaky_relu,
    linear,
    log_softmax,
    one_hot,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
    step,
    tanh,
)  # fmt: skip
from .regression import half_sse_loss, huber_loss, l1_loss, mse_loss

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "dropout", "elu",
    "embedding", "gelu", "half_sse_loss", "huber_loss", "l1_loss", "leaky_relu", "linear",
    "log_softmax", "mse_loss", "nll_loss", "one_hot", "perceptron_loss", "relu", "sigmoid", "silu",
    "softmax", "softplus", "step", "tanh",
]  # fmt: skip
