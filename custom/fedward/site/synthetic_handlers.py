"""A site's answers about generators and their samples."""

from functools import cache
from typing import TYPE_CHECKING

from fedward.classifier.features import feature_extractor
from fedward.harmonisation import sharpness
from fedward.intake.site_data import SiteData
from fedward.protocol.faults import Fault, Reason, SiteFault
from fedward.protocol.messages import (
    Complexity,
    Generate,
    GeneratorUpdate,
    Samples,
    ScoreComplexity,
    TrainGenerator,
)
from fedward.sampling import subsample
from fedward.site import consent, gate, outbox
from fedward.site.handlers import HANDLERS
from fedward.synthetic.screening import FeatureExtractor
from fedward.synthetic.synthesis import Synthesis, generator_images

if TYPE_CHECKING:
    from fedward.site.site_study import SiteStudy


class SyntheticHandlers:
    def __init__(self, site: SiteStudy) -> None:
        self.site = site

    def train_generator(self, request: TrainGenerator) -> GeneratorUpdate:
        site = self.site
        gate.require(HANDLERS[TrainGenerator].releases, site.config.release, site.allowance)
        weights = self._synthesis().federated_round(request.arrays, request.round)
        return GeneratorUpdate(
            cohort=site.cohort, image_count=sum(self._data.counts("train")), arrays=weights
        )

    def score_complexity(self, request: ScoreComplexity) -> Complexity:
        site = self.site
        if gate.refusals(HANDLERS[Generate].releases, site.config.release, site.allowance):
            return Complexity(cohort=site.cohort, score=None)
        score = self._synthesis().complexity(
            self._feature_extractor(request.features), features=request.features
        )
        images = self._data.images("train", size=sharpness.IMAGE_SIZE).images
        detail = sharpness.fine_detail(images[subsample(sharpness.MEASURED_IMAGES, of=len(images))])
        return Complexity(cohort=site.cohort, score=score, detail=None if score is None else detail)

    def generate(self, request: Generate) -> Samples:
        site = self.site
        if site.allowance:
            batch = self._synthesis().nothing(Reason.PRIVATE)
        else:
            # A generator from the server could be made to draw the masks that it is given.
            kinds = HANDLERS[Generate].releases + (
                HANDLERS[TrainGenerator].releases if request.arrays else ()
            )
            gate.require(kinds, site.config.release, None)
            count = min(request.per_class[site.name], site.study.synthetic.per_class)
            extract = self._feature_extractor(request.features)
            batch = self._synthesis().screened(count, request.arrays, extract, features=request.features)
        arrays, screening = outbox.leaving(batch), batch.screening
        if site.reviews_images and len(arrays["labels"]):
            offer = outbox.Offer(study=self.site.study, **dict(batch))
            approved = outbox.leaving(batch, self._approved_rows(offer, request))
            rejected = {
                int(label): Reason.REJECTED for label in set(arrays["labels"]) - set(approved["labels"])
            }
            arrays, screening = (
                approved,
                screening.model_copy(update={"withheld": screening.withheld | rejected}),
            )
        return Samples(cohort=self.site.cohort, screening=screening, arrays=arrays)

    def _approved_rows(self, offer: outbox.Offer, request: Generate) -> tuple[int, ...]:
        site = self.site
        outbox.put(site.folder, offer)

        def decided() -> bool:
            if site.reviews_studies:  # the officer may answer by leaving the study, or by giving it no images
                decision = consent.require(site.folder, site.mark, request, site.name)
                if "synthetic_images" not in decision.releases:
                    raise SiteFault(Fault.REFUSES_SYNTHETIC_IMAGES)
            return outbox.approved_rows(site.folder, offer) is not None

        site.wait_until(decided, request.wait)
        if (rows := outbox.approved_rows(site.folder, offer)) is None:
            raise SiteFault(Fault.AWAITS_APPROVAL)
        return rows

    @property
    def _data(self) -> SiteData:
        """A pool whose labels teach the classifier must not know more labels than the study grants."""
        return self.site.all_data if self.site.study.synthetic.source == "none" else self.site.data

    def _synthesis(self) -> Synthesis:
        real = generator_images(
            self._data, self.site.study, min_patients=self.site.config.release.min_patients
        )
        return Synthesis(real, self.site.study, self.site.folder / "generators", self.site.device)

    def _feature_extractor(self, features: str) -> FeatureExtractor:
        """The network is built only if a stored result will not do."""
        build = cache(
            lambda: feature_extractor(
                self.site.study.screen_network, self.site.received[features], self.site.device
            )
        )
        return lambda images: build()(images)
