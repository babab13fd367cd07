"""Does what a recorded function did: runs its program, sets gradients and builds its result."""

import math
from collections import Counter
from typing import Any

from ..autograd.sparse import SparseGradient
from ..kernels.array import Array
from ..kernels.dispatch import Plan, run
from ..kernels.layout import Layout
from ..kernels.native import CData
from ..ops import inplace
from ..tensor import Tensor
from . import trees
from .executor import Executor
from .ir import Buffer, Operand, view_of
from .passes import optimize
from .recording import Output, Recording

#: Returned in place of a result if no recording matches, as when the tensors alias differently.
NO_MATCH = object()


class Replayer:
    """Each run binds the arguments, then the gradients that it reads, then its results."""

    def __init__(self, recording: Recording, arguments: int) -> None:
        results = recording.results()
        for buffer in results:
            buffer.kind = "result"
        calls, self.unrolled = optimize(recording.calls), recording.recorder.unrolled
        live_outs = recording.live_outs()
        used = {x.buffer: None for call in calls for x in call.operands if x}
        used |= {x.buffer: None for x in live_outs if x}
        inputs = {buffer.number: buffer for buffer in used if buffer.kind == "input"}
        # Input `arguments + i` is the gradient of tensor i.
        self._read_gradients = [number - arguments for number in inputs if number >= arguments]
        bound = [inputs.get(i) for i in range(arguments)]
        bound += [inputs[arguments + i] for i in self._read_gradients] + results
        self._indices = {buffer: index for index, buffer in enumerate(bound)}
        self.executor = Executor(calls, bound)

        self._captured = recording.guards.tensors
        self._assigned = recording.assigned
        outside = [buffer for buffer in used if buffer.kind == "external"]
        self._externals = {b.array.storage for b in outside if b.array}
        self._numpy_owned = [b.array for b in outside if b.array and not b.array.storage.is_ours]
        self._writes_outside = bool(self.executor.written_inputs or self.executor.written_externals)
        self._aliased = recording.aliased
        self._outputs, self.template = recording.outputs, recording.template
        self._requires_grad_changes = list(recording.requires_grad_changes.items())
        self._sole_result = self._index_of_sole_result()
        self._sparse_rows = recording.sparse_rows
        self._plan_results(results, recording.gradients, live_outs)
        # Old gradients that the caller will get to see.
        seen = (x.buffer.number for x in live_outs if x and x.buffer.kind == "input")
        self._exposed = [number - arguments for number in seen if number >= arguments]

    def _index_of_sole_result(self) -> int | None:
        """Return the index of what is returned, if that is just one new tensor, as is usual."""
        if type(self.template) is not trees.Placeholder:
            return None
        tensor_index, operand, provenance, _, requires_grad = self._outputs[0]
        is_new = operand.buffer.kind == "result" and operand.layout is operand.buffer.layout
        is_simple = is_new and tensor_index is None and not (provenance or requires_grad)
        return self._indices[operand.buffer] if is_simple else None

    def new_results(self) -> list[Layout] | None:
        """Return the layouts of the returned tensors, if all that a replay does is to make them."""
        operands = [x.operand for x in self._outputs]
        results = [x for x in self._indices if x and x.kind == "result"]
        is_simple = results == [x.buffer for x in operands] and all(
            x.layout.is_gapless and x.layout.size == x.buffer.layout.size for x in operands
        )
        has_effects = self._writes_outside or self._requires_grad_changes or self._gradients
        is_pure = self.executor.needs_only_addresses and not (has_effects or self._read_gradients)
        return [x.layout for x in operands] if is_simple and is_pure else None

    def _plan_results(
        self,
        results: list[Buffer],
        gradients: dict[int, Operand | None],
        live_outs: list[Operand | None],
    ) -> None:
        """A result that is one gradient and nothing more may reuse the old gradient's memory."""
        uses = Counter(x.buffer for x in live_outs if x)
        owners: dict[Buffer, tuple[int, Layout]] = {}
        self._gradients = []  # the others
        for number, x in gradients.items():
            may_reuse = number not in self._read_gradients and number not in self._sparse_rows
            if x and x.is_whole and uses[x.buffer] == 1 and may_reuse:
                owners[x.buffer] = number, x.layout
            else:
                self._gradients.append((number, x))
        self._results = []
        for buffer in results:
            owner, layout = owners.get(buffer, (None, buffer.layout))
            self._results.append((Plan("result", layout, None), owner))

    def replay(self, arguments: list[Tensor], nanoseconds: CData = None) -> Any:
        """Return what the function would, or NO_MATCH."""
        tensors: list[Any] = arguments + self._captured
        bound = []
        is_fast_path = not self._aliased
        for x in arguments:
            array = x._array
            bound.append(array)
            is_fast_path = (
                is_fast_path and array.storage.is_ours and array.storage not in self._externals
            )
        for number in self._read_gradients:
            gradient = tensors[number]._grad
            bound.append(gradient._array)
            is_fast_path = is_fast_path and not gradient._is_exposed
        if not is_fast_path and not self._aliasing_matches(arguments, bound):
            return NO_MATCH

        if self._assigned or self._exposed:
            self._protect_old_values(tensors)
        new_gradients = []
        for allocation, owner in self._results:
            old = None if owner is None else tensors[owner]._grad
            if old is None or old._is_exposed:
                bound.append(run(allocation))
                if owner is not None:
                    new_gradients.append((tensors[owner], bound[-1]))
            else:
                bound.append(old._array)
        self.executor.run(bound, 1, (), math.inf, nanoseconds)

        if new_gradients or self._requires_grad_changes or self._gradients:
            self._set_gradients(tensors, new_gradients, bound)
        if self._sole_result is not None:
            return Tensor._wrap(bound[self._sole_result])
        made = [self._output(output, bound, tensors) for output in self._outputs]
        return trees.put_tensors(self.template, made)

    def _protect_old_values(self, tensors: list[Any]) -> None:
        """Keep the run from overwriting old values that the caller has, or is about to get."""
        for number in self._assigned:
            inplace.separate_aliases(tensors[number])
        for number in self._exposed:
            tensors[number]._grad._is_exposed = True

    def _set_gradients(
        self, tensors: list[Tensor], new_gradients: list[tuple[Tensor, Array]], bound: list[Array]
    ) -> None:
        for number, requires_grad in self._requires_grad_changes:
            tensors[number].requires_grad_(requires_grad)
        for x, array in new_gradients:
            x._grad = Tensor._wrap(array)
        for number, operand in self._gradients:
            x, values = tensors[number], self._array(operand, bound) if operand else None
            if values and number in self._sparse_rows:
                rows = self._array(self._sparse_rows[number], bound)
                x._grad = SparseGradient(rows, values, x.shape)
            else:
                x.grad = None if values is None else Tensor._wrap(values)

    def _array(self, operand: Operand, bound: list[Array]) -> Array:
        start = operand.buffer.array or bound[self._indices[operand.buffer]]
        return (
            start
            if start.layout is operand.layout and not operand.offset
            else view_of(operand, start)
        )

    def _output(self, output: Output, bound: list[Array], tensors: list[Tensor]) -> Tensor:
        tensor_index, operand, provenance, logits, requires_grad = output
        if tensor_index is not None:
            return tensors[tensor_index]
        array = self._array(operand, bound)
        if provenance is None and not requires_grad:
            return Tensor._wrap(array)
        logits_array = None if logits is None else self._array(logits, bound)
        return trees.with_provenance(array, provenance, logits_array).requires_grad_(requires_grad)

    def _aliasing_matches(self, arguments: list[Tensor], bound: list[Array]) -> bool:
        """Tell whether memory is shared among inputs and externals just as it was recorded."""
        for i, array in enumerate(bound):
            if (aliased := self._aliased.get(i)) is not None:
                same = (
                    array.storage is aliased._array.storage
                    and array.address == aliased._array.address
                )
                if not same or (arguments[i] is not aliased and arguments[i].requires_grad):
                    return False
                continue
            if array.storage in self._externals:
                return False
            if i >= len(arguments) and any(array.storage is other.storage for other in bound[:i]):
                return False
            if i in self.executor.written_inputs and not array.storage.writable:
                return False
            if self._writes_outside and not array.storage.is_ours:
                targets = [bound[j] for j in self.executor.written_inputs] + self._numpy_owned
                if any(x.storage is not array.storage and x.overlaps(array) for x in targets):
                    return False
        return True
