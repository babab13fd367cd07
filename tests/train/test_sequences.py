"""The four sequence networks, padding and truncation."""

import copy

import numpy as np
import pytest

import pygrad as pg
from pygrad import nn, optim
from pygrad.jit.batch_loop import RecordedStep
from pygrad.nn import functional as F
from pygrad.nn.recurrent import BY_CELL
from pygrad.testing import assert_close
from tests.fit_helpers import weights
from tests.helpers import normal

RANDOM = np.random.default_rng(0)
TOKENS, LENGTHS = RANDOM.integers(4, size=(40, 6)), RANDOM.integers(1, 7, 40)
VALUES = normal(40, 6, 3, dtype="float32")


@pytest.fixture(params=BY_CELL)
def cell(request):
    return request.param


def padded(values, filling, extra):
    values = np.pad(values, [(0, 0), (0, extra)] + [(0, 0)] * (values.ndim - 2))
    values[np.arange(6 + extra) >= LENGTHS[:, None]] = filling
    return values


PADDED = {
    "many to one": (lambda c: nn.ManyToOne(3, 5, 4, c), VALUES, TOKENS[:, 0], "cross_entropy"),
    "tokens to one": (lambda c: nn.ManyToOne(3, 5, 6, c, 4), TOKENS, VALUES[..., 0], "mse"),
    "tags": (lambda c: nn.ManyToMany(3, 5, 4, c, 4, "softmax"), TOKENS, TOKENS, "cross_entropy"),
    "values": (lambda c: nn.ManyToMany(3, 5, 3, c), VALUES, VALUES, "mse"),
    "summed": (lambda c: nn.ManyToMany(3, 5, 3, c), VALUES, VALUES, "half_sse"),
    "bits": (lambda c: nn.ManyToMany(3, 5, 1, c), VALUES, TOKENS % 2 * 1.0, "binary_cross_entropy"),
    "no recurrence": (lambda c: nn.MLP([3, 5, 3]), VALUES, VALUES, "mae"),
    "normalised": (
        lambda c: nn.Sequential(nn.Normalization(), nn.ManyToMany(3, 5, 3, c)),
        VALUES,
        VALUES,
        "mse",
    ),
    "translation": (lambda c: nn.EncoderDecoder(3, 5, 4, 6, c, 4), TOKENS, TOKENS, "cross_entropy"),
    "one to many": (lambda c: nn.OneToMany(3, 5, 4, 6, c), VALUES[:, 0], TOKENS, "cross_entropy"),
}


@pytest.mark.parametrize("case", PADDED)
def test_padding_has_no_effect(compiled, case, cell):
    network, x, y, loss = PADDED[case]
    results = []
    for extra, junk in ((0, False), (3, True)):
        pair = [
            padded(v, (np.nan if v.dtype.kind == "f" else -7) if junk else 0, extra)
            if has_steps
            else v
            for v, has_steps in ((x, case != "one to many"), (y, "to one" not in case))
        ]
        metric = "accuracy" if "entropy" in loss else "mae"
        model = compiled(lambda: network(cell), "adam", loss, metrics=[metric], lr=0.01)
        options = {"lengths": LENGTHS, "target_lengths": LENGTHS if case == "translation" else None}
        history = model.fit(*pair, 3, 8, 0.2, verbose=0, **options).history
        scores = model.evaluate(*pair, **options)
        results.append([*weights(model), *np.ravel([*history.values()]), *scores.values()])
    assert_close(*map(np.array, results), atol=1e-4)


@pytest.mark.parametrize("case", PADDED)
def test_padded_batches_replay_in_c_as_they_run_eagerly(case, cell, monkeypatch):
    network, x, y, loss = PADDED[case]
    runners, run_steps = set(), RecordedStep.run
    monkeypatch.setattr(RecordedStep, "run", lambda *a: runners.add(a[0].executor) or run_steps(*a))
    results = []
    for jit in (False, "auto"):
        pg.manual_seed(0)
        model = pg.Model(network(cell))
        model.compile("adam", loss, jit=jit)
        model.fit(x, y, 2, 4, lengths=LENGTHS, verbose=0)
        lengths = None if case == "one to many" else LENGTHS
        results.append([*weights(model), *model.predict(x, 2, lengths).ravel()])
    assert results[0] == results[1]
    assert len(runners) == 2
    assert all(call.plan.struct for runner in runners for call in runner.calls)


