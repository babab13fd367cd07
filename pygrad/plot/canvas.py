"""What the pictures share: axes, colours, and labels that show exactly the text given."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..extras import require

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import XAxis, YAxis

# Okabe and Ito's palette, which stays distinct with colour blindness.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
ALERT_COLOR = "#D55E00"
LETTER_WIDTH = 0.64  # of a digit or a wide letter, as a fraction of the font size


def matplotlib(submodule: str = "") -> ModuleType:
    """Import matplotlib, or a part of it such as "ticker"."""
    return require(f"matplotlib.{submodule}" if submodule else "matplotlib", "plot")


def get_axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    """Return the axes given, or those of a new figure of this size in inches."""
    if ax is None:
        pyplot = matplotlib("pyplot")
        new: Axes = pyplot.subplots(figsize=size, layout="constrained")[1]
        return new
    kind: type[Axes] = matplotlib("axes").Axes
    if not isinstance(ax, kind):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}")
    return ax


def size_in_points(ax: Axes) -> tuple[float, float]:
    """Return the width and height of the axes, in the unit of font sizes."""
    scale = 72 / ax.figure.dpi
    return ax.bbox.width * scale, ax.bbox.height * scale


def shorten(value: object, limit: int) -> str:
    """Return a value as text of at most `limit` characters."""
    text = str(value)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def escape(value: object) -> str:
    """Return text that matplotlib will not read as a formula."""
    return str(value).replace("$", r"\$")


def add_legend(ax: Axes, entries: Sequence[tuple[Artist, object]], **options: Any) -> None:
    """Add a legend of (artist, label) pairs."""
    # Labels are set afterwards, because `legend` may skip those with a leading underscore.
    box = ax.legend([artist for artist, _ in entries], ["-"] * len(entries), **options)
    for text, (artist, label) in zip(box.get_texts(), entries):
        artist.set_label(escape(label))
        text.set_text(escape(label))


def label_ticks(axis: XAxis | YAxis, names: Sequence[object], length: float) -> None:
    """Label ticks 0, 1, ... on an axis `length` points long, leaving out what would overlap."""
    max_ticks = max(1, int(length / 12))
    round_steps = (k * 10**n for n in range(9) for k in (1, 2, 5))
    step = next(step for step in round_steps if step * max_ticks >= len(names))
    texts = [shorten(name, 30) for name in names[::step]]
    points_per_label = length / len(texts)
    style: dict[str, Any] = {}
    if axis.axis_name == "x" and max(map(len, texts)) * 10 * LETTER_WIDTH > points_per_label - 2:
        slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        style = slanted if points_per_label > 18 else {"rotation": 90}
    axis.set_ticks(range(0, len(names), step), list(map(escape, texts)), **style)


def add_grid(ax: Axes) -> None:
    """Give a chart of curves faint grid lines and an open frame."""
    ax.grid(color="0.9")
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)


def check_span(span: float) -> float:
    """Return how far an axis reaches to either side, which must be a positive number."""
    if not 0 < span < math.inf:
        raise ValueError(f"span must be a positive number, not {span}")
    return span
