"""Moved to `api`."""  # FORWARD

import contextlib
from types import SimpleNamespace
from typing import Any, ParamSpec, TypeVar

from . import api

_Inputs = ParamSpec("_Inputs")
_Output = TypeVar("_Output", covariant=True)


class _Cache(api.Cache[Any]):
    changed = property(None, lambda self, value: setattr(self, "side_effects", value))

    def __getitem__(self, key: Any) -> Any:
        return SimpleNamespace(variants=self.buckets[key].entries)


class Jitted(api.Jitted[_Inputs, _Output]):
    """The names that `batch_loop` used before there was `api.Cache`."""

    _replayer_type: Any = api.Replayer  # type: ignore[attr-defined]
    _lock = contextlib.nullcontext

    def __init__(self, function: Any, roots: Any = (), static: Any = ()) -> None:
        super().__init__(function, roots, static)
        self._cache: Any = _Cache(function, self._replayer_type, roots, static)
        self._guarding, self._run_body = self._cache, self._cache.run_body
