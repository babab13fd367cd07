"""The error of `jit`, and finding the user's line to blame."""

import linecache
import os
import sys
from typing import TypeAlias

Line: TypeAlias = tuple[str, int]

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_NOT_THE_USERS = (PACKAGE, os.path.dirname(sys.modules["numpy"].__file__ or "") + os.sep)


FIX_DECLARE_STATIC = (
    "Use it outside the function, and pass in what you need. If it never changes, declare it: "
    "pg.jit(function, static=[it])."
)
FIX_USE_PG_RANDOM = "Use pg.rand, pg.randn or pg.randint, or draw outside and pass the values in."
FIX_KEEP_STATE_IN_TENSORS = (
    "Return the new value, or keep it in a tensor updated in place, as in state.copy_(new) or "
    "p.data -= step."
)
FIX_CHANGE_LR_OUTSIDE = (
    "Change it outside the function, or step an LRScheduler. Only pygrad's own optimizers follow "
    "a changing rate in a replay; in other code, read it from a tensor."
)
FIX_READ_LR_OUTSIDE = "Read it outside the function."


class JitError(RuntimeError):
    """Replay could not do what the function does in eager mode."""


def jit_error(problem: str, fix: str, line: Line) -> JitError:
    """Return the error that names a problem, its line and its fix."""
    source = linecache.getline(*line).strip()
    return JitError(f'{problem}\n  File "{line[0]}", line {line[1]}\n    {source}\n{fix}')


def short(line: Line) -> str:
    """Return a line as `file.py:12`."""
    return f"{os.path.basename(line[0])}:{line[1]}"


def location_suffix(line: Line | None) -> str:
    """Return a line as the end of a sentence."""
    return "" if line is None else f" ({short(line)})"


def users_line() -> Line:
    """Return the innermost line that is not pygrad's or NumPy's."""
    frame = sys._getframe(1)
    while _is_ours[frame.f_code.co_filename] and frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


class _IsOurs(dict[str, bool]):
    def __missing__(self, path: str) -> bool:
        self[path] = ours = path.startswith(_NOT_THE_USERS)
        return ours


_is_ours = _IsOurs()  # this is asked about ten frames for every recorded call
