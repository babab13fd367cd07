"""The handwritten digits that ship with pygrad. `digits.md` gives their source and licence."""

import os
from typing import Any

import numpy as np

Split = tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]

TEST_EVERY = 5


def load_digits() -> tuple[Split, Split]:
    """Return (x, y), (x_test, y_test): 1,438 and 359 images of 8 x 8 pixels, and their digits.

    x is (rows, 64) float32 from 0 to 16, and y is (rows,) int64. The split is fixed and stratified:
    with the images in order of digit, every fifth is a test image.

    Example:
        >>> (x, y), (x_test, y_test) = pg.datasets.load_digits()
        >>> x.shape, y.shape, x_test.shape
        ((1438, 64), (1438,), (359, 64))
    """
    table = np.loadtxt(os.path.join(os.path.dirname(__file__), "digits.csv.gz"), delimiter=",")
    x, y = table[:, :-1].astype(np.float32), table[:, -1].astype(np.int64)
    is_test = np.zeros(len(y), bool)
    is_test[np.argsort(y, kind="stable")[TEST_EVERY - 1 :: TEST_EVERY]] = True
    return (x[~is_test], y[~is_test]), (x[is_test], y[is_test])
