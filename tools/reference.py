"""Print docs/reference.md from the signatures and docstrings of the public names."""

import importlib
import inspect
import itertools
import re
from collections.abc import Iterator
from typing import Any

import pygrad
from pygrad.ops.pytorch_names import PyTorchNames

MODULES = (
    "", ".func", ".linalg", ".special", ".distributions", ".autograd", ".nn", ".nn.functional",
    ".nn.init", ".nn.utils", ".nn.utils.rnn", ".optim", ".optim.lr_scheduler", ".utils.data",
    ".callbacks", ".metrics", ".datasets", ".plot", ".sklearn", ".distributed", ".testing",
)  # fmt: skip
SECTION = re.compile(r"^(?:Args|Attributes|Returns|Yields|Raises|Example):$", re.M)


def _is_ours(value: Any) -> bool:
    return callable(value) and getattr(value, "__module__", "").startswith("pygrad")


def _public(module: Any) -> list[str]:
    own = [k for k, x in vars(module).items() if getattr(x, "__module__", "") == module.__name__]
    names = getattr(module, "__all__", own)
    return sorted(k for k in names if not k.startswith("_") and _is_ours(getattr(module, k)))


def _call(name: str, value: Any) -> str:
    if isinstance(value, property) or (inspect.isclass(value) and issubclass(value, Exception)):
        return name
    given = inspect.signature(value).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in given if p.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def _members(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    members = vars(value) if inspect.isclass(value) else {}
    if value is pygrad.Tensor:
        members = {**members, **vars(PyTorchNames)}
    for member, x in members.items():
        is_method = inspect.isfunction(x) or isinstance(x, property)
        is_listed = name == "Tensor" and member in dir(pygrad) and _is_ours(getattr(pygrad, member))
        if is_method and x.__doc__ and not member.startswith("_") and not is_listed:
            yield member, x


def public_names() -> Iterator[tuple[str, str, str | None, Any]]:
    """Yield (module, name, a method's name or None, the object) for all that is documented."""
    for module in (importlib.import_module(f"pygrad{name}") for name in MODULES):
        for name in _public(module):
            value = getattr(module, name)
            yield module.__name__, name, None, value
            yield from ((module.__name__, name, *member) for member in _members(name, value))


def _entry(names: list[str], value: Any, indent: str) -> Iterator[str]:
    description = SECTION.split(inspect.cleandoc(value.__doc__))[0].rstrip()
    summary, _, rest = description.partition("\n")
    others = "".join(f", **`{name}`**" for name in names[1:])
    yield f"{indent}- **`{_call(names[0], value)}`**{others} {summary}"
    yield from (f"{indent}  {line}".rstrip() for line in rest.splitlines())


def lines() -> Iterator[str]:
    """Yield the page."""
    yield "# Reference\n\n`make reference` writes this page from the docstrings."
    yield "`help(name)` also explains each argument, and gives an example."
    yield "The ops among the functions of `pygrad` are also methods of `Tensor`."
    for module, entries in itertools.groupby(public_names(), lambda entry: entry[0]):
        yield f"\n## {module}\n"
        names: dict[tuple[str | None, Any], list[str]] = {}  # of each thing, and of its class
        for _, name, member, value in entries:
            names.setdefault((member and name, value), []).append(member or name)
        for (owner, value), each in names.items():
            each.sort(key=lambda name: name != getattr(value, "__name__", None))
            yield from _entry(each, value, "  " if owner else "")


if __name__ == "__main__":
    print(*lines(), sep="\n")
