import numpy as np

from fedward.metrics.rates import Predictions
from fedward.site.evaluation import site_figures


def by(values):
    scores = np.random.default_rng(0).random(len(values))
    predictions = Predictions(
        np.arange(len(values)) % 2, np.stack([1 - scores, scores], 1), np.arange(len(values))
    )
    return site_figures(predictions, {"column": values}, min_cell=5).subgroups["column"]


def test_a_small_cell_is_withheld_with_its_name_and_cannot_be_had_by_subtraction():
    found = by(["Alpha"] * 10 + ["alpha "] * 2 + ["Beta"] * 6 + ["Jane Example"])
    assert ({name: cell.images for name, cell in found.cells.items()}, found.withheld) == ({"Alpha": 12}, 2)


def test_ages_go_by_tens():
    assert list(by([f"{age:03d}Y" for age in range(40, 60)] + [""] * 5).cells) == [
        "40 to 49",
        "50 to 59",
        "not given",
    ]
