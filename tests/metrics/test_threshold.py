import numpy as np
import pytest
from scipy import stats
from scipy.special import logit, ndtr

from fedward.metrics.threshold import allowed_rank, cases_needed, decide
from support.simulation import patients_and_noise, predictions_of

SHAPES = {"normal": stats.norm(1.5, 1.5), "skewed": stats.gumbel_l(2, 1.2), "heavy": stats.t(3, 1.5)}


def reached(random, cases_by_site, shape, likeness):
    """The sensitivity that new patients get."""
    sites = []
    for cases in cases_by_site:
        groups, noise = patients_and_noise(random, 2 * cases, likeness)
        logits = np.where(groups < cases, SHAPES[shape].ppf(ndtr(noise)), noise - 1)
        sites.append(predictions_of(groups < cases, logits, groups, min_patients=5).calibration_scores())
    decision = decide(sites, sensitivity=0.9)
    return SHAPES[shape].sf((logit(decision.threshold) - decision.intercept) / decision.slope)


@pytest.mark.parametrize(
    ("cases_by_site", "shape", "likeness"),
    [
        ([21], "normal", 0),
        ([7, 7, 7], "skewed", 0),
        ([20, 14], "heavy", 0),
        ([10, 10], "normal", 0.7),
        ([60, 40], "normal", 0),
    ],
)
def test_new_patients_get_the_sensitivity_in_four_studies_of_five(cases_by_site, shape, likeness):
    random = np.random.default_rng(0)
    found = np.array([reached(random, cases_by_site, shape, likeness) for _ in range(250)])
    assert (found >= 0.9).mean() >= 0.8
    assert np.median(found) < 0.98  # and not by calling everybody ill


def test_the_rank_is_that_of_the_binomial_distribution():
    assert (cases_needed(0.9), allowed_rank(18, 0.9), allowed_rank(19, 0.9)) == (19, 0, 1)
    rank = allowed_rank(200, 0.9)
    assert stats.binom.sf(rank - 1, 200, 0.1) >= 0.85 > stats.binom.sf(rank, 200, 0.1)


def test_too_few_cases_give_the_number_that_is_needed():
    site = predictions_of(np.arange(16) >= 8, np.linspace(-3, 3, 16), np.arange(16))
    decision = decide([site.calibration_scores()], sensitivity=0.9)
    assert decision.sensitivity == 1
    assert "needs 19 ill patients" in decision.caution(("well", "ill"), 0.9)
