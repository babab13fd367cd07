"""All that a jitted body reads is guarded, declared static, or refused."""

import argparse
import collections
import configparser
import contextlib
import contextvars
import copy
import dataclasses
import datetime
import enum
import functools
import gc
import importlib
import inspect
import io
import itertools
import logging
import math
import operator
import os
import pathlib
import random
import re
import sys
import threading
import time
import types
import warnings
import weakref

import numpy as np
import pytest
from tqdm import tqdm

import pygrad as pg
from pygrad import Tensor, nn, optim
from pygrad.autograd import Function, grad
from pygrad.jit import guards
from pygrad.nn import functional as F
from tests.helpers import T, run_python
from tests.jit_helpers import Trainer, agree, batch, jit_error_of

pytestmark = pytest.mark.usefixtures("native")


class Plain:
    scale = 1.0


@dataclasses.dataclass
class Config:
    scale: float = 1.0
    step: int = 0


class Packed(Plain):
    def read(*arguments):
        return next(iter(arguments)).scale


def item_of(make):
    def way():
        d = make()
        return lambda: float(d["b"]), lambda: d.__setitem__("b", "2")

    return way


def parser_section():
    parser = configparser.ConfigParser()
    parser.read_string("[a]\nb = 1")
    return parser["a"]


def parser_method():
    parser = parser_section().parser
    return lambda: parser.getfloat("a", "b"), lambda: parser.set("a", "b", "2")


def attribute_of(make, read=lambda owner: owner.scale):
    def way():
        owner = make()
        return lambda: read(owner), lambda: setattr(owner, "scale", 2.0)

    return way


def cached_object(maxsize):
    def way():
        settings = functools.lru_cache(maxsize)(lambda: Config())
        return lambda: settings().scale, lambda: setattr(settings(), "scale", 2.0)

    return way


def cleared_cache():
    file = io.StringIO("1 2")
    load = functools.lru_cache(lambda: float(file.read(2)))
    return lambda: load(), load.cache_clear


def function_attribute():
    def helper():
        return helper.scale

    helper.scale = 1.0
    return helper, lambda: setattr(helper, "scale", 2.0)


def subclass_attribute(read):
    def way():
        class Child(Plain):
            def inherited(self):
                return super().scale

        child = Child()
        return lambda: read(child), lambda: setattr(Child, "scale", 2.0)

    return way


def replaced(part, value):
    def way():
        def helper(scale=1.0, *, offset=0.0):
            return scale + offset

        return helper, lambda: setattr(helper, part, value)

    return way


def replaced_operator():
    class Scale:
        def __float__(self):
            return 1.0

    scale = Scale()
    return lambda: float(scale), lambda: setattr(Scale, "__float__", lambda self: 2.0)


def replaced_class():
    owner = Plain()
    other = type("Other", (), {"scale": 2.0})
    return lambda: owner.scale, lambda: setattr(owner, "__class__", other)


def delegated():
    class Proxy:
        def __init__(self, inner):
            self.inner = inner

        def __getattr__(self, name):
            return getattr(self.inner, name)

    proxy = Proxy(Config())
    return lambda: proxy.scale, lambda: setattr(proxy.inner, "scale", 2.0)


def attribute_dict():
    class Settings(dict):
        __getattr__ = dict.__getitem__

    settings = Settings(scale=1.0)
    return lambda: settings.scale, lambda: settings.update(scale=2.0)


def environment():
    os.environ["PYGRAD_TEST_SCALE"] = "1"
    read = lambda: float(os.getenv("PYGRAD_TEST_SCALE", 2))  # noqa: E731
    return read, lambda: os.environ.pop("PYGRAD_TEST_SCALE")


def context_variable():
    scale = contextvars.ContextVar("scale", default=1.0)
    return lambda: scale.get(), lambda: scale.set(2.0)


def thread_local():
    local = threading.local()
    return lambda: getattr(local, "scale", 1.0), lambda: setattr(local, "scale", 2.0)


def weak_reference():
    reference = weakref.ref(config := Config())
    return lambda: reference().scale, lambda: setattr(config, "scale", 2.0)


