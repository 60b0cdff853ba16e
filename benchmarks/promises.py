"""How often the intervals and the threshold keep their promises, in simulation: python benchmarks/promises.py"""

import itertools
import sys
from pathlib import Path

import numpy as np
from scipy.special import ndtri

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from fedward.metrics import intervals
from metrics.test_intervals import covered, estimate
from metrics.test_threshold import SHAPES, reached
from support.simulation import normal_scores, predictions_of

SIZES, AUCS = [(5, 10), (5, 45), (10, 20), (20, 80), (100, 200)], [0.7, 0.9, 0.95, 0.98]


def difference(random, positives, negatives, auc):
    """Of two models whose scores correlate at 0.8, and whose true AUCs differ by 0.05."""
    labels, groups = np.arange(positives + negatives) < positives, np.arange(positives + negatives)
    noise = random.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], len(labels)).T
    both = [
        predictions_of(labels, own + labels * 2**0.5 * ndtri(true), groups)
        for own, true in zip(noise, (auc, auc - 0.05), strict=True)
    ]
    correlation = intervals.correlations(np.array([it.resamples["auc"] for it in both]), unknown=0.5)[0, 1]
    return intervals.auc_difference(*map(estimate, both), correlation)


def show(name, shares):
    print(f"{name}: {min(shares):.1%} to {max(shares):.1%}", flush=True)


if __name__ == "__main__":
    grid = [(*size, auc) for size, auc in itertools.product(SIZES, AUCS)]
    for likeness in (0, 0.5, 0.9):
        shares = [
            covered(lambda r, it=it, rho=likeness: estimate(normal_scores(r, *it, rho)), it[2], 2000)
            for it in grid
        ]
        show(f"A site's AUC, with a correlation of {likeness} within patients", shares)
    shares = [
        covered(
            lambda r, it=it: intervals.mean_auc([estimate(normal_scores(r, *it)) for _ in range(3)]),
            it[2],
            1000,
        )
        for it in grid
    ]
    show("The mean of three sites", shares)
    show(
        "A paired difference",
        [covered(lambda r, it=it: difference(r, *it), 0.05, 200) for it in grid[4:16:2]],
    )
    for cases in ([20], [7, 7, 7], [20, 14], [60, 40]):
        random = np.random.default_rng(0)
        runs = [
            np.array([reached(random, cases, shape, rho) for _ in range(500)])
            for shape in SHAPES
            for rho in (0, 0.7)
        ]
        show(
            f"The threshold reaches 90% with {cases} positives by site", [(run >= 0.9).mean() for run in runs]
        )
