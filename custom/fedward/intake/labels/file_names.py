"""Finds the file that a table's cell names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from fedward.intake.listing import IMAGE_SUFFIXES
from fedward.normalise import normalise_word


def stem(name: str) -> str:
    """Without an image's extension. Any other ending is part of the name, as in a DICOM UID."""
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name


def is_number(text: str) -> bool:
    return text.isascii() and text.isdigit()


def _parts(path: str) -> list[str]:
    return [part for part in re.split(r"[\\/]", normalise_word(path)) if part not in ("", ".", "..")]


def namesakes(matches: Sequence[tuple[str, str]], cells: Iterable[str], paths: Iterable[str]) -> set[str]:
    """The cells, among (cell, path) matches, that mean a missing file of the same name in another folder.

    A folder that differs is otherwise taken for one that was renamed since the table was made.
    """
    doubtful = {}
    for cell, path in matches:
        written, actual = _parts(cell), _parts(path)
        if len(written) > 1 and len(actual) > 1 and written[-2] != actual[-2]:
            doubtful[cell] = written
    if not doubtful:
        return set()
    folders = {folder for path in paths for folder in _parts(path)[-2:-1]}
    places: dict[str, set[str]] = defaultdict(set)
    for parts in map(_parts, cells):
        if len(parts) > 1:
            places[stem(parts[-1])].add(parts[-2])
    return {
        cell for cell, parts in doubtful.items() if parts[-2] in folders or len(places[stem(parts[-1])]) > 1
    }


class FileIndex:
    """Names match in any case, with or without extension or folders, and with either kind of slash."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_ending: dict[str, list[str]] = defaultdict(list)
        self._by_number: dict[str, list[str]] = defaultdict(list)
        self._depth: dict[str, int] = {}
        for path in paths:
            parts = _parts(path) or [path]
            parts[-1] = stem(parts[-1])
            self._depth[path] = len(parts)
            for start in range(len(parts)):
                self._by_ending["/".join(parts[start:])].append(path)
            if is_number(parts[-1]):
                self._by_number[parts[-1].lstrip("0")].append(path)

    @property
    def count(self) -> int:
        return len(self._depth)

    def find(self, cell: str) -> list[str]:
        """The files that fit best. More than one means that the cell is ambiguous."""
        parts = _parts(cell)
        if not parts:
            return []
        name, parts[-1] = parts[-1], stem(parts[-1])
        # The table may come from a machine where the export lay under other folders.
        for start in range(len(parts)):
            found = self._by_ending.get("/".join(parts[start:]))
            if found:
                return found if len(found) == 1 else self._narrow(found, cell, name, len(parts) - start)
        # Spreadsheets turn 000012 into 12.
        return self._by_number.get(parts[-1].lstrip("0"), []) if is_number(parts[-1]) else []

    def _narrow(self, found: list[str], cell: str, name: str, depth: int) -> list[str]:
        if len(found) > 16 and depth == 1:  # a name such as IM0001 in every folder
            return found
        if depth > 1:
            found = [path for path in found if self._depth[path] == depth] or found
        if name != stem(name):
            found = [path for path in found if normalise_word(path).endswith(name)] or found
        exact = cell.replace("\\", "/")
        return [path for path in found if f"/{path}".endswith(f"/{exact}") and name != stem(name)] or found
