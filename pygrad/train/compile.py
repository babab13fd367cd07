"""The arguments of `Model.compile`, checked: the loss, the optimizer and the l2 penalty."""

import copy
import functools
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from .. import nn, optim
from ..autograd import no_grad
from ..creation import zeros
from ..kernels.dtypes import DType, NDArray
from ..kernels.layout import Shape
from ..kernels.random import isolated_scope
from ..nn import functional as F
from ..nn.losses import _Loss
from ..nn.module import is_users_code
from ..ops import provenance
from ..ops.table import masked_product
from ..optim.lr_scheduler import LRScheduler
from ..tensor import Tensor
from .metrics import MetricsLike, named_metrics
from .network import target_scaler

LossLike: TypeAlias = str | nn.Module | Callable[..., object]


class BinaryCrossEntropy(_Loss):
    """Takes the output as logits, unless a sigmoid or softmax made it."""

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        kind = provenance.activation_of(output)
        if kind == "step":
            raise ValueError("the step activation has no gradient; train it with loss='perceptron'")
        loss = F.binary_cross_entropy if kind else F.binary_cross_entropy_with_logits
        return loss(output, target, reduction=self.reduction)


#: An optimizer that is chosen by name has Keras's defaults. The classes have PyTorch's.
OPTIMIZERS: dict[str, Callable[..., optim.Optimizer]] = {
    "sgd": functools.partial(optim.SGD, lr=0.01),
    "adam": optim.Adam,
    "adamw": functools.partial(optim.AdamW, weight_decay=0.004),
    "rmsprop": functools.partial(optim.RMSprop, lr=0.001, alpha=0.9),
    "lbfgs": functools.partial(optim.LBFGS, line_search_fn="strong_wolfe"),
}


