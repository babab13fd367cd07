"""Edge values that autograd libraries have got wrong, and the textbook's formulas."""

import math

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, nn, optim
from pygrad.autograd import grad
from pygrad.nn import functional as F
from pygrad.testing import assert_close
from tests.helpers import T, grads, normal

pytestmark = pytest.mark.usefixtures("backend")
inf, nan = math.inf, math.nan


def test_powers_of_zero():
    x, y = T([0, 2]), T([3, 3])
    assert_close(grads(x**y, x, y), [[0, 12], [0, 5.54518]], 1e-5)
    zero = T(0.0)
    assert (zero**0).item() == 1
    assert grads(zero**0, zero) == 0


@pytest.mark.parametrize(
    "risky", [pg.log, pg.sqrt, lambda x: 1 / x, lambda x: (x - 1).sqrt().tanh()]
)
def test_a_zero_incoming_gradient_stays_zero(risky):
    x = T([0, 4])
    (first,) = grad(pg.where(x > 1, risky(x), 3 * x).exp().sum(), x, create_graph=True)
    assert first[0].item() == 3
    assert grads(first, x)[0] == 9


def test_where_with_log():
    x = T([0, 4])
    assert grads(pg.where(x > 1, x.log(), 3 * x), x) == [3, 0.25]


@pytest.mark.parametrize("floor", [pg.relu, lambda x: x.clip(0), lambda x: pg.maximum(x, 0)])
def test_a_flat_region_stops_an_infinite_gradient(floor):
    x = T([-1, 4])
    assert grads(floor(x).sqrt(), x) == [0, 0.25]


def test_the_zero_mask_is_not_differentiated():
    x = T(0.0)
    (first,) = grad((x.exp() - 1) ** 2, x, create_graph=True)
    assert grad(first, x)[0].item() == 2
    # A jvp is the gradient of a vjp by its upstream gradient, taken at zero.
    upstream = T(0.0)
    (vjp,) = grad(x.sin(), x, upstream, create_graph=True)
    assert grad(vjp, upstream, Tensor(1.0))[0].item() == 1


@pytest.mark.parametrize("size", [pg.norm, pg.std, lambda x: x.norm(3), lambda x: x.norm(1)])
def test_norms_at_zero(size):
    x = T([0, 0])
    assert grads(size(x), x) == [0, 0]


def test_ties_share_the_gradient():
    x, y = T([7, 7, 1]), T(2.0)
    assert grads(x.max(), x) == [0.5, 0.5, 0]
    assert grads(pg.maximum(y, y), y) == 1


def test_repeated_indices_add_up():
    x = T([1, 2, 3])
    assert grads(x[[2, 0, 2]] * [1, 10, 100], x) == [10, 0, 101]


def test_both_sides_broadcast():
    x, y = T([[1], [1], [1]]), T([1, 2])
    assert grads(x * y, x, y) == [[[3], [3], [3]], [3, 3]]


def test_empty_and_zero_dimensional():
    assert_close(pg.ones((2, 0)) @ pg.ones((0, 3)), np.zeros((2, 3)))
    x = T(3.0)
    assert grads(x * pg.ones(4), x) == 4
    assert x.grad.shape == ()


def unaligned(values):
    out = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    out[...] = values
    return out


@pytest.mark.parametrize("wrap", [Tensor, pg.from_numpy])
@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x[::-1, ::-1],
        lambda x: x[::2, 1::3],
        lambda x: x.T,
        lambda x: np.broadcast_to(x[:1], x.shape),
        unaligned,
        lambda x: x.astype(x.dtype.newbyteorder(">")),
    ],
)
def test_awkward_memory_equals_its_copy(wrap, arrange, dtype):
    values = arrange(normal(37, 41, dtype=dtype))
    results = []
    for x in (wrap(values).requires_grad_(), T(np.array(values, dtype, order="C"))):
        y = (x.T @ x.tanh()).softmax(0).max(axis=1).sum() + x.var(0).sum()
        y.backward()
        results.append((y, x.grad))
    for ours, plain in zip(*results):
        assert_close(ours, plain)


def test_prod_with_a_zero():
    x = T([4, 0, 5])
    assert grads(x.prod(), x) == [0, 20, 0]


@pytest.mark.parametrize("target", [[0], [[1, 0, 0]], [[1.0, 0, 0]], [0.0], [[0]]])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_cross_entropy_with_a_masked_class(target, reduction):
    x = T([[0, -inf, 0]])
    loss = F.cross_entropy(x, target, reduction=reduction)
    assert loss.item() == pytest.approx(0.693147)
    assert_close(grads(loss, x), [[-0.5, 0, 0.5]], 1e-6)


def test_saturation():
    x = T([-500, 500])
    assert x.sigmoid().tolist() == [0, 1]
    assert grads(x.sigmoid(), x) == [0, 0]
    assert T([900, 0]).log_softmax(0).tolist() == [0, -900]
    assert T([[-inf, -inf], [inf, 0], [900, 900]]).logsumexp(1).tolist()[:2] == [-inf, inf]


