"""What a notebook shows, from one that a real kernel has executed."""

import base64
import re
from xml.etree import ElementTree

import nbformat
import pytest
from nbclient import NotebookClient

from tests.helpers import ROOT

MARKUP = "<b>$x$ & y</b>"
CELLS = {
    "setup": f"""
import numpy as np
import pygrad as pg
from pygrad import nn

pg.manual_seed(0)
x = np.random.default_rng(0).normal(size=(40, 2))
y = (x[:, 0] > 0).astype(int)
model = pg.Model(nn.Sequential({{{MARKUP!r}: nn.Linear(2, 4), "head": nn.Linear(4, 2)}}))
model.compile("sgd", "cross_entropy", {{"accuracy": "accuracy", {MARKUP!r}: "f1"}})
""",
    "bar": "history = model.fit(x, y, 300, validation_split=0.2)",
    "lines": "model.fit(x, y, 3, verbose=2);",
    "stopped": """
stop = pg.callbacks.EarlyStopping(patience=12)
stopped = model.fit(x, y, 300, validation_data=(x, 1 - y), callbacks=[stop])
""",
    "model": "model",
    "no shapes": "pg.Model(nn.Sequential(nn.Linear(4, 8), nn.Flatten(), nn.Linear(24, 1)))",
    "summary": "model.summary()",
    "history": "history",
    "restored": "stopped",
    "diagnosis": f"history.diagnose()._replace(explanation={MARKUP!r})",
    "plots": """
history.plot(["loss", "accuracy"])
pg.plot.network(model)
pg.plot.activations()
pg.plot.loss_surface(model, x, y, steps=5);
""",
}


def execute(folder):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    with pytest.MonkeyPatch.context() as patch:
        for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
            patch.setenv(name, str(folder))
        patch.delenv("MPLBACKEND", raising=False)
        NotebookClient(notebook, resources={"metadata": {"path": ROOT}}).execute()
    return {name: cell.outputs for name, cell in zip(CELLS, notebook.cells)}


def printed(outputs):
    """Return the lines as they look in the end: a carriage return starts its line again."""
    assert {output.name for output in outputs} == {"stdout"}
    lines = "".join(output.text for output in outputs).split("\n")[:-1]
    return [line.rpartition("\r")[2].rstrip() for line in lines]


def page(outputs):
    (output,) = outputs
    return ElementTree.fromstring(output.data["text/html"])


def table(outputs):
    return [[cell.text for cell in row] for row in page(outputs).iter("tr")]


def test_a_notebook_shows_each_display(tmp_path):
    """One test, as each process that shared them would start a kernel."""
    shown = execute(tmp_path)

    (bar,) = printed(shown["bar"])
    assert re.match(r"Epoch 300/300: 100%\|.*val_accuracy", bar)
    assert [line[:9] for line in printed(shown["lines"])] == ["Epoch 1/3", "Epoch 2/3", "Epoch 3/3"]

    assert page(shown["model"]).text.split("\n") == printed(shown["summary"])
    assert MARKUP in page(shown["model"]).text
    assert "1: Flatten" in page(shown["no shapes"]).text

    header, *rows = table(shown["history"])
    assert header[:5] == ["epoch", "loss", "accuracy", MARKUP, "val_loss"]
    assert " ".join(row[0] for row in rows) == "1 2 3 4 5 … 296 297 298 299 300"
    assert f"val_loss {rows[-1][4]} " in bar

    bar, last_line = printed(shown["stopped"])
    figures = "  ".join(map(" ".join, zip(header[1:], table(shown["restored"])[1][1:])))
    assert bar.startswith("Epoch  13/300")
    assert last_line == f"Stopped: early_stopping. Restored epoch 1: {figures}"
    assert page(shown["restored"]).find("p").text == last_line
    assert page(shown["restored"]).find("table/tbody/tr/th").text == "1"

    assert "".join(page(shown["diagnosis"]).itertext()) == f"good: {MARKUP}"

    images = [base64.b64decode(output.data["image/png"]) for output in shown["plots"]]
    assert [image[1:4] for image in images] == [b"PNG"] * 4
