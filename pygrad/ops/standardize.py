"""Moved."""  # FORWARD

from .layer_ops import standardize

__all__ = ["standardize"]
