import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit, ndtr
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from fedward.metrics import bins
from fedward.metrics.rates import Predictions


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
    assert rates.model_dump(exclude={"auc_interval", "images", "patients"}) == pytest.approx(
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


def test_the_interval_covers_the_true_auc_about_95_times_in_100():
    intervals = np.array([cohort(seed).rates().auc_interval for seed in range(300)])
    assert 0.92 <= ((intervals[:, 0] <= ndtr(1)) & (ndtr(1) <= intervals[:, 1])).mean() <= 0.98


def test_more_images_of_the_same_patients_do_not_narrow_the_interval():
    once = cohort(0)
    fivefold = Predictions(*(np.repeat(a, 5, axis=0) for a in (once.labels, once.probabilities, once.groups)))
    assert fivefold.rates().auc_interval == pytest.approx(once.rates().auc_interval)


def test_a_patient_is_the_mean_of_their_images_and_has_their_worst_class():
    scores = np.array([0.2, 0.6, 0.1])
    found = Predictions(
        np.array([0, 1, 0]), np.stack([1 - scores, scores], 1), np.array([7, 7, 9])
    ).per_patient()
    assert (found.labels.tolist(), found.probabilities[:, 1].tolist()) == ([1, 0], [0.4, 0.1])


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
def test_every_image_is_in_one_bin_of_enough_patients(seed, fewest):
    found = cohort(seed)
    counts = found.bins(min_cell=fewest)
    place = np.digitize(logit(found.probabilities[:, 1]), [one.low for one in counts]) - 1
    for at, one in enumerate(counts):
        assert found.patients(place == at) >= fewest
        assert [one.negatives, one.positives] == np.bincount(found.labels[place == at], minlength=2).tolist()


def sensitivity_of(sites, wanted, min_cell):
    decision = bins.decide(
        [one for site in sites for one in site.bins(min_cell=min_cell)], sensitivity=wanted
    )
    positives = np.concatenate([logit(site.probabilities[site.labels == 1, 1]) for site in sites])
    return (expit(decision.slope * positives + decision.intercept) >= decision.threshold).mean()


@given(st.integers(0, 10**6), st.floats(0.5, 1))
def test_the_threshold_gives_the_stated_sensitivity_on_the_images_that_fixed_it(seed, wanted):
    sites = [cohort(seed + site) for site in range(3)]
    assert wanted - 1e-9 <= sensitivity_of(sites, wanted, 1) <= wanted + 0.05
    assert sensitivity_of(sites, wanted, 5) == pytest.approx(wanted, abs=0.04)


def test_a_site_of_few_patients_and_many_images_does_not_drag_the_threshold_down():
    many = cohort(1, patients=60)
    few = Predictions(many.labels, many.probabilities, many.groups % 5)
    assert len(few.bins(min_cell=6)) == 0 < len(few.bins(min_cell=5))
    assert sensitivity_of([cohort(0), few], 0.9, 5) == pytest.approx(0.9, abs=0.04)


def test_binned_counts_give_nearly_the_auc_and_calibration_of_the_pooled_scores():
    sites = [cohort(site, patients=100) for site in range(3)]
    counts = [one for site in sites for one in site.bins(min_cell=5)]
    labels = np.concatenate([site.labels for site in sites])
    logits = np.concatenate([logit(site.probabilities[:, 1:]) for site in sites])
    assert bins.auc_of(counts) == pytest.approx(metrics.roc_auc_score(labels, logits), abs=0.003)
    fitted, decision = LogisticRegression(C=1e6).fit(logits, labels), bins.decide(counts, sensitivity=None)
    assert (decision.slope, decision.intercept) == pytest.approx(
        (fitted.coef_.item(), fitted.intercept_.item()), abs=0.03
    )
    assert decision.threshold == pytest.approx(0.5)
