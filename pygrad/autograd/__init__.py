"""Gradients as values, user-defined ops, grad modes and numerical checks."""

from typing import TYPE_CHECKING

from ..lazy import loader
from . import functional
from .finite_differences import gradcheck, gradgradcheck
from .function import Function
from .functional import grad, hessian, hvp, jacobian, jvp, vhp, vjp
from .modes import detect_anomaly, enable_grad, is_grad_enabled, no_grad

__all__ = [
    "Function",
    "detect_anomaly",
    "enable_grad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "hessian",
    "hvp",
    "is_grad_enabled",
    "jacobian",
    "jvp",
    "no_grad",
    "vhp",
    "vjp",
]

if not TYPE_CHECKING:
    __getattr__, __dir__ = loader(__name__)