def changed_by(make, read, change):
    def way():
        value = make()
        return lambda: read(value), lambda: change(value)

    return way


def last_item(make, read=lambda values: values[-1]):
    return changed_by(make, read, lambda values: values.__setitem__(-1, 2))


def frame():
    import pandas as pd

    return pd.DataFrame({"a": [1.0], "b": [2.0]})


def matched(config):
    match config:
        case Config(scale=scale):
            return scale


WAYS = {
    "UserDict": item_of(lambda: collections.UserDict(b="1")),
    "ChainMap": item_of(lambda: collections.ChainMap({}, {"b": "1"})),
    "ConfigParser": item_of(parser_section),
    "getfloat": parser_method,
    "defaultdict": item_of(lambda: collections.defaultdict(lambda: "1")),
    "lru_cache": cached_object(8),
    "cache": cached_object(None),
    "cleared cache": cleared_cache,
    "function attribute": function_attribute,
    "subclass": subclass_attribute(lambda child: child.scale),
    "new instance": subclass_attribute(lambda child: type(child)().scale),
    "subclass, unknown owner": subclass_attribute(lambda child: [child][0].scale),
    "computed name": attribute_of(Config, lambda c: getattr(c, "".join(["sca", "le"]))),
    "formatted name": attribute_of(Config, lambda c, n="ale": getattr(c, f"sc{n}")),
    "attrgetter": attribute_of(Config, lambda c: operator.attrgetter("scale")(c)),
    "vars": attribute_of(Config, lambda c: vars(c)["scale"]),
    "unpacked": attribute_of(Config, lambda c: (lambda scale, step: scale)(**c.__dict__)),
    "asdict": attribute_of(Config, lambda c: dataclasses.asdict(c)["scale"]),
    "copy": attribute_of(Config, lambda c: copy.copy(c).scale),
    "deepcopy": attribute_of(Config, lambda c: copy.deepcopy(c).scale),
    "format": attribute_of(Config, lambda c: float("{0.scale}".format(c))),  # noqa: UP030, UP032
    "packed self": attribute_of(Packed, lambda c: c.read()),
    "getattr_static": attribute_of(Config, lambda c: inspect.getattr_static(c, "scale")),
    "progress bar": changed_by(
        lambda: tqdm([1], disable=True), sum, lambda bar: bar.iterable.append(1)
    ),
    "match": attribute_of(Config, matched),
    "eval": attribute_of(Config, lambda c: eval("c.scale")),
    "generator": attribute_of(Config, lambda c: sum(x.scale for x in [c])),
    "slots": attribute_of(dataclasses.make_dataclass("S", [("scale", float, 1.0)], slots=True)),
    "argparse": attribute_of(lambda: argparse.Namespace(scale=1.0)),
    "hasattr": attribute_of(Plain, lambda c: 1.0 + ("scale" in vars(c))),
    "module": attribute_of(lambda: types.ModuleType("m"), lambda m: getattr(m, "scale", 1.0)),
    "tensor": attribute_of(lambda: pg.ones(1), lambda x: getattr(x, "scale", 1.0)),
    "layer": attribute_of(nn.ReLU, lambda x: getattr(x, "scale", 1.0)),
    "__code__": replaced("__code__", (lambda scale=0, *, offset=0: 2.0).__code__),
    "__defaults__": replaced("__defaults__", (2.0,)),
    "__kwdefaults__": replaced("__kwdefaults__", {"offset": 1.0}),
    "operator": replaced_operator,
    "__class__": replaced_class,
    "__getattr__": delegated,
    "attribute dict": attribute_dict,
    "environment": environment,
    "ContextVar": context_variable,
    "thread local": thread_local,
    "weak reference": weak_reference,
    "deque": last_item(lambda: collections.deque([1])),
    "bytearray": last_item(lambda: bytearray([1])),
    "sum of a list": last_item(lambda: [0, 1], sum),
    "array": last_item(lambda: np.ones(5), lambda x: x.max()),
    "large array": last_item(lambda: np.ones(10**6)),
    "part of a large array": last_item(lambda: np.ones(10**6), lambda x: x[-9:].max()),
    "length": changed_by(lambda: [0], len, lambda x: x.append(0)),
    "membership": changed_by(set, lambda x: 1 + (0 in x), lambda x: x.add(0)),
    "emptiness": changed_by(list, lambda x: 2 if x else 1, lambda x: x.append(0)),
    "order": changed_by(
        lambda: collections.OrderedDict({1: 0, 2: 0}),
        lambda x: next(iter(x)),
        lambda x: x.move_to_end(1),
    ),
    "type": changed_by(
        lambda: [1], lambda x: 1 + ("." in repr(x)), lambda x: x.__setitem__(0, 1.0)
    ),
    "sign of 0": changed_by(
        lambda: {"a": 0.0},
        lambda x: 1.5 - math.copysign(0.5, *x.values()),
        lambda x: x.update(a=-0.0),
    ),
    "partial": changed_by(
        lambda: functools.partial(round, number=1.0),
        lambda f: f(),
        lambda f: f.keywords.update(number=2.0),
    ),
    "DataFrame": changed_by(
        frame, lambda x: x["a"].iloc[0], lambda x: setattr(x, "columns", ["b", "a"])
    ),
    "rate": changed_by(
        lambda: optim.SGD([T(1.0)], lr=1.0), lambda x: x.lr, lambda x: setattr(x, "lr", 2.0)
    ),
}  # fmt: skip


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_change_is_seen_however_the_value_is_held(way):
    def scenario(wrap):
        read, change = way()
        function = wrap(lambda x: x * read())
        assert [function(pg.ones(())).item() for _ in range(6)] == [1] * 6
        change()
        yield [function(pg.ones(())).item() for _ in range(6)]
        assert function(pg.ones(())).item() == 2

    assert agree(scenario) >= 5


