"""Random programs of ops, views, writes and backward calls, against a NumPy model of each.

The model knows no gradient rules. It nudges one tensor along a random direction, runs the program
again, and sees how far the loss moves. The nudge is imaginary, so that this finite difference
subtracts nothing and is exact to rounding.
"""

import contextlib
import operator
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import pygrad as pg
from pygrad import Tensor
from pygrad.kernels.layout import inverse

NUDGE = 1e-30
LARGEST = 20  # beyond this, a chain of products and sines would amplify rounding

# Each takes `pg` or `np` first, and is listed with whether its gradient may need saved values.
OPS = {
    "copy": (lambda xp, x: x + 0, False),
    "sum": (lambda xp, x: xp.sum(x, 0 if x.ndim else None), False),
    "sin": (lambda xp, x: xp.sin(x), True),
    "tanh": (lambda xp, x: xp.tanh(x / 4), True),
    "gather": (lambda xp, x: x.reshape(-1)[[0, -1, 0]], True),
    "add": (lambda xp, x, y: x + y, False),
    "subtract": (lambda xp, x, y: x - y, False),
    "multiply": (lambda xp, x, y: x * y, True),
    "join": (lambda xp, x, y: xp.concatenate([x.reshape(-1)[:2], y.reshape(-1)[-1:]]), False),
    "matmul": (lambda xp, x, y: x @ y.T, True),
}
VIEWS = {
    "all": lambda xp, x: x[...],
    "first": lambda xp, x: x[0, ...],
    "last column": lambda xp, x: x[..., -1],
    "head": lambda xp, x: x[:1],
    "tail": lambda xp, x: x[..., -2:],
    "reversed": lambda xp, x: x[::-1],
    "stepped": lambda xp, x: x[..., ::2],
    "transposed": lambda xp, x: x.T,
    "flat": lambda xp, x: x.reshape(-1),
    "repeated": lambda xp, x: xp.broadcast_to(x, (2, *x.shape[-1:])),
}
KEYS = [..., 0, -1, np.s_[:1], np.s_[::-1], np.s_[..., -1], np.s_[..., ::2], [0, -1, 0], [-1]]
WRITES = {
    "=": (None, lambda x, y: y),
    "+=": (operator.iadd, operator.add),
    "-=": (operator.isub, operator.sub),
    "*=": (operator.imul, operator.mul),
}

slots = st.integers(0, 7)
keys = st.none() | st.sampled_from(KEYS)  # None stands for `x += y`, without an index
views, symbols = st.sampled_from(list(VIEWS)), st.sampled_from(list(WRITES))
shapes = st.sampled_from([(2, 3), (3,), (2, 1), (), (2, 2)])
rarely = st.sampled_from([False, False, False, True])


@dataclass(eq=False)
class Family:
    """A base tensor and its views. `detach` starts another family on the same memory."""

    memory: int  # the step that allocated it
    size: int
    renewed: int  # the step that last gave the base a new place in the graph
    history: frozenset = frozenset()  # the steps whose saved values its gradient may need
    tracked: bool = False
    leaf: bool = False
    # A view from before a write elsewhere in its base still hangs from the base's earlier self.
    has_old_views: bool = False


@dataclass(eq=False)
class Variable:
    tensor: Tensor
    family: Family
    places: np.ndarray  # where each element lies in the memory
    is_base: bool = False
    constant: bool = False  # a view made under `no_grad`

    @property
    def history(self):
        return frozenset() if self.constant else self.family.history


@dataclass
class Run:
    """The values in each memory, and how far the nudge has moved them for each family."""

    values: dict = field(default_factory=dict)
    moves: dict = field(default_factory=dict)

    def move(self, family):
        return self.moves.setdefault(family, np.zeros(family.size))

    def read(self, x):
        moved = 0 if x.constant else self.move(x.family)[x.places]
        return np.asarray(self.values[x.family.memory][x.places] + 1j * moved)

    def write(self, family, places, result, recorded):
        self.values.setdefault(family.memory, np.zeros(family.size))[places] = np.real(result)
        if recorded:
            self.move(family)[places] = np.imag(result)


def grad_mode(enabled):
    return contextlib.nullcontext() if enabled else pg.no_grad()


def fits(function, *arrays):
    try:
        return np.size(function(*arrays)) <= 12
    except (ValueError, IndexError):
        return False


def spoil(g):
    g *= 0  # a hook's argument is its own copy, and returning None changes nothing


