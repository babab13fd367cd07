"""`with` blocks that put a setting back even if Ctrl-C lands inside `__enter__` or `__exit__`.

Python may raise KeyboardInterrupt as any function starts, so no `__exit__` written in Python is
sure to run. But a `with` statement holds what it looked up as `__exit__` until the block is left,
however that happens. If that object dies without having finished, a weak reference does its work.
"""

import gc
import os
import weakref
from collections.abc import Callable
from functools import partial

Undo = Callable[[], object]


class _Exit:
    def __get__(self, block: "Block | None", owner: type) -> Callable[..., None]:
        if block is None:  # as contextlib.ExitStack asks for it
            return lambda block, *_: block._leave()
        leave = partial(block._leave)
        block._exits.append(weakref.ref(leave, partial(block._unwind, len(block._undos))))
        return leave


class Block:
    """A context manager for a `with` block, which is safe against Ctrl-C.

    A subclass says how to change a setting, and how to put back what is in force now.
    """

    def __init__(self) -> None:
        self._undos: list[Undo] = []  # one for each time that it is open
        self._exits: list[object] = []

    def _change(self) -> None:
        raise NotImplementedError

    def _undo(self) -> Undo:
        """Return a function that restores the present state. It may be called twice."""
        raise NotImplementedError

    def __enter__(self) -> None:
        self._undos.append(self._undo())
        self._change()

    __exit__ = _Exit()

    def _leave(self, *_: object) -> None:
        self._undos[-1]()
        del self._undos[-1], self._exits[-1:]

    def _unwind(self, depth: int, _: object) -> None:
        while len(self._undos) > depth:
            self._undos.pop()()
        del self._exits[depth:]


class Setting(Block):
    """Gives an attribute a value inside a block."""

    def __init__(self, owner: object, name: str, value: object) -> None:
        self._undos, self._exits = [], []  # a step that runs in Python opens several
        self._owner, self._name, self._value = owner, name, value

    def __enter__(self) -> None:
        owner, name = self._owner, self._name
        self._undos.append(partial(setattr, owner, name, getattr(owner, name)))
        setattr(owner, name, self._value)


def after_fork(function: Callable[[], object]) -> None:
    """Have a forked child call this, to end the blocks of threads that it does not inherit."""
    if hasattr(os, "register_at_fork"):  # Windows does not fork
        os.register_at_fork(after_in_child=function)


_pauses: set[Block] = set()  # those that found the collector on


class collector_paused(Block):
    """Turns off the cycle collector, which would keep rereading a recording's many objects."""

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
