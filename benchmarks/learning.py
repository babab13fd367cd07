"""What the examples learn from real data, beside baselines and the same networks in PyTorch."""

import argparse
import contextlib
import copy
import importlib
import io
import math
import re
import statistics
import sys
from pathlib import Path
from typing import Any

import torch

sys.path += [str(Path(__file__).parent.parent / folder) for folder in ("", "examples")]

from benchmarks.harness import print_table

SHAKESPEARE = "text/tinyshakespeare.txt"
#: Each task's example and options, its path in the data folder, and the target for its mean and
#: baseline.
TASKS: dict[str, tuple[str, str, Any]] = {
    "mnist": ("mnist", "mnist", lambda mean, baseline: mean >= 0.975),
    "fashion": ("mnist", "", lambda mean, baseline: mean >= 0.85),
    "cnn": ("cnn", "mnist", lambda mean, baseline: mean >= 0.99),
    "penguins": ("penguins", "tabular/penguins.csv", lambda mean, baseline: mean >= 0.95),
    "sunspots": ("sunspots", "timeseries/monthly-sunspots.csv", lambda mean, last: mean < last),
    "sentiment": ("sentiment", "text", lambda mean, baseline: mean > baseline + 0.1),
    "characters": ("characters", SHAKESPEARE, lambda mean, bits: mean < bits - 1),
    "lstm": ("characters --cell=lstm", SHAKESPEARE, lambda mean, elman: mean < elman - 0.05),
    "transformer": ("transformer", SHAKESPEARE, lambda mean, elman: mean < elman - 0.1),
    "translation": ("translation", "text/eng-fra.tsv", lambda mean, baseline: mean > 2 * baseline),
}
#: These must beat another network on the same rows, so its mean is their baseline.
RIVALS = dict.fromkeys(("lstm", "transformer"), "characters --cell=rnn")
COMPARED = ("sentiment", "characters", "translation")
STANDARD_ERRORS = 3  # few seeds give a rough spread, so two would often cry wolf
PADDING = -100  # the label that PyTorch's cross_entropy leaves out


class Twin(torch.nn.Module):
    """A ManyToOne, OneToMany or EncoderDecoder in PyTorch, with the same parameters by name."""

    def __init__(self, ours: Any, embedding_std: float) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(ours.vocab_size, ours.input_size)
        torch.nn.init.normal_(self.embedding.weight, std=embedding_std)
        for name in ("rnn", "encoder", "decoder"):
            layer = getattr(ours, name, None)
            twin = layer and torch.nn.RNN(layer.input_size, layer.hidden_size, batch_first=True)
            setattr(self, name, twin)
        self.head = torch.nn.Linear(ours.hidden_size, ours.output_size)
        if self.decoder:
            weight = torch.empty(ours.output_size, ours.hidden_size).uniform_(-1, 1)
            self.feedback_weight, self.steps = torch.nn.Parameter(weight), ours.steps
        shapes = [{k: tuple(v.shape) for k, v in x.state_dict().items()} for x in (self, ours)]
        if shapes[0] != shapes[1]:
            raise ValueError(f"the two networks differ: {shapes}")

    def forward(self, rows: dict[str, torch.Tensor]) -> torch.Tensor:
        """Return scores. A decoder reads the rows' y if there is one, or else its own choices."""
        context, state = self.embedding(rows["x"]), None
        if reader := self.rnn or self.encoder:
            context = reader(context)[0][torch.arange(len(context)), rows["lengths"] - 1]
            state = context[None]
        if not self.decoder:
            return self.head(context)

        def decode(previous: torch.Tensor, state: Any) -> tuple[torch.Tensor, torch.Tensor]:
            repeated = context[:, None].expand(-1, previous.shape[1], -1)
            states, state = self.decoder(torch.cat([repeated, previous], -1), state)
            return self.head(states), state

        previous = torch.zeros(len(context), 1, self.head.in_features)
        if "y" in rows:
            taught = torch.nn.functional.embedding(rows["y"][:, :-1], self.feedback_weight)
            return decode(torch.cat([previous, taught], 1), state)[0]
        scores = []
        for _ in range(self.steps):
            score, state = decode(previous, state)
            scores.append(score)
            previous = self.feedback_weight[score.argmax(-1)]
        return torch.cat(scores, 1)

    def loss(self, rows: dict[str, torch.Tensor]) -> torch.Tensor:
        """Return the mean cross-entropy over the real targets."""
        y = rows["y"]
        if "target_lengths" in rows:
            y = y.masked_fill(torch.arange(y.shape[1]) >= rows["target_lengths"][:, None], PADDING)
        return torch.nn.functional.cross_entropy(self(rows).flatten(0, -2), y.flatten())


