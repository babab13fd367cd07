"""What a Model does with one batch. Each step is a function of tensors that C can replay."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from .. import nn
from ..autograd import enable_grad, grad, no_grad
from ..functions import where
from ..jit.jitted import Jitted
from ..kernels.array import Array
from ..kernels.blocks import Setting
from ..kernels.checks import check_finite
from ..kernels.dispatch import Scope, this_thread
from ..kernels.dtypes import INT64
from ..kernels.lists import sums_of_squares
from ..nn.functional.padding import real_steps
from ..nn.module import takes
from ..ops.elementwise import add_product
from ..tensor import Tensor
from .compile import Setup
from .data.arrays import Batch
from .data.spec import float_dtype, input_dtype
from .decisions import Reading, decide
from .network import check_padding
from .process_group import Team


class Running(Setting):
    """A context that runs a network in train or eval mode, without affecting other threads."""

    _is_padding_checked = False

    def __init__(self, network: nn.Module, training: bool, generator: Array | None = None) -> None:
        self.network, self.floats = network, float_dtype(network)
        super().__init__(this_thread, "scope", Scope(generator or this_thread.scope.generator, {}))
        with self:
            network.train(training)

    def __enter__(self) -> "Running":  # type: ignore[override]
        super().__enter__()
        return self

    def output(self, x: Tensor, lengths: Tensor | None, **options: Any) -> Tensor:
        """Return the network's output. Any padding in x is set to zero first."""
        if x.dtype is not INT64 and x.dtype is not self.floats:
            x = x.astype(input_dtype(self.network))
        if lengths is not None:
            x = where(real_steps(lengths, x)[1], x, 0)
            if not self._is_padding_checked:
                check_padding(self.network, x, lengths)
                self._is_padding_checked = True
            if takes(self.network, "lengths"):
                options["lengths"] = lengths
        output = self.network(x, **options)
        if not isinstance(output, Tensor):
            raise TypeError(
                f"a Model's network must return one Tensor, but {type(self.network).__name__} "
                f"returns a {type(output).__name__}; nn.ManyToOne and its kin wrap an RNN for this"
            )
        if output.shape[:1] != x.shape[:1]:
            raise ValueError(
                f"the network must return a row for each row, but from {x.shape} it makes "
                f"{output.shape}"
            )
        return output


def _training_mode(network: nn.Module, generator: Array, switched: Mapping[int, bool]) -> Running:
    """Put all in training mode, except what callbacks have switched, and frozen batch norms."""
    with Running(network, True, generator) as running:
        for layer in network.modules():  # outer ones first, so an inner one's mode wins
            mode = switched.get(id(layer), layer.training) and not _is_frozen_batch_norm(layer)
            if mode != layer.training:
                layer.train(mode)
    return running


def _is_frozen_batch_norm(layer: nn.Module) -> bool:
    """As in Keras, freezing such a layer holds its running statistics too."""
    is_norm = isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) and layer.affine
    return is_norm and not any(p.requires_grad for p in layer.parameters())


def predicting(
    network: nn.Module, finish: Callable[[Tensor], Tensor] | None
) -> Callable[..., tuple[Tensor]]:
    """Return the step that gives the output for x and its lengths, or finish(output)."""

    def predict(x: Tensor, lengths: Tensor | None) -> tuple[Tensor]:
        with Running(network, False) as running, no_grad():
            if x.dtype.kind == "f" and lengths is None:
                check_finite(x._array, running.floats)
            output = running.output(x, lengths)
            return (Tensor._wrap((finish(output) if finish else output)._array),)

    return predict


class Results(NamedTuple):
    """Which results a step gives after its loss and its penalty."""

    outputs: bool
    decisions: bool
    gradients: bool  # Σ g² for each of `TrainingStep.trained`


