"""Moved."""  # FORWARD

from .creation import MAX_RANDINT_RANGE, manual_seed, rand, rand_like, randint, randn, randn_like

__all__ = [
    "MAX_RANDINT_RANGE",
    "manual_seed",
    "rand",
    "rand_like",
    "randint",
    "randn",
    "randn_like",
]
