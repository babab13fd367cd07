"""Which class precision, recall and F1 are about."""

import numpy as np
import pytest

from pygrad import metrics

TRUE, NONE_FOUND = ["forged", "genuine", "genuine", "genuine"], ["genuine"] * 4


@pytest.mark.parametrize(
    ("score", "genuine"), [(metrics.precision, 3 / 4), (metrics.recall, 1), (metrics.f1, 6 / 7)]
)
def test_text_labels_score_both_classes_unless_one_is_named(score, genuine):
    assert score(TRUE, NONE_FOUND) == pytest.approx(genuine / 2)
    assert score(TRUE, NONE_FOUND, pos_label="forged") == 0
    assert score(TRUE, NONE_FOUND, "binary", pos_label="genuine") == pytest.approx(genuine)


@pytest.mark.parametrize(("forged", "genuine"), [(1, 2), (2, 1), (0, 2), (2, 4)])
def test_numbers_that_name_no_positive_class_score_both(forged, genuine):
    truth, guess = [forged, genuine, genuine], [genuine] * 3
    assert metrics.recall(truth, guess) == 1 / 2
    with pytest.raises(ValueError, match="needs pos_label="):
        metrics.recall(truth, guess, "binary")


def test_any_label_can_be_named():
    assert metrics.recall([0, 0, 1], [0, 1, 1], pos_label=0) == 1 / 2
    assert metrics.recall([False, False, True], [0.1, 0.9, 0.9], pos_label=False) == 1 / 2
    assert metrics.precision([3, 5, 7, 7], [3, 5, 5, 7], pos_label=5) == 1 / 2


def test_a_positive_class_that_never_occurs_scores_zero():
    assert metrics.recall(NONE_FOUND, NONE_FOUND, pos_label="forged") == 0
    assert metrics.recall([-1, -1], [-1, -1]) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pos_label": "froged"}, "'froged' is not one of.*'forged'"),
        ({"pos_label": 1}, "1 is not one of"),
        ({"average": "binary"}, "needs pos_label="),
        ({"average": "macro", "pos_label": "forged"}, "leave out average"),
    ],
)
def test_an_unclear_positive_class_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        metrics.recall(TRUE, NONE_FOUND, **options)


def test_columns_of_scores_stand_for_the_sorted_labels():
    scores = np.eye(3)[[0, 1, 2, 2]]
    assert metrics.accuracy([1, 2, 3, 1], scores) == 3 / 4
    assert metrics.confusion_matrix([1, 2, 3, 1], scores).tolist() == [
        [1, 0, 1],
        [0, 1, 0],
        [0, 0, 1],
    ]
    with pytest.raises(ValueError, match=r"3 columns.*2 labels.*predict_classes"):
        metrics.accuracy([1, 3, 3, 1], scores)
