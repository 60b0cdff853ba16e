"""A site's figures for a finished model, with every small cell withheld."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from fedward.core.figures import MAX_WORD, SiteFigures, Subgroups
from fedward.data.words import fold, tidy
from fedward.metrics.bins import calibration_error
from fedward.metrics.rates import Predictions

NOT_GIVEN = "not given"
MAX_CELLS = 30
_NUMBER = re.compile(r"(\d{1,3})(?:[.,]\d+)? ?(?:y|years?)?", re.IGNORECASE)


def site_figures(
    predictions: Predictions, subgroups: Mapping[str, Sequence[str]], *, min_cell: int
) -> SiteFigures:
    bins, fewest = predictions.bins(min_cell=min_cell), max(min_cell, predictions.min_patients)
    return SiteFigures(
        **dict(predictions.rates()),
        accuracy_at_half=predictions.likeliest_is_right.mean(),
        calibration_error=calibration_error(bins),
        per_patient=predictions.per_patient().rates(),
        subgroups={
            name[:MAX_WORD]: _by_subgroup(predictions, values, fewest) for name, values in subgroups.items()
        },
        bins=bins,
    )


def _by_subgroup(predictions: Predictions, values: Sequence[str], fewest: int) -> Subgroups:
    cells = np.array(_cells(values))
    sizes = {str(name): predictions.patients(cells == name) for name in np.unique(cells)}
    shown = sorted((name for name, size in sizes.items() if size >= fewest), key=lambda name: -sizes[name])[
        :MAX_CELLS
    ]
    # The whole less the cells that are shown gives the rest, so the rest must be large enough too.
    while shown and 0 < predictions.patients(~np.isin(cells, shown)) < fewest:
        shown.pop()
    rates = {name: predictions.select(cells == name).rates() for name in sorted(shown)}
    return Subgroups(cells=rates, withheld=len(sizes) - len(shown))


def _cells(values: Sequence[str]) -> list[str]:
    """Spellings of one word are one cell. A column of many numbers, such as ages, goes by tens."""
    spellings: dict[str, str] = {}
    words = [spellings.setdefault(fold(value), tidy(value)[:MAX_WORD] or NOT_GIVEN) for value in values]
    tens = {word: int(number[1]) // 10 * 10 for word in set(words) if (number := _NUMBER.fullmatch(word))}
    if len(tens) <= 8:
        return words
    return [f"{tens[word]} to {tens[word] + 9}" if word in tens else word for word in words]
