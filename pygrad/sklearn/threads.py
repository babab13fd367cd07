"""Lets threadpoolctl, and so scikit-learn and joblib, see and limit the pool of threads."""

import threadpoolctl

from .. import config

if not hasattr(threadpoolctl, "register"):  # scikit-learn 1.7 accepts a release without it
    raise ImportError(
        f"pygrad.sklearn needs a newer threadpoolctl than {threadpoolctl.__version__}; run "
        'pip install "threadpoolctl>=3.5"'
    )


class PoolController(threadpoolctl.LibController):  # type: ignore[misc]
    """Importing this module registers it."""

    user_api = internal_api = "pygrad"
    filename_prefixes = ("_core.abi3",)
    check_symbols = ("pg_set_threads",)

    def get_num_threads(self) -> int:
        return config.get_num_threads()

    def set_num_threads(self, num_threads: int) -> None:
        config.set_num_threads(max(1, min(num_threads, config.MAX_THREADS)))

    def get_version(self) -> str:
        return config.__version__


threadpoolctl.register(PoolController)
