"""Programs as people write them by hand, each written once over a library `lib`.

A program takes `lib`, a function `draw(*shape)` of normal values, and its sizes. It returns its
parameters and its data as NumPy arrays, and the loss as a function of both.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Draw = Callable[..., np.ndarray]
Arrays = dict[str, np.ndarray]
Program = tuple[Arrays, Arrays, Callable[[Any, Any], Any]]


def _labels(draw: Draw, count: int, *shape: int) -> np.ndarray:
    return (abs(draw(*shape)) * 1e6).astype(np.int64) % count


def _rk4(slope: Callable[[Any], Any], y: Any, dt: float) -> Any:
    k1 = slope(y)
    k2 = slope(y + dt / 2 * k1)
    k3 = slope(y + dt / 2 * k2)
    k4 = slope(y + dt * k3)
    return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def gpt(
    lib: Any, draw: Draw, layers: int, head: int, heads: int, steps: int, batch: int
) -> Program:
    """A pre-norm transformer over 65 tokens."""
    width = head * heads
    p = {"token": draw(65, width) * 0.02, "place": draw(steps, width) * 0.02}
    p["out"] = draw(width, 65) * 0.02
    for i in range(layers):
        sizes = {"qkv": (1, 3), "mix": (1, 1), "up": (1, 4), "down": (4, 1)}
        p |= {f"{name}{i}": draw(a * width, b * width) * 0.02 for name, (a, b) in sizes.items()}
        for norm in "ab":
            p |= {f"gain{norm}{i}": np.ones(width), f"bias{norm}{i}": np.zeros(width)}

    def loss(p: Any, data: Any) -> Any:
        x = p["token"][data["x"]] + p["place"]
        for i in range(layers):
            qkv = lib.layer_norm(x, p[f"gaina{i}"], p[f"biasa{i}"]) @ p[f"qkv{i}"]
            q, k, v = (
                qkv[..., j * width : (j + 1) * width]
                .reshape(batch, steps, heads, head)
                .swapaxes(1, 2)
                for j in range(3)
            )
            mixed = lib.causal_attention(q, k, v).swapaxes(1, 2).reshape(batch, steps, width)
            x = x + mixed @ p[f"mix{i}"]
            hidden = lib.layer_norm(x, p[f"gainb{i}"], p[f"biasb{i}"]) @ p[f"up{i}"]
            x = x + lib.gelu(hidden) @ p[f"down{i}"]
        return lib.cross_entropy((x @ p["out"]).reshape(-1, 65), data["y"].reshape(-1))

    return p, {name: _labels(draw, 65, batch, steps) for name in "xy"}, loss


def resnet(lib: Any, draw: Draw, channels: int, side: int, batch: int) -> Program:
    """Nine 3 x 3 convolutions with batch norm, in three stages with a residual block each."""
    p, before = {"out": draw(4 * channels, 10) * 0.1}, 3
    for i in range(9):
        after = channels << i // 3
        p[f"w{i}"] = draw(after, before, 3, 3) * math.sqrt(2 / (9 * before))
        p[f"gain{i}"], p[f"bias{i}"], before = np.ones(after), np.zeros(after), after

    def loss(p: Any, data: Any) -> Any:
        def layer(x: Any, i: int, stride: int = 1) -> Any:
            return lib.batch_norm(lib.conv2d(x, p[f"w{i}"], stride), p[f"gain{i}"], p[f"bias{i}"])

        x = data["x"]
        for i in (0, 3, 6):
            x = lib.relu(layer(x, i, 2 if i else 1))
            x = lib.relu(x + layer(lib.relu(layer(x, i + 1)), i + 2))
        return lib.cross_entropy(x.mean((2, 3)) @ p["out"], data["y"])

    return p, {"x": draw(batch, 3, side, side), "y": _labels(draw, 10, batch)}, loss


def vae(lib: Any, draw: Draw, pixels: int, hidden: int, latent: int, batch: int) -> Program:
    """A variational autoencoder. Its noise is part of the data, so that all libraries agree."""
    sizes = {"in": (pixels, hidden), "mean": (hidden, latent), "spread": (hidden, latent)}
    sizes |= {"up": (latent, hidden), "out": (hidden, pixels)}
    p = {name: draw(a, b) / math.sqrt(a) for name, (a, b) in sizes.items()}
    p |= {f"{name} bias": np.zeros(b) for name, (_, b) in sizes.items()}

    def loss(p: Any, data: Any) -> Any:
        def layer(x: Any, name: str) -> Any:
            return x @ p[name] + p[f"{name} bias"]

        h = lib.relu(layer(data["x"], "in"))
        mean, log_variance = layer(h, "mean"), layer(h, "spread")
        z = mean + lib.exp(0.5 * log_variance) * data["noise"]
        logits = layer(lib.relu(layer(z, "up")), "out")
        divergence = -0.5 * (1 + log_variance - mean**2 - lib.exp(log_variance)).sum()
        return ((lib.softplus(logits) - data["x"] * logits).sum() + divergence) / batch

    return p, {"x": 1.0 * (draw(batch, pixels) > 1), "noise": draw(batch, latent)}, loss


def neural_ode(lib: Any, draw: Draw, steps: int, hidden: int, batch: int) -> Program:
    """RK4 steps of a small tanh network."""
    p = {"w1": draw(2, hidden) * 0.1, "b1": np.zeros(hidden)}
    p |= {"w2": draw(hidden, 2) * 0.1, "b2": np.zeros(2)}

    def loss(p: Any, data: Any) -> Any:
        def slope(y: Any) -> Any:
            return lib.tanh(y @ p["w1"] + p["b1"]) @ p["w2"] + p["b2"]

        path = lib.trajectory(lambda y: _rk4(slope, y, 0.025), data["start"], steps)
        return ((path - data["path"]) ** 2).mean()

    return p, {"start": draw(batch, 2), "path": draw(steps, batch, 2)}, loss


def predators(lib: Any, draw: Draw, steps: int) -> Program:
    """RK4 steps of the Lotka-Volterra equations."""

    def loss(p: Any, data: Any) -> Any:
        a, b, c, d = (p["rates"][i] for i in range(4))

        def slope(y: Any) -> Any:
            return lib.stack([a * y[0] - b * y[0] * y[1], d * y[0] * y[1] - c * y[1]])

        path = lib.trajectory(lambda y: _rk4(slope, y, 5 / steps), data["start"], steps)
        return ((path - data["path"]) ** 2).mean()

    data = {"start": np.array([1.0, 0.5]), "path": abs(draw(steps, 2))}
    return {"rates": np.array([1.1, 0.9, 1.0, 0.8])}, data, loss


def hierarchical(lib: Any, draw: Draw, rows: int, features: int, groups: int) -> Program:
    """Logistic regression with an effect for each group, and a prior on those."""
    p = {"w": draw(features) * 0.1, "effects": draw(groups) * 0.1, "log scale": np.zeros(())}

    def loss(p: Any, data: Any) -> Any:
        logits = data["x"] @ p["w"] + p["effects"][data["group"]]
        prior = (0.5 * (p["effects"] / lib.exp(p["log scale"])) ** 2 + p["log scale"]).sum()
        return (lib.softplus(logits) - data["y"] * logits).sum() + prior + 0.5 * (p["w"] ** 2).sum()

    data = {"x": draw(rows, features), "y": 1.0 * (draw(rows) > 0)}
    return p, data | {"group": _labels(draw, groups, rows)}, loss


def mixture(lib: Any, draw: Draw, rows: int, components: int, features: int) -> Program:
    """The log-likelihood of diagonal Gaussians."""
    p = {"means": draw(components, features), "log scales": np.zeros((components, features))}
    p["logits"] = np.zeros(components)

    def loss(p: Any, data: Any) -> Any:
        z = (data["x"][:, None, :] - p["means"]) / lib.exp(p["log scales"])
        log_density = -0.5 * (z**2).sum(-1) - p["log scales"].sum(-1)
        log_weights = p["logits"] - lib.logsumexp(p["logits"], 0)
        return -lib.logsumexp(log_density + log_weights, 1).mean()

    return p, {"x": draw(rows, features)}, loss


def recommender(lib: Any, draw: Draw, users: int, items: int, width: int, batch: int) -> Program:
    """Ratings as dot products of embeddings."""

    def loss(p: Any, data: Any) -> Any:
        scores = (p["users"][data["user"]] * p["items"][data["item"]]).sum(-1)
        return ((scores - data["rating"]) ** 2).mean()

    data = {"user": _labels(draw, users, batch), "item": _labels(draw, items, batch)}
    p = {"users": draw(users, width) * 0.1, "items": draw(items, width) * 0.1}
    return p, data | {"rating": draw(batch)}, loss


def diffusion(lib: Any, draw: Draw, steps: int, rows: int, cols: int) -> Program:
    """Fisher's reaction-diffusion equation on a torus, fitting its two rates and its start."""

    def loss(p: Any, data: Any) -> Any:
        def step(u: Any) -> Any:
            around = lib.roll(u, 1, 0) + lib.roll(u, -1, 0) + lib.roll(u, 1, 1) + lib.roll(u, -1, 1)
            return u + 0.1 * (p["diffusion"] * (around - 4 * u) + p["growth"] * u * (1 - u))

        return ((lib.iterate(step, p["start"], steps) - data["end"]) ** 2).mean()

    p = {"diffusion": np.array(0.5), "growth": np.array(0.3), "start": abs(draw(rows, cols)) / 4}
    return p, {"end": abs(draw(rows, cols)) / 2}, loss


