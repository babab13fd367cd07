"""The losses. Given the result of a softmax, a sigmoid or a step, they compute from its logits."""

from __future__ import annotations

from ...creation import ones_like
from ...functions import where
from ...kernels.checks import check_probabilities, checked_labels
from ...kernels.dtypes import FLOAT64, TensorLike
from ...kernels.layout import normalize_axis
from ...ops import losses as fused
from ...ops import provenance
from ...ops.activations import softplus
from ...ops.table import masked_product
from ...ops.views import COPY, permute
from ...tensor import Tensor, as_tensor
from .layers import as_floats

# Regression.


def mse_loss(
    input: TensorLike, target: TensorLike, reduction: str = "mean", weight: TensorLike | None = None
) -> Tensor:
    """Return the squared error (input - target)², reduced over all elements.

    Args:
        input: Predictions, of any shape.
        target: True values, of the same shape. (N,) also pairs with (N, 1).
        reduction: "mean", "sum", or "none" for a loss per element.
        weight: A factor for each element's loss, which broadcasts to the input's shape. "mean" then
            divides by the sum of the weights.

    Raises:
        ValueError: If the shapes differ. The target is never broadcast.

    Example:
        >>> F.mse_loss([1.0, 3.0], [0.0, 0.0])
        Tensor(5.)
    """
    x, y = input_and_target(input, target)
    if weight is None and reduction == "mean":
        return fused.mean_squared_error(x, y)
    return _weighted_mean(fused.squared_error(x, y), weight, reduction)


def l1_loss(
    input: TensorLike, target: TensorLike, reduction: str = "mean", weight: TensorLike | None = None
) -> Tensor:
    """Return the absolute error |input - target|, reduced over all elements.

    Args:
        input: Predictions, of any shape.
        target: True values, of the same shape. (N,) also pairs with (N, 1).
        reduction: "mean", "sum", or "none" for a loss per element.
        weight: A factor for each element's loss, which broadcasts to the input's shape. "mean" then
            divides by the sum of the weights.

    Example:
        >>> F.l1_loss([1.0, -3.0], [0.0, 0.0])
        Tensor(2.)
    """
    x, y = input_and_target(input, target)
    return _weighted_mean(abs(x - y), weight, reduction)


def huber_loss(
    input: TensorLike,
    target: TensorLike,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: TensorLike | None = None,
) -> Tensor:
    """Squared error for small differences and absolute for large ones, so outliers count less.

    With d = input - target, it is d² / 2 if |d| ≤ delta, and delta (|d| - delta / 2) otherwise.

    Args:
        input: Predictions, of any shape.
        target: True values, of the same shape. (N,) also pairs with (N, 1).
        reduction: "mean", "sum", or "none" for a loss per element.
        delta: The difference at which the loss turns linear. It must be above 0.
        weight: A factor for each element's loss, which broadcasts to the input's shape. "mean"
            still divides by the number of elements.

    Example:
        >>> F.huber_loss([0.5, 3.0], [0.0, 0.0], reduction="none")
        Tensor([0.125, 2.5  ])
    """
    if not delta > 0:
        raise ValueError(f"delta must be above 0, not {delta}")
    x, y = input_and_target(input, target)
    return reduce_losses(_apply_weight(fused.huber(x, y, x._operand(delta)), weight), reduction)


