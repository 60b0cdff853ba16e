"""Who is in a study, with which data: the check before round one, and every later question to the sites."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from fedward import __version__
from fedward.config.limits import MAX_MESSAGE_BYTES, too_large
from fedward.config.presets import EDITION
from fedward.config.reader_versions import FIRST_READER, ReaderVersion
from fedward.config.settings import Settings, added_key
from fedward.config.study import CENTRALISED, StudyConfig
from fedward.errors import InputError
from fedward.protocol.faults import Fault
from fedward.protocol.messages import (
    Answer,
    Failure,
    Federation,
    Harmonise,
    PlannedStudy,
    Reply,
    Request,
    Status,
    Store,
    StudyPlan,
    Train,
    Trained,
    TrainGenerator,
    failure,
)
from fedward.protocol.progress import ProgressCallback, StudyStopped
from fedward.server.invitation import DECLINED, MIN_SETUP_DEADLINE, UNDECIDED, invite
from fedward.storage.files import read_json, write_json
from fedward.storage.packing import Arrays, digest
from fedward.storage.run_folder import is_completed


class BudgetsSpent(Exception):
    """Too few sites can afford another round, so the training that was done is all there will be."""

    def __init__(self, sites: list[str]) -> None:
        self.sites = sites


class Participant(Settings):
    cohort: str
    image_count: int  # 0 at a site that only evaluates
    simulated: bool

    @staticmethod
    def of(status: Status) -> Participant:
        return Participant(cohort=status.cohort, image_count=status.image_count, simulated=status.simulated)


class Enrolment(Settings):
    """study.json: what the checkpoints beside it belong to."""

    format_version: Literal[1] = 1
    study: StudyConfig
    members: dict[str, Participant]
    reader: ReaderVersion = FIRST_READER  # release 0.1 named none
    presets: int = 1  # their edition when the study began
    # The invited sites that take no part: those that declined, and those that did not decide in time.
    left_out: dict[str, Literal["declined", "undecided"]] = added_key({})

    @property
    def key(self) -> str:
        content = self.model_dump_json(
            exclude={"study": {"federation", "reader"}, "reader": True, "presets": True}
        )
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
class Answers[A: Answer]:
    """Both in the order of the sites' names."""

    given: dict[str, A]
    missed: dict[str, str]
    faults: dict[str, tuple[Fault, ...]]  # of those that missed with a code

    def without_arrays(self) -> Answers[A]:
        return replace(
            self, given={site: it.model_copy(update={"arrays": {}}) for site, it in self.given.items()}
        )

    def with_fault(self, *wanted: Fault) -> list[str]:
        return [site for site, faults in self.faults.items() if set(wanted) & set(faults)]

    def require_all(self, what: str, *, excused: Sequence[Fault] = ()) -> None:
        """Of the sites that are still in the study."""
        self.require(
            len(self.given) + len(self.missed) - len(self.with_fault(Fault.DECLINED, *excused)), what
        )

    def require(self, count: int, what: str) -> None:
        if len(self.given) < count:
            lines = "".join(f"\n  {site} {reason}" for site, reason in self.missed.items())
            outcome: Literal["interrupted", "failed"]
            may_pass = sum(all(fault.may_pass for fault in faults) for faults in self.faults.values())
            outcome = "interrupted" if len(self.given) + may_pass >= count else "failed"
            raise StudyStopped(outcome, f"{what} needs {count} sites, and has {len(self.given)}:{lines}")


def sort_replies[A: Answer](
    replies: dict[str, Reply], kind: type[A], vet: Callable[[str, A], str | None]
) -> Answers[A]:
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
    if sorted(set(sites) - earlier.left_out.keys()) != sorted(earlier.members):
        changes.append(f"the sites were {', '.join(sorted(earlier.members))}, now {', '.join(sorted(sites))}")
    study.refuse(changes)
    return earlier


