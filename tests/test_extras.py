"""The extras state the oldest releases that work."""

import re
import runpy

import pytest

from tests.helpers import ROOT

EXTRAS = (ROOT / "pyproject.toml").read_text().split("[project.optional-dependencies]\n")[1]
LINES = dict(re.findall(r"^(\w+) = \[(.+)\]$", EXTRAS.split("\n\n")[0], re.M))


@pytest.mark.parametrize("extra", LINES)
def test_each_python_package_has_a_lower_bound(extra):
    assert set(re.findall(r'"([\w-]+)"', LINES[extra])) <= {"mpich"}


def test_an_old_threadpoolctl_is_named(monkeypatch):
    assert "threadpoolctl>=3.5" in LINES["sklearn"]
    monkeypatch.delattr("threadpoolctl.register")
    with pytest.raises(ImportError, match=r"threadpoolctl>=3\.5"):
        runpy.run_path(str(ROOT / "pygrad/sklearn/__init__.py"), run_name="pygrad.sklearn.again")
