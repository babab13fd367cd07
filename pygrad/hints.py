"""What to write in place of a name that people bring from PyTorch, Keras or scikit-learn."""

import contextlib
from types import ModuleType
from typing import NoReturn, TypeVar

_ON_THE_CPU = "pygrad runs on the CPU alone, so leave it out; .astype(dtype) changes the dtype"
_DEVICES = dict.fromkeys(["to", "cpu", "cuda", "device"], _ON_THE_CPU)
_TENSOR_FUNCTIONS = {
    **dict.fromkeys(["bmm", "dot", "mm"], "use a @ b"),
    "clamp": "use clip(min, max)",
    "gather": "use take_along_axis(indices, axis)",
    "permute": "use transpose(axes)",
    "pow": "use x ** y",
    "unsqueeze": "use expand_dims(axis)",
}
_CASTS = {"double": 'use .astype("float64")', "float": 'use .astype("float32")'}
_MODULE_METHODS = ["eval", "load_state_dict", "parameters", "state_dict", "zero_grad"]
_MODEL_METHODS = ["compile", "evaluate", "fit", "predict", "save", "summary"]
_VALUES = "max and min return the values alone, argmax the indices, and .numpy() an array"
_PREDICT = "use model.predict(x), or for a tensor with a gradient, model.network(x)"
HINTS = {
    "pygrad": {
        **_TENSOR_FUNCTIONS,
        **dict.fromkeys(["cuda", "device"], _ON_THE_CPU),
        **dict.fromkeys(["FloatTensor", "LongTensor", "array"], "use pg.Tensor(data, dtype=...)"),
        "Sequential": "use pg.Model(nn.Sequential(layer, ...))",
        "cat": "use concatenate",
        "inference_mode": "use no_grad",
        "layers": "use pg.nn",
        "optimizers": "use pg.optim",
        "utils": "in place of a DataLoader, use pg.datasets.batches(x, y)",
    },
    "pygrad.nn": {
        "BatchNormalization": "use nn.BatchNorm1d(features) or nn.BatchNorm2d(channels)",
        "Conv2D": "use nn.Conv2d(in_channels, out_channels, kernel_size), with channels first",
        "Dense": "use nn.Linear(in_features, out_features), and then an activation",
        "Input": "leave it out, since each layer is given the size of its input",
        "MaxPooling2D": "use nn.MaxPool2d(kernel_size), with channels first",
        "ModuleDict": "use a plain dict, whose modules are found",
        "ModuleList": "use a plain list, whose modules are found",
        "ParameterList": "use a plain list, whose parameters are found",
        "SimpleRNN": "use nn.Recurrent(input_size, hidden_size)",
    },
    "Tensor": {
        **_DEVICES,
        **_TENSOR_FUNCTIONS,
        **_CASTS,
        **dict.fromkeys(["add_", "mul_", "sub_"], "use +=, *= or -=; on a parameter, in no_grad()"),
        **dict.fromkeys(["indices", "values"], _VALUES),
        "contiguous": "leave it out, since reshape copies when it must",
        "copy": "use clone()",
        "dim": "use .ndim",
        "expand": "use broadcast_to(shape)",
        "fill_": "write x[...] = value",
        "long": 'use .astype("int64")',
        "masked_fill": "use pg.where(mask, value, x)",
        "numel": "use .size",
        "t": "use .T",
        "view": "use reshape",
        "zero_": "write x[...] = 0, or for gradients, call the optimizer's zero_grad()",
    },
    "Module": {
        **_DEVICES,
        **_CASTS,
        **dict.fromkeys(_MODEL_METHODS, "wrap the network in pg.Model(network)"),
        "add": "use a Sequential's append(layer)",
    },
    "Model": {
        **_DEVICES,
        **{name: f"use model.network.{name}(...)" for name in _MODULE_METHODS},
        "__call__": _PREDICT,
        "add": "give pg.Model the whole network, as nn.Sequential(layer, ...)",
        "forward": _PREDICT,
        "get_weights": "use model.network.state_dict()",
        "layers": "use model.network.children()",
        "load_weights": "use pg.load_model(path), which returns a new Model",
        "partial_fit": "use fit, which goes on from the present weights",
        "predict_proba": 'use predict, of a network that ends in output="softmax" or "sigmoid"',
        "save_weights": "use model.save(path)",
        "score": "use evaluate(x, y), with metrics= given to compile",
        "set_weights": "use model.network.load_state_dict(state)",
        "train": "use fit(x, y), or to switch dropout on in your own loop, model.network.train()",
    },
}

_Class = TypeVar("_Class", bound=type)


def missing(owner: str, name: str) -> NoReturn:
    """Raise the AttributeError for a name, with any hint that there is."""
    hint = HINTS[owner].get(name)
    raise AttributeError(f"{owner} has no attribute {name!r}" + (f"; {hint}" if hint else ""))


def with_hints(kind: _Class) -> _Class:
    """Give a class a `__getattr__` with its hints. Type checkers miss it, so typos stay errors."""
    hints = HINTS[kind.__name__]

    def __getattr__(self: object, name: str) -> object:
        if inherited := getattr(super(kind, self), "__getattr__", None):  # from a user's mixin
            return inherited(name)
        if name in hints and not hasattr(type(self), name):
            missing(kind.__name__, name)
        return object.__getattribute__(self, name)  # for Python's own error, or a property's

    def __call__(self: object, *args: object, **options: object) -> NoReturn:
        raise TypeError(f"a {kind.__name__} cannot be called; {hints['__call__']}")

    for method in (__getattr__, __call__) if "__call__" in hints else (__getattr__,):
        setattr(kind, method.__name__, method)
    return kind


class _Hint:
    """Raises the hint for one name, unless an instance or another base class has that name."""

    def __init__(self, kind: type[object], name: str) -> None:
        self._kind, self._name = kind, name

    def __get__(self, instance: object, owner: type) -> object:
        later_bases = super(self._kind, owner if instance is None else instance)
        with contextlib.suppress(AttributeError):
            return getattr(later_bases, self._name)
        missing(self._kind.__name__, self._name)


def with_hint_descriptors(kind: _Class) -> _Class:
    """Like `with_hints`, for Tensor, where a `__getattr__` would slow a whole step by a tenth.

    CPython 3.11 specialises no attribute load on a class that has one.
    """
    hints = HINTS[kind.__name__]

    def __dir__(self: object) -> list[str]:  # for tab completion and "Did you mean"
        return [name for name in object.__dir__(self) if name not in hints or hasattr(self, name)]

    for name in hints:
        setattr(kind, name, _Hint(kind, name))
    setattr(kind, __dir__.__name__, __dir__)
    return kind


class TensorModule(ModuleType):
    """`pg.tensor` is a module here, and a function in PyTorch."""

    def __call__(self, *args: object, **options: object) -> NoReturn:
        raise TypeError("pg.tensor is a module; make a tensor with pg.Tensor(data)")
