"""From echoes to the picture on the screen: the beam, speckle, compression, filters and the sonographer's marks."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fedward.synthetic.phantom.draws import Draws, Range, blur, blur_weights
from fedward.synthetic.phantom.frame import Frame
from fedward.synthetic.phantom.mass import Mass


@dataclass(frozen=True)
class Scanner:
    """Each image draws its settings evenly from these ranges. The defaults are those of the server's pool."""

    pulse_mm: Range = (0.07, 0.14)  # the standard deviation of the point spread along the beam
    beam_ratio: Range = (1.5, 3.2)  # the beam's width over the pulse's length
    speckle: Range = (0.15, 0.9)  # the share that compounding and speckle reduction leave
    clutter_db: Range = (-26.0, -11.0)  # what side lobes bring in from nearby tissue
    noise_db: Range = (-42.0, -30.0)
    dynamic_range_db: Range = (32.0, 55.0)
    mean_grey: Range = (0.18, 0.45)  # from 0 to 1
    peak_grey: Range = (0.7, 1.0)
    sharpening: Range = (0.0, 1.0)
    marked_share: float = 0.25  # of images with calipers


BOXED_SHARE = 0.08
CALIPER_MM = 0.7


def scan(echoes_db: Tensor, draws: Draws, frame: Frame, scanner: Scanner) -> Tensor:
    """(N, S, S) in [0, 1]."""
    across_mm, down_mm = frame.pixel_mm
    power = (echoes_db * 0.2303).exp()  # 10^(dB / 10)
    power = power + 10 ** (draws.uniform(*scanner.clutter_db) / 10) * blur(
        power, 2.5 / across_mm, 1.1 / down_mm
    )
    power = _through_beam(power, draws, frame, scanner) + 10 ** (draws.uniform(*scanner.noise_db) / 10)
    grey = _compress(10 * power.log10(), draws, scanner)
    grey = grey + draws.uniform(*scanner.sharpening) * (grey - blur(grey, 0.35 / across_mm, 0.22 / down_mm))
    return grey.clamp(0, 1) * frame.scanned


def _through_beam(power: Tensor, draws: Draws, frame: Frame, scanner: Scanner) -> Tensor:
    """Blur by the point spread, then speckle: the power of two compounded looks at random complex scatterers."""
    size, (across_mm, down_mm) = power.shape[-1], frame.pixel_mm
    pulse_mm = draws.uniform(*scanner.pulse_mm)
    down = blur_weights(size, pulse_mm / down_mm)
    across = blur_weights(size, pulse_mm * draws.uniform(*scanner.beam_ratio) / across_mm).mT
    speckle = torch.stack(
        [(down @ draws.normal(rows=size, columns=size) @ across).square() for _ in range(4)]
    ).sum(0)
    speckle = speckle / speckle.mean(dim=(1, 2), keepdim=True)
    return (down @ power @ across) * (1 + draws.uniform(*scanner.speckle) * (speckle - 1))


def _compress(level_db: Tensor, draws: Draws, scanner: Scanner) -> Tensor:
    """The grey map. Its gain and curve are set for each image, as a sonographer would set them."""
    top_db = level_db[:, ::3, ::3].flatten(1).quantile(0.995, dim=1).view(-1, 1, 1)
    grey = ((level_db - top_db) / draws.uniform(*scanner.dynamic_range_db) + 1).clamp(1e-4, 1.08)
    peak = draws.uniform(*scanner.peak_grey)
    wanted, gamma = (draws.uniform(*scanner.mean_grey) / peak).log(), torch.ones_like(peak)
    for _ in range(3):
        gamma = (gamma * wanted / (grey[:, ::3, ::3] ** gamma).mean(dim=(1, 2), keepdim=True).log()).clamp(
            0.8, 3.5
        )
    return (gamma * grey.log()).exp() * peak


def with_marks(grey: Tensor, draws: Draws, frame: Frame, mass: Mass, scanner: Scanner) -> Tensor:
    """Calipers, and the box of a Doppler measurement. Both are as common in one class as in the other."""
    across_mm, down_mm = frame.pixel_mm
    x_mm, y_mm = mass.x_mm[:, :1].abs(), mass.y_mm[:, :, :1].abs()  # a row, and a column
    calipers = torch.zeros_like(grey, dtype=torch.bool)
    for x, y in ((x_mm - mass.half_width_mm, y_mm), (x_mm, y_mm - mass.half_height_mm)):
        calipers |= (x.abs() < 0.6 * across_mm) & (y.abs() < CALIPER_MM)
        calipers |= (y.abs() < 0.6 * down_mm) & (x.abs() < CALIPER_MM)
    x, y = x_mm - mass.half_width_mm - draws.uniform(2, 9), y_mm - mass.half_height_mm - draws.uniform(2, 7)
    box = torch.maximum(x / across_mm, y / down_mm).abs() < 0.6
    grey = grey.maximum(draws.chance(scanner.marked_share) * draws.uniform(0.6, 1) * calipers)
    return grey.maximum(draws.chance(BOXED_SHARE) * draws.uniform(0.4, 0.9) * box)
