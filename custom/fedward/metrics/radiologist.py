"""The model beside the radiologist's BI-RADS category, on the same images."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedward.metrics.bins import Floats
from fedward.metrics.intervals import paired_aucs
from fedward.metrics.predictions import Predictions, resample
from fedward.metrics.summaries import BesideRadiologist, Biopsies

# With their ranks. An undivided 4 stands in the middle of its parts.
CATEGORIES = {"1": 1.0, "2": 2.0, "3": 3.0, "4a": 4.0, "4": 4.3, "4b": 4.3, "4c": 4.6, "5": 5.0}
BIOPSY_FROM = CATEGORIES["4a"]


def beside_radiologist(tested: Predictions, categories: Sequence[str]) -> BesideRadiologist | None:
    """None unless enough patients of both classes have a category."""
    ranks = np.array([CATEGORIES.get(category, 0) for category in categories])
    rated = ~tested.widened(ranks == 0)
    own, ranks = tested.select(rated), ranks[rated]
    if min(own.patients(own.labels == label) for label in (0, 1)) < max(own.min_patients, 2):
        return None
    model, radiologist, difference = paired_aucs(own.labels, own.probabilities[:, 1], ranks, own.groups)
    return BesideRadiologist(
        images=len(ranks),
        patients=own.patients(),
        model_auc=min(model.value, 1),
        model_auc_interval=model[1:],
        radiologist_auc=min(radiologist.value, 1),
        radiologist_auc_interval=radiologist[1:],
        difference_interval=difference[1:],
        biopsies=_biopsies(own, ranks >= BIOPSY_FROM),
    )


def _biopsies(own: Predictions, biopsied: NDArray[np.bool_]) -> Biopsies | None:
    positive, scores = own.labels == 1, own.probabilities[:, 1]
    cancers = np.flatnonzero(positive)[np.argsort(-scores[positive], kind="stable")]

    def called(weights: Floats) -> NDArray[np.bool_]:
        """From the highest threshold at which the model finds as many cancers as the radiologist."""
        found = weights @ (positive & biopsied)
        return scores >= (scores[cancers[weights[cancers].cumsum().searchsorted(found)]] if found else np.inf)

    def spared_share(weights: Floats) -> float | None:
        if not (weights @ positive and (benign := weights @ ~positive)):
            return None
        return float((weights @ (biopsied & ~positive) - weights @ (called(weights) & ~positive)) / benign)

    by_model = called(np.ones(len(scores)))
    if any(0 < own.patients(rows) < own.min_patients for rows in (biopsied, ~biopsied, by_model, ~by_model)):
        return None
    # Each resample chooses its threshold again, since that choice is most of the uncertainty.
    spared = resample([spared_share], own.groups, seed=own.seed)[0] * (~positive).sum()
    return Biopsies(
        positives=positive.sum(),
        negatives=(~positive).sum(),
        found=(positive & biopsied).sum(),
        benign_by_radiologist=(biopsied & ~positive).sum(),
        benign_by_model=(by_model & ~positive).sum(),
        spared_interval=np.quantile(spared, [0.025, 0.975]).round().tolist(),
    )
