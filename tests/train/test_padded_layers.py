"""With `lengths`, layers that mix steps leave the padding out, or the Model rejects them."""

import numpy as np
import onnxruntime
import pytest

import pygrad as pg
from pygrad import Tensor, nn
from pygrad.nn import functional as F

RANDOM = np.random.default_rng(0)
LENGTHS = np.array([9, 5, 7, 6, 9, 8, 5, 6])
X = RANDOM.normal(size=(8, 9, 3)).astype("float32")
Y = RANDOM.normal(size=(8, 2)).astype("float32")


def padded(steps, value=np.nan):
    x = np.pad(X, [(0, 0), (0, steps - 9), (0, 0)])
    x[np.arange(steps) >= LENGTHS[:, None]] = value
    return x


def before_a_gru(*layers):
    swap = nn.Permute((0, 2, 1))
    middle = nn.Sequential(swap, *layers, swap)
    return nn.Sequential(nn.Linear(3, 4), middle, nn.Recurrent(4, 5, "gru"), nn.Linear(5, 2))


class Own(nn.Module):
    """Runs mix(self, x, lengths) on (batch, channels, steps), and then a GRU."""

    def __init__(self, mix):
        self.mix = mix
        self.first, self.last = nn.Linear(3, 4), nn.Recurrent(4, 2, "gru")
        self.conv, self.valid = nn.Conv1d(4, 4, 3, padding="same"), nn.Conv1d(4, 4, 3)
        self.norm, self.dropout = nn.BatchNorm1d(4), nn.Dropout()
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)

    def attend(self, x, mask=None):
        x = x.swapaxes(1, 2)
        return self.attention(x, x, x, key_padding_mask=mask)[0].swapaxes(1, 2)

    def forward(self, x, lengths=None):
        x = self.mix(self, self.first(x).swapaxes(1, 2), lengths)
        return self.last(x.swapaxes(1, 2), lengths)


def is_padding(x, lengths):
    return pg.arange(x.shape[2]) >= lengths[:, None]


RIGHT = {
    "same": lambda: before_a_gru(nn.Conv1d(4, 4, 4, padding="same")),
    "norm": lambda: before_a_gru(nn.BatchNorm1d(4)),
    "stack": lambda: before_a_gru(
        nn.Conv1d(4, 4, 3, padding=1),
        nn.BatchNorm1d(4),
        nn.Sigmoid(),
        nn.Conv1d(4, 4, 2, dilation=2),
    ),
    "strided": lambda: before_a_gru(nn.Conv1d(4, 4, 3, 2, 1), nn.BatchNorm1d(4, momentum=None)),
    "causal": lambda: before_a_gru(nn.ZeroPad1d((2, 0)), nn.Conv1d(4, 4, 3)),
    "own": lambda: Own(lambda m, x, n: m.norm(m.conv(x, n), n)),
    "masked attention": lambda: Own(lambda m, x, n: m.attend(x, is_padding(x, n))),
}


@pytest.mark.parametrize("make", RIGHT.values(), ids=RIGHT)
def test_the_amount_of_padding_changes_nothing(make, compiled):
    results = []
    for steps in (9, 20):
        model, x = compiled(make, "sgd", lr=0.1), padded(steps)
        losses = model.fit(x, Y, epochs=4, lengths=LENGTHS, verbose=0).history["loss"]
        loss = model.evaluate(x, Y, lengths=LENGTHS)["loss"]
        results.append([*losses, loss, *model.predict(x, lengths=LENGTHS).ravel()])
    assert results[0] == pytest.approx(results[1], abs=1e-5)
    alone = model.predict(X[1:2, :5], lengths=[5])
    assert alone[0] == pytest.approx(results[1][7:9], abs=1e-5)


@pytest.mark.parametrize("affine", [True, False])
def test_batch_norm_takes_the_statistics_of_the_unpadded_steps(affine, backend):
    masked, plain = nn.BatchNorm1d(3, affine=affine), nn.BatchNorm1d(3, affine=affine)
    mask = np.arange(12) < LENGTHS[:, None]
    x, rows = Tensor(padded(12), True), Tensor(padded(12)[mask], True)
    y, expected = masked(x.swapaxes(1, 2), LENGTHS).swapaxes(1, 2), plain(rows)
    for output in (y, expected):
        output.sin().sum().backward()
    for ours, right in ((y, expected), (x.grad, rows.grad)):
        assert ours.numpy()[mask] == pytest.approx(right.numpy(), abs=1e-5)
        assert not ours.numpy()[~mask].any()
    for name, values in plain.state_dict().items():
        assert masked.state_dict()[name] == pytest.approx(values, abs=1e-6)


def test_a_batch_of_empty_sequences_leaves_the_running_statistics(backend):
    norm = nn.BatchNorm1d(2)
    assert not norm(pg.ones(2, 2, 3), [0, 0]).any()
    assert norm.running_var.tolist() == [1, 1]


