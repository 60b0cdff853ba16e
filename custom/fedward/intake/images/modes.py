"""Ultrasound modes that would pass for plain tissue once they are grey: colour Doppler, and two scans side by side."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from fedward.intake.images.pixels import Grey
from fedward.intake.images.screens import is_speckled

_LONGEST_SIDE = 400  # a larger picture is sampled
_CHROMA = 50  # levels between a vivid pixel's strongest and weakest channel
_FLOW_SHARE = 0.0005  # of the picture, after thin lines are taken away
_SEAM_STEP, _SEAM_ACROSS = 2.0, 1.3


def _vivid(colour: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Pixels far more saturated than the tissue, which a scanner may have tinted."""
    red, green, blue = np.moveaxis(colour, 2, 0)
    strongest = np.maximum(np.maximum(red, green), blue)
    chroma = strongest - np.minimum(np.minimum(red, green), blue)
    if not (vivid := chroma > _CHROMA).any():
        return vivid
    saturation = chroma / np.maximum(strongest, 1).astype(np.float32)
    return vivid & (saturation > np.quantile(saturation[strongest > 40], 0.25) + 0.35)


def shows_colour(colour: NDArray[np.uint8]) -> bool:
    """Patches of colour over a scan, (H, W, 3). Coloured calipers and letters are too thin to count."""
    stride = -(-max(colour.shape) // _LONGEST_SIDE)
    vivid = _vivid(colour[::stride, ::stride])
    return bool(vivid.any() and ndimage.binary_erosion(vivid, np.ones((3, 3))).mean() > _FLOW_SHARE)


def without_colour(grey: Grey, colour: NDArray[np.uint8]) -> Grey:
    """Black where there was colour, as flowing blood is on a plain scan."""
    return np.where(_vivid(colour), np.uint8(0), grey)


def is_dual(scan: Grey) -> bool:
    """Whether a gap or a seam runs down the middle, with a picture on each side of it."""
    height, width = scan.shape
    if min(height, width) < 64:
        return False
    stride, middle, reach = max(1, width // _LONGEST_SIDE), width // 2, width // 6
    band = scan[:: max(1, height // 128), middle - reach : middle + reach : stride].astype(np.int16)
    centre = slice(band.shape[1] * 2 // 5, band.shape[1] * 3 // 5 + 1)
    lowest, highest = np.sort(band, axis=0)[[len(band) // 50, -1 - len(band) // 50]]
    spread = highest - lowest
    if min(np.median(spread[: centre.start]), np.median(spread[centre.stop :])) < 30:
        return False
    if ((spread[centre] <= 6) & (highest[centre] < 100)).any():  # a gap, and no caliper's line
        return True
    step, across = (np.abs(band[:, gap:] - band[:, :-gap]).clip(max=40) for gap in (1, 3))
    steps, acrosses = step.mean(axis=0), across.mean(axis=0)
    at = centre.start + int(steps[centre].argmax())
    ridge = band[:, at : at + 2].max(axis=1) - np.maximum(band[:, at - 2], band[:, at + 3]) > 15
    return bool(
        # A seam is sharp, and runs from top to bottom.
        steps[at] > _SEAM_STEP * max(np.median(steps), (steps[at - 3] + steps[at + 3]) / 2)
        and np.median(step[:, at]) >= 6
        # A caliper's line makes such a step too, but the same tissue goes on beyond it.
        and acrosses[at - 2 : at + 1].min() > _SEAM_ACROSS * np.median(acrosses)
        # The side of a measuring box may follow a mass's edge, but it stops short of the top or the bottom.
        and not 0.4 < ridge.mean() < 0.9
        # The edge of a spine makes a step as well, in a chest film.
        and is_speckled(scan)
    )
