"""The mistakes that beginners are likeliest to make. Each error names the cause and the mend."""

import numpy as np
import pandas as pd
import pytest

import pygrad as pg
from pygrad import nn, optim

from .fit_helpers import LABELS, X
from .helpers import T

MISTAKES = {
    "pg.Model(net).fit(X, y)": "call compile",
    "model.fit(X)": r"y is missing; pass \(x, y\)",
    "model.fit(X[:, :3], y)": "has 3 features, but the network takes 4",
    "model.fit(X, y + 1)": "not a label of the 3 classes.*from 0 to 2",
    "model.fit(X * np.nan, y)": "nan in row 0.*fill or drop",
    "model.fit(pd.DataFrame(X).assign(kind='a').iloc[:, 1:], y)": "'kind'.*text.*get_dummies",
    "model.compile('adam', 'mse'); model.fit(X, y)": r"\(70,\).*use loss='cross_entropy'",
    "model.compile('adam', 'crossentropy')": "no loss 'crossentropy'.*'cross_entropy'",
    "model.fit(X, y, callbacks=[pg.callbacks.EarlyStopping()])": "val_loss.*validation_split",
    "model.predict(X[0])": r"first axis.*x\[None\]",
    "model.score(X, y)": "'score'; use evaluate",
    "net.fit(X, y)": r"'fit'; wrap the network in pg.Model",
    "net.to('cuda')": "CPU alone, so leave it out",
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
    "w.view(-1)": "'view'; use reshape",
    "pg.tensor([1.0])": r"is a module.*pg.Tensor\(data\)",
    "pg.cat([w, w])": "'cat'; use concatenate",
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
