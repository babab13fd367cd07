"""Moved."""  # FORWARD

from .sequences import lengths_and_mask as real_steps  # FORWARD

__all__ = ["real_steps"]
