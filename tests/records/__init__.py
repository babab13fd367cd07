"""One record for each op: how to call it, what NumPy says, and how to draw its inputs.

A record's strategy takes `shapes`, a strategy for the shape of a main input, so that the same
record also runs on empty inputs. It gives the op's arguments.
"""

from tests.records import layers, linalg, pytorch_ops, sparse, special, tensor_ops  # noqa: F401
from tests.records.drawing import RECORDS

__all__ = ["RECORDS"]
