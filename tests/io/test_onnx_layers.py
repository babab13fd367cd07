"""Every layer that can stand in a chain gives our answers in onnxruntime."""

import pytest

import pygrad as pg
from pygrad import nn
from pygrad.io import flatten, onnx

from .onnx_helpers import check, floats, tokens, varied

IMAGES = [floats(2, 4, 8, 12), floats(1, 4, 6, 10)]
LINES, STEPS = [x[:, :, 0] for x in IMAGES], [x[..., :4].swapaxes(1, 2)[:, :, 0] for x in IMAGES]
PADDED = tokens(5, 6) * [[1] * 6, [0, 0, 1, 1, 1, 1], [1, 1, 0, 1, 0, 0], [0] * 6, [0] * 5 + [1]]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def encoder_layer(**options):
    return nn.TransformerEncoderLayer(4, 2, 6, **{"batch_first": True} | options)


ON_LINES = [
    nn.SELU(), nn.CELU(0.5), nn.CELU(-2), nn.Mish(), nn.LogSigmoid(), nn.Softsign(),
    nn.Hardtanh(-0.5, 2), nn.ReLU6(), nn.Hardsigmoid(), nn.Hardswish(), nn.Threshold(1, -2),
    nn.Tanhshrink(), nn.Hardshrink(), nn.Softshrink(1), nn.GLU(1), nn.Softmin(1), nn.PReLU(),
    nn.PReLU(4), nn.Dropout1d(), nn.Rescaling(0.5, 1), nn.GroupNorm(2, 4), nn.InstanceNorm1d(4),
    nn.InstanceNorm1d(4, affine=True, track_running_stats=True),
    nn.MaxPool1d(2), nn.MaxPool1d(3, 2, 1, 2, ceil_mode=True),
    nn.MaxPool1d([2], 3, 1, ceil_mode=True),
    nn.AvgPool1d(3), nn.AvgPool1d(3, 2, 1, True), nn.AvgPool1d(4, 3, 2, True, False),
    nn.AdaptiveAvgPool1d(1), nn.AdaptiveAvgPool1d(7),
    nn.AdaptiveMaxPool1d(1), nn.AdaptiveMaxPool1d(15),
    nn.ReflectionPad1d((3, -1)), nn.ReplicationPad1d(2), nn.ConvTranspose1d(4, 2, 3, 2, 1, 1, 2),
    nn.Upsample(scale_factor=3), nn.Upsample(7, mode="linear"), nn.Upsample(None, 1.05, "linear"),
    nn.Unflatten(1, (2, -1)), nn.Unflatten(-1, (-1, 2)),
]  # fmt: skip
ON_IMAGES = [
    nn.Dropout2d(), nn.PReLU(4), nn.GroupNorm(4, 4, 0.1, False), nn.InstanceNorm2d(4, affine=True),
    nn.AdaptiveAvgPool2d(1), nn.AdaptiveAvgPool2d((5, None)), nn.AdaptiveMaxPool2d((3, 7)),
    nn.ReflectionPad2d((1, 2, -1, 3)), nn.ReplicationPad2d(1),
    nn.PixelShuffle(2), nn.PixelUnshuffle(2),
    nn.ConvTranspose2d(4, 3, (3, 2), (2, 3), (1, 0), (0, 2), bias=False, dilation=(2, 1)),
    nn.Flatten(2), nn.Flatten(1, -2), nn.TimeDistributed(nn.Permute((0, 2, 1)), nn.MaxPool1d(2)),
    *(
        nn.Upsample(mode=mode, **sizes)
        for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
        for sizes in ({"size": (5, 23)}, {"scale_factor": (2, 3)}, {"scale_factor": (0.7, 1.3)})
    ),
    nn.Upsample(None, 1.7, "bilinear", recompute_scale_factor=True),
    nn.Upsample(None, 2, "bilinear", True), nn.Upsample((1, 9), None, "bicubic", True),
]  # fmt: skip
ON_STEPS = [
    nn.Denormalization(-1, [1, 2, 3, -4], [4, 0, 1, 2]),
    nn.RMSNorm(4), nn.RMSNorm(4, 0.5, False), nn.MeanPool(), nn.Rescaling([1, 2, 3, -4]),
    encoder_layer(), encoder_layer(activation="gelu", norm_first=True, bias=False),
    nn.TransformerEncoder(encoder_layer(activation=nn.Mish()), 2, nn.RMSNorm(4)),
]  # fmt: skip
CASES = [
    pytest.param(layer, inputs, shape, id=repr(layer).splitlines()[0])
    for layers, inputs, shape in [
        (ON_LINES, LINES, (4, None)),
        (ON_IMAGES, IMAGES, (4, None, None)),
        (ON_STEPS, STEPS, (None, 4)),
    ]
    for layer in layers
]


