"""What `fit` prints: a line for each epoch, and in a terminal or notebook, a bar."""

import sys
import threading
import time
import warnings
from typing import Any

from ..kernels.blocks import after_fork
from .base import Callback, Logs


def _renew_lock() -> None:
    """The thread that held the bars' lock does not exist in a forked child."""
    if bars := getattr(sys.modules.get("tqdm.auto"), "tqdm", None):
        bars.set_lock(threading.RLock())


after_fork(_renew_lock)


def report(logs: Logs) -> str:
    """Return the logs on one line."""
    return "  ".join(
        f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in logs.items()
    )


class Progress(Callback):
    """Prints a line for each epoch, and unless `verbose` is 2, a progress bar."""

    _only_reads_logs = True

    def __init__(self, verbose: int | str) -> None:
        if verbose not in (0, 1, 2, "auto"):
            raise ValueError(f"verbose is 0, 1 or 2, not {verbose!r}")
        self._has_bar = verbose != 2
        self._bar: Any = None

    def on_train_begin(self, logs: Logs) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a notebook has no widgets
            from tqdm.auto import tqdm

        rows, epochs = self.params["rows"], self.params["epochs"] - self.params["initial_epoch"]
        self._bar = tqdm(
            total=rows and rows * epochs,
            file=sys.stdout,
            disable=None if self._has_bar else True,  # None: where it is not a terminal
            leave=False,
            unit=" rows",
            unit_scale=True,
            dynamic_ncols=True,
        )

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        total = str(self.params["epochs"])
        self._title, self._start = f"Epoch {epoch + 1:>{len(total)}}/{total}", time.perf_counter()

    def on_progress(self, rows: int, tally: Any) -> None:
        if not self._bar.disable:
            self._bar.set_description_str(self._title, refresh=False)
            if tally.size:
                self._bar.set_postfix_str(report(tally.logs()), refresh=False)
            self._bar.update(rows - self._bar.n)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self._write(f"{self._title}  {time.perf_counter() - self._start:.2f} s  {report(logs)}")

    def on_train_end(self, logs: Logs) -> None:
        if (reason := self.model.history.stop_reason) != "epochs":
            self._write(f"Stopped: {reason}")

    def _write(self, line: str) -> None:
        self._bar.write(line, sys.stdout)
        sys.stdout.flush()  # for whoever follows the log file

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
