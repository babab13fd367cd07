"""Loading a module's less common names on first use, which keeps `import pygrad` quick."""

import importlib
import sys
from collections.abc import Callable

from .hints import missing


def loader(owner: str, *sources: str) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return a module's `__getattr__` and `__dir__`. The rest of its `__all__` is in `sources`."""
    namespace = vars(sys.modules[owner])

    def load(source: str) -> object:
        return importlib.import_module(f".{source}", namespace["__package__"])

    def __getattr__(name: str) -> object:
        if name in sources:
            return load(name)
        for source in sources if name in namespace["__all__"] else ():
            if name in (names := vars(load(source))):
                return namespace.setdefault(name, names[name])
        missing(owner, name)

    return __getattr__, lambda: list(namespace["__all__"])
