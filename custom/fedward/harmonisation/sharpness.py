"""How much fine detail a site's images have. The complexity score favours blurred ones, which are easy to draw."""

from collections.abc import Mapping
from statistics import median_high

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

IMAGE_SIZE = 256
MEASURED_IMAGES = 200
# A Gaussian blur of 1 to 1.5 px takes a chest X-ray to half of its detail.
MIN_SHARE = 0.5


def fine_detail(images: NDArray[np.uint8]) -> float:
    """The mean distance, in grey levels, of (N, S, S) from their blurred selves. Low contrast lowers it too."""
    levels = images.astype(np.float32)
    return round(float(np.abs(levels - gaussian_filter(levels, (0, 1, 1))).mean()), 2)


def blurred_sites(details: Mapping[str, float]) -> list[str]:
    """Those far below the middle site. The sharpest would be a poor yardstick, since noise counts as detail."""
    return [site for site, detail in details.items() if detail < MIN_SHARE * median_high(details.values())]
