"""Two-class scores as counts in bins of several patients, and all that the server works out from such counts."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, logit

from fedward.core.figures import MAX_BINS, Bin, Decision
from fedward.metrics.auc import Labels, weighted_auc

# Edges lie on a fixed grid of log-odds, so that none is an image's score.
GRID, LIMIT = 1 / 16, 30.0
SLOPES = (0.05, 10.0)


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
            probability=probabilities[rows].mean().round(6),
            negatives=int((labels[rows] == 0).sum()),
            positives=int(labels[rows].sum()),
        )
        for low, rows in zip(lows, parts, strict=True)
    ]


def _columns(bins: Sequence[Bin], *names: str) -> list[NDArray[np.float64]]:
    return [np.array([getattr(one, name) for one in bins], float) for name in names]


def decide(bins: Sequence[Bin], *, sensitivity: float | None) -> Decision:
    """Platt's calibration, and the highest threshold that is sure to reach `sensitivity` on these images."""
    lows, logits, negatives, positives = _columns(bins, "low", "logit", "negatives", "positives")
    if not (negatives.sum() and positives.sum()):
        return Decision()
    # Platt's softened targets keep the slope finite when the classes do not overlap.
    target = positives * (positives.sum() + 1) / (positives.sum() + 2) + negatives / (negatives.sum() + 2)

    def loss(line: NDArray[np.float64]) -> float:
        fitted = line[0] * logits + line[1]
        return float(((negatives + positives) * np.logaddexp(0, fitted) - target * fitted).sum())

    slope, intercept = minimize(loss, [1.0, 0.0], bounds=[SLOPES, (None, None)]).x.tolist()
    if sensitivity is None:
        cut = -intercept / slope
    else:
        cut = max(low for low in lows if positives[lows >= low].sum() >= sensitivity * positives.sum() - 1e-9)
    return Decision(
        slope=slope,
        intercept=intercept,
        threshold=float(expit(slope * cut + intercept)) if cut > -LIMIT else 0.0,
        sensitivity=positives[(lows if sensitivity else logits) >= cut].sum() / positives.sum(),
        specificity=negatives[logits < cut].sum() / negatives.sum(),
    )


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
