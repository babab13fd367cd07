"""A view follows its base through a write that does not touch it."""

import pytest

import pygrad as pg


@pytest.mark.parametrize("first", [lambda y: y[:1], lambda y: y[:2][:1], lambda y: y.T[::-1][1:]])
def test_a_view_that_a_write_misses_is_attached_to_the_written_base(backend, first):
    x = pg.Tensor([1.0, 2.0], requires_grad=True)
    y = x * 1
    view = first(y)
    y[1] = 0
    y[1] = 5
    gradients = pg.autograd.grad((view + y[1]).sum(), [x, y])
    assert [g.tolist() for g in gradients] == [[1, 0], [1, 1]]


def test_its_grad_and_hooks_get_the_uses_before_and_after(backend):
    y, seen = pg.ones(2, requires_grad=True) * 1, []
    view = y[0]
    view.retain_grad()
    view.register_hook(lambda g: seen.append(g.item()))
    before = view * 2
    y[1] = 0
    (before + view * 3).backward()
    assert view.grad.item() == sum(seen) == 5
