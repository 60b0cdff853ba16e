"""Pillow's bilinear resizing as matrix products, which ONNX can express for an input of any size."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedward.classifier.placement import to_device


def resize_matrix(
    source: int, target: int, *, filled: Tensor | None = None, start: Tensor | int = 0
) -> Tensor:
    """(source, target), in double precision. It may fill only `filled` positions from `start`, and leave the rest 0."""
    positions = torch.arange(source, dtype=torch.float64) + 0.5
    length = target if filled is None else filled
    scale = (positions[-1] + 0.5) / length
    places = torch.arange(target, dtype=torch.float64) - start
    weights = (1 - (positions[:, None] - (places + 0.5) * scale).abs() / scale.clamp(min=1)).clamp(min=0)
    return weights * ((places >= 0) & (places < length)) / weights.sum(dim=0).clamp(min=1e-9)


def resize(images: Tensor, size: int) -> Tensor:
    """Square (B, C, S, S) to (B, C, size, size)."""
    if images.shape[-1] == size:
        return images
    matrix = to_device(resize_matrix(images.shape[-1], size).to(images.dtype), images.device)
    return matrix.T @ images @ matrix


def resize_8_bit(images: Tensor, size: int, *, shape: Sequence[int] | None = None) -> Tensor:
    """(B, 1, H, W) of whole grey levels to (B, 1, size, size), exactly as intake's `resize` gives them.

    With the `shape` to keep, they are fitted and padded as intake's `network_input` does it.
    """
    height = width = torch.scalar_tensor(size, dtype=torch.float64)
    if shape is not None:
        rows, columns = (torch.scalar_tensor(side, dtype=torch.float64) for side in shape)
        longer = torch.maximum(rows, columns)
        height, width = (
            ((2 * side * size + longer) / (2 * longer)).floor().clamp(min=1) for side in (rows, columns)
        )
    down = _fixed_point(resize_matrix(images.shape[-2], size, filled=height), images)
    across = _fixed_point(
        resize_matrix(images.shape[-1], size, filled=width, start=((size - width) / 2).floor()), images
    )
    excess_rows = torch.scalar_tensor(images.shape[-2]) - height
    excess_columns = torch.scalar_tensor(images.shape[-1]) - width
    down_first = (excess_rows > (2 * excess_columns).clamp(min=0)).to(images.device)
    return torch.where(down_first, _passes(images.mT, down, across).mT, _passes(images, across, down))


def _fixed_point(matrix: Tensor, images: Tensor) -> Tensor:
    return (matrix.to(images.device) * 2**22 + 0.5).floor()


def _passes(images: Tensor, across: Tensor, down: Tensor) -> Tensor:
    """With Pillow's fixed point, and its rounding after each pass."""
    images = images.double()
    for matrix in (across, down):
        images = ((images @ matrix + 2**21) / 2**22).floor().clamp(0, 255).mT
    return images.float()
