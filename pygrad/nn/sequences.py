"""Moved."""  # FORWARD

from .networks import DecoderNetwork as Decoding  # FORWARD
from .networks import SequenceNetwork
from .networks import set_decoder_task as tell_task
from .recurrent import BY_CELL as CELLS

__all__ = ["CELLS", "Decoding", "SequenceNetwork", "tell_task"]
