"""Saving the model as it trains."""

import math
import os
import re
from collections.abc import Mapping
from typing import Any

from ..io import archive
from ..io.files import check_writable, reading
from .base import Best, Callback, Logs

_FIELD = re.compile(r"\{(\w+)(:[^{}]*)?\}")


class Checkpoint(Callback):
    """Saves the whole model after each epoch, or with `save_best_only`, after each best one.

    To go on training, load the file and pass `initial_epoch=model.epochs_trained` to `fit`, or fit
    for the epochs that are left.

    Args:
        path: A name that ends in .safetensors. "{epoch}" in it becomes the epoch's number, counted
            from 1, and "{val_loss:.2f}" becomes that entry of the logs.
        monitor: The entry of the logs that decides which epoch is best.
        save_best_only: Whether to save only when `monitor` is the best so far.
        mode: "min" if lower is better, or "max". "auto" goes by the name: "max" for a score such as
            accuracy, and otherwise "min".

    Example:
        >>> x, y = [[-1.0], [1.0]], [1.0, 3.0]
        >>> model = pg.Model(nn.Linear(1, 1))
        >>> model.compile("sgd", "mse", lr=0.25)
        >>> checkpoint = pg.callbacks.Checkpoint("epoch{epoch}.safetensors")
        >>> history = model.fit(x, y, epochs=2, callbacks=[checkpoint], verbose=0)
        >>> pg.load_model("epoch2.safetensors").epochs_trained
        2
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        monitor: str = "val_loss",
        save_best_only: bool = False,
        mode: str = "auto",
    ) -> None:
        self.path = os.fspath(path)
        self.monitor = monitor if save_best_only else None
        self._best = Best(monitor, mode)  # kept from fit to fit, like the file
        self._scored_on: int | None = None  # a fingerprint of the model, the data and the loss
        self._has_read_file = False
        self._written: tuple[str, str] | None = None  # in this epoch: a path, and fit's settings

    def _path_for(self, epoch: int, logs: Logs) -> str:
        fields = {**logs, "epoch": epoch + 1}
        return _FIELD.sub(lambda x: x[0].format(**fields) if x[1] in fields else x[0], self.path)

    def on_train_begin(self, logs: Logs) -> None:
        if not self.path.lower().endswith(".safetensors"):
            raise ValueError(
                f"a checkpoint's name must end in .safetensors, not as {self.path} does: no other "
                "format holds the optimizer's state and the epoch. Export after fit, by model.save"
            )
        check_writable(self.path)  # now, and not after an epoch's work
        self._path_for(0, {"loss": 0.0, "val_loss": 0.0})  # raises now for a bad format
        self._written = None
        if self.monitor is not None:
            self._scored_on = self.model._fitting.score_fingerprint(self.monitor)
            has_trained = self.params["initial_epoch"] or self.model.epochs_trained
            self._has_read_file = bool(has_trained) and not self.model.rank and self._read_best()

    def _read_best(self) -> bool:
        """Take the score to beat from the file, which may be newer than the resumed model."""
        if _FIELD.search(self.path):
            return False
        try:
            with reading(self.path) as full:
                saved = archive.read(full)[1]["progress"]["callbacks"]
                own = next(x["state"] for x in saved if x["name"] == self._state_name())
                if not self.params["initial_epoch"] and own["scored_on"] != self._scored_on:
                    return False  # a new run, and its scores do not compare with the file's
                self._best.value = float(own["best"])
        except FileNotFoundError:
            self._best.forget()
        except ValueError:  # no Checkpoint of this score wrote it
            return False
        return True

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best.value, "scored_on": self._scored_on}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        # If this run has had no best epoch, the file is some other run's.
        if not self._has_read_file or math.isinf(state["best"]):
            self._best.value = state["best"]

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        # Only rank 0 has read the file, so only it can judge.
        if self.monitor is None or (
            not self.model.rank and self._best.improves(self._scores(logs))
        ):
            self._save(self._path_for(epoch, logs))

    def _on_unfinished_epoch(self, epoch: int, logs: Logs) -> None:
        # Weights from within an epoch count as the best only if there is no best yet.
        if self.monitor is None or (not self.model.rank and math.isinf(self._best.value)):
            self._save(self._path_for(epoch, logs))

    def _save(self, path: str) -> None:
        self.model.save(path)
        self._written = path, self.model._fitting.settings()

    def _after_callbacks(self) -> None:
        """Save again if a later callback has changed how training goes on, such as its rate."""
        written, self._written = self._written, None
        if written and written[1] != self.model._fitting.settings():
            self.model.save(written[0])
