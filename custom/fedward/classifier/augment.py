"""Random changes to a batch, drawn anew for each image. torchvision draws once for a whole batch."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from fedward.classifier.placement import to_device

CLOSE_UP_SHARE = 0.4


def mirror(pictures: Tensor) -> Tensor:
    """Mirror about half of (B, C, S, S) left to right. Depth runs downward in a scan, so never upside down."""
    chosen = to_device(torch.rand(len(pictures), 1, 1, 1) < 0.5, pictures.device)
    return torch.where(chosen, pictures.flip(-1), pictures)


def random_augment(pictures: Tensor) -> Tensor:
    """Mirror, turn, zoom and shift (B, 2, S, S), image and mask alike; then mimic another scanner in the image."""

    def uniform(low: float, high: float) -> Tensor:
        return to_device(torch.empty(len(pictures)).uniform_(low, high), pictures.device)

    def each(values: Tensor) -> Tensor:
        return values.view(-1, 1, 1, 1)

    pictures = mirror(pictures)
    centre, radius = _lesion_box(pictures[:, 1])
    # Some hospitals' lesions fill the frame. `view` is the share of the side that stays in it.
    close = (radius > 0) & (uniform(0, 1) < CLOSE_UP_SHARE)
    view = torch.where(close, (1.25 * radius).clamp(0.3, 1) ** uniform(0.3, 1), uniform(-0.3, 0.15).exp())
    room = (1 - view).clamp(min=0) * close
    x, y = (middle.clamp(-room, room) + uniform(-0.1, 0.1) * view for middle in centre.unbind(1))
    angle, stretch = uniform(-1, 1) * math.radians(10), uniform(-0.15, 0.15).exp()
    across, down = view * stretch, view / stretch
    rows = [across * angle.cos(), -down * angle.sin(), x, across * angle.sin(), down * angle.cos(), y]
    grid = functional.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), list(pictures.shape), False)
    images, masks = functional.grid_sample(pictures, grid, align_corners=False).split(1, dim=1)
    detail = images - functional.avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False)
    speckle = each(uniform(-0.08, 0.08).relu()) * torch.randn_like(images)
    images = (images + each(uniform(-1, 1)) * detail) * (1 + speckle)
    gamma, gain = (each(uniform(-limit, limit).exp()) for limit in (0.35, 0.2))
    return torch.cat([(images.clamp(min=0) ** gamma * gain).clamp(max=1), masks], dim=1)


def _lesion_box(masks: Tensor) -> tuple[Tensor, Tensor]:
    """The centre (B, 2) and half the longer side (B,), in a frame from -1 to 1. That is negative for an empty mask."""
    line = torch.linspace(-1, 1, masks.shape[-1], device=masks.device)
    inside = torch.stack([masks.amax(dim=1), masks.amax(dim=2)], dim=1) > 0.5  # (B, 2, S): across, then down
    low, high = torch.where(inside, line, 1.0).amin(dim=2), torch.where(inside, line, -1.0).amax(dim=2)
    return (low + high) / 2, (high - low).amax(dim=1) / 2


AUGMENTATIONS = {"full": random_augment, "mirror": mirror, "none": lambda pictures: pictures}
