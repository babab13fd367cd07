"""Layers, networks and losses.

A layer is a Module that holds its settings and parameters. Its arithmetic is in `functional`.
"""

from typing import TYPE_CHECKING, NoReturn

from ..hints import missing
from . import functional, init, utils
from .activations import (
    ELU,
    GELU,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Step,
    Tanh,
)
from .attention import MultiheadAttention
from .convolution import AvgPool2d, Conv1d, Conv2d, MaxPool2d, ZeroPad1d, ZeroPad2d
from .layers import Dropout, Embedding, Flatten, Identity, Linear, Permute, Sequential
from .losses import (
    BCELoss,
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    HalfSSELoss,
    HuberLoss,
    L1Loss,
    MSELoss,
    NLLLoss,
    PerceptronLoss,
)
from .module import Module, Parameter
from .networks import MLP, EncoderDecoder, ManyToMany, ManyToOne, OneToMany, Perceptron
from .normalization import BatchNorm1d, BatchNorm2d, LayerNorm, Normalization
from .recurrent import GRU, LSTM, RNN, Carry, GRUCell, LSTMCell, Recurrent, RNNCell

if not TYPE_CHECKING:  # so that type checkers still report unknown names

    def __getattr__(name: str) -> NoReturn:
        missing(__name__, name)


__all__ = [
    "ELU",
    "GELU",
    "GRU",
    "LSTM",
    "MLP",
    "RNN",
    "AvgPool2d",
    "BCELoss",
    "BCEWithLogitsLoss",
    "BatchNorm1d",
    "BatchNorm2d",
    "Carry",
    "Conv1d",
    "Conv2d",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "EncoderDecoder",
    "Flatten",
    "GRUCell",
    "HalfSSELoss",
    "HuberLoss",
    "Identity",
    "L1Loss",
    "LSTMCell",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MSELoss",
    "ManyToMany",
    "ManyToOne",
    "MaxPool2d",
    "Module",
    "MultiheadAttention",
    "NLLLoss",
    "Normalization",
    "OneToMany",
    "Parameter",
    "Perceptron",
    "PerceptronLoss",
    "Permute",
    "RNNCell",
    "ReLU",
    "Recurrent",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Step",
    "Tanh",
    "ZeroPad1d",
    "ZeroPad2d",
    "functional",
    "init",
    "utils",
]
