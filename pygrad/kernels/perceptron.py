"""Rosenblatt's rule, a whole epoch to a call."""

from typing import Any

import numpy as np

from . import native
from .array import Array
from .dispatch import ABSENT, Plan, download, run_into, upload, view_or_copy_of_numpy
from .dtypes import FLOAT64, INT64, NDArray
from .random import permutation


class Perceptrons:
    """One for each row of `weights`, with the data that they learn from.

    x is (rows, features), an array or a canonical CSR matrix. `negated_targets` is
    (rows, perceptrons): -y * sample_weight for y = ±1, which keeps its sign even if the weight is
    0. A score of 0 counts as wrong. At each row, the weights shrink by the factor `decay`, are
    updated, and then move towards 0.

    That move is the cumulative L1 penalty of Tsuruoka et al. (2009): each row adds `l1` to the
    total penalty. What could not be applied to a weight at 0 is applied once it leaves 0 again.
    """

    def __init__(
        self,
        x: Any,
        negated_targets: NDArray,
        weights: NDArray,
        bias: NDArray,
        decay: float,
        l1: float,
        learns_bias: bool = True,
    ) -> None:
        dtype, (rows, features), outputs = weights.dtype, x.shape, len(weights)
        if (negated_targets.shape, weights.shape[1]) != ((rows, outputs), features):
            raise ValueError(f"weights of shape {weights.shape} do not fit data of {x.shape}")
        self.weights = upload(weights, dtype)
        self.bias = upload(bias.reshape(outputs), dtype)
        sums = np.zeros((outputs, 4))  # an epoch's loss and penalty, then Σ w² and Σ |w|
        sums[:, 2:] = _norms(weights)
        self._sums = upload(sums, FLOAT64)
        shapes = (outputs,), weights.shape  # of the total L1 penalty, and of that applied
        self._l1_penalties = [
            upload(np.zeros(shape), FLOAT64) if l1 else ABSENT for shape in shapes
        ]
        is_sparse = not isinstance(x, np.ndarray)
        self._data = [
            view_or_copy_of_numpy(x.data if is_sparse else x, dtype),
            view_or_copy_of_numpy(negated_targets, dtype),
        ]
        self._pattern = (
            [view_or_copy_of_numpy(x.indptr, INT64), view_or_copy_of_numpy(x.indices, INT64)]
            if is_sparse
            else [ABSENT] * 2
        )
        self._in_order = upload(np.arange(rows), INT64)

        def reference(w: NDArray, b: NDArray, sums: NDArray, *rest: NDArray) -> None:
            (
                total_penalty,
                applied_penalty,
                values,
                negated_targets,
                order,
                rates,
                starts,
                columns,
            ) = rest
            sums[:, :2], is_active = 0, rates[:, None] != 0
            losses, penalties, norms = sums[:, 0], sums[:, 1], sums[:, 2:]
            for i in order:
                row = slice(*starts[i : i + 2]) if is_sparse else i
                used = columns[row] if is_sparse else slice(None)
                errors = np.copysign(1, negated_targets[i]) * (w[:, used] @ values[row] + b)
                change = -rates * negated_targets[i] * (errors >= 0)
                if decay != 1:
                    np.multiply(w, decay, out=w, where=is_active)
                w[:, used] += np.outer(change, values[row])
                b += change * learns_bias
                losses += np.maximum(errors, 0) * is_active[:, 0]
                if decay != 1 or l1:
                    penalties += norms @ [(1 - decay) / 2, l1] * is_active[:, 0]
                    np.multiply(norms, [decay**2, decay], out=norms, where=is_active)
                    norms[change != 0] = _norms(w[change != 0])
                if l1:
                    total_penalty += l1 * is_active[:, 0]
                    step = (
                        w.clip(
                            -total_penalty[:, None] - applied_penalty,
                            total_penalty[:, None] - applied_penalty,
                        )
                        * is_active
                    )
                    w -= step
                    applied_penalty += step

        options: dict[str, object] = {"has_bias": learns_bias, "decay": decay, "l1": l1}
        struct = native.plan(
            "perceptron", "perceptron", dtype, rows=rows, features=features, outputs=outputs,
            sparse=is_sparse, **options,
        )  # fmt: skip
        self._plan = Plan("perceptron", self.weights.layout, reference, struct, options, writes=5)

    def epoch(self, rates: NDArray, generator: Array | None) -> NDArray:
        """Go through the rows, shuffled if there is a generator, and return each one's summed loss.

        The loss is not weighted. A perceptron whose rate is 0 is skipped.
        """
        order = permutation(self._in_order.layout.size, generator) if generator else self._in_order
        written = self.weights, self.bias, self._sums, *self._l1_penalties
        rates_array = upload(rates.reshape(self.bias.layout.shape), self.weights.layout.dtype)
        run_into(self._plan, *written, *self._data, order, rates_array, *self._pattern)
        return download(self._sums)[:, 0]

    def penalties(self) -> NDArray:
        """Return each one's sum of (1 - decay) / 2 · Σ w² + l1 · Σ |w| over the epoch's rows.

        As in scikit-learn, the norms follow each decay and update, but not later L1 penalties.
        """
        return download(self._sums)[:, 1]


def _norms(weights: NDArray) -> NDArray:
    return np.stack([np.einsum("ij,ij->i", weights, weights), np.abs(weights).sum(1)], 1)
