"""`jit`: record a function's kernel calls once, and replay them in C."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, TypeVar, overload

if TYPE_CHECKING:
    from .api import Jitted

_Inputs = ParamSpec("_Inputs")
_Output = TypeVar("_Output")
_Static: TypeAlias = list[Any] | tuple[Any, ...] | set[Any] | frozenset[Any]


@overload
def jit(
    function: Callable[_Inputs, _Output], *, static: _Static = ()
) -> Jitted[_Inputs, _Output]: ...
@overload
def jit(*, static: _Static) -> Callable[[Callable[_Inputs, _Output]], Jitted[_Inputs, _Output]]: ...


def jit(function: Callable[..., Any] | None = None, *, static: _Static = ()) -> Any:
    """Make a function of tensors replay its kernel calls in C, with no Python between them.

    With arguments of the same shapes and dtypes, call 1 runs eagerly, calls 2 and 3 record, and
    later calls replay. So the body's Python runs only while recording. All that it reads is checked
    before each replay.

    Args:
        function: Takes and returns tensors and immutable values, in tuples, lists and dicts. Arrays
            among the arguments arrive as tensors. Leave it out to decorate with `static=`. A
            transform such as `pg.grad(f)` still returns NumPy arrays when it is given them.
        static: Objects that you promise will not change. They are neither checked nor refused.

    Raises:
        JitError: From a call, if replay could differ from eager mode.

    Example:
        >>> table = np.ones(1_000_000)
        >>> @pg.jit(static=[table])
        ... def centered(x):
        ...     return x - table.mean()
        >>> [centered(pg.zeros(())).item() for _ in range(4)]
        [-1.0, -1.0, -1.0, -1.0]
    """
    # Imported here to keep `import pygrad` quick.
    from . import boundary, trees
    from .api import Jitted, JittedTransform

    # Load these now: an import inside the body would make jit observe it again.
    for name in ("scan", "checkpoint", "grad"):
        getattr(sys.modules["pygrad"], name)
    if not isinstance(static, list | tuple | set | frozenset):
        raise TypeError(f"static is a list of objects, not a {type(static).__name__}")
    if immutable := [x for x in static if trees.is_immutable(x)]:
        raise TypeError(
            f"static lists the objects that will not change, such as static=[table], and not "
            f"names, positions or numbers such as {immutable[0]!r}"
        )
    if function is None:
        return functools.partial(jit, static=static)
    if not callable(function):
        raise TypeError(f"jit takes a function, not a {type(function).__name__}")
    kind = JittedTransform if boundary.converter_of(function) else Jitted
    return kind(function, static=tuple(static))
