"""TextEncoder: a first layer that turns texts into the numbers of their words."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from ..datasets.columns import named_columns, read_column
from ..datasets.records import as_frame
from ..datasets.tables import is_frame
from ..kernels.dtypes import INT64, NDArray, TensorLike
from .module import check_size
from .preprocessing import AllGather, Encoder, Rows

PADDING, UNKNOWN = 0, 1
MAX_LENGTH = 256  # unless the user asks for more
_PUNCTUATION = r"\s!-/:-@\[-`{-~\u00a1\u00ab\u00bb\u00bf\u2010-\u205e\u3001\u3002"
_TOKENS = {
    "words": re.compile(f"[^{_PUNCTUATION}]+(?:['\u2019][^{_PUNCTUATION}]+)*"),
    "characters": re.compile(".", re.DOTALL),
}


class _Texts(NamedTuple):
    """The distinct texts, and each row's index among them."""

    distinct: list[str]
    indices: NDArray

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.indices),)


class TextEncoder(Encoder):
    """Turns texts into rows of token numbers, with a vocabulary of the training rows alone.

    At the front of a network, `Model.fit` adapts it if nothing else has, and the model's file holds
    its vocabulary. 0 is padding, 1 an unknown token, and the commonest tokens follow. A Model also
    gives each text's length to the layers that take `lengths`.

    Args:
        max_tokens: The greatest size of the vocabulary, with 0 and 1. An embedding that follows
            needs so many rows.
        length: The tokens in a row. A longer text loses its end. By default it is the length of the
            longest training text, but at most 256.
        split: "words", which drops spaces and punctuation, or "characters".
        lowercase: Whether capitals count as small letters.

    Call:
        `layer(x)` takes one text, or a list, array or column of them, in which a gap is an empty
        text. It returns int64 (rows, length).

    Example:
        >>> encoder = nn.TextEncoder().adapt(["The cat sat.", "The dog"])
        >>> encoder.vocabulary
        ['', '[unknown]', 'the', 'cat', 'dog', 'sat']
        >>> encoder(["the bird"]).tolist()
        [[2, 1, 0]]
    """

    def __init__(
        self,
        max_tokens: int = 10_000,
        length: int | None = None,
        split: str = "words",
        lowercase: bool = True,
    ) -> None:
        super().__init__()
        if check_size("max_tokens", max_tokens) < 3:
            raise ValueError(f"max_tokens must be at least 3, not {max_tokens}")
        if split not in _TOKENS:
            raise ValueError(f"split is 'words' or 'characters', not {split!r}")
        self.max_tokens, self.split, self.lowercase = max_tokens, split, lowercase
        self.length = None if length is None else check_size("length", length)

    @property
    def vocabulary(self) -> list[str]:
        """The token that each number stands for."""
        return ["", "[unknown]", *(self._stored(_numbered)[0] if self.is_adapted else ())]

    @property
    def _encoded_width(self) -> int:
        return int(self._stored(_numbered)[1])

    def _tokens(self, text: str) -> list[str]:
        text = unicodedata.normalize("NFC", text)  # one spelling for an accented letter
        return _TOKENS[self.split].findall(text.lower() if self.lowercase else text)

    def _parse(self, x: Any, role: str) -> _Texts:
        if isinstance(x, _Texts):
            return x
        if is_frame(as_frame(x, role)) or getattr(x, "ndim", 1) == 2:
            if len(columns := named_columns(x, role)) != 1:
                raise ValueError(f"{role} must be one column of texts, but has {list(columns)}")
            (x,) = columns.values()
        column = read_column([x] if isinstance(x, str) else x, role)
        if column.kind not in ("text", None):
            raise TypeError(f"{role} must be texts, but has {column.first_cell()}")
        labels, indices = column.factorized()
        return _Texts([text or "" for text in labels], indices)

    def _adapt(
        self, x: _Texts, lengths: TensorLike | None, rows: Rows, all_gather: AllGather
    ) -> None:
        counts: Counter[str] = Counter()
        longest = 0
        for index in x.indices[rows[:]].tolist():
            counts.update(tokens := self._tokens(x.distinct[index]))
            longest = max(longest, len(tokens))
        counts, longest = sum(all_gather(counts), Counter()), max(all_gather(longest))
        if not counts:
            raise ValueError(f"the texts have no {self.split}")
        ranked = sorted(counts, key=lambda token: (-counts[token], token))
        length = self.length or min(longest, MAX_LENGTH)
        self._store({"tokens": ranked[: self.max_tokens - 2], "length": int(length)})

    def _encode(self, parsed: _Texts) -> tuple[NDArray, NDArray | None]:
        if not self.is_adapted:
            return np.zeros((*parsed.shape, 0), INT64), None
        numbers, length = self._stored(_numbered)
        rows = np.full((len(parsed.distinct), length), PADDING, INT64)
        for row, text in zip(rows, parsed.distinct):
            tokens = self._tokens(text)[:length]
            row[: len(tokens)] = [numbers.get(token, UNKNOWN) for token in tokens]
        return rows[parsed.indices], np.count_nonzero(rows, axis=1)[parsed.indices]

    def _choices(self) -> list[tuple[str, str]]:
        if not self.is_adapted:
            return []
        numbers, length = self._stored(_numbered)
        known = f"{len(numbers):,} {self.split}{' in lower case' if self.lowercase else ''}"
        return [("(text)", f"{known}, and a slot for unseen ones; cut or padded to {length}")]


def _numbered(stored: dict[str, Any]) -> tuple[dict[str, int], int]:
    """Return each token's number, and the length of a row."""
    return {token: i for i, token in enumerate(stored["tokens"], UNKNOWN + 1)}, stored["length"]
