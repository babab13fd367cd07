"""What a Model does with one batch. Each step is a function of tensors that C can replay."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from .. import nn
from ..autograd import enable_grad, grad, no_grad
from ..functions import where
from ..jit.api import Jitted
from ..kernels.array import Array
from ..kernels.checks import check_finite
from ..kernels.dispatch import download
from ..kernels.dtypes import INT64, DType
from ..kernels.lists import sums_of_squares
from ..nn.losses import _Loss
from ..nn.module import takes
from ..ops import provenance
from ..ops.elementwise import add_product
from ..tensor import Tensor
from .compile import BINARY_LOSSES, BinaryCrossEntropy, TrainingConfig
from .data.arrays import Chunk
from .data.spec import DecisionRule
from .metrics import StepResults
from .network import BatchNorm, ForwardContext
from .process_group import ProcessGroup
from .recovery import Interrupts


class Batch(NamedTuple):
    """One batch of `data.arrays.Batches`, which describes the fields."""

    x: Tensor
    lengths: Tensor | None
    y: Tensor
    mask: Tensor | None
    loss_weights: Tensor | None
    starts: Tensor | None
    shard_fraction: Tensor | None
    more_x: tuple[Tensor, ...]

    @staticmethod
    def of(arguments: tuple[Tensor | None, ...]) -> "Batch":
        """Name the arguments of a step."""
        named = len(Batch._fields) - 1
        return Batch._make([*arguments[:named], arguments[named:]])


def masked_targets(y: Tensor, mask: Tensor | None, float_dtype: DType) -> Tensor:
    """Return y as the loss takes it: labels or floats, with 0 in place of padding."""
    if y.dtype is not INT64:
        y = y.astype(float_dtype)
    if mask is None:
        return y
    return where(mask.reshape(mask.shape + (1,) * (y.ndim - mask.ndim)), y, 0)


def decide(output: Tensor, loss: object, decision_rule: DecisionRule) -> Tensor:
    """Return the predicted class number, or if the outputs are independent, a bool for each."""
    (is_single_label, classes, threshold), activation = (
        decision_rule,
        provenance.activation_of(output),
    )
    is_sigmoid_or_step = activation in ("sigmoid", "step")
    if is_single_label is None:
        is_binary = is_sigmoid_or_step or isinstance(loss, BINARY_LOSSES)
        is_single_label = isinstance(loss, nn.NLLLoss) or not is_binary
    if is_single_label and output.ndim > 1 and output.shape[-1] > 1:
        # Saturated outputs tie at 0 or 1, where their logits do not.
        logits = provenance.logits_of(output) if is_sigmoid_or_step else None
        return (output if logits is None else logits)[..., :classes].argmax(-1)
    if activation is not None:
        threshold = 0.5
    elif threshold is None:
        takes_logits = loss is None or isinstance(loss, BinaryCrossEntropy | nn.BCEWithLogitsLoss)
        threshold = 0 if takes_logits else 0.5
    return output > threshold


def probabilities(output: Tensor, loss: object, decision_rule: DecisionRule) -> Tensor:
    """Return the probability that each output stands for, whether it is one already or a logit."""
    if provenance.activation_of(output) in ("softmax", "sigmoid") or type(loss) is nn.BCELoss:
        return output
    if isinstance(loss, nn.NLLLoss):  # a softmax undoes a log-softmax too
        return output.softmax(-1)
    if isinstance(loss, BinaryCrossEntropy | nn.BCEWithLogitsLoss):
        return output.sigmoid()
    if not isinstance(loss, _Loss):  # the user's own, or none: go by what `fit` has seen
        if decision_rule.is_single_label and output.ndim > 1 and output.shape[-1] > 1:
            return output.softmax(-1)
        if decision_rule.threshold == 0:
            return output.sigmoid()
    raise ValueError(
        "this model gives no probabilities: it needs a cross-entropy loss, or a network that ends "
        "in a softmax or a sigmoid"
    )


#: The fields of StepResults that a classifier's output is converted to.
FROM_OUTPUT = {"decisions": decide, "probabilities": probabilities}


def prediction_step(
    network: nn.Module, finish: Callable[[Tensor], Tensor] | None = None
) -> Callable[..., tuple[Tensor]]:
    """Return the step that gives the output for x and its lengths, or finish(output)."""

    def predict(x: Tensor, lengths: Tensor | None, *more_x: Tensor) -> tuple[Tensor]:
        with ForwardContext(network, False) as context, no_grad():
            if x.dtype.kind == "f" and lengths is None:
                check_finite(x._array, context.float_dtype)
            output = context.output(x, lengths, *more_x)
            return (Tensor._wrap((finish(output) if finish else output)._array),)

    return predict


class EvaluationStep:
    """Computes a batch's loss, any l2 penalty, and the other fields of StepResults in `wanted`.

    A replayed function must return a plain tuple, so `to_results` names the results again.
    """

    def __init__(
        self, config: TrainingConfig, decision_rule: DecisionRule, wanted: frozenset[str]
    ) -> None:
        self.config, self._decision_rule = config, decision_rule
        self._fields = ("loss", *(["penalty"] if config.penalties else []), *sorted(wanted))
        self._has_metrics = not wanted.isdisjoint(["outputs", *FROM_OUTPUT])

    def __call__(self, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        with ForwardContext(self.config.network, False) as context, no_grad():
            for loss in self.config.modules[1:]:
                loss.eval()
            batch, l2_scale = self._rescaled(Batch.of(tensors))
            results = self._results(*self._forward(context, batch), l2_scale)
        return tuple([results[name] for name in self._fields])

    def to_results(self, chunk: Chunk, stacked: list[Array]) -> StepResults:
        """Bring the results of a chunk's steps to NumPy, with its targets if metrics need them."""
        y = mask = None
        if self._has_metrics:
            batches = chunk.batches
            y = None if batches.y is None else download(batches.y)
            mask = None if batches.mask is None else download(batches.mask)
        return StepResults(
            chunk.batch_weights, y, mask, **dict(zip(self._fields, map(download, stacked)))
        )

    def _rescaled(self, batch: Batch) -> tuple[Batch, Tensor | float | None]:
        """Return the batch, and any factor of its l2 penalty."""
        if not self.config.divides_by_batch_weight:
            return batch, None
        if batch.loss_weights is None:
            return batch, 1 / len(batch.x)
        total = batch.loss_weights.sum()
        total = where(total > 0, total, 1)
        return batch._replace(loss_weights=batch.loss_weights / total), 1 / len(batch.x) / total

    def _forward(
        self, context: ForwardContext, batch: Batch, **options: object
    ) -> tuple[Tensor, Tensor]:
        """Return the loss and the network's output."""
        y = masked_targets(batch.y, batch.mask, context.float_dtype)
        if takes(context.network, "teacher"):
            options["teacher"] = y  # teacher forcing: each step reads the true previous output
        output = context.output(batch.x, batch.lengths, *batch.more_x, **options)
        return self.config.objective(output, y, batch.loss_weights), output

    @no_grad()
    def _results(
        self, loss: Tensor, output: Tensor, l2_scale: Tensor | float | None
    ) -> dict[str, Tensor]:
        """Return the results by name, without their graphs."""
        results = {"loss": Tensor._wrap(loss._array)}
        if penalties := self.config.penalties:
            squares = _sums_of_squares(weight for weight, _ in penalties)
            penalty = (squares * [l2 for _, l2 in penalties]).sum()
            results["penalty"] = penalty if l2_scale is None else penalty * l2_scale
        if "outputs" in self._fields:
            results["outputs"] = Tensor._wrap(output._array)
        for name, convert in FROM_OUTPUT.items():
            if name in self._fields:
                converted = convert(output, self.config.objective.loss, self._decision_rule)
                results[name] = Tensor._wrap(converted._array)
        return results


