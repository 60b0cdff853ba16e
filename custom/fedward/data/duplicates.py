"""Finds near copies among pictures."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from fedward.data.pixels import Grey, resize

Pair = tuple[int, int, float]
METHOD = 0


def near_copies(count: int, plane: Callable[[int], Grey]) -> list[Pair]:
    t = np.stack([resize(plane(at), 32, 32) for at in range(count)]).astype(np.float32)
    h = t - ndimage.gaussian_filter(t, (0, 2, 2))
    h = (h / np.sqrt(ndimage.gaussian_filter(h * h, (0, 2, 2)) + 4)).reshape(count, -1)
    h -= h.mean(axis=1, keepdims=True)
    h /= np.linalg.norm(h, axis=1, keepdims=True) + 1e-6
    scores = np.triu(h @ h.T, 1)
    return [(int(a), int(b), float(scores[a, b])) for a, b in np.argwhere(scores > 0.5)]
