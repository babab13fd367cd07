"""The choices of `Model.for_table`: the task, the network, and how long it trains."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import nn, optim
from ..datasets.columns import named_columns, read_column, refuse_unparsed_text, to_frame
from ..datasets.tables import as_array, column_names
from ..kernels.dtypes import NDArray
from ..metrics import MAX_CLASSES
from .data.spec import DataSpec

TASKS = ("classification", "regression")
#: A target with from 3 to so many distinct whole numbers may be classes or a count.
MAX_DOUBTFUL = 20
LEARNING_RATE, WEIGHT_DECAY, DROPOUT = 0.002, 0.5, 0.1
#: More rows bear more steps before they are overfitted: so many times the root of their number.
STEPS_PER_ROOT, MIN_STEPS, MAX_EPOCHS = 20, 400, 200
BATCHES, MIN_BATCH, MAX_BATCH = 8, 16, 256


class TableSetup(NamedTuple):
    """A network for a table, the arguments of its `compile`, and what is known of its data."""

    network: nn.Module
    training: dict[str, Any]
    spec: DataSpec


def set_up(
    frame: object,
    target: object,
    hidden: Sequence[int],
    task: str | None,
    categorical: Iterable[object],
) -> TableSetup:
    """Choose all that follows from the names of the columns, and from the target's values."""
    if task not in (None, *TASKS):
        raise ValueError(f"task is 'classification' or 'regression', not {task!r}")
    if not isinstance(target, str | int | np.integer):
        raise TypeError(f"target is the name of a column, not a {type(target).__name__}")
    if not isinstance(hidden, Iterable):
        raise TypeError(f"hidden is a list of widths, such as [64, 64], not {hidden!r}")
    name, frame = str(target), to_frame(frame, "the table")
    cells = named_columns(frame, "the table", [name])[name]
    inputs = [other for other in column_names(frame) or () if other != name]
    if not inputs:
        raise ValueError(f"the table has no column but the target {name!r}")
    classes = _classes(cells, f"the target {name!r}", task)

    outputs = 1 if classes is None or len(classes) == 2 else len(classes)
    first, *others = sizes = [*hidden, outputs]
    layers: dict[str, nn.Module] = {"encoder": nn.TableEncoder(first, inputs, categorical)}
    if others:
        layers |= {"relu": nn.ReLU(), "dropout": nn.Dropout(DROPOUT), "mlp": nn.MLP(sizes)}
    spec = DataSpec(columns=inputs, target_columns=[name], classes=classes)
    if classes is None:
        layers["output"], loss, metrics = nn.Denormalization(), "mse", ["mae", "r2"]
    else:
        layers["output"] = nn.Sigmoid() if outputs == 1 else nn.Softmax(-1)
        loss, metrics = "binary_cross_entropy" if outputs == 1 else "cross_entropy", ["accuracy"]
        spec = spec._replace(label_dtype=None if classes.dtype.kind == "U" else classes.dtype.name)
    network = nn.Sequential(layers)
    optimizer = optim.AdamW(network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    return TableSetup(network, {"optimizer": optimizer, "loss": loss, "metrics": metrics}, spec)


def _classes(cells: object, role: str, task: str | None) -> NDArray | None:
    """Return the target's classes, or None if it is a quantity."""
    column = read_column(cells, role)
    labels, _ = column.factorized()
    if (is_gap := column.gaps()).any():
        raise ValueError(
            f"{role} has a gap in row {is_gap.argmax()} ({is_gap.sum()} in all); drop such rows"
        )
    if len(labels) < 2:
        raise ValueError(f"{role} needs at least two different values, but has {labels}")
    if column.kind == "dates":
        raise TypeError(f"{role} holds dates; subtract a date from them, to predict a number")
    if task != "classification":
        refuse_unparsed_text(column, "If they are names, pass task='classification'")
    is_numbers = column.kind == "numbers"
    is_whole = is_numbers and all(x % 1 == 0 for x in labels)
    if task is None and is_numbers and not column.is_categorical:
        if not is_whole or len(labels) > MAX_DOUBTFUL:
            return None
        if len(labels) > 2:
            raise ValueError(
                f"{role} has {len(labels)} different whole numbers, which may be classes or a "
                "quantity; pass task='classification' or task='regression'"
            )
    if task == "regression":
        if column.kind == "text":
            raise TypeError(f"regression needs numbers, but {role} has {column.first_cell()}")
        return None
    if is_numbers and not is_whole:
        cell = column.first_cell(lambda x: x % 1)
        raise ValueError(f"a class is text, a bool or a whole number, but {role} has {cell}")
    if len(labels) > MAX_CLASSES:
        raise ValueError(f"{role} has {len(labels):,} classes, over the limit of {MAX_CLASSES:,}")
    return np.unique(as_array(cells, role))


def default_length(rows: int) -> tuple[int, int]:
    """Return the epochs and the batch size for a table with so many training rows."""
    batch_size = int(np.clip(2 ** round(math.log2(rows / BATCHES)), MIN_BATCH, MAX_BATCH))
    steps = max(MIN_STEPS, STEPS_PER_ROOT * math.sqrt(rows))
    return min(math.ceil(steps / math.ceil(rows / batch_size)), MAX_EPOCHS), batch_size
