"""One round of Pan et al., Algorithm 1: synthetic step, sites, average; then validation and model choice."""

from dataclasses import dataclass, replace
from statistics import fmean

from fedward.core.messages import Scores, Train, Update, Validate
from fedward.core.packing import Arrays
from fedward.core.schedule import first_candidate, site_rates
from fedward.core.study import StudyConfig
from fedward.server.aggregate import fedadam
from fedward.server.model import ServerModel
from fedward.server.roster import Roster
from fedward.server.rounds import train_and_average
from fedward.server.state import RoundRecord, RunState, ServerStep, Spent, Validation, beats, mean_of
from fedward.server.vetting import weights_problem

# The least gain in mean validation AUC for which synthetic images are kept.
MIN_GAIN = 0.001


@dataclass(frozen=True)
class ClassifierRounds:
    study: StudyConfig
    roster: Roster
    model: ServerModel
    frozen: str  # digests of what the sites have stored
    look: str | None
    pool: str | None

    def play(self, state: RunState) -> RunState:
        study, parameters = self.study, self.model.parameters
        sent, step = self._server_step(state)

        def problem(trained: Arrays, image_count: int) -> str | None:
            rates = site_rates(study, state.round, image_count)
            return weights_problem(trained, sent, parameters=parameters, rates=rates, config=study.training)

        request = Train(
            study=study, round=state.round, frozen=self.frozen, look=self.look, pool=self.pool, arrays=sent
        )
        weights, updates = train_and_average(self.roster, request, Update, problem)
        moments = state.moments
        if study.strategy.server_optimiser == "fedadam":
            weights, moments = fedadam(
                sent, weights, moments, parameters=parameters, rate=study.strategy.server_rate
            )
        trained, missed = {site: update.loss for site, update in updates.given.items()}, updates.missed
        privacy = {
            s: Spent(epsilon=u.epsilon, delta=u.delta, uncovered=u.uncovered)
            for s, u in updates.given.items()
            if u.epsilon is not None and u.delta
        }
        del request, updates  # a copy of the weights per site
        validation, absent = self._validate(weights, f"Validation after round {state.round + 1}")
        record = RoundRecord(
            round=state.round + 1,
            step=step,
            trained=trained,
            privacy=privacy,
            validation=validation,
            missed_training=missed,
            missed_validation=absent,
        )
        # Until the first candidate, the best so far is kept too, in case a privacy budget ends the training.
        afresh = record.round in (1, first_candidate(study))
        if afresh or beats(record.validation, state.history[state.best_round - 1].validation):
            state = replace(state, best_weights=weights, best_round=record.round)
        return replace(state, weights=weights, moments=moments, history=(*state.history, record))

    def _server_step(self, state: RunState) -> tuple[Arrays, ServerStep]:
        """Try a quarter of `step_images`, then all of them, for as long as more does better on validation data."""
        most, weights = self.study.synthetic.step_images, state.weights
        if not (most and self.model.has_pool):
            return weights, ServerStep()
        if self.study.synthetic.amount == "fixed":
            weights, steps = self.model.synthetic_step(weights, state.round, most)
            return weights, ServerStep(steps=steps, images=most)
        what = f"Choosing the synthetic amount for round {state.round + 1}"
        scores = state.history[-1].validation if state.history else self._validate(weights, what)[0]
        steps, kept, gain = 0, 0, 0.0
        for count in sorted({min(max(most // 4, 2), most), most}):
            tried, taken = self.model.synthetic_step(state.weights, state.round, count)
            found, steps = self._validate(tried, what)[0], steps + taken
            if not (more := improvement(found, scores)):
                break
            weights, scores, kept, gain = tried, found, count, gain + more
        return weights, ServerStep(steps=steps, images=kept, auc_gain=gain)

    def _validate(self, weights: Arrays, what: str) -> tuple[dict[str, Validation], dict[str, str]]:
        scores = self.roster.ask(
            Validate(study=self.study, frozen=self.frozen, look=self.look, arrays=weights), Scores
        )
        scores.require(self.roster.quorum, what)
        return {site: Validation(auc=s.auc, loss=s.loss) for site, s in scores.given.items()}, scores.missed


def improvement(new: dict[str, Validation], old: dict[str, Validation]) -> float:
    """The gain in mean AUC on the sites that scored both. 0 if it is too small, or comes with a higher loss."""
    pairs = [(new[site], old[site]) for site in sorted(new.keys() & old.keys())]
    gain = mean_of([a.auc - b.auc for a, b in pairs if a.auc is not None and b.auc is not None]) or 0.0
    return gain if gain >= MIN_GAIN and fmean(a.loss - b.loss for a, b in pairs) <= 0 else 0.0
