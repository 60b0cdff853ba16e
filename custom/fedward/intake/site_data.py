"""A checked site's images, for training. It reads the cache, never the export."""

import csv
import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedward.config.reader_versions import FIRST_READER, READER
from fedward.config.site_settings import SiteConfig, load_site_config
from fedward.config.study import Split, SplitConfig, StudyConfig
from fedward.errors import InputError
from fedward.images import ImageSet
from fedward.intake.cohort.splits import (
    SPLITS,
    UNPLACED,
    Placement,
    RecordedGroup,
    assign,
    assign_by_lot,
    patient_marks,
)
from fedward.intake.exclusions import read_exclusions
from fedward.intake.images.cache import CACHE_FOLDER, Cache, read_cached, write_cached
from fedward.intake.images.pixels import Grey, plane_digest
from fedward.intake.images.reader import network_input
from fedward.intake.listing import SIMULATED_MARK
from fedward.intake.reasons import NORMAL, OUTSIDE
from fedward.normalise import normalise_word, quote_some
from fedward.sampling import derive_seed

CHECKED_FILE = f"{CACHE_FOLDER}/checked.json"
EARLIER_FILE = f"{CACHE_FOLDER}/checked-by-0.1.json"
_RUN_CHECK = "Run 'fedward site check' on the site folder."


class NotChecked(InputError):
    """No check has succeeded with the site's present data settings."""


class ClassMismatch(InputError):
    """The study asks for a class that the site does not have."""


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

    def by_first_reader(self) -> "Sample":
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


