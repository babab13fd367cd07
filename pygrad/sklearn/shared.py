"""What the estimators share: checking their arguments, holding rows out, and stopping."""

import contextlib
import inspect
import math
import warnings
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import unique_labels

from ..kernels.dtypes import NDArray

AS_FLOATS = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}


@contextlib.contextmanager
def all_or_nothing(estimator: Any, undo: Callable[[], None] | None = None) -> Iterator[None]:
    """Put the attributes back if a fit raises. `undo` is for all that it changes in place."""
    attributes, random = dict(vars(estimator)), estimator.random_state
    drawn = random.get_state() if isinstance(random, np.random.RandomState) else None
    try:
        yield
    except ConvergenceWarning:  # a filter made it an error, but the fit is whole
        raise
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(attributes)
        if drawn is not None:
            random.set_state(drawn)
        if undo is not None:
            undo()
        raise


def check_parameters(estimator: Any, known: Collection[str]) -> None:
    """Raise for a bad parameter, or for one that a later scikit-learn has added and that is set."""
    estimator._validate_params()
    for name, parameter in inspect.signature(type(estimator).__init__).parameters.items():
        is_inherited = type(estimator).__init__.__module__.startswith("sklearn.")
        if (
            is_inherited
            and name not in (*known, "self")
            and getattr(estimator, name) != parameter.default
        ):
            raise ValueError(f"pygrad's {type(estimator).__name__} does not support {name}")


def checked_weights(sample_weight: Any, rows: int) -> NDArray | None:
    """Return a weight for each row, or None."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, int | float | np.number | np.bool_):
        sample_weight = np.full(rows, sample_weight)
    weights: NDArray = check_array(
        sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight"
    )
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but must have {(rows,)}")
    if not weights.any():
        raise ValueError("sample_weight needs at least one non-zero weight")
    return weights


def held_out(rows: int, fraction: float, strata: Any, random: Any) -> list[NDArray]:
    """Return the numbers of the rows for training, and of those for validation."""
    parts: list[NDArray] = train_test_split(
        np.arange(rows), test_size=fraction, stratify=strata, random_state=random
    )
    if len(parts[1]) < 2:
        raise ValueError("the validation set is too small: raise validation_fraction, or add rows")
    return parts


def new_seed(random: Any) -> int:
    """Return a seed for pygrad from a `random_state`. An integer needs no generator."""
    return random if type(random) is int else int(check_random_state(random).randint(2**31 - 1))


def warn_of_no_convergence(max_iter: int) -> None:
    """Give scikit-learn's warning."""
    message = f"Maximum iterations ({max_iter}) reached before convergence; try a higher max_iter"
    warnings.warn(message, ConvergenceWarning, stacklevel=4)


class Plateau:
    """Counts the epochs in a row whose loss fell by less than `tol` below the best."""

    def __init__(self) -> None:
        self.best, self.count = math.inf, 0

    def add(self, loss: float, tol: float) -> bool:
        """Take one epoch, and tell whether it is the best."""
        self.count = self.count + 1 if loss > self.best - tol else 0
        is_best, self.best = loss < self.best, min(loss, self.best)
        return is_best


def check_classes(estimator: Any, classes: Any) -> None:
    """Raise unless partial_fit has its classes, and the same ones each time."""
    if not hasattr(estimator, "classes_"):
        if classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
    elif classes is not None and not np.array_equal(unique_labels(classes), estimator.classes_):
        raise ValueError(
            f"classes {classes} differ from those of the last call, {estimator.classes_}"
        )
