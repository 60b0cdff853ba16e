"""Joins a table that has a row for each file."""

import re
from collections import defaultdict

from fedward.intake.labels.file_names import FileIndex, folder_of, namesakes
from fedward.intake.labels.key_rows import Joined
from fedward.intake.labels.sheets import Row
from fedward.intake.labels.table import Table
from fedward.normalise import normalise_word

_WORDS = re.compile(r"[^\W\d_]+|\d+")


def join_by_file(table: Table, column: int) -> Joined:
    joined = Joined(f"column {table.names[column]!r}")
    by_sheet: dict[int, list[Row]] = defaultdict(list)
    for row in table.rows:
        by_sheet[row.sheet].append(row)
    homes = _homes(table, {at: {row.cell(column) for row in rows} for at, rows in by_sheet.items()})
    claimed = {path for home in homes.values() for path in home.paths}
    for at, rows in by_sheet.items():
        found = {cell: table.files.find(cell) for cell in {row.cell(column) for row in rows}}
        for cell, paths in found.items() if at in homes else ():
            # A bare name that is missing from its own folder does not mean another table's file.
            is_anothers = len(paths) == 1 and paths[0] in claimed and not re.search(r"[\\/]", cell)
            if len(paths) > 1 or is_anothers:
                found[cell] = homes[at].find(cell) or ([] if is_anothers else paths)
        single = [(cell, paths[0]) for cell, paths in found.items() if len(paths) == 1]
        found |= {cell: [] for cell in namesakes(single, found, table.files.paths)}
        for row in rows:
            if len(paths := found[row.cell(column)]) == 1:
                joined.rows[paths[0]].append(row)
            else:
                reason = f"fits {len(paths)} files; add the folder to its name" if paths else "names no image"
                joined.unmatched.append((row, row.cell(column), reason))
    return joined


def _homes(table: Table, cells: dict[int, set[str]]) -> dict[int, FileIndex]:
    """For each sheet, the files that it is about: those beneath it, or else in the folders that are named like it.

    File names may start again in each month or split: train.csv goes with train/, and label4test.csv with
    test-image/. A sheet has no home unless most of its cells find a file there.
    """
    in_folder, beneath, by_word = defaultdict(list), defaultdict(set), defaultdict(set)
    for path in table.files.paths:
        in_folder[folder_of(path)].append(path)
    for folder in in_folder:
        parts = folder.split("/")
        for depth in range(1, len(parts) + 1):
            beneath["/".join(parts[:depth])].add(folder)
        for word in _words(folder):
            by_word[word].add(folder)
    named = [_words(f"{it.place.rpartition('.')[0] or it.path.stem} {it.name}") for it in table.sheets]
    shared = set.intersection(*named)
    homes = {}
    for at, sheet in enumerate(table.sheets):
        like = [by_word[word] for word in named[at] - shared if word in by_word]
        below = beneath.get(folder_of(sheet.place), set())
        alike = set.intersection(*like) if like else set()
        for folders in filter(None, (alike & below, below, alike)):
            home = FileIndex(path for folder in sorted(folders) for path in in_folder[folder])
            known = [cell for cell in cells.get(at, ()) if table.files.find(cell)]
            if 2 * sum(bool(home.find(cell)) for cell in known) > len(known):
                homes[at] = home
                break
    return homes


def _words(text: str) -> set[str]:
    return set(_WORDS.findall(normalise_word(text)))