SYNTAX = """
rows = [row]; value = [r["b"] for r in rows][0]
value = sum(r["b"] for r in table)
value = {k: r[k] for r in table for k in r}["b"]
other = row; value = other["b"]
for (owner := Plain()).row in table: value = owner.row["b"]
(first,) = table; value = first["b"]
first, *rest = table; value = first["b"]
value = (row if table else None)["b"]
value = (None or row).get("b")
value = (other := row)["b"]
value = dict(**row)["b"]
value = max(*row.values(), 0)
value = float(f"{row['b']:.1f}")
value = (lambda r=row: r["b"])()
value = table[-1:][0]["b"]
value = next(iter(table))["b"]
value = 0; value += row["b"]
a, value = 0, row["b"]; a, value = value, a; value = a
value = 1 + (0 < row["b"] - 1 < 5)
value = getattr(Plain, "missing", row)["b"]
value = sorted(table, key=lambda r: -1)[0]["b"]
value = functools.partial(lambda r, k: r[k], row)(k="b")
value = [*table][0]["b"]
value = locals()["x"].ndim + globals()["row"]["b"]
"""


@pytest.mark.parametrize("line", SYNTAX.strip().splitlines())
def test_a_change_is_seen_whatever_instructions_read_it(line):
    def scenario(wrap):
        names = {"row": (row := {"b": 1.0}), "table": [row], **globals()}
        exec(f"def body(x):\n    {line}\n    return x * value", names)
        function = wrap(names["body"])
        for row["b"] in [1.0] * 5 + [2.0] * 5:
            yield function(pg.ones(()))

    assert agree(scenario) >= 4


def test_an_attribute_that_an_unknown_object_lacks():
    def scenario(wrap):
        layers = [nn.Module()]
        function = wrap(lambda x: x * getattr(max(layers, key=id), "gain", 1))
        yield [function(pg.ones(())) for _ in range(5)]
        layers[0].gain = 2
        yield [function(pg.ones(())) for _ in range(5)]

    agree(scenario)


def test_a_first_layer_in_an_empty_list():
    def scenario(wrap):
        (net := nn.Module()).layers = []
        function = wrap(lambda x: x + sum(p.size for p in net.parameters()))
        for _ in range(2):
            yield [function(pg.ones(())) for _ in range(5)]
            net.layers.append(nn.Linear(2, 2))

    agree(scenario)


