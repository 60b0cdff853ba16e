"""A site's answers about generators and their samples."""

import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from fedward.core.faults import Fault, Reason, SiteFault
from fedward.core.messages import Complexity, Generate, GeneratorUpdate, Rate, Samples, TrainGenerator
from fedward.core.release import Budget, ReleasePolicy
from fedward.core.study import StudyConfig
from fedward.data.dataset import SiteData
from fedward.privacy.screening import Describe
from fedward.site import gate, outbox
from fedward.site.received import Received
from fedward.site.synthesis import Synthesis, generator_images
from fedward.training.examples import describer

POLL_SECONDS = 1.0


@dataclass(frozen=True)
class Generation:
    name: str
    folder: Path
    study: StudyConfig
    data: SiteData  # what the generator may draw on
    cohort: str
    policy: ReleasePolicy
    allowance: Budget | None
    device: torch.device

    def train(self, request: TrainGenerator) -> GeneratorUpdate:
        gate.require(gate.RELEASES[GeneratorUpdate], self.policy, self.allowance)
        weights = self._synthesis().federated_round(request.arrays, request.round)
        return GeneratorUpdate(cohort=self.cohort, image_count=sum(self.data.counts("train")), arrays=weights)

    def rate(self, request: Rate) -> Complexity:
        if gate.refusals(gate.RELEASES[Samples], self.policy, self.allowance):
            return Complexity(cohort=self.cohort, score=None)
        score = self._synthesis().complexity(self._describer(request.features), features=request.features)
        return Complexity(cohort=self.cohort, score=score)

    def generate(self, request: Generate, *, review: bool) -> Samples:
        if self.allowance:
            batch = self._synthesis().nothing(Reason.PRIVATE)
        else:
            # A generator from the server could be made to draw the masks that it is given.
            kinds = gate.RELEASES[Samples] + (gate.RELEASES[GeneratorUpdate] if request.arrays else ())
            gate.require(kinds, self.policy, None)
            count = min(request.per_class[self.name], self.study.synthetic.per_class)
            describe = self._describer(request.features)
            batch = self._synthesis().screened(count, request.arrays, describe, features=request.features)
        arrays, screening = outbox.leaving(batch), batch.screening
        if review and len(arrays["labels"]):
            offer = outbox.Offer(study=self.study, **dict(batch))
            approved = outbox.leaving(batch, self._approved_rows(offer, request.wait))
            rejected = {
                int(label): Reason.REJECTED for label in set(arrays["labels"]) - set(approved["labels"])
            }
            arrays, screening = (
                approved,
                screening.model_copy(update={"withheld": screening.withheld | rejected}),
            )
        return Samples(cohort=self.cohort, screening=screening, arrays=arrays)

    def _approved_rows(self, offer: outbox.Offer, wait: float) -> tuple[int, ...]:
        outbox.put(self.folder, offer)
        ends = time.monotonic() + wait
        while (rows := outbox.approved_rows(self.folder, offer)) is None:
            if time.monotonic() >= ends:
                raise SiteFault(Fault.AWAITS_APPROVAL)
            time.sleep(POLL_SECONDS)
        return rows

    def _synthesis(self) -> Synthesis:
        real = generator_images(self.data, self.study, min_patients=self.policy.min_patients)
        return Synthesis(real, self.study, self.folder / "generators", self.device)

    def _describer(self, features: str) -> Describe:
        """The network is built only if a stored result will not do."""
        build = cache(
            lambda: describer(self.study.screen_network, Received(self.folder)[features], self.device)
        )
        return lambda images: build()(images)
