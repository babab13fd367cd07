"""Moved."""  # FORWARD

from .sequences import real_steps  # FORWARD

__all__ = ["real_steps"]
