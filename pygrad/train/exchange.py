"""FORWARD."""

from .saving import load as load  # FORWARD
from .saving import save as save  # FORWARD
