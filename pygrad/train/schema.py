"""What a Model remembers of the data that it was trained on."""

from typing import NamedTuple

from ..kernels.dtypes import NDArray


class Schema(NamedTuple):
    """Each field is None until `fit` has seen it."""

    input_shape: tuple[int, ...] | None = None  # of one row
    columns: list[str] | None = None
    target_columns: list[str] | None = None
    classes: NDArray | None = None
    one_class: bool | None = None  # whether the outputs compete, or each is a yes or no of its own
    threshold: float | None = None  # above which an output means yes, under a user's own loss

    @property
    def names(self) -> NDArray | None:
        """The classes, if they are text."""
        return self.classes if self.classes is not None and self.classes.dtype.kind == "U" else None
