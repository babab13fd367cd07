"""Moved."""  # FORWARD

from .module import SCALARS, search  # FORWARD

__all__ = ["SCALARS", "search"]
