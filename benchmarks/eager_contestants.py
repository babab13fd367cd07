"""The training step in pygrad and in PyTorch, which take the same code."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from . import harness
from .workloads import Workload, epoch, initial_weights


def step_and_batches(contestant: str, way: str, w: Workload) -> tuple[Any, list[Any]]:
    """Return the step, which is "eager" or "jit", and an epoch of its arguments."""
    if contestant == "torch":
        import torch as library
    else:
        import pygrad as library
    nn, make = library.nn, harness.array_maker(contestant)

    if w.steps:
        rnn, head = nn.RNN(*w.sizes[:2], batch_first=True), nn.Linear(*w.sizes[1:])
        parameters = [*rnn.parameters(), *head.parameters()]

        def network(x: Any) -> Any:
            return head(rnn(x)[0][:, -1])
    else:
        activation = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}[w.activation]
        layers = [
            layer for sizes in pairwise(w.sizes) for layer in (nn.Linear(*sizes), activation())
        ]
        network = nn.Sequential(*(layers if w.squash_output else layers[:-1]))
        parameters = list(network.parameters())
    for parameter, values in zip(parameters, initial_weights(w), strict=True):
        parameter.data.copy_(make(values))

    kind = library.optim.SGD if w.optimizer == "sgd" else library.optim.Adam
    optimizer = kind(
        parameters, lr=w.learning_rate, **({"fused": True} if contestant == "torch" else {})
    )
    criterion = nn.functional.cross_entropy if w.loss == "cross_entropy" else nn.functional.mse_loss

    def residual(x: Any) -> Any:
        x = x.detach().requires_grad_()
        u = network(x)
        (slope,) = library.autograd.grad(u.sum(), x, create_graph=True)
        (curvature,) = library.autograd.grad(slope.sum(), x, create_graph=True)
        return curvature + u

    forward = residual if w.loss == "pinn" else network

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = criterion(forward(x), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    if way == "jit" and contestant == "pygrad":
        step = library.jit(step)
    elif way == "jit" and w.loss != "pinn":  # torch.compile has no second derivatives
        library.compiler.reset()
        step = library.compile(step)
    return step, [(make(x), make(y)) for x, y in zip(*epoch(w))]


def trainer(contestant: str, way: str, w: Workload) -> Callable[[], list[Any]]:
    """Return a function that trains for one epoch, and returns each step's loss."""
    step, batches = step_and_batches(contestant, way, w)
    return lambda: [step(x, y) for x, y in batches]
