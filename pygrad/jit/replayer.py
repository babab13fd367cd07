"""Does what a recorded function did: runs its program, sets gradients and builds its result."""

import math
from collections import Counter
from typing import Any

from ..kernels.array import Array
from ..kernels.dispatch import Plan, run
from ..kernels.layout import Layout
from ..kernels.native import CData
from ..ops import inplace
from ..tensor import Tensor
from . import trees
from .executor import Executor
from .ir import Buffer, Operand, view_of
from .passes import optimise
from .recording import Output, Recording

#: What `replay` returns when these tensors share memory in a way that the recording did not.
UNFIT = object()


class Replayer:
    """The executor is given the arguments, then the gradients that it reads, then its results."""

    def __init__(self, recording: Recording, arguments: int) -> None:
        results = recording.results()
        for buffer in results:
            buffer.kind = "result"
        calls = optimise(recording.calls)
        ends = recording.ends()
        used = {x.buffer: None for call in calls for x in call.operands if x}
        used |= {x.buffer: None for x in ends if x}
        inputs = {buffer.number: buffer for buffer in used if buffer.kind == "input"}
        # Input `arguments + i` is the gradient of tensor i.
        self._read_gradients = [number - arguments for number in inputs if number >= arguments]
        given = [inputs.get(i) for i in range(arguments)]
        given += [inputs[arguments + i] for i in self._read_gradients] + results
        self._places = {buffer: place for place, buffer in enumerate(given)}
        self.executor = Executor(calls, given)

        self._captured = recording.guards.tensors
        self._assigned = recording.assigned
        outside = [buffer for buffer in used if buffer.kind == "external"]
        self._externals = {b.array.storage for b in outside if b.array}
        self._foreign = [b.array for b in outside if b.array and not b.array.storage.is_ours]
        self._writes_outside = bool(self.executor.written_inputs or self.executor.written_externals)
        self._pinned = recording.pinned
        self._outputs, self._template = recording.outputs, recording.template
        self._tracking = list(recording.tracking.items())
        self._sole_result = self._place_of_sole_result()
        self._plan_results(results, recording.gradients, ends)
        # Old gradients that the caller will get to see.
        seen = (x.buffer.number for x in ends if x and x.buffer.kind == "input")
        self._exposed = [number - arguments for number in seen if number >= arguments]

    def _place_of_sole_result(self) -> int | None:
        """Return the place of what is returned, if that is one plain new tensor, as is usual."""
        if type(self._template) is not trees.Place:
            return None
        number, operand, memory, _, tracked = self._outputs[0]
        is_new = operand.buffer.kind == "result" and operand.layout is operand.buffer.layout
        plain = is_new and number is None and not (memory or tracked)
        return self._places[operand.buffer] if plain else None

    def _plan_results(
        self,
        results: list[Buffer],
        gradients: dict[int, Operand | None],
        ends: list[Operand | None],
    ) -> None:
        """A result that is one gradient and nothing more may reuse the old gradient's memory."""
        uses = Counter(x.buffer for x in ends if x)
        owners: dict[Buffer, tuple[int, Layout]] = {}
        self._gradients = []  # the others
        for number, x in gradients.items():
            if x and x.is_whole and uses[x.buffer] == 1 and number not in self._read_gradients:
                owners[x.buffer] = number, x.layout
            else:
                self._gradients.append((number, x))
        self._results = []
        for buffer in results:
            owner, layout = owners.get(buffer, (None, buffer.layout))
            self._results.append((Plan("result", layout, None), owner))

    def replay(self, arguments: list[Tensor], nanoseconds: CData = None) -> Any:
        """Return what the function would, or UNFIT."""
        tensors: list[Any] = arguments + self._captured
        given = []
        usual = not self._pinned
        for x in arguments:
            array = x._array
            given.append(array)
            usual = usual and array.storage.is_ours and array.storage not in self._externals
        for number in self._read_gradients:
            gradient = tensors[number]._grad
            given.append(gradient._array)
            usual = usual and not gradient._seen
        if not usual and not self._fits(arguments, given):
            return UNFIT

        if self._assigned or self._exposed:
            self._hand_over(tensors)
        renewed = []
        for allocation, owner in self._results:
            old = None if owner is None else tensors[owner]._grad
            if old is None or old._seen:
                given.append(run(allocation))
                if owner is not None:
                    renewed.append((tensors[owner], given[-1]))
            else:
                given.append(old._array)
        self.executor.run(given, 1, (), math.inf, nanoseconds)

        if renewed or self._tracking or self._gradients:
            self._set_gradients(tensors, renewed, given)
        if self._sole_result is not None:
            return Tensor._wrap(given[self._sole_result])
        made = [self._output(output, given, tensors) for output in self._outputs]
        return trees.put_tensors(self._template, made)

    def _hand_over(self, tensors: list[Any]) -> None:
        """Keep the run from overwriting old values that the caller has, or is about to get."""
        for number in self._assigned:
            inplace.separate_aliases(tensors[number])
        for number in self._exposed:
            tensors[number]._grad._seen = True

    def _set_gradients(
        self, tensors: list[Tensor], renewed: list[tuple[Tensor, Array]], given: list[Array]
    ) -> None:
        for number, tracked in self._tracking:
            tensors[number].requires_grad_(tracked)
        for x, array in renewed:
            x._grad = Tensor._wrap(array)
        for number, operand in self._gradients:
            tensors[number].grad = (
                None if operand is None else Tensor._wrap(self._array(operand, given))
            )

    def _array(self, operand: Operand, given: list[Array]) -> Array:
        start = operand.buffer.array or given[self._places[operand.buffer]]
        return (
            start
            if start.layout is operand.layout and not operand.offset
            else view_of(operand, start)
        )

    def _output(self, output: Output, given: list[Array], tensors: list[Tensor]) -> Tensor:
        number, operand, memory, logits, tracked = output
        if number is not None:
            return tensors[number]
        array = self._array(operand, given)
        if memory is None and not tracked:
            return Tensor._wrap(array)
        behind = None if logits is None else self._array(logits, given)
        return trees.revived(array, memory, behind).requires_grad_(tracked)

    def _fits(self, arguments: list[Tensor], given: list[Array]) -> bool:
        """Tell whether memory is shared among inputs and externals just as it was recorded."""
        for i, array in enumerate(given):
            if (pinned := self._pinned.get(i)) is not None:
                same = (
                    array.storage is pinned._array.storage
                    and array.address == pinned._array.address
                )
                if not same or (arguments[i] is not pinned and arguments[i].requires_grad):
                    return False
                continue
            if array.storage in self._externals:
                return False
            if i >= len(arguments) and any(array.storage is other.storage for other in given[:i]):
                return False
            if i in self.executor.written_inputs and not array.storage.writable:
                return False
            if self._writes_outside and not array.storage.is_ours:
                targets = [given[j] for j in self.executor.written_inputs] + self._foreign
                if any(x.storage is not array.storage and x.overlaps(array) for x in targets):
                    return False
        return True
