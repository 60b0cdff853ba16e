"""Fix a model's calibration and threshold on validation data, then test it, from the sites' counts alone."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from fedward.classifier.features import feature_source
from fedward.classifier.network import Classifier
from fedward.classifier.prediction import examine
from fedward.config.subgroups import Groups
from fedward.images import ImageSet
from fedward.metrics import bins
from fedward.metrics.across_sites import pooled_radiologist, pooled_subgroups
from fedward.metrics.feature_distances import reference_images
from fedward.metrics.intervals import Estimate, mean_auc
from fedward.metrics.lesions import FEWEST_CANCERS, NO_LESION, choose_cut_off
from fedward.metrics.summaries import RESAMPLES, Decision, FeatureStats, Metrics, SiteMetrics
from fedward.metrics.threshold import decide
from fedward.protocol.faults import Fault
from fedward.protocol.messages import Calibrate, Calibration, Evaluate, Evaluation
from fedward.server.participants import Answers
from fedward.server.site_classifiers import SiteClassifiers
from fedward.server.state import mean_of
from fedward.storage.model_folder import FirstTest, ModelCard
from fedward.storage.packing import Arrays, with_prefix


def calibrate(
    sites: SiteClassifiers, weights: Arrays, reference: tuple[float, ...]
) -> tuple[Decision, tuple[FeatureStats, ...], list[str]]:
    """The calibration and threshold, how the sites' images look, and a note for each site that had no part."""
    study, participants = sites.study, sites.participants
    answers = participants.ask(sites.request(Calibrate, weights, reference=reference), Calibration)
    answers.require(participants.quorum, "Calibration")
    stats = tuple(FeatureStats(**dict(it.distances)) for it in answers.given.values() if it.distances)
    if len(study.classes) > 2:
        return Decision(), stats, []
    scores = [it.scores for it in answers.given.values()]
    cut_off = choose_cut_off(scores) if study.may_dismiss else None
    decision = decide(scores, sensitivity=study.evaluation.sensitivity, no_lesion_below=cut_off)
    notes = [
        f"{site} had no part in calibration or the threshold: it {why}"
        for site, why in answers.missed.items()
    ]
    for site, answer in answers.given.items():
        if not answer.scores.has_both_classes:
            more = "" if answer.scores.cases else ", and does not count towards the threshold's sensitivity"
            notes.append(
                f"{site} has too few validation patients of a class to release their scores. It had no part in calibration{more}."
            )
    if study.may_dismiss and decision.no_lesion_below is None:
        why = (
            f"A safe cut-off needs {FEWEST_CANCERS} malignant validation patients, or about {6 * FEWEST_CANCERS} in all."
            if cut_off is None
            else "The sensitivity that was asked for leaves no room for a dismissed cancer."
        )
        notes.append(
            f"The model never answers '{NO_LESION}', so it gives a verdict on a normal scan too. {why}"
        )
    if not decision.is_calibrated:
        notes.append(
            "The probabilities are not calibrated, since no site has enough validation patients of both classes."
        )
    return decision, stats, notes


def reference_point(network: Classifier, weights: Arrays) -> tuple[float, ...]:
    """The point in feature space that sites measure their images from."""
    network.load(weights)
    images = feature_source(ImageSet.unlabelled(reference_images(network.config.input_size)), network)
    return tuple(
        examine(network, images, Decision(), members=False)
        .embeddings.mean(axis=0)
        .astype(float)
        .round(4)
        .tolist()
    )


def evaluate(sites: SiteClassifiers, weights: Arrays, card: ModelCard) -> Answers[Evaluation]:
    participants = sites.participants
    request = sites.request(
        Evaluate,
        weights,
        decision=card.decision,
        trained_on=card.cohorts,
        trained_in=card.study.name,
        first_tested_on=card.first_tested_on,
    )
    answers = participants.ask(request, Evaluation, vet=_vet_evaluation, sites=participants.testers)
    able = len(participants.testers) - len(answers.with_fault(Fault.FEW_NEW_PATIENTS))
    answers.require(max(min(participants.quorum, able), 1), "The test")
    return answers


def first_test(test: Answers[Evaluation]) -> dict[str, FirstTest]:
    return {
        site: FirstTest(cohort=answer.cohort, **answer.metrics.model_dump(include=set(Metrics.model_fields)))
        for site, answer in test.given.items()
    }


def _vet_evaluation(site: str, answer: Evaluation) -> str | None:
    wanted: Collection[str] = set() if answer.metrics.auc is None else {"auc", "accuracy"}
    fit = all(
        a.shape == (RESAMPLES,) and a.dtype == np.float32 and np.isfinite(a).all()
        for a in answer.arrays.values()
    )
    return None if fit and answer.arrays.keys() == wanted else "sent malformed figures."


def resamples_of(test: Answers[Evaluation]) -> Arrays:
    return {
        name: a for site, answer in test.given.items() for name, a in with_prefix(site, answer.arrays).items()
    }


def summarise(test: Answers[Evaluation], card: ModelCard, declared: Mapping[str, Groups]) -> dict[str, Any]:
    """The main figures are of the sites that trained the model or an ancestor, if any was tested. The rest are `outside`."""
    trained = set(card.cohorts).union(*(ancestor.cohorts for ancestor in card.study.lineage))
    sites = {site: answer.metrics for site, answer in test.given.items()}
    inside = {site: metrics for site, metrics in sites.items() if site in trained} or sites
    outside = {site: metrics for site, metrics in sites.items() if site not in inside}
    return {
        **_together(inside, declared),
        "outside": {"sites": list(outside), **_together(outside, declared)} if outside else None,
        "sites": {site: metrics.model_dump(mode="json") for site, metrics in sites.items()},
        "missed": {
            site: why
            for site, why in test.missed.items()
            if site not in test.with_fault(Fault.FEW_NEW_PATIENTS)
        },
    }


def _together(sites: Mapping[str, SiteMetrics], declared: Mapping[str, Groups]) -> dict[str, Any]:
    aucs = [
        Estimate(it.auc, *it.auc_interval) for it in sites.values() if it.auc is not None and it.auc_interval
    ]
    counts = [one for metrics in sites.values() for one in metrics.bins]
    images = [metrics.images for metrics in sites.values()]
    return {
        "mean_auc": mean_of([metrics.auc for metrics in sites.values()]),
        "mean_auc_interval": mean_auc(aucs)[1:] if aucs else None,
        "subgroups": pooled_subgroups(sites, declared),
        "radiologist": pooled_radiologist(sites),
        "overall": {
            "auc": bins.auc_of(counts) if all(metrics.bins for metrics in sites.values()) else None,
            **{
                name: float(
                    np.average([getattr(metrics, name) for metrics in sites.values()], weights=images)
                )
                for name in ("accuracy", "accuracy_at_half", "brier")
            },
            "images": sum(images),
            "patients": sum(metrics.patients for metrics in sites.values()),
        },
    }
