import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression

from fedward.metrics.bins import calibration_line, net_benefit
from fedward.metrics.intervals import auc_interval_from_counts, heterogeneity
from fedward.metrics.predictions import Predictions


def overconfident(count=400, seed=0):
    random = np.random.default_rng(seed)
    logits = random.normal(-0.5, 2, count)
    labels = (random.random(count) < expit(0.6 * logits - 0.5)).astype(np.int64)
    return logits, Predictions(labels, np.stack([expit(-logits), expit(logits)], 1), np.arange(count))


@pytest.mark.parametrize("seed", range(3))
def test_the_calibration_line_from_bins_is_that_of_the_images(seed):
    logits, found = overconfident(seed=seed)
    slope, intercept = calibration_line(found.bins(min_cell=5))
    assert slope == pytest.approx(
        LogisticRegression(alpha=0).fit(logits[:, None], found.labels).coef_[0, 0], abs=0.01
    )
    assert intercept == pytest.approx(
        brentq(lambda at: (expit(logits + at) - found.labels).sum(), -5, 5), abs=0.01
    )


def test_scores_that_separate_the_classes_have_no_slope():
    scores = np.linspace(0.1, 0.9, 20)
    found = Predictions((scores > 0.5).astype(np.int64), np.stack([1 - scores, scores], 1), np.arange(20))
    assert calibration_line(found.bins(min_cell=5))[0] is None


def test_net_benefit_from_bins_is_that_of_the_images():
    logits, found = overconfident()
    thresholds, sick = np.array([0.05, 0.2, 0.5]), found.labels == 1
    model, everybody = net_benefit(found.bins(min_cell=5), thresholds)
    for at, threshold in enumerate(thresholds):
        acts, odds = expit(logits) >= threshold, threshold / (1 - threshold)
        assert model[at] == pytest.approx((acts & sick).mean() - odds * (acts & ~sick).mean(), abs=0.006)
        assert everybody[at] == pytest.approx(sick.mean() - odds * (~sick).mean())


def test_rates_have_wilsons_interval_and_repeated_images_do_not_narrow_it():
    logits, found = overconfident()
    rates, sick = found.rates(), found.labels == 1
    assert (rates.positives, rates.negatives) == (sick.sum(), (~sick).sum())
    for interval, among, right in [
        (rates.sensitivity_interval, sick, logits >= 0),
        (rates.specificity_interval, ~sick, logits < 0),
        (rates.ppv_interval, logits >= 0, sick),
        (rates.npv_interval, logits < 0, ~sick),
    ]:
        assert interval == pytest.approx(
            binomtest(right[among].sum(), among.sum()).proportion_ci(method="wilson")
        )
    repeated = found.select(np.repeat(np.arange(400), 4)).rates()
    assert repeated.sensitivity_interval == pytest.approx(rates.sensitivity_interval)


def test_a_class_with_too_few_patients_is_not_counted():
    labels, scores = np.int64([1, 1] + [0] * 18), np.linspace(0.1, 0.9, 20)
    rates = Predictions(labels, np.stack([1 - scores, scores], 1), np.arange(20), min_patients=5).rates()
    assert (rates.positives, rates.negatives, rates.specificity_interval) == (None, None, None)


def test_only_sites_that_differ_beyond_chance_are_heterogeneous():
    def sites(*aucs):
        return heterogeneity([auc_interval_from_counts(auc, 100, 200) for auc in aucs])

    (alike, alike_p), (unlike, unlike_p) = sites(0.89, 0.9, 0.91), sites(0.7, 0.9, 0.95)
    assert alike == 0 and alike_p > 0.5 and unlike > 0.9 and unlike_p < 0.001
