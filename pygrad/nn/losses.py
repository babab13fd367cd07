"""The losses as modules: each holds its options, and is called with (input, target)."""

from __future__ import annotations

from ..kernels.dtypes import TensorLike
from ..tensor import Tensor
from . import functional as F
from .functional.losses import check_reduction
from .module import Module, check_not_data, rejects_data_as_argument


class _Loss(Module):
    @rejects_data_as_argument
    def __init__(self, reduction: str = "mean") -> None:
        self.reduction = check_reduction(reduction)


class _WeightedLoss(_Loss):
    weight: Tensor | None

    def __init__(self, weight: TensorLike | None = None, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.register_buffer("weight", weight)


class MSELoss(_Loss):
    """(input - target)², as `functional.mse_loss`.

    Args:
        reduction: "mean", "sum", or "none" for a loss per element.

    Call:
        `loss(input, target)` takes predictions and true values of the same shape.

    Example:
        >>> nn.MSELoss()([1.0, 3.0], [0.0, 0.0])
        Tensor(5.)
    """

    def forward(self, input: TensorLike, target: TensorLike) -> Tensor:
        return F.mse_loss(input, target, self.reduction)


class HalfSSELoss(_Loss):
    """½ Σ (input - target)² for each row, as `functional.half_sse_loss`.

    Args:
        reduction: "mean", "sum", or "none" for a loss per row.

    Call:
        `loss(input, target)` takes predictions and true values, both of shape (rows, ...).

    Example:
        >>> nn.HalfSSELoss()([[1.0, 3.0]], [[0.0, 0.0]])
        Tensor(5.)
    """

    def forward(self, input: TensorLike, target: TensorLike) -> Tensor:
        return F.half_sse_loss(input, target, self.reduction)


class L1Loss(_Loss):
    """|input - target|, as `functional.l1_loss`.

    Args:
        reduction: "mean", "sum", or "none" for a loss per element.

    Call:
        `loss(input, target)` takes predictions and true values of the same shape.

    Example:
        >>> nn.L1Loss()([1.0, -3.0], [0.0, 0.0])
        Tensor(2.)
    """

    def forward(self, input: TensorLike, target: TensorLike) -> Tensor:
        return F.l1_loss(input, target, self.reduction)


class HuberLoss(_Loss):
    """Squared error up to delta and linear beyond, as `functional.huber_loss`.

    Args:
        reduction: "mean", "sum", or "none" for a loss per element.
        delta: The difference at which the loss turns linear. It must be above 0.

    Call:
        `loss(input, target)` takes predictions and true values of the same shape.

    Example:
        >>> nn.HuberLoss(reduction="none")([0.5, 3.0], [0.0, 0.0])
        Tensor([0.125, 2.5  ])
    """

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction)
        self.delta = delta

    def forward(self, input: TensorLike, target: TensorLike) -> Tensor:
        return F.huber_loss(input, target, self.reduction, self.delta)


class PerceptronLoss(_Loss):
    """(output - target) z, where output = step(z), as `functional.perceptron_loss`.

    Args:
        reduction: "mean", "sum", or "none" for a loss per row.

    Call:
        `loss(output, target)` takes the result of a `Perceptron` or of `step`, and zeros and ones
        of the same shape.

    Example:
        >>> nn.PerceptronLoss()(F.step([2.0, -3.0]), [1, 1])
        Tensor(1.5)
    """

    def forward(self, output: TensorLike, target: TensorLike) -> Tensor:
        return F.perceptron_loss(output, target, self.reduction)


