"""Estimator, the base of the three estimators: checking arguments, undoing a failure, stopping."""

from __future__ import annotations

import contextlib
import inspect
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import validate_data

from ..kernels.dtypes import NDArray


class Sparse(Protocol):
    """A sparse matrix or array of SciPy's."""

    def toarray(self) -> NDArray: ...


#: Data as a user gives it.
Matrix: TypeAlias = ArrayLike | Sparse
RandomState: TypeAlias = int | np.random.RandomState | None


class Estimator(BaseEstimator):  # type: ignore[misc]
    """Goes before one of scikit-learn's estimators among the bases, which gives the parameters."""

    #: The names of the constructor's parameters that pygrad implements, between spaces.
    _implemented: str

    @contextlib.contextmanager
    def _rollback_on_error(self, undo: Callable[[], None] | None = None) -> Iterator[None]:
        """Put the attributes back if a fit raises. `undo` is for all that it changes in place."""
        attributes, random = dict(vars(self)), self.random_state
        random_state = random.get_state() if isinstance(random, np.random.RandomState) else None
        try:
            yield
        except ConvergenceWarning:  # a filter made it an error, but the fit is complete
            raise
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(attributes)
            if random_state is not None:
                random.set_state(random_state)
            if undo is not None:
                undo()
            raise

    def _check_parameters(self) -> None:
        """Raise for a bad parameter, or if one that a later scikit-learn has added is set."""
        self._validate_params()
        init, known = type(self).__init__, {"self", *self._implemented.split()}
        if init.__module__.startswith("sklearn."):  # a user's subclass may have others
            for name, parameter in inspect.signature(init).parameters.items():
                if name not in known and getattr(self, name) != parameter.default:
                    raise ValueError(f"pygrad's {type(self).__name__} does not support {name}")

    def _as_floats(self, *data: Matrix, **options: bool) -> Any:
        """Return X, or (X, y), checked. X becomes an array or a CSR matrix of floats."""
        float_dtypes = np.float64, np.float32
        return validate_data(self, *data, accept_sparse="csr", dtype=float_dtypes, **options)

    def _check_partial_fit_classes(self, classes: ArrayLike | None) -> None:
        if not hasattr(self, "classes_"):
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit")
        elif classes is not None and not np.array_equal(unique_labels(classes), self.classes_):
            raise ValueError(
                f"classes {classes!s} differ from those of the last call, {self.classes_}"
            )

    def _split_rows(
        self, rows: int, stratify_by: NDArray | None, random: RandomState
    ) -> list[NDArray]:
        """Return the numbers of the rows for training, and of those for validation."""
        options = {"test_size": self.validation_fraction, "random_state": random}
        parts: list[NDArray] = train_test_split(np.arange(rows), stratify=stratify_by, **options)
        if len(parts[1]) < 2:
            raise ValueError(
                "the validation set is too small: raise validation_fraction, or add rows"
            )
        return parts

    def _warn_not_converged(self, stacklevel: int) -> None:
        message = f"Maximum iterations ({self.max_iter}) reached before convergence"
        warnings.warn(f"{message}; try a higher max_iter", ConvergenceWarning, stacklevel + 1)


def checked_weights(sample_weight: ArrayLike | None, rows: int) -> NDArray | None:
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


def new_seed(random: RandomState) -> int:
    """Return a seed for pygrad from a `random_state`. An integer needs no generator."""
    return random if type(random) is int else int(check_random_state(random).randint(2**31 - 1))


class Plateau:
    """Counts the epochs in a row whose loss fell by less than `tol` below the best."""

    def __init__(self) -> None:
        self.best, self.count = math.inf, 0

    def add(self, loss: float, tol: float) -> bool:
        """Record one epoch's loss, and tell whether it is the best so far."""
        self.count = self.count + 1 if loss > self.best - tol else 0
        is_best, self.best = loss < self.best, min(loss, self.best)
        return is_best
