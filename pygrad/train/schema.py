"""What a Model remembers of the data that it was trained on."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..kernels.dtypes import NDArray


class Schema(NamedTuple):
    """Each field is None or False until `fit` has seen it."""

    input_shape: tuple[int, ...] | None = None  # of one row
    columns: list[str] | None = None
    target_columns: list[str] | None = None
    classes: NDArray | None = None
    label_dtype: str | None = None  # of labels that are neither text nor int64
    one_class: bool | None = None  # whether the outputs compete, or each is a yes or no of its own
    threshold: float | None = None  # above which an output means yes, under a user's own loss
    has_lengths: bool = False  # whether x was padded, so that later data needs lengths too
    has_target_lengths: bool = False  # likewise for a y with lengths of its own
    validates_on_last_rows: bool = False  # as a model from Keras does under validation_split

    @property
    def names(self) -> NDArray | None:
        """The classes, unless each is the number of its own output."""
        classes = self.classes
        if classes is None or classes.dtype.kind == "U":
            return classes
        return None if classes[0] == 0 and classes[-1] == len(classes) - 1 else classes

    @property
    def is_signed(self) -> bool:
        """Whether the classes are -1 and 1."""
        return self.classes is not None and self.classes[:3].tolist() == [-1, 1]


def facts_of(schema: Schema) -> dict[str, Any]:
    """Return a schema as plain data."""
    classes = None if schema.classes is None else schema.classes.tolist()
    return schema._asdict() | {"classes": classes}


def schema_from(facts: Mapping[str, Any]) -> Schema:
    """Return the schema that `facts_of` describes. What it leaves out is unknown."""
    readers: dict[str, Any] = {
        "input_shape": lambda shape: tuple(map(int, shape)),
        "columns": lambda names: list(map(str, names)),
        "target_columns": lambda names: list(map(str, names)),
        "classes": lambda labels: np.array(labels, facts.get("label_dtype")),
        "label_dtype": lambda name: np.dtype(name).name,
        "one_class": bool,
        "threshold": float,
        "has_lengths": bool,
        "has_target_lengths": bool,
        "validates_on_last_rows": bool,
    }
    return Schema(**{k: read(facts[k]) for k, read in readers.items() if facts.get(k) is not None})
