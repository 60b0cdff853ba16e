"""The list of usable images that a check stores, and that every study starts from."""

import csv
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from fedward.config.reader_versions import FIRST_READER, READER
from fedward.config.site_settings import SiteConfig
from fedward.config.study import Split, SplitConfig
from fedward.errors import InputError
from fedward.intake.cohort.splits import Placement, RecordedGroup, assign, assign_by_lot, patient_marks
from fedward.intake.exclusions import read_exclusions
from fedward.intake.images.cache import CACHE_FOLDER, Cache, read_cached, write_cached
from fedward.intake.listing import SIMULATED_MARK
from fedward.intake.reasons import OUTSIDE

CHECKED_FILE = f"{CACHE_FOLDER}/checked.json"
EARLIER_FILE = f"{CACHE_FOLDER}/checked-by-0.1.json"
RUN_CHECK = "Run 'fedward site check' on the site folder."


class NotChecked(InputError):
    """No check has succeeded with the site's present data settings."""


class NoDates(InputError):
    """The study goes by date, and the site's images have none."""


class Sample(NamedTuple):
    """A usable image, as a check stores it: with no file name and no patient id."""

    pixels: str
    mask: str  # '' if it has none
    label: str
    group: int
    placement: Placement
    text: bool
    subgroups: dict[str, str]
    patients: Sequence[str] = ()  # as `patient_marks` gives them
    shape: Sequence[int] = ()  # its height and width; release 0.1 kept none
    other_reading: Sequence[str] = ()  # its pixels and mask by the other reader, where they differ
    exam: str = ""  # as `exam_mark` gives it
    side: str = ""
    day: str = ""  # YYYY-MM-DD
    birads: str = ""
    mapped: Mapping[str, str] = {}  # its values under the subgroup names that a study may declare

    def by_first_reader(self) -> Sample:
        """Such a picture may show a screen's banner, so it counts as carrying text."""
        if not self.other_reading:
            return self
        pixels, mask = self.other_reading
        return self._replace(pixels=pixels, mask=mask, text=True, other_reading=(self.pixels, self.mask))

    @property
    def marks(self) -> list[str]:
        """What the image or its patient is known again by."""
        return [self.pixels, *self.other_reading[:1], *self.patients]


def store_checked(
    site_dir: Path,
    config: SiteConfig,
    units: Sequence[RecordedGroup],
    samples: Sequence[Sample],
    normals: Sequence[Sample],
    *,
    label_source: str,
) -> None:
    simulated = (config.data_dir(site_dir) / SIMULATED_MARK).exists()
    content = {"settings": config.data_digest(), "units": units, "samples": samples, "simulated": simulated}
    content |= {"normals": normals, "label_source": label_source, "reader": READER}
    write_cached(site_dir / CHECKED_FILE, content)


class CheckedCohort(NamedTuple):
    placed: list[tuple[Sample, Split]]
    simulated: bool
    label_source: str | None


def read_checked(
    site_dir: Path,
    config: SiteConfig,
    cache: Cache,
    split: SplitConfig,
    *,
    reader: int,
    only_tests: bool,
    with_normals: bool,
) -> CheckedCohort:
    checked = read_cached(site_dir / CHECKED_FILE)
    if checked and checked["settings"] != config.data_digest():
        raise NotChecked(f"The data settings in site.yaml have changed since the last check. {RUN_CHECK}")
    samples = [Sample(*fields) for fields in checked.get("samples", [])]
    if samples and reader == FIRST_READER:
        checked, samples = _by_first_reader(site_dir, checked, samples, only_tests=only_tests)
    elif samples and "reader" not in checked:
        raise NotChecked(f"This site was last checked by an earlier release, which crops less. {RUN_CHECK}")
    unplaced = _unplaced_normals(site_dir, checked) if samples and with_normals else []
    if not samples or any(
        plane and plane not in cache.rows for it in [*samples, *unplaced] for plane in (it.pixels, it.mask)
    ):
        raise NotChecked(f"This site's data has not passed a check, or its cache is gone. {RUN_CHECK}")
    if "label_source" not in checked:
        samples = with_patients(samples, site_dir)
    units = [RecordedGroup(*fields) for fields in checked["units"]]
    placed = _with_splits(samples, unplaced, units, split)
    if split.test_after:
        placed = _by_date(placed, split.test_after.isoformat(), only_tests=only_tests)
    return CheckedCohort(placed, checked.get("simulated", False), checked.get("label_source"))


