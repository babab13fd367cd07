"""A pass that updates a weight tile by tile, as a product makes its gradient.

The gradient then never leaves the cache, and the weight and its state arrive during the product.
"""

from collections import Counter
from collections.abc import Sequence

from ..kernels.matmul import Product
from ..kernels.optimizers import ARRAYS_PER_WEIGHT, Update
from .ir import Buffer, Call, Operand

MIN_SIZE = 2048  # a smaller weight stays in cache anyway


def merge_updates(calls: list[Call]) -> list[Call]:
    """Take out of each optimizer's call the weights whose gradient is one product."""
    if not any(type(call.plan.attributes) is Update for call in calls):
        return calls
    merger = _Merger(calls)
    for call in calls:
        merger.add(call)
    return [call for place in merger.places.values() for call in place]


class _Merger:
    """Reads the calls in order, and knows the index of the last to do each thing."""

    def __init__(self, calls: list[Call]) -> None:
        self.calls = calls
        self.places: dict[int, list[Call]] = {}  # what runs in place of each call so far
        self.reads = Counter([x.buffer for call in calls for x in call.read])
        self.last_write: dict[Buffer, int] = {}
        self.last_use: dict[Buffer, int] = {}
        self.last_python = -1  # which may write to anything outside
        self.last_barrier = -1  # no weight may change before a call that can fail

    def add(self, call: Call) -> None:
        index, attributes = len(self.places), call.plan.attributes
        is_update = type(attributes) is Update and call.plan.struct is not None
        self.places[index] = self._split(call) if is_update else [call]
        for x in call.written:
            self.last_write[x.buffer] = index
        for x in call.written + call.read:
            self.last_use[x.buffer] = index
        if call.python:
            self.last_python = index
        if call.python or is_update or not call.plan.pure:
            self.last_barrier = index

    def _split(self, update: Call) -> list[Call]:
        """Merge the weights that can be, and return the update of the others."""
        attributes = update.plan.attributes
        assert type(attributes) is Update
        *gradients, settings = update.read
        writes = Counter([x.buffer for x in update.written])
        layouts, others = [], []
        written: list[Operand | None] = []
        for i, (layout, gradient) in enumerate(zip(attributes.weights, gradients)):
            arrays = update.operands[i * ARRAYS_PER_WEIGHT : (i + 1) * ARRAYS_PER_WEIGHT]
            one = Update(attributes.algorithm, (layout,))
            if layout.size < MIN_SIZE or not self._merge(one, arrays, gradient, settings, writes):
                layouts.append(layout)
                written += arrays
                others.append(gradient)
        rest = Update(attributes.algorithm, tuple(layouts))
        return [Call(rest.plan(), [*written, *others, settings], update.line)] if layouts else []

    def _merge(
        self,
        update: Update,
        arrays: Sequence[Operand | None],
        gradient: Operand,
        settings: Operand,
        writes: Counter[Buffer],
    ) -> bool:
        """Merge one weight's update with the calls that make its gradient, where that is safe."""
        own = [x for x in arrays if x]
        if any(writes[x.buffer] > 1 for x in own) or (last := self._producer(gradient)) is None:
            return False
        first: int | None = last
        inputs = []
        if self.calls[last].plan.op == "add_product":  # an L2 penalty: product + number · weight
            total, number, weight = self.calls[last].read
            is_weight = weight.is_same(own[0]) and total.layout is weight.layout
            if not is_weight or number.layout.size != 1 or total.buffer.kind != "temporary":
                return False
            first, inputs = self._producer(total), [number]
        if first is None or not _is_plain_product(product := self.calls[first]):
            return False
        inputs = product.read + inputs
        if any(x.buffer in writes for x in inputs):
            return False

        # As early as can be, while the factors are in cache: after the last use of the old weight.
        uses = [self.last_use.get(x.buffer, -1) for x in own]
        place = max(last, self.last_barrier, self.last_write.get(settings.buffer, -1), *uses)
        plan = update.plan_with(product.plan, gradient.buffer.kind != "temporary", first != last)
        for index in {first, last}:
            self.places[index].remove(self.calls[index])
        self.places[place].append(Call(plan, [*arrays, gradient, settings, *inputs], product.line))
        return True

    def _producer(self, x: Operand) -> int | None:
        """Return the call that made x for one reader, if it would still give the same values."""
        if not (x.is_whole and x.buffer.has_one_value and self.reads[x.buffer] == 1):
            return None
        call = self.calls[index := self.last_write[x.buffer]]
        changes = [self.last_python, *[self.last_write.get(y.buffer, -1) for y in call.read]]
        return index if max(changes) < index and call.plan.out is x.layout else None


def _is_plain_product(call: Call) -> bool:
    product = call.plan.attributes
    if type(product) is not Product or call.plan.struct is None:
        return False
    is_of_matrices = len(product.a.shape) == len(product.b.shape) == 2
    return is_of_matrices and product.addend is None and product.epilogue is None