@pytest.mark.parametrize(("layer", "inputs", "shape"), CASES)
def test_a_layer_takes_any_size(layer, inputs, shape, path):
    check(varied(layer), path, *(2 * x for x in inputs), input_shape=shape)


def test_only_layers_with_several_inputs_or_outputs_are_left_out():
    kinds = {kind for name in nn.__all__ if isinstance(kind := getattr(nn, name), type)}
    left_out = kinds - {*onnx.LAYERS, *flatten._COMPOSITES}
    names = {x.__name__ for x in left_out if issubclass(x, nn.Module) and "Loss" not in x.__name__}
    assert names - {"TableEncoder", "TextEncoder"} == {  # whose inputs are no tensors
        *("Module", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList"),
        *("RNN", "LSTM", "GRU", "RNNCell", "LSTMCell", "GRUCell", "MultiheadAttention"),
        *("Transformer", "TransformerDecoder", "TransformerDecoderLayer"),
        *("Bilinear", "CosineSimilarity", "PairwiseDistance"),
    }


@pytest.mark.parametrize("mode", ["mean", "sum", "max"])
@pytest.mark.parametrize("padding_idx", [None, 0])
def test_bags(mode, padding_idx, path):
    bag = nn.EmbeddingBag(7, 3, mode=mode, padding_idx=padding_idx)
    check(varied(bag, nn.Linear(3, 2)), path, PADDED, tokens(2, 9))


@pytest.mark.parametrize("cell", ["rnn", "lstm", "gru"])
@pytest.mark.parametrize("name", ["relu", "sigmoid", "linear", "elu", "softplus", "softsign"])
def test_nonlinearities_in_both_directions(cell, name, path):
    both = nn.Recurrent(4, 3, cell, True, name, bidirectional=True)
    check(varied(both, nn.Recurrent(6, 2, cell, False, name)), path, STEPS[1] / 2, lengths=[4])


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("sequences", [False, True])
def test_zeros_are_skipped(bidirectional, sequences, path):
    layer = nn.Recurrent(3, 2, "gru", sequences, bidirectional=bidirectional)
    check(nn.MaskZero(nn.Embedding(7, 3), layer), path, PADDED, tokens(2, 9))
    check(nn.Sequential(nn.Embedding(7, 3), layer), path, PADDED, lengths=[6, 0, 3, 1, 2])


def test_only_the_layers_inside_are_masked(path):
    inside = nn.MaskZero(nn.Embedding(7, 3), nn.Recurrent(3, 3, return_sequences=True))
    check(nn.Sequential(inside, nn.MeanPool()), path, PADDED)
    check(nn.MaskZero(*inside, nn.MeanPool()), path, PADDED)
    check(nn.MaskZero(*inside, nn.ManyToOne(3, 2, 2)), path, PADDED)
    check(nn.Sequential(inside[0], nn.MeanPool()), path, PADDED, lengths=[6, 0, 3, 1, 2])


def test_a_transformer_knows_its_shape(path):
    check(encoder_layer(), path, *STEPS)
    check(nn.Sequential(nn.Linear(4, 4), encoder_layer(), nn.MeanPool()), path, *STEPS)


@pytest.mark.parametrize(
    ("layer", "why"),
    [
        (encoder_layer(batch_first=False), "batch_first=True"),
        (encoder_layer(activation=pg.tanh), "own code"),
        (nn.Recurrent(4, 2, "lstm", nonlinearity="selu"), "selu"),
        (nn.Unflatten(0, (1, -1)), "batch"),
        (nn.AdaptiveMaxPool1d(1, True), "return_indices"),
        (nn.InstanceNorm2d(2), "channels"),
        (nn.TimeDistributed(nn.RNNCell(4, 2)), "TimeDistributed.*RNNCell"),
        (nn.MaskZero(nn.Linear(4, 2)), "MaskZero"),
    ],
)
def test_the_rest_is_refused_by_name(layer, why, path):
    with pytest.raises(ValueError, match=f"cannot export.*{why}"):
        pg.Model(layer).save(path, input_shape=(5, 4))
    assert not path.exists()
