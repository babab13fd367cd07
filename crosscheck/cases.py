"""Inputs, and PyTorch versions of functions, that the tables of functions and of modules share."""

from torch.nn import functional as T

from .compare import Floats, Ints

X, WIDE = Floats(5, 37), Floats(5, 37, low=-12, high=12)
CHANCES, BITS = Floats(5, 37, low=0.05, high=0.95), Floats(5, 37, fixed=True, then=lambda x: x > 0)
LABELS, WEIGHTS = Ints(5, below=37), Floats(37, low=0.5, fixed=True)
ROW_WEIGHTS = Floats(5, 37, low=0.5, fixed=True)
SOFT = Floats(5, 37, low=0, then=lambda x: x / x.sum(1, keepdims=True))
FEW, FEW_LABELS, FEW_WEIGHTS = Floats(19, 3), Ints(19, below=3), Floats(3, low=0.5, fixed=True)
BCE_SLACK = 1e-10  # PyTorch adds 1e-12 to a denominator there
REDUCTIONS = ("mean", "sum", "none")


def step(x):
    """Return 1 where x is positive, and 0 elsewhere."""
    return (x > 0).to(x.dtype)


def reduced(losses, reduction):
    """Apply a loss's `reduction`."""
    return losses if reduction == "none" else getattr(losses, reduction)()


def half_sse(x, y, reduction="mean"):
    """Return half of each row's sum of squared errors."""
    return reduced(T.mse_loss(x, y, reduction="none").sum(1) / 2, reduction)


def perceptron(z, y, reduction="mean"):
    """Return the perceptron criterion."""
    return reduced(T.relu((1 - 2 * y) * z).sum(1), reduction)


def classes_on(function):
    """Return a PyTorch loss that takes `axis`."""
    return lambda x, y, axis, **options: function(x.movedim(axis, 1), y, **options)
