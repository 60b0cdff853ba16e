"""A site's answers about the classifier: it harmonises, trains, validates, calibrates and tests."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from torch import nn

from fedward.classifier import probe
from fedward.classifier.features import FeatureSource, feature_source
from fedward.classifier.heads import ProbeHead
from fedward.classifier.network import Classifier, embedding
from fedward.classifier.schedule import site_rates
from fedward.classifier.train import predict, predict_as_delivered, site_batches, train
from fedward.config.site_policy import Budget
from fedward.config.study import Split
from fedward.harmonisation.fitting import TranslatorFitting, translated
from fedward.harmonisation.translators import StoredTranslator, translator_path
from fedward.images import ImageSet
from fedward.intake.images.cache import feature_cache
from fedward.intake.site_data import SiteData
from fedward.metrics.feature_distances import distances_from
from fedward.metrics.predictions import Predictions
from fedward.metrics.summaries import Decision
from fedward.protocol.faults import Fault, Reason, SiteFault
from fedward.protocol.messages import (
    AboutModel,
    Calibrate,
    Calibration,
    Evaluate,
    Evaluation,
    Harmonise,
    Harmonised,
    Scores,
    Train,
    Translation,
    Update,
    Validate,
)
from fedward.sampling import derive_seed
from fedward.site import budget, gate, ledger, training_record
from fedward.site.cohort_counts import image_flow, split_sizes
from fedward.site.handlers import HANDLERS
from fedward.site.suppression import site_metrics
from fedward.storage import packing

if TYPE_CHECKING:
    from fedward.site.site_study import SiteStudy


class ClassifierHandlers:
    def __init__(self, site: "SiteStudy") -> None:
        self.site, self.study = site, site.study
        self._loaded: tuple[str, str | None] = ("", None)
        self._translator: nn.Module = nn.Identity()
        self._examples: dict[str, FeatureSource] = {}
        self._probe_vectors: NDArray[np.float32] | None = None  # of the training images

    def harmonise(self, request: Harmonise) -> Harmonised:
        self._load(request.model_copy(update={"translator_id": None}))
        exempt = Reason.TARGET if request.target == self.site.name else None
        if self.site.config.privacy:
            # Through a translator, one patient would move every other's gradient and score.
            exempt = Reason.PRIVATE
        fitting = TranslatorFitting(
            self.site.folder,
            self.study,
            self.site.all_data,
            self.site.data,
            lambda images: self._wrap(images).vectors(embedding),
            self.site.device,
        )
        pool = ImageSet.synthetic(self.site.received[request.pool])
        translation = fitting.load_or_fit(request.translator_id, pool, exempt=exempt)
        if self.site.config.privacy and translation.structure is not None:  # from before the budget
            translation = Translation(reason=translation.reason)
            if self.study.trains_at(self.site.name) and not translation.reason:
                raise SiteFault(Fault.TRANSLATOR_NOT_PRIVATE)
        return Harmonised(cohort=self.site.cohort, translation=translation)

    def train(self, request: Train) -> Update:
        gate.require(HANDLERS[Train].releases, self.site.config.release, None)  # to fail before the work
        if budget.wastes_budget(self.study, self.site.config.privacy):
            raise SiteFault(Fault.NEEDS_PRIVATE_RECIPE)
        study, model = self.study, self._load(request)
        if self.site.allowance and not isinstance(self._translator, nn.Identity):
            raise SiteFault(Fault.TRANSLATOR_NOT_PRIVATE)
        if self.site.allowance and isinstance(model.head, ProbeHead):
            return self._sum_for_probe(model.head, self.site.allowance, request.round)
        own, pool = self._training(), self._pool(request.pool) if request.pool else None
        rates, loss, spend = site_rates(study, request.round, len(own)), math.nan, None
        mu = study.strategy.mu if study.strategy.algorithm == "fedprox" else 0.0
        if allowance := self.site.allowance:
            from fedward.classifier.private import train_privately

            spend = budget.next_spend(self.site, allowance, request.round, len(own))
            view = own.for_epoch(study.training, request.round, 0)
            train_privately(model, view, pool, rates, study, spend=spend, mu=mu)
        else:
            seed = derive_seed(study.seed, "train", self.site.name, request.round)
            loss = train(
                model,
                site_batches(own, pool, study, request.round),
                rates,
                study.training,
                seed=seed,
                mu=mu,
                keep_finder=study.synthetic.uses_phantoms,
            )
        return Update(
            cohort=self.site.cohort,
            image_count=len(own),
            loss=loss if math.isfinite(loss) else None,
            spend=spend,
            arrays=model.weights(trained=True),
        )

    def _sum_for_probe(self, head: ProbeHead, allowance: Budget, round_index: int) -> Update:
        from fedward.classifier.private import noisy_sum

        own = self._training()
        spend = budget.next_spend(self.site, allowance, round_index, len(own))
        if self._probe_vectors is None:
            self._probe_vectors = own.vectors(lambda features: head.vectors(features)[0].detach())
        rows = probe.patient_rows(head, self._probe_vectors, own.images, centring=not round_index)
        clip = self.study.privacy.clip if round_index else probe.CENTRING_CLIP
        arrays = {probe.SUM: noisy_sum(rows, clip=clip, noise=spend.noise).numpy()}
        return Update(cohort=self.site.cohort, image_count=len(own), loss=None, spend=spend, arrays=arrays)

    def validate(self, request: Validate) -> Scores:
        model, examples = self._load(request), self._validation()
        images = examples.images
        predictions = Predictions(
            images.labels, predict(model, examples), images.groups, self.site.config.release.min_patients
        )
        return Scores(cohort=self.site.cohort, auc=predictions.auc, loss=predictions.loss)

    def calibrate(self, request: Calibrate) -> Calibration:
        # These bins are never published, so the site's own floor is enough.
        model, examples, fewest = (
            self._load(request),
            self._validation(),
            self.site.config.release.min_patients,
        )
        images = examples.images
        probabilities, embeddings = predict_as_delivered(model, examples, Decision())
        scores = Predictions(images.labels, probabilities, images.groups, fewest).calibration_scores()
        if len(self.study.classes) == 2 and not scores.cases and not self.site.allowance:
            both = ImageSet.join([images, self._training().images])
            if len(cases := both.select(both.labels == 1)):
                found = predict_as_delivered(model, self._wrap(cases), Decision())[0]
                bins = Predictions(cases.labels, found, cases.groups, fewest).class_bins(1)
                scores = scores.model_copy(update={"with_training": bins})
        enough = images.patient_count >= max(self.study.evaluation.min_cell, fewest, 3)
        distances = distances_from(request.reference, embeddings) if enough else None
        return Calibration(cohort=self.site.cohort, scores=scores, distances=distances)

    def predictions(
        self, request: AboutModel, decision: Decision, data: SiteData, split: Split
    ) -> Predictions:
        """As the finished model gives them."""
        model, images = self._load(request), data.images(split, size=self.study.network.image_size)
        probabilities, _ = predict_as_delivered(model, self._wrap(self._translated(images)), decision)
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
            used["validation"] = self._enough_of(self.site.data, "validation")
        counts = {
            "splits": split_sizes(used | {"test": data}, min_cell=fewest, private=bool(self.site.allowance)),
            "flow": image_flow(self.site.folder, min_cell=fewest),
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
        return self._enough_of(data.without(seen or (), "test"), "test"), seen is not None

    def _enough_of(self, data: SiteData, split: Split) -> SiteData:
        """Under a budget, no exact figure is ever about a patient whom that budget has been spent on."""
        if self.site.config.privacy:
            data = data.without(training_record.trained_privately(self.site.folder), split)
        if data.patient_count(split) < self.site.config.release.min_patients:
            raise SiteFault(Fault.TOO_FEW_PATIENTS)
        return data

    def _validation(self) -> FeatureSource:
        data = self._enough_of(self.site.data, "validation")
        if len(self._examples.get("validation", ())) != sum(data.counts("validation")):
            images = data.images("validation", size=self.study.network.image_size)
            self._examples["validation"] = self._wrap(self._translated(images))
        return self._examples["validation"]

    @cached_property
    def _model(self) -> Classifier:
        return Classifier(self.study.network, len(self.study.classes)).to(self.site.device)

    def _load(self, request: AboutModel) -> Classifier:
        if (request.frozen, request.translator_id) != self._loaded:
            self._loaded, self._examples, self._probe_vectors = ("", None), {}, None
            self._model.load(self.site.received[request.frozen])
            self._translator = (
                self._translator_for(request.translator_id) if request.translator_id else nn.Identity()
            )
            self._loaded = request.frozen, request.translator_id
        self._model.load(request.arrays)
        return self._model

    def _translator_for(self, translator_id: str) -> nn.Module:
        if (
            stored := packing.load(translator_path(self.site.folder, translator_id), StoredTranslator)
        ) is None:
            raise SiteFault(Fault.NOT_STORED)
        return stored.network(self.study.harmonisation)

    def _translated(self, images: ImageSet) -> ImageSet:
        return translated(images, self._translator, self.site.folder, self.site.device)

    def _wrap(self, images: ImageSet, *, bf16: bool = False) -> FeatureSource:
        cache = feature_cache(self.site.folder, self._loaded[0], self.study.network)
        return feature_source(images, self._model, cache, bf16=bf16)

    def _training(self) -> FeatureSource:
        if "train" not in self._examples:
            images = self.site.data.images("train", size=self.study.network.image_size)
            self._examples["train"] = self._wrap(self._translated(images), bf16=True)
        return self._examples["train"]

    def _pool(self, digest: str) -> FeatureSource:
        if digest not in self._examples:
            self._examples[digest] = self._wrap(ImageSet.synthetic(self.site.received[digest]), bf16=True)
        return self._examples[digest]
