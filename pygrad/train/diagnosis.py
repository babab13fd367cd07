"""What the training and validation curves say about a fit."""

from collections.abc import Sequence
from typing import NamedTuple

from ..kernels.dtypes import NDArray

NOTABLE = 0.05  # a smaller share of a loss is taken for noise


class Diagnosis(NamedTuple):
    """A verdict, "overfitting", "underfitting" or "good", with its evidence and what to try."""

    verdict: str
    explanation: str

    def __str__(self) -> str:
        return f"{self.verdict}: {self.explanation}"


def diagnose(
    epochs: Sequence[int], losses: NDArray, held_out: NDArray, baseline: float | None
) -> Diagnosis:
    """Judge by the last tenth of the epochs. `held_out` is empty if there was no validation."""
    tail = max(1, len(losses) // 10)
    last, start = losses[-tail:].mean(), losses[0] if baseline is None else baseline
    validation = "only validation data could show overfitting"
    if len(held_out):
        best, end = int(held_out.argmin()), held_out[-tail:].mean()
        has_turned = end > held_out[best] * (1 + NOTABLE) and last < losses[best] * (1 - NOTABLE)
        has_gap = end - last > NOTABLE * start and last < start * 0.8
        if has_gap and (has_turned or end - last > start / 3 > last):
            return Diagnosis(
                "overfitting",
                f"the training loss fell to {last:.3g}, but the validation loss is {end:.3g}, "
                f"and was lowest at epoch {epochs[best] + 1}. Try EarlyStopping, l2, "
                "dropout, a smaller network or more data.",
            )
        validation = f"the validation loss follows at {end:.3g}"
    if last > start / 2:
        is_falling = len(losses) < 2 * tail or last < losses[-2 * tail : -tail].mean() * 0.99
        cure = (
            "more epochs or a higher learning rate"
            if is_falling
            else "a larger network, less l2 or dropout, another learning rate or better inputs"
        )
        bar = "the first epoch" if baseline is None else "a constant output"
        return Diagnosis(
            "underfitting",
            f"the training loss is {last:.3g}, against {start:.3g} for {bar}. Try {cure}.",
        )
    return Diagnosis("good", f"the training loss fell to {last:.3g}, and {validation}.")
