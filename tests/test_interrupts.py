"""Ctrl-C at any moment leaves no mode, tracer or handler behind, and nor does a fork."""

import contextlib
import gc
import random
import signal
import sys
import time

import numpy as np
import pytest

import pygrad as pg
from pygrad import nn
from pygrad.graph import anomaly_checks
from pygrad.kernels import dispatch, dtypes
from pygrad.nn.module import per_thread
from pygrad.ops import graph_breaks
from tests.helpers import normal, run_python
from tests.jit_helpers import Trainer, batch

INTERRUPTS = 10_000
X, Y = normal(12, 4, 3, dtype="float32"), np.arange(12) % 2


def settings():
    thread = dispatch.this_thread
    return {
        "grad mode": pg.autograd.is_grad_enabled(),
        "scope": thread.scope,
        "traced": thread.is_traced(),
        "direct": (dispatch.use_c_untraced, dispatch.may_replay),
        "backend": pg.backend(),
        "trace function": sys.gettrace(),
        "handler": signal.getsignal(signal.SIGINT),
        "collector": gc.isenabled(),
        "anomaly checks": len(anomaly_checks),
        "transforms": (
            dtypes.transforms.depth,
            len(graph_breaks.watching),
            graph_breaks.is_differentiating(),
        ),
        "modules": (len(per_thread.modules), per_thread.calls_hooks),
    }


class Own(nn.Module):
    def __init__(self):
        self.layers = nn.Sequential(nn.Dropout(), nn.Linear(3, 2))

    def forward(self, x, lengths=None):
        return self.layers(x[:, 0])


def fitting():
    model = pg.Model(nn.Sequential(nn.Flatten(), nn.MLP([12, 4, 2], dropout=0.1)))

    def work():
        model.compile("sgd", "cross_entropy")
        model.fit(X, Y, 2, 4, validation_data=(X, Y), verbose=0)

    return work, model


def fitting_own_code():
    model = pg.Model(Own())

    def work():
        model.network.layers[0] = nn.Dropout()  # so that padding is tried anew
        model.compile("sgd", "cross_entropy", jit=True)
        model.fit(X, Y, 1, 3, lengths=[2] * 12, verbose=0)

    return work, model


def predicting():
    model = pg.Model(Own())
    return lambda: model.predict(X), model


def jitting():
    trainer, data = Trainer(pg.jit), batch(0)

    def work():
        step = pg.jit(trainer._step)
        for _ in range(4):
            step(*data)

    return work, pg.Model(trainer.net)


def in_modes():
    def work():
        with pg.no_grad(), pg.use_backend("numpy"), pg.autograd.detect_anomaly(), pg.enable_grad():
            pg.grad(np.sin)(1.0)

    return work, pg.Model(Own())


JOBS = (fitting, fitting_own_code, predicting, jitting, in_modes)


@pytest.fixture
def alarm():
    """An alarm does what Ctrl-C would: it calls the handler that is in force."""

    def interrupt(_, frame):
        signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

    handlers = {signal.SIGALRM: interrupt, signal.SIGINT: signal.default_int_handler}
    previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
    signal.setitimer(signal.ITIMER_REAL, 0)
    for number, handler in previous.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("job", JOBS)
def test_interrupts_at_random_moments(native, alarm, threads, monkeypatch, job):
    # Python drops an exception in a finalizer, such as that of a generator which is being freed.
    monkeypatch.setattr(sys, "unraisablehook", lambda _: None)
    threads(1)  # each new recording would spend milliseconds waking the pool
    (work, model), moments, before = job(), random.Random(0), settings()

    def timed_work():
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    shortest, interrupted = min(timed_work() for _ in range(5)), 0
    while interrupted < INTERRUPTS // 4:  # the first four jobs have them all
        try:
            alarm(1e-6 + moments.uniform(0, shortest))
            shortest = min(shortest, timed_work())  # or after a slow start, most alarms come late
            alarm(0)
        except KeyboardInterrupt:  # the traceback is alive here, as it stays in a notebook
            interrupted += 1
            assert settings() == before
            assert all(module.training for module in model.network.modules())
    work()
    assert settings() == before


def test_a_mode_may_be_entered_by_hand_or_twice():
    block = pg.no_grad()
    with block, contextlib.ExitStack() as stack:
        stack.enter_context(pg.enable_grad())
        block.__enter__()
        assert not pg.autograd.is_grad_enabled()
        block.__exit__(None, None, None)
        assert pg.autograd.is_grad_enabled()
        stack.close()
        assert not pg.autograd.is_grad_enabled()
    assert pg.autograd.is_grad_enabled()


def test_a_fork_while_another_thread_records():
    script = """
    import gc, os, signal, sys, threading, warnings
    import pygrad as pg

    warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
    inside, forked, parent, runs = threading.Event(), threading.Event(), os.getpid(), []

    def pause():
        if os.getpid() == parent and len(runs) == 2:
            inside.set()
            forked.wait()

    @pg.jit(static=[pause, runs])
    def double(x):
        runs.append(1)
        pause()
        return x * 2

    double(pg.ones(1))
    thread = threading.Thread(target=double, args=[pg.ones(1)])
    thread.start()
    inside.wait()
    if (child := os.fork()) == 0:
        signal.alarm(20)
        print([double(pg.ones(1)).item() for _ in range(9)][-1], len(runs) < 7, gc.isenabled())
        print(pg.kernels.dispatch.use_c_untraced, flush=True)
        os._exit(0)
    forked.set()
    thread.join()
    sys.exit(os.waitpid(child, 0)[1])
    """
    result = run_python(script, PYGRAD_BACKEND="native")
    assert result.stdout.split() == ["2.0", "True", "True", "True"], result.stderr
