"""What a module holds is trained and saved, or else refused, and its plain data costs nothing."""

import collections
import copy
import dataclasses
import sys
import types

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, nn


class Parent(nn.Module):
    def __init__(self, held=None):
        self.held = held
        self.layer = nn.Linear(2, 1)

    def forward(self, x):
        return self.layer(x)


@dataclasses.dataclass
class Parts:
    first: nn.Module


class Bag(collections.abc.Sequence):
    def __init__(self, item):
        self.items = [item]

    def __getitem__(self, index):
        return self.items[index]

    def __len__(self):
        return 1


def leaf():
    return Tensor([[1.0, 2.0]], requires_grad=True)


@pytest.mark.parametrize(
    "value", [leaf, lambda: leaf() * 2, lambda: pg.ones(1, 2), lambda: np.ones((1, 2)), lambda: 0.0]
)
def test_a_parameter_is_replaced_only_by_a_parameter(value):
    layer = nn.Linear(2, 1)
    weight = layer.weight
    with pytest.raises(TypeError, match=r"Linear.weight is a Parameter.*nn.Parameter\("):
        layer.weight = value()
    assert layer.weight is weight


def test_buffers_and_modules_keep_their_kind():
    norm, parent = nn.BatchNorm1d(2), Parent()
    with pytest.raises(TypeError, match="is a buffer"):
        norm.running_mean = np.zeros(2)
    with pytest.raises(TypeError, match="is a Parameter"):
        norm.register_buffer("weight", pg.ones(2))
    with pytest.raises(TypeError, match="is a Module"):
        parent.layer = lambda x: x


def test_proper_replacements_are_allowed():
    norm = nn.BatchNorm1d(2)
    norm.weight, norm.bias, norm.running_var = nn.Parameter([2.0, 2]), None, pg.ones(2)
    norm.running_mean = nn.Parameter([0.0, 0])
    with pg.no_grad():
        norm.weight -= 1
    norm.register_buffer("points", leaf())
    assert [name for name, _ in norm.named_parameters()] == ["weight", "running_mean"]
    assert "running_mean" not in dict(norm.named_buffers())


def test_a_deleted_parameter_may_have_any_stand_in():
    layer, weight = nn.Linear(2, 1), leaf()
    del layer.weight
    layer.weight = weight
    layer([3.0, 4.0]).backward()
    assert (weight.grad.tolist(), list(layer.state_dict())) == ([[3, 4]], ["bias"])


@pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: [x], lambda x: {"a": (1, x)}, lambda x: {x}]
)
def test_a_leaf_that_would_never_be_trained_is_refused(wrap):
    with pytest.raises(TypeError, match=r"Parent.held.* is no Parameter"):
        Parent(wrap(leaf()))


def test_a_leaf_that_arrives_later_is_refused_when_parameters_are_asked_for():
    in_a_list, unfrozen = Parent([]), Parent(pg.ones(2))
    in_a_list.held.append(leaf())
    unfrozen.held.requires_grad_()
    for module in (in_a_list, unfrozen):
        with pytest.raises(TypeError, match=r"0\.held.* is no Parameter"):
            list(nn.Sequential(module).parameters())


def test_a_call_may_keep_its_input_and_its_output():
    class Keeper(Parent):
        def forward(self, x):
            self.input, self.output = x, self.layer(x)
            return self.output

    keeper = Keeper()
    keeper(x := leaf()).backward()
    assert x.grad.tolist() == keeper.layer.weight.tolist()
    assert len(list(keeper.parameters())) == 2


@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (lambda m: collections.deque([m]), "0"),
        (lambda m: collections.UserList([m]), "0"),
        (lambda m: collections.UserDict(a=m), "a"),
        (lambda m: collections.ChainMap({"a": m}), "a"),
        (lambda m: types.MappingProxyType({"a": m}), "a"),
        (lambda m: types.SimpleNamespace(a=m), "a"),
        (lambda m: np.array([m]), "0"),
        (Parts, "first"),
    ],
)
def test_modules_are_found_in_any_ordered_container(wrap, name):
    inner = nn.Linear(1, 1)
    parent = Parent(wrap(inner)).eval()
    assert f"held.{name}.weight" in parent.state_dict()
    assert not inner.training


@pytest.mark.parametrize(
    "wrap", [lambda m: {m}, lambda m: [frozenset([m])], lambda m: {0: m}.values(), Bag]
)
def test_a_module_without_a_name_is_refused_unless_it_has_one_elsewhere(wrap):
    with pytest.raises(TypeError, match="keep it in a list or a dict"):
        Parent(wrap(nn.Linear(1, 1)))
    parent = Parent()
    parent.held = wrap(parent.layer)
    assert list(parent.state_dict()) == ["layer.weight", "layer.bias"]


class CountsReads(dict):
    reads = 0

    def values(self):
        self.reads += 1
        return super().values()

    def items(self):
        self.reads += 1
        return super().items()


