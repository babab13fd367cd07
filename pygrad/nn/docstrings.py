"""Completes a docstring's Args section, so that a family of layers explains each argument once."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import TypeVar

_Documented = TypeVar("_Documented", bound=Callable[..., object])

_COMMON = {
    "input": "Values, of any shape.",
    "inplace": "Ignored, and accepted so that PyTorch code runs. The input is never changed.",
    "reduction": '"mean", "sum", or "none" to return each loss.',
    "device": 'None or "cpu".',
    "dtype": "The dtype of the parameters, or None for the default float.",
}
_ARGS_SECTION = re.compile(r"^Args:\n((?:    .*\n)+)\n", re.M)
_ARGUMENT = re.compile(r"^    (\w+): (.*(?:\n        .*)*)", re.M)
_LATER_SECTION = re.compile(r"^(?=(?:Call|Attributes|Returns|Raises|Example):$)", re.M)


def _explained_in(thing: object) -> dict[str, str]:
    section = _ARGS_SECTION.search(inspect.cleandoc(thing.__doc__ or ""))
    return dict(_ARGUMENT.findall(section[1])) if section else {}


def args_from(*sources: object) -> Callable[[_Documented], _Documented]:
    """Explain the arguments that a docstring leaves out, in the words of the sources."""

    def complete(thing: _Documented) -> _Documented:
        texts = dict(_COMMON)
        for source in (*sources, thing):
            texts |= _explained_in(source)
        names = inspect.signature(thing).parameters
        if thing.__doc__ and names:  # `python -OO` drops docstrings
            section = "".join(f"    {name}: {texts[name]}\n" for name in names)
            rest = _ARGS_SECTION.sub("", inspect.cleandoc(thing.__doc__))
            before, after = _LATER_SECTION.split(rest, maxsplit=1)
            thing.__doc__ = f"{before}Args:\n{section}\n{after}"
        return thing

    return complete
