"""A sheet as a label table: its header row, and what each column's name and cells could mean."""

import re
from functools import cached_property

from fedward.core.errors import InputError
from fedward.data.config import SiteConfig
from fedward.data.layouts import recognise
from fedward.data.names import FileIndex, is_number
from fedward.data.sheets import Row, Sheet
from fedward.data.words import fold, some, squeeze

# Column names, in the form that `squeeze` gives.
_ID = "(id|ids|no|nr|num|number|nummer|code|key|identifier)"
_PERSON = "(patient|patienten|paciente|paziente|pacjent|pat|pt|subject|participant|person)"
PATIENT = re.compile(f"(anon|anonymi[sz]ed|pseudo|study)?({_PERSON}{_ID}?|{_ID}{_PERSON}|mrn|pid|pseudonym)")
CASE = re.compile(f"case{_ID}?|{_PERSON}name|(hospital|medicalrecord|nhs){_ID}")
IMAGE = re.compile(f"(image|img|file|picture|scan|dicom|path|bild|datei|imagen)+(name|path|url|{_ID})?")
LABEL = re.compile("(class|label|diagnosis|pathology|classification|finding|result|target|category|type)s?")
# Somebody's reading of the image, which a model should not learn unless the hospital says so.
OPINION = re.compile(
    ".*(impression|predict|radiolog|reader|birads|suspect|suspic|assessment|opinion|prelim|provisional|clinical).*"
    "|(ai|cad|model|pred).*"
)
_HEADER_ROWS = 50


class Table:
    def __init__(self, sheet: Sheet, files: FileIndex, config: SiteConfig) -> None:
        self.sheet, self.files, self.config = sheet, files, config
        start = self._first_data_row()
        header = sheet.rows[start - 1] if start else Row(0, [])
        self.rows = [row for row in sheet.rows[start:] if row.cells != header.cells]
        width = max((len(row.cells) for row in [header, *self.rows]), default=0)
        self.names = [header.cell(at) or f"column {at + 1}" for at in range(width)]
        self.keys = [squeeze(name) for name in self.names]
        self.layout = recognise(self.keys, sheet.path.name)

    def _first_data_row(self) -> int:
        """Titles and export details may stand above the header, and there may be no header."""
        top, config = self.sheet.rows[:_HEADER_ROWS], self.config
        named = {
            squeeze(it) for it in (config.image_column, config.label_column, config.patient_column) if it
        }

        def known_names(row: Row) -> int:
            keys = {squeeze(cell) for cell in row.cells if not config.class_of(cell)}
            patterns = (PATIENT, CASE, IMAGE, LABEL)
            return sum(key in named or any(it.fullmatch(key) for it in patterns) for key in keys)

        def is_data(row: Row) -> bool:
            names_file = any(not is_number(cell) and self.files.find(cell) for cell in row.cells)
            has_class = any(config.class_of(cell) and not is_number(cell) for cell in row.cells)
            return (names_file or (has_class and any(map(is_number, row.cells)))) and not known_names(row)

        def likeness(at: int) -> tuple[int, int, int]:
            words = sum(bool(cell) and not re.search(r"\d", cell) for cell in top[at].cells)
            return known_names(top[at]), words, at

        above = next((at for at, row in enumerate(top) if is_data(row)), len(top))
        return max(range(above), key=likeness) + 1 if above else 0

    def cells(self, column: int) -> list[str]:
        return [row.cell(column) for row in self.rows]

    def named(self, name: str) -> int:
        found = [at for at, known in enumerate(self.names) if fold(known) == fold(name)]
        found = found or [at for at, key in enumerate(self.keys) if key == squeeze(name)]
        if len(found) != 1:
            raise InputError(
                f"{self.sheet} has {'more than one' if found else 'no'} column named {name!r}. "
                f"Name one of: {some(self.names, limit=40)}."
            )
        return found[0]

    def with_name(self, pattern: re.Pattern[str]) -> list[int]:
        return [at for at, key in enumerate(self.keys) if pattern.fullmatch(key)]

    @cached_property
    def _matching_cells(self) -> list[dict[str, str]]:
        return [
            {cell: found[0] for cell in set(self.cells(at)) if (found := self.files.find(cell))}
            for at in range(len(self.names))
        ]

    @cached_property
    def matches(self) -> list[int]:
        """For each column, how many different images it names."""
        return [len(set(found.values())) for found in self._matching_cells]

    def matches_by_number(self, column: int) -> bool:
        """Numbers match numbered files by chance: an age, a row counter, a patient id."""
        found = self._matching_cells[column]
        return 2 * sum(is_number(fold(cell)) for cell in found) >= len(found)

    @cached_property
    def class_counts(self) -> list[int]:
        """For each column, how many of its cells name a class."""
        class_of = self.config.class_of
        return [sum(class_of(cell) is not None for cell in self.cells(at)) for at in range(len(self.names))]

    @property
    def tells_labels_or_patients(self) -> bool:
        """A table of predictions does not."""
        named = (self.config.label_column, self.config.patient_column)
        return (
            any(n and not OPINION.fullmatch(key) for key, n in zip(self.keys, self.class_counts, strict=True))
            or any(self.with_name(pattern) for pattern in (LABEL, PATIENT, CASE))
            or any(squeeze(name) in self.keys for name in named if name)
        )


def choose_table(tables: list[Table]) -> Table | None:
    """The one among an export's sheets that labels its images, if there is one."""
    useful = [it for it in tables if it.tells_labels_or_patients and any(it.matches)]
    useful = [it for it in useful if it.layout and it.layout.names(it.sheet.path.name)] or useful
    if len(useful) > 1:
        raise InputError(
            f"The labels could be in any of {some([str(table.sheet) for table in useful])}. Choose one "
            "with --labels, or with 'labels' and 'sheet' in site.yaml, or merge them into one table."
        )
    return useful[0] if useful else None
