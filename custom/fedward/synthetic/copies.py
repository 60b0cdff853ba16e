"""The copy test: is an image nearer to a real one than the site's patients are to each other?"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedward.synthetic.likeness import Likeness, thumbnails

# The share of real images that are less like any other patient's than the threshold.
QUANTILE = 0.95
# One patient may go by two names, which would lift that quantile. So the threshold is also held within this
# many standard deviations of the median, as the lower half shows them, and between these bounds.
DEVIATIONS = 3.0
LOWEST, HIGHEST = 0.42, 0.75
# The paper's criterion: of the usual pixel distance to the nearest other patient, an image must keep this share.
PIXEL_SHARE = 0.4
CALIBRATION_IMAGES = 100
UNKNOWN_PATIENT = -1


@dataclass(frozen=True)
class Matches:
    nearest: NDArray[np.int64]  # rows of the real images
    score: NDArray[np.float32]
    is_copy: NDArray[np.bool_]


class CopyTest:
    """Real images of an UNKNOWN_PATIENT are protected too, but take no part in setting the thresholds."""

    def __init__(self, real: NDArray[np.uint8], patients: NDArray[np.int64]) -> None:
        self._real = thumbnails(real)
        self._likeness = Likeness(self._real)
        named = np.flatnonzero(patients != UNKNOWN_PATIENT)
        rows = named[np.linspace(0, len(named) - 1, min(len(named), CALIBRATION_IMAGES)).astype(np.int64)]
        others = torch.from_numpy((patients[rows, None] != patients) & (patients != UNKNOWN_PATIENT))
        chosen = self._real[torch.from_numpy(rows)]
        scores = self._likeness.nearest(chosen, others)[0]
        spread = (scores.median() - scores.quantile(0.25)) / 0.6745
        usual = min(scores.quantile(QUANTILE).item(), (scores.median() + DEVIATIONS * spread).item())
        self.threshold = float(np.clip(usual, LOWEST, HIGHEST))
        apart = _distances(chosen, self._real).masked_fill(~others, torch.inf).amin(dim=1)
        self._usual_distance = apart.nan_to_num(posinf=0).median().item()

    def compare(self, images: NDArray[np.uint8]) -> Matches:
        small = thumbnails(images)
        score, nearest = self._likeness.nearest(small)
        closest = [_distances(part, self._real).min(dim=1) for part in small.split(256)]
        too_close = torch.cat([one.values for one in closest]) <= PIXEL_SHARE * self._usual_distance
        alike = score >= self.threshold
        nearest = torch.where(too_close & ~alike, torch.cat([one.indices for one in closest]), nearest)
        return Matches(nearest.numpy(), score.numpy(), (alike | too_close).numpy())

    def variety(self, images: NDArray[np.uint8]) -> float:
        """The usual distance from one of these to the next, over that between real patients. Near 0 is collapse."""
        small = thumbnails(images[:500])
        apart = _distances(small, small).fill_diagonal_(torch.inf).amin(dim=1)
        return apart.median().item() / max(self._usual_distance, 1e-6)


def _distances(images: Tensor, others: Tensor) -> Tensor:
    return torch.cdist(images.flatten(1), others.flatten(1))
