"""Fix a model's calibration and threshold on validation data, then test it, from the sites' counts alone."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedward.core.figures import RESAMPLES, Decision, Familiar
from fedward.core.messages import Calibrate, Calibration, Evaluate, Figures
from fedward.core.model_folder import ModelCard
from fedward.core.packing import Arrays, with_prefix
from fedward.metrics import bins
from fedward.metrics.intervals import Estimate, mean_auc
from fedward.metrics.threshold import decide
from fedward.server.roster import Answers, Roster
from fedward.server.state import mean_of


@dataclass(frozen=True)
class Evaluation:
    roster: Roster
    frozen: str
    look: str | None
    weights: Arrays

    def calibrate(self, reference: tuple[float, ...]) -> tuple[Decision, tuple[Familiar, ...], list[str]]:
        """Also returns a note for each site that had no part in it."""
        study = self.roster.study
        request = Calibrate(
            study=study, frozen=self.frozen, look=self.look, reference=reference, arrays=self.weights
        )
        answers = self.roster.ask(request, Calibration)
        answers.require(self.roster.quorum, "Calibration")
        familiar = tuple(Familiar(**dict(it.distances)) for it in answers.given.values() if it.distances)
        if len(study.classes) > 2:
            return Decision(), familiar, []
        decision = decide(
            [it.scores for it in answers.given.values()], sensitivity=study.evaluation.sensitivity
        )
        notes = [
            f"{site} had no part in calibration or the threshold: it {why}"
            for site, why in answers.missed.items()
        ]
        for site, answer in answers.given.items():
            if not answer.scores.has_both_classes:
                lost = (
                    "calibration"
                    if answer.scores.cases
                    else "calibration, and does not count towards the threshold's sensitivity"
                )
                notes.append(
                    f"{site} has too few validation patients of a class to release their scores. It had no part in {lost}."
                )
        if not decision.is_calibrated:
            notes.append(
                "The probabilities are not calibrated, since no site has enough validation patients of both classes."
            )
        return decision, familiar, notes

    def test(self, card: ModelCard) -> Answers[Figures]:
        roster = self.roster
        request = Evaluate(
            study=roster.study,
            frozen=self.frozen,
            look=self.look,
            decision=card.decision,
            trained_on=card.cohorts,
            trained_in=card.study.name,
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
    aucs = [
        Estimate(it.auc, *it.auc_interval) for it in sites.values() if it.auc is not None and it.auc_interval
    ]
    counts = [one for figures in sites.values() for one in figures.bins]
    images = [figures.images for figures in sites.values()]
    return {
        "mean_auc": mean_of([figures.auc for figures in sites.values()]),
        "mean_auc_interval": mean_auc(aucs)[1:] if aucs else None,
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
