"""Moved."""  # FORWARD

from .inplace import separate_aliases

release = separate_aliases
__all__ = ["release"]
