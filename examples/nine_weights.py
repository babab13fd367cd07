"""Backpropagation through σ(σ(x W1) W2), with 2 inputs, 3 hidden units and 1 output.

Every quantity is printed twice: as autograd finds it, and as the textbook's formula gives it.
"""

import common
import numpy as np
from common import Score

import pygrad as pg
from pygrad import Tensor


def invented() -> np.ndarray:
    """Return rows of two inputs and a target."""
    x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    return np.column_stack([x, 0.5 + 0.25 * x[:, 0] - 0.15 * x[:, 1]])


def forward(x: np.ndarray, w1: Tensor, w2: Tensor) -> list[Tensor]:
    """Return each layer's weighted sum z and activation O: j is hidden, and k the output."""
    z_j = x @ w1
    o_j = z_j.sigmoid()
    z_k = o_j @ w2
    return [z_j, o_j, z_k, z_k.sigmoid()]


def explain(x: np.ndarray, t: np.ndarray, w1: Tensor, w2: Tensor) -> float:
    """Print both passes for one row, and return the greatest difference from the formulas."""
    z_j, o_j, z_k, o_k = forward(x, w1, w2)
    error = ((o_k - t) ** 2).sum() / 2
    slopes = pg.autograd.grad(error, [z_k, z_j, w2, w1])  # a unit's δ is ∂E/∂z
    found = [value.numpy() for value in (z_j, o_j, z_k, o_k, error, *slopes)]

    # The same again, in NumPy alone.
    first, second = w1.numpy(), w2.numpy()
    hidden = 1 / (1 + np.exp(-x @ first))
    output = 1 / (1 + np.exp(-hidden @ second))
    delta_k = (output - t) * output * (1 - output)
    delta_j = hidden * (1 - hidden) * (delta_k @ second.T)
    formulas = {
        "zj = Σi xi·wij": x @ first,
        "Oj = σ(zj)": hidden,
        "zk = Σj Oj·wjk": hidden @ second,
        "Ok = σ(zk)": output,
        "E = ½Σ(Ok−Tk)²": ((output - t) ** 2).sum() / 2,
        "δk = (Ok−Tk)Ok(1−Ok)": delta_k,
        "δj = Oj(1−Oj)Σk δk·wjk": delta_j,
        "∂E/∂wjk = δk·Oj": hidden.T @ delta_k,
        "∂E/∂wij = δj·xi": x.T @ delta_j,
    }
    print(f"x = {x[0].round(4)}, T = {t[0].round(4)}")
    with np.printoptions(precision=6, suppress=True, sign=" ", floatmode="fixed"):
        for (formula, expected), value in zip(formulas.items(), found):
            print(f"{formula:24}formula  {np.ravel(expected)}\n{'':24}pygrad   {value.ravel()}")
    return max(np.abs(a - b).max() for a, b in zip(found, formulas.values()))


def main(arguments: list[str] | None = None) -> tuple[float, Score]:
    """Explain one step, and then take many."""
    about = "a CSV file with a header: two inputs of about unit size, and a target from 0 to 1"
    options = common.parser(__doc__, about, epochs=500).parse_args(arguments)
    pg.manual_seed(options.seed)
    table = np.loadtxt(options.path, delimiter=",", skiprows=1) if options.path else invented()
    rows = np.random.default_rng(0).permutation(table)
    (x, t), (x_test, t_test) = (
        np.hsplit(part, [2]) for part in np.split(rows, [len(rows) * 3 // 4])
    )

    w1, w2 = (pg.randn(*shape).astype(pg.float64).requires_grad_() for shape in [(2, 3), (3, 1)])
    difference = explain(x[:1], t[:1], w1, w2)
    print(f"greatest difference: {difference:.1e}")

    errors, rate = [], 5.0
    for _ in range(options.epochs):
        error = ((forward(x, w1, w2)[-1] - t) ** 2).mean() / 2
        for weight, slope in zip((w1, w2), pg.autograd.grad(error, [w1, w2])):
            weight.data -= rate * slope
        errors.append(error.item())

    guesses = forward(x_test, w1, w2)[-1].numpy(), t.mean()
    value, baseline = (np.sqrt(np.mean((guess - t_test) ** 2)) for guess in guesses)
    print(result := Score("RMSE", value, "mean target", baseline))
    if options.pictures:
        ax = pg.plot.history({"loss": errors}, ax=common.panels()[0])
        common.save_picture(ax, options.pictures, "nine_weights")
    return difference, result


if __name__ == "__main__":
    main()
