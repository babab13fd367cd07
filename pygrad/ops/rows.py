"""Moved."""  # FORWARD

from .table import KERNELS, masked_product

chain = masked_product
__all__ = ["KERNELS", "chain"]
