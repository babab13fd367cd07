"""scikit-learn's MLPs and perceptron, trained by pygrad. Only the import changes."""

from .. import config
from ..extras import require

require("sklearn", "sklearn")

import threadpoolctl  # noqa: E402

from .mlp import MLPClassifier, MLPRegressor  # noqa: E402
from .perceptron import Perceptron  # noqa: E402

__all__ = ["MLPClassifier", "MLPRegressor", "Perceptron"]

if not hasattr(threadpoolctl, "register"):  # scikit-learn 1.7 accepts a release without it
    raise ImportError(
        f"pygrad.sklearn needs a newer threadpoolctl than {threadpoolctl.__version__}; run "
        'pip install "threadpoolctl>=3.5"'
    )


class _PoolController(threadpoolctl.LibController):  # type: ignore[misc]
    """Lets threadpoolctl, and so scikit-learn and joblib, see and limit pygrad's threads."""

    user_api = internal_api = "pygrad"
    filename_prefixes = ("_core.abi3",)
    check_symbols = ("pg_set_threads",)

    def get_num_threads(self) -> int:
        return config.get_num_threads()

    def set_num_threads(self, num_threads: int) -> None:
        config.set_num_threads(max(1, min(num_threads, config.MAX_THREADS)))

    def get_version(self) -> str:
        return config.__version__


threadpoolctl.register(_PoolController)
