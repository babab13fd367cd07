"""Data as NumPy arrays."""

from .batching import batches
from .digits import load_digits
from .mnist import load_mnist
from .sequences import pad, windows

__all__ = ["batches", "load_digits", "load_mnist", "pad", "windows"]
