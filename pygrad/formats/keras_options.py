"""The options of a Keras layer, loss or optimizer, each of which must be accounted for."""

from collections.abc import Mapping
from typing import Any


class Options:
    """Taking an option removes it, so whatever is left at the end is unknown."""

    def __init__(self, entry: Mapping[str, Any]) -> None:
        self.kind = str(entry["class_name"])
        self.left: dict[str, Any] = dict(entry["config"])
        self.name = str(self.take("name", self.kind))

    def refusal(self, why: str) -> ValueError:
        """Return an error that names this."""
        return ValueError(f"{self.name!r} ({self.kind}) {why}")

    def take(self, name: str, default: Any = None) -> Any:
        """Return an option, and remove it."""
        return self.left.pop(name, default)

    def ignore(self, *names: str) -> None:
        """Remove options that change no result."""
        for name in names:
            self.take(name)

    def only(self, **allowed: Any) -> None:
        """Refuse these options, unless they are absent or have these values."""
        for name, value in allowed.items():
            if (given := self.take(name)) not in (None, value):
                raise self.refusal(f"has {name}={given!r}, which pygrad lacks")

    def finish(self) -> None:
        """Refuse any option that nothing took."""
        if self.left:
            raise self.refusal(f"has the unknown options {sorted(self.left)}")
