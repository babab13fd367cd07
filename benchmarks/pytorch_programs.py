"""Programs written for PyTorch, run eagerly under both libraries with only the imports changed."""

import math
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from crosscheck import programs

from . import harness

SECONDS = 0.25  # for each measure, though it always gets two calls
#: The variants, as settings. Sizes are the programs' own, but that a step of L-BFGS evaluates the
#: loss once instead of 20 times, and that the language models write 50 words.
VARIANTS: dict[str, dict[str, Any]] = {
    "mnist": {},
    "regression": {},
    "vae": {},
    "time_sequence_prediction": {"max_iter": 1},
    "reinforcement_learning actor-critic": {},
    "reinforcement_learning dqn": {"algorithm": "dqn"},
    "word_language_model lstm": {"words": 50},
    "word_language_model transformer": {"words": 50, "architecture": "transformer"},
    "gcn dense": {},
    "gcn index_add": {"messages": "index_add"},
    "makemore mlp": {},
    "makemore rnn": {"architecture": "rnn"},
    "makemore gru": {"architecture": "gru"},
    "gpt flash": {},
    "gpt spelled-out": {"flash": False},
    "dcgan": {},
}
#: What --seed draws each setting from.
SIZES: dict[str, dict[str, range]] = {
    "mnist": {"channels": range(8, 41), "hidden": range(32, 257), "batch_size": range(8, 129)},
    "regression": {"degree": range(2, 7), "batch_size": range(8, 513)},
    "vae": {"hidden": range(64, 801), "latent": range(2, 65), "batch_size": range(16, 257)},
    "time_sequence_prediction": {
        "hidden": range(16, 101), "waves": range(8, 129), "length": range(100, 1001),
    },
    "reinforcement_learning": {
        "hidden": range(16, 257), "horizon": range(20, 501), "batch_size": range(16, 257),
    },
    "word_language_model": {
        "vocab_size": range(2000, 30_001), "width": range(64, 401, 2), "layers": range(1, 4),
        "batch_size": range(8, 33), "bptt": range(10, 51),
    },
    "gcn": {
        "nodes": range(500, 4001), "edges": range(2000, 20_001), "features": range(50, 2001),
        "classes": range(3, 11), "hidden": range(8, 129),
    },
    "makemore": {
        "block_size": range(8, 33), "n_embd": range(8, 129), "n_hidden": range(32, 257),
        "batch_size": range(8, 129), "sample_size": range(1, 51),
    },
    "gpt": {
        "vocab_size": range(30, 2001), "block_size": range(16, 129), "n_layer": range(1, 7),
        "n_embd": range(32, 257, 4), "batch_size": range(2, 17),
    },
    "dcgan": {"nz": range(16, 129), "width": range(16, 65), "batch_size": range(8, 65)},
}  # fmt: skip


def _cases(seed: int | None) -> dict[str, list[Any]]:
    random, cases = np.random.default_rng(seed), {}
    for title, settings in VARIANTS.items():
        name = title.split()[0]
        sizes = {} if seed is None else {k: int(random.choice(x)) for k, x in SIZES[name].items()}
        cases[title] = [name, settings | sizes]
    return cases


def _seconds(function: Callable[[], Any]) -> float:
    """Return the time of a call, as the best mean of several batches of calls after the first."""
    function()
    means, end = [], time.perf_counter() + SECONDS
    while len(means) < 2 or time.perf_counter() < end:
        start, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < SECONDS / 8 or not calls:
            function()
            calls += 1
        means.append(elapsed / calls)
    return min(means)


def measure(contestant: str, case: list[Any]) -> dict[str, float]:
    """Return the time of a training step with its batch, and of sampling or evaluating."""
    name, settings = case
    program = programs.load(name, contestant, **settings)
    program.steps = program.epochs = 10**9
    if contestant == "torch":
        program.torch.set_flush_denormal(True)
    model = program.build()
    losses = program.train(model)
    use = "sample" if hasattr(program, "sample") else "evaluate"
    times = {"step": _seconds(lambda: next(losses))}
    if not np.isfinite(next(losses)).all():
        raise ArithmeticError(f"{name} diverged under {contestant}")
    return times | {use: _seconds(lambda: getattr(program, use)(model))}


def main(arguments: list[str]) -> bool:
    """Print the times, and return whether pygrad is at least as fast on every one."""
    options = harness.parser(__doc__).parse_args(arguments)
    cases = _cases(options.seed)
    results = harness.compete("benchmarks.pytorch_programs", ["pygrad", "torch"], cases, options)
    ratios, rows = {}, []
    for title, measures in results["pygrad"].items():
        if options.seed is not None:
            print(f"{title}: {cases[title][1]}")
        for part, ours in measures.items():
            name = f"{title}, {part}"
            if "torch" in results:
                ratios[name] = results["torch"][title][part] / ours
            times = [found[title][part] * 1e3 for found in results.values()]
            rows.append([name, *times, ratios.get(name, math.nan)])
    harness.print_table(["ms", *results, "ratio"], rows)
    return harness.judge("PyTorch's programs", ratios, 1, 1)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
