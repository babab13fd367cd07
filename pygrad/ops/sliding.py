"""Moved."""  # FORWARD

from .layer_ops import convolve, max_pool, pool

__all__ = ["convolve", "max_pool", "pool"]
