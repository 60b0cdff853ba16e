"""A site's answers about a finished classifier: it calibrates and tests."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from fedward.classifier.train import predict_as_delivered
from fedward.config.study import Split
from fedward.images import ImageSet
from fedward.intake.site_data import SiteData
from fedward.metrics.feature_distances import distances_from
from fedward.metrics.predictions import Predictions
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
from fedward.site import ledger, training_record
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
        scores = Predictions(images.labels, probabilities, images.groups, fewest).calibration_scores()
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
        return Predictions(images.labels, probabilities, images.groups, fewest, decision.threshold, seed)

    def evaluate(self, request: Evaluate) -> Evaluation:
        data, held_out = self.test_data(request.trained_on, request.trained_in)
        predictions = self.predictions(request, request.decision, data, "test")
        metrics = site_metrics(
            predictions,
            data.subgroups("test"),
            min_cell=self.study.evaluation.min_cell,
            patient_ids=self.site.all_data.has_patient_ids,
            held_out=held_out,
            label_source=data.label_source,
        )
        fewest = max(self.study.evaluation.min_cell, self.site.config.release.min_patients)
        used: dict[Split, SiteData] = {}
        if self.study.trains_at(self.site.name):
            used = {"train": self.site.data} if self.study.rounds else {}
            used["validation"] = self.site.enough_of(self.site.data, "validation")
        counts = {
            "splits": split_sizes(used | {"test": data}, min_cell=fewest, private=bool(self.site.allowance)),
            "flow": image_flow(self.site.folder, self.site.all_data, used | {"test": data}, min_cell=fewest),
        }
        arrays = {name: values.round(4).astype(np.float32) for name, values in predictions.resamples.items()}
        return Evaluation(cohort=self.site.cohort, metrics=metrics.model_copy(update=counts), arrays=arrays)

    def test_data(self, trained_on: Mapping[str, str], trained_in: str) -> tuple[SiteData, bool]:
        """The data whose test split may judge the model, and whether the site's record vouches for it."""
        study, seen = (
            self.study,
            training_record.seen_by(self.site.folder, self.site.all_data, trained_on.values()),
        )
        # A translator has seen the other splits, and a budget may yet be spent on them.
        everything = study.evaluation.images == "all" and not (study.harmonised or self.site.config.privacy)
        if seen is None:
            # Release 0.1 kept no record, but its ledger shows that the site trained, and splits stay as they are.
            entries = ledger.read(self.site.folder).entries
            if any((it.format_version, it.kind, it.study) == (1, "update", trained_in) for it in entries):
                everything = False
            elif self.site.name in trained_on:
                raise SiteFault(Fault.NO_TRAINING_RECORD)
        data = (
            self.site.all_data.all_for_testing()
            if everything and not study.trains_at(self.site.name)
            else self.site.all_data
        )
        return self.site.enough_of(data.without(seen or (), "test"), "test"), seen is not None