class TrainingStep(EvaluationStep):
    """Like EvaluationStep, but also updates the weights.

    Call `refresh` when the network or the optimizer may have changed. may_replay() tells whether
    the network and the loss can be recorded.
    """

    def __init__(
        self,
        config: TrainingConfig,
        decision_rule: DecisionRule,
        wanted: frozenset[str],
        generator: Array,
        process_group: ProcessGroup,
        may_replay: Callable[[], bool],
    ) -> None:
        super().__init__(config, decision_rule, wanted)
        self._generator, self._process_group, self._may_replay = (
            generator,
            process_group,
            may_replay,
        )
        self.interrupts = Interrupts()
        self.modes: dict[int, bool] = {}  # train or eval, as callbacks have set them, by module id
        self._carries: dict[int, nn.Carry] = {}  # under truncation, by batch size
        self.refresh()

    def refresh(self) -> None:
        """Find again which parameters are trained, and which mode each layer is in."""
        groups = self.config.optimizer.param_groups
        self.config.optimizer.zero_grad()  # a frozen parameter's old gradient would still move it
        self.trained = [p for group in groups for p in group["params"] if p.requires_grad]
        self._context: ForwardContext | None = None

    def set_modes(self) -> ForwardContext:
        """Call the network's `train` now. Otherwise the next step that runs in Python does."""
        self._context = _training_context(self.config.network, self._generator, self.modes)
        return self._context

    def __call__(self, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        batch, options = Batch.of(tensors), {}
        if batch.starts is not None:
            options["carry"] = carry = self._carries.setdefault(len(batch.x), nn.Carry())
            carry.reset(batch.starts)
        optimizer = self.config.optimizer
        context = self._context
        if context is None:
            context = self.set_modes()
        with context:
            try:
                if optimizer.needs_closure:
                    return self._step_with_closure(lambda: self._backward(context, batch, options))
                results = self._backward(context, batch, options)
                self.interrupts.run_uninterrupted(optimizer.step)
                return results
            finally:
                for p in self.trained:
                    p._grad = None

    def _backward(
        self, context: ForwardContext, batch: Batch, options: Mapping[str, object]
    ) -> tuple[Tensor, ...]:
        """Set each trained parameter's gradient, and return the step's results."""
        batch, l2_scale = self._rescaled(batch)
        with enable_grad():
            loss, output = self._forward(context, batch, **options)
            results = self._results(loss, output, l2_scale)
            if not loss.requires_grad:
                raise RuntimeError(
                    "the loss has no gradient: it does not depend on a parameter that needs one"
                )
            grad_output = batch.shard_fraction
            if grad_output is not None and self.config.objective.sums_rows:
                grad_output = grad_output > 0
            local_gradients = grad(loss, self.trained, grad_output, allow_unused=True)
        with no_grad():
            gradients = self._process_group.all_reduce(
                dict(zip(self.trained, local_gradients)), self._may_replay
            )
            for weight, l2 in self.config.penalties:
                if weight in gradients:
                    g = gradients[weight]
                    g = weight._operand(0) if g is None else g
                    l2_factor = 2 * l2 if l2_scale is None else 2 * l2 * l2_scale
                    gradients[weight] = add_product(g, weight._operand(l2_factor), weight)
            for p, g in gradients.items():
                p._grad = g
            if "gradient_squares" in self._fields:
                zero = loss._operand(0)
                filled = (zero if g is None else g for g in gradients.values())
                results["gradient_squares"] = _sums_of_squares(filled)
            if self.config.clip_norm is not None:
                nn.utils.clip_grad_norm_(self.trained, self.config.clip_norm)
        return tuple([results[name] for name in self._fields])

    def _step_with_closure(self, backward: Callable[[], tuple[Tensor, ...]]) -> tuple[Tensor, ...]:
        """Step an optimizer that tries several points. Return the results of the first one."""
        if self._may_replay():  # the optimizer cannot be replayed, but its closure can
            backward = Jitted(backward, [self.config.network, self.config.objective.loss])
        first: list[tuple[Tensor, ...]] = []

        def closure() -> Tensor:
            results = backward()
            if not first:
                first.append(results)
            named = dict(zip(self._fields, results))
            return named["loss"] + named["penalty"] if "penalty" in named else named["loss"]

        self.config.optimizer.step(closure)
        return first[0]

    def recurrent_states(self) -> list[list[Any]]:
        """Return each state kept under `truncate`, as [batch size, layer, rows, its arrays]."""
        names = {layer: name for name, layer in self.config.network.named_modules()}
        return [
            [batch, names[layer], rows, [part.numpy() for part in parts]]
            for batch, carry in self._carries.items()
            for (layer, rows), parts in carry._states.items()
            if layer in names
        ]

    def load_recurrent_states(self, saved: list[list[Any]]) -> None:
        """Restore what `recurrent_states` returned."""
        layers = dict(self.config.network.named_modules())
        for batch, name, rows, parts in saved:
            states = self._carries.setdefault(batch, nn.Carry())._states
            kept = states.setdefault((layers[name], rows), list(map(Tensor, parts)))
            for old, new in zip(kept, parts):
                old.copy_(new)  # in place, as a recording may hold it


def _training_context(
    network: nn.Module, generator: Array, modes: Mapping[int, bool]
) -> ForwardContext:
    """Put all layers in training mode, except those that `modes` names, and frozen batch norms."""
    with ForwardContext(network, True, generator) as context:
        for layer in network.modules():  # outer ones first, so an inner one's mode wins
            mode = modes.get(id(layer), layer.training) and not _is_frozen_batch_norm(layer)
            if mode != layer.training:
                layer.train(mode)
    return context


def _is_frozen_batch_norm(layer: nn.Module) -> bool:
    """As in Keras, freezing such a layer holds its running statistics too."""
    has_weights = isinstance(layer, BatchNorm) and layer.affine
    return has_weights and not any(p.requires_grad for p in layer.parameters())


def _sums_of_squares(tensors: Iterable[Tensor]) -> Tensor:
    return Tensor._wrap(sums_of_squares([x._array for x in tensors]))
