"""Networks and state dicts to and from files."""

from .archive import load, save

__all__ = ["load", "save"]
