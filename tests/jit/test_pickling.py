"""A jitted function can be pickled, copied and sent to other processes."""

import copy
import pickle

import pytest

import pygrad as pg
from tests.helpers import run_python


@pg.jit
def cube(x):
    return x**3


def square(x):
    return x**2


def test_a_jitted_function_can_be_pickled_and_copied():
    assert pickle.loads(pickle.dumps(cube)) is cube
    for clone in (pickle.loads(pickle.dumps(pg.jit(square))), copy.deepcopy(pg.jit(square))):
        assert [clone(pg.Tensor(3)).item() for _ in range(4)] == [9] * 4


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_maps_a_decorated_function(method, tmp_path):
    (script := tmp_path / "pool.py").write_text(f"""
import multiprocessing
import pygrad as pg

@pg.jit
def double(x):
    return x * 2

if __name__ == "__main__":
    with multiprocessing.get_context({method!r}).Pool(2) as pool:
        print(sum(pool.map(double, list(pg.arange(20)))).item())
""")
    result = run_python(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')")
    assert result.stdout.strip() == "380", result.stderr
