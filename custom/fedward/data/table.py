"""A sheet as a label table: its header row, and which columns hold the image, label and patient."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

from fedward.core.errors import InputError
from fedward.data.config import SiteConfig
from fedward.data.layouts import recognise
from fedward.data.names import FileIndex, is_number
from fedward.data.sheets import Row, Sheet
from fedward.data.words import fold, patient_id, some, squeeze

_ID = "(id|ids|no|nr|num|number|nummer|code|key|identifier)"
_PERSON = "(patient|patienten|paciente|paziente|pacjent|pat|pt|subject|participant|person)"
_PATIENT = re.compile(f"(anon|anonymi[sz]ed|pseudo|study)?({_PERSON}{_ID}?|{_ID}{_PERSON}|mrn|pid|pseudonym)")
_CASE = re.compile(f"case{_ID}?|{_PERSON}name|(hospital|medicalrecord|nhs){_ID}")
_IMAGE = re.compile(f"(image|img|file|picture|scan|dicom|path)+(name|path|{_ID})?")
_LABEL = re.compile("(class|label|diagnosis|pathology|classification|finding|result|target|category|type)s?")
_HEADER_ROWS = 50


@dataclass(frozen=True)
class Columns:
    image: int
    label: int | None
    patient: int | None
    masks: list[int]
    subgroups: dict[str, int]


class Table:
    def __init__(self, sheet: Sheet, files: FileIndex, config: SiteConfig) -> None:
        self.sheet, self._files, self._config = sheet, files, config
        start = self._first_data_row()
        header = sheet.rows[start - 1] if start else Row(0, [])
        self.rows = [row for row in sheet.rows[start:] if row.cells != header.cells]
        width = max((len(row.cells) for row in [header, *self.rows]), default=0)
        self.names = [header.cell(at) or f"column {at + 1}" for at in range(width)]
        self._keys = [squeeze(name) for name in self.names]
        self.layout = recognise(self._keys)

    def _first_data_row(self) -> int:
        """Titles and export details may stand above the header, and there may be no header."""
        top, config = self.sheet.rows[:_HEADER_ROWS], self._config
        named = {
            squeeze(it) for it in (config.image_column, config.label_column, config.patient_column) if it
        }

        def known_names(row: Row) -> int:
            keys = {squeeze(cell) for cell in row.cells if not config.class_of(cell)}
            patterns = (_PATIENT, _CASE, _IMAGE, _LABEL)
            return sum(key in named or any(it.fullmatch(key) for it in patterns) for key in keys)

        def is_data(row: Row) -> bool:
            names_file = any(not is_number(cell) and self._files.find(cell) for cell in row.cells)
            has_class = any(config.class_of(cell) and not is_number(cell) for cell in row.cells)
            return (names_file or (has_class and any(map(is_number, row.cells)))) and not known_names(row)

        def likeness(at: int) -> tuple[int, int, int]:
            words = sum(bool(cell) and not re.search(r"\d", cell) for cell in top[at].cells)
            return known_names(top[at]), words, at

        above = next((at for at, row in enumerate(top) if is_data(row)), len(top))
        return max(range(above), key=likeness) + 1 if above else 0

    @cached_property
    def matches(self) -> list[int]:
        """For each column, how many different images it names."""
        columns = [{row.cell(at) for row in self.rows} for at in range(len(self.names))]
        return [len({found[0] for cell in cells if (found := self._files.find(cell))}) for cells in columns]

    @cached_property
    def _class_counts(self) -> list[int]:
        class_of = self._config.class_of
        return [sum(class_of(row.cell(at)) is not None for row in self.rows) for at in range(len(self.names))]

    @property
    def tells_labels_or_patients(self) -> bool:
        named = (self._config.label_column, self._config.patient_column)
        return (
            any(self._class_counts)
            or any(it.fullmatch(key) for key in self._keys for it in (_LABEL, _PATIENT, _CASE))
            or any(squeeze(name) in self._keys for name in named if name)
        )

    def columns(self) -> Columns:
        config = self._config
        image = self._named(config.image_column) if config.image_column else self._image_column()
        label = self._named(config.label_column) if config.label_column else self._label_column(image)
        patient = self._named(config.patient_column) if config.patient_column else None
        if patient is None and not config.patient_pattern:
            patient = self._patient_column(image)
        masks = [at for at, key in enumerate(self._keys) if "mask" in key and at not in (image, label)]
        return Columns(image, label, patient, masks, {name: self._named(name) for name in config.subgroups})

    def _named(self, name: str) -> int:
        found = [at for at, known in enumerate(self.names) if fold(known) == fold(name)]
        found = found or [at for at, key in enumerate(self._keys) if key == squeeze(name)]
        if len(found) != 1:
            raise InputError(
                f"{self.sheet} has {'more than one' if found else 'no'} column named {name!r}. "
                f"Name one of: {some(self.names, limit=40)}."
            )
        return found[0]

    def _image_column(self) -> int:
        if self.layout:
            return self._keys.index(self.layout.image)
        found = [at for at in _leaders(self.matches) if "mask" not in self._keys[at]]
        # Numbers may match numbered files by chance: an age, a row counter.
        by_name = [at for at in found if _IMAGE.fullmatch(self._keys[at])]
        by_text = [at for at in found if not all(is_number(fold(row.cell(at) or "0")) for row in self.rows)]
        if not found:
            raise InputError(
                f"No column of {self.sheet} names an image in the data folder. Its columns are "
                f"{some(self.names, limit=40)}. Check that the table belongs to this export."
            )
        return self._only(by_name or by_text or found, "image", self._one_file)

    def _one_file(self, cell: str) -> str | None:
        found = self._files.find(cell)
        return found[0] if len(found) == 1 else None

    def _label_column(self, image: int) -> int | None:
        if self.layout and self._class_counts[self._keys.index(self.layout.label)]:
            return self._keys.index(self.layout.label)
        if found := _leaders([0 if at == image else count for at, count in enumerate(self._class_counts)]):
            return self._only(found, "label", self._config.class_of)
        return None

    def likely_label_columns(self) -> list[int]:
        return [at for at, key in enumerate(self._keys) if _LABEL.fullmatch(key)]

    def _patient_column(self, image: int) -> int | None:
        if self.layout and self.layout.patient in self._keys:
            return self._keys.index(self.layout.patient)
        filled = [at for at in range(len(self.names)) if any(patient_id(row.cell(at)) for row in self.rows)]
        found = [at for at in filled if _PATIENT.fullmatch(self._keys[at])]
        found = found or [at for at in filled if _CASE.fullmatch(self._keys[at])]
        found = found or [at for at in filled if self._keys[at] == "id" and at != image and self._repeats(at)]
        return self._only(found, "patient", fold) if found else None

    def _repeats(self, column: int) -> bool:
        return len({row.cell(column) for row in self.rows}) < len(self.rows)

    def _only(self, found: list[int], role: str, meaning: Callable[[str], Hashable]) -> int:
        """The one candidate. Columns that say the same in every row are as good as one."""
        if len(found) == 1:
            return found[0]
        readings = [[meaning(row.cell(at)) for row in self.rows] for at in found]
        fullest = max(range(len(found)), key=lambda at: sum(map(bool, readings[at])))
        if all(a == b or not b for other in readings for a, b in zip(readings[fullest], other, strict=True)):
            return found[fullest]
        raise InputError(
            f"In {self.sheet}, the {role} could be in any of the columns "
            f"{some([self.names[at] for at in found])}. "
            f"Choose one with --{role}-column, or with '{role}_column' in site.yaml."
        )


def _leaders(scores: Sequence[int]) -> list[int]:
    """The positions that score at least half as well as the best."""
    return [at for at, score in enumerate(scores) if score and 2 * score >= max(scores)]


def choose_table(tables: list[Table]) -> Table | None:
    """The one among an export's sheets that labels its images, if there is one."""
    useful = [it for it in tables if it.tells_labels_or_patients and any(it.matches)]
    published = [
        it for it in useful if it.layout and it.sheet.path.name.lower().startswith(it.layout.file_name)
    ]
    useful = published or useful
    if len(useful) > 1:
        useful = [useful[at] for at in _leaders([max(table.matches) for table in useful])]
    if len(useful) > 1:
        raise InputError(
            f"The labels could be in any of {some([str(table.sheet) for table in useful])}. Choose one "
            "with --labels, or with 'labels' and 'sheet' in site.yaml, or merge them into one table."
        )
    return useful[0] if useful else None
