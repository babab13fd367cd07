"""A named cross-entropy never takes probabilities for logits."""

import numpy as np
import pytest

import pygrad as pg
from pygrad import nn
from pygrad.nn import functional as F
from tests.fit_helpers import LABELS, X, weights

YES = X[:, 0] > 0


class Two(nn.Module):
    """Returns finish(a, b, w) of two linear layers' outputs and a weight."""

    def __init__(self, outputs, finish):
        self.a, self.b, self.w = nn.Linear(4, outputs), nn.Linear(4, outputs), nn.Parameter(0.5)
        self.finish = finish

    def forward(self, x):
        return self.finish(self.a(x), self.b(x), self.w)


def halved_in_place(p):
    p = p.clone()
    p *= 0.5
    return p


def mixtures(f):
    return [
        lambda a, b, w: (f(a) + f(b)) / 2,
        lambda a, b, w: pg.stack([f(a), f(b)]).mean(0),
        lambda a, b, w: w * f(a) + (1 - w) * f(b),
        lambda a, b, w: f(a) * b[:, :1].sigmoid() + f(b) * (1 - b[:, :1].sigmoid()),
        lambda a, b, w: pg.maximum(f(a), f(b)),
        lambda a, b, w: (f(a) * f(b)).sqrt(),
        lambda a, b, w: f(a).clip(1e-7, 1 - 1e-7),
        lambda a, b, w: f(a).clip(0.4, 0.45),
        lambda a, b, w: f(a) + 1e-7,
        lambda a, b, w: (f(a) * 0.9).T.reshape(-1, len(a)).T,
        lambda a, b, w: 5 * f(a),
        lambda a, b, w: halved_in_place(f(a)),
    ]


BY_HAND = [
    lambda a, b, w: a.exp() / a.exp().sum(-1, keepdims=True),
    lambda a, b, w: a.log_softmax().exp(),
    lambda a, b, w: a.abs() / a.abs().sum(-1, keepdims=True),
    lambda a, b, w: a.softmax() @ pg.Tensor(np.float32([[1, 0, 0], [0.5, 0.5, 0], [0, 0, 1]])),
    lambda a, b, w: pg.concatenate([a[:, :2].softmax(), b[:, :1].sigmoid()], 1),
]
MISREAD = [
    *[(3, finish) for finish in mixtures(pg.Tensor.softmax) + BY_HAND],
    *[(1, finish) for finish in mixtures(pg.Tensor.sigmoid)],
    (1, lambda a, b, w: 1 / (1 + (-a).exp())),
    (1, lambda a, b, w: 1 - a.sigmoid()),
]


def task(outputs):
    return ("cross_entropy", LABELS) if outputs == 3 else ("binary_cross_entropy", YES)


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize(("outputs", "finish"), MISREAD)
def test_changed_probabilities_are_rejected(backend, outputs, finish, is_frozen):
    model, (loss, y) = pg.Model(Two(outputs, finish).requires_grad_(not is_frozen)), task(outputs)
    model.compile("adam", loss)
    for call in (model.evaluate, model.fit):
        with pytest.raises(ValueError, match=r"take them for logits; .*(p\.log\(\)|nn\.BCELoss)"):
            call(X, y)


