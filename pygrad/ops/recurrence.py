"""Moved."""  # FORWARD

from .layer_ops import cell_step, recur

step = cell_step
__all__ = ["recur", "step"]
