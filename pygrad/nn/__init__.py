"""Layers, networks and losses.

A layer is a Module that holds its settings and parameters. Its arithmetic is in `functional`.
"""

from typing import TYPE_CHECKING

from ..lazy import loader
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
from .containers import ModuleDict, ModuleList, ParameterDict, ParameterList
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
from .normalization import BatchNorm1d, BatchNorm2d, Denormalization, LayerNorm, Normalization
from .recurrent import GRU, LSTM, RNN, Carry, GRUCell, LSTMCell, Recurrent, RNNCell

# isort: off
if TYPE_CHECKING:
    from .attention import MultiheadAttention
    from .function_layers import (
        AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveMaxPool1d, AdaptiveMaxPool2d, AvgPool1d, CELU,
        CosineEmbeddingLoss, CosineSimilarity, Dropout1d, Dropout2d, GLU, GaussianNLLLoss,
        Hardshrink, Hardsigmoid, Hardswish, Hardtanh, HingeEmbeddingLoss, KLDivLoss, LogSigmoid,
        MarginRankingLoss, MaxPool1d, Mish, PairwiseDistance, PixelShuffle, PixelUnshuffle,
        PoissonNLLLoss, ReLU6, ReflectionPad1d, ReflectionPad2d, ReplicationPad1d, ReplicationPad2d,
        SELU, SmoothL1Loss, SoftMarginLoss, Softmin, Softshrink, Softsign, Tanhshrink, Threshold,
        TripletMarginLoss, Unflatten, Upsample,
    )  # fmt: skip
    from .keras_layers import MaskZero, MeanPool, Rescaling, TimeDistributed
    from .table_encoder import TableEncoder
    from .text_encoder import TextEncoder
    from .transformer import (
        Transformer, TransformerDecoder, TransformerDecoderLayer, TransformerEncoder,
        TransformerEncoderLayer,
    )  # fmt: skip
    from .weighted_layers import (
        Bilinear, ConvTranspose1d, ConvTranspose2d, EmbeddingBag, GroupNorm, InstanceNorm1d,
        InstanceNorm2d, PReLU, RMSNorm,
    )  # fmt: skip
else:  # a type checker would take any misspelt name from `__getattr__`
    __getattr__, __dir__ = loader(
        __name__, "keras_layers", "function_layers", "weighted_layers", "attention", "transformer",
        "parameter", "table_encoder", "text_encoder",
    )  # fmt: skip


__all__ = [
    "CELU", "ELU", "GELU", "GLU", "GRU", "LSTM", "MLP", "RNN", "SELU", "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d", "AvgPool1d", "AvgPool2d",
    "BCELoss", "BCEWithLogitsLoss", "BatchNorm1d", "BatchNorm2d", "Bilinear", "Carry", "Conv1d",
    "Conv2d", "ConvTranspose1d", "ConvTranspose2d", "CosineEmbeddingLoss", "CosineSimilarity",
    "CrossEntropyLoss", "Denormalization", "Dropout", "Dropout1d", "Dropout2d", "Embedding",
    "EmbeddingBag", "EncoderDecoder", "Flatten", "GRUCell", "GaussianNLLLoss", "GroupNorm",
    "HalfSSELoss", "Hardshrink", "Hardsigmoid", "Hardswish", "Hardtanh", "HingeEmbeddingLoss",
    "HuberLoss", "Identity", "InstanceNorm1d", "InstanceNorm2d", "KLDivLoss", "L1Loss", "LSTMCell",
    "LayerNorm", "LeakyReLU", "Linear", "LogSigmoid", "LogSoftmax", "MSELoss", "ManyToMany",
    "ManyToOne", "MarginRankingLoss", "MaskZero", "MaxPool1d", "MaxPool2d", "MeanPool", "Mish",
    "Module", "ModuleDict", "ModuleList", "MultiheadAttention", "NLLLoss", "Normalization",
    "OneToMany", "PReLU", "PairwiseDistance", "Parameter", "ParameterDict", "ParameterList",
    "Perceptron", "PerceptronLoss", "Permute", "PixelShuffle", "PixelUnshuffle", "PoissonNLLLoss",
    "RMSNorm", "RNNCell", "ReLU", "ReLU6", "Recurrent", "ReflectionPad1d", "ReflectionPad2d",
    "ReplicationPad1d", "ReplicationPad2d", "Rescaling", "Sequential", "SiLU", "Sigmoid",
    "SmoothL1Loss", "SoftMarginLoss", "Softmax", "Softmin", "Softplus", "Softshrink", "Softsign",
    "Step", "TableEncoder", "Tanh", "Tanhshrink", "TextEncoder", "Threshold", "TimeDistributed",
    "Transformer", "TransformerDecoder", "TransformerDecoderLayer", "TransformerEncoder",
    "TransformerEncoderLayer", "TripletMarginLoss", "Unflatten", "Upsample", "ZeroPad1d",
    "ZeroPad2d", "functional", "init", "utils",
]  # fmt: skip
