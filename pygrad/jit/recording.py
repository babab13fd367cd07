"""One recording of a function: its program, and what it does to tensors and returns."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..autograd import no_grad
from ..autograd.sparse import SparseGradient
from ..graph import ancestors
from ..kernels import native
from ..kernels.dispatch import download, tracing
from ..tensor import Tensor
from . import trees
from .errors import Line, jit_error
from .guards import Guards
from .ir import Buffer, Call, Operand
from .python_steps import StepRecorder
from .trees import IMMUTABLE


class Output(NamedTuple):
    """A returned tensor: one of `Recording.tensors`, or elements, maybe with their logits."""

    tensor_index: int | None
    operand: Operand
    provenance: trees.Provenance | None
    logits: Operand | None
    requires_grad: bool  # only for a new leaf


class Fingerprint(NamedTuple):
    """What two recordings must agree on: the calls, and what the function returns and sets."""

    calls: list[Call]
    metadata: object
    live_outs: list[Operand | None]
    line: Line

    def first_difference(self, other: "Fingerprint") -> Line | None:
        """Return the line at which the two diverge."""
        identity = functools.cache(_identity)

        def is_same(x: Operand | None, y: Operand | None) -> bool:
            if x is None or y is None:
                return x is y
            if x.offset != y.offset or (
                x.layout is not y.layout and repr(x.layout) != repr(y.layout)
            ):
                return False
            if x.buffer.kind == "temporary" == y.buffer.kind:  # too many to cache
                return x.buffer.number == y.buffer.number
            return identity(x.buffer) == identity(y.buffer)

        def are_same(xs: Sequence[Operand | None], ys: Sequence[Operand | None]) -> bool:
            return len(xs) == len(ys) and all(map(is_same, xs, ys))

        for ours, theirs in zip(self.calls, other.calls):
            is_alike = ours.plan is theirs.plan or repr(ours.plan) == repr(theirs.plan)
            if not (is_alike and are_same(ours.operands, theirs.operands)):
                return ours.line
        if extra := self.calls[len(other.calls) :] or other.calls[len(self.calls) :]:
            return extra[0].line
        return (
            None
            if self.metadata == other.metadata and are_same(self.live_outs, other.live_outs)
            else self.line
        )


def _identity(buffer: Buffer) -> object:
    """Return a value that is equal for the buffers of two recordings that play the same part."""
    if buffer.array is None:
        return buffer.kind, buffer.number
    if buffer.kind == "constant":
        return download(buffer.array).tobytes()
    return native.address_of(buffer.array.address)


class Recording:
    """Runs the function eagerly, once.

    `tensors` are those whose `.grad` it can change: the arguments, then the captured ones. Input i
    is argument i, and after the arguments come the gradients of `tensors`.
    """

    def __init__(self, guards: Guards, arguments: list[Tensor], line: Line) -> None:
        self.guards, self.line, self._arguments = guards, line, arguments
        #: The arguments that alias a captured tensor. They count as external.
        self.aliased = aliased_among(arguments, guards)
        inputs = [None if i in self.aliased else x._array for i, x in enumerate(arguments)]
        self.recorder = StepRecorder(inputs, guards)
        self.tensors: list[Tensor] = []
        self._before: list[tuple[Tensor | None, bool]] = []
        self._indices: dict[int, int] = {}  # of each tensor, where it is first listed
        for x in (*arguments, *guards.tensors):
            self.add_tensor(x)
        self.calls: list[Call] = self.recorder.calls
        self.outputs: list[Output] = []
        self.template: object = None
        self.gradients: dict[int, Operand | None] = {}  # by tensor, where they were replaced
        self.sparse_rows: dict[int, Operand] = {}  # where those hold only these rows' values
        self.requires_grad_changes: dict[int, bool] = {}  # by tensor

    def add_tensor(self, x: Tensor) -> None:
        """Add to `tensors`, before the function has used it."""
        is_new = self._indices.setdefault(id(x), len(self.tensors)) == len(self.tensors)
        self.tensors.append(x)
        if isinstance(x._grad, SparseGradient):  # a replay will be given other rows
            with tracing(None):
                x._grad = x._grad.to_dense()
        self._before.append((x._grad, x.requires_grad))
        self.recorder.add_input(x._grad._array if is_new and x._grad is not None else None)

    @property
    def is_replayable(self) -> bool:
        """False if a gradient shares storage, or an argument has since proved to be aliased."""
        gradients = (self._before[i][0] for i in self._indices.values())
        storages = [g._array.storage for g in gradients if g is not None]
        storages += {x._array.storage for x in (*self.tensors, *self.guards.optimizer_state)}
        is_known = self.aliased.keys() == aliased_among(self._arguments, self.guards).keys()
        return is_known and len(set(storages)) == len(storages)

    def run(self, call: Callable[[], object]) -> object:
        """Return the function's result, outside any graph."""
        with tracing(self.recorder):
            results: list[Tensor] = []
            self.template = trees.rebuild(call(), lambda x: self._note_output(x, results))
            for optimizer in self.guards.optimizers:
                optimizer._sync_settings()  # which reports settings that changed after its step
        for i in self._indices.values():
            x, (gradient, required_grad) = self.tensors[i], self._before[i]
            if x._grad is not gradient:
                self.gradients[i] = None if x._grad is None else self._note_gradient(i, x._grad)
            if x.requires_grad != required_grad:
                self.requires_grad_changes[i] = x.requires_grad
        return trees.put_tensors(self.template, results)

    def _note_gradient(self, index: int, gradient: Tensor) -> Operand:
        self._refuse_graph(gradient, "a .grad")
        if isinstance(gradient, SparseGradient):  # replace it, to free all but what replay sets
            if gradient.is_sparse:
                rows, values = gradient._rows, gradient._row_values
                self.tensors[index]._grad = SparseGradient(rows, values, gradient.shape)
                self.sparse_rows[index] = self.recorder.operand(rows)
                return self.recorder.operand(values)
            self.tensors[index]._grad = gradient.to_dense()
        return self.recorder.operand(gradient._array)

    def _note_output(self, x: object, results: list[Tensor]) -> object:
        if isinstance(x, IMMUTABLE):
            return x
        if not isinstance(x, Tensor):
            problem = f"the function returns a {type(x).__name__}, which replay cannot make"
            raise jit_error(
                problem, "Return tensors and numbers, in tuples, lists and dicts.", self.line
            )
        index = self._indices.get(id(x))
        if index is None:
            self._refuse_graph(x, "a result")
        provenance = logits = None
        requires_grad = index is None and x.requires_grad and x.is_leaf
        if index is None:
            if x._grad is not None:
                problem = "a tensor that the function makes and returns has a .grad"
                raise jit_error(problem, "Return the gradient as a result of its own.", self.line)
            with no_grad():
                provenance, logits = trees.provenance_of(x)
            x = trees.with_provenance(x._array, provenance, logits).requires_grad_(requires_grad)
        operand = self.recorder.operand
        self.outputs.append(
            Output(
                index,
                operand(x._array),
                provenance,
                operand(logits) if logits else None,
                requires_grad,
            )
        )
        results.append(x)
        return trees.Placeholder(len(results) - 1)

    def _refuse_graph(self, x: Tensor, role: str) -> None:
        if (
            x._node
            and not x.is_leaf
            and all(
                n.saved is not None and n not in self.recorder.walked for n in ancestors([x._node])
            )
        ):
            raise jit_error(
                f"{role} of shape {x.shape} still has a graph to walk, and replay builds no graph",
                "Call backward inside the function, run it under pg.no_grad(), or .detach() this.",
                self.line,
            )

    def live_outs(self) -> list[Operand | None]:
        """Return all that outlives the function: what it returns, and the gradients it sets."""
        returned = (x for output in self.outputs for x in (output.operand, output.logits))
        return [*returned, *self.gradients.values(), *self.sparse_rows.values()]

    def results(self) -> list[Buffer]:
        """Return the buffers among those that the function made."""
        buffers = (x.buffer for x in self.live_outs() if x)
        return list(dict.fromkeys(b for b in buffers if b.kind in ("temporary", "result")))

    @property
    def assigned(self) -> list[int]:
        """The indices of the tensors whose `.data` the function assigns."""
        assigned = {id(x()) for x in self.recorder.assigned}
        return [i for i, x in enumerate(self.tensors) if id(x) in assigned]

    def check(self, earlier: Fingerprint | None, copied: list[int]) -> Fingerprint:
        """Return the fingerprint, or raise if replay could differ from running the function."""
        for call in self.calls if copied else ():
            if any(x.buffer.kind == "input" and x.buffer.number in copied for x in call.written):
                problem = "the function writes to an array argument, of which it got only a copy"
                raise jit_error(problem, "Pass a Tensor, or write to a .clone().", call.line)
        if line := self.recorder.broken_view():
            raise jit_error(
                "inside jit, x[i] with a tensor i is a copy and not a view, so this write differs",
                "Assign in one step, as in x[i, j] = value or x[i] = x[i] + 1, or take "
                "x[i].clone().",
                line,
            )
        if line := self.recorder.leaked(set(self.results())):
            raise jit_error(
                "a tensor made in the function is kept outside it, where replay would not set it",
                "Return it, or write it into a tensor that exists, as in state.copy_(new).",
                line,
            )
        fingerprint = self._fingerprint()
        if earlier and (line := fingerprint.first_difference(earlier)):
            raise jit_error(
                "the function ran differently on two calls with the same shapes and dtypes, so it "
                "depends on Python state that changes, such as a counter, a clock or an iterator",
                "Pass what changes as a tensor argument, or keep it in a tensor updated in place.",
                line,
            )
        return fingerprint

    def undo(self) -> None:
        """Put weights and gradients back as they were before the call."""
        self.recorder.undo()
        for x, (gradient, _) in zip(self.tensors, self._before):
            x._grad = gradient

    def _fingerprint(self) -> Fingerprint:
        shape = trees.signature(self.template, lambda placeholder: placeholder.index)
        outputs = [(x.tensor_index, x.provenance, x.requires_grad) for x in self.outputs]
        metadata = shape, outputs, list(self.gradients), self.requires_grad_changes
        return Fingerprint(self.calls, metadata, self.live_outs(), self.line)


def aliased_among(arguments: list[Tensor], guards: Guards) -> dict[int, Tensor]:
    """Return the arguments that alias a guarded tensor, by their indices."""
    outside = {x._array.storage for x in (*guards.tensors, *guards.optimizer_state)}
    return {i: x for i, x in enumerate(arguments) if x._array.storage in outside}
