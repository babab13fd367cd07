"""Loading a module's names on first use, which keeps `import pygrad` quick."""

import importlib
from collections.abc import Callable
from typing import Any


def load_on_first_use(
    namespace: dict[str, Any], source: str
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return a `__getattr__` and a `__dir__` that find the rest of `__all__` in `source`."""

    def __getattr__(name: str) -> object:
        if name not in namespace["__all__"]:
            raise AttributeError(f"{namespace['__name__']} has no attribute {name!r}")
        namespace[name] = getattr(importlib.import_module(source, __package__), name)
        return namespace[name]

    return __getattr__, lambda: sorted({*namespace, *namespace["__all__"]})
