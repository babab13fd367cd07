"""The targets of `windows`."""

import numpy as np
import pandas as pd
import pytest

from pygrad.datasets import windows

SERIES = np.arange(60).reshape(20, 3)
FRAME = pd.DataFrame(SERIES, columns=["a", "b", 0])


@pytest.mark.parametrize("stride", [1, 4])
@pytest.mark.parametrize(
    ("series", "targets", "columns"),
    [
        (SERIES, None, [0, 1, 2]),
        (SERIES, 0, [0]),
        (SERIES, np.array([-1, 1]), [2, 1]),
        (FRAME, "b", [1]),
        (FRAME, [0, "a"], [2, 0]),
    ],
)
def test_the_whole_horizon_of_chosen_columns(series, targets, columns, stride):
    starts = range(0, 9, stride)
    x, y = windows(series, 5, 7, stride, whole_horizon=True, targets=targets)
    assert x.tolist() == [SERIES[i : i + 5].tolist() for i in starts]
    assert y.tolist() == [SERIES[i + 5 : i + 12, columns].tolist() for i in starts]
    assert windows(series, 5, 7, stride, targets=targets)[1].tolist() == y[:, -1].tolist()
    assert not y.flags.writeable


@pytest.mark.parametrize(
    ("series", "targets"), [(SERIES, 3), (SERIES, "a"), (FRAME, 1), (FRAME, [])]
)
def test_unknown_targets_are_refused(series, targets):
    with pytest.raises(ValueError, match="some of the series' columns"):
        windows(series, 5, targets=targets)
