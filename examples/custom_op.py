"""Give a SciPy function a gradient, and check it with pygrad.testing."""

from typing import Any

from hypothesis import given, settings
from scipy import special

import pygrad as pg
from pygrad.testing import check_op, tensors


class Bessel(pg.autograd.Function):
    """Jₙ(x), whose derivative is (Jₙ₋₁(x) - Jₙ₊₁(x)) / 2."""

    @staticmethod
    def forward(ctx: Any, x: pg.Tensor, order: int) -> pg.Tensor:
        ctx.save_for_backward(x)
        ctx.order = order
        return pg.Tensor(special.jv(order, x.numpy()), dtype=x.dtype)

    @staticmethod
    def backward(ctx: Any, g: pg.Tensor) -> tuple[pg.Tensor, None]:
        (x,) = ctx.saved_tensors  # written with the op itself, this has a derivative in turn
        return g * (Bessel.apply(x, ctx.order - 1) - Bessel.apply(x, ctx.order + 1)) / 2, None


@settings(max_examples=10, deadline=None, database=None)
@given(tensors())
def check(x: pg.Tensor) -> None:
    """Check values, two orders of gradient, strides, both backends and replay."""
    check_op(lambda x: Bessel.apply(x, 1), x, reference=special.j1)


def main() -> float:
    """Check the op, then print and return where J₁ peaks, by Newton's method."""
    check()
    slope, x = pg.grad(lambda x: Bessel.apply(x, 1)), 2.0
    for _ in range(6):
        x -= slope(x) / pg.grad(slope)(x)
    print(f"the checks pass, and J₁ peaks at {x:.6f}")
    return x


if __name__ == "__main__":
    main()
