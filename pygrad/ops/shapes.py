"""Moved."""  # FORWARD

from .views import COPY

__all__ = ["COPY"]
