"""Splits groups 3:1:2, stratified, so that no patient moves when images are added.

A site's record lists its groups in the batches in which they arrived. For a seed, the batches are assigned
one after the other to six slots. Later batches cannot change the slots of earlier ones, whatever the seed.
A fold tests on two slots, validates on one and trains on three.
"""

import hashlib
import json
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from fedward.config.study import Split, SplitConfig
from fedward.errors import InputError
from fedward.normalise import normalise_word
from fedward.paths import is_there
from fedward.storage.files import read_json, write_text

RECORD_FILE = "splits.json"
SPLITS: tuple[Split, ...] = ("train", "validation", "test")


class RecordedGroup(NamedTuple):
    """A group as it was when it arrived."""

    batch: int
    key: str
    counts: dict[str, int]  # images by class
    gone: int | None = None  # the first batch to find none of its images left


@dataclass(frozen=True)
class UsableImage:
    """A usable image."""

    path: str
    pixels: str
    label: str
    group: int
    patients: Sequence[str] = ()

    def marks(self) -> list[str]:
        """What it is known again by, surest first. Without a patient id, the path outlasts a new export."""
        patients = sorted(f"patient {normalise_word(patient)}" for patient in self.patients)
        return [
            _digest(f"{self.pixels} {patients}"),
            *(patient_marks(self.patients) or [_digest(f"path {self.path}")]),
        ]


def patient_marks(patients: Sequence[str]) -> list[str]:
    """Stand-ins for patient ids, by which a site knows its patients again. They never leave it."""
    return [_digest(name) for name in sorted(f"patient {normalise_word(patient)}" for patient in patients)]


def exam_mark(exam: str) -> str:
    return exam and _digest(f"exam {normalise_word(exam)}")


class Placement(NamedTuple):
    """Positions among the recorded groups. They differ only where groups were joined after they had been assigned."""

    own: int  # the unit that the image arrived with
    group: int  # the oldest unit in its group


UNPLACED = Placement(-1, -1)  # of a normal scan whose label is none of the site's classes


class SplitRecord(BaseModel):
    format_version: Literal[1] = 1
    units: list[RecordedGroup] = []
    homes: dict[str, int] = {}  # by an image's or a patient's mark, its position in `units`
    pictures: dict[str, int] = {}  # pixels: their last unit, under whichever patient id

    def admit(self, members: Sequence[UsableImage]) -> tuple[list[Placement], int]:
        """Place every image, and record the new ones.

        Also returns how many known pictures were assigned again, because their patient ids changed.
        """
        marks = [member.marks() for member in members]
        own = [next((self.homes[mark] for mark in known if mark in self.homes), None) for known in marks]
        held: dict[int, set[int]] = defaultdict(set)
        for member, unit in zip(members, own, strict=True):
            if unit is not None:
                held[member.group].add(unit)
        held |= self._renamed(members, held)
        held |= self._add_batch([member for member in members if member.group not in held], held)
        oldest = {group: min(units) for group, units in held.items()}
        placements, moved = [], 0
        for member, known, unit in zip(members, marks, own, strict=True):
            placements.append(Placement(oldest[member.group] if unit is None else unit, oldest[member.group]))
            moved += self.pictures.get(member.pixels, placements[-1].own) not in held[member.group]
            for mark in known:
                self.homes.setdefault(mark, placements[-1].own)
        self.pictures |= {
            member.pixels: placement.own for member, placement in zip(members, placements, strict=True)
        }
        return placements, moved

    def _renamed(self, members: Sequence[UsableImage], held: dict[int, set[int]]) -> dict[int, set[int]]:
        """Groups that are exactly an old unit under a new patient id. They keep its place."""
        claims: dict[int, set[int]] = defaultdict(set)
        for member in members:
            if member.group not in held and member.pixels in self.pictures:
                claims[member.group].add(self.pictures[member.pixels])
        claimants = Counter(unit for units in [*claims.values(), *held.values()] for unit in units)
        return {group: units for group, units in claims.items() if [claimants[it] for it in units] == [1]}

    def _add_batch(self, members: Sequence[UsableImage], held: dict[int, set[int]]) -> dict[int, set[int]]:
        if not members:
            return {}
        batch, present = (self.units[-1].batch + 1 if self.units else 0), set().union(*held.values())
        for at, unit in enumerate(self.units):
            if at not in present and unit.gone is None:
                self.units[at] = unit._replace(gone=batch)
        groups: dict[int, list[UsableImage]] = defaultdict(list)
        for member in members:
            groups[member.group].append(member)
        added = {}
        # Large groups first: if two are joined later, the smaller is the one set aside.
        for group, images in sorted(groups.items(), key=lambda entry: -len(entry[1])):
            added[group] = {len(self.units)}
            key = min(_digest(image.path) for image in images)
            self.units.append(
                RecordedGroup(batch, key, dict(Counter(normalise_word(image.label) for image in images)))
            )
        return added


