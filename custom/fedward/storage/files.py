"""Writes that leave either the old file or the whole new one, and reads that check the format version."""

import csv
import io
import json
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedward.config.settings import check_format
from fedward.errors import Damaged, InputError

_MARK_REACH = 65_536


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path that durably replaces `path` when the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield scratch
        _flush(scratch)
        scratch.replace(path)
        _flush(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_json(path: Path, *, format_version: int) -> dict[str, Any]:
    """Read one of our own JSON files, which must be of the given format or an earlier one."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise Damaged(f"Cannot read {path}: {error}. Check the path, or restore the file.") from None
    check_format(content.get("format_version") if isinstance(content, dict) else None, format_version, path)
    return content


def require_unused(folder: Path, names: Iterable[str], remedy: str) -> None:
    """Raise if the folder holds any of these, which the caller is about to write and did not make."""
    if taken := [name for name in names if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} was not made by this command, and would be replaced. {remedy}")


def has_mark(path: Path, mark: bytes) -> bool:
    """Whether a file has these bytes near its start or its end, where a format keeps its metadata."""
    with path.open("rb") as file:
        start = file.read(_MARK_REACH)
        file.seek(max(0, path.stat().st_size - _MARK_REACH))
        return mark in start or mark in file.read()


CsvCell = str | float | None


def write_csv(path: Path, rows: Iterable[Iterable[CsvCell]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in rows)
    write_bytes(path, text.getvalue().encode(errors="backslashreplace"))


def _inert(cell: CsvCell) -> CsvCell:
    """Spreadsheets run a cell that starts like a formula; an apostrophe keeps it text."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
