"""Decides which images are usable, and which belong together."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fedward.config.site_settings import SiteConfig
from fedward.intake.cohort import duplicates
from fedward.intake.cohort.duplicates import Pair
from fedward.intake.images.cache import Cache, read_cached, write_cached
from fedward.intake.images.decoding import Decoded
from fedward.intake.labels.labelling import LabelledImage, Labelling
from fedward.normalise import normalise_word
from fedward.storage.files import write_csv

EXCLUDED = "excluded"
UNREADABLE = "unreadable"
NO_ROW = "no row in the label table"
NO_LABEL = "no label"
CONFLICT = "conflicting labels"
OUTSIDE = "class outside the study"
JOINED = "joined to a group in another split"


@dataclass(slots=True)
class CohortImage:
    """One image of the cohort."""

    item: LabelledImage
    decoded: Decoded
    group: int = 0
    split: str = EXCLUDED
    fault: str = ""  # one of the constants above, or '' while the image is usable
    detail: str = ""
    issuers: tuple[str, ...] = ()  # who may have given the id in its header, if several gave that id

    @property
    def label(self) -> str:
        return " / ".join(self.item.labels)

    @property
    def patients(self) -> list[str]:
        if self.item.patients or not self.decoded.patient:
            return self.item.patients
        return [f"{self.decoded.patient} ({issuer})" for issuer in self.issuers] or [self.decoded.patient]

    @property
    def reason(self) -> str:
        return f"{self.fault}: {self.detail}" if self.detail else self.fault


@dataclass(frozen=True)
class Cohort:
    entries: list[CohortImage]
    copies: list[Pair]  # positions in `entries`, and their likeness


def build_cohort(
    labelling: Labelling, decoded: dict[str, Decoded], cache: Cache, config: SiteConfig
) -> Cohort:
    """Excluded images take part too: they may show that two patients are one, or that a label is in doubt."""
    entries = [CohortImage(item, decoded[path]) for path, item in labelling.items.items()]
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
    for entry, picture, group in zip(entries, pictures, _components(len(entries), links), strict=True):
        entry.group = group + 1
        entry.fault, entry.detail = _fault(entry, sorted(labels[picture].values()), labelling, config)
    return Cohort(entries, copies)


def _tell_issuers_apart(entries: Sequence[CohortImage]) -> None:
    """Two archives may give one id to two people. An image that names no issuer could be either's."""
    issuers: dict[str, dict[str, str]] = defaultdict(dict)
    for header in (entry.decoded for entry in entries if entry.decoded.issuer):
        issuers[normalise_word(header.patient)].setdefault(normalise_word(header.issuer), header.issuer)
    for entry in entries:
        if len(known := issuers[normalise_word(entry.decoded.patient)]) > 1:
            entry.issuers = (entry.decoded.issuer,) if entry.decoded.issuer else tuple(known.values())


def _fault(
    entry: CohortImage, labels: list[str], labelling: Labelling, config: SiteConfig
) -> tuple[str, str]:
    if entry.decoded.error:
        return UNREADABLE, entry.decoded.error
    if labelling.table and not entry.item.has_row:
        return NO_ROW, ""
    if not entry.item.labels:
        return NO_LABEL, "its row has none" if labelling.table else "it is in no class folder"
    if len(labels) > 1:
        return CONFLICT, f"this picture is labelled {' and '.join(labels)}"
    return ("", "") if entry.label in config.classes else (OUTSIDE, entry.label)


def _find_copies(entries: Sequence[CohortImage], cache: Cache) -> list[Pair]:
    first: dict[str, int] = {}
    exact = [
        (first[digest], at, 1.0)
        for at, entry in enumerate(entries)
        if (digest := entry.decoded.pixels) and first.setdefault(digest, at) != at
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
    fixed = ["image", "label", "patient", "group", "split", "reason"]
    rows = [[*fixed, *(f"subgroup {name}" if normalise_word(name) in fixed else name for name in subgroups)]]
    for it in entries:
        extra = [it.item.subgroups.get(name, "") for name in subgroups]
        rows.append(
            [it.item.path, it.label, " / ".join(it.patients), str(it.group), it.split, it.reason, *extra]
        )
    write_csv(path, rows)
