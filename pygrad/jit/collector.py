"""Pausing the cycle collector, which would keep rereading a long recording's many small objects."""

import gc

from ..kernels.blocks import Block, Undo, after_fork

_pauses: set[Block] = set()  # those that found the collector on


class collector_paused(Block):
    """Turns the collector off inside a block."""

    def _change(self) -> None:
        if gc.isenabled():
            _pauses.add(self)
            gc.disable()

    def _undo(self) -> Undo:
        return self._resume

    def _resume(self) -> None:
        if self in _pauses:
            gc.enable()
            _pauses.discard(self)


def _end_pauses() -> None:
    if _pauses:
        gc.enable()
        _pauses.clear()


after_fork(_end_pauses)