def test_each_thread_has_its_own_thread_local_values():
    (local := threading.local()).scale = 1
    function, results = pg.jit(lambda x: x * max([local], key=id).scale), []
    assert [function(pg.ones(())).item() for _ in range(5)] == [1] * 5

    def work():
        local.scale = 2
        results.append(function(pg.ones(())).item())

    (thread := threading.Thread(target=work)).start()
    thread.join()
    assert results == [2]


def test_tracing_resumes_after_a_long_backward_pass():
    def scenario(wrap):
        w, config = T(1.0), Config()

        def step():
            w.grad = None
            sum(w * i for i in range(200)).backward()
            return w.grad * config.scale

        function = wrap(step)
        for config.scale in [1.0] * 5 + [2.0] * 5:
            yield function()

    assert agree(scenario) >= 4


def test_deep_nesting_and_a_value_that_always_changes():
    nested, config = functools.reduce(lambda inner, _: [inner], range(2000), []), Config()
    function = pg.jit(lambda x: x * len([*nested]) * config.scale)
    for config.scale in [*range(40), *[5] * 20]:
        assert function(pg.ones(())).item() == config.scale
    assert function.explain().startswith("The last call was replayed")


def test_a_class_and_what_it_holds_are_not_kept_alive():
    def fold():
        net = nn.Linear(1, 1)

        class Wrapper(nn.Module):
            def forward(self, x):
                return net(x).detach()

        function = pg.jit(Wrapper())
        assert len({function(pg.ones(1)).item() for _ in range(4)}) == 1
        return weakref.ref(net)

    network = fold()
    gc.collect()
    assert network() is None


def test_a_backup_of_data_outlives_a_replayed_assignment():
    w = T([1.0])

    @pg.jit
    def halve():
        w.data = w.data / 2

    for step in range(6):
        before = w.data
        halve()
        assert (before.item(), w.item()) == (0.5**step, 0.5 ** (step + 1))
    assert halve.explain().startswith("The last call was replayed")


@pytest.mark.parametrize("statement", ["import {0}", "from {0} import scaled, state"])
def test_an_installed_module_is_observed_like_any_other(statement, tmp_path, monkeypatch):
    name, folder = f"installed_{len(statement)}", tmp_path / "site-packages"
    folder.mkdir()
    (folder / f"{name}.py").write_text("state = [1]\ndef scaled(x):\n    return x * state[0]")
    monkeypatch.syspath_prepend(folder)
    call = "scaled(x)" if statement.startswith("from") else f"{name}.scaled(x)"
    exec(f"def body(x):\n    {statement.format(name)}\n    return {call}", names := {})
    function = pg.jit(names["body"])
    assert [function(pg.ones(())).item() for _ in range(5)] == [1] * 5
    assert function.explain().startswith("The last call was replayed")
    importlib.import_module(name).state[0] = 2
    assert [function(pg.ones(())).item() for _ in range(5)] == [2] * 5
    del sys.modules[name]


def test_a_network_that_is_reached_through_its_model():
    def scenario(wrap):
        model = pg.Model(nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(0.5)))
        function = wrap(lambda x: model.network(x).detach())
        for i in range(12):
            model.network.train(i < 6)
            yield function(batch(i)[0]), model.network.state_dict()

    assert agree(scenario) >= 6


def test_a_module_of_the_users_is_guarded_by_what_is_read_of_it():
    class Net(nn.Module):
        def __init__(self):
            self.layers, self.gain, self.extra, self.epoch = [nn.Linear(3, 2)], 1.0, None, 0

        def forward(self, x):
            return self.layers[0](x) * self.gain * (2 if self.training else 1)

    def scenario(wrap):
        net = Net()

        def step(x):
            net.zero_grad()
            net(x).sum().backward()
            return sum(p.square().sum() for p in net.parameters()).detach()

        function = wrap(step)
        changes = (
            lambda: setattr(net, "gain", 3.0),
            lambda: setattr(net, "extra", nn.Parameter([2.0])),
            lambda: net.layers.append(nn.Linear(1, 1)),
            lambda: net.register_forward_hook(lambda module, x, y: y * net.gain),
            net.eval,
            lambda: None,
        )
        for change in changes:
            for net.epoch in range(6):
                yield function(batch(net.epoch)[0]), net.layers[0].bias.grad
            change()

    assert agree(scenario) >= 18


