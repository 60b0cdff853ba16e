"""AUC, and an interval that resamples patients.

scikit-learn gives the same AUC, but sorts and validates anew for each of a thousand resamples.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 1000
Labels = NDArray[np.int64]


def auc(labels: Labels, probabilities: NDArray[np.float64]) -> float | None:
    """The mean over the present classes of each one's AUC against the rest. None with fewer than two."""
    return _weighted_auc(labels, probabilities)(np.ones(len(labels)))


def auc_interval(
    labels: Labels, probabilities: NDArray[np.float64], groups: Labels, *, seed: int
) -> tuple[float, float] | None:
    """The 95% percentile bootstrap over groups: a patient's images are drawn together."""
    names, group_of = np.unique(groups, return_inverse=True)
    random, with_weights = np.random.default_rng(seed), _weighted_auc(labels, probabilities)
    draws = (random.multinomial(len(names), np.full(len(names), 1 / len(names))) for _ in range(RESAMPLES))
    values = [value for drawn in draws if (value := with_weights(drawn[group_of].astype(float))) is not None]
    if not values:
        return None
    low, high = np.quantile(values, [0.025, 0.975])
    return float(low), float(high)


def _weighted_auc(
    labels: Labels, probabilities: NDArray[np.float64]
) -> Callable[[NDArray[np.float64]], float | None]:
    classes = [1] if probabilities.shape[1] == 2 else range(probabilities.shape[1])
    ranked = [(labels == k, np.unique(probabilities[:, k], return_inverse=True)[1]) for k in classes]

    def with_weights(weights: NDArray[np.float64]) -> float | None:
        values = []
        for is_class, rank in ranked:
            positive, negative = np.bincount(rank, weights * is_class), np.bincount(rank, weights * ~is_class)
            if pairs := positive.sum() * negative.sum():
                values.append(positive @ (negative.cumsum() - negative / 2) / pairs)  # a tie counts half
        return float(np.mean(values)) if values else None

    return with_weights