@dataclass(frozen=True)
class SiteData:
    """Every method gives a split's images in the same order: that of their paths.

    Normal scans are kept apart. Only the methods that name them count them, but their patients are in every mark.
    """

    _plane: Callable[[str], Grey]  # by digest
    _positions: dict[str, int]  # by folded label
    _samples: dict[Split, list[Sample]]
    simulated: bool
    label_source: str | None = None  # a column's name, or that folders gave the labels
    keep_proportions: bool = False
    _normals: dict[Split, list[Sample]] = field(default_factory=lambda: {split: [] for split in SPLITS})

    def with_labels(self, fraction: float, *, seed: int) -> "SiteData":
        """Only this share of each class's training patients. A larger share holds every smaller one."""
        patients: dict[int, list[Sample]] = defaultdict(list)
        for sample in self._samples["train"]:
            patients[sample.group].append(sample)
        with_lesions = set(patients)
        for sample in self._normals["train"]:
            if sample.group not in with_lesions:
                patients[sample.group].append(sample)
        by_class: dict[int, list[int]] = defaultdict(list)
        for group in sorted(
            patients, key=lambda group: derive_seed(seed, min(it.pixels for it in patients[group]))
        ):
            last = max(self._positions.get(normalise_word(it.label), -1) for it in patients[group])
            by_class[last].append(group)
        kept = {
            group for groups in by_class.values() for group in groups[: max(1, round(fraction * len(groups)))]
        }
        return self._keeping("train", lambda sample: sample.group in kept)

    def all_for_testing(self) -> "SiteData":
        def as_test(by_split: dict[Split, list[Sample]]) -> dict[Split, list[Sample]]:
            return {"train": [], "validation": [], "test": [it for split in SPLITS for it in by_split[split]]}

        return replace(self, _samples=as_test(self._samples), _normals=as_test(self._normals))

    def without(self, marks: Collection[str], split: Split) -> "SiteData":
        """A split less every patient who has one of these marks, on any image."""
        known = {it.group for it in self._every(*SPLITS) if any(mark in marks for mark in it.marks)}
        return self._keeping(split, lambda sample: sample.group not in known)

    def marks(self, split: Split) -> set[str]:
        return {mark for sample in self._every(split) for mark in sample.marks}

    def _every(self, *splits: Split) -> list[Sample]:
        return [it for split in splits for it in (*self._samples[split], *self._normals[split])]

    def _keeping(self, split: Split, keep: Callable[[Sample], bool]) -> "SiteData":
        return replace(
            self,
            _samples={**self._samples, split: list(filter(keep, self._samples[split]))},
            _normals={**self._normals, split: list(filter(keep, self._normals[split]))},
        )

    @property
    def has_patient_ids(self) -> bool:
        """Without them, a "patient" is one image and its duplicates."""
        return all(sample.patients for sample in self._every(*SPLITS))

    @staticmethod
    def join(sites: Sequence["SiteData"]) -> "SiteData":
        """As if one hospital held them all, each image in the split that it has at its own."""
        owners = {
            plane: site for site in sites for it in site._every(*SPLITS) for plane in (it.pixels, it.mask)
        }

        def joined(parts: Sequence[dict[Split, list[Sample]]]) -> dict[Split, list[Sample]]:
            return {
                split: [
                    it._replace(group=it.group * len(sites) + number, subgroups={})
                    for number, part in enumerate(parts)
                    for it in part[split]
                ]
                for split in SPLITS
            }

        return replace(
            sites[0],
            _plane=lambda digest: owners[digest]._plane(digest),
            _samples=joined([site._samples for site in sites]),
            _normals=joined([site._normals for site in sites]),
            simulated=any(site.simulated for site in sites),
            label_source=None,
        )

    def images(self, split: Split, *, size: int) -> ImageSet:
        samples = self._samples[split]
        has_mask = np.array([bool(sample.mask) for sample in samples], dtype=np.bool_)
        return ImageSet(
            images=self._load([(it.pixels, it.shape) for it in samples], size),
            labels=self._labels(split),
            groups=np.array([sample.group for sample in samples], dtype=np.int64),
            masks=self._load([(it.mask, it.shape) for it in samples], size) if has_mask.any() else None,
            has_mask=has_mask if has_mask.any() else None,
        )

    def normal_images(self, split: Split, *, size: int) -> ImageSet:
        """Scans without a lesion, with empty masks and the label 0. `groups` are numbered as in `images`."""
        samples = self._normals[split]
        images = self._load([(it.pixels, it.shape) for it in samples], size)
        return ImageSet(
            images=images,
            labels=np.zeros(len(samples), np.int64),
            groups=np.array([sample.group for sample in samples], dtype=np.int64),
            masks=np.zeros_like(images),
            has_mask=np.ones(len(samples), np.bool_),
        )

    def normal_count(self, split: Split) -> int:
        return len(self._normals[split])

    @property
    def unplaced_count(self) -> int:
        """The normal scans that a check counts as outside the site's classes."""
        return sum(tuple(sample.placement) == UNPLACED for sample in self._every(*SPLITS))

    def patients_with_normals(self, split: Split) -> int:
        """`patient_count`, and those who have only normal scans."""
        return len({sample.group for sample in self._every(split)})

    def pictures(self, split: Split) -> list[str]:
        """Each image's digest, as `Cache.pictures` gives it for the study's reader."""
        return [sample.pixels for sample in self._samples[split]]

    def shapes(self, split: Split) -> list[Sequence[int]]:
        return [sample.shape for sample in self._samples[split]]

    def counts(self, split: Split) -> list[int]:
        return np.bincount(self._labels(split), minlength=len(self._positions)).tolist()

    def patient_count(self, split: Split) -> int:
        return len({sample.group for sample in self._samples[split]})

    def patient_counts(self, split: Split) -> list[int]:
        """By class. A patient has the last class that any of their images has."""
        last: dict[int, int] = defaultdict(int)
        for sample, label in zip(self._samples[split], self._labels(split).tolist(), strict=True):
            last[sample.group] = max(last[sample.group], label)
        return np.bincount(np.array(list(last.values()), np.int64), minlength=len(self._positions)).tolist()

    def seems_to_carry_text(self, split: Split) -> NDArray[np.bool_]:
        """The images that check.html lists for burned-in text."""
        return np.array([sample.text for sample in self._samples[split]], dtype=np.bool_)

    def subgroups(self, split: Split) -> dict[str, list[str]]:
        """Each column under `subgroups` in site.yaml, with one value for each image."""
        samples = self._samples[split]
        return {
            name: [it.subgroups[name] for it in samples] for name in (samples[0].subgroups if samples else ())
        }

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.secret.encode()).hexdigest()

    @cached_property
    def secret(self) -> str:
        """A hash that only the holder of these images can know."""
        content: dict[str, Any] = {
            split: [
                (it.pixels, it.mask, self._positions[normalise_word(it.label)], it.group) for it in samples
            ]
            for split, samples in self._samples.items()
        }
        if any(self._normals.values()):
            content[NORMAL] = [[(it.pixels, it.group) for it in self._normals[split]] for split in SPLITS]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    def _labels(self, split: Split) -> NDArray[np.int64]:
        return np.array(
            [self._positions[normalise_word(it.label)] for it in self._samples[split]], dtype=np.int64
        )

    def _load(self, digests: Sequence[tuple[str, Sequence[int]]], size: int) -> NDArray[np.uint8]:
        planes = np.zeros((len(digests), size, size), dtype=np.uint8)
        for at, (digest, shape) in enumerate(digests):
            if digest:
                plane = self._plane(digest)
                if plane_digest(plane.tobytes()) != digest:
                    raise NotChecked(
                        f"The site's cache is damaged. Delete its '{CACHE_FOLDER}' folder. {_RUN_CHECK}"
                    )
                planes[at] = network_input(plane, size, shape=shape if self.keep_proportions else None)
        return planes


