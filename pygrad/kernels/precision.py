"""Whether this thread's float32 matrix products round their factors to bfloat16."""

import functools
import threading
from collections.abc import Callable
from typing import Literal, ParamSpec, TypeVar

from .blocks import Block

_Inputs = ParamSpec("_Inputs")
_Output = TypeVar("_Output")


class _Precision(threading.local):
    in_bfloat16 = False


precision = _Precision()
#: Not empty once any thread has chosen bfloat16. It is quicker to read than `precision`.
bfloat16_was_chosen: set[None] = set()


def get_matmul_precision() -> Literal["highest", "bfloat16"]:
    """Return what `set_matmul_precision` has chosen in this thread.

    Example:
        >>> pg.get_matmul_precision()
        'highest'
    """
    return "bfloat16" if precision.in_bfloat16 else "highest"


class set_matmul_precision(Block):
    """Trade digits for speed in this thread's float32 products: in a `with` block, or from now on.

    With "bfloat16", `@`, `einsum` and linear layers round each factor to 8 significant bits. The
    sums, and all tensors, stay float32. A product's gradient is computed as the product was,
    wherever `backward` is called. `linalg`, convolutions, and products with a side under 32 keep
    full precision. So does everything on a CPU that cannot multiply bfloat16: see `show_config`.

    Args:
        name: "highest", with which every thread starts, or "bfloat16".

    Example:
        >>> x = pg.full((32, 32), 1.001)
        >>> with pg.set_matmul_precision("bfloat16"):
        ...     y = x @ x
        >>> y.dtype, pg.allclose(y, x @ x, rtol=2**-7)
        (dtype('float32'), True)
    """

    def __init__(self, name: Literal["highest", "bfloat16"]) -> None:
        if name not in ("highest", "bfloat16"):
            raise ValueError(f"the matmul precision is 'highest' or 'bfloat16', not {name!r}")
        super().__init__()
        self._in_bfloat16 = name == "bfloat16"
        self._before = [precision.in_bfloat16]  # for the first block, as the change is made here
        if self._in_bfloat16:
            bfloat16_was_chosen.add(None)
        self._change()

    def _change(self) -> None:
        precision.in_bfloat16 = self._in_bfloat16

    def _undo(self) -> Callable[[], None]:
        before = self._before.pop() if self._before else precision.in_bfloat16
        return functools.partial(setattr, precision, "in_bfloat16", before)


def full_precision(function: Callable[_Inputs, _Output]) -> Callable[_Inputs, _Output]:
    """Decorate a function whose products, and so their gradients, must never be rounded."""

    @functools.wraps(function)
    def call(*args: _Inputs.args, **kwargs: _Inputs.kwargs) -> _Output:
        if not precision.in_bfloat16:
            return function(*args, **kwargs)
        with set_matmul_precision("highest"):
            return function(*args, **kwargs)

    return call
