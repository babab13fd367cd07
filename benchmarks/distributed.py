"""Single-threaded ranks on the wide network, beside PyTorch's DistributedDataParallel on gloo."""

import importlib.util
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import harness
from .fit import EPOCHS
from .steps import LOSS_TOLERANCE
from .workloads import WORKLOADS, epoch, initial_weights, pygrad_network

WORKLOAD, BATCHES = WORKLOADS["wide"]._replace(batch=2048), 10
SPEED_UP = 1.6

Training = Callable[[int], float]  # runs some epochs, and returns the first one's mean loss


def _pygrad(world: Any, folder: str) -> Training:
    from pygrad.distributed import DataParallel

    x, y = (values.reshape(-1, *values.shape[2:]) for values in epoch(WORKLOAD, BATCHES))
    model = DataParallel(pygrad_network(WORKLOAD))
    model.compile(WORKLOAD.optimizer, WORKLOAD.loss, lr=WORKLOAD.learning_rate)
    return lambda n: model.fit(x, y, n, WORKLOAD.batch, shuffle=False, verbose=0).history["loss"][0]


def _torch(world: Any, folder: str) -> Training:
    import torch
    from torch import nn

    torch.set_flush_denormal(True)
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/store", rank=world.rank, world_size=world.size
    )
    a, b, c, d = WORKLOAD.sizes
    network = nn.Sequential(nn.Linear(a, b), nn.ReLU(), nn.Linear(b, c), nn.ReLU(), nn.Linear(c, d))
    weights = map(torch.tensor, initial_weights(WORKLOAD))
    network.load_state_dict(dict(zip(network.state_dict(), weights, strict=True)))
    if world.size > 1:
        network = nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=True)
    optimizer = torch.optim.Adam(network.parameters(), WORKLOAD.learning_rate, fused=True)
    xs, ys = (torch.tensor(v).chunk(world.size, 1)[world.rank] for v in epoch(WORKLOAD, BATCHES))

    def step(x: Any, y: Any) -> float:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(network(x), y)
        loss.backward()
        optimizer.step()
        return loss.item()

    def train(epochs: int) -> float:
        losses = [world.allreduce(statistics.fmean(map(step, xs, ys))) for _ in range(epochs)]
        return losses[0] / world.size

    return train


def on_every_rank(contestant: str, folder: str) -> None:
    """Have rank 0 print the first epoch's loss, and the times of a step and of its sum."""
    import numpy as np
    from mpi4py import MPI

    def seconds(call: Callable[[], Any]) -> float:
        world.Barrier()
        start = time.perf_counter()
        call()
        world.Barrier()
        return time.perf_counter() - start

    world = MPI.COMM_WORLD
    train = {"pygrad": _pygrad, "torch": _torch}[contestant](world, folder)
    gradient = np.zeros(sum(x.size for x in initial_weights(WORKLOAD)), "float32")
    result = {"loss": train(1), "step": seconds(lambda: train(EPOCHS)) / EPOCHS / BATCHES}
    result["sum"] = min(seconds(lambda: world.Allreduce(MPI.IN_PLACE, gradient)) for _ in range(9))
    if world.rank == 0:
        print(json.dumps(result | {"bytes": gradient.nbytes}))


def _launch(contestant: str, ranks: int) -> dict[str, float]:
    code = "import sys; from benchmarks.distributed import *; on_every_rank(*sys.argv[1:])"
    environment = os.environ | {"PYGRAD_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        mpiexec = [str(Path(sys.executable).with_name("mpiexec")), "-n", str(ranks)]
        command = [*mpiexec, sys.executable, "-c", code, contestant, folder]
        output = subprocess.check_output(command, cwd=harness.ROOT, env=environment, text=True)
    result: dict[str, float] = json.loads(output.splitlines()[-1])
    return result


def main(arguments: list[str]) -> bool:
    """Print the times, and return whether the targets hold."""
    options = harness.parser(__doc__).parse_args(arguments)
    if not all(map(importlib.util.find_spec, ("mpi4py", "torch"))):
        print("distributed: not judged, as it needs mpi4py and torch")
        return False
    print(harness.describe(contestants := ["pygrad", "torch"]))
    jobs = [(contestant, ranks) for contestant in contestants for ranks in (1, 2)]
    rounds = [{job: _launch(*job) for job in jobs} for _ in range(options.rounds)]
    step = {job: min(each[job]["step"] for each in rounds) * 1e3 for job in jobs}
    rows = [[who, step[who, 1], step[who, 2], step[who, 1] / step[who, 2]] for who in contestants]
    harness.print_table(["step, ms", "one rank", "two ranks", "speed-up"], rows)
    best = min((each["pygrad", 2] for each in rounds), key=lambda result: result["sum"])
    print(f"summing {best['bytes'] / 1e6:.1f} MB over two ranks: {best['sum'] * 1e3:.2f} ms")

    losses = [result["loss"] for result in rounds[0].values()]
    if not math.isclose(min(losses), max(losses), rel_tol=LOSS_TOLERANCE):
        print(f"void, as the first epoch's losses differ: {losses}")
        return False
    ratios = {"one rank": (step["pygrad", 1], SPEED_UP), "PyTorch": (step["torch", 2], 1)}
    held = [
        harness.judge(f"two ranks against {name}", {"wide": ms / step["pygrad", 2]}, goal, goal)
        for name, (ms, goal) in ratios.items()
    ]
    return all(held)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
