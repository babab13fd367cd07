"""A grid of images with their labels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..datasets.tables import as_array, as_numbers
from ..extras import require
from ..kernels.dtypes import NDArray
from ..nn.module import check_size
from .canvas import ALERT, LETTER_WIDTH, axes, literal, shortened, size_in_points
from .labels import one_a_row, paired

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GAP, CAPTION = 0.14, 0.32  # beside and below an image whose longer side is 1


def samples(
    x: Any,
    y: Any = None,
    predicted: Any = None,
    count: int = 25,
    shape: Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a grid of images with their labels, and return the axes.

    A wrong prediction is framed, and reads "predicted ≠ true".

    Args:
        x: The images: (N, H, W), the same with 1 or 3 channels first or last, or flat rows.
        y: The true labels, (N,).
        predicted: The predicted labels, or a row of class scores for each image.
        count: How many images to draw, from the first.
        shape: The shape of one image. Without it, flat rows are taken as square images.
        ax: The matplotlib axes to draw on. By default a new figure is made.

    Example:
        >>> import matplotlib.pyplot as plt
        >>> ax = pg.plot.samples(np.ones((2, 8, 8)), y=[3, 5], predicted=[3, 6])
        >>> [text.get_text() for text in ax.texts]
        ['3', '6 ≠ 5']
        >>> plt.close(ax.figure)  # or plt.show(), to see it
    """
    rows = as_numbers(x, "x")
    if not rows.size:
        raise ValueError(f"x has no images; its shape is {rows.shape}")
    images = _scaled(_as_images(rows[: check_size("count", count)], shape))
    captions, wrong = _captions(y, predicted, len(rows), len(images))

    height, width = np.divide(images.shape[1:3], max(images.shape[1:3]))
    across, down = width + GAP, height + (CAPTION if captions else GAP)
    columns = len(images) if len(images) <= 5 else math.ceil(math.sqrt(len(images)))
    whole = columns * across, math.ceil(len(images) / columns) * down
    longest = max(map(len, captions), default=1) or 1
    inches = min(max(1, 3 / max(whole), min(2, 0.07 * longest)), 12 / max(whole))
    ax = axes(ax, (whole[0] * inches + 0.2, whole[1] * inches + 0.2))
    unit = min(np.divide(size_in_points(ax), whole))  # in points
    font = min(12, 0.65 * CAPTION * unit, max(6, across * unit / (LETTER_WIDTH * longest)))
    for i, image in enumerate(images):
        left, top = i % columns * across + GAP / 2, i // columns * down + GAP / 2
        right, bottom = left + width, top + height
        extent = left, right, bottom, top
        ax.imshow(image, "gray", vmin=0, vmax=1, extent=extent, interpolation="nearest")
        if wrong[i]:
            ax.fill(
                [left, right, right, left], [top, top, bottom, bottom], fc="none", ec=ALERT, lw=3
            )
        if captions:
            text = _fitted(captions[i], round(across * unit / (LETTER_WIDTH * font)) + 1)
            colour = ALERT if wrong[i] else require("matplotlib", "plot").rcParams["text.color"]
            ax.text(
                left + width / 2, bottom + 0.06, text, c=colour, size=font, ha="center", va="top"
            )
    ax.set(xlim=(0, whole[0]), ylim=(whole[1], 0))
    ax.set_axis_off()
    return ax


def _as_images(rows: NDArray, shape: Sequence[int] | None) -> NDArray:
    """Return (N, H, W) or (N, H, W, 3)."""
    size = rows[0].size
    if shape is not None:
        if np.ndim(shape) != 1 or min(shape, default=0) < 1 or math.prod(shape) != size:
            raise ValueError(f"shape {shape} does not fit rows of {size} values")
        rows = rows.reshape(len(rows), *shape)
    elif rows.ndim == 2:
        if (side := math.isqrt(size)) ** 2 != size:
            raise ValueError(f"rows of {size} values are not square; pass shape=(height, width)")
        rows = rows.reshape(-1, side, side)
    if rows.ndim == 4 and rows.shape[3] not in (1, 3) and rows.shape[1] in (1, 3):
        rows = rows.transpose(0, 2, 3, 1)
    if rows.ndim == 4 and rows.shape[3] in (1, 3):
        return rows if rows.shape[3] == 3 else rows[..., 0]
    if rows.ndim != 3:
        raise ValueError(
            f"each row of x must be an image, (H, W) or with 1 or 3 channels, not {rows.shape[1:]}"
            + "; pass one image as [image]" * (rows.ndim == 1)
        )
    return rows


def _scaled(images: NDArray) -> NDArray:
    """Return values from 0 to 1. The images share one scale, so that they can be compared."""
    values = images.astype(float)
    if not np.isfinite(values).all():
        raise ValueError(f"x has NaN or inf in row {np.argwhere(~np.isfinite(values))[0, 0]}")
    if images.ndim == 4 and images.dtype == np.uint8:
        return np.asarray(values / 255)
    low, high = min(values.min(), 0), max(values.max(), 1 if images.ndim == 4 else 0)
    return np.asarray((values - low) / (high - low or 1))


def _captions(y: Any, predicted: Any, rows: int, count: int) -> tuple[list[str], NDArray]:
    """Return the first captions, and which of them are of wrong predictions."""
    none_wrong = np.zeros(count, bool)
    if y is None and predicted is None:
        return [], none_wrong
    if y is None or predicted is None:
        values = one_a_row(*((predicted, "predicted") if y is None else (y, "y")), rows)
        spec = ".3g" if values.dtype.kind == "f" else ""
        return [format(value, spec) for value in values[:count].tolist()], none_wrong
    if (given := len(as_array(predicted, "predicted"))) != rows:
        raise ValueError(f"predicted has {given} rows, but x has {rows}")
    truth, guess = (labels[:count] for labels in paired(one_a_row(y, "y", rows), predicted))
    return [f"{t}" if t == g else f"{g} ≠ {t}" for t, g in zip(truth, guess)], truth != guess


def _fitted(caption: str, letters: int) -> str:
    """Shorten the two labels of a wrong prediction alike, so that both still show."""
    if len(caption) > letters:
        parts = caption.split(" ≠ ", 1)
        each = max(2, (letters + 3) // len(parts) - 3)
        caption = " ≠ ".join(shortened(part, each) for part in parts)
    return literal(caption)
