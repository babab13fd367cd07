"""Switches for what the graph records."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from ..graph import anomaly_checks, mode
from ..kernels.blocks import Block, Undo

__all__ = [
    "detect_anomaly",
    "enable_grad",
    "inference_mode",
    "is_grad_enabled",
    "no_grad",
    "set_grad_enabled",
]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def is_grad_enabled() -> bool:
    """Tell whether this thread records a graph.

    Example:
        >>> with pg.no_grad():
        ...     pg.autograd.is_grad_enabled()
        False
    """
    return mode.grad_enabled


_RESTORE = {on: functools.partial(setattr, mode, "grad_enabled", on) for on in (False, True)}


class _GradMode(Block):
    """Like a `Setting` of `mode.grad_enabled`, but cheaper, as each training step may use it."""

    grad_enabled: bool

    def __enter__(self) -> None:
        self._undos.append(_RESTORE[True] if mode.grad_enabled else _RESTORE[False])
        mode.grad_enabled = self.grad_enabled

    def __call__(self, function: _Function) -> _Function:
        wanted = self.grad_enabled

        def call(*args: object, **kwargs: object) -> object:
            previous, mode.grad_enabled = mode.grad_enabled, wanted
            try:
                return function(*args, **kwargs)
            finally:
                mode.grad_enabled = previous

        def generate(*args: object, **kwargs: object) -> Generator[object, object, object]:
            # The mode holds while the generator runs, and not while its caller does.
            with contextlib.closing(function(*args, **kwargs)) as generator:
                sent = None
                while True:
                    try:
                        with enable_grad() if wanted else no_grad():
                            item = generator.send(sent)
                    except StopIteration as stop:
                        return stop.value
                    sent = yield item

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast(_Function, functools.wraps(function)(wrapper))


class no_grad(_GradMode):
    """Record no graph in this thread: `with pg.no_grad():`, or `@pg.no_grad()` on a function.

    Args:
        function: What `@pg.no_grad` decorates, if it is written with no parentheses.

    Example:
        >>> x = Tensor(1.0, requires_grad=True)
        >>> with pg.no_grad():
        ...     y = x * 2
        >>> y.requires_grad
        False
    """

    grad_enabled = False

    def __new__(cls, function: object = None) -> "no_grad":
        """Return the block, or for `@no_grad` with no parentheses, the decorated function."""
        block = object.__new__(cls)
        return cast("no_grad", block(function)) if callable(function) else block


class enable_grad(_GradMode):
    """Record the graph again inside `no_grad`.

    Example:
        >>> x = Tensor(1.0, requires_grad=True)
        >>> with pg.no_grad(), pg.enable_grad():
        ...     y = x * 2
        >>> y.requires_grad
        True
    """

    grad_enabled = True


class set_grad_enabled(_GradMode):
    """Switch recording on or off: for a `with` block, for a function, or called alone, from now on.

    Args:
        mode: Whether to record the graph.

    Example:
        >>> x = Tensor(1.0, requires_grad=True)
        >>> with pg.set_grad_enabled(False):
        ...     (x * 2).requires_grad
        False
    """

    def __init__(self, mode: bool) -> None:
        super().__init__()
        self.grad_enabled, self._restore = bool(mode), _RESTORE[bool(is_grad_enabled())]
        _RESTORE[self.grad_enabled]()

    def __enter__(self) -> None:
        self._undos.append(self._restore)
        mode.grad_enabled = self.grad_enabled

    def __call__(self, function: _Function) -> _Function:
        self._restore()
        return super().__call__(function)


def inference_mode(mode: Any = True) -> Any:
    """Another name for `no_grad()`, or with False, for `enable_grad()`."""
    if callable(mode):  # as a decorator with no parentheses
        return no_grad()(mode)
    return no_grad() if mode else enable_grad()


class detect_anomaly(Block, contextlib.ContextDecorator):
    """Make backward raise at the first NaN gradient, and name the forward line behind it.

    Both the forward pass and backward go inside the block. It is slow, and covers all threads.

    Example:
        >>> x = Tensor(-1.0, requires_grad=True)
        >>> with pg.autograd.detect_anomaly():
        ...     x.sqrt().backward()
        Traceback (most recent call last):
        RuntimeError: the gradient of sqrt has a NaN...
    """

    def _change(self) -> None:
        anomaly_checks.append(self)

    def _undo(self) -> Undo:
        count = anomaly_checks.count(self)

        def undo() -> None:
            if anomaly_checks.count(self) > count:
                anomaly_checks.remove(self)

        return undo
