"""The copy check: does a synthetic image show the fine structure of a real one?"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fedward.core.imageset import ImageSet

THUMBNAIL = 32
# The share of real images that are less like any other patient's than the threshold.
QUANTILE = 0.95
# However alike a site's patients look, this much likeness is a copy.
MAX_THRESHOLD = 0.9
# Enough for a steady quantile, and it keeps the cost linear in the number of real images.
CALIBRATION_IMAGES = 1000


def is_copy(candidates: NDArray[np.uint8], real: ImageSet) -> NDArray[np.bool_]:
    """Which candidates are more like some real image than the site's patients are like each other."""
    known, groups = _describe(_thumbnails(real.images)), torch.from_numpy(real.groups)
    rows = np.linspace(0, len(real) - 1, min(len(real), CALIBRATION_IMAGES)).astype(np.int64)
    other_patient = groups[rows, None] != groups[None, :]
    between_patients = _likeness(real.images[rows], known, other_patient)
    threshold = min(between_patients.quantile(QUANTILE).item(), MAX_THRESHOLD)
    return (_likeness(candidates, known, None) >= threshold).numpy()


def _likeness(images: NDArray[np.uint8], known: Tensor, allowed: Tensor | None) -> Tensor:
    """Each image's highest cosine similarity to a known one, over mirroring and shifts of one cell."""
    best = []
    for rows in torch.arange(len(images)).split(256):
        padded = functional.pad(_thumbnails(images[rows.numpy()]), (1, 1, 1, 1), mode="replicate")
        shifted = [padded[..., y : y + THUMBNAIL, x : x + THUMBNAIL] for y in range(3) for x in range(3)]
        highest = torch.full((len(rows),), -1.0)
        for view in shifted + [view.flip(-1) for view in shifted]:
            similarity = _describe(view) @ known.T
            if allowed is not None:
                similarity.masked_fill_(~allowed[rows], -1)
            highest = torch.maximum(highest, similarity.amax(dim=1))
        best.append(highest)
    return torch.cat(best)


def _thumbnails(images: NDArray[np.uint8]) -> Tensor:
    batches = torch.from_numpy(images)[:, None].split(256)
    return torch.cat([functional.adaptive_avg_pool2d(batch / 255, THUMBNAIL) for batch in batches])


def _describe(thumbnails: Tensor) -> Tensor:
    """Unit vectors of local detail, with brightness and local contrast taken out."""

    def blur(values: Tensor) -> Tensor:
        return functional.avg_pool2d(values, 5, 1, 2, count_include_pad=False)

    detail = thumbnails - blur(thumbnails)
    return functional.normalize((detail / (blur(detail.square()).sqrt() + 0.01)).flatten(1), dim=1)
