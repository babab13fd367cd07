"""Replay gives what eager mode gives, whatever changes between calls."""

import collections
import copy
import gc
import random
import threading
import tracemalloc
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, nn, optim
from pygrad.autograd import Function, grad
from pygrad.jit.api import Budget
from pygrad.nn import functional as F
from tests.helpers import T, normal
from tests.jit_helpers import Trainer, agree, batch, jit_error_of

SCALE = 1.0


pytestmark = pytest.mark.usefixtures("native")


def test_the_body_runs_three_times_and_on_numpy_every_time():
    runs = []

    @pg.jit
    def double(x):
        runs.append(type(x))
        return x * 2

    assert [double(np.array(i)).item() for i in range(8)] == list(range(0, 16, 2))
    assert runs == [Tensor] * 3
    with pg.use_backend("numpy"):
        assert double(np.array(4)).item() == 8
    assert runs == [Tensor] * 4


def set_lr(t):
    t.optimizer.param_groups[0]["lr"] = 0.2


def set_momentum(t):
    t.optimizer.param_groups[0]["momentum"] = 0.5


def load_weights(t):
    t.net.load_state_dict(nn.MLP([3, 5, 2], dropout=0.2).state_dict())


@pytest.mark.parametrize(
    "change", [set_lr, set_momentum, load_weights, lambda t: pg.manual_seed(7)]
)
def test_changes_to_buffers_need_no_new_recording(change):
    def scenario(wrap):
        trainer = Trainer(wrap, optim.SGD, momentum=0.9)
        yield trainer.train()
        change(trainer)
        yield trainer.train()

    assert agree(scenario) == 10 - 3


def replace_weight(t):
    t.net[0].weight = nn.Parameter(pg.randn(5, 3))


