"""`scan`: a loop that `jit` records once and C repeats, forwards and backwards.

The first step runs as usual. The next is *traced*: recorded on its own, with its graph cut off from
the rest. The arrays that this graph keeps are the *residuals*, and the loop stores them for every
step. Walking that graph under a recorder then gives the body of the backward loop.
"""

import gc
import io
import operator
import random as pythons_random
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any, NoReturn

import numpy as np

from ..autograd import enable_grad
from ..autograd.function import OutputGradients, output_of
from ..functions import concatenate, stack
from ..graph import (
    Gradients,
    Needs,
    Node,
    Op,
    ancestors,
    ancestors_since,
    anomaly_checks,
    mode,
    walk,
)
from ..kernels import dispatch, random
from ..kernels.array import Array
from ..kernels.blocks import Setting
from ..kernels.dispatch import this_thread
from ..kernels.dtypes import FLOAT32, promote
from ..kernels.elementwise import copy, zeros
from ..kernels.layout import dense
from ..kernels.layout import sliced as sliced_layout
from ..kernels.memory import next_sequence_number
from ..ops import provenance, views
from ..tensor import Tensor, as_tensor
from . import trees
from .errors import jit_error, users_line
from .libraries import is_trusted_module, module_of, unobserved
from .repeat import NeedsPython, Trace

MIN_STEPS = 4  # that are worth a loop in C
MAX_EAGER_STEPS = 4  # to wait for the carry's dtypes, and f's caches, to stop changing
MAX_OBJECTS = 2000  # that are searched for Python state
MAX_ARRAY_BYTES = 1 << 20  # of a NumPy array whose values count as such state
MAX_WRITTEN_CARRY_BYTES = 1 << 16  # a loop copies a carry whole, however little a step writes to it
_HIDE_THEIR_STATE = (Iterator, np.random.Generator, np.random.RandomState, pythons_random.Random)


