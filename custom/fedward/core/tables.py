"""CSV files in which text stays text."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from fedward.core.storage import write_bytes

Cell = str | float | None


def write_csv(path: Path, rows: Iterable[Iterable[Cell]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in rows)
    write_bytes(path, text.getvalue().encode(errors="backslashreplace"))


def _inert(cell: Cell) -> Cell:
    """Spreadsheets run a cell that starts like a formula; an apostrophe keeps it text."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
