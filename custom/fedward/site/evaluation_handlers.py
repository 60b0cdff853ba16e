"""A site's answers about a finished classifier: it calibrates and tests."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedward.classifier.features import FeatureSource
from fedward.classifier.network import Classifier
from fedward.classifier.prediction import examine
from fedward.config.study import PHANTOM_CLASSES, Split
from fedward.config.subgroups import group_of
from fedward.images import ImageSet
from fedward.intake.site_data import SiteData
from fedward.metrics.feature_distances import distances_from
from fedward.metrics.lesions import dice, dismissals, is_dismissed, lesion_floor
from fedward.metrics.predictions import Predictions
from fedward.metrics.radiologist import beside_radiologist
from fedward.metrics.summaries import Decision, LesionFinding
from fedward.protocol.messages import (
    AboutModel,
    Calibrate,
    Calibration,
    Evaluate,
    Evaluation,
)
from fedward.sampling import derive_seed
from fedward.site import training_record
from fedward.site.cohort_counts import image_flow, split_sizes
from fedward.site.suppression import site_metrics
from fedward.site.tested_patients import patients_to_test

if TYPE_CHECKING:
    from fedward.site.site_study import SiteStudy


class Examined(NamedTuple):
    """What the finished model says about some images."""

    images: ImageSet
    predictions: Predictions
    patch_logits: NDArray[np.float32]


class EvaluationHandlers:
    def __init__(self, site: SiteStudy) -> None:
        self.site, self.study, self.held = site, site.study, site.model

    def calibrate(self, request: Calibrate) -> Calibration:
        # These bins are never published, so the site's own floor is enough.
        model, examples, fewest = (
            self.held.load(request),
            self.held.validation(),
            self.site.config.release.min_patients,
        )
        images, found = examples.images, examine(model, examples, Decision())
        views = self.site.enough_of(self.site.data, "validation").views("validation")
        validated = Predictions(images.labels, found.probabilities, images.groups, fewest, views=views)
        scores, parts = validated.calibration_scores(), [(images, found)]
        if len(self.study.classes) == 2 and not scores.cases and not self.site.allowance:
            parts.append((self.held.training().images, examine(model, self.held.training(), Decision())))
            both, probabilities = (
                ImageSet.join([it for it, _ in parts]),
                np.concatenate([it.probabilities for _, it in parts]),
            )
            bins = Predictions(both.labels, probabilities, both.groups, fewest).class_bins(1)
            scores = scores.model_copy(update={"with_training": bins})
        if self.study.may_dismiss and (scores.cases or scores.with_training):
            cancers = [it.presence[own.labels == 1] for own, it in parts if it.presence is not None]
            patients = validated.patients(images.labels == 1) if scores.cases else 0
            floor = {"lesion_floor": lesion_floor(np.concatenate(cancers)), "cancer_patients": patients}
            scores = scores.model_copy(update=floor)
        enough = images.patient_count >= max(self.study.evaluation.min_cell, fewest, 3)
        distances = distances_from(request.reference, found.embeddings) if enough else None
        return Calibration(cohort=self.site.cohort, scores=scores, distances=distances)

    def on_test(self, request: AboutModel, decision: Decision, data: SiteData) -> Examined:
        model, images = self.held.load(request), data.images("test", size=self.study.network.input_size)
        return self._examined(model, self.held.tested(images), decision, data.views("test"))

    def on_training(self, request: AboutModel, decision: Decision) -> Predictions:
        return self._examined(self.held.load(request), self.held.training(), decision, ()).predictions

    def _examined(
        self, model: Classifier, examples: FeatureSource, decision: Decision, views: Sequence[tuple[str, str]]
    ) -> Examined:
        images, found = examples.images, examine(model, examples, decision)
        dismissed = is_dismissed(found.presence, decision, len(images))
        predictions = Predictions(
            images.labels,
            found.probabilities,
            images.groups,
            self.site.config.release.min_patients,
            decision.threshold,
            # With the draws in hand, the server could solve the resampled AUCs for each patient's score.
            derive_seed("resamples", self.site.all_data.secret),
            decision.pooling,
            views,
        )
        return Examined(images, predictions.dismissing(dismissed), found.patch_logits)

    def evaluate(self, request: Evaluate) -> Evaluation:
        data, held_out = patients_to_test(
            self.site, request.trained_on, request.trained_in, request.first_tested_on
        )
        if not self.study.evaluation.model:  # so that a site which only tests can later tell who is new
            training_record.keep(self.site.folder, self.site.cohort, self.site.all_data)
        tested = self.on_test(request, request.decision, data)
        predictions = tested.predictions
        metrics = site_metrics(
            predictions,
            data.subgroups("test"),
            min_cell=self.study.evaluation.min_cell,
            patient_ids=self.site.all_data.has_patient_ids,
            held_out=held_out,
            label_source=data.label_source,
            declared=self._declared_subgroups(data),
        )
        fewest = max(self.study.evaluation.min_cell, self.site.config.release.min_patients)
        used: dict[Split, SiteData] = {}
        if self.study.trains_at(self.site.name):
            used = {"train": self.site.data} if self.study.rounds else {}
            used["validation"] = self.site.enough_of(self.site.data, "validation")
        counts: dict[str, object] = {
            "splits": split_sizes(used | {"test": data}, min_cell=fewest, private=bool(self.site.allowance)),
            "reference_standard": self.site.config.reference_standard,
            "lesions": self._lesions(request, data, tested, fewest),
            "flow": image_flow(self.site.folder, self.site.all_data, used | {"test": data}, min_cell=fewest),
        }
        if self.study.is_benign_or_malignant:
            counts["radiologist"] = beside_radiologist(
                replace(predictions, min_patients=fewest), data.birads("test")
            )
        arrays = {name: values.round(4).astype(np.float32) for name, values in predictions.resamples.items()}
        return Evaluation(cohort=self.site.cohort, metrics=metrics.model_copy(update=counts), arrays=arrays)

    def _lesions(
        self, request: Evaluate, data: SiteData, tested: Examined, fewest: int
    ) -> LesionFinding | None:
        images, dismissed, parts = tested.images, np.array(tested.predictions.dismissed), dict[str, Any]()
        if request.decision.no_lesion_below is not None:
            for label, name in enumerate(PHANTOM_CLASSES):
                own = images.labels == label
                parts[name] = dismissals(dismissed[own], images.groups[own], min_patients=fewest)
            normal = data.normal_images("test", size=self.study.network.input_size)
            if normal.patient_count >= fewest:
                examples = self.held.wrap(self.held.translated(normal))
                presence = examine(
                    self.held.load(request), examples, request.decision, members=False
                ).presence
                recognised = is_dismissed(presence, request.decision, len(normal))
                parts["normal"] = dismissals(recognised, normal.groups, min_patients=fewest)
        if self.study.network.head != "pooled" and images.masks is not None:
            masks = images.masks > 127
            rows = np.flatnonzero(masks.any(axis=(1, 2)))
            if images.select(rows).patient_count >= fewest:
                scores = [0 if dismissed[at] else dice(tested.patch_logits[at], masks[at]) for at in rows]
                parts |= {"dice": round(float(np.mean(scores)), 3), "outlined": len(rows)}
        return LesionFinding(**parts) if any(parts.values()) else None

    def _declared_subgroups(self, data: SiteData) -> dict[str, list[str]]:
        return {
            name: [group_of(value, groups) for value in values]
            for name, groups in self.study.evaluation.subgroups.items()
            if (values := data.mapped_subgroup("test", name))
        }
