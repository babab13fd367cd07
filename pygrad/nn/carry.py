"""Recurrent states that last from one call to the next."""

from typing import Any

from ..functions import where
from ..tensor import Tensor
from .module import Module


class Carry:
    """Holds networks' states from one chunk of their sequences to the next: `net(x, carry=carry)`.

    No gradient flows back through it, which is truncated backpropagation through time. Each batch
    size has a state of its own.

    Example:
        >>> layer, x, carry = nn.Recurrent(3, 8), pg.randn(2, 6, 3), nn.Carry()
        >>> first = layer(x[:, :4], carry=carry)
        >>> second = layer(x[:, 4:], carry=carry)  # goes on from step 4
        >>> np.allclose(second.tolist(), layer(x).tolist(), atol=1e-5)
        True
    """

    def __init__(self) -> None:
        self._states: dict[tuple[Module, int], list[Tensor]] = {}

    def reset(self, when: Any = True) -> None:
        """Set the states to zero, so that the next call starts new sequences.

        Args:
            when: Whether to do so. It may be a bool tensor, for use under `jit`.
        """
        for parts in self._states.values():
            for part in parts:
                part.copy_(where(when, 0, part))

    def run(self, layer: Module, x: Tensor, lengths: Any = None) -> Any:
        """Call a batch-first recurrent layer from the state in which its last call ended.

        Args:
            layer: An `RNN`, `LSTM` or `GRU` with batch_first=True.
            x: The next chunk, of shape (batch, steps, features).
            lengths: The length of each sequence within this chunk, of shape (batch,), or None.

        Returns:
            What the layer returns: (outputs, last state).
        """
        kept = self._states.get((layer, len(x)))
        outputs, state = layer(x, kept and whole_state([part.clone() for part in kept]), lengths)
        if kept is None:
            self._states[layer, len(x)] = [part.detach().clone() for part in state_parts(state)]
        for old, new in zip(kept or (), state_parts(state)):
            old.copy_(new.detach())
        return outputs, state


def state_parts(state: Any) -> tuple[Tensor, ...]:
    """Return a recurrent layer's state as (h,), or an LSTM's as (h, c)."""
    return state if isinstance(state, tuple) else (state,)


def whole_state(parts: list[Tensor]) -> Any:
    """Undo `state_parts`."""
    return tuple(parts) if len(parts) > 1 else parts[0]
