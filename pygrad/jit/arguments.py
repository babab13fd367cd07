"""A call's arguments, and the key that like calls share."""

from types import MethodType
from typing import Any

from ..graph import mode
from ..kernels import dispatch
from ..tensor import Tensor
from . import trees
from .errors import jit_error, users_line
from .trees import PLAIN


def plain_key(args: Any) -> Any:
    """Return the key if all are untracked tensors on memory of their own, as is usual."""
    key: Any = (mode.grad_enabled, dispatch.generation)
    storages = []
    for x in args:
        if x.__class__ is not Tensor or x._node is not None or x._grad is not None:
            return None
        array = x._array
        if array.storage in storages or (x if x._base is None else x._base)._origin:
            return None
        key += (array.layout,)
        storages.append(array.storage)
    return key


class Arguments:
    """`args` and `kwargs` have tensors in place of arrays. `objects` count by their identity."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.tensors: list[Tensor] = []
        self.objects: list[Any] = []
        self.copied: list[int] = []  # the tensors that stand for arrays
        self._memories: list[Any] = []
        self.args = [trees.rebuild(x, self._take) for x in args]
        self.kwargs = kwargs and trees.rebuild(kwargs, self._take)
        self.key = ((not kwargs and plain_key(self.args)) or self._full_key()) + tuple(self.copied)

    def _take(self, x: Any) -> Any:
        if not isinstance(x, Tensor):
            if trees.is_array(x):
                self.copied.append(len(self.tensors))
                self.tensors.append(Tensor(x))
                return self.tensors[-1]
            if type(x) is MethodType:  # each mention makes a new one
                self.objects += (x.__self__, x.__func__)
            elif not isinstance(x, PLAIN) and type(x) is not slice:
                self.objects.append(x)
            return x
        if not x.is_leaf:
            if mode.grad_enabled:
                raise jit_error(
                    f"an argument of shape {x.shape} was computed from tensors that need a "
                    "gradient, and replay builds no graph back to them",
                    "Compute it inside the function, or pass its .detach().",
                    users_line(),
                )
            x = x.detach()
        memory, logits = (None, None) if x._node else trees.memory_of(x)
        if memory:
            x = trees.revived(x._array, memory, logits)
            self._memories.append((len(self.tensors), memory))
        self.tensors += [x] if logits is None else [x, Tensor._wrap(logits)]
        return x

    def _full_key(self) -> Any:
        notes = []
        same_tensor: dict[int, int] = {}
        same_storage: dict[Any, int] = {}
        for i, x in enumerate(self.tensors):
            first = same_storage.setdefault(x._array.storage, i)
            distance = x._array.address - self.tensors[first]._array.address
            sharing = same_tensor.setdefault(id(x), i), first, distance
            hooks = x._node and x._node.hooks and tuple(x._node.hooks)
            notes.append(
                (type(x), x._array.layout, x._node is None, x._grad is None, hooks or None, sharing)
            )
        structure = trees.signature((self.args, self.kwargs), _identity)
        return mode.grad_enabled, dispatch.generation, structure, *notes, *self._memories


def _identity(x: object) -> object:
    if type(x) is MethodType:
        return id(x.__self__), id(x.__func__)
    return isinstance(x, Tensor) or id(x)
