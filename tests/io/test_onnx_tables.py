"""onnxruntime gives a table model's answers, from an input for each column."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import pygrad as pg
from pygrad import nn
from tests.table_helpers import fitted, table


def run(model, frame, path):
    model.save(path / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    runtime = onnxruntime.InferenceSession(path / "model.onnx", options)
    feed = {}
    for x in runtime.get_inputs():
        column = frame[x.name]
        if column.dtype.kind == "M":
            column = (column - pd.Timestamp(0).as_unit("s")) / pd.Timedelta(seconds=1).as_unit("s")
        is_text = x.type == "tensor(string)"
        feed[x.name] = column.fillna("").to_numpy(object) if is_text else column.to_numpy(float)
    return list(feed), runtime.run(None, feed)[0]


@pytest.mark.parametrize("target", ["price", "is_new", "shop"])
def test_a_table_model(target, tmp_path):
    frame = table()
    model = fitted(frame, target)
    odd = frame[:20].assign(color="mauve", shop="Läden", grade=40, count=np.nan, size=None)
    frame = pd.concat([frame.astype({"grade": float}), odd.astype({"size": float})])
    names, output = run(model, frame, tmp_path)
    assert names == [name for name in frame if name not in ("id", target)]
    ours = model.predict(frame)[:, None] if target == "price" else model.predict_proba(frame)
    assert output == pytest.approx(ours[:, -output.shape[1] :], rel=1e-5)


def test_the_calendar_is_numpys(tmp_path):
    hours = np.arange("1890", "2110", 23 * 7, "datetime64[h]")
    leap_days = [np.datetime64(f"{year}-03-01T00") - [0, 1] for year in range(1896, 2105, 4)]
    frame = pd.DataFrame({"d": np.concatenate([hours, *leap_days]).astype("datetime64[s]")})
    model = pg.Model(nn.TableEncoder().adapt(frame))
    np.testing.assert_allclose(run(model, frame, tmp_path)[1], model.predict(frame), atol=1e-6)


@pytest.mark.parametrize(
    ("layer", "suffix", "message"),
    [
        (lambda: nn.TableEncoder().adapt({"output": [1, 2]}), "onnx", "a column named 'output'"),
        (
            lambda: nn.TableEncoder(categorical="a").adapt({"a": [1, 2**60 + 1]}),
            "onnx",
            "float64 would round",
        ),
        (lambda: nn.TextEncoder().adapt(["a"]), "onnx", "TextEncoder"),
        (lambda: nn.TableEncoder().adapt({"a": [1, 2]}), "h5", "TableEncoder"),
    ],
)
def test_what_cannot_be_exported_is_named(layer, suffix, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        pg.Model(nn.Sequential(layer(), nn.ReLU())).save(tmp_path / f"model.{suffix}")