LOSSES: dict[str, type[nn.Module]] = {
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
_BY_FUNCTION: dict[object, type[nn.Module]] = {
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
#: These depend on output - y alone.
_DISTANCES = (nn.MSELoss, nn.HalfSSELoss, nn.L1Loss, nn.HuberLoss)


class TrainingConfig:
    """How a network is trained: all that `compile` was given."""

    #: scikit-learn's rule: Σ weight · loss + l2 Σ w² is divided by each batch's own Σ weight.
    divides_by_batch_weight = False

    def __init__(
        self,
        network: nn.Module,
        optimizer: str | optim.Optimizer,
        loss: LossLike | None,
        metrics: MetricsLike,
        l2: float | Mapping[str, float],
        clip_norm: float | None,
        schedule: LRScheduler | None,
        lr: float | None,
    ) -> None:
        if clip_norm is not None and not 0 < clip_norm < math.inf:
            raise ValueError(f"clip_norm must be above 0, or None, not {clip_norm}")
        self.network, self.objective = network, Objective(loss, target_scaler(network))
        #: The network, and a loss module of the user's, which may have parameters and a mode.
        self.modules = [network]
        if isinstance(self.objective.loss, nn.Module) and is_users_code(self.objective.loss):
            self.modules.append(self.objective.loss)
        self.metrics = named_metrics(metrics)
        self.l2 = dict(l2) if isinstance(l2, Mapping) else float(l2)
        self.clip_norm = None if clip_norm is None else float(clip_norm)
        parameters = list(self.parameter_names())
        self.optimizer, self.schedule = _optimizer(optimizer, parameters, lr), schedule
        self.parameters = set(parameters)
        self.penalties = _penalties(network, self.l2)
        if schedule is not None and getattr(schedule, "optimizer", None) is not self.optimizer:
            raise ValueError(
                "a schedule must be made from the optimizer object that is compiled with it, as in "
                "compile(adam, loss, schedule=optim.lr_scheduler.StepLR(adam, 10))"
            )

    def parameter_names(self) -> dict[Tensor, str | dict[str, str]]:
        """Return each parameter's name in the network, or else {"loss": its name in the loss}."""
        names: dict[Tensor, str | dict[str, str]] = {
            p: name for name, p in self.network.named_parameters()
        }
        for loss in self.modules[1:]:
            for name, p in loss.named_parameters():
                names.setdefault(p, {"loss": name})
        return names

    def loss_parameters(self) -> set[Tensor]:
        """Return the parameters that only the loss has."""
        return {p for p, name in self.parameter_names().items() if not isinstance(name, str)}

    def check_parameters(self) -> set[Tensor]:
        """Return the parameters, or raise if there is a new one that would go untrained."""
        known = self.parameters.union(*(group["params"] for group in self.optimizer.param_groups))
        for p, name in (names := self.parameter_names()).items():
            if p not in known and p.requires_grad:
                raise RuntimeError(
                    f"the parameter {name} is newer than the optimizer; compile again"
                )
        return set(names)


def _optimizer(given: object, parameters: list[Tensor], lr: float | None) -> optim.Optimizer:
    if isinstance(given, optim.Optimizer):
        if lr is not None:
            raise TypeError("lr= goes with an optimizer's name; an optimizer object has its own")
        network_parameters = set(parameters)
        if not any(
            p in network_parameters for group in given.param_groups for p in group["params"]
        ):
            raise ValueError("the optimizer has none of this network's parameters")
        return given
    if not isinstance(given, str) or given.lower() not in OPTIMIZERS:
        raise ValueError(
            f"the optimizer is one of {list(OPTIMIZERS)}, or an object such as "
            f"optim.Adam(network.parameters()), not {given!r}"
        )
    options = {} if lr is None else {"lr": lr}
    return OPTIMIZERS[given.lower()](parameters, **options)


def _penalties(network: nn.Module, l2: float | dict[str, float]) -> list[tuple[Tensor, float]]:
    """Return each weight matrix that has a penalty, with its factor. An inner layer's name wins."""
    by_name = l2 if isinstance(l2, dict) else {"": l2}
    layers, factors = dict(network.named_modules()), {}
    for name in sorted(by_name, key=lambda name: len(str(name))):
        if not 0 <= by_name[name] < math.inf:
            raise ValueError(f"l2 must be 0 or more, not {by_name[name]}")
        weights = [p for p in layers[name].parameters() if p.ndim > 1] if name in layers else []
        if name and not weights:
            names = [k for k, m in layers.items() if k and any(p.ndim > 1 for p in m.parameters())]
            raise ValueError(f"l2 names {name!r}, but the layers with weights are {names}")
        factors.update(dict.fromkeys(weights, float(by_name[name])))
    return [(weight, factor) for weight, factor in factors.items() if factor]


class Objective:
    """The loss that a Model was compiled with: what targets it takes, and its weighted mean."""

    def __init__(self, loss: LossLike | None, scaler: nn.Denormalization | None = None) -> None:
        if isinstance(loss, str):
            if loss not in LOSSES:
                raise ValueError(f"there is no loss {loss!r}; the names are {list(LOSSES)}")
            loss = LOSSES[loss]()
        elif isinstance(loss, type) or not callable(loss):
            raise TypeError(
                f"a loss is a name, an object such as nn.MSELoss(), or a function, not {loss!r}"
            )
        elif inspect.isfunction(loss) and loss in _BY_FUNCTION:
            loss = _BY_FUNCTION[loss]()
        self.loss: Any = loss
        #: "class" is multiclass, "binary" a yes or no for each output, "value" regression, and None
        #: the user's own loss. A decoder's `feedback=` and saved files use the same words.
        self.task: Literal["class", "binary", "value"] | None = None
        if isinstance(loss, _Loss):
            is_class, is_binary = isinstance(loss, nn.NLLLoss), isinstance(loss, BINARY_LOSSES)
            self.task = "class" if is_class else "binary" if is_binary else "value"
        self._scaler = scaler if type(loss) in _DISTANCES else None
        self._takes_logits = type(loss) in (nn.CrossEntropyLoss, BinaryCrossEntropy)
        self._has_checked_output = self._expects_provenance = False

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
        """Whether a batch's loss is a sum over its rows. The logs still show the mean per row."""
        return getattr(self.loss, "reduction", None) == "sum"

    @property
    def sums_steps(self) -> bool:
        """Whether a row's loss is a sum over its steps, and not their mean."""
        return self.sums_rows or isinstance(self.loss, nn.HalfSSELoss | nn.PerceptronLoss)

    def __call__(self, output: Tensor, y: Tensor, weights: Tensor | None) -> Tensor:
        """Return the loss. With loss weights, (rows,) or (rows, steps), it is Σ weight · loss."""
        # `check_output` ran in eval mode. In training, dropout after a softmax drops its
        # provenance, so check again.
        has_lost_provenance = self._expects_provenance and not provenance.activation_of(output)
        if has_lost_provenance and provenance.is_mixed_from_probabilities(output):
            raise self._probabilities_error()
        if self._scaler is not None:
            _, std = self._scaler._mean_and_std(output)
            output, y = output / std, y / std
        if weights is None:
            loss = self._call_loss(output, y, None)
            return loss if not loss.ndim else loss.mean()
        if weights.ndim > 1 and self.sums_steps and self.task != "class":
            output, y, weights = (
                x.reshape(weights.size, *x.shape[weights.ndim :]) for x in (output, y, weights)
            )
        losses = self._call_loss(output, y, "none")
        if losses.shape[: weights.ndim] != weights.shape:
            raise ValueError(
                f"weights and lengths need a loss for each row or step, {weights.shape} in this "
                f"batch, but the loss returns shape {losses.shape}; leave out its mean or sum"
            )
        if rest := tuple(range(weights.ndim, losses.ndim)):
            is_summed = getattr(self.loss, "reduction", None) in ("sum", "batchmean")
            losses = losses.sum(rest) if is_summed else losses.mean(rest)
        return masked_product(weights, losses).sum()

    def _call_loss(self, output: Tensor, y: Tensor, reduction: str | None) -> Tensor:
        loss, options = self.loss, {}
        if self.task == "class" and output.ndim > 2:
            if loss.axis not in (None, -1, output.ndim - 1):
                raise ValueError(f"fit needs the classes on the last axis, not on axis {loss.axis}")
            loss = _copy_with_mode(loss)
            loss.axis = -1
        if reduction and hasattr(loss, "reduction"):
            loss = _copy_with_mode(loss)
            loss.reduction = reduction
        elif reduction and "reduction" in inspect.signature(loss).parameters:
            options["reduction"] = reduction
        result = loss(output, y, **options)
        if not isinstance(result, Tensor):
            raise TypeError(f"the loss must return a Tensor, not a {type(result).__name__}")
        return result

    def threshold(self, output: Shape, float_dtype: DType) -> float:
        """Return the threshold between classes 0 and 1 for a user's loss: 0 for logits, else 0.5.

        To tell which, try a target of 0: only a loss of logits is lower at an output of -1 than 0.
        """
        with no_grad(), isolated_scope():
            if isinstance(self.loss, nn.Module):
                self.loss.eval()  # made-up data must not move its buffers
            y = zeros(2, *output, dtype=float_dtype)
            try:
                return 0.0 if self(y - 1, y, None) < self(y, y, None) else 0.5
            except ValueError:  # it takes only probabilities
                return 0.5

    # The result of a softmax or sigmoid has provenance, which says that it is probabilities (see
    # `ops.provenance`). Arithmetic on it drops that, and the loss would then take it for logits.

    def needs_output_check(self, outputs: NDArray) -> bool:
        """Tell whether outputs look like probabilities or a constant, and need `check_output`."""
        if self._has_checked_output or not outputs.size:
            return False
        return bool(outputs.min() >= 0 if self._takes_logits else outputs.min() == outputs.max())

    def check_output(self, output: Tensor) -> None:
        """Raise if the loss would misread this output. It must be from eval mode, with a graph."""
        if output.max() == output.min() and any(
            node.op.name in ("softmax", "log_softmax") and node.layout.shape[node.options[0]] == 1
            for node, _ in provenance.sources(output)
        ):
            raise ValueError(
                "the network ends in a softmax over one output, which is 1 whatever the input; "
                "for two classes, use a sigmoid with loss='binary_cross_entropy', or two outputs"
            )
        if self._takes_logits:
            if self._holds_probabilities_without_provenance(output):
                raise self._probabilities_error()
            self._expects_provenance = provenance.activation_of(output) is not None
        self._has_checked_output = True

    def _holds_probabilities_without_provenance(self, output: Tensor) -> bool:
        values, node = output.numpy(), output._node
        if provenance.activation_of(output) or not (values >= 0).all():
            return False
        is_from_layer = node is not None and node.op.name in ("linear", "take")
        if self.task == "class" and not is_from_layer and np.allclose(values.sum(-1), 1, atol=1e-3):
            return True
        return provenance.is_mixed_from_probabilities(output)

    def _probabilities_error(self) -> ValueError:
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


def _copy_with_mode(loss: Any) -> Any:
    """Copy a loss with its present mode. A Model keeps modes by id, so a copy would lose it."""
    duplicate = copy.copy(loss)
    if isinstance(loss, nn.Module):
        vars(duplicate)["training"] = loss.training
    return duplicate
