"""From several images to one answer for an exam or a patient. The report and `predict` both use this."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from scipy.special import expit

from fedward.metrics.auc import Labels
from fedward.metrics.bins import Floats, auc_of, log_odds, points
from fedward.metrics.summaries import CalibrationScores, Pooling

# The mean must beat the highest score by this much in AUC, since it is the one that can hide a suspicious view.
MARGIN = 0.01


def numbered(keys: Iterable[Hashable]) -> Labels:
    """From 0, in the order in which they first appear."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def pool(
    probabilities: Floats, cases: Labels, lesions: Labels, rule: Pooling, dismissed: Sequence[bool] = ()
) -> Floats:
    """(N, K) to (cases, K). Both are numbered from 0, and `lesions` is equal for the images of one exam and side."""
    if rule == "mean" and probabilities.shape[1] == 2:
        empty = np.array(dismissed or [False] * len(lesions))
        # A view with no lesion says nothing about the one in the others. It counts only where there are no others.
        counted = ~empty | (np.bincount(lesions, ~empty) == 0)[lesions]
        # Of log-odds, so that calibration before or after gives the same.
        mean = expit(
            np.bincount(lesions, log_odds(probabilities[:, 1]) * counted) / np.bincount(lesions, counted)
        )
        probabilities = np.column_stack([1 - mean, mean])[lesions]
    worst = np.zeros((cases.max() + 1, probabilities.shape[1]))
    # For each class, the highest probability that an image has that class or a later one.
    np.maximum.at(worst, cases, probabilities[:, ::-1].cumsum(axis=1)[:, ::-1])
    return -np.diff(worst, axis=1, append=0)


def choose_pooling(sites: Sequence[CalibrationScores], *, cut: float, sensitivity: float | None) -> Pooling:
    """The mean, if it ranks validation patients better and still reaches `sensitivity` from the log-odds `cut`."""
    gains, sizes = [], []
    for site in sites:
        highest, mean = (auc_of(site.pooled.get(rule, ())) for rule in ("highest", "mean"))
        if highest is not None and mean is not None:
            gains.append(mean - highest)
            sizes.append(sum(one.positives + one.negatives for one in site.pooled["mean"]))
    if not gains or np.average(gains, weights=sizes) < MARGIN:
        return "highest"
    scores, _, positives = points([one for site in sites for one in site.pooled.get("mean", ())])
    return "mean" if positives[scores >= cut].sum() >= (sensitivity or 0) * positives.sum() else "highest"
