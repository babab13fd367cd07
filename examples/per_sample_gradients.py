"""Find wrong labels from the gradient of each sample, which `vmap(grad)` gives all at once."""

import numpy as np

import pygrad as pg
from pygrad import Tensor, nn
from pygrad.nn import functional as F

SAMPLES, WRONG = 500, 20


def main() -> tuple[float, float]:
    """Print and return the share of wrong labels found, and the greatest error of a gradient."""
    pg.manual_seed(0)
    x, y = (values[:SAMPLES].copy() for values in pg.datasets.load_digits()[0])
    y[:WRONG] = (y[:WRONG] + 5) % 10
    network = nn.MLP([64, 32, 10])
    model = pg.Model(network)
    model.compile("adam", "cross_entropy")
    model.fit(x, y, epochs=40, verbose=0)

    def loss(parameters: dict[str, Tensor], image: Tensor, label: Tensor) -> Tensor:
        scores = pg.func.functional_call(network, parameters, image[None])
        return F.cross_entropy(scores, label[None])

    # The samples share the parameters. Each gradient gets a first axis, for the samples.
    each_gradient = pg.vmap(pg.grad(loss), in_axes=(None, 0, 0))
    parameters = {name: p.detach() for name, p in network.named_parameters()}
    gradients = each_gradient(parameters, Tensor(x), Tensor(y))

    # A sample that the network disagrees with pulls hardest on the weights.
    squares = sum((g**2).reshape(SAMPLES, -1).sum(axis=1).numpy() for g in gradients.values())
    share = float(np.mean(np.argsort(squares)[-WRONG:] < WRONG))
    print(f"Of the {WRONG} samples with the largest gradients, {share:.0%} have wrong labels.")

    error = 0.0
    for i in range(SAMPLES):
        network.zero_grad()
        F.cross_entropy(network(x[i : i + 1]), y[i : i + 1]).backward()
        for name, p in network.named_parameters():
            error = max(error, abs(gradients[name][i] - p.grad).max().item())
    print(f"The gradients are within {error:.0e} of those from one backward pass for each sample.")
    return share, error


if __name__ == "__main__":
    main()
