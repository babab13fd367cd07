"""Calling a Model's network: in the right mode and dtype, and with its padding masked."""

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable, Iterator
from typing import cast

import numpy as np

from .. import nn
from ..autograd import no_grad
from ..functions import where
from ..io.checkpoint import snapshot_attributes
from ..kernels import dtypes
from ..kernels.array import Array
from ..kernels.blocks import Setting
from ..kernels.dispatch import Scope, this_thread
from ..kernels.dtypes import FLOAT64, INT64, DType, NDArray
from ..kernels.random import new_state
from ..nn.activations import BY_NAME
from ..nn.functional.sequences import lengths_and_mask
from ..nn.module import is_users_code, per_thread, takes
from ..nn.preprocessing import Encoder, Preprocessing
from ..tensor import Tensor

BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d
_ONLY_MOVE_VALUES = {nn.Flatten, nn.Identity, nn.Permute}
_OPTIONS = ("lengths", "teacher", "carry")


def layers_in_order(network: nn.Module) -> Iterator[nn.Module]:
    """Yield the modules that nested Sequentials call."""
    in_order = nn.Sequential.forward, nn.MaskZero.forward
    if isinstance(network, nn.Sequential) and type(network).forward in in_order:
        for layer in network:
            yield from layers_in_order(layer)
    else:
        yield network


def first_layer(network: nn.Module) -> Preprocessing | None:
    """Return the first layer, if it has statistics of x."""
    first = next(layers_in_order(network), None)
    reads_x = isinstance(first, Preprocessing) and not isinstance(first, nn.Denormalization)
    return cast(Preprocessing, first) if reads_x else None


def encoder_of(network: nn.Module) -> Encoder | None:
    """Return the first layer, if it is what turns raw data into an array."""
    first = next(layers_in_order(network), None)
    return first if isinstance(first, Encoder) else None


def target_scaler(network: nn.Module) -> nn.Denormalization | None:
    """Return the last layer, if it has statistics of y."""
    *_, last = None, *layers_in_order(network)
    return last if isinstance(last, nn.Denormalization) else None


def input_names(network: nn.Module) -> tuple[str, ...]:
    """Return the arguments that `forward` requires, apart from those that `fit` makes itself."""
    return _required_arguments(type(network).forward)


@functools.lru_cache(maxsize=256)
def _required_arguments(forward: Callable[..., object]) -> tuple[str, ...]:
    _, *parameters = inspect.signature(forward).parameters.values()
    return tuple(
        p.name
        for p in parameters
        if p.kind is p.POSITIONAL_OR_KEYWORD and p.default is p.empty and p.name not in _OPTIONS
    )


def weights_dtype(network: nn.Module) -> DType:
    """Return the dtype of the first parameter."""
    first = next(network.parameters(), None)
    return dtypes.default_float if first is None else dtypes.floating(first.dtype)


def input_dtype(network: nn.Module) -> DType:
    """Return the float dtype for x. A Normalization may need more digits than the weights have."""
    for layer in layers_in_order(network):
        if type(layer) not in _ONLY_MOVE_VALUES:
            for part in layer.modules() if is_users_code(layer) else (layer,):
                if isinstance(part, nn.Normalization) and part._reads_float64:
                    return FLOAT64
            break
    return weights_dtype(network)


