"""Einstein's summation, from diagonals, sums and matrix products."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, TypeAlias

from ..kernels.layout import Shape, strided
from .views import as_strided, contiguous_layout, permute

if TYPE_CHECKING:
    from ..tensor import Tensor

#: A tensor, with a letter for each axis. Axes that `...` stands for get non-ASCII letters.
Term: TypeAlias = "tuple[Tensor, str]"
_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def einsum(subscripts: str, operands: Sequence[Tensor]) -> Tensor:
    """Return the sum of products that NumPy's notation names, as "ij,jk->ik" does a @ b."""
    if not isinstance(subscripts, str):
        raise TypeError(
            f"einsum starts with subscripts such as 'ij,jk->ik', not a {type(subscripts).__name__}"
        )
    inputs, output, sizes = _analyse(subscripts, *[x.shape for x in operands])
    terms = [_simplify(x, letters, sizes) for x, letters in zip(operands, inputs)]
    while len(terms) > 1:
        first, second, kept = _cheapest_pair(terms, output, sizes)
        product = _contract(terms[first], terms[second], kept, sizes)
        terms = [*(term for i, term in enumerate(terms) if i not in (first, second)), product]
    return _sum_and_permute(terms[0], output)


@lru_cache(maxsize=256)
def _analyse(subscripts: str, *shapes: Shape) -> tuple[list[str], str, dict[str, int]]:
    """Return the letters of each input and of the output, and each letter's length."""
    inputs, output = _parse(subscripts, list(map(len, shapes)))
    sizes: dict[str, int] = {}
    for shape, letters in zip(shapes, inputs):
        for letter, size in zip(letters, shape):
            on_diagonal = {n for k, n in zip(letters, shape) if k == letter}
            if len({sizes.get(letter, 1), size} - {1}) > 1 or len(on_diagonal) > 1:
                listed = ", ".join(map(str, shapes))
                raise ValueError(
                    f"{subscripts!r} does not fit the shapes {listed}: an axis has two lengths"
                )
            sizes[letter] = sizes.get(letter, 1) if size == 1 else size
    return inputs, output, sizes


def _parse(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks) or not all(map(_TERM.fullmatch, [*terms, right])):
        raise ValueError(f"{subscripts!r} is not letters and ... for each of {len(ranks)} operands")
    spans = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    for term, span, rank in zip(terms, spans, ranks):
        if span < 0 or (span and "..." not in term):
            raise ValueError(f"{term!r} does not name the {rank} axes of its operand")
    dots = "".join(map(chr, range(0x100, 0x100 + max(spans))))
    inputs = [term.replace("...", dots[len(dots) - span :]) for term, span in zip(terms, spans)]
    counts = Counter("".join(inputs))
    once = "".join(sorted(k for k, count in counts.items() if count == 1 and k not in dots))
    output = right.replace("...", dots) if arrow else dots + once
    if len(set(output)) < len(output) or not set(output) <= set(counts):
        raise ValueError(
            f"the output of {subscripts!r} repeats a letter, or has one that no input has"
        )
    return inputs, output


def _simplify(x: Tensor, letters: str, sizes: dict[str, int]) -> Term:
    """Take the diagonal of axes with one letter, and drop an axis that only broadcasts."""
    if 1 not in x.shape and len(set(letters)) == len(letters):
        return x, letters
    kept = "".join(dict.fromkeys(k for k, n in zip(letters, x.shape) if n == sizes[k]))
    shape = tuple(sizes[k] for k in kept)
    if len(set(letters)) == len(letters):
        return x if kept == letters else x.reshape(shape), kept
    steps = contiguous_layout(x).strides
    strides = tuple(sum(step for k, step in zip(letters, steps) if k == letter) for letter in kept)
    return as_strided(x, (strided(shape, strides, x.dtype), 0), contiguous_layout(x)), kept


def _cheapest_pair(terms: list[Term], output: str, sizes: dict[str, int]) -> tuple[int, int, str]:
    """Return the indices of the two terms whose product saves most memory, and its letters."""
    if len(terms) == 2:
        return 0, 1, output
    uses = Counter("".join([output, *(letters for _, letters in terms)]))

    def cost(i: int, j: int) -> tuple[int, int, int, str]:
        own = Counter(terms[i][1] + terms[j][1])
        kept = "".join(k for k in own if uses[k] > own[k])
        return math.prod(sizes[k] for k in kept) - terms[i][0].size - terms[j][0].size, i, j, kept

    return min(cost(i, j) for j in range(len(terms)) for i in range(j))[1:]


def _sum_and_permute(term: Term, wanted: str) -> Tensor:
    """Sum over the letters that are not wanted, and put the others in order."""
    x, letters = term
    if letters == wanted:
        return x
    if gone := tuple(axis for axis, k in enumerate(letters) if k not in wanted):
        x, letters = x.sum(gone), "".join(k for k in letters if k in wanted)
    return x if letters == wanted else permute(x, tuple(map(letters.index, wanted)))


def _contract(a: Term, b: Term, kept: str, sizes: dict[str, int]) -> Term:
    batch = "".join(k for k in kept if k in a[1] and k in b[1])
    inner = "".join(k for k in a[1] if k in b[1] and k not in kept)
    rows, cols = (
        "".join(k for k in letters if k in kept and k not in batch) for _, letters in (a, b)
    )

    def matrices(term: Term, *merged: str) -> Tensor:
        lengths = [math.prod(map(sizes.__getitem__, letters)) for letters in (*batch, *merged)]
        x = _sum_and_permute(term, batch + "".join(merged))
        return x if len(lengths) == x.ndim and all(merged) else x.reshape(lengths)

    if batch and not (rows or cols):  # many separate dot products
        return (matrices(a, inner) * matrices(b, inner)).sum(-1), batch
    left, right = matrices(a, rows, inner), matrices(b, inner, cols)
    letters = batch + rows + cols
    return (left @ right if inner else left * right).reshape([sizes[k] for k in letters]), letters
