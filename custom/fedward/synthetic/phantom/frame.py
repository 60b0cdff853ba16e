"""The field of view: where in the breast each pixel lies."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fedward.synthetic.phantom.draws import Draws

DEPTH_MM = (26.0, 50.0)
ASPECT = (0.9, 1.7)  # width over depth
TRAPEZOID_SHARE = 0.12
TRAPEZOID_NARROWING = (0.1, 0.4)  # at the skin, as a share of the width
SIDE_BAR_SHARE = 0.15
SIDE_BAR_WIDTH = (0.02, 0.12)  # as a share of the width


@dataclass(frozen=True)
class Frame:
    """The picture is square, so its pixels are `aspect` times as wide as they are tall."""

    x_mm: Tensor  # (N, S, S), from the middle
    y_mm: Tensor  # (N, S, S), from the skin
    width_mm: Tensor
    depth_mm: Tensor
    scanned: Tensor  # (N, S, S), 1 where the probe sees

    @property
    def aspect(self) -> Tensor:
        return self.width_mm / self.depth_mm

    @property
    def pixel_mm(self) -> tuple[Tensor, Tensor]:
        """Across and down."""
        size = self.x_mm.shape[-1]
        return self.width_mm / size, self.depth_mm / size


def draw_frame(draws: Draws, size: int) -> Frame:
    depth_mm = draws.log_uniform(*DEPTH_MM)
    width_mm = depth_mm * draws.log_uniform(*ASPECT)
    line = (torch.arange(size, device=draws.device) + 0.5) / size
    across, down = (line - 0.5).expand(size, size), line[:, None].expand(size, size)
    narrowing = draws.chance(TRAPEZOID_SHARE) * draws.uniform(*TRAPEZOID_NARROWING)
    bars = draws.chance(SIDE_BAR_SHARE) * draws.uniform(*SIDE_BAR_WIDTH)
    scanned = across.abs() < (0.5 - bars) * (1 - narrowing * (1 - down))
    return Frame(across * width_mm, down * depth_mm, width_mm, depth_mm, scanned.float())
