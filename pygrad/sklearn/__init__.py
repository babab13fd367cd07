"""scikit-learn's MLPs and perceptron, trained by pygrad. Only the import changes."""

from ..extras import require

require("sklearn", "sklearn")

from . import threads  # noqa: E402, F401
from .mlp import MLPClassifier, MLPRegressor  # noqa: E402
from .perceptron import Perceptron  # noqa: E402

__all__ = ["MLPClassifier", "MLPRegressor", "Perceptron"]
