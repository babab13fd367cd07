"""Layers, activations and losses as plain functions."""

from typing import TYPE_CHECKING

from ...lazy import loader
from .convolution import (
    avg_pool1d,
    avg_pool2d,
    conv1d,
    conv2d,
    conv_transpose1d,
    conv_transpose2d,
    max_pool1d,
    max_pool2d,
    pad,
)
from .layers import (
    bilinear,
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
)
from .losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    half_sse_loss,
    huber_loss,
    l1_loss,
    mse_loss,
    nll_loss,
    perceptron_loss,
    smooth_l1_loss,
)
from .normalization import batch_norm, group_norm, instance_norm, layer_norm, rms_norm

# isort: off
if TYPE_CHECKING:
    from .activations import (
        celu, glu, gumbel_softmax, hardshrink, hardsigmoid, hardswish, hardtanh, logsigmoid, mish,
        prelu, relu6, selu, softmin, softshrink, softsign, tanhshrink, threshold,
    )  # fmt: skip
    from .attention import scaled_dot_product_attention
    from .bags import embedding_bag
    from .distances import (
        cosine_embedding_loss, cosine_similarity, hinge_embedding_loss, margin_ranking_loss,
        normalize, pairwise_distance, triplet_margin_loss,
    )  # fmt: skip
    from .dropouts import dropout1d, dropout2d, dropout3d
    from .likelihoods import gaussian_nll_loss, kl_div, poisson_nll_loss, soft_margin_loss
    from .resampling import (
        adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d, adaptive_max_pool1d,
        adaptive_max_pool2d, adaptive_max_pool3d, interpolate, pixel_shuffle, pixel_unshuffle,
    )  # fmt: skip
else:  # a type checker would take any misspelt name from `__getattr__`
    __getattr__, __dir__ = loader(
        __name__, "activations", "dropouts", "resampling", "distances", "likelihoods", "bags",
        "attention",
    )  # fmt: skip


__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "batch_norm",
    "bilinear", "binary_cross_entropy", "binary_cross_entropy_with_logits", "celu", "conv1d",
    "conv2d", "conv_transpose1d", "conv_transpose2d", "cosine_embedding_loss", "cosine_similarity",
    "cross_entropy", "dropout", "dropout1d", "dropout2d", "dropout3d", "elu", "embedding",
    "embedding_bag", "gaussian_nll_loss", "gelu", "glu", "group_norm", "gumbel_softmax",
    "half_sse_loss", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "hinge_embedding_loss",
    "huber_loss", "instance_norm", "interpolate", "kl_div", "l1_loss", "layer_norm", "leaky_relu",
    "linear", "log_softmax", "logsigmoid", "margin_ranking_loss", "max_pool1d", "max_pool2d",
    "mish", "mse_loss", "nll_loss", "normalize", "one_hot", "pad", "pairwise_distance",
    "perceptron_loss", "pixel_shuffle", "pixel_unshuffle", "poisson_nll_loss", "prelu", "relu",
    "relu6", "rms_norm", "scaled_dot_product_attention", "selu", "sigmoid", "silu",
    "smooth_l1_loss", "soft_margin_loss", "softmax", "softmin", "softplus", "softshrink",
    "softsign", "step", "tanh", "tanhshrink", "threshold", "triplet_margin_loss",
]  # fmt: skip