@pytest.mark.parametrize(
    "loss",
    [F.binary_cross_entropy_with_logits, lambda x, y: F.binary_cross_entropy(x.sigmoid(), y)],
)
@pytest.mark.parametrize(
    ("logit", "target", "value", "slope"),
    [(-60, 1, 60, -1), (0, 0, 0.693147, 0.5), (200, 0, 200, 1), (inf, 1, 0, 0)],
)
def test_binary_cross_entropy_at_the_extremes(loss, logit, target, value, slope):
    x = T([logit])
    result = loss(x, [target])
    assert result.item() == pytest.approx(value)
    assert grads(result, x) == pytest.approx([slope])


@pytest.mark.parametrize("size", [3, 16, 67, 300])
def test_nan_survives_in_every_lane(size, dtype):
    assert_close(pg.relu([nan, -1, 2]), [nan, 0, 2])
    for place in range(size):
        x = np.ones(size, dtype)
        x[place] = nan
        assert_close(pg.relu(x), x)
        assert_close(pg.maximum(x, 0), x)
        assert_close(pg.minimum(2, x), x)
        assert_close(pg.max(np.stack([x * 0 + 3, np.ones_like(x)]), axis=0), x * 3)
        assert math.isnan(pg.max(x).item())
        assert math.isnan(pg.min(x).item())
        assert pg.softmax(x).isnan().all()


def test_a_long_float32_mean():
    assert pg.ones((20_000_000, 2)).mean(0).tolist() == [1, 1]


def test_overwriting_a_saved_tensor():
    x = T([3])
    y = x * x
    x.data[0] = 8
    with pytest.raises(RuntimeError, match="overwritten"):
        y.backward()


def test_numpy_operands_and_indices_are_copied():
    a, index, x = np.array([3.0]), np.array([0]), T([1, 1])
    y = x[index] * a
    a[0], index[0] = 8, 1
    assert grads(y, x) == [3, 0]


def test_writing_through_a_view():
    x = T([1, 2])
    y = x * 1
    v = y[:1]
    v *= 3
    assert grads(y, x) == [3, 1]


def test_backward_twice():
    x = T(2.0)
    y = (x * 3) * 5
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == 30
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()
    assert x.grad.item() == 30


@pytest.mark.parametrize("differentiate", [True, False])
def test_a_very_deep_graph(differentiate):
    y = x = T(0.0)
    for _ in range(200_000):
        y = y + 1
    assert y.item() == 200_000
    if differentiate:
        assert grads(y, x) == 1
    del y


def test_an_array_on_the_left():
    x = T([1, 1])
    y = np.array([2.0, 5.0]) * x
    assert isinstance(y, Tensor)
    assert grads(y, x) == [2, 5]


# The textbook.

CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32)


@pytest.mark.parametrize(
    ("targets", "separable"), [([0, 0, 0, 1], True), ([0, 1, 1, 1], True), ([0, 1, 1, 0], False)]
)
def test_the_perceptron_follows_rosenblatt(targets, separable):
    perceptron, eta = nn.Perceptron(2), 0.25
    sgd = optim.SGD(perceptron.parameters(), lr=eta)
    w, theta, learned = np.zeros(2), 0.0, False
    for _ in range(30):
        for x, target in zip(CORNERS, targets):
            error = target - float(w @ x + theta > 0)
            w, theta = w + eta * error * x, theta + eta * error
            sgd.zero_grad()
            F.perceptron_loss(perceptron(x[None]), [target]).backward()
            sgd.step()
            assert (perceptron.weight.tolist(), perceptron.bias.item()) == ([list(w)], theta)
        learned |= perceptron(CORNERS)[:, 0].tolist() == targets
    assert learned == separable


def test_one_sgd_step_is_the_delta_rule():
    net, eta = nn.MLP([2, 3, 2], "sigmoid", "sigmoid").astype("float64"), 0.5
    nn.utils.vector_to_parameters(normal(17), net.parameters())
    w_j, theta_j, w_k, theta_k = net.state_dict().values()
    x, target = np.array([0.3, -0.8]), np.array([1.0, 0.0])

    o_j = 1 / (1 + np.exp(-(w_j @ x + theta_j)))
    o_k = 1 / (1 + np.exp(-(w_k @ o_j + theta_k)))
    delta_k = (o_k - target) * o_k * (1 - o_k)
    delta_j = o_j * (1 - o_j) * (delta_k @ w_k)
    steps = [np.outer(delta_j, x), delta_j, np.outer(delta_k, o_j), delta_k]

    loss = F.half_sse_loss(net(x[None]), target[None])
    assert loss.item() == pytest.approx(((o_k - target) ** 2).sum() / 2)
    loss.backward()
    optim.SGD(net.parameters(), lr=eta).step()
    for new, old, step in zip(net.parameters(), (w_j, theta_j, w_k, theta_k), steps):
        assert_close(new, old - eta * step)


