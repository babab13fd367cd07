"""The training workflow: `Model`, its `History`, and opening a saved one."""

from .history import History
from .model import Model, load_model

__all__ = ["History", "Model", "load_model"]
