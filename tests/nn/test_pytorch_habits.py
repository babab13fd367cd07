"""What programs written for PyTorch do with modules, beyond calling them."""

import copy
import io
import pickle
import subprocess
import sys
from collections import OrderedDict

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, nn
from pygrad.nn import functional as F
from pygrad.nn.parameter import Parameter
from pygrad.nn.utils.rnn import pad_sequence, unpad_sequence
from pygrad.testing import assert_close
from tests.helpers import normal
from tests.nn.modules import HOLDERS, MODULES


def test_less_common_layers_load_on_first_use():
    code = "import sys, pygrad; assert 'pygrad.nn.docstrings' not in sys.modules; pygrad.nn.SELU()"
    subprocess.run([sys.executable, "-OO", "-c", code], check=True)


@pytest.mark.parametrize("kind", MODULES | HOLDERS, ids=lambda kind: kind.__name__)
def test_every_module_is_copied_whole(kind):
    args, options, _ = (MODULES | HOLDERS)[kind]
    module = kind(*args, **options)
    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert repr(twin) == repr(module)
        np.testing.assert_equal(twin.state_dict(), module.state_dict())


def test_a_module_list_acts_as_a_list():
    a, b, c = (nn.Linear(1, n) for n in (1, 2, 3))
    layers = nn.ModuleList([a])
    layers += [b]
    layers.insert(0, c)
    assert (list(layers), list(layers[1:]), layers[-1]) == ([c, a, b], [a, b], b)
    assert layers.pop(1) is a
    assert [name for name, _ in layers.named_children()] == ["0", "1"]
    assert list(nn.Sequential(OrderedDict(first=a)) + layers) == [a, c, b]
    with pytest.raises(TypeError, match="must be a Module"):
        layers.insert(0, F.relu)
    assert list(layers) == [c, b]


def test_dicts_of_modules_and_parameters():
    parts = nn.ModuleDict([("a", nn.ReLU()), ("b", nn.Tanh())])
    parts["a"] = nn.Linear(1, 1)
    del parts["b"]
    assert (list(parts), "b" in parts, parts.get("b"), parts.a) == (["a"], False, None, parts["a"])
    with pytest.raises(KeyError):
        parts["training"]
    with pytest.raises(ValueError, match="cannot be named 'keys'"):
        parts["keys"] = nn.ReLU()
    with pytest.raises(ValueError, match="no dot"):
        parts["a.weight"] = nn.ReLU()
    assert type(nn.ParameterDict({"w": pg.ones(2)}).w) is Parameter


@pytest.mark.parametrize("name", ["double", "extend", "to"])
def test_a_layer_may_have_a_name_that_released_files_can_hold(name, tmp_path):
    net = nn.Sequential({name: nn.Linear(1, 1)}).append(nn.ReLU())
    pg.Model(net).save(path := tmp_path / "net.safetensors")
    assert list(pg.load_model(path).network.state_dict()) == [f"{name}.weight", f"{name}.bias"]


def test_dtype_follows_the_older_arguments():
    layers = nn.Linear(1, 1, True, "float64"), nn.LayerNorm(1, 0.1, True, True, "float64")
    layers += (nn.Conv1d(1, 1, 1, 1, 0, 1, 1, True, "zeros", "float64"),)
    layers += (nn.BatchNorm1d(1, 0.1, 0.1, True, True, "float64"),)
    assert {layer.weight.dtype.name for layer in layers} == {"float64"}
    with pytest.raises(ValueError, match="give a dtype as dtype="):
        nn.Embedding(3, 2, None, "float64")


def test_a_loss_takes_its_inputs_by_name():
    assert nn.GaussianNLLLoss()([3.0], target=[1.0], var=[1.0]).item() == 2


def test_registering_and_finding_members():
    net = nn.Module()
    net.register_parameter("bias", None)
    net.register_parameter("scale", Parameter([1.0]))
    net.add_module("body", nn.Sequential(nn.BatchNorm1d(2)))
    net.twin = net.body
    assert [name for name, _ in net.named_parameters("net", recurse=False)] == ["net.scale"]
    assert len(list(net.named_parameters(remove_duplicate=False))) == 5
    assert net.get_submodule("twin.0") is net.body[0]
    assert net.get_buffer("body.0.running_var") is net.body[0].running_var
    with pytest.raises(AttributeError, match="no parameter 'bias'"):
        net.get_parameter("bias")
    with pytest.raises(ValueError, match="no dot"):
        net.add_module("a.b", nn.ReLU())
    with pytest.raises(TypeError, match="must be a Parameter"):
        net.register_parameter("w", pg.ones(1))


def test_devices_and_dtypes():
    layer = nn.Linear(1, 1, device="cpu")
    assert layer.to("cpu").cpu().double().weight.dtype == "float64"
    assert layer.to(device="cpu", dtype=pg.float32).weight.dtype == "float32"
    for call in (layer.cuda, lambda: layer.to("mps"), lambda: nn.GroupNorm(1, 1, device="cuda")):
        with pytest.raises(ValueError, match="CPU alone"):
            call()


