"""A checked site's images, for training. It reads the cache, never the export."""

import hashlib
import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedward.core.errors import InputError
from fedward.core.imageset import ImageSet
from fedward.core.split import Split, SplitConfig
from fedward.data.cache import CACHE_FOLDER, Cache, read_cached, write_cached
from fedward.data.config import SiteConfig, load_site_config
from fedward.data.pixels import plane_digest
from fedward.data.reader import network_input
from fedward.data.splits import SPLITS, Seat, Unit, assign
from fedward.data.words import fold, some

CHECKED_FILE = f"{CACHE_FOLDER}/checked.json"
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
    seat: Seat
    text: bool
    subgroups: dict[str, str]


def store_checked(
    site_dir: Path, config: SiteConfig, units: Sequence[Unit], samples: Sequence[Sample]
) -> None:
    write_cached(
        site_dir / CHECKED_FILE, {"settings": config.data_digest(), "units": units, "samples": samples}
    )


class SiteData:
    """Every method gives a split's images in the same order: that of their paths."""

    def __init__(self, cache: Cache, classes: Sequence[str], samples: dict[Split, list[Sample]]) -> None:
        self._planes, self._rows = cache.mapped(), cache.rows
        self._positions = {fold(name): at for at, name in enumerate(classes)}
        self._samples = samples

    def images(self, split: Split, *, size: int) -> ImageSet:
        samples = self._samples[split]
        has_mask = np.array([bool(sample.mask) for sample in samples], dtype=np.bool_)
        return ImageSet(
            images=self._load([sample.pixels for sample in samples], size),
            labels=self._labels(split),
            groups=np.array([sample.group for sample in samples], dtype=np.int64),
            masks=self._load([sample.mask for sample in samples], size) if has_mask.any() else None,
            has_mask=has_mask if has_mask.any() else None,
        )

    def counts(self, split: Split) -> list[int]:
        return np.bincount(self._labels(split), minlength=len(self._positions)).tolist()

    def patient_count(self, split: Split) -> int:
        return len({sample.group for sample in self._samples[split]})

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
        content = {
            split: [(it.pixels, it.mask, self._positions[fold(it.label)], it.group) for it in samples]
            for split, samples in self._samples.items()
        }
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    def _labels(self, split: Split) -> NDArray[np.int64]:
        return np.array([self._positions[fold(it.label)] for it in self._samples[split]], dtype=np.int64)

    def _load(self, digests: Sequence[str], size: int) -> NDArray[np.uint8]:
        planes = np.zeros((len(digests), size, size), dtype=np.uint8)
        for at, digest in enumerate(digests):
            if digest:
                plane = np.asarray(self._planes[self._rows[digest]])
                if plane_digest(plane.tobytes()) != digest:
                    raise NotChecked(
                        f"The site's cache is damaged. Delete its '{CACHE_FOLDER}' folder. {_RUN_CHECK}"
                    )
                planes[at] = network_input(plane, size)
        return planes


def open_site_data(site_dir: Path, *, classes: Sequence[str], split: SplitConfig) -> SiteData:
    config = load_site_config(site_dir)
    wanted = {fold(name) for name in classes}
    if len(wanted) < len(classes) or not wanted <= {fold(name) for name in config.classes}:
        raise ClassMismatch(
            f"The study's classes are {some(list(classes))}, "
            f"and the site's are {some(list(config.classes))}. "
            f"List the study's classes in site.yaml. {_RUN_CHECK}"
        )
    checked, cache = read_cached(site_dir / CHECKED_FILE), Cache(site_dir)
    if checked and checked["settings"] != config.data_digest():
        raise NotChecked(f"The data settings in site.yaml have changed since the last check. {_RUN_CHECK}")
    samples = [Sample(*fields) for fields in checked.get("samples", [])]
    if not samples or any(
        plane and plane not in cache.rows for it in samples for plane in (it.pixels, it.mask)
    ):
        raise NotChecked(f"This site's data has not passed a check, or its cache is gone. {_RUN_CHECK}")
    units = [Unit(*fields) for fields in checked["units"]]
    by_split: dict[Split, list[Sample]] = {name: [] for name in SPLITS}
    for sample, name in zip(samples, assign(units, [sample.seat for sample in samples], split), strict=True):
        if name and fold(sample.label) in wanted:
            by_split[name].append(sample)
    return SiteData(cache, classes, by_split)
