"""The Spark example, on a local Spark. It needs Java and pyspark, so `make spark` runs it."""

import importlib
import sys

import pytest

from tests.helpers import ROOT


@pytest.mark.filterwarnings("default")
def test_spark_scores_as_the_model_does(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    in_spark, outside = importlib.import_module("spark_scoring").main()
    assert in_spark == outside > 0.95
