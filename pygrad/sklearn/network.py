"""A Model whose parameters share memory with an estimator's `coefs_` and `intercepts_`."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import nn
from ..kernels.array import sharing
from ..kernels.dtypes import NDArray
from ..kernels.memory import allocate, block_size
from ..train import Model

_ACTIVATIONS = {"identity": None, "exp": None, "logistic": "sigmoid"}


class SharedModel:
    """Keeps a Model in step with those arrays, which users may read, write or replace."""

    def __init__(self, estimator: Any) -> None:
        self.form = form_of(estimator)
        shapes, dtype, *names = self.form
        sizes = [shapes[0][0], *(shape[1] for shape in shapes)]
        activation, output = (_ACTIVATIONS.get(name, name) for name in names)
        self.model = Model(nn.MLP(sizes, activation, output).astype(dtype))
        self.optimizer: Any = None
        self.solver: str | None = None  # that the optimizer is for
        self.compiled_for: Any = None
        self._arrays: list[NDArray] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_arrays": []}  # a copy shares nothing

    def holds(self, estimator: Any) -> bool:
        """Tell whether the network still computes with the estimator's own arrays."""
        arrays = estimator.coefs_ + estimator.intercepts_
        return (
            len(arrays) == len(self._arrays)
            and all(map(operator.is_, arrays, self._arrays))
            and (estimator.activation, estimator.out_activation_) == self.form[2:]
        )

    def checkpoint(self) -> Callable[[], None]:
        """Return a function that takes the weights, the optimizer and the shuffling back to now."""
        optimizer, solver, shuffler = self.optimizer, self.solver, self.model._shuffler.numpy()
        state = None if optimizer is None else optimizer.state_dict()
        arrays = [(array, array.copy()) for array in self._arrays]

        def restore() -> None:
            for array, values in arrays:
                array[...] = values
            if optimizer is not None:
                optimizer.load_state_dict(state)
            self.optimizer, self.solver, self.compiled_for = optimizer, solver, None
            self.model._shuffler.copy_(shuffler)

        return restore

    def share(self, estimator: Any) -> None:
        """Move the estimator's values into memory that it shares with the network."""
        layers = [layer for layer in self.model.network if isinstance(layer, nn.Linear)]
        coefs = [_shared(m.weight, np.transpose(x)).T for m, x in zip(layers, estimator.coefs_)]
        intercepts = [
            _shared(m.bias, x) for m, x in zip(layers, estimator.intercepts_, strict=True)
        ]
        estimator.coefs_, estimator.intercepts_ = coefs, intercepts
        self._arrays = coefs + intercepts


def model_of(mlp: Any) -> Model:
    """Return the Model that computes with the estimator's present arrays."""
    held: SharedModel | None = getattr(mlp, "_shared", None)
    if held is None or not held.holds(mlp):
        if held is None or held.form != form_of(mlp):
            held = mlp._shared = SharedModel(mlp)
        held.share(mlp)
    return held.model


def activated(mlp: Any, X: Any) -> NDArray:
    """Return the values of the output layer for checked rows."""
    outputs = model_of(mlp).predict(X)
    return np.exp(outputs) if mlp.out_activation_ == "exp" else outputs


def form_of(estimator: Any) -> tuple[Any, ...]:
    """Return the shapes, dtype and activations that determine the network's structure."""
    shapes = [np.shape(coef) for coef in estimator.coefs_]
    dtype = np.result_type(np.asarray(estimator.coefs_[0]), np.float32)
    return shapes, dtype, estimator.activation, estimator.out_activation_


def _shared(parameter: Any, values: Any) -> NDArray:
    if np.shape(values) != parameter.shape:
        raise ValueError(
            f"coefs_ and intercepts_ do not fit together: a layer needs {parameter.shape[::-1]}, "
            f"but has {np.shape(values)[::-1]}"
        )
    memory = allocate(block_size(parameter.size * parameter.dtype.itemsize)).bytes  # aligned
    array: NDArray = np.ndarray(parameter.shape, parameter.dtype, memory)
    array[...] = values
    parameter._set_array(sharing(array))
    return array
