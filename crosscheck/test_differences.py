"""Where pygrad differs on purpose: the same code, and what each library makes of it."""

import re
from math import inf, log, nan
from operator import iadd
from pathlib import Path

import numpy as np
import pytest
import torch

import pygrad as pg

DIFFERENCES = {}


def case(title, code, ours, theirs):
    """Register code under the title of its row in the manual. An exception is a result too."""
    DIFFERENCES[title] = code, ours, theirs


def differs(title, ours, theirs):
    return lambda code: case(title, code, ours, theirs)


class Library:
    def __init__(self, module):
        self.module, self.nn, self.F = module, module.nn, module.nn.functional
        self.tensor = pg.Tensor if module is pg else torch.tensor

    def T(self, values):
        return self.tensor(np.array(values, float), requires_grad=True)

    def grad(self, function, values):
        function(x := self.T(values)).sum().backward()
        return x.grad


def sparse_step(L, optimizer):
    table = L.nn.Embedding(2, 1, sparse=True)
    before = table.weight.tolist()
    table(L.tensor([0])).sum().backward()
    getattr(L.module.optim, optimizer)(table.parameters()).step()
    return table.weight.tolist() != before


# fmt: off
case("`var` and `std` with none of PyTorch's keywords", lambda L: L.T([0, 2]).var(), 1, 2)
case("`x.max(1)`, and the other calls that NumPy reads otherwise",
     lambda L: L.T([[1, 2]]).max(1)[0], TypeError("dim=1"), [2])
case("`Tensor([1, 2])`", lambda L: L.module.Tensor([1, 2]).is_floating_point(), False, True)
case("`Tensor(3)`", lambda L: L.module.Tensor(3).numel(), 1, 3)
case("Float32 values with a float64 tensor of no axes",
     lambda L: (L.tensor([1.0]) * L.T(2)).element_size(), 8, 4)
case("A negative index in `gather`, `scatter` and the `index_` ops",
     lambda L: L.T([1, 2]).gather(0, L.tensor([-1])), [2], RuntimeError("out of bounds"))
case("`x[0, :, [1, 2]]`: an integer apart from an index list",
     lambda L: L.module.zeros(1, 4, 3)[0, :, [1, 2]].shape, (2, 4), (4, 2))
case("An index of `uint8`",
     lambda L: L.T([5, 6])[L.tensor(np.uint8([1, 0]))], [6, 5], UserWarning("deprecated"))
case("`x.sum([])`", lambda L: L.T([1, 2]).sum([]), [1, 2], 3)
case("A write to the result of `as_tensor(array)`",
     lambda L: [L.module.as_tensor(a := np.ones(1)).zero_(), a][1], [1], [0])
case("`x.max(axis=1)`", lambda L: isinstance(L.T([[1, 2]]).max(axis=1), tuple), False, True)
case("The values of a `state_dict`",
     lambda L: L.module.is_tensor(L.nn.Linear(1, 1).state_dict()["bias"]), False, True)
case("A write to the result of `flip` or `diag`",
     lambda L: [(x := L.tensor([1, 2])).flip(0).zero_(), x][1], [0, 0], [1, 2])
case("A write to the result of `unfold`",
     lambda L: [(x := L.tensor([1, 2])).unfold(0, 1, 1).zero_(), x][1], [1, 2], [0, 0])
case("`view` of a tensor that has gaps",
     lambda L: L.T([[1, 2], [3, 4]]).T.view(-1), [1, 3, 2, 4], RuntimeError("view size"))
case("`sign` of NaN", lambda L: L.T(nan).sign(), nan, 0)
case("`@` of float32 and float64",
     lambda L: L.T([2]) @ L.tensor([3.0]), 6, RuntimeError("same dtype"))
case("`numpy()` of a tensor in the graph", lambda L: L.T(2).numpy(), 2, RuntimeError("detach"))
case("A write to the result of `numpy()`",
     lambda L: [(x := L.tensor([1, 2])).numpy().fill(0), x][1], [1, 2], [0, 0])

case("An infinite slope that `where` did not choose",
     lambda L: L.grad(lambda x: L.module.where(x > 1, x.log(), 3 * x), [0, 4]),
     [3, 0.25], [nan, 0.25])
case("`s += x` on a single number inside `func.grad`",
     lambda L: L.module.func.grad(lambda x: [s := x * 1, iadd(s, x)][0])(L.T(1)), 1, 2)
