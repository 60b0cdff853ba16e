"""benchmarks/promises.py runs a wider grid."""

import numpy as np
import pytest
from scipy.stats import binomtest

from fedward.metrics import intervals
from fedward.metrics.intervals import Estimate
from support.simulation import normal_scores, predictions_of


def estimate(found):
    return Estimate(found.auc, *intervals.auc_interval(found.labels, found.probabilities, found.groups))


def covered(draw, truth, count):
    random = np.random.default_rng(0)
    return np.mean([(one := draw(random)).low <= truth <= one.high for _ in range(count)])


@pytest.mark.parametrize(
    ("positives", "negatives", "auc", "likeness"),
    [
        (5, 45, 0.9, 0),
        (5, 45, 0.98, 0),
        (10, 20, 0.95, 0),
        (100, 150, 0.7, 0),
        (5, 20, 0.7, 0.5),
        (30, 60, 0.95, 0.8),
    ],
)
def test_the_interval_covers_the_true_auc_95_times_in_100(positives, negatives, auc, likeness):
    share = covered(
        lambda random: estimate(normal_scores(random, positives, negatives, auc, likeness)), auc, 1000
    )
    assert 0.93 <= share <= 0.98


def test_so_does_that_of_the_mean_over_sites():
    def draw(random):
        sites = [(5, 10, 0.95, 0.5), (20, 40, 0.9, 0), (10, 30, 0.85, 0)]
        return intervals.mean_auc([estimate(normal_scores(random, *site)) for site in sites])

    assert 0.93 <= covered(draw, 0.9, 600) <= 0.98


def test_a_perfect_auc_has_a_lower_bound_that_rises_with_the_patients_and_widens_the_mean():
    few, many = (
        estimate(predictions_of(np.arange(n) >= n / 2, np.linspace(-1, 1, n), np.arange(n)))
        for n in (10, 200)
    )
    assert 0.5 < few.low < 0.85 < 0.98 < many.low < 1 == few.high
    assert intervals.mean_auc([few, many]).low < 0.95


@pytest.mark.parametrize(("right", "count"), [(0, 9), (7, 10), (40, 40)])
def test_wilsons_interval_is_scipys(right, count):
    expected = binomtest(right, count).proportion_ci(method="wilson")
    assert intervals.share_estimate(right / count, count)[1:] == pytest.approx(tuple(expected), abs=1e-12)
