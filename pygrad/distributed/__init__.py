"""Training on several processes or machines, over MPI."""

from .model import DataParallel

__all__ = ["DataParallel"]