CHANGES = {
    "eval": lambda t: t.net.eval(),
    "attribute": lambda t: setattr(t.net[2], "p", 0.6),
    "layer": lambda t: t.net.__setitem__(1, nn.Tanh()),
    "frozen": lambda t: t.net[0].requires_grad_(False),
    "cast": lambda t: t.net.astype("float64"),
    "replaced": replace_weight,
    "shared": lambda t: setattr(t.net, "tied", t.net[0].weight),
    "grad none": lambda t: t.net.zero_grad(),
    "forward hook": lambda t: t.net[0].register_forward_hook(lambda m, x, y: y * 2),
    "tensor hook": lambda t: t.net[0].weight.register_hook(lambda g: -g),
    "amsgrad": lambda t: t.optimizer.param_groups[0].update(amsgrad=True),
    "loaded state": lambda t: t.optimizer.load_state_dict(
        optim.Adam(t.net.parameters()).state_dict()
    ),
    "cleared state": lambda t: t.optimizer.state.clear(),
    "new optimizer": lambda t: setattr(t, "optimizer", optim.RMSprop(t.net.parameters())),
    "eager step": lambda t: t._step(*batch(9)),
    "shape": lambda t: t.train(rows=7),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_other_changes_lead_to_another_recording(change):
    def scenario(wrap):
        trainer = Trainer(wrap)
        yield trainer.train()
        change(trainer)
        yield trainer.train(8)

    assert agree(scenario) >= 2 + 4


def test_shapes_strides_dtypes_aliasing_and_python_arguments():
    def update(a, b, scale=1):
        a += b * scale
        return a @ b.T

    def scenario(wrap):
        function = wrap(update)
        for _ in range(5):
            x, y, whole = pg.randn(2, 2), pg.randn(2, 2), pg.randn(4, 2)
            for args in (
                (x, y),
                (x, x),
                (x, x.T),
                (x.T, y),
                (x, y, 2),
                (x, y, 2.5),
                (x.astype("float64"), y),
                (whole[:2], whole[1:3]),
                (whole[:2], whole[2:]),
                (whole, whole * 2),
            ):
                yield function(*args), x, y, whole
            yield function(b=x, a=y, scale=-0.0)

    assert agree(scenario) >= 22


def test_an_argument_that_is_also_named_in_the_closure():
    def scenario(wrap):
        state = pg.ones(3)
        function = wrap(lambda x: state.copy_(state + 1) * x)
        for argument in [state] * 5 + [pg.ones(3)] * 5 + [state, state[::-1]] * 5:
            yield function(argument), state

    agree(scenario)


def test_grad_mode_and_arguments_that_need_a_gradient():
    def slope(x):
        y = (x * x).sum()
        if y.requires_grad:
            y.backward()
        return y

    def scenario(wrap):
        function, kept = wrap(slope), T([1, 2])
        for i in range(6):
            fresh = T([i, 1])
            yield function(fresh), function(kept), fresh.grad, kept.grad
            with pg.no_grad():
                yield function(kept), kept.grad

    agree(scenario)


def test_rebinding_closures_globals_attributes_and_items():
    def scenario(wrap):
        global SCALE
        SCALE, offset = 1.0, pg.zeros(())
        config, table, mask = types.SimpleNamespace(power=2), [pg.ones(())], np.ones(2)

        def helper(x):
            return x * SCALE

        function = wrap(lambda x: (helper(x) + offset) ** config.power * table[0] * mask)
        for i in range(42):
            if i == 6:
                SCALE = 3.0
            if i == 12:
                offset = pg.ones(())
            if i == 18:
                config.power = 3
            if i == 24:
                table[0] = pg.ones(())  # equal for now, but another tensor
            if i == 30:
                table[0].data += 1
            if i == 36:
                mask[0] = 5
            yield function(pg.randn(2))

    assert agree(scenario) >= 24


def test_results_and_gradients_that_are_kept_are_never_overwritten():
    def scenario(wrap):
        trainer, kept = Trainer(wrap), []
        for seed in range(12):
            kept.append(trainer.step(*batch(seed)))
            if seed % 3 == 0:
                kept.append(trainer.net[0].weight.grad[1:])
        yield kept

    agree(scenario)


def test_results_can_be_fed_back_and_written_to():
    def scenario(wrap):
        cell, states = nn.RNNCell(3, 3), [pg.zeros(4, 3)]
        function = wrap(pg.no_grad()(lambda h: (cell(h, h), pg.zeros(2), Tensor([1.0]))))
        for _ in range(8):
            state, zeros, one = function(states[-1])
            zeros += one
            one += 1
            states.append(state)
            yield zeros, one
        yield states

    agree(scenario)


def test_gradients_accumulate_across_calls():
    def scenario(wrap):
        trainer = Trainer(wrap)
        accumulate = wrap(lambda x, y: F.cross_entropy(trainer.net(x), y).backward())
        apply = wrap(lambda: (trainer.optimizer.step(), trainer.optimizer.zero_grad()))
        for seed in range(21):
            accumulate(*batch(seed))
            yield trainer.net[0].bias.grad
            if seed % 3 == 2:
                yield apply(), trainer.net.state_dict(), trainer.net[0].bias.grad

    assert agree(scenario) >= 18


def test_replay_moves_the_version_counters():
    trainer = Trainer(pg.jit)
    trainer.train()
    stale = trainer.net(T(normal(2, 3))).sum()
    trainer.train(1)
    with pytest.raises(RuntimeError, match="overwritten"):
        stale.backward()


@pytest.mark.parametrize("labels", [[0, 1, 2, 0], [0, 1, 0.5, 0]])
def test_a_bad_label_in_a_later_batch_changes_no_weight(labels):
    trainer, bad = Trainer(pg.jit), Tensor(labels)
    for _ in range(5):
        trainer.step(batch(0)[0], pg.zeros_like(bad))
    before = trainer.net.state_dict(), trainer.optimizer.state_dict()
    with pytest.raises(ValueError, match=f"label {labels[2]} at position 2"):
        trainer.step(batch(0)[0], bad)
    np.testing.assert_equal((trainer.net.state_dict(), trainer.optimizer.state_dict()), before)


def test_a_bad_index_raises_even_if_its_rows_are_unused():
    table = pg.ones(3, 2)
    function = pg.jit(lambda index: (table[index], index + 1)[1])
    for _ in range(4):
        function(Tensor([2]))
    with pytest.raises(IndexError, match="index 3"):
        function(Tensor([3]))


def test_a_hand_written_rnn_with_clipping_and_a_hand_written_update():
    def scenario(wrap):
        weights = [pg.randn(shape, requires_grad=True) for shape in ((3, 4), (4, 4), (4,))]

        def step(x):
            h = pg.zeros(len(x), 4)
            for t in range(x.shape[1]):
                h = F.dropout(x[:, t] @ weights[0] + h @ weights[1] + weights[2], 0.1).tanh()
            h.square().mean().backward()
            norm = nn.utils.clip_grad_norm_(weights, 0.1)
            for w in weights:
                w.data -= 0.1 * w.grad
                w.grad = None
            return norm

        function = wrap(step)
        for _ in range(6):
            yield function(pg.randn(2, 5, 3)), weights

    assert agree(scenario) == 3


def test_second_derivatives_by_an_argument():
    def scenario(wrap):
        net = nn.MLP([1, 4, 1], "tanh")
        optimizer = optim.Adam(net.parameters())

        def step(x):
            optimizer.zero_grad()
            (slope,) = grad(net(x.requires_grad_()).sum(), x, create_graph=True)
            (curvature,) = grad(slope.sum(), x, create_graph=True)
            curvature.square().mean().backward()
            optimizer.step()

        function = wrap(step)
        for _ in range(6):
            function(x := pg.randn(5, 1))
            yield net.state_dict(), x.requires_grad, x.grad

    agree(scenario)


def test_optimizer_state_outlives_the_caches_of_layouts():
    def scenario(wrap):
        w = Tensor(np.ones((3, 41)), True)
        (w * w).sum().backward()  # its plans now hold a layout that the caches then forget
        for length in range(5000):
            pg.zeros(0, length)
        optimizer = optim.Adam([w])

        def step():
            optimizer.zero_grad()
            (w * w).sum().backward()
            optimizer.step()

        function = wrap(step)
        for _ in range(6):
            function()
            yield w

    assert agree(scenario) > 0


def test_structures_in_and_out():
    Pair = collections.namedtuple("Pair", "first second")

    def split(data, pair):
        total = data["x"] + pair.second[0]
        return {"pair": Pair(total, total[1:]), "more": [None, 3, data["x"]], "name": pair.first}

    def scenario(wrap):
        function = wrap(split)
        for _ in range(6):
            result = function({"x": (x := pg.randn(3))}, Pair("a", [pg.randn(3)]))
            result["pair"].second[0] = 9
            yield result, type(result["pair"]), result["more"][2] is x

    agree(scenario)


@pytest.mark.parametrize(
    "finish", [pg.softmax, lambda z: z.softmax()[::-1], lambda z: z.softmax()[[0, 1]]]
)
def test_probabilities_keep_their_logits_on_the_way_out_and_in(finish):
    def scenario(wrap):
        predict, loss = wrap(lambda x: finish(x * 100)), wrap(F.cross_entropy)
        for seed in range(6):
            x, y = batch(seed, 2)
            yield F.cross_entropy(predict(x), y), loss(finish(x * 100), y)

    agree(scenario)


class ThroughNumpy(Function):
    @staticmethod
    def forward(ctx, x, power):
        ctx.slope = power * np.sinh(x.numpy()) ** (power - 1) * np.cosh(x.numpy())
        return Tensor(np.sinh(x.numpy()) ** power)

    @staticmethod
    def backward(ctx, g):
        return g.numpy() * ctx.slope, None


class Exp(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(y := x.exp())
        return y

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0]


def test_steps_in_python_between_the_runs_of_c():
    def step(x):
        (slope,) = grad(Exp.apply(x * 0.5).sum(), x, create_graph=True)
        (ThroughNumpy.apply(slope.tan().sort(axis=-1) * 0.1, 3) * 2).sum().backward()
        return x.argmax(), x[x.argmin()].detach()

    def scenario(wrap):
        function = wrap(step)
        for _ in range(6):
            yield function(x := pg.rand(4, requires_grad=True)), x.grad

    assert agree(scenario) == 3


def test_nested_jit_and_methods():
    class Net(nn.Module):
        def __init__(self):
            self.scale = pg.rand(())

        @pg.jit
        def forward(self, x):
            return x * self.scale

    first, second = Net(), Net()
    both = pg.jit(lambda x: first(x) + second(x))
    for i in range(12):
        first.scale = pg.rand(()) if i == 6 else first.scale
        x = pg.rand(())
        assert first(x).item() == copy.deepcopy(first)(x).item() == (x * first.scale).item()
        assert both(x).item() == (x * first.scale + x * second.scale).item()


def test_threads_share_one_inference_function():
    net = nn.MLP([8, 64, 64, 2]).eval()
    eager = pg.no_grad()(net.forward)
    jitted, start = pg.jit(eager), threading.Barrier(4)

    def work(seed):
        x = Tensor(normal(70, 8, dtype="float32", seed=seed))
        expected = eager(x).tolist()
        start.wait()
        return all(jitted(x).tolist() == expected for _ in range(300))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_the_cache_and_memory_are_bounded(monkeypatch):
    monkeypatch.setattr(Budget, "MAX_FREE_KEYS", 60)
    trainer = Trainer(pg.jit)
    for rows in range(1, 60):
        trainer.train(4, rows)
    assert len(trainer.step._cache.buckets) == 32
    data, held = batch(0, 59), []
    tracemalloc.start()
    try:
        for _ in range(2):
            for _ in range(3000):
                trainer.step(*data)
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 3000


def test_the_program_and_its_profile_can_be_read():
    trainer = Trainer(pg.jit)
    assert "not recorded yet" in str(trainer.step)
    profile = trainer.step.profile(*batch(0)).splitlines()
    assert "matmul_NT+relu(i0[4,3], e0[5,3], e1[5])  # jit_helpers.py:" in str(trainer.step)
    time, speed = map(float, profile[1].split()[:2])
    assert speed == pytest.approx(2 * 4 * 3 * 5 / time / 1000, rel=0.3, abs=0.06)


@pytest.mark.parametrize("lr", [float, np.float32, Tensor])
def test_a_schedule_replays_whatever_types_the_settings_have(lr):
    def scenario(wrap):
        trainer = Trainer(wrap, betas=[0.9, 0.99])

        def step(x, y):
            nn.utils.clip_grad_norm_(trainer.optimizer.param_groups[0]["params"], 1)
            return trainer._step(x, y)

        function = wrap(step)
        for i in range(9):
            trainer.optimizer.param_groups[0]["lr"] = lr(0.1 / (i + 1))
            yield function(*batch(i)), trainer.net.state_dict()

    assert agree(scenario) == 6


def test_setting_the_mode_inside_the_function():
    def scenario(wrap):
        trainer = Trainer(wrap)
        function = wrap(lambda x, y: (trainer.net.train(), trainer._step(x, y))[1])
        for _ in range(4):
            yield [function(*batch(seed)) for seed in range(5)]
            trainer.net.eval()

    assert agree(scenario) >= 12


def test_attributes_that_appear_or_have_computed_names():
    class Settings:
        rate = 1.0

    def scenario(wrap):
        first, second, w = Settings(), Settings(), pg.ones(())
        second.w1 = w.scale = 2.0
        plain = wrap(lambda x: x * first.rate * w.scale)
        computed = wrap(lambda x, i: x * getattr(second, f"w{i}"))
        for owner, name in ((first, "rate"), (w, "scale"), (second, "w1"), (first, "other")):
            yield [(plain(w * 1), computed(w * 1, 1)) for _ in range(5)]
            setattr(owner, name, 5.0)

    agree(scenario)


def test_functional_updates_and_an_optimizer_made_inside():
    def step(w, x):
        fast = Tensor(w.detach(), requires_grad=True)
        loss = (fast - Tensor(x)).sum()
        loss.backward()
        optim.Adam([fast], lr=0.1).step()
        return fast.detach().requires_grad_(), loss

    def scenario(wrap):
        function, w = wrap(step), T([1, 2])
        for seed in range(6):
            w, loss = function(w, normal(2, seed=seed))
            yield w, w.requires_grad, loss

    assert agree(scenario) == 3


def test_a_jitted_method_does_not_keep_its_instances():
    class Holder:
        @pg.jit
        def double(self, x):
            return x * 2

    holder = Holder()
    assert [holder.double(pg.ones(())).item() for _ in range(5)] == [2] * 5
    del holder
    assert not Holder.double._cache.buckets


def test_never_replaying_is_reported():
    function = pg.jit(lambda x, n: x * n)
    with pytest.warns(RuntimeWarning, match="not replayed"):
        [function(pg.ones(1), n) for n in range(200)]


def costs(lengths):
    """Return, for each call, whether it ran the body, and whether it went to be recorded."""
    runs, recorded, rows = bytearray(), bytearray(), []
    function = pg.jit(lambda x: (runs.append(1), x * 2)[1], static=[runs])
    run_body = function._cache.run_body
    function._cache.run_body = lambda arguments: (recorded.append(1), run_body(arguments))[1]
    for length in lengths:
        assert function(pg.ones(length)).sum().item() == 2 * length
        rows.append((len(runs), len(recorded)))
    return np.diff(rows, axis=0, prepend=0).T


@pytest.mark.filterwarnings("ignore:jit has not replayed")
@pytest.mark.parametrize("count", [200, 3000])
def test_shapes_that_keep_changing_are_not_recorded(count):
    _, recorded = costs([i % count + 1 for i in range(4000)])
    assert recorded.sum() == Budget.MAX_FREE_KEYS


@pytest.mark.filterwarnings("ignore:jit has not replayed")
def test_recurring_shapes_replay_among_changing_ones():
    ran, _ = costs([i % 12 + 1 for i in range(60)])
    assert ran.tolist() == [1] * 36 + [0] * 24
    ran, _ = costs([*range(2, 3100), *[1] * 200])
    assert not ran[-100:].any()
    ran, _ = costs([1 if i % 2 else i + 2 for i in range(1000)])
    assert not ran[7::2].any()


@pytest.mark.filterwarnings("ignore:jit has not replayed")
def test_more_shapes_than_the_cache_holds_do_not_evict_each_other(monkeypatch):
    monkeypatch.setattr(Budget, "RECORDING_COST", 1)
    ran, recorded = costs([i % 50 + 1 for i in range(8000)])
    assert not recorded[-2000:].any()
    assert ran[-2000:].sum() == 2000 * (50 - 32) / 50


def test_large_integer_and_sorting_calls_replay_in_c():
    def step(x):
        n = (x * 100).astype("int32")
        return (~n // 7 > n).any(), n.max(), x.reshape(2, -1).argmin(0), (x * (x > 0)).sort(axis=-1)

    def scenario(wrap):
        function = wrap(step)
        for _ in range(5):
            *others, ordered = function(pg.randn(5000))
            yield others, 1 / ordered

    agree(scenario)
    function = pg.jit(step)
    [function(pg.randn(5000)) for _ in range(3)]
    assert "Calls in Python: 0 of" in function.explain()


# What jit refuses.


@pytest.mark.parametrize(
    "leave",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: float(x[0]),
        lambda x: x.numpy(),
        lambda x: x.tolist(),
        lambda x: f"{x[0]:.1f}",
        lambda x: np.histogram(x),
        lambda x: x[x > 0],
    ],
)
def test_a_value_may_not_leave(leave):
    message = jit_error_of(lambda x: (leave(x), x)[1], pg.ones(2))
    assert f'test_jit.py", line {leave.__code__.co_firstlineno}\n' in message
    assert "pg.where" in message


def test_a_refused_call_changes_nothing():
    w = T([1.0])

    @pg.jit
    def step():
        (w * w).sum().backward()
        w.data -= w.grad * 0.25
        return w.item()

    step()
    with pytest.raises(pg.JitError):
        step()
    assert (w.item(), w.grad.item()) == (0.5, 2)


def test_python_random_state_is_refused():
    generator = np.random.default_rng()
    for draw in (lambda: np.random.rand(), lambda: random.random(), lambda: generator.random()):
        assert "pg.rand" in jit_error_of(lambda x, f: x * (f() < 2), pg.ones(1), draw)


def test_rebinding_is_refused_at_its_line():
    count, module = 0, nn.Module()
    module.state = pg.zeros(1)

    def counts(x):
        nonlocal count
        count += 1
        return x

    def carries(x):
        module.state = module.state + x

    assert "'count' on every call" in (message := jit_error_of(counts, pg.ones(1)))
    assert "count += 1" in message
    assert "module.state = module.state + x" in jit_error_of(carries, pg.ones(1))


def test_recording_differently_is_refused_at_its_line():
    numbers = iter(range(1, 99))

    def drifts(x):
        y = x + 1
        return y * next(numbers)

    assert "return y * next(numbers)" in jit_error_of(drifts, pg.ones(1))
    assert "ran differently" in jit_error_of(drifts, pg.ones(1), static=[numbers])
    assert "ran differently" in jit_error_of(lambda x: next(numbers), pg.ones(1), static=[numbers])


def test_a_tensor_may_not_escape():
    log = []
    assert "kept outside" in jit_error_of(lambda x: log.append(x * 2), pg.ones(1))


def test_no_graph_goes_in_or_comes_out():
    w = T([1.0])
    assert ".detach()" in jit_error_of(lambda x: x.detach(), w * 2)
    assert "no_grad" in jit_error_of(lambda x: x * w, pg.ones(1))


def test_writes_that_replay_would_lose_are_refused():
    def through_a_row(x, i):
        x[i][0] = 1

    assert "Pass a Tensor" in jit_error_of(lambda x: x.copy_(0), np.ones(2))
    clear = pg.jit(lambda x: x.copy_(0))
    [clear(pg.ones(2, dtype="float64")) for _ in range(4)]
    with pytest.raises(pg.JitError, match="Pass a Tensor"):
        [clear(np.ones(2)) for _ in range(2)]
    assert "x[i][0] = 1" in jit_error_of(through_a_row, pg.zeros(2, 2), Tensor(1))


def test_other_results_are_refused():
    assert "SimpleNamespace" in jit_error_of(lambda x: types.SimpleNamespace(x=x), pg.ones(1))


def test_state_in_containers_is_refused():
    state, slots, optimizer = {"n": 0}, [0], optim.SGD([T(1.0)])

    def counts(x):
        state["n"] += 1

    def decays(x):
        optimizer.param_groups[0]["lr"] *= 0.5
        optimizer.step()

    assert 'state["n"] += 1' in jit_error_of(counts, pg.ones(1))
    assert "item 0" in jit_error_of(lambda x: slots.__setitem__(0, slots[0] + 1), pg.ones(1))
    assert "on every call" in jit_error_of(decays, pg.ones(1))
    assert "it was passed" in jit_error_of(lambda s: s.update(h=s["h"] + 1), {"h": pg.ones(1)})


def test_what_a_function_could_hide_is_refused():
    def custom(forward):
        methods = {"forward": staticmethod(forward), "backward": staticmethod(lambda ctx, g: g)}
        return type("Custom", (Function,), methods).apply

    in_a_list, writes = custom(lambda ctx, xs: xs[0] * 2), custom(lambda ctx, x: x.copy_(0) * 1)
    assert "argument of its own" in jit_error_of(lambda x: in_a_list([x]), pg.ones(1))
    assert "writes to one of its inputs" in jit_error_of(writes, pg.ones(1))
    second = lambda x: grad(ThroughNumpy.apply(x, 2), x, create_graph=True)[0].detach()  # noqa: E731
    assert "save_for_backward" in jit_error_of(second, T([1.0]))


def test_a_temporary_that_is_also_read_transposed_is_not_overwritten():
    def scenario(wrap):
        function = wrap(lambda x: ((y := x.exp()) - y.T).tanh())
        for _ in range(5):
            yield function(pg.randn(70, 70))

    agree(scenario)


def test_a_change_at_the_end_of_a_large_array_is_seen():
    def scenario(wrap):
        table = np.zeros(20_000)
        function = wrap(lambda x: x + Tensor(table))
        for step in range(10):
            table[-1] = step // 5
            yield function(pg.ones(1))

    agree(scenario)


def test_a_replayed_write_to_an_argument_is_seen_by_a_graph_that_saved_it():
    double, w = pg.jit(lambda x: x.__imul__(2).sum()), T([1.0, 2])
    for _ in range(5):
        loss = (w * (x := pg.ones(2))).sum()
        double(x)
        with pytest.raises(RuntimeError, match="overwritten"):
            loss.backward()


def test_a_product_is_not_moved_past_a_function_that_writes_to_its_factor():
    def scenario(wrap):
        kept = pg.ones(3, 3)

        class Keep(Function):
            @staticmethod
            def forward(ctx, x):
                kept.copy_(x)
                return x * 2

        def step(x):
            product = x @ kept
            return Keep.apply(x), product.tanh()

        function = wrap(step)
        for _ in range(5):
            yield function(pg.randn(3, 3))

    agree(scenario)


@pytest.mark.parametrize(
    "eager_mode", [lambda: pg.use_backend("numpy"), pg.autograd.detect_anomaly]
)
def test_explain_knows_of_a_call_that_could_not_replay(eager_mode):
    double, x = pg.jit(lambda x: x * 2), pg.ones(2)
    for _ in range(4):
        double(x)
    with eager_mode():
        double(x)
    assert "The last call ran eagerly" in double.explain()
    for _ in range(4):
        double(x)
    assert "The last call was replayed" in double.explain()


@pytest.mark.parametrize("container", [list, tuple, set, frozenset])
def test_static_takes_each_container_that_its_type_names(container):
    settings = type("Settings", (), {"scale": 2})()
    scaled = pg.jit(lambda x: x * settings.scale, static=container([settings]))
    assert [scaled(pg.ones(())).item() for _ in range(4)] == [2] * 4


@pytest.mark.parametrize("repeats", [0, -1])
def test_a_profile_needs_a_repeat(repeats):
    with pytest.raises(ValueError, match="repeats must be at least 1"):
        pg.jit(lambda x: x * 2).profile(pg.ones(2), repeats=repeats)


def test_sizes_devices_and_dtypes_are_plain_values():
    def scenario(wrap):
        device, kept = pg.device("cpu"), {}

        @wrap
        def step(x, size, dtype):
            y = x.view(x.size(0), -1).to(device).to(dtype) * size(0) * kept["size"](0)
            return y.max(dim=1), x.size

        for shapes in [(2, 3), (2, 3)], [(3, 2), (2, 3)], [(3, 2), (3, 2)]:
            size, kept["size"] = (pg.zeros(shape).size for shape in shapes)
            for _ in range(5):
                best, count = step(pg.rand(2, 2, 2), size, pg.float64)
                yield best.values, best.indices, count

    assert agree(scenario) >= 5