def smooth_l1_loss(
    input: TensorLike, target: TensorLike, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """Return d² / (2 beta) if |d| ≤ beta, and |d| - beta / 2 otherwise, where d = input - target.

    Args:
        input: Predictions, of any shape.
        target: True values, of the same shape. (N,) also pairs with (N, 1).
        reduction: "mean", "sum", or "none" for a loss per element.
        beta: The difference at which the loss turns linear. 0 gives `l1_loss`.

    Example:
        >>> F.smooth_l1_loss([1.0, 3.0], [0.0, 0.0], reduction="none", beta=2.0)
        Tensor([0.25, 2.  ])
    """
    if not beta >= 0:
        raise ValueError(f"beta must be 0 or more, not {beta}")
    if beta == 0:
        return l1_loss(input, target, reduction)
    loss = huber_loss(input, target, reduction, beta)
    return loss if beta == 1 else loss / beta


def half_sse_loss(input: TensorLike, target: TensorLike, reduction: str = "mean") -> Tensor:
    """Return the textbook error ½ Σ (input - target)² of each row, reduced over the rows.

    Args:
        input: Predictions, of shape (rows, ...).
        target: True values, of the same shape. (N,) also pairs with (N, 1).
        reduction: "mean", "sum", or "none" for a loss per row.

    Example:
        >>> F.half_sse_loss([[1.0, 3.0], [2.0, 0.0]], pg.zeros(2, 2), reduction="none")
        Tensor([5., 2.])
    """
    x, y = input_and_target(input, target)
    return reduce_losses(_sum_per_row(fused.squared_error(x, y)), reduction) * 0.5


# Classification.


def cross_entropy(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    axis: int | None = None,
    dim: int | None = None,
) -> Tensor:
    """Return -Σ_c weight[c] target[c] ln softmax(input)[c] for each row, reduced over the rows.

    The input is (rows, classes) logits, or their softmax. With more axes, the classes are on
    axis 1 or the last. The target is a label for each row, or probabilities like the input.

    Args:
        input: Logits (raw scores). Given the result of pygrad's softmax, the loss uses the logits
            behind it. For any other probabilities p, pass `p.log()`.
        target: Labels from 0 to classes - 1, in the input's shape without the class axis. Or
            probabilities, in the input's shape.
        weight: A factor for each class, of shape (classes,). With labels, "mean" then divides by
            the sum of the rows' weights.
        ignore_index: Rows with this label add no loss, and do not count in the mean.
        reduction: "mean", "sum", or "none" for a loss per row.
        label_smoothing: The fraction of each target, from 0 to 1, that is spread evenly over all
            the classes.
        axis: The axis of the classes. Above two axes, it is by default whichever of 1 and the last
            fits the target's shape. If both fit, it must be given.
        dim: Another name for `axis`.

    Raises:
        ValueError: If a label is out of range, there are fewer than two classes, or the input is
            the result of a sigmoid or a step.

    Example:
        >>> logits = Tensor([[2.0, 0.0], [0.0, 0.0]])
        >>> print(F.cross_entropy(logits, [0, 1], reduction="none").numpy().round(3))
        [0.127 0.693]
        >>> print(F.cross_entropy(logits.softmax(), [0, 1], reduction="none").numpy().round(3))
        [0.127 0.693]
    """
    x, y = as_floats(input), as_tensor(target)
    axis = _class_axis(x, y, weight, dim if axis is None else axis)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, not {label_smoothing}")
    if x.shape[axis] < 2:
        raise ValueError(
            f"cross_entropy needs two classes or more, but axis {axis} of {x.shape} has "
            f"{x.shape[axis]}; for one output, use binary_cross_entropy_with_logits"
        )
    x, is_log_prob = _logits(x, axis)
    if y.shape == x.shape:
        y = as_tensor(target, x.dtype)
        check_probabilities(y._array, "the target's probabilities")
        if label_smoothing:
            y = y * (1 - label_smoothing) + label_smoothing / x.shape[axis]
        log_probs = x if is_log_prob else x.log_softmax(axis)
        log_probs, y = _classes_last(log_probs, axis), _classes_last(y, axis)
        return reduce_losses(
            -masked_product(_apply_class_weights(y, weight), log_probs).sum(-1), reduction
        )

    x, labels = _rows_and_labels(x, y, axis)
    return _label_loss(x, labels, weight, ignore_index, reduction, label_smoothing, is_log_prob)


def nll_loss(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    *,
    axis: int | None = None,
    dim: int | None = None,
) -> Tensor:
    """Return -weight[label] input[label] for each row of log-probabilities, reduced over the rows.

    Args:
        input: Log-probabilities, such as `log_softmax` returns, usually of shape (rows, classes).
        target: Labels from 0 to classes - 1, in the input's shape without the class axis.
        weight: A factor for each class, of shape (classes,). "mean" then divides by the sum of the
            rows' weights.
        ignore_index: Rows with this label add no loss, and do not count in the mean.
        reduction: "mean", "sum", or "none" for a loss per row.
        axis: The axis of the classes. Above two axes, it is by default whichever of 1 and the last
            fits the target's shape. If both fit, it must be given.
        dim: Another name for `axis`.

    Example:
        >>> F.nll_loss([[-0.5, -1.0], [-2.0, -0.25]], [0, 1], reduction="none")
        Tensor([0.5 , 0.25])
    """
    x, y = as_floats(input), as_tensor(target)
    axis = _class_axis(x, y, weight, dim if axis is None else axis)
    log_probs, labels = _rows_and_labels(x, y, axis)
    return _label_loss(log_probs, labels, weight, ignore_index, reduction, 0, True)


def binary_cross_entropy(
    input: TensorLike, target: TensorLike, weight: TensorLike | None = None, reduction: str = "mean"
) -> Tensor:
    """Return -y ln p - (1 - y) ln(1 - p) for probabilities p, reduced over all elements.

    Args:
        input: The probabilities p, of any shape. Given the result of pygrad's sigmoid, the loss
            uses the logits behind it, which is more accurate.
        target: The true values y, from 0 to 1, of the same shape. (N,) also pairs with (N, 1).
        weight: A factor for each element's loss, which broadcasts to the input's shape.
        reduction: "mean", "sum", or "none" for a loss per element.

    Raises:
        ValueError: If a probability or a target lies outside [0, 1].

    Example:
        >>> print(F.binary_cross_entropy([0.9, 0.9], [1, 0], reduction="none").numpy().round(3))
        [0.105 2.303]
    """
    p, y = _input_and_binary_target(input, target)
    logits = provenance.logits_of(p) if provenance.activation_of(p) == "sigmoid" else None
    if logits is not None and provenance.try_bypass(p):
        return reduce_losses(_apply_weight(fused.logistic_loss(logits, y), weight), reduction)
    check_probabilities(p._array, "probabilities (binary_cross_entropy_with_logits takes logits)")
    losses = fused.log_loss(p, y)
    if logits is not None:
        losses = _with_gradient_of(losses, fused.logistic_loss(logits, y))
    return reduce_losses(_apply_weight(losses, weight), reduction)


def binary_cross_entropy_with_logits(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    reduction: str = "mean",
    pos_weight: TensorLike | None = None,
) -> Tensor:
    """Return -pos_weight y ln σ(x) - (1 - y) ln σ(-x), reduced over all elements.

    Args:
        input: The logits (raw scores) x, of any shape.
        target: The true values y, from 0 to 1, of the same shape. (N,) also pairs with (N, 1).
        weight: A factor for each element's loss, which broadcasts to the input's shape.
        reduction: "mean", "sum", or "none" for a loss per element.
        pos_weight: A factor for the loss of the positive targets, such as 3 if they are three times
            rarer. It broadcasts to the input's shape.

    Raises:
        ValueError: If the input is the result of a sigmoid, or a target lies outside [0, 1].

    Example:
        >>> losses = F.binary_cross_entropy_with_logits([2.0, 2.0], [1, 0], reduction="none")
        >>> print(losses.numpy().round(3))
        [0.127 2.127]
    """
    x, y = _input_and_binary_target(input, target)
    if provenance.activation_of(x) == "sigmoid":
        raise ValueError(
            "this loss applies a sigmoid itself, but got the result of one; remove it, or use "
            "binary_cross_entropy"
        )
    if pos_weight is None:
        losses = fused.logistic_loss(x, y)
    else:
        positive = _apply_weight(masked_product(y, softplus(-x)), pos_weight, "pos_weight")
        losses = positive + masked_product(1 - y, softplus(x))
    return reduce_losses(_apply_weight(losses, weight), reduction)


def perceptron_loss(output: TensorLike, target: TensorLike, reduction: str = "mean") -> Tensor:
    """Return Σ (output - target) z for each row, where output = step(z), reduced over the rows.

    It is |z| for a wrong output and 0 for a right one, and its gradient is Rosenblatt's rule.

    Args:
        output: The result of a `Perceptron` or of `step`, of shape (rows, ...).
        target: Zeros and ones, of the same shape. (N,) also pairs with (N, 1).
        reduction: "mean", "sum", or "none" for a loss per row.

    Raises:
        ValueError: If the output is not the unchanged result of a step.

    Example:
        >>> F.perceptron_loss(F.step([2.0, -3.0]), [1, 1], reduction="none")
        Tensor([0., 3.])
    """
    output, y = _input_and_binary_target(output, target)
    if provenance.activation_of(output) != "step" or (z := provenance.logits_of(output)) is None:
        raise ValueError("perceptron_loss needs the unchanged output of a Perceptron or of step")
    return reduce_losses(_sum_per_row((output.detach() - y) * z), reduction)


# Matching a target to a prediction, weighting and reducing.


def input_and_target(input: TensorLike, target: TensorLike) -> tuple[Tensor, Tensor]:
    """Return the input and the target in the input's shape and dtype, without broadcasting."""
    x = as_floats(input)
    layout = x._array.layout
    given = as_tensor(target, layout.dtype)
    if (y := _match_last_axis(given, layout.shape)) is None:
        raise ValueError(
            f"the prediction has shape {x.shape} and the target {given.shape}: they must match"
        )
    return x, y


def _input_and_binary_target(input: TensorLike, target: TensorLike) -> tuple[Tensor, Tensor]:
    x, y = input_and_target(input, target)
    check_probabilities(y._array, "binary targets")
    return x, y


def _match_last_axis(target: Tensor, shape: tuple[int, ...]) -> Tensor | None:
    """Return the target in this shape, if they differ at most by a last axis of 1, else None."""
    target_shape = target._array.layout.shape
    if target_shape == shape:
        return target
    return (
        target.reshape(shape)
        if target_shape == (*shape, 1) or (*target_shape, 1) == shape
        else None
    )


def check_reduction(reduction: str) -> str:
    """Return the reduction, or raise if it is not a known one."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}")
    return reduction


def reduce_losses(losses: Tensor, reduction: str) -> Tensor:
    """Return the losses' "mean" or "sum", or with "none" the losses themselves."""
    if check_reduction(reduction) == "mean":
        return losses.mean()
    return losses.sum() if reduction == "sum" else losses


def _sum_per_row(losses: Tensor) -> Tensor:
    """Sum over all axes but the first."""
    return losses.sum(tuple(range(1, losses.ndim))) if losses.ndim > 1 else losses


def _apply_weight(losses: Tensor, weight: TensorLike | None, name: str = "weight") -> Tensor:
    """Multiply by a weight that broadcasts to the losses' shape. (N,) pairs with (N, 1)."""
    if weight is None:
        return losses
    given = as_tensor(weight, losses.dtype)
    if (matched := _match_last_axis(given, losses.shape)) is not None:
        return losses * matched
    sizes = zip(reversed(given.shape), reversed(losses.shape))
    if given.ndim > losses.ndim or any(n not in (1, wanted) for n, wanted in sizes):
        raise ValueError(f"a {name} of shape {given.shape} does not fit shape {losses.shape}")
    return losses * given


def _weighted_mean(losses: Tensor, weight: TensorLike | None, reduction: str) -> Tensor:
    if weight is None or reduction != "mean":
        return reduce_losses(_apply_weight(losses, weight), reduction)
    return _apply_weight(losses, weight).sum() / _apply_weight(ones_like(losses), weight).sum()


# The parts of cross_entropy and nll_loss.


def _class_axis(x: Tensor, target: Tensor, weight: TensorLike | None, axis: int | None) -> int:
    """Return the axis that was given, or the only one of 1 and the last that fits the shapes."""
    shape = x.shape
    if axis is not None or len(shape) <= 2:
        return normalize_axis(-1 if axis is None else axis, len(shape))
    last = len(shape) - 1
    labels = {i: shape[:i] + shape[i + 1 :] for i in (1, last)}
    fitting = [i for i in labels if target.shape in (labels[i], shape)]
    if not fitting and target.shape != (*labels[last], 1):
        raise ValueError(
            f"scores of shape {shape} need labels of shape {labels[1]} if the classes are on "
            f"axis 1, or {labels[last]} if they are on the last; not {target.shape}"
        )
    if len(fitting) == 2 and weight is not None:
        fitting = [i for i in fitting if as_tensor(weight).shape == (shape[i],)] or fitting
    if len(fitting) == 2:
        raise ValueError(
            f"a target of shape {target.shape} fits two readings of {shape}, so say which axis "
            "holds the classes: axis=1 as in PyTorch, or axis=-1"
        )
    return fitting[0] if fitting else last


def _logits(x: Tensor, axis: int) -> tuple[Tensor, bool]:
    """Return x, or if it is a softmax its logits, and whether they are log-probabilities."""
    kind = provenance.activation_of(x)
    if kind is None:
        if x._node and x._node.op.name != "linear" and provenance.is_mixed_from_softmax(x, axis):
            raise ValueError(
                "cross_entropy would take these probabilities for logits, as they are no longer "
                "the plain result of a softmax (they are averaged, clipped or copied into another "
                "tensor); pass p.log(). If they are meant as logits, pass p.log_softmax()"
            )
        return x, False
    if kind != "softmax":
        raise ValueError(
            f"cross_entropy needs logits or a softmax, but got the result of {kind}; remove it, or "
            f"use {'binary_cross_entropy' if kind == 'sigmoid' else 'perceptron_loss'}"
        )
    skips_softmax = provenance.try_bypass(x)
    if skips_softmax and (raw := provenance.raw_logits(x, axis)) is not None:
        return raw, False
    if (log_probs := provenance.logits_of(x)) is None:
        return x.log(), True
    return log_probs if skips_softmax else _with_gradient_of(x.log(), log_probs), True


def _with_gradient_of(rounded: Tensor, exact: Tensor) -> Tensor:
    """Return the value of `exact` with the gradient of `rounded`.

    `exact` comes from the logits. `rounded` comes from the probabilities, so a hook on them still
    sees their gradient.
    """
    return rounded._apply(COPY, exact.detach().clone()._array, (rounded,))


def _classes_last(x: Tensor, axis: int) -> Tensor:
    return x if axis == x.ndim - 1 else permute(x, (*range(axis), *range(axis + 1, x.ndim), axis))


def _rows_and_labels(x: Tensor, target: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    rows = _classes_last(x, axis)
    if (labels := _match_last_axis(target, rows.shape[:-1])) is None:
        raise ValueError(
            f"scores of shape {x.shape} need labels of shape {rows.shape[:-1]}, not {target.shape}"
        )
    return rows, labels


def _apply_class_weights(x: Tensor, weight: TensorLike | None) -> Tensor:
    return x if weight is None else masked_product(_class_weights(x, weight), x)


def _class_weights(x: Tensor, weight: TensorLike | None) -> Tensor:
    weights = as_tensor(weight, x.dtype)
    if weights.shape != x.shape[-1:]:
        raise ValueError(
            f"weight needs one value for each of {x.shape[-1]} classes, not {weights.shape}"
        )
    return weights


def _label_loss(
    x: Tensor,
    labels: Tensor,
    weight: TensorLike | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
    is_log_prob: bool,
) -> Tensor:
    """Return the cross-entropy of x (..., classes) against labels (...)."""
    if weight is None and not smoothing:  # one kernel does it all
        options = ignore_index, check_reduction(reduction), is_log_prob
        if x.ndim == 2:
            return fused.cross_entropy(x, labels, *options)
        loss = fused.cross_entropy(x.reshape(labels.size, x.shape[-1]), labels.ravel(), *options)
        return loss.reshape(labels.shape) if reduction == "none" else loss
    log_probs = x if is_log_prob else x.log_softmax()
    classes = log_probs.shape[-1]
    labels = Tensor._wrap(checked_labels(labels._array, classes, ignore_index))
    counted = labels._cast(FLOAT64) != ignore_index  # the C kernels compare only floats
    labels, loss_weights = where(counted, labels, 0), counted._cast(log_probs.dtype)
    if weight is not None:
        loss_weights = loss_weights * _class_weights(log_probs, weight)[labels]
    picked = log_probs.take_along_axis(labels.reshape(*labels.shape, 1)).reshape(labels.shape)
    losses = -masked_product(loss_weights, picked)
    if smoothing:
        sum_over_classes = masked_product(counted, _apply_class_weights(log_probs, weight).sum(-1))
        losses = losses * (1 - smoothing) - sum_over_classes * (smoothing / classes)
    return (
        losses.sum() / loss_weights.sum()
        if reduction == "mean"
        else reduce_losses(losses, reduction)
    )
