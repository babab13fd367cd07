import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import pygrad as pg

ROOT = Path(__file__).parent.parent


def T(data, dtype=None):
    return pg.Tensor(data, requires_grad=True, dtype=dtype)


def grads(result, *leaves):
    result.sum().backward()
    found = [x.grad.tolist() for x in leaves]
    return found if len(found) > 1 else found[0]


def normal(*shape, dtype="float64", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def run_python(code, cwd=ROOT, **environment):
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        cwd=cwd,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )


def to_bfloat16(values):
    """Round float32 values to 8 significant bits, with ties to even."""
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.round(mantissa * 256) / 256, exponent)
