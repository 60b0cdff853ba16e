"""A sheet as a label table: its header row, what each column could mean, and the layouts of published data sets."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

from fedward.config.site_settings import SiteConfig
from fedward.errors import InputError
from fedward.intake.labels.file_names import FileIndex, is_number
from fedward.intake.labels.findings import findings_in, holds_flags
from fedward.intake.labels.image_keys import ImageKeys, cell_key
from fedward.intake.labels.sheets import Row, Sheet
from fedward.normalise import has_value, normalise_name, normalise_word, quote_some


@dataclass(frozen=True)
class Layout:
    """Column names are in the form that `normalise_name` gives."""

    name: str
    file_name: str  # the start of the table's name; it wins over other tables in the export
    image: str
    label: str
    also: tuple[str, ...]  # further columns that mark the layout
    patient: str | None = None
    patient_pattern: str | None = None
    common_names: bool = (
        False  # any hospital's table could have these columns, so the file's name must fit too
    )

    def names(self, file_name: str) -> bool:
        return file_name.lower().startswith(self.file_name)


# BUSI needs no entry: it is class folders, with masks beside the images.
LAYOUTS = (
    Layout("BrEaST", "breast-lesions", "imagefilename", "classification", ("masktumorfilename",), "caseid"),
    Layout("BUS-UCLM", "info.", "image", "label", ("doppler", "marks"), patient_pattern=r"^([A-Za-z]{4})_\d"),
    Layout("BUS-BRA", "bus_data.", "id", "pathology", ("case", "histology"), "case"),
    Layout("UDIAT", "datasetb.", "image", "type", ("diagnosis",), common_names=True),
)


def recognise(columns: Collection[str], file_name: str) -> Layout | None:
    fitting = (it for it in LAYOUTS if {it.image, it.label, *it.also} <= set(columns))
    return next((it for it in fitting if it.names(file_name) or not it.common_names), None)


# Column names, in the form that `normalise_name` gives.
_ID = "(id|ids|no|nr|num|number|nummer|numer|numero|número|code|key|identifier)"
_PERSON = "(patient|patienten|paciente|paziente|pacjent|pacjenta|pacjentka|pacjentki|patiente|patientin|pat|pt|subject|participant|person)"
PATIENT = re.compile(
    f"(anon|anonymi[sz]ed|pseudo|study)?({_PERSON}{_ID}?|{_ID}{_PERSON}|mrn|nhc|pid|pseudonym)"
)
CASE = re.compile(f"case{_ID}?|{_PERSON}name|(hospital|medicalrecord|nhs){_ID}")
IMAGE = re.compile(f"(image|img|file|picture|scan|dicom|path|bild|datei|imagen)+(name|path|url|{_ID})?")
LABEL = re.compile("(class|label|diagnosis|pathology|classification|finding|result|target|category|type)s?")
_EXAM_WORD = (
    "(exam|examination|examen|study|studyinstance|series|seriesinstance|untersuchung|estudio|esame|badania)"
)
EXAM = re.compile(
    f"(?!.*date).*(accession|acces+o|acesso).*|acc{_ID}?|{_EXAM_WORD}({_ID}|uid)?|{_ID}{_EXAM_WORD}"
)
SIDE = re.compile(
    "(breast|lesion|biopsy|specimen|image)?(side|laterality)|seite|lado|lato|c[oô]t[eé]|strona|lateralidade?|lr|rl"
)
DATE = re.compile("(?!.*(birth|geb|nacim|naiss|nasc|urodz|death))(.*(date|datum|fecha).*|data.*|day)")
# Somebody's reading of the image, which a model should not learn unless the hospital says so.
OPINION = re.compile(
    ".*(impression|predict|radiolog|reader|birads|suspect|suspic|assessment|opinion|prelim|provisional|clinical).*"
    "|(ai|cad|model|pred).*"
)
_HEADER_ROWS = 50


class Table:
    """One sheet, or several that have the same columns."""

    def __init__(self, sheet: Sheet, files: FileIndex, images: ImageKeys, config: SiteConfig) -> None:
        self.sheet, self.sheets, self.files, self.images, self.config = sheet, [sheet], files, images, config
        start = self._first_data_row()
        header = sheet.rows[start - 1] if start else Row(0, [])
        self.rows = [row for row in sheet.rows[start:] if row.cells != header.cells]
        width = max((len(row.cells) for row in [header, *self.rows]), default=0)
        self.names = [header.cell(at) or f"column {at + 1}" for at in range(width)]
        self.keys = [normalise_name(name) for name in self.names]
        self.layout = recognise(self.keys, sheet.path.name)

    def __str__(self) -> str:
        return str(self.sheet) if len(self.sheets) == 1 else quote_some(list(map(str, self.sheets)), limit=4)

    def place(self, row: Row) -> str:
        return f"row {row.number}" + (f" of {self.sheets[row.sheet]}" if len(self.sheets) > 1 else "")

    def followed_by(self, others: Sequence[Table]) -> Table:
        """Their columns may be in another order."""
        if not others:
            return self
        joined = copy(self)
        for name in [name for name in vars(joined) if isinstance(vars(Table).get(name), cached_property)]:
            delattr(joined, name)
        joined.sheets, joined.rows = [self.sheet], list(self.rows)
        for other in others:
            order = (
                range(len(self.keys)) if other.keys == self.keys else list(map(other.keys.index, self.keys))
            )
            at = len(joined.sheets)
            joined.rows += [replace(row, cells=list(map(row.cell, order)), sheet=at) for row in other.rows]
            joined.sheets.append(other.sheet)
        return joined

    def _first_data_row(self) -> int:
        """Titles and export details may stand above the header, and there may be no header."""
        top, config = self.sheet.rows[:_HEADER_ROWS], self.config
        named = {
            normalise_name(it)
            for it in (config.image_column, config.label_column, config.patient_column, config.exam_column)
            if it
        }

        def known_names(row: Row) -> int:
            keys = {normalise_name(cell) for cell in row.cells if not config.class_of(cell)}
            patterns = (PATIENT, CASE, IMAGE, LABEL, EXAM, SIDE)
            return sum(key in named or any(it.fullmatch(key) for it in patterns) for key in keys)

        def is_data(row: Row) -> bool:
            names_file = any(
                not is_number(cell) and (self.files.find(cell) or self.images.knows(cell))
                for cell in row.cells
            )
            has_class = any(config.class_of(cell) and not is_number(cell) for cell in row.cells)
            return (names_file or (has_class and any(map(is_number, row.cells)))) and not known_names(row)

        def likeness(at: int) -> tuple[int, int, int]:
            words = sum(bool(cell) and not re.search(r"\d", cell) for cell in top[at].cells)
            return known_names(top[at]), words, at

        above = next((at for at, row in enumerate(top) if is_data(row)), len(top))
        return max(range(above), key=likeness) + 1 if above else 0

    def cells(self, column: int) -> list[str]:
        return [row.cell(column) for row in self.rows]

    def has(self, name: str) -> bool:
        return bool(key := normalise_name(name)) and key in self.keys

    def named(self, name: str) -> int:
        found = [at for at, known in enumerate(self.names) if normalise_word(known) == normalise_word(name)]
        found = found or [at for at, key in enumerate(self.keys) if key == normalise_name(name)]
        if len(found) != 1:
            raise InputError(
                f"{self} has {'more than one' if found else 'no'} column named {name!r}. "
                f"Name one of: {quote_some(self.names, limit=40)}."
            )
        return found[0]

    def with_name(self, pattern: re.Pattern[str]) -> list[int]:
        return [at for at, key in enumerate(self.keys) if pattern.fullmatch(key)]

    @cached_property
    def _matching_cells(self) -> list[dict[str, str]]:
        return [
            {cell: found[0] for cell in self._values[at] if (found := self.files.find(cell))}
            for at in range(len(self.names))
        ]

    @cached_property
    def matches(self) -> list[int]:
        """For each column, how many different images it names."""
        return [len(set(found.values())) for found in self._matching_cells]

    def matches_by_number(self, column: int) -> bool:
        """Numbers match numbered files by chance: an age, a row counter, a patient id."""
        found = self._matching_cells[column]
        return 2 * sum(is_number(normalise_word(cell)) for cell in found) >= len(found)

    @cached_property
    def _values(self) -> list[Counter[str]]:
        return [Counter(self.cells(at)) for at in range(len(self.names))]

    @cached_property
    def _ids(self) -> dict[int, dict[str, str]]:
        return {}

    def _keys_in(self, column: int) -> dict[str, str]:
        if column not in self._ids:
            self._ids[column] = {cell: cell_key(cell) for cell in self._values[column] if has_value(cell)}
        return self._ids[column]

    def ids(self, column: int) -> set[str]:
        """A column's cells, as keys that images may have."""
        return set(self._keys_in(column).values())

    def id_in(self, row: Row, column: int | None) -> str:
        return "" if column is None else self._keys_in(column).get(row.cell(column), "")

    def values(self, column: int) -> Counter[str]:
        return self._values[column]

    @cached_property
    def class_counts(self) -> list[int]:
        """For each column, how many of its cells name a class, or else list one among other findings."""
        config = self.config

        def counts(names_class: Callable[[str], object]) -> list[int]:
            return [sum(count for cell, count in it.items() if names_class(cell)) for it in self._values]

        whole = counts(config.class_of)
        return (
            whole if any(whole) else counts(lambda cell: set(findings_in(cell, config)) & set(config.classes))
        )

    @cached_property
    def flag_columns(self) -> dict[int, str]:
        """The columns that each mark one class with 0 and 1, with that class. One alone does not say what 0 is."""
        named = (
            (at, self.config.class_of(name) or self.config.class_of(name.replace("_", " ")))
            for at, name in enumerate(self.names)
        )
        found = {at: name for at, name in named if name and holds_flags(self._values[at])}
        return found if len(set(found.values())) > 1 else {}

    @property
    def tells_labels(self) -> bool:
        """A table of predictions does not."""
        worded = any(
            n and not OPINION.fullmatch(key) for key, n in zip(self.keys, self.class_counts, strict=True)
        )
        return worded or bool(self.flag_columns) or self.has(self.config.label_column or "")

    @property
    def tells_labels_or_patients(self) -> bool:
        named = any(self.with_name(pattern) for pattern in (LABEL, PATIENT, CASE))
        return self.tells_labels or named or self.has(self.config.patient_column or "")
