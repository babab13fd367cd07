"""Transforms, which take a function and return another: its derivative, or its map over a batch.

They nest, with each other and with `jit`. Given NumPy arrays, they return NumPy arrays.
"""

from .derivatives import grad, grad_and_value, hessian, jacfwd, jacobian, jvp, value_and_grad, vjp
from .mapping import vmap
from .modules import functional_call

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jvp",
    "value_and_grad",
    "vjp",
    "vmap",
]

jacrev = jacobian
