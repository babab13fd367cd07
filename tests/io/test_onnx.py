"""onnxruntime predicts from our files as we do."""

import json
import sys

import numpy as np
import onnx
import pandas as pd
import pytest

import pygrad as pg
from pygrad import nn
from pygrad.nn.activations import BY_NAME

from .onnx_helpers import check, floats, tokens, varied


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("name", BY_NAME)
def test_an_mlp_with_each_activation(name, path):
    check(nn.MLP([4, 5, 3], name, name, dropout=0.5), path, floats(1, 4), floats(9, 4))
    saved = onnx.load(path)
    assert [node.op_type for node in saved.graph.node].count("Gemm") == 2
    assert (saved.ir_version, saved.opset_import[0].version) == (8, 17)


@pytest.mark.parametrize(
    "layer",
    [
        nn.GELU("tanh"), nn.Softplus(2, 1), nn.ELU(0.5), nn.LeakyReLU(0.3), nn.Identity(),
        nn.Normalization(-1, [1.0, 2, 3], [4.0, 0, 1]), nn.Normalization(None, 1.0, 4.0),
    ],
    ids=repr,
)  # fmt: skip
def test_settings(layer, path):
    check(nn.Sequential(nn.Linear(4, 3, bias=False), layer), path, 3 * floats(9, 4))


def test_a_perceptron_and_float64(path):
    network = nn.Perceptron(4, 2).astype("float64")
    nn.init.normal_(network.weight)
    check(network, path, floats(9, 4), 0 * floats(1, 4))


def test_a_fitted_model_knows_its_shape(path):
    model = pg.Model(nn.Sequential(nn.Normalization(1), nn.Flatten(), nn.Linear(6, 1)))
    with pytest.raises(ValueError, match="fit the model first"):
        model.save(path)
    model.compile("sgd", "mse")
    model.fit(floats(9, 2, 3), floats(9), verbose=0)
    check(model, path, floats(4, 2, 3))


def test_a_convolutional_network_needs_its_input_shape_and_no_fit(path):
    model = pg.Model(nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(24, 3)))
    with pytest.raises(ValueError, match="input_shape="):
        model.save(path)
    check(model, path, floats(4, 1, 5, 6), input_shape=(1, 5, 6))
    with pytest.raises(TypeError, match="needs none"):
        model.save(path.with_suffix(".safetensors"), input_shape=(1, 5, 6))


@pytest.mark.parametrize("shape", [(), (30,), (5, 6), (2, 5, 6), (1, 0, 6), (4, 1, 5, 6)])
def test_a_wrong_input_shape_is_refused(shape, path):
    model = pg.Model(nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(24, 3)))
    with pytest.raises(ValueError, match="input_shape"):
        model.save(path, input_shape=shape)
    assert not path.exists()


def test_classes_and_columns_are_metadata(path):
    model = pg.Model(nn.MLP([2, 2]))
    model.compile("sgd", "cross_entropy")
    model.fit(pd.DataFrame(floats(2, 2), columns=["a", "é"]), ["no", "yes"], verbose=0)
    model.save(path)
    found = {x.key: json.loads(x.value) for x in onnx.load(path).metadata_props}
    assert found == {"classes": ["no", "yes"], "columns": ["a", "é"]}


def stack(vocab_size):
    first = nn.Embedding(vocab_size, 3) if vocab_size else nn.Linear(3, 3)
    inner = nn.Recurrent(3, 4, return_sequences=True, nonlinearity="relu", bias=False)
    return nn.Sequential(first, nn.Sequential(inner, nn.Recurrent(4, 5)), nn.MLP([5, 2]))


