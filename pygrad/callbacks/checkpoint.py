"""Saving the model as it trains."""

import os
import re

from ..formats.files import check_destination
from .base import Best, Callback, Logs

_FIELD = re.compile(r"\{(\w+)(:[^{}]*)?\}")


class Checkpoint(Callback):
    """Saves the whole model after each epoch, or with `save_best_only`, after each best one.

    "{epoch}" in the path becomes the epoch's number, counted from 1, and "{val_loss:.2f}" that
    entry of the logs.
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

    def _path_for(self, epoch: int, logs: Logs) -> str:
        fields = {**logs, "epoch": epoch + 1}
        return _FIELD.sub(lambda x: x[0].format(**fields) if x[1] in fields else x[0], self.path)

    def on_train_begin(self, logs: Logs) -> None:
        check_destination(self.path)  # now, and not after an epoch's work

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self.monitor is None or self._best.improves(logs):
            self.model.save(self._path_for(epoch, logs))
