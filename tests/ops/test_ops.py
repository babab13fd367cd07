"""Every record, through every generic check."""

import contextlib
import warnings
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import pygrad as pg
from pygrad import Tensor, functions, graph, numpy_functions
from pygrad.jit.recorder import Recorder
from pygrad.kernels.dispatch import tracing
from pygrad.nn import functional
from pygrad.ops.elementwise import UNARY_METHODS
from pygrad.ops.table import KERNELS
from pygrad.testing import assert_close, check_op, tensors
from tests.jit_helpers import agree
from tests.records import RECORDS

SHAPES = array_shapes(min_dims=0, max_dims=3, max_side=3)
EMPTY_SHAPES = st.sampled_from([(0,), (0, 2), (2, 0), (2, 0, 3), (0, 1, 2)])

each_record = pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)


def values(arguments):
    return [x.numpy() if isinstance(x, Tensor) else x for x in arguments]


def listed(result):
    return result if isinstance(result, list | tuple) else [result]


@each_record
@given(data=st.data())
def test_value_gradients_strides_and_backends(record, backend, data):
    arguments = data.draw(record.arguments(SHAPES))
    check_op(record.function, *arguments, reference=record.reference)


@each_record
@settings(max_examples=5)
@given(data=st.data())
def test_float32_stays_float32_and_agrees(record, backend, data):
    wide = data.draw(record.arguments(SHAPES))
    floats = [isinstance(x, Tensor) and x.dtype.kind == "f" for x in wide]
    narrow = [Tensor(x.numpy(), True, "float32") if f else x for x, f in zip(wide, floats)]
    results = listed(record.function(*narrow))
    for result, expected in zip(results, listed(record.reference(*values(narrow)))):
        assert_close(result, expected, 1e-4, 1e-4)
        assert result.dtype != "float64" or record is RECORDS["astype"]
    if ends := [y for y in results if y.requires_grad]:
        sum(y.sum() for y in ends).backward()
        assert {x.grad.dtype.name for x, f in zip(narrow, floats) if f} == {"float32"}


@each_record
@settings(max_examples=8)
@given(data=st.data())
def test_empty_inputs(record, backend, data):
    arguments = data.draw(record.arguments(EMPTY_SHAPES))
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # NumPy warns of an empty mean
        try:
            expected = listed(record.reference(*values(arguments)))
        except ValueError:
            with pytest.raises(ValueError, match="empty"):
                record.function(*arguments)
            return
        if np.isnan(expected[0]).any():  # a mean of nothing has no derivative to check
            assert_close(record.function(*arguments), expected[0])
        else:
            check_op(record.function, *arguments, reference=record.reference)


#: These give no tensor, or draw at random, or have a shape that the values decide.
#: `test_dialects` has them.
WITHOUT_RECORDS = {
    *("is_tensor", "numel", "is_floating_point", "allclose", "detach", "bernoulli", "multinomial"),
    *("nonzero", "argwhere", "unique", "bincount", "masked_select"),
}


def test_every_public_function_and_kernel_has_a_record():
    public = {*functions.__all__, *numpy_functions.__all__}
    assert public >= set(UNARY_METHODS)
    recorded = {getattr(pg, name) for name in public & set(RECORDS)}
    recorded.add(pg.lgamma)  # as gammaln
    lacking = {name for name in public if getattr(pg, name) not in recorded}  # under any name
    assert (lacking | set(functional.__all__) | set(KERNELS)) - set(RECORDS) == WITHOUT_RECORDS


def test_the_records_run_every_gradient_rule(monkeypatch):
    reached = set()
    for op in graph.OPS.values():

        def spy(*args, op=op, rule=op.rule):
            reached.add(op.name)
            return rule(*args)

        monkeypatch.setattr(op, "rule", spy)

    # A few examples reach nearly every rule, so draw the usual number only while one is missing.
    for count, record in product((3, settings.default.max_examples), RECORDS.values()):
        if reached >= set(graph.OPS):
            break

        @settings(max_examples=count)
        @given(record.arguments(SHAPES), st.just(record.function))
        def differentiate_twice(arguments, function):
            leaves = [x for x in arguments if isinstance(x, Tensor) and x.requires_grad]
            ends = [(y * y).sum() for y in listed(function(*arguments)) if y.requires_grad]
            found = pg.autograd.grad(ends, leaves, create_graph=True, allow_unused=True)
            tracked = [g.sum() for g in found if g is not None and g.requires_grad]
            pg.autograd.grad(tracked, leaves, allow_unused=True)

        differentiate_twice()
    assert set(graph.OPS) - reached == set()


