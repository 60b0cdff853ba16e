"""Decides which images are usable, and which belong together."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fedward.config.site_settings import SiteConfig
from fedward.intake.bystanders import COPY
from fedward.intake.cohort import duplicates
from fedward.intake.cohort.duplicates import Pair
from fedward.intake.images.cache import Cache, read_cached, write_cached
from fedward.intake.images.decoding import Decoded, DecodedMask
from fedward.intake.labels.labelled import LabelledImage, Labelling
from fedward.intake.reasons import (
    CONFLICT,
    EXCLUDED,
    NO_LABEL,
    NO_PATIENT,
    NO_ROW,
    NORMAL,
    NOT_A_SCAN,
    OUTSIDE,
    UNREADABLE,
)
from fedward.normalise import normalise_word
from fedward.storage.files import write_csv


@dataclass(slots=True)
class CohortImage:
    """One image of the cohort."""

    item: LabelledImage
    decoded: Decoded
    mask: DecodedMask | None = None
    group: int = 0
    split: str = EXCLUDED
    fault: str = ""  # one of `reasons`, or '' while the image is usable
    detail: str = ""
    issuers: tuple[str, ...] = ()  # who may have given the id in its header, if several gave that id

    @property
    def label(self) -> str:
        return " / ".join(self.item.labels)

    @property
    def patients(self) -> list[str]:
        patient = self.decoded.header.patient
        if self.item.patients or not patient:
            return self.item.patients
        return [f"{patient} ({issuer})" for issuer in self.issuers] or [patient]

    @property
    def identity(self) -> str:
        """The digest that the picture has had since release 0.1."""
        return self.decoded.first_pixels or self.decoded.pixels

    @property
    def mask_pixels(self) -> str:
        return self.mask.pixels if self.mask else ""

    @property
    def is_scan(self) -> bool:
        return not self.item.set_aside or self.item.set_aside[0] != NOT_A_SCAN

    @property
    def is_normal_scan(self) -> bool:
        """Nothing but its label keeps it out of the cohort, and nobody has outlined a lesion on it."""
        outlined = self.mask is not None and bool(self.mask.pixels) and not self.mask.is_empty
        labelled_normal = self.fault == OUTSIDE and normalise_word(self.label) == NORMAL
        return labelled_normal and not (self.item.set_aside or outlined)

    @property
    def reason(self) -> str:
        return f"{self.fault}: {self.detail}" if self.detail else self.fault


@dataclass(frozen=True)
class Cohort:
    entries: list[CohortImage]
    copies: list[Pair]  # positions in `entries`, and their likeness


def build_cohort(
    labelling: Labelling, masks: Mapping[str, DecodedMask], cache: Cache, config: SiteConfig
) -> Cohort:
    """Excluded images take part too: they may show that two patients are one, or that a label is in doubt."""
    entries = [
        CohortImage(item, labelling.decoded[path], masks.get(path)) for path, item in labelling.items.items()
    ]
    _tell_issuers_apart(entries)
    copies = _find_copies(entries, cache)
    links = [(a, b) for a, b, _ in copies]
    pictures = _components(len(entries), links)
    labels: dict[int, dict[str, str]] = defaultdict(dict)
    for entry, picture in zip(entries, pictures, strict=True):
        labels[picture] |= {normalise_word(label): label for label in entry.item.labels}
    first: dict[str, int] = {}
    links += [
        (first.setdefault(normalise_word(it), at), at)
        for at, entry in enumerate(entries)
        for it in entry.patients
    ]
    links += _exam_links(entries)
    for entry, picture, group in zip(entries, pictures, _components(len(entries), links), strict=True):
        entry.group = group + 1
        entry.fault, entry.detail = _fault(entry, sorted(labels[picture].values()), labelling, config)
    _set_copies_of_dicom_aside(entries, copies)
    return Cohort(entries, copies)


def _exam_links(entries: Sequence[CohortImage]) -> Iterator[tuple[int, int]]:
    """Images without a patient id stay with the rest of their exam, unless its id is several patients'."""
    exams: dict[str, list[int]] = defaultdict(list)
    for at, entry in enumerate(entries):
        for exam in {normalise_word(it) for it in (entry.item.exam, entry.decoded.header.study) if it}:
            exams[exam].append(at)
    for members in exams.values():
        if nameless := [at for at in members if not entries[at].patients]:
            is_one = len({normalise_word(it) for at in members for it in entries[at].patients}) <= 1
            yield from ((nameless[0], at) for at in (members if is_one else nameless))


