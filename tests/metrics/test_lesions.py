import numpy as np
import pytest
from scipy.spatial.distance import dice as dice_distance
from scipy.special import expit, ndtr
from sklearn.metrics import recall_score, roc_auc_score

from fedward.metrics.bins import auc_of
from fedward.metrics.lesions import choose_cut_off, dice, is_dismissed, lesion_floor
from fedward.metrics.predictions import Predictions
from fedward.metrics.summaries import Decision
from fedward.metrics.threshold import decide


def two_classes(logits):
    return np.column_stack([expit(-np.array(logits)), expit(logits)])


def validation_scores(random, cancers):
    """Cancers' lesion scores are N(1, 2), and have nothing to do with their class scores, which are N(1, 1)."""
    labels = np.repeat([0, 1], cancers)
    found = Predictions(labels, two_classes(random.normal(2 * labels - 1)), np.arange(2 * cancers), 5)
    floor = lesion_floor(random.normal(1, 2, cancers))
    return [found.calibration_scores().model_copy(update={"lesion_floor": floor, "cancer_patients": cancers})]


@pytest.mark.parametrize("cancers", [50, 200])
def test_few_new_cancers_are_dismissed_and_the_promised_sensitivity_counts_them(cancers):
    random, dismissed, reached = np.random.default_rng(0), [], []
    for _ in range(100):
        scores = validation_scores(random, cancers)
        decision = decide(scores, sensitivity=0.9, no_lesion_below=choose_cut_off(scores))
        cut = (np.log(decision.threshold / (1 - decision.threshold)) - decision.intercept) / decision.slope
        dismissed.append(ndtr((decision.no_lesion_below - 1) / 2))
        reached.append((1 - dismissed[-1]) * ndtr(1 - cut) >= 0.9)
    assert 0.005 < np.mean(dismissed) <= 0.02 and np.mean(reached) >= 0.8


def test_nothing_is_dismissed_with_too_few_cancers_or_no_room_in_the_sensitivity():
    random = np.random.default_rng(0)
    assert choose_cut_off(validation_scores(random, 30)) is None
    assert decide(validation_scores(random, 50), sensitivity=0.95, no_lesion_below=-3).no_lesion_below is None


def test_a_dismissed_cancer_is_missed_in_every_figure():
    random, labels = np.random.default_rng(0), np.repeat([0, 1], 50)
    probabilities, presence = two_classes(random.normal(4 * labels - 2)), random.normal(2, 2, 100)
    dismissed = is_dismissed(presence, Decision(no_lesion_below=0), 100)
    found = Predictions(labels, probabilities, np.arange(100), 5).dismissing(dismissed)

    scores = np.where(dismissed, probabilities[:, 1].clip(max=0.45), probabilities[:, 1])
    assert found.rates().sensitivity == recall_score(labels, scores >= 0.5) < 0.9
    assert found.auc == pytest.approx(roc_auc_score(labels, scores))
    assert auc_of(found.bins(min_cell=5)) == pytest.approx(found.auc, abs=0.02)


def test_a_view_without_a_lesion_does_not_dilute_the_others():
    found = Predictions(
        np.ones(4, int), two_classes([1.0, 3.0, 5.0, 5.0]), np.array([0, 0, 0, 1]), pooling="mean"
    )
    found = found.dismissing(np.array([False, False, True, True]))
    assert found.per_patient().probabilities[:, 1] == pytest.approx([expit(2), 0.45])


def test_dice_is_scipys():
    logits, mask = np.random.default_rng(0).normal(size=(2, 16, 16))
    assert dice(logits, mask > 0) == pytest.approx(1 - dice_distance(logits.ravel() > 0, mask.ravel() > 0))
