"""The losses as modules: each holds its options, and is called with (input, target)."""

from typing import Any

from ..tensor import Tensor
from . import functional as F
from .functional.pairing import check_reduction
from .module import Module, refuse_data, refusing_data


class _Loss(Module):
    @refusing_data
    def __init__(self, reduction: str = "mean") -> None:
        self.reduction = check_reduction(reduction)


class _WeightedLoss(_Loss):
    weight: Tensor | None

    def __init__(self, weight: Any = None, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.register_buffer("weight", weight)


class MSELoss(_Loss):
    """(x - y)², as `functional.mse_loss`."""

    def forward(self, input: Any, target: Any) -> Tensor:
        return F.mse_loss(input, target, self.reduction)


class HalfSSELoss(_Loss):
    """½ Σ (x - y)² for each row, as `functional.half_sse_loss`."""

    def forward(self, input: Any, target: Any) -> Tensor:
        return F.half_sse_loss(input, target, self.reduction)


class L1Loss(_Loss):
    """|x - y|, as `functional.l1_loss`."""

    def forward(self, input: Any, target: Any) -> Tensor:
        return F.l1_loss(input, target, self.reduction)


class HuberLoss(_Loss):
    """Squared up to delta and linear beyond, as `functional.huber_loss`."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction)
        self.delta = delta

    def forward(self, input: Any, target: Any) -> Tensor:
        return F.huber_loss(input, target, self.reduction, self.delta)


class PerceptronLoss(_Loss):
    """(O - T) z, as `functional.perceptron_loss`."""

    def forward(self, output: Any, target: Any) -> Tensor:
        return F.perceptron_loss(output, target, self.reduction)


class NLLLoss(_WeightedLoss):
    """-x[label] of log-probabilities, as `functional.nll_loss`."""

    def __init__(
        self,
        weight: Any = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        *,
        axis: int | None = None,
    ) -> None:
        super().__init__(weight, reduction)
        refuse_data(self, ignore_index)
        self.ignore_index = ignore_index
        self.axis = axis

    def forward(self, input: Any, target: Any) -> Tensor:
        options = (self.weight, self.ignore_index, self.reduction)
        return F.nll_loss(input, target, *options, axis=self.axis)


class CrossEntropyLoss(NLLLoss):
    """-ln softmax(x)[label], as `functional.cross_entropy`."""

    def __init__(
        self,
        weight: Any = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        *,
        axis: int | None = None,
    ) -> None:
        super().__init__(weight, ignore_index, reduction, axis=axis)
        self.label_smoothing = label_smoothing

    def forward(self, input: Any, target: Any) -> Tensor:
        options = (self.weight, self.ignore_index, self.reduction, self.label_smoothing)
        return F.cross_entropy(input, target, *options, axis=self.axis)


class BCELoss(_WeightedLoss):
    """-y ln p - (1 - y) ln(1 - p), as `functional.binary_cross_entropy`."""

    def forward(self, input: Any, target: Any) -> Tensor:
        return F.binary_cross_entropy(input, target, self.weight, self.reduction)


class BCEWithLogitsLoss(_WeightedLoss):
    """`BCELoss` of σ(x), as `functional.binary_cross_entropy_with_logits`."""

    pos_weight: Tensor | None

    def __init__(self, weight: Any = None, reduction: str = "mean", pos_weight: Any = None) -> None:
        super().__init__(weight, reduction)
        self.register_buffer("pos_weight", pos_weight)

    def forward(self, input: Any, target: Any) -> Tensor:
        options = (self.weight, self.reduction, self.pos_weight)
        return F.binary_cross_entropy_with_logits(input, target, *options)
