"""Random changes to a batch, drawn anew for each image. torchvision draws once for a whole batch."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def mirror(pictures: Tensor) -> Tensor:
    """Mirror about half of (B, C, S, S) left to right. Depth runs downward in a scan, so never upside down."""
    chosen = (torch.rand(len(pictures), 1, 1, 1) < 0.5).to(pictures.device)
    return torch.where(chosen, pictures.flip(-1), pictures)


def vary(pictures: Tensor) -> Tensor:
    """Mirror, turn, zoom and shift (B, 2, S, S), image and mask alike; then change the image's tones."""

    def uniform(low: float, high: float) -> Tensor:
        return torch.empty(len(pictures)).uniform_(low, high).to(pictures.device)

    angle = uniform(-1, 1) * math.radians(10)
    view, stretch = uniform(-0.35, 0.1).exp(), uniform(-0.1, 0.1).exp()
    across, down = view * stretch, view / stretch
    rows = [across * angle.cos(), -down * angle.sin(), uniform(-0.1, 0.1)]
    rows += [across * angle.sin(), down * angle.cos(), uniform(-0.1, 0.1)]
    grid = functional.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), list(pictures.shape), False)
    images, masks = functional.grid_sample(mirror(pictures), grid, align_corners=False).split(1, dim=1)
    gamma, gain = (uniform(-limit, limit).exp().view(-1, 1, 1, 1) for limit in (0.35, 0.2))
    return torch.cat([(images.clamp(min=0) ** gamma * gain).clamp(max=1), masks], dim=1)


def disguise(images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """DiffAugment (Zhao et al., arXiv:2006.10738) on (B, 1, S, S) in [-1, 1]: tones, a shift and a cut-out.

    A critic sees real and generated images only through it, so it cannot learn a small set by heart.
    """
    count, size = len(images), images.shape[-1]
    brightness, contrast = (torch.rand(2, count, 1, 1, 1) - 0.5).to(images.device)
    mean = images.mean(dim=(2, 3), keepdim=True)
    pictures = torch.cat([(images - mean) * (1 + contrast / 2) + mean + brightness / 2, masks], dim=1)
    padded = functional.pad(pictures, [size // 8] * 4, mode="reflect")
    corners = torch.randint(size // 4 + 1, (count, 2)).tolist()
    moved = torch.stack(
        [one[:, y : y + size, x : x + size] for one, (y, x) in zip(padded, corners, strict=True)]
    )
    rows, columns = (torch.arange(size) - torch.randint(size, (2, count, 1))).abs() < size // 6
    kept = ~(rows[:, None, :, None] & columns[:, None, None, :]).to(images.device)
    return moved[:, :1] * kept, moved[:, 1:] * kept


AUGMENTATIONS = {"full": vary, "mirror": mirror, "none": lambda pictures: pictures}
