"""The pictures of a network's neurons, activations and loss, read back from their axes."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import pygrad as pg
from pygrad import nn, plot
from tests.plot.test_plot import AWKWARD, XOR, legend, rendered, texts, ticks

X, Y = np.array([[0.0], [1.0], [2.0]]), np.array([[1.0], [3.0], [5.0]])


@pytest.fixture
def ax():
    return Figure().subplots()


def line(weight=1.0, bias=0.5):
    model = pg.Model(nn.Linear(1, 1))
    model.network.weight.data, model.network.bias.data = [[weight]], [bias]
    model.compile("sgd", "mse")
    return model


class Own(nn.Module):
    def __init__(self):
        self.first, self.second, self.activation = nn.Linear(2, 3), nn.Linear(3, 1), nn.ReLU()


def test_each_weight_joins_its_own_neurons(ax):
    layer = nn.Linear(2, 3)
    layer.weight.data, layer.bias.data = [[1, -2], [3, 4], [5, -6]], [7, 8, 9]
    assert plot.network(layer, ax=ax) is ax
    lines = ax.collections[0]
    ends = [(start[1], end[1]) for start, end in lines.get_segments()]
    assert ends == [(a, b) for b in (1, 0, -1) for a in (0.5, -0.5)]
    assert texts(ax) == [f"{n}.00" for n in (1, -2, 3, 4, 5, -6, 7, 8, 9)]
    assert [red > blue for red, _, blue, _ in lines.get_colors()] == [0, 1, 0, 0, 0, 1]
    assert (np.diff(lines.get_linewidths()) > 0).all()


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        (lambda: nn.MLP([2, 3, 2], "tanh", "softmax", 0.1, False), "input 2,Tanh 3,Softmax 2"),
        (lambda: nn.Perceptron(2), "input 2,Step 1"),
        (Own, "input 2,3,1"),
        (lambda: nn.Sequential(nn.Embedding(5, 2), nn.Linear(2, 1)), "from Embedding 2,linear 1"),
    ],
)
def test_layers_are_titled(ax, network, expected):
    titles = ticks(plot.network(network(), ax=ax))
    assert ",".join(" ".join(title.split()) for title in titles) == expected


def test_a_wide_layer_shows_its_first_and_last_neurons_by_name(ax):
    frame = pd.DataFrame(np.tile(XOR, 3), columns=[AWKWARD, *"bcdef"])
    model = pg.Model(nn.MLP([6, 500, 2]))
    model.compile("sgd", "cross_entropy")
    model.fit(frame, ["no", "yes"] * 2, verbose=0)
    plot.network(model, max_neurons=4, ax=ax)
    assert texts(ax) == ["⋮", "⋮", AWKWARD.replace("$", r"\$"), "b", "e", "f", "no", "yes"]
    assert len(ax.collections[0].get_segments()) == 16
    assert AWKWARD in rendered(ax)


def test_activations_come_with_their_slopes(ax):
    functions = {"a": "sigmoid", AWKWARD: lambda x: x**3, "c": nn.PReLU(), "d": "linear"}
    with pg.no_grad():
        assert plot.activations(functions, span=2, ax=ax) is ax
    x = ax.lines[0].get_xdata()
    s, slope = 1 / (1 + np.exp(-x)), np.where(x > 0, 1, 0.25)
    expected = [s, s * (1 - s), x**3, 3 * x**2, slope * x, slope, x, x**0]
    np.testing.assert_allclose([curve.get_ydata() for curve in ax.lines], expected, atol=1e-12)
    assert AWKWARD in rendered(ax)
    assert functions["c"].weight.dtype == np.float32


@pytest.mark.parametrize("is_model", [True, False])
def test_the_loss_against_one_weight(ax, is_model):
    model = line()
    network = nn.Sequential(model.network, nn.Dropout(0.5))
    source, loss, name = (model, None, "bias") if is_model else (network, nn.MSELoss(), "0.bias")
    assert plot.loss_surface(source, X, Y, name, 1, 5, loss, ax) is ax
    bias, losses = ax.lines[0].get_data()
    assert bias.tolist() == [-0.5, 0, 0.5, 1, 1.5]
    np.testing.assert_allclose(losses, ((X + bias - Y) ** 2).mean(0), rtol=1e-6)
    assert legend(ax) == ["now: loss 2.917"]
    assert network.training


def test_the_lowest_band_of_a_surface_surrounds_the_best_weights(ax):
    model = line(0.7, 0.1)
    before = model.network.state_dict()
    plot.loss_surface(model, X, Y, steps=21, ax=ax)
    lowest = ax.collections[0].get_paths()[0]
    assert [lowest.contains_point(p) for p in [(2, 1), (1, 2), (0.7, 0.1)]] == [True, False, False]
    np.testing.assert_equal(model.network.state_dict(), before)


def test_a_flat_surface_is_drawn(ax):
    plot.loss_surface(nn.Linear(2, 1), [[0.0, 0.0]], [1.0], steps=3, loss=nn.MSELoss(), ax=ax)
    assert "weight[0, 1]" in rendered(ax)


def test_an_interrupted_surface_puts_the_weights_back(ax):
    network, calls = line(0.7, 0.1).network, []
    before = network.state_dict()

    def loss(output, y):
        calls.append(output)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return output.sum()

    with pytest.raises(KeyboardInterrupt):
        plot.loss_surface(network, X, Y, loss=loss, ax=ax)
    np.testing.assert_equal(network.state_dict(), before)


def test_loss_and_accuracy_get_an_axis_each(ax):
    logs = {"loss": [900, 2], "accuracy": [0.2, 0.9], "val_accuracy": [0.1, 0.8]}
    assert plot.history(logs, ["accuracy", "loss"], ax) is ax
    sides = [(x.get_ylabel(), x.get_yscale(), len(x.lines)) for x in ax.figure.axes]
    assert sides == [("loss", "log", 1), ("accuracy", "linear", 3)]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.network(print), "a Model or a Module"),
        (lambda: plot.network(nn.Conv2d(1, 1, 3)), "no Linear"),
        (lambda: plot.network(nn.Sequential(nn.Linear(2, 3), nn.Linear(4, 1))), "3 outputs"),
        (lambda: plot.network(nn.Sequential(nn.Linear(2, 3), nn.Conv1d(1, 1, 1))), "Conv1d"),
        (lambda: plot.network(line(np.nan)), "NaN"),
        (lambda: plot.activations("softmax"), "mixes its inputs"),
        (lambda: plot.activations("rellu"), "not 'rellu'"),
        (lambda: plot.activations([]), "at least one"),
        (lambda: plot.activations(lambda x: x.sum()), "shape of its input"),
        (lambda: plot.activations(span=0), "positive"),
        (lambda: plot.loss_surface(line(), X, Y, "w[0]"), "a name from"),
        (lambda: plot.loss_surface(line(), X, Y, "weight[0, 1]"), r"shape is \(1, 1\)"),
        (lambda: plot.loss_surface(line(), X, Y, ["bias", "bias[0]"]), "two different"),
        (lambda: plot.loss_surface(line(), X, Y, steps=1), "at least 2"),
        (lambda: plot.loss_surface(line(), X, Y, loss=nn.MSELoss()), "leave out"),
        (lambda: plot.loss_surface(line().network, X, Y), "needs loss="),
        (lambda: plot.loss_surface(line(np.nan), X, Y), "loss is nan"),
        (lambda: plot.loss_surface(nn.ReLU(), X, Y), "no weights"),
    ],
)
def test_bad_input_is_named(draw, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw()
