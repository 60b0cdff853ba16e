"""Gives images the labels, keys and masks of the rows that find them."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

from fedward.config.site_settings import SiteConfig
from fedward.errors import InputError
from fedward.intake.images.outlines import Outline
from fedward.intake.labels.columns import Columns, choose_columns
from fedward.intake.labels.exam_facts import ExamFacts
from fedward.intake.labels.file_names import FileIndex
from fedward.intake.labels.file_rows import join_by_file
from fedward.intake.labels.filters import FieldReader, filters_by_modality
from fedward.intake.labels.findings import distinct, findings_in, flagged, without_incidental
from fedward.intake.labels.key_rows import Joined, join_by_keys
from fedward.intake.labels.labelled import LabelledImage, Labelling
from fedward.intake.labels.sheets import Row
from fedward.intake.labels.table import LABEL, Table
from fedward.intake.listing import Export
from fedward.intake.reasons import FILTERED
from fedward.normalise import patient_id, quote_some
from fedward.sides import side_of

_X_RAYS = ("CR", "DX")


def label_by_table(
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
    facts = ExamFacts(table)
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
            item.subgroups, item.mapped = fields.subgroups(path, rows), fields.mapped_subgroups(path, rows)
            facts.apply(item, rows)
            blank += [path] * (has_ids and not any(row.cell(columns.patient) for row in rows))
    if columns.masks and labelling.by_file:
        _masks_by_table(labelling, joined, columns, FileIndex([*export.images, *export.outlines]))
    if not labelling.by_file:
        _require_one_modality(labelling, config)
    _describe(labelling, table, columns, joined, fields)
    labelling.choices |= facts.choices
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
    if len({"X" if kind in _X_RAYS else kind for kind in counts}) > 1 and not filters_by_modality(config):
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
                labelling.add_outline(Outline(found[0]), path)
    for mask in named & items.keys():
        labelling.lone_masks += [it.path for it in items.pop(mask).masks]
    labelling.lone_masks = sorted(set(labelling.lone_masks) - named)