class ForwardContext(Setting):
    """A context that runs a network in train or eval mode, without affecting other threads."""

    _is_padding_checked = False

    def __init__(self, network: nn.Module, training: bool, generator: Array | None = None) -> None:
        self.network, self.float_dtype = network, weights_dtype(network)
        super().__init__(this_thread, "scope", Scope(generator or this_thread.scope.generator, {}))
        with self:
            network.train(training)

    def __enter__(self) -> "ForwardContext":  # type: ignore[override]
        super().__enter__()
        return self

    def output(
        self, x: Tensor, lengths: Tensor | None, *more_x: Tensor, **options: object
    ) -> Tensor:
        """Return the network's output for x and any further inputs. Padding in x is zeroed."""
        x = self._cast(x)
        if more_x:
            options |= zip(input_names(self.network)[1:], map(self._cast, more_x))
        if lengths is not None:
            x = where(lengths_and_mask(lengths, x)[1], x, 0)
            if not self._is_padding_checked:
                _check_padding(self.network, x, lengths)
                self._is_padding_checked = True
            if takes(self.network, "lengths"):
                options["lengths"] = lengths
        output = self.network(x, **options)
        if not isinstance(output, Tensor):
            raise TypeError(
                f"a Model's network must return one Tensor, but {type(self.network).__name__} "
                f"returns a {type(output).__name__}; nn.Recurrent, nn.ManyToOne and "
                "nn.ManyToMany wrap an RNN for this"
            )
        if output.shape[:1] != x.shape[:1]:
            raise ValueError(
                f"the network must return a row for each row, but from {x.shape} it makes "
                f"{output.shape}"
            )
        return output

    def _cast(self, x: Tensor) -> Tensor:
        is_ready = x.dtype is INT64 or x.dtype is self.float_dtype
        return x if is_ready else x.astype(input_dtype(self.network))


# Nothing tells which of a user's ops mix time steps. So a network that is given lengths is run on
# a few short sequences, with padding and without.

PROBE_ROWS, PROBE_STEPS, EXTRA_STEPS = 8, 32, 8
#: A difference counts if it is over this fraction of the outputs' range, and is more than rounding.
TOLERANCE = 1e-3

#: The padding check is skipped if every layer is one of these.
_IGNORE_PADDING = {
    *(nn.Sequential, nn.MLP, nn.Linear, nn.Embedding, nn.Dropout, nn.Identity, nn.Recurrent),
    *(nn.RNN, nn.LSTM, nn.GRU, nn.ManyToOne, nn.ManyToMany, nn.EncoderDecoder),
    *BY_NAME.values(),
}
_padding_checked: weakref.WeakValueDictionary[object, nn.Module] = weakref.WeakValueDictionary()


def _check_padding(network: nn.Module, x: Tensor, lengths: Tensor) -> None:
    """Raise if padding changes the output, in the present modes. Each network is probed once."""
    if this_thread.tracer is not None:  # the eager call before a recording has checked
        return
    modules = list(network.modules())
    if all(type(m) in _IGNORE_PADDING and getattr(m, "dim", -1) == -1 for m in modules):
        return
    key = tuple((id(m), type(m), m.training) for m in modules)
    if key in _padding_checked:
        return
    unpadded = x.numpy()[np.arange(x.shape[1]) < lengths.numpy()[:, None]]
    if not unpadded.size:
        return
    # Randomness would hide the effect, so dropout is off. If the output is still random, the user's
    # own layers go to eval mode too.
    norms = {id(m) for m in modules if isinstance(m, BatchNorm)}
    probe = _PaddingProbe(network, unpadded, x.shape[1])
    for may_train in (norms | {id(m) for m in modules if is_users_code(m)}, norms):
        modes = {id(m): m.training and id(m) in may_train for m in modules}
        if not _without_side_effects(probe.is_random, modules, modes):
            if _without_side_effects(probe.run, modules, modes):
                _padding_checked[key] = network
            return
    _padding_checked[key] = network  # it draws at random in every mode, so no probe can tell


def _without_side_effects(
    test: Callable[[], bool], modules: list[nn.Module], modes: dict[int, bool]
) -> bool:
    restore = snapshot_attributes(
        modules, (x for m in modules for x in vars(m).values() if type(x) is Tensor)
    )
    scope = Setting(this_thread, "scope", Scope(new_state(0), modes))
    try:
        with scope, Setting(per_thread, "calls_hooks", False), no_grad():
            return test()
    finally:
        restore()


