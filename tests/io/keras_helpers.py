"""Writing .h5 files with h5py, as Keras 2 and 3 lay them out."""

import json

import h5py
import numpy as np

RNG = np.random.default_rng(0)

X, W, U, B, V, C = (
    RNG.normal(size=shape).astype(np.float32) / 2
    for shape in ((5, 4, 3), (3, 2), (2, 2), (2,), (8, 3), (3,))
)

ADAM = {"class_name": "Adam", "config": {"learning_rate": 0.02, "beta_1": 0.8}}


def layer(kind, name, *weights, **options):
    return {"class_name": kind, "config": {"name": name, **options}}, weights


def dense(**options):
    return layer("Dense", "dense", W, B, **{"units": 2} | options)


def rnn(**options):
    return layer("SimpleRNN", "rnn", W, U, B, units=2, **options)


def write(path, layers, version=3, row=(4, 3), training=None, sources=None):
    """With `sources`, the names that each layer reads, it is a Functional model."""
    entries = json.loads(json.dumps([entry for entry, _ in layers]))
    policy = {"class_name": "DTypePolicy", "config": {"name": "float32"}}
    for entry in entries:
        entry["config"].setdefault("dtype", policy if version == 3 else "float32")
    shape = {"batch_shape" if version == 3 else "batch_input_shape": [None, *row]}
    if version == 2.0:
        entries[0]["config"] |= shape
    else:
        entries.insert(0, layer("InputLayer", "in", **shape)[0])
    config = entries if version == 2.0 else {"name": "model", "layers": entries}
    for entry, names in zip(entries, [[], *sources] if sources else []):
        links = [[name, 0, 0] for name in names]
        args = [{"class_name": "__keras_tensor__", "config": {"keras_history": x}} for x in links]
        node = {"args": args, "kwargs": {}} if version == 3 else [[*x, {}] for x in links]
        entry["inbound_nodes"] = [node] if names else []
        config["input_layers"] = [["in", 0, 0]]
        config["output_layers"] = [[entry["config"]["name"], 0, 0]]
    text = (lambda x: x) if version == 3 else np.bytes_
    with h5py.File(path, "w") as file:
        kind = "Functional" if sources else "Sequential"
        file.attrs["model_config"] = text(json.dumps({"class_name": kind, "config": config}))
        if training:
            file.attrs["training_config"] = text(json.dumps({"optimizer_config": ADAM} | training))
        top = file.create_group("model_weights")
        top.attrs["layer_names"] = [text(entry["config"]["name"]) for entry, _ in layers]
        for entry, weights in layers:
            group = top.create_group(name := entry["config"]["name"])
            names = [f"{name}/{x}" for x in "zyxwvut"[: len(weights)]]  # not in HDF5's order
            group.attrs["weight_names"] = list(map(text, names))
            group.update(zip(names, weights))
    return path
