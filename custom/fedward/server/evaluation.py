"""Fix a model's calibration and threshold on validation data, then test it, from the sites' counts alone."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedward.core.figures import RESAMPLES, Decision, Familiar
from fedward.core.messages import Calibrate, Calibration, Evaluate, Figures
from fedward.core.packing import Arrays, with_prefix
from fedward.metrics import bins, bootstrap
from fedward.server.roster import Answers, Roster
from fedward.server.state import mean_of


@dataclass(frozen=True)
class Evaluation:
    roster: Roster
    frozen: str
    look: str | None
    weights: Arrays

    def calibrate(self, *, width: int) -> tuple[Decision, tuple[Familiar, ...]]:
        study = self.roster.study

        def vet(site: str, answer: Calibration) -> str | None:
            return (
                "sent malformed figures."
                if answer.familiar and len(answer.familiar.centre) != width
                else None
            )

        request = Calibrate(study=study, frozen=self.frozen, look=self.look, arrays=self.weights)
        answers = self.roster.ask(request, Calibration, vet=vet)
        answers.require(self.roster.quorum, "Calibration")
        counts = [one for answer in answers.given.values() for one in answer.bins]
        familiar = tuple(answer.familiar for answer in answers.given.values() if answer.familiar)
        return bins.decide(counts, sensitivity=study.evaluation.sensitivity), familiar

    def test(self, decision: Decision, *, trained_on: Mapping[str, str]) -> Answers[Figures]:
        """`trained_on` has the cohort of each site that the model has learned from."""
        roster, study = self.roster, self.roster.study
        unseen = tuple(
            site
            for site in roster.testers
            if site not in trained_on and roster.members[site].cohort not in trained_on.values()
        )
        if study.evaluation.images == "test" or study.harmonised:  # a translator has seen the other splits
            unseen = ()
        request = Evaluate(
            study=study,
            frozen=self.frozen,
            look=self.look,
            decision=decision,
            unseen=unseen,
            arrays=self.weights,
        )
        answers = roster.ask(request, Figures, vet=_vet_figures, sites=roster.testers)
        answers.require(min(roster.quorum, len(roster.testers)), "The test")
        return answers


def _vet_figures(site: str, answer: Figures) -> str | None:
    wanted: Collection[str] = set() if answer.figures.auc is None else {"auc", "accuracy"}
    fit = all(
        a.shape == (RESAMPLES,) and a.dtype == np.float32 and np.isfinite(a).all()
        for a in answer.arrays.values()
    )
    return None if fit and answer.arrays.keys() == wanted else "sent malformed figures."


def resamples_of(test: Answers[Figures]) -> Arrays:
    return {
        name: a for site, answer in test.given.items() for name, a in with_prefix(site, answer.arrays).items()
    }


def summarise(test: Answers[Figures]) -> dict[str, Any]:
    sites = {site: answer.figures for site, answer in test.given.items()}
    resampled = [answer.arrays["auc"] for answer in test.given.values() if answer.arrays]
    counts = [one for figures in sites.values() for one in figures.bins]
    images = [figures.images for figures in sites.values()]
    return {
        "mean_auc": mean_of([figures.auc for figures in sites.values()]),
        "mean_auc_interval": bootstrap.interval(np.mean(resampled, axis=0)) if resampled else None,
        "overall": {
            "auc": bins.auc_of(counts) if all(figures.bins for figures in sites.values()) else None,
            **{
                name: float(
                    np.average([getattr(figures, name) for figures in sites.values()], weights=images)
                )
                for name in ("accuracy", "accuracy_at_half", "brier")
            },
            "images": sum(images),
            "patients": sum(figures.patients for figures in sites.values()),
        },
        "sites": {site: figures.model_dump(mode="json") for site, figures in sites.items()},
        "missed": test.missed,
    }
