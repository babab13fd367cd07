"""The fixtures of the main suite, and PyTorch on one thread."""

import torch

from tests.conftest import _seeded, backend, dtype

__all__ = ["_seeded", "backend", "dtype"]

torch.set_num_threads(1)
