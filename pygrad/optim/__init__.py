"""Optimizers, with PyTorch's arguments and defaults."""

from . import lr_scheduler
from .gradient_descent import SGD, Adam, AdamW, RMSprop
from .lbfgs import LBFGS
from .optimizer import Optimizer

__all__ = ["LBFGS", "SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]
