"""PyTorch's own sample inputs for each module that pygrad has, with their arguments unchanged.

A sample may be refused with an error, but few are. None may give other values or gradients.
"""

import functools
import warnings

import numpy as np
import pytest
import torch
from torch.testing._internal.common_modules import module_db

import pygrad as pg
from pygrad import nn
from pygrad.nn import functional as F

from .compare import flattened

ENTRIES = {x.module_cls.__name__: x for x in module_db if x.module_cls.__name__ in nn.__all__}
NEED_BATCH_FIRST = {"RNN", "LSTM", "GRU"}
DTYPES = {torch.float32: "float32", torch.float64: "float64"}


def translated(value, leaves):
    """Return an argument as pygrad's. Tensors that need a gradient go into `leaves`, in pairs."""
    if isinstance(value, torch.Tensor):
        if value not in leaves:
            leaves[value] = pg.Tensor(value.numpy(force=True), value.requires_grad)
        return leaves[value]
    if isinstance(value, tuple | list):
        return type(value)(translated(x, leaves) for x in value)
    if isinstance(value, dict):
        return {name: translated(x, leaves) for name, x in value.items()}
    if isinstance(value, torch.nn.TransformerEncoderLayer):
        attention = value.self_attn
        sizes = attention.embed_dim, attention.num_heads, value.linear1.out_features
        activation, has_bias = translated(value.activation, leaves), value.linear1.bias is not None
        options = value.norm1.eps, attention.batch_first, value.norm_first, has_bias
        return nn.TransformerEncoderLayer(*sizes, value.dropout.p, activation, *options)
    if isinstance(value, torch.dtype):
        return DTYPES[value]
    return getattr(F, value.__name__) if callable(value) else value


def as_leaves(value):
    """Return the arguments with no graph behind them, as some samples are results of ops."""
    leaf = functools.cache(lambda x: x.detach().requires_grad_(x.requires_grad))
    return torch.utils._pytree.tree_map_only(torch.Tensor, leaf, value)


def without_dropout(*modules):
    """Turn off dropout, whose draws differ between the libraries."""
    for layer in (layer for module in modules for layer in module.modules()):
        for name in ("p", "dropout"):
            if isinstance(vars(layer).get(name), float):
                setattr(layer, name, 0.0)


def assert_close(ours, theirs, what):
    a, b = np.asarray(ours.numpy()), theirs.numpy(force=True)
    assert (a.shape, a.dtype) == (b.shape, b.dtype), what
    np.testing.assert_allclose(a, b, 1e-7, 1e-9, err_msg=what)


def compare(name, sample, training):
    """Compare one sample's results. Return the error with which pygrad refuses it, if it does."""
    built, leaves = sample.constructor_input, {}
    args, options = as_leaves((sample.forward_input.args, sample.forward_input.kwargs))
    theirs = ENTRIES[name].module_cls(*built.args, **built.kwargs).double().train(training)
    required = {"batch_first": False} if name in NEED_BATCH_FIRST else {}
    try:
        keywords = required | translated(built.kwargs, {})
        ours = getattr(nn, name)(*translated(built.args, {}), **keywords).double().train(training)
        assert list(ours.state_dict()) == list(theirs.state_dict())
        ours.load_state_dict({key: x.numpy() for key, x in theirs.state_dict().items()})
        without_dropout(ours, theirs)
        outputs = flattened(ours(*translated(args, leaves), **translated(options, leaves)))
    except (TypeError, ValueError) as error:
        return error

    ends, random = [], np.random.default_rng(0)
    for a, b in zip(outputs, flattened(theirs(*args, **options)), strict=True):
        assert (a is None) == (b is None)
        if b is not None:
            assert_close(a, b, "value")
            if b.requires_grad:
                weight = random.uniform(-1, 1, b.shape)
                ends.append(((a * weight).sum(), (b * torch.tensor(weight)).sum()))
    for total in map(sum, zip(*ends)):
        total.backward()
    leaves |= {p: ours.get_parameter(key) for key, p in theirs.named_parameters()}
    for b, a in leaves.items():
        if b.grad is not None:
            assert_close(pg.zeros_like(a) if a.grad is None else a.grad, b.grad, "gradient")
    for key, value in ours.state_dict().items():
        assert_close(pg.Tensor(value), theirs.state_dict()[key], key)
    return None


@functools.cache
def refusals(name):
    """Compare every sample in both modes, and return for each its error or None."""
    entry, found = ENTRIES[name], []
    for training in (True, False):
        torch.manual_seed(0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch warns of some of its own samples
            for sample in entry.module_inputs_func(entry, "cpu", torch.float64, True, training):
                try:
                    found.append(compare(name, sample, training))
                except AssertionError as error:
                    error.add_note(f"{name} {sample.desc}, training={training}")
                    raise
    return found


@pytest.mark.parametrize("name", ENTRIES)
def test_no_sample_differs_silently(name):
    assert None in refusals(name), refusals(name)


def test_few_samples_are_refused():
    outcomes = [(name, error) for name in ENTRIES for error in refusals(name)]
    refused = [outcome for outcome in outcomes if outcome[1] is not None]
    assert len(ENTRIES) >= 79
    assert len(refused) < 0.05 * len(outcomes), refused