READERS = {
    "stack": stack,
    "one": lambda v: nn.ManyToOne(3, 4, 2, vocab_size=v, output="softmax", num_layers=2),
    "many": lambda v: nn.ManyToMany(3, 4, 2, vocab_size=v, num_layers=2),
    "translator": lambda v: nn.EncoderDecoder(3, 4, 5, 3, vocab_size=v, num_layers=2),
}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("vocab_size", [None, 7])
def test_any_batch_any_length_and_padding(name, vocab_size, path):
    inputs = [tokens(*n) if vocab_size else floats(*n, 3) for n in ((1, 1), (2, 9), (4, 5))]
    check(READERS[name](vocab_size), path, *inputs)
    if name != "stack":
        inputs[-1][1, 2:] = 99 if vocab_size else np.nan
    check(READERS[name](vocab_size), path, inputs[-1], lengths=[5, 2, 0, 1])


@pytest.mark.parametrize("feedback", [None, "class", "binary", "value", "none"])
@pytest.mark.parametrize("output", [None, "softmax"])
def test_each_feedback(feedback, output, path):
    options = {"feedback": feedback, "output": output, "num_layers": 2}
    check(nn.EncoderDecoder(3, 4, 5, 4, **options), path, floats(6, 2, 3))
    check(nn.OneToMany(3, 4, 5, 4, **options), path, floats(6, 3))
    check(nn.OneToMany(3, 4, 5, 1, vocab_size=7, **options), path, tokens(6))


def test_fitting_leaves_the_length_free(path):
    model = pg.Model(nn.ManyToOne(3, 4, 1))
    model.compile("sgd", "mse")
    model.fit(floats(4, 5, 3), floats(4), verbose=0)
    check(model, path, floats(2, 8, 3))


IMAGES = floats(2, 2, 8, 11), floats(1, 2, 9, 7), floats(3, 2, 10, 12)


@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize(
    "options",
    [
        {"padding": "same", "dilation": 3},
        {"padding": "valid", "groups": 2, "bias": False},
        {"padding": 2, "stride": 3, "dilation": 2},
    ],
    ids=str,
)
def test_convolutions_take_any_size(mode, options, path):
    check(nn.Conv2d(2, 4, (2, 3), padding_mode=mode, **options), path, *IMAGES)
    check(nn.Conv1d(2, 4, 2, padding_mode=mode, **options), path, *(x[:, :, 0] for x in IMAGES))
    check(nn.Conv2d(2, 4, 3, (1, 2), (2, 0), (2, 1), padding_mode=mode), path, *IMAGES)


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(
    "window",
    [(2, None, 0), (3, 2, 1), (2, 2, 1), ((2, 3), (3, 1), (1, 0)), (1, 3, 0), (4, 3, (1, 2))],
    ids=str,
)
def test_pools_take_any_size(window, ceil_mode, path):
    for pool in [
        nn.MaxPool2d(*window, ceil_mode=ceil_mode),
        nn.MaxPool2d(*window, dilation=(2, 1), ceil_mode=ceil_mode),
        nn.AvgPool2d(*window, ceil_mode),
        nn.AvgPool2d(*window, ceil_mode, count_include_pad=False),
        nn.AvgPool2d(*window, ceil_mode, divisor_override=5),
    ]:
        check(varied(nn.Conv2d(2, 3, 1), pool), path, *IMAGES)


@pytest.mark.parametrize("padding", [1, (0, 1, 2, 0), (-1, 2, 0, -2)], ids=str)
@pytest.mark.parametrize(
    "after",
    [nn.Conv2d(2, 2, 3), nn.MaxPool2d(3), nn.AvgPool2d(3, 2, 1, count_include_pad=False)],
    ids=lambda layer: type(layer).__name__,
)
def test_added_zeros_count_as_values(padding, after, path):
    check(varied(nn.Conv2d(2, 2, 1), nn.ZeroPad2d(padding), after), path, *IMAGES)


@pytest.mark.parametrize("options", [{}, {"affine": False}, {"track_running_stats": False}])
def test_batch_norm(options, path):
    check(varied(nn.BatchNorm2d(2, 0.1, **options)), path, *IMAGES)
    check(varied(nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3, **options)), path, floats(4, 2, 5))
    check(varied(nn.Linear(2, 3), nn.BatchNorm1d(3, 0.1, **options)), path, floats(4, 2))