class Programs(RuleBasedStateMachine):
    def __init__(self, tally):
        super().__init__()
        self.tally, self.random = tally, np.random.default_rng(0)
        self.steps, self.now, self.variables = [], Run(), []
        self.saved = {}  # step: the memories that it may have saved
        self.overwritten, self.freed = set(), set()  # steps that have an excuse to raise
        self.scales = {}  # hook's handle: (step, factor)
        self.watched = {}  # variable: (direction, the slope along it that `.grad` should have)

    # The model.

    def record(self, step):
        self.steps.append(step)
        step(self.now)

    def slope(self, x, loss, weights):
        run = Run()
        for number, step in enumerate(self.steps):
            family = step(run)
            if number == x.family.renewed:
                run.move(x.family)[x.places] += NUDGE * self.watched[x][0]
            for hooked, factor in self.scales.values():
                if hooked == number:
                    run.move(family)[...] *= factor
        return np.sum(run.read(loss).imag * weights) / NUDGE

    def allocate(self, tensor, compute, recorded=True, history=frozenset()):
        shape, number = np.shape(compute(self.now)), len(self.steps)
        family = Family(number, int(np.prod(shape)), number, history, tensor.requires_grad)
        order = tensor._array.layout.order  # it decides whether a reshape is a view or a copy
        places = np.arange(family.size).reshape([shape[i] for i in order]).transpose(inverse(order))
        self.record(lambda run: run.write(family, places, compute(run), recorded) or family)
        self.variables.append(Variable(tensor, family, places, is_base=True))
        return self.variables[-1]

    def pick(self, slot, wanted=lambda x: True):
        """Count back from the newest, so that small draws build deep graphs."""
        choices = [x for x in self.variables[::-1] if wanted(x)]
        return choices[slot % len(choices)] if choices else None

    def operand(self, slot, function):
        """Pick a variable that `function` can take."""
        return self.pick(
            slot, lambda x: abs(z := self.now.read(x)).max() < LARGEST and fits(function, z)
        )

    def watch(self, x):
        self.watched.setdefault(x, (self.random.normal(size=x.places.shape), 0.0))

    # Building.

    @initialize(first=shapes, second=shapes)
    def start(self, first, second):
        self.new(first, True)
        self.new(second, True)
        self.compute("copy", 1, 0, False)

    @rule(shape=shapes, tracked=st.booleans())
    def new(self, shape, tracked):
        values = np.asarray(self.random.uniform(-1.5, 1.5, shape))
        x = self.allocate(Tensor(values, tracked), lambda run: values)
        x.family.leaf = tracked
        if tracked:
            self.watch(x)

    @rule(name=st.sampled_from(list(OPS)), first=slots, second=slots, no_grad=rarely)
    def compute(self, name, first, second, no_grad):
        function, saves = OPS[name]
        inputs = [self.operand(first, np.copy)]
        if inputs[0] and function.__code__.co_argcount == 3:
            inputs.append(self.operand(second, lambda y: function(np, self.now.read(inputs[0]), y)))
        if None in inputs:
            return
        with grad_mode(not no_grad):
            result = function(pg, *(x.tensor for x in inputs))
        history, number = frozenset().union(*(x.history for x in inputs)), len(self.steps)
        if saves:
            self.saved[number] = {number, *(x.family.memory for x in inputs)}
            history |= {number}
        self.allocate(
            result,
            lambda run: function(np, *map(run.read, inputs)),
            not no_grad,
            frozenset() if no_grad else history,
        )

    @rule(name=views, slot=slots, no_grad=rarely)
    def view(self, name, slot, no_grad):
        function = VIEWS[name]
        if not (x := self.operand(slot, lambda z: function(np, z))):
            return
        no_grad = no_grad or x.constant
        with grad_mode(not no_grad):
            result = function(pg, x.tensor)
        places = function(np, x.places)
        if np.shares_memory(places, x.places):
            self.variables.append(Variable(result, x.family, places, constant=no_grad))
        else:  # a reshape that strides cannot express
            self.allocate(result, lambda run: function(np, run.read(x)), not no_grad, x.history)

    @rule(slot=slots)
    def detach(self, slot):
        x = self.pick(slot)
        family = Family(x.family.memory, x.family.size, -1)
        self.variables.append(Variable(x.tensor.detach(), family, x.places, x.is_base))

    @rule(slot=slots)
    def forget(self, slot):
        if x := self.pick(slot, lambda x: x not in self.watched):
            self.variables.remove(x)
            x.tensor = None

    # Writing.

    @rule(slot=slots, symbol=symbols, source=slots, retain_grad=st.booleans())
    def update(self, slot, symbol, source, retain_grad):
        if retain_grad:
            self.retain_grad(slot)
        self.write(slot, None, symbol, source)

    @rule(slot=slots, key=st.sampled_from(KEYS), symbol=symbols, source=slots)
    def setitem(self, slot, key, symbol, source):
        self.write(slot, key, symbol, source)

    @rule(first=views, second=views, key=keys, symbol=symbols, source=slots, no_grad=st.booleans())
    def write_to_one_of_two_views(self, first, second, key, symbol, source, no_grad):
        self.new((2, 3), False)
        self.compute("add", 0, source + 1, False)
        self.view(first, 0, False)
        self.view(second, 1, no_grad)
        self.write(0, key, symbol, source)
        for loss in self.variables[-3:]:
            self.check_gradients(loss)

    @rule(first=views, second=views, key=keys, symbol=symbols, source=slots)
    def write_to_a_result_in_transposed_order(self, first, second, key, symbol, source):
        self.new((2, 3), True)
        self.view("transposed", 0, False)
        self.compute("copy", 0, 0, False)
        self.view(first, 0, False)
        self.view(second, 1, False)
        self.write(0, key, symbol, source)
        for loss in self.variables[-3:]:
            self.check_gradients(loss)

    @rule(slot=slots, name=views, key=keys, symbol=symbols, source=slots)
    def write_through_a_view(self, slot, name, key, symbol, source):
        self.view(name, slot, False)
        self.write(0, key, symbol, source)

    @rule(slot=slots, key=keys, symbol=symbols, data=st.booleans())
    def write_outside_the_graph(self, slot, key, symbol, data):
        self.write(slot, key, symbol, 0, "data" if data else "no_grad")

    def write(self, slot, key, symbol, source, way="recorded"):
        where, recorded = ... if key is None else key, way == "recorded"

        def writable(x):
            once = np.unique(x.places).size == x.places.size
            small = abs(self.now.read(x)).max() < LARGEST
            allowed = not (recorded and x.family.leaf)
            return once and small and allowed and fits(lambda: x.places[where])

        if not (x := self.pick(slot, writable)):
            return
        family, places, (in_place, formula) = x.family, x.places[where], WRITES[symbol]
        if not (y := self.operand(source, lambda z: np.broadcast_to(z, places.shape))):
            return

        with grad_mode(way != "no_grad"):
            target = x.tensor.data if way == "data" else x.tensor
            value = y.tensor.data if way == "data" else y.tensor
            if key is not None:
                target[key] = in_place(target[key], value) if in_place else value
            elif way == "data":
                x.tensor.data = (
                    in_place(target, value) if in_place else value.broadcast_to(x.places.shape)
                )
            else:
                (in_place or Tensor.copy_)(target, value)

        # An index array reads a copy first, and the copy of a constant view is constant.
        old = replace(x, places=places, constant=x.constant and isinstance(key, list))
        self.record(
            lambda run: (
                run.write(family, places, formula(run.read(old), run.read(y)), recorded) or family
            )
        )
        self.overwritten |= {step for step, used in self.saved.items() if family.memory in used}
        if recorded:
            self.renew(x, y, saves=symbol == "*=" or isinstance(key, list))
            if symbol == "*=" and isinstance(key, list) and y.family.memory == family.memory:
                self.overwritten.add(family.renewed)  # a copy is multiplied, and then assigned

    def renew(self, x, y, saves):
        family, number = x.family, len(self.steps) - 1
        family.renewed = number
        family.tracked |= y.tensor.requires_grad
        family.history |= y.history
        if saves:
            self.saved[number] = {y.family.memory} - {family.memory}  # its own values are copied
            family.history |= {number}
        if x.constant and family.tracked:  # a write through it brings it into the graph
            self.variables[self.variables.index(x)] = replace(x, constant=False)
            x.tensor = None
        family.has_old_views |= any(v.family is family and not v.is_base for v in self.variables)
        if family.has_old_views:
            self.watched = {v: seen for v, seen in self.watched.items() if v.family is not family}
        self.tally["recorded writes"] += 1

    @rule(slot=slots, symbol=symbols)
    def write_to_a_leaf(self, slot, symbol):
        x = self.pick(slot, lambda x: x.family.leaf)
        with pytest.raises(RuntimeError, match="cannot write to a leaf"):
            (WRITES[symbol][0] or Tensor.copy_)(x.tensor, 2.0)

    # Watching.

    def tracked_base(self, slot):
        return self.pick(
            slot, lambda x: x.is_base and x.tensor.requires_grad and not x.family.has_old_views
        )

    @rule(slot=slots)
    def retain_grad(self, slot):
        x = self.tracked_base(slot)
        x.tensor.retain_grad()
        self.watch(x)

    @rule(slot=slots, factor=st.sampled_from([2.0, -0.5]))
    def scaling_hook(self, slot, factor):
        x = self.tracked_base(slot)
        self.scales[x.tensor.register_hook(lambda g: g * factor)] = x.family.renewed, factor

    @rule(slot=slots)
    def idle_hook(self, slot):
        self.pick(slot, lambda x: x.tensor.requires_grad).tensor.register_hook(spoil)

    @precondition(lambda self: self.scales)
    @rule()
    def remove_hook(self):
        self.scales.popitem()[0].remove()

    # Differentiating.

    def attempt(self, loss, call):
        """Return whether the call worked. It may raise only what the model has a reason for."""
        try:
            call()
        except RuntimeError as error:
            reasons = {"has since been overwritten": self.overwritten, "freed its": self.freed}
            if not any(text in str(error) and loss.history & s for text, s in reasons.items()):
                raise
            self.tally["refused"] += 1
            return False
        self.tally["compared"] += 1
        return True

    def check(self, x, gradient, expected):
        direction = self.watched[x][0]
        assert gradient is None or gradient.shape == direction.shape
        slope = 0 if gradient is None else np.sum(gradient.numpy() * direction)
        assert slope == pytest.approx(expected, rel=1e-9, abs=1e-10)

    @rule(slot=slots, retain_graph=st.booleans(), times=st.integers(1, 2))
    def backward(self, slot, retain_graph, times):
        loss = self.pick(slot, lambda x: x.tensor.requires_grad)
        weights = np.asarray(self.random.normal(size=loss.places.shape))
        for _ in range(times):
            if self.attempt(loss, lambda: loss.tensor.backward(weights, retain_graph)):
                for x, (direction, total) in self.watched.items():
                    self.watched[x] = direction, total + self.slope(x, loss, weights)
            if not retain_graph:
                self.freed |= loss.history

    @rule(slot=slots)
    def clear_grad(self, slot):
        x = self.pick(slot, self.watched.__contains__)
        x.tensor.grad = None
        self.watched[x] = self.watched[x][0], 0.0

    @invariant()
    def values_and_grads_are_the_models(self):
        for x in self.variables:
            assert np.allclose(x.tensor.numpy(), self.now.read(x).real, rtol=1e-10, atol=1e-11)
        for x, (_, total) in self.watched.items():
            self.check(x, x.tensor.grad, total)

    @invariant()
    def any_tensor_has_the_models_gradient(self):
        """Hypothesis turns rules off at random, and a program without `backward` must count too."""
        self.check_gradients(self.pick(int(self.random.integers(4))))

    def check_gradients(self, loss):
        weights = np.asarray(self.random.normal(size=loss.places.shape))
        inputs, found = [x.tensor for x in self.watched], []

        def differentiate():
            found.extend(pg.autograd.grad(loss.tensor, inputs, weights, True, allow_unused=True))

        if not loss.tensor.requires_grad:
            found = [None] * len(inputs)
        elif not self.attempt(loss, differentiate):
            return
        slopes = [self.slope(x, loss, weights) for x in self.watched]
        for x, gradient, slope in zip(self.watched, found, slopes):
            self.check(x, gradient, slope)
        self.tally["not zero"] += any(slopes)

    def teardown(self):
        self.tally["programs"] += 1


def test_random_programs_have_the_models_gradients(backend):
    tally = Counter()
    # Shrinking a program takes minutes, and thirty steps can be read as they are.
    size = settings(
        max_examples=4 * settings().max_examples, stateful_step_count=30, phases=[Phase.generate]
    )
    run_state_machine_as_test(lambda: Programs(tally), settings=size)
    print(dict(tally))
    # Errors and zeros must not be what makes this pass.
    assert tally["compared"] > 4 * tally["refused"] > 0
    assert tally["not zero"] > tally["compared"] / 2
    assert tally["recorded writes"] > 2 * tally["programs"]