def pairwise(lib: Any, draw: Draw, points: int, dimensions: int) -> Program:
    """The stress of multidimensional scaling."""

    def loss(p: Any, data: Any) -> Any:
        differences = p["x"][:, None, :] - p["x"][None, :, :]
        distances = lib.sqrt((differences**2).sum(-1) + 1e-9)
        return ((distances - data["distances"]) ** 2).mean()

    return {"x": draw(points, dimensions)}, {"distances": abs(draw(points, points))}, loss


def gmm(lib: Any, draw: Draw, rows: int, components: int, features: int) -> Program:
    """GradBench's mixture of full Gaussians, each given by a triangular root of its precision."""
    p = {"logits": draw(components), "means": draw(components, features)}
    p |= {"log diagonal": draw(components, features) * 0.1}
    p |= {"lower": draw(components, features, features) * 0.1}

    def loss(p: Any, data: Any) -> Any:
        root = p["lower"] * data["below"] + lib.exp(p["log diagonal"])[:, :, None] * data["eye"]
        z = (data["x"] - p["means"][:, None, :]) @ root.swapaxes(1, 2)
        log_determinant = p["log diagonal"].sum(-1)
        terms = (p["logits"] + log_determinant)[:, None] - 0.5 * (z**2).sum(-1)
        likelihood = lib.logsumexp(terms, 0).sum() - rows * lib.logsumexp(p["logits"], 0)
        return (0.5 * (root**2).sum() - log_determinant.sum() - likelihood) / rows

    data = {"x": draw(rows, features), "eye": np.eye(features), "below": np.tri(features, k=-1)}
    return p, data, loss


