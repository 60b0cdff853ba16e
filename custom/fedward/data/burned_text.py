"""A hint that text is burned into a picture, for a person to confirm."""

import numpy as np
from scipy import ndimage

from fedward.data.pixels import Grey, resize

_LONGEST_SIDE = 512
_STEP = 60  # grey levels between neighbouring pixels at the edge of a stroke
_WORD = (5, 20)  # pixels, high and wide
_DENSITY = 0.2


def seems_to_carry_text(image: Grey) -> bool:
    """Letters are dense upright strokes; tissue and speckle change slowly along a row."""
    shrink = max(image.shape) / _LONGEST_SIDE
    if shrink > 1:
        image = resize(image, max(round(image.shape[1] / shrink), 1), max(round(image.shape[0] / shrink), 1))
    edges = np.abs(np.diff(image.astype(np.int16), axis=1)) > _STEP
    if edges.sum() < _DENSITY * _WORD[0] * _WORD[1]:
        return False
    return bool(ndimage.uniform_filter(edges.astype(np.float32), _WORD, mode="constant").max() > _DENSITY)
