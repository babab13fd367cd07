"""Modules: finding parameters, state, each one's gradient, and the recurrent layers."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pygrad as pg
from pygrad import Tensor, nn
from pygrad.nn import functional as F
from pygrad.nn.function_layers import FunctionLayer
from pygrad.testing import assert_close, tensors
from tests.helpers import T, grads, normal
from tests.nn.modules import HOLDERS, MODULES

pytestmark = pytest.mark.usefixtures("backend")


def test_every_module_has_its_gradient_checked():
    public = [getattr(nn, name) for name in nn.__all__]
    classes = {x for x in public if isinstance(x, type) and issubclass(x, nn.Module)}
    assert classes - set(MODULES) - set(HOLDERS) == {nn.Module}


# A FunctionLayer only calls its function, whose record checks the gradients.
@pytest.mark.parametrize(
    "kind", [x for x in MODULES if not issubclass(x, FunctionLayer)], ids=lambda kind: kind.__name__
)
@settings(max_examples=3)
@given(data=st.data())
def test_gradients_by_inputs_and_parameters(kind, data):
    args, options, strategies = MODULES[kind]
    module = kind(*copy.deepcopy(args), **options).astype("float64")
    inputs, names = [data.draw(s) for s in strategies], dict(module.named_parameters())
    weights = [data.draw(tensors(p.shape, -1, 1)) for p in names.values()]
    owners = dict(module.named_modules())

    def call(*values):
        for name, weight in zip(names, values[len(inputs) :]):
            path, _, attribute = name.rpartition(".")
            vars(owners[path])[attribute] = weight
        pg.manual_seed(0)  # the same dropout mask each time
        first = F.step(values[0] - 0.5) if kind is nn.PerceptronLoss else values[0]
        output = module(first, *values[1 : len(inputs)])
        return (output[0], *output[1]) if kind is nn.LSTM else output

    assert pg.gradcheck(call, inputs + weights)
    assert pg.gradgradcheck(call, inputs + weights)


class Net(nn.Module):
    def __init__(self):
        self.blocks = [nn.Linear(2, 3), nn.Linear(3, 1)]
        self.extra = {"tied": (self.blocks[0],), "vocabulary": {"a": 1}}
        self.scale = nn.Parameter([2.0])
        self.register_buffer("count", [0])
        self.register_buffer("cache", [0.0], persistent=False)
        self.blocks[1].parent = self

    def forward(self, x):
        return self.blocks[1](self.blocks[0](x)) * self.scale


def test_parameters_are_found_in_containers_and_count_once():
    layers = ["blocks.0.weight", "blocks.0.bias", "blocks.1.weight", "blocks.1.bias"]
    net = Net()
    assert list(dict(net.named_parameters())) == ["scale", *layers]
    assert list(net.state_dict()) == [
        "scale",
        "count",
        *layers,
        "extra.tied.0.weight",
        "extra.tied.0.bias",
    ]
    assert [m.training for m in net.eval().modules()] == [False] * 3
    visited = []
    net.apply(visited.append)
    assert visited == [*net.blocks, net]


def test_a_state_dict_is_a_frozen_copy_and_loads_whole_or_not_at_all():
    net, other = Net(), Net()
    state, before = net.state_dict(), other.state_dict()
    with pytest.raises(ValueError, match="read-only"):
        state["scale"][0] = 1
    for broken in ({**state, "blocks.1.bias": np.ones(2)}, {**state, "more": 1}, {"scale": [5.0]}):
        with pytest.raises(ValueError, match=r"blocks.1.bias|more"):
            other.load_state_dict(broken)
        np.testing.assert_equal(other.state_dict(), before)
    other.load_state_dict({name: Tensor(values.astype(float)) for name, values in state.items()})
    np.testing.assert_equal(other.state_dict(), state)
    assert other.load_state_dict({"more": 1}, strict=False).unexpected_keys == ["more"]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_its_sharing_and_is_independent(duplicate):
    net = Net()
    copied = duplicate(net)
    assert copied.extra["tied"][0] is copied.blocks[0]
    assert_close(copied([[1, 2]]), net([[1, 2]]), 0, 0)
    copied([[1, 2]]).backward()
    assert copied.scale.grad is not None
    assert net.scale.grad is None


def test_astype_keeps_the_same_parameters():
    net = Net()
    scale, stale = net.scale, net([[1, 2]])
    net.astype("float64")([[1, 2]]).backward()
    assert net.scale is scale
    assert [x.dtype for x in (scale, scale.grad, net.cache, net.count)] == ["float64"] * 3 + [
        "int64"
    ]
    with pytest.raises(RuntimeError, match="overwritten"):
        stale.backward()


@pytest.mark.parametrize(
    "convert",
    [np.ndarray.tolist, lambda x: x.astype(float), np.asfortranarray, lambda x: x.astype("uint8")],
)
def test_layers_take_data_as_it_comes(convert):
    x = np.arange(24, dtype="float32").reshape(2, 4, 3)
    mlp, rnn = nn.MLP([3, 5, 2]), nn.RNN(3, 2, batch_first=True)
    for call in (mlp, lambda x: rnn(x)[0]):
        assert call(convert(x)).dtype == "float32"
        assert_close(call(convert(x)), call(Tensor(x)), 0, 0)


def test_hooks_see_every_layer_of_a_sequential():
    net, x, seen = nn.MLP([2, 8, 1]), normal(4, 2), []
    fused = net(x)
    handle = net[0].register_forward_hook(lambda module, inputs, output: seen.append(output))
    assert_close(net(x), fused)
    assert seen[0].min() < 0
    handle.remove()
    net[1].register_forward_hook(lambda module, inputs, output: output * 0)
    assert net(x).tolist() == [[0]] * 4
    assert len(seen) == 1


def test_sequential_is_a_list_of_layers():
    net = nn.Sequential({"first": nn.Linear(1, 2)}).append(nn.ReLU())
    net[1] = nn.Tanh()
    assert [type(layer) for layer in net] == [nn.Linear, nn.Tanh]
    assert list(net[:1].state_dict()) == ["first.weight", "first.bias"]
    assert "first: Linear(in_features=1, out_features=2)" in repr(net)


def test_dropout():
    layer, x = nn.Dropout(0.25), pg.ones(40_000)
    assert_close(np.unique(layer(x).numpy()), [0, 4 / 3])
    assert layer(x).mean().item() == pytest.approx(1, abs=0.02)
    assert (layer(x) != layer(x)).any()
    assert layer.eval()(x) is x
    assert not F.dropout(x, 1).any()


def test_the_padding_row_stays_zero():
    layer = nn.Embedding(3, 1, padding_idx=-1)
    assert layer([2]).item() == 0
    assert grads(layer([2, 0, 0]), layer.weight) == [[2], [0], [0]]


@pytest.mark.parametrize(
    ("fill", "variance"),
    [
        (nn.init.kaiming_normal_, 2 / 300),
        (lambda w: nn.init.kaiming_uniform_(w, mode="fan_out"), 2 / 200),
        (nn.init.xavier_normal_, 2 / 500),
        (lambda w: nn.init.xavier_uniform_(w, gain=2), 8 / 500),
        (lambda w: nn.init.uniform_(w, -3, 3), 3),
        (lambda w: nn.init.normal_(w, std=3), 9),
        (lambda w: nn.MLP([300, 200])[0].weight, 2 / 300),
        (lambda w: nn.MLP([300, 200], "tanh")[0].weight, 2 / 500),
        (lambda w: nn.Linear(300, 200).weight, 1 / 900),
    ],
)
def test_initial_variance(fill, variance):
    weight = fill(nn.Parameter(pg.zeros(200, 300)))
    assert weight.square().mean().item() == pytest.approx(variance, rel=0.03)


def test_orthogonal():
    wide, tall = nn.init.orthogonal_(pg.zeros(3, 5), 2), nn.init.orthogonal_(pg.zeros(5, 3))
    assert_close(wide @ wide.T, 4 * np.eye(3))
    assert_close(tall.T @ tall, np.eye(3))


@pytest.mark.parametrize(
    ("scale", "limit", "expected"), [(1, 10, 5), (1, 1, 1), (1e30, 1, 1), (1, np.inf, 5)]
)
def test_clipping(scale, limit, expected):
    a, b = T([0.0]), T([[0.0]])
    a.grad, b.grad = [3 * scale], [[4 * scale]]
    assert nn.utils.clip_grad_norm_([a, b, T(0.0)], limit).item() == pytest.approx(5 * scale)
    assert_close([a.grad.item(), b.grad.item()], [0.6 * expected, 0.8 * expected], 1e-5)


def test_parameters_as_a_vector():
    net = nn.MLP([2, 2, 1])
    nn.utils.vector_to_parameters(np.arange(9), net.parameters())
    assert net[0].bias.tolist() == [4, 5]
    assert nn.utils.parameters_to_vector(net.parameters()).tolist() == list(range(9))


@pytest.mark.parametrize("nonlinearity", ["tanh", "relu", "sigmoid"])
def test_a_stacked_bidirectional_rnn_equals_cells_in_a_loop(nonlinearity):
    rnn = nn.RNN(3, 4, 2, nonlinearity, batch_first=False, bidirectional=True)
    x, first = Tensor(normal(5, 2, 3)), Tensor(normal(4, 2, 4))
    inputs, last = x, []
    for layer in range(2):
        directions = []
        for suffix, order in (("", 1), ("_reverse", -1)):
            cell = nn.RNNCell(inputs.shape[-1], 4, nonlinearity=nonlinearity)
            cell.load_state_dict(
                {k: getattr(rnn, f"{k}_l{layer}{suffix}") for k in cell.state_dict()}
            )
            states = [first[len(last)]]
            for step in inputs[::order]:
                states.append(cell(step, states[-1]))
            directions.append(pg.stack(states[1:][::order]))
            last.append(states[-1])
        inputs = pg.concatenate(directions, -1)
    outputs, state = rnn(x, first)
    assert_close(outputs, inputs)
    assert_close(state, pg.stack(last))


def test_padding_has_no_effect_even_if_it_is_nan():
    rnn = nn.RNN(2, 3, 2, batch_first=True, bidirectional=True)
    x, lengths = normal(3, 4, 2), [2, 4, 1]
    padded = np.where(np.arange(4)[:, None] < np.reshape(lengths, (3, 1, 1)), x, np.nan)
    outputs, state = rnn(padded, lengths=lengths)
    together = pg.autograd.grad(outputs.sum() + state.sum(), rnn.parameters())
    for row, length in enumerate(lengths):
        alone, last = rnn(x[row, :length])
        assert_close(outputs[row], pg.pad(alone, [(0, 4 - length), (0, 0)]))
        assert_close(state[:, row], last)
        (alone.sum() + last.sum()).backward()
    for p, g in zip(rnn.parameters(), together):
        assert_close(g, p.grad)
