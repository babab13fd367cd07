"""Moved to `api`."""

from .api import Jitted as Jitted  # FORWARD
