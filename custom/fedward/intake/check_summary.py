"""What a check found, in numbers and in warnings that each give a remedy."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fedward.intake.cohort.grouping import (
    CONFLICT,
    EXCLUDED,
    JOINED,
    NO_LABEL,
    NO_ROW,
    OUTSIDE,
    UNREADABLE,
    CohortImage,
)
from fedward.intake.cohort.splits import RECORD_FILE, SPLITS
from fedward.intake.labels.labelling import Labelling
from fedward.intake.listing import Export
from fedward.normalise import quote_some

MIN_GROUPS = 5  # of each class in a split; with fewer, an AUC says next to nothing
_NAMED_FILES = 20
_EXCLUSIONS = {
    NO_ROW: "for having no row in the label table. Add their rows.",
    NO_LABEL: "for having no label. Label them in the table, or move them into a class folder.",
    CONFLICT: "because one picture has two labels. Correct the label, or remove the wrong copy. If a table overrules the class folders, name its column with --label-column.",
    JOINED: (
        "because a new duplicate ties them to a patient in another split. "
        f"Between studies, delete {RECORD_FILE} to split all patients anew."
    ),
}


@dataclass(frozen=True)
class CheckSummary:
    counts: dict[str, dict[str, int]]  # images, by split and class
    groups: dict[str, int]  # patients, with duplicates joined, by split
    excluded: int
    warnings: list[str]
    choices: dict[str, str]  # where the labels and patients were taken from


def summarise(
    entries: Sequence[CohortImage],
    labelling: Labelling,
    export: Export,
    classes: Sequence[str],
    *,
    moved: int,
) -> CheckSummary:
    used = [entry for entry in entries if entry.split != EXCLUDED]
    counts = Counter((entry.split, entry.label) for entry in used)
    choices = dict(labelling.choices)
    if any(entry.patients and not entry.item.patients for entry in entries):
        choices["Patients"] = ", then ".join(filter(None, [choices.get("Patients"), "DICOM headers"]))
    choices.setdefault("Patients", "none given")
    return CheckSummary(
        counts={split: {name: counts[split, name] for name in classes} for split in SPLITS},
        groups={split: len({entry.group for entry in used if entry.split == split}) for split in SPLITS},
        excluded=len(entries) - len(used),
        warnings=[
            *_about_exclusions(entries),
            *_about_labelling(entries, labelling, export),
            *_about_splits(used, classes, moved),
            *_about_text(used),
        ],
        choices=choices,
    )


def _images(count: int) -> str:
    return "1 image" if count == 1 else f"{count:,} images"


def _about_exclusions(entries: Sequence[CohortImage]) -> Iterator[str]:
    unreadable = [entry for entry in entries if entry.fault == UNREADABLE]
    for entry in unreadable[:_NAMED_FILES]:
        yield f"Excluded {entry.item.path!r}: {entry.detail}. Export it again, or remove it."
    if len(unreadable) > _NAMED_FILES:
        yield f"{len(unreadable) - _NAMED_FILES:,} more files are unreadable; check.html names them."
    for fault, cause_and_remedy in _EXCLUSIONS.items():
        if paths := [entry.item.path for entry in entries if entry.fault == fault]:
            yield f"Excluded {_images(len(paths))} ({quote_some(paths, limit=2)}) {cause_and_remedy}"
    if outside := Counter(entry.label for entry in entries if entry.fault == OUTSIDE):
        words = quote_some([word for word, _ in outside.most_common()])
        yield (
            f"Excluded {_images(outside.total())} labelled {words}, outside the study's classes. "
            "If a word means one of them, add it to 'label_map' in site.yaml."
        )


def _about_labelling(entries: Sequence[CohortImage], labelling: Labelling, export: Export) -> Iterator[str]:
    if rows := labelling.unmatched_rows:
        number, cell, reason = rows[0]
        yield (
            f"Table rows that match no one image: {len(rows):,}. The first is row {number}, where {cell!r} "
            f"{reason}. Mend the names, or add the files."
        )
    if paths := labelling.overruled:
        yield (
            f"The table's label was used for {_images(len(paths))} in another class's folder "
            f"({quote_some(paths, limit=2)}). Check which is right."
        )
    if masks := [*labelling.lone_masks, *(mask for entry in entries for mask in entry.decoded.mask_errors)]:
        yield (
            f"Masks that are unreadable, or fit no image, and are not used: {len(masks):,} "
            f"({quote_some(masks, limit=2)}). Export each with the name and shape of its image."
        )
    unread = [path for path in export.others if path.lower().endswith((".xls", ".ods"))]
    if not labelling.table and (tables := export.tables + unread):
        yield (
            f"Not used as a label table: {quote_some(tables, limit=3)}. "
            "If one holds labels or patient ids, give it with --labels, as CSV or XLSX."
        )


def _about_splits(used: Sequence[CohortImage], classes: Sequence[str], moved: int) -> Iterator[str]:
    if moved:
        yield (
            f"Patient ids changed, so {_images(moved)} had to be split anew. "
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
    if nameless := sum(not entry.patients for entry in used):
        yield (
            f"No patient id was given for {_images(nameless)}, so one patient may be in two splits "
            "and test scores may be too high. Give ids with --patient-column or --patient-pattern."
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


def _about_text(used: Sequence[CohortImage]) -> Iterator[str]:
    if flagged := sum(entry.decoded.text for entry in used):
        yield (
            f"Text seems to be burned into {_images(flagged)}. Look at them in check.html, "
            "and remove or crop any that name a patient."
        )
