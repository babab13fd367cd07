"""Each kind of kernel past 2^31 elements. Slow and for Linux, so only `make huge` runs these.

The middle of each huge array is the same few pages over and over, so it takes little memory and
only its ends hold values. An index that wrapped would miss the far end.
"""

import ctypes
import mmap
import os

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, nn, optim
from pygrad.kernels import dispatch, memory
from pygrad.kernels.layout import dense
from pygrad.nn import functional as F
from pygrad.testing import assert_close
from tests.guarded import allocate_with, libc
from tests.helpers import normal

COLS = 1024
ROWS = 2**31 // COLS + 3
FOLD = 4 << 20
MAP_FIXED, MAP_NORESERVE = 0x10, 0x4000
libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long
libc.mmap.restype = ctypes.c_void_p

TAIL = normal(3, COLS, dtype="float32")


def folded(size):
    if size < 1 << 30:
        return memory.allocate(memory.block_size(size))
    pages = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | MAP_NORESERVE), np.uint8)
    address, file = pages.ctypes.data, os.memfd_create("fold")
    os.write(file, bytes(FOLD))
    flags = mmap.MAP_SHARED | mmap.MAP_POPULATE | MAP_FIXED
    for at in range(address + FOLD, address + size - 2 * FOLD, FOLD):
        assert libc.mmap(at, FOLD, mmap.PROT_READ | mmap.PROT_WRITE, flags, file, 0) == at
    os.close(file)
    return memory.Storage(pages, address)


@pytest.fixture(autouse=True)
def _folded_memory(monkeypatch):
    allocate_with(monkeypatch, folded)


@pytest.fixture
def x():
    """Zeros, and then TAIL from element 2^31 on."""
    x = Tensor._wrap(dispatch.empty(dense((ROWS, COLS), TAIL.dtype)))
    x[-3:] = TAIL
    return x


def test_elementwise(x):
    assert_close((x + 1)[-3:], TAIL + 1)
    assert_close((x > Tensor(TAIL[0]))[-3:], TAIL[0] < TAIL)
    assert_close(x[::-1, ::-1].clone()[:3], TAIL[::-1, ::-1])


def test_reductions(x):
    assert x.max().item() == TAIL.max()
    assert_close(x.sum(0), TAIL.sum(0))
    assert_close(x.min(axis=1)[-3:], TAIL.min(1))


def test_matmul(x):
    w = normal(COLS, 2, dtype="float32")
    thin = x @ Tensor(w)
    assert_close(thin[-3:], TAIL @ w, atol=1e-3)
    assert_close(x.T @ thin, TAIL.T @ TAIL @ w, atol=1e-3)
    assert_close((thin @ Tensor(w).T)[-3:], TAIL @ w @ w.T, atol=1e-3)


def test_softmax_and_cross_entropy(x):
    assert_close(x.softmax()[-3:], Tensor(TAIL).softmax())
    labels = np.full(ROWS, -100)
    labels[-3:] = 1, 2, 3
    assert_close(F.cross_entropy(x, labels), F.cross_entropy(Tensor(TAIL), labels[-3:]))


def test_rows(x):
    picked = x.requires_grad_()[np.array([-1, ROWS - 3])]
    assert_close(picked, TAIL[[2, 0]])
    [gradient] = pg.autograd.grad((picked * picked).sum(), [x])
    assert_close(gradient[-3:], 2 * TAIL * np.float32([[1], [0], [1]]))


def test_elements_and_running_sums(x):
    assert_close(x[Tensor([-1, ROWS - 3]), Tensor([5, 6])], TAIL[[2, 0], [5, 6]])
    assert_close(x.cumsum(1)[-3:], TAIL.cumsum(1, float).astype("float32"))


def test_joining_and_softmax_down_columns(x):
    assert_close(pg.concatenate([x, Tensor(TAIL)])[-6:], np.tile(TAIL, (2, 1)))
    assert_close(x.reshape(ROWS, 8, -1).softmax(1)[-3:], Tensor(TAIL).reshape(3, 8, -1).softmax(1))


def test_convolution_and_pooling(x):
    images, last = x.reshape(ROWS, 1, 32, 32), Tensor(TAIL).reshape(3, 1, 32, 32)
    w = normal(1, 1, 2, 2, dtype="float32")
    assert_close(F.conv2d(images, w, stride=8)[-3:], F.conv2d(last, w, stride=8))
    assert_close(F.max_pool2d(images, 2, 8)[-3:], F.max_pool2d(last, 2, 8))


def test_random():
    whole = pg.rand(2**31 + 100)[-100:].numpy()
    pg.manual_seed(0)
    pg.rand(2**31 - 100)
    assert_close(pg.rand(200)[-100:], whole, 0, 0)


def test_update(x):
    x.requires_grad_().grad = x.detach()
    optim.SGD([x], lr=0.25).step()
    assert_close(x[-3:], 0.75 * TAIL)


def test_elman():
    rnn = nn.RNN(1, 16, nonlinearity="relu", batch_first=True)
    inputs = pg.zeros(2**17 + 1, 1024, 1)
    inputs[-1] = TAIL[0, :, None]
    with pg.no_grad():
        assert_close(rnn(inputs)[0][-1:], rnn(inputs[-1:])[0])
