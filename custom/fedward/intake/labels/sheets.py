"""The cells of a CSV, TSV or XLSX file, as text."""

import csv
import io
import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import chardet

from fedward.errors import InputError
from fedward.normalise import strip_invisible

MAX_TABLE_BYTES = 200_000_000  # of a workbook, unpacked
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
MAX_COLUMNS = 500
MAX_ROWS = 1_048_576
# What Excel saves text in. Among all encodings, a short table would often be taken for a rare one.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp874", "cp932", "cp949", "cp950", "gb18030"),
)
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s[^>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


@dataclass(frozen=True, slots=True)
class Row:
    number: int  # as the spreadsheet or editor shows it
    cells: list[str]
    sheet: int = 0  # its position among the sheets that make up one table

    @property
    def is_ascii(self) -> bool:
        return all(map(str.isascii, self.cells))

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


@dataclass(frozen=True)
class Sheet:
    path: Path
    name: str  # '' for a text file
    rows: list[Row]  # none of them empty
    encoding: str = ""  # of a text file
    place: str = ""  # its path in the export

    def __str__(self) -> str:
        file = self.place or self.path.name
        return f"{file}, sheet {self.name!r}" if self.name else file


def read_sheets(path: Path, *, encoding: str | None) -> list[Sheet]:
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is in a format that is not read. Save it as XLSX or CSV.")
    try:
        _check_bytes(path, path.stat().st_size)
        return _read_workbook(path) if suffix in WORKBOOK_SUFFIXES else [_read_text(path, encoding)]
    except OSError as error:
        raise InputError(f"Cannot read the table {path}: {error.strerror}. Check the path.") from None


def _check_bytes(path: Path, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise InputError(
            f"{path} is past the limit of {MAX_TABLE_BYTES:,} bytes. Keep only the study's rows."
        )


def _read_text(path: Path, encoding: str | None) -> Sheet:
    content = path.read_bytes()
    found = (
        encoding
        or chardet.detect(
            content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS, prefer_superset=True
        )["encoding"]
    )
    try:
        text = (
            io.TextIOWrapper(io.BytesIO(content), encoding := found or "utf-8").read().removeprefix("\ufeff")
        )
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding} text. Save it as 'CSV UTF-8' or XLSX, "
            "or name its encoding, as in '--encoding cp1252' or '--encoding utf-16'."
        ) from None
    separator = max(",;\t|", key=lambda separator: _evenness(text[:50_000], separator))
    rows, line = [], 1
    # Unless it is strict, csv lets an unclosed quote swallow the rows after it.
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Cannot read line {line} of {path}: {error}. Check its quotation marks.") from None
    return Sheet(path, "", _filled(path, rows), encoding)


def _evenness(text: str, separator: str) -> tuple[int, int]:
    """How many rows this separator cuts into the same number of cells, and that number.

    csv.Sniffer is not used because a title above the header misleads it.
    """
    rows = islice(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), 200)
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _read_workbook(path: Path) -> list[Sheet]:
    import openpyxl  # slow to import, and many sites have no workbook

    try:
        with zipfile.ZipFile(path) as archive:
            _check_bytes(path, sum(member.file_size for member in archive.infolist()))
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            return [
                Sheet(path, sheet.title, _unmerged(_filled(path, _rows_of(sheet)), sheet))
                for sheet in workbook.worksheets
            ]
    except InputError, OSError:
        raise
    except Exception:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(
            f"{path} is empty, damaged or locked with a password. Save it again as a plain XLSX workbook."
        ) from None


def _rows_of(sheet: Any) -> Iterable[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # some programs record a wrong size, which would cut rows off
    for number, row in enumerate(sheet.iter_rows(), start=1):
        yield number, [_as_shown(cell) for cell in row]


def _unmerged(rows: list[Row], sheet: Any) -> list[Row]:
    """A merged cell counts for every row that it spans. openpyxl lists them only if it holds a whole sheet in memory."""
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as source:
        ranges = _MERGED.findall(source.read())
    numbers = [row.number for row in rows]
    reached: dict[int, int] = {}  # by column; ranges that overlap are malformed, and are not followed
    for column, first, _, last in sorted(range_boundaries(it.decode()) for it in ranges):
        start = bisect_left(numbers, first)
        if first > reached.get(column, 0) and numbers[start : start + 1] == [first]:
            reached[column], value = last, rows[start].cell(column - 1)
            for row in rows[start + 1 : bisect_right(numbers, last)] if value else ():
                row.cells.extend([""] * (column - len(row.cells)))
                row.cells[column - 1] = value
    return rows


def _as_shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is int and re.fullmatch("0+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    return "" if value is None else str(value)


def _filled(path: Path, rows: Iterable[tuple[int, list[str]]]) -> list[Row]:
    filled = []
    for number, raw in rows:
        cells = [strip_invisible(cell) if cell else "" for cell in raw]
        while cells and not cells[-1]:
            cells.pop()
        if len(cells) > MAX_COLUMNS or number > MAX_ROWS:
            raise InputError(
                f"{path} is past the limit of {MAX_COLUMNS} columns or {MAX_ROWS:,} rows. "
                "Keep only what the study needs."
            )
        if cells:
            filled.append(Row(number, cells))
    return filled
