"""A type checker knows the public names, and the types of their results."""

import re

from mypy import api

import pygrad as pg
from tests.helpers import ROOT

SCRIPT = """
import pygrad as pg
from pygrad import Tensor, nn

class Net(nn.Module):
    def forward(self, x: Tensor, steps: int = 1) -> list[Tensor]:
        return [x] * steps

    @pg.jit
    def twice(self, x: Tensor) -> Tensor:
        return x * 2

@pg.jit(static=[])
def step(x: Tensor) -> tuple[Tensor, int]:
    return x, 1

x = pg.ones(2, 2)
reveal_type(pg.exp(x).sum(axis=0))  # Tensor
reveal_type(pg.split([1, 2], 2, axis=0))  # list[Tensor]
reveal_type(x.view(x.size(0), -1).float().sum(dim=1, keepdim=True).clamp_(min=0))  # Tensor
reveal_type(pg.cat([x.max(dim=1).indices, pg.max(x, axis=1)], dim=0).var(dim=0))  # Tensor
reveal_type(x.size())  # tuple[int, ...]
x.max(1)  # call-overload
x.sum(dims=1)  # call-arg
reveal_type(nn.Linear(2, 2)(x))  # Tensor
reveal_type(Net()(x, steps=2))  # list[Tensor]
reveal_type(Net().twice(x))  # Tensor
reveal_type(step(x))  # tuple[Tensor, int]
reveal_type(pg.jit(pg.exp)(x))  # Tensor
reveal_type(pg.zeros((2, 3), dtype=pg.float64) @ [1, 2, 3])  # Tensor
reveal_type(pg.concatenate([x, x]).reshape(-1, 2).astype("int64"))  # Tensor
reveal_type(pg.where(x > 0, x, 0) * float(x.sum()))  # Tensor
reveal_type(pg.gradcheck(lambda x, n: x**n, (x, 2)))  # bool
reveal_type(pg.is_grad_enabled() and pg.get_num_threads() > 1)  # bool
x.half()  # attr-defined
Net().fit(x)  # attr-defined
pg.epx(x)  # attr-defined
nn.Liner(2, 2)  # attr-defined
x.summ()  # attr-defined
pg.sum(x, axes=0)  # call-arg
Net()(x, steps="two")  # arg-type
step()  # call-arg
"""
# `__all__` is computed, so check that a type checker finds each of its names too.
SCRIPT += "".join(f"pg.{name}\n" for name in pg.__all__)


def test_a_users_script(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    (script := tmp_path / "script.py").write_text(SCRIPT)
    report, *_ = api.run([str(script), "--follow-imports=silent", "--no-pretty"])
    said = re.findall(r':(\d+): (?:note: Revealed type is "(.*)"|error: .*\[(.*)\])', report)
    found = {int(line): re.sub(r"(\w+\.)+", "", kind or error) for line, kind, error in said}
    lines = enumerate(SCRIPT.splitlines(), 1)
    assert found == {number: line.split("# ")[1] for number, line in lines if "# " in line}


def test_only_public_names_are_exported():
    assert {"Tensor", "einsum", "float32", "jit", "no_grad", "randn", "where"} <= set(pg.__all__)
    assert len(set(pg.__all__)) == len(pg.__all__)
    assert not {"bool", "float", "int", "pow"} & set(pg.__all__)
    for name in set(pg.__all__) - {"__version__", "Size"}:
        value = getattr(pg, name)
        if isinstance(value, type) and value.__module__ == "numpy":  # a dtype, or its limits
            continue
        assert (getattr(value, "__module__", None) or value.__name__).startswith("pygrad")
