"""One round of Pan et al., Algorithm 1: synthetic step, sites, average; then validation and model choice."""

from dataclasses import dataclass, replace

from fedward.core.messages import Evaluate, Scores, Train, Update
from fedward.core.packing import Arrays
from fedward.core.schedule import site_rates
from fedward.core.study import StudyConfig
from fedward.server.aggregate import aggregate, fedadam
from fedward.server.model import ServerModel
from fedward.server.roster import Answers, Roster
from fedward.server.state import RoundRecord, RunState, Validation, beats
from fedward.server.vetting import weights_problem


@dataclass(frozen=True)
class Rounds:
    study: StudyConfig
    roster: Roster
    model: ServerModel
    frozen: str  # digests of what the sites have stored
    pool: str | None

    def run(self, state: RunState) -> RunState:
        sent, server_steps = self.model.synthetic_step(state.weights, state.round)
        updates = self._train(sent, state.round)
        strategy = self.study.strategy
        weights, moments = aggregate(list(updates.given.values()), strategy), state.moments
        if strategy.server_optimiser == "fedadam":
            weights, moments = fedadam(
                sent, weights, moments, parameters=self.model.parameters, rate=strategy.server_rate
            )
        trained, missed = {site: update.loss for site, update in updates.given.items()}, updates.missed
        del sent, updates  # a copy of the weights per site
        request = Evaluate(study=self.study, split="validation", frozen=self.frozen, arrays=weights)
        scores = self.roster.ask(request, Scores)
        scores.require(self.roster.quorum, f"Validation after round {state.round + 1}")
        record = RoundRecord(
            round=state.round + 1,
            server_steps=server_steps,
            trained=trained,
            validation={site: Validation(auc=s.auc, loss=s.loss) for site, s in scores.given.items()},
            missed_training=missed,
            missed_validation=scores.missed,
        )
        if not state.best_round or beats(record.validation, state.history[state.best_round - 1].validation):
            state = replace(state, best_weights=weights, best_round=record.round)
        return replace(state, weights=weights, moments=moments, history=(*state.history, record))

    def test(self, weights: Arrays) -> Answers[Scores]:
        request = Evaluate(study=self.study, split="test", frozen=self.frozen, arrays=weights)
        scores = self.roster.ask(request, Scores)
        scores.require(self.roster.quorum, "The test")
        return scores

    def _train(self, sent: Arrays, round_index: int) -> Answers[Update]:
        def vet(site: str, update: Update) -> str | None:
            declared = self.roster.members[site].image_count
            if update.image_count != declared:
                return f"claimed {update.image_count} training images, after declaring {declared}."
            problem = weights_problem(
                update.arrays,
                sent,
                parameters=self.model.parameters,
                rates=site_rates(self.study, round_index, declared),
                config=self.study.training,
            )
            return problem and f"sent an update that {problem}."

        request = Train(study=self.study, round=round_index, frozen=self.frozen, pool=self.pool, arrays=sent)
        updates = self.roster.ask(request, Update, vet=vet)
        updates.require(self.roster.quorum, f"Round {round_index + 1}")
        return updates
