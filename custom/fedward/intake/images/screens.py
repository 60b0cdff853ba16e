"""Finds the scan in a screen capture, and tells a picture with no scan in it.

A scanner draws its banner, menus and scales on flat colour, and tissue is flat nowhere but in a deep shadow.
So the scan is the large area that is free of the screen's flat levels. It is cut out only if what surrounds it
looks like a screen: a plain scan has dark corners too, and a chest film has a border with a few letters.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from fedward.intake.images.pixels import Box, Grey, crop

Flags = NDArray[np.bool_]

_LONGEST_SIDE = 600  # a larger frame is sampled at every second pixel or more
_SMALLEST_SIDE = 64
_BLOCKS = 56  # along the longer side
_TOLERANCE = 2  # grey levels by which JPEG ruffles a flat colour
_STEP = 32  # grey levels between a letter and the pixel beside it
_LEAST_SCAN = 0.015  # of the frame's area
_MARGIN = 0.03  # of the frame's side
# How often rows of pixels must cross a letter's stroke around the scan. A letter gives about 12 crossings.
_LETTERS_BESIDE_ULTRASOUND, _LETTERS_BESIDE_FILM = 60, 500
# By `_graininess`. Nine in ten ultrasound scans are above the first, and hardly a chest film is above the second.
_SPECKLE, _SURELY_SPECKLE = 0.42, 0.48
_LAYERED = 1.4  # by `_layering`, which is about 1.8 for ultrasound and 0.7 for a chest film
_DARK = 60  # a chest film's median grey is higher


@dataclass(frozen=True)
class Screen:
    frame: Grey

    def scan_box(self) -> Box | None:
        """None if the frame is no screen capture, and stays whole."""
        if min(self._small.shape) < _SMALLEST_SIDE or not self._has_flat_top() or not (core := self._core()):
            return None
        box = self._grown(core)
        return self._in_frame(box) if self._is_framed(box) else None

    def shows_tissue(self) -> bool:
        """False for a mask, a logo or a page of text."""
        if min(self._small.shape) < _SMALLEST_SIDE // 2:
            return True
        counts = np.bincount(self._small[::2, ::2].ravel(), minlength=256)
        if counts[200:].sum() > 0.75 * counts.sum() and self._letters.mean() > 0.01:
            return False  # print on paper, whose grain would pass for texture
        if counts[224:].sum() > 2 * counts[32:224].sum():
            return False  # black and white, whatever ripples JPEG has added
        if np.sort(counts)[-8:].sum() < 0.5 * counts.sum() or self._tissue.mean() > 0.01:
            return True
        # A dark scan has black all through its speckle, but also many greys that change gently.
        is_flat_level = ndimage.maximum_filter1d(counts > 0.04 * counts.sum(), 17)
        gentle = np.logical_and(*self._changes) & (np.abs(self._steps) <= 12) & ~is_flat_level[self._small]
        return bool(gentle.mean() > 0.08)

    @cached_property
    def _stride(self) -> int:
        return -(-max(self.frame.shape) // _LONGEST_SIDE)

    @cached_property
    def _small(self) -> Grey:
        return np.ascontiguousarray(self.frame[:: self._stride, :: self._stride])

    @cached_property
    def _block(self) -> int:
        return max(4, round(max(self._small.shape) / _BLOCKS))

    def _has_flat_top(self) -> bool:
        """A scan begins at the skin, and a screen above it. This spares most plain scans the rest."""
        top = self._small[: max(2, round(_MARGIN * len(self._small)))].astype(np.int16)
        return bool((np.abs(np.diff(top, axis=1)) <= 1).mean() > 0.5)

    def _share(self, flags: Flags) -> NDArray[np.float64]:
        """Of each block's pixels."""
        side = self._block
        rows, columns = flags.shape[0] // side, flags.shape[1] // side
        bands = flags[: rows * side, : columns * side].view(np.uint8).reshape(rows, side, -1)
        return np.einsum("rcs->rc", bands.sum(axis=1, dtype=np.uint8).reshape(rows, columns, side)) / side**2

    @cached_property
    def _steps(self) -> NDArray[np.int16]:
        """From the pixel to the left."""
        steps = np.zeros(self._small.shape, np.int16)
        np.subtract(self._small[:, 1:], self._small[:, :-1], out=steps[:, 1:], dtype=np.int16)
        return steps

    @cached_property
    def _changes(self) -> tuple[Flags, Flags]:
        """Whether each pixel differs from the one to its left, and from the one above."""
        return self._steps != 0, self._small != np.roll(self._small, 1, axis=0)

    @cached_property
    def _ground_levels(self) -> list[int]:
        """The grey levels of the screen's flat areas."""
        is_flat, side = self._share(self._changes[0] | self._changes[1]) < 0.05, self._block
        middles = self._small[side // 2 :: side, side // 2 :: side][: is_flat.shape[0], : is_flat.shape[1]]
        counts = np.bincount(middles[is_flat], minlength=256)
        return [int(it) for it in np.argsort(-counts, kind="stable")[:4] if counts[it] > 0.004 * is_flat.size]

    def _is_ground(self, pixels: Grey, tolerance: int) -> Flags:
        found = np.zeros(pixels.shape, np.bool_)
        for level in self._ground_levels:
            found |= (pixels >= max(level - tolerance, 0)) & (pixels <= min(level + tolerance, 255))
        return found

    @cached_property
    def _ground(self) -> Flags:
        return self._is_ground(self._small, _TOLERANCE)

    @cached_property
    def _letters(self) -> Flags:
        """Strokes: a sharp step along a row, and a step back within a few pixels. A scan's edge has only one."""
        return _widened(self._steps > _STEP) & _widened(self._steps < -_STEP)

    @cached_property
    def _crossings(self) -> Flags:
        """One pixel wherever a row crosses a stroke."""
        rises = self._steps > _STEP
        rises[:, 1:] &= ~rises[:, :-1]
        return rises & self._letters

    @cached_property
    def _tissue(self) -> Flags:
        """By block. Tissue varies both ways, unlike a shaded panel. Lines of text do not outlast the opening."""
        varied, ground = np.minimum(*map(self._share, self._changes)), self._share(self._ground)
        # Crisp speckle has strokes as letters do, but nothing flat between them.
        filled = np.where(
            self._share(self._letters) < 0.5,
            (varied > 0.1) & (ground < 0.3),
            (varied > 0.93) & (ground < 0.1),
        )
        tissue = ndimage.binary_opening(filled, np.ones((3, 3)))
        if tissue.mean() > 2 * _LEAST_SCAN:
            return tissue
        # In a very dark scan, black shows all through the speckle. Its layers tell it from small print.
        down = np.abs(np.diff(self._small.astype(np.int16), axis=0, prepend=self._small[:1]))
        layered = self._share(down > np.abs(self._steps)) > 1.2 * self._share(down < np.abs(self._steps))
        return ndimage.binary_opening(filled | (layered & (varied > 0.5)), np.ones((3, 3)))

    def _core(self) -> Box | None:
        """Within the largest area of tissue and any that rival it, as the halves of a dual screen do."""
        areas, count = ndimage.label(self._tissue)
        sizes = np.bincount(areas.ravel())[1:]
        if not count or sizes.max() < _LEAST_SCAN * areas.size:
            return None
        rows, columns = np.nonzero(np.isin(areas, 1 + np.flatnonzero(sizes >= sizes.max() / 4)))
        left, top, right, bottom = (
            int(edge) * self._block for edge in (columns.min() + 1, rows.min() + 1, columns.max(), rows.max())
        )
        return left, top, right, bottom

    def _grown(self, box: Box) -> Box:
        """Each side moves out over faint echoes, until it meets a line that is flat or lettered."""
        is_crisp = np.count_nonzero(inside := crop(self._letters, box)) > 0.4 * inside.size
        letters, (across, down) = np.zeros_like(self._letters) if is_crisp else self._letters, self._changes
        in_rows, in_columns = across & ~letters, down & ~letters
        # Lossy compression leaves ripples beside every edge. Without it, the faintest echo counts.
        if self._is_lossy():
            in_rows, in_columns = in_rows & ~self._ground, in_columns & ~self._ground
        left, top, right, bottom = box
        for _ in range(2):
            rows = _is_scan(in_rows[:, left:right], letters[:, left:right], axis=1)
            top, bottom = top - _run(rows[:top][::-1]), bottom + _run(rows[bottom:])
            top = self._below_banner((left, top, right, bottom), reach=box[1] + 2 * self._block)
            columns = _is_scan(in_columns[top:bottom], letters[top:bottom], axis=0)
            left, right = left - _run(columns[:left][::-1]), right + _run(columns[right:])
        return left, top, right, bottom

    def _below_banner(self, box: Box, *, reach: int) -> int:
        """The box's top, unless a banner that touches the scan has passed for part of it.

        A banner's rows are lettered and flat between the letters, or else they go on from the flat row above.
        """
        left, top, right, bottom = box
        if not 0 < top < (end := min(reach, (top + bottom) // 2)):
            return top
        rows = self._small[top - 1 : end, left:right].astype(np.int16)
        levels = np.median(rows[:, ::4], axis=1, keepdims=True)
        flat = (np.abs(rows - levels) <= 2 * _TOLERANCE).mean(axis=1)[1:]
        lettered = (np.count_nonzero(self._crossings[top:end, left:right], axis=1) >= 6) & (flat > 0.35)
        below = int(np.flatnonzero(lettered)[-1]) + 1 if lettered[0] or lettered.sum() >= 3 else 0
        goes_on = (np.abs(np.diff(levels[:, 0])) <= 2 * _TOLERANCE) & (flat > (0.8 if below else 0.96))
        return top + below + _run(goes_on[below:])

    def _is_lossy(self) -> bool:
        """Whether the ground near letters is ruffled."""
        near = (np.roll(self._letters, 3, axis=0) | np.roll(self._letters, -3, axis=0)) & self._ground
        return bool(near.any() and self._is_ground(self._small[near], 0).mean() < 0.85)

    def _is_framed(self, box: Box) -> bool:
        left, top, right, bottom = box
        height, width = self._small.shape
        around = height * width - (bottom - top) * (right - left)

        def outside(flags: Flags) -> int:
            return int(np.count_nonzero(flags) - np.count_nonzero(crop(flags, box)))

        if top < _MARGIN * height or outside(self._ground | (np.abs(self._steps) <= 1)) < 0.55 * around:
            return False
        scan, crossings = crop(self._small, box), outside(self._crossings)
        if crossings > _LETTERS_BESIDE_FILM:
            return True
        graininess, is_layered = _graininess(scan), _layering(scan) > _LAYERED
        if crossings > _LETTERS_BESIDE_ULTRASOUND:
            return is_layered or graininess > _SPECKLE or bool((scan < _DARK).mean() > 0.5)
        # A screen whose text was blanked out.
        margins = min(left / width, 1 - right / width, 1 - bottom / height)
        is_inset = margins > _MARGIN and around > 0.4 * height * width
        return is_inset and (is_layered or graininess > _SURELY_SPECKLE)

    def _in_frame(self, box: Box) -> Box:
        """From sampled pixels to the frame's own."""
        left, top, right, bottom = (edge * self._stride for edge in box)
        return left, top, right - self._stride + 1, bottom - self._stride + 1


def _widened(flags: Flags) -> Flags:
    """By three pixels to either side."""
    near = (
        flags.ravel().copy()
    )  # a row's end touches the next row's start, which costs less than keeping them apart
    for shift in (1, 2):
        before = near.copy()
        near[shift:] |= before[:-shift]
        near[:-shift] |= before[shift:]
    return near.reshape(flags.shape)


def _is_scan(echoes: Flags, letters: Flags, *, axis: int) -> Flags:
    """For each line of pixels that runs along this axis."""
    count, lettered = (it.view(np.uint8).sum(axis=axis, dtype=np.uint16) for it in (echoes, letters))
    return (count > 0.04 * echoes.shape[axis]) & (count > lettered / 2)


def _run(flags: Flags) -> int:
    """How many are true before the first that is false."""
    return len(flags) if flags.all() else int(flags.argmin())


def is_speckled(scan: Grey) -> bool:
    return _graininess(scan) > _SPECKLE


def _layering(scan: Grey) -> float:
    """The change down the picture, against that across it."""
    down, across = scan[:, ::4].astype(np.int16), scan[::4].astype(np.int16)
    return float(np.abs(down[3:] - down[:-3]).mean() / (np.abs(across[:, 3:] - across[:, :-3]).mean() + 1e-6))


def _graininess(scan: Grey) -> float:
    """The change over an eightieth of the height, against that over a tenth. Speckle raises it."""
    values = scan[:, :: max(1, scan.shape[1] // 100)].astype(np.int16)
    near = max(1, round(len(values) / 80))
    if len(values) <= 8 * near:
        return 0
    fine, coarse = (np.abs(values[gap:] - values[:-gap]).mean() for gap in (near, 8 * near))
    return float(fine / (coarse + 1e-6))
