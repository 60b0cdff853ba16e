"""Joins a pathology list, which has a row for each exam, or for each patient and side.

An image takes the rows of its exam, or else of its patient. Side and date narrow them. Where that leaves a doubt,
the image is set aside with the reason.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date

from fedward.config.site_settings import NO_COLUMN
from fedward.errors import InputError
from fedward.intake.labels.columns import Columns
from fedward.intake.labels.dates import UnclearDate, read_dates
from fedward.intake.labels.image_keys import KeyMatch, Role
from fedward.intake.labels.sheets import Row
from fedward.intake.labels.table import Table
from fedward.intake.reasons import NO_ROW, UNSURE
from fedward.normalise import has_value, normalise_word
from fedward.sides import BOTH, LEFT, RIGHT, side_of

_NO_MATCH = KeyMatch({}, {}, {}, "")


@dataclass
class Joined:
    how: str  # for people
    rows: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))  # by image
    unmatched: list[tuple[Row, str, str]] = field(default_factory=list)  # its key, and the reason
    set_aside: dict[str, tuple[str, str]] = field(default_factory=dict)  # by image: the reason and its detail
    patients: dict[str, str] = field(default_factory=dict)  # by key, an id as the images spell it
    by_patient: set[str] = field(default_factory=set)  # images whose rows are their patient's
    sideless: list[str] = field(default_factory=list)  # images that state no side, though their rows do


class _SetAside(Exception):
    """With the reason and its detail."""


def join_by_keys(table: Table, columns: Columns, label_of: Callable[[Row], Sequence[str]]) -> Joined:
    return _KeyJoin(table, columns, label_of).run()


class _KeyJoin:
    def __init__(self, table: Table, columns: Columns, label_of: Callable[[Row], Sequence[str]]) -> None:
        self.table, self.columns, self.label_of = table, columns, label_of
        self.patients = self._match("patient", columns.patient)
        self.exams = self._match("exam", columns.exam, repeats=bool(self.patients.keys))
        self.by_exam: dict[str, list[Row]] = defaultdict(list)
        self.by_patient: dict[str, list[Row]] = defaultdict(list)
        self._index_rows()
        images = table.images
        found = self.exams.keys.keys() | self.patients.keys.keys()
        self.sides = {path: images.side(path, letters=True) for path in found if columns.side is not None}
        self.days = {
            path: images.date(path, key) for path, key in self.patients.keys.items() if self.by_patient
        }
        self.row_days = self._row_days() if any(self.days.values()) else {}
        self.scanned: dict[tuple[str, date | None], set[str]] = defaultdict(set)  # sides, by visit
        self.issuers: dict[str, set[str]] = defaultdict(set)
        visits: dict[str, set[date]] = defaultdict(set)
        for path in found:
            self.scanned[self._visit(path)].add(self.sides.get(path, ""))
        for path, key in self.patients.keys.items():
            self.issuers[key].update(filter(None, [normalise_word(images.headers[path].issuer)]))
            visits[key].update(filter(None, [self.days.get(path)]))
        self.visits = {key: sorted(days) for key, days in visits.items()}

    def run(self) -> Joined:
        joined = Joined(self._how(), patients=self.patients.spellings)
        for path in self.table.images.headers:
            try:
                if rows := self._rows_of(path, joined):
                    joined.rows[path] = rows
            except _SetAside as why:
                joined.set_aside[path] = why.args
        used = {id(row) for rows in joined.rows.values() for row in rows}
        known = {*self.exams.keys.values(), *self.patients.keys.values()}
        for row in (row for row in self.table.rows if id(row) not in used):
            at = self.columns.exam if self._exam(row) else self.columns.patient
            key = self.table.id_in(row, at)
            reason = (
                "has no id"
                if not key
                else "fits no image of that side, date or patient"
                if key in known
                else "finds no image"
            )
            joined.unmatched.append((row, row.cell(at), reason))
        return joined

    def _match(self, role: Role, column: int | None, *, repeats: bool = False) -> KeyMatch:
        return (
            _NO_MATCH
            if column is None
            else self.table.images.match(role, self.table.ids(column), repeats=repeats)
        )

    def _exam(self, row: Row) -> str:
        """A laboratory's own accession numbers, which no image has, are no key."""
        return self.table.id_in(row, self.columns.exam) if self.exams.keys or self.exams.unsure else ""

    def _index_rows(self) -> None:
        """A row with no id may continue the one above, as a merged cell does once it is saved as CSV."""
        above: list[Row] = []
        self.below: dict[int, list[Row]] = {}
        for row in self.table.rows:
            if exam := self._exam(row):
                self.by_exam[exam].append(row)
            elif patient := self.table.id_in(row, self.columns.patient):
                self.by_patient[patient].append(row)
            else:
                above.append(row)
                continue
            above = self.below[id(row)] = []

    def _how(self) -> str:
        names, columns = self.table.names, self.columns
        keys = [
            f"{role}, from column {names[at]!r} to {match.source}"
            for role, at, match, rows in (
                ("exam", columns.exam, self.exams, self.by_exam),
                ("patient", columns.patient, self.patients, self.by_patient),
            )
            if at is not None and match.keys and rows
        ]
        narrowing = [
            f"{role} ({names[at]!r})"
            for role, at in (("side", columns.side), ("date", columns.date if self.row_days else None))
            if at is not None
        ]
        return (
            "by "
            + ", or else by ".join(keys)
            + (f"; narrowed by {' and '.join(narrowing)}" if narrowing else "")
        )

    def _visit(self, path: str) -> tuple[str, date | None]:
        if exam := self.exams.keys.get(path):
            return f"{self.patients.keys.get(path)} {exam}", None
        return self.patients.keys[path], self.days.get(path)

    def _rows_of(self, path: str, joined: Joined) -> list[Row]:
        patient = self.patients.keys.get(path, "")
        rows = self._of_exam(path, patient)
        if by_patient := not rows:
            rows = self.by_patient.get(patient, [])
            if rows and len(self.issuers[patient]) > 1:
                raise _SetAside(
                    UNSURE, "two issuers gave its patient id, and the row could be either patient's"
                )
        if not rows:
            if doubt := self.exams.unsure.get(path) or self.patients.unsure.get(path):
                raise _SetAside(UNSURE, doubt)
            return []
        doubtful = [it for row in rows for it in self.below[id(row)] if self.label_of(it)]
        rows = self._of_side(path, rows)
        if by_patient:
            rows = self._of_date(path, patient, rows)
            joined.by_patient.add(path)
        labels = {label for row in rows for label in self.label_of(row)}
        for row in doubtful:
            if self._may_show(path, row) and not labels.issuperset(self.label_of(row)):
                raise _SetAside(UNSURE, f"{self.table.place(row)} has no id, and may give it another label")
        if self._is_sideless(path, rows):
            joined.sideless.append(path)
        return rows

    def _of_exam(self, path: str, patient: str) -> list[Row]:
        rows = self.by_exam.get(self.exams.keys.get(path, ""), [])
        states_patient = bool(self.patients.spellings and self.table.images.stated("patient", path))
        is_by_folder = self.exams.keys.get(path) not in self.exams.spellings
        if not (rows and self.patients.keys and (patient or states_patient or is_by_folder)):
            return rows
        own = [row for row in rows if self.table.id_in(row, self.columns.patient) in (patient, "")]
        if not own and not is_by_folder:
            raise _SetAside(UNSURE, f"{self.table.place(rows[0])} has its exam, but another patient")
        return own

    def _side(self, row: Row) -> str:
        cell = row.cell(self.columns.side)
        return side_of(cell) or ("?" if has_value(cell) else "")

    def _may_show(self, path: str, row: Row) -> bool:
        return {self.sides.get(path), self._side(row)} != {LEFT, RIGHT}

    def _is_sideless(self, path: str, rows: list[Row]) -> bool:
        return self.sides.get(path) == "" and len({self._side(row) for row in rows} & {LEFT, RIGHT}) == 1

    def _of_side(self, path: str, rows: list[Row]) -> list[Row]:
        if self.columns.side is None:
            return rows
        side, listed = self.sides[path], {self._side(row) for row in rows}
        if "?" in listed:
            row = next(row for row in rows if self._side(row) == "?")
            raise _SetAside(UNSURE, f"{self.table.place(row)} has {row.cell(self.columns.side)!r} for a side")
        if side in (LEFT, RIGHT):
            if not (own := [row for row in rows if self._may_show(path, row)]):
                raise _SetAside(NO_ROW, f"it shows the {side} side, and only the other has a row")
            return own
        why = "its header and its name give both sides" if side else "it does not say which side it shows"
        if listed >= {LEFT, RIGHT}:
            if len({frozenset(self.label_of(row)) for row in rows}) > 1 and not self.row_days:
                raise _SetAside(UNSURE, f"{why}, and the two sides have different labels")
        elif not listed & {"", BOTH} and self.scanned[self._visit(path)] - listed - {""}:
            raise _SetAside(UNSURE, f"{why}, and a side without a row was scanned too")
        return rows

    def _of_date(self, path: str, patient: str, rows: list[Row]) -> list[Row]:
        """A row is about an exam on its date or shortly before, and about the latest of those above all."""
        if not (self.row_days and (day := self.days.get(path))):
            return rows
        most, visits = self.table.config.max_days, self.visits[patient]
        dated = [(row, self.row_days.get(row.cell(self.columns.date))) for row in rows]
        near = [(row, it) for row, it in dated if it and 0 <= (it - day).days <= most]
        own = [row for row, it in near if visits[bisect_right(visits, it) - 1] == day] or [
            it[0] for it in near
        ]
        if not (own := own + [row for row, it in dated if it is None]):
            raise _SetAside(
                NO_ROW, f"its patient has no row dated on the exam's day or up to {most} days later"
            )
        return own

    def _row_days(self) -> dict[str, date]:
        table, column = self.table, self.columns.date
        if column is None:
            return {}
        rows = [row for rows in self.by_patient.values() for row in rows]
        try:
            return read_dates((row.cell(column) for row in rows), table.config.date_order)
        except UnclearDate as unclear:
            place = table.place(next(row for row in rows if row.cell(column) == unclear.cell))
            problem, remedy = (
                (
                    "may have its day or its month first",
                    "Say which with '--date-order dmy' or '--date-order mdy'",
                )
                if unclear.ambiguous
                else ("is no whole date", "Write it as 2025-01-31")
            )
            raise InputError(
                f"In {table}, {place} has {unclear.cell!r} under {table.names[column]!r}, which {problem}. "
                f"{remedy}, or use no date with '--date-column {NO_COLUMN}'."
            ) from None
