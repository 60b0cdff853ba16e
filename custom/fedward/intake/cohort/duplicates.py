"""Finds near copies: one picture resized, compressed, mirrored, trimmed, annotated, or a frame later.

A coarse outline names a few candidates for each picture. Fine texture then decides, by phase correlation.
Unrelated chest films, or screens with the same menus, agree in texture far more than unrelated bare
ultrasounds do, so a pair must also stand out from how its two pictures agree with mere look-alikes.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import loky
import numpy as np
from numpy.typing import NDArray
from scipy import fft
from threadpoolctl import threadpool_limits

from fedward.images import blur_matrix
from fedward.intake.images.pixels import Grey, resize

METHOD = 1  # raise it with any change here, so that stored results are not reused
Pair = tuple[int, int, float]  # two positions, and their likeness up to 1
Floats = NDArray[np.float32]

_SIDE = 64  # of a texture
_MAX_SHIFT = 4
_ZOOMS = (0.95, 0.9)
_CANDIDATES = 4  # the best match once the picture is trimmed, then its three best as it is
_LOOK_ALIKE_RANKS = (16, 32)
_BUCKETS = 256
_BATCH = 128


def near_copies(count: int, plane: Callable[[int], Grey]) -> list[Pair]:
    """Pairs among the `count` different pictures that `plane` gives."""
    if count < 2:
        return []
    textures = np.empty((count, _SIDE, _SIDE), dtype=np.int8)
    outlines = np.empty((2, count, 72), dtype=np.float32)
    trimmed = np.empty_like(outlines)

    def describe(rows: range) -> None:
        small = np.stack([resize(plane(at), _SIDE, _SIDE) for at in rows]).astype(np.float32)
        textures[rows], outlines[:, rows] = _texture(small), _outline(small)
        trimmed[:, rows] = _outline(_filtered(small, _zoom(_ZOOMS[-1])))

    def compare(rows: range) -> tuple[NDArray[np.intp], Floats]:
        ranks = [*range(_CANDIDATES - 1), *_LOOK_ALIKE_RANKS]
        found = [_matches(trimmed, outlines, [0], rows), _matches(outlines, outlines, ranks, rows)]
        others, mirrored = np.dstack(found)
        return others, _scores(textures, rows, others, mirrored)

    # BLAS's own threads would only fight these for the cores.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(loky.cpu_count()) as pool:
        list(pool.map(describe, _batches(count)))
        others, scores = zip(*pool.map(compare, _batches(count)), strict=True)
    return _outstanding(np.concatenate(others), np.concatenate(scores))


def _batches(count: int) -> Iterator[range]:
    return (range(start, min(start + _BATCH, count)) for start in range(0, count, _BATCH))


def _outstanding(others: NDArray, scores: Floats) -> list[Pair]:
    """`scores` has each picture's candidates, then its look-alikes."""
    count = len(scores)
    # Among a handful of pictures, the look-alikes may well be copies themselves.
    usual = scores[:, -len(_LOOK_ALIKE_RANKS) :].mean(axis=1) if count > 8 else np.full(count, 0.15)
    others, scores = others[:, :_CANDIDATES], scores[:, :_CANDIDATES]
    usual = (usual[:, None] + usual[others]) / 2
    needed = np.clip(np.minimum(0.15 + 2.5 * usual, 0.5 + usual / 2), 0.35, 0.9)
    pairs: dict[tuple[int, int], float] = {}
    for at, rank in np.argwhere(scores >= needed).tolist():
        low, high = sorted((at, int(others[at, rank])))
        pairs[low, high] = max(pairs.get((low, high), 0), round(float(scores[at, rank]), 2))
    return [(low, high, score) for (low, high), score in sorted(pairs.items())]


def _filtered(images: Floats, matrix: Floats) -> Floats:
    """A separable filter as two products, which is several times faster than ndimage on small images."""
    return matrix @ images @ matrix.T


def _even_contrast(images: Floats, *, reach: float, floor: float) -> Floats:
    """Detail at one strength everywhere, so that bright text and calipers do not outweigh tissue."""
    detail = images - _filtered(images, blur_matrix(images.shape[1], 1))
    return detail / np.sqrt(_filtered(detail * detail, blur_matrix(images.shape[1], reach)) + floor)


