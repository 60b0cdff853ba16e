"""The classifier at the sites, as the server sees it: requests to train and validate, with each answer vetted."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedward.classifier import probe
from fedward.classifier.network import in_stage
from fedward.classifier.schedule import in_second_stage, site_rates
from fedward.config.study import StudyConfig
from fedward.protocol.messages import AboutModel, Scores, Train, Update, Validate
from fedward.server.participants import Answers, Participants
from fedward.server.vetting import form_problem, weights_problem
from fedward.storage.packing import Arrays


@dataclass(frozen=True)
class SiteClassifiers:
    participants: Participants
    # The digests of what the sites have stored.
    frozen: str
    translator_id: str | None = None
    pool: str | None = None

    @property
    def study(self) -> StudyConfig:
        return self.participants.study

    def request[R: AboutModel](self, kind: type[R], weights: Arrays, **fields: Any) -> R:
        return kind(
            study=self.study, frozen=self.frozen, translator_id=self.translator_id, arrays=weights, **fields
        )

    def train(self, weights: Arrays, round_index: int, parameters: Collection[str]) -> Answers[Update]:
        def problem(trained: Arrays, image_count: int) -> str | None:
            if self.study.network.head == "probe":
                return form_problem(trained, {probe.SUM: np.append(weights["head.centre"], np.float32(0))})
            rates = site_rates(self.study, round_index, image_count)
            sent = in_stage(weights, second=in_second_stage(self.study, round_index))
            return weights_problem(
                trained, sent, parameters=parameters, rates=rates, config=self.study.training
            )

        request = self.request(Train, weights, round=round_index, pool=self.pool)
        return self.participants.ask_to_train(request, Update, problem)

    def validate(self, weights: Arrays, round_index: int) -> Answers[Scores]:
        scores = self.participants.ask(self.request(Validate, weights), Scores)
        scores.require(self.participants.quorum, f"Validation in round {round_index + 1}")
        return scores
