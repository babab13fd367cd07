"""What the examples share: options, splits, a vocabulary, training, and scores."""

import argparse
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import pygrad as pg

Rows = dict[str, np.ndarray]  # x, y and any lengths, named as `fit` and `evaluate` name them


def parser(description: str | None, data: str, epochs: int) -> argparse.ArgumentParser:
    """Return the options that all examples have. `data` says what the path should hold."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("path", nargs="?", type=Path, help=data)
    options.add_argument("--epochs", type=int, default=epochs, help="at most (default %(default)s)")
    options.add_argument("--seed", type=int, default=0, help="of the weights and the shuffling")
    options.add_argument("--pictures", type=Path, metavar="FOLDER", help="where to draw")
    return options


def panels(count: int = 1, rows: int = 1, size: tuple[float, float] = (4.2, 3.6)) -> Any:
    """Return a flat array of axes in a new figure. Only this needs matplotlib."""
    from matplotlib.figure import Figure

    figure = Figure((size[0] * count, size[1] * rows), layout="constrained")
    return figure.subplots(rows, count, squeeze=False).ravel()


def save_picture(ax: Any, folder: Path, name: str) -> None:
    """Write the figure that these axes are in."""
    folder.mkdir(parents=True, exist_ok=True)
    ax.figure.savefig(folder / f"{name}.png")


def save_curves(history: pg.History, folder: Path, name: str) -> None:
    """Draw the training and validation losses, and write the figure."""
    save_picture(history.plot(ax=panels()[0]), folder, name)


def split(items: Sequence[Any], shuffle: bool = True) -> tuple[Any, Any, Any]:
    """Return 80% for training, 10% for validation and 10% for the test, alike in every run."""
    if shuffle:
        items = [items[i] for i in np.random.default_rng(0).permutation(len(items))]
    first, second = len(items) * 8 // 10, len(items) * 9 // 10
    return items[:first], items[first:second], items[second:]


def words(sentence: str) -> list[str]:
    """Return the words in lower case, without punctuation. An apostrophe ends a word."""
    return re.findall(r"\w+'?", sentence.lower().replace("’", "'"))


class Vocabulary:
    """Numbers the commonest tokens of some sequences. All others become UNKNOWN."""

    UNKNOWN, END = 0, 1

    def __init__(self, sequences: Iterable[Sequence[str]], most: int | None = None) -> None:
        counts = Counter(token for sequence in sequences for token in sequence)
        self.tokens = ["<?>", "<end>", *(token for token, _ in counts.most_common(most))]
        self._numbers = {token: number for number, token in enumerate(self.tokens)}

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, tokens: Iterable[str]) -> list[int]:
        """Return each token's number."""
        return [self._numbers.get(token, self.UNKNOWN) for token in tokens]

    def decode(self, numbers: Iterable[int]) -> list[str]:
        """Return the tokens before the first END."""
        numbers = [*numbers, self.END]
        return [self.tokens[number] for number in numbers[: numbers.index(self.END)]]


class Corpus(NamedTuple):
    """Text as token numbers, in three parts."""

    training: Rows
    validation: Rows
    test: Rows
    vocabulary: Vocabulary


class Settings(NamedTuple):
    """How to train a sequence network. benchmarks/learning.py gives PyTorch the same."""

    epochs: int
    batch_size: int
    lr: float
    patience: int = 3
    clip_norm: float = 1.0


def train(
    network: pg.nn.Module, loss: str, training: Rows, validation: Rows, settings: Settings
) -> pg.Model:
    """Return a Model with the weights of the epoch whose validation loss was lowest."""
    model = pg.Model(network)
    model.compile("adam", loss, lr=settings.lr, clip_norm=settings.clip_norm)
    model.fit(
        **training,
        epochs=settings.epochs,
        batch_size=settings.batch_size,
        validation_data=validation,
        callbacks=[pg.callbacks.EarlyStopping(patience=settings.patience)],
        verbose=2,
    )
    return model


class Score(NamedTuple):
    """A figure from held-out rows, and what a rule that needs no network gets on the same rows."""

    measure: str
    value: float
    rule: str
    baseline: float

    def __str__(self) -> str:
        return f"held-out {self.measure}: {self.value:.4g} ({self.rule}: {self.baseline:.4g})"


def accuracy_score(predicted: Any, y_test: Any, y_train: Any) -> Score:
    """Return the accuracy, beside that of always naming the commonest training label."""
    commonest = Counter(y_train).most_common(1)[0][0]
    baseline = float(np.mean(np.asarray(y_test) == commonest))
    return Score("accuracy", pg.metrics.accuracy(y_test, predicted), "majority class", baseline)
