"""Who is in a study, with which data: the check before round one, and every later question to the sites."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, Literal, TypeVar

from fedward import __version__
from fedward.config.limits import MAX_MESSAGE_BYTES, too_large
from fedward.config.reader_versions import FIRST_READER, ReaderVersion
from fedward.config.settings import Settings
from fedward.config.study import CENTRALISED, StudyConfig
from fedward.errors import InputError
from fedward.protocol.faults import Fault
from fedward.protocol.messages import (
    Answer,
    Check,
    Failure,
    Federation,
    Harmonise,
    Reply,
    Request,
    Status,
    Store,
    Train,
    Trained,
    TrainGenerator,
    failure,
)
from fedward.protocol.progress import StudyStopped
from fedward.storage.files import read_json, write_json
from fedward.storage.packing import Arrays, digest

A = TypeVar("A", bound=Answer)
T = TypeVar("T", bound=Trained)
# Starting Python and receiving frozen weights take time that a short round's deadline does not allow for.
MIN_SETUP_DEADLINE = 300.0


class BudgetsSpent(Exception):
    """Too few sites can afford another round, so the training that was done is all there will be."""

    def __init__(self, sites: list[str]) -> None:
        self.sites = sites


class Participant(Settings):
    cohort: str
    image_count: int  # 0 at a site that only evaluates
    simulated: bool

    @staticmethod
    def of(status: Status) -> "Participant":
        return Participant(cohort=status.cohort, image_count=status.image_count, simulated=status.simulated)


class Enrolment(Settings):
    """study.json: what the checkpoints beside it belong to."""

    format_version: Literal[1] = 1
    study: StudyConfig
    members: dict[str, Participant]
    reader: ReaderVersion = FIRST_READER  # release 0.1 named none

    @property
    def key(self) -> str:
        content = self.model_dump_json(exclude={"study": {"federation", "reader"}, "reader": True})
        return hashlib.sha256(content.encode()).hexdigest()

    def resumed(self, study: StudyConfig) -> StudyConfig:
        """A study goes on with the image reader that it began with."""
        return study.model_copy(update={"reader": self.reader})

    def refuse_other_cohorts(self, found: dict[str, str]) -> None:
        changes = [
            f"the cohort at {site} differs in its images, labels or patients"
            for site, cohort in found.items()
            if cohort != self.members[site].cohort
        ]
        self.study.refuse(changes)


@dataclass(frozen=True)
class Answers(Generic[A]):
    """Both in the order of the sites' names."""

    given: dict[str, A]
    missed: dict[str, str]
    faults: dict[str, tuple[Fault, ...]]  # of those that missed with a code

    def without_arrays(self) -> "Answers[A]":
        return replace(
            self, given={site: it.model_copy(update={"arrays": {}}) for site, it in self.given.items()}
        )

    def with_fault(self, fault: Fault) -> list[str]:
        return [site for site, faults in self.faults.items() if fault in faults]

    def require(self, count: int, what: str) -> None:
        if len(self.given) < count:
            lines = "".join(f"\n  {site} {reason}" for site, reason in self.missed.items())
            outcome: Literal["interrupted", "failed"]
            may_pass = sum(all(fault.may_pass for fault in faults) for faults in self.faults.values())
            outcome = "interrupted" if len(self.given) + may_pass >= count else "failed"
            raise StudyStopped(outcome, f"{what} needs {count} sites, and has {len(self.given)}:{lines}")


def sort_replies(replies: dict[str, Reply], kind: type[A], vet: Callable[[str, A], str | None]) -> Answers[A]:
    given: dict[str, A] = {}
    missed, faults = {}, {}
    for site, reply in sorted(replies.items()):
        if isinstance(reply, Failure):
            missed[site] = " Also, it ".join(fault.explanation for fault in reply.faults)
            faults[site] = reply.faults
        elif not isinstance(reply, kind):
            missed[site] = Fault.GARBLED.explanation
        elif reply.version != __version__:
            missed[site] = Fault.VERSION.explanation
        elif problem := vet(site, reply):
            missed[site] = problem
        else:
            given[site] = reply
    return Answers(given, missed, faults)


def read_enrolment(folder: Path, study: StudyConfig, sites: Sequence[str]) -> Enrolment | None:
    """The study that `folder` already holds, if any. Refuses a different one.

    Until a round is done there is nothing to lose, so a mistake can be mended in place.
    """
    path = folder / "study.json"
    if not (any(folder.glob("checkpoints/round-*")) or (folder / "model").exists()):
        return None
    if not path.exists():
        raise InputError(
            f"{folder} holds a model or checkpoints, but no study.json to say whose. Use another folder."
        )
    earlier = Enrolment.model_validate(read_json(path, format_version=1))
    changes = study.differences(earlier.study)
    if sorted(sites) != sorted(earlier.members):
        changes.append(f"the sites were {', '.join(sorted(earlier.members))}, now {', '.join(sorted(sites))}")
    study.refuse(changes)
    return earlier


