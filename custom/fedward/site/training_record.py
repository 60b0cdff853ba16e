"""The site's own record of which patients helped to make which model. It holds digests, and never leaves the site.

A model names the cohorts that trained it, so there is a file for each cohort.
"""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Literal

from fedward.config.settings import Settings, validate
from fedward.intake.site_data import SiteData
from fedward.paths import is_there
from fedward.storage.files import read_json, write_json

FOLDER = "cohorts"


class TrainingRecord(Settings):
    """With the marks of images and patients."""

    format_version: Literal[1, 2] = 2
    train: frozenset[str]
    validation: frozenset[str] = frozenset()
    test: frozenset[str] | None = None  # the others whom the site held then. Format 1 did not list them.
    private: bool = False  # a study has trained on them with differential privacy


def keep(site_dir: Path, cohort: str, data: SiteData, *, private: bool = False) -> None:
    """Call it before anything that the data has taught can leave."""
    add(site_dir, cohort, record_of(data).model_copy(update={"private": private}))


def record_of(data: SiteData) -> TrainingRecord:
    return TrainingRecord(
        train=data.marks("train"), validation=data.marks("validation"), test=data.marks("test")
    )


def add(site_dir: Path, cohort: str, record: TrainingRecord) -> None:
    """Under new patient ids a cohort keeps its hash, and the record knows both."""
    earlier = read(site_dir, cohort)
    if (whole := merged([record, earlier] if earlier else [record])) != earlier:
        write(site_dir, cohort, whole)


def merged(records: Sequence[TrainingRecord]) -> TrainingRecord:
    tests = [record.test for record in records if record.test is not None]
    return TrainingRecord(
        train=_union(record.train for record in records),
        validation=_union(record.validation for record in records),
        test=_union(tests) if tests else None,
        private=any(record.private for record in records),
    )


def write(site_dir: Path, cohort: str, record: TrainingRecord) -> None:
    write_json(site_dir / FOLDER / f"{cohort}.json", record.model_dump(mode="json"))


def read(site_dir: Path, cohort: str) -> TrainingRecord | None:
    path = site_dir / FOLDER / f"{cohort}.json"
    return (
        validate(TrainingRecord, read_json(path, format_version=2), source=str(path))
        if is_there(path)
        else None
    )


def find(site_dir: Path, data: SiteData, cohorts: Collection[str]) -> TrainingRecord | None:
    """One record for all these cohorts. None if the site knows none of them."""
    records = [record for cohort in cohorts if (record := read(site_dir, cohort))]
    if data.fingerprint in cohorts:
        records.append(record_of(data))
    return merged(records) if records else None


def seen_by(site_dir: Path, data: SiteData, cohorts: Collection[str]) -> set[str] | None:
    """The marks of all who trained or tuned a model of these cohorts. None if the site knows none of them."""
    record = find(site_dir, data, cohorts)
    return set(record.train | record.validation) if record else None


def trained_privately(site_dir: Path) -> set[str]:
    records = (read(site_dir, path.stem) for path in (site_dir / FOLDER).glob("*.json"))
    return _union(record.train for record in records if record and record.private)


def _union(marks: Iterable[frozenset[str]]) -> set[str]:
    return set().union(*marks)
