"""Checks that a network gives padded sequences the outputs that it gives them unpadded.

Nothing tells which of a user's ops mix steps, so the network is tried on a few short sequences.
"""

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import nn
from ..autograd import no_grad
from ..kernels.blocks import Setting
from ..kernels.dispatch import Scope, this_thread
from ..kernels.dtypes import NDArray
from ..kernels.random import new_state
from ..nn.activations import BY_NAME
from ..nn.module import switching, takes
from ..tensor import Tensor
from .data.spec import is_built_in

ROWS = 8
STEPS = 32
EXTRA_STEPS = 8
#: A difference counts if it is over this fraction of the outputs' range, and is more than rounding.
TOLERANCE = 1e-3

#: Networks of these alone need no trial.
_SAFE = {
    *(nn.Sequential, nn.MLP, nn.Linear, nn.Embedding, nn.Dropout, nn.Identity, nn.Recurrent),
    *(nn.RNN, nn.LSTM, nn.GRU, nn.ManyToOne, nn.ManyToMany, nn.EncoderDecoder),
    *BY_NAME.values(),
}
_passed: weakref.WeakValueDictionary[tuple[Any, ...], nn.Module] = weakref.WeakValueDictionary()


def check_padding(network: nn.Module, x: Tensor, lengths: Tensor) -> None:
    """Raise if padding changes the output, in the present modes. Each network is tried once."""
    if this_thread.tracer is not None:  # the eager call before a recording has checked
        return
    modules = list(network.modules())
    if all(type(m) in _SAFE and getattr(m, "dim", -1) == -1 for m in modules):
        return
    key = tuple((id(m), type(m), m.training) for m in modules)
    if key in _passed:
        return
    values = x.numpy()
    unpadded = values[np.arange(x.shape[1]) < lengths.numpy()[:, None]]
    if not unpadded.size:
        return
    # Randomness would hide the effect, so dropout is off. Users' random layers go to eval mode.
    norms = {id(m) for m in modules if isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d)}
    for may_train in (norms | {id(m) for m in modules if not is_built_in(m)}, norms):
        modes = {id(m): m.training and id(m) in may_train for m in modules}
        trial = _Trial(network, unpadded, x.shape[1])
        if not _leaving_no_trace(trial.is_random, modules, modes):
            if _leaving_no_trace(trial.run, modules, modes):
                _passed[key] = network
            return
    _passed[key] = network  # it draws at random in every mode, so no trial can tell


def _leaving_no_trace(
    test: Callable[[], bool], modules: list[nn.Module], modes: dict[int, bool]
) -> bool:
    attributes = [(vars(module), vars(module).copy()) for module in modules]
    held = (x for _, own in attributes for x in own.values() if type(x) is Tensor)
    states = [(x, x._array.storage.version, x.detach().clone()) for x in held]
    scope = Setting(this_thread, "scope", Scope(new_state(0), modes))
    try:
        with scope, Setting(switching, "calls_hooks", False), no_grad():
            return test()
    finally:
        for x, version, before in states:
            if x._array.storage.version != version:
                x.data.copy_(before)
        for own, earlier in attributes:
            for name in own.keys() - earlier.keys():
                del own[name]
            own.update(earlier)


class _Trial:
    """Runs a network on sequences drawn from the unpadded steps of one batch."""

    def __init__(self, network: nn.Module, unpadded: NDArray, steps: int) -> None:
        self._network, self._real, self._steps = network, unpadded, steps
        self._widths = sorted({min(steps, STEPS), steps})  # the shorter, if the network takes it
        self._picks = np.random.default_rng(0).integers(
            len(unpadded), size=(ROWS, steps + EXTRA_STEPS)
        )

    def _output(self, length: int, width: int, zeroed: bool = True) -> NDArray | None:
        """Return the output for sequences of one length, or None if the network refuses them."""
        x = self._real[self._picks[:, :width]]
        if zeroed:
            x[:, length:] = 0
        choices: list[dict[str, Tensor]] = [{}]
        if takes(self._network, "lengths"):
            # A Sequential works out its layers' lengths, and must agree with using none.
            is_optional = length == width and type(self._network) is nn.Sequential
            choices = [*choices * is_optional, {"lengths": Tensor([length] * ROWS)}]
        for options in choices:
            with contextlib.suppress(Exception):  # any real fault shows in the real call
                output: Tensor = self._network(Tensor(x), **options)
                return output.numpy().astype(float)
        return None

    def is_random(self) -> bool:
        """Tell whether two calls on one input differ."""
        for width in self._widths:
            first, second = (self._output(width, width) for _ in range(2))
            if first is not None and second is not None:
                return self._differ(first, second)
        return False

    def run(self) -> bool:
        """Raise if padding has an effect. Return False if the outputs were too alike to tell."""
        for width in self._widths:
            sizes = [(width, width + EXTRA_STEPS)]
            sizes += [(n, width) for n in {width - 1, width // 2, 2, 1} if 0 < n < width]
            tried = [self._compare(n, self._output(n, n), self._output(n, w)) for n, w in sizes]
            if outcomes := [x for x in tried if x is not None]:
                return any(outcomes)

        length, width = max(1, self._steps // 2), self._steps
        padded = self._output(length, width)
        if padded is not None and self._output(length, width + EXTRA_STEPS) is not None:
            raise self._error("it fails on sequences that have no padding")
        # It takes only one number of steps, so what can vary is the padding's content.
        if padded is not None and padded.shape[1:2] == (width,) and padded.ndim > 2:
            padded = padded[:, :length]
        return bool(self._compare(length, padded, self._output(length, width, zeroed=False)))

    def _compare(self, length: int, plain: NDArray | None, padded: NDArray | None) -> bool | None:
        if plain is None or padded is None or plain.ndim != padded.ndim:
            return None
        padded = padded[tuple(map(slice, plain.shape))]
        if self._differ(plain, padded):
            raise self._error(f"its output for sequences of {length} steps changes with it")
        return bool((plain != plain[:1]).any())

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
