"""Bad input gets a Python error that names the values at fault."""

from collections import deque

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, nn, optim
from pygrad.nn import functional as F
from tests.helpers import T

pytestmark = pytest.mark.usefixtures("backend")


def read_only():
    values = np.ones(2)
    values.flags.writeable = False
    return pg.from_numpy(values)


CASES = [
    ("Tensor([1j])", TypeError, "complex128"),
    ("Tensor(np.ones(1, 'float16'))", TypeError, "float16"),
    ("Tensor(['1'], dtype='float32')", TypeError, "U1"),
    ("Tensor([1, None])", TypeError, "object"),
    ("Tensor(np.ma.masked_array([1.0], [True]))", ValueError, "masked"),
    ("Tensor(np.ones(2, int), requires_grad=True)", TypeError, "int64"),
    ("pg.from_numpy(np.ones(1, 'float16'))", TypeError, "float16"),
    ("Tensor([w, w])", TypeError, r"pg.stack.*\.numpy\(\)"),
    ("np.array([w.sum(), w.sum()])", TypeError, "pg.stack"),
    ("np.nanmedian(w)", TypeError, "np.nanmedian.*gradient"),
    ("np.add(np.ones(3), w, out=np.ones(3))", TypeError, "np.add"),
    ("np.copyto(x, 1)", ValueError, "read-only"),
    ("pg.zeros(2, -1)", ValueError, r"\(2, -1\)"),
    ("pg.zeros(2**40, 2**40)", MemoryError, "too many"),
    ("pg.zeros(2**55)", MemoryError, "PiB"),
    ("x + pg.ones(2)", ValueError, r"\(2, 3\) and \(2,\)"),
    ("x @ x", ValueError, r"\(2, 3\) by \(2, 3\)"),
    ("x @ 2", ValueError, r"use \*"),
    ("x.reshape(4, -1)", ValueError, r"\(2, 3\).*\(4, -1\)"),
    ("x[None].transpose((0, 1))", ValueError, "swapaxes"),
    ("x.squeeze(axis=0)", ValueError, r"axes \(0,\)"),
    ("x.broadcast_to((3, 3))", ValueError, r"\(2, 3\) to \(3, 3\)"),
    ("x.sum(2)", IndexError, "axis 2"),
    ("x.sum((0, -2))", ValueError, "twice"),
    ("x.softmax(5)", IndexError, "axis 5"),
    ("x[:0].max(axis=0)", ValueError, "empty"),
    ("x.norm(ord=2)", ValueError, "matrix norm"),
    ("x.item()", ValueError, r"\(2, 3\)"),
    ("x[2]", IndexError, "index 2"),
    ("x[[0, 2]]", IndexError, "index 2.*2 rows"),
    ("x[[-3]]", IndexError, "index -3"),
    ("x[:0][[0]]", IndexError, "index 0"),
    ("x[:, :0][[5]]", IndexError, "index 5"),
    ("x[:, [3]]", IndexError, "index 3"),
    ("x[0, 0, 0]", IndexError, r"too many.*\(2, 3\)"),
    ("x[[0.5]]", IndexError, "float"),
    ("x[[True, False, True]]", IndexError, r"\(3,\).*\(2, 3\)"),
    ("x[[0, 5]] = 7", IndexError, "index 5"),
    ("x[0] = [1, 2]", ValueError, r"\(2,\) to \(3,\)"),
    ("x[0] += x", ValueError, r"\(2, 3\).*\(3,\)"),
    ("x[0].broadcast_to((2, 3))[...] = 0", ValueError, "broadcast"),
    ("pg.arange(2)[:] *= 0.5", TypeError, "float32.*int64"),
    ("read_only()[0] = 2", ValueError, "read-only"),
    ("Tensor([1], 'float64')", TypeError, "dtype="),
    ("pg.no_grad()(lambda: x[:, 0].requires_grad_()[1:])().__iadd__(1)", RuntimeError, "leaf"),
    ("w += 1", RuntimeError, "no_grad"),
    ("w[0] = 5", RuntimeError, "leaf"),
    ("w.data = x", ValueError, r"\(2, 3\).*\(3,\)"),
    ("w.grad = [1, 2]", ValueError, r"\(2,\).*\(3,\)"),
    ("pg.concatenate([x, x.T])", ValueError, r"\(2, 3\) and \(3, 2\)"),
    ("pg.stack([x, w])", ValueError, r"\(2, 3\) and \(3,\)"),
    ("pg.stack([])", ValueError, "at least one"),
    ("x.split(2, axis=1)", ValueError, "2 equal"),
    ("x.pad(-1)", ValueError, "-1"),
    ("(w * 2).backward()", RuntimeError, r"\(3,\)"),
    ("(w * 2).backward([1, 1])", ValueError, r"\(2,\)"),
    ("x.sum().backward()", RuntimeError, "requires_grad"),
    ("pg.autograd.grad(w.sum(), T(1.0))", RuntimeError, "allow_unused"),
    ("pg.randint(3, 3)", ValueError, "3 and 3"),
    ("pg.multinomial([1, -1], 1)", ValueError, "-1"),
    ("pg.multinomial([1, 0], 2)", ValueError, "2 positive"),
    ("pg.set_num_threads(0)", ValueError, "not 0"),
    ("pg.use_backend('gpu').__enter__()", ValueError, "gpu"),
    ("F.cross_entropy(x, [0, 3])", ValueError, "label 3 at position 1.*0 to 2"),
    ("F.cross_entropy(x, [-1, 0])", ValueError, "label -1"),
    ("F.cross_entropy(x, [1.5, 0])", ValueError, "label 1.5"),
    ("F.cross_entropy(x, [np.nan, 0], reduction='none')", ValueError, "label nan"),
    ("F.cross_entropy(x, [0, 1, 2])", ValueError, r"\(2,\), not \(3,\)"),
    ("F.cross_entropy(x, x * 2)", ValueError, "2.0"),
    ("F.cross_entropy(x, [0, 0], weight=[1, 1])", ValueError, "3 classes"),
    ("F.cross_entropy(x[None, :, :2], [[0, 0]])", ValueError, "axis="),
    ("F.cross_entropy(x.sigmoid(), [0, 0])", ValueError, "sigmoid"),
    ("F.cross_entropy(x[:, :1], [0, 0])", ValueError, "binary_cross_entropy"),
    ("F.binary_cross_entropy(x * 2, x)", ValueError, "with_logits.*2.0"),
    ("F.binary_cross_entropy_with_logits(x, -x)", ValueError, "-1.0"),
    ("F.binary_cross_entropy_with_logits(x.sigmoid(), x)", ValueError, "sigmoid"),
    ("F.perceptron_loss(x, x)", ValueError, "step"),
    ("F.mse_loss(x, w)", ValueError, r"\(2, 3\).*\(3,\)"),
    ("F.mse_loss(x, x, 'average')", ValueError, "average"),
    ("F.one_hot([4], 4)", ValueError, "label 4"),
    ("nn.Linear(2, 1)(x)", ValueError, r"\(2, 3\).*\(1, 2\)"),
    ("nn.Linear(0, 1)", ValueError, "in_features.*0"),
    ("nn.Embedding(3, 2)([3])", IndexError, "index 3"),
    ("nn.Embedding(3, 2)([-1])", IndexError, "index -1"),
    ("nn.Embedding(3, 2)([0.5])", TypeError, "float32"),
    ("nn.Dropout(1.5)", ValueError, "1.5"),
    ("nn.Sequential(nn.ReLU)", TypeError, "ReLU"),
    ("nn.MLP([2, 2], 'rlu')", ValueError, "rlu"),
    ("nn.RNN(3, 2)", TypeError, "batch_first"),
    ("nn.RNN(2, 2, batch_first=True)(x[None])", ValueError, r"steps, 2\).*\(1, 2, 3\)"),
    ("nn.RNN(3, 2, batch_first=True)(x[None], x)", ValueError, r"\(2, 3\).*\(1, 1, 2\)"),
    ("nn.RNN(3, 2, batch_first=True)(x[None], lengths=[3])", ValueError, "length 3"),
    ("nn.RNN(3, 2, batch_first=True)(x[None], lengths=[1, 1])", ValueError, r"\(2,\)"),
    ("nn.Sequential(nn.GRU(3, 2, batch_first=True), nn.Linear(2, 1))(x[None])", TypeError, "GRU"),
    ("F.batch_norm(x, np.zeros(3), np.ones(3), training=True)", TypeError, "must be Tensors"),
    ("optim.SGD([])", ValueError, "no parameters"),
    ("optim.SGD(nn.Linear(1, 1))", TypeError, r"parameters\(\)"),
    ("optim.SGD([w * 2])", ValueError, "computed"),
    ("optim.SGD([w], nesterov=True)", ValueError, "momentum"),
    ("optim.Adam([w], betas=(0.9, 1))", ValueError, r"\(0.9, 1\)"),
    ("optim.Adam([w], lr=np.nan)", ValueError, "nan"),
    ("optim.Adam([w]).load_state_dict(optim.SGD([w]).state_dict())", ValueError, "betas"),
]


