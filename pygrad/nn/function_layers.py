"""The layers without weights that only pass their settings on to a function of `functional`."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from ..kernels.dtypes import TensorLike
from ..kernels.layout import integers, normalize_axis
from ..tensor import Tensor, as_tensor
from .convolution import ZeroPad1d, ZeroPad2d, _Pad
from .docstrings import args_from
from .functional import (
    activations,
    convolution,
    distances,
    dropouts,
    likelihoods,
    losses,
    resampling,
)
from .losses import _Loss
from .module import Module, check_not_data


class FunctionLayer(Module):
    """The base of those layers. Its arguments, and their documentation, are the function's."""

    __signature__: ClassVar[inspect.Signature]
    _settings: ClassVar[inspect.Signature]
    _function: ClassVar[Callable[..., Any]]
    _keywords: ClassVar[tuple[str, ...]]  # the attributes that the function is given

    def __init_subclass__(
        cls, function: Callable[..., Any] | None = None, inputs: int = 1, order: str = ""
    ) -> None:
        """Take as settings all but the function's first `inputs` arguments, or those in `order`."""
        if function is None:  # a user's subclass, which has a signature of its own
            cls.__signature__ = None  # type: ignore[assignment]
            return
        parameters = inspect.signature(function).parameters
        cls._function = staticmethod(function)
        cls._keywords = tuple(order.split() or list(parameters)[inputs:])
        settings = [parameters[name] for name in cls._keywords if name != "training"]
        cls.__signature__ = cls._settings = inspect.Signature(settings)
        if cls.__doc__ and function.__doc__:
            call = f"`layer({', '.join(list(parameters)[:inputs])})`"
            cls.__doc__ += f"\n\nCall:\n    {call}, with the shapes of `F.{function.__name__}`.\n\n"
            cls.__doc__ += _example_as_layer(function, cls.__name__, inputs)
            args_from(function)(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        check_not_data(self, *(x for x in args if not isinstance(x, list)))
        try:
            given = self._settings.bind(*args, **kwargs)
        except TypeError as error:
            names = ", ".join(self._settings.parameters)
            raise TypeError(f"{type(self).__name__}({names}): {error}") from None
        given.apply_defaults()
        for name, value in given.arguments.items():
            setattr(self, name, tuple(value) if isinstance(value, list) else value)

    if TYPE_CHECKING:  # which cannot see the settings

        def __getattr__(self, name: str) -> Any: ...

    def forward(self, *inputs: TensorLike, **named_inputs: TensorLike) -> Any:
        settings = {name: getattr(self, name) for name in self._keywords}
        return self._function(*inputs, **named_inputs, **settings)


def _example_as_layer(function: Callable[..., Any], layer: str, inputs: int) -> str:
    """Return the function's Example section, with F.f(x, k=1) written as nn.Layer(k=1)(x)."""

    def rewritten(line: re.Match[str]) -> str:
        tree = ast.parse(line[0])
        for call in list(ast.walk(tree)):
            if isinstance(call, ast.Call) and ast.unparse(call.func) == f"F.{function.__name__}":
                call.func = ast.Call(ast.Name(f"nn.{layer}"), call.args[inputs:], call.keywords)
                call.args, call.keywords = call.args[:inputs], []
        return ast.unparse(tree)

    text = inspect.cleandoc(function.__doc__ or "")
    return re.sub("(?<=>>> ).*", rewritten, text[text.index("Example:") :])


# Activations.


class SELU(FunctionLayer, function=activations.selu):
    """Returns 1.0507 elu(x, alpha=1.6733), which keeps standard normal values standardized."""


class CELU(FunctionLayer, function=activations.celu):
    """Returns x where x > 0, and alpha (exp(x / alpha) - 1) elsewhere."""


class Mish(FunctionLayer, function=activations.mish):
    """Returns x tanh(softplus(x))."""


class LogSigmoid(FunctionLayer, function=activations.logsigmoid):
    """Returns ln σ(x)."""


class Softsign(FunctionLayer, function=activations.softsign):
    """Returns x / (1 + |x|)."""


class Tanhshrink(FunctionLayer, function=activations.tanhshrink):
    """Returns x - tanh x."""


class Hardtanh(FunctionLayer, function=activations.hardtanh):
    """Returns x, but at least min_val and at most max_val."""


class ReLU6(FunctionLayer, function=activations.relu6):
    """Returns x, but at least 0 and at most 6."""


class Hardsigmoid(FunctionLayer, function=activations.hardsigmoid):
    """Returns x / 6 + 1 / 2, but at least 0 and at most 1."""


class Hardswish(FunctionLayer, function=activations.hardswish):
    """Returns x hardsigmoid(x)."""


class Threshold(FunctionLayer, function=activations.threshold):
    """Returns x where x > threshold, and `value` elsewhere."""


class Hardshrink(FunctionLayer, function=activations.hardshrink):
    """Returns x where |x| > lambd, and 0 elsewhere."""


class Softshrink(FunctionLayer, function=activations.softshrink):
    """Returns x moved towards 0 by lambd, and no further than 0."""


class GLU(FunctionLayer, function=activations.glu):
    """Returns a σ(b), where a and b are the two halves of x along an axis."""


class Softmin(FunctionLayer, function=activations.softmin, order="dim"):
    """Returns the softmax of -x."""


# Dropout of channels.


class Dropout1d(FunctionLayer, function=dropouts.dropout1d):
    """`Dropout` of whole channels of (batch, channels, length)."""


class Dropout2d(FunctionLayer, function=dropouts.dropout2d):
    """`Dropout` of whole channels of (batch, channels, height, width)."""


# Pooling and resizing.

_MAX_POOL_ORDER = "kernel_size stride padding dilation return_indices ceil_mode"


class MaxPool1d(FunctionLayer, function=convolution.max_pool1d, order=_MAX_POOL_ORDER):
    """The greatest value in each window of (batch, channels, length)."""


class AvgPool1d(FunctionLayer, function=convolution.avg_pool1d):
    """The mean of each window of (batch, channels, length)."""


class AdaptiveAvgPool1d(FunctionLayer, function=resampling.adaptive_avg_pool1d):
    """The means of a fixed number of windows that cover the last axis."""


class AdaptiveAvgPool2d(FunctionLayer, function=resampling.adaptive_avg_pool2d):
    """The means of a fixed number of windows that cover the last two axes."""


class AdaptiveMaxPool1d(FunctionLayer, function=resampling.adaptive_max_pool1d):
    """The greatest values in a fixed number of windows that cover the last axis."""


class AdaptiveMaxPool2d(FunctionLayer, function=resampling.adaptive_max_pool2d):
    """The greatest values in a fixed number of windows that cover the last two axes."""


class Upsample(FunctionLayer, function=resampling.interpolate):
    """Resizes sequences, images or volumes."""


class PixelShuffle(FunctionLayer, function=resampling.pixel_shuffle):
    """Spreads groups of r² channels over r by r pixels."""


class PixelUnshuffle(FunctionLayer, function=resampling.pixel_unshuffle):
    """Gathers blocks of r by r pixels into r² channels."""


# Distances and losses.


class CosineSimilarity(FunctionLayer, function=distances.cosine_similarity, inputs=2):
    """Returns the cosine of the angle between vectors."""


class PairwiseDistance(FunctionLayer, function=distances.pairwise_distance, inputs=2):
    """Returns ‖x1 - x2 + eps‖ along the last axis."""


class SmoothL1Loss(FunctionLayer, _Loss, function=losses.smooth_l1_loss, inputs=2):
    """d² / (2 beta) if |d| ≤ beta, and |d| - beta / 2 otherwise, where d = input - target."""


class KLDivLoss(FunctionLayer, function=likelihoods.kl_div, inputs=2):
    """The terms of the Kullback-Leibler divergence, target (ln target - input)."""


class SoftMarginLoss(FunctionLayer, function=likelihoods.soft_margin_loss, inputs=2):
    """ln(1 + exp(-target · input)), for targets of 1 and -1."""


class PoissonNLLLoss(FunctionLayer, function=likelihoods.poisson_nll_loss, inputs=2):
    """The loss for counts, rate - target ln rate."""


class GaussianNLLLoss(FunctionLayer, function=likelihoods.gaussian_nll_loss, inputs=3):
    """(ln var + (input - target)² / var) / 2, for a predicted mean and variance."""


class MarginRankingLoss(FunctionLayer, function=distances.margin_ranking_loss, inputs=3):
    """max(0, margin - target (input1 - input2))."""


class HingeEmbeddingLoss(FunctionLayer, function=distances.hinge_embedding_loss, inputs=2):
    """A distance x where the target is 1, and max(0, margin - x) where it is -1."""


class CosineEmbeddingLoss(FunctionLayer, function=distances.cosine_embedding_loss, inputs=3):
    """1 - cos where the target is 1, and max(0, cos - margin) where it is -1."""


class TripletMarginLoss(FunctionLayer, function=distances.triplet_margin_loss, inputs=3):
    """max(0, d(anchor, positive) - d(anchor, negative) + margin)."""


# Shapes.


class Unflatten(Module):
    """Splits one axis into several: the reverse of `Flatten`.

    Args:
        dim: The axis to split.
        unflattened_size: The lengths of the new axes. One may be -1, for what remains.

    Example:
        >>> nn.Unflatten(1, (28, 28))(pg.zeros(5, 784)).shape
        (5, 28, 28)
    """

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        self.dim, self.unflattened_size = dim, integers([unflattened_size])

    def forward(self, x: TensorLike) -> Tensor:
        x = as_tensor(x)
        axis = normalize_axis(self.dim, x.ndim)
        return x.reshape(*x.shape[:axis], *self.unflattened_size, *x.shape[axis + 1 :])


@args_from(ZeroPad1d)
class ReflectionPad1d(_Pad):
    """Pads the last axis with a mirror image.

    Example:
        >>> nn.ReflectionPad1d((2, 0))([[1.0, 2.0, 3.0]])
        Tensor([[3., 2., 1., 2., 3.]])
    """

    _axes, _mode = 1, "reflect"


@args_from(ZeroPad2d)
class ReflectionPad2d(_Pad):
    """Pads the last two axes with a mirror image.

    Example:
        >>> nn.ReflectionPad2d((2, 0, 0, 0))([[[1.0, 2.0, 3.0]]])
        Tensor([[[3., 2., 1., 2., 3.]]])
    """

    _axes, _mode = 2, "reflect"


@args_from(ZeroPad1d)
class ReplicationPad1d(_Pad):
    """Pads the last axis with copies of the edge value.

    Example:
        >>> nn.ReplicationPad1d((2, 0))([[1.0, 2.0, 3.0]])
        Tensor([[1., 1., 1., 2., 3.]])
    """

    _axes, _mode = 1, "replicate"


@args_from(ZeroPad2d)
class ReplicationPad2d(_Pad):
    """Pads the last two axes with copies of the edge value.

    Example:
        >>> nn.ReplicationPad2d((2, 0, 0, 0))([[[1.0, 2.0, 3.0]]])
        Tensor([[[1., 1., 1., 2., 3.]]])
    """

    _axes, _mode = 2, "replicate"
