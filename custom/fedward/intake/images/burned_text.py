"""A hint that text is burned into a picture, for a person to confirm."""

import numpy as np

from fedward.intake.images.pixels import Grey, resize

_LONGEST_SIDE = 512
_CONTRAST = 20  # grey levels between a stroke and what lies two pixels to either side
_WORD = (5, 32)  # pixels, high and wide; the width is a power of two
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
    # The strokes in every window of a word's size. Widths double, so the sums take a few additions.
    high, wide = _WORD
    padded = np.pad(strokes.view(np.uint8), ((0, high), (0, wide)))
    counts = sum((padded[row : row - high] for row in range(1, high)), padded[:-high])
    for doubling in range(wide.bit_length() - 1):
        counts = counts[:, 2**doubling :] + counts[:, : -(2**doubling)]
    return bool(counts.max(initial=0) > _DENSITY * high * wide)
