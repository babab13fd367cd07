"""Moved."""  # FORWARD

from .views import permute

__all__ = ["permute"]
