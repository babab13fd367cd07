"""Optimizers, with PyTorch's arguments and defaults."""

from .optimizer import Optimizer
from .rules import SGD, Adam, AdamW, RMSprop

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop"]