# What must go on replaying.


class Mode(enum.Enum):
    TRAIN = 1


@contextlib.contextmanager
def timed(name):
    yield name


LOGGER, LOCK, PATH = logging.getLogger("pygrad.test"), threading.Lock(), pathlib.Path("a/b.txt")
WEIGHTS, FROZEN = np.array([1.0, 3.0]), dataclasses.make_dataclass("F", ["a"], frozen=True)
DEBUG = False


def in_blocks():
    with timed("step"), LOCK, np.errstate(all="ignore"), warnings.catch_warnings():
        return 1


ORDINARY = {
    "logger": lambda: LOGGER.warning("step %s", Mode.TRAIN) or logging.debug("") or 1,
    "print": lambda: print("step", file=sys.stderr, flush=True) or sys.stdout.write("") + 1,
    "warning": lambda: warnings.warn("old", UserWarning, stacklevel=1) or 1,
    "math": lambda: math.sqrt(math.pi) + functools.reduce(operator.mul, range(1, 4)),
    "NumPy": lambda: np.linalg.norm(WEIGHTS / WEIGHTS.sum()) + np.finfo(np.float32).eps,
    "legacy seeded": lambda: np.random.RandomState(0).rand(),
    "seeded": lambda: np.random.default_rng(0).random() + random.Random(0).random(),
    "enum": lambda: Mode.TRAIN.value + (Mode(1) is Mode["TRAIN"]),
    "blocks": in_blocks,
    "dataclass": lambda: FROZEN(Config().scale).a,
    "iterators": lambda: next(itertools.count(3)) + next(iter(WEIGHTS)),
    "text": lambda: len(re.sub("a+", "", PATH.name)) + isinstance(DEBUG, (int, Plain)),
    "untaken branch": lambda: time.time() if DEBUG else 1,
}


@pytest.mark.filterwarnings("ignore:old")
@pytest.mark.parametrize("read", ORDINARY.values(), ids=ORDINARY)
def test_ordinary_code_replays(read):
    def scenario(wrap):
        function = wrap(lambda x: x * read())
        yield [function(pg.ones(1)) for _ in range(8)]

    assert agree(scenario) >= 4


def test_an_optimizer_that_the_body_makes_replays_again_after_a_change():
    def scenario(wrap):
        config = Config()

        def step(x):
            z = pg.zeros(2, requires_grad=True)
            inner = optim.SGD([z], lr=config.scale)
            (z * x).sum().backward()
            inner.step()
            return z.detach()

        function = wrap(step)
        for config.scale in [1.0] * 5 + [2.0] * 5:
            yield function(pg.ones(2))

    assert agree(scenario) == 5


def test_an_attribute_is_not_taken_for_a_global_of_the_same_name():
    script = """
import pygrad as pg
net = pg.nn.Linear(2, 1)
opt, runs = pg.optim.SGD(net.parameters()), []

@pg.jit
def train(x):
    runs.append(1)
    opt.zero_grad()
    net(x).sum().backward()
    opt.step()

for step in range(30):
    sum = train(pg.ones(3, 2))
print(len(runs))
"""
    assert run_python(script, PYGRAD_BACKEND="native").stdout.strip() == "3"


def test_nor_for_another_objects_attribute():
    def scenario(wrap):
        trainer, config = Trainer(wrap), Config()
        function = wrap(lambda x, y: trainer._step(x * config.scale, y))
        for config.step in range(9):
            trainer.step = trainer.backward = config.step
            yield function(*batch(config.step))

    assert agree(scenario) == 6


class Dataset:
    def __init__(self):
        self._rows = np.zeros((6000, 784), np.float32)
        self.words = {str(i): i for i in range(50_000)}

    rows = property(lambda self: self._rows)

    def __len__(self):
        return len(self.rows)


