"""A hospital's only entrance."""

import traceback
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from fedward import __version__
from fedward.core import messages
from fedward.core.errors import InputError
from fedward.core.faults import Fault, SiteFault
from fedward.core.limits import MAX_MESSAGE_BYTES, limit_problems
from fedward.core.messages import Answer, Check, Request, read_request
from fedward.core.study import StudyConfig
from fedward.data.config import SiteConfig, load_site_config
from fedward.data.dataset import SiteData, check_stamp, open_site_data
from fedward.data.splits import SPLITS
from fedward.data.withdrawal import remove_derived_images
from fedward.nets.classifier import is_backbone
from fedward.site import budget, gate, ledger, training_record
from fedward.site.generation import Generation
from fedward.site.work import StudyWork
from fedward.training.device import best_device


class Site:
    """`one_machine` says that whoever runs the study holds this site's data too, so no image awaits review."""

    def __init__(self, name: str, folder: Path, *, one_machine: bool = False) -> None:
        self.name, self.folder, self._one_machine = name, folder, one_machine
        self._work: StudyWork | None = None
        self._checked = ""  # the state of the data when that work began

    def handle(self, blob: bytes) -> bytes:
        """A packed reply that the gate has passed and the ledger holds, or else fixed codes."""
        try:
            request = read_request(blob)
        except ValueError:
            return ledger.record_failure(self.folder, Fault.VERSION)
        try:
            if len(blob) > MAX_MESSAGE_BYTES or limit_problems(request.study):
                raise SiteFault(Fault.PAST_LIMIT)
            if isinstance(request, Check) and (faults := self._check(request)):
                return ledger.record_failure(self.folder, *faults, study=request.study.name)
            config = self._config()
            work = self._work_on(request.study)
            try:
                answer, patient_count = self._answer(request, work, config)
            finally:
                self._refuse_changed_cohort(work)
            # Read again after the work, so that a hospital can withdraw a release up to the last moment.
            return gate.release(
                answer,
                self.folder,
                self._config(),
                request.study,
                patient_count=patient_count,
                reviewed=self._reviews(config),
            )
        except Exception as error:
            return ledger.record_failure(self.folder, self._explain_locally(error), study=request.study.name)

    def open_data(self, study: StudyConfig) -> SiteData:
        return open_site_data(self.folder, classes=study.classes, split=study.split)

    def _config(self) -> SiteConfig:
        try:
            return load_site_config(self.folder)
        except InputError as error:
            raise SiteFault(Fault.NO_CONFIG) from error

    def _reviews(self, config: SiteConfig) -> bool:
        return config.release.review_images and not self._one_machine

    def _answer(self, request: Request, work: StudyWork, config: SiteConfig) -> tuple[Answer, int]:
        """And how many patients stand behind it."""
        if isinstance(request, messages.Check | messages.Store):
            if request.kind == "store":
                work.received.keep(request.arrays)
            return work.status(), sum(map(work.data.patient_count, SPLITS))
        if config.privacy:
            budget.pin_split(self.folder, work.study.split, now=True)
        if isinstance(request, messages.Evaluate):
            figures = work.evaluate(request, config)
            return figures, figures.figures.patients
        private = budget.allowance(work.study, config.privacy) is not None
        training_record.keep(
            self.folder, work.cohort, work.all_data, private=private and request.kind == "train"
        )
        trained, validated = (work.data.patient_count(split) for split in ("train", "validation"))
        match request:
            case messages.TrainGenerator():
                return self._generation(work, config).train(request), trained
            case messages.Rate():
                return self._generation(work, config).rate(request), trained
            case messages.Generate():
                return self._generation(work, config).generate(request, review=self._reviews(config)), trained
            case messages.Harmonise():
                return work.harmonise(request, config), min(trained, validated)
            case messages.Train():
                gate.require(gate.RELEASES[messages.Update], config.release, None)
                return work.train(request, site_budget=config.privacy), trained
            case messages.Validate():
                return work.validate(request, config), validated
            case messages.Calibrate():
                return work.calibrate(request, config), validated

    def _generation(self, work: StudyWork, config: SiteConfig) -> Generation:
        # A pool whose labels teach the classifier must not know more labels than the study grants.
        data = work.all_data if work.study.synthetic.source == "none" else work.data
        allowance = budget.allowance(work.study, config.privacy)
        return Generation(
            self.name, self.folder, work.study, data, work.cohort, config.release, allowance, work.device
        )

    def _check(self, request: Check) -> list[Fault]:
        """Everything that keeps this site out of the study."""
        study, config = request.study, self._config()
        allowance = budget.allowance(study, config.privacy)
        faults = gate.refusals(
            gate.kinds_needed(study, self.name, private=bool(allowance)), config.release, allowance
        )
        if request.version != __version__:
            faults.append(Fault.VERSION)
        if not (is_backbone(study.network.backbone) and is_backbone(study.synthetic.screen.backbone)):
            faults.append(Fault.BACKBONE)
        self._work = None  # the data may have changed since the last study
        try:
            data = self._work_on(study).data
        except InputError as error:
            return [*faults, self._explain_locally(error)]
        if config.privacy:
            try:
                budget.pin_split(self.folder, study.split, now=False)
            except SiteFault as error:
                faults.append(error.fault)
        sizes = [data.patient_count(split) for split in SPLITS]
        if study.trains_at(self.name) and sum(count > 0 for count in data.counts("train")) < 2:
            faults.append(Fault.ONE_CLASS)
        splits_used = study.trains_at(self.name) or study.harmonised
        if (min(sizes) if splits_used else sum(sizes)) < config.release.min_patients:
            faults.append(Fault.TOO_FEW_PATIENTS)
        return faults

    def _work_on(self, study: StudyConfig) -> StudyWork:
        if self._work is None or self._work.study != study:
            self._checked = self._data_stamp()
            self._work = StudyWork(self.name, self.folder, study, self.open_data(study), best_device())
        self._refuse_changed_cohort(self._work)
        return self._work

    def _data_stamp(self) -> str:
        return f"{self._config().data_digest()} {check_stamp(self.folder)}"

    def _refuse_changed_cohort(self, work: StudyWork) -> None:
        """The images in memory may be those of a patient whom a check has withdrawn since."""
        if (stamp := self._data_stamp()) != self._checked:
            with suppress(InputError):
                if self.open_data(work.study).fingerprint == work.cohort:
                    self._checked = stamp
                    return
            remove_derived_images(self.folder)  # the work may have written them again after that check
            raise SiteFault(Fault.COHORT_CHANGED)

    def _explain_locally(self, error: Exception) -> Fault:
        """Put the whole error in site.log, which FLARE never reads, and return its code."""
        with suppress(OSError), (self.folder / "site.log").open("a", errors="backslashreplace") as log:
            print(datetime.now(UTC).isoformat(timespec="seconds"), file=log)
            if isinstance(error, SiteFault) and not error.__cause__:
                print(f"This site {error.fault.explanation}", file=log)
            else:
                traceback.print_exception(error, file=log)
        return gate.fault_of(error)
