"""Many to one: read a sentence, and say whether it praises or complains."""

import csv
import itertools
from pathlib import Path

import common
import numpy as np
import pandas as pd
from common import Corpus, Rows, Score, Vocabulary

import pygrad as pg
from pygrad import nn

SETTINGS = common.Settings(epochs=20, batch_size=32, lr=0.002)
STEPS = 32
EMBEDDING_STD = 0.03


def invented() -> list[tuple[str, int]]:
    """Return reviews in which "not" turns the verdict round, so one word cannot tell it."""
    things = ["phone", "film", "soup", "room", "book", "case", "song", "staff"]
    verdicts = {"good": 1, "great": 1, "lovely": 1, "bad": 0, "awful": 0, "dull": 0}
    degrees = ["", "very", "rather", "not"]
    parts = itertools.product(["the", "this", "my"], things, ["is", "was"], degrees, verdicts)
    return [(" ".join(part), verdicts[part[-1]] ^ (part[-2] == "not")) for part in parts]


def read(path: Path) -> list[tuple[str, int]]:
    """Return the (sentence, label) lines of a file, or of a folder's *_labelled.txt files."""
    files = sorted(path.glob("*_labelled.txt")) if path.is_dir() else [path]
    tables = [pd.read_table(file, header=None, quoting=csv.QUOTE_NONE) for file in files]
    return list(pd.concat(tables).itertuples(index=False))


def prepare(path: Path | None) -> Corpus:
    """Split the sentences, and number the words of the training part."""
    # As keys, repeated sentences count once, so none is on both sides of the split.
    labels = {tuple(common.words(text)): y for text, y in (read(path) if path else invented())}
    parts = common.split(list(labels))
    vocabulary = Vocabulary(parts[0], most=2000)

    def rows(sentences: list[tuple[str, ...]]) -> Rows:
        x, lengths = pg.datasets.pad(map(vocabulary.encode, sentences), steps=STEPS)
        return {"x": x, "y": np.array([labels[s] for s in sentences]), "lengths": lengths}

    return Corpus(*map(rows, parts), vocabulary)


def build(data: Corpus) -> nn.ManyToOne:
    """Return a network with a score for each of the labels 0 and 1."""
    network = nn.ManyToOne(32, 32, 2, vocab_size=len(data.vocabulary))
    # Most words are seen a few times, too few to outgrow a large random start.
    nn.init.normal_(network.embedding.weight, std=EMBEDDING_STD)
    return network


def score(data: Corpus, outputs: np.ndarray) -> Score:
    """Judge the network's outputs for the test rows."""
    return common.accuracy_score(outputs.argmax(-1), data.test["y"], data.training["y"])


def main(arguments: list[str] | None = None) -> Score:
    """Train, and print some verdicts and the score."""
    about = "lines of a sentence, a tab, and 0 or 1; or a folder of such *_labelled.txt files"
    options = common.parser(__doc__, about, SETTINGS.epochs).parse_args(arguments)
    pg.manual_seed(options.seed)
    data, settings = prepare(options.path), SETTINGS._replace(epochs=options.epochs)
    model = common.train(build(data), "cross_entropy", data.training, data.validation, settings)

    x, lengths = data.test["x"], data.test["lengths"]
    outputs = model.predict(x, lengths=lengths)
    for tokens, length, label in zip(x[:5], lengths, outputs.argmax(-1)):
        print(["negative:", "positive:"][label], *data.vocabulary.decode(tokens[:length]))
    print(result := score(data, outputs))
    if options.pictures:
        common.save_curves(model.history, options.pictures, "sentiment")
    return result


if __name__ == "__main__":
    main()
