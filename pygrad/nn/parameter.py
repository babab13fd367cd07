"""`Parameter`, under the path by which PyTorch code imports it."""

from .module import Parameter

__all__ = ["Parameter"]
