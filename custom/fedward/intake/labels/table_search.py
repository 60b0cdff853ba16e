"""Finds an export's label table, which may come as several files or sheets with the same columns."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from fedward.config.site_settings import FROM_FOLDERS, SiteConfig
from fedward.errors import InputError
from fedward.intake.labels.columns import links_to_images
from fedward.intake.labels.file_names import FileIndex
from fedward.intake.labels.image_keys import ImageKeys
from fedward.intake.labels.key_columns import join_failure
from fedward.intake.labels.sheets import Sheet
from fedward.intake.labels.table import Table
from fedward.intake.labels.workbook_cache import read_all_sheets
from fedward.intake.listing import Export
from fedward.normalise import normalise_word, quote_some


def find_table(
    export: Export, files: FileIndex, images: ImageKeys, config: SiteConfig, site_dir: Path, *, needed: bool
) -> Table | None:
    """`needed` says that no folder gives a label."""
    if config.labels == FROM_FOLDERS:
        return None

    def tables_in(paths: list[Path]) -> list[Table]:
        by_file = zip(paths, read_all_sheets(paths, site_dir, encoding=config.encoding), strict=True)
        sheets = [sheet for path, found in by_file for sheet in _wanted(found, path, export.root, config)]
        return _combined([table for sheet in sheets if (table := Table(sheet, files, images, config)).rows])

    if config.tables:
        tables = tables_in([_located(name, export.root, site_dir) for name in config.tables])
        if not tables:
            raise InputError(f"The table {', '.join(config.tables)} has no rows. Export it again.")
        chosen = _choose(tables, needed=True, every=len(config.tables) > 1) if len(tables) > 1 else None
        return chosen or _likeliest(tables)
    try:
        tables = tables_in([export.root / path for path in export.tables])
    except InputError as error:  # passing over it could lose the patient ids
        raise InputError(
            f"{error} If it is not the label table, name the right one with --labels, "
            f"or use '--labels {FROM_FOLDERS}' to go by folder names."
        ) from None
    names_columns = any((config.image_column, config.label_column, config.patient_column, config.exam_column))
    table = _choose(tables, needed=needed or names_columns)
    if table is None and tables and (needed or names_columns):
        if links_to_images(likeliest := _likeliest(tables)):
            return likeliest
        raise join_failure(likeliest)
    if table is None and names_columns:
        raise InputError(
            f"Columns are named, but no table in {export.root} lists its images. Give the table with --labels."
        )
    return table


def _located(name: str, root: Path, site_dir: Path) -> Path:
    places = [folder / Path(name).expanduser() for folder in (root, site_dir)]
    return next((path for path in places if path.exists()), places[0])


def _wanted(sheets: list[Sheet], path: Path, root: Path, config: SiteConfig) -> list[Sheet]:
    if config.sheet and any(sheet.name for sheet in sheets):
        names = [sheet.name for sheet in sheets]
        sheets = [sheet for sheet in sheets if normalise_word(sheet.name) == normalise_word(config.sheet)]
        if not sheets:
            raise InputError(
                f"{path} has no sheet {config.sheet!r}. Name one of {quote_some(names)} with --sheet."
            )
    place = path.relative_to(root).as_posix() if path.is_relative_to(root) else ""
    return [replace(sheet, place=place) for sheet in sheets]


def _combined(tables: list[Table]) -> list[Table]:
    alike = defaultdict(list)
    for table in tables:
        has_repeats = len(set(table.keys)) < len(table.keys)
        alike[tuple(table.keys if has_repeats else sorted(table.keys))].append(table)
    return [first.followed_by(others) for first, *others in alike.values()]


def _likeliest(tables: list[Table]) -> Table:
    return max(
        tables, key=lambda it: (max(it.matches), it.tells_labels, it.tells_labels_or_patients, len(it.rows))
    )


def _choose(tables: list[Table], *, needed: bool, every: bool = False) -> Table | None:
    """The one that labels the images, if there is one. With `every`, the hospital has named them all."""
    useful = [it for it in tables if it.tells_labels_or_patients and links_to_images(it)]
    if not every:
        useful = [it for it in useful if it.layout and it.layout.names(it.sheet.path.name)] or useful
        # A download's manifest lists patients too, but it adds nothing to what their headers or folders say.
        by_file = [
            it for it in useful if any(n and not it.matches_by_number(at) for at, n in enumerate(it.matches))
        ]
        labelled = [it for it in useful if it.tells_labels]
        if any(it in labelled for it in by_file):
            useful = by_file
        elif labelled or not needed:
            useful = [it for it in useful if it in labelled or it in by_file] or [
                it for it in useful if any(it.matches)
            ]
    if len(useful) > 1:
        raise InputError(
            f"The labels could be in any of {quote_some([str(table.sheet) for table in useful])}, whose columns differ. "
            "Choose one with --labels and --sheet, or give them the same columns to have them all used."
        )
    return useful[0] if useful else None
