"""The hints for names from other libraries do not get in the way of attributes of one's own."""

import pytest

from pygrad import Tensor, nn


def test_an_error_inside_a_property_is_not_replaced():
    class Net(nn.Module):
        device = property(lambda self: self.wieght)

    with pytest.raises(AttributeError, match="'Net' object has no attribute 'wieght'"):
        _ = Net().device


def test_a_mixins_getattr_is_still_called():
    class Defaults:
        def __getattr__(self, name):
            return 3 if name in ("depth", "device") else object.__getattribute__(self, name)

    class Net(nn.Module, Defaults):
        pass

    assert (Net().depth, Net().device) == (3, 3)


def test_a_tensor_may_have_a_hinted_name():
    class Indexed:
        values = "mine"

    class Sparse(Tensor, Indexed):
        pass

    x = Sparse([1.0])
    assert not hasattr(x, "indices")
    x.indices = [0]
    assert (x.indices, x.values) == ([0], "mine")


def test_tensors_and_parameters_have_no_getattr_to_slow_them():
    assert not hasattr(nn.Parameter, "__getattr__")
