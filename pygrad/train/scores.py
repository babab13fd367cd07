"""What `Model.evaluate` returns."""

from collections.abc import Iterator
from typing import Any


class Scores(dict[str, float]):
    """The loss and then each metric, by name. It unpacks to the values, as Keras's list does.

    So a loop over it gives numbers; `.keys()` has the names, and `.items()` both.

    Example:
        >>> scores = Scores(loss=0.25, accuracy=0.9)
        >>> loss, accuracy = scores
        >>> loss, scores["accuracy"], scores[1]
        (0.25, 0.9, 0.9)
    """

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values())

    def __getitem__(self, key: str | int | slice) -> Any:
        return list(self)[key] if isinstance(key, int | slice) else super().__getitem__(key)

    def __missing__(self, key: object) -> float:
        raise KeyError(
            f"{key!r} is not among {list(self.keys())}; to loop over those names, use .keys() or "
            "dict(scores)"
        )
