"""The breast around the mass: skin, fat, gland, muscle and ribs, as the strength of their echoes in dB.

Much of it is there to look like a mass without being one. That is what teaches the lesion finder.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from fedward.synthetic.phantom.draws import Draws, Value, bump, ramp
from fedward.synthetic.phantom.frame import Frame
from fedward.synthetic.phantom.lexicon import Descriptors
from fedward.synthetic.phantom.mass import Mass

# Each layer's thickness, and the mean strength of its echoes.
SKIN_MM, SKIN_DB = (0.8, 2.5), (-3.0, 4.0)
FAT_MM, FAT_DB = (1.0, 11.0), (-11.0, -4.0)
GLAND_MM, GLAND_DB = (5.0, 19.0), (-5.0, 2.0)
MUSCLE_MM, MUSCLE_DB = (3.5, 10.0), (-15.0, -7.0)
DEEP_DB = (-26.0, -11.0)
LIGAMENT_DB = (4.0, 12.0)
FASCIA_DB = (0.0, 7.0)
PLEURA_DB = (0.0, 14.0)
FIBRE_DB = (2.0, 9.0)
LOBULE_DB = (-14.0, -6.0)
LARGE_LOBULE_SHARE = 0.5
DARK_REGION_SHARE, DARK_REGION_DB = 0.5, (6.0, 20.0)
RIB_SHARE, RIB_DB = 0.35, (6.0, 20.0)
# How far the layers yield, as a share of the distance from the centre of the mass. A benign mass pushes them aside.
# A malignant one cuts through them, or pulls them in.
BENIGN_PUSH = (0.0, 0.4)
MALIGNANT_PUSH = (-0.15, 0.3)

Texture = Callable[[Value, Value], Tensor]


def tissue_echoes_db(draws: Draws, frame: Frame, mass: Mass, described: Descriptors) -> Tensor:
    depth_mm = _bent_depth_mm(draws, frame, mass, described)
    layered: Texture = partial(draws.texture, frame.x_mm, depth_mm, rough=True)
    scale = draws.log_uniform(0.6, 1.5)
    fine = layered(draws.uniform(0.35, 0.9) * scale, 0.14 * scale)
    medium, coarse = layered(1.5 * scale, 0.45 * scale), layered(2.8, 1.6)
    under_skin = draws.uniform(*SKIN_MM)
    under_fat = under_skin + draws.uniform(*FAT_MM)
    under_gland = under_fat + draws.uniform(*GLAND_MM)
    under_muscle = under_gland + draws.uniform(*MUSCLE_MM)

    ligaments = bump(layered(3.8 * scale, 1.1 * scale) / 0.13) * ramp(2.5 * coarse)
    fat = (
        draws.uniform(*FAT_DB)
        + draws.uniform(*LIGAMENT_DB) * ligaments
        + draws.uniform(1, 2.2) * fine
        + medium
    )
    ducts = ramp(4 * (layered(2.5 * scale, 0.8 * scale) - draws.uniform(0.3, 1.3)))
    gland = draws.uniform(*GLAND_DB) + draws.uniform(1.5, 4) * medium + draws.uniform(1, 2.5) * fine
    gland = gland - draws.uniform(2, 10) * ducts + coarse
    muscle = (
        draws.uniform(*MUSCLE_DB) + draws.uniform(2, 5) * layered(3.0, 0.2) + draws.uniform(0, 2) * medium
    )
    deep = draws.uniform(*DEEP_DB) + draws.uniform(1, 3) * medium + 2 * coarse

    below_skin, below_gland = ramp((depth_mm - under_skin) / 0.2), ramp((depth_mm - under_gland) / 0.45)
    echoes = (draws.uniform(*SKIN_DB) + 2 * fine).lerp(fat, below_skin)
    echoes = echoes.lerp(gland, ramp((depth_mm - under_fat - 1.1 * coarse) / 0.45) * below_skin)
    echoes = echoes.lerp(muscle, below_gland).lerp(deep, ramp((depth_mm - under_muscle) / 0.7))
    for level_mm, strength_db in ((under_gland, FASCIA_DB), (under_muscle, PLEURA_DB)):
        sheet = bump((depth_mm - level_mm) / draws.uniform(0.2, 0.5)) * ramp(2 * coarse + 1)
        echoes = echoes + draws.uniform(*strength_db) * sheet

    lobules = _fat_lobules(draws, layered) * below_skin * (1 - below_gland)
    echoes = echoes.lerp(draws.uniform(*LOBULE_DB) + 1.5 * fine + medium + 4 * ligaments, lobules)
    fibres = (layered(draws.uniform(0.7, 2.5), draws.uniform(0.13, 0.25)) + 0.4 * medium - 0.8).relu()
    return echoes + draws.uniform(*FIBRE_DB) * fibres - _dark_regions_db(draws, frame, depth_mm, under_gland)


def _bent_depth_mm(draws: Draws, frame: Frame, mass: Mass, described: Descriptors) -> Tensor:
    """The depth that each pixel's tissue would have if the layers were flat and the mass were not there."""
    waves = draws.uniform(0.4, 1.4) * draws.texture(frame.x_mm, frame.y_mm, 7.0, 7.0)
    ripples = draws.uniform(0.1, 0.45) * draws.texture(frame.x_mm, frame.y_mm, 2.2, 2.2)
    slope = draws.uniform(-0.15, 0.15) * frame.x_mm * frame.y_mm / frame.depth_mm
    push = described.by_class(draws.uniform(*BENIGN_PUSH), draws.uniform(*MALIGNANT_PUSH))
    pushed = push * mass.y_mm * (-1.2 * (mass.radius - 1).clamp(0, 12)).exp()
    # The probe holds the skin flat.
    return frame.y_mm + (waves + ripples - pushed) * (frame.y_mm / 6).clamp(max=1) + slope


def _fat_lobules(draws: Draws, layered: Texture) -> Tensor:
    small = ramp(7 * (layered(draws.uniform(1.3, 3.0), draws.uniform(0.7, 1.3)) - draws.uniform(1.3, 2.6)))
    large = ramp(7 * (layered(draws.uniform(3.5, 7.0), draws.uniform(1.5, 3.0)) - draws.uniform(0.2, 1.2)))
    return torch.maximum(small, draws.chance(LARGE_LOBULE_SHARE) * large)


def _dark_regions_db(draws: Draws, frame: Frame, depth_mm: Tensor, under_gland_mm: Tensor) -> Tensor:
    """A rib, and the patches that are dark only because little sound gets so deep."""
    from_rib = (frame.x_mm - draws.uniform(-0.5, 0.5) * frame.width_mm) / draws.uniform(4, 10)
    rib = ramp((depth_mm - under_gland_mm - 2 - 2 * from_rib.square()) / 0.6) * bump(from_rib.square())
    patches = draws.texture(frame.x_mm, frame.y_mm, draws.uniform(3, 7), draws.uniform(3, 7), rough=True)
    deep = ramp(3 * (patches - draws.uniform(0, 1))) * ramp(
        (frame.y_mm - draws.uniform(0.35, 0.7) * frame.depth_mm) / 2
    )
    return (
        draws.chance(RIB_SHARE) * draws.uniform(*RIB_DB) * rib
        + draws.chance(DARK_REGION_SHARE) * draws.uniform(*DARK_REGION_DB) * deep
    )
