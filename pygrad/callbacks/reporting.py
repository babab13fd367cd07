"""The callbacks that report on training: printed progress, gradient norms, and checkpoints."""

import math
import os
import re
import sys
import threading
import time
from typing import Any

from ..io import archive
from ..io.files import check_writable, reading
from ..kernels.blocks import after_fork
from .base import Best, Callback, Logs, RunningMetrics, State

_FIELD = re.compile(r"\{(\w+)(:[^{}]*)?\}")


_REMEDIES = {
    "vanishing": (
        "Try ReLU with He initialisation (nn.MLP's default) in place of sigmoid or tanh, fewer "
        "layers, inputs scaled to about 1, or shorter sequences."
    ),
    "exploding": (
        "Try compile(clip_norm=1.0), a lower learning rate, smaller initial weights, or inputs and "
        "targets scaled to about 1."
    ),
}


def _reset_lock_after_fork() -> None:
    """The thread that held the bars' lock does not exist in a forked child."""
    if bars := getattr(sys.modules.get("tqdm"), "tqdm", None):
        bars.set_lock(threading.RLock())


after_fork(_reset_lock_after_fork)


def format_value(value: object) -> str:
    """Return an entry of the logs as text. A float gets four digits."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def format_logs(logs: Logs) -> str:
    """Return the logs on one line."""
    return "  ".join(f"{name} {format_value(value)}" for name, value in logs.items())


def _prints_to_notebook() -> bool:
    return isinstance(sys.stdout, getattr(sys.modules.get("ipykernel.iostream"), "OutStream", ()))


class Progress(Callback):
    """Prints a line for each epoch, and unless `verbose` is 2, a progress bar.

    In a notebook the bar takes the place of the lines. It is text, so a saved notebook keeps it.
    """

    _only_reads_logs = True

    def __init__(self, verbose: int | str) -> None:
        if verbose not in (0, 1, 2, "auto"):
            raise ValueError(f"verbose is 0, 1 or 2, not {verbose!r}")
        self._has_bar = verbose != 2
        self._has_only_bar = self._has_bar and _prints_to_notebook()
        self._bar: Any = None
        self._logs: Logs = {}  # of the last epoch, if it got no line

    def on_train_begin(self, logs: Logs) -> None:
        from tqdm import tqdm

        rows, epochs = self.params["rows"], self.params["epochs"] - self.params["initial_epoch"]
        # None hides it where the output is not a terminal.
        is_hidden = False if self._has_only_bar else None if self._has_bar else True
        self._bar = tqdm(
            total=None if rows is None else rows * epochs,
            file=sys.stdout,
            disable=is_hidden,
            leave=self._has_only_bar,
            unit=" rows",
            unit_scale=True,
            dynamic_ncols=not self._has_only_bar,
        )

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        total = str(self.params["epochs"])
        self._title, self._start = f"Epoch {epoch + 1:>{len(total)}}/{total}", time.perf_counter()

    def on_progress(self, rows: int, tally: RunningMetrics) -> None:
        if not self._bar.disable:
            self._bar.set_description_str(self._title, refresh=False)
            if tally.size:
                self._bar.set_postfix_str(format_logs(self._logs | tally.logs()), refresh=False)
            self._bar.update(rows - self._bar.n)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self._has_only_bar:
            self._logs = logs
            self._bar.set_postfix_str(format_logs(logs), refresh=False)
        else:
            seconds = time.perf_counter() - self._start
            self._write(f"{self._title}  {seconds:.2f} s  {format_logs(logs)}")

    def on_train_end(self, logs: Logs) -> None:
        self.close()
        if outcome := self.model.history._outcome():
            self._write(outcome)

    def _write(self, line: str) -> None:
        self._bar.write(line, sys.stdout)
        sys.stdout.flush()  # for whoever follows the log file

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class GradientMonitor(Callback):
    """Records each layer's gradient norm in each epoch, to find vanishing and exploding gradients.

    Args:
        ratio: A layer's gradient vanishes if, in every epoch, its norm is at most this times the
            largest layer's norm.
        limit: A layer's gradient explodes if its norm is ever above this.
        verbose: Whether to print `report()` when training ends, if it found either problem.

    Attributes:
        norms: A dict from layer name to a list with its norm in each epoch.

    Example:
        >>> model = pg.Model(nn.Sequential(nn.Linear(1, 4), nn.Tanh(), nn.Linear(4, 1)))
        >>> model.compile("sgd", "mse")
        >>> monitor = pg.callbacks.GradientMonitor()
        >>> history = model.fit([[0.0], [1.0]], [1.0, 3.0], callbacks=[monitor], verbose=0)
        >>> list(monitor.norms), monitor.vanishing, monitor.exploding
        (['0', '2'], [], [])
    """

    def __init__(self, ratio: float = 1e-3, limit: float = 1e3, verbose: bool = True) -> None:
        self.ratio, self.limit, self.verbose = ratio, limit, verbose
        self.norms: dict[str, list[float]] = {}
        self._unfinished: list[str] = []  # the layers whose last norm is from a part of an epoch

    def on_train_begin(self, logs: Logs) -> None:
        self.norms, self._unfinished = {}, []

    def on_gradients(self, epoch: int, norms: dict[str, float]) -> None:
        for name, norm in norms.items():
            self.norms.setdefault(name, []).append(norm)
        self._unfinished = list(norms) if self.model._fitting.is_cut_short else []

    def state_dict(self) -> dict[str, object]:
        finished = {k: x[:-1] if k in self._unfinished else x for k, x in self.norms.items()}
        return {"norms": {name: norms.copy() for name, norms in finished.items() if norms}}

    def load_state_dict(self, state: State) -> None:
        self.norms = {name: list(norms) for name, norms in state["norms"].items()}

    def close(self) -> None:
        if self.verbose and self.model.rank == 0 and (self.vanishing or self.exploding):
            print(self.report())

    @property
    def vanishing(self) -> list[str]:
        """The names of the layers whose gradients vanish."""
        limits = [self.ratio * max(epoch) for epoch in zip(*self.norms.values())]
        return [
            name
            for name, norms in self.norms.items()
            if all(norm <= limit < math.inf for norm, limit in zip(norms, limits))
        ]

    @property
    def exploding(self) -> list[str]:
        """The names of the layers whose gradients explode."""
        return [
            name for name, norms in self.norms.items() if not all(x <= self.limit for x in norms)
        ]

    def report(self) -> str:
        """Return each layer's first and last norm, what is wrong, and what to try."""
        if not self.norms:
            return "No gradients yet: pass this monitor in the callbacks of fit."
        problems = {"exploding": self.exploding, "vanishing": self.vanishing}
        width = max(len("Layer"), *map(len, self.norms))
        lines = [f"{'Layer':<{width}}  First norm   Last norm"]
        for name, norms in self.norms.items():
            problem = next((problem for problem, layers in problems.items() if name in layers), "")
            line = f"{name:<{width}}  {norms[0]:10.3g}  {norms[-1]:10.3g}  {problem}"
            lines.append(line.rstrip())
        lines += [
            f"Gradients are {problem} in {', '.join(map(repr, layers))}. {_REMEDIES[problem]}"
            for problem, layers in problems.items()
            if layers
        ]
        if not any(problems.values()):
            lines.append("The gradients look healthy.")
        return "\n".join(lines)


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
        self._score_fingerprint: int | None = None  # of the model, the data and the loss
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
            self._score_fingerprint = self.model._fitting.score_fingerprint(self.monitor)
            has_trained = self.params["initial_epoch"] > 0 or self.model.epochs_trained > 0
            self._has_read_file = has_trained and self.model.rank == 0 and self._read_best()

    def _read_best(self) -> bool:
        """Take the score to beat from the file, which may be newer than the resumed model."""
        if _FIELD.search(self.path):
            return False
        try:
            with reading(self.path) as full:
                saved = archive.read(full)[1]["progress"]["callbacks"]
                state = next(x["state"] for x in saved if x["name"] == self._state_name())
                if (
                    not self.params["initial_epoch"]
                    and state["scored_on"] != self._score_fingerprint
                ):
                    return False  # a new run, and its scores do not compare with the file's
                self._best.value = float(state["best"])
        except FileNotFoundError:
            self._best.forget()
        except ValueError:  # no Checkpoint of this score wrote it
            return False
        return True

    def state_dict(self) -> dict[str, object]:
        return {"best": self._best.value, "scored_on": self._score_fingerprint}

    def load_state_dict(self, state: State) -> None:
        # If this run has had no best epoch, the file is some other run's.
        if not self._has_read_file or math.isinf(state["best"]):
            self._best.value = state["best"]

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        # Only rank 0 has read the file, so only it can judge.
        if self.monitor is None or (
            self.model.rank == 0 and self._best.improves(self._comparable_logs(logs))
        ):
            self._save(self._path_for(epoch, logs))

    def _on_unfinished_epoch(self, epoch: int, logs: Logs) -> None:
        # Weights from within an epoch count as the best only if there is no best yet.
        if self.monitor is None or (self.model.rank == 0 and math.isinf(self._best.value)):
            self._save(self._path_for(epoch, logs))

    def _save(self, path: str) -> None:
        self.model.save(path)
        self._written = path, self.model._fitting.settings()

    def _after_callbacks(self) -> None:
        """Save again if a later callback has changed how training goes on, such as its lr."""
        written, self._written = self._written, None
        if written and written[1] != self.model._fitting.settings():
            self.model.save(written[0])
