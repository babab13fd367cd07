"""The values of a state_dict serve both NumPy's code and PyTorch's."""

import pickle

import numpy as np
import pytest

import pygrad as pg
from pygrad import nn


@pytest.fixture(params=["state_dict", "load"])
def layer_and_state(request, tmp_path):
    layer = nn.Linear(3, 2)
    pg.save({"model": layer.state_dict(), "epoch": 1}, path := tmp_path / "state.pt")
    return layer, pg.load(path)["model"] if request.param == "load" else layer.state_dict()


def test_pytorchs_habits(layer_and_state):
    layer, state = layer_and_state
    weight = state["weight"]
    assert (weight.size(), weight.size(0), weight.numel()) == ((2, 3), 2, 6)
    assert weight.transpose(0, 1).tolist() == weight.t().tolist() == layer.weight.T.tolist()
    layer.load_state_dict({name: x.detach().cpu().clone().zero_() for name, x in state.items()})
    assert weight.any()
    assert not layer.weight.any()
    with pytest.raises(AttributeError, match=r"holds copies.*load_state_dict"):
        weight.copy_(0)


def test_numpys_habits(layer_and_state):
    weight = layer_and_state[1]["weight"]
    assert type(weight * 2) is type(pickle.loads(pickle.dumps(weight))) is np.ndarray
    assert type(weight.sum() / weight.size) is type(weight.max()) is np.float32
    assert repr(weight).startswith("array(")
    assert np.transpose(weight, (0, 1)).shape == (2, 3)
