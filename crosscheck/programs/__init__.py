"""Programs written for PyTorch, and a loader that runs them under either library.

Each has its settings at the top, `build()` to make the model, and `train(model)`, which yields the
loss of each step. Most also have `evaluate(model)` or `sample(model)`. Each runs as a script.
"""

import re
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np


def with_imports_changed(source: str) -> str:
    """Return the source with pygrad in place of torch, on its import lines only."""
    source = re.sub(r"^import torch$", "import pygrad as torch", source, flags=re.M)
    return re.sub(r"^(import|from) torch\b", r"\1 pygrad", source, flags=re.M)


def load(name: str, library: str, **settings: Any) -> ModuleType:
    """Import a program under "torch" or "pygrad", change some of its settings, and seed it."""
    path = Path(__file__).with_name(f"{name}.py")
    source = path.read_text() if library == "torch" else with_imports_changed(path.read_text())
    program = ModuleType(name)
    exec(compile(source, path, "exec"), vars(program))
    if unknown := settings.keys() - vars(program).keys():
        raise ValueError(f"{name} has no setting named {', '.join(unknown)}")
    vars(program).update(settings)
    program.torch.manual_seed(0)
    np.random.seed(0)
    return program