class _PaddingProbe:
    """Runs a network on sequences drawn from the unpadded steps of one batch."""

    def __init__(self, network: nn.Module, unpadded: NDArray, steps: int) -> None:
        self._network, self._unpadded, self._steps = network, unpadded, steps
        self._padded_lengths = sorted(
            {min(steps, PROBE_STEPS), steps}
        )  # the shorter is tried first
        shape = PROBE_ROWS, steps + EXTRA_STEPS
        self._draws = np.random.default_rng(0).integers(len(unpadded), size=shape)

    def _output(self, length: int, padded_length: int, zeroed: bool = True) -> NDArray | None:
        """Return the output for sequences of one length, or None if the network rejects them."""
        x = self._unpadded[self._draws[:, :padded_length]]
        if zeroed:
            x[:, length:] = 0
        choices: list[dict[str, Tensor]] = [{}]
        if takes(self._network, "lengths"):
            # A Sequential works out its layers' lengths, and must agree with using none.
            is_optional = length == padded_length and type(self._network) is nn.Sequential
            with_lengths = {"lengths": Tensor([length] * PROBE_ROWS)}
            choices = [{}, with_lengths] if is_optional else [with_lengths]
        for options in choices:
            with contextlib.suppress(Exception):  # a true error shows in the call on the data
                output: Tensor = self._network(Tensor(x), **options)
                return output.numpy().astype(float)
        return None

    def is_random(self) -> bool:
        """Tell whether two calls on one input differ."""
        for padded_length in self._padded_lengths:
            first, second = (self._output(padded_length, padded_length) for _ in range(2))
            if first is not None and second is not None:
                return self._differ(first, second)
        return False

    def run(self) -> bool:
        """Raise if padding has an effect. Return False if the outputs were too alike to tell."""
        for padded_length in self._padded_lengths:
            sizes = [(padded_length, padded_length + EXTRA_STEPS)]
            sizes += [
                (n, padded_length)
                for n in {padded_length - 1, padded_length // 2, 2, 1}
                if 0 < n < padded_length
            ]
            comparisons = [
                self._compare(n, self._output(n, n), self._output(n, w)) for n, w in sizes
            ]
            if outcomes := [x for x in comparisons if x is not None]:
                return any(outcomes)

        length, padded_length = max(1, self._steps // 2), self._steps
        padded = self._output(length, padded_length)
        if padded is not None and self._output(length, padded_length + EXTRA_STEPS) is not None:
            raise self._error("it fails on sequences that have no padding")
        # It takes only one number of steps, so what can vary is the padding's content.
        if padded is not None and padded.shape[1:2] == (padded_length,) and padded.ndim > 2:
            padded = padded[:, :length]
        return bool(
            self._compare(length, padded, self._output(length, padded_length, zeroed=False))
        )

    def _compare(
        self, length: int, unpadded: NDArray | None, padded: NDArray | None
    ) -> bool | None:
        if unpadded is None or padded is None or unpadded.ndim != padded.ndim:
            return None
        padded = padded[tuple(map(slice, unpadded.shape))]
        if self._differ(unpadded, padded):
            raise self._error(f"its output for sequences of {length} steps changes with it")
        return bool((unpadded != unpadded[:1]).any())

    def _differ(self, a: NDArray, b: NDArray) -> bool:
        finite = a[np.isfinite(a)]
        if not finite.size:
            return False
        rounding = 100 * np.finfo(np.float32).eps * np.abs(finite).max()
        allowed = TOLERANCE * np.ptp(finite) + rounding
        return a.shape != b.shape or not np.allclose(a, b, 0, allowed, equal_nan=True)

    def _error(self, evidence: str) -> ValueError:
        return ValueError(
            f"with lengths=, padding must have no effect, but this {type(self._network).__name__} "
            f"reads it: {evidence}. Padding reaches it as zeros, whatever x has there. "
            "Have forward take lengths=, and pass it to each Conv1d, BatchNorm1d and recurrent "
            "layer; after a Conv1d, go on with its output_lengths(lengths). Give attention a "
            "key_padding_mask, and mask padded steps with pg.where before any other pool, norm or "
            "sum over steps"
        )
