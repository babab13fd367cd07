"""The mistakes that beginners are likeliest to make. Each error names the cause and the fix."""

import importlib
import re

import numpy as np
import pandas as pd
import pytest

import pygrad as pg
from pygrad import nn, optim
from pygrad.hints import HINTS
from tests.fit_helpers import LABELS, X
from tests.helpers import T

MISTAKES = {
    "pg.Model(net).fit(X, y)": "call compile",
    "model.fit(X)": r"y is missing; pass \(x, y\)",
    "model.fit(X[:, :3], y)": "has 3 features, but the network takes 4",
    "model.fit(X, y + (y > 0) * 0.5)": "not a label of the 3 classes.*from 0 to 2",
    "model.fit(X * np.nan, y)": "nan in row 0.*fill or drop",
    "model.fit(pd.DataFrame(X).assign(kind='a').iloc[:, 1:], y)": "'kind'.*text.*get_dummies",
    "model.compile('adam', 'mse'); model.fit(X, y)": r"\(70,\).*use loss='cross_entropy'",
    "model.compile('adam', 'crossentropy')": "no loss 'crossentropy'.*'cross_entropy'",
    "model.fit(X, y, callbacks=[pg.callbacks.EarlyStopping()])": "val_loss.*validation_split",
    "model.predict(X[0])": r"first axis.*x\[None\]",
    "model.score(X, y)": "'score'; use evaluate",
    "net.fit(X, y)": r"'fit'; wrap the network in pg.Model",
    "w.to('cuda')": "CPU alone, so the device is",
    "nn.MLP(4, 8, 3)": r"one list, as in MLP\(\[4, 8, 3\]\)",
    "nn.Dense(3)": "'Dense'; use nn.Linear",
    "nn.Sequential(nn.ReLU)": r"must be a Module, such as nn.ReLU\(\)",
    "nn.ReLU(X)": r"makes a module.*ReLU\(\)\(\.\.\.\)",
    "nn.CrossEntropyLoss(net(X), y)": r"makes a module.*CrossEntropyLoss\(\)\(\.\.\.\)",
    "nn.Conv2d(1, 2, 3)(np.ones((5, 8, 8)))": r"channels first.*x\[:, None\]",
    "optim.SGD(net.parameters)": r"module.parameters\(\), not a method",
    "(w * 2).backward()": r"one number.*\.sum\(\)",
    "loss = (w * w).sum(); loss.backward(); loss.backward()": "already been.*retain_graph=True",
    "w -= 0.1": "leaf tensor.*no_grad",
    "w.half()": "'half'; pygrad has float32 and float64",
    "pg.Tensor(3, 1)": r"for a shape, write pg.empty",
    "pg.compile(net)": "'compile'; put the whole training step.*pg.jit",
    "w - w.grad": r"grad is None until backward\(\)",
    "nn.Sigmoid(w)": r"makes a module.*Sigmoid\(\)\(",
    "nn.Dropout(X)": r"makes a module.*Dropout\(\)\(",
    "nn.Flatten(X)": r"makes a module.*Flatten\(\)\(",
    "nn.MSELoss(w, w)": r"makes a module.*MSELoss\(\)\(\.\.\.\)",
    "nn.L1Loss(input=w, target=w)": r"makes a module.*L1Loss\(\)\(\.\.\.\)",
    "model(X)": r"cannot be called; use model.predict\(x\).*model.network\(x\)",
    "model.train()": r"'train'; use fit.*model.network.train\(\)",
    "model.state_dict()": "use model.network.state_dict",
    "model.get_weights()": "use model.network.state_dict",
    "model.load_weights('a.h5')": "use pg.load_model",
    "model.partial_fit(X, y)": "'partial_fit'; use fit",
    "net.summary()": "'summary'; wrap the network in pg.Model",
    "net.add(nn.ReLU())": "'add'; use a Sequential's append",
    "nn.Conv2D(8, 3)": r"use nn.Conv2d\(in_channels.*channels first",
    "pg.Sequential()": r"use pg.Model\(nn.Sequential",
    "w.max(axis=0).indices": r"for \(values, indices\), call max, min or sort with dim=",
    "w.sub_(0.1)": "leaf tensor.*no_grad",
    "w.unsqueeze_(0)": r"write x = x.unsqueeze",
}


@pytest.mark.parametrize("code", MISTAKES)
def test_the_error_says_what_to_do(code):
    model = pg.Model(net := nn.MLP([4, 8, 3]))
    model.compile("adam", "cross_entropy")
    names = {"np": np, "pd": pd, "pg": pg, "nn": nn, "optim": optim, "X": X, "y": LABELS}
    errors = AttributeError, RuntimeError, TypeError, ValueError
    with pytest.raises(errors, match=MISTAKES[code]):
        exec(code, names | {"model": model, "net": net, "w": T([1, 2])})


def test_a_name_with_a_hint_is_free_for_your_own_use():
    net = nn.Sequential({"predict": nn.Linear(1, 1)})
    assert not hasattr(net, "device")
    net.device = "cpu"
    assert (net.device, list(net.state_dict())) == ("cpu", ["predict.weight", "predict.bias"])


def test_a_hint_does_not_hide_a_mixin():
    class Mixin:
        def predict(self):
            return self

    class Net(nn.Module, Mixin):
        pass

    net = Net()
    assert net.predict() is net
    assert Net.predict is Mixin.predict
    assert "predict" in dir(net)


def test_each_hinted_name_raises_its_hint_and_is_not_offered_for_completion():
    net = nn.Linear(1, 1)
    owners = {"pygrad": pg, "Tensor": T([1]), "Module": net}
    owners["Model"] = pg.Model(net)
    owners |= {name: importlib.import_module(name) for name in HINTS if "." in name}
    for kind, hints in HINTS.items():
        for name in hints.keys() - {"__call__"}:
            with pytest.raises(AttributeError, match=re.escape(hints[name])):
                getattr(owners[kind], name)
            assert name not in dir(owners[kind])
