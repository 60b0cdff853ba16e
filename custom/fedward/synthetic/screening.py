"""Which of a generator's samples may leave: no copies, and only a varied set that is like the real images."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedward.config.synthetic import ScreenConfig
from fedward.metrics.feature_distances import feature_distance
from fedward.protocol.faults import Reason
from fedward.sampling import subsample
from fedward.synthetic.copies import CopyTest, Matches

FeatureExtractor = Callable[[NDArray[np.uint8]], NDArray[np.float32]]
# A generator that copies this often has learned its images by heart, and the rest are suspect too.
MAX_COPIES = 0.5
REAL_IMAGES = 300  # enough for a mean


@dataclass(frozen=True)
class Verdict:
    kept: NDArray[np.int64]  # rows of the samples
    matches: Matches
    distance: float | None = None
    reason: Reason | None = None


def screen(
    samples: NDArray[np.uint8],
    real: NDArray[np.uint8],
    test: CopyTest,
    extract: FeatureExtractor,
    config: ScreenConfig,
) -> Verdict:
    """`samples` and `real` are of one class."""
    matches = test.compare(samples)
    kept = np.flatnonzero(~matches.is_copy)
    if matches.is_copy.mean() > MAX_COPIES:
        return Verdict(kept[:0], matches, reason=Reason.COPIES)
    if test.variety(samples[kept]) < config.min_variety:
        return Verdict(kept[:0], matches, reason=Reason.COLLAPSED)
    found, wanted = extract(samples[kept]), extract(real[subsample(REAL_IMAGES, of=len(real))])
    # How far apart sets lie depends on the backbone and the kind of image, so pure noise sets the scale.
    noise = np.random.default_rng(0).integers(0, 256, (16, *samples.shape[1:]), np.uint8)
    limit = config.max_distance * feature_distance(extract(noise), wanted)
    nearest_first = np.linalg.norm(found - wanted.mean(axis=0), axis=1).argsort(kind="stable")
    for share in (1.0, 0.9, 0.8, 0.7, 0.6, 0.5):
        rows = np.sort(nearest_first[: max(1, round(share * len(kept)))])
        if (distance := feature_distance(found[rows], wanted)) <= limit:
            return Verdict(kept[rows], matches, distance)
    return Verdict(kept[:0], matches, distance, Reason.UNLIKE)
