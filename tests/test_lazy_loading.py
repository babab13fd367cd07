"""Rarely used modules load on first use, and that may be inside a jitted function."""

import subprocess
import sys

SCRIPT = """
import sys
import numpy as np
import pygrad as pg

assert not {"pygrad.nn", "pygrad.numpy_dispatch", "pygrad.numpy_functions"} & set(sys.modules)

@pg.jit
def f(x):
    return np.exp(pg.nn.functional.relu(pg.hstack([x, x])))[np.argmax(x)]

assert [round(f(pg.tensor([0.0, i])).item()) for i in range(5)] == [1, 3, 7, 20, 55]
"""


def test_a_first_use_inside_jit():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
