"""How alike two images are in their fine structure, once one is laid over the other as well as it can be.

A coarse search tries thousands of poses against every real image. The best few are aligned exactly, and scored
on local detail, which brightness, contrast, blur and noise hardly change.
"""

import itertools
import math
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fedward.images import blur_matrix
from fedward.sampling import subsample

SIZE = 64
COARSE = 16
# A direction of detail is turned down if it holds more than this share of an even spread, among so many images.
COMMON = 0.2
COMMON_IMAGES = 1000
GRAIN = 0.7
SHORTLIST = 48
# Each aligns the shortlist at a size, in so many steps, and keeps the best few.
STAGES = ((20, 3, 12), (32, 3, 3), (48, 2, 1))
_ZOOMS = (0.8, 0.9, 1.0, 1.12, 1.26, 1.42, 1.6)
_UPRIGHT_ZOOMS = (0.7, 0.75, 0.85, 0.95, 1.06, 1.19)
_TURNS = (-32, -24, -16, -8, 0, 8, 16, 24, 32)


def thumbnails(images: NDArray[np.uint8]) -> Tensor:
    """(N, S, S) to (N, 1, 64, 64) in [0, 1]."""
    batches = torch.from_numpy(np.ascontiguousarray(images))[:, None].split(256)
    return torch.cat([_resized(batch / 255, SIZE) for batch in batches])


def structure_kept(before: NDArray[np.uint8], after: NDArray[np.uint8]) -> NDArray[np.float32]:
    """For each pair, the correlation of its local detail as it lies: 1 if only the tones differ."""
    one, other = (_detail(thumbnails(images), SIZE, GRAIN).flatten(1) for images in (before, after))
    return functional.cosine_similarity(one, other).numpy()


class _Distinctive:
    """Unit vectors of detail, with what many real images share turned down: all chests have ribs."""

    def __init__(self, details: Tensor) -> None:
        vectors = functional.normalize(details.flatten(1), dim=1)
        _, strengths, directions = torch.linalg.svd(vectors, full_matrices=False)
        # One image alone gives a direction a strength of 1.
        level = max(COMMON * len(vectors) / vectors.shape[1], 1.5) ** 0.5
        shared = strengths > level
        self._directions, self._cuts = directions[shared], 1 - level / strengths[shared]

    def __call__(self, vectors: Tensor) -> Tensor:
        return functional.normalize(
            vectors - (vectors @ self._directions.T * self._cuts) @ self._directions, dim=-1
        )


