"""Rosenblatt's rule, a whole epoch to a call."""

from typing import Any

import numpy as np

from . import native
from .array import Array
from .dispatch import ABSENT, Plan, borrowed, download, run_into, upload
from .dtypes import FLOAT64, INT64, NDArray
from .random import permutation


class Perceptrons:
    """One for each row of `weights`, with the data that they learn from.

    x is (rows, features), an array or a canonical CSR matrix. away[i, k] is the weight of row i for
    perceptron k, with the sign that its score should not have, even if that weight is 0. A score
    of 0 is wrong too. At each row, the weights shrink by the factor `decay`, are updated, and then
    move towards 0.

    That move is the cumulative L1 penalty of Tsuruoka et al. (2009): each row offers `pull` more,
    and what a weight could not take, being at 0, it takes once it is away from 0 again.
    """

    def __init__(
        self,
        x: Any,
        away: NDArray,
        weights: NDArray,
        bias: NDArray,
        decay: float,
        pull: float,
        learns_bias: bool = True,
    ) -> None:
        dtype, (rows, features), outputs = weights.dtype, x.shape, len(weights)
        if (away.shape, weights.shape[1]) != ((rows, outputs), features):
            raise ValueError(f"weights of shape {weights.shape} do not fit data of {x.shape}")
        self.weights = upload(weights, dtype)
        self.bias = upload(bias.reshape(outputs), dtype)
        sums = np.zeros((outputs, 4))  # an epoch's loss and penalty, then Σ w² and Σ |w|
        sums[:, 2:] = _norms(weights)
        self._sums = upload(sums, FLOAT64)
        shapes = (outputs,), weights.shape  # of the pull offered so far, and of that taken
        self._pulls = [upload(np.zeros(shape), FLOAT64) if pull else ABSENT for shape in shapes]
        is_sparse = not isinstance(x, np.ndarray)
        self._data = [borrowed(x.data if is_sparse else x, dtype), borrowed(away, dtype)]
        self._pattern = (
            [borrowed(x.indptr, INT64), borrowed(x.indices, INT64)] if is_sparse else [ABSENT] * 2
        )
        self._in_order = upload(np.arange(rows), INT64)

        def reference(w: NDArray, b: NDArray, sums: NDArray, *rest: NDArray) -> None:
            offered, taken, values, away, order, rates, starts, columns = rest
            sums[:, :2], is_active = 0, rates[:, None] != 0
            losses, penalties, norms = sums[:, 0], sums[:, 1], sums[:, 2:]
            for i in order:
                row = slice(*starts[i : i + 2]) if is_sparse else i
                used = columns[row] if is_sparse else slice(None)
                errors = np.copysign(1, away[i]) * (w[:, used] @ values[row] + b)
                change = -rates * away[i] * (errors >= 0)
                if decay != 1:
                    np.multiply(w, decay, out=w, where=is_active)
                w[:, used] += np.outer(change, values[row])
                b += change * learns_bias
                losses += np.maximum(errors, 0) * is_active[:, 0]
                if decay != 1 or pull:
                    penalties += norms @ [(1 - decay) / 2, pull] * is_active[:, 0]
                    np.multiply(norms, [decay**2, decay], out=norms, where=is_active)
                    norms[change != 0] = _norms(w[change != 0])
                if pull:
                    offered += pull * is_active[:, 0]
                    step = w.clip(-offered[:, None] - taken, offered[:, None] - taken) * is_active
                    w -= step
                    taken += step

        options: dict[str, object] = {"has_bias": learns_bias, "decay": decay, "pull": pull}
        struct = native.plan(
            "perceptron", "perceptron", dtype, rows=rows, features=features, outputs=outputs,
            sparse=is_sparse, **options,
        )  # fmt: skip
        self._plan = Plan("perceptron", self.weights.layout, reference, struct, options, writes=5)

    def epoch(self, rates: NDArray, generator: Array | None) -> NDArray:
        """Go through the rows, shuffled if there is a generator, and return each one's summed loss.

        The loss is not weighted. A perceptron whose rate is 0 sits this one out.
        """
        order = permutation(self._in_order.layout.size, generator) if generator else self._in_order
        written = self.weights, self.bias, self._sums, *self._pulls
        own_rates = upload(rates.reshape(self.bias.layout.shape), self.weights.layout.dtype)
        run_into(self._plan, *written, *self._data, order, own_rates, *self._pattern)
        return download(self._sums)[:, 0]

    def penalties(self) -> NDArray:
        """Return each one's sum of (1 - decay) / 2 · Σ w² + pull · Σ |w| over the epoch's rows.

        As in scikit-learn, the norms follow each decay and update, but not the pulls since then.
        """
        return download(self._sums)[:, 1]


def _norms(weights: NDArray) -> NDArray:
    return np.stack([np.einsum("ij,ij->i", weights, weights), np.abs(weights).sum(1)], 1)
