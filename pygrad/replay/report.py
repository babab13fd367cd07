"""A program as text."""

from collections.abc import Sequence

from .program import Call

LEGEND = "i input, e external, c constant, t temporary, r result; * is strided"


def listing(calls: Sequence[Call], nanoseconds: Sequence[float] | None = None) -> str:
    """Return one line for each call, with its time and speed if they are given."""
    if nanoseconds is None:
        return "\n".join([f"{len(calls)} calls ({LEGEND})", *map(str, calls)])

    def row(time: float, flops: int, text: object) -> str:
        speed = f"{flops / time:.1f}" if flops and time else ""
        return f"{time / 1000:9.2f} {speed:>8}  {text}"

    rows = [row(time, call.flops, call) for call, time in zip(calls, nanoseconds)]
    total = row(sum(nanoseconds), sum(call.flops for call in calls), f"all {len(calls)} calls")
    return "\n".join([f"{'µs':>9} {'GFLOP/s':>8}  ({LEGEND})", *rows, total])
