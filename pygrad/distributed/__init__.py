"""Training on several processes or machines, over MPI."""

from .data_parallel import DataParallel

__all__ = ["DataParallel"]
