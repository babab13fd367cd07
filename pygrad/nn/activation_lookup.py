"""The layer for an activation that is given by name, as a function, or as a layer."""

import copy
from collections.abc import Callable
from typing import TypeAlias, cast

import numpy as np

from .. import functions
from ..tensor import Tensor
from . import functional as F
from .activations import BY_NAME, check_activation
from .module import Module

ActivationLike: TypeAlias = str | Callable[[Tensor], Tensor] | type[Module] | None


class Activation(Module):
    """A layer that calls a user's function."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        # A `forward` on the instance marks a layer as the user's code, for replay and for files.
        self.forward = function

    def extra_repr(self) -> str:
        return str(getattr(self.forward, "__name__", self.forward))


def activation_layer(activation: ActivationLike) -> Module | None:
    """Return a new layer, or None for no activation.

    A function that pygrad has a layer for becomes that layer, which can be saved and replayed.
    """
    if isinstance(activation, Module):
        return copy.deepcopy(activation)
    if not callable(activation):
        return BY_NAME[name]() if (name := check_activation(activation)) else None
    if isinstance(activation, type) and issubclass(activation, Module):
        return activation()
    name = getattr(activation, "__name__", "")
    if name in BY_NAME and activation in (
        getattr(x, name, None) for x in (F, functions, Tensor, np)
    ):
        return BY_NAME[name]()
    from .function_layers import FunctionLayer  # which loads on first use

    for kind in FunctionLayer.__subclasses__():
        if vars(kind).get("_function") and kind._function is activation:
            return kind()
    return Activation(cast(Callable[[Tensor], Tensor], activation))
