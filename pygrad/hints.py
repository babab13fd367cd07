"""What to write in place of a name that people bring from PyTorch, Keras or scikit-learn."""

from types import ModuleType
from typing import Any, NoReturn, TypeVar

_ON_THE_CPU = "pygrad runs on the CPU alone, so leave it out; .astype(dtype) changes the dtype"
_DEVICES = dict.fromkeys(["to", "cpu", "cuda", "device"], _ON_THE_CPU)
_OF_TENSORS = {
    "clamp": "use clip(min, max)",
    "gather": "use take_along_axis(indices, axis)",
    "permute": "use transpose(axes)",
    "unsqueeze": "use expand_dims(axis)",
}
HINTS = {
    "pygrad": _OF_TENSORS | {"cat": "use concatenate", "cuda": _ON_THE_CPU, "device": _ON_THE_CPU},
    "pygrad.nn": {
        "Dense": "use nn.Linear(in_features, out_features), and then an activation",
        "ModuleDict": "use a plain dict, whose modules are found",
        "ModuleList": "use a plain list, whose modules are found",
    },
    "Tensor": {
        **_DEVICES,
        **_OF_TENSORS,
        "dim": "use .ndim",
        "double": 'use .astype("float64")',
        "float": 'use .astype("float32")',
        "long": 'use .astype("int64")',
        "numel": "use .size",
        "view": "use reshape",
        "zero_": "write x[...] = 0, or for gradients, call the optimizer's zero_grad()",
    },
    "Module": {
        **_DEVICES,
        **dict.fromkeys(["compile", "fit", "predict"], "wrap the network in pg.Model(network)"),
    },
    "Model": {
        "parameters": "use model.network.parameters()",
        "predict_proba": 'use predict, of a network that ends in output="softmax" or "sigmoid"',
        "score": "use evaluate(x, y), with metrics= given to compile",
    },
}

_Class = TypeVar("_Class", bound=type)


def missing(owner: str, name: str) -> NoReturn:
    """Raise the AttributeError for a name, with any hint that there is."""
    hint = HINTS[owner].get(name)
    raise AttributeError(f"{owner} has no attribute {name!r}" + (f"; {hint}" if hint else ""))


class _Absent:
    def __init__(self, owner: str, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, *_: Any) -> NoReturn:
        missing(self._owner, self._name)


def with_hints(kind: _Class) -> _Class:
    """Give a class its hints. A `__getattr__` would slow the lookup of every other attribute."""
    for name in HINTS[kind.__name__]:
        setattr(kind, name, _Absent(kind.__name__, name))
    return kind


class TensorModule(ModuleType):
    """`pg.tensor` is a module here, and a function in PyTorch."""

    def __call__(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError("pg.tensor is a module; make a tensor with pg.Tensor(data)")
