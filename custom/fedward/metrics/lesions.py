"""When a model says that there is no lesion, and how well it outlines one."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedward.metrics.auc import Labels
from fedward.metrics.bins import Floats
from fedward.metrics.summaries import CalibrationScores, Decision, Dismissals

NO_LESION = "no lesion"
# The cut-off lies below all but this share of the validation cancers. Under 132 of them, that is below all.
DISMISSED_SHARE = 0.015
# A new cancer scores below those of n other patients once in n + 1 times, and the cut-off is rounded down from there.
FEWEST_CANCERS = 40
STEP = 0.5  # in log-odds
# The most that a dismissed image's probability can be, as a share of the threshold.
UNDER_THRESHOLD = 0.9


def spent_cases(count: int) -> int:
    """The rank of the cancer, from the lowest lesion score, that the cut-off lies under."""
    return max(1, math.floor(DISMISSED_SHARE * (count + 1)))


def lesion_floor(cancers: NDArray[np.float32]) -> float:
    """From their lesion scores. Those have a long low tail, which a normal fit to bins would miss."""
    return min(math.floor(np.sort(cancers)[spent_cases(len(cancers)) - 1] / STEP - 1e-3) * STEP, 0.0)


def choose_cut_off(sites: Sequence[CalibrationScores]) -> float | None:
    """The lowest of the sites' floors. None if too few cancers stand behind it."""
    floors = [site.lesion_floor for site in sites if site.lesion_floor is not None]
    cancers = sum(site.cancer_patients for site in sites if site.lesion_floor is not None)
    return min(floors) if cancers >= FEWEST_CANCERS else None


def is_dismissed(presence: NDArray[np.float32] | None, decision: Decision, count: int) -> NDArray[np.bool_]:
    if presence is None or decision.no_lesion_below is None:
        return np.zeros(count, np.bool_)
    return presence < decision.no_lesion_below


def without_verdict(probabilities: Floats, dismissed: NDArray[np.bool_], threshold: float) -> Floats:
    """A dismissed image's probability is held under the threshold, so a dismissed cancer counts as missed.

    It is not made 0. Of the lesions that a model dismisses, about as many are cancers as of those at its threshold.
    """
    if not dismissed.any():
        return probabilities
    held = np.minimum(probabilities[:, 1], UNDER_THRESHOLD * threshold)
    return np.where(dismissed[:, None], np.column_stack([1 - held, held]), probabilities)


def dismissals(dismissed: NDArray[np.bool_], groups: Labels, *, min_patients: int) -> Dismissals | None:
    if len(np.unique(groups)) < min_patients:
        return None
    return Dismissals(images=len(groups), dismissed=dismissed.sum(), share=dismissed.mean())


def lesion_area(
    patch_logits: NDArray[np.float32],
    size: tuple[int, int],
    box: tuple[float, float, float, float] | None = None,
) -> NDArray[np.bool_]:
    """What the model's outline encloses, at this width and height. `box` is the part of the patches to take."""
    return (
        np.asarray(
            Image.fromarray(patch_logits.astype(np.float32)).resize(size, Image.Resampling.BILINEAR, box)
        )
        > 0
    )


def dice(patch_logits: NDArray[np.float32], mask: NDArray[np.bool_]) -> float:
    area = lesion_area(patch_logits, (mask.shape[1], mask.shape[0]))
    return float(2 * (area & mask).sum() / (area.sum() + mask.sum()))
