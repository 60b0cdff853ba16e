"""A comparison's figures: each arm over its folds and seeds, and the paired differences between arms."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedward.core import packing
from fedward.core.comparison import Cell
from fedward.core.errors import InputError
from fedward.core.run_folder import RESAMPLES, read_results
from fedward.metrics.bootstrap import interval


@dataclass(frozen=True)
class Score:
    """One site's test in one run. Each array holds the figure, then its resamples."""

    auc: NDArray[np.float64]
    accuracy: NDArray[np.float64]
    images: int


# By site, then by fold and seed.
Scores = dict[str, dict[tuple[int, int], Score]]


def read_scores(folder: Path, cells: Iterable[Cell]) -> Scores:
    """A test whose AUC is undefined or withheld is left out."""
    scores: Scores = defaultdict(dict)
    for cell in cells:
        sites, stored = (
            read_results(folder / cell.folder)["test"]["sites"],
            packing.load(folder / cell.folder / RESAMPLES, packing.Stored),
        )
        if stored is None:
            raise InputError(f"{folder / cell.folder} is damaged. Remove it, and run the comparison again.")
        for site in cell.scored:
            if (figures := sites[site])["auc"] is not None:
                scores[site][cell.fold, cell.seed] = Score(
                    np.append(figures["auc"], stored.arrays[f"{site}/auc"]),
                    np.append(figures["accuracy_at_half"], stored.arrays[f"{site}/accuracy"]),
                    figures["images"],
                )
    return dict(scores)


def differences(arm: Scores, reference: Scores) -> Scores:
    """Both were scored on the same draws of the same patients, so most of the noise cancels."""
    paired = {
        site: {
            run: Score(one.auc - other.auc, one.accuracy - other.accuracy, one.images)
            for run, one in runs.items()
            if (other := reference.get(site, {}).get(run))
        }
        for site, runs in arm.items()
    }
    return {site: runs for site, runs in paired.items() if runs}


def summarise(scores: Scores, *, signed: bool = False) -> dict[str, Any]:
    """Folds hold different patients and draw apart; seeds share their draws. So a plain mean of resamples is right."""

    def estimate(
        parts: Sequence[NDArray[np.float64]], weights: Sequence[int] | None = None
    ) -> dict[str, Any]:
        if not parts:
            return {"value": None, "interval": None}
        mean = np.average(parts, axis=0, weights=weights)
        return {"value": float(mean[0]), "interval": interval(mean[1:], low=-1 if signed else 0)}

    def accuracy(tests: Sequence[Score]) -> dict[str, Any]:
        return estimate([test.accuracy for test in tests], [test.images for test in tests])

    by_site = {site: list(runs.values()) for site, runs in sorted(scores.items())}
    by_run: dict[tuple[int, int], list[float]] = defaultdict(list)
    for runs in scores.values():
        for run, test in runs.items():
            by_run[run].append(test.auc[0])
    return {
        "sites": {
            site: {"auc": estimate([test.auc for test in tests]), "accuracy": accuracy(tests)}
            for site, tests in by_site.items()
        },
        "auc": estimate([np.mean([test.auc for test in tests], axis=0) for tests in by_site.values()]),
        "accuracy": accuracy([test for tests in by_site.values() for test in tests]),
        "mean_auc_by_run": {
            f"fold {fold}, seed {seed}": float(np.mean(v)) for (fold, seed), v in sorted(by_run.items())
        },
    }