def test_the_loss_is_a_mean_over_the_unpadded_steps(compiled, cell):
    model = compiled(nn.ManyToMany(3, 5, 4, cell), loss="cross_entropy", metrics=["accuracy"])
    alone = np.concatenate([model.predict(x[None, :n])[0] for x, n in zip(VALUES, LENGTHS)])
    labels = np.concatenate([y[:n] for y, n in zip(TOKENS, LENGTHS)])
    expected = {
        "loss": F.cross_entropy(alone, labels).item(),
        "accuracy": (alone.argmax(1) == labels).mean(),
    }
    assert model.evaluate(VALUES, TOKENS, 7, lengths=LENGTHS) == pytest.approx(expected, rel=1e-5)
    assert model.evaluate(VALUES, padded(TOKENS, -100, 0)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("loss", ["mse", "half_sse", nn.MSELoss("sum")])
def test_full_lengths_and_even_weights_change_nothing(compiled, loss):
    model = compiled(nn.ManyToMany(3, 5, 3), loss=loss)
    expected = pytest.approx(dict(model.evaluate(VALUES, VALUES)), rel=1e-5)
    assert model.evaluate(VALUES, VALUES, lengths=[6] * 40) == expected
    assert model.evaluate(VALUES, VALUES, sample_weight=[3] * 40) == expected
    assert model.evaluate(VALUES, VALUES, sample_weight=np.ones((40, 6))) == expected


def test_a_carried_state_joins_the_chunks(backend, cell):
    net, carry = nn.ManyToMany(3, 5, 2, cell, num_layers=2), nn.Carry()
    for _ in range(2):
        parts = [net(VALUES[:, :4], carry=carry), net(VALUES[:, 4:], carry=carry)]
        assert_close(pg.concatenate(parts, 1), net(VALUES), atol=1e-6)
        for part in parts:  # each has a graph of its own
            part.sum().backward()
        carry.reset()


def test_truncation_is_the_plain_loop(compiled, cell):
    model = compiled(nn.ManyToMany(3, 5, 3, cell))
    net = copy.deepcopy(model.network)
    adam = optim.Adam(net.parameters())
    for x in pg.datasets.batches(VALUES, batch_size=12, shuffle=False):
        carry = nn.Carry()
        for part in (x[:, :4], x[:, 4:]):
            adam.zero_grad()
            F.mse_loss(net(part, carry=carry), part).backward()
            adam.step()
    longer = np.pad(VALUES, [(0, 0), (0, 9), (0, 0)])
    model.fit(longer, longer, 1, 12, shuffle=False, lengths=[6] * 40, truncate=4, verbose=0)
    assert_close(weights(model), weights(pg.Model(net)), atol=1e-6)


def test_truncated_training_remembers_across_chunks(compiled):
    model = compiled(nn.ManyToMany(8, 24, 4, vocab_size=4), "adam", "cross_entropy", lr=0.02)
    previous = np.pad(TOKENS[:, :-1], [(0, 0), (1, 0)])
    model.fit(TOKENS, previous, 30, 20, truncate=2, verbose=0)
    assert (model.predict_classes(TOKENS) == previous).mean() > 0.98


def test_greedy_decoding_reads_its_own_choices(backend, cell):
    net = nn.EncoderDecoder(3, 8, 4, steps=5, cell=cell, vocab_size=4)
    scores = net(TOKENS, LENGTHS)
    assert_close(net(TOKENS, LENGTHS, teacher=scores.argmax(-1)), scores, atol=1e-6)
    assert net.sample(TOKENS, temperature=0, lengths=LENGTHS).tolist() == scores.argmax(-1).tolist()
    other = net(TOKENS, LENGTHS, teacher=TOKENS[:, :5])
    assert_close(other[:, 0], scores[:, 0], atol=1e-6)  # the first step has seen no target
    assert abs(other - scores).max() > 0.01


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        ("cross_entropy", TOKENS[:, 2::-1]),
        ("cross_entropy", np.eye(4)[TOKENS[:, 2::-1]]),
        ("binary_cross_entropy", np.eye(4)[TOKENS[:, 2::-1]]),
        ("mse", np.eye(4)[TOKENS[:, 2::-1]]),
    ],
    ids=["labels", "one-hot", "bits", "values"],
)
def test_an_encoder_and_decoder_learn_to_reverse(loss, y, cell):
    model, x = pg.Model(nn.EncoderDecoder(4, 32, 4, 3, cell)), np.eye(4)[TOKENS[:, :3]]
    model.compile("adam", loss, lr=0.01)
    model.fit(x, y, 300, verbose=0)
    assert (model.predict(x).argmax(-1) == TOKENS[:, 2::-1]).mean() > 0.97


