"""`vmap`: its axes and trees. `autograd.batch` does the work."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ..autograd.batch import Batch
from ..jit import boundary, trees
from ..jit.boundary import Function
from ..kernels.layout import normalize_axis
from ..ops import provenance, views
from ..tensor import Tensor, as_tensor
from .arguments import has_tensors, map_arrays, to_tensor


def vmap(
    function: Function,
    in_axes: Any = 0,
    out_axes: Any = 0,
    *,
    randomness: Literal["different", "same", "error"] = "different",
    in_dims: Any = 0,
    out_dims: Any = 0,
) -> Function:
    """Return a function g that applies f to each example: g(x)[i] = f(x[i]).

    f runs once, on tensors with the shapes of one example, and each of its ops works on all the
    examples. So Python cannot read a value that differs between them, as `if` and `item` would.

    Args:
        function: The f to map. It gets tensors, and returns a tensor or a tree of them.
        in_axes: The axis of the examples in each argument, or None for an argument that they share.
            Give one for all, or a tuple with one for each. Inside that, a dict, list or tuple gives
            one for each item of such an argument. Keyword arguments are shared, and hold no arrays.
        out_axes: Where that axis goes in each result, in the same form.
        randomness: Whether each example gets "different" random draws, or the "same", or an "error"
            is raised. This covers pygrad's draws. One by NumPy or Python is made once for all.
        in_dims: PyTorch's name for `in_axes`.
        out_dims: PyTorch's name for `out_axes`.

    Returns:
        A function with the arguments of f. It gives NumPy arrays, or tensors if it is given a
        tensor or is called inside another transform.

    Raises:
        RuntimeError: From a call, if f reads a mapped value, or writes one outside itself.

    Example:
        >>> def loss(w, x):
        ...     return (w @ x) ** 2
        >>> pg.vmap(pg.grad(loss), in_axes=(None, 0))([1.0, 1.0], [[1.0, 0.0], [1.0, 2.0]])
        array([[ 2.,  0.],
               [ 6., 12.]])
    """
    if not callable(function):
        raise TypeError(f"vmap takes a function, not a {type(function).__name__}")
    if randomness not in ("different", "same", "error"):
        raise ValueError(f"randomness is 'different', 'same' or 'error', not {randomness!r}")
    in_axes, out_axes = _axes("in", in_axes, in_dims), _axes("out", out_axes, out_dims)
    convert_inner = boundary.converter_of(function)

    def along_arguments(args: Sequence[object], visit: Callable[[int | None, Any], object]) -> Any:
        axes = in_axes if trees.is_container(in_axes) else [in_axes] * len(args)
        return _along(axes, list(args), visit, "in_axes")

    def convert(args: Sequence[object]) -> tuple[list[object], bool]:
        given, found = convert_inner(args) if convert_inner else (list(args), False)
        return along_arguments(given, _to_tensors), found or has_tensors(args)

    def mapped(*args: object, **kwargs: object) -> object:
        if has_tensors(trees.rebuild(kwargs, _shared_tensor)):
            raise TypeError(
                "JAX maps an array that is passed by keyword, and PyTorch does not; pass it by "
                "position, with an entry in in_axes"
            )
        inputs = _Leaves()
        template = along_arguments(args, inputs.take_arguments)
        if len(counts := {len(x) for x in inputs.tensors}) != 1:
            found = f"these have lengths {sorted(counts)}" if counts else "there are none"
            raise ValueError(f"vmap needs mapped axes of one length, but {found}")
        batch, outputs = Batch(counts.pop(), randomness), _Leaves()

        def take_result(axis: int | None, tree: object) -> object:
            if axis is not None:
                return trees.rebuild(tree, lambda y: outputs.take(axis, y))
            if any(batch.is_mapped(y._array) for y in trees.take_tensors(tree)[1]):
                raise ValueError("out_axes is None for a result that differs between examples")
            return tree

        with batch.running():
            examples = inputs.restored(list(map(batch.example, inputs.tensors)))
            result = function(*trees.put_tensors(template, examples), **kwargs)
            template = _along(out_axes, result, take_result, "out_axes")
            results = outputs.restored(batch.results(outputs.tensors))
        moved = [_moved(y, 0, axis) for y, axis in zip(results, outputs.axes)]
        return trees.put_tensors(template, moved)

    return boundary.transform(function, mapped, convert)


def _axes(side: str, axes: object, dims: object) -> object:
    """Return a checked copy of whichever was given."""
    if axes != 0 and dims != 0:
        raise TypeError(f"{side}_axes and {side}_dims are one option; give only one")
    return trees.rebuild(
        axes if dims == 0 else dims, lambda i: i if i is None else operator.index(i)
    )


def _along(axes: Any, tree: Any, function: Callable[[int | None, Any], object], role: str) -> Any:
    """Return a tree with function(axis, part) for each part to which `axes` gives one axis."""
    if not trees.is_container(axes):
        return function(axes, tree)
    wanted, found = _outline(axes), _outline(tree)
    if wanted != found:
        raise ValueError(f"{role} has {axes}, which is for {wanted}, where there is {found}")
    ordered = [axes[key] for key in tree] if isinstance(tree, dict) else axes
    items = [_along(axis, x, function, role) for axis, x in zip(ordered, trees.items_of(tree))]
    return trees.with_items(tree, items)


def _outline(x: Any) -> str:
    if not trees.is_container(x):
        return "one value"
    return f"a dict of {sorted(x, key=repr)}" if isinstance(x, dict) else f"a sequence of {len(x)}"


def _shared_tensor(x: object) -> object:
    """A shared array becomes a tensor too, so that a mapped integer can index it."""
    return Tensor(x) if type(x) is np.ndarray and x.dtype.kind in "biuf" else x


def _to_tensors(axis: int | None, tree: object) -> object:
    return trees.rebuild(tree, _shared_tensor) if axis is None else map_arrays(to_tensor, tree)


def _moved(x: Tensor, source: int, target: int) -> Tensor:
    source, target = normalize_axis(source, x.ndim), normalize_axis(target, x.ndim)
    order = [axis for axis in range(x.ndim) if axis != source]
    return x if source == target else views.permute(x, (*order[:target], source, *order[target:]))


class _Leaves:
    """The tensors that go into or come out of a batch. A probability takes its logits along."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.axes: list[int] = []
        self._sources: list[tuple[str | None, bool]] = []  # an activation, and if it has logits

    def take(self, axis: int, value: Any) -> trees.Placeholder | None:
        """Add a leaf, and return what stands for it in a template."""
        if value is None:
            return None
        x = as_tensor(value) if isinstance(value, float) else to_tensor(value)
        logits = provenance.logits_of(x)
        self.tensors += [x] if logits is None else [x, logits]
        self._sources.append((provenance.activation_of(x), logits is not None))
        self.axes.append(axis)
        return trees.Placeholder(len(self.axes) - 1)

    def take_arguments(self, axis: int | None, tree: object) -> object:
        """Add the leaves of an argument, with the examples' axis first."""
        if axis is None:
            return tree

        def take(x: Tensor) -> object:
            if not -x.ndim <= axis < x.ndim:
                raise ValueError(
                    f"vmap cannot map axis {axis} of an argument of shape {x.shape}; in_axes needs "
                    "None for an argument that the examples share"
                )
            return self.take(axis, _moved(x, axis, 0))

        return map_arrays(take, tree)

    def restored(self, tensors: list[Tensor]) -> list[Tensor]:
        """Return a tensor for each leaf, from one for each of `tensors`."""
        remaining, leaves = iter(tensors), []
        for activation, has_logits in self._sources:
            leaves.append(next(remaining))
            if activation:
                provenance.record(leaves[-1], activation, next(remaining) if has_logits else None)
        return leaves
