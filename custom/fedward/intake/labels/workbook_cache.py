"""The cells of large workbooks, kept from one check to the next, because openpyxl reads slowly."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fedward.intake.images.cache import CACHE_FOLDER, read_cached, write_cached
from fedward.intake.labels.sheets import MAX_TABLE_BYTES, WORKBOOK_SUFFIXES, Row, Sheet, read_sheets

_FILE = f"{CACHE_FOLDER}/workbooks.json"
_REVISION = 1  # raise it when cells may be read differently
SMALLEST_KEPT = 100_000  # bytes


def read_all_sheets(paths: Sequence[Path], site_dir: Path, *, encoding: str | None) -> list[list[Sheet]]:
    """Only these workbooks stay in the cache, so a row that was deleted leaves it too."""
    stored = read_cached(site_dir / _FILE).get("workbooks", {})
    keys, found = [_key(path) for path in paths], []
    for path, key in zip(paths, keys, strict=True):
        if key in stored:
            found.append([Sheet(path, name, [Row(*row) for row in rows]) for name, rows in stored[key]])
        else:
            found.append(read_sheets(path, encoding=encoding))
    if stored.keys() != set(filter(None, keys)):
        workbooks = {
            key: [(sheet.name, [(row.number, row.cells) for row in sheet.rows]) for sheet in sheets]
            for key, sheets in zip(keys, found, strict=True)
            if key
        }
        write_cached(site_dir / _FILE, {"workbooks": workbooks})
    return found


def _key(path: Path) -> str:
    """'' for a file that is not kept. `read_sheets` explains one that cannot be read."""
    with suppress(OSError):
        if (
            path.suffix.lower() in WORKBOOK_SUFFIXES
            and SMALLEST_KEPT <= path.stat().st_size <= MAX_TABLE_BYTES
        ):
            with path.open("rb") as file:
                return f"{_REVISION} {hashlib.file_digest(file, 'sha256').hexdigest()}"
    return ""
