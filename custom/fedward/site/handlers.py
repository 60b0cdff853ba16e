"""Every request that a site answers: who handles it, what its answer releases, how often, and in which words.

A request that is not in HANDLERS gets no answer. This module loads no PyTorch, so the ledger's page is quick.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fedward.config.site_policy import ReleaseKind
from fedward.config.study import Split, StudyConfig
from fedward.protocol import messages
from fedward.protocol.messages import Answer, Request
from fedward.site import needs

if TYPE_CHECKING:
    from fedward.site.site_study import SiteStudy


@dataclass(frozen=True)
class Handler:
    handle: Callable[[SiteStudy, Any], Answer]
    answer: type[Answer]
    wording: str
    # How many such answers a study needs from a site. A status says nothing new, and is not counted.
    needed: Callable[[StudyConfig, str], int] | None = needs.once
    # The splits that the answer is drawn from. Each must hold `release.min_patients`. With none, the site must.
    splits: tuple[Split, ...] = ()
    # What site.yaml must allow besides `metrics`, which every answer holds.
    also_releases: tuple[ReleaseKind, ...] = ()

    @property
    def releases(self) -> tuple[ReleaseKind, ...]:
        return (*self.also_releases, "metrics")

    @property
    def kind(self) -> str:
        return self.answer.model_fields["kind"].default

    def counts(self, study: StudyConfig, site: str) -> needs.AnswerCounts | None:
        return needs.AnswerCounts(self.needed(study, site)) if self.needed else None


def status(site: SiteStudy, request: messages.Check) -> messages.Status:
    count = sum(site.data.counts("train")) if site.study.trains_at(site.name) else 0
    return messages.Status(
        cohort=site.cohort,
        image_count=count,
        stored=site.received.digests(),
        simulated=site.data.simulated,
        results=site.results_held,
    )


def store(site: SiteStudy, request: messages.Store) -> messages.Status:
    site.received.keep(request.arrays)
    return status(site, messages.Check(study=request.study))


_STATUS = "The number of training images, and one hash of the cohort"
HANDLERS: dict[type[Request], Handler] = {
    messages.Check: Handler(status, messages.Status, _STATUS, needed=None),
    messages.Store: Handler(store, messages.Status, _STATUS, needed=None),
    messages.TrainGenerator: Handler(
        lambda site, request: site.synthetic.train_generator(request),
        messages.GeneratorUpdate,
        "A generator's weights",
        needed=needs.generator_updates,
        splits=("train",),
        also_releases=("generator_weights",),
    ),
    messages.ScoreComplexity: Handler(
        lambda site, request: site.synthetic.score_complexity(request),
        messages.Complexity,
        "One complexity score, and one figure for how sharp the images are",
        needed=needs.complexity_scores,
        splits=("train",),
    ),
    messages.Generate: Handler(
        lambda site, request: site.synthetic.generate(request),
        messages.Samples,
        "Screened synthetic images, and counts from the screening",
        needed=needs.samples,
        splits=("train",),
        also_releases=("synthetic_images",),
    ),
    messages.Harmonise: Handler(
        lambda site, request: site.classifier.harmonise(request),
        messages.Harmonised,
        "Whether translation passed its checks, with three figures",
        needed=needs.translations,
        splits=("train", "validation"),
    ),
    messages.Train: Handler(
        lambda site, request: site.classifier.train(request),
        messages.Update,
        "The classifier's weights or an update to them, with the mean loss unless training is private",
        needed=needs.updates,
        splits=("train",),
        also_releases=("classifier_weights",),
    ),
    messages.Validate: Handler(
        lambda site, request: site.classifier.validate(request),
        messages.Scores,
        "Validation AUC and loss",
        needed=needs.validations,
        splits=("validation",),
    ),
    messages.Calibrate: Handler(
        lambda site, request: site.evaluation.calibrate(request),
        messages.Calibration,
        "Binned validation scores of images and of patients, and two numbers on how the images look",
        needed=needs.once_if_training,
        splits=("validation",),
    ),
    # It may test all the site's images, so it counts its patients itself.
    messages.Evaluate: Handler(
        lambda site, request: site.evaluation.evaluate(request),
        messages.Evaluation,
        "Test figures for classes and outlines, binned scores, resampled AUCs and accuracies, counts of patients and of excluded images, "
        "and the names of the label column and of subgroups",
    ),
    messages.Deliver: Handler(
        lambda site, request: site.receive(request),
        messages.Receipt,
        "A receipt for the finished model and its report",
    ),
}
