"""Optimizers, with PyTorch's arguments and defaults."""

from typing import TYPE_CHECKING

from . import lr_scheduler
from .gradient_descent import SGD, Adam, AdamW, RMSprop
from .lazy import load_on_first_use
from .lbfgs import LBFGS
from .optimizer import Optimizer

__all__ = [
    "LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "NAdam", "Optimizer", "RAdam",
    "RMSprop", "SparseAdam", "lr_scheduler",
]  # fmt: skip

if TYPE_CHECKING:
    from .adaptive import Adadelta, Adagrad, Adamax, NAdam, RAdam, SparseAdam
else:  # these load on first use
    __getattr__, __dir__ = load_on_first_use(globals(), ".adaptive")