def _unit(values: Floats) -> Floats:
    return values / (np.sqrt(np.square(values).sum(axis=(-2, -1), keepdims=True)) + 1e-6)


def _outline(small: Floats) -> Floats:
    """(2, N, 72): the low frequencies that a mirror keeps, and those whose sign it turns."""
    tiny = small.reshape(-1, 16, 4, 16, 4).mean(axis=(2, 4))
    low = _unit(fft.dctn(_even_contrast(tiny, reach=2, floor=4), axes=(1, 2), norm="ortho")[:, :12, :12])
    return np.stack([low[:, :, 0::2], low[:, :, 1::2]]).reshape(2, len(small), -1)


def _texture(small: Floats) -> NDArray[np.int8]:
    """(N, 64, 64): the picture with only its phases kept, in the band that survives resizing."""
    fade = np.minimum(1, np.minimum(np.arange(_SIDE), np.arange(_SIDE)[::-1], dtype=np.float32) / 8)
    spectrum = fft.rfft2(_even_contrast(small, reach=4, floor=1) * fade * fade[:, None])
    frequency = np.hypot(fft.fftfreq(_SIDE)[:, None], fft.rfftfreq(_SIDE)).astype(np.float32)
    band = np.exp(-np.square(frequency / 0.3)) * (frequency > 0.03)
    texture = _unit(fft.irfft2(spectrum * (band / (np.abs(spectrum) + 1e-3))))
    return np.clip(np.rint(texture * (_SIDE * 16)), -127, 127).astype(np.int8)


def _matches(queries: Floats, outlines: Floats, ranks: list[int], rows: range) -> NDArray[np.intp]:
    """(2, rows, ranks): the matches of these ranks among the other pictures, and whether each is mirrored."""
    (own_even, own_odd), (even, odd) = queries[:, rows], outlines
    count, here = len(even), np.arange(len(rows))
    width = -(-count // _BUCKETS)
    likeness = np.empty((len(rows), -(-count // width) * width), dtype=np.float32)
    np.abs(own_odd @ odd.T, out=likeness[:, :count])
    likeness[:, :count] += own_even @ even.T
    likeness[:, count:] = likeness[here, rows] = -2
    # Ranking only the best of each bucket is much quicker than ranking all.
    best = likeness.reshape(len(rows), -1, width).argmax(axis=2)
    best += np.arange(best.shape[1]) * width
    order = np.argsort(-np.take_along_axis(likeness, best, axis=1), axis=1, kind="stable")
    others = np.take_along_axis(best, order[:, np.minimum(ranks, best.shape[1] - 2)], axis=1)
    return np.stack([others, (own_odd[:, None] * odd[others]).sum(axis=2) < 0])


def _scores(textures: NDArray[np.int8], rows: range, others: NDArray, mirrored: NDArray) -> Floats:
    own, theirs = textures[rows].astype(np.float32), textures[others].astype(np.float32)
    theirs = np.where(mirrored[:, :, None, None], theirs[..., ::-1], theirs)
    spectra = _spectra(theirs)
    scores = _best_shift(_spectra(own)[:, None], spectra)
    for zoom in map(_zoom, _ZOOMS):  # the first two candidates may be trimmed copies
        zoomed = _best_shift(_spectra(_filtered(own, zoom))[:, None], spectra[:, :2])
        scores[:, :2] = np.maximum(scores[:, :2], zoomed)
    return scores


@cache
def _zoom(share: float) -> Floats:
    """The matrix that stretches the middle `share` of a row over all of it."""
    middle = (_SIDE - 1) / 2
    sources = middle + (np.arange(_SIDE) - middle) * share
    distance = sources[:, None] - np.arange(_SIDE)
    weights = np.sinc(distance) * np.sinc(distance / 3) * (np.abs(distance) < 3)  # Lanczos
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _spectra(textures: Floats) -> NDArray[np.complex64]:
    return fft.rfft2(_unit(textures))


def _best_shift(first: NDArray[np.complex64], second: NDArray[np.complex64]) -> Floats:
    shifts = np.arange(-_MAX_SHIFT, _MAX_SHIFT + 1)
    near_rows = fft.ifft(first * second.conj(), axis=-2)[..., shifts, :]
    return fft.irfft(near_rows, axis=-1)[..., shifts].max(axis=(-2, -1))
