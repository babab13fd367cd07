"""Gradients as values, user-defined ops, grad modes and numerical checks."""

from .checks import gradcheck, gradgradcheck
from .function import Function
from .gradients import grad
from .modes import detect_anomaly, enable_grad, is_grad_enabled, no_grad

__all__ = [
    "Function",
    "detect_anomaly",
    "enable_grad",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "is_grad_enabled",
    "no_grad",
]
