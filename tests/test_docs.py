"""The code in the README and the manual runs. The blocks of one page share their names."""

import re
import runpy

import pytest

from tests import dot
from tests.helpers import ROOT


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S))


PAGES = [page for page in sorted((ROOT / "docs").glob("*.md")) if code_of(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual_runs(page, backend, monkeypatch):
    if not dot.RENDERS:
        dot.render_blank(monkeypatch)
    exec(compile(code_of(page), page.name, "exec"), {"__name__": "page"})


def test_the_readme_example_learns(backend, capsys):
    exec(code_of(ROOT / "README.md"), {})
    assert float(re.match(r"[\d.]+", capsys.readouterr().out)[0]) > 95


def test_the_reference_is_what_the_docstrings_say(capsys):
    runpy.run_path(str(ROOT / "tools" / "reference.py"), run_name="__main__")
    page = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert capsys.readouterr().out == page, "run `make reference`"
