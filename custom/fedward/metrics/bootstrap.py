"""Intervals that resample patients."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from fedward.core.figures import RESAMPLES
from fedward.metrics.auc import Labels, Statistic


def resample(statistics: Sequence[Statistic], groups: Labels, *, seed: int) -> NDArray[np.float64]:
    """Each statistic (S, 1000) over draws of whole groups, all of which must be defined on the full set.

    The draws depend on the labels, groups and seed alone, so two models' values pair up. Plain percentiles are
    too narrow for a few dozen patients, so the values are spread out as Student's t is wider than the normal
    (Hesterberg, arXiv:1411.5279).
    """
    names, group_of = np.unique(groups, return_inverse=True)
    random, count = np.random.default_rng(seed), len(names)
    rows: list[list[float | None]] = []
    while len(rows) < RESAMPLES:
        weights = np.bincount(random.integers(count, size=count), minlength=count)[group_of].astype(float)
        if None not in (row := [statistic(weights) for statistic in statistics]):
            rows.append(row)
    whole = np.array([statistic(np.ones(len(groups))) for statistic in statistics], float)[:, None]
    widening = np.sqrt(count / (count - 1)) * stdtrit(count - 1, 0.975) / ndtri(0.975) if count > 1 else 1
    return whole + widening * (np.array(rows, float).T - whole)


def interval(values: NDArray[np.floating], *, low: float = 0.0) -> tuple[float, float]:
    """The middle 95%, within `low` and 1."""
    lower, upper = np.quantile(values, [0.025, 0.975]).clip(low, 1).tolist()
    return lower, upper
