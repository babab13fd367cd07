"""Programs written for PyTorch run under pygrad with only their imports changed."""

import itertools
import math
import re
from pathlib import Path

import numpy as np
import pytest

from . import programs

WORDS = {"vocab_size": 20, "width": 16, "corpus_size": 2000, "batch_size": 8, "bptt": 10}
NAMES = {"block_size": 10, "n_embd": 8, "n_hidden": 24, "names": 128, "learning_rate": 0.02}
GRAPH = {"nodes": 140, "edges": 500, "features": 400, "epochs": 100}
GPT = {"vocab_size": 12, "block_size": 8, "n_layer": 2, "n_embd": 16, "learning_rate": 0.02}
#: Each program's settings, which make it small and let it learn in a moment.
CASES = {
    "mnist": {"channels": 4, "hidden": 32, "train_size": 200, "batch_size": 16, "test_size": 50},
    "regression": {"steps": 500},
    "vae": {"hidden": 64, "latent": 4, "train_size": 300, "batch_size": 16, "epochs": 40},
    "time_sequence_prediction": {
        "hidden": 8, "waves": 10, "length": 20, "period": 2.0, "future": 10,
        "steps": 6, "max_iter": 8,
    },
    "reinforcement_learning actor-critic": {"hidden": 32, "horizon": 50, "steps": 400},
    "reinforcement_learning dqn": {
        "algorithm": "dqn", "hidden": 64, "batch_size": 32, "steps": 6000,
    },
    "word_language_model lstm": WORDS | {"epochs": 25, "words": 300},
    "word_language_model transformer": WORDS | {
        "architecture": "transformer", "learning_rate": 1, "epochs": 40, "bptt": 40, "words": 40,
    },
    "gcn dense": GRAPH,
    "gcn index_add": GRAPH | {"messages": "index_add"},
    "makemore mlp": NAMES | {"epochs": 20},
    "makemore rnn": NAMES | {"epochs": 20, "architecture": "rnn"},
    "makemore gru": NAMES | {"epochs": 20, "architecture": "gru"},
    "gpt flash": GPT | {"steps": 80, "top_k": 2},
    "gpt spelled-out": GPT | {"steps": 80, "top_k": 2, "flash": False},
    "dcgan": {"nz": 8, "width": 8, "depth": 2, "batch_size": 8, "learning_rate": 3e-3, "steps": 80},
}  # fmt: skip


class SharedNoise:
    """A library whose random functions draw from NumPy, so that both get the same numbers."""

    def __init__(self, library):
        self.library, self.random = library, np.random.default_rng(0)

    def __getattr__(self, name):
        return getattr(self.library, name)

    def rand(self, *shape, **options):
        return self.tensor(self.random.random(shape, "float32"), **options)

    def randn(self, *shape, **options):
        return self.tensor(self.random.standard_normal(shape, "float32"), **options)

    def randn_like(self, x):
        return self.randn(*x.shape)

    def randint(self, *arguments, **options):
        *bounds, shape = arguments
        return self.tensor(self.random.integers(*bounds, size=shape), **options)

    def randperm(self, n):
        return self.tensor(self.random.permutation(n))

    def multinomial(self, weights, num_samples):
        assert num_samples == 1
        waits = self.random.exponential(size=tuple(weights.shape)) + 1e-30
        return self.tensor((weights.detach().numpy() / waits).argmax(-1, keepdims=True))


def final_output(program, model):
    return (program.sample if hasattr(program, "sample") else program.evaluate)(model)


def run_without_chance(case, library, weights=None):
    """Return the initial weights, the first losses, and what the model gives after those."""
    program = programs.load(case.split()[0], library, **CASES[case])
    program.dropout, program.shuffle, program.torch = 0.0, False, SharedNoise(program.torch)
    model = program.build()
    if weights is None:
        weights = {name: x.numpy().copy() for name, x in model.state_dict().items()}
    model.load_state_dict({name: program.torch.tensor(x) for name, x in weights.items()})
    losses = list(itertools.islice(program.train(model), 15))
    return weights, losses, final_output(program, model)


@pytest.mark.parametrize("case", CASES)
def test_the_same_weights_and_noise_give_the_same_losses_and_outputs(case):
    weights, expected_losses, expected = run_without_chance(case, "torch")
    _, losses, output = run_without_chance(case, "pygrad", weights)
    np.testing.assert_allclose(losses, expected_losses, rtol=2e-4)
    if case.startswith("makemore"):
        assert output == expected
    else:
        np.testing.assert_allclose(output, expected, rtol=2e-4, atol=2e-4)


def follows(tokens, rule):
    """Return the fraction of tokens that may follow the one before."""
    return np.mean([rule(a, b) for a, b in itertools.pairwise(tokens)])


def looks_like_discs(images):
    return images[:, 6:10, 6:10].mean() > images[:, [0, -1]].mean() + 0.15


#: For each program, a test of its output that an untrained model fails.
IS_SENSIBLE = {
    "mnist": lambda scores: scores[1] > 0.9,
    "regression": lambda error: error < 0.3,
    "vae": lambda images: images[..., 10:18, 10:18].mean() > 1.5 * images[..., 0].mean(),
    "time_sequence_prediction": lambda waves: abs(waves[:, 10:].std() - math.sqrt(0.5)) < 0.15,
    "word_language_model": lambda words: follows(words, lambda a, b: b == (7 * a + 3) % 20) > 0.3,
    "gcn": lambda accuracy: accuracy > 0.8,
    "makemore": lambda names: sum(bool(re.fullmatch("(.[aeiou])+.?", x)) for x in names) >= 7,
    "gpt": lambda tokens: follows(tokens, lambda a, b: (b - a) % 12 in (1, 2)) > 0.95,
    "dcgan": looks_like_discs,
}


AGENTS = [case for case in CASES if case.startswith("reinforcement_learning")]


@pytest.mark.parametrize("case", AGENTS)
def test_an_agent_learns_to_balance_the_pole(case):
    program = programs.load("reinforcement_learning", "pygrad", **CASES[case])
    model = program.build()
    assert program.sample(model) > 12
    # An agent may forget what it has learnt, so it is tried from time to time.
    stages = itertools.islice(program.train(model), 0, None, program.steps // 20)
    assert any(program.sample(model) < 8 for _ in stages)


@pytest.mark.parametrize("case", [case for case in CASES if case not in AGENTS])
def test_a_program_learns_with_its_own_random_numbers(case):
    name = case.split()[0]
    program = programs.load(name, "pygrad", **CASES[case])
    assert not IS_SENSIBLE[name](final_output(program, program.build()))
    model = program.build()
    assert np.isfinite(list(program.train(model))).all()
    assert IS_SENSIBLE[name](final_output(program, model))


def test_every_program_is_run_and_only_its_imports_change():
    paths = list(Path(programs.__file__).parent.glob("[a-z]*.py"))
    assert {path.stem for path in paths} == {case.split()[0] for case in CASES}
    for path in paths:
        source = path.read_text()
        for old, new in zip(source.split("\n"), programs.with_imports_changed(source).split("\n")):
            is_import = re.match(r"(import|from) torch", old)
            assert "pygrad" in new if is_import else new == old
