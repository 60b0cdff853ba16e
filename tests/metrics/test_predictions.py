import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from fedward.metrics import bins
from fedward.metrics.predictions import Predictions
from fedward.metrics.threshold import decide


def cohort(seed, patients=50, **options):
    """One to five images for each patient, with half of the variance between patients. The true AUC is Φ(1)."""
    random = np.random.default_rng(seed)
    groups = np.repeat(np.arange(patients), random.integers(1, 6, patients))
    labels = (groups % 5 < 2).astype(np.int64)
    scores = expit(2 * labels - 1 + random.normal(size=patients)[groups] + random.normal(size=len(groups)))
    return Predictions(labels, np.stack([1 - scores, scores], 1), groups, seed=seed, **options)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.floats(0.3, 0.7))
def test_the_figures_agree_with_scikit_learn(seed, threshold):
    found = cohort(seed, threshold=threshold)
    truth, scores, rates = found.labels, found.probabilities[:, 1], found.rates()
    said = scores >= threshold
    figures = rates.model_dump(exclude={"images", "patients", "positives", "negatives"})
    assert {
        name: value for name, value in figures.items() if not name.endswith("_interval")
    } == pytest.approx(
        {
            "auc": metrics.roc_auc_score(truth, scores),
            "accuracy": metrics.accuracy_score(truth, said),
            "sensitivity": metrics.recall_score(truth, said),
            "specificity": metrics.recall_score(truth, said, pos_label=0),
            "ppv": metrics.precision_score(truth, said),
            "npv": metrics.precision_score(truth, said, pos_label=0),
            "brier": metrics.brier_score_loss(truth, scores),
        }
    )
    assert found.loss == pytest.approx(metrics.log_loss(truth, scores))


def test_more_images_of_the_same_patients_do_not_narrow_the_interval():
    once = cohort(0)
    fivefold = Predictions(*(np.repeat(a, 5, axis=0) for a in (once.labels, once.probabilities, once.groups)))
    assert fivefold.rates().auc_interval == pytest.approx(once.rates().auc_interval, abs=0.015)


def test_a_patient_has_their_worst_class_and_their_highest_probability():
    scores = np.array([0.2, 0.6, 0.1])
    found = Predictions(
        np.array([0, 1, 0]), np.stack([1 - scores, scores], 1), np.array([7, 7, 9])
    ).per_patient()
    assert found.labels.tolist() == [1, 0]
    np.testing.assert_allclose(found.probabilities, [[0.4, 0.6], [0.9, 0.1]])


def test_a_class_of_one_patient_gives_no_figure_about_that_patient():
    found = cohort(0, min_patients=5)
    rates = (lone := found.select((found.labels == 0) | (found.groups == 0))).rates()
    assert (rates.auc, rates.sensitivity, rates.ppv, lone.bins(min_cell=5), lone.resamples) == (
        None,
        None,
        None,
        (),
        {},
    )


@given(st.integers(0, 10**6), st.integers(1, 12))
def test_every_image_is_in_one_bin_of_enough_patients_of_one_class(seed, fewest):
    found = cohort(seed)
    counts = found.bins(min_cell=fewest)
    assert not any(one.negatives and one.positives for one in counts)
    for label, name in enumerate(("negatives", "positives")):
        own = np.flatnonzero(found.labels == label)
        sizes = [getattr(one, name) for one in counts if getattr(one, name)]
        parts = np.split(own[found.probabilities[own, 1].argsort()], np.cumsum(sizes)[:-1])
        assert sum(sizes) == len(own) and min(map(found.patients, parts)) >= fewest


def test_binned_counts_give_nearly_the_auc_and_calibration_of_the_pooled_scores():
    sites = [cohort(site, patients=100, min_patients=5) for site in range(3)]
    counts = [one for site in sites for one in site.bins(min_cell=5)]
    labels = np.concatenate([site.labels for site in sites])
    logits = np.concatenate([logit(site.probabilities[:, 1:]) for site in sites])
    assert bins.auc_of(counts) == pytest.approx(metrics.roc_auc_score(labels, logits), abs=0.003)
    fitted = LogisticRegression(alpha=1e-6).fit(logits, labels)
    decision = decide([site.calibration_scores() for site in sites], sensitivity=None)
    assert (decision.slope, decision.intercept) == pytest.approx(
        (fitted.coef_.item(), fitted.intercept_.item()), abs=0.03
    )
    assert decision.threshold == pytest.approx(0.5)
