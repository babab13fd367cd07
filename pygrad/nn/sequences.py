"""Moved."""  # FORWARD

from .networks import Decoding, SequenceNetwork, tell_task  # FORWARD
from .recurrent import BY_CELL as CELLS

__all__ = ["CELLS", "Decoding", "SequenceNetwork", "tell_task"]
