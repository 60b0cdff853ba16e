"""Which of a site's patients may judge a model."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from fedward.intake.site_data import SiteData
from fedward.protocol.faults import Fault, SiteFault
from fedward.site import lineage, training_record

if TYPE_CHECKING:
    from fedward.site.site_study import SiteStudy


def patients_to_test(
    site: SiteStudy, trained_on: Mapping[str, str], trained_in: str, first_tested_on: Mapping[str, str]
) -> tuple[SiteData, bool]:
    """The data whose test split may judge the model, and whether the site's record vouches for it."""
    study = site.study
    seen = training_record.seen_by(site.folder, site.all_data, trained_on.values())
    # A translator has seen the other splits, and a budget may yet be spent on them.
    everything = study.evaluation.images != "test" and not (study.harmonised or site.config.privacy)
    if seen is None:
        if lineage.trained_under_first_release(site.folder, trained_in):
            everything = False
        elif site.name in trained_on:
            raise SiteFault(Fault.NO_TRAINING_RECORD)
    ancestors = lineage.ancestors_records(site.folder, study, site.name)
    barred = set(seen or ()).union(*(it.train | it.validation for it in ancestors if it))
    data = site.all_data.all_for_testing() if everything and not study.trains_at(site.name) else site.all_data
    data = data.without(barred, "test")
    if study.evaluation.of_later_patients:
        data = _later_patients(site, data, {**trained_on, **first_tested_on})
    return site.enough_of(data, "test"), seen is not None and None not in ancestors


def _later_patients(site: SiteStudy, data: SiteData, cohorts: Mapping[str, str]) -> SiteData:
    """`cohorts` are those that the sites had when the model was made."""
    evaluation = site.study.evaluation
    if evaluation.after:
        data = data.tested_after(evaluation.after)
    if evaluation.images == "new":
        record = training_record.find(site.folder, site.all_data, cohorts.values())
        if record and record.test is not None:
            data = data.without(record.train | record.validation | record.test, "test")
        elif record or site.name in cohorts:
            raise SiteFault(Fault.NO_ARRIVAL_RECORD)
    if data.patient_count("test") < site.config.release.min_patients:
        raise SiteFault(Fault.FEW_NEW_PATIENTS)
    return data
