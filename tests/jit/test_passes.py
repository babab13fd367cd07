"""Each pass, the arena and the executor, on small recorded programs."""

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor
from pygrad.jit import passes
from pygrad.jit.executor import Executor, plan_memory
from pygrad.jit.recorder import Recorder
from pygrad.kernels.dispatch import tracing
from pygrad.nn import functional as F


@pytest.fixture(autouse=True)
def _native():
    with pg.use_backend("native"):
        yield


def record(function, *inputs):
    inputs = inputs or (pg.randn(3, 3),)
    recorder = Recorder([x._array for x in inputs])
    with tracing(recorder):
        recorder.operand(function(*inputs)._array).buffer.kind = "result"
    return recorder.calls, [recorder.operand(x._array).buffer for x in inputs]


def after(optimize, function):
    calls = optimize(record(function)[0])
    return " ".join(str(call).split(" = ")[1].split("(")[0] for call in calls)


def test_dead_calls_go_but_draws_checks_and_writes_stay():
    def function(x):
        x.exp().sin(), pg.rand(2), x[[1]]
        x += 1
        return x.tanh()

    assert after(passes.drop_dead_calls, function) == "uniform copy take_rows add tanh"


def test_constants_fold_unless_they_are_written_or_returned():
    def function(x):
        total = pg.zeros(3)
        total += (pg.ones(3) * Tensor([1.0, 2, 3])).exp() * x[0]
        return total

    assert after(passes.fold_constants, function) == "copy multiply add"
    assert after(passes.fold_constants, lambda x: pg.ones(2) * 2) == "multiply"


def test_repeats_are_shared_until_an_operand_changes():
    def function(x):
        twice = x.exp() + x.exp()
        x += 1
        return twice * x.exp()

    assert after(passes.eliminate_common_subexpressions, function) == "exp add add exp multiply"


def test_a_copy_goes_unless_it_or_its_source_changes():
    def ops(function):
        return after(passes.eliminate_common_subexpressions, function)

    assert ops(lambda x: x.clone().exp().clone().sin()) == "exp sin"
    assert ops(lambda x: x.clone().add_(1) * x) == "copy add multiply"
    assert ops(lambda x: x.clone() * x.add_(1)) == "copy add multiply"
    assert ops(lambda x: (y := x.exp()).clone() * y.add_(1)) == "exp copy add multiply"
    assert ops(lambda x: x[1:].clone().exp() + x.T.clone()[0]) == "copy exp copy add"


def changes_a_factor(x):
    product = x @ x
    x += 1
    return product.relu()


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: (x @ x).tanh(), "matmul_NN+tanh"),
        (lambda x: x + x @ x, "matmul_NN+add"),
        (lambda x: (x @ x) * x.exp(), "exp matmul_NN+multiply"),
        (lambda x: x - x @ x, "matmul_NN subtract"),
        (lambda x: (x @ x).T.tanh(), "matmul_NN tanh"),
        (lambda x: (x @ x) > x, "matmul_NN greater"),
        (lambda x: (y := x @ x).tanh() + y, "matmul_NN tanh add"),
        (changes_a_factor, "matmul_NN add relu"),
    ],
)
def test_epilogues(function, expected):
    assert after(passes.merge_producers, function) == expected


def test_the_arena_reuses_memory():
    def chain(x, link):
        for _ in range(20):
            x = link(x)
        return x

    block = 64
    assert plan_memory(record(lambda x: chain(x, pg.tanh))[0])[1] == block
    assert plan_memory(record(lambda x: chain(x, lambda y: y.T.tanh()))[0])[1] == 2 * block


def test_many_steps_in_one_call():
    logits, total = pg.randn(1, 3), pg.zeros(())
    labels = Tensor(np.array([[0], [2], [1], [7]]))
    calls, given = record(lambda y: total.__iadd__(F.cross_entropy(logits, y)) * 1, labels[0])
    executor, first = Executor(calls[:-1], given), [labels[0]._array]
    expected = F.cross_entropy(logits.broadcast_to((3, 3)), labels[:3], reduction="sum").item()

    assert executor.run(first, 3, [8], seconds=0) == 1
    total.copy_(0)
    assert executor.run(first, 3, [8], seconds=10) == 3
    assert total.item() == pytest.approx(expected)
    with pytest.raises(ValueError, match="label 7"):
        executor.run(first, 4, [8], seconds=10)
    assert total.item() == pytest.approx(2 * expected)


def test_a_stack_of_tiny_products_takes_no_epilogue():
    """With one it would run in the general kernel, which rounds differently."""
    assert "+add" not in after(passes.merge_producers, lambda x: x[None] @ x[None].mT + x[None])
    assert "+add" in after(passes.merge_producers, lambda x: x @ x.mT + x)


def norm(x):
    return F.batch_norm(x, pg.zeros(3), pg.ones(3), training=True)


def with_a_later_write(x):
    y = norm(x)
    x *= 2
    return y + x


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: norm(x).relu(), ""),
        (lambda x: (x + norm(x)).relu(), ""),
        (lambda x: (norm(x) + norm(x * x)).relu(), ""),
        (lambda x: norm(x).relu() + x, "add"),
        (lambda x: norm(x) + x + x, "add"),
        (lambda x: (norm(x) + x[0]).relu(), "add relu"),
        (lambda x: norm(x) + x.exp(), "add"),
        (lambda x: norm(x).T.relu(), "relu"),
        (lambda x: (y := norm(x)).relu() * y, "relu"),
        (lambda x: (y := norm(x)) + y, "add"),
        (with_a_later_write, "add"),
    ],
)
def test_batch_norm_takes_the_sum_and_the_relu_that_alone_read_it(function, left):
    ops = after(passes.merge_into_batch_norms, function).split()
    assert [op for op in ops if op in ("add", "relu")] == left.split()
    jitted = pg.jit(function)
    for _ in range(4):
        x = pg.randn(5, 3)
        assert jitted(x.clone()).tolist() == function(x).tolist()
