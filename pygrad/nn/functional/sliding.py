"""Moved."""  # FORWARD

from .convolution import per_axis  # FORWARD

__all__ = ["per_axis"]