class NLLLoss(_WeightedLoss):
    """-input[label] of log-probabilities, as `functional.nll_loss`.

    Args:
        weight: A factor for each class, of shape (classes,).
        ignore_index: Rows with this label add no loss, and do not count in the mean.
        reduction: "mean", "sum", or "none" for a loss per row.
        axis: The axis of the classes. Above two axes, it is by default whichever of 1 and the last
            fits the target's shape. If both fit, it must be given.
        dim: Another name for `axis`.

    Call:
        `loss(input, target)` takes log-probabilities (rows, classes) and labels (rows,).

    Example:
        >>> nn.NLLLoss()([[-0.5, -1.0], [-2.0, -0.25]], [0, 1])
        Tensor(0.375)
    """

    def __init__(
        self,
        weight: TensorLike | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        *,
        axis: int | None = None,
        dim: int | None = None,
    ) -> None:
        super().__init__(weight, reduction)
        check_not_data(self, ignore_index)
        self.ignore_index = ignore_index
        self.axis = dim if axis is None else axis

    def forward(self, input: TensorLike, target: TensorLike) -> Tensor:
        options = (self.weight, self.ignore_index, self.reduction)
        return F.nll_loss(input, target, *options, axis=self.axis)


class CrossEntropyLoss(NLLLoss):
    """-ln softmax(input)[label], as `functional.cross_entropy`.

    Args:
        weight: A factor for each class, of shape (classes,).
        ignore_index: Rows with this label add no loss, and do not count in the mean.
        reduction: "mean", "sum", or "none" for a loss per row.
        label_smoothing: The fraction of each target, from 0 to 1, that is spread evenly over all
            the classes.
        axis: The axis of the classes. Above two axes, it is by default whichever of 1 and the last
            fits the target's shape. If both fit, it must be given.
        dim: Another name for `axis`.

    Call:
        `loss(input, target)` takes logits (rows, classes) or their softmax, and either labels
        (rows,) or probabilities (rows, classes).

    Example:
        >>> print(nn.CrossEntropyLoss()([[2.0, 0.0], [0.0, 0.0]], [0, 1]).numpy().round(3))
        0.41
    """

    def __init__(
        self,
        weight: TensorLike | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        *,
        axis: int | None = None,
        dim: int | None = None,
    ) -> None:
        super().__init__(weight, ignore_index, reduction, axis=axis, dim=dim)
        self.label_smoothing = label_smoothing

    def forward(self, input: TensorLike, target: TensorLike) -> Tensor:
        options = (self.weight, self.ignore_index, self.reduction, self.label_smoothing)
        return F.cross_entropy(input, target, *options, axis=self.axis)


class BCELoss(_WeightedLoss):
    """-y ln p - (1 - y) ln(1 - p), as `functional.binary_cross_entropy`.

    Args:
        weight: A factor for each element's loss, which broadcasts to the input's shape.
        reduction: "mean", "sum", or "none" for a loss per element.

    Call:
        `loss(input, target)` takes probabilities p, and targets y from 0 to 1 of the same shape.

    Example:
        >>> print(nn.BCELoss()([0.9, 0.9], [1, 0]).numpy().round(3))
        1.204
    """

    def forward(self, input: TensorLike, target: TensorLike) -> Tensor:
        return F.binary_cross_entropy(input, target, self.weight, self.reduction)


class BCEWithLogitsLoss(_WeightedLoss):
    """`BCELoss` of σ(x), as `functional.binary_cross_entropy_with_logits`.

    Args:
        weight: A factor for each element's loss, which broadcasts to the input's shape.
        reduction: "mean", "sum", or "none" for a loss per element.
        pos_weight: A factor for the loss of the positive targets, such as 3 if they are three times
            rarer. It broadcasts to the input's shape.

    Call:
        `loss(input, target)` takes logits x, and targets from 0 to 1 of the same shape.

    Example:
        >>> print(nn.BCEWithLogitsLoss()([2.0, 2.0], [1, 0]).numpy().round(3))
        1.127
    """

    pos_weight: Tensor | None

    def __init__(
        self,
        weight: TensorLike | None = None,
        reduction: str = "mean",
        pos_weight: TensorLike | None = None,
    ) -> None:
        super().__init__(weight, reduction)
        self.register_buffer("pos_weight", pos_weight)

    def forward(self, input: TensorLike, target: TensorLike) -> Tensor:
        options = (self.weight, self.reduction, self.pos_weight)
        return F.binary_cross_entropy_with_logits(input, target, *options)
