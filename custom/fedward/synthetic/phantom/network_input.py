"""Phantoms as a network takes them."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedward.config.recipe import NetworkConfig
from fedward.storage.packing import Arrays
from fedward.synthetic.phantom.drawing import phantom_batches

# A real scan is shrunk to the network's size, which softens its speckle. So phantoms are drawn a little larger too.
OVERSAMPLING = 8 / 7
MAX_DRAWN_SIZE = 256  # as the sites' cache


def draw_pool(count: int, *, seed: int, network: NetworkConfig, device: torch.device) -> Arrays:
    """`images` and `masks` (N, S, S), and `labels` (N,), which are 1 for malignant."""
    size, planes, labels = network.image_size, [], []
    for batch in phantom_batches(
        count, seed=seed, size=min(round(size * OVERSAMPLING), MAX_DRAWN_SIZE), device=device
    ):
        pictures = torch.stack([batch.images, batch.masks], dim=1).float()
        if network.keep_proportions:
            pictures = torch.cat(
                [
                    _padded(it[None], aspect, size)
                    for it, aspect in zip(pictures, batch.aspect.tolist(), strict=True)
                ]
            )
        else:
            pictures = functional.interpolate(pictures, (size, size), mode="bilinear", antialias=True)
        planes.append(pictures.round().byte().cpu().numpy())
        labels.append(batch.labels.cpu().numpy())
    images, masks = np.concatenate(planes)[:count].swapaxes(0, 1).copy()
    return {"images": images, "masks": masks, "labels": np.concatenate(labels)[:count]}


def _padded(picture: Tensor, aspect: float, size: int) -> Tensor:
    """As a site pads a scan: centred across, with its top at the top."""
    height, width = round(size / max(aspect, 1)), round(size * min(aspect, 1))
    left = (size - width) // 2
    fitted = functional.interpolate(picture, (height, width), mode="bilinear", antialias=True)
    return functional.pad(fitted, (left, size - width - left, 0, size - height))
