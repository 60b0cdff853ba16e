"""Figures over resamples of patients."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedward.core.figures import RESAMPLES
from fedward.metrics.auc import Labels, Statistic


def resample(statistics: Sequence[Statistic], groups: Labels, *, seed: int) -> NDArray[np.float64]:
    """Each statistic (S, 1000) over draws of whole groups, all of which must be defined on the full set.

    The draws depend on the labels, groups and seed alone, so they show how two models' errors go together.
    """
    names, group_of = np.unique(groups, return_inverse=True)
    random, count = np.random.default_rng(seed), len(names)
    rows: list[list[float | None]] = []
    while len(rows) < RESAMPLES:
        weights = np.bincount(random.integers(count, size=count), minlength=count)[group_of].astype(float)
        if None not in (row := [statistic(weights) for statistic in statistics]):
            rows.append(row)
    return np.array(rows, float).T
