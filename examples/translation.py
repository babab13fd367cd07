"""English to French with an encoder and a decoder.

`fit` shows the decoder the right previous word (teacher forcing). `predict` has no such help, and
feeds the decoder its own likeliest word (greedy decoding).
"""

import csv
import itertools
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import common
import numpy as np
import pandas as pd
from common import Rows, Score, Vocabulary

import pygrad as pg
from pygrad import nn

SETTINGS = common.Settings(epochs=15, batch_size=64, lr=0.005, patience=2)
STEPS = 8  # a longer sentence is cut

Sentence = tuple[str, ...]


class Data(NamedTuple):
    """Padded pairs, and each English test sentence with all its translations."""

    training: Rows
    validation: Rows
    test: Rows
    english: Vocabulary
    french: Vocabulary
    references: dict[Sentence, list[Sentence]]


def invented() -> list[tuple[str, str]]:
    """Return pairs from a tiny grammar, in which French puts the colour after the noun."""
    people = {"I": "je", "you": "tu"}
    verbs = {"see": "vois", "want": "veux", "take": "prends", "sell": "vends", "lose": "perds"}
    articles = {"a": "un", "the": "le", "my": "mon", "this": "ce"}
    colours = {"red": "rouge", "green": "vert", "black": "noir", "blue": "bleu"}
    nouns = {"cat": "chat", "book": "livre", "bag": "sac", "boat": "bateau", "hat": "chapeau"}
    return [
        (f"{p} {v} {a} {c} {n}", f"{people[p]} {verbs[v]} {articles[a]} {nouns[n]} {colours[c]}")
        for p, v, a, c, n in itertools.product(people, verbs, articles, colours, nouns)
    ]


def read(path: Path) -> list[tuple[str, str]]:
    """Return the first two columns of a tab-separated file."""
    table = pd.read_table(
        path, header=None, usecols=[0, 1], quoting=csv.QUOTE_NONE, dtype=str, na_filter=False
    )
    return list(table.itertuples(index=False))


def prepare(path: Path | None) -> Data:
    """Split by English sentence, as one may have several translations."""
    known: dict[Sentence, list[Sentence]] = {}
    for source, target in read(path) if path else invented():
        known.setdefault(tuple(common.words(source)), []).append(tuple(common.words(target)))
    training, validation, test = common.split(list(known))
    english = Vocabulary(training, most=1200)
    french = Vocabulary((target for source in training for target in known[source]), most=1200)

    def inputs(sources: list[Sentence]) -> Rows:
        x, lengths = pg.datasets.pad(map(english.encode, sources), steps=STEPS)
        return {"x": x, "lengths": lengths}

    def rows(sources: list[Sentence]) -> Rows:
        targets = [[*french.encode(t), french.END] for s in sources for t in known[s]]
        y, lengths = pg.datasets.pad(targets, steps=STEPS)
        return inputs([s for s in sources for _ in known[s]]) | {"y": y, "target_lengths": lengths}

    references = {source: known[source] for source in test}
    return Data(rows(training), rows(validation), inputs(test), english, french, references)


def build(data: Data) -> nn.EncoderDecoder:
    """Return a network from English word numbers to scores for the French words."""
    return nn.EncoderDecoder(32, 64, len(data.french), STEPS, vocab_size=len(data.english))


def overlap(written: list[str], reference: Sentence) -> float:
    """Return the F1 of the words, in any order: 1 if they are the same, and 0 if none is shared."""
    shared = (Counter(written) & Counter(reference)).total()
    return 2 * shared / max(len(written) + len(reference), 1)


def score(data: Data, outputs: np.ndarray) -> Score:
    """Judge greedy translations, each against the closest of its references."""

    def mean_overlap(translations: list[list[str]]) -> float:
        pairs = zip(translations, data.references.values())
        return float(np.mean([max(overlap(words, r) for r in right) for words, right in pairs]))

    usual_length = round(data.training["target_lengths"].mean()) - 1
    commonest = data.french.tokens[Vocabulary.END + 1 :][:usual_length]
    value = mean_overlap([data.french.decode(row) for row in outputs.argmax(-1)])
    return Score("word F1", value, "commonest words", mean_overlap([commonest] * len(outputs)))


def main(arguments: list[str] | None = None) -> Score:
    """Train, and print some translations and the score."""
    about = "lines of English, a tab, and French"
    options = common.parser(__doc__, about, SETTINGS.epochs).parse_args(arguments)
    pg.manual_seed(options.seed)
    data, settings = prepare(options.path), SETTINGS._replace(epochs=options.epochs)
    model = common.train(build(data), "cross_entropy", data.training, data.validation, settings)

    outputs = model.predict(**data.test)
    for (source, right), row in zip(data.references.items(), outputs[:8].argmax(-1)):
        print(*source, "->", *data.french.decode(row), f"({' '.join(right[0])})")
    print(result := score(data, outputs))
    if options.pictures:
        common.save_curves(model.history, options.pictures, "translation")
    return result


if __name__ == "__main__":
    main()
