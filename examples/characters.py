"""One to many: from a first character, write the text that follows."""

from pathlib import Path

import common
import numpy as np
from common import Corpus, Rows, Score, Vocabulary

import pygrad as pg
from pygrad import nn

SETTINGS = common.Settings(epochs=4, batch_size=64, lr=0.005)
STEPS = 32


def invented() -> str:
    """Return lines from a tiny grammar."""
    choose = np.random.default_rng(0).choice
    animals, verbs = ["cat", "horse", "sparrow", "fox"], ["sees", "follows", "greets"]
    columns = (choose(options, 2000) for options in (animals, verbs, animals))
    return "".join(f"the {one} {verb} a {other}.\n" for one, verb, other in zip(*columns))


def prepare(path: Path | None) -> Corpus:
    """Split the text in its order. Each x is a character, and its y the STEPS that follow it."""
    parts = common.split(path.read_text("utf-8") if path else invented(), shuffle=False)
    vocabulary = Vocabulary([parts[0]])

    def rows(text: str) -> Rows:
        numbers = np.array(vocabulary.encode(text))
        pieces = np.lib.stride_tricks.sliding_window_view(numbers, 1 + STEPS)[::STEPS]
        return {"x": pieces[:, 0], "y": pieces[:, 1:]}

    return Corpus(*map(rows, parts), vocabulary)


def build(data: Corpus, cell: str = "rnn") -> nn.OneToMany:
    """Return a network that reads each character it writes."""
    size = len(data.vocabulary)
    return nn.OneToMany(8, 64, size, STEPS, cell, vocab_size=size)


def score(data: Corpus, outputs: np.ndarray) -> Score:
    """Judge the scores for each test character, given the true ones before it."""
    y = data.test["y"]
    bits = nn.functional.cross_entropy(outputs, y, axis=-1).item() / np.log(2)
    # One more of each, or a character that training lacks would cost infinitely many bits.
    counts = np.bincount(data.training["y"].ravel(), minlength=len(data.vocabulary)) + 1
    return Score("bits per character", bits, "unigram", -np.log2(counts / counts.sum())[y].mean())


def main(arguments: list[str] | None = None) -> Score:
    """Train, and print samples and the score."""
    parser = common.parser(__doc__, "a text file in UTF-8", SETTINGS.epochs)
    parser.add_argument("--cell", default="rnn", help="the kind of recurrent layer")
    options = parser.parse_args(arguments)
    pg.manual_seed(options.seed)
    data, settings = prepare(options.path), SETTINGS._replace(epochs=options.epochs)
    network = build(data, options.cell)
    model = common.train(network, "cross_entropy", data.training, data.validation, settings)

    first = data.training["x"][:1]
    for temperature in (0.5, 1.0):  # the lower, the safer each choice
        drawn = network.sample(first, steps=200, temperature=temperature)[0].tolist()
        text = "".join(data.vocabulary.decode([*first, *drawn]))
        print(f"\nAt temperature {temperature}:\n{text}\n")
    with pg.no_grad():
        outputs = network(data.test["x"], teacher=data.test["y"]).numpy()
    print(result := score(data, outputs))
    if options.pictures:
        common.save_curves(model.history, options.pictures, "characters")
    return result


if __name__ == "__main__":
    main()