@pytest.mark.parametrize(("code", "error", "message"), CASES, ids=[case[0] for case in CASES])
def test_the_error_names_the_cause_and_nothing_changes(code, error, message):
    x, w = pg.ones(2, 3), T([1, 2, 3])
    names = {"Tensor": Tensor, "nn": nn, "optim": optim, "F": F, **globals(), "x": x, "w": w}
    with pytest.raises(error, match=message):
        exec(code, names)
    assert (x.tolist(), w.tolist(), w.grad) == ([[1, 1, 1]] * 2, [1, 2, 3], None)


TAKE_WHOLE_NUMBERS = {
    "x.split(option, axis=0)": (TypeError, "integer"),
    "x.pad(option)": (ValueError, "pad_width"),
    "F.max_pool2d(x, option)": (ValueError, "kernel_size"),
    "F.max_pool2d(x, 4, dilation=option)": (ValueError, "dilation"),
    "F.avg_pool2d(x, 4, padding=option)": (ValueError, "padding"),
}


@pytest.mark.parametrize("code", TAKE_WHOLE_NUMBERS)
@pytest.mark.parametrize(
    ("good", "bad"),
    [(2, 2.0), (np.array(2), np.float32(2)), ((1, 2), (1, 2.0)), ([1, 2], [1.0, 2]), (2, {2.0})],
)
def test_a_cached_option_does_not_excuse_an_equal_float(code, good, bad):
    names, (error, message) = {"F": F, "x": pg.ones(2, 8, 8)}, TAKE_WHOLE_NUMBERS[code]
    eval(code, names, {"option": good})
    with pytest.raises(error, match=message):
        eval(code, names, {"option": bad})


def test_options_that_cannot_be_hashed_still_work():
    x = pg.rand(1, 5, 5)
    assert [len(part) for part in x[0].split(deque([1, 3]), axis=0)] == [1, 2, 2]
    assert x.take_along_axis([[[0]]], np.array(1)).shape == (1, 1, 5)
    assert F.max_pool2d(x, 2, ceil_mode=np.array(True)).shape == (1, 3, 3)