@pytest.mark.parametrize(
    "read",
    [
        lambda data: len(data._rows),
        lambda data: len(data),
        lambda data: data.rows.shape[1],
        lambda data, i=3: data.rows[i + 1, :2].sum() + 1,
        lambda data, i=3: data.words[f"1{i}"] + data.words.get("x", 0) + ("y" in data.words),
        lambda data: len(data.words),
        lambda data: data.words.get("A".lower(), 1) + (pg.ones(1) * 2).shape[0],
        lambda data: data.rows[: len(pg.ones(2)), 0].sum() + np.shape(data.rows)[0],
    ],
)
def test_a_guard_reads_no_more_than_the_body_does(read):
    data, weights = Dataset(), [1.0, 2.0]
    function = pg.jit(lambda x: x * Tensor(weights) / read(data))
    results = [function(pg.ones(2)).tolist() for _ in range(5)]
    assert results[-1] == pytest.approx([1 / read(data), 2 / read(data)])
    assert function.explain().startswith("The last call was replayed")
    (entry,) = next(iter(function._cache.buckets.values())).entries
    fetched = [guard.current_value() for guard in entry.guards._guards.values()]
    assert max(len(repr(x)) for x in fetched if type(x) is tuple) < 200
    assert len(fetched) < 40


# What no guard can check.


def stuck(make):
    source = make()
    return lambda x: x * 2 if next(source) % 8 == 0 else x


def draw(source):
    return lambda x: x * 2 if source() > 2 else x


def scipy_draw():
    import scipy.stats

    return draw(lambda: scipy.stats.uniform.rvs())


UNGUARDED = {
    "itertools.count": lambda: stuck(lambda: itertools.count(1)),
    "generator": lambda: stuck(lambda: (i for i in range(1, 99))),
    "list_iterator": lambda: stuck(lambda: iter([1] * 99)),
    "itertools.repeat": lambda: draw(itertools.repeat(1).__next__),
    "pg.rand new": lambda: draw(lambda: np.random.default_rng().random()),
    "pg.rand legacy": lambda: draw(lambda: np.random.RandomState().rand()),
    "pg.rand own": lambda: draw(lambda: random.Random().random()),
    "pg.rand uniform": lambda: draw(lambda: random.uniform(0, 1)),
    "pg.rand scipy": scipy_draw,
    "pg.rand rows": lambda: draw(lambda: len(frame().sample(1))),
    "time.time": lambda: draw(lambda: time.time() < 0),
    "datetime.now": lambda: draw(lambda: datetime.datetime.now().year < 0),
    "open": lambda: draw(lambda: pathlib.Path(__file__).read_text() == ""),
    "stat": lambda: draw(lambda: os.path.exists(__file__)),
    "fromfile": lambda: draw(lambda: np.fromfile(__file__, np.uint8, 1).size),
    "1,000,000": lambda: draw(np.ones(10**6).max),
}


@pytest.mark.parametrize("name", UNGUARDED)
def test_what_cannot_be_guarded_is_refused_by_name_and_line(name):
    message = jit_error_of(UNGUARDED[name](), pg.ones(1))
    assert name.split()[0] in message
    assert 'test_guards.py", line' in message


def test_a_counter_cannot_keep_the_optimizer_from_stepping():
    trainer, counter = Trainer(pg.jit), itertools.count(1)

    def step(x, y):
        F.cross_entropy(trainer.net(x), y).backward()
        if next(counter) % 8 == 0:
            trainer.optimizer.step()

    assert "if next(counter) % 8 == 0" in jit_error_of(step, *batch(0))


def test_a_log_may_be_written_but_not_read():
    log = []
    assert "on every call" in jit_error_of(
        lambda x: (log.append(0), x * (len(log) < 9)), pg.ones(1)
    )
    assert "on every call" in jit_error_of(
        lambda x: (x * (len(log) < 9), log.append(0)), pg.ones(1)
    )


def test_an_attribute_of_a_tensor_argument_is_refused():
    x = pg.ones(1)
    x.scale = 2
    assert "'scale' of a tensor" in jit_error_of(lambda x: x * x.scale, x)


