"""A comparison's figures: each arm over its folds and seeds, and the paired differences between arms."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedward.errors import InputError
from fedward.metrics import intervals
from fedward.metrics.intervals import Estimate
from fedward.report.migration import load_results
from fedward.storage import packing
from fedward.storage.comparison_plan import PlannedRun
from fedward.storage.run_folder import RESAMPLES

# Between two models' errors, where one makes none and the resamples cannot tell.
UNKNOWN_CORRELATION = 0.5


@dataclass(frozen=True)
class Score:
    """One site's test in one run."""

    auc: Estimate
    accuracy: float
    resamples: packing.Arrays  # of both
    images: int
    patients: int


# By site, then by fold and seed.
Scores = dict[str, dict[tuple[int, int], Score]]
Figure = tuple[Estimate, NDArray[np.float64]]  # with its resamples


def read_scores(folder: Path, cells: Iterable[PlannedRun]) -> Scores:
    """A test whose AUC is undefined or withheld is left out."""
    scores: Scores = defaultdict(dict)
    for cell in cells:
        sites = load_results(folder / cell.folder)["test"]["sites"]
        if (stored := packing.load(folder / cell.folder / RESAMPLES, packing.Stored)) is None:
            raise InputError(f"{folder / cell.folder} is damaged. Run the comparison again, which mends it.")
        for site in cell.scored:
            if (figures := sites[site])["auc"] is not None:
                scores[site][cell.fold, cell.seed] = Score(
                    Estimate(figures["auc"], *figures["auc_interval"]),
                    figures["accuracy_at_half"],
                    packing.under_prefix(site, stored.arrays),
                    figures["images"],
                    figures["patients"],
                )
    return dict(scores)


def summarise(
    arm: Scores, reference: Scores | None = None, *, outside: Collection[str] = ()
) -> dict[str, Any]:
    """An arm's figures, or its differences from a `reference` on the tests that both have.

    Sites that are `outside` the training have their own figures, and are in no mean.
    """
    if reference is not None:
        arm = {
            site: {run: own[run] for run in own if run in reference.get(site, {})}
            for site, own in arm.items()
        }
        arm = {site: runs for site, runs in arm.items() if runs}
        reference = {site: {run: reference[site][run] for run in runs} for site, runs in arm.items()}

    def estimate(
        figure: Callable[[Sequence[dict[tuple[int, int], Score]]], Figure], sites: Sequence[str]
    ) -> dict[str, Any]:
        if not sites:
            return {"value": None, "interval": None}
        found, resamples = figure([arm[site] for site in sites])
        if reference is not None:
            other, paired = figure([reference[site] for site in sites])
            correlation = intervals.correlations(np.array([resamples, paired]), unknown=UNKNOWN_CORRELATION)[
                0, 1
            ]
            difference = intervals.auc_difference if figure is _auc else intervals.share_difference
            found = difference(found, other, round(correlation, 9))
            own, theirs = (_by_seed(figure, [scores[site] for site in sites]) for scores in (arm, reference))
            found = intervals.with_luck_of_training(found, np.subtract(own, theirs).tolist())
        return {"value": found.value, "interval": (found.low, found.high)}

    def mean_auc_of(scores: Scores, run: tuple[int, int]) -> float:
        return float(
            np.mean([runs[run].auc.value for site, runs in scores.items() if run in runs and site in inside])
        )

    sites = sorted(arm)
    inside = [site for site in sites if site not in outside]
    return {
        "sites": {
            site: {"auc": estimate(_auc, [site]), "accuracy": estimate(_accuracy, [site])} for site in sites
        },
        "auc": estimate(_auc, inside),
        "accuracy": estimate(_accuracy, inside),
        "mean_auc_by_run": {
            f"fold {run[0]}, seed {run[1]}": mean_auc_of(arm, run)
            - (mean_auc_of(reference, run) if reference else 0)
            for run in sorted({run for site in inside for run in arm[site]})
        },
    }


def _by_seed(
    figure: Callable[[Sequence[dict[tuple[int, int], Score]]], Figure],
    sites: Sequence[dict[tuple[int, int], Score]],
) -> list[float]:
    """The figure as each seed alone gives it."""
    values = []
    for seed in sorted({seed for runs in sites for _, seed in runs}):
        own = [{run: score for run, score in runs.items() if run[1] == seed} for runs in sites]
        values.append(figure(list(filter(None, own)))[0].value)
    return values


def _folds(runs: dict[tuple[int, int], Score]) -> list[list[Score]]:
    """Folds test different patients. A fold's seeds test the same ones."""
    return [[runs[run] for run in runs if run[0] == fold] for fold in sorted({fold for fold, _ in runs})]


def _auc(sites: Sequence[dict[tuple[int, int], Score]]) -> Figure:
    """The mean over the sites of each one's mean over its folds."""
    parts, weights, resamples = [], [], []
    for folds in map(_folds, sites):
        for seeds in folds:
            parts.append(Estimate(*np.mean([test.auc for test in seeds], axis=0).tolist()))
            resamples.append(np.mean([test.resamples["auc"] for test in seeds], axis=0))
            weights.append(1 / len(folds))
    return intervals.mean_auc(parts, weights=weights), np.average(resamples, axis=0, weights=weights)


def _accuracy(sites: Sequence[dict[tuple[int, int], Score]]) -> Figure:
    """Over all their images."""
    folds = [seeds for runs in sites for seeds in _folds(runs)]
    images, patients = [seeds[0].images for seeds in folds], sum(seeds[0].patients for seeds in folds)
    share = float(np.average([np.mean([it.accuracy for it in seeds]) for seeds in folds], weights=images))
    drawn = [np.mean([it.resamples["accuracy"] for it in seeds], axis=0) for seeds in folds]
    resamples = np.average(drawn, axis=0, weights=images)
    # The number of independent images that would vary as much.
    size = min(share * (1 - share) / resamples.var(), sum(images)) if np.ptp(resamples) else patients
    return intervals.share_estimate(share, size), resamples
