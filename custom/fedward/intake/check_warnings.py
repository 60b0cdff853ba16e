"""A check's warnings. Each gives a remedy."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import date

from fedward.config.site_settings import SiteConfig
from fedward.intake.cohort.grouping import CohortImage
from fedward.intake.cohort.splits import RECORD_FILE, SPLITS
from fedward.intake.images.header import WRONG_COLOURS, WRONG_WINDOW
from fedward.intake.images.scan import DRAWING
from fedward.intake.labels.dates import date_in_name
from fedward.intake.labels.labelled import Labelling
from fedward.intake.listing import ARCHIVE, OLD_TABLE, Export
from fedward.intake.reasons import (
    CONFLICT,
    EXCLUDED,
    JOINED,
    NO_LABEL,
    NO_PATIENT,
    NO_ROW,
    NOT_A_SCAN,
    OUTSIDE,
    UNREADABLE,
    UNSURE,
)
from fedward.normalise import quote_some

MIN_GROUPS = 5  # of each class in a split; with fewer, an AUC says next to nothing
_NAMED_FILES = 20
_EXCLUSIONS = {
    NO_ROW: "for having no row in the label table. Add their rows.",
    UNSURE: "because it is not certain which row is theirs. check.html gives the cause for each.",
    NO_LABEL: "for having no label. Label them in the table, or move them into a class folder.",
    CONFLICT: "because one picture has two labels. Correct the label, or remove the wrong copy. If a table overrules the class folders, name its column with --label-column.",
    NO_PATIENT: (
        "whose patient cell is empty, since they may belong to a patient in any split. "
        "Write the id in each row, or 'unknown' where there is none."
    ),
    JOINED: (
        "because a new duplicate or a shared exam ties them to a patient in another split. "
        f"Between studies, delete {RECORD_FILE} to split all patients anew."
    ),
}
_MENDED = {
    WRONG_WINDOW: "has a window that misses its pixels, so the window was not used",
    WRONG_COLOURS: "says RGB for a JPEG stream in YCbCr, which was read as such",
}


def warnings_about(
    entries: Sequence[CohortImage], labelling: Labelling, export: Export, config: SiteConfig, *, moved: int
) -> Iterator[str]:
    used = [entry for entry in entries if entry.split != EXCLUDED]
    yield from _about_exclusions(entries)
    yield from _about_rows(used, labelling)
    yield from _about_files(entries, labelling, export, config)
    yield from _about_splits(used, config.classes, moved)
    yield from _about_pictures(used)


def count_images(count: int) -> str:
    return "1 image" if count == 1 else f"{count:,} images"


def _about_exclusions(entries: Sequence[CohortImage]) -> Iterator[str]:
    unreadable = [entry for entry in entries if entry.fault == UNREADABLE]
    for entry in unreadable[:_NAMED_FILES]:
        yield f"Excluded {entry.item.path!r}: {entry.detail}. Export it again, or remove it."
    if len(unreadable) > _NAMED_FILES:
        yield f"{len(unreadable) - _NAMED_FILES:,} more files are unreadable; check.html names them."
    for fault, cause_and_remedy in _EXCLUSIONS.items():
        if paths := [entry.item.path for entry in entries if entry.fault == fault]:
            yield f"Excluded {count_images(len(paths))} ({quote_some(paths, limit=2)}) {cause_and_remedy}"
    if outside := Counter(entry.label for entry in entries if entry.fault == OUTSIDE):
        words = quote_some([word for word, _ in outside.most_common()])
        yield (
            f"Excluded {count_images(outside.total())} labelled {words}, outside the study's classes. "
            "If a word means one of them, add it with --label-map WORD=CLASS, or to 'label_map' in site.yaml."
            + _about_normal_scans(sum(entry.is_normal_scan for entry in entries))
        )
    kinds = Counter(
        (it.detail, it.decoded.mode)
        for it in entries
        if it.fault == NOT_A_SCAN and it.decoded.mode and it.detail == it.decoded.not_a_scan
    )
    for (what, mode), count in kinds.items():
        yield f"Set aside {count_images(count)} with {what}. Look at them in check.html. To use them, give '--keep {mode}'."
    if paths := [it.item.path for it in entries if it.detail == DRAWING]:
        yield (
            f"Set aside {count_images(len(paths))} ({quote_some(paths, limit=2)}) with no tissue to be seen, as "
            f"{DRAWING}. If they are masks, call their folder 'masks'. If they are scans, give '--keep drawings'."
        )


def _about_normal_scans(count: int) -> str:
    use = f" A study that finds lesions does use {count_images(count)} labelled normal, to learn when there is none."
    return use if count else ""


def _about_rows(used: Sequence[CohortImage], labelling: Labelling) -> Iterator[str]:
    if rows := labelling.unmatched_rows:
        place, cell, reason = rows[0]
        images, remedy = (
            ("no one image", "Mend the names, or add the files.")
            if labelling.by_file
            else ("no image", "If those exams were exported, mend their ids.")
        )
        yield f"Table rows that match {images}: {len(rows):,}. The first is {place}, where {cell!r} {reason}. {remedy}"
    if column := labelling.idle_exam_column:
        yield (
            f"No image has an id from the column {column!r}, so each row labels its patient's exams. "
            "If that column holds the images' own accession numbers, compare them with those in cohort.csv."
        )
    if paths := sorted({it.item.path for it in used}.intersection(labelling.sideless)):
        yield (
            f"No side is stated for {count_images(len(paths))} ({quote_some(paths, limit=2)}), whose rows are all for one "
            "side. They took that label. If the other side was scanned too, put 'left' or 'right' in the names of the files."
        )
    years: dict[int, list[date]] = defaultdict(list)
    for entry in (it for it in used if it.item.path in labelling.undated):
        years[entry.group] += filter(None, [date_in_name(entry.decoded.header.date)])
    if spread := sum((max(days) - min(days)).days > 365 for days in years.values() if days):
        yield (
            f"Patients whose exams lie more than a year apart and took the same undated rows: {spread:,}. "
            "Give the table a date or an accession number, so that only the right exam is labelled."
        )
    if paths := labelling.overruled:
        yield (
            f"The table's label was used for {count_images(len(paths))} in another class's folder "
            f"({quote_some(paths, limit=2)}). Check which is right."
        )


def _about_files(
    entries: Sequence[CohortImage], labelling: Labelling, export: Export, config: SiteConfig
) -> Iterator[str]:
    failed = [path for entry in entries if entry.mask for path in entry.mask.errors]
    if (masks := list(dict.fromkeys([*labelling.lone_masks, *failed]))) and config.masks != "none":
        yield (
            f"Masks and outlines that are unreadable, or fit no image, and are not used: {len(masks):,} "
            f"({quote_some(masks, limit=2)}). Export each with the name and shape of its image."
        )
    if normal := sum(
        it.label.casefold() == "normal" and not it.mask.is_empty
        for it in entries
        if it.mask and it.mask_pixels and it.split != EXCLUDED
    ):
        yield (
            f"Masks are taken as lesions, yet they outline something in {count_images(normal)} labelled normal. "
            "If they outline lungs or other organs, turn them off with '--masks none'."
        )
    if archives := [path for path, kind in export.others.items() if kind == ARCHIVE]:
        yield (
            f"{len(archives):,} {'archive was' if len(archives) == 1 else 'archives were'} not opened ({quote_some(archives, limit=2)}). "
            "Unpack any that hold images, and check again."
        )
    read = {sheet.place for sheet in labelling.table.sheets} if labelling.table else set()
    unread = [path for path, kind in export.others.items() if kind == OLD_TABLE]
    if tables := [path for path in export.tables if path not in read] + unread:
        yield (
            f"Not used as a label table: {quote_some(tables, limit=3)}. "
            "If one holds labels or patient ids, give it with --labels, as CSV or XLSX."
        )


def _about_splits(used: Sequence[CohortImage], classes: Sequence[str], moved: int) -> Iterator[str]:
    if moved:
        yield (
            f"Patient ids changed, so {count_images(moved)} had to be split anew. "
            "A study that is under way must be started again."
        )
    if len(present := {entry.label for entry in used}) == 1:
        yield (
            f"This site has only one class, {present.pop()!r}, so it can test a model but not train one. "
            "Add images of the other classes, or map your own words to them under 'label_map' in site.yaml."
        )
    largest = max(Counter(entry.group for entry in used).values(), default=0)
    if largest > max(len(used) / 2, 1):
        yield (
            f"One patient, with duplicates joined, has {largest:,} of the {len(used):,} images. "
            "If many patients were given one id, give the real ones with --patient-column or --patient-pattern."
        )
    if nameless := [entry for entry in used if not entry.patients]:
        exams = "Each exam stays in one split. " * all(entry.item.exam for entry in nameless)
        yield (
            f"No patient id was given for {count_images(len(nameless))}, so one patient may be in two splits "
            f"and test scores may be too high. {exams}Give ids with --patient-column or --patient-pattern."
        )
    groups = Counter((split, label) for split, label, _ in {(it.split, it.label, it.group) for it in used})
    for split in SPLITS:
        few = [f"{groups[split, name]} {name}" for name in classes if groups[split, name] < MIN_GROUPS]
        if few and used:
            purpose = "learn from" if split == "train" else "measure anything"
            yield (
                f"The {split} split is too small to {purpose} (patients: {', '.join(few)}). "
                f"Add patients until it has {MIN_GROUPS} or more of each class."
            )


def _about_pictures(used: Sequence[CohortImage]) -> Iterator[str]:
    for fault, what in _MENDED.items():
        if paths := [it.item.path for it in used if it.decoded.mended == fault]:
            yield f"The header of {count_images(len(paths))} ({quote_some(paths, limit=2)}) {what}. Look at one with 'fedward site preview'."
    if flagged := sum(entry.decoded.text for entry in used):
        yield (
            f"Text seems to be burned into {count_images(flagged)}. Look at them in check.html, "
            "and remove any that name a patient, or crop them with 'crop' in site.yaml."
        )
