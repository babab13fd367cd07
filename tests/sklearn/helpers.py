"""Data for the estimators, and what they learn from it."""

import numpy as np

from tests import fit_helpers
from tests.fit_helpers import NAMES

X = fit_helpers.X.astype(float)
TARGETS = {
    "text": ("MLPClassifier", NAMES),
    "binary": ("MLPClassifier", np.where(X[:, 0] > 0, 7, -1)),
    "multilabel": ("MLPClassifier", (X[:, :3] > 0).astype(int)),
    "values": ("MLPRegressor", X[:, 0] * X[:, 1]),
    "several values": ("MLPRegressor", X[:, :2] ** 2),
}


def fitted_attributes(estimator):
    return {name for name in vars(estimator) if name.endswith("_") and name[0] != "_"}


def fitted_values(estimator):
    return {name: getattr(estimator, name) for name in fitted_attributes(estimator)}
