"""Loads the less common layers and functions on first use, which keeps `import pygrad` quick."""

import importlib
import sys
from collections.abc import Callable, Sequence

from ..hints import HINTS, missing


def loader(package: str, modules: Sequence[str]) -> Callable[[str], object]:
    """Return a package's `__getattr__`, which finds in these modules the names of `__all__`."""
    HINTS.setdefault(package, {})

    def __getattr__(name: str) -> object:
        namespace = vars(sys.modules[package])
        if name in modules:
            return importlib.import_module(f"{package}.{name}")
        for module in modules if name in namespace["__all__"] else ():
            if name in (names := vars(__getattr__(module))):
                return namespace.setdefault(name, names[name])
        missing(package, name)

    return __getattr__
