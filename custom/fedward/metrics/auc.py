"""AUC with a weight on each image.

scikit-learn gives the same AUC, but sorts and validates anew for each of a thousand resamples.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Labels = NDArray[np.int64]
Statistic = Callable[[NDArray[np.float64]], float | None]


def auc(labels: Labels, probabilities: NDArray[np.float64]) -> float | None:
    """The mean over the present classes of each one's AUC against the rest. None with fewer than two."""
    return weighted_auc(labels, probabilities)(np.ones(len(labels)))


def weighted_auc(labels: Labels, probabilities: NDArray[np.float64]) -> Statistic:
    classes = [1] if probabilities.shape[1] == 2 else range(probabilities.shape[1])
    ranked = [(labels == k, np.unique(probabilities[:, k], return_inverse=True)[1]) for k in classes]

    def with_weights(weights: NDArray[np.float64]) -> float | None:
        values = []
        for is_class, rank in ranked:
            positive, negative = np.bincount(rank, weights * is_class), np.bincount(rank, weights * ~is_class)
            if pairs := positive.sum() * negative.sum():
                values.append(positive @ (negative.cumsum() - negative / 2) / pairs)  # a tie counts half
        return min(float(sum(values)) / len(values), 1.0) if values else None

    return with_weights
