"""A type checker knows the public names, and the types of their results."""

import re

from mypy import api

from tests.helpers import ROOT

SCRIPT = """
import pygrad as pg
from pygrad import Tensor, nn

class Net(nn.Module):
    def forward(self, x: Tensor, steps: int = 1) -> list[Tensor]:
        return [x] * steps

    @pg.jit
    def double(self, x: Tensor) -> Tensor:
        return x * 2

@pg.jit(static=[])
def step(x: Tensor) -> tuple[Tensor, int]:
    return x, 1

x = pg.ones(2, 2)
reveal_type(pg.exp(x).sum(axis=0))  # Tensor
reveal_type(pg.split([1, 2], 2))  # list[Tensor]
reveal_type(nn.Linear(2, 2)(x))  # Tensor
reveal_type(Net()(x, steps=2))  # list[Tensor]
reveal_type(Net().double(x))  # Tensor
reveal_type(step(x))  # tuple[Tensor, int]
reveal_type(pg.jit(pg.exp)(x))  # Tensor
pg.epx(x)  # attr-defined
nn.Liner(2, 2)  # attr-defined
x.summ()  # attr-defined
pg.sum(x, axes=0)  # call-arg
Net()(x, steps="two")  # arg-type
step()  # call-arg
"""


def test_a_users_script(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    (script := tmp_path / "script.py").write_text(SCRIPT)
    report, *_ = api.run([str(script), "--follow-imports=silent", "--no-pretty"])
    said = re.findall(r':(\d+): (?:note: Revealed type is "(.*)"|error: .*\[(.*)\])', report)
    found = {int(line): re.sub(r"(\w+\.)+", "", kind or error) for line, kind, error in said}
    lines = enumerate(SCRIPT.splitlines(), 1)
    assert found == {number: line.split("# ")[1] for number, line in lines if "# " in line}
