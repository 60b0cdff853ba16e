"""A site's answers while the classifier trains: it harmonises, trains and validates."""

import math
from functools import partial
from typing import TYPE_CHECKING

from fedward.classifier import probe
from fedward.classifier.encoder import embedding
from fedward.classifier.heads import ProbeHead
from fedward.classifier.network import in_stage
from fedward.classifier.prediction import predict
from fedward.classifier.schedule import in_second_stage, site_rates
from fedward.classifier.second_stage import train_members, train_presence
from fedward.classifier.train import site_batches, train
from fedward.config.site_policy import Budget
from fedward.harmonisation.fitting import TranslatorFitting
from fedward.images import ImageSet
from fedward.metrics.predictions import Predictions
from fedward.protocol.faults import Fault, Reason, SiteFault
from fedward.protocol.messages import (
    Harmonise,
    Harmonised,
    Scores,
    Train,
    Translation,
    Update,
    Validate,
)
from fedward.sampling import derive_seed
from fedward.site import budget, gate
from fedward.site.handlers import HANDLERS

if TYPE_CHECKING:
    from fedward.site.site_study import SiteStudy


class ClassifierHandlers:
    def __init__(self, site: SiteStudy) -> None:
        self.site, self.study, self.held = site, site.study, site.model

    def harmonise(self, request: Harmonise) -> Harmonised:
        self.held.load(request.model_copy(update={"translator_id": None}))
        exempt = Reason.TARGET if request.target == self.site.name else None
        if self.site.config.privacy:
            # Through a translator, one patient would move every other's gradient and score.
            exempt = Reason.PRIVATE
        fitting = TranslatorFitting(
            self.site.folder,
            self.study,
            self.site.all_data,
            self.site.data,
            lambda images: self.held.wrap(images).vectors(embedding),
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
        if budget.needs_private_recipe(self.study, self.site.config.privacy):
            raise SiteFault(Fault.NEEDS_PRIVATE_RECIPE)
        study, model = self.study, self.held.load(request)
        if self.site.allowance and self.held.translates:
            raise SiteFault(Fault.TRANSLATOR_NOT_PRIVATE)
        if self.site.allowance and isinstance(model.head, ProbeHead):
            return self._sum_for_probe(model.head, self.site.allowance, request.round)
        own, pool = self.held.training(), self.held.pool(request.pool) if request.pool else None
        rates, loss, spend = site_rates(study, request.round, len(own)), math.nan, None
        mu = study.strategy.mu if study.strategy.algorithm == "fedprox" else 0.0
        seed = derive_seed(study.seed, "train", self.site.name, request.round)
        batches = partial(site_batches, own, pool, study, request.round)
        second = in_second_stage(study, request.round)
        if allowance := self.site.allowance:
            from fedward.classifier.private import train_privately

            spend = budget.next_spend(self.site, allowance, request.round, len(own))
            view = own.for_epoch(study.training, request.round, 0)
            train_privately(model, view, pool, rates, study, spend=spend, mu=mu)
        elif second:
            loss = train_members(model, batches, rates, study.training, typical=own, seed=seed, mu=mu)
            if model.presence is not None:
                worst = len(study.classes) - 1
                train_presence(
                    model, own, self.held.normal(), rates, study.training, worst_class=worst, seed=seed, mu=mu
                )
        else:
            loss = train(
                model,
                batches(),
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
            arrays=in_stage(model.weights(trained=True), second=second),
        )

    def _sum_for_probe(self, head: ProbeHead, allowance: Budget, round_index: int) -> Update:
        from fedward.classifier.private import noisy_sum

        own = self.held.training()
        spend = budget.next_spend(self.site, allowance, round_index, len(own))
        if self.held.probe_vectors is None:
            self.held.probe_vectors = own.vectors(lambda features: head.vectors(features)[0].detach())
        rows = probe.patient_rows(head, self.held.probe_vectors, own.images, centring=not round_index)
        clip = self.study.privacy.clip if round_index else probe.CENTRING_CLIP
        arrays = {probe.SUM: noisy_sum(rows, clip=clip, noise=spend.noise).numpy()}
        return Update(cohort=self.site.cohort, image_count=len(own), loss=None, spend=spend, arrays=arrays)

    def validate(self, request: Validate) -> Scores:
        model, examples = self.held.load(request), self.held.validation()
        images, members = examples.images, bool(in_stage(request.arrays, second=True))
        probabilities = predict(model, examples, members=members)
        predictions = Predictions(
            images.labels, probabilities, images.groups, self.site.config.release.min_patients
        )
        return Scores(cohort=self.site.cohort, auc=predictions.auc, loss=predictions.loss)
