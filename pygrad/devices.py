"""PyTorch's words for devices. pygrad has one, the CPU, and asking for another is an error."""

from types import SimpleNamespace

from numpy.typing import DTypeLike

from .kernels import dtypes
from .kernels.dtypes import DType


class device(str):
    """The CPU, which is where every tensor is. It equals "cpu".

    Args:
        type: "cpu".
        index: None or 0.

    Raises:
        ValueError: For any other device.

    Example:
        >>> pg.device("cuda" if pg.cuda.is_available() else "cpu")
        'cpu'
    """

    __slots__ = ()

    def __new__(cls, type: str = "cpu", index: int | None = None) -> "device":
        """Return the CPU, if that is what was asked for."""
        check_device(f"{type}:{index}" if index else type)
        return super().__new__(cls, "cpu")

    type = "cpu"


def check_device(wanted: object) -> None:
    """Raise unless this is None or the CPU."""
    if wanted is not None and str(wanted) not in ("cpu", "cpu:0"):
        raise ValueError(f'pygrad runs on the CPU alone, so the device is "cpu", not {wanted!r}')


def chosen_dtype(dtype: DTypeLike | None, device: object = None) -> DType:
    """Return the dtype that was asked for a new tensor, or the default."""
    if device is not None:
        check_device(device)
    return dtypes.python_floats() if dtype is None else dtypes.supported(dtype)


def dtype_asked_for(
    *targets: object,
    device: object = None,
    dtype: DTypeLike | None = None,
    non_blocking: bool = False,
    memory_format: str = "",
) -> DType | None:
    """Read the arguments of `.to`: a device, a dtype, both, or a tensor whose dtype to take."""
    check_device(device)
    for target in targets:
        if hasattr(target, "_array"):
            dtype = target._array.layout.dtype
        elif isinstance(target, str | int) and not str(target).startswith(_DTYPE_NAMES):
            check_device(None if isinstance(target, bool) else target)  # a bool is `non_blocking`
        elif target is not None:
            dtype = target  # type: ignore[assignment]
    return None if dtype is None else dtypes.supported(dtype)


def _absent() -> SimpleNamespace:
    return SimpleNamespace(is_available=lambda: False, device_count=lambda: 0)


_DTYPE_NAMES = ("float", "int", "uint", "bool")
CPU = device()

# Programs ask these whether there is a GPU, and seed and tune it whether or not there is.
cuda, accelerator = _absent(), _absent()
cuda.manual_seed = cuda.manual_seed_all = lambda seed: None
cuda.empty_cache = lambda: None
backends = SimpleNamespace(
    mps=_absent(), cudnn=_absent(), cuda=SimpleNamespace(matmul=SimpleNamespace())
)