def scan(
    f: Callable[[Any, Any], tuple[object, object]],
    init: object,
    xs: object = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Loop over the first axis of xs: carry, ys[t] = f(carry, xs[t]). Return (carry, ys).

    Eagerly this is a Python loop. Under `jit`, f runs only a few times, and C repeats its kernels;
    if f needs Python for each step, the jitted function's `explain()` says why.
    Gradients of any order flow to init, to xs, and to the tensors in f's closure and globals.

    Args:
        f: Takes the carry and one entry of xs, and returns the next carry and an output y. All of
            these are tensors, or tuples, lists and dicts of them, or None.
        init: The first carry. Each later one has the same structure and shapes. A Python float
            takes the dtype of the float tensors in init and xs.
        xs: Tensors or arrays of shape (steps, ...), or None.
        length: The number of steps, which is needed if xs is None.
        reverse: Whether to go from the last entry to the first. ys[t] still belongs to xs[t].

    Returns:
        The last carry, and each tensor of y stacked to shape (steps, ...).

    Raises:
        ValueError: If the lengths disagree, or the carry or y changes its shapes.

    Example:
        >>> total, running = pg.scan(lambda c, x: (c + x, c + x), 0.0, pg.Tensor([1.0, 2.0, 3.0]))
        >>> total, running
        (Tensor(6.), Tensor([1., 3., 6.]))
    """
    step = _Step(f, init, xs)
    count, order = _count_steps(step.xs, length), slice(None, None, -1 if reverse else 1)
    if not count:  # only a call shows the shapes of y
        zero_entries = [Tensor._wrap(zeros(dense(x.shape[1:], x.dtype))) for x in step.xs]
        ys = step([x.clone() for x in step.init], zero_entries)[1]
        return step.results(step.init, [y.detach()[None][:0] for y in ys])
    carry = [x.clone() for x in step.init]  # f may write to its carry
    carry, ys = _run(step, carry, [x[order] for x in step.xs] if reverse else step.xs, count)
    return step.results(carry, [y[order] for y in ys] if reverse else ys)


def _count_steps(xs: list[Tensor], length: int | None) -> int:
    if not all(x.ndim for x in xs):
        raise TypeError(
            "each item of scan's xs needs a first axis to loop over; make an array of a list of "
            "numbers, and give a number of steps as length="
        )
    lengths = {len(x) for x in xs}
    if length is not None:
        lengths.add(operator.index(length))
    if len(lengths) != 1 or min(lengths) < 0:
        found = sorted(lengths) if lengths else "none"
        raise ValueError(f"scan needs one number of steps, from xs or length=, but got {found}")
    return min(lengths)


def _run(
    step: "_Step", carry: list[Tensor], xs: list[Tensor], count: int
) -> tuple[list[Tensor], list[Tensor]]:
    """Take steps in Python, until C can take the rest."""
    may_trace = dispatch.use_c and not anomaly_checks and this_thread.may_trace_loops()
    outputs, reason = [], None
    for t in range(count):
        may_trace = may_trace and t < MAX_EAGER_STEPS and count - t > MIN_STEPS
        before, start, old = (
            _python_state(step.f) if may_trace else [],
            next_sequence_number(),
            carry,
        )
        carry, ys = step(carry, [x[t] for x in xs])
        outputs.append([y.clone() for y in ys])  # the next step may write to these
        if not may_trace:
            continue
        # What a step returns unchanged is treated as captured, so the loop does not copy it.
        fixed = {i: x for i, x in enumerate(old) if x is carry[i] and not _is_written(x, start)}
        try:
            if not _is_same(before, _python_state(step.f)):
                raise NeedsPython("changes Python state, or can reach an iterator or a generator")
            loop = _Loop(step, carry, fixed, [x[t + 1 :] for x in xs], count - t - 1, before)
        except NeedsPython as error:
            reason = str(error)
            continue
        carry, later = loop.run()
        return carry, [concatenate([stack(y), rest]) for y, rest in zip(zip(*outputs), later)]
    if reason is not None and this_thread.tracer is not None:
        this_thread.tracer.on_unroll(reason)
    return carry, [stack(y) for y in zip(*outputs)]


def _is_written(x: Tensor, since: int) -> bool:
    return x._array.storage.version > since


class _Step:
    """The user's function, on flat lists of tensors."""

    def __init__(self, f: Callable[[Any, Any], tuple[object, object]], init: object, xs: object):
        self.f = f
        self._x, self.xs = _flattened(xs, None)
        # A Python float is as precise as the data beside it, as it is in arithmetic.
        data = _flattened(trees.rebuild(init, lambda x: None if type(x) is float else x), None)[1]
        floats = [x.dtype for x in (*data, *self.xs) if x.dtype.kind == "f"]
        dtype = promote(*floats) if floats else None
        init = trees.rebuild(init, lambda x: Tensor(x, dtype=dtype) if type(x) is float else x)
        self._carry, self.init = _flattened(init, None)
        self._y: object = None
        self._shapes = {"the carry": _shapes(self._carry, self.init)}

    def __call__(self, carry: list[Tensor], x: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        result = self.f(trees.put_tensors(self._carry, carry), trees.put_tensors(self._x, x))
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError("scan's function must return a pair (carry, y); y may be None")
        template, carry = _flattened(result[0], self._carry)
        self._y, ys = _flattened(result[1], self._y)
        for role, shapes in ("the carry", _shapes(template, carry)), ("y", _shapes(self._y, ys)):
            if (first := self._shapes.setdefault(role, shapes)) != shapes:
                raise ValueError(
                    f"scan's function returns (carry, y), and {role} must keep its containers and "
                    f"shapes {first}, but has {shapes}"
                )
        return carry, ys

    def results(self, carry: list[Tensor], ys: list[Tensor]) -> tuple[Any, Any]:
        return trees.put_tensors(self._carry, carry), trees.put_tensors(self._y, ys)


def _flattened(tree: object, example: object) -> tuple[object, list[Tensor]]:
    """Return a template and the tensors, with each dict's items in the order of the example's."""

    def leaf(x: object) -> Tensor | None:
        if not (x is None or trees.is_immutable(x) or hasattr(x, "__array__")):
            raise TypeError(
                f"scan takes tensors in tuples, lists and dicts, not a {type(x).__name__}"
            )
        return None if x is None else as_tensor(x)

    return trees.take_tensors(trees.rebuild(trees.in_order_of(example, tree), leaf))


def _shapes(template: object, tensors: list[Tensor]) -> object:
    return trees.put_tensors(template, [x.shape for x in tensors])


@unobserved
def _python_state(f: object) -> list[object]:
    """Return the objects that a function can reach. If a step changes them, each step must run."""
    found, seen = [f], {id(f)}
    for value in found:  # the list grows as we go
        if len(seen) > MAX_OBJECTS or isinstance(value, Tensor | type | ModuleType | CodeType):
            continue
        if isinstance(value, _HIDE_THEIR_STATE) and not isinstance(value, io.IOBase):
            return [object()]  # which equals no other state
        if isinstance(value, np.ndarray) and value.nbytes <= MAX_ARRAY_BYTES:
            found.append(hash(value.tobytes()))
        if isinstance(value, FunctionType) and is_trusted_module(module_of(value.__globals__)):
            held = [getattr(value, "__wrapped__", None)]
        elif isinstance(value, FunctionType):
            named = [value.__globals__.get(name) for name in value.__code__.co_names]
            held = [*(value.__closure__ or ()), value.__defaults__, *named]
        else:
            held = gc.get_referents(value)
            if len(held) > MAX_OBJECTS // 16:  # of a long list, the ends and the length will do
                held = [held[0], held[-1], len(held)]
        found += [x for x in held if id(x) not in seen or trees.is_immutable(x)]
        seen.update(map(id, held))
    return found


def _is_same(a: list[object], b: list[object]) -> bool:
    return len(a) == len(b) and all(
        x is y or (type(x) is type(y) is int and x == y) for x, y in zip(a, b)
    )


def _input(array: Array, needs_gradient: bool) -> Tensor:
    """Return a tensor at which a walk stops. Unlike a leaf, it may be written to."""
    return Tensor._wrap(array, Node(views.COPY, array.layout) if needs_gradient else None)


def _need_earlier_steps(*_: object) -> NoReturn:
    raise NeedsPython("takes a gradient through earlier steps")


#: While a step is traced, this links its inputs to the steps before, which its graph lacks.
_EARLIER_STEPS = Op("scan", _need_earlier_steps)


def _insert_proxies(outputs: Iterable[Tensor], start: int, keep_path: bool) -> dict[Node, Node]:
    """Insert a proxy node for each node from before `start` that the outputs use.

    A walk to the proxies gives each older node's gradient on its own, even if one was computed
    from another. Returns the proxy of each.
    """
    proxies: dict[Node, Node] = {}
    for node in ancestors_since([x._node for x in outputs if x._node], start):
        node.parents = parents = list(node.parents)
        for i, parent in enumerate(parents):
            if parent is not None and parent.sequence_number < start:
                proxy = Node(views.COPY, parent.layout, [parent] if keep_path else ())
                proxy.sequence_number = start
                parents[i] = proxies.setdefault(parent, proxy)
    return proxies


def _first(stacked: Array) -> Array:
    return stacked.view(*sliced_layout(stacked.layout, [0]))


class _Saved(list[Tensor]):
    """A scan's saved tensors. They hold its trace, so that backward frees that with them."""

    loop: "_Loop"


class _Loop:
    """The steps that C runs, as one op. Making it raises NeedsPython if C cannot."""

    def __init__(
        self,
        step: _Step,
        carry: list[Tensor],
        fixed: dict[int, Tensor],
        xs: list[Tensor],
        count: int,
        state: list[object],
    ) -> None:
        self._whole_step, self._fixed, self._count, self._state = step, fixed, count, state
        self._inputs = [*self._without_fixed(carry), *xs]
        self._carry_count = len(carry) - len(fixed)
        self._forward, is_repeatable = self._trace(), True
        if this_thread.tracer is None:  # a recorded call comes after one that has made this check
            first, self._forward = self._forward, self._trace_again()
            is_repeatable = self._forward.matches(first)
        if not (is_repeatable and self._has_same_state()):
            raise jit_error(
                "scan's function differs from step to step, so it depends on Python state that "
                "changes, such as a clock or a random generator",
                "Keep what changes in the carry, or pass it in xs.",
                users_line(),
            )

    def _has_same_state(self) -> bool:
        return _is_same(self._state, _python_state(self._whole_step.f))

    def _without_fixed(self, carry: list[Tensor]) -> list[Tensor]:
        return [x for i, x in enumerate(carry) if i not in self._fixed]

    def _with_fixed(self, carry: list[Tensor]) -> list[Tensor]:
        others, count = iter(carry), len(carry) + len(self._fixed)
        return [self._fixed[i] if i in self._fixed else next(others) for i in range(count)]

    def _step(self, carry: list[Tensor], x: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        carry, ys = self._whole_step(self._with_fixed(carry), x)
        if any(carry[i] is not value for i, value in self._fixed.items()):
            raise NeedsPython("returns a part of its carry unchanged in some steps only")
        return self._without_fixed(carry), ys

    @unobserved
    def _trace_again(self) -> Trace:
        """This reads what the first trace did, or else the two will differ."""
        return self._trace()

    def _trace(self) -> Trace:
        """Record one step, and keep its graph."""
        carry_count, given = self._carry_count, self._inputs

        def step(arrays: list[Array]) -> list[Array]:
            start = next_sequence_number()
            # Copies, so that they can be residuals like any others.
            inputs = [_input(copy(array), x.requires_grad) for array, x in zip(arrays, given)]
            self._input_nodes = [x._node for x in inputs]
            for node, x in zip(self._input_nodes, given):
                if node is not None:
                    node.op, node.parents = _EARLIER_STEPS, [x._node]
            carry, ys = self._step(inputs[:carry_count], inputs[carry_count:])
            for node in filter(None, self._input_nodes):
                node.op, node.parents = views.COPY, ()
            self._check(inputs, carry, ys, start)
            outputs = [x.clone() for x in (*carry, *ys)]
            self._output_nodes = [x._node for x in outputs]
            self._closed_over = _insert_proxies(outputs, start, keep_path=False)
            return [x._array for x in outputs]

        examples = [x._array if i < carry_count else _first(x._array) for i, x in enumerate(given)]
        return Trace(step, examples)

    def _check(
        self, inputs: list[Tensor], carry: list[Tensor], ys: list[Tensor], start: int
    ) -> None:
        """Raise if steps that work on copies of their inputs would differ from the plain loop."""
        old, xs = inputs[: self._carry_count], inputs[self._carry_count :]
        for new, before in zip(carry, self._inputs):
            if (new.dtype, new.requires_grad) != (before.dtype, before.requires_grad):
                raise NeedsPython(
                    "changes the dtype of its carry, or whether that needs a gradient"
                )
        written = [x._array.layout.block_size for x in old if _is_written(x, start)]
        storages = [x._array.storage for x in (*carry, *xs, *self._fixed.values())]
        has_aliases = len(set(storages)) < len(storages)
        if written and (has_aliases or max(written) > MAX_WRITTEN_CARRY_BYTES):
            raise NeedsPython("writes in place to a carry that is large, or shares its memory")
        if any(_is_written(x, start) for x in xs):
            raise NeedsPython("writes to xs")
        if any(node.hooks for node in self._input_nodes if node):
            raise NeedsPython("puts a hook on its inputs")
        if any(map(provenance.activation_of, (*carry, *ys))):
            raise NeedsPython("returns probabilities, whose logits a loss must be able to find")

    def run(self) -> tuple[list[Tensor], list[Tensor]]:
        """Return the last carry, and the stacked outputs."""
        trace, carry_count = self._forward, self._carry_count
        inputs, self._inputs = self._inputs, []  # from now on the node holds them
        self._generator = copy(random.state()) if trace.uses_random else None
        self._versions = {
            x.storage: x.storage.version for x in trace.externals if x is not random.state()
        }
        arrays = [x._array for x in inputs]
        results = map(
            Tensor._wrap, trace.repeat(self._count, arrays[:carry_count], arrays[carry_count:])
        )
        outputs = [x for _, x in zip(self._output_nodes, results)]
        if any(self._output_nodes):
            parents = [*(x._node for x in inputs), *self._closed_over]
            saved, backward = _Saved([*inputs, *results]), weakref.WeakMethod(self._backward)
            saved.loop = self
            op = Op("scan", lambda *given: backward()(*given))  # type: ignore[misc]
            node = Node(op, dense((), FLOAT32), parents, saved)
            for i, output_node in enumerate(self._output_nodes):
                outputs[i] = output_of("scan", outputs[i], node, i) if output_node else outputs[i]
        return self._with_fixed(outputs[:carry_count]), outputs[carry_count:]

    def _backward(self, g: OutputGradients, needs: Needs, *saved: Tensor) -> Gradients:
        inputs, residuals = saved[: len(self._input_nodes)], saved[len(self._input_nodes) :]
        if not mode.grad_enabled:
            try:
                return self._backward_in_c(g, needs, [x._array for x in residuals])
            except NeedsPython:
                pass
        return self._backward_in_python(g, needs, inputs)

    def _backward_in_c(self, g: OutputGradients, needs: Needs, stacks: list[Array]) -> Gradients:
        """Loop in reverse. It carries the carry's gradient, and those of captured tensors."""
        carry_count, outs = self._carry_count, self._output_nodes
        sources = [*self._input_nodes, *self._closed_over.values()]
        # The carries that lead to an output with a gradient, over any number of steps.
        active, reached = set(g), set[Node | None]()
        for _ in range(carry_count + 1):
            reached = set(ancestors([node for i in active if (node := outs[i])]))
            if not (more := {i for i in range(carry_count) if sources[i] in reached} - active):
                break
            active |= more
        carries, ys = (
            sorted(i for i in active if i < carry_count),
            sorted(i for i in active if i >= carry_count),
        )
        wanted = [i for i in range(carry_count, len(sources)) if needs[i] and sources[i] in reached]
        xs = [i for i in wanted if i < len(self._input_nodes)]
        sums = [i for i in wanted if i >= len(self._input_nodes)]

        def zero_gradient(i: int) -> Array:
            node = sources[i]
            assert node is not None
            return zeros(dense(node.layout.shape, node.layout.dtype))

        first = [g[i]._array if i in g else zero_gradient(i) for i in carries] + [
            *map(zero_gradient, sums)
        ]
        sliced = [g[i]._array for i in ys]

        def step(arrays: list[Array]) -> list[Array]:
            given = list(map(Tensor._wrap, arrays))
            grad_outputs = zip([*carries, *ys], [*given[: len(carries)], *given[len(first) :]])
            targets = {node for i in (*carries, *wanted) if (node := sources[i])}
            found = walk(
                [(node, x) for i, x in grad_outputs if (node := outs[i])], targets, True, False
            )

            def gradient(i: int) -> Tensor:
                node = sources[i]
                return found[node] if node in found else Tensor._wrap(zero_gradient(i))

            totals = [total + gradient(i) for total, i in zip(given[len(carries) :], sums)]
            return [copy(x._array) for x in (*map(gradient, carries), *totals, *map(gradient, xs))]

        trace = Trace(step, [*first, *map(_first, sliced)], self._forward.residuals)
        results = trace.repeat(self._count, first, [*sliced, *stacks], reverse=True)
        gradients = dict(zip([*carries, *sums, *xs], map(Tensor._wrap, results)))
        return [gradients.get(i) for i in range(len(sources))]

    def _backward_in_python(
        self, g: OutputGradients, needs: Needs, inputs: Sequence[Tensor]
    ) -> Gradients:
        """Run the steps again as a plain loop, whose gradient can be differentiated in turn."""
        is_unchanged = all(
            storage.version == version for storage, version in self._versions.items()
        )
        if not (is_unchanged and self._has_same_state()):
            raise jit_error(
                "a higher derivative of scan calls its function again, but a variable or a tensor "
                "that the function uses has changed since",
                "Take the gradient first, or bind the value, as in lambda c, x, layer=layer: ...",
                users_line(),
            )
        scope = this_thread.scope
        if self._generator is not None:
            scope = scope._replace(generator=copy(self._generator))
        with enable_grad(), Setting(this_thread, "scope", scope):
            # An input may be in f's closure too, and each use needs a gradient of its own.
            inputs, start = [x.clone() for x in inputs], next_sequence_number()
            carry, outputs = [x.clone() for x in inputs[: self._carry_count]], []
            for t in range(self._count):
                carry, ys = self._step(carry, [x[t] for x in inputs[self._carry_count :]])
                outputs.append([y.clone() for y in ys])
            results = [*(x.clone() for x in carry), *(stack(y) for y in zip(*outputs))]
        proxies = _insert_proxies(results, start, keep_path=True)
        sources = [
            proxies.get(x) if x else None for x in (*(x._node for x in inputs), *self._closed_over)
        ]
        grad_outputs = [(node, x) for i, x in g.items() if (node := results[i]._node)]
        targets = {node for node, need in zip(sources, needs) if node and need}
        found = walk(grad_outputs, targets, True, mode.grad_enabled)
        return [found.get(node) if node else None for node in sources]
