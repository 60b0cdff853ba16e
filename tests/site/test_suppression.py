import numpy as np

from fedward.metrics.predictions import Predictions
from fedward.site.suppression import by_subgroup


def by(*columns, labels=None):
    count = len(columns[0])
    scores, labels = (
        np.random.default_rng(0).random(count),
        np.arange(count) % 2 if labels is None else labels,
    )
    predictions = Predictions(np.array(labels), np.stack([1 - scores, scores], 1), np.arange(count))
    found = by_subgroup(predictions, dict(zip("ab", columns, strict=False)), min_cell=5)
    return [{name: cell.images for name, cell in column.cells.items()} for column in found.values()]


def test_a_small_cell_is_withheld_with_its_name_and_cannot_be_had_by_subtraction():
    assert by(["Alpha"] * 18 + ["alpha "] * 2 + ["Beta"] * 12 + ["Jane Example"]) == [{"Alpha": 20}]


def test_a_cell_with_one_cancer_is_withheld_and_so_is_the_cell_that_would_give_it_away():
    young, others = [0] * 9 + [1], [0, 1] * 10
    assert by(["young"] * 10 + ["old"] * 20, labels=young + others) == [{}]
    assert by(["young"] * 10 + ["old"] * 20 + ["older"] * 12, labels=young + others + others[:12]) == [
        {"old": 20}
    ]


def test_two_columns_that_differ_in_one_patient_are_not_both_shown():
    assert by(["A"] * 20 + ["B"] * 20, ["ward 1"] * 21 + ["ward 2"] * 19) == [{"A": 20, "B": 20}, {}]


def test_ages_go_by_tens():
    (cells,) = by([f"{age:03d}Y" for age in range(40, 60)] + [""] * 10)
    assert list(cells) == ["40 to 49", "50 to 59", "not given"]
