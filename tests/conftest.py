import gc
import os

import pytest
from hypothesis import HealthCheck, settings

import pygrad as pg
from pygrad import config
from pygrad.kernels import native
from tests.guarded import allocate_with, guarded

settings.register_profile(
    "seeded",
    max_examples=20,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "long", settings.get_profile("seeded"), max_examples=500, derandomize=False
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


def pytest_addoption(parser):
    parser.addoption(
        "--guard",
        choices=["start", "end"],
        help="put a forbidden page at this side of every array, and not only in kernel tests",
    )


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "kernel: runs under each ISA, and in every build of the core"
    )


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all the tests and their modules


def pytest_itemcollected(item):
    if "isa" in item.fixturenames:
        item.add_marker("kernel")


@pytest.fixture(autouse=True)
def _guard_pages(request, monkeypatch):
    side = request.config.getoption("guard")
    if side or "isa" in request.fixturenames:
        allocate_with(monkeypatch, lambda size: guarded(size, side or "end"))


@pytest.fixture(autouse=True)
def _seeded():
    pg.manual_seed(0)


@pytest.fixture(params=["native", "numpy"])
def backend(request):
    with pg.use_backend(request.param):
        yield request.param


@pytest.fixture(name="native")
def _native():
    with pg.use_backend("native"):
        yield


@pytest.fixture(params=native.available_isas() or ["missing"])
def isa(request):
    previous = native.isa
    with pg.use_backend("native"):
        config.set_isa(request.param)
        yield request.param
        config.set_isa(previous)


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture
def threads():
    previous = pg.get_num_threads()
    yield pg.set_num_threads
    pg.set_num_threads(previous)


@pytest.fixture(params=["replayed", "eager", "numpy"])
def compiled(request):
    """Makes compiled Models that run in each of the three ways. A function is seeded and called."""

    def make(network, optimizer="adam", loss="mse", **options):
        if not isinstance(network, pg.nn.Module):
            pg.manual_seed(0)
            network = network()
        model = pg.Model(network)
        optimizer = optimizer(network.parameters()) if callable(optimizer) else optimizer
        model.compile(optimizer, loss, **{"jit": request.param == "replayed" and "auto"} | options)
        return model

    with pg.use_backend("numpy" if request.param == "numpy" else "native"):
        yield make
