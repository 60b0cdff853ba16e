"""A site's answers about a finished classifier: it calibrates and tests."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fedward.classifier.train import predict_as_delivered
from fedward.config.study import Split
from fedward.config.subgroups import group_of
from fedward.images import ImageSet
from fedward.intake.site_data import SiteData
from fedward.metrics.feature_distances import distances_from
from fedward.metrics.predictions import Predictions
from fedward.metrics.radiologist import beside_radiologist
from fedward.metrics.summaries import Decision
from fedward.protocol.faults import Fault, SiteFault
from fedward.protocol.messages import (
    AboutModel,
    Calibrate,
    Calibration,
    Evaluate,
    Evaluation,
)
from fedward.sampling import derive_seed
from fedward.site import lineage, training_record
from fedward.site.cohort_counts import image_flow, split_sizes
from fedward.site.suppression import site_metrics

if TYPE_CHECKING:
    from fedward.site.site_study import SiteStudy


class EvaluationHandlers:
    def __init__(self, site: "SiteStudy") -> None:
        self.site, self.study, self.held = site, site.study, site.model

    def calibrate(self, request: Calibrate) -> Calibration:
        # These bins are never published, so the site's own floor is enough.
        model, examples, fewest = (
            self.held.load(request),
            self.held.validation(),
            self.site.config.release.min_patients,
        )
        images = examples.images
        probabilities, embeddings = predict_as_delivered(model, examples, Decision())
        views = self.site.enough_of(self.site.data, "validation").views("validation")
        scores = Predictions(
            images.labels, probabilities, images.groups, fewest, views=views
        ).calibration_scores()
        if len(self.study.classes) == 2 and not scores.cases and not self.site.allowance:
            both = ImageSet.join([images, self.held.training().images])
            if len(cases := both.select(both.labels == 1)):
                found = predict_as_delivered(model, self.held.wrap(cases), Decision())[0]
                bins = Predictions(cases.labels, found, cases.groups, fewest).class_bins(1)
                scores = scores.model_copy(update={"with_training": bins})
        enough = images.patient_count >= max(self.study.evaluation.min_cell, fewest, 3)
        distances = distances_from(request.reference, embeddings) if enough else None
        return Calibration(cohort=self.site.cohort, scores=scores, distances=distances)

    def predictions(
        self, request: AboutModel, decision: Decision, data: SiteData, split: Split
    ) -> Predictions:
        """As the finished model gives them."""
        model, images = self.held.load(request), data.images(split, size=self.study.network.image_size)
        probabilities, _ = predict_as_delivered(model, self.held.wrap(self.held.translated(images)), decision)
        # With the draws in hand, the server could solve the resampled AUCs for each patient's score.
        seed = derive_seed("resamples", self.site.all_data.secret)
        fewest = self.site.config.release.min_patients
        return Predictions(
            images.labels,
            probabilities,
            images.groups,
            fewest,
            decision.threshold,
            seed,
            decision.pooling,
            data.views(split),
        )

    def evaluate(self, request: Evaluate) -> Evaluation:
        data, held_out = self.test_data(request.trained_on, request.trained_in, request.first_tested_on)
        if not self.study.evaluation.model:  # so that a site which only tests can later tell who is new
            training_record.keep(self.site.folder, self.site.cohort, self.site.all_data)
        predictions = self.predictions(request, request.decision, data, "test")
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
            "flow": image_flow(self.site.folder, self.site.all_data, used | {"test": data}, min_cell=fewest),
        }
        if self.study.is_benign_or_malignant:
            counts["radiologist"] = beside_radiologist(
                replace(predictions, min_patients=fewest), data.birads("test")
            )
        arrays = {name: values.round(4).astype(np.float32) for name, values in predictions.resamples.items()}
        return Evaluation(cohort=self.site.cohort, metrics=metrics.model_copy(update=counts), arrays=arrays)

    def _declared_subgroups(self, data: SiteData) -> dict[str, list[str]]:
        return {
            name: [group_of(value, groups) for value in values]
            for name, groups in self.study.evaluation.subgroups.items()
            if (values := data.mapped_subgroup("test", name))
        }

    def test_data(
        self, trained_on: Mapping[str, str], trained_in: str, first_tested_on: Mapping[str, str]
    ) -> tuple[SiteData, bool]:
        """The data whose test split may judge the model, and whether the site's record vouches for it."""
        site, study = self.site, self.study
        seen = training_record.seen_by(site.folder, site.all_data, trained_on.values())
        # A translator has seen the other splits, and a budget may yet be spent on them.
        everything = study.evaluation.images != "test" and not (study.harmonised or site.config.privacy)
        if seen is None:
            if lineage.trained_under_first_release(site.folder, trained_in):
                everything = False
            elif site.name in trained_on:
                raise SiteFault(Fault.NO_TRAINING_RECORD)
        ancestors = lineage.ancestors_records(site.folder, study, site.name)
        barred = set(seen or ()).union(*(it.train | it.validation for it in ancestors if it))
        data = (
            site.all_data.all_for_testing()
            if everything and not study.trains_at(site.name)
            else site.all_data
        )
        data = data.without(barred, "test")
        if study.evaluation.of_later_patients:
            data = self._later_patients(data, {**trained_on, **first_tested_on})
        return site.enough_of(data, "test"), seen is not None and None not in ancestors

    def _later_patients(self, data: SiteData, cohorts: Mapping[str, str]) -> SiteData:
        """`cohorts` are those that the sites had when the model was made."""
        site, evaluation = self.site, self.study.evaluation
        if evaluation.after:
            data = data.tested_after(evaluation.after)
        if evaluation.images == "new":
            record = training_record.find(site.folder, site.all_data, cohorts.values())
            if record and record.test is not None:
                data = data.without(record.train | record.validation | record.test, "test")
            elif record or site.name in cohorts:
                raise SiteFault(Fault.NO_ARRIVAL_RECORD)
        if data.patient_count("test") < site.config.release.min_patients:
            raise SiteFault(Fault.FEW_NEW_PATIENTS)
        return data
