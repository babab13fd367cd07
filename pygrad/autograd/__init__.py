"""Gradients as values, user-defined ops, grad modes and numerical checks."""

from . import functional
from .checks import gradcheck, gradgradcheck
from .function import Function
from .functional import hessian, hvp, jacobian, jvp, vhp, vjp
from .gradients import grad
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
