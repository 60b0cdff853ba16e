"""The subgroups that a study declares: for each name, either the numbers at which to cut, or the groups' words."""

import bisect
import itertools
import re
from typing import Annotated

from pydantic import AfterValidator, Field, StrictFloat

from fedward.normalise import normalise_word

OTHER = "other or not given"
_NUMBER = re.compile(r"(-?\d+(?:[.,]\d+)?) ?(y|years?|yrs?|mm|cm|kg)?|(\d{3})([dwm])")
_PER_YEAR = {"d": 365.25, "w": 52.18, "m": 12}  # DICOM gives a child's age as 018M


def _checked(groups: tuple[float, ...] | tuple[str, ...]) -> tuple[float, ...] | tuple[str, ...]:
    keys = [normalise_word(it) if isinstance(it, str) else it for it in groups]
    if not 0 < len(groups) <= 12 or len(set(keys)) < len(keys) or "" in keys or OTHER in keys:
        raise ValueError("give up to 12 different numbers to cut at, or up to 12 different words")
    return groups


Groups = Annotated[
    tuple[StrictFloat, ...] | tuple[Annotated[str, Field(max_length=40)], ...], AfterValidator(_checked)
]


def group_names(groups: Groups) -> list[str]:
    if not (cuts := _cuts(groups)):
        return [*map(str, groups), OTHER]
    between = (f"{low:g} to under {high:g}" for low, high in itertools.pairwise(cuts))
    return [f"under {cuts[0]:g}", *between, f"{cuts[-1]:g} and over", OTHER]


def group_of(value: str, groups: Groups) -> str:
    names, word = group_names(groups), normalise_word(value)
    if not (cuts := _cuts(groups)):
        return next((name for name in names if normalise_word(name) == word), OTHER)
    if not (found := _NUMBER.fullmatch(word)):
        return OTHER
    number = float(found[1].replace(",", ".")) if found[1] else int(found[3]) / _PER_YEAR[found[4]]
    return names[bisect.bisect_right(cuts, number)]


def _cuts(groups: Groups) -> list[float]:
    return sorted(it for it in groups if not isinstance(it, str))
