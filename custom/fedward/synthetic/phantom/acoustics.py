"""What the sound gains or loses on its way down: behind the mass, behind ligaments, and with depth."""

from torch import Tensor

from fedward.synthetic.phantom.draws import Draws, blur, bump, ramp
from fedward.synthetic.phantom.frame import Frame
from fedward.synthetic.phantom.lexicon import Descriptors
from fedward.synthetic.phantom.mass import Mass

SHADOW_DB = (5.0, 18.0)
ENHANCEMENT_DB = (3.0, 9.0)
ENHANCEMENT_FADE_PER_MM = (0.0, 0.08)
EDGE_SHADOW_SHARE, EDGE_SHADOW_DB = 0.5, (2.0, 9.0)
BEAM_SPREAD_MM = (0.5, 1.4)
LIGAMENT_SHADOW_DB = (0.0, 6.0)
# What is left of the attenuation at the bottom of the frame, after the scanner's time gain compensation.
ATTENUATION_DB = (0.0, 16.0)
POOR_CONTACT_SHARE, POOR_CONTACT_DB = 0.25, (5.0, 25.0)
NIPPLE_SHARE, NIPPLE_DB = 0.08, (6.0, 18.0)


def transmission_db(draws: Draws, frame: Frame, mass: Mass, described: Descriptors) -> Tensor:
    """(N, S, S), to be added to the echoes."""
    return _behind_mass_db(draws, frame, mass, described) - _other_losses_db(draws, frame)


def _behind_mass_db(draws: Draws, frame: Frame, mass: Mass, described: Descriptors) -> Tensor:
    across_mm, down_mm = frame.pixel_mm
    crossed = (mass.inside.cumsum(dim=1) * down_mm / (2 * mass.half_height_mm)).clamp(max=1.2)
    uneven = draws.texture(mass.x_mm[:, :1], mass.y_mm[:, :1], 0.35 * mass.mean_radius_mm, 1.0)  # (N, 1, S)
    # In the combined pattern, one side of the mass casts a shadow and the other enhances.
    combined = described.has("posterior features", "combined")
    side = ramp(4 * mass.x_mm[:, :1] / mass.half_width_mm * draws.normal().sign() + uneven)
    shadows = described.has("posterior features", "shadowing") + combined * side
    enhances = described.has("posterior features", "enhancement") + combined * (1 - side)
    beyond_mm = (mass.y_mm - mass.half_height_mm).relu()
    gain = (
        draws.uniform(*ENHANCEMENT_DB)
        * (1 - mass.inside)
        * (-draws.uniform(*ENHANCEMENT_FADE_PER_MM) * beyond_mm).exp()
    )
    loss = draws.uniform(*SHADOW_DB) * (1 + 0.3 * uneven).relu()
    # A smooth wall refracts the beam that grazes it.
    refracts = described.has("margin", "circumscribed") * draws.chance(EDGE_SHADOW_SHARE)
    edges = bump((mass.x_mm[:, :1].abs() - 0.97 * mass.half_width_mm) / draws.uniform(0.4, 1.0)) * ramp(
        mass.y_mm / 0.7
    )
    change = crossed * (enhances * gain - shadows * loss) - refracts * draws.uniform(*EDGE_SHADOW_DB) * edges
    return blur(change, draws.uniform(*BEAM_SPREAD_MM) / across_mm, 0.15 / down_mm)


def _other_losses_db(draws: Draws, frame: Frame) -> Tensor:
    x_mm, depth = frame.x_mm[:, :1], frame.y_mm[:, :, :1] / frame.depth_mm  # a row, and a column
    streaks = (draws.texture(frame.x_mm, frame.y_mm, draws.uniform(0.5, 1.8), 11.0) - 0.6).relu()
    losses = draws.uniform(*LIGAMENT_SHADOW_DB) * (3 * depth).clamp(max=1) * streaks
    losses = losses + draws.uniform(*ATTENUATION_DB) * depth ** draws.uniform(1, 2.5)
    from_side_mm = frame.width_mm / 2 + draws.normal().sign() * x_mm
    lifted = (
        draws.chance(POOR_CONTACT_SHARE)
        * draws.uniform(*POOR_CONTACT_DB)
        * bump(from_side_mm / draws.uniform(1.5, 6))
    )
    from_nipple_mm = x_mm - draws.uniform(-0.5, 0.5) * frame.width_mm
    nipple = (
        draws.chance(NIPPLE_SHARE) * draws.uniform(*NIPPLE_DB) * bump(from_nipple_mm / draws.uniform(2, 5))
    )
    return losses + lifted + nipple * (8 * depth).clamp(max=1)
