"""A hospital's only entrance."""

import traceback
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from fedward import __version__
from fedward.core.errors import InputError
from fedward.core.faults import Fault, SiteFault
from fedward.core.messages import (
    Answer,
    Check,
    Evaluate,
    Generate,
    Reply,
    Request,
    Store,
    Train,
    failure,
    read_request,
)
from fedward.core.packing import pack
from fedward.core.release import ReleasePolicy
from fedward.core.split import Split
from fedward.core.study import StudyConfig
from fedward.data.config import load_site_config
from fedward.data.splits import SPLITS
from fedward.nets.classifier import is_backbone
from fedward.site import gate, ledger
from fedward.site.work import StudyWork
from fedward.training.device import best_device


class Site:
    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder
        self._work: StudyWork | None = None

    def handle(self, blob: bytes) -> bytes:
        """A packed reply that the gate has passed and the ledger holds, or else a fixed code."""
        try:
            request = read_request(blob)
        except ValueError:
            return pack(failure(Fault.VERSION))
        try:
            reply = self._reply(request)
            packed = pack(reply)
            if isinstance(reply, Answer):
                ledger.record(self.folder, study=request.study.name, kind=reply.kind, blob=packed)
            return packed
        except Exception as error:
            return pack(failure(self._explain_locally(error)))

    def _reply(self, request: Request) -> Reply:
        # Read for every request, so that a hospital can withdraw a release during a study.
        try:
            policy = load_site_config(self.folder).release
        except InputError as error:
            raise SiteFault(Fault.NO_CONFIG) from error
        if isinstance(request, Check) and (faults := self._check(request, policy)):
            return failure(*faults)
        work = self._work_on(request.study)
        answer: Answer
        match request:
            case Check():
                answer = work.status()
            case Store():
                answer = work.store(request)
            case Generate():
                answer = work.generate(request, min_patients=policy.min_patients)
            case Train():
                answer = work.train(request)
            case Evaluate():
                answer = work.evaluate(request)
        split: Split = request.split if isinstance(request, Evaluate) else "train"
        gate.check_release(answer, policy, patient_count=work.data.patient_count(split))
        return answer

    def _check(self, request: Check, policy: ReleasePolicy) -> list[Fault]:
        """Everything that keeps this site out of the study."""
        faults = gate.refusals(gate.kinds_needed(request.study), policy)
        if request.version != __version__:
            faults.append(Fault.VERSION)
        if not is_backbone(request.study.network.backbone):
            faults.append(Fault.BACKBONE)
        self._work = None  # the data may have changed since the last study
        try:
            data = self._work_on(request.study).data
        except InputError as error:
            return [*faults, self._explain_locally(error)]
        if sum(count > 0 for count in data.counts("train")) < 2:
            faults.append(Fault.ONE_CLASS)
        if min(data.patient_count(split) for split in SPLITS) < policy.min_patients:
            faults.append(Fault.TOO_FEW_PATIENTS)
        return faults

    def _work_on(self, study: StudyConfig) -> StudyWork:
        if self._work is None or self._work.study != study:
            self._work = StudyWork(self.name, self.folder, study, best_device())
        return self._work

    def _explain_locally(self, error: Exception) -> Fault:
        """Put the whole error in site.log, which FLARE never reads, and return its code."""
        with suppress(OSError), (self.folder / "site.log").open("a", errors="backslashreplace") as log:
            print(datetime.now(UTC).isoformat(timespec="seconds"), file=log)
            traceback.print_exception(error, file=log)
        return gate.fault_of(error)