def lines_run(function):
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize(
    "data",
    [
        lambda: CountsReads((f"word{i}", i) for i in range(50_000)),
        lambda: [None, *map(str, range(50_000))],
        lambda: {"sentences": [["a", i] for i in range(10_000)]},
    ],
)
def test_plain_data_costs_predict_and_fit_nothing(data):
    x, y, work = np.ones((4, 2)), np.ones(4), []
    for held in (None, data()):
        model = pg.Model(Parent(held))
        model.compile("sgd", "mse")

        def run(model=model):
            model.fit(x, y, verbose=0)
            model.predict(x)

        run()
        reads = getattr(held, "reads", 0)
        work.append(lines_run(run))
        assert getattr(held, "reads", 0) == reads
    assert work[1] < work[0] + 3000


def test_a_module_put_among_plain_data_is_found():
    older = nn.Dropout()
    for held, place, make in [
        (dict.fromkeys(range(999), 0), "new", lambda: older),
        (list(range(999)), 5, lambda: nn.Linear(1, 1)),
        ([None] * 999, 5, lambda: older),
    ]:
        parent = Parent(held)
        assert len(list(parent.children())) == 1
        held[place] = make()
        assert len(list(parent.children())) == 2


def tied():
    network = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 3, bias=False))
    network[1].weight = network[0].weight
    return network


@pytest.mark.parametrize("name", ["0.weight", "1.weight"])
def test_a_tied_weight_loads_from_either_of_its_names(name, tmp_path):
    pg.save({name: np.ones((3, 2), "float32")}, path := tmp_path / "tied.safetensors")
    network = copy.deepcopy(tied())
    assert network.load_state_dict(pg.load(path)) == ([], [])
    assert network([0]).tolist() == pg.load_model(path, tied()).predict([0]).tolist() == [[2, 2, 2]]
    with pytest.raises(ValueError, match="lacks"):
        network.load_state_dict({})


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: filter(lambda p: p.requires_grad, x)])
@pytest.mark.parametrize(
    "use",
    [
        lambda parameters, loss: nn.utils.clip_grad_norm_(parameters, 1),
        lambda parameters, loss: nn.utils.parameters_to_vector(parameters),
        lambda parameters, loss: nn.utils.vector_to_parameters([1.0, 2, 3], parameters),
        lambda parameters, loss: pg.autograd.grad(loss, parameters),
    ],
)
def test_a_spent_iterator_of_parameters_is_refused(use, wrap):
    layer = nn.Linear(2, 1)
    parameters = wrap(layer.parameters())
    use(parameters, layer([1.0, 2.0]))
    with pytest.raises(ValueError, match=r"after one use.*list\("):
        use(parameters, layer([1.0, 2.0]))


def test_a_module_with_no_parameters_has_a_gradient_norm_of_zero():
    assert nn.utils.clip_grad_norm_(nn.ReLU().parameters(), 1).item() == 0


class Saliency(Parent):
    def forward(self, x):
        self.input = x.detach().requires_grad_()
        return self.layer(self.input)

    def residual(self, x):
        self.points = x.clone().requires_grad_()
        return self.layer(self.points)


def test_a_method_may_keep_a_leaf_that_it_computes_with():
    module = Saliency()
    module(pg.ones(2))
    module.residual(pg.ones(2))
    assert list(module.state_dict()) == ["layer.weight", "layer.bias"]


def test_a_method_that_init_calls_is_still_building():
    class Built(Saliency):
        def __init__(self):
            super().__init__()
            self.residual(pg.ones(2))

    with pytest.raises(TypeError, match="no Parameter"):
        Built()


def test_a_hook_may_collect_inputs():
    module = Parent([])
    module.layer.register_forward_hook(lambda _, inputs, output: module.held.extend(inputs))
    output = module(leaf())
    module.zero_grad()
    output.backward()
    assert len(list(module.parameters())) == len(module.state_dict()) == 2


def test_a_new_container_is_searched_whatever_was_known_of_its_parts():
    dropout, inner = nn.Dropout(), [0] * 300
    module = Parent(inner)
    assert len(list(module.modules())) == 2
    inner[0] = dropout
    module.held = [inner]
    assert dropout in module.modules()


@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: (x,), lambda x: {"w": x}])
def test_a_container_of_parameters_is_not_replaced_by_one_of_tensors(wrap):
    module = Parent(wrap(weight := nn.Parameter([1.0])))
    with pytest.raises(TypeError, match=r"Parent.held.\w is a Parameter"):
        module.held = wrap(weight - 1)
    module.held = wrap(nn.Parameter([2.0]))
    module.fast = wrap(module.layer.weight)  # it has another name, so nothing is lost
    module.fast = wrap(module.layer.weight - 1)
    assert len(list(module.parameters())) == 3
