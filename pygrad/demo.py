"""Train a perceptron, an MLP and an Elman network on the bundled digits."""

import time
from collections.abc import Callable
from typing import Any

from . import nn, optim
from .autograd import no_grad
from .config import show_config
from .datasets import batches, load_digits
from .nn import functional as F
from .random import manual_seed
from .tensor import Tensor


class RowByRow(nn.Module):
    """Reads an image as a sequence of 8 rows, and names the digit from its last state."""

    def __init__(self) -> None:
        self.rnn = nn.RNN(8, 64, batch_first=True)
        self.head = nn.Linear(64, 10)

    def forward(self, images: Tensor) -> Any:
        _, state = self.rnn(images.reshape(-1, 8, 8))
        return self.head(state[-1])


def train(
    network: nn.Module,
    loss: Callable[[Tensor, Tensor], Tensor],
    optimizer: optim.Optimizer,
    x: Tensor,
    y: Tensor,
    epochs: int,
) -> float:
    """Run the usual loop, and return the seconds that it took."""
    start = time.perf_counter()
    for _ in range(epochs):
        for inputs, targets in batches(x, y, batch_size=32):
            optimizer.zero_grad()
            loss(network(inputs), targets).backward()
            optimizer.step()
    return time.perf_counter() - start


def main() -> None:
    """Print each network's accuracy on the test images, and its training time."""
    show_config()
    manual_seed(0)
    (images, digits), (test_images, test_digits) = load_digits()
    x, y, x_test = Tensor(images / 16), Tensor(digits), Tensor(test_images / 16)
    print(f"{len(x)} training and {len(x_test)} test images of handwritten digits\n")

    def report(name: str, seconds: float, score: Callable[[Tensor], Tensor]) -> None:
        with no_grad():
            accuracy = (score(x_test).argmax(1) == test_digits).mean()
        print(f"{name:<26} test accuracy {accuracy:6.1%}   trained in {seconds:.2f} s")

    # Ten perceptrons, one for each digit; the one whose sum is greatest names the image.
    perceptron = nn.Perceptron(64, 10)
    sgd = optim.SGD(perceptron.parameters(), lr=1)
    seconds = train(perceptron, F.perceptron_loss, sgd, x, F.one_hot(y), epochs=30)
    report("Perceptron 64-10", seconds, lambda x: F.linear(x, perceptron.weight, perceptron.bias))

    for name, network in (
        ("MLP 64-128-128-10", nn.MLP([64, 128, 128, 10])),
        ("Elman RNN 8-64-10, by row", RowByRow()),
    ):
        adam = optim.Adam(network.parameters(), lr=2e-3)
        report(name, train(network, F.cross_entropy, adam, x, y, epochs=50), network)