@each_record
@settings(max_examples=4)
@given(data=st.data())
def test_replay_on_new_values_gives_the_same_bits(record, data):
    arguments = data.draw(record.arguments(SHAPES))
    op = record.function

    def value_and_gradients(*tensors):
        given = iter(tensors)
        results = listed(op(*[next(given) if isinstance(x, Tensor) else x for x in arguments]))
        ends = [y.sin().sum() for y in results if y.requires_grad]
        leaves = [x for x in tensors if x.requires_grad]
        return [y.detach() for y in results], pg.autograd.grad(ends, leaves, allow_unused=True)

    def scenario(wrap):
        function = wrap(value_and_gradients)
        for scale in (1, 0.99, 0.98, 0.9, 0.8):
            tensors = [x for x in arguments if isinstance(x, Tensor)]
            yield function(
                *[Tensor(x.numpy() * scale, True) if x.requires_grad else x for x in tensors]
            )

    with pg.use_backend("native"):
        assert agree(scenario) == 2


#: The kernels that a replay still calls NumPy for, with the dtype of the record's inputs.
#: Of those for integers, only matmul and the decompositions are ops that users apply to them.
IN_PYTHON = {
    "float32": "eigh svd",
    "int32": "add_product cross_entropy cusp_product cusp_slope eigh equal_or_nan glu_gradient "
    "gradient_product hardshrink_gradient hardsigmoid_gradient hardswish_gradient huber lerp "
    "matmul norm_gradient recurrence relu6_gradient relu_gradient scaled_difference "
    "sigmoid_gradient squared_error_gradient svd tanh_curvature tanh_gradient threshold_gradient "
    "within_gradient",
}
REFUSALS = {"float32": (), "int32": (TypeError, ValueError, OverflowError)}  # of integers


@pytest.mark.usefixtures("native")
@pytest.mark.parametrize("kind", IN_PYTHON)
def test_only_the_listed_kernels_replay_in_python(kind):
    found = set()

    @settings(max_examples=3)
    @given(st.data())
    def record_calls(record, data):
        arguments = [
            Tensor(x.numpy() + (kind == "int32") * 3, kind == "float32", kind)
            if isinstance(x, Tensor) and x.requires_grad
            else x
            for x in data.draw(record.arguments(array_shapes(max_dims=3, min_side=2, max_side=3)))
        ]
        leaves = [x for x in arguments if isinstance(x, Tensor) and x.requires_grad]
        with tracing(recorder := Recorder([])), contextlib.suppress(*REFUSALS[kind]):
            ends = [y.sin().sum() for y in listed(record.function(*arguments)) if y.requires_grad]
            pg.autograd.grad(ends, leaves, allow_unused=True)
        for call in recorder.calls:
            if not call.plan.struct and all(x.layout.size for x in call.written + call.read):
                is_recurrence = call.plan.op.startswith("recurrence")  # its cell is drawn
                found.add("recurrence" if is_recurrence else call.plan.op)

    for record in RECORDS.values():
        record_calls(record)
    assert " ".join(sorted(found)) == IN_PYTHON[kind]


@pytest.mark.parametrize("end", [0, 1])
def test_drawn_tensors_never_tie(end, monkeypatch):
    ends = iter([end, 1 - end])
    monkeypatch.setattr(st, "integers", lambda *bounds: st.just(bounds[next(ends)]))

    @given(tensors(()), tensors(()))
    def differ(x, y):
        assert x != y

    differ()


def test_functions_take_the_keywords_that_they_document():
    assert pg.matmul(a=[1, 2], b=[3, 4]).item() == 11
    assert pg.where(condition=[True, False], x=1, y=2).tolist() == [1, 2]
