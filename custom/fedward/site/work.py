"""One study's classifier at one site: its data, its network, and the answer to each request about it."""

import math
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import nn

from fedward.core import packing
from fedward.core.array_cache import ArrayCache
from fedward.core.faults import Fault, Reason, SiteFault
from fedward.core.figures import Decision
from fedward.core.harmonisation import Translation
from fedward.core.imageset import ImageSet
from fedward.core.messages import (
    AboutModel,
    Calibrate,
    Calibration,
    Evaluate,
    Figures,
    Harmonise,
    Harmonised,
    Scores,
    Status,
    Train,
    Update,
    Validate,
)
from fedward.core.release import Budget
from fedward.core.schedule import site_rates, view_of
from fedward.core.seeds import derive_seed
from fedward.core.split import Split
from fedward.core.study import NetworkConfig, StudyConfig
from fedward.data.cache import DERIVED_FOLDER
from fedward.data.config import SiteConfig
from fedward.data.dataset import SiteData
from fedward.metrics.features import distances_from
from fedward.metrics.rates import Predictions
from fedward.nets.classifier import Classifier, embedding
from fedward.nets.translator import StoredTranslator, translator_path
from fedward.site import budget, ledger, training_record
from fedward.site.evaluation import site_figures
from fedward.site.harmonising import Harmonising, translated
from fedward.site.received import Received
from fedward.training.classifier import predict, predict_as_delivered, site_batches, train
from fedward.training.examples import Examples


def feature_cache(site_dir: Path, frozen: str, network: NetworkConfig) -> ArrayCache:
    return ArrayCache(site_dir / DERIVED_FOLDER / f"{frozen[:24]}-{network.backbone}-{network.image_size}")


