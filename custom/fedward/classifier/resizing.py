"""Pillow's bilinear resizing as matrix products, which ONNX can express for an input of any size."""

import torch
from torch import Tensor


def resize_matrix(source: int, target: int) -> Tensor:
    """(source, target), in double precision."""
    positions = torch.arange(source, dtype=torch.float64) + 0.5
    scale = (positions[-1] + 0.5) / target
    centres = (torch.arange(target, dtype=torch.float64) + 0.5) * scale
    weights = (1 - (positions[:, None] - centres).abs() / scale.clamp(min=1)).clamp(min=0)
    return weights / weights.sum(dim=0)


def resize(images: Tensor, size: int) -> Tensor:
    """Square (B, C, S, S) to (B, C, size, size)."""
    if images.shape[-1] == size:
        return images
    matrix = resize_matrix(images.shape[-1], size).to(images)
    return matrix.T @ images @ matrix


def resize_8_bit(images: Tensor, size: int) -> Tensor:
    """(B, 1, H, W) of whole grey levels to (B, 1, size, size), exactly as `data.pixels.resize` gives them."""
    excess_rows, excess_columns = (torch.scalar_tensor(side) - size for side in images.shape[-2:])
    down_first = (excess_rows > (2 * excess_columns).clamp(min=0)).to(images.device)
    return torch.where(down_first, _across_then_down(images.mT, size).mT, _across_then_down(images, size))


def _across_then_down(images: Tensor, size: int) -> Tensor:
    """With Pillow's fixed point, and its rounding after each pass."""
    images = images.double()
    for _ in range(2):
        matrix = (resize_matrix(images.shape[-1], size).to(images.device) * 2**22 + 0.5).floor()
        images = ((images @ matrix + 2**21) / 2**22).floor().clamp(0, 255).mT
    return images.float()
