"""Moved."""  # FORWARD

from .flatten import aside as aside  # FORWARD