def llsq(lib: Any, draw: Draw, points: int, terms: int) -> Program:
    """GradBench's least-squares fit of a polynomial to sign(t), evaluated by Horner's rule."""

    def loss(p: Any, data: Any) -> Any:
        fitted = lib.fold(lambda total, c: total * data["t"] + c, 0 * data["t"], p["coefficients"])
        return 0.5 * ((data["sign"] - fitted) ** 2).sum()

    t = np.linspace(-1, 1, points)
    return {"coefficients": draw(terms) * 0.1}, {"t": t, "sign": np.sign(t)}, loss


def lse(lib: Any, draw: Draw, size: int) -> Program:
    """GradBench's log-sum-exp of one long vector."""

    def loss(p: Any, data: Any) -> Any:
        top = p["x"].max()
        return top + lib.log(lib.exp(p["x"] - top).sum())

    return {"x": draw(size)}, {}, loss


def ode(lib: Any, draw: Draw, size: int, steps: int) -> Program:
    """GradBench's chain y₀' = x₀, yᵢ' = xᵢ yᵢ₋₁. The last y underflows, so this sums them all."""

    def loss(p: Any, data: Any) -> Any:
        def slope(y: Any) -> Any:
            return p["x"] * lib.concatenate([data["one"], y[:-1]])

        return lib.iterate(lambda y: _rk4(slope, y, 2 / steps), data["start"], steps).sum()

    return {"x": 1 + draw(size) * 0.1}, {"one": np.ones(1), "start": np.zeros(size)}, loss


def n_body(lib: Any, draw: Draw, bodies: int, steps: int) -> Program:
    """The starting velocities that take gravitating bodies to given places."""

    def loss(p: Any, data: Any) -> Any:
        def step(state: Any) -> Any:
            x, v = state
            apart = x[None, :, :] - x[:, None, :]
            squared = (apart**2).sum(-1, keepdims=True) + 0.1
            v = v + 0.01 * (apart / (squared * lib.sqrt(squared))).sum(1)
            return x + 0.01 * v, v

        return ((lib.iterate(step, (data["start"], p["v"]), steps)[0] - data["end"]) ** 2).mean()

    return {"v": draw(bodies, 3)}, {"start": draw(bodies, 3), "end": draw(bodies, 3)}, loss


def hmm(lib: Any, draw: Draw, steps: int, states: int, batch: int) -> Program:
    """The forward algorithm of a hidden Markov model with Gaussian emissions."""

    def loss(p: Any, data: Any) -> Any:
        moves = p["moves"] - lib.logsumexp(p["moves"], 1)[:, None]

        def step(alpha: Any, x: Any) -> Any:
            return (
                lib.logsumexp(alpha[:, :, None] + moves, 1) - 0.5 * (x[:, None] - p["means"]) ** 2
            )

        return -lib.logsumexp(lib.fold(step, data["first"], data["x"]), 1).mean()

    data = {"x": draw(steps, batch), "first": np.zeros((batch, states))}
    return {"moves": draw(states, states), "means": draw(states)}, data, loss


#: Each program's function, and its usual sizes.
PROGRAMS: dict[str, tuple[Callable[..., Program], list[int]]] = {
    "gpt": (gpt, [4, 32, 4, 64, 12]),
    "gpt-long": (gpt, [2, 16, 4, 512, 4]),
    "resnet": (resnet, [16, 32, 32]),
    "vae": (vae, [784, 400, 20, 128]),
    "neural-ode": (neural_ode, [40, 50, 20]),
    "predators": (predators, [200]),
    "hierarchical": (hierarchical, [1000, 25, 40]),
    "mixture": (mixture, [5000, 10, 8]),
    "recommender": (recommender, [50_000, 10_000, 32, 1024]),
    "diffusion": (diffusion, [50, 128, 128]),
    "pairwise": (pairwise, [500, 3]),
    "gmm": (gmm, [1000, 25, 10]),
    "llsq": (llsq, [16_392, 128]),
    "lse": (lse, [640_000]),
    "ode": (ode, [1000, 100]),
    "n-body": (n_body, [200, 20]),
    "hmm": (hmm, [100, 12, 32]),
}
