"""What a jitted function keeps for each kind of arguments: its recordings, with their guards."""

from ..tensor import Tensor
from .fingerprint import Fingerprint
from .guards import Guards
from .recording import Recording, pinned_among
from .replayer import Replayer

#: If some value differs on every call, only one call in so many is observed.
CALLS_BETWEEN_RETRIES = 16


class Variant:
    """A recording under one set of guards, and its replayer once a second has confirmed it."""

    def __init__(self, recording: Recording, fingerprint: Fingerprint) -> None:
        self.guards = recording.guards
        self._pins = _pins(recording.pinned)
        self.first: Fingerprint | None = fingerprint
        self.replayer: Replayer | None = None

    def awaits(self, arguments: list[Tensor]) -> bool:
        """Tell whether a recording with these arguments, made now, must match this one."""
        is_open = self.first is not None and self.guards.holds()
        return is_open and self._pins == _pins(pinned_among(arguments, self.guards))


class Signature:
    """All that is known about the calls with one kind of arguments."""

    def __init__(self, objects: list[object]) -> None:
        self.variants: list[Variant] = []
        self.observed: Guards | None = None  # from the latest call that was observed
        self.surprises = 0  # the calls in a row for which no known guards held
        self._objects = objects  # so that their ids are not reused

    def is_worth_observing(self) -> bool:
        """Count a call that no known guards cover. Observing one costs several eager calls."""
        self.surprises += 1
        return self.surprises <= CALLS_BETWEEN_RETRIES or not self.surprises % CALLS_BETWEEN_RETRIES


def _pins(pinned: dict[int, Tensor]) -> dict[int, object]:
    """Return what must be equal for the same arguments to lie on the same guarded memory."""
    return {i: (x._array.address, x._node) for i, x in pinned.items()}
