"""Convolutions, norms, gated cells and attention in whole networks, and shapes that cannot work."""

import numpy as np
import pytest

import pygrad as pg
from pygrad import nn, optim
from pygrad.jit.batch_loop import RecordedStep
from pygrad.nn import functional as F
from tests.fit_helpers import same, weights
from tests.helpers import normal, run_python

IMAGES, LABELS = normal(33, 2, 8, 8, dtype="float32"), np.arange(33) % 3
NETWORKS = {
    "images": lambda: nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 4, 2, 2, groups=2),
        nn.AvgPool2d(2, 1, 1, count_include_pad=False),
        nn.Flatten(),
        nn.LayerNorm(36),
        nn.Linear(36, 3),
    ),
    "signals": lambda: nn.Sequential(
        nn.Flatten(2),
        nn.Conv1d(2, 3, 5, 4),
        nn.Flatten(),
        nn.BatchNorm1d(45, momentum=None),
        nn.Linear(45, 3),
    ),
    "lstm": lambda: nn.Sequential(nn.Flatten(1, 2), nn.ManyToOne(8, 5, 3, "lstm", num_layers=2)),
    "gru": lambda: nn.Sequential(nn.Flatten(1, 2), nn.ManyToOne(8, 5, 3, "gru", num_layers=2)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_fit_replays_in_c_and_resumes_from_a_file(name, tmp_path, monkeypatch):
    runners, run_steps = set(), RecordedStep.run
    monkeypatch.setattr(RecordedStep, "run", lambda *a: runners.add(a[0].executor) or run_steps(*a))

    def trained(epochs, jit):
        pg.manual_seed(0)
        model = pg.Model(NETWORKS[name]())
        model.compile("adam", "cross_entropy", jit=jit, lr=0.01)
        losses = model.fit(IMAGES, LABELS, epochs, 8, verbose=0).history["loss"]  # one row is over
        assert losses[-1] < losses[0]
        return model

    eager = trained(8, False)
    trained(4, "auto").save(tmp_path / "m.safetensors")
    resumed = pg.load_model(tmp_path / "m.safetensors")
    resumed.fit(IMAGES, LABELS, 4, 8, verbose=0)
    assert same(resumed, eager)
    assert np.array_equal(resumed.predict(IMAGES, 2), eager.predict(IMAGES, 2))
    assert same(resumed, eager)  # predicting leaves the statistics alone
    assert len(runners) >= 3
    assert all(call.plan.struct for runner in runners for call in runner.calls)


def test_divergence_leaves_finite_statistics(compiled):
    model = compiled(nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 1)))
    with pytest.raises(FloatingPointError):
        model.fit(normal(9, 2) * 1e30, np.ones(9), verbose=0)
    assert np.isfinite(weights(model)).all()


def test_attention_and_einsum_replay_with_no_python():
    attention = nn.MultiheadAttention(
        6, 2, 0.1, add_bias_kv=True, add_zero_attn=True, batch_first=True
    )
    adam = optim.Adam(attention.parameters())

    @pg.jit
    def step(x, padding):
        adam.zero_grad()
        y, _ = attention(x, x, x, padding, is_causal=True)
        y = F.scaled_dot_product_attention(y, y, y, padding[:, None], is_causal=True)
        pg.einsum("bij,bik,kk->", y, y, pg.eye(6)).backward()
        adam.step()

    for _ in range(4):
        step(pg.randn(3, 5, 6), pg.rand(3, 5) < 0.5)
    assert "adam" in step.program()
    assert "in Python" not in step.program()
    assert all(p.isfinite().all() for p in attention.parameters())


def test_the_first_state_may_be_overwritten_before_backward(backend):
    state, gru = pg.zeros(1, 2, 4), nn.GRU(3, 4, batch_first=True)
    outputs, last = gru(pg.ones(2, 5, 3), state)
    state.copy_(last.detach())
    outputs.sum().backward()
    assert gru.weight_hh_l0.grad.any()


def test_numpys_einsum_is_differentiated(backend):
    x = pg.Tensor([[1.0, 2], [3, 4]], requires_grad=True)
    np.einsum("ii,j", x, [1, 2]).sum().backward()
    assert x.grad.tolist() == [[3, 0], [0, 3]]


def test_a_convolutions_working_memory_does_not_grow_with_the_batch():
    result = run_python(
        """
        import resource, pygrad as pg
        pg.set_num_threads(2)
        w = pg.ones(1, 8, 9, 9, requires_grad=True)
        for batch in (40, 1000):  # unfolded, the second would take 2.6 GB
            x = pg.ones(batch, 8, 32, 32, requires_grad=True)
            pg.nn.functional.conv2d(x, w, padding=4).sum().backward()
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
        """
    )
    small, large = map(int, result.stdout.split())
    assert large - small < 90  # x, its gradient, y and y's gradient take 72 MB


