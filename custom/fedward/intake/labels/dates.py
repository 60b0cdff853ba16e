"""The dates in a table's column, read one way for the whole column or not at all."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import lru_cache

from dateutil import parser

from fedward.normalise import has_value

_YEAR_LAST = re.compile(r"(\d{1,2})([./ -]) ?(\d{1,2})\2 ?(\d\d|\d{4})\b.*")
_SERIAL = re.compile(r"([2-6]\d{4})([.,]\d+)?")  # a spreadsheet's count of days, from 1954 on
_SERIAL_ZERO = date(1899, 12, 30)
_IN_NAME = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_.]?)(\d\d)\2(\d\d)(?!\d)")


class UnclearDate(Exception):
    def __init__(self, cell: str, *, ambiguous: bool) -> None:
        self.cell, self.ambiguous = cell, ambiguous


def read_dates(cells: Iterable[str], order: str | None) -> dict[str, date]:
    """By cell. Without an `order`, some day past the 12th must show it, unless dots do: 01.02. is day first."""
    cells = [cell for cell in dict.fromkeys(cells) if has_value(cell)]
    found = [match for cell in cells if (match := _YEAR_LAST.fullmatch(cell))]
    if order is None:
        day_first, month_first = (any(int(it[group]) > 12 for it in found) for group in (1, 3))
        unclear = [it[0] for it in found if int(it[1]) != int(it[3]) and (day_first or it[2] != ".")]
        if unclear and day_first == month_first:
            raise UnclearDate(unclear[0], ambiguous=True)
        order = "mdy" if month_first else "dmy"
    dates = {}
    for cell in cells:
        if (day := _date_of(cell, order)) is None:
            raise UnclearDate(cell, ambiguous=False)
        dates[cell] = day
    return dates


def looks_like_date(cell: str) -> bool:
    return bool(_date_of(cell, "dmy") or _date_of(cell, "mdy"))


def _date_of(cell: str, order: str) -> date | None:
    if serial := _SERIAL.fullmatch(cell):
        return _SERIAL_ZERO + timedelta(int(serial[1]))
    with suppress(ValueError, OverflowError):
        numeric = _YEAR_LAST.fullmatch(cell)
        # The parser fills a missing part from its default, so a whole date is the same under two defaults.
        one, other = (
            parser.parse(
                cell, default=default, dayfirst=bool(numeric) and order == "dmy", ignoretz=True
            ).date()
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
        )
        # It also swaps day and month where the order that it was given fails.
        if one == other and (not numeric or one.day == int(numeric[1 if order == "dmy" else 3])):
            return one
    return None


@lru_cache(maxsize=16_384)
def date_in_name(name: str) -> date | None:
    """A date with its year first, as DICOM headers and folder names have it."""
    if found := _IN_NAME.search(name):
        with suppress(ValueError):
            return date(int(found[1]), int(found[3]), int(found[4]))
    return None
