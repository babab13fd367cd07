"""The thread pool under contention. `make sanitize` runs these under ThreadSanitizer."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import pygrad as pg


@pytest.fixture(autouse=True)
def _in_c():
    with pg.use_backend("native"):
        yield


def is_right(value):
    """Run jobs of several lengths, each of which reads what other threads have just written."""
    x = pg.full((200, 200), float(value))
    return np.unique(((x @ (x + 1)) - value).max(axis=0).numpy()).tolist() == [
        200 * value * (value + 1) - value
    ]


def test_workers_wake_after_sleeping(threads):
    threads(4)
    for value in range(30):
        time.sleep(value % 3 / 1000)  # on both sides of the time for which a worker spins
        assert is_right(value)


def test_callers_compete_while_the_pool_is_resized(threads):
    def work(value):
        threads(1 + value * 3 % 8)
        return is_right(value)

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(work, range(100)))


def test_callers_share_a_program_while_it_is_tuned(threads):
    threads(3)
    jitted = pg.jit(lambda x: (x @ x + 1).sum(0))

    def work(value):
        return np.unique(jitted(pg.full((128, 128), float(value))).numpy()).tolist()

    values = [i % 7 for i in range(100)]
    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(work, values)) == [[128 * (128 * v * v + 1)] for v in values]
    assert jitted._cache.latest is not None


def test_every_thread_leaves_a_kernel_with_subnormals_on(threads):
    threads(3)
    w, tiny = pg.ones(400, 400, requires_grad=True), pg.full((400, 4000), 1e-38)
    optimizer, expected = pg.optim.Adam([w]), np.float32(1e-38) / np.float32(8)
    for _ in range(10):
        (w @ w).sum().backward()  # products and updates flush subnormals while they run
        optimizer.step()
        assert np.float32(1e-38) / np.float32(8) > 0
        assert ((tiny / 8).numpy() == expected).all()


def test_jobs_of_every_width_share_far_more_threads_than_cores(threads):
    for value, count in enumerate([32, 2, 17, 3, 32, 5] * 3):
        threads(count)
        time.sleep(value % 2 / 1000)
        assert is_right(value)


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="it reads Linux's counters")
def test_workers_that_a_job_does_not_need_stay_asleep(threads):
    def times_asleep():
        texts = {x: x.read_text() for x in Path("/proc/self/task").glob("*/status")}
        return {x: int(re.search(r"\nvoluntary\w+:\s*(\d+)", t)[1]) for x, t in texts.items()}

    threads(16)
    assert is_right(1)
    threads(2)
    before = times_asleep()
    for value in range(40):
        time.sleep(0.002)
        assert is_right(value)
    woken = [x for x, count in times_asleep().items() if count > before.get(x, count) + 10]
    assert len(before) >= 16
    assert len(woken) < 8  # the caller, one worker, and any threads of the test runner
