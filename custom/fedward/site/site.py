"""A hospital's only entrance."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fedward import __version__
from fedward.classifier.encoder import is_backbone
from fedward.classifier.placement import is_gpu_error
from fedward.config.limits import MAX_MESSAGE_BYTES, limit_problems
from fedward.config.site_settings import SITE_FILE, SiteConfig, load_site_config
from fedward.config.study import StudyConfig
from fedward.errors import InputError
from fedward.intake.cohort.splits import SPLITS
from fedward.intake.site_data import SiteData, check_stamp
from fedward.intake.withdrawal import remove_derived_images
from fedward.protocol.faults import Fault, SiteFault
from fedward.protocol.messages import Check, Request, Status, Train, read_request
from fedward.site import budget, consent, gate, ledger, request_page, training_record
from fedward.site.error_log import log_error
from fedward.site.handlers import HANDLERS, Handler
from fedward.site.lineage import open_in_lineage
from fedward.site.site_study import SiteStudy


class Site:
    """`one_machine` says that whoever runs the study holds this site's data too, so nothing awaits approval.

    `submitter` signed the job. `pause` passes the time while the site waits for a person. `after_gpu_error`
    may end the process, so that another repeats the request.
    """

    def __init__(
        self,
        name: str,
        folder: Path,
        *,
        one_machine: bool = False,
        submitter: str = "",
        pause: Callable[[float], None] = time.sleep,
        after_gpu_error: Callable[[], None] = lambda: None,
    ) -> None:
        self.name, self.folder, self._one_machine = name, folder, one_machine
        self._submitter, self._pause, self._after_gpu_error = submitter, pause, after_gpu_error
        self._parsed: tuple[bytes, SiteConfig] | None = None
        self._current: SiteStudy | None = None
        self._checked = ""  # the state of the data when that study was opened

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
                return self._fail(request, *faults)
            site = self._open(request.study)
            if site.reviews_studies:
                self._await_consent(request, site)
            return self._answer(request, HANDLERS[type(request)], site)
        except Exception as error:
            return self._fail(request, self._explain_locally(error))

    def open_data(self, study: StudyConfig) -> SiteData:
        return open_in_lineage(self.folder, study, self.name)

    def _fail(self, request: Request, *faults: Fault) -> bytes:
        return ledger.record_failure(
            self.folder, *faults, **gate.origin(self.name, request.study, self._submitter, self._one_machine)
        )

    def _await_consent(self, request: Request, site: SiteStudy) -> None:
        """Write the officer's page if the study needs one, and wait for as long as a check allows."""

        def decided() -> bool:
            return consent.state(self.folder, site.mark) not in ("waiting", "expired")

        if isinstance(request, Check):
            if not decided():
                request_page.propose(site, request.plan, self.open_data)
                site.wait_until(decided, request.wait)
        elif consent.state(self.folder, site.mark) == "waiting":
            # The hospital changed its terms in mid-study.
            request_page.propose(site, None, self.open_data)

    def _answer(self, request: Request, handler: Handler, site: SiteStudy) -> bytes:
        site.config, _ = gate.terms(site, request)  # to fail before the work
        if site.config.privacy and handler.answer is not Status:
            if not site.all_data.has_patient_ids:
                raise SiteFault(Fault.NO_PATIENT_IDS)
            budget.pin_split(self.folder, site.study.split, now=True)
        if handler.splits:
            private = isinstance(request, Train) and site.allowance is not None
            training_record.keep(self.folder, site.cohort, site.all_data, private=private)
        try:
            answer = handler.handle(site, request)
        finally:
            self._refuse_changed_cohort(site)
        counts = [site.data.patient_count(split) for split in handler.splits or SPLITS]
        # The policy is read again after the work, so that a hospital can withdraw a release up to the last moment.
        reviewed, site.config = site.reviews_images, self._config()
        return gate.release(
            answer,
            request,
            site,
            patient_count=min(counts) if handler.splits else sum(counts),
            reviewed=reviewed,
        )

    def _config(self) -> SiteConfig:
        """The file is read each time, and parsed again only if it has changed."""
        try:
            content = (self.folder / SITE_FILE).read_bytes()
            if self._parsed is None or self._parsed[0] != content:
                self._parsed = content, load_site_config(self.folder)
        except (InputError, OSError) as error:
            raise SiteFault(Fault.NO_CONFIG) from error
        return self._parsed[1]

    def _check(self, request: Check) -> list[Fault]:
        """Everything that keeps this site out of the study."""
        study, config = request.study, self._config()
        allowance = budget.allowance(study, config.privacy)
        faults = gate.refusals(
            gate.kinds_needed(study, self.name, private=bool(allowance)), config.release, allowance
        )
        if study.trains_at(self.name) and budget.needs_private_recipe(study, config.privacy):
            faults.append(Fault.NEEDS_PRIVATE_RECIPE)
        if request.version != __version__:
            faults.append(Fault.VERSION)
        if not all(map(is_backbone, [*study.network.backbones, study.synthetic.screen.backbone])):
            faults.append(Fault.BACKBONE)
        self._current = None  # the data may have changed since the last study
        try:
            data = self._open(study).data
            if config.privacy:
                budget.pin_split(self.folder, study.split, now=False)
        except (InputError, SiteFault) as error:
            return [*faults, self._explain_locally(error)]
        if config.privacy and not data.has_patient_ids:
            faults.append(Fault.NO_PATIENT_IDS)
        sizes = [data.patient_count(split) for split in SPLITS]
        if study.trains_at(self.name) and sum(count > 0 for count in data.counts("train")) < 2:
            faults.append(Fault.ONE_CLASS)
        splits_used = study.trains_at(self.name) or study.harmonised
        if (min(sizes) if splits_used else sum(sizes)) < config.release.min_patients:
            faults.append(Fault.TOO_FEW_PATIENTS)
        return faults

    def _open(self, study: StudyConfig) -> SiteStudy:
        config = self._config()
        if self._current is None or self._current.study != study:
            self._checked = self._data_stamp()
            self._current = SiteStudy(
                self.name,
                self.folder,
                study,
                config,
                self.open_data(study),
                one_machine=self._one_machine,
                submitter=self._submitter,
                pause=self._pause,
            )
        self._refuse_changed_cohort(self._current)
        self._current.config = config
        return self._current

    def _data_stamp(self) -> str:
        return f"{self._config().data_digest()} {check_stamp(self.folder)}"

    def _refuse_changed_cohort(self, site: SiteStudy) -> None:
        """The images in memory may be those of a patient whom a check has withdrawn since."""
        if (stamp := self._data_stamp()) != self._checked:
            with suppress(InputError):
                if self.open_data(site.study).fingerprint == site.cohort:
                    self._checked = stamp
                    return
            remove_derived_images(self.folder)  # the work may have written them again after that check
            raise SiteFault(Fault.COHORT_CHANGED)

    def _explain_locally(self, error: Exception) -> Fault:
        """Put the whole error in site.log, which FLARE never reads, and return its code."""
        log_error(self.folder, error)
        if is_gpu_error(error):
            self._after_gpu_error()
            return Fault.GPU_ERROR
        return gate.fault_of(error)
