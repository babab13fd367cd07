"""Every example learns, from its own data and from a file, and the tutorial draws its pictures."""

import importlib
import os
import re
import runpy
import struct
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import special

import pygrad as pg
from pygrad.jit.batch_loop import RecordedStep
from tests.helpers import ROOT

EXAMPLES = ROOT / "examples"
NAMES = sorted(file.stem for file in EXAMPLES.glob("*.py") if file.stem != "common")


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


def invented(name):
    return importlib.import_module(name).invented()


# Each file differs from the example's own data, in a way that shows whether it was read.


def write_images(path):
    path.mkdir()
    for part, (x, y) in zip(("train", "t10k"), pg.datasets.load_digits()):
        count = 300 if part == "t10k" else len(y)
        for kind, values in (("images", x.reshape(-1, 8, 8) * 15), ("labels", y)):
            values = values[:count].astype(np.uint8)
            header = struct.pack(f">4B{values.ndim}I", 0, 0, 8, values.ndim, *values.shape)
            (path / f"{part}-{kind}-idx{values.ndim}-ubyte").write_bytes(header + values.tobytes())


def write_gates(path):
    invented("logic_gates")[:120].to_csv(path, index=False)


def write_targets(path):
    table = pd.DataFrame(invented("nine_weights")[::2], columns=["a", "b", "target"])
    table.to_csv(path, index=False)


def write_birds(path):
    invented("penguins")[:200].to_csv(path, index=False)


def write_series(path):
    pd.Series(invented("sunspots") * 100).to_csv(path)


def write_reviews(path):
    path.mkdir()
    lines = [f'"{text}\x85!\t{label}\n' for text, label in invented("sentiment")[100:]]
    for name, part in (("a", lines[::2]), ("b", lines[1::2])):
        (path / f"{name}_labelled.txt").write_text("".join(part), "utf-8")


def write_text(path):
    path.write_text(invented("characters").replace("the", "ça") + "?" * 40, "utf-8")


def write_pairs(path):
    lines = [f"{english}.\t{french} déjà !\n" for english, french in invented("translation")]
    path.write_text("".join(lines), "utf-8")


def only_xor_needs_a_hidden_layer(scores):
    failed = [name for name, score in scores.items() if score.value < 0.95]
    return len(scores) == 6 and failed == ["XOR, perceptron"]


def only_sigmoids_starve(results):
    (sigmoid, starved), (relu, none) = results["sigmoid"], results["relu"]
    return starved and not none and sigmoid.value < 0.3 and relu.value > 0.7


def every_remedy_helps(results):
    (plain, verdict), *remedied = results.values()
    return verdict == "overfitting" and all(x.value > plain.value + 0.02 for x, _ in remedied)


#: Each example's options, what writes its file, and what it must have learned.
CASES = {
    "logic_gates": ([], write_gates, only_xor_needs_a_hidden_layer),
    "nine_weights": ([], write_targets, lambda r: r[0] < 1e-12 and r[1].value < r[1].baseline / 3),
    "vanishing_gradients": ([], write_images, only_sigmoids_starve),
    "overfitting": ([], write_images, every_remedy_helps),
    "mnist": (["--epochs=10"], write_images, lambda s: s.value > 0.9 > 0.2 > s.baseline),
    "cnn": ([], write_images, lambda s: s.value > 0.95 > 0.2 > s.baseline),
    "penguins": ([], write_birds, lambda s: s.value > 0.85 > 0.5 > s.baseline),
    "sunspots": (["--epochs=10"], write_series, lambda s: s.value < 0.9 * s.baseline),
    "sentiment": ([], write_reviews, lambda s: s.value > 0.95 > 0.6 > s.baseline),
    "characters": (["--epochs=2", "--cell=rnn"], write_text, lambda s: s.value < s.baseline / 2),
    "transformer": (["--epochs=2"], write_text, lambda s: s.value < s.baseline / 4),
    "translation": (["--epochs=8"], write_pairs, lambda s: s.value > 0.9 > 0.6 > s.baseline),
}
#: These need no data. Each has what its result must satisfy.
CALCULUS = {
    "curve_fit": lambda r: (abs(r[0] - [2, 0.3, 1.5]) < 3 * r[1]).all() and r[1].max() < 0.05,
    "predators": lambda rates: rates == pytest.approx([1.1, 0.4, 0.9, 0.2], rel=0.03),
    "least_squares": lambda r: r[0] == pytest.approx([2, 0.3, 1.5, 0.4], abs=0.03) and r[1] < 1e-12,
    "per_sample_gradients": lambda r: r[0] > 0.5 and r[1] < 1e-4,
    "gaussian_process": lambda r: r[0][2] == pytest.approx(0.2**2, rel=0.2),  # the noise
    "hamiltonian_monte_carlo": lambda errors: max(errors) < 0.1,
    "oscillator": lambda error: error < 0.01,
    "custom_op": lambda peak: peak == pytest.approx(special.jnp_zeros(1, 1)[0]),
}