def test_what_the_error_advises_gives_the_true_loss(compiled):
    model = compiled(
        Two(3, lambda a, b, w: ((a.softmax() + b.softmax()) / 2).log()), loss="cross_entropy"
    )
    expected = -model.predict(X)[np.arange(70), LABELS].mean()
    assert model.evaluate(X, LABELS)["loss"] == pytest.approx(expected, rel=1e-5)
    model = compiled(Two(1, lambda a, b, w: (a.sigmoid() + b.sigmoid()) / 2), loss=nn.BCELoss())
    p = model.predict(X)[:, 0]
    expected = -np.log(np.where(YES, p, 1 - p)).mean()
    assert model.evaluate(X, YES)["loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("outputs", "activation"), [(3, nn.Softmax), (1, nn.Sigmoid)])
def test_dropout_after_the_activation_is_rejected(compiled, outputs, activation):
    loss, y = task(outputs)
    model = compiled(nn.Sequential(nn.Linear(4, outputs), activation(), nn.Dropout()), loss=loss)
    before = weights(model)
    with pytest.raises(ValueError, match="Dropout belongs before"):
        model.fit(X, y, verbose=0)
    assert np.array_equal(weights(model), before)


@pytest.mark.parametrize(
    "finish",
    [
        lambda a, b, w: a + 9,
        lambda a, b, w: (a + 9) * b.sigmoid(),
        lambda a, b, w: (a + 9) * b.softmax() + a.softmax(),
        lambda a, b, w: a.relu(),
        lambda a, b, w: a.sigmoid() * w + w,
        lambda a, b, w: a.log_softmax(),
        lambda a, b, w: a.softmax().log(),
        lambda a, b, w: (a.log_softmax() + b.log_softmax()) / 2,
    ],
)
def test_logits_are_still_logits(backend, finish):
    model = pg.Model(Two(3, finish))
    model.compile("adam", "cross_entropy")
    model.fit(X, LABELS, verbose=0)
    z = model.predict(X)
    expected = np.mean(np.log(np.exp(z).sum(1)) - z[np.arange(70), LABELS])
    assert model.evaluate(X, LABELS)["loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "finish",
    [
        lambda a, b, w: a.softmax().T.reshape(3, -1).T,
        lambda a, b, w: pg.concatenate([a.softmax(), b.softmax()], 1),
    ],
)
def test_rearranged_probabilities_give_the_true_loss(backend, finish):
    model = pg.Model(Two(3, finish))
    model.compile("adam", "cross_entropy")
    model.fit(X, LABELS, verbose=0)
    expected = -np.log(model.predict(X)[np.arange(70), LABELS]).mean()
    assert model.evaluate(X, LABELS)["loss"] == pytest.approx(expected, rel=1e-5)


def test_a_network_may_train_on_logits_and_predict_probabilities(backend):
    network = Two(3, lambda a, b, w: a if network.training else a.softmax())
    model = pg.Model(network)
    model.compile("sgd", "cross_entropy", lr=0)
    loss = model.fit(X, LABELS, verbose=0).history["loss"][0]
    assert loss == pytest.approx(model.evaluate(X, LABELS)["loss"], rel=1e-5)


def test_a_function_takes_any_output_as_it_is(backend):
    model = pg.Model(Two(3, lambda a, b, w: 10 * a.sigmoid()))
    model.compile("adam", lambda output, y: F.cross_entropy(output, y))
    assert model.fit(X, LABELS, verbose=0).epoch == [0]


@pytest.mark.parametrize("loss", ["binary_cross_entropy", "mse", nn.BCELoss(), lambda a, b: a - b])
@pytest.mark.parametrize(
    "network",
    [
        lambda: nn.MLP([4, 5, 1], output="softmax"),
        lambda: nn.MLP([4, 5, 1], output="log_softmax"),
        lambda: nn.ManyToOne(1, 3, 1, output="softmax"),
        lambda: Two(1, lambda a, b, w: a.softmax()[:, 0].clip(0.01, 0.99)),
    ],
)
def test_a_softmax_over_one_output_is_rejected(compiled, network, loss):
    with pytest.raises(ValueError, match=r"softmax over one output.*use a sigmoid"):
        compiled(network, loss=loss).fit(X, YES)


def test_a_saturated_column_of_a_wider_softmax_is_fine(compiled):
    network = Two(2, lambda a, b, w: (a + pg.Tensor([0, 99.0])).softmax()[:, 1:])
    assert compiled(network, loss="mse").evaluate(X, np.ones(70))["loss"] == 0


@pytest.mark.parametrize(
    ("outputs", "finish", "loss"),
    [
        (3, lambda a, b, w: (5 * a.softmax()).log_softmax(), "cross_entropy"),
        (1, lambda a, b, w: 5 * a.sigmoid(), nn.BCEWithLogitsLoss()),
    ],
)
def test_what_the_error_advises_for_logits_trains(compiled, outputs, finish, loss):
    model = compiled(Two(outputs, finish), loss=loss)
    assert model.fit(X, task(outputs)[1], verbose=0).epoch == [0]
