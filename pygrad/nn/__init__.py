"""Layers, networks and losses."""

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
from .layers import Dropout, Embedding, Flatten, Identity, Linear, Sequential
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
from .networks import MLP, Perceptron
from .normalization import Normalization
from .recurrent import RNN, RNNCell
from .recurrent_layer import Recurrent
from .sequences import Carry, EncoderDecoder, ManyToMany, ManyToOne, OneToMany

__all__ = [
    "ELU",
    "GELU",
    "MLP",
    "RNN",
    "BCELoss",
    "BCEWithLogitsLoss",
    "Carry",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "EncoderDecoder",
    "Flatten",
    "HalfSSELoss",
    "HuberLoss",
    "Identity",
    "L1Loss",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MSELoss",
    "ManyToMany",
    "ManyToOne",
    "Module",
    "NLLLoss",
    "Normalization",
    "OneToMany",
    "Parameter",
    "Perceptron",
    "PerceptronLoss",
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
    "functional",
    "init",
    "utils",
]
