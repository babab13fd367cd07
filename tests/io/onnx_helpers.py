"""Comparing onnxruntime's predictions from a file with the model's."""

import numpy as np
import onnx
import onnxruntime

import pygrad as pg
from pygrad import nn


def floats(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def tokens(*shape):
    return np.random.default_rng(0).integers(0, 7, shape)


def varied(*layers):
    """Norms start as the identity, which would hide mistakes."""
    network, rng = nn.Sequential(*layers), np.random.default_rng(0)
    state = network.state_dict()
    for name in (name for name in state if state[name].shape):
        state[name] = rng.uniform(*((0.5, 2) if "var" in name else (-0.5, 0.5)), state[name].shape)
    network.load_state_dict(state)
    return network


def check(model, path, *inputs, lengths=None, input_shape=None):
    model = model if isinstance(model, pg.Model) else pg.Model(model)
    model.save(path, lengths=lengths is not None, input_shape=input_shape)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    runtime = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    for x in inputs:
        feed = {"input": x} | ({} if lengths is None else {"lengths": np.array(lengths)})
        ours, (theirs,) = model.predict(x, lengths=lengths), runtime.run(None, feed)
        assert (theirs.shape, theirs.dtype) == (ours.shape, np.float32)
        np.testing.assert_allclose(theirs, ours, atol=1e-5)
