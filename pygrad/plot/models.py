"""What the pictures of a network share: finding it in a Model, and running it without a trace."""

import contextlib
from collections.abc import Iterator

from ..autograd import no_grad
from ..nn import Module


def network_of(model: object) -> Module:
    """Return a Model's network, or a Module itself."""
    network = model if isinstance(model, Module) else getattr(model, "network", None)
    if not isinstance(network, Module):
        raise TypeError(f"model is a Model or a Module, not {type(model).__name__}")
    return network


@contextlib.contextmanager
def evaluating(model: object) -> Iterator[None]:
    """Turn gradients off, and put a Module in eval mode, for the length of a `with` block."""
    modes = [(m, m.training) for m in model.modules()] if isinstance(model, Module) else []
    try:
        if isinstance(model, Module):
            model.eval()
        with no_grad():
            yield
    finally:
        for module, training in modes:  # one by one, since they may have differed
            module.training = training
