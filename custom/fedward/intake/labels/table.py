"""A sheet as a label table: its header row, what each column could mean, and the layouts of published data sets."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from fedward.config.site_settings import SiteConfig
from fedward.errors import InputError
from fedward.intake.labels.file_names import FileIndex, is_number
from fedward.intake.labels.sheets import Row, Sheet
from fedward.normalise import normalise_name, normalise_word, quote_some


@dataclass(frozen=True)
class Layout:
    """Column names are in the form that `words.squeeze` gives."""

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
        self.keys = [normalise_name(name) for name in self.names]
        self.layout = recognise(self.keys, sheet.path.name)

    def _first_data_row(self) -> int:
        """Titles and export details may stand above the header, and there may be no header."""
        top, config = self.sheet.rows[:_HEADER_ROWS], self.config
        named = {
            normalise_name(it)
            for it in (config.image_column, config.label_column, config.patient_column)
            if it
        }

        def known_names(row: Row) -> int:
            keys = {normalise_name(cell) for cell in row.cells if not config.class_of(cell)}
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
        found = [at for at, known in enumerate(self.names) if normalise_word(known) == normalise_word(name)]
        found = found or [at for at, key in enumerate(self.keys) if key == normalise_name(name)]
        if len(found) != 1:
            raise InputError(
                f"{self.sheet} has {'more than one' if found else 'no'} column named {name!r}. "
                f"Name one of: {quote_some(self.names, limit=40)}."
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
        return 2 * sum(is_number(normalise_word(cell)) for cell in found) >= len(found)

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
            or any(normalise_name(name) in self.keys for name in named if name)
        )


def choose_table(tables: list[Table]) -> Table | None:
    """The one among an export's sheets that labels its images, if there is one."""
    useful = [it for it in tables if it.tells_labels_or_patients and any(it.matches)]
    useful = [it for it in useful if it.layout and it.layout.names(it.sheet.path.name)] or useful
    if len(useful) > 1:
        raise InputError(
            f"The labels could be in any of {quote_some([str(table.sheet) for table in useful])}. Choose one "
            "with --labels, or with 'labels' and 'sheet' in site.yaml, or merge them into one table."
        )
    return useful[0] if useful else None
