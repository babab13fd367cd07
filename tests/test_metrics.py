"""Metrics against values worked out by hand."""

import numpy as np
import pandas as pd
import pytest

from pygrad import Tensor, metrics

TRUE = [0, 0, 0, 1, 1, 2]
GUESS = [0, 0, 1, 1, 2, 2]
COUNTS = [[2, 1, 0], [0, 1, 1], [0, 0, 1]]
SCORES = np.eye(3)[GUESS] * 4 - 1.5
NAMES = np.array(["ant", "bee", "cat"])


@pytest.mark.parametrize(
    ("truth", "guess"),
    [
        (TRUE, GUESS),
        (TRUE, SCORES),
        (np.eye(3)[TRUE], SCORES),
        (np.eye(3)[TRUE], GUESS),
        (np.c_[TRUE], GUESS),
        (TRUE, np.c_[GUESS]),
        (np.c_[TRUE], SCORES),
        (np.uint8(TRUE), np.float32(GUESS)),
        (Tensor(TRUE), Tensor(SCORES, requires_grad=True)),
        (pd.Series(NAMES[TRUE]), list(NAMES[GUESS])),
        (np.reshape(TRUE, (2, 3)), SCORES.reshape(2, 3, 3)),
    ],
)
def test_every_form_of_labels_scores_alike(truth, guess):
    assert metrics.confusion_matrix(truth, guess).tolist() == COUNTS
    assert metrics.accuracy(truth, guess) == pytest.approx(4 / 6)
    assert metrics.f1(truth, guess) == pytest.approx((4 / 5 + 1 / 2 + 2 / 3) / 3)


@pytest.mark.parametrize(
    ("score", "each"),
    [
        (metrics.precision, [1, 1 / 2, 1 / 2]),
        (metrics.recall, [2 / 3, 1 / 2, 1]),
        (metrics.f1, [4 / 5, 1 / 2, 2 / 3]),
    ],
)
def test_averages(score, each):
    assert score(TRUE, GUESS, None) == pytest.approx(each)
    assert score(TRUE, GUESS, "macro") == pytest.approx(sum(each) / 3)
    assert score(TRUE, GUESS, "weighted") == pytest.approx(np.dot(each, [3, 2, 1]) / 6)
    assert score(TRUE, GUESS, "micro") == pytest.approx(4 / 6)


@pytest.mark.parametrize(
    ("truth", "guess"),
    [
        ([1, 1, 1, 0], [0.9, 0.5, 0.1, 0.6]),
        ([True, True, True, False], [True, False, False, True]),
        ([1, 1, 1, -1], [1, -1, -1, 1]),
    ],
)
def test_two_classes_score_the_later(truth, guess):
    assert metrics.precision(truth, guess) == 1 / 2
    assert metrics.recall(truth, guess) == 1 / 3
    assert metrics.f1(truth, guess) == 2 / 5


def test_absent_classes():
    assert metrics.precision([0, 0], [0, 0]) == 0
    assert metrics.precision([1, 1], [1, 1]) == 1
    scores = np.eye(4)[[0, 2]]
    assert metrics.confusion_matrix([0, 2], scores).shape == (4, 4)
    assert metrics.f1([0, 2], scores) == 1


def test_labels_order_the_matrix():
    assert metrics.confusion_matrix([3, 3, 7], [3, 7, 7], [7, 3]).tolist() == [[1, 0], [1, 1]]


def test_several_labels_a_row():
    truth, guess = [[1, 1], [0, 1], [0, 0]], [[0.9, 0.2], [0.7, 0.8], [0.1, 0.3]]
    assert metrics.accuracy(truth, guess) == pytest.approx(4 / 6)
    assert metrics.precision(truth, guess, None).tolist() == [1 / 2, 1]
    assert metrics.recall(truth, guess) == 3 / 4


def test_r2():
    assert metrics.r2([1, 2, 3], [[1], [2], [4]]) == pytest.approx(1 / 2)
    assert metrics.r2([[1, 0], [2, 0], [3, 3]], [[1, 1], [2, 1], [4, 1]]) == pytest.approx(1 / 4)
    assert metrics.r2(np.uint8([0, 200]), np.uint8([200, 0])) == pytest.approx(-3)
    assert metrics.r2([0.1] * 3, [0.1] * 3) == 1
    assert metrics.r2([0.1] * 3, [0.2] * 3) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.accuracy([0, 1], [0, 1, 1]), "must match"),
        (lambda: metrics.accuracy([], []), "no rows"),
        (lambda: metrics.accuracy(["a"], [0]), "text and the other numbers"),
        (lambda: metrics.accuracy(["a", "b"], [["a", "b"], ["b", "a"]]), "must match"),
        (lambda: metrics.accuracy([0, 1], [0, np.nan]), "NaN or inf in row 1"),
        (lambda: metrics.accuracy([0.5, 1], [0, 1]), "not a class label"),
        (lambda: metrics.accuracy([0, 1], [-1.5, 2.5]), "neither labels nor probabilities"),
        (lambda: metrics.f1(TRUE, GUESS, "binary"), "two classes, not 3"),
        (lambda: metrics.f1(TRUE, GUESS, "mean"), "not 'mean'"),
        (lambda: metrics.confusion_matrix(TRUE, GUESS, [0, 1]), "label 2 is not one"),
        (lambda: metrics.confusion_matrix(TRUE, GUESS, []), "each class once"),
        (lambda: metrics.confusion_matrix(TRUE, GUESS, [0, 1, 1, 2]), "each class once"),
        (lambda: metrics.confusion_matrix([[1, 1]], [[1, 0]]), "one label a row"),
        (lambda: metrics.confusion_matrix(range(10_001), range(10_001)), "limit"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_metrics_name_says_which_way_is_better():
    rising = ["val_accuracy", "acc", "top5_acc", "macro_f1", "r2_score", "AUC", "fscore"]
    falling = ["val_loss", "f1_loss", "acceleration_error", "acceleration", "score_mse", "mae"]
    modes = [metrics.best_mode(name) for name in rising + falling]
    assert modes == ["max"] * len(rising) + ["min"] * len(falling)
