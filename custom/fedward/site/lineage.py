"""A study that continues a model keeps each patient in the role that they had for its ancestors."""

from pathlib import Path

from fedward.config.study import Ancestor, StudyConfig
from fedward.intake.site_data import SiteData, open_study_data
from fedward.protocol.faults import Fault, SiteFault
from fedward.site import ledger, training_record
from fedward.site.training_record import TrainingRecord


def open_in_lineage(site_dir: Path, study: StudyConfig, site: str) -> SiteData:
    """The study's data. Whoever trained an ancestor trains, and whoever tuned one validates, whatever the split says."""
    data = open_study_data(site_dir, study)
    if not (records := list(filter(None, ancestors_records(site_dir, study, site)))):
        return data
    record = training_record.merged(records)
    if not study.split.test_after:
        data = data.moved(record.test or (), "test")
    return data.moved(record.validation, "validation").moved(record.train, "train")


def ancestors_records(site_dir: Path, study: StudyConfig, site: str) -> list[TrainingRecord | None]:
    """None for an ancestor that the site had no part in. Raises if the site's name had, and it cannot tell who did."""
    return [_record_of(ancestor, site_dir, study, site) for ancestor in study.lineage]


def _record_of(ancestor: Ancestor, site_dir: Path, study: StudyConfig, site: str) -> TrainingRecord | None:
    cohorts = ancestor.cohorts.values()
    if records := [record for cohort in cohorts if (record := training_record.read(site_dir, cohort))]:
        return training_record.merged(records)
    if site not in ancestor.cohorts and ancestor.split.test_after:
        return None
    data = open_study_data(site_dir, study.model_copy(update={"split": ancestor.split}))
    if data.fingerprint in cohorts or trained_under_first_release(site_dir, ancestor.name):
        return training_record.record_of(data)
    if site in ancestor.cohorts:
        raise SiteFault(Fault.NO_TRAINING_RECORD)
    return None


def trained_under_first_release(site_dir: Path, study_name: str) -> bool:
    """Release 0.1 kept no record, but its ledger shows that the site trained, and splits stay as they are."""
    entries = ledger.read(site_dir).entries
    return any((it.format_version, it.kind, it.study) == (1, "update", study_name) for it in entries)
