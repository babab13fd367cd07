"""What two recordings must agree on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..kernels import dispatch, native
from ..kernels.dispatch import Plan
from ..kernels.layout import Layout
from ..kernels.series import Series
from .errors import Line
from .ir import Buffer, Call, Operand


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

    def differ(self, ours: Sequence[Operand | None], theirs: Sequence[Operand | None]) -> bool:
        if len(ours) != len(theirs):
            return True
        for x, y in zip(ours, theirs):
            if x is None or y is None:
                if x is not y:
                    return True
            elif x.offset != y.offset or (
                x.layout is not y.layout and self[x.layout] != self[y.layout]
            ):
                return True
            elif x.buffer.kind == "temporary" == y.buffer.kind:  # too many to give each a token
                if x.buffer.number != y.buffer.number:
                    return True
            elif self[x.buffer] != self[y.buffer]:
                return True
        return False


class Fingerprint(NamedTuple):
    """A function's calls, and then what it returns and sets: `facts`, and the operands `ends`."""

    calls: list[Call]
    facts: object
    ends: list[Operand | None]
    line: Line

    def first_difference(self, other: "Fingerprint") -> Line | None:
        """Return the line at which the two part."""
        tokens = _Tokens()
        for ours, theirs in zip(self.calls, other.calls):
            is_alike = ours.plan is theirs.plan or tokens[ours.plan] == tokens[theirs.plan]
            if not is_alike or tokens.differ(ours.operands, theirs.operands):
                return ours.line
        if extra := self.calls[len(other.calls) :] or other.calls[len(self.calls) :]:
            return extra[0].line
        is_alike = self.facts == other.facts and not tokens.differ(self.ends, other.ends)
        return None if is_alike else self.line
