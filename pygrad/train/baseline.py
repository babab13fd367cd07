"""The loss of the best constant output, against which a History judges what was learned."""

import numpy as np

from .. import nn
from ..kernels.dtypes import INT64
from .data import Data
from .preparation import Source
from .rows import Picks

SAMPLE_VALUES = 2048


def constant_loss(source: Source) -> float | None:
    """Estimate it from evenly spaced rows, for the mean squared errors and the cross-entropies."""
    if not isinstance(source, Data) or (weighting := source.weighting) is None:
        return None
    loss, task, values = weighting.objective.loss, weighting.objective.task, weighting.y.values
    if weighting.is_scaled or weighting.objective.sums_rows or isinstance(loss, nn.PerceptronLoss):
        return None
    stride = 1 + len(source) // max(64, SAMPLE_VALUES // max(1, values[:1].size))
    rows = source.rows[::stride]
    picks = Picks(
        slice(rows.start, rows.stop, stride) if isinstance(rows, range) else rows, 1, len(rows)
    )
    if task == "class":
        real, labels = weighting.labels(picks)
        shares = np.bincount(labels[real]) / max(1, real.sum())
    elif task is None or weighting.lengths is not None or weighting.y.dtype is INT64:
        return None
    elif task == "binary":
        means = picks.of(values).mean(1, float)
        shares = np.stack([means, 1 - means])
    elif isinstance(loss, nn.MSELoss | nn.HalfSSELoss):
        variance = picks.of(values).var(1, float)
        return float(variance.mean() if isinstance(loss, nn.MSELoss) else variance.sum() / 2)
    else:
        return None
    entropy = -(shares * np.log(np.maximum(shares, 1e-300))).sum(0)
    return float(entropy.mean())
