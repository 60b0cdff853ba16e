"""Gives each image of an export its label, patient and masks, from a table or from folder names."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from fedward.config.site_settings import FROM_FOLDERS, SiteConfig
from fedward.errors import InputError
from fedward.intake.labels.columns import Columns, choose_columns
from fedward.intake.labels.file_names import FileIndex, namesakes
from fedward.intake.labels.masks import masks_among
from fedward.intake.labels.sheets import Row, read_sheets
from fedward.intake.labels.table import LABEL, Table, choose_table
from fedward.intake.listing import Export
from fedward.normalise import normalise_word, patient_id, quote_some


@dataclass(slots=True)
class LabelledImage:
    """What the export says about one image. Contradicting rows leave several labels or patients."""

    path: str
    labels: list[str] = field(default_factory=list)  # a class, or else the hospital's own word
    patients: list[str] = field(default_factory=list)
    masks: list[str] = field(default_factory=list)
    subgroups: dict[str, str] = field(default_factory=dict)
    has_row: bool = False


@dataclass
class Labelling:
    items: dict[str, LabelledImage]
    lone_masks: list[str]
    table: Table | None = None
    unmatched_rows: list[tuple[int, str, str]] = field(default_factory=list)  # row, its cell, the reason
    overruled: list[str] = field(default_factory=list)  # images whose row contradicts their class folder
    choices: dict[str, str] = field(default_factory=dict)  # how the export was read, for people


def label_export(export: Export, config: SiteConfig, site_dir: Path) -> Labelling:
    masks = masks_among({path: export.root / path for path in export.images})
    items = {path: LabelledImage(path) for path in export.images if path not in masks}
    if not items:
        raise InputError(
            f"{export.root} holds no PNG, JPEG, BMP, TIFF or DICOM images. "
            "Give the folder with the export, and unpack any archives in it."
        )
    for mask, image in masks.items():
        if image:
            items[image].masks.append(mask)
    labelling = Labelling(items, lone_masks=[mask for mask, image in masks.items() if not image])
    _label_by_folder(items, config)
    labelling.choices["Labels"] = "folder names"
    files = FileIndex(items)
    labelling.table = table = _find_table(export, files, config, site_dir)
    if table:
        _label_by_table(labelling, table, files, export, config)
    pattern = config.patient_pattern or (table.layout.patient_pattern if table and table.layout else None)
    if pattern and not _patients_by_pattern(labelling, pattern) and config.patient_pattern:
        raise InputError(
            f"The patient pattern {pattern!r} fits no file name or path, such as {next(iter(items))!r}. "
            "Mend it with --patient-pattern, or under 'patient_pattern' in site.yaml."
        )
    return labelling


def _label_by_folder(items: dict[str, LabelledImage], config: SiteConfig) -> None:
    folders = {path: path.split("/")[:-1] for path in items}
    # A folder beside a class folder names a class outside the study.
    parents = {
        tuple(parts[:at])
        for parts in folders.values()
        for at in range(len(parts))
        if config.class_of(parts[at])
    }
    for path, parts in folders.items():
        classes = [name for part in parts if (name := config.class_of(part))]
        beside = [part for at, part in enumerate(parts) if tuple(parts[:at]) in parents]
        items[path].labels = list(dict.fromkeys(classes)) or beside[-1:]


def _find_table(export: Export, files: FileIndex, config: SiteConfig, site_dir: Path) -> Table | None:
    if config.labels == FROM_FOLDERS:
        return None
    if config.labels:
        places = [folder / Path(config.labels).expanduser() for folder in (export.root, site_dir)]
        tables = _tables_in(next((path for path in places if path.exists()), places[0]), files, config)
        table = choose_table(tables) if len(tables) > 1 else None
        if not tables:
            raise InputError(f"The table {config.labels} has no rows. Export it again.")
        return table or max(tables, key=lambda table: max(table.matches))
    try:
        tables = [table for path in export.tables for table in _tables_in(export.root / path, files, config)]
    except InputError as error:  # passing over it could lose the patient ids
        raise InputError(
            f"{error} If it is not the label table, name the right one with --labels, "
            f"or use '--labels {FROM_FOLDERS}' to go by folder names."
        ) from None
    table = choose_table(tables)
    if table is None and (
        config.image_column or config.label_column or config.patient_column or config.subgroups
    ):
        raise InputError(
            f"Columns are named, but no table in {export.root} lists its images. "
            "Give the table with --labels."
        )
    return table


def _tables_in(path: Path, files: FileIndex, config: SiteConfig) -> list[Table]:
    sheets = read_sheets(path, encoding=config.encoding)
    if config.sheet and any(sheet.name for sheet in sheets):
        names = [sheet.name for sheet in sheets]
        sheets = [sheet for sheet in sheets if normalise_word(sheet.name) == normalise_word(config.sheet)]
        if not sheets:
            raise InputError(
                f"{path} has no sheet {config.sheet!r}. Name one of {quote_some(names)} in site.yaml."
            )
    return [table for sheet in sheets if (table := Table(sheet, files, config)).rows]


def _label_by_table(
    labelling: Labelling, table: Table, files: FileIndex, export: Export, config: SiteConfig
) -> None:
    items = labelling.items
    by_folder = {path: item.labels for path, item in items.items()}
    columns = choose_columns(table, has_class_folders=any(by_folder.values()))
    if columns.label is None and not any(by_folder.values()):
        raise InputError(_no_class_column(table, config))
    if columns.label is not None:
        for item in items.values():
            item.labels = []
    matched = _match_rows(labelling, table.rows, columns.image, files)
    for item, row in matched:
        _apply_row(item, row, columns, config)
    if columns.masks:
        _masks_by_table(labelling, matched, columns, FileIndex(export.images))
    for path, item in items.items():
        if item.labels and any(
            name in config.classes and name not in item.labels for name in by_folder[path]
        ):
            if config.label_column:  # the hospital has said where the truth is
                labelling.overruled.append(path)
            else:
                item.labels += [name for name in by_folder[path] if name not in item.labels]
    labelling.choices = {"Table": f"{table.sheet}" + (f" ({table.layout.name})" if table.layout else "")}
    for role, at in (("Images", columns.image), ("Labels", columns.label), ("Patients", columns.patient)):
        if at is not None:
            labelling.choices[role] = f"column {table.names[at]!r}"
    labelling.choices.setdefault("Labels", "folder names")


def _match_rows(
    labelling: Labelling, rows: list[Row], column: int, files: FileIndex
) -> list[tuple[LabelledImage, Row]]:
    found = {row.cell(column): files.find(row.cell(column)) for row in rows}
    single = [(cell, paths[0]) for cell, paths in found.items() if len(paths) == 1]
    found |= {cell: [] for cell in namesakes(single, found, labelling.items)}
    matched = []
    for row in rows:
        paths = found[row.cell(column)]
        if len(paths) == 1:
            matched.append((labelling.items[paths[0]], row))
        else:
            reason = f"fits {len(paths)} files; add the folder to its name" if paths else "names no image"
            labelling.unmatched_rows.append((row.number, row.cell(column), reason))
    return matched


def _no_class_column(table: Table, config: SiteConfig) -> str:
    seen = "".join(
        f" Column {table.names[at]!r} has {quote_some(list(Counter(table.cells(at))))}."
        for at in table.with_name(LABEL)
    )
    return (
        f"No column of {table.sheet} holds the classes {quote_some(list(config.classes))}. "
        f"Its columns are {quote_some(table.names, limit=40)}.{seen} "
        "Say which words mean which class under 'label_map' in site.yaml, then run 'fedward site check'."
    )


def _apply_row(item: LabelledImage, row: Row, columns: Columns, config: SiteConfig) -> None:
    item.has_row = True
    word = row.cell(columns.label)
    _add(item.labels, config.class_of(word) or word)
    _add(item.patients, patient_id(row.cell(columns.patient)))
    item.subgroups = {
        name: item.subgroups.get(name) or row.cell(at) for name, at in columns.subgroups.items()
    }


def _add(words: list[str], word: str) -> None:
    if word and all(normalise_word(word) != normalise_word(known) for known in words):
        words.append(word)


def _masks_by_table(
    labelling: Labelling, matched: list[tuple[LabelledImage, Row]], columns: Columns, files: FileIndex
) -> None:
    named = set()
    for item, row in matched:
        for name in (name for at in columns.masks for name in re.split("[&;|]", row.cell(at))):
            found = [] if name.strip().isdigit() else files.find(name)  # a number is a flag or a count
            if len(found) == 1 and not (found[0] in labelling.items and labelling.items[found[0]].has_row):
                named.add(found[0])
                item.masks = sorted({*item.masks, found[0]})
    for mask in named & labelling.items.keys():
        labelling.lone_masks += labelling.items.pop(mask).masks
    labelling.lone_masks = sorted(set(labelling.lone_masks) - named)


def _patients_by_pattern(labelling: Labelling, pattern: str) -> bool:
    """Fill in the patients that the table left open. Returns whether the pattern fitted any image."""
    expression, fitted, used = re.compile(pattern), False, False
    group = expression.groupindex.get("patient", min(expression.groups, 1))
    for path, item in labelling.items.items():
        match = expression.search(path.rpartition("/")[2]) or expression.search(path)
        if match and match[group]:
            fitted, used = True, used or not item.patients
            item.patients = item.patients or [match[group]]
    if used:
        column = labelling.choices.get("Patients")
        labelling.choices["Patients"] = (f"{column}, then " if column else "") + f"file names, by {pattern}"
    return fitted
