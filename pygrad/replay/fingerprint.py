"""What two recordings must agree on, in a form that is small to keep and quick to compare."""

from collections.abc import Iterable
from typing import Any

from ..kernels import dispatch, native
from ..kernels.dispatch import Plan
from ..kernels.layout import Layout
from ..kernels.series import Series
from .errors import Line
from .program import Buffer, Call, Operand


class _Tokens(dict[Any, Any]):
    """Values that are equal for equal plans, layouts or outside buffers, even if not the same."""

    def __missing__(self, key: Plan | Layout | Buffer) -> Any:
        token: Any
        if isinstance(key, Layout):
            token = f"{key.shape}{key.strides}{key.dtype}"
        elif isinstance(key, Plan) and isinstance(key.detail, Series):
            token = tuple((self[step.plan], *step[1:]) for step in key.detail)
        elif isinstance(key, Plan):
            fields = key.struct and bytes(native.ffi.buffer(key.struct))
            token = repr((key.name, fields, key.detail if isinstance(key.detail, list) else None))
        elif key.array is None:
            token = key.kind, key.number
        elif key.kind == "constant":
            token = dispatch.download(key.array).tobytes()
        else:
            token = native.address_of(key.array.address)
        self[key] = token
        return token

    def of(self, head: Any, operands: Iterable[Operand | None]) -> tuple[Any, ...]:
        row = [head]
        for x in operands:
            if x is None:
                row.append(None)
            else:
                buffer = x.buffer
                name = -buffer.number if buffer.kind == "temporary" else self[buffer]
                row += (name, x.offset, self[x.layout])
        return tuple(row)


class Fingerprint:
    """One row for each call, and a last for what the function returns and sets."""

    def __init__(
        self, calls: list[Call], facts: Any, ends: list[Operand | None], line: Line
    ) -> None:
        tokens = _Tokens()
        self._rows = [tokens.of(tokens[call.plan], call.operands) for call in calls]
        self._rows.append(tokens.of(facts, ends))
        self._externals = [x for x in tokens if isinstance(x, Buffer)]  # so no address is reused
        self.plans = [call.plan for call in calls]
        self.lines = [*(call.line for call in calls), line]

    def first_difference(self, other: "Fingerprint") -> Line | None:
        """Return the line at which the two part."""
        if self._rows == other._rows:
            return None
        at = next(i for i, (a, b) in enumerate(zip(self._rows, other._rows)) if a != b)
        return (self if at < len(self.plans) else other).lines[at]
