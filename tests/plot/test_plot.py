"""What the pictures show, read back from their axes."""

import html
import io
import re
import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import pygrad as pg
from pygrad import Tensor, nn, plot
from pygrad.extras import require
from tests.dot import RENDERS, needs_dot, render_blank

XOR = [[0, 0], [0, 1], [1, 0], [1, 1]]
AWKWARD = r"_$\no{$"


@pytest.fixture(autouse=True)
def _figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def texts(ax):
    return [text.get_text() for text in ax.texts]


def ticks(ax):
    return [text.get_text() for text in ax.get_xticklabels()]


def cells(ax):
    return ax.images[0].get_array().tolist()


def svg_texts(svg):
    return [item.text for item in ElementTree.fromstring(svg).findall(".//{*}text")]


def rendered(ax):
    file = io.BytesIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file, format="svg")
    return svg_texts(file.getvalue())


def class_at(ax, x, y):
    """Return the legend's label for the colour at a point, in a boundary drawn without y."""
    image = ax.images[0]
    left, right, bottom, top = image.get_extent()
    pixels = image.get_array()
    row, column = (y - bottom) / (top - bottom), (x - left) / (right - left)
    colour = pixels[int(row * len(pixels)), int(column * len(pixels))]
    patches = zip(legend(ax), ax.get_legend().get_patches())
    return next(name for name, patch in patches if np.allclose(patch.get_facecolor()[:3], colour))


def leaf():
    return Tensor([1.0, 2.0], requires_grad=True)


def test_importing_loads_no_optional_package():
    code = "import sys, pygrad.plot; print({'matplotlib', 'graphviz'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_missing_package_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r'pip install matplotlib, or pip install "\.\[plot\]"'):
        plot.history({"loss": [1]})
    assert require("numpy", "plot") is np


@pytest.mark.parametrize(
    "draw",
    [
        lambda ax: plot.history({"loss": [1]}, ax=ax),
        lambda ax: plot.confusion_matrix([[0]], ax=ax),
        lambda ax: plot.samples(np.zeros((1, 4)), ax=ax),
        lambda ax: plot.decision_boundary(nn.Perceptron(2), [[1, 1]], ax=ax),
        lambda ax: plot.gradient_flow({"a": [1]}, ax=ax),
        lambda ax: plot.graph(leaf(), ax=ax),
    ],
)
def test_given_axes_are_used(draw, monkeypatch):
    if not RENDERS:
        render_blank(monkeypatch)
    ax = Figure().subplots()
    assert draw(ax) is ax
    assert ax.has_data()
    assert ax.figure.axes == [ax]
    assert not plt.get_fignums()
    rendered(ax)


@pytest.mark.parametrize(
    "draw",
    [
        lambda text: plot.history({text: [1, 2]}, text),
        lambda text: plot.confusion_matrix([text, "b"], ["b", "b"]),
        lambda text: plot.samples(np.zeros((1, 4)), [text]),
        lambda text: plot.decision_boundary(nn.Linear(2, 2), XOR, [text, "b"] * 2),
        lambda text: plot.decision_boundary(nn.Linear(2, 2), pd.DataFrame(XOR, None, [text, "b"])),
        lambda text: plot.gradient_flow({text: [1]}),
    ],
)
def test_labels_stay_text(draw):
    assert AWKWARD in rendered(draw(AWKWARD))


def test_history_counts_from_one_and_marks_the_best():
    logs = {"loss": [3, 2, 1], "val_loss": [3, 2, np.nan], "f1": [1, 1, 0], "val_f1": [1, 2, 3]}
    ax = plot.history(SimpleNamespace(history=logs, epoch=[4, 5, 6]), ["loss", "f1"])
    assert ax.lines[0].get_xydata().tolist() == [[5, 3], [6, 2], [7, 1]]
    assert legend(ax)[2::3] == ["best: 2 at epoch 6", "best: 3 at epoch 7"]
    assert not (ax.get_xticks() % 1).any()


@pytest.mark.parametrize(("training", "best"), [([1, 2], "7 at epoch 2"), ([2, 1], "5 at epoch 1")])
def test_an_unknown_metric_is_best_where_training_took_it(training, best):
    assert legend(plot.history({"m": training, "val_m": [5, 7]}, "m"))[-1] == f"best: {best}"


