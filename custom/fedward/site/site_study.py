"""One study at one site: what every handler works with."""

import time
import weakref
from collections.abc import Callable
from pathlib import Path

from fedward.classifier.placement import site_device
from fedward.config.site_policy import Budget
from fedward.config.site_settings import SiteConfig
from fedward.config.study import Split, StudyConfig
from fedward.intake.site_data import SiteData
from fedward.protocol.faults import Fault, SiteFault
from fedward.protocol.messages import Deliver, Receipt
from fedward.site import budget, consent, delivery_handler, own_results, training_record
from fedward.site.classifier_handlers import ClassifierHandlers
from fedward.site.evaluation_handlers import EvaluationHandlers
from fedward.site.received import Received
from fedward.site.site_model import SiteModel
from fedward.site.synthetic_handlers import SyntheticHandlers

POLL_SECONDS = 1.0


class SiteStudy:
    """All that it holds in memory can be rebuilt from the site folder, so any request may come first."""

    def __init__(
        self,
        name: str,
        folder: Path,
        study: StudyConfig,
        config: SiteConfig,
        data: SiteData,
        *,
        one_machine: bool,
        submitter: str = "",
        pause: Callable[[float], None] = time.sleep,
    ) -> None:
        self.name, self.folder, self.study, self.one_machine = name, folder, study, one_machine
        self.submitter, self._pause = submitter, pause
        self.config = config  # read again for each request
        self.all_data, self.cohort = data, data.fingerprint
        fraction = study.labelled_at(name) if study.trains_at(name) else 1.0
        self.data = data.with_labels(fraction, seed=study.split.seed)
        self.received, self.device = Received(folder), site_device(config.device)
        # They refer back weakly, so that a finished study's features are freed without a full collection.
        self.model: SiteModel = SiteModel(weakref.proxy(self))
        self.classifier: ClassifierHandlers = ClassifierHandlers(weakref.proxy(self))
        self.evaluation: EvaluationHandlers = EvaluationHandlers(weakref.proxy(self))
        self.synthetic: SyntheticHandlers = SyntheticHandlers(weakref.proxy(self))

    @property
    def allowance(self) -> Budget | None:
        """Set if the site trains with differential privacy."""
        return budget.allowance(self.study, self.config.privacy)

    @property
    def reviews_images(self) -> bool:
        return self.config.release.review_images and not self.one_machine

    @property
    def reviews_studies(self) -> bool:
        return self.config.release.review_studies and not self.one_machine

    @property
    def mark(self) -> str:
        return self.mark_of(self.study, self.all_data)

    def mark_of(self, study: StudyConfig, data: SiteData) -> str:
        allowance = budget.allowance(study, self.config.privacy)
        return consent.run_mark(
            study, submitter=self.submitter, cohort_secret=data.secret, allowance=allowance
        )

    @property
    def results_held(self) -> str | None:
        return own_results.results_held(self.folder, self.study)

    def enough_of(self, data: SiteData, split: Split) -> SiteData:
        """Under a budget, no exact figure is ever about a patient whom that budget has been spent on."""
        if self.config.privacy:
            data = data.without(training_record.trained_privately(self.folder), split)
        if data.patient_count(split) < self.config.release.min_patients:
            raise SiteFault(Fault.TOO_FEW_PATIENTS)
        return data

    def receive(self, request: Deliver) -> Receipt:
        return delivery_handler.receive(self, request)

    def wait_until(self, decided: Callable[[], bool], seconds: float) -> None:
        """Until a person has decided, or the time is up."""
        ends = time.monotonic() + seconds
        while not decided() and (left := ends - time.monotonic()) > 0:
            self._pause(min(left, POLL_SECONDS))
