"""Each public name's docstring has every argument, and an example that prints what it shows."""

import doctest
import inspect
import re
import runpy

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, nn, optim
from pygrad.nn import functional as F
from tests import dot
from tests.helpers import ROOT

#: What every example may use without importing it.
NAMES = {"np": np, "pg": pg, "Tensor": Tensor, "nn": nn, "optim": optim, "F": F}
ENTRIES = list(runpy.run_path(str(ROOT / "tools" / "reference.py"))["public_names"]())
PUBLIC = {".".join(filter(None, path)): value for *path, value in ENTRIES}
METHODS = {".".join(path) for *path, _ in ENTRIES if path[-1]}


@pytest.mark.parametrize("name", [name for name, x in PUBLIC.items() if ">>>" in x.__doc__])
def test_the_example_runs(name, backend, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if not dot.RENDERS:
        dot.render_blank(monkeypatch)
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, NAMES, name, None, 0)
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(example, out=report.append).failed, "".join(report)


def test_every_argument_is_explained_and_every_name_has_an_example():
    lacking = []
    for name, value in PUBLIC.items():
        text = inspect.cleandoc(value.__doc__)
        is_error = isinstance(value, type) and issubclass(value, Exception)
        if isinstance(value, property) or is_error or text.startswith("Another name for"):
            continue
        is_scikit_learns = isinstance(value, type) and name.startswith("pygrad.sklearn")
        arguments = set() if is_scikit_learns else set(inspect.signature(value).parameters)
        explained = re.findall(r"^    \*{0,2}(\w+):", text, re.M)
        lacking += [f"{name}: {x}" for x in arguments - {"self", "cls", *explained}]
        if name not in METHODS and ">>>" not in text:
            lacking.append(f"{name}: an example")
    assert not lacking