def _set_copies_of_dicom_aside(entries: Sequence[CohortImage], copies: Sequence[Pair]) -> None:
    """A copy that has a mask stays, since its original has none."""
    for a, b, _ in copies:
        for original, copy in ((entries[a], entries[b]), (entries[b], entries[a])):
            is_copy = original.decoded.header.is_dicom and not copy.decoded.header.is_dicom
            if (
                is_copy
                and not original.fault
                and copy.fault in ("", NO_ROW, NO_LABEL)
                and not copy.item.masks
            ):
                copy.fault, copy.detail = NOT_A_SCAN, COPY


def _tell_issuers_apart(entries: Sequence[CohortImage]) -> None:
    """Two archives may give one id to two people. An image that names no issuer could be either's."""
    issuers: dict[str, dict[str, str]] = defaultdict(dict)
    for header in (entry.decoded.header for entry in entries if entry.decoded.header.issuer):
        issuers[normalise_word(header.patient)].setdefault(normalise_word(header.issuer), header.issuer)
    for entry in entries:
        header = entry.decoded.header
        if len(known := issuers.get(normalise_word(header.patient), {})) > 1:
            entry.issuers = (header.issuer,) if header.issuer else tuple(known.values())


def _fault(
    entry: CohortImage, labels: list[str], labelling: Labelling, config: SiteConfig
) -> tuple[str, str]:
    if entry.decoded.error:
        return UNREADABLE, entry.decoded.error
    if entry.item.set_aside and entry.item.set_aside[0] != NO_PATIENT:
        return entry.item.set_aside
    if labelling.table and not entry.item.has_row:
        return NO_ROW, ""
    if not entry.item.labels:
        return NO_LABEL, "its row has none" if labelling.table else "it is in no class folder"
    if len(labels) > 1:
        return CONFLICT, f"this picture is labelled {' and '.join(labels)}"
    return (entry.item.set_aside or ("", "")) if entry.label in config.classes else (OUTSIDE, entry.label)


def _find_copies(entries: Sequence[CohortImage], cache: Cache) -> list[Pair]:
    first: dict[str, int] = {}
    exact = [
        (first[digest], at, 1.0)
        for at, entry in enumerate(entries)
        if entry.is_scan and (digest := entry.decoded.pixels) and first.setdefault(digest, at) != at
    ]
    digests = sorted(first)
    key = hashlib.sha256(f"{duplicates.METHOD} {digests}".encode()).hexdigest()
    stored = read_cached(cache.folder / "duplicates.json")
    if stored.get("key") != key:
        stored = {
            "key": key,
            "pairs": duplicates.near_copies(len(digests), lambda at: cache.plane(digests[at])),
        }
        write_cached(cache.folder / "duplicates.json", stored)
    return exact + [(first[digests[a]], first[digests[b]], score) for a, b, score in stored["pairs"]]


def _components(count: int, links: Sequence[tuple[int, int]]) -> list[int]:
    """Numbered in the order of their first members."""
    ends = np.array(links, dtype=np.int64).reshape(-1, 2)
    graph = coo_array((np.ones(len(ends)), (ends[:, 0], ends[:, 1])), shape=(count, count))
    numbers: dict[int, int] = {}
    return [
        numbers.setdefault(it, len(numbers)) for it in connected_components(graph, directed=False)[1].tolist()
    ]


def write_cohort(path: Path, entries: Iterable[CohortImage], subgroups: Sequence[str]) -> None:
    fixed, keys = ["image", "label", "patient", "group", "split", "reason"], ["exam", "side"]
    names = (
        f"subgroup {name}" if normalise_word(name) in fixed or name in keys else name for name in subgroups
    )
    rows = [[*fixed, *names, *keys]]
    for it in entries:
        extra = [*(it.item.subgroups.get(name, "") for name in subgroups), it.item.exam, it.item.side]
        rows.append(
            [it.item.path, it.label, " / ".join(it.patients), str(it.group), it.split, it.reason, *extra]
        )
    write_csv(path, rows)