case("The gradient of `//`",
     lambda L: L.grad(lambda x: x // 2, 3), 0, RuntimeError("not implemented"))
case("The gradient of `clip` at NaN", lambda L: L.grad(lambda x: x.clip(0, 1), nan), 1, 0)
case("`silu` and `gelu` at -∞",
     lambda L: [f(L.T(-inf)).item() for f in (L.F.silu, L.F.gelu)], [0, 0], [nan, nan])

case("A loss of `(N, 1)` against `(N,)`",
     lambda L: L.F.mse_loss(L.T([[1], [3]]), L.T([1, 3])), 0, UserWarning("broadcasting"))
case("`cross_entropy` of a softmax",
     lambda L: L.F.cross_entropy(L.T([[40, 0]]).softmax(1), L.tensor([0])), 0, log(1 + 1 / np.e))
case("`cross_entropy` of a sigmoid",
     lambda L: L.F.cross_entropy(L.T([[0, 0]]).sigmoid(), L.tensor([0])),
     ValueError("result of sigmoid"), log(2))
case("`cross_entropy` of one column",
     lambda L: L.F.cross_entropy(L.T([[3]]), L.tensor([0])), ValueError("two classes"), 0)
case("`cross_entropy` above two dimensions, if the classes fit axis 1 and the last",
     lambda L: L.F.cross_entropy(L.T([[[0, 0], [0, 0]]]), L.tensor([[0, 0]])),
     ValueError("axis=1"), log(2))
case("A logit of -∞ whose target is 0",
     lambda L: L.F.cross_entropy(L.T([[0, -inf]]), L.T([[1, 0]])), 0, nan)
case("`binary_cross_entropy` of a saturated sigmoid",
     lambda L: L.grad(lambda x: L.F.binary_cross_entropy(x.sigmoid(), L.T([0])), [60]), [1], [0])
case("`binary_cross_entropy_with_logits` of a sigmoid",
     lambda L: L.F.binary_cross_entropy_with_logits(L.T([-inf]).sigmoid(), L.T([1])),
     ValueError("sigmoid itself"), log(2))

case("`RNN` without `batch_first`",
     lambda L: L.nn.RNN(2, 3).batch_first, TypeError("batch_first"), False)
case("`Softmax()` without `dim`",
     lambda L: L.nn.Softmax()(L.T([[[0, 0]]])), [[[0.5, 0.5]]], UserWarning("Implicit dimension"))
case("`Adam` with a sparse gradient",
     lambda L: sparse_step(L, "Adam"), True, RuntimeError("sparse"))
case("`softplus` above 20", lambda L: L.F.softplus(L.T(21)), 21 + np.exp(-21), 21)
case("Float64 input to a float32 layer",
     lambda L: L.nn.Linear(1, 3)(L.T([1])).shape, (3,), RuntimeError("same dtype"))
# fmt: on


@differs("A write through `.data` before `backward`", RuntimeError("overwritten"), [16])
def _(L):
    x = L.T([3])
    y = x * x
    x.data[0] = 8
    y.backward()
    return x.grad


@differs("Assigning twice to one index", [0, 1], [1, 1])
def _(L):
    def assigned(values):
        y = L.T([0]) * 1
        y[[0, 0]] = values
        return y

    return L.grad(assigned, [3, 4])


@differs("Writing through a view made under `no_grad`", [3, 1], RuntimeError("no_grad"))
def _(L):
    def tripled(x):
        y = x * 1
        with L.module.no_grad():
            view = y[:1]
        view *= 3
        return y

    return L.grad(tripled, [1, 2])


@differs("`q.data = p.data`", [3], [8])
def _(L):
    q, p = L.T([1]), L.T([3])
    q.data = p.data
    p.data[0] = 8
    return q


@differs("`item()` of a variable inside `jacobian`", TypeError("detach"), [0, 2])
def _(L):
    return L.module.autograd.functional.jacobian(lambda x: x[0].item() * x[1], L.T([2, 3]))


@differs("`cross_entropy` of averaged or clipped softmax results", ValueError("log"), log(2))
def _(L):
    return L.F.cross_entropy(L.T([[2, 2]]).softmax(-1).clip(1e-7, 1), L.tensor([0]))


@differs("A leaf that needs a gradient, set as an attribute", TypeError("Parameter"), 0)
def _(L):
    net = L.nn.Module()
    net.weight = L.T([1])
    return len(list(net.parameters()))


@differs("`inplace=True`", [-1] * 5, [0, -0.01, np.expm1(-1), -1 / (1 + np.e), 0])
def _(L):
    layers = [getattr(L.nn, name)(inplace=True) for name in ("ReLU", "LeakyReLU", "ELU", "SiLU")]
    inputs = [L.T(-1) * 1 for _ in range(5)]
    for layer, x in zip([*layers, L.nn.Dropout(1.0, inplace=True)], inputs):
        layer(x)
    return [x.item() for x in inputs]


@differs("Layers in a plain list", 2, 0)
def _(L):
    net = L.nn.Module()
    net.layers = [L.nn.Linear(2, 3)]
    return len(list(net.parameters()))


@pytest.mark.parametrize("title", DIFFERENCES)
def test_difference(title, backend):
    code, *outcomes = DIFFERENCES[title]
    for module, expected in zip((pg, torch), outcomes):
        if isinstance(expected, Exception):
            with pytest.raises(type(expected), match=str(expected)):
                code(Library(module))
        else:
            result = code(Library(module))
            result = result.tolist() if hasattr(result, "tolist") else result
            np.testing.assert_allclose(result, expected, rtol=1e-14, atol=1e-15)


def test_the_manual_lists_exactly_these():
    page = (Path(__file__).parents[1] / "docs" / "differences.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| (.+?) \|", page, re.M)) - {"Case"} == set(DIFFERENCES)