def open_study_data(site_dir: Path, study: StudyConfig) -> SiteData:
    """The images as this study's network takes them."""
    return open_site_data(
        site_dir,
        classes=study.classes,
        split=study.split,
        reader=study.reader,
        keep_proportions=study.network.keep_proportions,
        only_tests=study.evaluation.model is not None,
        with_normals=study.network.finds_lesions,
    )


def open_site_data(
    site_dir: Path,
    *,
    classes: Sequence[str],
    split: SplitConfig,
    reader: int = READER,
    keep_proportions: bool = False,
    only_tests: bool = False,
    with_normals: bool = False,
) -> SiteData:
    config = load_site_config(site_dir)
    wanted = {normalise_word(name) for name in classes}
    if len(wanted) < len(classes) or not wanted <= {normalise_word(name) for name in config.classes}:
        raise ClassMismatch(
            f"The study's classes are {quote_some(list(classes))}, "
            f"and the site's are {quote_some(list(config.classes))}. "
            f"List the study's classes in site.yaml. {_RUN_CHECK}"
        )
    checked, cache = read_cached(site_dir / CHECKED_FILE), Cache(site_dir)
    if checked and checked["settings"] != config.data_digest():
        raise NotChecked(f"The data settings in site.yaml have changed since the last check. {_RUN_CHECK}")
    samples = [Sample(*fields) for fields in checked.get("samples", [])]
    if samples and reader == FIRST_READER:
        checked, samples = _by_first_reader(site_dir, checked, samples, only_tests=only_tests)
    elif samples and "reader" not in checked:
        raise NotChecked(f"This site was last checked by an earlier release, which crops less. {_RUN_CHECK}")
    with_normals = with_normals and NORMAL not in wanted
    unplaced = _unplaced_normals(site_dir, checked) if samples and with_normals else []
    if not samples or any(
        plane and plane not in cache.rows for it in [*samples, *unplaced] for plane in (it.pixels, it.mask)
    ):
        raise NotChecked(f"This site's data has not passed a check, or its cache is gone. {_RUN_CHECK}")
    if "label_source" not in checked:
        samples = with_patients(samples, site_dir)
    units = [RecordedGroup(*fields) for fields in checked["units"]]
    by_split: dict[Split, list[Sample]] = {name: [] for name in SPLITS}
    normals: dict[Split, list[Sample]] = {name: [] for name in SPLITS}
    for sample, name in _with_splits(samples, unplaced, units, split):
        if normalise_word(sample.label) in wanted:
            by_split[name].append(sample)
        elif with_normals and normalise_word(sample.label) == NORMAL:
            normals[name].append(sample)
    planes, positions = cache.mapped(), {normalise_word(name): at for at, name in enumerate(classes)}
    return SiteData(
        lambda at: np.asarray(planes[cache.rows[at]]),
        positions,
        by_split,
        checked.get("simulated", False),
        checked.get("label_source"),
        keep_proportions,
        normals,
    )


def _unplaced_normals(site_dir: Path, checked: dict[str, Any]) -> list[Sample]:
    if "normals" not in checked and (
        (found := read_exclusions(site_dir)) is None or OUTSIDE in found.excluded
    ):
        raise NotChecked(f"This site's last check did not list its normal scans. {_RUN_CHECK}")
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


def check_stamp(site_dir: Path) -> str:
    """Changes when a check gives another result, or fails."""
    with suppress(FileNotFoundError), (site_dir / CHECKED_FILE).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def patients_by_picture(site_dir: Path, *, with_normals: bool = False) -> dict[str, int]:
    """The group of each usable image, by its digest."""
    checked = read_cached(site_dir / CHECKED_FILE)
    if not checked.get("samples"):
        raise NotChecked(f"{site_dir} has not passed a check, or its cache is gone. {_RUN_CHECK}")
    stored = checked["samples"] + checked.get("normals", []) * with_normals
    return {it.pixels: it.group for it in (Sample(*fields) for fields in stored)}
