"""Two-class scores as counts in bins of several patients, and all that the server works out from such counts."""

import itertools
from collections.abc import Sequence

import numpy as np
import scipy  # loads scipy.optimize on first use, which prediction never makes
from numpy.typing import NDArray
from scipy.special import expit, logit, ndtri, softmax

from fedward.core.figures import MAX_BINS, Bin, Decision
from fedward.metrics.auc import Labels, weighted_auc

# Edges lie on a fixed grid of log-odds, so that none is an image's score.
GRID, LIMIT = 1 / 16, 30.0
SLOPES = (0.05, 10.0)
_NORMAL = ndtri((np.arange(25) + 0.5) / 25)


def binned(
    labels: Labels, probabilities: NDArray[np.float64], groups: Labels, *, min_patients: int
) -> list[Bin]:
    """Neighbouring cells of the grid are joined until each bin holds `min_patients`. Empty if all hold fewer."""
    logits = logit(probabilities).clip(-LIMIT, LIMIT)
    cells = np.floor(logits / GRID)
    parts: list[NDArray[np.int64]] = []
    rest = np.zeros(0, np.int64)
    for cell in np.unique(cells):
        rest = np.concatenate([rest, np.flatnonzero(cells == cell)])
        if len(np.unique(groups[rest])) >= min_patients and len(rest) >= len(labels) / MAX_BINS:
            parts, rest = [*parts, rest], rest[:0]
    if not parts:
        return []
    parts[-1] = np.concatenate([parts[-1], rest])
    lows = [-LIMIT] + [
        (cells[below].max() + 1 + cells[above].min()) // 2 * GRID
        for below, above in itertools.pairwise(parts)
    ]
    return [
        Bin(
            low=low,
            logit=logits[rows].mean().round(4),
            spread=logits[rows].std().round(2),
            probability=probabilities[rows].mean().round(6),
            negatives=int((labels[rows] == 0).sum()),
            positives=int(labels[rows].sum()),
        )
        for low, rows in zip(lows, parts, strict=True)
    ]


def _columns(bins: Sequence[Bin], *names: str) -> list[NDArray[np.float64]]:
    return [np.array([getattr(one, name) for one in bins], float) for name in names]


def decide(bins: Sequence[Bin], *, sensitivity: float | None) -> Decision:
    """Platt's calibration, and the highest threshold that reaches `sensitivity` on these images."""
    lows, logits, spreads, negatives, positives = _columns(
        bins, "low", "logit", "spread", "negatives", "positives"
    )
    if not (negatives.sum() and positives.sum()):
        return Decision()
    slope, intercept = _platt(logits, negatives, positives)
    # A small site's bins are wide. Within each, scores are taken to be normal, with the positives towards the top.
    scores = np.maximum(logits[:, None] + spreads[:, None] * _NORMAL, lows[:, None])
    softness = np.logaddexp(0, slope * scores + intercept)
    positive = positives[:, None] * softmax(slope * scores - softness, axis=1) / positives.sum()
    negative = negatives[:, None] * softmax(-softness, axis=1) / negatives.sum()
    cut = -intercept / slope
    if sensitivity is not None:
        falling = np.argsort(-scores, axis=None)
        reached = (positive.ravel()[falling].cumsum() >= sensitivity - 1e-9).argmax()
        cut = np.floor(scores.ravel()[falling[reached]] / GRID - 0.01) * GRID
    return Decision(
        slope=slope,
        intercept=intercept,
        threshold=float(expit(slope * cut + intercept)),
        sensitivity=round(positive[scores >= cut].sum(), 4),
        specificity=round(negative[scores < cut].sum(), 4),
    )


def _platt(
    logits: NDArray[np.float64], negatives: NDArray[np.float64], positives: NDArray[np.float64]
) -> list[float]:
    # Platt's softened targets keep the slope finite when the classes do not overlap.
    target = positives * (positives.sum() + 1) / (positives.sum() + 2) + negatives / (negatives.sum() + 2)

    def loss(line: NDArray[np.float64]) -> float:
        fitted = line[0] * logits + line[1]
        return float(((negatives + positives) * np.logaddexp(0, fitted) - target * fitted).sum())

    return scipy.optimize.minimize(loss, [1.0, 0.0], bounds=[SLOPES, (None, None)]).x.tolist()


def auc_of(bins: Sequence[Bin]) -> float | None:
    """Each image counts as if it had its bin's mean score."""
    logits, negatives, positives = _columns(bins, "logit", "negatives", "positives")
    scores = np.tile(logits, (2, 2)).T
    return weighted_auc(np.repeat([0, 1], len(bins)), scores)(np.concatenate([negatives, positives]))


def roc_of(bins: Sequence[Bin]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """False and true positive rates, from (0, 0) to (1, 1)."""
    counts = _columns(sorted(bins, key=lambda one: -one.logit), "negatives", "positives")
    false, true = (np.concatenate([[0], count.cumsum() / max(count.sum(), 1)]) for count in counts)
    return false, true


def reliability(bins: Sequence[Bin], *, points: int = 5) -> tuple[NDArray[np.float64], ...]:
    """The mean probability, the share of positives and the number of images, in a few runs of about equal size."""
    ordered = sorted(bins, key=lambda one: one.probability)
    probabilities, negatives, positives = _columns(ordered, "probability", "negatives", "positives")
    sizes = negatives + positives
    run = np.unique((sizes.cumsum() - sizes / 2) * points // sizes.sum(), return_inverse=True)[1]
    images = np.bincount(run, sizes).astype(float)
    return np.bincount(run, probabilities * sizes) / images, np.bincount(run, positives) / images, images


def calibration_error(bins: Sequence[Bin]) -> float | None:
    if not bins:
        return None
    predicted, observed, images = reliability(bins)
    return float(np.average(np.abs(predicted - observed), weights=images))
