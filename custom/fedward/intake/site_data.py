"""A checked site's images, for training. It reads the cache, never the export."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedward.config.reader_versions import READER
from fedward.config.site_settings import load_site_config
from fedward.config.study import Split, SplitConfig, StudyConfig
from fedward.errors import InputError
from fedward.images import ImageSet
from fedward.intake.checked_samples import (
    CHECKED_FILE,
    RUN_CHECK,
    NotChecked,
    Sample,
    first_days,
    read_checked,
)
from fedward.intake.cohort.splits import (
    SPLITS,
    UNPLACED,
)
from fedward.intake.images.cache import CACHE_FOLDER, Cache
from fedward.intake.images.pixels import Grey, plane_digest
from fedward.intake.images.reader import network_input
from fedward.intake.reasons import NORMAL
from fedward.normalise import normalise_word, quote_some
from fedward.sampling import derive_seed

__all__ = ["ClassMismatch", "NotChecked", "SiteData", "check_stamp", "open_site_data", "open_study_data"]


class ClassMismatch(InputError):
    """The study asks for a class that the site does not have."""


@dataclass(frozen=True)
class SiteData:
    """Every method gives a split's images in the same order, in which a patient's go by their paths.

    Normal scans are kept apart. Only the methods that name them count them, but their patients are in every mark.
    """

    _plane: Callable[[str], Grey]  # by digest
    _positions: dict[str, int]  # by folded label
    _samples: dict[Split, list[Sample]]
    simulated: bool
    label_source: str | None = None  # a column's name, or that folders gave the labels
    keep_proportions: bool = False
    _normals: dict[Split, list[Sample]] = field(default_factory=lambda: {split: [] for split in SPLITS})

    def with_labels(self, fraction: float, *, seed: int) -> SiteData:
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

    def all_for_testing(self) -> SiteData:
        def as_test(by_split: dict[Split, list[Sample]]) -> dict[Split, list[Sample]]:
            return {"train": [], "validation": [], "test": [it for split in SPLITS for it in by_split[split]]}

        return replace(self, _samples=as_test(self._samples), _normals=as_test(self._normals))

    def without(self, marks: Collection[str], split: Split) -> SiteData:
        """A split less every patient who has one of these marks, on any image."""
        known = {it.group for it in self._every(*SPLITS) if any(mark in marks for mark in it.marks)}
        return self._keeping(split, lambda sample: sample.group not in known)

    def moved(self, marks: Collection[str], split: Split) -> SiteData:
        """With every patient who has one of these marks in this split."""
        known = {it.group for it in self._every(*SPLITS) if any(mark in marks for mark in it.marks)}

        def moving(by_split: dict[Split, list[Sample]]) -> dict[Split, list[Sample]]:
            placed = sorted(
                ((it, split if it.group in known else name) for name in SPLITS for it in by_split[name]),
                key=lambda pair: pair[0].group,
            )
            return {name: [it for it, own in placed if own == name] for name in SPLITS}

        return replace(self, _samples=moving(self._samples), _normals=moving(self._normals))

    def tested_after(self, day: date) -> SiteData:
        """The test split with only the patients whose first scan is later."""
        first = first_days(self._every(*SPLITS))
        return self._keeping("test", lambda sample: first[sample.group] > day.isoformat())

    def marks(self, split: Split) -> set[str]:
        return {mark for sample in self._every(split) for mark in sample.marks}

    def _every(self, *splits: Split) -> list[Sample]:
        return [it for split in splits for it in (*self._samples[split], *self._normals[split])]

    def _keeping(self, split: Split, keep: Callable[[Sample], bool]) -> SiteData:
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
    def join(sites: Sequence[SiteData]) -> SiteData:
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

    def mapped_subgroup(self, split: Split, name: str) -> list[str] | None:
        """Each image's value under a name that the study declares. None if site.yaml does not map that name."""
        key, samples = normalise_word(name), self._samples[split]
        return [it.mapped.get(key, "") for it in samples] if any(key in it.mapped for it in samples) else None

    def birads(self, split: Split) -> list[str]:
        return [sample.birads for sample in self._samples[split]]

    def views(self, split: Split) -> list[tuple[str, str]]:
        """Each image's exam and side, which are '' where they are unknown."""
        return [(sample.exam, sample.side) for sample in self._samples[split]]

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
                        f"The site's cache is damaged. Delete its '{CACHE_FOLDER}' folder. {RUN_CHECK}"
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
        with_normals=study.network.scores_presence,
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
            f"List the study's classes in site.yaml. {RUN_CHECK}"
        )
    cache, with_normals = Cache(site_dir), with_normals and NORMAL not in wanted
    checked = read_checked(
        site_dir, config, cache, split, reader=reader, only_tests=only_tests, with_normals=with_normals
    )
    by_split: dict[Split, list[Sample]] = {name: [] for name in SPLITS}
    normals: dict[Split, list[Sample]] = {name: [] for name in SPLITS}
    for sample, name in checked.placed:
        if normalise_word(sample.label) in wanted:
            by_split[name].append(sample)
        elif with_normals and normalise_word(sample.label) == NORMAL:
            normals[name].append(sample)
    planes, positions = cache.mapped(), {normalise_word(name): at for at, name in enumerate(classes)}
    return SiteData(
        lambda at: np.asarray(planes[cache.rows[at]]),
        positions,
        by_split,
        checked.simulated,
        checked.label_source,
        keep_proportions,
        normals,
    )


def check_stamp(site_dir: Path) -> str:
    """Changes when a check gives another result, or fails."""
    with suppress(FileNotFoundError), (site_dir / CHECKED_FILE).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return ""
