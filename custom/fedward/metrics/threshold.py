"""A model's calibration and threshold, from the sites' binned validation scores."""

import math
from collections.abc import Sequence

import numpy as np
import scipy  # loads scipy.optimize on first use, which prediction never makes
from scipy.special import betainc, expit

from fedward.metrics.bins import points
from fedward.metrics.lesions import spent_cases
from fedward.metrics.pooling import choose_pooling
from fedward.metrics.summaries import Bin, CalibrationScores, Decision

# How sure it must be that new patients get the sensitivity. We promise 80%: the rest allows for the bins' rounding.
CONFIDENCE = 0.85
SLOPES = (0.05, 10.0)


def decide(
    sites: Sequence[CalibrationScores], *, sensitivity: float | None, no_lesion_below: float | None = None
) -> Decision:
    """Platt's calibration, and the highest threshold that is likely to reach `sensitivity` on new patients.

    The cancers that `no_lesion_below` dismisses are missed too. It is dropped if the sensitivity leaves no room for them.
    """
    # A site that sent one class alone would shift the prevalence.
    whole = [one for site in sites if site.has_both_classes for one in site.bins]
    slope, intercept = _platt(whole) if whole else (1.0, 0.0)
    held_out = [one for site in sites for one in site.bins]
    cut, cases, needed = -intercept / slope, None, None
    if sensitivity is not None:
        cases, needed = math.floor(sum(site.cases for site in sites)), cases_needed(sensitivity)
        rank: float = allowed_rank(cases, sensitivity)
        # Order statistics of two scores add up (Tukey's equivalent blocks), each as a share of its own sample.
        patients = max(sum(site.cancer_patients for site in sites), cases)
        spent = (cases + 1) * spent_cases(patients) / (patients + 1)
        if no_lesion_below is not None and rank - spent >= 1:
            rank -= spent
        elif rank:
            no_lesion_below = None
        # With too few cases, the best that can be done is to miss none of those at hand.
        known = held_out if rank else held_out + [one for site in sites for one in site.with_training]
        scores, _, positives = points(known)
        if positives.any():
            share = (rank - 0.5) / cases if rank else 0
            cut = scores[(positives.cumsum() > share * positives.sum()).argmax()] - 0.01
    scores, negatives, positives = points(held_out)
    return Decision(
        slope=slope,
        intercept=intercept,
        threshold=float(expit(slope * cut + intercept)),
        sensitivity=round(positives[scores >= cut].sum() / positives.sum(), 4) if positives.any() else None,
        specificity=round(negatives[scores < cut].sum() / negatives.sum(), 4) if negatives.any() else None,
        cases=cases,
        cases_needed=needed,
        no_lesion_below=no_lesion_below,
        pooling=choose_pooling(sites, cut=cut, sensitivity=sensitivity),
    )


def allowed_rank(cases: int, sensitivity: float) -> int:
    """The highest of the cases' scores, counted from the lowest, that may be the threshold. 0 if none may.

    Whatever the scores' distribution, the share of new cases below the kth lowest of n follows Beta(k, n - k + 1).
    This is the umbrella algorithm of Tong, Feng and Li (Sci Adv 2018, 4:eaao1659).
    """
    ranks = np.arange(1, cases + 1)
    return int((betainc(ranks, cases - ranks + 1, 1 - sensitivity) >= CONFIDENCE).sum())


def cases_needed(sensitivity: float) -> int | None:
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(sensitivity)) if sensitivity < 1 else None


def _platt(bins: Sequence[Bin]) -> list[float]:
    logits, negatives, positives = points(bins)
    # Platt's softened targets keep the slope finite when the classes do not overlap.
    target = positives * (positives.sum() + 1) / (positives.sum() + 2) + negatives / (negatives.sum() + 2)

    def loss(line: np.ndarray) -> float:
        fitted = line[0] * logits + line[1]
        return float(((negatives + positives) * np.logaddexp(0, fitted) - target * fitted).sum())

    return scipy.optimize.minimize(loss, [1.0, 0.0], bounds=[SLOPES, (None, None)]).x.tolist()