def load_record(site_dir: Path) -> SplitRecord:
    path = site_dir / RECORD_FILE
    if not is_there(path):
        return SplitRecord()
    try:
        return SplitRecord.model_validate(read_json(path, format_version=1))
    except ValidationError:
        raise InputError(f"{path} is damaged. Restore it, or delete it to split all patients anew.") from None


def save_record(site_dir: Path, record: SplitRecord) -> None:
    write_text(site_dir / RECORD_FILE, json.dumps(record.model_dump()) + "\n")


def assign(
    units: Sequence[RecordedGroup], placements: Sequence[Placement], split: SplitConfig
) -> list[Split | None]:
    """Each placement's split, or None where staying would put its group in two splits."""
    of_unit = [_split_of(slot, split) for slot in _assign_slots(units, split.seed)]
    return [of_unit[own] if of_unit[own] == of_unit[group] else None for own, group in placements]


def assign_by_lot(key: str, split: SplitConfig) -> Split:
    """The split of a patient who has only normal scans. They are in no record, so they displace nobody."""
    return _split_of(int(_digest(f"{split.seed} {key}"), 16) % 6, split)


def _split_of(slot: int, split: SplitConfig) -> Split:
    by_slot: tuple[Split, ...] = ("test", "test", "validation", "train", "train", "train")
    if split.test_after:  # dates choose the test set, and the slots divide the earlier patients 2:1
        by_slot = ("train", "validation", "validation", "train", "train", "train")
    return by_slot[(slot - 2 * split.fold) % 6]


def _assign_slots(units: Sequence[RecordedGroup], seed: int) -> list[int]:
    """Each group goes to the third, and in it to the slot, that has the fewest images of its classes."""
    draws = [hashlib.sha256(f"{seed} {unit.key}".encode()).digest() for unit in units]

    def turn(at: int) -> tuple[int, int, bytes]:
        # Large groups go first, so that small ones even out the rest. Sizes blur so that seeds differ.
        return units[at].batch, -sum(units[at].counts.values()) * (256 + draws[at][0]), draws[at]

    loads: list[Counter[str]] = [Counter() for _ in range(6)]
    slots = [0] * len(units)
    leaving: dict[int | None, list[int]] = defaultdict(list)
    for at, unit in enumerate(units):
        leaving[unit.gone].append(at)
    for at in sorted(range(len(units)), key=turn):
        for gone in leaving.pop(units[at].batch, []):
            loads[slots[gone]].subtract(units[gone].counts)
        counts, draw, totals = units[at].counts, draws[at], [load.total() for load in loads]
        crowding = [sum(load[name] * count for name, count in counts.items()) for load in loads]
        third = min((0, 2, 4), key=lambda s: (sum(crowding[s : s + 2]), sum(totals[s : s + 2]), draw[1 + s]))
        slots[at] = slot = min((third, third + 1), key=lambda s: (crowding[s], totals[s], draw[7 + s]))
        loads[slot].update(counts)
    return slots


def _digest(text: str) -> str:
    return hashlib.sha256(unicodedata.normalize("NFC", text).encode(errors="backslashreplace")).hexdigest()[
        :20
    ]