class Likeness:
    def __init__(self, known: Tensor) -> None:
        self._known = known
        coarse = torch.cat(
            [_resized(_detail(part, 32, 1.0), COARSE, smooth=False) for part in known.split(256)]
        )
        self._own_coarse = _Distinctive(coarse)
        self._coarse = self._own_coarse(coarse.flatten(1))
        self._typical = coarse.mean(dim=0).flatten()
        some = known[subsample(COMMON_IMAGES, of=len(known))]
        self._own = {size: _Distinctive(_detail(some, size, GRAIN)) for size, _, _ in STAGES}

    def nearest(self, images: Tensor, allowed: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each image's best score, from 0 to 1, and the known image that gave it, among those `allowed` (N, K)."""
        found = []
        for rows in torch.arange(len(images)).split(16):
            seen = _mended(images[rows])
            chosen, poses, possible = self._search(seen, None if allowed is None else allowed[rows])
            for size, iterations, kept in STAGES:
                poses, scores = _align(seen, self._known[chosen], poses, size, iterations, self._own[size])
                scores, at = (scores * possible).topk(kept, dim=1)
                each = torch.arange(len(rows))[:, None]
                chosen, poses, possible = chosen[each, at], poses[each, at], possible[each, at]
            found.append((scores[:, 0], chosen[:, 0]))
        return torch.cat([best for best, _ in found]), torch.cat([which for _, which in found])

    def _search(self, images: Tensor, allowed: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Each image's shortlist: known images (B, L), their poses (B, L, 2, 3), and whether each is allowed."""
        detail = (_detail(images[:, :1], 32, 1.2) * _resized(images[:, 1:], 32)).transpose(
            0, 1
        )  # as channels, so that one warp serves them all
        views = functional.grid_sample(detail, _pose_grid(), align_corners=False)
        chosen, poses = [], []
        for at, view in enumerate(views.view(len(images), -1, COARSE**2)):
            # Where patients look alike, only a nearly exact pose sets the original apart. The poses that
            # best fit their common anatomy are near that one, so they are searched again more finely.
            fitting = _poses()[(functional.normalize(view, dim=1) @ self._typical).abs().topk(8).indices]
            near = (fitting[:, None] + fitting[:, None, :, :2] @ _jitters()).flatten(0, 1)
            finer = functional.grid_sample(detail[:, at, None], _grid_of(near), align_corners=False)
            tried = self._own_coarse(torch.cat([view, finer.view(-1, COARSE**2)]))
            rough = (tried @ self._coarse.T).abs_()  # (V, K). A negative is a copy too.
            if allowed is not None:
                rough[:, ~allowed[at]] = -1
            best = rough.amax(dim=1).topk(SHORTLIST).indices
            chosen.append(rough[best].argmax(dim=1))
            poses.append(torch.cat([_poses(), near])[best])
        shortlist = torch.stack(chosen)
        possible = torch.ones_like(shortlist) if allowed is None else allowed.gather(1, shortlist)
        return shortlist, torch.stack(poses), possible


@cache
def _poses() -> Tensor:
    """Maps (V, 2, 3) from a known image's coordinates to those of its crop, turn or mirror image."""
    # Each is a turn in degrees, the zooms across and down, and how many steps the centre may lie aside.
    shapes = [
        (turn, zoom, zoom, 1 + (abs(turn) <= 16) + (turn == 0 and zoom > 1.3))
        for turn in _TURNS
        for zoom in _ZOOMS
    ]
    shapes += [(turn, zoom, zoom, 1) for turn in (90, 270) for zoom in _ZOOMS]
    shapes += [(180 + turn, zoom, zoom, 1 + (turn == 0)) for turn in _TURNS[1:-1] for zoom in _ZOOMS[:-1]]
    shapes += [(0, zoom, zoom, 1) for zoom in _UPRIGHT_ZOOMS]
    shapes += [(0, across, down, 1) for across, down in itertools.permutations(_ZOOMS[2:], 2)]
    poses = []
    for (turn, across, down, steps), side in itertools.product(shapes, (1, -1)):
        cos, sin = math.cos(math.radians(turn)), math.sin(math.radians(turn))
        linear = np.array([[side * across * cos, -side * across * sin], [down * sin, down * cos]])
        for centre in itertools.product(np.arange(-steps, steps + 1) * 0.13, repeat=2):
            poses.append(np.column_stack([linear, -linear @ centre]))
    return torch.tensor(np.array(poses), dtype=torch.float32)


@cache
def _pose_grid() -> Tensor:
    return _grid_of(_poses())


def _grid_of(poses: Tensor) -> Tensor:
    return functional.affine_grid(poses, [len(poses), 1, COARSE, COARSE], False).view(1, -1, COARSE, 2)


@cache
def _jitters() -> Tensor:
    spread = torch.tensor([[0.08, 0.04, 0.06], [0.04, 0.08, 0.07]])
    return torch.randn(192, 2, 3, generator=torch.Generator().manual_seed(0)) * spread


def _align(
    images: Tensor, known: Tensor, poses: Tensor, size: int, iterations: int, own: _Distinctive
) -> tuple[Tensor, Tensor]:
    """Better poses for each image's L known ones (B, L, 1, S, S), and the scores (B, L) in those poses."""
    shape = poses.shape[:2]
    source = _resized(images, min(size + 16, SIZE)).repeat_interleave(shape[1], dim=0)
    target, poses = _detail(known.flatten(0, 1), size, GRAIN), poses.flatten(0, 1)
    for _ in range(iterations):
        poses = _refine(poses, _detail_in_pose(source, poses, size), target)
    found, inside = _detail_in_pose(source, poses, size)
    scores = (own(found.flatten(1)) * own((target * inside).flatten(1))).sum(dim=1).abs()
    # A small overlap matches more easily by chance.
    scores = scores * (inside.mean(dim=(1, 2, 3)) / 0.6).clamp(max=1).sqrt()
    return poses.unflatten(0, shape), scores.view(shape)


def _refine(poses: Tensor, view: tuple[Tensor, Tensor], target: Tensor) -> Tensor:
    """One Gauss-Newton step of Lucas and Kanade's alignment, with a free gain."""
    (found, inside), size = view, target.shape[-1]
    found = found * (found * target).sum(dim=(1, 2, 3), keepdim=True).sign()
    down, across = (slope * inside * size / 2 for slope in torch.gradient(found + target, dim=(2, 3)))
    x = (torch.arange(size) * 2 + 1) / size - 1
    y = x[:, None]
    slopes = torch.cat([across * x, across * y, across, down * x, down * y, down], dim=1).flatten(2) / 2
    normal = slopes @ slopes.mT + torch.eye(6)
    change = torch.linalg.solve(normal, slopes @ ((target - found) * inside).flatten(2).mT).view(-1, 2, 3)
    return poses + poses[..., :2] @ (1.5 * change).clamp(-0.08, 0.08)


def _detail_in_pose(images: Tensor, poses: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The detail of the images as seen in the known ones' frame, and where the two overlap."""
    grid = functional.affine_grid(poses, [len(poses), 1, size, size], False)
    moved = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    inside = (grid.abs().amax(dim=-1) < 0.97)[:, None] * moved[:, 1:]
    return _detail(moved[:, :1], size, GRAIN) * inside, inside


def _mended(images: Tensor) -> Tensor:
    """(B, 2, S, S): the images with each hard-edged flat fill, such as a border, smoothed over; and 0 in those places."""

    def widest(values: Tensor, side: int) -> Tensor:
        return functional.max_pool2d(values, side, 1, side // 2)

    span = widest(images, 3) + widest(-images, 3)
    fill = (span < 1e-3).float()
    rim = widest(fill, 5) * (span > 0.2)
    own = 1 - widest(torch.maximum(fill * widest(rim, 17), rim), 3)
    around = _blur(images * own, 3.0) / _blur(own, 3.0).clamp(min=1e-6)
    return torch.cat([torch.lerp(around, images, own), own], dim=1)


def _detail(images: Tensor, size: int, grain: float) -> Tensor:
    """A band of spatial frequencies, with brightness and local contrast taken out."""
    small = _resized(images, size)
    band = _blur(small, grain) - _blur(small, 2 * grain)
    energy = _blur(band.square(), 3 * grain).sqrt()
    return band / (energy + 0.25 * energy.mean(dim=(2, 3), keepdim=True) + 1e-4)


def _blur(images: Tensor, sigma: float) -> Tensor:
    matrix = torch.from_numpy(blur_matrix(images.shape[-1], sigma))
    return matrix @ images @ matrix.T


def _resized(images: Tensor, size: int, *, smooth: bool = True) -> Tensor:
    if images.shape[-1] == size:
        return images
    return functional.interpolate(images, (size, size), mode="bilinear", antialias=smooth)
