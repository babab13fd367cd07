"""Optimizers, with PyTorch's arguments and defaults."""

from typing import TYPE_CHECKING

from ..lazy import loader
from . import lr_scheduler
from .gradient_descent import SGD, Adam, AdamW, RMSprop
from .lbfgs import LBFGS
from .optimizer import Optimizer

__all__ = [
    "LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "NAdam", "Optimizer", "RAdam",
    "RMSprop", "SparseAdam", "lr_scheduler",
]  # fmt: skip

if TYPE_CHECKING:
    from .adaptive import Adadelta, Adagrad, Adamax, NAdam, RAdam, SparseAdam
else:  # these load on first use
    __getattr__, __dir__ = loader(__name__, "adaptive")
