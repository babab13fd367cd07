"""Random ways to hold Python state, and random changes to it: jit equals eager mode, or refuses."""

import collections
import dataclasses
import functools
import importlib.util
import itertools
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pygrad as pg
from pygrad import nn

MODULE = "held = None\ndef get():\n    return held\n"


@dataclasses.dataclass
class Box:
    held: object


class Computed:
    def __init__(self, held):
        self._held = held

    held = property(lambda self: self._held, lambda self, held: setattr(self, "_held", held))


class Slotted:
    __slots__ = ("held",)


class Dynamic:
    def __getattr__(self, name):
        return self.table[name]


# Each way takes a value, and returns an owner, how to read that, and how to replace the value.


def in_item(make, key):
    def way(value, folder):
        owner = make(value)
        return owner, lambda x: x[key], functools.partial(owner.__setitem__, key)

    return way


def in_attribute(make, read=lambda x: x.held):
    def way(value, folder):
        owner = make()
        owner.held = value
        return owner, read, functools.partial(setattr, owner, "held")

    return way


def in_loop(value, folder):
    def read(rows):
        for row in rows:
            (held,) = row.values()
        return held

    return [row := {"a": value}], read, lambda new: row.update(a=new)


def in_closure(value, folder):
    def write(new):
        nonlocal value
        value = new

    return lambda: value, lambda get: get(), write


def in_default(value, folder):
    def get(held=value):
        return held

    return get, lambda get: get(), lambda new: setattr(get, "__defaults__", (new,))


def in_class(value, folder):
    child = type("Child", (type("Base", (), {"held": staticmethod(value)}),), {})
    return child(), lambda x: x.held, lambda new: setattr(child, "held", staticmethod(new))


def in_getattr(value, folder):
    owner = Dynamic()
    owner.table = {"held": value}
    return owner, lambda x: x.held, functools.partial(owner.table.__setitem__, "held")


def in_cache(value, folder):
    get = functools.cache(lambda: Box(None))
    get().held = value
    return get, lambda get: get().held, functools.partial(setattr, get(), "held")


def in_installed_module(value, folder):
    spec = importlib.util.spec_from_file_location("installed", folder / "installed.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.held = value
    return module, lambda x: x.get(), functools.partial(setattr, module, "held")


def in_iterator(value, folder):
    box = Box(value)
    return (box.held for _ in itertools.count()), next, functools.partial(setattr, box, "held")


WAYS = {
    "list": in_item(lambda x: [0, x], -1),
    "dict": in_item(lambda x: {"a": x}, "a"),
    "deque": in_item(lambda x: collections.deque([x]), 0),
    "UserDict": in_item(lambda x: collections.UserDict(a=x), "a"),
    "ChainMap": in_item(lambda x: collections.ChainMap({}, {"a": x}), "a"),
    "loop": in_loop,
    "dataclass": in_attribute(lambda: Box(None)),
    "namespace": in_attribute(types.SimpleNamespace),
    "module": in_attribute(nn.Module),
    "slots": in_attribute(Slotted),
    "property": in_attribute(lambda: Computed(None)),
    "function": in_attribute(lambda: lambda: None),
    "computed name": in_attribute(lambda: Box(None), lambda x: getattr(x, "HELD".lower())),
    "unknown owner": in_attribute(lambda: Computed(None), lambda x: max([x], key=id).held),
    "closure": in_closure,
    "default": in_default,
    "class": in_class,
    "__getattr__": in_getattr,
    "cache": in_cache,
    "installed": in_installed_module,
    "iterator": in_iterator,
}
LEAVES = {
    "float": float,
    "int": int,
    "array": lambda n: np.full(2, n, np.float32),
    "tensor": lambda n: pg.Tensor([n, 1.0]),
}
LEAF = st.tuples(st.sampled_from(list(LEAVES)), st.integers(0, 3))


class Nest:
    """A number inside owners inside each other. `writes[i]` replaces all from depth i inwards."""

    def __init__(self, ways, leaf, folder):
        self.ways, self.folder = ways, folder
        self.writes = [None] * len(ways)
        self.reads = [None] * len(ways)
        self.root = self.build(0, leaf)

    def build(self, depth, leaf):
        if depth == len(self.ways):
            self.leaf = LEAVES[leaf[0]](leaf[1])
            return self.leaf
        inner = self.build(depth + 1, leaf)
        owner, read, self.writes[depth] = WAYS[self.ways[depth]](inner, self.folder)
        self.reads[depth] = self.reads[depth] or read
        return owner

    def change(self, depth, leaf):
        if depth < len(self.ways):
            self.writes[depth](self.build(depth + 1, leaf))
        elif not isinstance(self.leaf, int | float):
            self.leaf[0] = leaf[1]

    def body(self, x):
        value = self.root
        for read in self.reads:
            value = read(value)
        return x * value


def test_a_jitted_function_equals_the_eager_one_or_refuses(native, tmp_path):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "installed.py").write_text(MODULE)
    replayed = []  # for each draw without an iterator

    @settings(max_examples=max(300, settings().max_examples))
    @given(
        st.lists(st.sampled_from(list(WAYS)), min_size=1, max_size=4),
        LEAF,
        st.lists(st.tuples(st.integers(1, 6), st.integers(0, 4), LEAF), min_size=1, max_size=4),
    )
    def check(ways, leaf, changes):
        nest, x = Nest(ways, leaf, folder), pg.Tensor([1, 2])
        function = pg.jit(nest.body)

        def call(times):
            for _ in range(times):
                ours, eager = function(x), nest.body(x)
                assert (ours.dtype, ours.tolist()) == (eager.dtype, eager.tolist())

        try:
            for calls, depth, new_leaf in changes:
                call(calls)
                nest.change(depth, new_leaf)
            call(5)
            replays = function.explain().startswith("The last call was replayed")
        except pg.JitError:
            replays = False
        if "iterator" in ways:
            assert not replays
        else:
            replayed.append(replays)

    check()
    print(f"{sum(replayed)} of {len(replayed)} draws without an iterator replay")
    assert len(replayed) > 200
    assert np.mean(replayed) == pytest.approx(1, abs=0.1)