def test_a_pre_hook_replaces_the_input_under_jit_too():
    net = nn.Sequential(nn.Linear(1, 1, bias=False), nn.ReLU())
    nn.init.ones_(net[0].weight)
    call, x = pg.jit(lambda x: net(x).detach()), pg.ones(1, 1)
    assert [call(x).item() for _ in range(4)] == [1] * 4
    handle = net[0].register_forward_pre_hook(lambda module, inputs: inputs[0] * 3)
    assert [call(x).item() for _ in range(4)] == [3] * 4
    handle.remove()
    assert call(x).item() == 1


def test_jit_sees_changes_inside_the_new_layers():
    factor = [1.0]
    block = nn.TransformerEncoderLayer(2, 1, 2, 0.0, lambda x: x * factor[0], norm_first=True)
    layers = nn.ModuleList([nn.Hardtanh(), nn.ModuleDict({"block": block})])

    def run(x):
        for layer in layers:
            x = layer["block"](x) if isinstance(layer, nn.ModuleDict) else layer(x)
        return x.detach()

    compiled, x = pg.jit(run), Tensor(normal(3, 2))
    for change in (
        lambda: None,
        lambda: setattr(layers[0], "max_val", -0.5),
        lambda: factor.insert(0, 5.0),
        lambda: layers.append(nn.SELU()),
    ):
        change()
        for _ in range(4):
            assert_close(compiled(x), run(x), 0, 0)


def images():
    grow = nn.ConvTranspose2d(2, 4, 2, 2), nn.GroupNorm(2, 4), nn.PReLU(4), nn.Dropout2d(0.1)
    resize = nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.AdaptiveMaxPool2d(2)
    return nn.Sequential(nn.Unflatten(1, (2, 1, 2)), *grow, *resize, nn.Flatten(), nn.Linear(16, 1))


def tokens():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1)
    return nn.Sequential(nn.Embedding(5, 4), encoder, nn.RMSNorm(4), nn.Flatten(), nn.Linear(16, 1))


def bags():
    return nn.Sequential(nn.EmbeddingBag(5, 8, padding_idx=0), nn.Mish(), nn.Linear(8, 1))


@pytest.mark.parametrize("network", [images, tokens, bags])
def test_the_new_layers_fit_save_and_export_to_onnx_alone(network, tmp_path):
    from tests.io.onnx_helpers import check  # here, as the emulated Python has no onnx

    x = np.random.default_rng(0).integers(5, size=(32, 4))
    y, model = x.mean(1), pg.Model(network())
    model.compile("adam", nn.SmoothL1Loss(beta=0.5), lr=0.03)
    losses = model.fit(x, y, epochs=12, batch_size=8, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    model.save(tmp_path / "model.safetensors")
    assert pg.load_model(tmp_path / "model.safetensors").evaluate(x, y) == model.evaluate(x, y)
    check(model, tmp_path / "model.onnx", x.astype("float32" if network is images else "int64"))
    with pytest.raises(ValueError, match=r"\((GroupNorm|TransformerEncoderLayer|EmbeddingBag)\)"):
        model.save(tmp_path / "model.h5")


def test_the_class_axis_is_the_one_that_fits():
    x, labels = Tensor(normal(2, 3, 4)), np.zeros((2, 4), int)
    for loss in (F.cross_entropy, F.nll_loss, nn.CrossEntropyLoss()):
        assert loss(x, labels).item() == loss(x.swapaxes(1, 2), labels).item()
        with pytest.raises(ValueError, match="axis=1 as in PyTorch, or axis=-1"):
            loss(x[..., :3], labels[:, :3])
        with pytest.raises(ValueError, match=r"\(2, 4\) if .* \(2, 3\) if"):
            loss(x, labels[:, :2])


@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_a_sparse_gradient_equals_the_dense_one_and_stays_sparse(kind):
    table = normal(50, 2)
    layers = [kind.from_pretrained(table, False, padding_idx=3, sparse=s) for s in (False, True)]
    for layer in layers:
        layer([[1, 3, 1], [7, 1, 2]]).square().sum().backward()
        nn.utils.clip_grad_norm_(layer.parameters(), 0.5)
        nn.utils.clip_grad_value_(layer.parameters(), 0.2)
    dense, sparse = (layer.weight.grad for layer in layers)
    assert sparse.is_sparse
    assert_close(sparse.clone(), dense)
    layers[1].zero_grad(set_to_none=False)
    assert not layers[1].weight.grad.any()


def test_offsets_are_checked():
    for offsets in ([1, 2], [0, 2, 1], [0, 4]):
        with pytest.raises(ValueError, match="offsets must start at 0"):
            F.embedding_bag([0, 1, 0], pg.ones(2, 2), offsets)


@pytest.mark.parametrize(
    ("a", "b", "mean", "std"),
    [(-2, 2, 0, 0.8796), (0, 1, 0.4599, 0.2822), (5, np.inf, 5.1865, 0.181)],
)
def test_a_truncated_normal_has_the_right_moments(a, b, mean, std):
    w = nn.init.trunc_normal_(pg.zeros(20_000), a=a, b=b).numpy()
    assert a <= w.min() < w.max() <= b
    assert (w.mean(), w.std()) == pytest.approx((mean, std), abs=0.02)


@pytest.mark.parametrize(
    "name", ["trunc_normal_", "kaiming_uniform_", "xavier_normal_", "orthogonal_"]
)
def test_a_generator_decides_the_draws(name):
    fill = getattr(nn.init, name)
    a, b, c = (fill(pg.zeros(3, 3), generator=pg.Generator().manual_seed(s)) for s in (1, 1, 2))
    assert a.tolist() == b.tolist() != c.tolist()


def test_gumbel_softmax_draws_each_class_by_its_probability():
    logits = Tensor(np.log([[0.2], [0.8]]), requires_grad=True)
    drawn = F.gumbel_softmax(logits.broadcast_to((2, 5000)), 0.5, hard=True, dim=0)
    assert set(drawn.numpy().flat) == {0, 1}
    assert drawn.mean(1).tolist() == pytest.approx([0.2, 0.8], abs=0.03)
    drawn[0].sum().backward()
    assert logits.grad[0] > 0 > logits.grad[1]


def test_reset_parameters():
    net = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 2), nn.BatchNorm1d(2), nn.GRUCell(2, 2))
    net([0, 1, 2])
    before = net.state_dict()
    for layer in net:
        layer.reset_parameters()
    kept = [name for name, x in net.state_dict().items() if (x == before[name]).any()]
    assert kept == ["2.weight", "2.bias"]
    np.testing.assert_equal(net[2].state_dict(), nn.BatchNorm1d(2).state_dict())


