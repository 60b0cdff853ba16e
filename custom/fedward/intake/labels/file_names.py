"""Finds the file that a table's cell names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from urllib.parse import unquote

from fedward.intake.listing import IMAGE_SUFFIXES
from fedward.normalise import normalise_word

# Label Studio stores an upload under a random prefix, and serves a local file through a query.
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}-(?=.)")
_LOCAL_FILE = re.compile(r".*/local-files/\?d=")


def stem(name: str) -> str:
    """Without an image's extension. Any other ending is part of the name, as in a DICOM UID."""
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def folders_above(path: str) -> list[str]:
    """From the export itself, which is '', down to the file's own folder."""
    parts = [part for part in path.split("/")[:-1] if part]
    return ["/".join(parts[:depth]) for depth in range(len(parts) + 1)]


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

    def __init__(self, paths: Iterable[str], uids: Mapping[str, str] | None = None) -> None:
        """A DICOM file also goes by its instance UID, which `uids` gives by path."""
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
        for path, uid in (uids or {}).items():
            if uid and path not in self._by_ending.get(uid, ()):
                self._by_ending[uid].append(path)

    @property
    def paths(self) -> Iterable[str]:
        return self._depth

    @property
    def count(self) -> int:
        return len(self._depth)

    def find(self, cell: str) -> list[str]:
        """The files that fit best. More than one means that the cell is ambiguous."""
        found = self._find(cell)
        if found or stem(cell) == cell:
            return found
        cell = unquote(_LOCAL_FILE.sub("", cell))
        name = _parts(cell)[-1]
        if not (prefix := _UPLOAD_PREFIX.match(name)):
            return self._find(cell)
        name = name[prefix.end() :]
        return self._find(cell) or self._find(name) or self._by_uploaded_name.get(stem(name), [])

    @cached_property
    def _by_uploaded_name(self) -> dict[str, list[str]]:
        """An upload's spaces become underscores, and its brackets and other signs are dropped."""
        found = defaultdict(list)
        for path in self._depth:
            found[re.sub(r"[^-\w.]", "", stem(normalise_word(name_of(path))).replace(" ", "_"))].append(path)
        return found

    def _find(self, cell: str) -> list[str]:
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