def test_one_to_many_learns_values_and_samples_classes(cell):
    model, x = pg.Model(nn.OneToMany(1, 16, 1, 3, cell)), np.linspace(-1, 1, 40)[:, None]
    model.compile("adam", "mse", lr=0.01)
    model.fit(x, x * [1, -1, 0.5], 200, verbose=0)
    errors = model.predict(x)[..., 0] - x * [1, -1, 0.5]
    assert model.evaluate(x, x * [1, -1, 0.5])["loss"] == pytest.approx(
        (errors**2).mean(), rel=1e-3
    )
    assert abs(errors).max() < 0.15

    net = nn.OneToMany(2, 4, 3, 1, cell, vocab_size=2, output="softmax")
    drawn = net.sample(np.zeros(20_000, int)).numpy()
    assert np.bincount(drawn[:, 0]) / 20_000 == pytest.approx(net([0]).numpy().ravel(), abs=0.015)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lengths": LENGTHS + 1}, "lengths has 7 in row"),
        ({"lengths": LENGTHS / 2}, "not a whole number"),
        ({"x": TOKENS + 1}, "x has 4 in row.*4 tokens"),
        ({"y": TOKENS[:, :5]}, r"\(40, 5\)"),
        ({"lengths": LENGTHS * 0}, "every target is padding"),
        ({"lengths": LENGTHS, "validation_data": (TOKENS, TOKENS, LENGTHS)}, "'lengths'"),
    ],
)
def test_bad_sequences(compiled, arguments, message):
    model = compiled(nn.ManyToMany(3, 5, 4, vocab_size=4), loss="cross_entropy")
    with pytest.raises(ValueError, match=message):
        model.fit(**{"x": TOKENS, "y": TOKENS, "verbose": 0} | arguments)


def test_windows_and_pad():
    x, y = pg.datasets.windows(range(8), 3, horizon=2, stride=2)
    assert (x[..., 0].tolist(), y.tolist()) == ([[0, 1, 2], [2, 3, 4]], [[4], [6]])
    assert [v.shape for v in pg.datasets.windows(VALUES[0], 5)] == [(1, 5, 3), (1, 3)]
    with pytest.raises(ValueError, match="9 times or more"):
        pg.datasets.windows(range(8), 8)
    tokens, lengths = pg.datasets.pad([[1, 2, 3], [], [4]], -1, steps=2)
    assert (tokens.tolist(), lengths.tolist()) == ([[1, 2], [-1, -1], [4, -1]], [2, 0, 1])
    assert tokens.dtype == np.int64


def test_feedback_follows_the_latest_compile():
    model = pg.Model(net := nn.EncoderDecoder(3, 8, 3, 4))
    model.compile("adam", "cross_entropy")
    model.compile("adam", "mse")
    assert_close(net(VALUES, teacher=model.predict(VALUES)), model.predict(VALUES), atol=1e-6)


@pytest.mark.parametrize("kind", [nn.RNN, nn.LSTM, nn.GRU])
def test_padding_is_skipped_under_create_graph_too(backend, kind):
    layer = kind(3, 4, batch_first=True, bidirectional=True)
    x = pg.Tensor(VALUES, requires_grad=True)
    inputs, loss = [x, *layer.parameters()], layer(x, lengths=LENGTHS)[0].square().mean()
    with_graph = pg.autograd.grad(loss, inputs, create_graph=True)
    for actual, expected in zip(with_graph, pg.autograd.grad(loss, inputs)):
        assert_close(actual, expected, atol=1e-6)


def test_each_thread_reads_the_lengths_of_its_own_rows(threads):
    layer, results = nn.GRU(3, 64, batch_first=True), []
    for count in (1, 3):
        threads(count)
        results.append(layer(VALUES, lengths=LENGTHS)[1].numpy())
    assert np.array_equal(*results)


def test_truncation_keeps_the_steps_that_only_some_rows_have(compiled):
    model = compiled(nn.ManyToMany(3, 5, 3), "sgd", lr=0)
    whole = model.fit(VALUES, VALUES, 1, 8, lengths=LENGTHS, verbose=0)
    history = model.fit(VALUES, VALUES, 1, 8, lengths=LENGTHS, truncate=2, verbose=0)
    assert history.history["loss"] == pytest.approx(whole.history["loss"])
