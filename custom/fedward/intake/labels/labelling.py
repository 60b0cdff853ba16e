"""Gives each image of an export its label, patient, exam, side and masks, from a table or from folder names."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from fedward.config.site_settings import SiteConfig
from fedward.errors import InputError
from fedward.intake.bystanders import bystanders
from fedward.intake.images.decoding import Decoded
from fedward.intake.images.outlines import Outline
from fedward.intake.labels.columns import Columns, choose_columns
from fedward.intake.labels.file_names import FileIndex
from fedward.intake.labels.file_rows import join_by_file
from fedward.intake.labels.filters import FieldReader, dicom_keywords
from fedward.intake.labels.findings import distinct, findings_in, flagged, without_incidental
from fedward.intake.labels.image_keys import ImageKeys, ids_by_pattern
from fedward.intake.labels.key_rows import Joined, join_by_keys
from fedward.intake.labels.masks import masks_among
from fedward.intake.labels.outline_files import pair_outlines
from fedward.intake.labels.sheets import Row
from fedward.intake.labels.table import LABEL, Table
from fedward.intake.labels.table_search import find_table
from fedward.intake.listing import Export
from fedward.intake.reasons import FILTERED, NO_PATIENT, NOT_A_SCAN
from fedward.normalise import normalise_word, patient_id, quote_some
from fedward.sides import side_of

_X_RAYS = ("CR", "DX")


@dataclass(slots=True)
class LabelledImage:
    """What the export says about one image. Contradicting rows leave several labels or patients."""

    path: str
    labels: list[str] = field(default_factory=list)  # a class, or else the hospital's own word
    patients: list[str] = field(default_factory=list)
    exam: str = ""
    side: str = ""
    masks: list[Outline] = field(default_factory=list)
    subgroups: dict[str, str] = field(default_factory=dict)
    has_row: bool = False
    set_aside: tuple[str, str] | None = None  # a reason and its detail


@dataclass
class Labelling:
    items: dict[str, LabelledImage]
    decoded: Mapping[str, Decoded]
    outlines: set[str] = field(default_factory=set)  # every file that is a mask or holds outlines
    lone_masks: list[str] = field(default_factory=list)
    table: Table | None = None
    unmatched_rows: list[tuple[str, str, str]] = field(default_factory=list)  # row, its cell, the reason
    filtered_rows: int = 0
    idle_exam_column: str = ""  # one whose ids no image has, so that rows went by patient
    by_file: bool = True  # whether the table has a row for each file
    overruled: list[str] = field(default_factory=list)  # images whose row contradicts their class folder
    sideless: list[str] = field(default_factory=list)  # images that state no side, though their rows do
    undated: set[str] = field(
        default_factory=set
    )  # images that took their patient's rows, with no date to go by
    choices: dict[str, str] = field(default_factory=dict)  # how the export was read, for people


def label_export(
    export: Export, config: SiteConfig, site_dir: Path, decode: Callable[[list[str]], Mapping[str, Decoded]]
) -> Labelling:
    """`decode` reads the images that are no masks by name. Their headers and pixels come before any table."""
    masks = masks_among(export.root, export.images)
    if not (paths := [path for path in export.images if path not in masks]):
        raise InputError(
            f"{export.root} holds no PNG, JPEG, BMP, TIFF or DICOM images. "
            "Give the folder with the export, and unpack any archives in it."
        )
    labelling = Labelling({path: LabelledImage(path) for path in paths}, decode(paths))
    scans = _set_others_aside(labelling, export, config)
    headers = {path: labelling.decoded[path].header for path in scans}
    images = ImageKeys(headers, config)
    files = FileIndex(scans, {path: header.instance for path, header in headers.items()})
    for outline, image in [
        *((Outline(it), masks[it]) for it in masks),
        *pair_outlines(export, files, labelling.decoded),
    ]:
        _add_outline(labelling, outline, image)
    _label_by_folder(labelling.items, config)
    by_folder = any(labelling.items[path].labels for path in scans)
    labelling.choices["Labels"] = "folder names"
    table = labelling.table = (
        find_table(export, files, images, config, site_dir, needed=not by_folder) if scans else None
    )
    fields = FieldReader(table, headers, config)
    for path in scans:
        item, exams = labelling.items[path], images.stated("exam", path)
        item.exam = exams[0] if exams and exams[0] != headers[path].series else ""
        item.side, item.subgroups = images.side(path, letters=False), fields.subgroups(path, [])
        if why := fields.against_image(path):
            item.set_aside = item.set_aside or (FILTERED, why)
    blank = _label_by_table(labelling, table, fields, export, has_class_folders=by_folder) if table else []
    _complete_patients(labelling, images, blank, config)
    return labelling


def _set_others_aside(labelling: Labelling, export: Export, config: SiteConfig) -> list[str]:
    """Returns the scans. A Doppler image or a dual screen is one, so that its row finds it."""
    any_modality = "Modality" in (dicom_keywords(config).get(name) for name in config.where)
    others = bystanders(export, labelling.decoded, any_modality=any_modality)
    scans = []
    for path, item in labelling.items.items():
        decoded = labelling.decoded[path]
        if what := others.get(path) or decoded.not_a_scan:
            item.set_aside = NOT_A_SCAN, what
        if path not in others and (decoded.mode or not what):
            scans.append(path)
    return scans


def _add_outline(labelling: Labelling, outline: Outline, image: str | None) -> None:
    labelling.outlines.add(outline.path)
    if image in labelling.items and outline not in labelling.items[image].masks:
        labelling.items[image].masks.append(outline)
    elif image is None:
        labelling.lone_masks.append(outline.path)


def _label_by_folder(items: dict[str, LabelledImage], config: SiteConfig) -> None:
    folders = {path.rpartition("/")[0]: path.split("/")[:-1] for path in items}
    # A folder beside a class folder names a class outside the study.
    parents = {
        tuple(parts[:at])
        for parts in folders.values()
        for at in range(len(parts))
        if config.class_of(parts[at])
    }
    for path, item in items.items() if parents else ():
        parts = folders[path.rpartition("/")[0]]
        classes = [name for part in parts if (name := config.class_of(part))]
        beside = [part for at, part in enumerate(parts) if tuple(parts[:at]) in parents]
        item.labels = list(dict.fromkeys(classes)) or beside[-1:]


def _label_by_table(
    labelling: Labelling, table: Table, fields: FieldReader, export: Export, *, has_class_folders: bool
) -> list[str]:
    """Returns the images whose rows leave the patient's cell empty."""
    config, columns = table.config, choose_columns(table, has_class_folders=has_class_folders)
    if not (columns.gives_labels or has_class_folders):
        raise InputError(_no_class_column(table, config))
    in_cell = cache(lambda cell: without_incidental(distinct(findings_in(cell, config)), config))

    def label_of(row: Row) -> list[str]:
        marked = [it for at, name in columns.flags.items() for it in flagged(name, row.cell(at))]
        return marked or in_cell(row.cell(columns.label))

    labelling.by_file = columns.image is not None
    joined = (
        join_by_keys(table, columns, label_of)
        if columns.image is None
        else join_by_file(table, columns.image)
    )
    blank, has_ids = [], columns.patient is not None and bool(table.ids(columns.patient))
    for path, item in labelling.items.items():
        rows = [row for row in joined.rows.get(path, ()) if not fields.against_row(row)]
        if path in joined.rows and not rows:
            item.set_aside = item.set_aside or (FILTERED, fields.against_row(joined.rows[path][0]))
        item.set_aside, item.has_row = item.set_aside or joined.set_aside.get(path), bool(rows)
        if columns.gives_labels:
            # A patient's rows, or those of one side, are lesions. One does not explain another away.
            are_lesions = path in joined.by_patient or (columns.image is None and columns.side is not None)
            found = distinct(label for row in rows for label in label_of(row))
            _relabel(labelling, item, found if are_lesions else without_incidental(found, config), config)
        if rows:
            _apply_keys(item, rows, columns, joined, table)
            item.subgroups = fields.subgroups(path, rows)
            blank += [path] * (has_ids and not any(row.cell(columns.patient) for row in rows))
    if columns.masks and labelling.by_file:
        _masks_by_table(labelling, joined, columns, FileIndex([*export.images, *export.outlines]))
    if not labelling.by_file:
        _require_one_modality(labelling, config)
    _describe(labelling, table, columns, joined, fields)
    return blank


