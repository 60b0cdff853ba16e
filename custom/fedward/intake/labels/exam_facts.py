"""What a table says about an exam besides its label: its date, and the radiologist's BI-RADS category.

Neither can stop a check unless its column was named, since only some studies need them.
"""

import re
from collections.abc import Sequence
from datetime import date

from fedward.intake.labels.dates import UnclearDate, read_dates
from fedward.intake.labels.key_columns import EXAM_DATE, named_column
from fedward.intake.labels.labelled import LabelledImage
from fedward.intake.labels.sheets import Row
from fedward.intake.labels.table import DATE, Table
from fedward.metrics.radiologist import CATEGORIES
from fedward.normalise import normalise_word, quote_some

_BIRADS = re.compile("(us|ultrasound)?birads(us|ultrasound|category|assessment|score|class)?")
_CATEGORY = re.compile(r"(?:bi[ -]?rads|category)?[ :-]*([1-5]|i{1,3}|iv|v)(?:[.,]0)?[ -]?([abc]?)")
_ROMAN = {"i": "1", "ii": "2", "iii": "3", "iv": "4", "v": "5"}
_PLAIN_DATE = ("date", "datum", "fecha", "data")


def birads_in(cell: str) -> str:
    """One of CATEGORIES, or ''. Category 0 is no assessment, and category 6 knows the biopsy's result."""
    found = _CATEGORY.fullmatch(normalise_word(cell))
    category = _ROMAN.get(found[1], found[1]) + found[2] if found else ""
    return category if category in CATEGORIES else ""


class ExamFacts:
    def __init__(self, table: Table) -> None:
        self.choices: dict[str, str] = {}  # for people
        self._birads, self._date = self._birads_column(table), self._date_column(table)
        self._categories = (
            {} if self._birads is None else {it: birads_in(it) for it in table.values(self._birads)}
        )
        self._days: dict[str, date] = {}
        if self._date is not None:
            try:
                self._days = read_dates(table.cells(self._date), table.config.date_order)
                self.choices["Dates"] = f"DICOM headers, or else column {table.names[self._date]!r}"
            except UnclearDate as unclear:
                remedy = "set date_order to dmy or mdy" if unclear.ambiguous else "write it as 2025-01-31"
                self.choices["Dates"] = (
                    f"not from column {table.names[self._date]!r}, where {unclear.cell!r} is unclear; {remedy}"
                )

    def apply(self, item: LabelledImage, rows: Sequence[Row]) -> None:
        """Of several rows, the earliest day and the highest category count."""
        days = [day for row in rows if (day := self._days.get(row.cell(self._date)))]
        item.day = item.day or str(min(days, default=""))
        categories = filter(None, (self._categories.get(row.cell(self._birads)) for row in rows))
        item.birads = max(categories, key=CATEGORIES.__getitem__, default="")

    def _birads_column(self, table: Table) -> int | None:
        column = named_column(table, table.config.birads_column)
        if not table.config.birads_column:
            found = [at for at in table.with_name(_BIRADS) if any(map(birads_in, table.values(at)))]
            column = found[0] if len(found) == 1 else None
            if len(found) > 1:
                names = quote_some([table.names[at] for at in found])
                self.choices["BI-RADS"] = f"not used, since it could be {names}; name one with birads_column"
        if column is not None:
            rated = sum(count for cell, count in table.values(column).items() if birads_in(cell))
            self.choices["BI-RADS"] = (
                f"column {table.names[column]!r}, with a category from 1 to 5 in {rated:,} rows"
            )
        return column

    def _date_column(self, table: Table) -> int | None:
        if table.config.date_column:
            return (
                named_column(table, table.config.date_column) if table.has(table.config.date_column) else None
            )
        found = [
            at
            for at in table.with_name(DATE)
            if table.keys[at] in _PLAIN_DATE or EXAM_DATE.fullmatch(table.keys[at])
        ]
        return found[0] if len(found) == 1 else None
