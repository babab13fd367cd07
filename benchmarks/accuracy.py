"""Train 784-128-128-10 with Adam on a folder of MNIST or Fashion-MNIST, and print test accuracy."""

import argparse
import time

import numpy as np

import pygrad as pg
from pygrad import nn, optim


def main() -> None:
    """Print the accuracy after each epoch."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    pg.manual_seed(options.seed)
    (x, y), (x_test, y_test) = pg.datasets.load_mnist(options.folder)
    images, labels = pg.Tensor(x / np.float32(255)), pg.Tensor(y)
    network = nn.Sequential(nn.Flatten(), nn.MLP([784, 128, 128, 10]))
    optimizer = optim.Adam(network.parameters())
    for epoch in range(1, options.epochs + 1):
        start = time.perf_counter()
        for inputs, targets in pg.datasets.batches(images, labels, batch_size=128):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(inputs), targets).backward()
            optimizer.step()
        seconds = time.perf_counter() - start
        with pg.no_grad():
            accuracy = (network(x_test / 255).argmax(1) == y_test).mean()
        print(f"epoch {epoch:2}: test accuracy {accuracy:.2%}, {seconds:.2f} s")


if __name__ == "__main__":
    main()