def in_pytorch(example: Any, path: Path, seed: int) -> float:
    """Train an example's network as `common.train` does, from PyTorch's own random numbers."""
    torch.manual_seed(seed)
    data, settings = example.prepare(path), example.SETTINGS
    training, validation, test = ({k: torch.tensor(v) for k, v in x.items()} for x in data[:3])
    twin = Twin(example.build(data), getattr(example, "EMBEDDING_STD", 1.0))
    adam = torch.optim.Adam(twin.parameters(), settings.lr)
    lowest, best_epoch, weights = math.inf, 0, {}
    for epoch in range(settings.epochs):
        for picks in torch.randperm(len(training["x"])).split(settings.batch_size):
            adam.zero_grad()
            twin.loss({name: values[picks] for name, values in training.items()}).backward()
            torch.nn.utils.clip_grad_norm_(twin.parameters(), settings.clip_norm)
            adam.step()
        with torch.no_grad():
            loss = twin.loss(validation).item()
        if loss < lowest:
            lowest, best_epoch, weights = loss, epoch, copy.deepcopy(twin.state_dict())
        elif epoch - best_epoch >= settings.patience:
            break
    twin.load_state_dict(weights)
    with torch.no_grad():
        return example.score(data, twin(test).numpy()).value


def in_pygrad(command: str, path: Path, seeds: range) -> list[Any]:
    """Return the Score for each seed of an example, whose name any options follow."""
    name, *options = command.split()
    example = importlib.import_module(name)
    with contextlib.redirect_stdout(io.StringIO()):
        scores = [example.main([str(path), *options, f"--seed={seed}"]) for seed in seeds]
    print(f"{command}:", *(f"{score.value:#.4g}" for score in scores), file=sys.stderr)
    return scores


def within_noise(ours: list[float], theirs: list[float]) -> bool:
    """Tell whether the means differ by no more than the seeds explain."""
    error = math.sqrt(sum(statistics.variance(x) / len(x) for x in (ours, theirs)))
    return abs(statistics.fmean(ours) - statistics.fmean(theirs)) <= STANDARD_ERRORS * error


def summary(values: list[float]) -> str:
    """Return the mean and the standard deviation."""
    return f"{statistics.fmean(values):#.4g} ± {statistics.stdev(values):.2g}" if values else ""


def main() -> int:
    """Print the table, and return 1 if a target is missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="laid out as docs/examples.md says")
    parser.add_argument("--fashion", type=Path, metavar="FOLDER", help="of Fashion-MNIST")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", default="", help="a pattern for the tasks to run")
    options = parser.parse_args()
    paths = {task: options.folder / place for task, (_, place, _) in TASKS.items()}
    paths["fashion"] = options.fashion
    paths = {task: path for task, path in paths.items() if path and re.search(options.only, task)}
    if options.seeds < 3 or not paths:
        parser.error("there must be three seeds or more, and a task to run")
    if missing := [str(path) for path in paths.values() if not path.exists()]:
        parser.error(f"cannot find {', '.join(missing)}")

    rows, seeds = [], range(options.seeds)
    for task, path in paths.items():
        command, _, target = TASKS[task]
        example = importlib.import_module(command.split()[0])
        scores = in_pygrad(command, path, seeds)
        ours, (measure, _, rule, baseline) = [score.value for score in scores], scores[0]
        if task in RIVALS:
            rivals = in_pygrad(RIVALS[task], path, seeds)
            rule, baseline = "Elman network", statistics.fmean(score.value for score in rivals)
        theirs = [in_pytorch(example, path, seed) for seed in seeds if task in COMPARED]
        held = target(statistics.fmean(ours), baseline) and (
            not theirs or within_noise(ours, theirs)
        )
        cells = [summary(ours), summary(theirs), f"{baseline:#.4g} ({rule})"]
        rows.append([task, measure, *cells, "holds" if held else "MISSED"])
        print(f"{task} is done", file=sys.stderr)
    print_table(["Task", "Measure", "pygrad", "PyTorch", "Baseline", "Target"], rows)
    return int(any(row[-1] == "MISSED" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