class Participants:
    """Checks every site on creation. A new study needs all that do not decline; a resumed one goes on with a quorum.

    `plan` has the other runs of a comparison, which officers approve together with this one.
    """

    def __init__(
        self,
        federation: Federation,
        study: StudyConfig,
        folder: Path,
        report: ProgressCallback = lambda progress: None,
        plan: StudyPlan | None = None,
    ) -> None:
        self.federation, self.study = federation, study
        study.check_sites(federation.sites)
        self.setup_deadline = max(study.federation.deadline, MIN_SETUP_DEADLINE)
        self._holders: dict[str, set[str]] = {}
        # Each with its deadline, by the digest that names its result.
        self._setup: dict[str, tuple[Request, float]] = {}
        earlier = read_enrolment(folder, study, federation.sites)
        self.study = study = earlier.resumed(study) if earlier else study
        # The quorum is of those invited, so refusals never lower it.
        self._take(sorted([*earlier.members, *earlier.left_out]) if earlier else federation.sites)
        self._voters = self.trainers or self.testers
        self.quorum = study.federation.sites_needed(len(self._voters))
        if self.quorum > len(self._voters):
            message = f"federation.quorum is {self.quorum}, with only {len(self._voters)} sites. Lower it."
            raise StudyStopped("refused", message)
        plan = plan or StudyPlan(name=study.name, runs=(PlannedStudy(study=study, sites=self.sites),))
        if earlier:
            self._take(sorted(earlier.members))
        is_settled = partial(self._can_resume, folder) if earlier else self._cannot_begin
        replies = invite(federation, study, self.sites, plan, report, is_settled=is_settled)
        self.checked = sort_replies(
            replies, Status, lambda site, status: self._size_problem(site, status, replies)
        )
        self.enrolment = earlier or self._enrol(replies, folder)
        self.members = self.enrolment.members
        self.enrolment.refuse_other_cohorts({site: it.cohort for site, it in self.checked.given.items()})

    def _take(self, sites: Sequence[str]) -> None:
        self.sites = tuple(sites)
        self.trainers = tuple(filter(self.study.trains_at, sites))
        self.testers = tuple(site for site in sites if site != CENTRALISED)

    def _can_resume(self, folder: Path, replies: dict[str, Reply]) -> bool:
        ready = sum(isinstance(replies.get(site), Status) for site in self._voters)
        return ready >= self.quorum or is_completed(folder)

    def _cannot_begin(self, replies: dict[str, Reply]) -> bool:
        """Then nobody is kept waiting to hear why."""
        broken = any(isinstance(it, Failure) and it not in (UNDECIDED, DECLINED) for it in replies.values())
        return broken or sum(replies[site] != DECLINED for site in self._voters) < self.quorum

    def _enrol(self, replies: dict[str, Reply], folder: Path) -> Enrolment:
        checked, what = self.checked, "The check before round one"
        checked.require_all(what, excused=[Fault.AWAITS_CONSENT])
        voted = {site: status for site, status in checked.given.items() if site in self._voters}
        replace(checked, given=voted).require(self.quorum, what)
        if (target := self.study.harmonisation.target) in checked.missed and self.trainers:
            raise StudyStopped(
                "failed", f"The target of harmonisation, {target}, {checked.missed[str(target)]}"
            )
        enrolment = Enrolment(
            study=self.study,
            reader=self.study.reader,
            presets=EDITION,
            members={site: Participant.of(status) for site, status in checked.given.items()},
            left_out={
                site: "declined" if replies[site] == DECLINED else "undecided" for site in checked.missed
            },
        )
        write_json(folder / "study.json", enrolment.model_dump(mode="json"))
        self._take(list(checked.given))
        self.checked = Answers(checked.given, {}, {})
        return enrolment

    def _size_problem(self, site: str, status: Status, replies: dict[str, Reply]) -> str | None:
        if site not in self.trainers:
            return None
        if not status.image_count:
            return "has no training images."
        asked = [replies[s] for s in self.trainers if s != site and replies[s] not in (UNDECIDED, DECLINED)]
        others = [reply.image_count for reply in asked if isinstance(reply, Status)]
        ratio = self.study.federation.max_size_ratio
        if len(others) == len(asked) > 0 and status.image_count > ratio * sum(others):
            return (
                f"claims {status.image_count} training images, over {ratio:g} times all other sites together. "
                "If that is true, raise federation.max_size_ratio."
            )
        return None

    def ask[A: Answer](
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

    def ask_to_train[T: Trained](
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

    def offer(self, arrays: Arrays) -> str:
        """The digest that names the arrays. They are sent only to a site that says it lacks them."""
        name = digest(arrays)
        self._setup[name] = Store(study=self.study, arrays=arrays), self.setup_deadline
        return name

    def share(self, arrays: Arrays, sites: Sequence[str]) -> str:
        """Send arrays to those of the sites that do not hold them, and return the digest that names them."""
        name = self.offer(arrays)
        held = {site for site, status in self.checked.given.items() if name in status.stored}
        held = self._holders.setdefault(name, held)
        if lacking := [site for site in sites if site not in held]:
            answers = self.ask(self._setup[name][0], Status, sites=lacking, deadline=self.setup_deadline)
            answers.require(
                min(self.quorum, len(sites)) - len(held & set(sites)), "Sending the weights and the pool"
            )
            held |= answers.given.keys()
        return name