@pytest.mark.parametrize(
    ("values", "scale"),
    [([1, 1e-3, np.inf], "log"), ([1, 0.5], "linear"), ([1, 0], "linear"), ([np.nan], "linear")],
)
def test_history_scale(values, scale):
    ax = plot.history({"loss": values, "val_loss": values})
    assert ax.get_yscale() == scale
    assert "val_loss" in rendered(ax)


@pytest.mark.parametrize(
    ("truth", "guess", "labels", "names"),
    [
        ([0, 0, 1], [0, 1, 1], None, "01"),
        ([0, 0, 1], [0.2, 0.7, 0.9], ["a", "b"], "ab"),
        ([0, 0, 1], [0, 1, 1], [5, 7], "57"),
        ([5, 5, 7], [5, 7, 7], ["a", "b"], "ab"),
        ([1, 1, 0], [1, 0, 0], [1, 0], "10"),
        ([1, 1, 2], np.eye(2)[[0, 1, 1]], [1, 2], "12"),
        ([1, 1, 2], [[0.2], [0.7], [0.9]], [1, 2], "12"),
        (np.eye(2)[[0, 0, 1]], np.eye(2)[[0, 1, 1]], [0, 1], "01"),
        (list("aab"), list("abb"), None, "ab"),
        (list("aab"), [0.2, 0.7, 0.9], None, "ab"),
        (list("bba"), np.eye(2)[[0, 1, 1]], ["b", "a"], "ba"),
        ([[1, 1], [0, 1]], None, ["a", "b"], "ab"),
    ],
)
def test_confusion_matrix_input(truth, guess, labels, names):
    ax = plot.confusion_matrix(truth, guess, labels)
    assert cells(ax) == [[1, 1], [0, 1]]
    assert ticks(ax) == list(names)
    assert texts(ax) == list("1101")


def test_confusion_matrix_normalises_rows_with_contrast():
    ax = plot.confusion_matrix([[3, 1], [0, 0]], normalize=True)
    assert cells(ax) == [[0.75, 0.25], [0, 0]]
    assert [text.get_color() for text in ax.texts[:2]] == ["white", "black"]


def test_many_classes_drop_counts_and_thin_the_ticks():
    ax = plot.confusion_matrix(range(100), range(100))
    assert not ax.texts
    assert ticks(ax)[:2] == ["0", "5"]


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_samples_reads_each_layout(dtype):
    grey = np.arange(32).reshape(2, 4, 4).astype(dtype)
    for x in (grey, grey.reshape(2, 16), grey[:, None], grey[..., None]):
        np.testing.assert_allclose(cells(plot.samples(x)), grey[0] / 31)
    colour = np.linspace(0, 255, 120).reshape(2, 4, 5, 3).astype(dtype)
    first = colour.transpose(0, 3, 1, 2)
    for x, shape in ((colour, None), (first, None), (first.reshape(2, -1), (3, 4, 5))):
        np.testing.assert_allclose(cells(plot.samples(x, shape=shape)), colour[0] / 255, 1e-6)


def test_samples_marks_wrong_predictions():
    ax = plot.samples(np.ones((3, 4)), list("abc"), np.eye(3)[[0, 2, 1]], count=2)
    assert texts(ax) == ["a", "c ≠ b"]
    assert (len(ax.images), len(ax.patches)) == (2, 1)
    assert texts(plot.samples(np.ones((2, 4)), predicted=np.eye(2))) == ["0", "1"]


@pytest.mark.parametrize(
    "model",
    [
        lambda p: p[:, :1] - 0.5,
        lambda p: (p[:, 0] - 0.5).sigmoid(),
        lambda p: nn.functional.step(p[:, 0] - 0.5),
        lambda p: pg.stack([1 - p[:, 0], p[:, 0]], 1),
        SimpleNamespace(predict_classes=lambda p: np.where(p[:, 0] > 0.5, "1", "0")),
    ],
)
def test_the_boundary_lies_where_the_class_changes(model):
    ax = plot.decision_boundary(model, XOR)
    assert [class_at(ax, 0.48, 0.9), class_at(ax, 0.52, 0.1)] == ["0", "1"]


def test_an_array_of_probabilities_is_cut_at_one_half():
    ax = plot.decision_boundary(lambda p: (p[:, 0] - 0.5).sigmoid().numpy(), XOR)
    assert [class_at(ax, 0.48, 0.9), class_at(ax, 0.52, 0.1)] == ["0", "1"]


