"""A program as text."""

import os
from collections.abc import Sequence

from .errors import Line
from .ir import Call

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


def place(line: Line | None) -> str:
    """Return a line as the end of a sentence."""
    return "" if line is None else f" ({os.path.basename(line[0])}:{line[1]})"


def explanation(calls: Sequence[Call] | None, misses: int, last_miss: str | None) -> str:
    """Return what `Jitted.explain` says. `misses` counts the calls since the last replay."""
    if misses:
        lines = [f"The last {'call' if misses == 1 else f'{misses} calls'} ran the body."]
    elif calls is None:
        lines = ["Nothing is recorded: call it three times, on the native backend."]
    else:
        lines = ["The last call was replayed."]
    lines.append(f"The last miss: {last_miss}." if last_miss else "No guard has failed.")
    if calls is not None:
        in_python = [f"  {call}" for call in calls if call.plan.struct is None]
        lines.append(f"Calls in Python: {len(in_python)} of the latest program's {len(calls)}.")
        lines += in_python
    return "\n".join(lines)
