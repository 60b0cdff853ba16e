"""Gives each image of an export its label, patient, exam, side and masks, from a table or from folder names."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

from fedward.config.site_settings import SiteConfig
from fedward.errors import InputError
from fedward.intake.bystanders import bystanders
from fedward.intake.images.decoding import Decoded
from fedward.intake.images.outlines import Outline
from fedward.intake.labels.dates import date_in_name
from fedward.intake.labels.file_names import FileIndex
from fedward.intake.labels.filters import FieldReader, filters_by_modality
from fedward.intake.labels.image_keys import ImageKeys, ids_by_pattern
from fedward.intake.labels.labelled import LabelledImage, Labelling
from fedward.intake.labels.masks import masks_among
from fedward.intake.labels.outline_files import pair_outlines
from fedward.intake.labels.table_labels import label_by_table
from fedward.intake.labels.table_search import find_table
from fedward.intake.listing import Export
from fedward.intake.reasons import FILTERED, NO_PATIENT, NOT_A_SCAN
from fedward.normalise import normalise_word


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
        labelling.add_outline(outline, image)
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
        item.mapped, item.day = fields.mapped_subgroups(path, []), str(date_in_name(headers[path].date) or "")
        if why := fields.against_image(path):
            item.set_aside = item.set_aside or (FILTERED, why)
    blank = label_by_table(labelling, table, fields, export, has_class_folders=by_folder) if table else []
    _complete_patients(labelling, images, blank, config)
    return labelling


def _set_others_aside(labelling: Labelling, export: Export, config: SiteConfig) -> list[str]:
    """Returns the scans. A Doppler image or a dual screen is one, so that its row finds it."""
    others = bystanders(export, labelling.decoded, any_modality=filters_by_modality(config))
    scans = []
    for path, item in labelling.items.items():
        decoded = labelling.decoded[path]
        if what := others.get(path) or decoded.not_a_scan:
            item.set_aside = NOT_A_SCAN, what
        if path not in others and (decoded.mode or not what):
            scans.append(path)
    return scans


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
