"""A site's figures for a finished model, with every small cell withheld."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fedward.metrics.bins import calibration_error
from fedward.metrics.predictions import Predictions
from fedward.metrics.summaries import MAX_WORD, Metrics, SiteMetrics, Subgroups
from fedward.normalise import normalise_word, strip_invisible

NOT_GIVEN = "not given"
MAX_CELLS = 30
_NUMBER = re.compile(r"(\d{1,3})(?:[.,]\d+)? ?(?:y|years?)?", re.IGNORECASE)


def site_metrics(
    predictions: Predictions,
    subgroups: Mapping[str, Sequence[str]],
    *,
    min_cell: int,
    patient_ids: bool,
    held_out: bool,
    label_source: str | None,
    declared: Mapping[str, Sequence[str]] | None = None,
) -> SiteMetrics:
    """`declared` has each image's group under the study's names. A site's own column of such a name is not given again."""
    bins, declared = predictions.bins(min_cell=min_cell), declared or {}
    own = {
        name: it
        for name, it in subgroups.items()
        if normalise_word(name) not in map(normalise_word, declared)
    }
    # In one pass, so that no two columns give a small group between them.
    strict = replace(predictions, min_patients=max(min_cell, predictions.min_patients))
    columns = {name: _small_groups_as_one(strict, values) for name, values in declared.items()}
    found = by_subgroup(predictions, {**columns, **own}, min_cell=min_cell)
    for name, values in declared.items():
        cells = {group: it for group, it in found[name].cells.items() if group != NOT_GIVEN}
        found[name] = Subgroups(cells=cells, withheld=len(set(values)) - len(cells))
    return SiteMetrics(
        **dict(predictions.rates()),
        accuracy_at_half=predictions.likeliest_is_right.mean(),
        calibration_error=calibration_error(bins),
        per_patient=predictions.per_patient().rates(),
        per_exam=_per_exam(predictions),
        subgroups={name: it for name, it in found.items() if name not in declared},
        declared_subgroups={name: found[name] for name in declared},
        bins=bins,
        patient_ids=patient_ids,
        held_out=held_out,
        label_source=label_source and label_source[:MAX_WORD],
    )


def _small_groups_as_one(predictions: Predictions, values: Sequence[str]) -> list[str]:
    """They lose their names and take in a few other patients, or one missing age would withhold the whole column."""
    groups = np.array(values)
    small = [name for name in set(values) if not _is_safe(predictions, groups == name, [])]
    return np.where(predictions.widened(np.isin(groups, small)), NOT_GIVEN, groups).tolist()


def _per_exam(predictions: Predictions) -> Metrics | None:
    """Only if enough patients make it differ from the figures for each image and for each patient, or none does."""
    if not (predictions.views and all(exam for exam, _ in predictions.views)):
        return None
    exams = predictions.per_exam()
    images, visits = (np.unique(it.groups, return_counts=True)[1] for it in (predictions, exams))
    differing = ((images > visits).sum(), (visits > 1).sum())
    return None if any(0 < count < predictions.min_patients for count in differing) else exams.rates()


def by_subgroup(
    predictions: Predictions, columns: Mapping[str, Sequence[str]], *, min_cell: int
) -> dict[str, Subgroups]:
    """A cell is shown only if it has enough patients of every class, and so has all that subtraction gives."""
    predictions = replace(predictions, min_patients=max(min_cell, predictions.min_patients))
    known: list[NDArray[np.bool_]] = []  # what earlier columns show, or leave over
    found = {}
    for column, values in columns.items():
        cells = np.array(_cells(values))
        sizes = {str(name): predictions.patients(cells == name) for name in np.unique(cells)}
        large = [
            name
            for name in sorted(sizes, key=lambda name: -sizes[name])
            if sizes[name] >= predictions.min_patients
        ]
        shown = [name for name in large[:MAX_CELLS] if _is_safe(predictions, cells == name, known)]
        # The whole less the cells that are shown gives the rest.
        while shown and not _is_safe(predictions, ~np.isin(cells, shown), known):
            shown.pop()
        known += [cells == name for name in shown] + [~np.isin(cells, shown)] * bool(shown)
        rates = {name: predictions.select(cells == name).rates() for name in sorted(shown)}
        found[column[:MAX_WORD]] = Subgroups(cells=rates, withheld=len(sizes) - len(shown))
    return found


def _is_safe(predictions: Predictions, cell: NDArray[np.bool_], known: Sequence[NDArray[np.bool_]]) -> bool:
    def is_large(rows: NDArray[np.bool_]) -> bool:
        sizes = (
            predictions.patients(rows & (predictions.labels == k)) for k in np.unique(predictions.labels)
        )
        return not rows.any() or min(sizes) >= predictions.min_patients

    def one_holds_the_other(other: NDArray[np.bool_]) -> bool:
        return not ((cell & ~other).any() and (other & ~cell).any())

    # Another column's cell, or all but that cell, may differ from this one in only a few patients.
    others = [rows for other in known for rows in (other, ~other)]
    return is_large(cell) and all(
        is_large(cell ^ other)
        for other in others
        if one_holds_the_other(other) or predictions.patients(cell ^ other) < 2 * predictions.min_patients
    )


def _cells(values: Sequence[str]) -> list[str]:
    """Spellings of one word are one cell. A column of many numbers, such as ages, goes by tens."""
    spellings: dict[str, str] = {}
    words = [
        spellings.setdefault(normalise_word(value), strip_invisible(value)[:MAX_WORD] or NOT_GIVEN)
        for value in values
    ]
    tens = {word: int(number[1]) // 10 * 10 for word in set(words) if (number := _NUMBER.fullmatch(word))}
    if len(tens) <= 8:
        return words
    return [f"{tens[word]} to {tens[word] + 9}" if word in tens else word for word in words]