@pytest.mark.parametrize("options", [{}, {"stride": 2}, {"stride": 3, "padding": 2, "dilation": 2}])
def test_a_convolution_gives_each_sequence_what_it_would_alone(options, backend):
    conv = nn.Conv1d(3, 2, 3, **options)
    y = conv(padded(12).swapaxes(1, 2), LENGTHS).numpy()
    for row, length, after, output in zip(X, LENGTHS, conv.output_lengths(LENGTHS).tolist(), y):
        assert output[:, :after] == pytest.approx(conv(row[:length].T).numpy(), abs=1e-6)
        assert not output[:, after:].any()


class Pool(nn.Module):
    def __init__(self, pool):
        self.first, self.pool = nn.Linear(3, 2), pool

    def forward(self, x, lengths):
        return self.pool(self.first(x))


class LeftPad(nn.Module):
    def forward(self, x):
        return x.pad([(0, 0), (0, 0), (2, 0)])


WRONG = {
    "convolution": lambda: Own(lambda m, x, n: m.conv(x)),
    "valid": lambda: Own(lambda m, x, n: m.valid(x, n)),
    "attention": lambda: Own(lambda m, x, n: m.attend(x)),
    "norm over steps": lambda: Own(lambda m, x, n: F.layer_norm(x, x.shape[-1])),
    "reversed": lambda: Own(lambda m, x, n: x.flip(2)),
    "window": lambda: Own(lambda m, x, n: F.avg_pool2d(x[:, None], 3, 1, 1)[:, 0]),
    "mean": lambda: Pool(lambda x: x.mean(1)),
    "max": lambda: Pool(lambda x: x.max(axis=1)),
    "last": lambda: Pool(lambda x: x[:, -1]),
    "flatten": lambda: Pool(nn.Sequential(nn.Flatten(), nn.Linear(24, 2))),
    "softmax": lambda: nn.Sequential(nn.Softmax(1), nn.Recurrent(3, 2)),
    "unreported steps": lambda: before_a_gru(LeftPad(), nn.Conv1d(4, 4, 3)),
    "reflection": lambda: before_a_gru(nn.Conv1d(4, 4, 3, padding=1, padding_mode="reflect")),
}


@pytest.mark.parametrize("make", WRONG.values(), ids=WRONG)
def test_a_network_that_reads_the_padding_is_rejected(make, compiled):
    model, x = compiled(make), padded(12)
    for call in (
        model.fit,
        model.evaluate,
        lambda x, y, lengths: model.predict(x, lengths=lengths),
    ):
        with pytest.raises(ValueError, match=r"padding.*lengths="):
            call(x, Y, lengths=LENGTHS)


@pytest.mark.parametrize(
    "mix",
    [
        lambda m, x, n: m.dropout(m.norm(x)),
        lambda m, x, n: F.dropout(m.norm(x), 0.5, m.training),
        lambda m, x, n: m.dropout(F.batch_norm(x, None, None, training=True)) if m.training else x,
    ],
)
def test_reading_it_only_while_training_is_rejected_before_anything_moves(mix, compiled):
    model = compiled(Own(mix))
    before = model.network.state_dict()
    with pytest.raises(ValueError, match="padding must have no effect"):
        model.fit(padded(12), Y, lengths=LENGTHS, verbose=0)
    assert all(np.array_equal(x, before[name]) for name, x in model.network.state_dict().items())


def test_a_fixed_number_of_steps_is_allowed_where_the_padding_is_masked(compiled):
    layers = nn.Recurrent(3, 2, return_sequences=True), nn.Flatten(), nn.Linear(24, 2)
    compiled(nn.Sequential(*layers)).fit(padded(12), Y, lengths=LENGTHS, verbose=0)


def test_the_trial_runs_once_and_leaves_no_trace():
    calls, hooked = [], []

    def mix(m, x, n):
        calls.append(None)
        return m.dropout(m.norm(x, n))

    model = pg.Model(Own(mix))
    model.compile("sgd", "mse")
    model.fit(padded(12), Y, epochs=3, lengths=LENGTHS, verbose=0)
    assert model.network.norm.num_batches_tracked.item() == 3
    calls.clear()
    model.predict(padded(15), lengths=LENGTHS)
    assert len(calls) == 1

    other = pg.Model(Own(mix))
    other.network.norm.register_forward_hook(lambda *_: hooked.append(None))
    other.predict(padded(12), lengths=LENGTHS)
    assert len(hooked) == 1


@pytest.mark.parametrize("name", ["same", "norm", "stack", "strided", "causal"])
def test_an_onnx_file_leaves_the_padding_out_too(name, tmp_path):
    model, x = pg.Model(RIGHT[name]()), padded(12)
    model.save(path := tmp_path / "padded.onnx", lengths=True, input_shape=(None, 3))
    (output,) = onnxruntime.InferenceSession(path).run(None, {"input": x, "lengths": LENGTHS})
    assert output == pytest.approx(model.predict(x, lengths=LENGTHS), abs=1e-5)
