"""The loss that a Model was compiled with: what targets it takes, and its weighted mean."""

import copy
import inspect
from typing import Any

from .. import nn
from ..autograd import no_grad
from ..creation import zeros
from ..io.primitives import aside
from ..kernels.dtypes import DType, NDArray
from ..kernels.layout import Shape
from ..nn import functional as F
from ..nn.losses import _Loss
from ..ops import mixtures, origin
from ..ops.rows import chain
from ..tensor import Tensor
from . import probabilities


class BinaryCrossEntropy(_Loss):
    """Takes the output as logits, unless a sigmoid or softmax made it."""

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        kind = origin.kind_of(output)
        if kind == "step":
            raise ValueError("a step has no gradient to pass on; train it with loss='perceptron'")
        loss = F.binary_cross_entropy if kind else F.binary_cross_entropy_with_logits
        return loss(output, target, reduction=self.reduction)


BY_NAME: dict[str, type[nn.Module]] = {
    "mse": nn.MSELoss,
    "half_sse": nn.HalfSSELoss,
    "mae": nn.L1Loss,
    "huber": nn.HuberLoss,
    "cross_entropy": nn.CrossEntropyLoss,
    "binary_cross_entropy": BinaryCrossEntropy,
    "perceptron": nn.PerceptronLoss,
    "mean_squared_error": nn.MSELoss,
    "mean_absolute_error": nn.L1Loss,
    "categorical_crossentropy": nn.CrossEntropyLoss,
    "sparse_categorical_crossentropy": nn.CrossEntropyLoss,
    "binary_crossentropy": BinaryCrossEntropy,
}
_BY_FUNCTION: dict[Any, type[nn.Module]] = {
    F.mse_loss: nn.MSELoss,
    F.half_sse_loss: nn.HalfSSELoss,
    F.l1_loss: nn.L1Loss,
    F.huber_loss: nn.HuberLoss,
    F.cross_entropy: nn.CrossEntropyLoss,
    F.nll_loss: nn.NLLLoss,
    F.binary_cross_entropy: nn.BCELoss,
    F.binary_cross_entropy_with_logits: nn.BCEWithLogitsLoss,
    F.perceptron_loss: nn.PerceptronLoss,
}
BINARY_LOSSES = (BinaryCrossEntropy, nn.BCELoss, nn.BCEWithLogitsLoss, nn.PerceptronLoss)