@pytest.mark.parametrize("options", [{}, {"elementwise_affine": False}, {"bias": False}])
@pytest.mark.parametrize("shape", [4, (3, 4)])
def test_layer_norm(shape, options, path):
    model = pg.Model(varied(nn.Permute((0, 2, 1)), nn.LayerNorm(shape, 0.1, **options)))
    check(model, path, floats(5, 4, 3), input_shape=(4, 3))


@pytest.mark.parametrize("cell", ["lstm", "gru"])
@pytest.mark.parametrize("lengths", [None, [5, 2, 0, 1]])
def test_gated_cells(cell, lengths, path):
    options = {"cell": cell, "num_layers": 2}
    for network in [
        nn.Sequential(nn.Recurrent(3, 4, cell, True, bias=False), nn.Recurrent(4, 2, cell)),
        nn.ManyToOne(3, 4, 2, **options),
        nn.ManyToMany(3, 4, 2, **options),
        nn.EncoderDecoder(3, 4, 5, 3, **options),
    ]:
        check(network, path, floats(4, 5, 3), lengths=lengths)
    check(nn.OneToMany(3, 4, 5, 3, vocab_size=7, **options), path, tokens(6))


def test_a_convolution_sees_zeros_as_padding(path):
    swaps = nn.Permute((0, 2, 1)), nn.Permute((0, 2, 1))
    convolution = swaps[0], nn.ZeroPad1d((0, 2)), nn.Conv1d(3, 3, 3), swaps[1]
    network = nn.Sequential(nn.Embedding(7, 3), *convolution, nn.Recurrent(3, 2, "gru"))
    check(network, path, tokens(3, 5), lengths=[5, 2, 1])
    check(network[1:], path, floats(3, 5, 3), lengths=[5, 2, 1])


class Own(nn.Linear):
    pass


@pytest.mark.parametrize("suffix", [".onnx", ".h5"])
def test_refusals_name_the_layer_and_write_nothing(suffix, tmp_path):
    hooked = nn.ReLU()
    hooked.register_forward_hook(lambda *_: None)
    for layer, why in [
        (Own(2, 2), "Own.*own code"),
        (hooked, "ReLU.*hook"),
        (nn.RNNCell(2, 2), "RNNCell.*no form"),
        (nn.Permute((1, 0)), "Permute.*batch"),
        (nn.MaxPool2d(1, return_indices=True), "return_indices"),
        (nn.Flatten(0), "Flatten.*start_dim"),
    ]:
        with pytest.raises(ValueError, match=f"'1'.*{why}"):
            pg.Model(nn.Sequential(nn.Linear(2, 2), layer)).save(tmp_path / f"model{suffix}")
    assert not list(tmp_path.iterdir())


def test_saving_changes_neither_modes_nor_draws(path):
    model = pg.Model(nn.Sequential(nn.Dropout(), nn.Recurrent(2, 2)))
    pg.manual_seed(1)
    model.save(path)
    after = pg.rand(1).item()
    pg.manual_seed(1)
    assert after == pg.rand(1).item()
    assert all(module.training for module in model.network.modules())


def test_misuse(path, monkeypatch):
    model = pg.Model(nn.MLP([2, 1]))
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="takes lengths"):
        model.save(path, lengths=True)
    with pytest.raises(TypeError, match="lengths=True"):
        model.save(path.with_suffix(".h5"), lengths=True)
    with pytest.raises(ValueError, match="must end in"):
        pg.load_model(path)
    with pytest.raises(ValueError, match="must end in"):
        model.fit(floats(2, 2), floats(2), callbacks=[pg.callbacks.Checkpoint(path)], verbose=0)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="pip install onnx"):
        model.save(path)
