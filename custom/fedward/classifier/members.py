"""A member of an ensemble: another backbone, or a close-up, that classifies the lesion which the lead has found.

Unlike networks make different mistakes, so the mean of their log-odds is better than any one of them.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedward.classifier.encoder import Encoder
from fedward.classifier.heads import lesion_and_ring, two_sided
from fedward.classifier.resizing import resize
from fedward.config.recipe import MemberConfig

# The lead's patch logits are interpolated to a map of this side.
MAP_SIZE = 64
# A close-up's half side, where the image's is 1: so many times the lesion's radius, plus a margin, and no less than this.
CLOSE_UP_RADII, CLOSE_UP_MARGIN, CLOSEST = 1.5, 0.12, 0.3


class MemberHead(nn.Module):
    """A linear classifier of the summary, the lesion and the ring around it, side by side (B, 3C)."""

    GAIN = 0.75
    # A channel's spread counts as no less than this, which bounds how far a round can move its weight.
    LEAST_SPREAD = 0.02

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.dropout, self.classify = nn.Dropout(0.4), nn.Linear(3 * width, outputs)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        self._standard: tuple[Tensor, Tensor] | None = None

    def forward(self, vectors: Tensor) -> Tensor:
        if self._standard:
            mean, scale = self._standard
            vectors = (vectors - mean) * scale
        return two_sided(self.classify(self.dropout(vectors)))

    @contextmanager
    def standardised(self, vectors: Tensor) -> Iterator[None]:
        """The same function, but of inputs with a mean of 0 and like spreads, on which it learns much sooner.

        Afterwards the weights are for plain inputs again. So a site never sends its own mean and spreads.
        """
        mean, spread = vectors.mean(dim=0), vectors.std(dim=0, correction=0)
        scale = self.GAIN / (spread + 0.2 * spread.mean()).clamp(min=self.LEAST_SPREAD)
        weight, bias = self.classify.weight.data, self.classify.bias.data
        bias += weight @ mean
        weight /= scale
        self._standard = mean, scale
        try:
            yield
        finally:
            self._standard = None
            weight *= scale
            bias -= weight @ mean


class Member(nn.Module):
    """It uses the lead's backbone, or an earlier member's, if that is the same frozen one."""

    def __init__(
        self, config: MemberConfig, earlier: Sequence[Encoder], outputs: int, *, download: bool
    ) -> None:
        """The lead comes first in `earlier`."""
        super().__init__()
        self.config, settings = config, earlier[0].config.of_member(config)
        same = [it for it in earlier if it.config.lead() == settings and not config.train_blocks]
        self.own = None if same else Encoder(settings, download=download)
        # In a list, so that shared weights are not stored and sent twice.
        self._encoder = [self.own or same[0]]
        self.head = MemberHead(self.encoder.backbone.num_features, outputs)

    @property
    def encoder(self) -> Encoder:
        return self._encoder[0]

    def view(self, pictures: Tensor, lesion: Tensor) -> Tensor:
        """(B, 2, s, s) at its own size, from images (B, 1, S, S) and the lead's `lesion_map` of them."""
        size = self.config.image_size
        if not self.config.close_up:
            return torch.cat([resize(pictures, size), resize(lesion, size)], dim=1)
        grid = _close_up_grid(lesion, size)
        planes = (
            functional.grid_sample(it, grid, padding_mode="border", align_corners=False)
            for it in (pictures, lesion)
        )
        return torch.cat(list(planes), dim=1)

    def vectors(self, view: Tensor, *, features: Tensor | None = None, bf16: bool = False) -> Tensor:
        """(B, 3C), given the `features` of the view's image if they are known."""
        if features is None:
            features = self.encoder.features(view[:, :1], bf16=bf16)
        features = functional.layer_norm(features, features.shape[-1:])
        return lesion_and_ring(features, resize(view[:, 1:], math.isqrt(features.shape[1] - 1)))


def lesion_map(patch_logits: Tensor) -> Tensor:
    """From the lead's logits (B, 1, side, side), each point's probability of lying in the lesion."""
    return resize(patch_logits, MAP_SIZE).sigmoid()


def _close_up_grid(lesion: Tensor, size: int) -> Tensor:
    """A square around the lesion. It follows the map smoothly, so that rounding on another device cannot make it jump."""

    def line(count: int) -> Tensor:
        return (2 * torch.arange(count, device=lesion.device) + 1) / count - 1

    weights = (lesion[:, 0] + 1e-4) ** 3  # faint patches count for little
    profiles = torch.stack([weights.sum(dim=1), weights.sum(dim=2)], dim=1)  # (B, 2, S): across, then down
    profiles, places = profiles / profiles.sum(dim=2, keepdim=True), line(MAP_SIZE)
    centre = (profiles * places).sum(dim=2)
    # A disc's radius is twice its standard deviation.
    radius = 2 * (profiles * (places - centre[..., None]) ** 2).sum(dim=2).amax(dim=1, keepdim=True).sqrt()
    half = (CLOSE_UP_RADII * radius + CLOSE_UP_MARGIN).clamp(CLOSEST, 1.0)
    centre = torch.minimum(torch.maximum(centre, half - 1), 1 - half)
    square = torch.stack(torch.meshgrid(line(size), line(size), indexing="xy"), dim=2)
    return centre[:, None, None] + half[:, None, None] * square
