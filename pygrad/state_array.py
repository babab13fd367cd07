"""The arrays of a `state_dict`. They are NumPy's, but PyTorch's code takes them for tensors."""

from __future__ import annotations

from typing import Any, SupportsIndex

import numpy as np

from .kernels.dtypes import BOOL, NDArray
from .kernels.layout import Size, dense
from .tensor import Tensor

_METHODS_OF_A_COPY = {
    *("clone", "detach", "cpu", "to", "float", "double", "long", "numpy", "contiguous"),
    *("numel", "dim", "element_size", "is_floating_point", "t", "permute", "unsqueeze"),
    *("abs", "norm", "pow", "mul", "add", "sub", "div", "lerp"),
}


class StateArray(np.ndarray[Any, Any]):
    """A NumPy array that also has the methods which PyTorch's code calls on a saved tensor."""

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS_OF_A_COPY:
            return getattr(Tensor(np.asarray(self)), name)
        if name.endswith("_") and not name.startswith("_") and hasattr(Tensor, name):
            raise AttributeError(
                f"a state_dict holds copies, so {name} would not change the module; put new values "
                "in the dict and call load_state_dict, or write to parameters() under no_grad"
            )
        raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")

    @property
    def size(self) -> Size:
        return dense(self.shape, BOOL).public_size

    def transpose(self, *axes: Any) -> Any:
        """Exchange two axes, as `Tensor.transpose` does, or else do as NumPy does."""
        return self.swapaxes(*axes) if len(axes) == 2 else super().transpose(*axes)

    # What is computed, printed or pickled is an ordinary array.

    def __array_wrap__(self, array: Any, context: object = None, is_scalar: bool = False) -> Any:
        return array[()] if is_scalar else array

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


def as_state(values: NDArray) -> NDArray:
    """Return a view of an array that has PyTorch's methods too."""
    return values.view(StateArray)
