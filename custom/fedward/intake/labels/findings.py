"""From the words in a table's cells to an image's label."""

import re
from collections import Counter
from collections.abc import Iterable

from fedward.config.site_settings import SiteConfig
from fedward.normalise import has_value, normalise_word

_SEPARATORS = re.compile(r"[|;,/+&\[\]{}]")
# With one of these, a part of a cell does not stand alone: 'pneumonia, ruled out'.
_HEDGE = re.compile(
    r"\?|\b(no|not|non|nor|r/o|ruled?|excluded?|negative|absent|unlikely|likely|possibl[ey]|probabl[ey]|"
    r"suspected|suspicious|query|versus|vs|or|resolved|previous|prior|history|pending)\b"
)
_NO_DISEASE = re.compile(r"benign|normal|negative|healthy|control|none|no .*|non[ -].*")
_FLAGS = {
    **dict.fromkeys(("x", "y", "yes", "true"), 1.0),
    **dict.fromkeys(("n", "no", "false"), 0.0),
    **dict.fromkeys(("?", "u"), -1.0),  # uncertain
}


def findings_in(cell: str, config: SiteConfig) -> list[str]:
    """The classes that a cell lists, and its other findings. A cell that lists no class stays as it is."""
    if name := config.class_of(cell):
        return [name]
    parts = [bare for part in _SEPARATORS.split(cell) if (bare := part.strip(" '\":"))]
    others = [part for part in parts if not config.class_of(part)]
    if len(others) == len(parts) or _HEDGE.search(normalise_word("/".join(others))):
        return [cell] if cell else []
    return [config.class_of(part) or part for part in parts if part != "choices"]  # Label Studio's key


def _flag(cell: str) -> float | None:
    if (word := normalise_word(cell)) in _FLAGS:
        return _FLAGS[word]
    try:
        return float(word.replace(",", ".")) if has_value(word) else 0
    except ValueError:
        return None


def holds_flags(cells: Counter[str]) -> bool:
    """Whether a column marks one class with 0 and 1. A total may stand beneath it."""
    return 4 * sum(count for cell, count in cells.items() if _flag(cell) in (-1, 0, 1)) >= 3 * cells.total()


def flagged(name: str, cell: str) -> list[str]:
    flag = _flag(cell)
    return [] if flag == 0 else [name] if flag == 1 else [f"uncertain {name}"]


def distinct(words: Iterable[str]) -> list[str]:
    found: dict[str, str] = {}
    for word in filter(None, words):
        found.setdefault(normalise_word(word), word)
    return list(found.values())


def without_incidental(findings: list[str], config: SiteConfig) -> list[str]:
    """Of one image's findings, those that bear on its label.

    An effusion does not contradict a pneumonia. But any other finding may contradict 'normal' or 'benign'.
    """
    classes = [name for name in findings if name in config.classes]
    if len(classes) != 1 or len(findings) == 1:
        return findings
    healthy = [name for name in config.classes if _NO_DISEASE.fullmatch(normalise_word(name))]
    if classes[0] in (healthy or config.classes[:1]):
        return findings
    return [name for name in findings if name in classes or _NO_DISEASE.fullmatch(normalise_word(name))]
