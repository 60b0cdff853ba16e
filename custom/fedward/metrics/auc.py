"""AUC, and an interval that resamples patients."""

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

RESAMPLES = 1000


def auc(
    labels: NDArray[np.int64], probabilities: NDArray[np.float64], weights: NDArray[np.int64] | None = None
) -> float | None:
    """Of the last class when there are two; else the mean of each present class against the rest.

    None when fewer than two classes are present.
    """
    present = np.unique(labels if weights is None else labels[weights > 0])
    if len(present) < 2:
        return None
    classes = present[1:] if probabilities.shape[1] == 2 else present
    return float(
        np.mean([roc_auc_score(labels == k, probabilities[:, k], sample_weight=weights) for k in classes])
    )


def auc_interval(
    labels: NDArray[np.int64], probabilities: NDArray[np.float64], groups: NDArray[np.int64], *, seed: int
) -> tuple[float, float] | None:
    """The 95% percentile bootstrap over groups: a patient's images are drawn together."""
    names, group_of = np.unique(groups, return_inverse=True)
    random = np.random.default_rng(seed)
    draws = (
        np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))
        for _ in range(RESAMPLES)
    )
    values = [value for drawn in draws if (value := auc(labels, probabilities, drawn[group_of])) is not None]
    if not values:
        return None
    low, high = np.quantile(values, [0.025, 0.975])
    return float(low), float(high)
