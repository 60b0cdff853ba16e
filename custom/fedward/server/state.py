"""All that a study needs in order to go on from the end of a round."""

from dataclasses import dataclass, field
from statistics import fmean

from fedward.core.packing import Arrays
from fedward.core.settings import Settings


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
