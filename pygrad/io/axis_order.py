"""Keras has its channels last and pygrad first. This moves axes only when a layer needs it."""

from .. import nn
from ..nn.activations import BY_NAME

Axes = tuple[int, ...]  # with the batch as axis 0

CHANNELS_FIRST = {
    nn.Conv1d, nn.Conv2d, nn.MaxPool2d, nn.AvgPool2d, nn.ZeroPad1d, nn.ZeroPad2d,
    nn.BatchNorm1d, nn.BatchNorm2d,
}  # fmt: skip
ELEMENTWISE = {nn.Dropout, *BY_NAME.values()} - {nn.Softmax, nn.LogSoftmax}


def moved(rank: int, axis: int, place: int) -> Axes:
    """Return the order that takes one axis to another place."""
    others = [i for i in range(rank) if i != axis]
    return (*others[:place], axis, *others[place:])


class AxisOrder:
    """Tracks the axis order of a translated network's tensor, relative to the original's.

    The original's permutes are noted, and written only when a layer needs them. So permutes that
    undo each other are never written.
    """

    def __init__(self) -> None:
        self._held: Axes = ()  # empty while the two agree, when a layer may change the rank

    def held(self, rank: int) -> Axes:
        """Return, for each axis of the translation, which of the original's it is."""
        return self._held or tuple(range(rank))

    def note(self, dims: Axes) -> None:
        """Follow a permute of the original."""
        self._held = tuple(map(dims.index, self.held(len(dims))))

    def arrange(self, wanted: Axes = ()) -> list[Axes]:
        """Return the permute, if any is needed, to this order or else to the original's."""
        held, self._held = self.held(len(wanted)), wanted
        dims = tuple(map(held.index, self.held(len(held))))
        return [] if list(dims) == sorted(dims) else [dims]
