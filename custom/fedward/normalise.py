"""When two spellings of a label, a column name or an id mean the same."""

import re
import unicodedata
from functools import lru_cache

_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1f\x7f\u200b\u2060\ufeff]")
_WHOLE_NUMBER = re.compile(r"(\d+)[.,]0")
_NO_VALUE = {
    *(
        "",
        "-",
        "--",
        "---",
        "–",
        "—",
        "?",
        "??",
        "???",
        "n/a",
        "#n/a",
        "#nv",
        "na",
        "nan",
        "none",
        "null",
        "unknown",
        "missing",
    ),
    *("anon", "anonymous", "anonymized", "anonymised"),
}
_LOST_IDS = {
    r"[\W_]+|ditto|dito|dto|do|idem|same|s\.o|(same )?as above|see above": (
        "That may mean another row's id. Write the id itself in each row, or 'unknown' where there is none."
    ),
    r"#[^\d]+|err:\d+": "That is a spreadsheet's error. Mend the formula, and save the table again.",
    r"\d([.,]\d+)?e\+\d+|\d[.,]\d+e\d+": (
        "A spreadsheet has rounded the id, so patients cannot be told apart. Export it again, with that column as text."
    ),
}
_ANY_LOST_ID = re.compile("|".join(_LOST_IDS))


def strip_invisible(text: str) -> str:
    """Drop what cannot be seen: control characters and extra spaces."""
    return " ".join(_INVISIBLE.sub("", text).split())


@lru_cache(maxsize=4096)
def normalise_word(text: str) -> str:
    """The form in which words are compared: case, character width, a final stop and '.0' do not count."""
    if text.isascii() and text.isalnum():
        return text.lower()
    text = strip_invisible(unicodedata.normalize("NFKC", text)).casefold().rstrip(".")
    number = _WHOLE_NUMBER.fullmatch(text)
    return number[1] if number else text


def normalise_name(name: str) -> str:
    """The form in which column and folder names are compared: 'Patient ID' is 'patient_id'."""
    return re.sub(r"[\W_]+", "", normalise_word(name))


def has_value(text: str) -> bool:
    return normalise_word(text) not in _NO_VALUE


def patient_id(text: str) -> str:
    """The id as written, or '' for a placeholder, which would join strangers into one patient."""
    return strip_invisible(text) if has_value(text) else ""


def id_problem(cell: str) -> str | None:
    """Why a table's cell stands for a patient id that it does not give, with the remedy."""
    if not _ANY_LOST_ID.fullmatch(normalise_word(cell)):
        return None
    for pattern, problem in _LOST_IDS.items():
        if has_value(cell) and re.fullmatch(pattern, normalise_word(cell)):
            return problem
    return None


def quote_some(names: list[str], *, limit: int = 8) -> str:
    """A list short enough for a message."""
    shown = ", ".join(repr(name) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"