class EvaluationStep:
    """Gives a batch's loss, any l2 penalty, and then the results that are wanted."""

    def __init__(self, setup: Setup, reading: Reading, results: Results) -> None:
        self.setup, self.reading, self.results = setup, reading, results

    def __call__(self, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        with Running(self.setup.network, False) as running, no_grad():
            for loss in self.setup.modules[1:]:
                loss.eval()
            batch, l2_scale = self._rescaled(Batch(*tensors))
            return self._reported(*self._forward(running, batch), l2_scale)

    def _rescaled(self, batch: Batch) -> tuple[Batch, Tensor | float | None]:
        """Return the batch, and any factor of its l2 penalty."""
        if not self.setup.divides_by_batch_weight:
            return batch, None
        if batch.shares is None:
            return batch, 1 / len(batch.x)
        total = batch.shares.sum()
        total = where(total > 0, total, 1)
        return batch._replace(shares=batch.shares / total), 1 / len(batch.x) / total

    def _forward(self, running: Running, batch: Batch, **options: Any) -> tuple[Tensor, Tensor]:
        y = batch.y if batch.y.dtype is INT64 else batch.y.astype(running.floats)
        if batch.real is not None:
            mask = batch.real.reshape(batch.real.shape + (1,) * (y.ndim - batch.real.ndim))
            y = where(mask, y, 0)
        if takes(running.network, "teacher"):
            options["teacher"] = y
        output = running.output(batch.x, batch.lengths, **options)
        return self.setup.objective(output, y, batch.shares), output

    @no_grad()
    def _reported(
        self, loss: Tensor, output: Tensor, l2_scale: Tensor | float | None
    ) -> tuple[Tensor, ...]:
        results = [loss]
        if penalties := self.setup.penalties:
            squares = _squares(weight for weight, _ in penalties)
            penalty = (squares * [l2 for _, l2 in penalties]).sum()
            results.append(penalty if l2_scale is None else penalty * l2_scale)
        if self.results.outputs:
            results.append(output)
        if self.results.decisions:
            results.append(decide(output, self.setup.objective.loss, self.reading))
        return tuple(Tensor._wrap(x._array) for x in results)


class TrainingStep(EvaluationStep):
    """Like EvaluationStep, but also updates the weights.

    Call `refresh` when the network or the optimizer may have changed.
    """

    def __init__(
        self, setup: Setup, reading: Reading, results: Results, generator: Array, team: Team
    ) -> None:
        super().__init__(setup, reading, results)
        self.generator, self._team = generator, team
        self.uninterrupted: Callable[[Callable[[], Any]], Any] = lambda update: update()
        self.may_replay: Callable[[], bool] = lambda: False
        self.switched: dict[int, bool] = {}  # the modes that callbacks have set, by module id
        self._carries: dict[int, nn.Carry] = {}
        self.refresh()

    def refresh(self) -> None:
        """Find again which parameters are trained, and which mode each layer is in."""
        groups = self.setup.optimizer.param_groups
        self.setup.optimizer.zero_grad()  # a frozen parameter's old gradient would still move it
        self.trained = [p for group in groups for p in group["params"] if p.requires_grad]
        self._running: Running | None = None

    def set_modes(self) -> Running:
        """Call the network's `train` now. Otherwise the next step that runs in Python does."""
        self._running = _training_mode(self.setup.network, self.generator, self.switched)
        return self._running

    def carried(self) -> list[Any]:
        """Return the recurrent states kept under `truncate`: [batch size, layer, rows, state]."""
        names = {layer: name for name, layer in self.setup.network.named_modules()}
        return [
            [batch, names[layer], rows, [part.numpy() for part in parts]]
            for batch, carry in self._carries.items()
            for (layer, rows), parts in carry._states.items()
            if layer in names
        ]

    def carry_on(self, carried: list[Any]) -> None:
        """Restore the recurrent states that `carried` returned."""
        layers = dict(self.setup.network.named_modules())
        for batch, name, rows, parts in carried:
            states = self._carries.setdefault(batch, nn.Carry())._states
            kept = states.setdefault((layers[name], rows), list(map(Tensor, parts)))
            for old, new in zip(kept, parts):
                old.copy_(new)  # in place, as a recording may hold it

    def __call__(self, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        batch, options = Batch(*tensors), {}
        if batch.starts is not None:
            options["carry"] = carry = self._carries.setdefault(len(batch.x), nn.Carry())
            carry.reset(batch.starts)
        with self._running or self.set_modes() as running:
            try:
                return self._update(lambda: self._find_gradients(running, batch, options))
            finally:
                for p in self.trained:
                    p._grad = None

    def _update(self, find_gradients: Callable[[], tuple[Tensor, ...]]) -> tuple[Tensor, ...]:
        optimizer = self.setup.optimizer
        if not optimizer.needs_closure:
            results = find_gradients()
            self.uninterrupted(optimizer.step)
            return results
        if self.may_replay():  # the optimizer cannot be replayed, but its closure can
            find_gradients = Jitted(find_gradients, [self.setup.network, self.setup.objective.loss])
        first: list[tuple[Tensor, ...]] = []

        def closure() -> Any:
            results = find_gradients()
            if not first:  # the results from before the weights moved
                first.append(results)
            return results[0] + results[1] if self.setup.penalties else results[0]

        optimizer.step(closure)
        return first[0]

    def _find_gradients(
        self, running: Running, batch: Batch, options: dict[str, Any]
    ) -> tuple[Tensor, ...]:
        batch, l2_scale = self._rescaled(batch)
        with enable_grad():
            loss, output = self._forward(running, batch, **options)
            results = self._reported(loss, output, l2_scale)
            if not loss.requires_grad:
                raise RuntimeError(
                    "the loss has no gradient: it does not depend on a parameter that needs one"
                )
            seed = batch.portion
            if seed is not None and self.setup.objective.sums_rows:
                seed = seed > 0
            gradients = dict(zip(self.trained, grad(loss, self.trained, seed, allow_unused=True)))
        with no_grad():
            gradients = self._team.summed(gradients, self.may_replay)
            for weight, l2 in self.setup.penalties:
                if weight in gradients:
                    g = gradients[weight]
                    g = weight._operand(0) if g is None else g
                    slope = 2 * l2 if l2_scale is None else 2 * l2 * l2_scale
                    gradients[weight] = add_product(g, weight._operand(slope), weight)
            for p, g in gradients.items():
                p._grad = g
            if self.results.gradients:
                nothing = loss._operand(0)
                results += (_squares(nothing if g is None else g for g in gradients.values()),)
            if self.setup.clip_norm is not None:
                nn.utils.clip_grad_norm_(self.trained, self.setup.clip_norm)
        return results


def _squares(tensors: Iterable[Tensor]) -> Tensor:
    return Tensor._wrap(sums_of_squares([x._array for x in tensors]))
