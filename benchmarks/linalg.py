"""Linear algebra with its gradient, beside PyTorch and two JAX releases. pygrad and JAX are jitted.

pygrad takes and returns NumPy arrays, and the others their own.

Each problem is written once over `xp`, a namespace that every library fills. It takes
`draw(*shape)` for normal values, and its sizes, and returns a loss and the arguments of that.
"""

import math
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import harness

PEERS = ["torch", "jax", "jax-0.4.31"]
Problem = tuple[Callable[..., Any], tuple[np.ndarray, ...]]

#: A call on a matrix a, which is symmetric and positive definite, and on a column b.
#: Vectors are squared, since their signs are arbitrary.
FUNCTIONS: dict[str, Callable[[Any, Any, Any], list[Any]]] = {
    "cholesky": lambda xp, a, b: [xp.linalg.cholesky(a)],
    "solve": lambda xp, a, b: [xp.linalg.solve(a, b)],
    "solve_triangular": lambda xp, a, b: [xp.solve_lower(a, b)],
    "inv": lambda xp, a, b: [xp.linalg.inv(a)],
    "det": lambda xp, a, b: [xp.linalg.det(a)],
    "slogdet": lambda xp, a, b: [xp.linalg.slogdet(a)[1]],
    "eigh": lambda xp, a, b: [x * x for x in xp.linalg.eigh(a)],
    "eigvalsh": lambda xp, a, b: [xp.linalg.eigvalsh(a)],
    "svd": lambda xp, a, b: [x * x for x in xp.linalg.svd(a, full_matrices=False)],
    "svdvals": lambda xp, a, b: [xp.linalg.svdvals(a)],
    "qr": lambda xp, a, b: [x * x for x in xp.linalg.qr(a)],
    "lstsq": lambda xp, a, b: [xp.lstsq(a[..., : -(-a.shape[-1] // 2)], b)],
    "pinv": lambda xp, a, b: [xp.linalg.pinv(a)],
    "matrix_exp": lambda xp, a, b: [xp.matrix_exp(a)],
    "matrix_power": lambda xp, a, b: [xp.linalg.matrix_power(a, 5)],
    "norm": lambda xp, a, b: [xp.linalg.matrix_norm(a), xp.linalg.matrix_norm(a, ord=1)],
}
#: The size of the batch, and the side.
SIZES = [(1, 3), (1, 30), (1, 200), (1, 1000), (10_000, 3), (200, 16)]


def one_function(xp: Any, draw: Any, name: str, count: int, side: int) -> Problem:
    """The sum of the squares of a function's results."""
    batch = (count,) * (count > 1)
    noise = draw(*batch, side, side) / side**0.5
    a = np.eye(side) + (noise + noise.swapaxes(-1, -2)) / (8 if side > 16 else 16)

    def loss(a: Any, b: Any) -> Any:
        return sum((x * x).sum() for x in FUNCTIONS[name](xp, a, b))

    return loss, (a, draw(*batch, side, 1))


def gaussian_process(xp: Any, draw: Any, points: int) -> Problem:
    """The negative log marginal likelihood of examples/gaussian_process.py."""
    x = 2 * draw(points, 1)
    y, identity = xp.array(np.sin(x) + draw(points, 1) / 10), xp.array(np.eye(points))
    distances = xp.array((x - x.T) ** 2)

    def loss(logs: Any) -> Any:
        variance, length, noise = xp.exp(logs)
        covariance = variance * xp.exp(distances * (-0.5 / length**2)) + noise * identity
        lower = xp.linalg.cholesky(covariance)
        return (xp.solve_lower(lower, y) ** 2).sum() / 2 + xp.log(lower.diagonal()).sum()

    return loss, (np.array([0.0, 0.0, -2.0]),)


def kalman_filter(xp: Any, draw: Any, steps: int, states: int, outputs: int) -> Problem:
    """The negative log likelihood of a series, as a function of the model's matrices."""
    series, start = xp.array(draw(steps, outputs)), xp.array(np.zeros(states))
    q, r = xp.array(np.eye(states)), xp.array(np.eye(outputs))

    def loss(move: Any, see: Any) -> Any:
        def step(belief: Any, y: Any) -> Any:
            mean, covariance = move @ belief[0], move @ belief[1] @ move.T + q
            error, seen = y - see @ mean, see @ covariance
            lower = xp.linalg.cholesky(seen @ see.T + r)
            gain, white = xp.solve_lower(lower, seen), xp.solve_lower(lower, error[:, None])[:, 0]
            surprise = white @ white / 2 + xp.log(lower.diagonal()).sum()
            return (mean + white @ gain, covariance - gain.T @ gain), surprise

        return xp.scan(step, (start, q), series)[1].sum()

    return loss, (draw(states, states) / (2 * states**0.5), draw(outputs, states))


PROGRAMS = [
    (gaussian_process, 30), (gaussian_process, 200), (gaussian_process, 1000),
    (kalman_filter, 200, 4, 2), (kalman_filter, 200, 24, 12),
]  # fmt: skip


def _pygrad() -> SimpleNamespace:
    import pygrad as pg

    return SimpleNamespace(
        linalg=pg.linalg, exp=pg.exp, log=pg.log, scan=pg.scan, array=pg.Tensor,
        matrix_exp=pg.matrix_exp, lstsq=lambda a, b: pg.linalg.lstsq(a, b).solution,
        solve_lower=lambda a, b: pg.linalg.solve_triangular(a, b, lower=True),
        differentiate=lambda f, count: pg.jit(pg.value_and_grad(f, tuple(range(count)))),
    )  # fmt: skip


def _torch() -> SimpleNamespace:
    import torch

    def scan(f: Any, carry: Any, xs: Any) -> Any:
        ys = []
        for x in xs:
            carry, y = f(carry, x)
            ys.append(y)
        return carry, torch.stack(ys)

    def differentiate(f: Any, count: int) -> Any:
        def call(*args: Any) -> Any:
            loss = f(*[x.requires_grad_() for x in args])
            return loss.detach(), torch.autograd.grad(loss, args, allow_unused=True)

        return call

    return SimpleNamespace(
        linalg=torch.linalg, exp=torch.exp, log=torch.log, scan=scan, array=torch.tensor,
        matrix_exp=torch.matrix_exp, lstsq=lambda a, b: torch.linalg.lstsq(a, b).solution,
        solve_lower=lambda a, b: torch.linalg.solve_triangular(a, b, upper=False),
        differentiate=differentiate,
    )  # fmt: skip


def _jax() -> SimpleNamespace:
    import jax
    import jax.numpy as jnp
    from jax.scipy import linalg

    jax.config.update("jax_enable_x64", True)

    def differentiate(f: Any, count: int) -> Any:
        jitted = jax.jit(jax.value_and_grad(f, tuple(range(count))))
        return lambda *args: (result := jitted(*args), result[0].block_until_ready())[0]

    def lstsq(a: Any, b: Any) -> Any:
        return jax.vmap(lstsq)(a, b) if a.ndim > 2 else jnp.linalg.lstsq(a, b)[0]

    return SimpleNamespace(
        linalg=jnp.linalg, exp=jnp.exp, log=jnp.log, scan=jax.lax.scan, array=jnp.array,
        matrix_exp=linalg.expm, lstsq=lstsq, differentiate=differentiate,
        solve_lower=lambda a, b: linalg.solve_triangular(a, b, lower=True),
    )  # fmt: skip


def measure(contestant: str, case: list[Any]) -> dict[str, float]:
    """Return the time of a loss with its gradient, and a checksum of each."""
    dtype, problem, *sizes = case
    xp = {"pygrad": _pygrad, "torch": _torch}.get(contestant, _jax)()
    as_given, generator = xp.array, np.random.default_rng(0)
    xp.array = lambda values: as_given(values.astype(dtype))
    loss, args = globals()[problem](xp, lambda *shape: generator.normal(size=shape), *sizes)
    f = xp.differentiate(loss, len(args))
    args = [x.astype(dtype) if contestant == "pygrad" else xp.array(x) for x in args]
    value, gradients = [f(*args) for _ in range(4 if contestant == "pygrad" else 1)][-1]
    seconds = harness.best_seconds("f(*args)", {"f": f, "args": args})
    return {"seconds": seconds, "loss": float(value), "gradient": float(abs(gradients[0]).sum())}


def _cases(seed: int | None, dtype: str) -> dict[str, list[Any]]:
    """With a seed, each size is from half to one and a half times the usual one."""
    factor, cases = np.random.default_rng(seed).uniform, {}
    singles = [(one_function, name, *sizes) for name in FUNCTIONS for sizes in SIZES]
    for problem, *options in singles + PROGRAMS:
        name = [options.pop(0)] if problem is one_function else []
        sizes = [
            n if seed is None or n == 1 else max(2, round(n * factor(0.5, 1.5))) for n in options
        ]
        title = f"{name[0] if name else problem.__name__} {'x'.join(map(str, sizes))}"
        cases[title] = [dtype, problem.__name__, *name, *sizes]
    return cases


def main(arguments: list[str]) -> bool:
    """Print the times, and return whether the target holds."""
    parser = harness.parser(__doc__)
    parser.add_argument("--dtype", default="float64", choices=["float32", "float64"])
    options = parser.parse_args(arguments)
    cases = _cases(options.seed, options.dtype)
    results = harness.compete("benchmarks.linalg", ["pygrad", *PEERS], cases, options)
    agree, tolerance = True, 1e-7 if options.dtype == "float64" else 1e-2
    for name in results["pygrad"]:
        for what in ("loss", "gradient"):
            sums = [each[name][what] for each in results.values()]
            if not all(math.isclose(sums[0], x, rel_tol=tolerance) for x in sums):
                print(f"{name} is void, as its {what} differs: {sums}")
                agree = False
    ratios = harness.report_sweep(results, lambda _: PEERS)
    return harness.judge("linear algebra", ratios, 1.3, 0.7) and agree


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
