"""The training step in pygrad and in PyTorch, which take the same code."""

import importlib
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

from . import harness
from .workloads import Workload, epoch, initial_weights

Network = Callable[[Any], Any]


def library_of(contestant: str) -> Any:
    """Return pygrad or torch."""
    return importlib.import_module(harness.PACKAGES[contestant])


def recurrent_network(nn: Any, cell: str, w: Workload) -> tuple[Network, list[Any]]:
    """Return an "RNN", "LSTM" or "GRU" with a head on its last step, and their parameters."""
    rnn, head = getattr(nn, cell)(*w.sizes[:2], batch_first=True), nn.Linear(*w.sizes[1:])
    return lambda x: head(rnn(x)[0][:, -1]), [*rnn.parameters(), *head.parameters()]


def training_step(
    contestant: str, w: Workload, network: Network, parameters: list[Any], start: Iterable[Any]
) -> Callable[[Any, Any], Any]:
    """Give the parameters their `start` values, and return the eager step that trains them."""
    library, make = library_of(contestant), harness.array_maker(contestant)
    for parameter, values in zip(parameters, start, strict=True):
        parameter.data.copy_(make(values))
    kind = library.optim.SGD if w.optimizer == "sgd" else library.optim.Adam
    options = {"fused": True} if contestant == "torch" else {}
    optimizer = kind(parameters, lr=w.learning_rate, **options)
    losses = library.nn.functional
    criterion = losses.cross_entropy if w.loss == "cross_entropy" else losses.mse_loss

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = criterion(network(x), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def in_bfloat16(contestant: str, network: Network) -> Network:
    """Return the network with each library's own way to multiply in bfloat16."""
    library = library_of(contestant)

    def rounded(x: Any) -> Any:
        if contestant == "torch":
            with library.autocast("cpu", library.bfloat16):
                return network(x).float()
        with library.set_matmul_precision("bfloat16"):
            return network(x)

    return rounded


def step_and_batches(
    contestant: str, way: str, w: Workload, count: int | None = None
) -> tuple[Any, list[Any]]:
    """Return the step, and an epoch of its arguments.

    The way is "eager", "jit", or "bfloat16", which is jitted in pygrad and eager in PyTorch.
    """
    library, make = library_of(contestant), harness.array_maker(contestant)
    nn = library.nn
    if w.steps:
        network, parameters = recurrent_network(nn, "RNN", w)
    else:
        activation = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}[w.activation]
        layers = [
            layer for sizes in pairwise(w.sizes) for layer in (nn.Linear(*sizes), activation())
        ]
        network = nn.Sequential(*(layers if w.squash_output else layers[:-1]))
        parameters = list(network.parameters())

    if way == "bfloat16":
        network = in_bfloat16(contestant, network)

    def residual(x: Any) -> Any:
        x = x.detach().requires_grad_()
        u = network(x)
        (slope,) = library.autograd.grad(u.sum(), x, create_graph=True)
        (curvature,) = library.autograd.grad(slope.sum(), x, create_graph=True)
        return curvature + u

    forward = residual if w.loss == "pinn" else network
    step = training_step(contestant, w, forward, parameters, initial_weights(w))
    if way != "eager" and contestant == "pygrad":
        step = library.jit(step)
    elif way == "jit" and w.loss != "pinn":  # torch.compile has no second derivatives
        library.compiler.reset()
        step = library.compile(step)
    return step, [(make(x), make(y)) for x, y in zip(*epoch(w, count))]


def trainer(
    contestant: str, way: str, w: Workload, count: int | None = None
) -> Callable[[], list[Any]]:
    """Return a function that trains for one epoch, and returns each step's loss."""
    step, batches = step_and_batches(contestant, way, w, count)
    return lambda: [step(x, y) for x, y in batches]
