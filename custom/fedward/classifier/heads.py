"""From a backbone's features (B, 1 + P, C) to class logits and, if the head finds lesions, patch logits (B, P)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


def two_sided(logits: Tensor) -> Tensor:
    """A lone output becomes the second of two logits, so that cross-entropy is the paper's binary cross-entropy."""
    return functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits


def gelu(values: Tensor) -> Tensor:
    """Far below zero, its gradient is a denormal number. Those make training ten times slower on Intel's CPUs."""
    return functional.gelu(values.clamp(min=-6.0))


def lesion_and_ring(features: Tensor, lesion: Tensor) -> Tensor:
    """The summary, and the mean patches of a `lesion` (B, 1, side, side) and of the ring around it (B, 3C)."""
    ring = functional.max_pool2d(lesion, 3, stride=1, padding=1) * (1 - lesion)
    weights = torch.cat([lesion, ring], dim=1).flatten(2) + 1e-6  # (B, 2, P)
    pooled = (weights / weights.sum(dim=2, keepdim=True)) @ features[:, 1:]  # (B, 2, C)
    return torch.cat([features[:, 0], pooled.flatten(1)], dim=1)


class PooledHead(nn.Module):
    """The usual linear layer on the image's summary."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.classify = nn.Linear(width, outputs)

    def forward(self, features: Tensor, outlined: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        return self.classify(features[:, 0]), None


class LesionHead(nn.Module):
    """Scores each patch as lesion or not, and classifies the summary beside the score-weighted patches.

    Masks teach the score where a site has them. Without any, it is attention learned from the labels.
    """

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.score = nn.Sequential(nn.Linear(width, 64), nn.GELU(), nn.Linear(64, 1))
        self.classify = nn.Linear(2 * width, outputs)
        nn.init.zeros_(self.classify.weight)

    def forward(self, features: Tensor, outlined: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        features = functional.layer_norm(features, features.shape[-1:])
        summary, patches = features[:, 0], features[:, 1:]  # (B, C), (B, P, C)
        scores = self.score(patches)  # (B, P, 1)
        lesion = (functional.logsigmoid(scores).softmax(dim=1) * patches).sum(dim=1)  # (B, C)
        return self.classify(torch.cat([summary, lesion], dim=1)), scores[..., 0]


class MarginHead(nn.Module):
    """Finds the lesion with a small convolutional network, and classifies it beside the ring of patches around it.

    That ring holds the margin and the shadow, by which readers judge a mass. For the images that are `outlined` (B,),
    the mask alone teaches the finder. The label would pull it towards whatever fits that one image.
    """

    WIDTH = 32
    GAIN = 3.0  # lets the classifier learn faster than the finder, at one learning rate

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.narrow, self.score = nn.Linear(width, self.WIDTH), nn.Linear(self.WIDTH, 1)
        self.context = nn.ModuleList(
            nn.Conv2d(self.WIDTH, self.WIDTH, 3, padding=d, dilation=d) for d in (1, 2)
        )
        self.dropout, self.classify = nn.Dropout(0.2), nn.Linear(3 * width, outputs)
        nn.init.constant_(self.score.bias, -2.0)  # most patches are not lesion
        nn.init.zeros_(self.classify.weight)

    def forward(self, features: Tensor, outlined: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        seen, scores = self.vectors(features, outlined)
        return self.classify(self.GAIN * self.dropout(seen)), scores

    def vectors(self, features: Tensor, outlined: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The summary, the lesion and the ring side by side (B, 3C), and the patch logits."""
        features = functional.layer_norm(features, features.shape[-1:])
        side = math.isqrt(features.shape[1] - 1)
        grid = gelu(self.narrow(features)[:, 1:]).unflatten(1, (side, side)).permute(0, 3, 1, 2)
        grid = self._in_context(grid).permute(0, 2, 3, 1)
        scores = self.score(grid).permute(0, 3, 1, 2)  # (B, 1, side, side)
        lesion = scores.sigmoid()
        if outlined is not None:
            lesion = torch.where(outlined.view(-1, 1, 1, 1), lesion.detach(), lesion)
        return lesion_and_ring(features, lesion), scores.flatten(1)

    def _in_context(self, grid: Tensor) -> Tensor:
        for layer in self.context:
            grid = grid + gelu(layer(grid))
        return grid


class MassHead(MarginHead):
    """A margin head whose finder is wider, and compares each patch with the best in the image.

    A dark patch is the mass only if nothing in the image looks more like one. A finder that has learned on phantoms
    needs that to pass over the shadows and fat lobules of real scans.
    """

    WIDTH = 64

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(width, outputs)
        self.rival = nn.Linear(self.WIDTH, self.WIDTH)

    def _in_context(self, grid: Tensor) -> Tensor:
        near, far = self.context
        grid = grid + gelu(near(grid))
        grid = grid + self.rival(grid.amax(dim=(2, 3)))[:, :, None, None]
        return grid + gelu(far(grid))


class ProbeHead(nn.Module):
    """A fixed mass head's vector, projected on the phantoms' main components. Only the last layer trains."""

    COMPONENTS = 128

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.finder = MassHead(width, outputs).requires_grad_(False)
        self.origin = nn.Parameter(torch.zeros(3 * width), requires_grad=False)
        # Its last column gives the phantom classifier's score.
        self.projection = nn.Parameter(torch.zeros(3 * width, self.COMPONENTS + 1), requires_grad=False)
        self.centre = nn.Parameter(torch.zeros(self.COMPONENTS + 1))  # the mean of the real images
        self.classify = nn.Linear(self.COMPONENTS + 1, outputs)

    def forward(self, features: Tensor, outlined: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        projected, scores = self.vectors(features)
        return self.classify(projected - self.centre), scores

    def vectors(self, features: Tensor) -> tuple[Tensor, Tensor]:
        seen, scores = self.finder.vectors(features)
        return (seen - self.origin) @ self.projection, scores


HEADS = {
    "pooled": PooledHead,
    "lesion": LesionHead,
    "margin": MarginHead,
    "mass": MassHead,
    "probe": ProbeHead,
}
