"""Modules that hold other modules, or parameters, as a list or a dict does.

Each item is an attribute, so it is found, named and saved like any other member.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Generic, TypeVar

from ..tensor import Tensor
from .module import Member, Module, Parameter

_Item = TypeVar("_Item", bound=Member)
_List = TypeVar("_List", bound="MemberList[Any]")


class Container(Module, Generic[_Item]):
    """The base of the modules that a saved file describes by their members, not their arguments."""

    _item_type: ClassVar[type] = Module
    #: The plain attributes that are saved too.
    _settings: ClassVar[tuple[str, ...]] = ()
    #: The attributes of the class that an item of the same name may hide.
    _may_be_hidden: ClassVar[tuple[str, ...]] = ()

    def _checked(self, name: object, item: object) -> Any:
        if self._item_type is Parameter and type(item) is Tensor:
            return Parameter(item)
        if not isinstance(item, self._item_type):
            wanted = "Module, such as nn.ReLU()" if self._item_type is Module else "Parameter"
            raise TypeError(
                f"item {name} of a {type(self).__name__} must be a {wanted}, not {item!r}"
            )
        return item

    def _add(self, name: str, item: object) -> None:
        if hasattr(self, name) and name not in self._may_be_hidden:
            raise ValueError(
                f"an item cannot be named {name!r}: {type(self).__name__} has that attribute"
            )
        setattr(self, name, self._checked(name, item))

    def _named(self) -> list[tuple[str, _Item]]:
        kind = self._item_type
        return [item for item in vars(self).items() if isinstance(item[1], kind)]


class MemberList(Container[_Item]):
    """The methods of a list. Items are named "0", "1", and so on."""

    def __init__(self, items: Iterable[Any] | None = None) -> None:
        self.extend(() if items is None else items)

    def append(self: _List, item: Any) -> _List:
        """Add an item at the end, and return this container."""
        return MemberList.extend(self, [item])  # an item may hide `self.extend`

    def extend(self: _List, items: Iterable[Any]) -> _List:
        """Add items at the end, and return this container."""
        numbers = [int(name) + 1 for name, _ in self._named() if name.isdecimal()]
        for number, item in enumerate(list(items), max([len(self), *numbers])):
            self._add(str(number), item)
        return self

    def insert(self: _List, index: int, item: Any) -> _List:
        """Put an item before the one at an index, number all anew, and return this container."""
        items = list(self)
        items.insert(index, self._checked(index, item))
        return self._replace_all(items)

    def pop(self, index: int | slice = -1) -> Any:
        """Remove and return an item, and number the rest anew."""
        removed = self[index]
        del self[index]
        return removed

    def _replace_all(self: _List, items: list[Any]) -> _List:
        for name, _ in self._named():
            del vars(self)[name]
        return self.extend(items)

    def _slice(self, index: slice) -> MemberList[_Item]:
        return type(self)(list(self)[index])

    def __len__(self) -> int:
        return len(self._named())

    def __iter__(self) -> Iterator[_Item]:
        return (item for _, item in self._named())

    def __getitem__(self, index: int | slice) -> Any:
        return self._slice(index) if isinstance(index, slice) else self._named()[index][1]

    def __setitem__(self, index: int, item: Any) -> None:
        setattr(self, self._named()[index][0], self._checked(index, item))

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._replace_all(items)

    def __iadd__(self: _List, items: Iterable[Any]) -> _List:
        return self.extend(items)

    def __add__(self, items: Iterable[Any]) -> MemberList[_Item]:
        return self._slice(slice(None)).extend(items)


class MemberDict(Container[_Item]):
    """The methods of a dict. An item is also an attribute of the same name."""

    def __init__(self, items: Mapping[str, Any] | Iterable[tuple[str, Any]] | None = None) -> None:
        self.update(() if items is None else items)

    def update(self, items: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        """Set items from a dict, or from (key, item) pairs."""
        for key, item in dict(items).items():
            self[key] = item

    def keys(self) -> list[str]:
        """Return the keys, in the order in which they were added."""
        return [key for key, _ in self._named()]

    def values(self) -> list[_Item]:
        """Return the items."""
        return [item for _, item in self._named()]

    def items(self) -> list[tuple[str, _Item]]:
        """Return (key, item) pairs."""
        return self._named()

    def get(self, key: str, default: Any = None) -> Any:
        """Return an item, or the default if there is none."""
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: str) -> _Item:
        """Remove and return an item."""
        item: _Item = self[key]
        del vars(self)[key]
        return item

    def clear(self) -> None:
        """Remove every item."""
        for key in self.keys():
            del self[key]

    def __len__(self) -> int:
        return len(self._named())

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __contains__(self, key: str) -> bool:
        return isinstance(vars(self).get(key), self._item_type)

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return vars(self)[key]

    def __setitem__(self, key: str, item: Any) -> None:
        # With a dot, two weights could have one name in the state dict, and one would be lost.
        if not isinstance(key, str) or not key or "." in key:
            raise ValueError(f"a {type(self).__name__}'s key is a string with no dot, not {key!r}")
        if key in self:
            setattr(self, key, self._checked(key, item))
        else:
            self._add(key, item)

    def __delitem__(self, key: str) -> None:
        self.pop(key)


class ModuleList(MemberList[Module]):
    """A list of modules, which is itself a module. A plain list works too.

    Args:
        modules: The first items, or None.

    Example:
        >>> layers = nn.ModuleList([nn.Linear(2, 2)]).append(nn.Linear(2, 1, bias=False))
        >>> list(layers.state_dict())
        ['0.weight', '0.bias', '1.weight']
    """

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__(modules)


class ModuleDict(MemberDict[Module]):
    """A dict of modules, which is itself a module. A plain dict works too.

    Args:
        modules: A dict or (key, module) pairs, or None. The keys are strings.

    Example:
        >>> parts = nn.ModuleDict({"head": nn.Linear(2, 1)})
        >>> parts["head"] is parts.head
        True
    """

    def __init__(
        self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None
    ) -> None:
        super().__init__(modules)


class ParameterList(MemberList[Parameter]):
    """A list of parameters, as a module. A plain tensor is copied into a Parameter.

    Args:
        values: The first items, or None.

    Example:
        >>> list(nn.ParameterList([pg.ones(2), pg.ones(3)]).state_dict())
        ['0', '1']
    """

    _item_type = Parameter

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__(values)


class ParameterDict(MemberDict[Parameter]):
    """A dict of parameters, as a module. A plain tensor is copied into a Parameter.

    Args:
        parameters: A dict or (key, parameter) pairs, or None. The keys are strings.

    Example:
        >>> nn.ParameterDict({"scale": pg.ones(2)})["scale"]
        Parameter([1., 1.], requires_grad=True)
    """

    _item_type = Parameter

    def __init__(
        self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None = None
    ) -> None:
        super().__init__(parameters)
