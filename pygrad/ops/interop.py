"""A tensor as Python and other libraries see it: operators, conversion, printing and sharing."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike

from ..graph import Node, mode
from ..kernels import dtypes, native
from ..kernels.array import Array
from ..kernels.dispatch import download, numpy_view_at, this_thread
from ..kernels.dtypes import NDArray
from .inplace import in_place
from .table import Binary

if TYPE_CHECKING:
    from ..tensor import Tensor


def operators(function: Binary) -> tuple[Binary, Binary, Binary]:
    """Return the methods for `x op y`, `y op x` and `x op= y`."""
    return function, lambda x, y: function(x._operand(y), x), in_place(function, is_operator=True)


def scalar(x: Tensor) -> Any:
    """Return `item`, for a use that has no derivative to lose, such as printing or `int`."""
    if x._array.layout.size != 1:
        raise ValueError(
            f"a tensor of shape {x.shape} is not one value; index it, or reduce it with "
            ".sum(), .any() or .all()"
        )
    return download(x._array).item()


def to_bool(x: Tensor) -> bool:
    """Handle `if x:`."""
    return bool(scalar(x))


def to_int(x: Tensor) -> int:
    """Handle `int(x)`."""
    return int(scalar(x))


def to_float(x: Tensor) -> float:
    """Handle `float(x)`."""
    return float(x.item())


def to_index(x: Tensor) -> int:
    """Handle `items[x]` and `range(x)`."""
    if x.dtype.kind not in "iu" or x.ndim:
        raise TypeError(f"{x.dtype} of shape {x.shape} is not one integer")
    return int(x)


def to_array(x: Tensor, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray:
    """Handle `np.asarray(x)`."""
    if x._node is not None and mode.grad_enabled:
        raise TypeError(
            "converting this tensor to a NumPy array would drop its gradient. Write "
            "pg.stack([a, b]) for np.array([a, b]), A @ x for A.dot(x), and x for np.asarray(x); "
            "take SciPy's functions from pg.special, pg.linalg or pg.distributions; or for the "
            "values alone, call .detach().numpy()"
        )
    if copy is False:
        raise ValueError("a Tensor's values reach NumPy only as a copy")
    return np.asarray(x.numpy(), dtype)


class _Exported:
    """Describes a tensor's memory to NumPy, and keeps it from being reused."""

    def __init__(self, array: Array) -> None:
        self._array = array
        values = numpy_view_at(array.address, array.layout)
        self.__array_interface__ = values.__array_interface__


def to_dlpack(x: Tensor, **options: Any) -> object:
    """Handle `np.from_dlpack(x)` and `torch.from_dlpack(x)`, which share the tensor's memory."""
    array = x._array
    is_shareable = array.storage.writable and min(array.layout.strides, default=0) >= 0
    if x._node is not None:
        raise BufferError("sharing this tensor would drop its gradient; pass its .detach()")
    if not (is_shareable and array.layout.size and native.lib) or this_thread.is_traced():
        if options.get("copy") is False:
            raise BufferError("this tensor's values can be exported only as a copy")
        return x.numpy().__dlpack__(**options)
    array.storage.is_ours = False  # others may now write to it, or make tensors on it
    return np.asarray(_Exported(array)).__dlpack__(**options)


def dlpack_device(x: Tensor) -> tuple[int, int]:
    """Return DLPack's code for the CPU, and its index."""
    return 1, 0


class GradFn(NamedTuple):
    """A node of the graph, as PyTorch shows one."""

    node: Node

    def name(self) -> str:
        """Return the name of the op."""
        return self.node.op.name

    @property
    def next_functions(self) -> tuple[tuple[GradFn | None, int], ...]:
        """A pair for each input, whose first item is None if that needs no gradient."""
        return tuple((GradFn(x) if x else None, 0) for x in self.node.parents)

    def __repr__(self) -> str:
        return f"<gradient of {self.name()}>"


def to_repr(x: Tensor) -> str:
    """Handle `repr(x)` and `print(x)`."""
    name = type(x).__name__
    parts = [np.array2string(download(x._array), separator=", ", prefix=f"{name}(")]
    if x.size == 0:
        parts.append(f"shape={x.shape}")
    if x.dtype not in (dtypes.default_float, int, bool):
        parts.append(f"dtype={x.dtype}")
    if x.requires_grad:
        parts.append("requires_grad=True")
    return f"{name}({', '.join(parts)})"


def to_formatted(x: Tensor, spec: str) -> str:
    """Handle `f"{x:.2f}"`."""
    return format(scalar(x), spec) if spec else repr(x)


def to_pickle(x: Tensor) -> tuple[object, ...]:
    """Handle `pickle` and `copy`."""
    if not x.is_leaf:
        raise TypeError("a tensor's graph cannot be copied or pickled; use .detach() or .clone()")
    state = {name: value for name, value in vars(x).items() if not name.startswith("_")}
    grad = None if x._grad is None else x._grad.detach()
    return type(x), (x.numpy(), x.requires_grad), (state, {"_grad": grad})


def on_demand(path: str) -> Callable[..., Tensor]:
    """Return a method that calls a function, such as "special.erfc", and loads its module."""
    module, name = path.split(".")

    def method(x: Tensor, *args: object, **keywords: object) -> Tensor:
        function = getattr(importlib.import_module(f"pygrad.{module}"), name)
        return cast("Tensor", function(x, *args, **keywords))

    method.__doc__ = f"Another name for `{path}`."
    return method
