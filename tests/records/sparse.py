"""The record of the lookup whose gradient is sparse."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import pygrad as pg
from pygrad.autograd.sparse import take_rows
from pygrad.testing import tensors
from tests.records.drawing import record


@st.composite
def table_and_rows(draw, shapes):
    rows, width = draw(st.integers(1, 4)), draw(st.integers(1, 3))
    index = draw(hnp.arrays(np.int64, draw(shapes), elements=st.integers(0, rows - 1)))
    return draw(tensors([rows, width])), index


record(
    "take_rows",
    lambda weight, index: weight[index],
    table_and_rows,
    lambda weight, index: take_rows(weight, pg.as_tensor(index)),
)
