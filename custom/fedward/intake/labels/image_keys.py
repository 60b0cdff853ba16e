"""Whose each image is, and of which exam, side and day, by its header and by the names in its path."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Literal

from fedward.config.site_settings import SiteConfig
from fedward.errors import InputError
from fedward.intake.images.header import Header
from fedward.intake.labels.dates import date_in_name
from fedward.intake.labels.file_names import folder_of, folders_above, is_number, name_of, stem
from fedward.normalise import normalise_word
from fedward.sides import BOTH, side_in_name

Role = Literal["exam", "patient"]
# A name that more folders than this share, such as SE000001, is no patient's id.
_PATIENT_FOLDERS = 4
_GROUPED = re.compile(r"[1-9]\d{0,2}([,. '])\d{3}(\1\d{3})*")


@dataclass(frozen=True)
class KeyMatch:
    """What the ids in one column find. A key is a cell as `cell_key` gives it."""

    keys: dict[str, str]  # by image
    unsure: dict[str, str]  # by image, why its key is in doubt
    spellings: dict[str, str]  # by key, the id as the images have it
    source: str


def cell_key(cell: str) -> str:
    """Of a folder's path, the last two names are enough. A spreadsheet may have grouped a number's digits."""
    if _GROUPED.fullmatch(cell):
        return re.sub(r"\D", "", cell)
    return "/".join(normalise_word(cell).replace("\\", "/").strip("./").split("/")[-2:])


def ids_by_pattern(paths: Iterable[str], pattern: str | None, role: Role) -> dict[str, str]:
    if not pattern:
        return {}
    expression = re.compile(pattern)
    group = expression.groupindex.get(role, min(expression.groups, 1))
    matches = ((path, expression.search(name_of(path)) or expression.search(path)) for path in paths)
    return {path: match[group] for path, match in matches if match and match[group]}


class ImageKeys:
    def __init__(self, headers: Mapping[str, Header], config: SiteConfig) -> None:
        self.headers = headers
        self.by_pattern: dict[Role, dict[str, str]] = {}
        patterns: dict[Role, str | None] = {"patient": config.patient_pattern, "exam": config.exam_pattern}
        for role, pattern in patterns.items():
            self.by_pattern[role] = ids_by_pattern(headers, pattern, role)
            if pattern and headers and not self.by_pattern[role]:
                raise InputError(
                    f"The {role} pattern {pattern!r} fits no file name or path, such as {next(iter(headers))!r}. "
                    f"Mend it with --{role}-pattern, or under '{role}_pattern' in site.yaml."
                )

    def stated(self, role: Role, path: str) -> list[str]:
        """The ids that a pattern and the header give, the most familiar first."""
        header = self.headers[path]
        own = [header.patient] if role == "patient" else [header.accession, header.study, header.series]
        return [it for it in (self.by_pattern[role].get(path), *own) if it]

    def side(self, path: str, *, letters: bool) -> str:
        """'both' also where the header and the names disagree."""
        *folders, name = stem(path).split("/")
        # In a longer name of a folder, a lone letter is likely to be the patient's initial.
        sides = {side_in_name(it, letters=letters and len(it) == 1) for it in folders}
        sides |= {self.headers[path].side, side_in_name(name, letters=letters)}
        known = sides - {"", BOTH}
        return (
            known.pop() if len(known) == 1 and self.headers[path].side != BOTH else BOTH if any(sides) else ""
        )

    def date(self, path: str, patient: str) -> date | None:
        """Names count only from the patient's own folder down: above it, a date may be the export's."""
        if stated := date_in_name(self.headers[path].date):
            return stated
        names = path.split("/")
        own = next(
            (at for at, it in enumerate(names) if patient.lstrip("0") in normalise_word(it)), len(names)
        )
        below = "/".join(names[own:]).casefold().replace(patient, "", 1)  # an id may look like a date
        return date_in_name(below)

    @cached_property
    def _ids(self) -> dict[Role, dict[str, str]]:
        """Each id's key."""
        roles: tuple[Role, ...] = ("exam", "patient")
        return {
            role: {it: cell_key(it) for it in {it for path in self.headers for it in self.stated(role, path)}}
            for role in roles
        }

    @cached_property
    def _folder_keys(self) -> dict[str, tuple[str, str]]:
        """For each folder that has images beneath it, its name, and that with its parent's."""
        folders = {above for it in set(map(folder_of, self.headers)) for above in folders_above(f"{it}/")}
        return {it: (cell_key(name_of(it)), cell_key(it)) for it in folders if it}

    @cached_property
    def _folder_counts(self) -> Counter[str]:
        return Counter(key for keys in self._folder_keys.values() for key in set(keys))

    @cached_property
    def _stated_keys(self) -> dict[Role, set[str]]:
        return {role: set(ids.values()) for role, ids in self._ids.items()}

    def knows(self, cell: str) -> bool:
        """Whether a cell is some image's exam or patient."""
        return any(cell_key(cell) in keys for keys in self._stated_keys.values())

    def hits(self, role: Role, keys: Collection[str]) -> tuple[int, int]:
        """How many of these keys are stated ids, and how many name folders."""
        stated, folders = _respelled(self._stated_keys[role], keys), _respelled(self._folder_counts, keys)
        return len(stated), len(folders)

    def match(self, role: Role, keys: Collection[str], *, repeats: bool = False) -> KeyMatch:
        """`repeats` allows an exam's folder name to recur, because the patient will tell the folders apart."""
        ids = self._ids[role]
        stated = _respelled(self._stated_keys[role], keys)
        found: dict[str, str] = {}
        spellings: dict[str, str] = {}
        for path in self.headers if stated else ():
            if own := next((it for it in self.stated(role, path) if ids[it] in stated), None):
                found[path] = stated[ids[own]]
                spellings.setdefault(found[path], own)
        sources = ["file names" if self.by_pattern[role] else "DICOM headers"] * bool(found)
        # Where the headers have this column's ids, an image whose header has another is somebody else's.
        rest = [path for path in self.headers if not (stated and self.stated(role, path))]
        most = len(self.headers) if repeats else _PATIENT_FOLDERS if role == "patient" else 1
        named, unsure = self._by_folder(rest, keys, most)
        return KeyMatch(
            found | named, unsure, spellings, " and ".join(sources + ["folder names"] * bool(named))
        )

    def _by_folder(
        self, paths: list[str], keys: Collection[str], most: int
    ) -> tuple[dict[str, str], dict[str, str]]:
        names = _respelled(self._folder_counts, keys)
        found, unsure = {}, {}
        for path in paths if names else ():
            own = [
                it for folder in folders_above(path)[1:] for it in self._folder_keys[folder] if it in names
            ]
            rare = {names[it] for it in own if self._folder_counts[it] <= most}
            if len(rare) == 1:
                found[path] = rare.pop()
            elif rare:
                unsure[path] = "its folders are named after two rows"
            elif own:
                unsure[path] = f"{self._folder_counts[own[0]]} folders are named {own[0]!r}"
        return found, unsure

    def example(self, role: Role) -> str:
        return next((ids[0] for path in self.headers if (ids := self.stated(role, path))), "")


def _respelled(ids: Iterable[str], keys: Collection[str]) -> dict[str, str]:
    """Each of `ids` that is among a column's `keys`, with its key.

    A spreadsheet drops leading zeros from a whole column. So 7 finds 007 if no cell has such a zero, and no
    other id is 7 or 07.
    """
    ids = set(ids)
    found = {it: it for it in ids if it in keys}
    padded = [it for it in ids if it[:1] == "0" and is_number(it) and _unpadded(it) in keys]
    if padded and not any(len(key) > 1 and key[0] == "0" and is_number(key) for key in keys):
        rivals = Counter(_unpadded(it) for it in [*padded, *found])
        found |= {it: _unpadded(it) for it in padded if rivals[_unpadded(it)] == 1}
    return found


def _unpadded(number: str) -> str:
    return number.lstrip("0") or "0"
