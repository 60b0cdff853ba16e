"""One study at one site: what every handler works with."""

import weakref
from pathlib import Path

from fedward.classifier.devices import best_device
from fedward.config.site_policy import Budget
from fedward.config.site_settings import SiteConfig
from fedward.config.study import StudyConfig
from fedward.intake.site_data import SiteData
from fedward.site import budget
from fedward.site.classifier_handlers import ClassifierHandlers
from fedward.site.received import Received
from fedward.site.synthetic_handlers import SyntheticHandlers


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
    ) -> None:
        self.name, self.folder, self.study, self._one_machine = name, folder, study, one_machine
        self.config = config  # read again for each request
        self.all_data, self.cohort = data, data.fingerprint
        fraction = study.labelled_at(name) if study.trains_at(name) else 1.0
        self.data = data.with_labels(fraction, seed=study.split.seed)
        self.received, self.device = Received(folder), best_device()
        # They refer back weakly, so that a finished study's features are freed without a full collection.
        self.classifier: ClassifierHandlers = ClassifierHandlers(weakref.proxy(self))
        self.synthetic: SyntheticHandlers = SyntheticHandlers(weakref.proxy(self))

    @property
    def allowance(self) -> Budget | None:
        """Set if the site trains with differential privacy."""
        return budget.allowance(self.study, self.config.privacy)

    @property
    def reviews_images(self) -> bool:
        return self.config.release.review_images and not self._one_machine