class StudyWork:
    """All that it holds in memory can be rebuilt from the site folder, so any request may come first."""

    def __init__(
        self, name: str, folder: Path, study: StudyConfig, data: SiteData, device: torch.device
    ) -> None:
        self.name, self.folder, self.study, self.device = name, folder, study, device
        self.all_data, self.cohort = data, data.fingerprint
        fraction = study.labelled_at(name) if study.trains_at(name) else 1.0
        self.data = data.with_labels(fraction, seed=study.split.seed)
        self.received = Received(folder)
        self._loaded: tuple[str, str | None] = ("", None)
        self._translator: nn.Module = nn.Identity()
        self._examples: dict[str, Examples] = {}

    def status(self) -> Status:
        count = sum(self.data.counts("train")) if self.study.trains_at(self.name) else 0
        stored = self.received.digests()
        return Status(cohort=self.cohort, image_count=count, stored=stored, simulated=self.data.simulated)

    def harmonise(self, request: Harmonise, config: SiteConfig) -> Harmonised:
        self._load(request.model_copy(update={"look": None}))
        exempt = Reason.TARGET if request.target == self.name else None
        if config.privacy:
            # Through a translator, one patient would move every other's gradient and score.
            exempt = Reason.PRIVATE
        harmonising = Harmonising(
            self.folder,
            self.study,
            self.all_data,
            self.data,
            lambda images: self._wrap(images).described(embedding),
            self.device,
        )
        pool = ImageSet.synthetic(self.received[request.pool])
        translation = harmonising.settle(request.look, pool, exempt=exempt)
        if config.privacy and translation.structure is not None:  # from before the budget
            translation = Translation(reason=translation.reason)
            if self.study.trains_at(self.name) and not translation.reason:
                raise SiteFault(Fault.TRANSLATOR_NOT_PRIVATE)
        return Harmonised(cohort=self.cohort, translation=translation)

    def train(self, request: Train, *, site_budget: Budget | None) -> Update:
        study, model = self.study, self._load(request)
        own, pool = self._training(), self._pool(request.pool) if request.pool else None
        rates, loss, spend = site_rates(study, request.round, len(own)), math.nan, None
        mu = study.strategy.mu if study.strategy.algorithm == "fedprox" else 0.0
        if allowance := budget.allowance(study, site_budget):
            if not isinstance(self._translator, nn.Identity):
                raise SiteFault(Fault.TRANSLATOR_NOT_PRIVATE)
            from fedward.privacy.accounting import round_spend  # Opacus is slow to import
            from fedward.training.private import train_privately

            spend = round_spend(study, allowance, len(own))
            budget.charge(self.folder, spend, site_budget, delta=allowance.delta)  # to fail before the work
            view = own.view(view_of(study, request.round, 0), study.training.augment)
            train_privately(model, view, pool, rates, study, spend=spend, mu=mu)
        else:
            seed = derive_seed(study.seed, "train", self.name, request.round)
            loss = train(
                model, site_batches(own, pool, study, request.round), rates, study.training, seed=seed, mu=mu
            )
        return Update(
            cohort=self.cohort,
            image_count=len(own),
            loss=loss if math.isfinite(loss) else None,
            spend=spend,
            arrays=model.weights(trained=True),
        )

    def validate(self, request: Validate, config: SiteConfig) -> Scores:
        model, examples = self._load(request), self._validation(config)
        images = examples.images
        predictions = Predictions(
            images.labels, predict(model, examples), images.groups, config.release.min_patients
        )
        return Scores(cohort=self.cohort, auc=predictions.auc, loss=predictions.loss)

    def calibrate(self, request: Calibrate, config: SiteConfig) -> Calibration:
        # These bins are never published, so the site's own floor is enough.
        model, examples, fewest = self._load(request), self._validation(config), config.release.min_patients
        images = examples.images
        probabilities, embeddings = predict_as_delivered(model, examples, Decision())
        scores = Predictions(images.labels, probabilities, images.groups, fewest).calibration_scores()
        if (
            len(self.study.classes) == 2
            and not scores.cases
            and not budget.allowance(self.study, config.privacy)
        ):
            both = ImageSet.join([images, self._training().images])
            if len(cases := both.select(both.labels == 1)):
                found = predict_as_delivered(model, self._wrap(cases), Decision())[0]
                bins = Predictions(cases.labels, found, cases.groups, fewest).class_bins(1)
                scores = scores.model_copy(update={"with_training": bins})
        enough = images.patient_count >= max(self.study.evaluation.min_cell, fewest, 3)
        distances = distances_from(request.reference, embeddings) if enough else None
        return Calibration(cohort=self.cohort, scores=scores, distances=distances)

    def evaluate(self, request: Evaluate, config: SiteConfig) -> Figures:
        model, (data, held_out) = self._load(request), self._tested(request, config)
        images = data.images("test", size=self.study.network.image_size)
        probabilities, _ = predict_as_delivered(model, self._wrap(self._translated(images)), request.decision)
        # With the draws in hand, the server could solve the resampled AUCs for each patient's score.
        seed = derive_seed("resamples", self.all_data.secret)
        predictions = Predictions(
            images.labels,
            probabilities,
            images.groups,
            config.release.min_patients,
            request.decision.threshold,
            seed,
        )
        figures = site_figures(
            predictions,
            data.subgroups("test"),
            min_cell=self.study.evaluation.min_cell,
            patient_ids=self.all_data.has_patient_ids,
            held_out=held_out,
            label_source=data.label_source,
        )
        arrays = {name: values.round(4).astype(np.float32) for name, values in predictions.resamples.items()}
        return Figures(cohort=self.cohort, figures=figures, arrays=arrays)

    def _tested(self, request: Evaluate, config: SiteConfig) -> tuple[SiteData, bool]:
        """The data whose test split may judge the model, and whether the site's record vouches for it."""
        study, seen = (
            self.study,
            training_record.seen_by(self.folder, self.all_data, request.trained_on.values()),
        )
        # A translator has seen the other splits, and a budget may yet be spent on them.
        everything = study.evaluation.images == "all" and not (study.harmonised or config.privacy)
        if seen is None:
            # Release 0.1 kept no record, but its ledger shows that the site trained, and splits stay as they are.
            entries = ledger.read(self.folder).entries
            if any(
                (it.format_version, it.kind, it.study) == (1, "update", request.trained_in) for it in entries
            ):
                everything = False
            elif self.name in request.trained_on:
                raise SiteFault(Fault.NO_TRAINING_RECORD)
        data = (
            self.all_data.all_for_testing()
            if everything and not study.trains_at(self.name)
            else self.all_data
        )
        return self._enough_of(data.without(seen or (), "test"), "test", config), seen is not None

    def _enough_of(self, data: SiteData, split: Split, config: SiteConfig) -> SiteData:
        """Under a budget, no exact figure is ever about a patient whom that budget has been spent on."""
        if config.privacy:
            data = data.without(training_record.trained_privately(self.folder), split)
        if data.patient_count(split) < config.release.min_patients:
            raise SiteFault(Fault.TOO_FEW_PATIENTS)
        return data

    def _validation(self, config: SiteConfig) -> Examples:
        data = self._enough_of(self.data, "validation", config)
        if len(self._examples.get("validation", ())) != sum(data.counts("validation")):
            images = data.images("validation", size=self.study.network.image_size)
            self._examples["validation"] = self._wrap(self._translated(images))
        return self._examples["validation"]

    @cached_property
    def _model(self) -> Classifier:
        return Classifier(self.study.network, len(self.study.classes)).to(self.device)

    def _load(self, request: AboutModel) -> Classifier:
        if (request.frozen, request.look) != self._loaded:
            self._loaded, self._examples = ("", None), {}
            self._model.load(self.received[request.frozen])
            self._translator = self._translator_for(request.look) if request.look else nn.Identity()
            self._loaded = request.frozen, request.look
        self._model.load(request.arrays)
        return self._model

    def _translator_for(self, look: str) -> nn.Module:
        if (stored := packing.load(translator_path(self.folder, look), StoredTranslator)) is None:
            raise SiteFault(Fault.NOT_STORED)
        return stored.network(self.study.harmonisation)

    def _translated(self, images: ImageSet) -> ImageSet:
        return translated(images, self._translator, self.folder, self.device)

    def _wrap(self, images: ImageSet, *, rough: bool = False) -> Examples:
        cache = feature_cache(self.folder, self._loaded[0], self.study.network)
        return Examples(images, self._model, cache, rough=rough)

    def _training(self) -> Examples:
        if "train" not in self._examples:
            images = self.data.images("train", size=self.study.network.image_size)
            self._examples["train"] = self._wrap(self._translated(images), rough=True)
        return self._examples["train"]

    def _pool(self, digest: str) -> Examples:
        if digest not in self._examples:
            self._examples[digest] = self._wrap(ImageSet.synthetic(self.received[digest]), rough=True)
        return self._examples[digest]
