"""The Tensor: an array that can record how it was computed.

Two methods make backpropagation work. Every op calls `_apply`, which adds a node to the graph, and
`backward` walks that graph and fills `.grad`. The ops themselves are in `ops/`.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from .devices import check_device
from .graph import LEAF, Node, Op, mode, walk
from .hints import with_hint_descriptors
from .kernels import dtypes
from .kernels.array import Array
from .kernels.dispatch import constant, download, planner, this_thread, to_array, zero_or_one
from .kernels.dtypes import DType, NDArray, TensorLike
from .kernels.elementwise import copy
from .kernels.layout import Shape, Size
from .kernels.memory import Storage, next_sequence_number
from .ops import (
    activations,
    arithmetic,
    arrange,
    counting,
    dialects,
    elementwise,
    graph_breaks,
    indexing,
    inplace,
    interop,
    linalg,
    ordering,
    products,
    provenance,
    reductions,
    running,
    scatter,
    shapes,
    views,
)
from .ops.graph_breaks import watching
from .ops.interop import on_demand, operators
from .ops.pytorch_names import PyTorchNames
from .ops.table import KERNELS, Binary, Unary

_new = object.__new__
_Hook = TypeVar("_Hook")


@with_hint_descriptors
class Tensor(elementwise.UnaryMethods, PyTorchNames):
    """An n-dimensional array. With `requires_grad`, `backward` finds gradients with respect to it.

    `data` is copied. NumPy arrays keep their dtype; Python floats take the default, float32.

    Args:
        data: A number, nested lists, a NumPy array or a tensor.
        requires_grad: Whether `backward` should fill `.grad`. Python ints then become floats.
        dtype: float32, float64, an integer type or bool. None takes it from the data.

    Raises:
        TypeError: If the dtype is not one of those, if integers or bools need a gradient, or if
            `data` is a tensor whose gradient the copy would drop (use `clone` or `detach`).

    Example:
        >>> x = Tensor([1.0, 2.0, 3.0], requires_grad=True)
        >>> (x * x).sum().backward()
        >>> x.grad
        Tensor([2., 4., 6.])
    """

    __slots__ = ("__dict__", "__weakref__", "_array", "_node")
    _array: Array  # the values
    _node: Node | None  # its place in the graph; None unless the tensor needs a gradient
    _grad: Tensor | None = None

    # Bookkeeping for views, writes in place, losses and jit. Skip it on a first reading.
    _base: Tensor | None = None  # for a view, the tensor whose memory it shares
    _parent_view: Tensor | None = None  # the view this was taken from, if that one has no node
    _views: dict[weakref.ref[Tensor], None] | None = None  # a base's live views, in order
    _aliases: dict[weakref.ref[Tensor], int] | None = None  # what `detach` has returned, and when
    _elements: dict[weakref.ref[Tensor], None] | None = None  # see `ops/scalars.py`
    _is_alias = False
    _frozen_node: Node | None = None  # a leaf's node, with its hooks, while requires_grad is off
    _is_exposed = False  # True on a `.grad` that the user may hold, so replay must not reuse it
    _provenance: provenance.Provenance | None = None

    def __init__(
        self, data: TensorLike, requires_grad: bool = False, dtype: DTypeLike | None = None
    ) -> None:
        if requires_grad is not False and not isinstance(requires_grad, bool | np.bool):
            raise TypeError(
                f"requires_grad is True or False, not {requires_grad!r}; pass a dtype as dtype=, "
                "and for a shape, write pg.empty(rows, columns)"
            )
        if isinstance(data, Tensor) and (data._node is None or not mode.grad_enabled):
            self._array = copy(data._array, None if dtype is None else dtypes.supported(dtype))
        else:
            int_dtype = dtypes.default_float if requires_grad else None
            self._array = to_array(data, dtype, int_dtype=int_dtype)
        self._node = None
        if requires_grad:
            self.requires_grad_()

    # Recording the graph.

    @staticmethod
    def _wrap(array: Array, node: Node | None = None) -> Tensor:
        """Return a tensor on an array's own memory, without the copy that `__init__` makes."""
        tensor = _new(Tensor)
        tensor._array = array
        tensor._node = node
        return tensor

    @staticmethod
    def _apply(
        op: Op,
        array: Array,
        inputs: Sequence[Tensor],
        saved: Sequence[Tensor | Array | None] = (),
        options: Sequence[object] = (),
    ) -> Tensor:
        """Return an op's result as a tensor, and record the op if an input needs a gradient.

        `saved` and `options` are what the op's gradient rule will be given.
        """
        result = _new(Tensor)
        result._array = array
        result._node = None
        for x in inputs:
            if x._node is not None:
                if mode.grad_enabled:
                    parents = []
                    for tensor in inputs:  # a comprehension would cost a call
                        parents.append(tensor._node)
                    result._node = Node(op, array.layout, parents, saved, options)
                elif watching:  # under `no_grad`: tell `pg.grad` that these lose their gradient
                    for tensor in inputs:
                        graph_breaks.report(tensor)
                break
        return result

    # Computing gradients.

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow to or through this tensor."""
        return self._node is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.requires_grad_(wanted)

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded op made this tensor."""
        return self._node is None or self._node.op is LEAF

    @property
    def grad_fn(self) -> interop.GradFn | None:
        """The recorded op that made this tensor, with its `name()` and `next_functions`."""
        return None if self._node is None or self.is_leaf else interop.GradFn(self._node)

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Start or stop collecting this leaf's gradient, and return it.

        Args:
            requires_grad: True to start, False to stop.

        Raises:
            TypeError: On starting, if the tensor does not hold floats.
            RuntimeError: On stopping, if the tensor is not a leaf.

        Example:
            >>> pg.ones(2).requires_grad_()
            Tensor([1., 1.], requires_grad=True)
        """
        if requires_grad and self._node is None:
            if self.dtype.kind != "f":
                fix = "" if self.ndim else ". Tensor(n) is the number n; pg.empty(n) has n elements"
                raise TypeError(f"only floats have gradients, not {self.dtype}; use .astype{fix}")
            if self._frozen_node is not None:
                self._node = self._frozen_node
            else:
                self._node = Node(LEAF, self._array.layout)
            self._node.owner = weakref.ref(self)
            if self._base is not None:
                provenance.forget_base(self)
        elif not requires_grad and self._node is not None:
            if not self.is_leaf:
                raise RuntimeError("only a leaf can stop needing a gradient; use .detach()")
            self._node.owner = None
            self._frozen_node, self._node = self._node, None
        return self

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients from each `backward` since this was last None."""
        if self._grad is not None:
            self._grad._is_exposed = True
        return self._grad

    @grad.setter
    def grad(self, value: TensorLike | None) -> None:
        if value is not None:
            value = self._as_like_self(value, "a gradient")
            layout = value._array.layout
            if not (layout.contiguous and value._array.storage.writable):
                value = value.clone()
            value._is_exposed = True
        self._grad = value

    def backward(
        self,
        gradient: TensorLike | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensor | Iterable[Tensor] | None = None,
    ) -> None:
        """Add d(Σ self · gradient) / d(leaf) to `.grad` of every leaf that this came from.

        The graph's saved values are freed unless `retain_graph`. With `create_graph`, the
        gradients can be differentiated in turn.

        Args:
            gradient: The gradient of the final result with respect to this tensor, in this tensor's
                shape. None means 1, and needs a tensor of one element.
            retain_graph: Whether to keep the saved values for another backward pass. None follows
                `create_graph`.
            create_graph: Whether to record the backward pass too, for higher derivatives.
            inputs: The only tensors whose `.grad` to add to. None means all the leaves.

        Raises:
            RuntimeError: If this tensor needs no gradient, if it has several elements and
                `gradient` is None, or if a saved value has been freed or overwritten.

        Example:
            >>> x = Tensor(3.0, requires_grad=True)
            >>> (x * x).backward()
            >>> x.grad
            Tensor(6.)
            >>> (x * 10).backward()  # gradients add up
            >>> x.grad
            Tensor(16.)
        """
        if this_thread.tracer is not None:
            this_thread.tracer.on_backward(self._node)
        if watching and not create_graph:
            graph_breaks.report(self, "backward without create_graph=True")

        root, grad_output = self._root_and_gradient(gradient)
        if gradient is not None:
            grad_output = grad_output.clone()  # it may be a `.grad`, which is about to change
        targets = None if inputs is None else _nodes_to_fill(inputs)
        retain = create_graph if retain_graph is None else retain_graph
        used: set[Storage] = set()
        for node, g in walk([(root, grad_output)], targets, retain, create_graph).items():
            leaf = node.owner() if node.owner is not None else None
            if leaf is None:  # nobody holds the tensor any more
                continue
            if leaf._grad is None:
                leaf._grad = g._unshared(used)
            elif create_graph:
                leaf.grad = leaf._grad + g
            elif leaf._grad._node is not None:  # left by an earlier create_graph=True
                leaf.grad = leaf._grad.detach() + g
            else:
                leaf._grad._accumulate(g)

    def _accumulate(self, g: Tensor) -> None:
        """Do self += g, outside the graph."""
        KERNELS["add"].into(self._array, self._array, g._array)

    def _root_and_gradient(self, gradient: TensorLike | None) -> tuple[Node, Tensor]:
        """Return where a backward walk starts, and the gradient it starts with."""
        if self._node is None:
            raise RuntimeError(
                "this tensor has no gradient to pass back: nothing it came from has "
                "requires_grad=True, or it was computed under no_grad"
            )
        if gradient is not None:
            return self._node, self._as_like_self(gradient, "the starting gradient")
        layout = self._array.layout
        if layout.size != 1:
            raise RuntimeError(
                f"backward starts from one number, not shape {self.shape}; take .sum() or .mean() "
                "first, or pass a gradient of that shape"
            )
        one = zero_or_one(True, layout.dtype)  # d self / d self
        return self._node, self._wrap(one.view(layout))

    def _unshared(self, used: set[Storage]) -> Tensor:
        """Return this gradient in memory of its own: a rule may send one tensor to two inputs."""
        array = self._array
        is_unshared = array.storage.writable and array.storage not in used and self._node is None
        used.add(array.storage)
        if is_unshared and array.layout.contiguous:
            return self if self._base is None else self._wrap(array)
        copied = self._wrap(copy(array))
        if self._node is not None:
            copied._node = Node(views.COPY, copied._array.layout, [self._node])
            copied._is_exposed = True  # replay cannot rebuild its graph, so must not reuse it
        return copied

    def retain_grad(self) -> None:
        """Have `backward` fill `.grad` here too, though this is not a leaf.

        Example:
            >>> y = Tensor(3.0, requires_grad=True) + 1
            >>> y.retain_grad()
            >>> (y * y).backward()
            >>> y.grad
            Tensor(8.)
        """
        self._node_for_gradient("retain_grad").owner = weakref.ref(self)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> Handle:
        """Call hook(gradient) in each backward pass. If it returns a tensor, that is used.

        Args:
            hook: Takes a copy of the gradient, and returns None or a tensor of the same shape.

        Returns:
            A handle, whose `remove()` takes the hook off again.

        Example:
            >>> x = Tensor([1.0, 5.0], requires_grad=True)
            >>> handle = x.register_hook(lambda g: g.clip(-3, 3))
            >>> (x * x).sum().backward()
            >>> x.grad
            Tensor([2., 3.])
        """

        def hook_on_a_copy(g: Tensor) -> Tensor:
            result = hook(g.clone())  # the hook may keep or change what it sees
            return g if result is None else g._as_like_self(result, "a hook's result").clone()

        hook_on_a_copy.__wrapped__ = hook  # type: ignore[attr-defined]
        node = self._node_for_gradient("register_hook")
        if not node.hooks:
            node.hooks = {}
        return Handle(node.hooks, hook_on_a_copy)

    def _node_for_gradient(self, action: str) -> Node:
        """Return the node, or raise if no gradient will reach it."""
        if self._node is None:
            raise RuntimeError(f"{action} needs a tensor with requires_grad=True")
        if self._node.hooks is provenance.BYPASSED:
            raise RuntimeError(
                f"{action} is too late: a loss has computed from this tensor's logits, and its "
                "gradient goes straight to them; call .retain_grad() here before the loss"
            )
        return self._node

    def _clear_grad(self, set_to_none: bool) -> None:
        if set_to_none or self._grad is None:
            self._grad = None
        else:
            if self._grad._node is not None:
                self.grad = self._grad.detach()
            self._grad.zero_()

    def _as_like_self(self, value: object, role: str) -> Tensor:
        """Return a value as a tensor of this dtype, or raise if its shape differs."""
        tensor = self._operand(value)
        if tensor._array.layout is self._array.layout:
            return tensor
        if tensor.shape != self.shape:
            raise ValueError(f"{role} has shape {tensor.shape}, but its tensor has {self.shape}")
        return tensor._cast(self.dtype)

    # The rest is not about backpropagation. First, shapes and values.

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._array.layout.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._array.layout.shape)

    @property
    def size(self) -> Size:
        """The number of elements. As in PyTorch, `size()` is the shape and `size(0)` a length."""
        return self._array.layout.public_size

    @property
    def dtype(self) -> DType:
        """The NumPy dtype of the elements."""
        return self._array.layout.dtype

    @property
    def T(self) -> Tensor:
        """The view with the axes reversed."""
        return shapes.transpose(self)

    @property
    def mT(self) -> Tensor:
        """The view with the last two axes exchanged."""
        return shapes.swapaxes(self, -2, -1)

    @property
    def data(self) -> Tensor:
        """The same memory outside the graph.

        Assigning to it copies values into this tensor and its views. What `.data` or `detach`
        returned before keeps the old values, so it can serve as a backup.
        """
        return self.detach()

    @data.setter
    def data(self, value: object) -> None:
        if not (isinstance(value, Tensor) and value._array is self._array):
            if watching and isinstance(value, Tensor):
                graph_breaks.report(value, "assigning it to .data")
            inplace.set_data(self, self._as_like_self(value, "the new data"))

    @property
    def is_sparse(self) -> bool:
        """Whether only some rows are stored, as in the gradient of `Embedding(sparse=True)`."""
        return False

    def to_dense(self) -> Tensor:
        """Return a sparse gradient as an ordinary tensor, and any other tensor as it is.

        Example:
            >>> pg.ones(2).to_dense()
            Tensor([1., 1.])
        """
        return self

    def _stored(self) -> Tensor:
        """Return the values that are stored. They have its norm, and scaling them scales it."""
        return self

    def _set_array(self, array: Array) -> None:
        """Move a leaf to other memory, which may have another dtype."""
        self._array, self._base, self._provenance = array, None, None
        array.storage.version = next_sequence_number()  # a graph that saved the old values is stale
        for node in filter(None, (self._node, self._frozen_node)):
            node.layout = array.layout
        self.grad = None if self._grad is None else self._grad.detach()

    def numpy(self, *, force: bool = False) -> NDArray:
        """Return a NumPy copy.

        Args:
            force: Has no effect, as a tensor in the graph is copied too.
        """
        if watching:
            graph_breaks.report(self, graph_breaks.TO_PYTHON)
        return download(self._array)

    def tolist(self) -> Any:
        """Return the values as nested lists."""
        return self.numpy().tolist()

    def item(self) -> Any:
        """Return the only element as a Python number."""
        if watching:
            graph_breaks.report(self, graph_breaks.TO_PYTHON)
        return interop.scalar(self)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-d tensor has no length and no rows")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: object) -> bool:
        is_equal = self.__eq__(value)
        return is_equal is not NotImplemented and bool(is_equal.any())

    def __eq__(self, other: object) -> Tensor:  # type: ignore[override]
        if other is None or isinstance(other, str):
            return NotImplemented
        return elementwise.equal(self, other)

    def __ne__(self, other: object) -> Tensor:  # type: ignore[override]
        if other is None or isinstance(other, str):
            return NotImplemented
        return elementwise.not_equal(self, other)

    def __pos__(self) -> Tensor:
        return self.astype(self.dtype)

    __hash__ = object.__hash__
    __bool__, __int__, __float__ = interop.to_bool, interop.to_int, interop.to_float
    __index__, __array__, __reduce__ = interop.to_index, interop.to_array, interop.to_pickle
    __repr__, __format__ = interop.to_repr, interop.to_formatted
    __dlpack__, __dlpack_device__ = interop.to_dlpack, interop.dlpack_device
    # Once loaded, that module puts its own functions in the place of these two.
    __array_ufunc__: Callable[..., object] = on_demand("numpy_dispatch.array_ufunc")
    __array_function__: Callable[..., object] = on_demand("numpy_dispatch.array_function")

    # Turning numbers, lists and arrays into an op's operands.

    def _operand(self, value: Any) -> Tensor:
        """Return a value as a tensor to combine with this one. Plain numbers take its dtype."""
        kind, dtype = value.__class__, self._array.layout.dtype
        if kind is float or kind is int or kind is bool:
            if kind is float and dtype.kind != "f":
                dtype = dtypes.python_floats()
            # `_number` is cached. 1, 1.0 and True are equal as keys, and so are 0.0 and -0.0, so
            # the last argument separates them.
            return _number(value, dtype, kind if value else repr(value))
        if isinstance(value, Tensor):
            return value
        if isinstance(value, np.generic) and value.dtype.kind in "biuf":
            return self._operand(value.item())
        if kind is Size:
            return self._operand(int(value))
        return self._wrap(to_array(value, float_dtype=dtype if dtype.kind == "f" else None))

    def _comparison_operand(self, value: object) -> Tensor:
        """Like `_operand`, but a Python float compared with integers stays float64, unrounded."""
        operand = self._operand(value)
        if operand.dtype.kind == "f" and self.dtype.kind != "f":
            return _number(1.0, dtypes.FLOAT64, float)._operand(value)
        return operand

    @staticmethod
    def _as_tensor(value: TensorLike) -> Tensor:
        return value if isinstance(value, Tensor) else Tensor(value)

    @staticmethod
    def _operands(*values: Any) -> list[Tensor]:
        """Return values as tensors to combine with each other."""
        if set(map(type, values)) == {Tensor}:
            return list(values)
        dtype_source = next((v for v in values if isinstance(v, Tensor | np.ndarray)), values[0])
        first = Tensor._as_tensor(dtype_source)
        return [first if value is dtype_source else first._operand(value) for value in values]

    # The ops, as operators and methods.

    __sub__: ClassVar[Binary]  # mypy meets uses of these before it has inferred their types
    __pow__: ClassVar[Binary]
    __neg__: ClassVar[Unary]
    __add__, __radd__, __iadd__ = operators(elementwise.add)
    __sub__, __rsub__, __isub__ = operators(elementwise.subtract)
    __mul__, __rmul__, __imul__ = operators(elementwise.multiply)
    __truediv__, __rtruediv__, __itruediv__ = operators(elementwise.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = operators(elementwise.floor_divide)
    __mod__, __rmod__, __imod__ = operators(elementwise.remainder)
    __pow__, __rpow__, __ipow__ = operators(elementwise.power)
    __matmul__, __rmatmul__, __imatmul__ = operators(linalg.matmul)
    __and__, __rand__, __iand__ = operators(elementwise.bitwise_and)
    __or__, __ror__, __ior__ = operators(elementwise.bitwise_or)
    __xor__, __rxor__, __ixor__ = operators(elementwise.bitwise_xor)
    __lt__, __le__ = elementwise.less, elementwise.less_equal
    __gt__, __ge__ = elementwise.greater, elementwise.greater_equal
    __neg__, __invert__ = elementwise.negative, elementwise.invert
    __abs__ = elementwise.UnaryMethods.abs
    __getitem__, __setitem__, copy_ = indexing.get, indexing.put, inplace.assign
    _unbroadcast = reductions.unbroadcast

    add, subtract, divide = arithmetic.add, arithmetic.subtract, arithmetic.divide
    multiply, power, negative = elementwise.multiply, elementwise.power, elementwise.negative
    floor_divide, remainder = elementwise.floor_divide, elementwise.remainder
    less, less_equal, greater = elementwise.less, elementwise.less_equal, elementwise.greater
    greater_equal, not_equal = elementwise.greater_equal, elementwise.not_equal
    bitwise_and, bitwise_or = elementwise.bitwise_and, elementwise.bitwise_or
    bitwise_xor, invert = elementwise.bitwise_xor, elementwise.invert
    logical_and, logical_or = arithmetic.logical_and, arithmetic.logical_or
    logical_xor, logical_not = arithmetic.logical_xor, arithmetic.logical_not
    reciprocal, isclose, allclose = elementwise.reciprocal, arithmetic.isclose, arithmetic.allclose
    arctan2, hypot, logaddexp = elementwise.arctan2, elementwise.hypot, elementwise.logaddexp
    round, nan_to_num = elementwise.round, elementwise.nan_to_num
    clip, maximum, minimum = elementwise.clip, elementwise.maximum, elementwise.minimum
    tanh, sigmoid, relu = activations.tanh, activations.sigmoid, activations.relu
    softmax, log_softmax = activations.softmax, activations.log_softmax
    sum, mean, prod = reductions.sum, reductions.mean, reductions.prod
    amax, amin, logsumexp = reductions.amax, reductions.amin, reductions.logsumexp
    argmax, argmin, any, all = reductions.argmax, reductions.argmin, reductions.any, reductions.all
    max, min, median, sort = dialects.max, dialects.min, dialects.median, dialects.sort
    var, std, norm = dialects.var, dialects.std, dialects.norm
    split, repeat = dialects.split, dialects.repeat
    cumsum, cumprod = running.cumsum, running.cumprod
    argsort, quantile, searchsorted = ordering.argsort, ordering.quantile, ordering.searchsorted
    nonzero, argwhere = counting.nonzero, counting.argwhere
    unique, bincount = counting.unique, counting.bincount
    clone, detach, astype = elementwise.clone, graph_breaks.detach, elementwise.astype
    _cast = elementwise.cast
    copy, ravel, take = elementwise.clone, shapes.ravel, scatter.take_from
    reshape, broadcast_to = views.reshape, views.broadcast_to
    flatten, squeeze, expand_dims = shapes.flatten, shapes.squeeze, shapes.expand_dims
    transpose, swapaxes, moveaxis = shapes.transpose, shapes.swapaxes, shapes.moveaxis
    pad, flip, roll, tile = arrange.pad, arrange.flip, arrange.roll, arrange.tile
    tril, triu, take_along_axis = arrange.tril, arrange.triu, indexing.take_along_axis
    diag, diagonal, trace = arrange.diag, arrange.diagonal, arrange.trace
    matmul, outer, dot = linalg.matmul, linalg.outer, products.dot
    inverse, det = on_demand("linalg.inv"), on_demand("linalg.det")
    logdet, matrix_exp = on_demand("linalg.logdet"), on_demand("linalg.matrix_exp")
    cholesky_solve = on_demand("linalg.cholesky_solve")
    lgamma, digamma = on_demand("special.gammaln"), on_demand("special.digamma")
    erfc, erfinv = on_demand("special.erfc"), on_demand("special.erfinv")
    logit, xlogy = on_demand("special.logit"), on_demand("special.xlogy")


def _nodes_to_fill(inputs: Tensor | Iterable[Tensor]) -> set[Node]:
    """Return the nodes of `backward`'s inputs, having told each to keep its gradient."""
    nodes = set()
    for x in [inputs] if isinstance(inputs, Tensor) else inputs:
        nodes.add(node := x._node_for_gradient("backward(inputs=)"))
        node.owner = weakref.ref(x)
    if not nodes:
        raise ValueError("backward(inputs=) needs at least one tensor; an iterator may be spent")
    return nodes


class Handle:
    """What registering a hook returns."""

    def __init__(self, hooks: dict[int, _Hook], hook: _Hook) -> None:
        self._hooks, self._key = hooks, next_sequence_number()
        hooks[self._key] = hook

    def remove(self) -> None:
        """Stop calling the hook."""
        self._hooks.pop(self._key, None)


@planner
def _number(value: float, other_dtype: DType, _cache_key: object) -> Tensor:
    return Tensor._wrap(constant(value, other_dtype))


def as_tensor(data: Any, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    """Return a tensor as it is, still in the graph, and copy anything else into a new one.

    Args:
        data: A tensor, a number, nested lists or a NumPy array.
        dtype: The dtype to cast to. None takes it from the data.
        device: None or "cpu".

    Example:
        >>> x = pg.as_tensor([1.0, 2.0])
        >>> pg.as_tensor(x) is x
        True
    """
    if device is not None:
        check_device(device)
    if not isinstance(data, Tensor):
        return Tensor(data, dtype=dtype)
    return data if dtype is None or data._array.layout.dtype is dtype else data._cast(dtype)