BLOCK = np.ones((2, 3, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: nn.Conv2d(3, 4, 3)(np.ones((2, 8, 8, 3))),
            r"\(batch, 3, height, width\).*\(2, 8, 8, 3\)",
        ),
        (lambda: nn.Conv2d(1, 4, 3)(np.ones((5, 8, 8))), r"x\[:, None\]"),
        (
            lambda: nn.Conv1d(3, 4, 3, dilation=2)(BLOCK),
            r"window of \(3,\) with dilation \(2,\).*\(4,\)",
        ),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), "3 and 4 channels.*2 groups"),
        (lambda: nn.Conv2d(3, 4, (3, 0)), r"kernel_size.*\(3, 0\)"),
        (lambda: nn.Conv2d(3, 4, 3, 2, "same"), "stride of 1"),
        (
            lambda: nn.Conv1d(3, 4, 1, padding=4, padding_mode="reflect")(BLOCK),
            r"\(4, 4\).*\(2, 3, 4\)",
        ),
        (lambda: F.conv1d(BLOCK, BLOCK, np.ones(3)), r"\(2, 3, 4\) and \(3,\)"),
        (lambda: F.conv1d(BLOCK, BLOCK, padding=2**40), "elements|allocate|limit"),
        (lambda: F.conv1d(BLOCK, BLOCK, None, 2**62, 2**62), "limit"),
        (lambda: nn.MaxPool2d(4)(BLOCK), r"\(4, 4\).*\(3, 4\)"),
        (lambda: nn.AvgPool2d(2, padding=2)(BLOCK), "over half"),
        (lambda: nn.MaxPool2d(2)(np.ones((4, 4))), r"\(4, 4\)"),
        (lambda: nn.LayerNorm(3)(BLOCK), r"\(3,\).*\(2, 3, 4\)"),
        (lambda: nn.BatchNorm1d(4)(BLOCK), r"\(batch, 4, length\).*\(2, 3, 4\)"),
        (lambda: nn.BatchNorm2d(3)(BLOCK), r"\(batch, 3, height, width\)"),
        (lambda: nn.BatchNorm1d(4)(np.ones((1, 4))), "two values or more"),
        (lambda: nn.LSTM(4, 5), "LSTM needs batch_first"),
        (lambda: nn.LSTM(4, 5, batch_first=True)(BLOCK, np.ones((1, 2, 5))), r"pair.*\(1, 2, 5\)"),
        (lambda: nn.GRU(3, 5, batch_first=True)(BLOCK), r"GRU.*3\).*\(2, 3, 4\)"),
        (lambda: nn.MultiheadAttention(4, 3), "4 does not divide into 3"),
        (lambda: nn.MultiheadAttention(6, 3)(BLOCK, BLOCK, BLOCK), r"\(6, 6, 6\).*\(2, 3, 4\)"),
        (
            lambda: nn.MultiheadAttention(4, 2)(*[BLOCK] * 3, np.ones((2, 3))),
            r"\(2, 3\), not \(3, 2\)",
        ),
        (lambda: F.scaled_dot_product_attention(BLOCK, BLOCK.mT, BLOCK), r"\(2, 4, 3\)"),
        (lambda: F.scaled_dot_product_attention(*[BLOCK] * 3, np.ones((3, 3), int)), "bools"),
        (lambda: pg.einsum("ijk,kl", BLOCK, BLOCK[0]), r"\(2, 3, 4\), \(3, 4\)"),
        (lambda: pg.einsum("ij", BLOCK), "3 axes"),
        (lambda: pg.einsum("ijk->il", BLOCK), "no input has"),
        (lambda: pg.einsum("ijk,ijk", BLOCK), "1 operands"),
    ],
)
def test_a_shape_that_cannot_work_is_shown(call, message, backend):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        call()


def test_causal_attention_stays_causal_beside_a_mask():
    layer, x = nn.MultiheadAttention(4, 2), normal(5, 4)
    weights = layer(x, x, x, attn_mask=np.zeros((5, 5), bool), is_causal=True)[1].numpy()
    assert np.array_equal(weights > 0, np.tri(5))


def test_attention_with_one_flag_for_a_mask_or_with_no_keys():
    x = normal(3, 4)
    attend = F.scaled_dot_product_attention
    assert attend(x, x, x, True).tolist() == attend(x, x, x).tolist()
    assert attend(x, x[:0], x[:0], is_causal=True).tolist() == [[0] * 4] * 3


@pytest.mark.parametrize("jit", [False, True])
def test_fit_holds_the_statistics_of_a_frozen_batch_norm(jit):
    model, x = pg.Model(nn.Sequential(norm := nn.BatchNorm1d(4), nn.Linear(4, 3))), normal(33, 4)
    model.compile("adam", "cross_entropy", jit=jit)
    for is_trained in (True, False, True):
        before = norm.requires_grad_(is_trained).running_mean.tolist()
        model.fit(x, LABELS, 2, 4, verbose=0)
        assert (norm.running_mean.tolist() != before) == is_trained
