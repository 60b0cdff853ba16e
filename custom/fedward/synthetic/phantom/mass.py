"""The mass: its size, its outline and its own echoes, from its descriptors."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fedward.synthetic.phantom.draws import Draws, bump, ramp
from fedward.synthetic.phantom.frame import Frame
from fedward.synthetic.phantom.lexicon import Descriptors

MEDIAN_DIAMETER_MM = (9.0, 15.0)  # benign, malignant
DIAMETER_SPREAD = 0.45  # of its logarithm
COVER_MM = (2.0, 12.0)  # of tissue above the mass
# Height over width, and how far the long axis may lean.
FLATNESS = {"parallel": (0.38, 0.78), "round": (0.82, 0.98), "not parallel": (1.0, 1.35)}
TILT_RADIANS = 0.3
# How far the outline strays from an ellipse, as shares of its radius.
REGULAR_WARP = (0.02, 0.09)
IRREGULAR_WARP = (0.14, 0.30)
MICROLOBULE_HEIGHT = (0.08, 0.2)
CORNER_HEIGHT = (0.15, 0.45)
SPICULE_LENGTH = (0.1, 0.45)
# A margin that is not circumscribed often has a second feature.
SECOND_FEATURE_SHARE = 0.35
SHARP_EDGE_MM = (0.1, 0.35)
# How far the tissue's fibres reach over the outline, at a circumscribed margin and at any other.
SMOOTH_FRAYING_MM = (0.0, 0.35)
ROUGH_FRAYING_MM = (0.4, 1.4)
INDISTINCT_EDGE_MM = (0.45, 1.3)
# Against the gland, which is about 0 dB. Fat is about -8 dB.
ECHO_DB = {
    "anechoic": (-40.0, -25.0),
    "hyperechoic": (0.0, 5.0),
    "isoechoic": (-11.5, -7.0),
    "complex": (-16.0, -9.0),
    "hypoechoic": (-23.0, -11.0),
    "heterogeneous": (-19.0, -9.0),
}
# Marked hypoechogenicity is a sign of malignancy.
MALIGNANT_DARKENING_DB = (0.0, 4.0)
# Many benign findings barely show. Without them, a model learns that whatever it cannot make out is malignant.
FAINT_SHARE, FAINT_CONTRAST = 0.2, (0.1, 0.6)
EVEN_MOTTLE_DB = (0.4, 1.8)
UNEVEN_MOTTLE_DB = (2.5, 5.0)
SHOW_THROUGH = (0.0, 0.6)  # the share of the tissue's pattern that shows in the mass
CYSTIC_PART_DB = -22.0
CALCIFICATION_DB = (10.0, 22.0)
CAPSULE_DB = (0.0, 9.0)
HALO_DB = (2.0, 6.0)
HALO_WIDTH_MM = (2.0, 4.5)
DIRECTIONS = 256


@dataclass(frozen=True)
class Mass:
    x_mm: Tensor  # (N, S, S), each pixel's place from the centre of the mass
    y_mm: Tensor
    half_width_mm: Tensor
    half_height_mm: Tensor
    radius: Tensor  # (N, S, S), 0 at the centre and 1 on the outline
    inside: Tensor  # (N, S, S), from 0 to 1 over the width of the margin

    @property
    def mask(self) -> Tensor:
        return self.radius < 1

    @property
    def mean_radius_mm(self) -> Tensor:
        return (self.half_width_mm * self.half_height_mm).sqrt()


def draw_mass(draws: Draws, frame: Frame, described: Descriptors) -> Mass:
    half_width, half_height = _half_axes_mm(draws, frame, described)
    room_mm = (0.42 * frame.width_mm - half_width).clamp(min=0).minimum(0.25 * frame.width_mm)
    depth_mm = (half_height + draws.uniform(*COVER_MM)).minimum(0.58 * frame.depth_mm)
    x_mm, y_mm = frame.x_mm - room_mm * draws.uniform(-1, 1), frame.y_mm - depth_mm
    tilt, size_mm = draws.uniform(-TILT_RADIANS, TILT_RADIANS), (half_width * half_height).sqrt()
    warp = torch.lerp(
        draws.uniform(*REGULAR_WARP), draws.uniform(*IRREGULAR_WARP), described.has("shape", "irregular")
    )
    u = (x_mm * tilt.cos() + y_mm * tilt.sin()) / half_width + warp * draws.texture(
        x_mm, y_mm, 0.4 * size_mm, 0.4 * size_mm
    )
    v = (y_mm * tilt.cos() - x_mm * tilt.sin()) / half_height + warp * draws.texture(
        x_mm, y_mm, 0.4 * size_mm, 0.4 * size_mm
    )
    direction = ((torch.atan2(v, u) / (2 * math.pi) + 0.5) * (DIRECTIONS - 1)).long().flatten(1)
    reach, edge_mm = (
        by_direction[:, 0].gather(1, direction).view_as(u) for by_direction in _margin(draws, described)
    )
    radius = (u * u + v * v).sqrt() / reach
    fraying_mm = draws.uniform(*ROUGH_FRAYING_MM).lerp(
        draws.uniform(*SMOOTH_FRAYING_MM), described.has("margin", "circumscribed")
    )
    fibre_mm = draws.log_uniform(0.25, 0.7)
    fibres = draws.texture(x_mm, y_mm, draws.uniform(1, 3) * fibre_mm, fibre_mm, rough=True)
    inside = ramp(((1 - radius) * size_mm + fraying_mm.minimum(0.25 * size_mm) * fibres) / edge_mm)
    return Mass(x_mm, y_mm, half_width, half_height, radius, inside)


def _half_axes_mm(draws: Draws, frame: Frame, described: Descriptors) -> tuple[Tensor, Tensor]:
    diameter = described.by_class(*MEDIAN_DIAMETER_MM) * (DIAMETER_SPREAD * draws.normal().clamp(-2, 2)).exp()
    flatness = draws.uniform(*FLATNESS["parallel"])
    flatness = flatness.lerp(
        draws.uniform(*FLATNESS["not parallel"]), described.has("orientation", "not parallel")
    )
    flatness = flatness.lerp(draws.uniform(*FLATNESS["round"]), described.has("shape", "round"))
    half_width, half_height = diameter / 2 / flatness.sqrt(), diameter / 2 * flatness.sqrt()
    # The sonographer zooms out until the mass fits.
    fit = torch.minimum(0.42 * frame.width_mm / half_width, 0.34 * frame.depth_mm / half_height).clamp(max=1)
    return half_width * fit, half_height * fit


def _margin(draws: Draws, described: Descriptors) -> tuple[Tensor, Tensor]:
    """For each direction (N, 1, D): how far the outline reaches beside the ellipse, and its width in mm."""
    angle = torch.linspace(-math.pi, math.pi, DIRECTIONS, device=draws.device)

    def shows(term: str) -> Tensor:
        second = draws.chance(SECOND_FEATURE_SHARE) * (1 - described.has("margin", "circumscribed"))
        return described.has("margin", term).maximum(second)

    def peaks(count: int, height: tuple[float, float], width_radians: tuple[float, float]) -> Tensor:
        away = (angle - draws.uniform(0, 2 * math.pi, each=count)).remainder(2 * math.pi) - math.pi
        shape = (1 - away.abs() / draws.uniform(*width_radians, each=count)).clamp(min=0)
        return (draws.uniform(*height, each=count) * shape).amax(dim=1, keepdim=True)

    def wave(cycles: Tensor | int) -> Tensor:
        return (cycles * angle + draws.uniform(0, 2 * math.pi)).sin()

    lobules = (draws.uniform(4, 9).round() * angle + wave(2)).sin().abs() - 0.64
    reach = 1 + shows("microlobulated") * draws.uniform(*MICROLOBULE_HEIGHT) * lobules
    reach = reach + shows("angular") * (peaks(5, CORNER_HEIGHT, (0.2, 0.45)) - 0.08)
    reach = reach + described.has("margin", "spiculated") * (peaks(14, SPICULE_LENGTH, (0.06, 0.18)) - 0.12)
    # The beam grazes the sides of a mass, so even a sharp margin is softer there.
    sharp_mm = draws.uniform(*SHARP_EDGE_MM) * (1 + 1.5 * angle.cos() ** 4)
    indistinct_mm = draws.uniform(*INDISTINCT_EDGE_MM) * (0.5 * wave(1) + 0.4 * wave(3)).exp()
    blurred = shows("indistinct").maximum(described.has("margin", "spiculated"))
    softness = blurred.maximum(draws.uniform(0.1, 0.6) * (1 - described.has("margin", "circumscribed")))
    return reach, sharp_mm.lerp(indistinct_mm, softness)


def set_into(tissue_db: Tensor, draws: Draws, mass: Mass, described: Descriptors) -> Tensor:
    """The tissue's echoes with those of the mass, its capsule and its halo."""
    size_mm = mass.mean_radius_mm
    outside_mm = (mass.radius - 1) * size_mm
    patchy = draws.texture(mass.x_mm, mass.y_mm, 0.5 * size_mm, 0.5 * size_mm, rough=True)
    halo_mm = draws.uniform(*HALO_WIDTH_MM)
    # A halo is patchy and has no edge of its own. An even, bright ring would look like a capsule.
    halo = described.has("halo", "present") * bump(outside_mm / halo_mm - 0.7) * ramp(2.5 * patchy)
    around_db = tissue_db + draws.uniform(*HALO_DB) * halo
    # A capsule reflects where it faces the probe.
    facing = (mass.y_mm / mass.half_height_mm).square().clamp(max=1)
    capsule = (
        described.has("margin", "circumscribed") * bump(outside_mm / draws.uniform(0.2, 0.5) - 0.7) * facing
    )
    around_db = around_db + draws.uniform(*CAPSULE_DB) * capsule
    pattern_db = tissue_db - tissue_db.mean(dim=2, keepdim=True)
    own_db = _own_echoes_db(draws, mass, described, patchy) + draws.uniform(*SHOW_THROUGH) * pattern_db
    faint = draws.chance(FAINT_SHARE) * (1 - described.malignant)
    return tissue_db.lerp(
        around_db.lerp(own_db, mass.inside), 1 - faint * (1 - draws.uniform(*FAINT_CONTRAST))
    )


def _own_echoes_db(draws: Draws, mass: Mass, described: Descriptors, patchy: Tensor) -> Tensor:
    level = torch.stack(
        [described.has("echo pattern", term) * draws.uniform(*db) for term, db in ECHO_DB.items()]
    ).sum(0)
    level = level - described.malignant * draws.uniform(*MALIGNANT_DARKENING_DB)
    uneven = described.has("echo pattern", "heterogeneous")
    mottle_db = draws.uniform(*EVEN_MOTTLE_DB).lerp(draws.uniform(*UNEVEN_MOTTLE_DB), uneven)
    grain_mm = draws.log_uniform(0.5, 1.6)
    echoes = level + mottle_db * draws.texture(mass.x_mm, mass.y_mm, 1.6 * grain_mm, grain_mm, rough=True)
    echoes = echoes + described.has("echo pattern", "complex") * CYSTIC_PART_DB * ramp(8 * patchy)
    specks = ramp(8 * (draws.texture(mass.x_mm, mass.y_mm, 0.3, 0.22) - draws.uniform(2.2, 2.9)))
    return echoes + described.has("calcifications", "present") * draws.uniform(*CALCIFICATION_DB) * specks
