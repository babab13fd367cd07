"""Optional packages, which load when a feature first needs them."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import a module that one of pygrad's extras provides, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        top = module.partition(".")[0]
        package = {"sklearn": "scikit-learn", "mpi4py": "mpi4py mpich"}.get(top, top)
        raise ImportError(
            f"this needs {package}, which could not be imported ({error}); run "
            f'pip install {package}, or pip install ".[{extra}]" in a clone of pygrad',
            name=top,
        ) from error
