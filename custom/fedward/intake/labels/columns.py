"""Which columns of a table hold the image, the label, the patient and the other keys.

A column is chosen here only if the table can be read in no other way. Otherwise the hospital has to name it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from fedward.config.site_settings import NO_COLUMN
from fedward.errors import InputError
from fedward.intake.labels.file_names import stem
from fedward.intake.labels.findings import findings_in, holds_flags
from fedward.intake.labels.key_columns import (
    ask,
    date_column,
    exam_column,
    join_failure,
    named_column,
    patient_column_by_ids,
    side_column,
)
from fedward.intake.labels.table import CASE, IMAGE, OPINION, PATIENT, Table
from fedward.normalise import has_value, id_problem, normalise_word, patient_id, quote_some

# Names of a column that may hold the reference standard, and not its date, number or author.
_TRUTH = re.compile(
    "(?!.*(date|datum|id|no|nr|number|ist|by)$)"
    "(.*(pathol|patolog|histo|biops|diagn[oó]s|rozpozn|cytolog|truth|outcome|label|class|befund|goldstandard).*"
    "|dx|target|results?|findings?)"
)
_PLAIN_ID = re.compile(r"id|name|column\d+")
_TUMOUR_STAGE = re.compile(r"y?p?t?(is|x|[0-4](mi|[a-d])?)|yp?t.*")
# From this strength of association, another column may be the same diagnosis in other words.
_ASSOCIATED = 0.4
_FEW_ROWS = 10


@dataclass(frozen=True)
class Columns:
    """Without an image column, rows find their images by exam or by patient."""

    image: int | None
    exam: int | None
    patient: int | None
    side: int | None
    date: int | None
    label: int | None
    flags: dict[int, str]  # in place of a label column: the class that each column marks
    masks: list[int]

    @property
    def gives_labels(self) -> bool:
        return self.label is not None or bool(self.flags)


def choose_columns(table: Table, *, has_class_folders: bool) -> Columns:
    config = table.config
    exam, exam_hits = exam_column(table)
    by_ids, patient_hits = patient_column_by_ids(table, besides=exam)
    keys = {at: hits for at, hits in ((exam, exam_hits), (by_ids, patient_hits)) if at is not None and hits}
    image = named_column(table, config.image_column)
    if config.image_column == NO_COLUMN or (image is None and _goes_by_keys(table, keys)):
        if not keys or (config.exam_column and exam is not None and not exam_hits):
            raise join_failure(table)
    elif image is None:
        image = _image_column(table)
    elif not table.matches[image]:
        raise join_failure(table)
    patient = named_column(table, config.patient_column)
    if patient is None and image is None and patient_hits:
        patient, exam = by_ids, None if exam == by_ids else exam
    elif not (config.patient_column or config.patient_pattern):
        patient = _patient_column(table, image)
    for row in table.rows:
        for role, at in (("a patient", patient), ("an exam", exam if image is None else None)):
            if problem := id_problem(row.cell(at)):
                raise InputError(
                    f"In {table}, {table.place(row)} has {row.cell(at)!r} for {role} id. {problem}"
                )
    side = side_column(table, narrows=image is None)
    date = (
        date_column(table) if image is None and (not exam_hits or not all(table.cells(exam or 0))) else None
    )
    taken = {image, exam, patient, side, date, *(table.named(it) for it in config.where if table.has(it))}
    label, flags = named_column(table, config.label_column), {}
    if (
        label is None
        and table.flag_columns
        and not any(n for at, n in enumerate(table.class_counts) if not holds_flags(table.values(at)))
    ):
        flags = table.flag_columns
    elif label is None:
        label = _label_column(table, image, taken, has_class_folders)
    masks = [at for at, key in enumerate(table.keys) if "mask" in key and at not in (image, label)]
    return Columns(image, exam, patient, side, date, label, flags, masks)


def links_to_images(table: Table) -> bool:
    return any(table.matches) or bool(exam_column(table)[1] or patient_column_by_ids(table, besides=None)[1])


def _goes_by_keys(table: Table, keys: dict[int, int]) -> bool:
    """A table that has a row for each file is never read as one of exams or patients, even if its names fail."""
    named = table.with_name(IMAGE)
    if not keys or table.layout or any(stem(it) != it for at in named for it in table.values(at)):
        return False
    # A stray file may be named after a patient, and every file may be named after its exam.
    return not any(
        count > keys.get(at, max(keys.values()) / 10)
        for at, count in enumerate(table.matches)
        if count and "mask" not in table.keys[at] and (at in named or not table.matches_by_number(at))
    )


def _image_column(table: Table) -> int:
    if table.layout:
        return table.keys.index(table.layout.image)
    named = table.with_name(IMAGE)
    matching = [at for at, count in enumerate(table.matches) if count and "mask" not in table.keys[at]]
    by_text = [at for at in matching if not table.matches_by_number(at)]
    by_text = _leaders({at: table.matches[at] for at in by_text})
    by_number = [at for at in matching if table.matches_by_number(at)]
    if not matching:
        raise join_failure(table)
    found = [at for at in by_text if at in named] or by_text + [at for at in by_number if at in named]
    if not found and not named:
        # A plain id must then number exactly these files, one to a row.
        whole = [at for at in by_number if table.matches[at] == len(table.rows) == table.files.count]
        found = [at for at in whole if _PLAIN_ID.fullmatch(table.keys[at])]
    if not found:
        silent = f"{quote_some([table.names[at] for at in named])} names no file, and " if named else ""
        why = f"{silent}the numbers in {quote_some([table.names[at] for at in by_number])} may fit the files by chance"
        raise ask(table, "image", why)

    def one_file(cell: str) -> str | None:
        files = table.files.find(cell)
        return files[0] if len(files) == 1 else None

    return _only(table, found, "image", one_file)


def _label_column(
    table: Table, image: int | None, taken: set[int | None], has_class_folders: bool
) -> int | None:
    if table.layout and table.class_counts[at := table.keys.index(table.layout.label)]:
        return at
    worded = _leaders({at: count for at, count in enumerate(table.class_counts) if at != image})
    opinions = table.with_name(OPINION)
    truths = [
        at for at in table.with_name(_TRUTH) if at not in opinions and any(map(has_value, table.cells(at)))
    ]
    if not worded or (set(worded) <= set(opinions) and has_class_folders and not truths):
        return None
    chosen = _only(
        table,
        sorted(worded, key=lambda at: (at not in truths, at in opinions)),
        "label",
        lambda cell: frozenset(findings_in(cell, table.config)) & set(table.config.classes),
    )
    others = [at for at in range(len(table.names)) if at not in (*taken, *worded)]
    if chosen in truths:
        rivals = [at for at in others if at in truths and not _settles(table, at, chosen)]
    else:
        rivals = [at for at in others if at in truths] or [at for at in others if _tracks(table, at, chosen)]
    if rivals:
        words = quote_some(
            [word for word, _ in Counter(filter(has_value, table.cells(rivals[0]))).most_common(4)]
        )
        why = f"{table.names[chosen]!r} has the study's classes, but the truth may be in {table.names[rivals[0]]!r}, which has {words}"
        raise ask(table, "label", why, " Give other words for the classes with --label-map WORD=CLASS.")
    if chosen in opinions:
        raise ask(table, "label", f"{table.names[chosen]!r} seems to hold an opinion, and not the truth")
    return chosen


def _pairs(table: Table, one: int, other: int) -> list[tuple[str, str]]:
    both = zip(table.cells(one), table.cells(other), strict=True)
    return [(normalise_word(a), normalise_word(b)) for a, b in both if has_value(a) and has_value(b)]


def _settles(table: Table, one: int, other: int) -> bool:
    """Whether each value in one column always goes with the same value in the other."""
    beside = defaultdict(set)
    for first, second in _pairs(table, one, other):
        beside[first].add(second)
    return all(len(values) == 1 for values in beside.values())


def _tracks(table: Table, column: int, label: int) -> bool:
    """Whether a column of a few words mostly goes with the label, but not always."""
    pairs = _pairs(table, column, label)
    words, classes = ({pair[side] for pair in pairs} for side in (0, 1))
    if not (1 < len(words) <= min(20, len(pairs) / 4) and len(classes) > 1) or _settles(table, column, label):
        return False
    from scipy.stats import contingency  # slow to import

    counts = contingency.crosstab(*zip(*pairs, strict=True)).count
    return (
        contingency.association(counts) >= _ASSOCIATED and contingency.chi2_contingency(counts).pvalue < 0.05
    )


def _patient_column(table: Table, image: int | None) -> int | None:
    if table.layout and table.layout.patient in table.keys:
        return table.keys.index(table.layout.patient)

    def ids(column: int) -> list[str]:
        return [normalise_word(cell) for cell in table.cells(column) if patient_id(cell)]

    def is_tumour_stage(column: int) -> bool:
        return table.names[column] == "pT" or (
            table.keys[column] == "pt"
            and 2 * sum(map(bool, map(_TUMOUR_STAGE.fullmatch, ids(column)))) > len(ids(column))
        )

    patients = [at for at in table.with_name(PATIENT) if ids(at) and not is_tumour_stage(at)]
    cases = [at for at in table.with_name(CASE) if ids(at)]
    # One patient may be several cases. "Pt" or "Subject" could mean other things, and gets no such credit.
    if sure := [at for at in patients if table.keys[at] not in ("pt", "pat", "subject", "person")]:
        cases = [at for at in cases if not _settles(table, at, sure[0])]
    plain = [at for at, key in enumerate(table.keys) if key == "id" and at != image]
    found = patients + cases or [at for at in plain if len(set(ids(at))) < len(ids(at))]
    if not found:
        return None
    same = all(_settles(table, a, b) and len(ids(a)) == len(ids(b)) for a in found for b in found if a != b)
    chosen = found[0] if same else _only(table, found, "patient", normalise_word)
    ((commonest, count),) = Counter(ids(chosen)).most_common(1)
    if count > max(len(table.rows) / 2, _FEW_ROWS):
        raise ask(
            table, "patient", f"{table.names[chosen]!r} has {commonest!r} in most rows, so it may hold no ids"
        )
    return chosen


def _only(table: Table, found: list[int], role: str, meaning: Callable[[str], Hashable]) -> int:
    """The one candidate. Columns that say the same in every row are as good as one."""
    if len(found) == 1:
        return found[0]
    readings = [list(map(meaning, table.cells(at))) for at in found]
    fullest = max(range(len(found)), key=lambda at: sum(map(bool, readings[at])))
    if all(a == b or not b for other in readings for a, b in zip(readings[fullest], other, strict=True)):
        return found[fullest]
    names = quote_some([table.names[at] for at in sorted(found)])
    raise ask(table, role, f"the {role} could be in any of the columns {names}")


def _leaders(scores: dict[int, int]) -> list[int]:
    """The columns that score at least half as well as the best."""
    return [at for at, score in scores.items() if score and 2 * score >= max(scores.values())]
