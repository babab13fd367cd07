"""Moved."""  # FORWARD

from .provenance import is_mixed_from_probabilities, is_mixed_from_softmax, sources

__all__ = ["is_mixed_from_probabilities", "is_mixed_from_softmax", "sources"]
