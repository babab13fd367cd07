"""`jit`: record a function's kernel calls once, and replay them in C."""

from .errors import JitError
from .jitted import Jitted, jit

__all__ = ["JitError", "Jitted", "jit"]