def _relabel(labelling: Labelling, item: LabelledImage, labels: list[str], config: SiteConfig) -> None:
    by_folder, item.labels = item.labels, labels
    if labels and any(name in config.classes and name not in labels for name in by_folder):
        if config.label_column:  # the hospital has said where the truth is
            labelling.overruled.append(item.path)
        else:
            item.labels = distinct([*labels, *by_folder])


def _apply_keys(
    item: LabelledImage, rows: Sequence[Row], columns: Columns, joined: Joined, table: Table
) -> None:
    item.patients = distinct(
        joined.patients.get(table.id_in(row, columns.patient)) or patient_id(row.cell(columns.patient))
        for row in rows
    )
    exams = distinct(patient_id(row.cell(columns.exam)) for row in rows)
    if len(exams) == 1 and item.path not in joined.by_patient:
        item.exam = exams[0]
    if columns.side is not None:
        sides = distinct(side_of(row.cell(columns.side)) for row in rows)
        item.side = (
            sides[0]
            if columns.image is not None and len(sides) == 1
            else table.images.side(item.path, letters=True)
        )


def _describe(
    labelling: Labelling, table: Table, columns: Columns, joined: Joined, fields: FieldReader
) -> None:
    labelling.unmatched_rows = [
        (table.place(row), cell, reason)
        for row, cell, reason in joined.unmatched
        if not fields.against_row(row)
    ]
    labelling.filtered_rows = (
        sum(bool(fields.against_row(row)) for row in table.rows) if table.config.where else 0
    )
    if columns.exam is not None and joined.by_patient and joined.by_patient >= joined.rows.keys():
        labelling.idle_exam_column = table.names[columns.exam]
    labelling.sideless, labelling.undated = (
        joined.sideless,
        joined.by_patient if columns.date is None else set(),
    )
    choices = labelling.choices = {"Table": f"{table}" + (f" ({table.layout.name})" if table.layout else "")}
    if encodings := {
        it.encoding for it in table.sheets if it.encoding and not all(row.is_ascii for row in it.rows)
    }:
        choices["Encoding"] = ", ".join(sorted(encodings))
    choices["Images"] = joined.how
    for role, at in (("Labels", columns.label), ("Patients", columns.patient)):
        if at is not None:
            choices[role] = f"column {table.names[at]!r}"
    if columns.flags:
        choices["Labels"] = f"columns {quote_some([table.names[at] for at in columns.flags])}"
    choices.setdefault("Labels", "folder names")


