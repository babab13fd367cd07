"""The transforms beside `torch.func`."""

import numpy as np
import pytest
import torch

import pygrad as pg

pytestmark = pytest.mark.usefixtures("backend")
COMPARED = {pg.vmap, pg.jvp, pg.vjp, pg.jacfwd}


def draw(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def mapped(function, tree):
    if isinstance(tree, dict):
        return {key: mapped(function, x) for key, x in tree.items()}
    return tuple(mapped(function, x) for x in tree) if isinstance(tree, tuple) else function(tree)


def layer(p, x):
    return {"h": (p["w"] @ x + p["b"]).tanh(), "size": (x * x).sum() * p["b"]}


def loss(p, x):
    return (layer(p, x)["h"] ** 3).sum()


def with_aux(p, x):
    return loss(p, x), layer(p, x)


def product(func, p, x):
    value, pull_back = func.vjp(layer, p, x)
    return value, pull_back(value)


P, X, XS = {"w": draw(2, 3), "b": draw(2)}, draw(3), draw(3, 4)
CASES = {
    "grad": (lambda func, *x: func.grad(with_aux, (0, 1), has_aux=True)(*x), P, X),
    "grad_and_value": (lambda func, *x: func.grad_and_value(with_aux, has_aux=True)(*x), P, X),
    "jacrev": (lambda func, *x: func.jacrev(layer, (0, 1))(*x), P, X),
    "jacfwd": (lambda func, *x: func.jacfwd(layer, (0, 1))(*x), P, X),
    "jacfwd with aux": (lambda func, *x: func.jacfwd(with_aux, has_aux=True)(*x), P, X),
    "hessian": (lambda func, *x: func.hessian(loss, (0, 1))(*x), P, X),
    "jvp": (lambda func, *x: func.jvp(with_aux, x, x, has_aux=True), P, X),
    "vjp": (product, P, X),
    "vmap": (lambda func, *x: func.vmap(layer, in_dims=(None, 1), out_dims=-1)(*x), P, XS),
    "vmap of grad": (lambda func, *x: func.vmap(func.grad(loss), (None, 1))(*x), P, XS),
    "vmap of hessian": (lambda func, *x: func.vmap(func.hessian(loss, 1), (None, 1))(*x), P, XS),
    "jacfwd of vmap": (lambda func, *x: func.jacfwd(func.vmap(loss, (None, 1)))(*x), P, XS),
}


def assert_trees_agree(ours, theirs):
    assert mapped(np.shape, ours) == mapped(lambda x: tuple(x.shape), theirs)
    found, expected = [], []
    mapped(lambda x: found.extend(np.ravel(x)), ours)
    mapped(lambda x: expected.extend(x.flatten().tolist()), theirs)
    np.testing.assert_allclose(found, expected, 1e-9, 1e-12)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")  # PyTorch's own
@pytest.mark.parametrize("name", CASES)
def test_transforms(name):
    call, *arguments = CASES[name]
    expected = call(torch.func, *mapped(torch.tensor, tuple(arguments)))
    assert_trees_agree(call(pg.func, *arguments), expected)


def test_per_sample_gradients_of_a_module():
    def gradients(library, convert):
        nn, func = library.nn, library.func
        net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Tanh(), nn.Flatten(), nn.Linear(8, 3))

        def loss(parameters, image, label):
            scores = func.functional_call(net, parameters, (image[None],), strict=True)
            return nn.functional.cross_entropy(scores, label[None])

        parameters = {name: draw(*p.shape) for name, p in net.named_parameters()}
        arguments = parameters, draw(5, 1, 4, 4), np.arange(5) % 3
        return func.vmap(func.grad(loss), in_dims=(None, 0, 0))(*mapped(convert, arguments))

    assert_trees_agree(gradients(pg, np.asarray), gradients(torch, torch.tensor))
