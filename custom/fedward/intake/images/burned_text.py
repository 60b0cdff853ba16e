"""A hint that text is burned into a picture, for a person to confirm."""

import numpy as np
from scipy import ndimage

from fedward.intake.images.pixels import Grey, resize

_LONGEST_SIDE = 512
_CONTRAST = 20  # grey levels between a stroke and what lies two pixels to either side
_WORD = (5, 32)  # pixels, high and wide
_DENSITY = 0.11


def seems_to_carry_text(image: Grey) -> bool:
    """Letters are thin upright strokes, close together; tissue and speckle change slowly along a row."""
    shrink = max(image.shape) / _LONGEST_SIDE
    if shrink > 1:
        image = resize(image, max(round(image.shape[1] / shrink), 1), max(round(image.shape[0] / shrink), 1))
    return _has_bright_strokes(image) or _has_bright_strokes(255 - image)


def _has_bright_strokes(image: Grey) -> bool:
    ridges = image[:, 2:-2].astype(np.int16) - np.maximum(image[:, :-4], image[:, 4:]) > _CONTRAST
    strokes = ridges[1:] & ridges[:-1]
    if np.count_nonzero(strokes) < _DENSITY * _WORD[0] * _WORD[1]:
        return False
    return bool(ndimage.uniform_filter(strokes.astype(np.float32), _WORD, mode="constant").max() > _DENSITY)
