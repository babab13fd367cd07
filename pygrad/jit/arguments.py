"""A call's arguments, and their cache key: all about them that a recording depends on."""

from collections.abc import Sequence
from types import MethodType
from typing import Any, TypeAlias

from ..graph import mode
from ..kernels import dispatch
from ..kernels.memory import Storage
from ..kernels.precision import precision
from ..tensor import Tensor
from . import trees
from .errors import jit_error, users_line

Key: TypeAlias = tuple[object, ...]


def fast_key(args: Sequence[Any]) -> Key | None:
    """Return the key of the usual call, or None if the call is not of that kind.

    In the usual call, each argument is a tensor that has no graph, gradient or provenance,
    and shares memory with no other.
    """
    key: Key = (mode.grad_enabled, dispatch.generation, precision.in_bfloat16)
    storages = []
    for x in args:
        if x.__class__ is not Tensor or x._node is not None or x._grad is not None:
            return None
        array = x._array
        if array.storage in storages or (x if x._base is None else x._base)._provenance:
            return None
        key += (array.layout,)
        storages.append(array.storage)
    return key


class Arguments:
    """The arguments of any call. The body gets `args` and `kwargs`, with tensors for arrays."""

    def __init__(self, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        self.tensors: list[Tensor] = []  # the inputs of the program
        self.copied: list[int] = []  # the indices of those that were copied from arrays
        self.objects: list[object] = []  # the arguments that are keyed by identity
        self._provenances: list[object] = []  # of the tensors that are probabilities
        self.args = [trees.rebuild(x, self._convert) for x in args]
        self.kwargs = trees.rebuild(kwargs, self._convert) if kwargs else kwargs
        key = None if kwargs else fast_key(self.args)
        self.key: Key = (key or self._full_key()) + tuple(self.copied)

    def _convert(self, x: Any) -> object:
        """Note one leaf of the arguments, and return what the body gets in its place."""
        if not isinstance(x, Tensor):
            if trees.is_array(x):
                self.copied.append(len(self.tensors))
                self.tensors.append(Tensor(x))
                return self.tensors[-1]
            if type(x) is MethodType:  # each `owner.method` makes a new object
                self.objects += (x.__self__, x.__func__)
            elif not isinstance(x, trees.IMMUTABLE) and type(x) is not slice:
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
        # A probability's provenance holds its logits, for the losses. They are one more input.
        provenance, logits = (None, None) if x._node else trees.provenance_of(x)
        if provenance:
            x = trees.with_provenance(x._array, provenance, logits)
            self._provenances.append((len(self.tensors), provenance))
        self.tensors += [x] if logits is None else [x, Tensor._wrap(logits)]
        return x

    def _full_key(self) -> Key:
        tensor_keys = []
        first_with_id: dict[int, int] = {}
        first_with_storage: dict[Storage, int] = {}
        for i, x in enumerate(self.tensors):
            array, node = x._array, x._node
            first = first_with_storage.setdefault(array.storage, i)
            offset = array.address - self.tensors[first]._array.address
            aliasing = first_with_id.setdefault(id(x), i), first, offset
            hooks = tuple(node.hooks) if node and node.hooks else None
            tensor_keys.append(
                (type(x), array.layout, node is None, x._grad is None, hooks, aliasing)
            )
        structure = trees.signature((self.args, self.kwargs), _leaf_key)
        return (
            mode.grad_enabled,
            dispatch.generation,
            precision.in_bfloat16,
            structure,
            *tensor_keys,
            *self._provenances,
        )


def _leaf_key(x: object) -> object:
    if type(x) is MethodType:
        return id(x.__self__), id(x.__func__)
    return Tensor if isinstance(x, Tensor) else id(x)