def test_padding_sequences():
    padded = pad_sequence([Tensor([1, 2]), [], [3]], padding_value=9)
    assert (padded.tolist(), padded.dtype) == ([[1, 9, 3], [2, 9, 9]], "int64")
    assert [x.tolist() for x in unpad_sequence(padded, [2, 0, 1])] == [[1, 2], [], [3]]
    assert pad_sequence([[1, 2], [3]], True, padding_side="left").tolist() == [[1, 2], [0, 3]]


def test_saving_to_an_open_file():
    layer, file = nn.Linear(2, 1), io.BytesIO()
    pg.save(layer.state_dict(), file)
    file.seek(0)
    np.testing.assert_equal(pg.load(file, "cpu", weights_only=True), layer.state_dict())
    with pytest.raises(TypeError, match=r"net.state_dict\(\)"):
        pg.save(layer, file)


def test_the_kernels_of_these_layers_agree_with_numpy(isa, dtype):
    index, starts = np.arange(300) * 7 % 9, [0, 0, 3, 290]
    for function, *shapes in [
        (lambda x, w, b: F.layer_norm(x, 19, w, b), (35, 19), (19,), (19,)),
        (lambda x, w: F.group_norm(x, 2, w), (2, 4, 1030), (4,)),
        (lambda x: F.interpolate(x, (3, 21), mode="bicubic"), (2, 3, 5, 18)),
        (lambda x: F.pad(x, (2, 1, 0, 1), "reflect"), (3, 7, 35)),
        (
            lambda w, f: F.embedding_bag(index, w, starts, mode="sum", per_sample_weights=f),
            (9, 19),
            (300,),
        ),
        (lambda w: F.embedding_bag(index, w, starts, mode="max", padding_idx=7), (9, 19)),
        (lambda w: F.embedding_bag(index.reshape(60, 5), w, padding_idx=7), (9, 3)),
    ]:
        inputs, results = [Tensor(normal(*shape), True, dtype) for shape in shapes], []
        for backend in ("native", "numpy"):
            with pg.use_backend(backend):
                y = function(*inputs)
                results.append([y, *pg.autograd.grad(y.sin().sum(), inputs)])
        for ours, expected in zip(*results):
            assert_close(ours, expected, 1e-4, 1e-4)


@pytest.mark.parametrize("path", [None, io.StringIO()])
def test_a_path_is_a_name_or_a_binary_file(path):
    for use in (pg.load, lambda path: pg.save({"epoch": 1}, path)):
        with pytest.raises(TypeError, match="a file opened in binary mode"):
            use(path)


def test_helpers_that_programs_copy_from_pytorch():
    assert nn.init._calculate_fan_in_and_fan_out(pg.zeros(2, 3, 5)) == (15, 10)
    with pytest.raises(AttributeError, match="compute the weight in forward"):
        _ = nn.utils.weight_norm
