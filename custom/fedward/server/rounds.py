"""The one loop of federated rounds, for classifiers and generators alike: ask, vet, average, checkpoint."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from fedward.core.faults import Fault
from fedward.core.messages import Train, Trained, TrainGenerator
from fedward.core.packing import Arrays
from fedward.core.progress import Progress, Report
from fedward.server.aggregate import aggregate
from fedward.server.checkpoints import Checkpoints
from fedward.server.roster import Answers, Roster
from fedward.server.state import RunState

T = TypeVar("T", bound=Trained)


class BudgetsSpent(Exception):
    """Too few sites can afford another round, so the training that was done is all there will be."""

    def __init__(self, sites: list[str]) -> None:
        self.sites = sites


def run_rounds(
    play: Callable[[RunState], RunState],
    state: RunState,
    checkpoints: Checkpoints,
    *,
    total: int,
    inputs: str,
) -> Iterator[RunState]:
    """Go on from `state`. Each later one is yielded once it is saved."""
    while state.round < total:
        state = play(state)
        checkpoints.save(state, inputs=inputs)
        yield state


def train_and_average(
    roster: Roster,
    request: Train | TrainGenerator,
    kind: type[T],
    problem: Callable[[Arrays, int], str | None],
    *,
    deadline: float | None = None,
) -> tuple[Arrays, Answers[T]]:
    """`problem` is given a site's weights and its number of images."""

    def vet(site: str, update: T) -> str | None:
        declared = roster.members[site].image_count
        if update.image_count != declared:
            return f"claimed {update.image_count} training images, after declaring {declared}."
        found = problem(update.arrays, declared)
        return found and f"sent an update that {found}."

    updates = roster.ask(request, kind, vet=vet, deadline=deadline)
    spent = updates.with_fault(Fault.BUDGET_SPENT)
    if request.round and len(roster.trainers) - len(spent) < roster.quorum:
        raise BudgetsSpent(spent)
    updates.require(roster.quorum, f"Round {request.round + 1}")
    return aggregate(list(updates.given.values()), roster.study.strategy), updates


def report_round(report: Report, stage: str, state: RunState, total: int) -> None:
    notes = []
    if state.history:
        last = state.history[-1]
        if last.mean_auc is not None:
            notes.append(f"validation AUC {last.mean_auc:.3f}")
        if missed := sorted({*last.missed_training, *last.missed_validation}):
            notes.append(f"without {', '.join(missed)}")
    report(Progress(stage=stage, done=state.round, total=total, detail=", ".join(notes)))
