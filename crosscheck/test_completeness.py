"""Everything public has a row, and each of its options has a row that changes it."""

import contextlib
import inspect
from collections import defaultdict

import pytest

import pygrad as pg
from pygrad import nn, optim

from . import (
    test_functional,
    test_linalg,
    test_loops,
    test_modules,
    test_op_db,
    test_ops,
    test_optimizers,
    test_random,
    test_searches,
    test_sequence_networks,
)
from .compare import takes

#: These compute no values of their own, or PyTorch has nothing like them.
NO_COUNTERPART = {
    pg.backend, pg.use_backend, pg.show_config, pg.jit, pg.JitError, pg.manual_seed,
    pg.get_num_threads, pg.set_num_threads, pg.get_default_dtype, pg.set_default_dtype,
    pg.no_grad, pg.enable_grad, pg.is_grad_enabled, pg.detect_anomaly, pg.gradcheck,
    pg.gradgradcheck, pg.Tensor, nn.Module, nn.Parameter, optim.Optimizer,
    pg.Model, pg.History, pg.load_model, pg.save, pg.load, nn.Carry, pg.inference_mode,
    pg.set_grad_enabled, pg.device, pg.Generator, pg.is_tensor, pg.numel, pg.is_floating_point,
    pg.FloatTensor, pg.DoubleTensor, pg.LongTensor, pg.BoolTensor, nn.ModuleList, nn.ModuleDict,
    nn.ParameterList, nn.ParameterDict, nn.Denormalization, nn.TableEncoder, nn.TextEncoder,
    pg.get_matmul_precision, pg.set_matmul_precision,
}  # fmt: skip
#: `test_keras` compares these with Keras's.
NO_COUNTERPART |= {nn.MaskZero, nn.MeanPool, nn.Rescaling, nn.TimeDistributed}
KERAS_OPTIONS = {
    nn.RNN: {"recurrent_dropout"},
    **dict.fromkeys([nn.LSTM, nn.GRU], frozenset({"nonlinearity", "recurrent_dropout"})),
}
OUTSIDE_THE_TABLES = test_loops.COMPARED | test_searches.COMPARED | test_sequence_networks.COMPARED
OUTSIDE_THE_TABLES |= test_linalg.COMPARED
#: `test_differences` has these.
DIFFERENT_OPTIONS = {"inplace"}
#: Options of which every value but the default raises, with the arguments of such a call.
REFUSED = [
    *((kind, (2, 3), "proj_size", 1) for kind in (nn.RNN, nn.LSTM, nn.GRU)),
    (nn.ConvTranspose1d, (2, 3, 1), "padding_mode", "reflect"),
    (nn.ConvTranspose2d, (2, 3, 1), "padding_mode", "circular"),
]

PUBLIC = {
    f"{home.__name__}.{name}": thing
    for home in (pg, nn, nn.functional, optim)
    for name in home.__all__
    if callable(thing := getattr(home, name))
    and thing.__module__.startswith("pygrad")
    and thing not in NO_COUNTERPART | OUTSIDE_THE_TABLES
}


def defaults(function):
    parameters = inspect.signature(function).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def changed(function, args, options):
    given = inspect.signature(function).bind_partial(*args, **options).arguments
    return {
        name
        for name, default in defaults(function).items()
        if given.get(name, default) is not default
        and (hasattr(given[name], "shape") or given[name] != default)
    }


def compared_options():
    found = defaultdict(set)
    tables = (test_ops, test_functional, test_modules, test_optimizers, test_random)
    for row in [*test_ops.CONSTRUCTORS, *(row for table in tables for row in table.ROWS)]:
        # A row's helper names what it stands for in `__wrapped__`.
        thing = row.ours if row.ours in PUBLIC.values() else getattr(row.ours, "__wrapped__", None)
        if thing is not None:
            found[thing] |= changed(thing, row.args, row.options)
            if takes(thing, "dtype") and row not in test_ops.ROWS + test_functional.ROWS:
                found[thing].add("dtype")  # these tests pass it themselves
            if row.inputs:
                found[thing] |= {"device"} if takes(row.ours, "device") else set()  # likewise
                found[thing] |= changed(thing.forward, (None, *row.inputs[0]), row.inputs[1])
    for function, args, options in test_op_db.function_calls():
        with contextlib.suppress(TypeError):  # a refused call compares nothing
            found[function] |= changed(function, args, options)
    return dict(found)


COMPARED = compared_options()


@pytest.mark.parametrize("name", PUBLIC)
def test_it_is_compared_with_every_option(name):
    thing = PUBLIC[name]
    assert thing in COMPARED, f"{name} needs a row"
    options = {*defaults(thing), *(defaults(thing.forward) if hasattr(thing, "forward") else ())}
    refused = {option for kind, _, option, _ in REFUSED if kind is thing}
    assert options - COMPARED[thing] - DIFFERENT_OPTIONS - refused == KERAS_OPTIONS.get(
        thing, set()
    )


@pytest.mark.parametrize(("kind", "args", "option", "value"), REFUSED)
def test_it_is_refused(kind, args, option, value):
    with pytest.raises(ValueError, match=option):
        kind(*args, **{option: value})
