"""Moved."""  # FORWARD

from .functional import as_tuple

__all__ = ["as_tuple"]
