"""Random values and random textures for a batch of phantoms.

A value has the shape (N, 1, 1) and a picture (N, S, S), so they combine without reshaping. Every number is drawn on
the CPU, so a seed gives the same phantoms on any device.
"""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

Value = Tensor | float
Range = tuple[float, float]
# Textures are windows on one large field of blurred noise. Reading a window is several times quicker than blurring.
FIELD_PIXELS = 768
FIELD_BLUR_PIXELS = 4.0
ROUGH_OCTAVES = {0.2: 0.3, 0.45: 0.55, 1.0: 1.0, 2.5: 0.7}  # the weight of each relative width


class Draws:
    def __init__(self, count: int, seed: int, device: torch.device) -> None:
        self.count, self.device = count, device
        self._generator = torch.Generator().manual_seed(seed)

    def uniform(self, low: Value = 0.0, high: Value = 1.0, *, each: int = 1) -> Tensor:
        """(N, `each`, 1)."""
        return low + (high - low) * torch.rand(self.count, each, 1, generator=self._generator).to(self.device)

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp()

    def normal(self, *, rows: int = 1, columns: int = 1) -> Tensor:
        return torch.randn(self.count, rows, columns, generator=self._generator).to(self.device)

    def chance(self, probability: Value) -> Tensor:
        """1 with that probability, and otherwise 0."""
        return (self.uniform() < probability).float()

    def texture(
        self, x_mm: Tensor, y_mm: Tensor, across_mm: Value, down_mm: Value, *, rough: bool = False
    ) -> Tensor:
        """Noise of variance 1 at these points, as smooth as a Gaussian blur of those widths would leave it.

        Rough noise also has coarser and finer detail, as tissue does.
        """
        step = 2 * FIELD_BLUR_PIXELS / FIELD_PIXELS
        across = torch.addcmul(self.uniform(-0.7, 0.7), x_mm, self._tensor(step / across_mm))
        down = torch.addcmul(self.uniform(-0.9, 0.5), y_mm, self._tensor(step / down_mm))
        # As a batch, because grid_sample gives each picture of a batch to one thread.
        fields = _field(self.device, rough=rough).expand(len(across), -1, -1, -1)
        points = torch.stack([across, down], dim=-1)
        return functional.grid_sample(fields, points, padding_mode="reflection", align_corners=False)[:, 0]

    def _tensor(self, value: Value) -> Tensor:
        return torch.as_tensor(value, device=self.device)


@cache
def _field(device: torch.device, *, rough: bool) -> Tensor:
    octaves = ROUGH_OCTAVES if rough else {1.0: 1.0}
    noise = torch.randn(len(octaves), FIELD_PIXELS, FIELD_PIXELS, generator=torch.Generator().manual_seed(0))
    widths = FIELD_BLUR_PIXELS * torch.tensor(list(octaves)).view(-1, 1, 1)
    layers = blur(noise, widths, widths)
    field = (
        torch.tensor(list(octaves.values())).view(-1, 1, 1) * layers / layers.std((1, 2), keepdim=True)
    ).sum(0)
    return (field / field.std())[None, None].to(device)


def bump(distance: Tensor) -> Tensor:
    """1 at 0, and 1/e at ±1. The clamp keeps the result from becoming subnormal, which is slow."""
    return distance.square().clamp_(max=20).neg_().exp_()


def ramp(distance: Tensor) -> Tensor:
    """A soft step from 0 to 1 around 0."""
    return distance.clamp(-15, 15).sigmoid_()


def blur_weights(size: int, width_pixels: Tensor) -> Tensor:
    """(N, size, size): each row holds the weights of a Gaussian blur."""
    line = torch.arange(size, device=width_pixels.device)
    weights = bump((line[:, None] - line) / (math.sqrt(2) * width_pixels))
    return weights / weights.sum(dim=2, keepdim=True)


def blur(pictures: Tensor, across_pixels: Tensor, down_pixels: Tensor) -> Tensor:
    size = pictures.shape[-1]
    return blur_weights(size, down_pixels) @ pictures @ blur_weights(size, across_pixels).mT