def _no_class_column(table: Table, config: SiteConfig) -> str:
    few_words = [at for at in range(len(table.names)) if 1 < len(table.values(at)) <= 8]
    seen = "".join(
        f" Column {table.names[at]!r} has {quote_some(list(table.values(at)))}."
        for at in table.with_name(LABEL) or few_words[-4:]
    )
    return (
        f"No column of {table} holds the classes {quote_some(list(config.classes))}. "
        f"Its columns are {quote_some(table.names, limit=40)}.{seen} "
        "Say which words mean which class with --label-map WORD=CLASS, or under 'label_map' in site.yaml."
    )


def _require_one_modality(labelling: Labelling, config: SiteConfig) -> None:
    """A patient's row fits their mammograms as well as their ultrasound."""
    labelled = (path for path, it in labelling.items.items() if it.has_row and not it.set_aside)
    counts = Counter(
        it.modality
        for path in labelled
        if (it := labelling.decoded[path].header).from_scanner and it.modality
    )
    is_chosen = "Modality" in (dicom_keywords(config).get(name) for name in config.where)
    if len({"X" if kind in _X_RAYS else kind for kind in counts}) > 1 and not is_chosen:
        listed = ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common())
        raise InputError(
            f"The rows of {labelling.table} fit images of several modalities: {listed}. "
            f"Say which the study is about, as in '--where Modality={counts.most_common(1)[0][0]}'."
        )


def _masks_by_table(labelling: Labelling, joined: Joined, columns: Columns, files: FileIndex) -> None:
    named, items = set(), labelling.items
    for path, rows in joined.rows.items():
        for name in (
            name for row in rows for at in columns.masks for name in re.split("[&;|]", row.cell(at))
        ):
            found = [] if name.strip().isdigit() else files.find(name)  # a number is a flag or a count
            if len(found) == 1 and found[0] not in joined.rows:
                named.add(found[0])
                _add_outline(labelling, Outline(found[0]), path)
    for mask in named & items.keys():
        labelling.lone_masks += [it.path for it in items.pop(mask).masks]
    labelling.lone_masks = sorted(set(labelling.lone_masks) - named)


def _complete_patients(labelling: Labelling, images: ImageKeys, blank: list[str], config: SiteConfig) -> None:
    """Fill in the patients that the table left open.

    An empty cell may stand for the id above it, so its image could be anybody's. It is used only if its header or
    name shows whose it is.
    """
    layout = labelling.table.layout if labelling.table else None
    pattern = config.patient_pattern or (layout.patient_pattern if layout else None)
    by_pattern = ids_by_pattern(images.headers, pattern, "patient")
    items = {path: labelling.items[path] for path in images.headers if path in labelling.items}

    def own_ids(path: str) -> set[tuple[int, str]]:
        header = images.headers[path]
        return {
            (at, normalise_word(it))
            for at, it in enumerate((by_pattern.get(path), header.patient, header.study, items[path].exam))
            if it
        }

    named: dict[tuple[int, str], set[str]] = defaultdict(set)
    for path, item in items.items() if blank else ():
        for key in own_ids(path):
            named[key].update(item.patients)
    for path in (path for path in blank if path in items):
        known = next((ids for key in sorted(own_ids(path)) if len(ids := named[key]) == 1), None)
        has_own = bool(by_pattern.get(path) or images.headers[path].patient)
        if known:
            items[path].patients = sorted(known)
        elif not has_own or any(named[key] for key in own_ids(path) if key[0] < 2):
            items[path].set_aside = items[path].set_aside or (NO_PATIENT, "")
    if filled := [path for path in by_pattern if path in items and not items[path].patients]:
        for path in filled:
            items[path].patients = [by_pattern[path]]
        column = labelling.choices.get("Patients")
        labelling.choices["Patients"] = (f"{column}, then " if column else "") + f"file names, by {pattern}"