class Participants:
    """Checks every site on creation. A new study needs them all; a resumed one goes on with a quorum."""

    def __init__(self, federation: Federation, study: StudyConfig, folder: Path) -> None:
        self.federation, self.study = federation, study
        study.check_sites(federation.sites)
        self.trainers = tuple(filter(study.trains_at, federation.sites))
        self.testers = tuple(site for site in federation.sites if site != CENTRALISED)
        voters = len(self.trainers or self.testers)
        self.quorum = study.federation.sites_needed(voters)
        if self.quorum > voters:
            message = f"federation.quorum is {self.quorum}, with only {voters} sites. Lower it."
            raise StudyStopped("refused", message)
        earlier = read_enrolment(folder, study, federation.sites)
        self.study = study = earlier.resumed(study) if earlier else study
        self._setup_deadline = max(study.federation.deadline, MIN_SETUP_DEADLINE)
        replies = federation.ask(Check(study=study), sites=federation.sites, deadline=MIN_SETUP_DEADLINE)
        self.checked = sort_replies(
            replies, Status, lambda site, status: self._size_problem(site, status, replies)
        )
        found = {site: Participant.of(status) for site, status in self.checked.given.items()}
        self._holders: dict[str, set[str]] = {}
        self._setup: dict[
            str, tuple[Request, float]
        ] = {}  # with its deadline, by the digest that names its result
        self.enrolment = earlier or Enrolment(study=study, members=found, reader=study.reader)
        self.members = self.enrolment.members
        if earlier is None:
            self.checked.require(len(federation.sites), "The check before round one")
            write_json(folder / "study.json", self.enrolment.model_dump(mode="json"))
        self.enrolment.refuse_other_cohorts({site: member.cohort for site, member in found.items()})

    def _size_problem(self, site: str, status: Status, replies: dict[str, Reply]) -> str | None:
        if site not in self.trainers:
            return None
        if not status.image_count:
            return "has no training images."
        others = [r.image_count for s in self.trainers if s != site and isinstance(r := replies[s], Status)]
        ratio = self.study.federation.max_size_ratio
        if len(others) == len(self.trainers) - 1 > 0 and status.image_count > ratio * sum(others):
            return (
                f"claims {status.image_count} training images, over {ratio:g} times all other sites together. "
                "If that is true, raise federation.max_size_ratio."
            )
        return None

    def ask(
        self,
        request: Request,
        kind: type[A],
        *,
        vet: Callable[[str, A], str | None] = lambda site, answer: None,
        sites: Sequence[str] | None = None,
        deadline: float | None = None,
    ) -> Answers[A]:
        """The default is to ask the sites that train."""

        def vet_all(site: str, answer: A) -> str | None:
            if answer.cohort != self.members[site].cohort:
                return Fault.COHORT_CHANGED.explanation
            return vet(site, answer)

        if sum(array.nbytes for array in request.arrays.values()) > MAX_MESSAGE_BYTES:
            raise InputError(too_large("The network or the pool"))
        deadline = deadline or self.study.federation.deadline
        replies = self.federation.ask(
            request, sites=self.trainers if sites is None else sites, deadline=deadline
        )
        lacking = [site for site, reply in replies.items() if reply == failure(Fault.NOT_STORED)]
        if lacking and (setup := self._setup_for(request)):
            for earlier, patience in setup:
                self.federation.ask(earlier, sites=lacking, deadline=patience)
            replies = replies | self.federation.ask(request, sites=lacking, deadline=deadline)
        if isinstance(request, Harmonise):
            self._setup[request.translator_id] = request, deadline
        return sort_replies(replies, kind, vet_all)

    def ask_to_train(
        self,
        request: Train | TrainGenerator,
        kind: type[T],
        problem: Callable[[Arrays, int], str | None],
        *,
        deadline: float | None = None,
    ) -> Answers[T]:
        """The updates of a quorum or more. `problem` is given a site's weights and its number of images."""

        def vet(site: str, update: T) -> str | None:
            declared = self.members[site].image_count
            if update.image_count != declared:
                return f"claimed {update.image_count} training images, after declaring {declared}."
            found = problem(update.arrays, declared)
            return found and f"sent an update that {found}."

        updates = self.ask(request, kind, vet=vet, deadline=deadline)
        spent = updates.with_fault(Fault.BUDGET_SPENT)
        if request.round and len(self.trainers) - len(spent) < self.quorum:
            raise BudgetsSpent(spent)
        updates.require(self.quorum, f"Round {request.round + 1}")
        return updates

    def _setup_for(self, request: Request) -> list[tuple[Request, float]]:
        """The earlier requests that this one builds on, in order. A site may have missed them, or lost their result."""
        names = {getattr(request, field, None) for field in ("frozen", "features", "pool", "translator_id")}
        names |= {
            it.pool for name, (it, _) in self._setup.items() if name in names and isinstance(it, Harmonise)
        }
        return [sent for name, sent in self._setup.items() if name in names]

    def share(self, arrays: Arrays, sites: Sequence[str]) -> str:
        """Send arrays to those of the sites that do not hold them, and return the digest that names them."""
        name = digest(arrays)
        held = {site for site, status in self.checked.given.items() if name in status.stored}
        held = self._holders.setdefault(name, held)
        request = Store(study=self.study, arrays=arrays)
        self._setup[name] = request, self._setup_deadline
        if lacking := [site for site in sites if site not in held]:
            answers = self.ask(request, Status, sites=lacking, deadline=self._setup_deadline)
            answers.require(
                min(self.quorum, len(sites)) - len(held & set(sites)), "Sending the weights and the pool"
            )
            held |= answers.given.keys()
        return name