def test_boundary_points_are_grouped_by_label():
    ax = plot.decision_boundary(nn.Perceptron(2), XOR, [-1, 1, 1, -1])
    assert legend(ax) == ["-1", "1"]
    assert ax.collections[-1].get_offsets().tolist() == [[0, 1], [1, 0]]


def test_boundary_restores_modes_even_after_an_error():
    net, seen = nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.5).eval()), []
    net.register_forward_hook(lambda m, _, out: seen.append((m.training, out.requires_grad)))
    plot.decision_boundary(net, XOR)
    assert seen == [(False, False)]
    net.register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        plot.decision_boundary(net, XOR)
    assert [module.training for module in net.modules()] == [True, True, False]


def test_gradient_flow_measures_layers():
    net = nn.MLP([1, 1, 1])
    for parameter, value in zip(net.parameters(), [3e-30, 4e-30, 5e30, 12e30]):
        parameter.grad = pg.full_like(parameter, value)
    ax = plot.gradient_flow(SimpleNamespace(network=net))
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [5e-30, 13e30], 1e-6)
    assert ticks(ax) == ["0 Linear", "2 Linear"]
    assert ax.get_yscale() == "log"


def test_gradient_flow_draws_the_first_and_last_epochs():
    ax = plot.gradient_flow(SimpleNamespace(norms={"a": list(range(1, 42))}))
    assert legend(ax) == [f"epoch {n}" for n in (1, 11, 21, 31, 41)]
    assert ax.lines[-1].get_ydata() == [41]


@pytest.mark.parametrize("others", [{}, {"d": [1e-320], "e": [1e308]}])
def test_gradient_flow_marks_what_a_log_axis_cannot_show(others):
    ax = plot.gradient_flow({"a": [0], "b": [np.inf], "c": [np.nan], **others})
    assert {"zero", "inf", "NaN"} <= set(rendered(ax))


def source_lines(graph):
    """Read the labels by DOT's rules. An escape that would not stay text is a KeyError."""
    escapes = {"\\": "\\", '"': '"', "n": "\n"}
    labels = re.findall(r'label="((?:[^"\\]|\\.)*)"', graph.source)
    text = re.sub(r"\\(.)", lambda match: escapes[match[1]], "\n".join(labels))
    return html.unescape(text).split("\n")


@pytest.fixture(params=["source", pytest.param("rendered", marks=needs_dot)])
def lines_of(request):
    """Returns the lines of text in a graph."""
    if request.param == "source":
        return source_lines
    return lambda graph: svg_texts(graph.pipe(format="svg"))


@needs_dot
def test_graph_draws_a_picture():
    pixels = plot.graph(leaf().sum()).images[0].get_array()
    assert pixels.min() < 0.2 < 0.9 < pixels.max()


def test_graph_shows_the_picture_that_dot_returns(monkeypatch):
    render_blank(monkeypatch)
    ax = plot.graph(leaf().sum())
    assert (ax.images[0].get_size(), ax.axison) == ((20, 30), False)


def test_graph_shows_ops_shapes_and_names(lines_of):
    net, scale = nn.Linear(2, 3), leaf()
    scale.name = "scale"
    loss = net(scale * scale).sum()
    loss.backward()
    shown = lines_of(plot.graph_source(loss, net))
    assert {"scale", "weight", "bias", "(3, 2) float32", "sum", "() float32", " ×2"} <= set(shown)


def test_graph_names_results_and_fused_activations(lines_of):
    out = nn.MLP([2, 2, 1])(XOR)
    shown = lines_of(plot.graph_source(out, {"out": out}))
    assert {"leaf", "relu(linear)", "out = linear"} <= set(shown)


@pytest.mark.parametrize(
    "name", ['a"b', "a\\", 'a\\"', "a\nb", "<b>x</b>", "{a|b}", "&amp;", r"\N", r"a\lb", "é"]
)
def test_graph_names_stay_text(name, lines_of):
    w = leaf()
    shown = lines_of(plot.graph_source(w, {name: w}))
    assert shown == [*name.split("\n"), "(2,) float32"]