def first_days(samples: Sequence[Sample]) -> dict[int, str]:
    """The day of each patient's first scan. It is '' if any of their scans has no date."""
    days: dict[int, str] = {}
    for sample in samples:
        days[sample.group] = min(days.get(sample.group, sample.day), sample.day)
    if days and not any(days.values()):
        raise NoDates(
            "The study goes by date, and no patient here has one for every image. "
            "Name the column that dates the exams as date_column in site.yaml."
        )
    return days


def _by_date(
    placed: Sequence[tuple[Sample, Split]], day: str, *, only_tests: bool
) -> list[tuple[Sample, Split]]:
    """No scan from after that day trains, so an earlier patient's later scans are left out. So are undated patients.

    A test of the finished model leaves out nobody, and needs no dates.
    """
    if only_tests and not any(sample.day for sample, _ in placed):
        return list(placed)
    first = first_days([sample for sample, _ in placed])
    return [
        (sample, "test" if first[sample.group] > day else name)
        for sample, name in placed
        if only_tests or (first[sample.group] and (first[sample.group] > day or sample.day <= day))
    ]


def _unplaced_normals(site_dir: Path, checked: dict[str, Any]) -> list[Sample]:
    if "normals" not in checked and (
        (found := read_exclusions(site_dir)) is None or OUTSIDE in found.excluded
    ):
        raise NotChecked(f"This site's last check did not list its normal scans. {RUN_CHECK}")
    return [Sample(*fields) for fields in checked.get("normals", [])]


def _with_splits(
    samples: Sequence[Sample], unplaced: Sequence[Sample], units: Sequence[RecordedGroup], split: SplitConfig
) -> list[tuple[Sample, Split]]:
    """A normal scan follows its patient's other images. A patient who has none draws a lot."""
    names = assign(units, [sample.placement for sample in samples], split)
    placed = [(sample, name) for sample, name in zip(samples, names, strict=True) if name]
    of_group = {sample.group: name for sample, name in placed}
    for sample in sorted(unplaced, key=lambda it: (not it.patients, min(it.patients, default=it.pixels))):
        of_group.setdefault(sample.group, assign_by_lot(min(sample.patients, default=sample.pixels), split))
    return [*placed, *((sample, of_group[sample.group]) for sample in unplaced)]


def _by_first_reader(
    site_dir: Path, checked: dict[str, Any], samples: list[Sample], *, only_tests: bool
) -> tuple[dict[str, Any], list[Sample]]:
    """A study of release 0.1 goes on with that release's cohort. A test takes in the images that came since."""
    samples = [sample.by_first_reader() for sample in samples]
    if earlier := read_cached(site_dir / EARLIER_FILE):
        before = [Sample(*fields) for fields in earlier["samples"]]
        if not only_tests or {it.pixels for it in samples} <= {it.pixels for it in before}:
            return earlier, before
    return checked, samples


def with_patients(samples: Sequence[Sample], site_dir: Path) -> list[Sample]:
    """A check by release 0.1 kept the patients in cohort.csv alone."""
    patients: dict[str, set[str]] = defaultdict(set)
    with suppress(OSError, KeyError), (site_dir / "cohort.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            patients[row["group"]].update(filter(None, row["patient"].split(" / ")))
    return [it._replace(patients=patient_marks(list(patients[str(it.group)]))) for it in samples]


def patients_by_picture(site_dir: Path, *, with_normals: bool = False) -> dict[str, int]:
    """The group of each usable image, by its digest."""
    checked = read_cached(site_dir / CHECKED_FILE)
    if not checked.get("samples"):
        raise NotChecked(f"{site_dir} has not passed a check, or its cache is gone. {RUN_CHECK}")
    stored = checked["samples"] + checked.get("normals", []) * with_normals
    return {it.pixels: it.group for it in (Sample(*fields) for fields in stored)}
