"""PyTorch's `utils`, of which pygrad has `data`."""

from . import data

__all__ = ["data"]
