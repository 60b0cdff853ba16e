"""Two-class scores as bins of several patients of one class, and the curves that can be drawn from such bins.

scikit-learn's curves and calibration would save a few lines here, and add over a second of imports to each report.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import scipy  # loads scipy.optimize on first use
from numpy.typing import NDArray
from scipy.special import expit, logit, ndtri

from fedward.metrics.auc import Labels, weighted_auc
from fedward.metrics.summaries import MAX_BINS, Bin

Floats = NDArray[np.float64]
LIMIT = 30.0
_MOST_POINTS = 50


def log_odds(probabilities: Floats) -> Floats:
    return logit(probabilities).clip(-LIMIT, LIMIT)


def binned(label: int, logits: Floats, groups: Labels, *, min_patients: int) -> list[Bin]:
    """One class's images from the lowest score up, in bins of `min_patients` or more. Empty if it has fewer."""
    parts: list[list[int]] = [[]]
    patients: set[int] = set()
    for row in np.argsort(logits, kind="stable").tolist():
        parts[-1].append(row)
        patients.add(groups[row])
        if len(patients) >= min_patients and len(parts[-1]) >= 2 * len(logits) / MAX_BINS:
            parts, patients = [*parts, []], set()
    rest = parts.pop()
    if parts:
        parts[-1] += rest
    return [
        Bin(
            logit=logits[rows].mean().round(3),
            spread=logits[rows].std().round(2),
            negatives=len(rows) * (1 - label),
            positives=len(rows) * label,
        )
        for rows in parts
    ]


def points(bins: Sequence[Bin]) -> tuple[Floats, Floats, Floats]:
    """Log-odds in rising order that stand for the binned images, and how many negatives and positives each is.

    Within a bin, the scores are taken to be normal, with its mean and spread.
    """
    rows = [np.zeros((0, 3))]
    for one in bins:
        offsets = _normal_scores(min(one.negatives + one.positives, _MOST_POINTS))
        shares = np.full((len(offsets), 2), (one.negatives, one.positives)) / max(len(offsets), 1)
        rows.append(np.column_stack([one.logit + one.spread * offsets, shares]))
    found = np.concatenate(rows)
    scores, negatives, positives = found[found[:, 0].argsort(kind="stable")].T
    return scores, negatives, positives


@cache
def _normal_scores(count: int) -> Floats:
    scores = ndtri((np.arange(count) + 0.5) / count)
    return scores / scores.std() if count > 1 else scores


def auc_of(bins: Sequence[Bin]) -> float | None:
    scores, negatives, positives = points(bins)
    labels = np.repeat([0, 1], len(scores))
    return weighted_auc(labels, np.tile(scores, (2, 2)).T)(np.concatenate([negatives, positives]))


def roc_of(bins: Sequence[Bin]) -> tuple[Floats, Floats]:
    """False and true positive rates, from (0, 0) to (1, 1)."""
    false, true = (np.append(0, count[::-1].cumsum() / max(count.sum(), 1)) for count in points(bins)[1:])
    return false, true


def reliability(bins: Sequence[Bin], *, parts: int = 5) -> tuple[Floats, ...]:
    """The mean probability, the share of positives and the number of images, in a few groups of about equal size."""
    scores, negatives, positives = points(bins)
    sizes = negatives + positives
    part = np.unique((sizes.cumsum() - sizes / 2) * parts // sizes.sum(), return_inverse=True)[1]
    images = np.bincount(part, sizes).astype(float)
    return np.bincount(part, expit(scores) * sizes) / images, np.bincount(part, positives) / images, images


def calibration_error(bins: Sequence[Bin]) -> float | None:
    if not bins:
        return None
    predicted, observed, images = reliability(bins)
    return float(np.average(np.abs(predicted - observed), weights=images))


def calibration_line(bins: Sequence[Bin]) -> tuple[float | None, float]:
    """The calibration slope, and the intercept at a slope of 1. Ideally they are 1 and 0.

    There is no slope if the scores separate the classes, since no line is then steep enough.
    """
    scores, negatives, positives = points(bins)

    def fit(columns: Floats, offset: Floats | float) -> Floats:
        def loss(weights: Floats) -> float:
            logits = columns @ weights + offset
            return float(positives @ np.logaddexp(0, -logits) + negatives @ np.logaddexp(0, logits))

        return scipy.optimize.minimize(loss, np.zeros(columns.shape[1])).x

    ones = np.ones((len(scores), 1))
    slope = fit(np.column_stack([scores, ones]), 0.0)[0] if 0 < (auc_of(bins) or 0) < 1 - 1e-9 else None
    return slope and float(slope), float(fit(ones, scores)[0])


def net_benefit(bins: Sequence[Bin], thresholds: Floats) -> tuple[Floats, Floats]:
    """Of acting on the model at each threshold, and of acting on every image."""
    scores, negatives, positives = points(bins)
    acts, odds, total = (
        scores >= logit(thresholds)[:, None],
        thresholds / (1 - thresholds),
        (negatives + positives).sum(),
    )
    return (acts @ positives - odds * (acts @ negatives)) / total, (
        positives.sum() - odds * negatives.sum()
    ) / total
