"""The cohort as release 0.1 checked it, kept so that a study which began with it can finish.

A check by this release may crop its pictures, or set some aside. The earlier cohort is kept only while every one
of its images is still in the export under the same label, so a withdrawn patient leaves it too.
"""

from collections.abc import Sequence
from pathlib import Path

from fedward.intake.checked_samples import CHECKED_FILE, EARLIER_FILE, Sample, with_patients
from fedward.intake.cohort.grouping import CohortImage
from fedward.intake.images.cache import Cache, read_cached, write_cached
from fedward.intake.reasons import NOT_A_SCAN


def keep_earlier_cohort(site_dir: Path, cache: Cache) -> None:
    """Call it before a check changes anything."""
    checked = read_cached(site_dir / CHECKED_FILE)
    if checked and "reader" not in checked and not (site_dir / EARLIER_FILE).exists():
        samples = [Sample(*fields) for fields in checked["samples"]]
        # That release kept the patients in cohort.csv alone, which this check will write anew.
        if "label_source" not in checked:
            checked |= {"samples": with_patients(samples, site_dir), "label_source": None}
        write_cached(site_dir / EARLIER_FILE, checked | {"paths": cache.pictures()})


def review_earlier_cohort(site_dir: Path, entries: Sequence[CohortImage], settings: str) -> set[str]:
    """Delete it unless it still holds. Returns the planes that it needs."""
    if not (earlier := read_cached(site_dir / EARLIER_FILE)):
        return set()
    samples = [Sample(*fields) for fields in earlier["samples"]]
    labelled = {(it.identity, label) for it in entries for label in it.item.labels}
    # The file is still there, and only this release knows that it is no scan.
    unwanted = {
        earlier["paths"].get(it.item.path) for it in entries if it.fault == NOT_A_SCAN and not it.decoded.mode
    }
    if earlier["settings"] != settings or any(
        (it.pixels, it.label) not in labelled and it.pixels not in unwanted for it in samples
    ):
        (site_dir / EARLIER_FILE).unlink()
        return set()
    return {plane for it in samples for plane in (it.pixels, it.mask)}