class Objective:
    """Wraps a loss. `task` is "class", "binary" or "value", or None for a user's own loss."""

    def __init__(self, loss: Any) -> None:
        if isinstance(loss, str):
            if loss not in BY_NAME:
                raise ValueError(f"there is no loss {loss!r}; the names are {list(BY_NAME)}")
            loss = BY_NAME[loss]()
        elif isinstance(loss, type) or not callable(loss):
            raise TypeError(
                f"a loss is a name, an object such as nn.MSELoss(), or a function, not {loss!r}"
            )
        elif inspect.isfunction(loss) and loss in _BY_FUNCTION:
            loss = _BY_FUNCTION[loss]()
        self.loss: Any = loss
        self.task: str | None = None
        if isinstance(loss, _Loss):
            is_class, is_binary = isinstance(loss, nn.NLLLoss), isinstance(loss, BINARY_LOSSES)
            self.task = "class" if is_class else "binary" if is_binary else "value"
        self._takes_logits = type(loss) in (nn.CrossEntropyLoss, BinaryCrossEntropy)
        self._has_checked_output = self._expects_mark = False

    def doubts(self, outputs: NDArray) -> bool:
        """Tell whether outputs look like probabilities or a constant, and need `check_output`."""
        if self._has_checked_output or not outputs.size:
            return False
        return bool(outputs.min() >= 0 if self._takes_logits else outputs.min() == outputs.max())

    def check_output(self, output: Tensor) -> None:
        """Raise if the loss would misread this output. It must be from eval mode, with a graph."""
        if output.max() == output.min() and probabilities.is_softmax_of_one(output):
            raise ValueError(
                "the network ends in a softmax over one output, which is 1 whatever the input; "
                "for two classes, use a sigmoid with loss='binary_cross_entropy', or two outputs"
            )
        if self._takes_logits:
            if probabilities.are_unmarked_probabilities(output, self.task == "class"):
                raise self._misread()
            self._expects_mark = origin.kind_of(output) is not None
        self._has_checked_output = True

    def _misread(self) -> ValueError:
        source, advice, as_logits = (
            ("softmax", "return their logarithm, p.log()", "return output.log_softmax()")
            if self.task == "class"
            else ("sigmoid", "compile with loss=nn.BCELoss()", "use nn.BCEWithLogitsLoss()")
        )
        return ValueError(
            f"the network returns probabilities that are not the plain result of a {source} (they "
            "are averaged, clipped, scaled, dropped out or written by hand), so this loss would "
            f"take them for logits; {advice}, or give the loss the logits. Dropout belongs before "
            f"the last layer. If they are meant as logits, {as_logits}"
        )

    def reads_labels(self, outputs: int) -> bool:
        """Tell whether, for so many outputs, a number in y is a label and not a value."""
        if self.task == "binary":
            return outputs == 1 or isinstance(self.loss, nn.PerceptronLoss)
        return self.task == "class"

    @property
    def ignored(self) -> int | None:
        """The label that does not count, if there is one."""
        return self.loss.ignore_index if self.task == "class" else None

    @property
    def sums_rows(self) -> bool:
        """Whether a batch's loss is a sum over its rows. It is still reported for one row."""
        return getattr(self.loss, "reduction", None) == "sum"

    @property
    def sums_steps(self) -> bool:
        """Whether a row's loss is a sum over its steps, and not their mean."""
        return self.sums_rows or isinstance(self.loss, nn.HalfSSELoss | nn.PerceptronLoss)

    def __call__(self, output: Tensor, y: Tensor, weights: Tensor | None) -> Tensor:
        """Return the loss. With loss weights, (rows,) or (rows, steps), it is Σ weight · loss."""
        is_unmarked = self._expects_mark and not origin.kind_of(output)  # as by dropout in training
        if is_unmarked and mixtures.is_mixed_from_probabilities(output):
            raise self._misread()
        if weights is None:
            loss = self._called(output, y, None)
            return loss if not loss.ndim else loss.mean()
        if weights.ndim > 1 and self.sums_steps and self.task != "class":
            output, y, weights = (
                x.reshape(weights.size, *x.shape[weights.ndim :]) for x in (output, y, weights)
            )
        losses = self._called(output, y, "none")
        if losses.shape[: weights.ndim] != weights.shape:
            raise ValueError(
                f"weights and lengths need a loss for each row or step, {weights.shape} in this "
                f"batch, but the loss returns shape {losses.shape}; leave out its mean or sum"
            )
        if rest := tuple(range(weights.ndim, losses.ndim)):
            losses = losses.sum(rest) if self.sums_rows else losses.mean(rest)
        return chain(weights, losses).sum()

    @no_grad()
    @aside()
    def threshold(self, output: Shape, floats: DType) -> float:
        """Return the threshold between classes 0 and 1 for a user's loss: 0 for logits, else 0.5.

        To tell which, try a target of 0: only a loss of logits is lower at an output of -1 than 0.
        """
        if isinstance(self.loss, nn.Module):
            self.loss.eval()  # made-up data must not move its buffers
        y = zeros(2, *output, dtype=floats)
        try:
            return 0.0 if self(y - 1, y, None) < self(y, y, None) else 0.5
        except ValueError:  # it takes only probabilities
            return 0.5

    def _called(self, output: Tensor, y: Tensor, reduction: str | None) -> Tensor:
        loss, options = self.loss, {}
        if self.task == "class" and output.ndim > 2:
            if loss.axis not in (None, -1, output.ndim - 1):
                raise ValueError(f"fit needs the classes on the last axis, not on axis {loss.axis}")
            loss = _copied(loss)
            loss.axis = -1
        if reduction and hasattr(loss, "reduction"):
            loss = _copied(loss)
            loss.reduction = reduction
        elif reduction and "reduction" in inspect.signature(loss).parameters:
            options["reduction"] = reduction
        result = loss(output, y, **options)
        if not isinstance(result, Tensor):
            raise TypeError(f"the loss must return a Tensor, not a {type(result).__name__}")
        return result


def _copied(loss: Any) -> Any:
    """Copy a loss with its present mode. A Model keeps modes by id, so a copy would lose it."""
    duplicate = copy.copy(loss)
    if isinstance(loss, nn.Module):
        vars(duplicate)["training"] = loss.training
    return duplicate