@pytest.mark.parametrize("name", CALCULUS)
def test_an_example_of_calculus_is_right(name):
    assert CALCULUS[name](importlib.import_module(name).main())


def test_every_example_has_a_case_and_is_in_the_manual():
    assert sorted([*CASES, *CALCULUS, "spark_scoring"]) == NAMES  # see tests/spark.py
    page = (ROOT / "docs" / "examples.md").read_text("utf-8")
    assert [name for name in NAMES if f"examples/{name}.py" not in page] == []


@pytest.mark.parametrize("name", CASES)
def test_an_example_learns(name, tmp_path, capsys):
    (options, write, has_learned), main = CASES[name], importlib.import_module(name).main
    own = main([*options, "--pictures", str(tmp_path / "new")])
    assert has_learned(own), own
    assert "held-out" in capsys.readouterr().out
    assert [file.name for file in (tmp_path / "new").iterdir()] == [f"{name}.png"]

    write(tmp_path / "data")
    given = main([str(tmp_path / "data"), *options])
    assert has_learned(given), given
    assert given != own


def test_the_characters_example_learns_with_an_lstm():
    main = importlib.import_module("characters").main
    elman, lstm = (main(["--epochs=2", f"--cell={cell}"]) for cell in ("rnn", "lstm"))
    assert elman.value != lstm.value < lstm.baseline / 2


def test_the_transformer_cannot_see_ahead():
    network = importlib.import_module("transformer").Transformer(9)
    scores = network(np.array([[1, 2, 3, 4, 5], [1, 2, 3, 8, 5]])).numpy()
    is_alike = np.isclose(*scores, atol=1e-5).all(-1)
    assert is_alike.tolist() == [True, True, True, False, False]


@pytest.mark.parametrize("backend", ["native"], indirect=True)
def test_the_transformers_step_replays_with_no_python(backend, monkeypatch):
    example = importlib.import_module("transformer")
    runners, run_steps = set(), RecordedStep.run
    monkeypatch.setattr(RecordedStep, "run", lambda *a: runners.add(a[0].executor) or run_steps(*a))
    calls, forward = [], example.Transformer.forward
    monkeypatch.setattr(example.Transformer, "forward", lambda *a: calls.append(1) or forward(*a))

    data = importlib.import_module("characters").prepare(None)
    rows = {name: values[:64] for name, values in example.shifted(data.training).items()}
    model = example.compiled(example.Transformer(len(data.vocabulary)), epochs=4)
    counts = []

    class Counter(pg.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            counts.append(len(calls))

    history = model.fit(**rows, epochs=4, batch_size=8, callbacks=[Counter()], verbose=0)
    assert history.history["loss"][-1] < history.history["loss"][0] / 2
    assert 0 < counts[0] == counts[-1] < 8  # only the first steps ran the network's Python
    (runner,) = runners
    assert all(call.plan.struct for call in runner.calls)  # each has a kernel in C


def test_a_script_runs_from_any_directory_and_leaves_nothing(tmp_path):
    command = [sys.executable, EXAMPLES / "vanishing_gradients.py", "--epochs=1"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment, timeout=120)
    assert b"Gradients are vanishing" in printed
    assert not list(tmp_path.iterdir())


def test_no_english_sentence_or_new_word_crosses_the_split(tmp_path):
    lines = [f"Say w{i}{mark}\tdis m{i} {mark}x{ord(mark)}\n" for i in range(50) for mark in ".!"]
    (tmp_path / "pairs").write_text("".join(lines))
    data = importlib.import_module("translation").prepare(tmp_path / "pairs")
    assert [len(right) for right in data.references.values()] == [2] * 5
    assert (data.training["x"][:, 1] != data.english.UNKNOWN).all()
    for rows in (data.validation, data.test):
        assert (rows["x"][:, 1] == data.english.UNKNOWN).all()


def test_the_tutorial_draws_the_pictures_that_it_shows(tmp_path):
    runpy.run_path(str(ROOT / "tools" / "draw_tutorial.py"))["main"]([str(tmp_path)])
    shown = set(re.findall(r"\(images/(.*?)\)", (ROOT / "docs" / "tutorial.md").read_text("utf-8")))
    assert {file.name for file in tmp_path.iterdir()} == shown
    assert shown <= {file.name for file in (ROOT / "docs" / "images").iterdir()}