def test_the_node_limit():
    x = w = leaf()
    for _ in range(299):
        x = x * w
    source = plot.graph_source(x).source
    assert source.count("->") == 2 * 299 - 1
    assert "splines=line" in source
    with pytest.raises(ValueError, match="limit of 300 nodes"):
        plot.graph(x + 1)


def test_a_missing_dot_program(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RuntimeError, match="`dot` program"):
        plot.graph(leaf())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.history({"loss": [1]}, "acc"), r"no 'acc'; it has \['loss'\]"),
        (lambda: plot.history({"loss": []}), "one number for each epoch"),
        (lambda: plot.history([1]), "or a dict, not list"),
        (lambda: plot.history({"loss": [1]}, ax=[]), "one matplotlib Axes"),
        (lambda: plot.confusion_matrix([0, 1]), "square matrix"),
        (lambda: plot.confusion_matrix([[-1]]), "not negative"),
        (lambda: plot.confusion_matrix([[1]], labels=["a", "b"]), "2 labels for 1"),
        (lambda: plot.confusion_matrix([0, 1], [1, 2], ["a", "b"]), "2 labels for 3"),
        (lambda: plot.confusion_matrix(["a", "b"], np.eye(3)[:2]), "predict_classes"),
        (lambda: plot.confusion_matrix(["a", "b"], np.eye(3)[:2], ["a", "b"]), "3 columns"),
        (lambda: plot.samples(np.ones((2, 5))), "not square"),
        (lambda: plot.samples(np.ones((2, 5)), shape=(2, 2)), "does not fit"),
        (lambda: plot.samples(np.ones((2, 5, 5, 5))), "1 or 3 channels"),
        (lambda: plot.samples(np.ones((2, 4)), [1]), "2 rows"),
        (lambda: plot.samples(np.ones((2, 4)), count=0), "count"),
        (lambda: plot.samples([[np.nan]]), "NaN"),
        (lambda: plot.decision_boundary(abs, np.ones((2, 3))), "two features"),
        (lambda: plot.decision_boundary(abs, XOR, list("abcd")), "2 classes apart, but y has 4"),
        (lambda: plot.decision_boundary(abs, XOR, [0.5] * 4), "class labels"),
        (lambda: plot.decision_boundary(lambda p: p * np.nan, XOR), "NaN"),
        (lambda: plot.decision_boundary(None, XOR), "not NoneType"),
        (lambda: plot.gradient_flow(nn.Linear(1, 1)), "no gradients"),
        (lambda: plot.gradient_flow({"a": []}), "no gradients"),
        (lambda: plot.gradient_flow({"a": [1], "b": [1, 2]}), "layer 'b'"),
        (lambda: plot.graph(Tensor(1.0)), "no graph"),
        (lambda: plot.graph(leaf(), {"w": 1}), "must be a Tensor"),
    ],
)
def test_bad_input_is_named_and_opens_no_figure(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
    assert not plt.get_fignums()


def test_gradient_flow_keeps_a_shared_axis_wide_enough():
    _, (left, right) = plt.subplots(1, 2, sharey=True)
    plot.gradient_flow({"a": [1e-7], "b": [1.0]}, ax=left)
    plot.gradient_flow({"a": [1.0], "b": [2.0]}, ax=right)
    assert left.get_ylim()[0] < 1e-7


@pytest.mark.parametrize("order", [["a", "b"], ["b", "a"]])
def test_the_boundary_of_a_table_model_is_drawn_by_column_name(order):
    table = {"a": [0.0, 0, 1, 1] * 10, "b": [0.0, 1, 0, 1] * 10, "y": ["l", "l", "r", "r"] * 10}
    model = pg.Model.for_table(table, "y", hidden=())
    model.compile("adam", "binary_cross_entropy", lr=0.1)
    model.fit(table, epochs=30, verbose=0)
    ax = pg.plot.decision_boundary(model, {name: table[name] for name in order}, table["y"])
    image = np.moveaxis(ax.images[0].get_array(), order[::-1].index("a"), 0)
    assert [ax.get_xlabel(), ax.get_ylabel()] == order
    assert (image[0] == image[0, 0]).all()
    assert (image[-1] != image[0, 0]).any(-1).all()
    with pytest.raises(ValueError, match=r"two features, but this one reads \['a', 'b', 'c'\]"):
        pg.plot.decision_boundary(pg.Model.for_table(table | {"c": table["a"]}, "y"), table)
