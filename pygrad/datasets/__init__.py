"""Data as NumPy arrays."""

from .batching import batches, pad, windows
from .images import load_digits, load_mnist

__all__ = ["batches", "load_digits", "load_mnist", "pad", "windows"]
