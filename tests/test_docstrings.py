"""The example in each public name's docstring runs, and prints what it shows."""

import doctest
import runpy

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, nn, optim
from pygrad.nn import functional as F

from . import dot
from .helpers import ROOT

#: What every example may use without importing it.
NAMES = {"np": np, "pg": pg, "Tensor": Tensor, "nn": nn, "optim": optim, "F": F}
PUBLIC = {
    ".".join(filter(None, path)): value
    for *path, value in runpy.run_path(str(ROOT / "tools" / "reference.py"))["public_names"]()
}


@pytest.mark.parametrize("name", [name for name, x in PUBLIC.items() if ">>>" in x.__doc__])
def test_the_example_runs(name, backend, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if not dot.RENDERS:
        dot.render_blank(monkeypatch)
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, NAMES, name, None, 0)
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(example, out=report.append).failed, "".join(report)
