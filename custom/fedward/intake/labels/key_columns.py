"""The columns by which a pathology list finds its images: exam or patient, narrowed by side and date."""

import re

from fedward.config.site_settings import NO_COLUMN
from fedward.errors import InputError
from fedward.intake.labels.dates import looks_like_date
from fedward.intake.labels.file_names import is_number
from fedward.intake.labels.image_keys import Role
from fedward.intake.labels.table import CASE, DATE, EXAM, IMAGE, PATIENT, SIDE, Table
from fedward.normalise import has_value, quote_some
from fedward.sides import LEFT, RIGHT, side_in, side_of

EXAM_DATE = re.compile(".*(exam|study|scan|imaging|ultrasound|untersuchung|estudio|badani).*")
_SAMPLE = 20  # cells that show what a column holds


def ask(table: Table, role: str, why: str, more: str = "") -> InputError:
    return InputError(
        f"In {table}, {why}. Name the {role}'s column with --{role}-column of `fedward site init`, "
        f"or with '{role}_column' in site.yaml.{more}"
    )


def named_column(table: Table, name: str | None) -> int | None:
    return None if name in (None, NO_COLUMN) else table.named(name or "")


def _sample(table: Table, column: int) -> list[str]:
    return [cell for cell, _ in zip(filter(has_value, table.values(column)), range(_SAMPLE), strict=False)]


def _holds_ids(table: Table, column: int) -> bool:
    """Whether a column's cells are too particular to fit a header or a folder by chance, as an age might."""
    cells = _sample(table, column)
    return (
        bool(cells)
        and not DATE.fullmatch(table.keys[column])
        and all(re.search(r"\d", cell) and len(cell) >= (6 if is_number(cell) else 3) for cell in cells)
    )


def _best(table: Table, role: Role, hits: dict[int, int]) -> tuple[int, int]:
    """Several columns may fit, as an accession number and a study's UID do. Then any will serve."""
    best = max(hits, key=lambda at: hits[at])
    for rival in (at for at in hits if at != best and 2 * hits[at] > hits[best]):
        found, other = (table.images.match(role, table.ids(at)).keys for at in (best, rival))
        pairs = {(table.id_in(row, best), table.id_in(row, rival)) for row in table.rows}
        if any((key, other[path]) not in pairs for path, key in found.items() if path in other):
            names = quote_some([table.names[at] for at in sorted((best, rival))])
            raise ask(table, role, f"the {role} could be in any of the columns {names}")
    return best, hits[best]


def exam_column(table: Table) -> tuple[int | None, int]:
    """The column, and how many of its ids the images have."""
    if name := table.config.exam_column:
        at = named_column(table, name)
        return at, 0 if at is None else max(table.images.hits("exam", table.ids(at)))
    named = [at for at in table.with_name(EXAM) if len(table.values(at)) > 1 or len(table.rows) == 1]
    patients = {
        *table.with_name(PATIENT),
        *table.with_name(CASE),
        named_column(
            table, table.config.patient_column if table.has(table.config.patient_column or "") else None
        ),
    }
    hits = {}
    for at in range(len(table.names)):
        if at not in patients and (at in named or _holds_ids(table, at)):
            stated, folders = table.images.hits("exam", table.ids(at))
            # A folder for each batch or scanner has far more rows than an exam does.
            may_name_folders = at in named or 10 * len(table.ids(at)) > len(table.rows)
            is_patient = table.images.hits("patient", table.ids(at))[0] > stated
            hits[at] = 0 if is_patient else max(stated, folders * may_name_folders)
    if any(hits.values()):
        return _best(table, "exam", hits)
    return (named[0] if named else None), 0


def patient_column_by_ids(table: Table, *, besides: int | None) -> tuple[int | None, int]:
    """The column whose ids the images have as their patients' or their folders', and how many of them."""
    name = table.config.patient_column
    if name and not table.has(name):
        return None, 0
    named = [table.named(name)] if name else [*table.with_name(PATIENT), *table.with_name(CASE)]
    hits = {at: max(table.images.hits("patient", table.ids(at))) for at in named}
    for at in range(len(table.names)) if not (name or any(hits.values())) else ():
        if (at != besides and (_holds_ids(table, at) or table.keys[at] == "id")) or (
            at == besides and table.images.hits("patient", table.ids(at))[0]
        ):
            hits[at] = table.images.hits("patient", table.ids(at))[0]
    return _best(table, "patient", hits) if any(hits.values()) else (None, 0)


def side_column(table: Table, *, narrows: bool) -> int | None:
    """Where the side `narrows` the rows, a column of any name is looked at: missing it would mislabel images."""
    if name := table.config.side_column:
        return named_column(table, name)
    found = [at for at in table.with_name(SIDE) if _sample(table, at)]
    if not narrows:
        return found[0] if found else None

    def holds_sides(at: int) -> bool:
        cells = _sample(table, at)
        worded = sum(bool(side_in(cell)) for cell in cells)
        lettered = {side_of(cell) if len(cell) <= 3 else "" for cell in cells}
        return 2 * worded > len(cells) or ({LEFT, RIGHT} <= lettered and "" not in lettered)

    found = found or [at for at in range(len(table.names)) if holds_sides(at)]
    if len({tuple(map(side_of, table.cells(at))) for at in found}) > 1:
        raise ask(
            table, "side", f"the side could be in any of {quote_some([table.names[at] for at in found])}"
        )
    return found[0] if found else None


def date_column(table: Table) -> int | None:
    if name := table.config.date_column:
        return named_column(table, name)
    found = [at for at in table.with_name(DATE) if any(map(looks_like_date, _sample(table, at)))]
    found = [at for at in found if EXAM_DATE.fullmatch(table.keys[at])] or found
    if len(found) > 1:
        names = quote_some([table.names[at] for at in found])
        raise ask(
            table, "date", f"the date could be in any of {names}", f" Or give '{NO_COLUMN}' to use no date."
        )
    return found[0] if found else None


def join_failure(table: Table) -> InputError:
    """Names the table and each key that was tried, with an example from both sides."""
    config, images = table.config, table.images
    path = next(iter(images.headers), "")
    tried = {
        "file": (config.image_column, table.with_name(IMAGE), path),
        "exam": (config.exam_column, table.with_name(EXAM), images.example("exam")),
        "patient": (
            config.patient_column,
            table.with_name(PATIENT) + table.with_name(CASE),
            images.example("patient"),
        ),
    }
    lines = []
    for role, (name, columns, example) in tried.items():
        at = named_column(table, name) if name else next(iter(columns), None)
        ours = (
            "no column has such a name"
            if at is None
            else f"column {table.names[at]!r} has {quote_some(_sample(table, at)[:1]) or 'nothing'}"
        )
        theirs = (
            f"an image has {example!r}"
            if example
            else f"no header gives one, and no folder fits, as in {path!r}"
        )
        lines.append(f"\n  By {role}: {ours}; {theirs}.")
    first = ", ".join(
        f"{name}={cell!r}" for name, cell in zip(table.names[:12], table.rows[0].cells, strict=False)
    )
    return InputError(
        f"No row of {table} finds an image in the data folder. These keys were tried:{''.join(lines)}\n"
        f"Its first row is {first}. Check that the table belongs to this export. Name the column that holds a key "
        "with --image-column, --exam-column or --patient-column. If an id is only part of a name, "
        "pick it out with --patient-pattern or --exam-pattern."
    )
