"""Bringing the content of an older file up to the present version. See docs/files.md."""

from collections.abc import Callable
from typing import Any

Content = dict[str, Any]


def _from_version_1(model: Content) -> Content:
    """Version 2 adds how far `fit` had come, and more of what it saw."""
    return {"progress": None, "has_lengths": False, "validates_on_last_rows": False} | model


#: Each takes a saved model from its own version, counted from 1, to the next.
_STEPS: list[Callable[[Content], Content]] = [_from_version_1]
VERSION = len(_STEPS) + 1


def check_version(version: str) -> int:
    """Return a file's version, or raise if this release cannot read it."""
    if version not in map(str, range(1, VERSION + 1)):
        raise ValueError(
            f"it has format version {version}, and this pygrad reads up to {VERSION}; a newer "
            "release is needed"
        )
    return int(version)


def migrated(content: Content, version: int) -> Content:
    """Return the content as this release would have written it. Only a model's has changed."""
    for step in _STEPS[version - 1 :] if "network" in content else ():
        content = step(content)
    return content
