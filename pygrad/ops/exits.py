"""Moved."""  # FORWARD

from .graph_breaks import is_differentiating, report, watching

leave = report
__all__ = ["is_differentiating", "leave", "watching"]
