"""`checkpoint` changes no bit of any result, and keeps no activation."""

import tracemalloc

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, autograd, nn
from pygrad.kernels import memory
from tests.jit_helpers import agree


def block():
    pg.manual_seed(0)
    layers = nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout(0.3), nn.Linear(4, 3)
    return nn.Sequential(*layers)


class Cube(autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return Tensor(x.numpy() ** 3)

    @staticmethod
    def backward(ctx, g):
        return g * 3 * ctx.saved_tensors[0] ** 2


def edited(x):
    y = x.exp() * 1
    y[0] += x[1].sin()
    return (y * y)[:, [0, 2, 2]]


def results_with(wrap, inner, order, jit=lambda f: f):
    net = block()
    x = pg.randn(5, 3, requires_grad=True)
    function = wrap(lambda x: wrap(net)(inner(x * 0.5).sin()).tanh())

    @jit
    def step():
        loss = function(x).square().sum()
        if order == 2:
            loss = autograd.grad(loss, [x], create_graph=True)[0].square().sum()
        loss.backward(retain_graph=True)
        loss.backward()
        return loss.detach()

    losses = [step() for _ in range(5)]
    everything = *losses, x.grad, *(p.grad for p in net.parameters()), *net.state_dict().values()
    return [np.asarray(x) for x in (*everything, pg.rand(1))]


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("inner", [pg.cos, Cube.apply, edited])
def test_values_gradients_statistics_and_draws_are_the_functions_own(backend, inner, order):
    plain = results_with(lambda f: f, inner, order)
    np.testing.assert_equal(results_with(pg.checkpoint, inner, order), plain)
    if order == 1 or inner != Cube.apply:  # jit refuses its second derivative
        np.testing.assert_equal(results_with(pg.checkpoint, inner, order, pg.jit), plain)


IDENTITY = pg.eye(200)


def deep(x):
    for _ in range(20):
        x = (x @ IDENTITY).sin()
    return x


def chain_of(segment):
    def gradient(x):
        y = x
        for _ in range(8):
            y = segment(y)
        return autograd.grad(y.sum(), [x])[0]

    return gradient


def test_only_one_segments_activations_exist_at_a_time(native):
    x, peaks, arenas = pg.randn(200, 200, requires_grad=True), [], []
    for segment in (deep, pg.checkpoint(deep)):
        for free_list in memory._free_lists.values():
            free_list.clear()
        tracemalloc.start()
        chain_of(segment)(x)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        jitted = pg.jit(chain_of(segment))
        for _ in range(3):
            jitted(x)
        arenas.append(jitted._cache.latest.executor.arena_bytes)
    assert peaks[1] < peaks[0] / 4
    assert arenas[1] < arenas[0] / 4


def test_an_overwritten_input_is_an_error(backend):
    x, shift = pg.ones(2, requires_grad=True), pg.ones(2)
    y = pg.checkpoint(lambda x: (x + shift).sin())(x).sum()
    shift += 1
    with pytest.raises(RuntimeError, match="compute add again"):
        y.backward()


def test_what_the_function_reads_is_guarded(native):
    def scenario(wrap):
        settings, x = {"scale": 2}, pg.ones(2, requires_grad=True)
        inner = pg.checkpoint(lambda x: (x * settings["scale"]).sin())
        gradient = wrap(lambda: autograd.grad(inner(x).sum(), [x]))
        for settings["scale"] in [2] * 5 + [3] * 5:
            yield gradient()

    agree(scenario)


def test_numpy_may_reuse_the_memory_of_an_input(backend):
    w, memory_of_x = pg.zeros(2, requires_grad=True), np.zeros(4, "float32")
    y = pg.checkpoint(lambda x: (w + x[::-2]).sin())(pg.from_numpy(memory_of_x)).sum()
    memory_of_x[:] = 5
    y.backward()
    assert w.grad.tolist() == [1, 1]


def test_indexing_gives_views_and_data_may_be_written(backend):
    def function(x, i):
        shift = Tensor(np.zeros(2, "float32"))
        y = (w + shift).sin()
        shift += 1
        return x[i], y

    w, x = pg.zeros(2, requires_grad=True), pg.ones(2, 2)
    row, y = pg.checkpoint(function)(x, Tensor(1))
    row *= 3
    y.sum().backward()
    assert (x.tolist(), w.grad.tolist()) == ([[1, 1], [3, 3]], [1, 1])


def test_a_function_that_writes_to_its_input_is_an_error(backend):
    class Doubles(autograd.Function):
        @staticmethod
        def forward(ctx, x):
            x *= 2
            return x + 0

    with pytest.raises(RuntimeError, match="Doubles may not write"):
        pg.checkpoint(Doubles.apply)(pg.ones(2))
