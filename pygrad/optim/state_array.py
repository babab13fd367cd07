"""The arrays in an optimizer's state dict, which PyTorch's optimizers can load as they are."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np


class _Scalar:
    def __init__(self, array: "StateArray") -> None:
        self.values = np.array(array)


class StateArray(np.ndarray[Any, Any]):
    """A NumPy array, made by `values.view(StateArray)`.

    PyTorch's `load_state_dict` rebuilds anything that it can iterate as type(value)(items). A plain
    array fails at that, and this one becomes the tensor that PyTorch needs.
    """

    def __new__(cls, items: Iterable[Any]) -> Any:
        torch, parts = sys.modules["torch"], list(items)
        if parts and isinstance(parts[0], torch.Tensor):
            return torch.stack(parts)
        is_scalar = parts and isinstance(parts[0], _Scalar)
        return torch.from_numpy(parts[0].values if is_scalar else np.array(parts))

    def __iter__(self) -> Iterator[Any]:
        return super().__iter__() if self.ndim else iter([_Scalar(self)])

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)  # arithmetic gives plain arrays