def test_a_function_runs_again_so_it_may_draw_and_count():
    def scenario(wrap):
        generator, calls = np.random.default_rng(0), itertools.count()

        class Noisy(Function):
            @staticmethod
            def forward(ctx, x):
                return x * generator.random() + next(calls)

        function = wrap(Noisy.apply)
        yield [function(pg.ones(1)) for _ in range(6)]

    assert agree(scenario) == 3


def test_but_not_change_what_the_body_reads():
    seen, source = {"scale": 1}, [1]

    class Notes(Function):
        @staticmethod
        def forward(ctx, x):
            seen["scale"] = source[0]
            return x * 1

    function = pg.jit(lambda x: Notes.apply(x) * seen["scale"])
    assert [function(pg.ones(())).item() for _ in range(5)] == [1] * 5
    source[0] = 2
    with pytest.raises(pg.JitError, match=r"Notes\.forward changes 'scale'"):
        function(pg.ones(()))


def test_nor_change_what_a_recorded_backward_read():
    powers = [2]

    class Power(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.power = powers[0]
            ctx.save_for_backward(x)
            return x**ctx.power

        @staticmethod
        def backward(ctx, g):
            return g * ctx.power * ctx.saved_tensors[0] ** (ctx.power - 1)

    slope = pg.jit(lambda x: grad(Power.apply(x), x, create_graph=True)[0].detach())
    assert [slope(T(3.0)).item() for _ in range(5)] == [6] * 5
    powers[0] = 3
    with pytest.raises(pg.JitError, match="left on ctx"):
        slope(T(3.0))


# static= and explain().


def test_static_objects_are_neither_guarded_nor_refused():
    table, config, ones = np.ones(10**6), Config(), itertools.repeat(1)

    def size():
        return os.path.getsize(__file__) > 0

    @pg.jit(static=[table, config, ones, size])
    def function(x):
        return x * table.mean() * config.scale * next(ones) * size()

    assert [function(pg.ones(())).item() for _ in range(4)] == [1] * 4
    config.scale = 2.0
    assert function(pg.ones(())).item() == 1
    outer = pg.jit(lambda x: function(x))
    assert [outer(pg.ones(())).item() for _ in range(4)] == [2] * 4


def test_modules_and_optimizers_are_guarded_even_inside_static_objects():
    def scenario(wrap):
        trainer = Trainer(lambda step: step)
        hidden = itertools.repeat(optim.lr_scheduler.StepLR(trainer.optimizer, 2))
        function = wrap(
            lambda x, y: (trainer._step(x, y), next(hidden).step()), static=[trainer, hidden]
        )
        for i in range(16):
            trainer.net.train(i < 8)
            yield function(*batch(i)), trainer.net[0].weight.grad, trainer.optimizer.lr

    assert agree(scenario) >= 8


@pytest.mark.parametrize("static", [np.ones(3), [0], ["config"]])
def test_static_takes_a_list_of_objects(static):
    with pytest.raises(TypeError, match="static"):
        pg.jit(abs, static=static)


def test_explain_names_the_failed_guard_and_the_calls_in_python():
    config = Config()
    function = pg.jit(lambda x: (n := (x * config.scale).astype(int)) @ n)
    assert "Nothing is recorded" in function.explain()
    for _ in range(4):
        function(pg.ones(2))
    assert "was replayed.\nNo guard has failed" in function.explain()
    assert re.search(r"Calls in Python: \d of .*\n.*matmul.* in Python", function.explain())
    config.scale = 2.0
    function(pg.ones(2))
    assert re.search(r"ran the body.\n.*'scale' had changed \(test_guards", function.explain())
    function(pg.ones(3))
    assert "the arguments had a new shape" in function.explain()


def test_the_trace_function_of_a_debugger_is_put_back():
    def debugger(frame, event, argument):
        return None

    previous = sys.gettrace()
    sys.settrace(debugger)
    try:
        pg.jit(lambda x: x + 1)(pg.ones(1))
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(previous)


def test_equal_values_of_another_type_are_not_the_same():
    assert guards.same((1.5, "a"), (float("1.5"), "a"))
    assert not any(guards.same(a, b) for a, b in [(1, 1.0), (1, True), (0.0, -0.0), ([], [])])
