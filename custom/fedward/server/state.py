"""All that a study needs in order to go on from the end of a round."""

from dataclasses import dataclass, field, replace
from statistics import fmean

from fedward.classifier.schedule import first_candidate
from fedward.config.settings import Settings
from fedward.config.study import StudyConfig
from fedward.protocol.messages import Scores, Update
from fedward.protocol.progress import Progress
from fedward.server.participants import Answers
from fedward.storage.packing import Arrays


class Validation(Settings):
    auc: float | None
    loss: float


class ServerStep(Settings):
    steps: int = 0  # taken by the optimiser, trials included
    images: int = 0  # behind the weights that went to the sites
    auc_gain: float | None = None  # on validation data, if the amount was chosen there


class Spent(Settings):
    epsilon: float
    delta: float
    uncovered: bool = False  # the site has also released weights or images without differential privacy


class RoundRecord(Settings):
    round: int  # from 1
    step: ServerStep = ServerStep()
    trained: dict[str, float | None]  # the sites whose updates were used, each with its training loss
    privacy: dict[str, Spent] = {}  # noqa: RUF012 (pydantic copies it)
    validation: dict[str, Validation]
    missed_training: dict[str, str]  # with the reason
    missed_validation: dict[str, str]

    @property
    def mean_auc(self) -> float | None:
        return mean_of([scores.auc for scores in self.validation.values()])


@dataclass(frozen=True)
class RunState:
    weights: Arrays
    best_weights: Arrays = field(default_factory=dict)
    best_round: int = 0
    moments: Arrays = field(default_factory=dict)
    history: tuple[RoundRecord, ...] = ()

    @property
    def round(self) -> int:
        return len(self.history)

    def progress(self, stage: str, total: int) -> Progress:
        notes = []
        if self.history:
            last = self.history[-1]
            if last.mean_auc is not None:
                notes.append(f"validation AUC {last.mean_auc:.3f}")
            if missed := sorted({*last.missed_training, *last.missed_validation}):
                notes.append(f"without {', '.join(missed)}")
        return Progress(stage=stage, done=self.round, total=total, detail=", ".join(notes))


def record_round(
    state: RunState,
    study: StudyConfig,
    weights: Arrays,
    moments: Arrays,
    step: ServerStep,
    updates: Answers[Update],
    validation: Answers[Scores],
) -> RunState:
    """The state after a round, whose weights become the best so far if they validate better."""
    record = RoundRecord(
        round=state.round + 1,
        step=step,
        trained={site: update.loss for site, update in updates.given.items()},
        privacy={
            site: Spent(epsilon=update.epsilon, delta=update.delta, uncovered=update.uncovered)
            for site, update in updates.given.items()
            if update.epsilon is not None and update.delta
        },
        validation={site: Validation(auc=it.auc, loss=it.loss) for site, it in validation.given.items()},
        missed_training=updates.missed,
        missed_validation=validation.missed,
    )
    # Until the first candidate, the best so far is kept too, in case a privacy budget ends the training.
    afresh = record.round in (1, first_candidate(study))
    if afresh or beats(record.validation, state.history[state.best_round - 1].validation):
        state = replace(state, best_weights=weights, best_round=record.round)
    return replace(state, weights=weights, moments=moments, history=(*state.history, record))


def mean_of(values: list[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined else None


def beats(new: dict[str, Validation], best: dict[str, Validation]) -> bool:
    """Higher mean AUC wins, then lower loss, on the sites that validated both rounds.

    So a round gains nothing from the absence of a hard site.
    """
    shared = sorted(new.keys() & best.keys())
    if not shared:
        return True

    def rank(scores: dict[str, Validation]) -> tuple[float, float]:
        return mean_of([scores[site].auc for site in shared]) or 0.0, -fmean(
            scores[site].loss for site in shared
        )

    return rank(new) > rank(best)