def test_parameter_counts():
    assert (
        sum(p.size for p in nn.MLP([2, 3, 1], "sigmoid", "sigmoid", bias=False).parameters()) == 9
    )
    net = nn.Sequential(nn.Flatten(), nn.MLP([784, 128, 128, 10]))
    counts = [sum(p.size for p in layer.parameters()) for layer in net[1][::2]]
    assert counts == [100_480, 16_512, 1_290]
    assert sum(p.size for p in net.parameters()) == 118_282
    assert net(np.zeros((5, 28, 28))).shape == (5, 10)


def test_clip_between_equal_bounds_sends_the_gradient_to_the_one_that_was_met():
    x, low, high = T([0.0, 1, 2]), T([1.0] * 3), T([1.0] * 3)
    assert grads(x.clip(low, high), x, low, high) == [[0, 1, 0], [1, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize("extreme", [Tensor.max, Tensor.min])
def test_a_nan_that_wins_a_reduction_takes_its_gradient(extreme):
    x = T([[1, nan, 3], [nan, 2, nan]])
    assert grads(extreme(x, axis=1), x) == [[0, 1, 0], [0.5, 0, 0.5]]


def test_leaky_relu_has_its_lesser_slope_at_zero():
    x = T([-1.0, 0, 1])
    assert grads(F.leaky_relu(x, 0.25), x) == [0.25, 0.25, 1]


def test_ignored_labels_leave_the_mean_under_create_graph_too():
    x = T(normal(4, 3))
    (slope,) = grad(F.cross_entropy(x, [2, -100, 0, -100]), x, create_graph=True)
    assert_close(slope, grad(F.cross_entropy(x[::2], [2, 0]), x)[0])


@pytest.mark.parametrize("kind", ["int64", "bool"])
def test_softmax_of_whole_numbers(kind):
    x = np.array([[1, 0, 3], [0, 0, 2]], kind)
    assert_close(Tensor(x).softmax(), Tensor(x.astype("float32")).softmax())


@pytest.mark.parametrize(("size", "slope"), [(1e-41, 0), (1e-36, 1), (1e36, 1)])
def test_a_norm_has_a_finite_gradient_at_any_size(size, slope):
    x = T([3 * size, -4 * size])
    assert grads(x.norm(), x) == pytest.approx([0.6 * slope, -0.8 * slope])


def test_a_subnormal_probability_of_the_wrong_class_has_slope_one():
    p = T([1e-45, 1e-42, 1e-39, 1e-30])
    assert grads(F.binary_cross_entropy(p, pg.zeros(4), reduction="none"), p) == [1] * 4


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, y: x.square(), [False, True]),
        (lambda x, y: x // y, [False, True]),
        (lambda x, y: x % y, [False, False]),
        (lambda x, y: x**y, [False, True]),
    ],
)
def test_arithmetic_that_numpy_does_in_int8_keeps_bools(function, expected):
    result = function(Tensor([False, True]), Tensor([True, True]))
    assert (result.dtype, result.tolist()) == (bool, expected)


def test_the_value_that_pads_has_a_gradient_only_among_floats():
    value = T(2)
    assert not Tensor([1, 2]).pad(1, constant_values=value).requires_grad
    for width in 0, 3:
        assert grad(pg.ones(2).pad(width, constant_values=value).sum(), value)[0] == 2 * width


@pytest.mark.parametrize("kind", ["float32", "float64", "int64", "int8", "bool"])
def test_filling_through_a_whole_mask_changes_only_those_places(kind, backend):
    values = np.arange(12).reshape(3, 4).astype(kind)
    x = Tensor(values)
    for view in (lambda y: y, lambda y: y.T, lambda y: y[1:, ::2]):
        mask = np.random.default_rng(0).random(view(values).shape) < 0.5
        view(values)[mask] = view(x)[Tensor(mask)] = 2.5
        np.testing.assert_array_equal(x.numpy(), values, strict=True)


def test_a_write_to_a_slice_reads_an_overlapping_source_first(backend):
    x = pg.arange(6.0)
    x[1:] = x[None, :-1]
    assert x.tolist() == [0, 0, 1, 2, 3, 4]


def test_adding_a_multiple_in_place_checks_as_plain_addition_does(backend):
    x = pg.arange(3.0)
    assert x.add_(x.flip(0), alpha=-0.5).tolist() == [-1, 0.5, 2]
    with pytest.raises(ValueError, match="does not fit"):
        x.add_(pg.ones(2, 3), alpha=2.0)
    with pytest.raises(TypeError, match="does not fit"):
        pg.arange(3).add_(pg.arange(3), alpha=0.5)
    weight = pg.ones(3, requires_grad=True)
    x.add_(weight, alpha=3.0).sum().backward()
    assert weight.grad.tolist() == [3, 3, 3]
